"""Checks a delta's state against its database target, which is the truth.

Every run takes a cheap summary of the target before and after it loads. If the first differs from
the one that the previous run saved, every key is compared with the target.
"""

from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256

import msgspec
import sqlalchemy as sa

from bix_studio.databases.target_table import TargetTable
from bix_studio.engine.delta.rule_changes import describe_value_settings
from bix_studio.engine.delta.run_index import UNKNOWN_RUN_NUMBER, IdentifiedRun, RunIndex
from bix_studio.errors import FullLoadRequiredError
from bix_studio.messages import Message, name_option
from bix_studio.outputs.database import inventory
from bix_studio.outputs.database.inventory import RunMarker
from bix_studio.outputs.database.writer import DatabaseWriter
from bix_studio.plan.sql.schema import PlannedTable
from bix_studio.rules.property_path import format_path
from bix_studio.rules.timestamps import parse_time_zone
from bix_studio.state.database import open_transaction
from bix_studio.state.delta import DeltaState, DeltaStore, TargetSummary
from bix_studio.state.runs import RunRecord
from bix_studio.state.target_comparison import (
    ComparisonOptions,
    StoredRows,
    store_target_mismatches,
)

# Child tables can be large, so a summary counts only part of them. A reconcile counts them all.
SUMMARIZED_RUN_COUNT = 8  # The latest runs, and as many of the largest.
MAX_COUNTED_CHILD_ROWS = 10_000  # Per table and run.


