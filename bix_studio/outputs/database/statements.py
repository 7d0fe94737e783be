"""Inserts rows into a target table and deletes them by key."""

from collections.abc import Sequence
from itertools import batched

import sqlalchemy as sa

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.expressions import SqlCondition, SqlExpression, bind_untyped
from bix_studio.databases.target_table import TargetTable
from bix_studio.transform.batch import StringArray

KEYS_PER_DELETE = 500


def insert_rows(
    connection: sa.Connection, backend: Backend, table: TargetTable, columns: Sequence[StringArray]
) -> None:
    """Insert zero or more rows. `columns` is the result of `Backend.pack_columns`."""
    if len(columns[0]):
        backend.insert_rows(connection, table, columns)


def delete_cases(
    connection: sa.Connection,
    backend: Backend,
    table: TargetTable,
    key_parts: Sequence[StringArray],
    kept_run_id: str | None = None,
) -> int:
    """Delete the rows of the given cases, except those of `kept_run_id`, and return their count.

    `key_parts` has one array for each key column.
    """
    row_count = 0
    mappings = table.get_mappings_by_role("key")
    clause = table.build_clause()
    columns = [clause.c[mapping.name] for mapping in mappings]
    parameters_by_column = map(backend.to_parameters, mappings, key_parts, strict=True)
    for keys in batched(zip(*parameters_by_column, strict=True), KEYS_PER_DELETE, strict=False):
        values_by_column = list(zip(*keys, strict=True))
        condition: SqlCondition
        if len(columns) == 1:
            condition = columns[0].in_(bind_untyped(list(values_by_column[0])))
        else:
            condition = sa.or_(
                *(sa.and_(*map(build_equality, columns, key, strict=True)) for key in keys)
            )
        # The first condition uses the index, but its collation may equate "a" and "A".
        for column, mapping, values in zip(columns, mappings, values_by_column, strict=True):
            exact_column = backend.collate_key_exactly(column)
            if exact_column is not None and mapping.constraints.type == "text":
                condition = sa.and_(condition, exact_column.in_(values))
        for mapping in table.get_mappings_by_role("run") if kept_run_id else ():
            run_column = clause.c[mapping.name]
            is_other_run = sa.or_(run_column.is_(None), ~build_equality(run_column, kept_run_id))
            condition = sa.and_(condition, is_other_run)
        reported_count = connection.execute(clause.delete().where(condition)).rowcount
        row_count += reported_count if reported_count >= 0 else len(keys)  # -1 means unknown.
    return row_count


def build_equality(column: SqlExpression, value: object) -> SqlCondition:
    """Build `column = value` with an untyped parameter."""
    return column == bind_untyped(value)
