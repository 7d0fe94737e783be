"""The run history: the records in `pr_extract_time`, and each run's log."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import starmap
from typing import Literal, NamedTuple

import msgspec

from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, MessagePart
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.state.database import open_transaction

RunStatus = Literal[
    "running", "succeeded", "succeeded with rejects", "failed", "cancelled", "purged"
]
SUCCESS_STATUSES: tuple[RunStatus, ...] = ("succeeded", "succeeded with rejects")

_EXIT_CODES: dict[RunStatus, int] = {"succeeded": 0, "succeeded with rejects": 3, "cancelled": 130}


class RunKind(StrEnum):
    """Which cases a run selects. The values are stored, and shown by `--json`."""

    FULL = "full"
    PARTIAL = "narrowed"  # Restricted by date, key range or limit options.
    DELTA = "delta"
    RECONCILE = "reconcile"
    RETRY = "retry"


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """What a run was asked to do, fixed before it starts."""

    rule_name: str
    rule_identity: str
    rule_file: str
    kind: RunKind
    options: RunOptions
    state_key: str  # Identifies the delta state: the rule with its source and destination.
    retried_state_key: str | None = None  # The state key of the rejects that a retry extracts.
    output_directory: str
    destination: str = ""  # The target database, or else the output directory.
    staging_id: str  # Names the run's checkpoint and staging directories.


class RunOutput(msgspec.Struct, frozen=True):
    """A published file, sheet or table. The field names are stored, and shown by `--json`."""

    path: str
    table: str
    location: str
    rows: int


class SchemaChanges(msgspec.Struct, frozen=True):
    """The property paths that are new, and the selected ones that have stopped appearing."""

    added: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.missing)

    def describe(self) -> str:
        """Return the changes as sentences, or "" if there are none."""
        labelled_paths = {"New in the source": self.added, "No longer in the source": self.missing}
        return " ".join(
            f"{label}: {truncate_text(', '.join(paths))}."
            for label, paths in labelled_paths.items()
            if paths
        )


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    """An immutable snapshot of one run, as the history stores and shows it.

    The field names are stored as JSON keys, and `--json` shows most of them. Only
    `engine.run.lifecycle.RunLifecycle` changes a stored record.
    """

    number: int = 0  # The row ID.
    rule: str
    identity: str
    rule_file: str
    scope: str
    retried_scope: str | None = None
    sequence: int = 0
    run_id: str = ""
    time: str = ""  # pxExtractDateTime.
    kind: RunKind = RunKind.FULL
    flags: RunOptions = RunOptions()
    status: RunStatus = "running"
    error: str | None = None
    notices: list[str] = []
    message_parts: dict[str, tuple[MessagePart, ...]] = {}  # Of errors, notices and log lines.
    read: int = 0
    written: int = 0
    unchanged: int = 0
    rejected: int = 0
    removed: int = 0
    open_reject_count: int = 0  # Cases still rejected after this run, by it or by earlier runs.
    schema_changes: SchemaChanges = SchemaChanges()
    volume_warning: str | None = None
    seconds: float = 0
    peak_memory: int = 0  # Bytes.
    window_start: str | None = None
    watermark: str | None = None
    directory: str = ""
    destination: str = ""  # Empty in the records of version 0.1.
    outputs: list[RunOutput] = []
    schema: str | None = None
    rejects: str | None = None
    manifest: str | None = None
    checksums: dict[str, str] = {}  # The SHA-256 of each published file, by name.
    token: str = ""
    process: tuple[int, float] | None = None  # PID and start time of the supervisor.
    resumable: bool = False
    publishing: dict[str, object] | None = None  # A serialized PendingCommit, while publishing.

    @property
    def exit_code(self) -> int:
        """The process exit code for the run's status."""
        return _EXIT_CODES.get(self.status, 1)

    @property
    def error_message(self) -> str:
        """`error` with its references, or "" if there is no error."""
        return self.restore_message(self.error or "")

    def restore_message(self, text: str) -> str:
        """Return the `Message` that was stored as `text`, or `text` if it had no references."""
        return Message(self.message_parts[text]) if text in self.message_parts else text

    @property
    def drift_summary(self) -> str:
        """The run's drift in a few words, such as "2 new, 1 missing"; "" if it has none."""
        changes = self.schema_changes
        counts = {"new": len(changes.added), "missing": len(changes.missing)}
        parts = [f"{count} {label}" for label, count in counts.items() if count]
        if self.volume_warning:
            parts.append("unusual volume")
        return ", ".join(parts)

    @property
    def spec(self) -> RunSpec:
        """The fields that specify the run."""
        return RunSpec(
            rule_name=self.rule,
            rule_identity=self.identity,
            rule_file=self.rule_file,
            kind=self.kind,
            options=self.flags,
            state_key=self.scope,
            retried_state_key=self.retried_scope,
            output_directory=self.directory,
            destination=self.destination,
            staging_id=self.token,
        )


class PublishedRun(NamedTuple):
    """What identifies a successful or purged run at its destination."""

    number: int
    run_id: str
    start_time: str
    state_key: str
    has_subclasses: bool
    manifest_location: str | None = None