class TargetCheck:
    """Reads the target of `writer` for the run `record`, through one connection."""

    def __init__(
        self, writer: DatabaseWriter, record: RunRecord, connection: sa.Connection
    ) -> None:
        self._context = writer.context
        self._repository = writer.repository
        self._record = record
        self._connection = connection
        self._is_append = writer.context.rule.file_specification.load == "append"
        self._sql_plan = writer.repository.catalog.sql_plan
        self._main_table, *self._child_tables = map(self._find_table, self._sql_plan.data_tables)
        self._recorded_runs = None
        foreign_run_ids: list[str] = []
        if table := self._find_table(self._sql_plan.extract_time_table):
            self._recorded_runs = inventory.list_recorded_runs(
                connection, table, writer.context.rule_key
            )
            # A replace table has one owner, which inherits the runs of its predecessors.
            if self._is_append and self._recorded_runs is not None:
                foreign_run_ids = inventory.list_foreign_run_ids(
                    connection, table, writer.context.rule_key, prefix=record.rule
                )
        self._run_index = RunIndex(record, self._recorded_runs or (), foreign_run_ids)

    def summarize_target(self, *, includes_current_run: bool = False) -> TargetSummary:
        """Describe the rule's part of the target.

        `includes_current_run` anticipates the row that the commit adds to `pr_extract_time`.
        """
        recorded_runs = [
            self._describe_run(marker)
            for marker in self._recorded_runs or ()
            if self._is_relevant(marker)
        ]
        if includes_current_run and self._recorded_runs is not None:
            recorded_runs.append(str(self._record.number))
        main_counts = self._count_relevant_rows(self._main_table)
        run_ids = self._select_summarized_run_ids(main_counts)
        child_counts = [
            table
            and inventory.count_rows_up_to(self._connection, table, run_ids, MAX_COUNTED_CHILD_ROWS)
            for table in self._child_tables
        ]
        removed_table = self._find_table(self._sql_plan.removed_table)
        removed_counts = self._count_relevant_rows(removed_table) if self._is_append else {}
        return TargetSummary(
            runs_digest=_compute_digest(sorted(recorded_runs)),
            rows_digest=_compute_digest(
                [sorted(map(repr, (*main_counts.items(), *removed_counts.items()))), child_counts]
            ),
            main_row_count=sum(main_counts.values()),
            values_digest=_compute_digest(describe_value_settings(self._context.rule)),
            columns=dict(self._iter_column_contents()),
        )

    def compare_cases(
        self, state: DeltaState | None, summary: TargetSummary, check_cancelled: Callable[[], None]
    ) -> None:
        """Mark the keys whose rows the target lacks, so that the run writes them again.

        Raise FullLoadRequiredError if the target has changed and cannot show for which keys.
        """
        if self._main_table is None:
            return
        previous = state.target if state else None
        compares_runs = inventory.has_run_marker(self._main_table)
        distrusts_all = previous is not None and _has_reused_column_name(previous, summary)
        if previous and not compares_runs and _has_lost_rows(previous, summary):
            if self._is_append and summary.main_row_count and not self._record.flags.full_load:
                raise FullLoadRequiredError(
                    f"{self._main_table.name} has lost rows or runs since the last run, and"
                    " without run columns it cannot show which cases are affected.",
                    Message(t"Restore the table, or run with {name_option('--full-load')}."),
                )
            distrusts_all = True
        tables = [self._main_table, *filter(None, self._child_tables)]
        options = ComparisonOptions(
            compares_runs=compares_runs,
            compares_counts=not self._is_append or all(map(inventory.has_run_marker, tables)),
            resets_counts=previous is not None and previous.values_digest != summary.values_digest,
            distrusts_all=distrusts_all,
        )
        store = DeltaStore.get_or_create(self._record.scope)
        store_target_mismatches(
            store,
            self._iter_stored_rows(tables, check_cancelled),
            partial(
                inventory.normalize_key,
                self._main_table,
                zone=parse_time_zone(self._context.rule.source.time_zone),
            ),
            options,
        )
        if state:  # If this run fails, the next one must read every case too.
            with open_transaction(write=True) as connection:
                store.save_state(connection, msgspec.structs.replace(state, target=None))

    def _iter_stored_rows(
        self, tables: list[TargetTable], check_cancelled: Callable[[], None]
    ) -> Iterator[StoredRows]:
        has_versions = self._is_append and inventory.has_run_marker(tables[0])
        removed_table = self._find_table(self._sql_plan.removed_table) if has_versions else None
        for table in filter(None, (*tables, removed_table)):
            is_attributable = has_versions and inventory.has_run_marker(table)
            for rows in inventory.iter_case_rows(self._connection, table):
                check_cancelled()
                if has_versions and not self._is_relevant(rows.marker):
                    continue
                run = self._run_index.identify_run(rows.marker)
                yield StoredRows(
                    key=rows.key,
                    version=run.number if is_attributable else 0,
                    main_run_number=run.number if table is tables[0] else None,
                    is_removal=table is removed_table,
                    is_removable=self._is_removable(run),
                    row_count=rows.row_count,
                    value_count=rows.value_count,
                )

    def _find_table(self, table: PlannedTable) -> TargetTable | None:
        if self._repository.can_query_table(table):
            return self._repository.catalog.get_target_table(table)
        return None

    def _count_relevant_rows(self, table: TargetTable | None) -> dict[RunMarker, int]:
        counts = inventory.count_rows_by_run(self._connection, table) if table else {}
        return {
            marker: row_count
            for marker, row_count in counts.items()
            if row_count and self._is_relevant(marker)
        }

    def _is_relevant(self, marker: RunMarker) -> bool:
        """Other rules and deltas may append to the same tables without affecting this one."""
        if not self._is_append or marker == RunMarker(None, None):
            return True
        run = self._run_index.identify_run(marker)
        return run.belongs_to_rule and not run.belongs_to_other_delta

    def _is_removable(self, run: IdentifiedRun) -> bool:
        return run.belongs_to_rule and (self._record.flags.subclasses or not run.has_subclasses)

    def _describe_run(self, marker: RunMarker) -> str:
        run_number = self._run_index.identify_run(marker).number
        return repr(marker) if run_number == UNKNOWN_RUN_NUMBER else str(run_number)

    def _select_summarized_run_ids(self, main_counts: dict[RunMarker, int]) -> list[str]:
        markers = sorted(main_counts, key=repr)
        latest = sorted(markers, key=lambda marker: self._run_index.identify_run(marker).number)
        largest = sorted(markers, key=main_counts.__getitem__)
        selected = {*latest[-SUMMARIZED_RUN_COUNT:], *largest[-SUMMARIZED_RUN_COUNT:]}
        return sorted(marker.run_id for marker in selected if marker.run_id)

    def _iter_column_contents(self) -> Iterator[tuple[str, str]]:
        for table in filter(None, (self._main_table, *self._child_tables)):
            for mapping in table.mappings:
                name = f"{table.name}.{mapping.name}".casefold()
                yield name, f"{mapping.column.role} {format_path(mapping.column.path)}"


def _has_lost_rows(previous: TargetSummary, current: TargetSummary) -> bool:
    return (
        current.main_row_count < previous.main_row_count
        or current.runs_digest != previous.runs_digest
    )


def _has_reused_column_name(previous: TargetSummary, current: TargetSummary) -> bool:
    return any(
        previous.columns.get(name, content) != content for name, content in current.columns.items()
    )


def _compute_digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:32]
