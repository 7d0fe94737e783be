"""The public form of a run's result, shared by `--json` and the Python API."""

import json
from dataclasses import asdict, dataclass

import msgspec

from bix_studio.state.runs import RunRecord


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The fields of the JSON line. A run that did not start has no `run_id`, `kind` or `time`."""

    rule: str
    run_id: str | None
    status: str
    read: int
    written: int
    unchanged: int
    rejected: int
    outputs: list[dict[str, str | int]]
    schema: str | None
    rejects: str | None
    manifest: str | None
    error: str | None
    notices: list[str]
    kind: str | None
    time: str | None
    seconds: float
    peak_memory: int
    window_start: str | None
    watermark: str | None
    removed: int
    resumable: bool
    flags: list[str]
    destination: str | None
    open_rejects: int
    schema_changes: dict[str, list[str]]

    @classmethod
    def from_record(cls, record: RunRecord) -> RunResult:
        """Return the result of a stored run."""
        changes = record.schema_changes
        fields = msgspec.to_builtins(record) | {
            "flags": list(record.flags.to_arguments()),
            "destination": record.destination or None,
            "open_rejects": record.open_reject_count,
            "schema_changes": {"added": list(changes.added), "missing": list(changes.missing)},
        }
        return msgspec.convert(fields, cls)

    def to_json(self) -> str:
        """Return the line that `--json` prints."""
        return json.dumps(asdict(self))