class LogEntry(NamedTuple):
    """One line of a run's log."""

    time: str
    message: str


def format_default_run_id(rule_name: str, sequence: int) -> str:
    """Return the run identifier that is used when `-k` is not given."""
    return f"{rule_name}-{sequence}"


def insert_run(spec: RunSpec, process: tuple[int, float], rule_text: str) -> RunRecord:
    """Insert a running run with the rule's next sequence number and a unique start time."""
    with open_transaction(write=True) as connection:
        start_time = _allocate_start_time(connection)
        (sequence,) = connection.execute(
            "SELECT coalesce(max(sequence), 0) + 1 FROM pr_extract_time WHERE rule = ?",
            [spec.rule_identity],
        ).fetchone()
        cursor = connection.execute(
            "INSERT INTO pr_extract_time VALUES (NULL, ?, ?, 0, '', ?, '', '', ?)",
            [spec.rule_identity, spec.state_key, start_time, rule_text],
        )
        record = RunRecord(
            number=cursor.lastrowid or 0,
            rule=spec.rule_name,
            identity=spec.rule_identity,
            rule_file=spec.rule_file,
            scope=spec.state_key,
            retried_scope=spec.retried_state_key,
            time=start_time,
            kind=spec.kind,
            flags=spec.options,
            directory=spec.output_directory,
            destination=spec.destination,
            token=spec.staging_id,
            process=process,
        )
        return reserve_run_id(connection, record, sequence)


def reserve_run_id(connection: sqlite3.Connection, record: RunRecord, sequence: int) -> RunRecord:
    """Store and return `record` with its -k identifier, or the first free one from `sequence`.

    The caller's write transaction makes this atomic for all runs that share the state database.
    """
    run_id = record.flags.run_id
    while not run_id:
        candidate = format_default_run_id(record.rule, sequence)
        if _is_run_id_reserved(connection, record, candidate):
            sequence += 1
        else:
            run_id = candidate
    record = msgspec.structs.replace(record, sequence=sequence, run_id=run_id)
    update_run(connection, record)
    return record


def _is_run_id_reserved(connection: sqlite3.Connection, record: RunRecord, run_id: str) -> bool:
    """Return whether another rule's published or unfinished run has `run_id` at the destination."""
    query = """
        SELECT 1 FROM pr_extract_time
        WHERE pxRunIdentifier = ? AND rule != ?
          AND record ->> 'destination' = ? AND (
            status IN ('running', ?, ?) OR record ->> 'resumable'
            OR record ->> 'publishing' NOT NULL)"""
    parameters = [run_id, record.identity, record.destination, *SUCCESS_STATUSES]
    return connection.execute(query, parameters).fetchone() is not None


def _allocate_start_time(connection: sqlite3.Connection) -> str:
    """Return the current time in whole milliseconds, advanced until no other run has it."""
    timestamp = datetime.now(UTC)
    timestamp -= timedelta(microseconds=timestamp.microsecond % 1000)
    query = "SELECT 1 FROM pr_extract_time WHERE pyLastUpdateTime = ?"
    while connection.execute(query, [format_timestamp(timestamp)]).fetchone():
        timestamp += timedelta(milliseconds=1)
    return format_timestamp(timestamp)


def update_run(connection: sqlite3.Connection, record: RunRecord) -> None:
    """Store `record` in the caller's transaction."""
    record_json = msgspec.json.encode(record).decode()
    connection.execute(
        """UPDATE pr_extract_time SET sequence = ?, pxRunIdentifier = ?, status = ?, record = ?
           WHERE number = ?""",
        [record.sequence, record.run_id, record.status, record_json, record.number],
    )


def save_run(record: RunRecord, rule_text: str | None = None) -> None:
    """Store `record` durably, and replace the run's copy of the rule if `rule_text` is given."""
    with open_transaction(write=True) as connection:
        update_run(connection, record)
        if rule_text:
            connection.execute(
                "UPDATE pr_extract_time SET rule_text = ? WHERE number = ?",
                [rule_text, record.number],
            )


def delete_run(record: RunRecord) -> None:
    """Delete the record and log of a run that failed validation before it read any case."""
    with open_transaction(write=True) as connection:
        connection.execute("DELETE FROM pr_extract_time WHERE number = ?", [record.number])
        connection.execute("DELETE FROM run_log WHERE run = ?", [record.number])


def query_runs(
    condition: str, parameters: Sequence[str | int | None], limit: int = -1
) -> list[RunRecord]:
    """Return the runs that match the SQL `condition`, newest first. A `limit` of -1 means all."""
    query = f"SELECT record FROM pr_extract_time WHERE {condition} ORDER BY number DESC LIMIT ?"
    with open_transaction() as connection:
        rows = connection.execute(query, [*parameters, limit]).fetchall()
    return [msgspec.json.decode(record_json, type=RunRecord) for (record_json,) in rows]


def _find_latest_run(condition: str, parameters: Sequence[str | int | None]) -> RunRecord | None:
    records = query_runs(condition, parameters, limit=1)
    return records[0] if records else None


