"""Transactions and migrations of the state database, which the GUI, CLI and workers share."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

lazy from filelock import FileLock
lazy from platformdirs import user_data_path

from bix_studio.errors import BixError

# Migration n upgrades a database from version n to n + 1. Never edit a released migration.
MIGRATIONS = (
    """
    CREATE TABLE pr_extract_time (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        rule TEXT NOT NULL,
        scope TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        pxRunIdentifier TEXT NOT NULL,
        pyLastUpdateTime TEXT NOT NULL UNIQUE,
        status TEXT NOT NULL,
        record TEXT NOT NULL,
        rule_text TEXT NOT NULL
    );
    CREATE INDEX runs_of_rule ON pr_extract_time (rule, number);
    CREATE TABLE run_log (run INTEGER NOT NULL, time TEXT NOT NULL, message TEXT NOT NULL);
    CREATE INDEX log_of_run ON run_log (run);
    CREATE TABLE run_keys (run INTEGER NOT NULL, keys BLOB NOT NULL);
    CREATE INDEX keys_of_run ON run_keys (run);
    CREATE TABLE rejects (
        run INTEGER NOT NULL, key TEXT NOT NULL, property TEXT NOT NULL, value TEXT NOT NULL,
        reason TEXT NOT NULL, row TEXT NOT NULL, open INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX rejects_of_run ON rejects (run, key);
    CREATE TABLE deltas (
        delta INTEGER PRIMARY KEY, scope TEXT NOT NULL UNIQUE, state TEXT
    );
    CREATE TABLE ledger (
        delta INTEGER NOT NULL, key TEXT NOT NULL, hash BLOB, stamp TEXT,
        outcome INTEGER NOT NULL, run INTEGER NOT NULL, delivered INTEGER NOT NULL, gone_in INTEGER,
        PRIMARY KEY (delta, key)
    ) WITHOUT ROWID;
    CREATE TABLE pending (
        run INTEGER NOT NULL, key TEXT NOT NULL, hash BLOB, stamp TEXT, outcome INTEGER
    );
    CREATE TABLE places (
        delta INTEGER NOT NULL, key TEXT NOT NULL, file TEXT NOT NULL, position INTEGER NOT NULL,
        stamp TEXT, PRIMARY KEY (delta, key, file, position)
    ) WITHOUT ROWID;
    CREATE TABLE settings (limits TEXT NOT NULL);
    CREATE TABLE queue (place INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL);
    CREATE TABLE schedules (
        name TEXT PRIMARY KEY COLLATE NOCASE, settings TEXT NOT NULL, due TEXT NOT NULL,
        status TEXT, outcome TEXT
    );
    CREATE TABLE connections (name TEXT PRIMARY KEY COLLATE NOCASE, settings TEXT NOT NULL);
    """,
    # What is needed to compare a delta with its destination.
    """
    ALTER TABLE ledger ADD COLUMN file TEXT;
    ALTER TABLE ledger ADD COLUMN row_count INTEGER;
    ALTER TABLE ledger ADD COLUMN value_count INTEGER;
    ALTER TABLE ledger ADD COLUMN mismatch INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE pending ADD COLUMN file TEXT;
    ALTER TABLE pending ADD COLUMN row_count INTEGER;
    ALTER TABLE pending ADD COLUMN value_count INTEGER;
    CREATE INDEX rejected_keys ON ledger (delta, outcome) WHERE outcome != 0;
    UPDATE ledger SET file = newest.file FROM (
        SELECT delta, key, file, max(coalesce(rtrim(stamp, 'Z'), '')) FROM places
        GROUP BY delta, key
    ) AS newest WHERE ledger.delta = newest.delta AND ledger.key = newest.key;
    -- The removals of a reconcile that was interrupted while it published.
    INSERT INTO pending (run, key, outcome)
    SELECT number, key, 3 FROM pr_extract_time
    CROSS JOIN ledger ON delta = record ->> '$.publishing.ledger.delta'
    WHERE record ->> '$.kind' = 'reconcile' AND gone_in IS NULL
      AND (number, key) NOT IN (SELECT run, key FROM pending)
      AND number NOT IN (SELECT run FROM pending WHERE substr(key, 1, 1) = char(1));
    """,
    """
    CREATE TABLE reject_files (
        run INTEGER NOT NULL, file TEXT NOT NULL, signature TEXT NOT NULL, digests BLOB NOT NULL,
        PRIMARY KEY (run, file)
    );
    """,
    """
    CREATE TABLE schema_baselines (run INTEGER PRIMARY KEY, baseline TEXT NOT NULL);
    ALTER TABLE schedules ADD COLUMN retries INTEGER NOT NULL DEFAULT 0;
    """,
)
BUSY_TIMEOUT_SECONDS = 120


def get_state_directory(*subdirectories: str) -> Path:
    """Return the state directory, or a directory below it, created with owner-only access."""
    if configured_path := os.environ.get("BIX_STUDIO_HOME"):
        directory = Path(configured_path).absolute()
    else:
        directory = user_data_path("bix-studio", appauthor=False)
    directory.mkdir(0o700, parents=True, exist_ok=True)
    for name in subdirectories:
        directory /= name
        directory.mkdir(0o700, exist_ok=True)
    return directory


@contextmanager
def open_transaction(*, write: bool = False, durable: bool = True) -> Iterator[sqlite3.Connection]:
    """Run one transaction on a new connection, so that any thread can call this.

    With `durable` false, the commit does not wait for fsync; the next durable commit syncs it.
    """
    database_file = get_state_directory() / "state.db"
    try:
        if not database_file.exists():
            migrate_database(database_file)
        with _open_connection(database_file) as connection:
            if _read_schema_version(connection) != len(MIGRATIONS):
                migrate_database(database_file)
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise BixError(
            f"The state database {database_file} cannot be used: {error}.",
            "Check its disk. If the file is corrupt, move it to another directory;"
            " delta rules will then ask before a full load.",
        ) from None


@contextmanager
def hold_connection() -> Iterator[None]:
    """Keep one idle connection open for the duration of a run.

    Closing the last connection checkpoints and syncs the database, which would otherwise
    happen after every transaction.
    """
    with open_transaction() as connection:
        connection.execute("COMMIT")
        yield
        connection.execute("BEGIN")


def _open_connection(database_file: Path) -> closing[sqlite3.Connection]:
    return closing(
        sqlite3.connect(database_file, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
    )


def _read_schema_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate_database(database_file: Path) -> None:
    """Create the file with owner-only access if necessary, and upgrade its schema."""
    with FileLock(get_state_directory("locks") / "state.lock"):
        database_file.touch(0o600)
        with _open_connection(database_file) as connection:
            version = _read_schema_version(connection)
            if version > len(MIGRATIONS):
                raise BixError(
                    f"{database_file} was written by a newer BIX Studio: its schema version is"
                    f" {version}, and the highest supported version is {len(MIGRATIONS)}.",
                    "Upgrade BIX Studio.",
                )
            connection.execute("PRAGMA journal_mode = WAL")
            for new_version, script in enumerate(MIGRATIONS[version:], version + 1):
                connection.executescript(
                    f"BEGIN; {script} PRAGMA user_version = {new_version}; COMMIT;"
                )
