"""One run in a target database: its tables, its rows, its `pr_extract_time` row, its manifest."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from bix_studio.databases.database import Database
from bix_studio.databases.expressions import SqlCondition, execute_statements
from bix_studio.errors import BixError, RuleError, UsageError
from bix_studio.messages import Message, join_messages, name_script, suggest_change
from bix_studio.outputs.database.encoder import format_values
from bix_studio.outputs.database.reflection import TargetCatalog
from bix_studio.outputs.database.statements import build_equality, insert_rows
from bix_studio.outputs.manifest import ManifestFields, get_detail_fields, get_summary_fields
from bix_studio.outputs.model import OutputContext, OutputKind, RunSummary
from bix_studio.outputs.storage.staging import PublicationError
from bix_studio.plan.sql.ddl import build_constraint_statements, build_create_statements
from bix_studio.plan.sql.schema import PlannedTable, SqlPlan, find_oversized_tables
from bix_studio.rules.property_path import format_path
from bix_studio.transform.arrow_strings import to_string_array


class _RunRows(NamedTuple):
    """A table, and the condition that selects a run's rows in it."""

    table: sa.TableClause
    condition: SqlCondition


class RecordedRun(NamedTuple):
    """A row of the target's `pr_extract_time`."""

    rule_key: str
    run_id: str


