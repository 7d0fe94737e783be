"""Checks the outputs of a run against its manifest."""

import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from bix_studio.outputs.manifest import ManifestRow, read_manifest
from bix_studio.outputs.storage.base import Storage, compute_sha256
from bix_studio.rules.file_names import is_contained_name

type RowCounter = Callable[[str, str, str], int | None]
"""Takes a table's path, the rule key and the run identifier. Returns None if it cannot count."""


@dataclass(frozen=True)
class VerificationResult:
    """The result for one file or table. `problem` is empty if it matches the manifest."""

    name: str
    problem: str = ""


def verify_manifest(
    storage: Storage, manifest_name: str, count_rows: RowCounter
) -> list[VerificationResult]:
    """Check the size and checksum of each listed file, and the row count of each listed table."""
    rows = read_manifest(storage, manifest_name)
    problems = {}
    expected_count = rows[0]["pyOutputCount"]
    if expected_count != str(len(rows)):
        problems[manifest_name] = f"lists {len(rows)} outputs; expected {expected_count}"
    for row in rows:
        name = row["pxDestinationFile"]
        if row["pyFileSize"] or row["pzCheckSum"]:
            # A workbook has one row for each sheet; the first problem is kept.
            problems[name] = problems.get(name) or _check_file(storage, row)
        else:
            problems[name] = _check_table(row, count_rows)
    return [VerificationResult(name, problem) for name, problem in problems.items()]


def _check_table(row: ManifestRow, count_rows: RowCounter) -> str:
    row_count = count_rows(row["pyPath"], row["pyRuleId"], row["pxExtractIdentifier"])
    expected_count = row["pxTotalInsertsCount"]
    if row_count is None:
        return "the table cannot be checked without the run's history and run columns"
    if str(row_count) != expected_count:
        return f"it has {row_count} of this run's rows, not {expected_count}"
    return ""


def _check_file(storage: Storage, row: ManifestRow) -> str:
    name = row["pyArchive"] or row["pxDestinationFile"]
    if not is_contained_name(name):
        return f"the name {name!r} is outside the manifest's directory"
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(storage.open(name))
            size = storage.get_size(name)
            if row["pyArchive"]:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                size = archive.getinfo(row["pxDestinationFile"]).file_size
                stream = stack.enter_context(archive.open(row["pxDestinationFile"]))
            if str(size) != row["pyFileSize"]:
                return f"the size is {size} bytes; expected {row['pyFileSize']}"
            if compute_sha256(stream) != row["pzCheckSum"]:
                return "the SHA-256 checksum differs"
            return ""
    except FileNotFoundError, KeyError:
        return "the file is missing"
    except (OSError, zipfile.BadZipFile, zlib.error, ValueError) as error:
        return f"the file cannot be read: {error}"
