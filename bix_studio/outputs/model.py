"""The destination of a run, and the record of what it wrote."""

from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256

from bix_studio.databases.connections import Endpoint
from bix_studio.outputs.storage.base import Storage
from bix_studio.plan.tables import Plan
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.model import Rule

NO_WATERMARK = "none"  # The manifest's watermark for a delta that has read no timestamp yet.


def hash_rule_identity(identity: str) -> str:
    """Return the rule key for manifests and targets, which must not reveal a personal path."""
    return sha256(identity.encode(errors="replace")).hexdigest()[:32]


class OutputKind(StrEnum):
    """What a manifest entry describes.

    Manifests store these values in `pyPath`, except that a table has its property path there.
    """

    TABLE = "table"
    REMOVED_KEYS = "removed"
    SCHEMA = "schema"
    REJECTS = "rejects"
    ARCHIVE = "zip"
    MANIFEST = "manifest"

    @classmethod
    def from_path(cls, path: str) -> OutputKind:
        """Return the kind for a stored `pyPath` value. A property path starts with a dot."""
        return cls(path) if path in cls else cls.TABLE


@dataclass(frozen=True)
class OutputContext:
    """Everything that a writer needs to know about a run and its destination."""

    rule: Rule
    plan: Plan
    run_metadata: RunMetadata
    storage: Storage
    endpoint: Endpoint | None = None
    is_reconciling: bool = False

    @property
    def rule_key(self) -> str:
        """The hash that identifies the rule in manifests and targets."""
        return hash_rule_identity(self.rule.identity)


@dataclass(frozen=True)
class ManifestEntry:
    """One file, sheet or database table of a run. The field names are stored as JSON keys."""

    path: str  # A table's property path, or an `OutputKind` value; see `kind`.
    table: str
    name: str
    rows: int
    size: int | None = None  # None for a database table.
    sha256: str | None = None
    archive: str | None = None  # The name of the zip file that contains this file.

    @property
    def kind(self) -> OutputKind:
        """What this entry describes."""
        return OutputKind.from_path(self.path)


@dataclass(frozen=True)
class RunSummary:
    """The totals and outputs of a run. The field names are stored as JSON keys."""

    ended: str
    seconds: float
    written: int
    rejected: int
    window_start: str | None = None
    watermark: str | None = None  # None unless the run is a delta.
    entries: tuple[ManifestEntry, ...] = ()
