"""Infers the settings of a new rule: the table, its key, its document and its child tables."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.database import Database
from bix_studio.databases.expressions import build_labeled_select
from bix_studio.errors import BixError, UsageError
from bix_studio.messages import Message, name_source_option
from bix_studio.plan.tables import UniqueNameAllocator
from bix_studio.rules.model import DEFAULT_KEY, ChildList, SourceSettings
from bix_studio.rules.property_path import CASE_PATH, LIST, PathSegment, PropertyPath, format_path
from bix_studio.sources.sql.pega_catalog import has_pega_layout
from bix_studio.sources.sql.reflection import (
    ReflectedTable,
    list_table_names,
    reflect_main_table,
    reflect_table,
)
from bix_studio.sources.sql.streaming import fetch_streamed_rows
from bix_studio.transform.decoding.documents import is_pega_stream, parse_document

DOCUMENT_COLUMN = "pzPVStream"
INDEXED_KEY_COLUMN = "pxInsIndexedKey"  # Refers from a Declare Index table to its case.
INDEX_PURPOSE_COLUMN = "pxIndexPurpose"  # Names the Declare Index rule that wrote a row.
INDEX_ORDER_COLUMNS = (INDEX_PURPOSE_COLUMN, "pxIndexCount")
MAX_CHILD_LISTS = 100
MAX_LIST_DEPTH = 3

_MAX_REFLECTED_TABLES = 100
_MAX_LISTED_TABLES = 50
_MAX_INDEX_PURPOSES = 20
_MAX_KEY_CANDIDATES = 5
_DOCUMENT_SAMPLE_ROWS = 20


class _TableReference(NamedTuple):
    child_table: str
    parent_table: str
    join_columns: dict[str, str]  # Child column to parent column.


def list_tables(database: Database) -> list[str]:
    """Return the tables and views, but no partition. Outside the default schema: `schema.table`."""
    backend = database.backend
    with database.open_inspector() as inspector:

        def list_names(schema: str | None) -> list[str]:
            partitions = backend.list_partitions(inspector, schema)
            return [
                name
                for name in list_table_names(backend, inspector, schema)
                if name not in partitions
            ]

        names = list_names(None)
        default_schema = inspector.default_schema_name
        if backend.schemas_are_databases and default_schema:
            return names
        for schema in set(inspector.get_schema_names()) - {default_schema, *backend.system_schemas}:
            names += [f"{schema}.{name}" for name in list_names(schema)]
    return names


def infer_table(database: Database) -> str:
    """Return the only table, or the only Pega work table. Raises UsageError if there is none."""
    names = list_tables(database)
    if len(names) == 1:
        return names[0]
    candidates = []
    if len(names) <= _MAX_REFLECTED_TABLES:
        with database.open_inspector() as inspector:
            for name in names:
                table = reflect_table(database.backend, inspector, None, name)
                if table.find_column(DEFAULT_KEY) and not table.find_column(INDEXED_KEY_COLUMN):
                    candidates.append(name)
    if len(candidates) != 1:
        listed_names = ", ".join((candidates or names)[:_MAX_LISTED_TABLES])
        hint = (
            Message(t"Use {name_source_option('--table')} with one of: {listed_names}.")
            if names
            else "The database has none."
        )
        raise UsageError("Name the table that holds the cases.", hint)
    return candidates[0]


def infer_settings(
    database: Database, settings: SourceSettings, *, key_is_given: bool
) -> SourceSettings:
    """Complete `settings`, which has a table or query, with its key, document and child tables."""
    with database.open_inspector() as inspector:
        table = reflect_main_table(database.backend, inspector, settings)
    key = settings.key_names if key_is_given else _infer_key(database, table)
    return replace(
        settings,
        schema=table.schema,
        table=None if settings.query else table.name,
        key=key[0] if len(key) == 1 else key,
        document=settings.document or _infer_document_column(database, table, key),
        lists=settings.lists or infer_child_lists(database, table),
    )


def infer_child_lists(database: Database, main_table: ReflectedTable) -> tuple[ChildList, ...]:
    """Find the tables that refer to `main_table` by foreign keys or as Declare Index tables."""
    index_orders = _find_index_tables(database, main_table)
    references = [
        reference
        for reference in _find_foreign_keys(database, main_table.schema)
        if reference.child_table not in index_orders or reference.parent_table != main_table.name
    ]
    references += [
        _TableReference(name, main_table.name, {INDEXED_KEY_COLUMN: DEFAULT_KEY})
        for name in index_orders
    ]
    child_lists: list[ChildList] = []
    # A breadth-first traversal. Each entry has a path and the table names from the root to it.
    queue: list[tuple[PropertyPath, tuple[str, ...]]] = [(CASE_PATH, (main_table.name,))]
    for path, ancestors in queue:
        list_names = UniqueNameAllocator(() if path else main_table.columns)
        for name, parent_name, join_columns in references:
            is_child = parent_name.casefold() == ancestors[-1].casefold()
            if not is_child or name in ancestors or not join_columns:
                continue
            purposes = _list_purposes(database, main_table, name) if name in index_orders else []
            for purpose in purposes or [""]:
                child_path = (*path, PathSegment(list_names.allocate_name(purpose or name), LIST))
                child_lists.append(
                    ChildList(
                        path=format_path(child_path),
                        table=name,
                        on=join_columns,
                        where={INDEX_PURPOSE_COLUMN: purpose} if purpose else {},
                        order_by=index_orders.get(name, ()),
                    )
                )
                if len(child_path) < MAX_LIST_DEPTH and len(child_lists) < MAX_CHILD_LISTS:
                    queue.append((child_path, (*ancestors, name)))
    return tuple(child_lists[:MAX_CHILD_LISTS])


def _infer_key(database: Database, table: ReflectedTable) -> tuple[str, ...]:
    """Return Pega's key, the primary key, or else the column that is closest to being unique."""
    if table.find_column(DEFAULT_KEY):
        return (DEFAULT_KEY,)
    if table.primary_key:
        return table.primary_key
    clause = table.build_clause()
    candidates = [
        column.name
        for column in table.columns.values()
        if column.is_character or column.type == "integer"
    ]
    candidates.sort(key=lambda name: not re.search("(?i)(id|key)$", name))
    scores = [(0, 0, next(iter(table.columns)))]
    for name in candidates[:_MAX_KEY_CANDIDATES]:
        value = clause.c[name]
        counts = sa.select(sa.func.count(), sa.func.count(value), sa.func.count(value.distinct()))
        row_count, non_null_count, distinct_count = database.fetch_all(counts)[0]
        if row_count == distinct_count:
            return (name,)
        scores.append((non_null_count, distinct_count, name))
    return (max(scores)[-1],)


