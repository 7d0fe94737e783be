"""Finds the tables and columns whose names a rule has changed, and builds RENAME statements."""

from collections.abc import Iterable
from typing import NamedTuple

from bix_studio.plan.sql.ddl import SchemaChange
from bix_studio.plan.sql.dialects import ColumnConstraints
from bix_studio.plan.sql.schema import PlannedColumn, PlannedTable, SqlPlan

type TableColumns = dict[str, dict[str, ColumnConstraints]]  # By table name, then column name.


class Renames(NamedTuple):
    """RENAME statements, and the database's tables after them."""

    changes: list[SchemaChange]
    tables: TableColumns
    old_names: set[str]  # Of the renamed tables.


def plan_renames(previous_plan: SqlPlan, sql_plan: SqlPlan, existing: TableColumns) -> Renames:
    """Rename what `existing` has under its name in `previous_plan`, and not yet in `sql_plan`.

    A name that the new plan uses for other content is kept; a delta refills that column.
    """
    statements = []
    tables = {name: dict(columns) for name, columns in existing.items()}
    planned_table_names = [table.name for table in sql_plan.get_all_tables()]
    for previous_table, table in _pair_tables(previous_plan, sql_plan):
        old_name = _find_old_name(previous_table.name, table.name, tables, planned_table_names)
        if old_name:
            tables[table.name] = tables.pop(old_name)
            statements.append(_format_table_rename(sql_plan, old_name, table.name))
        table_name = _find_name(table.name, tables)
        if table_name is None:
            continue
        columns = tables[table_name]
        previous_names = {_describe_content(field): field.name for field in previous_table.fields}
        planned_names = [field.name for field in table.fields]
        for field in table.fields:
            previous_name = previous_names.get(_describe_content(field), field.name)
            if old_name := _find_old_name(previous_name, field.name, columns, planned_names):
                columns[field.name] = columns.pop(old_name)
                statements.append(_format_column_rename(sql_plan, table_name, old_name, field.name))
    changes = [SchemaChange(statement, is_lossless=True) for statement in statements]
    return Renames(changes, tables, existing.keys() - tables.keys())


def _format_table_rename(sql_plan: SqlPlan, old_name: str, new_name: str) -> str:
    dialect = sql_plan.dialect
    table = sql_plan.qualify_name(old_name)
    if dialect.rename_procedure:
        return _format_call(dialect.rename_procedure, table, new_name)
    return dialect.rename_table_template.format(
        table=table,
        new=dialect.quote_identifier(new_name),
        new_table=sql_plan.qualify_name(new_name),
    )


def _format_column_rename(sql_plan: SqlPlan, table_name: str, old_name: str, new_name: str) -> str:
    dialect = sql_plan.dialect
    table = sql_plan.qualify_name(table_name)
    old = dialect.quote_identifier(old_name)
    if dialect.rename_procedure:
        return _format_call(dialect.rename_procedure, f"{table}.{old}", new_name, "COLUMN")
    return dialect.rename_column_template.format(
        table=table, old=old, new=dialect.quote_identifier(new_name)
    )


def _format_call(procedure: str, *arguments: str) -> str:
    literals = ("N'" + argument.replace("'", "''") + "'" for argument in arguments)
    return f"EXEC {procedure} {', '.join(literals)}"


def _pair_tables(
    previous_plan: SqlPlan, sql_plan: SqlPlan
) -> list[tuple[PlannedTable, PlannedTable]]:
    previous_tables = {table.table.path: table for table in previous_plan.data_tables}
    pairs = [
        (previous_tables[table.table.path], table)
        for table in sql_plan.data_tables
        if table.table.path in previous_tables
    ]
    return [*pairs, (previous_plan.removed_table, sql_plan.removed_table)]


def _describe_content(field: PlannedColumn) -> str:
    column = field.column
    row_condition = column.selection.where if column.selection else None
    return repr((column.role, column.describe_source(), row_condition))


def _find_old_name(
    previous_name: str, new_name: str, existing_names: Iterable[str], planned_names: Iterable[str]
) -> str | None:
    """Return the existing name that should become `new_name`, if there is one."""
    if previous_name == new_name or _find_name(new_name, existing_names):
        return None
    if _find_name(previous_name, planned_names):
        return None
    return _find_name(previous_name, existing_names)


def _find_name(name: str, candidates: Iterable[str]) -> str | None:
    return next((other for other in candidates if other.casefold() == name.casefold()), None)
