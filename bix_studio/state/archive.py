"""State archives: SQLite files with the state database's schema and the rows of one rule."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from bix_studio.atomic_files import replace_atomically
from bix_studio.errors import UsageError
from bix_studio.messages import Message, Reference
from bix_studio.state.database import get_state_directory, migrate_database, open_transaction
from bix_studio.state.delta import NO_RUN_NUMBER
from bix_studio.state.runs import RunRecord

# The column that assigns each table's rows to a run or a delta. `pending` belongs to checkpoints.
_OWNER_COLUMNS = {
    "pr_extract_time": "number",
    "run_log": "run",
    "run_keys": "run",
    "rejects": "run",
    "reject_files": "run",
    "schema_baselines": "run",
    "deltas": "delta",
    "ledger": "delta",
    "places": "delta",
}
_RUN_NUMBER_COLUMNS = ("number", "run", "gone_in")


class ArchivedFeed(msgspec.Struct, frozen=True):
    """The -c and -P options that select a delta, and its state key on the exporting host."""

    subclasses: bool
    directory: str | None
    state_key: str


class ArchiveHeader(msgspec.Struct, frozen=True, kw_only=True):
    """What an archive contains. The field names are stored as JSON keys."""

    rule_name: str
    rule_identity: str
    profile: str | None
    feed_settings: list[str]  # The settings without which the delta state has no meaning.
    source_name: str  # The table, query or data view. Only the source's address may change.
    feeds: list[ArchivedFeed]


def write_archive(file: Path, header: ArchiveHeader) -> None:
    """Replace `file` with a consistent copy of the rule's rows, readable only by its owner."""
    with replace_atomically(file) as temporary_file:
        migrate_database(temporary_file)
        with closing(sqlite3.connect(temporary_file, autocommit=True)) as archive:
            archive.execute("PRAGMA journal_mode = DELETE")  # Keeps the archive in one file.
            archive.execute("CREATE TABLE archive_header (header BLOB NOT NULL)")
            archive.execute("INSERT INTO archive_header VALUES (?)", [msgspec.json.encode(header)])
        with open_transaction() as connection:
            connection.execute("ATTACH ? AS archive", [str(temporary_file)])
            _select_rule_rows(connection, [header.rule_identity], _get_state_keys(header))
            for table, column in _OWNER_COLUMNS.items():
                connection.execute(
                    f"INSERT INTO archive.{table} SELECT * FROM main.{table}"
                    f" WHERE {_format_is_selected(column)}"
                )


class StateArchive:
    """A private, migrated copy of an archive."""

    def __init__(self, file: Path) -> None:
        self._file = file
        with closing(sqlite3.connect(file)) as archive:
            (header,) = archive.execute("SELECT header FROM archive_header").fetchone()
            rows = archive.execute("SELECT record, rule_text FROM pr_extract_time ORDER BY number")
            self.header = msgspec.json.decode(header, type=ArchiveHeader)
            self.runs = [
                (msgspec.json.decode(record, type=RunRecord), text) for record, text in rows
            ]
        migrate_database(file)

    def restore_rows(
        self,
        runs: Sequence[tuple[RunRecord, str]],
        replaced_identity: str,
        replaced_keys: Sequence[str],
    ) -> None:
        """Replace the state of the archived rule and of `replaced_identity`, in one transaction.

        `runs` has the records and rule texts to store for `self.runs`. Runs are renumbered only if
        their numbers are taken, since a database target must then be compared case by case.
        """
        with open_transaction(write=True) as connection:
            connection.execute("ATTACH ? AS archive", [str(self._file)])
            _select_rule_rows(
                connection,
                [self.header.rule_identity, replaced_identity],
                [*_get_state_keys(self.header), *replaced_keys],
            )
            for table, column in (*_OWNER_COLUMNS.items(), ("pending", "run")):
                connection.execute(f"DELETE FROM main.{table} WHERE {_format_is_selected(column)}")
            run_offset = _compute_offset(connection, "pr_extract_time")
            delta_offset = _compute_offset(connection, "deltas")
            for table in _OWNER_COLUMNS:
                _copy_renumbered_rows(connection, table, run_offset, delta_offset)
            for record, rule_text in runs:
                renumbered = msgspec.structs.replace(record, number=record.number + run_offset)
                connection.execute(
                    "UPDATE main.pr_extract_time SET record = ?, rule_text = ? WHERE number = ?",
                    [msgspec.json.encode(renumbered).decode(), rule_text, renumbered.number],
                )


@contextmanager
def open_archive(file: Path) -> Iterator[StateArchive]:
    """Open an archive without modifying it. Raise UsageError if `file` is not one."""
    with tempfile.TemporaryDirectory(dir=get_state_directory()) as directory:
        try:
            archive = StateArchive(Path(shutil.copyfile(file, Path(directory, file.name))))
        except OSError as error:
            raise UsageError(f"Cannot open {file}: {error.strerror}.", "Check the path.") from None
        except sqlite3.Error, msgspec.DecodeError:
            raise UsageError(
                f"{file} is not a complete state archive.",
                Message(
                    t"Create one with{Reference(': bix state export', ' File > Export State…')}"
                ),
            ) from None
        yield archive


def _get_state_keys(header: ArchiveHeader) -> list[str]:
    return [feed.state_key for feed in header.feeds]


def _select_rule_rows(
    connection: sqlite3.Connection, identities: Sequence[str], state_keys: Sequence[str]
) -> None:
    """List the runs and deltas of `identities`, and `state_keys`, in temporary tables."""
    connection.execute(
        """CREATE TEMP TABLE selected_runs AS SELECT number, scope FROM main.pr_extract_time
           WHERE rule IN (SELECT value FROM json_each(?))""",
        [msgspec.json.encode(identities).decode()],
    )
    connection.execute(
        """CREATE TEMP TABLE selected_deltas AS SELECT delta FROM main.deltas WHERE scope IN (
             SELECT scope FROM selected_runs UNION SELECT value FROM json_each(?))""",
        [msgspec.json.encode(state_keys).decode()],
    )


def _format_is_selected(column: str) -> str:
    if column == "delta":
        return "delta IN (SELECT delta FROM selected_deltas)"
    return f"{column} IN (SELECT number FROM selected_runs)"


def _compute_offset(connection: sqlite3.Connection, table: str) -> int:
    """Return what to add to the archive's row IDs so that they follow those of `table`."""
    query = f"""SELECT max(0, (SELECT coalesce(max(rowid), 0) FROM main.{table}) + 1
                  - (SELECT coalesce(min(rowid), 1) FROM archive.{table}))"""
    return int(connection.execute(query).fetchone()[0])


def _copy_renumbered_rows(
    connection: sqlite3.Connection, table: str, run_offset: int, delta_offset: int
) -> None:
    expressions = []
    for (column,) in connection.execute("SELECT name FROM pragma_table_info(?, 'main')", [table]):
        if column in _RUN_NUMBER_COLUMNS:
            expressions.append(
                f"iif({column} = {NO_RUN_NUMBER}, {column}, {column} + {run_offset})"
            )
        elif column == "delta":
            expressions.append(f"delta + {delta_offset}")
        else:
            expressions.append(f'"{column}"')
    connection.execute(
        f"INSERT INTO main.{table} SELECT {', '.join(expressions)} FROM archive.{table}"
    )
