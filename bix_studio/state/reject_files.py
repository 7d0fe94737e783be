"""Digests of the source files whose rejects are known only by position, such as `cases.jsonl#7`."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from bix_studio.state.database import open_transaction
from bix_studio.state.runs import RunRecord


class FileSnapshot(NamedTuple):
    """A source file as a run read it."""

    signature: str
    digests: bytes  # One 64-bit digest for each record, in the file's order.


def group_positions_by_file(keys: Iterable[str], file_names: Container[str]) -> dict[str, set[int]]:
    """Return the positions of those `keys` that are positions in one of `file_names`."""
    positions = defaultdict[str, set[int]](set)
    for key in keys:
        file_name, _, position = key.rpartition("#")
        if file_name in file_names and position.isdecimal():
            positions[file_name].add(int(position))
    return positions


def list_position_rejects(record: RunRecord) -> list[tuple[int, str]]:
    """Return the run number and key of the rejects that may be positions.

    They are the run's own rejects, and the open ones of its source and destination.
    """
    with open_transaction() as connection:
        return connection.execute(
            """SELECT run, key FROM rejects JOIN pr_extract_time ON run = number
               WHERE rule = ? AND (number = ? OR (scope = ? AND open)) AND key GLOB '*#[0-9]*'""",
            [record.identity, record.number, record.retried_scope or record.scope],
        ).fetchall()


def save_file_snapshot(record: RunRecord, file_name: str, snapshot: FileSnapshot) -> None:
    """Store `snapshot`, which also notes that the run has read the file."""
    with open_transaction(write=True, durable=False) as connection:
        connection.execute(
            "INSERT OR REPLACE INTO reject_files VALUES (?, ?, ?, ?)",
            [record.number, file_name, *snapshot],
        )


def list_snapshot_files(run_number: int) -> set[str]:
    """Return the names of the files of which the run has a snapshot."""
    with open_transaction() as connection:
        rows = connection.execute("SELECT file FROM reject_files WHERE run = ?", [run_number])
        return {file_name for (file_name,) in rows}


def load_file_snapshot(run_number: int, file_name: str) -> FileSnapshot | None:
    """Return the run's snapshot of the file. Runs of version 0.1 have none."""
    with open_transaction() as connection:
        row = connection.execute(
            "SELECT signature, digests FROM reject_files WHERE run = ? AND file = ?",
            [run_number, file_name],
        ).fetchone()
    return FileSnapshot(*row) if row else None
