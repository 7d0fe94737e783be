"""Reads a table in chunks: key ranges or, for few cases, key lists, and then the null keys."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from bix_studio.databases.backends.base import Row
from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.database import Database
from bix_studio.databases.expressions import (
    SqlCondition,
    SqlExpression,
    bind_untyped,
    build_conjunction,
    build_labeled_select,
)
from bix_studio.errors import UsageError
from bix_studio.rules.logic import iter_leaves, relax_expression
from bix_studio.rules.property_path import CASE_PATH, CLASS_PATH, PropertyPath
from bix_studio.sources.base import CHUNK_BYTES, Chunk, Reader, ReadRequest, SourceEstimate
from bix_studio.sources.batching import (
    DocumentSinkFactory,
    iter_batches,
)
from bix_studio.sources.sql.child_tables import BatchOverflowError, TableNode
from bix_studio.sources.sql.key_ranges import (
    Key,
    KeyCursor,
    KeyList,
    KeyPredicates,
    KeyRange,
    NullKeys,
    has_replacement_character,
)
from bix_studio.sources.sql.packed_ranges import PackedRangeReader
from bix_studio.sources.sql.pushdown import PredicatePushdown, create_pushdown
from bix_studio.sources.sql.stream_function import StreamFunction
from bix_studio.sources.sql.streaming import (
    CELL_BYTES,
    estimate_row_bytes,
    fetch_streamed_rows,
    stream_rows,
)
from bix_studio.transform.batch import (
    MAX_BATCH_CELLS,
    CaseBatch,
    DocumentSink,
    RawDocumentSink,
)
from bix_studio.transform.filter_evaluation import evaluate_filter

MAX_LISTED_KEYS = 20_000  # Up to this count, reading by key is faster than scanning the table.
KEYS_PER_LIST = 1000
SIZE_ESTIMATE_ROWS = 16
VALUE_OVERHEAD_BYTES = 40  # The cost of a fetched value, in memory and time, beyond its text.
MAX_CHILD_BYTES_PER_CASE = CHUNK_BYTES // 100  # Caps an estimate from atypical first rows.
SAMPLE_RANGE_COUNT = 20
MAX_SAMPLED_CLASSES = 50
UNINDEXED_CHUNK_COUNT = 16  # Without an index, each chunk scans the whole table.
MAX_REQUIRED_NAMES = 100

type SqlChunk = Chunk[KeyCursor, None]


@dataclass
class SqlReader(Reader[KeyCursor, None]):
    """Reads the cases of one request from a table and its child tables.

    A row has the root's select list, the stream function's results, the key and the document.
    """

    database: Database
    root: TableNode
    key_columns: tuple[ReflectedColumn, ...]
    request: ReadRequest
    document: ReflectedColumn | None = None
    document_paths: tuple[PropertyPath, ...] = ()
    required_names: tuple[str, ...] = ()  # A document that contains none of them is not fetched.
    stream_function: StreamFunction | None = None

    def __post_init__(self) -> None:
        key_names = {column.name for column in self.key_columns}
        self.has_unique_keys = any(map(key_names.issuperset, self.root.table.unique_keys))
        self.driver_holds_gil = bool(self.root.children) or not self.database.backend.is_file_based

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached SQLAlchemy expressions."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _table(self) -> sa.FromClause:
        return self.root.table.build_clause()

    @cached_property
    def _keys(self) -> KeyPredicates:
        return KeyPredicates(self.key_columns, self._table, self.database.backend)

    @cached_property
    def _pushdown(self) -> PredicatePushdown:
        backend = self.database.backend
        return create_pushdown(self.root.table, self._table, backend, self.request.zone)

    @cached_property
    def _key_range_condition(self) -> SqlCondition:
        keys = self._keys
        bounds = (
            keys.build_bound(keys.parse_bound(text, self.database), above=above, inclusive=True)
            for text, above in ((self.request.key_from, True), (self.request.key_to, False))
            if text is not None
        )
        return build_conjunction(*bounds)

    @cached_property
    def _where(self) -> SqlCondition:
        filter_condition = self._pushdown.build_where(self.request.filter)
        return build_conjunction(self._key_range_condition, filter_condition)

    @cached_property
    def _select(self) -> sa.Select[Any]:
        columns = self.root.build_select_list(self._table, self.database.backend)
        if function := self.stream_function:
            columns += function.build_select_list(self._keys.columns[0], self._table)
        columns += self._keys.raw_columns
        if self.document:
            columns.append(self._select_document(self.document))
        return build_labeled_select(columns)

    @cached_property
    def _select_by_key(self) -> sa.Select[Any]:
        """The filtered query for a chunk whose keys are more selective than the filter."""
        if self.key_columns[0].name not in self.root.table.indexed_columns:
            return self._select.where(self._where)
        filter_condition = self._pushdown.build_where(self.request.filter)
        residual_condition = self.database.backend.build_residual_condition(filter_condition)
        return self._select.where(build_conjunction(self._key_range_condition, residual_condition))

    @cached_property
    def _packed_reader(self) -> PackedRangeReader | None:
        """The reader of documents in packed parts, whose bounds need an index on the key."""
        is_possible = self.database.backend.has_packed_fetch and self.has_unique_keys
        has_binary_column = any(column.is_binary for column in self.root.columns.values())
        if not is_possible or has_binary_column or self.root.has_lists or not self.document:
            return None
        return PackedRangeReader(self.database, self._select_by_key, self._keys)

    @cached_property
    def _key_slice(self) -> slice:
        """The position of the key in a row, whether or not the row still has its document."""
        end = len(self._select.selected_columns) - (1 if self.document else 0)
        return slice(end - len(self.key_columns), end)

    def estimate_size(self) -> SourceEstimate:
        keys = self._list_keys()
        case_count = self._count_rows(self._key_range_condition) if keys is None else len(keys)
        first_rows = self._select.limit(SIZE_ESTIMATE_ROWS)
        rows = fetch_streamed_rows(self.database, first_rows)
        case_bytes = self._estimate_case_bytes(rows) if rows else 1
        return SourceEstimate(
            work_units=case_count,
            byte_count=case_count * case_bytes,
            case_count=case_count,
            key_index=keys,
        )

    def iter_chunks(
        self, estimate: SourceEstimate, chunk_size: int, /, after: KeyCursor | None = None
    ) -> Iterator[SqlChunk]:
        if isinstance(after, NullKeys):
            return
        max_by_bytes = CHUNK_BYTES * estimate.work_units // max(estimate.byte_count, 1)
        chunk_size = max(1, min(chunk_size, max_by_bytes))
        if estimate.key_index is not None:
            chunk_size = min(chunk_size, KEYS_PER_LIST // len(self.key_columns))
            first_index = after.end_index if isinstance(after, KeyList) else 0
            for start in range(first_index, len(estimate.key_index), chunk_size):
                keys = tuple(estimate.key_index[start : start + chunk_size])
                yield Chunk(len(keys), KeyList(keys, end_index=start + len(keys)))
        else:
            if self.key_columns[0].name not in self.root.table.indexed_columns:
                chunk_size = max(chunk_size, estimate.work_units // UNINDEXED_CHUNK_COUNT)
            low = after.high if isinstance(after, KeyRange) else None
            if after is None or low is not None:
                yield from self._iter_range_chunks(chunk_size, self._key_range_condition, low)
        if self.request.keys is None and any(column.nullable for column in self.key_columns):
            yield Chunk(0, NullKeys())

    def iter_preview_chunks(self, chunk_size: int, /) -> Iterator[SqlChunk]:
        if self.request.keys is not None:
            yield from self.iter_chunks(self.estimate_size(), chunk_size)
        else:
            for chunk in self._iter_range_chunks(chunk_size, self._where):
                assert isinstance(chunk.cursor, KeyRange)
                yield replace(chunk, cursor=replace(chunk.cursor, is_sparse=True))
            yield Chunk(0, NullKeys())

    def iter_sample_chunks(self, sample_size: int, /) -> Iterator[SqlChunk]:
        row_count = self._count_rows()
        if row_count <= sample_size:
            yield from self.iter_chunks(SourceEstimate(row_count, row_count), sample_size)
            return
        statements = self._build_sample_queries(row_count, sample_size)
        rows = (row for statement in statements for row in self.database.fetch_all(statement))
        keys = list(dict.fromkeys(map(tuple, rows)))
        estimate = SourceEstimate(work_units=len(keys), byte_count=len(keys), key_index=keys)
        yield from self.iter_chunks(estimate, KEYS_PER_LIST // 2)

    def read_chunk(
        self, chunk: SqlChunk, create_sink: DocumentSinkFactory = RawDocumentSink, /
    ) -> Iterator[CaseBatch]:
        cursor = chunk.cursor
        if (
            isinstance(cursor, KeyRange)
            and not cursor.is_sparse
            and (packed_reader := self._packed_reader)
        ):
            batches = packed_reader.read_range(
                cursor, chunk.work_units, create_sink, self._must_share_batch
            )
            with closing(batches):
                for columns, documents in batches:
                    yield self._fill_batch(CaseBatch(len(columns[0]), documents), columns)
            if packed_reader.declined_range is None:
                return
            cursor = packed_reader.declined_range
            self._packed_reader = None  # Other chunks would probably be declined too.
        statement = self._build_chunk_query(cursor)
        stream = stream_rows(self.database, statement, has_document=self.document is not None)
        with closing(stream):
            row_groups: Iterable[Sequence[Row]] = stream
            if isinstance(cursor, KeyList):  # The collation may also match another list's keys.
                keys = set(cursor.keys)
                row_groups = (
                    [row for row in rows if self._to_key(row[self._key_slice]) in keys]
                    for rows in stream
                )
            yield from self._iter_batches(row_groups, create_sink)

    def describe_query(self) -> str:
        columns = dict.fromkeys(label.element for label in self._select.selected_columns)
        statement = sa.select(*columns).where(self._where).order_by(*self._keys.columns)
        compiled = statement.compile(
            self.database.engine, compile_kwargs={"render_postcompile": True}
        )
        parameter_lines = (f"-- {name} = {value!r}" for name, value in compiled.params.items())
        return "\n".join([f"{compiled};", *parameter_lines])

    def interrupt(self) -> None:
        self.database.interrupt()

    def close(self) -> None:
        self.database.close()

    def _select_document(self, column: ReflectedColumn) -> SqlExpression:
        """Select the document, or null if the server can tell that it has no required name."""
        backend = self.database.backend
        document = backend.select_document(column, self._table)
        names = self.required_names
        # A document could contain other characters in escaped form.
        are_searchable = all(re.fullmatch(r"[\w -]+", name, re.ASCII) for name in names)
        if not are_searchable or not 0 < len(names) <= MAX_REQUIRED_NAMES:
            return document
        text = backend.select_text(column, self._table)
        conditions = []
        for name in names:
            position = backend.build_substring_position(column, text, bind_untyped(name))
            if position is None:
                return document
            conditions.append(position > 0)
        return sa.case((sa.or_(*conditions), document))

    def _count_rows(self, *conditions: SqlCondition) -> int:
        statement = sa.select(sa.func.count()).select_from(self._table).where(*conditions)
        return int(self.database.fetch_all(statement)[0][0])

    def _to_key(self, values: Row) -> Key:
        """Convert the streamed values of the key columns to query parameters."""
        return tuple(map(ReflectedColumn.to_parameter, self.key_columns, values, strict=True))

    def _estimate_case_bytes(self, rows: list[Row]) -> int:
        """Return the mean size of a case in `rows`, including its child rows."""
        texts = (value if isinstance(value, bytes) else str(value) for row in rows for value in row)
        row_bytes = sum(VALUE_OVERHEAD_BYTES + len(text) for text in texts) // len(rows)
        if not self.root.children:
            return row_bytes
        try:
            child_cell_count = self._build_batch(rows, None).child_cell_count
        except BatchOverflowError:
            child_cell_count = MAX_BATCH_CELLS
        return row_bytes + min(CELL_BYTES * child_cell_count // len(rows), MAX_CHILD_BYTES_PER_CASE)

    def _build_chunk_query(self, cursor: KeyCursor) -> sa.Select[Any]:
        is_sparse = isinstance(cursor, NullKeys) or (
            isinstance(cursor, KeyRange) and cursor.is_sparse
        )
        statement = self._select.where(self._where) if is_sparse else self._select_by_key
        return statement.where(self._keys.build_where(cursor)).order_by(*self._keys.columns)

    def _iter_batches(
        self,
        row_groups: Iterable[Sequence[Row]],
        create_sink: DocumentSinkFactory,
        max_cases: int = 0,
    ) -> Iterator[CaseBatch]:
        """Group rows into batches, and split any batch whose child rows overflow it."""
        split = partial(iter_batches, max_cases=max_cases, must_share_batch=self._must_share_batch)
        if self.document:
            # Release each document at once, unless child rows may force the batch to be rebuilt.
            trim_row = itemgetter(slice(None if self.root.has_lists else -1))
            pairs = ((list(map(trim_row, rows)), [row[-1] for row in rows]) for rows in row_groups)
            batches = split(pairs, create_sink)
        else:
            batches = split(
                ((rows, rows) for rows in row_groups),
                RawDocumentSink,
                measure_bytes=estimate_row_bytes,
            )
        for rows, documents in batches:
            with suppress(BatchOverflowError):
                yield self._build_batch(rows, documents if self.document else None)
                continue
            # Rows with equal keys may have made the batch larger than `max_cases`.
            case_count = min(len(rows), max_cases or len(rows))
            yield from self._iter_batches([rows], create_sink, max(case_count // 4, 1))

    def _must_share_batch(self, first_row: Row, second_row: Row) -> bool:
        """Compare keys without letter case, because a collation may interleave such keys."""
        if not self.request.group_by_key:
            return False
        first_key = self._to_key(first_row[self._key_slice])
        second_key = self._to_key(second_row[self._key_slice])
        return None not in first_key and str(first_key).casefold() == str(second_key).casefold()

    def _build_batch(self, rows: list[Row], documents: DocumentSink | None) -> CaseBatch:
        is_divisible = not all(self._must_share_batch(rows[0], row) for row in rows[1:])
        batch = CaseBatch(len(rows), documents, is_divisible=is_divisible)
        return self._fill_batch(batch, list(zip(*rows, strict=True)))

    def _fill_batch(self, batch: CaseBatch, columns: Sequence[Sequence[object]]) -> CaseBatch:
        self.root.fill_batch(batch, columns, self.database)
        if self.stream_function:
            self.stream_function.fill_batch(batch, columns[self.root.selected_column_count :])
        return batch

    def _iter_range_chunks(
        self, chunk_size: int, condition: SqlCondition, low: Key | None = None
    ) -> Iterator[SqlChunk]:
        """Yield consecutive key ranges above `low`. Each bound costs one short index scan."""
        keys = self._keys
        while True:
            remaining_condition = sa.and_(condition, keys.build_where(KeyRange(low, None)))
            key_count, high = keys.fetch_bound(self.database, remaining_condition, chunk_size)
            if high == low:
                high = None
            yield Chunk(key_count, KeyRange(low, high))
            if high is None:
                return
            low = high

    def _build_sample_queries(self, row_count: int, sample_size: int) -> list[sa.Select[Any]]:
        """Select keys from the end of the table, from evenly spaced ranges and from each class."""
        keys = self._keys
        keys_per_query = max(sample_size // SAMPLE_RANGE_COUNT, 1)
        key_query = (
            sa.select(*keys.raw_columns)
            .where(self._where, keys.build_where(KeyRange(None, None)))
            .limit(keys_per_query)
        )
        statements = [key_query.order_by(*(column.desc() for column in keys.columns))]
        range_size = max(row_count // (SAMPLE_RANGE_COUNT - 1), 1)
        for chunk in self._iter_range_chunks(range_size, self._key_range_condition):
            statements.append(
                key_query.where(keys.build_where(chunk.cursor)).order_by(*keys.columns)
            )
        class_column = self.root.table.find_column(CLASS_PATH[0].name)
        if class_column and row_count <= self.request.max_class_scan_cases:
            value = self._table.c[class_column.name]
            class_query = sa.select(value).where(self._where).distinct().limit(MAX_SAMPLED_CLASSES)
            statements += [
                key_query.where(value == bind_untyped(class_name)).limit(keys_per_query // 4 + 1)
                for (class_name,) in self.database.fetch_all(class_query)
            ]
        return statements

    def _list_keys(self) -> list[Key] | None:
        """Return the keys to read, or None if the table must be read by key range."""
        if any(column.type == "double" or column.is_binary for column in self.key_columns):
            return None  # Such a key may not match its row as a parameter.
        if self.request.keys is None:
            return self._fetch_candidate_keys()
        if not all(column.is_character or column.type == "integer" for column in self.key_columns):
            return None
        keys = []
        for text in sorted(self.request.keys):
            with suppress(UsageError):  # No row has an invalid key.
                keys.append(self._keys.parse_key(text))
        return [key for key in keys if len(key) == len(self.key_columns)]

    def _fetch_candidate_keys(self) -> list[Key] | None:
        """Evaluate the filter on its columns alone. Returns None if too many keys remain."""
        expression = relax_expression(self.request.filter, self._pushdown.get_column)
        filter_columns = {
            predicate.path: column
            for predicate in iter_leaves(expression)
            if (column := self._pushdown.get_column(predicate))
        }
        if set(filter_columns) <= {CLASS_PATH}:
            return None
        node = replace(
            self.root, path=CASE_PATH, columns=filter_columns, children=(), nested_columns=()
        )
        select_list = node.build_select_list(self._table, self.database.backend)
        statement = build_labeled_select([*select_list, *self._keys.raw_columns]).where(self._where)
        keys: dict[Key, None] = {}  # An ordered set.
        with closing(stream_rows(self.database, statement)) as row_groups:
            for rows in row_groups:
                batch = CaseBatch(len(rows))
                node.fill_batch(batch, list(zip(*rows, strict=True)), self.database)
                may_match = evaluate_filter(expression, batch, self.request.zone).possible
                for row in compress(rows, may_match):
                    keys[self._to_key(row[len(select_list) :])] = None
                if len(keys) > MAX_LISTED_KEYS:
                    return None
        if any(map(has_replacement_character, keys)):
            return None
        return [key for key in keys if None not in key]
