"""The per-case results of runs: written keys and rejects.

A reject is open from the publication of its run until a later run processes the same key.
`bix retry` extracts the open rejects.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import msgspec

from bix_studio.state.database import open_transaction
from bix_studio.state.runs import RunKind, RunRecord, query_runs

KEY_RETENTION_RUN_COUNT = 20  # Per rule, the latest runs whose keys `bix explain` can look up.
REJECT_RETENTION_RUN_COUNT = 3  # Per rule, the latest runs that keep all of their rejects.
MAX_REJECT_CAUSES = 200

_IN_STATE_SCOPE = "run IN (SELECT number FROM pr_extract_time WHERE rule = ? AND scope = ?)"


class RejectRow(NamedTuple):
    """A stored reject."""

    key: str
    property: str
    value: str
    reason: str
    row: str


class RejectCause(NamedTuple):
    """The number of a run's rejects that have one property and reason."""

    property: str
    reason: str
    reject_count: int


class DuplicateKeys(NamedTuple):
    """The keys that a run wrote more than once."""

    key_count: int
    example_key: str


class OpenRejects(NamedTuple):
    """The latest run that has open rejects, and all open keys for its state key."""

    latest_run: RunRecord
    keys: frozenset[str]


def pack_keys(keys: Sequence[str]) -> bytes:
    """Return `keys` as compressed JSON."""
    return zlib.compress(msgspec.json.encode(keys), 1)


def unpack_keys(packed_keys: bytes) -> list[str]:
    """Reverse `pack_keys`."""
    return msgspec.json.decode(zlib.decompress(packed_keys), type=list[str])


def insert_case_results(
    connection: sqlite3.Connection,
    run_number: int,
    packed_keys: Iterable[bytes],
    rejects: Iterable[Sequence[str]],
) -> None:
    """Store batches of written keys, and rejects with the fields of `RejectRow`."""
    connection.executemany(
        "INSERT INTO run_keys VALUES (?, ?)", ((run_number, batch) for batch in packed_keys)
    )
    connection.executemany(
        f"INSERT INTO rejects VALUES ({run_number:d}, ?, ?, ?, ?, ?, 0)", rejects
    )


def delete_case_results(record: RunRecord) -> None:
    """Delete the keys, rejects and pending key versions of an unpublished run."""
    with open_transaction(write=True, durable=False) as connection:
        for table in ("run_keys", "rejects", "reject_files", "pending"):
            connection.execute(f"DELETE FROM {table} WHERE run = ?", [record.number])


def iter_written_keys(connection: sqlite3.Connection, run_number: int) -> Iterator[list[str]]:
    """Yield the keys that a run wrote, in batches."""
    for (batch,) in connection.execute("SELECT keys FROM run_keys WHERE run = ?", [run_number]):
        yield unpack_keys(batch)


def has_written_key(record: RunRecord, key: str) -> bool:
    """Return whether the run wrote `key`. Only recent runs retain their keys."""
    key_json = msgspec.json.encode(key)
    with open_transaction() as connection:
        rows = connection.execute("SELECT keys FROM run_keys WHERE run = ?", [record.number])
        # The substring test avoids decoding most batches.
        return any(
            key_json in zlib.decompress(batch) and key in unpack_keys(batch) for (batch,) in rows
        )


def count_duplicate_keys(record: RunRecord) -> DuplicateKeys:
    """Count the keys that the run wrote more than once."""
    with open_transaction() as connection:
        connection.create_function("decompress", 1, lambda batch: zlib.decompress(batch).decode())
        key_count, example_key = connection.execute(
            """SELECT count(*), min(value) FROM (
                 SELECT value FROM run_keys, json_each(decompress(keys)) WHERE run = ?
                 GROUP BY value HAVING count(*) > 1)""",
            [record.number],
        ).fetchone()
    return DuplicateKeys(key_count, example_key or "")


def update_open_rejects(connection: sqlite3.Connection, record: RunRecord) -> None:
    """On publication, close the earlier rejects that the run processed and open its own.

    The keys and closed rejects of runs older than KEY_RETENTION_RUN_COUNT are deleted.
    """
    scope = _get_reject_scope(record)
    close_statement = f"UPDATE rejects SET open = 0 WHERE open AND {_IN_STATE_SCOPE}"
    if record.kind in (RunKind.FULL, RunKind.RETRY, RunKind.RECONCILE):
        connection.execute(close_statement, scope)
    elif open_keys := _select_open_keys(connection, scope):
        rows = connection.execute("SELECT key FROM rejects WHERE run = ?", [record.number])
        processed_keys = {key for (key,) in rows} & open_keys
        for written_keys in iter_written_keys(connection, record.number):
            processed_keys |= open_keys.intersection(written_keys)
        connection.executemany(
            f"{close_statement} AND key = ?", ([*scope, key] for key in processed_keys)
        )
    if record.kind is RunKind.DELTA:
        # The run has read these files whole, and has rejected again what still has no key.
        connection.execute(
            f"""{close_statement} AND rtrim(key, '0123456789') IN (
                  SELECT file || '#' FROM reject_files WHERE run = ?)""",
            [*scope, record.number],
        )
    connection.execute("UPDATE rejects SET open = 1 WHERE run = ? AND key != ''", [record.number])
    connection.execute(
        """DELETE FROM run_keys WHERE run IN (
             SELECT number FROM pr_extract_time WHERE rule = ?
             ORDER BY number DESC LIMIT 100 OFFSET ?)""",
        [record.identity, KEY_RETENTION_RUN_COUNT],
    )
    _prune_closed_rejects(connection, record.identity)


