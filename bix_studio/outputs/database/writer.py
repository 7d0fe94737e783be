"""Loads a whole run in one transaction. A row that the target rejects rejects only its case."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import sqlalchemy as sa

from bix_studio.databases.errors import (
    format_driver_message,
    is_data_error,
    translate_driver_error,
)
from bix_studio.databases.target_table import TargetTable
from bix_studio.errors import BixError, UsageError
from bix_studio.messages import Message, name_option, name_script
from bix_studio.outputs.base import RecordBatch, Writer
from bix_studio.outputs.column_limits import find_limit_violations
from bix_studio.outputs.database.encoder import DatabaseEncoder, assign_run_constants
from bix_studio.outputs.database.run_metadata import TargetRunRepository
from bix_studio.outputs.database.statements import delete_cases, insert_rows
from bix_studio.outputs.model import ManifestEntry, OutputContext, OutputKind, RunSummary
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.sql.schema import PlannedTable
from bix_studio.rules.property_path import CASE_PATH, format_path
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.batch import Reject
from bix_studio.transform.flatten import TableBatch


class DatabaseWriter(Writer):
    """Writes the batches of a `DatabaseEncoder` to the target's tables."""

    encoder: DatabaseEncoder

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        self.repository = TargetRunRepository(context)
        self._database = self.repository.database
        self._backend = self._database.backend
        self._is_replace = context.rule.file_specification.load == "replace"
        self._row_counts: Counter[str] = Counter()  # By the target's table name.
        self._exit_stack = ExitStack()
        self.main_row_count_change = 0  # The main table's inserted rows, less the deleted ones.

    def validate_output(self) -> list[str]:
        repository = self.repository
        repository.validate_tables([*self._planned_tables, *repository.manifest_tables])
        tables = {
            planned.table.name: assign_run_constants(
                self._backend,
                repository.catalog.get_target_table(planned),
                self.context.run_metadata,
            )
            for planned in self._planned_tables
        }
        self.encoder = DatabaseEncoder(self._backend, tables)
        for table in tables.values():
            self._validate_run_identifier(table)
        notices: list[str] = []
        if names := repository.list_unpurgeable_tables():
            notices.append(
                Message(
                    t"Backward compatibility mode: {', '.join(names)} lacks the run columns, so"
                    t" this run cannot be purged. {name_script('alter', 'bix ddl --alter')}"
                    t" adds them."
                )
            )
        has_extract_time = repository.has_table(repository.catalog.sql_plan.extract_time_table)
        if not has_extract_time and not self.context.rule.file_specification.create_tables:
            notices.append(
                "The target has no pr_extract_time table, so the run is not recorded there."
            )
        if repository.catalog.has_mixed_time_zones():
            notices.append(
                "Only one of pxExtractDateTime and pr_extract_time.pyLastUpdateTime has a time"
                " zone. Both are UTC, so join them in a session whose time zone is UTC."
            )
        return notices

    def contains_run(self) -> bool:
        return self.repository.is_loaded()

    def contains_deltas(self) -> bool:
        return self.repository.has_deltas()

    def creates_main_table(self) -> bool:
        return not self.repository.has_table(self._planned_tables[0])

    def open(self) -> None:
        self.repository.prepare_load()
        self._connection = self._exit_stack.enter_context(self._database.connect())
        self._connection.begin()
        with self._translate_errors():
            self.repository.create_unconstrained_tables(self._connection)
            self.repository.lock_run_identifier(self._connection)

    def write(self, batches: Sequence[RecordBatch]) -> list[Reject]:
        case_count = len(batches[-1])
        if not case_count:
            return []
        with self._translate_errors():
            return self._load_cases(batches, start=0, end=case_count)

    def write_removed_keys(self, batches: Iterable[TableBatch]) -> None:
        self.repository.validate_tables([self.repository.catalog.sql_plan.removed_table])
        table = self.encoder.tables[self.context.plan.removed_table.name]
        with self._translate_errors():
            for rows in batches:
                table_batch, key_batch = self.encoder.encode([rows], Counter())
                # A typed column can equate a removed key with one that this run wrote: 007 and 7.
                run_id = self.context.run_metadata.run_id
                self.main_row_count_change -= self._delete_previous_rows(key_batch, run_id)
                insert_rows(self._connection, self._backend, table, table_batch.columns[1:])
                self._row_counts[table.name] += len(rows)

    def finish(self) -> list[ManifestEntry]:
        with self._translate_errors():
            self.repository.add_deferred_constraints(self._connection)
        entries = map(self._build_manifest_entry, self._planned_tables)
        return [
            entry
            for entry in entries
            if entry.kind is OutputKind.TABLE or entry.rows or self.context.is_reconciling
        ]

    @contextmanager
    def use_load_connection(self) -> Iterator[sa.Connection]:
        """Yield the connection of the open load, which sees its uncommitted rows."""
        with self._translate_errors():
            yield self._connection

    def count_unmarked_rows(self) -> tuple[int, int] | None:
        if self.repository.has_run_columns():
            return None
        with self.use_load_connection() as connection:
            row_count = self.repository.count_main_rows(connection)
        return row_count - self.main_row_count_change, row_count

    def commit(self, summary: RunSummary) -> None:
        with self._exit_stack:
            self.repository.record_run(self._connection, summary, loaded=True)
            self._connection.commit()

    def interrupt(self) -> None:
        self._database.interrupt()

    def close(self) -> None:
        with suppress(BixError):  # A lost connection has already rolled back.
            self._exit_stack.close()
        self._database.close()

    @property
    def _planned_tables(self) -> list[PlannedTable]:
        """The tables that receive rows of cases."""
        sql_plan = self.repository.catalog.sql_plan
        tables = list(sql_plan.data_tables)
        rule = self.context.rule
        can_list_removals = rule.filter_criteria.use_last_updated_time_as_start and (
            rule.file_specification.create_tables
            or self.repository.has_table(sql_plan.removed_table)
        )
        if can_list_removals or self.context.is_reconciling:
            tables.append(sql_plan.removed_table)
        return tables

    @property
    def _data_tables(self) -> list[TargetTable]:
        return [self.encoder.tables[table.name] for table in self.context.plan.tables]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._database.driver_error_types as error:
            raise translate_driver_error(error, self._database.endpoint) from None

    def _validate_run_identifier(self, table: TargetTable) -> None:
        run_ids = to_string_array([self.context.run_metadata.run_id])
        for mapping in table.get_mappings_by_role("run"):
            violations = find_limit_violations(
                mapping.column, run_ids, mapping.constraints, f"{table.name}.{mapping.name}"
            )
            if violation := next(violations, None):
                raise UsageError(
                    f"The run identifier is {violation.reason}.",
                    Message(t"Choose a shorter one with {name_option('-k')}."),
                )

    def _build_manifest_entry(self, planned: PlannedTable) -> ManifestEntry:
        table = self.encoder.tables[planned.table.name]
        is_removed_table = planned.table is self.context.plan.removed_table
        path = (
            OutputKind.REMOVED_KEYS.value if is_removed_table else format_path(planned.table.path)
        )
        stored_count = None
        if self._is_replace:  # A case with a repeated key has replaced rows that were counted.
            stored_count = self.repository.count_rows(planned, connection=self._connection)
        return ManifestEntry(
            path=path,
            table=planned.table.name,
            name=".".join(filter(None, (table.schema, table.name))),
            rows=self._row_counts[table.name] if stored_count is None else stored_count,
        )

    def _delete_previous_rows(self, key_batch: RecordBatch, kept_run_id: str | None = None) -> int:
        """In a replace load, delete these cases and return the count of their main rows."""
        if not self._is_replace:
            return 0
        key_parts = key_batch.columns[1:]
        row_counts = [
            delete_cases(self._connection, self._backend, table, key_parts, kept_run_id)
            for table in reversed(self._data_tables)  # Children before their parents.
        ]
        return row_counts[-1]

    def _load_cases(self, batches: Sequence[RecordBatch], *, start: int, end: int) -> list[Reject]:
        """Load the cases from index `start` up to `end`, bisecting if the target rejects a row."""
        *table_batches, key_batch = batches
        endpoint = self._database.endpoint
        row_counts: dict[str, int] = {}
        current_path = CASE_PATH
        savepoint = self._connection.begin_nested()
        try:
            deleted_count = self._delete_previous_rows(key_batch[start:end])
            for planned, batch in zip(self.context.plan.tables, table_batches, strict=True):
                current_path = planned.path
                table = self.encoder.tables[planned.name]
                first_row, end_row = np.searchsorted(batch[0].to_numpy(), [start, end])
                rows = batch[first_row:end_row]
                insert_rows(self._connection, self._backend, table, rows.columns[1:])
                row_counts[table.name] = len(rows)
        except self._database.driver_error_types as error:
            if not is_data_error(error, endpoint):
                raise
            savepoint.rollback()
            if end - start > 1:
                middle = (start + end) // 2
                return [
                    *self._load_cases(batches, start=start, end=middle),
                    *self._load_cases(batches, start=middle, end=end),
                ]
            reason = f"refused by the target: {format_driver_message(error, endpoint)}"
            return [Reject(key_batch[0][start].as_py(), format_path(current_path), "", reason)]
        savepoint.commit()
        self._row_counts.update(row_counts)
        self.main_row_count_change += row_counts[self._data_tables[0].name] - deleted_count
        return []
