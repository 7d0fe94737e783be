"""The views of an append target that show only the latest version of each case."""

from collections.abc import Iterable
from typing import NamedTuple

from bix_studio.plan.sql.schema import PlannedTable, SqlPlan
from bix_studio.plan.tables import UniqueNameAllocator
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format


class PlannedView(NamedTuple):
    """A view, with the statements that create and drop it."""

    name: str
    create_statement: str
    drop_statement: str


def build_latest_views(rule: Rule, sql_plan: SqlPlan) -> list[PlannedView]:
    """Return one view for each data table, the main table's first; none unless `rule` appends.

    A child table's view has the rows of the run that wrote the case's latest version, so that rows
    which were deleted from a list disappear. Removed cases are left out.
    """
    if not get_output_format(rule).is_database or rule.file_specification.load != "append":
        return []
    allocator = UniqueNameAllocator(table.name for table in sql_plan.get_all_tables())
    views: list[PlannedView] = []
    for table in sql_plan.data_tables:
        name = allocator.allocate_name(
            sql_plan.dialect.normalize_identifier(f"{table.name}_latest")
        )
        if views:
            equalities = _compare_columns(sql_plan, table.get_column_names("key", "run"), "=")
            condition = _format_exists(sql_plan, views[0].name, equalities)
        else:
            condition = _format_is_latest(rule, sql_plan, table)
        qualified_name = sql_plan.qualify_name(name)
        statement = (
            f"CREATE VIEW {qualified_name} AS\n"
            f"SELECT t.* FROM {sql_plan.qualify_name(table.name)} t\nWHERE {condition}"
        )
        if template := sql_plan.dialect.separate_batch_template:
            statement = template.format(statement.replace("'", "''"))
        views.append(PlannedView(name, statement, f"DROP VIEW {qualified_name}"))
    return views


def _format_is_latest(rule: Rule, sql_plan: SqlPlan, table: PlannedTable) -> str:
    comparisons = [
        *_compare_columns(sql_plan, table.get_column_names("key"), "="),
        *_compare_columns(sql_plan, table.get_column_names("stamp"), ">"),
    ]
    table_names = [table.name]
    if rule.filter_criteria.use_last_updated_time_as_start:
        table_names.append(sql_plan.removed_table.name)
    return "\n  AND ".join(
        f"NOT {_format_exists(sql_plan, name, comparisons)}" for name in table_names
    )


def _compare_columns(sql_plan: SqlPlan, column_names: Iterable[str], operator: str) -> list[str]:
    quoted_names = map(sql_plan.dialect.quote_identifier, column_names)
    return [f"other.{name} {operator} t.{name}" for name in quoted_names]


def _format_exists(sql_plan: SqlPlan, table_name: str, comparisons: Iterable[str]) -> str:
    return (
        f"EXISTS (SELECT 1 FROM {sql_plan.qualify_name(table_name)} other\n"
        f"    WHERE {' AND '.join(comparisons)})"
    )
