"""The persistent state of a delta: its watermark, and each key's last hash, run and status.

Three tables hold it. `ledger` has one row per published key. `pending` has the key versions of a
run until it is published. `places` indexes the keys of source files.

Some stored names differ from those in the code: `stamp` is a version's timestamp, `outcome` its
`CaseStatus`, `gone_in` the number of the run that removed the key, and `scope` the state key.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import batched, starmap
from typing import NamedTuple, override

import msgspec

from bix_studio.rules.timestamps import timestamp_sort_key
from bix_studio.state.database import open_transaction

KEYS_PER_QUERY = 5000
# A case without a key is stored under a surrogate key: one of these prefixes and its content hash.
MISSING_KEY_PREFIX = "\0"
UNREADABLE_KEY_PREFIX = "\1"
NO_RUN_NUMBER = 0  # The run of a key that is known only from the target, or was never delivered.

_VERSION_COLUMNS = (
    "key, hash, stamp, outcome, file, row_count, value_count, mismatch, gone_in NOT NULL"
)
_COMMIT_STATEMENTS = (
    # Removed cases.
    """UPDATE ledger SET hash = NULL, gone_in = :run, mismatch = 0,
         stamp = coalesce(pending.stamp, ledger.stamp), file = coalesce(pending.file, ledger.file)
       FROM pending WHERE pending.run = :run AND pending.outcome = :removed
         AND delta = :delta AND ledger.key = pending.key""",
    # Their rejects, which no retry could resolve.
    """UPDATE rejects SET open = 0 WHERE open
         AND key IN (SELECT key FROM pending WHERE run = :run AND outcome = :removed)
         AND run IN (SELECT number FROM pr_extract_time JOIN deltas USING (scope)
                     WHERE delta = :delta)""",
    # Unchanged cases that were read from a newer file.
    """UPDATE ledger SET stamp = coalesce(pending.stamp, ledger.stamp), file = pending.file
       FROM pending WHERE pending.run = :run AND pending.outcome IS NULL AND pending.file NOT NULL
         AND delta = :delta AND ledger.key = pending.key""",
    # Cases of a file that the filter has always excluded.
    f"""INSERT OR IGNORE INTO ledger (delta, key, stamp, outcome, run, delivered, gone_in, file)
        SELECT :delta, key, stamp, 0, {NO_RUN_NUMBER}, 0, {NO_RUN_NUMBER}, file FROM pending
        WHERE run = :run AND outcome IS NULL AND file NOT NULL""",
    # Written and rejected cases.
    """INSERT INTO ledger
         (delta, key, hash, stamp, outcome, run, delivered, file, row_count, value_count)
       SELECT :delta, key, hash, stamp, outcome, run, outcome = 0, file, row_count, value_count
       FROM pending WHERE run = :run AND outcome != :removed ORDER BY key, rowid
       ON CONFLICT DO UPDATE SET hash = excluded.hash, stamp = coalesce(excluded.stamp, stamp),
         outcome = excluded.outcome, run = excluded.run, gone_in = NULL, file = excluded.file,
         row_count = excluded.row_count, value_count = excluded.value_count, mismatch = 0,
         delivered = (delivered AND gone_in IS NULL) OR excluded.delivered""",
    "DELETE FROM pending WHERE run = :run",
)


class CaseStatus(IntEnum):
    """The result of processing one version of a case. The values are stored."""

    WRITTEN = 0
    REJECTED = 1
    REJECTED_BY_TARGET = 2  # Known only to the writer, so workers cannot predict it.
    REMOVED = 3  # Deleted from the source or excluded by the filter. Only in `pending`.


class TargetMismatch(IntEnum):
    """How a database target differs from a key's last version. The values are stored."""

    NONE = 0
    MISSING_VALUES = 1
    WRONG_ROWS = 2  # Rows are missing, or belong to another version.
    REAPPEARED = 3  # The case was removed, and the target has it again.


class KeyVersion(NamedTuple):
    """A case as one run read it."""

    key: str
    row_hash: bytes | None  # None makes the next delta that reads the case write it again.
    timestamp: str | None
    status: int | None  # A CaseStatus; None if the case is unchanged and only marked as present.
    file_name: str | None = None  # For a file source.
    row_count: int | None = None  # For a database target: the case's rows in all tables.
    value_count: int | None = None  # For a database target: its values that are not null or empty.


class PublishedVersion(NamedTuple):
    """The last published version of a key. See `KeyVersion` for the fields."""

    key: str
    row_hash: bytes | None
    timestamp: str | None
    status: int
    file_name: str | None
    row_count: int | None
    value_count: int | None
    mismatch: int  # A TargetMismatch.
    is_removed: bool