def _prune_closed_rejects(connection: sqlite3.Connection, rule_identity: str) -> None:
    """Delete the closed rejects of old runs, and sooner those that a later run has repeated."""
    older_runs = "SELECT number FROM pr_extract_time WHERE rule = :rule ORDER BY 1 DESC LIMIT -1"
    parameters = {"rule": rule_identity}
    connection.execute(
        f"""DELETE FROM rejects
            WHERE NOT open AND run IN ({older_runs} OFFSET {KEY_RETENTION_RUN_COUNT})""",
        parameters,
    )
    # A run's written keys include those that the target refused, so `bix explain` needs these rows.
    connection.execute(
        f"""DELETE FROM rejects WHERE NOT open AND reason NOT LIKE 'refused by the target%'
              AND run IN ({older_runs} OFFSET {REJECT_RETENTION_RUN_COUNT})
              AND (key = '' OR key IN (
                SELECT key FROM rejects WHERE open AND run IN ({older_runs})))""",
        parameters,
    )
    connection.execute(
        f"""DELETE FROM reject_files WHERE run IN ({older_runs} OFFSET {REJECT_RETENTION_RUN_COUNT})
              AND NOT EXISTS (SELECT 1 FROM rejects WHERE run = reject_files.run AND open)""",
        parameters,
    )


def reopen_rejects(connection: sqlite3.Connection, record: RunRecord, keys: Iterable[str]) -> None:
    """Reopen the rejects of `keys`, which the purged retry run `record` had closed."""
    scope = _get_reject_scope(record)
    connection.executemany(
        f"UPDATE rejects SET open = 1 WHERE {_IN_STATE_SCOPE} AND key = ?",
        ([*scope, key] for key in keys),
    )


def load_rejects(record: RunRecord, key: str | None = None, limit: int = -1) -> list[RejectRow]:
    """Return the run's rejects, or only those of `key`. A `limit` of -1 means all."""
    with open_transaction() as connection:
        rows = connection.execute(
            """SELECT key, property, value, reason, row FROM rejects
               WHERE run = ? AND key = coalesce(?, key) LIMIT ?""",
            [record.number, key, limit],
        )
        return list(starmap(RejectRow, rows))


def count_rejects_by_cause(record: RunRecord) -> list[RejectCause]:
    """Return the causes of the run's rejects, most frequent first."""
    with open_transaction() as connection:
        rows = connection.execute(
            """SELECT property, reason, count(*) FROM rejects WHERE run = ?
               GROUP BY 1, 2 ORDER BY 3 DESC LIMIT ?""",
            [record.number, MAX_REJECT_CAUSES],
        )
        return list(starmap(RejectCause, rows))


def find_open_rejects(
    rule_identity: str, accepts_run: Callable[[RunRecord], bool] = lambda record: True
) -> OpenRejects | None:
    """Return the rejects that `bix retry` would extract, or None if there are none."""
    records = query_runs(
        "rule = ? AND EXISTS (SELECT 1 FROM rejects WHERE run = number AND open)",
        [rule_identity],
    )
    latest_run = next(filter(accepts_run, records), None)
    if latest_run is None:
        return None
    with open_transaction() as connection:
        keys = _select_open_keys(connection, (rule_identity, latest_run.scope))
    return OpenRejects(latest_run, frozenset(keys))


def count_open_rejects(connection: sqlite3.Connection, record: RunRecord) -> int:
    """Return the number of cases that are still rejected for the run's source and destination."""
    query = f"SELECT count(DISTINCT key) FROM rejects WHERE open AND {_IN_STATE_SCOPE}"
    return int(connection.execute(query, _get_reject_scope(record)).fetchone()[0])


def _get_reject_scope(record: RunRecord) -> tuple[str, str]:
    """Return the parameters of `_IN_STATE_SCOPE` for the rejects that the run affects."""
    return record.identity, record.retried_scope or record.scope


def _select_open_keys(connection: sqlite3.Connection, scope: tuple[str, str]) -> set[str]:
    rows = connection.execute(f"SELECT key FROM rejects WHERE open AND {_IN_STATE_SCOPE}", scope)
    return {key for (key,) in rows}
