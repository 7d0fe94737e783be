import ntpath
from pathlib import Path, PureWindowsPath

from hypothesis import given, settings
from hypothesis import strategies as st

from bix_studio.rules.file_names import WILDCARDS, RunMetadata, expand_file_name
from tests.support.rule_samples import concatenate_fragments

patterns = st.lists(st.sampled_from([*WILDCARDS, "x", "."]), max_size=4).map("".join)
unsafe_texts = concatenate_fragments("/", "\\", "..", ":", "CON", "nul", "\0", " ", "é" * 90)


@settings(max_examples=300)
@given(patterns, unsafe_texts)
def test_expand_file_name_returns_portable_name_for_any_value(pattern, text):
    run_metadata = RunMetadata(text, "2025-03-05T14:15:00.000Z", 7)
    name = expand_file_name(
        pattern, table_name=text, rule_name=text, class_name=text, run_metadata=run_metadata
    )
    assert Path(name).name == name
    assert PureWindowsPath(name).name == name
    assert not ntpath.isreserved(name + ".csv")
    assert name.isprintable() or not name.isascii()
    assert len(name.encode()) <= 150
    assert not name.startswith(".")
    assert not name.endswith((".", " "))