def list_runs(rule_identity: str, limit: int = -1) -> list[RunRecord]:
    """Return a rule's runs, newest first."""
    return query_runs("rule = ?", [rule_identity], limit)


def list_runs_by_id(rule_identity: str | None, run_id: str) -> list[RunRecord]:
    """Return the runs with `run_id`, of one rule or, with None, of all rules."""
    return query_runs("rule = coalesce(?, rule) AND pxRunIdentifier = ?", [rule_identity, run_id])


def find_run_by_manifest(location: str) -> RunRecord | None:
    """Return the latest run that published the manifest at `location`."""
    return _find_latest_run("json_extract(record, '$.manifest') = ?", [location])


def get_run(number: int) -> RunRecord:
    """Return the run with the row ID `number`."""
    return query_runs("number = ?", [number])[0]


def has_published_to(rule_identity: str, output_directory: str) -> bool:
    """Return whether a run of the rule, other than a partial run, published to the directory."""
    record = _find_latest_run(
        """rule = ? AND status IN (?, ?, 'purged') AND json_extract(record, '$.directory') = ?
           AND json_extract(record, '$.kind') != ?""",
        [rule_identity, *SUCCESS_STATUSES, output_directory, RunKind.PARTIAL],
    )
    return record is not None


def list_unfinished_runs(rule_identity: str) -> list[RunRecord]:
    """Return the rule's runs that are marked running, are resumable or began publishing."""
    return query_runs(
        """rule = ? AND status IN ('running', 'failed', 'cancelled') AND (
             status = 'running' OR json_extract(record, '$.resumable')
             OR json_extract(record, '$.publishing') NOT NULL)""",
        [rule_identity],
    )


def find_last_unrestricted_run(
    rule_identity: str, state_key: str | None = None
) -> RunRecord | None:
    """Return the latest successful run that was neither partial nor a retry."""
    return _find_latest_run(
        """rule = ? AND scope = coalesce(?, scope) AND status IN (?, ?)
           AND json_extract(record, '$.kind') NOT IN (?, ?)""",
        [rule_identity, state_key, *SUCCESS_STATUSES, RunKind.PARTIAL, RunKind.RETRY],
    )


def find_last_complete_delta(rule_identity: str, state_key: str) -> RunRecord | None:
    """Return the latest reconcile or full load of a delta or, without one, its first run."""
    condition = "rule = ? AND scope = ? AND status IN (?, ?) AND record ->> '$.kind' IN (?, ?)"
    parameters = [rule_identity, state_key, *SUCCESS_STATUSES, RunKind.DELTA, RunKind.RECONCILE]
    is_complete = "record ->> '$.flags.reconcile' OR record ->> '$.flags.full_load'"
    is_first = f"number = (SELECT min(number) FROM pr_extract_time WHERE {condition})"
    return _find_latest_run(f"{condition} AND ({is_complete} OR {is_first})", parameters * 2)


def list_rule_versions_since(record: RunRecord) -> list[RunRecord]:
    """Return one delta run of `record`'s state for each rule text since `record`, inclusive."""
    return query_runs(
        """number IN (
             SELECT max(number) FROM pr_extract_time
             WHERE rule = ? AND scope = ? AND number >= ? AND status IN (?, ?)
               AND record ->> '$.kind' IN (?, ?)
             GROUP BY rule_text)""",
        [
            record.identity,
            record.scope,
            record.number,
            *SUCCESS_STATUSES,
            RunKind.DELTA,
            RunKind.RECONCILE,
        ],
    )


def list_published_runs(rule_identity: str) -> list[PublishedRun]:
    """Return the rule's runs that wrote to a destination, oldest first."""
    with open_transaction() as connection:
        rows = connection.execute(
            """SELECT number, pxRunIdentifier, pyLastUpdateTime, scope,
                      record ->> '$.flags.subclasses', record ->> '$.manifest'
               FROM pr_extract_time WHERE rule = ? AND status IN (?, ?, 'purged')
               ORDER BY number""",
            [rule_identity, *SUCCESS_STATUSES],
        )
        return list(starmap(PublishedRun, rows))


def load_rule_text(record: RunRecord) -> str:
    """Return the TOML of the rule as the run executed it."""
    with open_transaction() as connection:
        query = "SELECT rule_text FROM pr_extract_time WHERE number = ?"
        return str(connection.execute(query, [record.number]).fetchone()[0])


def append_log(record: RunRecord, message: str) -> None:
    """Append `message` to the run's log, with the current time."""
    with open_transaction(write=True, durable=False) as connection:
        connection.execute(
            "INSERT INTO run_log VALUES (?, ?, ?)",
            [record.number, format_timestamp(datetime.now(UTC)), message],
        )


def load_log(record: RunRecord) -> list[LogEntry]:
    """Return the run's log, oldest entry first."""
    with open_transaction() as connection:
        rows = connection.execute(
            "SELECT time, message FROM run_log WHERE run = ? ORDER BY rowid", [record.number]
        )
        return list(starmap(LogEntry, rows))
