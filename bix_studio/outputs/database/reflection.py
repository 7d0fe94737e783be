"""The existing tables of a target database, compared with the tables of the plan."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.database import Database, find_name
from bix_studio.databases.dialects import get_dialect
from bix_studio.databases.target_table import ColumnMapping, TargetTable
from bix_studio.errors import ValidationIssue
from bix_studio.messages import Message, name_script, suggest_change
from bix_studio.plan.sql.ddl import get_foreign_key_name
from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS, ColumnConstraints
from bix_studio.plan.sql.schema import PlannedTable, SqlPlan, build_sql_plan
from bix_studio.plan.tables import EXTRACT_TIME_COLUMN, Plan
from bix_studio.rules.model import Rule, ValueType
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.value_types import TEXT_TYPES

_START_TIME_COLUMN = "pyLastUpdateTime"
# The target types for each value type, in addition to itself and text. Every value is still
# validated, so none is rounded.
_COMPATIBLE_TYPES: dict[ValueType, tuple[ValueType, ...]] = {
    "integer": ("decimal", "double"),
    "decimal": ("integer", "double"),
    "double": ("decimal",),
    "boolean": ("integer", "decimal"),
    "date": ("datetime",),
}
# A column with any of these attributes needs no value in an INSERT.
_OPTIONAL_COLUMN_ATTRIBUTES = (
    "nullable",
    "default",
    "autoincrement",
    "identity",
    "computed",
    "primary_key",
)


@dataclass(frozen=True)
class ExistingTable:
    """The metadata of a table that exists in the target."""

    name: str  # In the target's letter case.
    columns: list[ColumnInfo]
    primary_key: list[str]
    is_transactional: bool


class TargetCatalog:
    """A snapshot of the plan's tables in the target database."""

    def __init__(self, database: Database, rule: Rule, plan: Plan) -> None:
        self._backend = database.backend
        self._load_mode = rule.file_specification.load
        with database.open_inspector() as inspector:
            self.sql_plan = self._build_sql_plan(inspector, rule, plan)
            self.existing_tables = self._reflect_tables(inspector)  # By the plan's table name.
            self.sql_plan = self._match_existing_keys(inspector, rule, plan)
            existing_names = {table.name for table in self.existing_tables.values()}
            child_names = self._find_child_tables(inspector, existing_names)
        self._match_start_time_type(database)
        self._needs_foreign_keys = bool(child_names) or any(
            table.name not in self.existing_tables for table in self.sql_plan.data_tables
        )
        # Child tables that BIX Studio created for lists that the rule no longer has.
        self.orphaned_tables: list[str] = []
        if self._load_mode == "replace" and get_output_format(rule).is_database:
            self.orphaned_tables = [name for name in child_names if name not in existing_names]

    def has_key_of_other_load_mode(self, table: PlannedTable) -> bool:
        """Return whether the primary key suits replace in an append load, or the reverse."""
        if self._load_mode == "append" and not self._needs_foreign_keys:
            return False  # The table's owner may intend to allow each case only once.
        if table not in self.sql_plan.data_tables:
            return False
        existing = self.existing_tables.get(table.name)
        actual_key = {name.casefold() for name in (existing.primary_key if existing else ())}
        planned_key = {name.casefold() for name in table.primary_key}
        run_columns = {name.casefold() for name in table.get_column_names("run")}
        return actual_key == planned_key ^ run_columns

    def has_mixed_time_zones(self) -> bool:
        """Return whether a join to `pr_extract_time` by time depends on the session's time zone."""
        columns = [
            self._find_column(self.sql_plan.data_tables[0], EXTRACT_TIME_COLUMN),
            self._find_column(self.sql_plan.extract_time_table, _START_TIME_COLUMN),
        ]
        return len({getattr(column["type"], "timezone", False) for column in columns if column}) > 1

    def get_column_constraints(self) -> dict[str, dict[str, ColumnConstraints]]:
        """Return the constraints of every existing column, by table name and column name."""
        return {
            table.name: {
                column["name"]: replace(
                    self._get_constraints(column),
                    collation_sql=self._backend.format_collation(column),
                    attributes_sql=self._backend.format_column_attributes(column),
                )
                for column in table.columns
            }
            for table in self.existing_tables.values()
        }

    def apply_target_names(self, tables: list[PlannedTable]) -> list[PlannedTable]:
        """Return `tables`, with the existing ones named in the target's letter case."""
        return [
            replace(table, name=self.existing_tables.get(table.name, table).name)
            for table in tables
        ]

    def get_target_table(self, table: PlannedTable) -> TargetTable:
        """Map the columns of `table` to the target's. A missing table is mapped as planned."""
        schema = self.sql_plan.schema
        existing = self.existing_tables.get(table.name)
        if existing is None:
            planned_mappings = (
                ColumnMapping(
                    field.column, field.name, field.constraints, re.split("[ (]", field.sql_type)[0]
                )
                for field in table.fields
            )
            return TargetTable(schema, table.name, tuple(planned_mappings))
        columns_by_name = {column["name"].casefold(): column for column in existing.columns}
        mappings = []
        for field in table.fields:
            if column := columns_by_name.get(field.name.casefold()):
                constraints = self._get_constraints(column)
                may_round = constraints.precision or field.column.data_type.type != "double"
                if constraints.type == "double" and may_round:  # Limit it to its exact digits.
                    precision = constraints.precision or DOUBLE_EXACT_DIGITS
                    constraints = replace(constraints, type="decimal", precision=precision)
                is_fixed_length = isinstance(column["type"], sa.CHAR | sa.NCHAR)
                if is_fixed_length and not self._backend.is_dynamically_typed:
                    padding = self.sql_plan.dialect.char_padding
                    constraints = replace(constraints, padding=padding)
                type_name = type(column["type"]).__name__
                mappings.append(ColumnMapping(field.column, column["name"], constraints, type_name))
        return TargetTable(schema, existing.name, tuple(mappings))

    def find_mismatches(self, table: PlannedTable) -> list[ValidationIssue]:
        """Return the reasons why the existing table for `table` cannot be loaded."""
        existing = self.existing_tables[table.name]
        issues = [
            ValidationIssue(
                existing.name,
                message,
                Message(t"{name_script('alter', 'bix ddl --alter')} shows the changes."),
            )
            for message in self._iter_column_mismatches(table)
        ]
        if self.has_key_of_other_load_mode(table):
            other_mode = "append" if self._load_mode == "replace" else "replace"
            message = f"The primary key was made for {other_mode}, not {self._load_mode}."
            hint = Message(
                t"{suggest_change('file_specification.load', other_mode)}, or load new tables."
            )
            issues.append(ValidationIssue(existing.name, message, hint))
        if not existing.is_transactional:
            message = "The storage engine has no transactions."
            issues.append(ValidationIssue(existing.name, message, "Use InnoDB."))
        return issues

    def _iter_column_mismatches(self, table: PlannedTable) -> Iterator[str]:
        mappings = {mapping.column: mapping for mapping in self.get_target_table(table).mappings}
        required_fields = () if table.is_shared else table.fields
        for field in required_fields:
            mapping = mappings.get(field.column)
            if mapping is None:
                if field.column.role not in ("run", "stamp"):
                    yield f"The table has no column {field.name}."
                continue
            value_type = field.column.data_type.type
            target_type = mapping.constraints.type
            allowed_types = (value_type, *TEXT_TYPES, *_COMPATIBLE_TYPES.get(value_type, ()))
            if field.column.role != "key" and target_type not in allowed_types:
                yield f"Column {mapping.name} is {target_type}, but the rule writes {value_type}."
        written_names = {mapping.name for mapping in mappings.values()}
        for column in self.existing_tables[table.name].columns:
            is_optional = any(column.get(name) for name in _OPTIONAL_COLUMN_ATTRIBUTES)
            # SQLAlchemy does not reflect AUTO_INCREMENT on an invisible column.
            quoted_name = self.sql_plan.dialect.quote_identifier(column["name"])
            is_optional |= self.sql_plan.dialect.surrogate_key.startswith(quoted_name)
            if not is_optional and column["name"] not in written_names:
                yield f"Column {column['name']} needs a value that the rule does not write."

    def _find_column(self, table: PlannedTable, name: str) -> ColumnInfo | None:
        existing = self.existing_tables.get(table.name)
        columns = existing.columns if existing else []
        return next((item for item in columns if item["name"].casefold() == name.casefold()), None)

    def _match_start_time_type(self, database: Database) -> None:
        """Plan a new `pr_extract_time` with the main table's time type, for joins by time."""
        table = self.sql_plan.extract_time_table
        column = self._find_column(self.sql_plan.data_tables[0], EXTRACT_TIME_COLUMN)
        if table.name in self.existing_tables or not column:
            return
        if isinstance(column["type"], sa.TIMESTAMP) and not column["type"].timezone:
            sql_type = column["type"].compile(database.engine.dialect)
            fields = tuple(
                field._replace(sql_type=sql_type)
                if field.column.name == _START_TIME_COLUMN
                else field
                for field in table.fields
            )
            self.sql_plan = replace(self.sql_plan, extract_time_table=replace(table, fields=fields))

    def _build_sql_plan(self, inspector: sa.Inspector, rule: Rule, plan: Plan) -> SqlPlan:
        """Build the plan in the server's dialect, with the schema in the server's letter case."""
        dialect = get_dialect(self._backend.detect_dialect_name(inspector))
        sql_plan = build_sql_plan(rule, plan, dialect)
        schema = rule.file_specification.schema
        if schema and (exact_name := find_name(schema, inspector.get_schema_names())):
            return replace(sql_plan, schema=exact_name)
        return sql_plan

    def _match_existing_keys(self, inspector: sa.Inspector, rule: Rule, plan: Plan) -> SqlPlan:
        """Plan keys like those of the existing main table, so that new tables can refer to it."""
        main_table = self.sql_plan.data_tables[0]
        if main_table.name not in self.existing_tables:
            return self.sql_plan
        sql_types = {
            column["name"]: column["type"]
            for column in self.existing_tables[main_table.name].columns
        }
        dialect = self.sql_plan.dialect
        for mapping in self.get_target_table(main_table).get_mappings_by_role("key"):
            if mapping.constraints.type != "text":
                continue
            if mapping.column.data_type.type != "text":
                dialect = replace(dialect, has_typed_keys=False)
            collation = getattr(sql_types[mapping.name], "collation", None)
            if collation and dialect.key_collation:
                name = inspector.dialect.identifier_preparer.format_collation(collation)
                dialect = replace(dialect, key_collation=f" COLLATE {name}")
        return replace(build_sql_plan(rule, plan, dialect), schema=self.sql_plan.schema)

    def _reflect_tables(self, inspector: sa.Inspector) -> dict[str, ExistingTable]:
        schema = self.sql_plan.schema
        table_names = inspector.get_table_names(schema)
        return {
            table.name: ExistingTable(
                name=name,
                columns=self._backend.reflect_target_columns(inspector, name, schema),
                primary_key=inspector.get_pk_constraint(name, schema)["constrained_columns"],
                is_transactional=self._backend.is_transactional(inspector, name, schema),
            )
            for table in self.sql_plan.get_all_tables()
            if (name := find_name(table.name, table_names))
        }

    def _find_child_tables(self, inspector: sa.Inspector, parent_names: set[str]) -> list[str]:
        """Return the tables that refer to `parent_names` by a foreign key from our DDL."""
        return [
            name
            for (_, name), keys in inspector.get_multi_foreign_keys(self.sql_plan.schema).items()
            if any(
                key["referred_table"] in parent_names
                and key["name"] == get_foreign_key_name(self.sql_plan.dialect, name)
                for key in keys
            )
        ]

    def _get_constraints(self, column: ColumnInfo) -> ColumnConstraints:
        constraints = self._backend.get_type_constraints(column["type"])
        return replace(constraints, nullable=column["nullable"])