class KeyRecord(NamedTuple):
    """The runs that last affected a key."""

    status: int  # A CaseStatus.
    run_number: int
    deleted_in_run_number: int | None


class KeyLocation(NamedTuple):
    """One occurrence of a key in a source file."""

    key: str
    file_name: str
    position: int
    timestamp: str | None


class TargetSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A cheap description of a database target. While it is unchanged, the state is trusted.

    The field names are stored as JSON keys.
    """

    runs_digest: str  # Of the rule's runs in `pr_extract_time`.
    rows_digest: str  # Of the row counts of the rule's runs.
    main_row_count: int
    values_digest: str  # Of the rule settings that determine the values.
    columns: dict[str, str]  # What each column contains, by `table.column`.


class DeltaState(msgspec.Struct, frozen=True, kw_only=True):
    """What a delta run starts from. The field names are stored as JSON keys."""

    watermark: str | None = None
    start_time: str | None = None  # Cases last changed before this are not part of the feed.
    rewound_to: str | None = None  # The next delta lists the removals since this time again.
    files: dict[str, str] = {}  # The signature of each source file that has been read.
    target: TargetSummary | None = None  # None for file output, and to force a comparison.
    key_fingerprint: str = ""  # Identifies the mask of the stored keys, if they have one.
    secret_fingerprint: str = ""  # Identifies the secret of the delivered hashes, if any.


@dataclass(frozen=True)
class DeltaStore:
    """Reads and writes the state of one delta. It holds no connection, so it can be pickled."""

    delta: int  # The row ID in `deltas`. The field name is stored as a JSON key.

    @classmethod
    def get_or_create(cls, state_key: str) -> DeltaStore:
        """Return the store for `state_key`."""
        with open_transaction(write=True) as connection:
            connection.execute("INSERT OR IGNORE INTO deltas (scope) VALUES (?)", [state_key])
            cursor = connection.execute("SELECT delta FROM deltas WHERE scope = ?", [state_key])
            return cls(cursor.fetchone()[0])

    @staticmethod
    def load_state(state_key: str) -> DeltaState | None:
        """Return the state for `state_key`, or None if no delta run has been published."""
        with open_transaction() as connection:
            cursor = connection.execute("SELECT state FROM deltas WHERE scope = ?", [state_key])
            row = cursor.fetchone()
        return msgspec.json.decode(row[0], type=DeltaState) if row and row[0] else None

    def has_keys(self) -> bool:
        """Return whether any key has been published."""
        with open_transaction() as connection:
            cursor = connection.execute("SELECT 1 FROM ledger WHERE delta = ?", [self.delta])
            return cursor.fetchone() is not None

    def get_published_versions(self, keys: Sequence[str]) -> dict[str, PublishedVersion]:
        """Return the last published version of each of `keys` that has one."""
        query = f"SELECT {_VERSION_COLUMNS} FROM ledger"
        return {row.key: row for row in self._select_by_keys(query, keys, PublishedVersion)}

    def list_rejected_versions(self, status: CaseStatus, limit: int) -> list[PublishedVersion]:
        """Return up to `limit` keys whose last version has the reject `status`, oldest first."""
        with open_transaction() as connection:
            rows = connection.execute(
                f"""SELECT {_VERSION_COLUMNS} FROM ledger INDEXED BY rejected_keys
                    WHERE delta = ? AND outcome != 0 AND outcome = ? AND gone_in IS NULL
                    ORDER BY rtrim(stamp, 'Z') NULLS LAST LIMIT ?""",
                [self.delta, status, limit],
            )
            return list(starmap(PublishedVersion, rows))

    def get_key_record(self, key: str) -> KeyRecord | None:
        """Return the runs that last affected `key`, or None if no known run has published it."""
        rows = self._select_by_keys("SELECT outcome, run, gone_in FROM ledger", [key], KeyRecord)
        return next((row for row in rows if row.run_number != NO_RUN_NUMBER), None)

    def get_key_locations(self, keys: Sequence[str]) -> list[KeyLocation]:
        """Return every occurrence of `keys` in the indexed source files."""
        query = "SELECT key, file, position, stamp FROM places"
        return self._select_by_keys(query, keys, KeyLocation)

    def create_snapshot(self, keys: Sequence[str]) -> DeltaStore:
        """Return an in-memory copy for `keys`, for a worker without the state database."""
        return DeltaSnapshot(
            self.delta, self.get_published_versions(keys), self.get_key_locations(keys)
        )

    def delete_key_locations(self, keep_files: Iterable[str]) -> None:
        """Delete the index entries of all source files except `keep_files`."""
        with open_transaction(write=True) as connection:
            connection.execute(
                "DELETE FROM places"
                " WHERE delta = ? AND file NOT IN (SELECT value FROM json_each(?))",
                [self.delta, msgspec.json.encode(list(keep_files)).decode()],
            )

    def insert_key_locations(self, locations: Iterable[KeyLocation]) -> None:
        """Add `locations` to the index of source files."""
        with open_transaction(write=True, durable=False) as connection:
            connection.executemany(
                f"INSERT OR REPLACE INTO places VALUES ({self.delta:d}, ?, ?, ?, ?)", locations
            )

    @staticmethod
    def insert_pending_versions(
        connection: sqlite3.Connection, run_number: int, versions: Iterable[KeyVersion]
    ) -> None:
        """Store `versions` until `commit_run` applies them."""
        connection.executemany(
            f"INSERT INTO pending VALUES ({run_number:d}, ?, ?, ?, ?, ?, ?, ?)", versions
        )

    def commit_run(
        self, connection: sqlite3.Connection, run_number: int, next_state: DeltaState | None
    ) -> None:
        """Apply a run's pending versions, and save `next_state` unless it is None."""
        parameters = {"delta": self.delta, "run": run_number, "removed": CaseStatus.REMOVED}
        for statement in _COMMIT_STATEMENTS:
            connection.execute(statement, parameters)
        if next_state:
            self.save_state(connection, next_state)

    def rewind_watermark(
        self, connection: sqlite3.Connection, state: DeltaState, watermark: str | None
    ) -> None:
        """Make the next run write the cases changed since `watermark`; with None, all cases."""
        if watermark is None:
            connection.execute("UPDATE ledger SET hash = NULL WHERE delta = ?", [self.delta])
        else:
            # An empty hash matches no case but, unlike null, still excludes older versions.
            connection.execute(
                """UPDATE ledger SET hash = x'' WHERE delta = ? AND hash NOT NULL
                   AND (stamp IS NULL OR rtrim(stamp, 'Z') >= rtrim(?, 'Z'))""",
                [self.delta, watermark],
            )
        if watermark:
            rewound_to = min(watermark, state.rewound_to or watermark, key=timestamp_sort_key)
            state = msgspec.structs.replace(state, rewound_to=rewound_to)
        if state.start_time:
            start_time = watermark and min(watermark, state.start_time, key=timestamp_sort_key)
            state = msgspec.structs.replace(state, start_time=start_time)
        self.save_state(connection, msgspec.structs.replace(state, watermark=watermark, files={}))

    def revert_run(
        self, connection: sqlite3.Connection, state: DeltaState, run_number: int
    ) -> None:
        """Make the next run write a purged run's cases and list its deleted keys again."""
        parameters = [self.delta, run_number]
        (earliest_timestamp,) = connection.execute(
            """SELECT min(rtrim(stamp, 'Z')) || 'Z' FROM ledger
               WHERE delta = ? AND ? IN (run, gone_in)""",
            parameters,
        ).fetchone()
        connection.execute("UPDATE ledger SET hash = NULL WHERE delta = ? AND run = ?", parameters)
        connection.execute(
            "UPDATE ledger SET gone_in = NULL WHERE delta = ? AND gone_in = ?", parameters
        )
        watermark = state.watermark
        if watermark and earliest_timestamp:
            watermark = min(watermark, earliest_timestamp, key=timestamp_sort_key)
        self.save_state(connection, msgspec.structs.replace(state, watermark=watermark, files={}))

    def save_state(self, connection: sqlite3.Connection, state: DeltaState) -> None:
        """Store `state` in the caller's transaction."""
        connection.execute(
            "UPDATE deltas SET state = ? WHERE delta = ?",
            [msgspec.json.encode(state).decode(), self.delta],
        )

    def _select_by_keys[Row](
        self, select_clause: str, keys: Sequence[str], row_type: Callable[..., Row]
    ) -> list[Row]:
        rows: list[Row] = []
        with open_transaction() as connection:
            for key_batch in batched(keys, KEYS_PER_QUERY, strict=False):
                placeholders = ",".join("?" * len(key_batch))
                query = f"{select_clause} WHERE delta = ? AND key IN ({placeholders})"
                rows += starmap(row_type, connection.execute(query, [self.delta, *key_batch]))
        return rows


@dataclass(frozen=True)
class DeltaSnapshot(DeltaStore):
    """The versions and locations of one chunk's keys, in memory. Lookups return all of them."""

    versions: dict[str, PublishedVersion]
    locations: list[KeyLocation]

    @override
    def get_published_versions(self, keys: Sequence[str]) -> dict[str, PublishedVersion]:
        return self.versions

    @override
    def get_key_locations(self, keys: Sequence[str]) -> list[KeyLocation]:
        return self.locations
