"""The keys that a delta run removes, between reading the source and publishing."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from bix_studio.state.database import open_transaction
from bix_studio.state.delta import (
    KEYS_PER_QUERY,
    UNREADABLE_KEY_PREFIX,
    CaseStatus,
    TargetMismatch,
)
from bix_studio.state.runs import RunKind

_IS_CURRENT = "delta = :delta AND gone_in IS NULL"
_IS_UNREAD = "key NOT IN (SELECT key FROM pending WHERE run = :run)"
_IS_PENDING_REMOVAL = "key IN (SELECT key FROM pending WHERE run = :run AND outcome = :removed)"
# Without a list of source files, no key is archived.
_IS_ARCHIVED = """(:files NOT NULL
    AND coalesce(file, '') NOT IN (SELECT value FROM json_each(:files)))"""
_IS_UNRECOVERABLE = f"""{_IS_CURRENT} AND mismatch = :wrong_rows AND hash NOT NULL AND outcome = 0
    AND {_IS_ARCHIVED}
    AND key NOT IN (SELECT key FROM pending WHERE run = :run AND outcome NOT NULL)"""
# A deletion has no timestamp of its own, so it counts from the reconcile that found it.
_IS_RELISTED = """delta = :delta AND delivered AND gone_in NOT NULL
    AND (rtrim(stamp, 'Z') >= rtrim(:since, 'Z') OR gone_in IN (
        SELECT number FROM pr_extract_time
        WHERE record ->> 'kind' = :reconcile
          AND rtrim(pyLastUpdateTime, 'Z') >= rtrim(:since, 'Z')))
    AND key NOT IN (SELECT key FROM pending WHERE run = :run AND outcome = :written)"""


@dataclass(frozen=True, kw_only=True)
class PendingRemovals:
    """Adds, counts and lists the removals among one run's pending versions.

    A key is archived if the file that last contained it is not one of `source_files`.
    """

    delta: int
    run_number: int
    source_files: tuple[str, ...] | None  # None unless the source consists of files.
    relists_since: str | None = None  # Earlier removals since this time are listed again.

    def has_read_all_keys(self) -> bool:
        """Return False if the run had an unreadable case, which could be any unread key."""
        prefix = f"char({ord(UNREADABLE_KEY_PREFIX)})"
        return not self._count(f"pending WHERE run = :run AND substr(key, 1, 1) = {prefix}")

    def add_unread_keys(self, *, include_archived: bool) -> None:
        """Remove the keys that a run which read the whole source did not find."""
        condition = "1" if include_archived else f"NOT {_IS_ARCHIVED}"
        self._add_unread_keys(condition)

    def add_reappeared_keys(self) -> None:
        """Remove again the unread keys that a restored target has brought back."""
        self._add_unread_keys("mismatch = :reappeared")

    def discard_keys(self, keys: Iterable[str]) -> None:
        """Cancel the removal of `keys`."""
        with open_transaction(write=True, durable=False) as connection:
            connection.execute(
                """DELETE FROM pending WHERE run = ? AND outcome = ?
                   AND key IN (SELECT value FROM json_each(?))""",
                [self.run_number, CaseStatus.REMOVED, _to_json_array(keys)],
            )

    def count_removed_cases(self) -> int:
        """Count the delivered cases that the run removes."""
        return self._count(f"ledger WHERE {_IS_CURRENT} AND delivered AND {_IS_PENDING_REMOVAL}")

    def count_delivered_cases(self) -> int:
        """Count the cases that the destination has before the run."""
        return self._count(f"ledger WHERE {_IS_CURRENT} AND delivered")

    def count_unread_cases(self) -> int:
        """Count the delivered cases that the run neither read nor removes."""
        return self._count(f"ledger WHERE {_IS_CURRENT} AND delivered AND {_IS_UNREAD}")

    def count_unrecoverable_cases(self) -> int:
        """Count the archived cases that the target lacks."""
        return self._count(f"ledger WHERE {_IS_UNRECOVERABLE}")

    def dismiss_unrecoverable_cases(self) -> None:
        """Stop expecting the archived cases that the target lacks."""
        with open_transaction(write=True) as connection:
            self._execute(connection, f"UPDATE ledger SET hash = NULL WHERE {_IS_UNRECOVERABLE}")

    def iter_removed_keys(self) -> Iterator[list[str]]:
        """Yield, in batches, the keys of the delivered cases that the run removes."""
        return self._iter_keys(f"{_IS_CURRENT} AND delivered AND {_IS_PENDING_REMOVAL}")

    def count_relisted_cases(self) -> int:
        """Count the removals of earlier runs that the run lists again."""
        return self._count(f"ledger WHERE {_IS_RELISTED}") if self.relists_since else 0

    def iter_relisted_keys(self) -> Iterator[list[str]]:
        """Yield, in batches, the keys of the removals that the run lists again."""
        return self._iter_keys(_IS_RELISTED) if self.relists_since else iter(())

    def _iter_keys(self, condition: str) -> Iterator[list[str]]:
        with open_transaction() as connection:
            cursor = self._execute(connection, f"SELECT key FROM ledger WHERE {condition}")
            while rows := cursor.fetchmany(KEYS_PER_QUERY):
                yield [key for (key,) in rows]

    def _add_unread_keys(self, condition: str) -> None:
        with open_transaction(write=True, durable=False) as connection:
            self._execute(
                connection,
                f"""INSERT INTO pending (run, key, outcome) SELECT :run, key, :removed FROM ledger
                    WHERE {_IS_CURRENT} AND {condition} AND {_IS_UNREAD}""",
            )

    def _count(self, from_clause: str) -> int:
        with open_transaction() as connection:
            return int(
                self._execute(connection, f"SELECT count(*) FROM {from_clause}").fetchone()[0]
            )

    def _execute(self, connection: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
        parameters = {
            "delta": self.delta,
            "run": self.run_number,
            "files": None if self.source_files is None else _to_json_array(self.source_files),
            "since": self.relists_since,
            "reconcile": RunKind.RECONCILE,
            "written": CaseStatus.WRITTEN,
            "removed": CaseStatus.REMOVED,
            "reappeared": TargetMismatch.REAPPEARED,
            "wrong_rows": TargetMismatch.WRONG_ROWS,
        }
        return connection.execute(statement, parameters)


def _to_json_array(texts: Iterable[str]) -> str:
    return msgspec.json.encode(list(texts)).decode()
