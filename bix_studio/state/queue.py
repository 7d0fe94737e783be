"""The queue of runs on this host, and the resource limits that all runs share."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from bix_studio.state.database import open_transaction


class ResourceLimits(msgspec.Struct, frozen=True):
    """Limits on all runs together. The field names are stored as JSON keys."""

    memory: int = 1024  # MiB.
    connections: int = 4  # Per source.


class QueueEntry(msgspec.Struct, kw_only=True):
    """A running or waiting run and its reservation. The field names are stored as JSON keys."""

    place: int = 0  # The row ID, in arrival order; 0 until the entry is inserted.
    run_id: str
    process: tuple[int, float]  # PID and start time.
    source: str
    workers: int
    memory: int  # MiB.
    connections: int
    running: bool = False


def load_limits() -> ResourceLimits:
    """Return the saved limits, or the defaults."""
    with open_transaction() as connection:
        row = connection.execute("SELECT limits FROM settings").fetchone()
    return msgspec.json.decode(row[0], type=ResourceLimits) if row else ResourceLimits()


def save_limits(limits: ResourceLimits) -> None:
    """Replace the saved limits."""
    with open_transaction(write=True) as connection:
        connection.execute("DELETE FROM settings")
        connection.execute(
            "INSERT INTO settings VALUES (?)", [msgspec.json.encode(limits).decode()]
        )


def list_entries(
    connection: sqlite3.Connection, is_alive: Callable[[QueueEntry], bool]
) -> list[QueueEntry]:
    """Return the entries for which `is_alive` is true, in arrival order."""
    rows = connection.execute("SELECT place, entry FROM queue ORDER BY place").fetchall()
    entries = (
        msgspec.structs.replace(msgspec.json.decode(entry_json, type=QueueEntry), place=row_id)
        for row_id, entry_json in rows
    )
    return list(filter(is_alive, entries))


@contextmanager
def edit_entry(
    entry: QueueEntry, is_alive: Callable[[QueueEntry], bool]
) -> Iterator[list[QueueEntry]]:
    """Yield the other live entries, then save `entry`, all in one write transaction.

    The entries of dead processes are deleted.
    """
    with open_transaction(write=True, durable=False) as connection:
        other_entries = [
            other for other in list_entries(connection, is_alive) if other.place != entry.place
        ]
        live_row_ids = [entry.place, *(other.place for other in other_entries)]
        connection.execute(
            "DELETE FROM queue WHERE place NOT IN (SELECT value FROM json_each(?))",
            [msgspec.json.encode(live_row_ids).decode()],
        )
        if not entry.place:
            entry.place = connection.execute("INSERT INTO queue VALUES (NULL, '')").lastrowid or 0
        yield other_entries
        connection.execute(
            "UPDATE queue SET entry = ? WHERE place = ?",
            [msgspec.json.encode(entry).decode(), entry.place],
        )


def delete_entry(entry: QueueEntry) -> None:
    """Remove `entry` from the queue."""
    with open_transaction(write=True, durable=False) as connection:
        connection.execute("DELETE FROM queue WHERE place = ?", [entry.place])
