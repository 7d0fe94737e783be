"""Manifest entries as they are stored."""

import msgspec
import pytest

from bix_studio.outputs.model import ManifestEntry, OutputKind


@pytest.mark.parametrize(
    ("stored_path", "expected_kind"),
    [
        (".", OutputKind.TABLE),
        (".zip()", OutputKind.TABLE),
        ("removed", OutputKind.REMOVED_KEYS),
        ("schema", OutputKind.SCHEMA),
        ("rejects", OutputKind.REJECTS),
        ("zip", OutputKind.ARCHIVE),
    ],
)
def test_stored_entry_has_kind(stored_path, expected_kind):
    stored = {"path": stored_path, "table": "R", "name": "R.csv", "rows": 1}

    assert msgspec.convert(stored, ManifestEntry).kind is expected_kind
