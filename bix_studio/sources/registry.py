"""The registry of source kinds. A new kind is a `SourceKind` subclass and one entry here."""

from bix_studio.databases.connections import SavedConnection
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.api.kind import ApiSourceKind
from bix_studio.sources.files.kind import FileSourceKind
from bix_studio.sources.kind import SourceKind
from bix_studio.sources.sql.kind import SqlSourceKind

# The first match wins. SqlSourceKind matches all settings, so it is last.
SOURCE_KINDS: tuple[SourceKind, ...] = (
    FileSourceKind(),
    ApiSourceKind(),
    SqlSourceKind(),
)


def find_source_kind(
    settings: SourceSettings, connection: SavedConnection | None = None
) -> SourceKind:
    """Return the kind of `settings`. Without `connection`, a saved one counts as a database."""
    return next(kind for kind in SOURCE_KINDS if kind.matches(settings, connection))
