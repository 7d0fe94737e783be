"""Compares a delta's keys with the rows of its database target, and stores the differences."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from bix_studio.state.database import open_transaction
from bix_studio.state.delta import NO_RUN_NUMBER, DeltaStore, TargetMismatch


class StoredRows(NamedTuple):
    """The rows that one table of the target has for one version of a case."""

    key: str
    version: int  # Orders the versions of a case in an append target.
    main_run_number: int | None  # The run that wrote the row, if this is the main table.
    is_removal: bool  # Whether this is the table of removed keys.
    is_removable: bool  # Whether the delta may remove the case although it has no record of it.
    row_count: int
    value_count: int


class ComparisonOptions(NamedTuple):
    """Which evidence of the target can be compared with the state."""

    compares_runs: bool  # The main table identifies the run of each row.
    compares_counts: bool  # Child rows can be attributed to a version of their case.
    resets_counts: bool  # The rule has changed, so the stored counts no longer apply.
    distrusts_all: bool  # No row can be trusted, whatever its run and counts.


_TARGET_ROW_COLUMNS = ", ".join(["key TEXT", *StoredRows._fields[1:]])
_CREATE_TARGET_CASES = """
    CREATE TEMP TABLE target_cases AS
    SELECT key, max(version), run, is_removal, is_removable, row_count, value_count FROM (
        SELECT key, version, max(main_run_number) AS run, max(is_removal) AS is_removal,
               min(is_removable) AS is_removable, sum(row_count) AS row_count,
               sum(value_count) AS value_count
        FROM target_rows GROUP BY key, version
    ) GROUP BY key"""
# A typed column stores the key "007" as 7.
_RESTORE_KEY_TEXTS = """
    UPDATE target_cases SET key = unmatched.key FROM (
        SELECT key, normalize_key(key) AS normalized_key FROM ledger
        WHERE delta = :delta AND key NOT IN (SELECT key FROM target_cases)
    ) AS unmatched
    WHERE target_cases.key = unmatched.normalized_key"""
_UPDATE_STATEMENTS = (
    """UPDATE ledger SET row_count = NULL, value_count = NULL
       WHERE delta = :delta AND (:resets_counts OR NOT :compares_counts)""",
    """UPDATE ledger SET mismatch = :wrong_rows
       WHERE delta = :delta AND key NOT IN (SELECT key FROM target_cases WHERE NOT is_removal)""",
    """UPDATE ledger SET
         mismatch = CASE
           WHEN gone_in NOT NULL OR mismatch = :reappeared THEN :reappeared
           WHEN target.run IS NULL OR (:compares_runs AND target.run != ledger.run)
             OR target.row_count != ledger.row_count THEN :wrong_rows
           WHEN :distrusts_all OR target.value_count < ledger.value_count THEN :missing_values
           ELSE :none END,
         row_count = coalesce(ledger.row_count, iif(:compares_counts, target.row_count, NULL)),
         value_count = coalesce(
           ledger.value_count, iif(:compares_counts, target.value_count, NULL)),
         delivered = 1, gone_in = NULL
       FROM target_cases AS target
       WHERE delta = :delta AND ledger.key = target.key AND NOT is_removal
         AND (gone_in IS NOT :no_run OR is_removable)""",
    """INSERT OR IGNORE INTO ledger (delta, key, outcome, run, delivered, mismatch)
       SELECT :delta, key, 0, :no_run, 1, :wrong_rows FROM target_cases
       WHERE is_removable AND NOT is_removal""",
)


def store_target_mismatches(
    store: DeltaStore,
    stored_rows: Iterable[StoredRows],
    normalize_key: Callable[[str], str],
    options: ComparisonOptions,
) -> None:
    """Set each key's `TargetMismatch`, and add the removable keys that only the target has.

    A key without counts takes the target's, which workers then compare with the source.
    `normalize_key` converts a key of the state to the text that the target returns for it.
    """
    parameters = {
        "delta": store.delta,
        "no_run": NO_RUN_NUMBER,
        **{mismatch.name.lower(): mismatch for mismatch in TargetMismatch},
        **options._asdict(),
    }
    with open_transaction() as connection:
        # Only temporary tables are written while the target is read, so other runs do not wait.
        connection.execute(f"CREATE TEMP TABLE target_rows ({_TARGET_ROW_COLUMNS})")
        connection.executemany("INSERT INTO target_rows VALUES (?, ?, ?, ?, ?, ?, ?)", stored_rows)
        connection.execute(_CREATE_TARGET_CASES)
        connection.execute("CREATE INDEX temp.target_keys ON target_cases (key)")
        connection.create_function("normalize_key", 1, normalize_key, deterministic=True)
        connection.execute(_RESTORE_KEY_TEXTS, parameters)
        connection.execute("COMMIT")

        connection.execute("BEGIN IMMEDIATE")
        for statement in _UPDATE_STATEMENTS:
            connection.execute(statement, parameters)
