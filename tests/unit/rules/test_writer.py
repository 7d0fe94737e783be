import errno
from dataclasses import replace
from decimal import Decimal
from pprint import pformat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bix_studio.errors import BixError
from bix_studio.rules import edits
from bix_studio.rules.loader import load_rule, parse_rule
from bix_studio.rules.model import ChildList, Condition, Property
from bix_studio.rules.property_path import parse_path
from bix_studio.rules.writer import save_rule, update_rule_text
from tests.support.rule_samples import COMMENTED_RULE_TEXT, RULE_FILE


@pytest.fixture
def rule_file(tmp_path):
    file = tmp_path / RULE_FILE
    file.write_text(COMMENTED_RULE_TEXT)
    return file


@pytest.fixture
def edited_rule(rule_file):
    rule = edits.select_properties(load_rule(rule_file), [Property(path=".New")])
    rule = edits.deselect_properties(rule, [parse_path(".Removed")])
    rule = edits.update_properties(
        rule, [parse_path(".Total")], lambda selected: replace(selected, scale=2)
    )
    return edits.set_field(rule, "name", "Losses")


@pytest.mark.parametrize(
    "comment",
    [
        "# Finance asked",
        '"Losses"  # not',
        "# the default, written",
        "# the ID first",
        "# in euros",
    ],
)
def test_save_rule_keeps_comments(rule_file, edited_rule, comment):
    save_rule(edited_rule)
    assert comment in rule_file.read_text()


def test_save_rule_writes_edits(rule_file, edited_rule):
    save_rule(edited_rule)
    assert load_rule(rule_file) == edited_rule


def test_save_rule_leaves_no_temporary_file(tmp_path, rule_file, edited_rule):
    save_rule(edited_rule)
    assert list(tmp_path.iterdir()) == [rule_file]


def test_failed_save_rule_leaves_file_unchanged(tmp_path, edited_rule, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(BixError, match="No space left"):
        save_rule(edited_rule)
    assert [file.read_text() for file in tmp_path.iterdir()] == [COMMENTED_RULE_TEXT]


TOML_LAYOUTS = [
    "",
    COMMENTED_RULE_TEXT,
    COMMENTED_RULE_TEXT.replace("\n", "\r\n"),
    'format = 1\nname = "x" # why\nsource.path = "a"\nsource.key = "k"\ndefinition = { properties = [{ path = ".a" }] }\n',
    'format = 1\nname = "x"\n[[definition.properties]]\npath = ".a"\n[source]\npath = "a"\n[definition.tables]\n"." = "t"\n'
    '[[filter_criteria.conditions]]\nproperty = ".a"\nvalue = 1.10\n',
]
strings = st.text(max_size=5)
string_maps = st.dictionaries(strings, strings, max_size=2)
condition_values = st.one_of(
    st.none(),
    strings,
    st.booleans(),
    st.integers(-9, 9),
    st.just(Decimal("1.10")),
    st.dates(),
    st.lists(strings, max_size=2).map(tuple),
)
child_lists = st.builds(ChildList, path=strings, table=strings, on=string_maps)
properties = st.builds(
    Property, path=st.sampled_from([".a", ".pyID", ".Removed"]), column=st.none() | strings
)
conditions = st.builds(Condition, property=strings, value=condition_values)
field_updates = st.fixed_dictionaries(
    {},
    optional={
        "name": strings,
        "id": strings,
        "source.path": st.none() | strings,
        "source.key": strings | st.just(("a", "b")),
        "source.lists": st.lists(child_lists, max_size=2).map(tuple),
        "definition.class_": st.none() | strings,
        "definition.tables": string_maps,
        "definition.properties": st.lists(properties, max_size=4).map(tuple),
        "filter_criteria.conditions": st.lists(conditions, max_size=2).map(tuple),
        "file_specification.zip": st.booleans(),
    },
)


@given(st.sampled_from(TOML_LAYOUTS), st.lists(field_updates, min_size=1, max_size=3))
def test_update_rule_text_round_trips_any_edit_of_any_layout(text, updates):
    rule = parse_rule(text or COMMENTED_RULE_TEXT, RULE_FILE)
    comments = [comment for comment in ("# why", "# Finance") if comment in text]
    for update in updates:
        for field, value in update.items():
            rule = edits.set_field(rule, field, value)
        text = update_rule_text(rule, text)
        # pformat sorts the keys of a table, whose order may change, and distinguishes True from 1.
        assert pformat(parse_rule(text, RULE_FILE), width=1) == pformat(rule, width=1)
        assert all(comment in text for comment in comments)
