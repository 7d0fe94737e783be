"""Recognizes a rule's own output files among the files of its source."""

import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from bix_studio.plan.tables import EXTRACT_TIME_COLUMN
from bix_studio.plan.xml.layout import MANIFEST_ROOT
from bix_studio.rules.file_names import sanitize_file_name
from bix_studio.rules.model import Rule

_AUXILIARY_NAMES = ("manifest", "rejects", "schema")
_SUFFIX_PATTERN = r"(_\d+)*\.(csv|xml|xsd|jsonl|parquet|xlsx|zip)"
# A run column, a manifest's root element, or the header of a rejects file.
_MARKER = re.compile(
    rf"{EXTRACT_TIME_COLUMN}|{MANIFEST_ROOT}|px(Run|Extract)Identifier|key\W+property\W+value".encode()
)
_MARKER_SEARCH_BYTES = 2**16


class OwnOutputMatcher:
    """Matches the names that the rule's `file_name` pattern gives.

    A name with a default run identifier is sufficient. With any other identifier the name could
    be that of a source file, so the content must have a run column too.
    """

    def __init__(self, rule: Rule, list_output_directories: Callable[[], set[Path]]) -> None:
        self._list_output_directories = cache(list_output_directories)
        default_run_id = rf"{_escape_name(rule.name)}-\d+(-\w+)?"
        self._exact_pattern = _build_name_pattern(rule, default_run_id)
        self._loose_pattern = _build_name_pattern(rule, ".+")

    def is_own_output(self, file: Path) -> bool:
        """Return whether `file` is an output file of the rule, in one of its directories."""
        if not self._loose_pattern.fullmatch(file.name):
            return False
        if self._list_output_directories().isdisjoint(file.parents):
            return False
        return bool(self._exact_pattern.fullmatch(file.name)) or _has_marker(file)


def _build_name_pattern(rule: Rule, run_id_pattern: str) -> re.Pattern[str]:
    table_names = [rule.name, *rule.definition.tables.values(), *_AUXILIARY_NAMES]
    table_pattern = f"({'|'.join(map(_escape_name, table_names))})(_.+)?"
    wildcards = {
        "%n": table_pattern,
        "%i": run_id_pattern,
        "%s": r"\d+",
        "%c": _escape_name(rule.definition.class_ or "_") + "?",
        "%r": _escape_name(rule.name),
        "%d": r"\d{8}",
        "%t": r"\d{8}T\d{6}",
        "%%": "%",
    }
    file_name = rule.file_specification.file_name.rpartition("/")[2]
    if run_id_pattern != ".+" and "%i" not in file_name and rule.definition.include_run_columns:
        return re.compile("(?!)")
    parts = [wildcards.get(part, re.escape(part)) for part in re.split("(%.)", file_name)]
    return re.compile(f"{''.join(parts)}(_{table_pattern})?{_SUFFIX_PATTERN}")


def _escape_name(name: str) -> str:
    return re.escape(sanitize_file_name(name))


def _has_marker(file: Path) -> bool:
    """Return whether the start or end of `file`, or of a zip member, names a run column."""
    blocks = []
    if zipfile.is_zipfile(file):
        with suppress(zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as member_stream:
                    blocks.append(member_stream.read(_MARKER_SEARCH_BYTES))
    else:
        with file.open("rb") as stream:
            blocks.append(stream.read(_MARKER_SEARCH_BYTES))
            stream.seek(max(file.stat().st_size - _MARKER_SEARCH_BYTES, 0))  # Parquet's schema.
            blocks.append(stream.read())
    text = b"".join(blocks).replace(b"\0", b"")  # UTF-16 is ASCII with null bytes.
    return bool(_MARKER.search(text))
