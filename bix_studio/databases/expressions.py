"""SQLAlchemy helpers that do not depend on the database product."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from bix_studio.databases.backends.base import Backend, DriverConnection

type SqlExpression = sa.ColumnElement[Any]
type SqlCondition = sa.ColumnElement[bool]


def bind_untyped(value: object) -> sa.BindParameter[Any]:
    """Bind a parameter that takes the type of the column that it is compared with."""
    if isinstance(value, sa.BindParameter):
        return value
    return sa.bindparam(None, value, type_=sa.types.NULLTYPE)


def build_in_clause(column: SqlExpression, values: Iterable[object]) -> SqlCondition:
    """Build `column IN (values)` from one expanding parameter, which compiles much faster."""
    return column.in_(bind_untyped(list(set(values))))


def build_key_in_clause(
    column: SqlExpression, values: Iterable[object], backend: Backend
) -> SqlCondition:
    """Build `column IN (values)` for fetched values, in which a BLOB may have been read as text."""
    values = list(values)
    if backend.is_dynamically_typed:
        values += [value.encode() for value in values if isinstance(value, str)]
    return build_in_clause(column, values)


def build_conjunction(*conditions: SqlCondition) -> SqlCondition:
    """Combine `conditions` with AND. Returns `sa.true()` itself if all of them are that."""
    restrictions = [condition for condition in conditions if condition is not sa.true()]
    return sa.and_(*restrictions) if restrictions else sa.true()


def build_labeled_select(columns: Iterable[SqlExpression]) -> sa.Select[Any]:
    """Select `columns` under positional labels, so that a column may occur more than once."""
    return sa.select(*(column.label(f"c{index}") for index, column in enumerate(columns)))


def execute_statements(connection: sa.Connection, *statements: str) -> None:
    """Execute SQL text in which the driver interprets no placeholders."""
    for statement in statements:
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def get_driver_connection(connection: sa.Connection) -> DriverConnection:
    """Return the DB-API connection behind a SQLAlchemy connection."""
    return connection.connection.driver_connection
