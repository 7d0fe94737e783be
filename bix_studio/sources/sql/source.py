"""A table, view or query as a source: its metadata, and the readers of its cases."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property

import sqlalchemy as sa

from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.connections import Endpoint
from bix_studio.databases.database import Database
from bix_studio.errors import BixError, RuleError, ValidationIssue
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_setting
from bix_studio.rules.model import SourceSettings, ValueType
from bix_studio.rules.property_path import (
    CASE_PATH,
    CLASS_PATH,
    PathSegment,
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    make_root_path,
    parse_path,
)
from bix_studio.rules.timestamps import format_timestamp, timestamp_sort_key
from bix_studio.rules.value_types import DataType
from bix_studio.sources.base import ReadRequest, Source
from bix_studio.sources.declarations import Declarations
from bix_studio.sources.sql.declarations import (
    COLUMN_ACCESS,
    declare_column,
    declare_stream_properties,
    restore_name,
)
from bix_studio.sources.sql.path_mapping import PathMapping
from bix_studio.sources.sql.pega_catalog import has_pega_layout, load_properties
from bix_studio.sources.sql.reader import SqlReader
from bix_studio.sources.sql.reflection import ReflectedTable, reflect_main_table, reflect_table
from bix_studio.sources.sql.stream_function import StreamFunction
from bix_studio.sources.sql.streaming import fetch_streamed_rows, stream_rows
from bix_studio.transform.decoding.column_documents import CONTAINER_PATTERN
from bix_studio.transform.decoding.documents import PEGA_STREAM_HINT, is_pega_stream
from bix_studio.transform.type_conversion import convert_column

_MAX_COUNTED_CLASSES = 1000
_PROBE_DOCUMENT_COUNT = 4  # From each end of the table.
_PROBE_BYTES = 64


class SqlSource(Source):
    """A table, view or query, optionally with a document column and child tables."""

    def __init__(self, settings: SourceSettings, endpoint: Endpoint) -> None:
        self._settings = settings
        self._child_lists = {parse_path(child.path): child for child in settings.lists}
        self._container_columns: dict[str, bool] = {}  # The results of `_contains_documents`.
        self.database = Database(endpoint, read_only=True, timeout=settings.query_timeout)

    @cached_property
    def tables(self) -> dict[PropertyPath, ReflectedTable]:
        """The main table and the child tables, by the path of their rows."""
        backend = self.database.backend
        with self.database.open_inspector() as inspector:
            main_table = reflect_main_table(backend, inspector, self._settings)
            for name in self._settings.key_names:
                # Delta state stores the text of keys, so they keep the server's cast to text.
                if (key := main_table.find_column(name)) and key.is_reformatted:
                    main_table.columns[key.name] = replace(key, type="text", is_reformatted=False)
            tables = {CASE_PATH: main_table}
            for path, child in self._child_lists.items():
                schema = None if "." in child.table else main_table.schema
                tables[path] = reflect_table(backend, inspector, schema, child.table)
        return tables

    @property
    def _main_table(self) -> ReflectedTable:
        return self.tables[CASE_PATH]

    @cached_property
    def _key_columns(self) -> tuple[ReflectedColumn, ...]:
        names = self._settings.key_names
        return tuple(self._main_table.require_column(name, "key column") for name in names)

    @cached_property
    def _document_column(self) -> ReflectedColumn | None:
        name = self._settings.document
        return self._main_table.require_column(name, "document column") if name else None

    @cached_property
    def _mapping(self) -> PathMapping:
        return PathMapping(
            self.tables, self._child_lists, self._document_column, self._contains_documents
        )

    @property
    def has_binary_documents(self) -> bool:
        prefixes = self._document_prefixes
        return bool(prefixes) and all(map(is_pega_stream, prefixes))

    def get_column_types(self) -> Mapping[PropertyPath, ValueType]:
        return {
            (*path, PathSegment(column.name)): column.type
            for path, table in self.tables.items()
            for column in table.columns.values()
            if path or column != self._document_column
        }

    def get_declarations(self, class_name: str | None) -> Declarations:
        is_pega_table = has_pega_layout(self._main_table)
        catalog = {}
        if is_pega_table:
            class_names = [class_name] if class_name else list(self.count_cases_by_class() or ())
            catalog = load_properties(self.database, class_names)
        access = COLUMN_ACCESS if self.has_binary_documents else ""
        declarations = {}
        for path in self.get_column_types():
            column = self.tables[path[:-1]].columns[path[-1].name]
            name = restore_name(column, catalog) if is_pega_table else column.name
            declarations[*path[:-1], PathSegment(name)] = replace(
                declare_column(column, catalog),
                can_expand=self._mapping.can_expand(path[:-1], column),
                access=access,
            )
        if self.has_binary_documents:
            list_names = {path[0].name.casefold() for path in self._child_lists}
            declarations |= declare_stream_properties(
                {
                    name: listed
                    for name, listed in catalog.items()
                    if not self._main_table.find_column(name) and name not in list_names
                }
            )
        return declarations

    def create_reader(self, request: ReadRequest) -> SqlReader:
        key_columns = self._key_columns
        document = self._document_column
        columns = {path: self._mapping.find_column(path) for path in request.paths}
        unmapped_paths = [
            path
            for path, column in columns.items()
            if column is None and not self._mapping.find_nested_column(path)
        ]
        document_paths = [path for path in unmapped_paths if not self._mapping.get_owner_path(path)]
        issues = [
            self._build_unmapped_issue(path)
            for path in unmapped_paths
            if self._mapping.get_owner_path(path)
        ]
        reader = SqlReader(
            database=self.database,
            root=self._mapping.build_node(CASE_PATH, request),
            key_columns=key_columns,
            request=request,
        )
        if document is None:
            issues += map(self._build_unmapped_issue, document_paths)
        elif function_name := self._settings.read_from_stream:
            references = _list_references(document_paths, request)
            # The function returns one value, so it cannot read a whole list or group.
            issues += map(self._build_binary_issue, filter(get_table_path, references))
            if references and not issues:
                function = StreamFunction(function_name, document, references)
                reader = replace(reader, stream_function=function)
                self._check_stream_function(reader)
        elif self.has_binary_documents:
            issues += map(self._build_binary_issue, document_paths)
        else:
            reader = self._add_document(reader, document_paths)
        if issues:
            raise RuleError(issues)
        return reader

    def count_cases_by_class(self) -> dict[str, int] | None:
        if not (column := self._main_table.find_column(CLASS_PATH[0].name)):
            return None
        value = self._main_table.build_clause().c[column.name]
        statement = sa.select(value, sa.func.count()).group_by(value).limit(_MAX_COUNTED_CLASSES)
        return {str(name or ""): count for name, count in self.database.fetch_all(statement)}

    def get_latest_timestamp(self, path: PropertyPath, zone: tzinfo) -> str | None:
        if not (column := self._mapping.find_column(path)):
            return None
        now = timestamp_sort_key(self._fetch_current_timestamp())
        clause = self._main_table.build_clause()
        value = clause.c[column.name]
        statement = (
            sa.select(self.database.backend.select_text(column, clause).label("stamp"))
            .where(value.is_not(None))
            .order_by(value.desc())
        )
        # Text in mixed formats may sort out of order. That yields an older value, which is safe.
        for row_limit in (100, 100_000):
            rows = fetch_streamed_rows(self.database, statement.limit(row_limit))
            texts = column.decode_values([row[0] for row in rows])[0]
            timestamps = convert_column(texts, DataType("datetime"), zone)[0]
            past_timestamps: list[str] = [
                timestamp
                for timestamp in timestamps.to_pylist()
                if timestamp and timestamp_sort_key(timestamp) <= now
            ]
            if past_timestamps:
                return max(past_timestamps)
        return None

    def get_tables_in_schema(self, endpoint: Endpoint, schema: str | None) -> set[str] | None:
        if endpoint.backend.name != self.database.backend.name:
            return None
        with closing(Database(endpoint, read_only=False)) as target:
            if target.fetch_identity() != self.database.fetch_identity():
                return None
            with target.open_inspector() as inspector:
                target_schema = schema or inspector.default_schema_name or ""
        with self.database.open_inspector() as inspector:
            default_schema = inspector.default_schema_name or ""
        table_names = {
            table.name.casefold()
            for table in self.tables.values()
            if (table.schema or default_schema).casefold() == target_schema.casefold()
        }
        # A query may read any table that it mentions.
        query = (self._settings.query or "").casefold()
        if (
            target_schema.casefold() == default_schema.casefold()
            or target_schema.casefold() in query
        ):
            table_names.update(re.findall(r"[\w$#]+", query), re.findall(r'["`[]([^]"`]+)', query))
        return table_names

    def interrupt(self) -> None:
        self.database.interrupt()

    def close(self) -> None:
        self.database.close()

    def _add_document(self, reader: SqlReader, document_paths: list[PropertyPath]) -> SqlReader:
        """Make `reader` fetch the document, unless the output needs nothing that it could contain.

        A written property that has a column may also be in the document, whose value then wins.
        """
        output_paths = reader.request.output_paths
        key_paths = set(map(make_root_path, self._settings.key_names))
        column_paths = [
            path for path in output_paths if path in reader.root.columns and path not in key_paths
        ]
        if output_paths and not document_paths and not column_paths:
            return reader
        return replace(
            reader,
            document=self._document_column,
            document_paths=(*document_paths, *column_paths),
            required_names=() if document_paths else tuple(path[0].name for path in column_paths),
        )

    @cached_property
    def _document_prefixes(self) -> list[bytes | str]:
        """The first bytes of a few documents from both ends of the table."""
        if not (column := self._document_column):
            return []
        return [
            document[:_PROBE_BYTES] if isinstance(document, bytes | str) else b""
            for document in self._iter_probe_values(column)
        ]

    def _iter_probe_values(self, column: ReflectedColumn) -> Iterator[object]:
        clause = self._main_table.build_clause()
        statement = (
            sa.select(self.database.backend.select_probe(column, clause).label("document"))
            .where(clause.c[column.name].is_not(None))
            .limit(_PROBE_DOCUMENT_COUNT)
        )
        key = clause.c[self._key_columns[0].name]
        statements = [statement]
        if key.name in self._main_table.indexed_columns:
            statements = [statement.order_by(key), statement.order_by(key.desc())]
        for statement in statements:
            for rows in stream_rows(self.database, statement, has_document=True):
                yield from (row[0] for row in rows)

    def _fetch_current_timestamp(self) -> str:
        """Return the time by the database server's clock."""
        now = datetime.now(UTC)
        if utc_now_sql := self.database.backend.utc_now_sql:
            statement = sa.select(sa.literal_column(utc_now_sql, sa.types.NULLTYPE))
            now = self.database.fetch_all(statement)[0][0].replace(tzinfo=UTC)
        return format_timestamp(now)

    def _contains_documents(self, column: ReflectedColumn) -> bool:
        """Return whether the first values of a column of the main table are JSON or XML."""
        if column.name not in self._container_columns:
            texts = (
                column.decode_values(list(self._iter_probe_values(column)))[0]
                .drop_null()
                .to_pylist()
            )
            self._container_columns[column.name] = any(
                re.match(CONTAINER_PATTERN, text) for text in texts
            )
        return self._container_columns[column.name]

    def _build_unmapped_issue(self, path: PropertyPath) -> ValidationIssue:
        table = self.tables[self._mapping.get_owner_path(path)]
        hint = "If it is inside a JSON or XML column, start the path with that column's name."
        if path == CLASS_PATH:
            hint = "Remove the rule's class to read every record."
        return ValidationIssue(
            format_path(path),
            f"The property is not a column of {table.name}.",
            suggest_names(path[-1].name, table.columns) or hint,
        )

    def _build_binary_issue(self, path: PropertyPath) -> ValidationIssue:
        message = (
            f"The property is not a column of {self._main_table.name},"
            f" and {self._settings.document} cannot be read."
        )
        return ValidationIssue(format_path(path), message, PEGA_STREAM_HINT)

    def _check_stream_function(self, reader: SqlReader) -> None:
        """Read one row, so that a missing function is reported before the run."""
        try:
            for _ in reader.read_chunk(next(reader.iter_preview_chunks(1))):
                break
        except BixError as error:
            raise type(error)(
                Message(t"{self._settings.read_from_stream} failed on one row. {error.message}"),
                Message(
                    t"Check that Pega's functions are installed, and the schema in"
                    t" {name_setting('source.read_from_stream')}."
                ),
            ) from None


def _list_references(
    paths: Sequence[PropertyPath], request: ReadRequest
) -> tuple[PropertyPath, ...]:
    """Return `paths` as the rule writes them, in which rows may be picked."""
    references: dict[PropertyPath, list[PropertyPath]] = defaultdict(list)
    for path in sorted(request.rule_paths):
        references[get_source_path(path)].append(path)
    return tuple(reference for path in paths for reference in references.get(path, [path]))