class TargetRunRepository:
    """Creates the target's tables, and records, counts and purges one run in them."""

    def __init__(self, context: OutputContext) -> None:
        assert context.endpoint
        self._context = context
        self._settings = context.rule.file_specification
        self.database = Database(context.endpoint, read_only=False)
        self._catalog: TargetCatalog | None = None
        # Tables that are created in the load's transaction, and get their constraints at its end.
        self._deferred_tables: dict[str, PlannedTable] = {}
        self._identifier_values = {
            "pyRuleId": context.rule_key,
            "pxRunIdentifier": context.run_metadata.run_id,
            "pxExtractIdentifier": context.run_metadata.run_id,
        }

    @property
    def catalog(self) -> TargetCatalog:
        """The target's tables, read on first use."""
        return self._catalog or self._reload_catalog()

    @property
    def manifest_tables(self) -> list[PlannedTable]:
        """The manifest tables, if the rule writes its manifest to the database."""
        return self._sql_plan.get_manifest_tables(self._context.rule)

    @property
    def _sql_plan(self) -> SqlPlan:
        return self.catalog.sql_plan

    def has_table(self, table: PlannedTable) -> bool:
        """Return whether `table` existed when the catalog was read."""
        return table.name in self.catalog.existing_tables

    def can_query_table(self, table: PlannedTable) -> bool:
        """Return whether `table` exists, if only in the load's transaction."""
        return self.has_table(table) or table.name in self._deferred_tables

    def validate_tables(self, tables: Iterable[PlannedTable]) -> None:
        """Raise unless each of `tables` can be loaded as it is, or can be created."""
        tables = list(tables)
        missing_names = [table.name for table in tables if not self.has_table(table)]
        if missing_names and not self._settings.create_tables:
            raise BixError(
                f"{self.database.endpoint.location} has no table {', '.join(missing_names)}.",
                Message(
                    t"Run {name_script('create', 'the script from bix ddl')} there, or"
                    t" {suggest_change('file_specification.create_tables', True)}."
                ),
            )
        if orphaned_tables := self.catalog.orphaned_tables:
            raise BixError(
                f"{orphaned_tables[0]} contains child rows that the rule no longer writes,"
                " so their cases cannot be replaced.",
                Message(
                    t"Drop that table; {name_script('alter', 'bix ddl --alter')} has the statement."
                ),
            )
        if missing_names and (size_issues := find_oversized_tables(self._sql_plan)):
            raise RuleError(size_issues)
        mismatch_lines = [
            Message(t"  {issue}")
            for table in filter(self.has_table, tables)
            for issue in self.catalog.find_mismatches(table)
        ]
        if mismatch_lines:
            raise BixError(
                join_messages(["The target does not match the rule:", *mismatch_lines], "\n")
            )

    def create_missing_tables(self, tables: Iterable[PlannedTable]) -> None:
        """Create those of `tables` that do not exist, if `create_tables` is set.

        This uses its own transaction, because MySQL and Oracle commit at every DDL statement.
        """
        missing_tables = [table for table in tables if not self.has_table(table)]
        if missing_tables and self._settings.create_tables:
            with self.database.connect() as connection, connection.begin():
                for table in missing_tables:
                    execute_statements(connection, *build_create_statements(self._sql_plan, table))
            # Now, because during a load the reflection would wait for the load's own locks.
            self._reload_catalog()

    def prepare_load(self) -> None:
        """Create the missing tables, except those that `create_unconstrained_tables` creates."""
        data_tables = self._sql_plan.data_tables
        if self.database.backend.defers_constraints and not self.has_table(data_tables[0]):
            self._deferred_tables = {
                table.name: table for table in data_tables if not self.has_table(table)
            }
        self.create_missing_tables(
            table
            for table in self._sql_plan.get_required_tables(self._context.rule)
            if table.name not in self._deferred_tables
        )

    def create_unconstrained_tables(self, connection: sa.Connection) -> None:
        """Create the tables of a first load without foreign keys and indexes.

        Adding those at the end more than halves the load time. This runs in the load's
        transaction, so no other session sees an unconstrained table, even after a crash.
        """
        for table in self._deferred_tables.values():
            statements = build_create_statements(self._sql_plan, table, defer_constraints=True)
            execute_statements(connection, *statements)
        # A dry run reports a name conflict now, and not after the load.
        savepoint = connection.begin_nested()
        self.add_deferred_constraints(connection)
        savepoint.rollback()

    def add_deferred_constraints(self, connection: sa.Connection) -> None:
        """Add the foreign keys and indexes that `create_unconstrained_tables` omitted."""
        validation_sql = self.database.backend.constraint_validation_sql
        if self._deferred_tables and validation_sql:
            execute_statements(connection, validation_sql)
        for table in self._deferred_tables.values():
            execute_statements(connection, *build_constraint_statements(self._sql_plan, table))

    def count_rows(
        self,
        table: PlannedTable,
        *conditions: SqlCondition,
        any_run: bool = False,
        connection: sa.Connection | None = None,
    ) -> int | None:
        """Count this run's rows in `table`; None if it is missing or has no run identifier.

        `any_run` counts the rows of all of the rule's runs in a shared table.
        """
        if (rows := self._find_run_rows(table, any_run=any_run)) is None:
            return None
        statement = sa.select(sa.func.count()).select_from(rows.table)
        statement = statement.where(rows.condition, *conditions)
        if connection:
            return int(connection.execute(statement).scalar_one())
        return int(self.database.fetch_all(statement)[0][0])

    def count_main_rows(self, connection: sa.Connection) -> int:
        """Count the rows of all runs in the main table."""
        table = self.catalog.get_target_table(self._sql_plan.data_tables[0]).build_clause()
        return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()

    def count_rows_by_path(self, path: str) -> int | None:
        """Count this run's rows in the table that has the manifest path `path`."""
        tables = {format_path(table.table.path): table for table in self._sql_plan.data_tables}
        tables[OutputKind.REMOVED_KEYS] = self._sql_plan.removed_table
        return self.count_rows(tables[path]) if path in tables else None

    def is_loaded(self) -> bool:
        """Return whether the target contains a run with this identifier."""
        return any(map(self.count_rows, self._get_run_marker_tables()))

    def is_committed(self) -> bool:
        """Return whether the run was committed. Another rule may have taken its identifier."""
        counts = (self.count_rows(table) for table in self._get_run_marker_tables())
        return bool(next((count for count in counts if count is not None), 0))

    def lock_run_identifier(self, connection: sa.Connection) -> None:
        """Wait for other loads of this run identifier, and raise if one has been committed."""
        main_table = self._sql_plan.data_tables[0]
        run_id = self._context.run_metadata.run_id
        lock_name = ascii([self._sql_plan.qualify_name(main_table.name).casefold(), run_id])
        self.database.backend.acquire_load_lock(connection, zlib.crc32(lock_name.encode()))
        if self.count_rows(main_table, connection=connection):
            raise PublicationError(
                f"Another rule loaded a run called {run_id} into {main_table.name} meanwhile,"
                " so nothing was loaded.",
                "Start a new run.",
            )

    def has_run_columns(self) -> bool:
        """Return whether `is_loaded` has a table with a run identifier to query."""
        return any(map(self._find_run_rows, self._get_run_marker_tables()))

    def has_deltas(self) -> bool:
        """Return whether any run of this rule has recorded a watermark in the target."""
        table = self._sql_plan.extract_time_table
        for mapping in self.catalog.get_target_table(table).mappings:
            if mapping.column.name == "pyWatermark":
                has_watermark = sa.column(mapping.name).is_not(None)
                return bool(self.count_rows(table, has_watermark, any_run=True))
        return False

    def find_other_loader(self) -> RecordedRun | None:
        """Return another rule's run that has rows in the main table and is newer than ours."""
        main_table = self._sql_plan.data_tables[0]
        runs_table = self._sql_plan.extract_time_table
        if not self.has_table(main_table) or not self.has_table(runs_table):
            return None
        main_target, runs_target = map(self.catalog.get_target_table, (main_table, runs_table))
        main_clause = main_target.build_clause()
        runs_clause = runs_target.build_clause()
        columns = {item.column.name: runs_clause.c[item.name] for item in runs_target.mappings}
        names_by_role = {"run": "pxRunIdentifier", "stamp": "pyLastUpdateTime"}
        markers = main_target.get_mappings_by_role(*names_by_role)
        if not markers or not {"pyRuleId", *names_by_role.values()} <= columns.keys():
            return None
        start_time = columns["pyLastUpdateTime"]
        is_own_run = build_equality(columns["pyRuleId"], self._context.rule_key)
        last_own_time = (
            sa.select(sa.func.max(start_time)).where(is_own_run).correlate(None).scalar_subquery()
        )
        has_rows = sa.exists().where(
            *(
                main_clause.c[item.name] == columns[names_by_role[item.column.role]]
                for item in markers
            )
        )
        statement = (
            sa.select(columns["pyRuleId"], columns["pxRunIdentifier"])
            .where(
                ~is_own_run, sa.or_(last_own_time.is_(None), start_time > last_own_time), has_rows
            )
            .order_by(start_time.desc())
            .limit(1)
        )
        rows = self.database.fetch_all(statement)
        return RecordedRun(*rows[0]) if rows else None

    def record_run(self, connection: sa.Connection, summary: RunSummary, *, loaded: bool) -> None:
        """Insert the manifest and, if the run `loaded` this database, its extract time row."""
        sql_plan = self._sql_plan
        run_fields: ManifestFields = {
            **get_summary_fields(self._context, summary),
            **self._identifier_values,
            "pyLastUpdateTime": self._context.run_metadata.start_time,
        }
        if loaded and self.has_table(sql_plan.extract_time_table):
            self._insert_records(connection, sql_plan.extract_time_table, [run_fields])
        if self.manifest_tables:
            details = [run_fields | get_detail_fields(entry, summary) for entry in summary.entries]
            self._insert_records(connection, sql_plan.summary_table, [run_fields])
            self._insert_records(connection, sql_plan.details_table, details)

    def record_file_manifest(self, summary: RunSummary) -> None:
        """Insert the manifest of a run that wrote files. Idempotent, for crash recovery."""
        if not self.count_rows(self._sql_plan.summary_table):
            with self.database.connect() as connection, connection.begin():
                self.record_run(connection, summary, loaded=False)

    def list_unpurgeable_tables(self) -> list[str]:
        """Return the existing data tables in which this run's rows cannot be identified."""
        return [
            table.name
            for table in self._sql_plan.data_tables
            if self.has_table(table) and self._find_run_rows(table) is None
        ]

    def require_run_columns(self) -> None:
        """Raise unless this run's rows can be identified in every existing data table."""
        if table_names := self.list_unpurgeable_tables():
            raise UsageError(
                f"{table_names[0]} has no run identifier column,"
                " so this run's rows cannot be found.",
                Message(
                    t"Add it with {name_script('alter', 'the script from bix ddl --alter')},"
                    t" for later runs."
                ),
            )

    def purge_run(self, *, loaded: bool) -> int:
        """Delete the run's manifest and, if it `loaded` this database, all of its other rows.

        Returns the number of rows deleted from the data tables.
        """
        sql_plan = self._sql_plan
        data_tables: Sequence[PlannedTable] = ()
        other_tables = self.manifest_tables
        if loaded:
            data_tables = sql_plan.data_tables[::-1]  # Children before their parents.
            other_tables = [sql_plan.removed_table, sql_plan.extract_time_table, *other_tables]
        with self.database.connect() as connection, connection.begin():
            row_count = sum(self._delete_run_rows(connection, table) for table in data_tables)
            for table in other_tables:
                self._delete_run_rows(connection, table)
        return row_count

    def _reload_catalog(self) -> TargetCatalog:
        self._catalog = TargetCatalog(self.database, self._context.rule, self._context.plan)
        return self._catalog

    def _get_run_marker_tables(self) -> tuple[PlannedTable, PlannedTable]:
        return self._sql_plan.extract_time_table, self._sql_plan.data_tables[0]

    def _delete_run_rows(self, connection: sa.Connection, table: PlannedTable) -> int:
        if (rows := self._find_run_rows(table)) is None:
            return 0
        return connection.execute(rows.table.delete().where(rows.condition)).rowcount

    def _find_run_rows(self, table: PlannedTable, *, any_run: bool = False) -> _RunRows | None:
        """Select this run's rows; None if `table` or one of its identifier columns is missing."""
        if not self.can_query_table(table):
            return None
        target_table = self.catalog.get_target_table(table)
        if table.is_shared:  # The rule identifier, then the run identifier.
            mappings = [
                mapping
                for mapping in target_table.mappings
                if mapping.column.name in self._identifier_values
            ]
        else:
            mappings = target_table.get_mappings_by_role("run")
        if len(mappings) < (2 if table.is_shared else 1):
            return self._find_child_rows(table) if table.parent else None
        clause = target_table.build_clause()
        conditions = [
            build_equality(clause.c[mapping.name], self._identifier_values[mapping.column.name])
            for mapping in mappings
        ]
        return _RunRows(clause, conditions[0] if any_run else sa.and_(*conditions))

    def _find_child_rows(self, table: PlannedTable) -> _RunRows | None:
        """Select the run's rows through the main table, as BIX's child tables have only a time."""
        main_table = self._sql_plan.data_tables[0]
        main_rows = self._find_run_rows(main_table)
        targets = [self.catalog.get_target_table(planned) for planned in (main_table, table)]
        if main_rows is None or not all(target.get_mappings_by_role("stamp") for target in targets):
            return None
        clause = targets[1].build_clause()
        conditions = [
            clause.c[child.name].in_(
                sa.select(main_rows.table.c[main.name]).where(main_rows.condition)
            )
            for main, child in zip(
                *(target.get_mappings_by_role("key", "stamp") for target in targets), strict=False
            )
        ]
        return _RunRows(clause, sa.and_(*conditions))

    def _insert_records(
        self, connection: sa.Connection, table: PlannedTable, records: Sequence[ManifestFields]
    ) -> None:
        backend = self.database.backend
        target_table = self.catalog.get_target_table(table)
        columns = []
        for mapping in target_table.mappings:
            values = to_string_array([record[mapping.column.name] for record in records])
            columns.append(format_values(backend, mapping, values))
        packed_columns = backend.pack_columns(target_table, columns)
        insert_rows(connection, backend, target_table, list(packed_columns.values()))