def _infer_document_column(
    database: Database, table: ReflectedTable, key: Sequence[str]
) -> str | None:
    """Return Pega's document column, or else the largest one whose sampled values are documents.

    A document's property hides the column of the same name. So outside Pega's layout, only a
    table that has nothing else but its key has a document.
    """
    if column := table.find_column(DOCUMENT_COLUMN):
        return column.name
    key_columns = set(map(table.find_column, key))
    columns = list(table.columns.values())
    if not has_pega_layout(table) and len(set(columns) - key_columns) != 1:
        return None
    clause = table.build_clause()
    statement = build_labeled_select(
        database.backend.select_probe(column, clause) for column in columns
    )
    rows = [
        dict(zip(columns, row, strict=True))
        for row in fetch_streamed_rows(database, statement.limit(_DOCUMENT_SAMPLE_ROWS))
    ]
    sizes = {
        column.name: size
        for column in columns
        if column.type == "text" and (size := _measure_documents(column, rows))
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def _measure_documents(
    column: ReflectedColumn, rows: Sequence[Mapping[ReflectedColumn, object]]
) -> int:
    """Return the total size of the text values in `column`; 0 unless all are documents."""
    size = 0
    for row in rows:
        if isinstance(value := row[column], bytes | str):
            if not _is_document(value, row):
                return 0
            size += len(value)
    return size


def _is_document(value: bytes | str, row: Mapping[ReflectedColumn, object]) -> bool:
    """Return whether `value` is a page that agrees with the other columns of its row.

    A property with a column's name and a different value would hide that column.
    """
    try:
        page = parse_document(value, msgspec.json.decode)
    except ValueError:
        return isinstance(value, bytes) and value.startswith(b"PR") and is_pega_stream(value)
    if not isinstance(page, dict):
        return False
    properties = {name.casefold(): str(member) for name, member in page.items()}
    for column, column_value in row.items():
        if column.type in ("text", "integer") and column_value is not value:
            text = column.decode_values([column_value])[0][0].as_py()
            if text and not properties.get(column.name.casefold(), text).startswith(text):
                return False
    return True


def _find_foreign_keys(database: Database, schema: str | None) -> list[_TableReference]:
    """Return the foreign keys within `schema`, sorted by child table."""
    with database.open_inspector() as inspector:
        foreign_keys = inspector.get_multi_foreign_keys(schema)
        partitions = database.backend.list_partitions(inspector, schema)
    references = [
        _TableReference(
            child_table=name,
            parent_table=key["referred_table"],
            join_columns=dict(
                zip(key["constrained_columns"], key["referred_columns"], strict=False)
            ),
        )
        for (_, name), keys in foreign_keys.items()
        for key in keys
        if key["referred_schema"] in (None, schema) and name not in partitions
    ]
    return sorted(references, key=lambda reference: reference.child_table)


def _find_index_tables(
    database: Database, main_table: ReflectedTable
) -> dict[str, tuple[str, ...]]:
    """Return the Declare Index tables of `main_table`, with the columns that order their rows."""
    if not main_table.find_column(DEFAULT_KEY):
        return {}
    with database.open_inspector() as inspector:
        columns_by_table = inspector.get_multi_columns(main_table.schema)
        skipped_names = {
            main_table.name,
            *database.backend.list_partitions(inspector, main_table.schema),
        }
    index_orders = {}
    for (_, name), columns in columns_by_table.items():
        column_names = {column["name"].casefold() for column in columns}
        is_index_table = INDEXED_KEY_COLUMN.casefold() in column_names and name not in skipped_names
        if is_index_table and _has_index_rows(database, main_table, name):
            index_orders[name] = tuple(
                column for column in INDEX_ORDER_COLUMNS if column.casefold() in column_names
            )
    return index_orders


def _has_index_rows(database: Database, main_table: ReflectedTable, table_name: str) -> bool:
    """Return whether an index table has rows for `main_table`; a Pega schema has dozens."""
    with suppress(BixError):
        with database.open_inspector() as inspector:
            table = reflect_table(database.backend, inspector, main_table.schema, table_name)
        indexed_key = table.build_clause().c[table.require_column(INDEXED_KEY_COLUMN).name]
        key = main_table.build_clause().c[main_table.require_column(DEFAULT_KEY).name]
        return bool(database.fetch_all(sa.select(indexed_key).where(indexed_key == key).limit(1)))
    return False


def _list_purposes(database: Database, main_table: ReflectedTable, table_name: str) -> list[str]:
    """Return the purposes that split an index table into lists; none if it is one list."""
    with database.open_inspector() as inspector:
        table = reflect_table(database.backend, inspector, main_table.schema, table_name)
    if not (column := table.find_column(INDEX_PURPOSE_COLUMN)):
        return []
    clause = table.build_clause()
    indexed_key = clause.c[table.require_column(INDEXED_KEY_COLUMN).name]
    key = main_table.build_clause().c[main_table.require_column(DEFAULT_KEY).name]
    statement = sa.select(clause.c[column.name]).where(indexed_key == key).distinct()
    purposes = [row[0] for row in database.fetch_all(statement.limit(_MAX_INDEX_PURPOSES + 1))]
    can_split = 1 < len(purposes) <= _MAX_INDEX_PURPOSES and all(purposes)
    return sorted(map(str, purposes)) if can_split else []
