"""The registry of source kinds, and the validation of an API address."""

import pytest

from bix_studio.databases.connections import SavedConnection
from bix_studio.plan.validation import validate_source
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.api.kind import ApiSourceKind
from bix_studio.sources.files.kind import FileSourceKind
from bix_studio.sources.registry import find_source_kind
from bix_studio.sources.sql.kind import SqlSourceKind


@pytest.mark.parametrize(
    ("settings", "product", "expected_kind"),
    [
        (SourceSettings(path="cases.json"), None, FileSourceKind),
        (SourceSettings(api="https://pega.invalid/prweb"), None, ApiSourceKind),
        (SourceSettings(url="sqlite:///cases.db"), None, SqlSourceKind),
        (SourceSettings(connection="Saved"), "pega", ApiSourceKind),
        (SourceSettings(connection="Saved"), "mysql", SqlSourceKind),
    ],
)
def test_find_source_kind(settings, product, expected_kind):
    connection = SavedConnection(name="Saved", product=product) if product else None

    assert isinstance(find_source_kind(settings, connection), expected_kind)


@pytest.mark.parametrize(
    "address",
    [
        "http://pega.invalid/prweb",
        "http://127.0.0.1.invalid/prweb",
        "https://me:secret@pega.invalid",
    ],
)
def test_validate_source_rejects_unsafe_api_address(address):
    (issue,) = validate_source(SourceSettings(api=address, data_view="D_List"))

    assert issue.field == "source.api"
    assert "secret" not in str(issue)
