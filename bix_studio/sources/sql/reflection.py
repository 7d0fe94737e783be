"""The metadata of source tables: columns, keys and indexes."""

import re
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.database import find_name, require_name
from bix_studio.errors import UsageError
from bix_studio.messages import Message
from bix_studio.rules.model import SourceSettings
from bix_studio.rules.source_query import strip_terminator

_QUERY_ALIAS = "bix_source"


@dataclass(frozen=True)
class ReflectedTable:
    """A table, view or query of a source database."""

    schema: str | None
    name: str
    columns: dict[str, ReflectedColumn]
    primary_key: tuple[str, ...]
    unique_keys: tuple[tuple[str, ...], ...]
    indexed_columns: frozenset[str]  # The first column of each index.
    query: str | None = None

    def build_clause(self) -> sa.FromClause:
        """Build an untyped table clause or subquery, so that SQLAlchemy converts no value."""
        columns: list[sa.ColumnClause[object]] = list(map(sa.column, self.columns))
        if self.query is None:
            return sa.table(self.name, *columns, schema=self.schema)
        # No colon starts a parameter, and the line break ends a final comment.
        text = sa.text(self.query.replace(":", "\\:") + "\n")
        return text.columns(*columns).subquery(_QUERY_ALIAS)

    def find_column(self, name: str) -> ReflectedColumn | None:
        """Return the column that has `name` in any letter case, or None."""
        exact_name = find_name(name, list(self.columns))
        return None if exact_name is None else self.columns[exact_name]

    def require_column(self, name: str, description: str = "column") -> ReflectedColumn:
        """Return `find_column(name)`, or raise an error that calls the column `description`."""
        owner = f"The table {self.name}" if self.query is None else "The query"
        exact_name = require_name(name, list(self.columns), object_type=description, owner=owner)
        return self.columns[exact_name]


def list_table_names(backend: Backend, inspector: sa.Inspector, schema: str | None) -> list[str]:
    """Return the sorted names of the tables and views in `schema`."""
    names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    if backend.has_materialized_views:
        names += inspector.get_materialized_view_names(schema)
    return sorted(names)


def reflect_table(
    backend: Backend, inspector: sa.Inspector, schema: str | None, name: str
) -> ReflectedTable:
    """Read the metadata of a table or view. Without `schema`, `name` may be `schema.table`."""
    schema, name = _resolve_table_name(backend, inspector, schema, name)
    columns = map(backend.describe_source_column, backend.reflect_columns(inspector, name, schema))
    primary_key = tuple(inspector.get_pk_constraint(name, schema)["constrained_columns"])
    unique_keys = [primary_key] if primary_key else []
    indexed_columns = set(primary_key[:1])
    for index in inspector.get_indexes(name, schema, **backend.index_reflection_options):
        is_partial = any(option.endswith("_where") for option in index.get("dialect_options", ()))
        if is_partial:
            continue
        column_names = tuple(map(str, index["column_names"]))
        indexed_columns.add(column_names[0])
        if index["unique"]:
            unique_keys.append(column_names)
    return ReflectedTable(
        schema=schema,
        name=name,
        columns={column.name: column for column in columns},
        primary_key=primary_key,
        unique_keys=tuple(unique_keys),
        indexed_columns=frozenset(indexed_columns),
    )


def reflect_query(
    backend: Backend, inspector: sa.Inspector, schema: str | None, query: str
) -> ReflectedTable:
    """Read the result columns of `query`. `schema` is the default one of its child tables."""
    query = strip_terminator(query)
    assert isinstance(inspector.bind, sa.Connection)
    statement = f"SELECT * FROM ({query}\n) {_QUERY_ALIAS}"
    columns = list(
        map(
            backend.describe_source_column, backend.reflect_query_columns(inspector.bind, statement)
        )
    )
    # SQLite appends :1 to a repeated name.
    names = Counter(re.sub(r":\d+$", "", column.name) for column in columns)
    if repeated_names := [name for name, count in names.items() if count > 1]:
        raise UsageError(
            f"The query has several columns named {repeated_names[0]}.",
            "Give each column its own name with AS.",
        )
    return ReflectedTable(
        schema=schema,
        name="the query",
        columns={column.name: column for column in columns},
        primary_key=(),
        unique_keys=(),
        indexed_columns=frozenset(),
        query=query,
    )


def reflect_main_table(
    backend: Backend, inspector: sa.Inspector, settings: SourceSettings
) -> ReflectedTable:
    """Read the metadata of the table or the query that `settings` name."""
    if settings.query:
        return reflect_query(backend, inspector, settings.schema, settings.query)
    return reflect_table(backend, inspector, settings.schema, settings.table or "")


def _resolve_table_name(
    backend: Backend, inspector: sa.Inspector, schema: str | None, name: str
) -> tuple[str | None, str]:
    """Return the schema and the table name in the database's own letter case."""
    if (
        schema is None
        and "." in name
        and not find_name(name, list_table_names(backend, inspector, None))
    ):
        schema, _, name = name.partition(".")
    if schema is not None:
        schema = require_name(
            schema, inspector.get_schema_names(), object_type="schema", owner="The database"
        )
    table_names = list_table_names(backend, inspector, schema)
    try:
        name = require_name(name, table_names, object_type="table or view", owner="The database")
    except UsageError as error:
        hint = Message(t"{error.hint} Check the schema and the user's grants too.")
        raise UsageError(error.message, hint) from None
    return schema, name
