"""Reads a key range in parts of about one decoder slice, each fetched at once."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from bix_studio.databases.backends.base import PackedQuery, PackedRows, Row
from bix_studio.databases.database import Database
from bix_studio.sources.base import CHUNK_BYTES
from bix_studio.sources.batching import (
    DocumentSinkFactory,
    batch_scale,
    iter_batches,
)
from bix_studio.sources.sql.key_ranges import (
    Key,
    KeyPredicates,
    KeyRange,
    has_replacement_character,
)
from bix_studio.transform.batch import DocumentSink, StringArray
from bix_studio.transform.decoding.decoder import SLICE_BYTES
from bix_studio.transform.decoding.packed_documents import PackedDocuments


class _RangeQueries(NamedTuple):
    last_key: sa.Select[Any]  # The key after `offset` others.
    rows: PackedQuery


class PackedRangeReader:
    """Reads the rows of `statement`, whose last column is a document, by a unique key.

    Building a statement takes as long as fetching a hundred rows, so the bounds are parameters.
    """

    def __init__(self, database: Database, statement: sa.Select[Any], keys: KeyPredicates) -> None:
        self.declined_range: KeyRange | None = None
        self._database = database
        self._statement = statement
        self._keys = keys
        self._queries: dict[tuple[bool, bool], _RangeQueries] = {}  # By which bounds exist.

    def read_range(
        self,
        key_range: KeyRange,
        key_count: int,
        create_sink: DocumentSinkFactory,
        must_share_batch: Callable[[Row, Row], bool],
    ) -> Generator[tuple[list[StringArray], DocumentSink]]:
        """Yield the columns and the documents of each batch of about `key_count` keys in all.

        If the backend declines a part, it stops and sets `declined_range` to what is left.
        """
        self.declined_range = None
        parts: list[pa.RecordBatch] = []

        def iter_groups() -> Generator[tuple[range, PackedDocuments]]:
            with closing(self._iter_parts(key_range, key_count)) as results:
                for columns, documents in results:
                    start = sum(map(len, parts))
                    parts.append(pa.record_batch(columns, names=[""] * len(columns)))
                    yield range(start, start + len(documents)), PackedDocuments(documents)
                    del documents

        def get_columns(start: int, row_count: int) -> list[StringArray]:
            table = pa.Table.from_batches(parts).slice(start, row_count)
            return [column.combine_chunks() for column in table.columns]

        def must_share_rows(*indices: int) -> bool:
            rows = (tuple(column[0].as_py() for column in get_columns(row, 1)) for row in indices)
            return must_share_batch(*rows)

        with closing(iter_groups()) as groups:
            for rows, sink in iter_batches(groups, create_sink, must_share_batch=must_share_rows):
                yield get_columns(rows[0], len(rows)), sink

    def _iter_parts(self, key_range: KeyRange, key_count: int) -> Generator[PackedRows]:
        part_bytes = SLICE_BYTES * min(2 * batch_scale.get(), 1)
        part_count = math.ceil(CHUNK_BYTES / part_bytes)  # Until the documents' size is known.
        with self._database.connect() as connection:
            while True:
                row_count = math.ceil(key_count / part_count)
                part = key_range
                with self._database.enforce_timeout(connection):
                    if part_count > 1:
                        part = self._fetch_first_part(connection, key_range, row_count)
                    query = self._ensure_queries(connection, part).rows
                    packed = query.fetch_rows(connection, _get_parameters(part))
                if packed is None:
                    self.declined_range = key_range
                    return
                row_bytes = packed.documents.nbytes / row_count
                yield packed
                del packed  # Free it before the next is fetched.
                if part == key_range:
                    return
                key_range = replace(key_range, low=part.high)
                key_count = max(key_count - row_count, 1)
                part_count = max(round(key_count * row_bytes / part_bytes), 1)

    def _fetch_first_part(
        self, connection: sa.Connection, key_range: KeyRange, row_count: int
    ) -> KeyRange:
        """Return the start of `key_range` that has `row_count` keys, or else all of it."""
        parameters = _get_parameters(key_range) | {"offset": row_count - 1}
        query = self._ensure_queries(connection, key_range).last_key
        row = connection.execute(query, parameters).first()
        if row is None or has_replacement_character(tuple(row)):
            return key_range
        return replace(key_range, high=tuple(row))

    def _ensure_queries(self, connection: sa.Connection, key_range: KeyRange) -> _RangeQueries:
        bounds = (key_range.low is not None, key_range.high is not None)
        if bounds not in self._queries:
            low = _create_placeholders("low", key_range.low)
            high = _create_placeholders("high", key_range.high)
            in_range = self._keys.build_where(KeyRange(low, high))
            statement = self._statement.where(in_range).order_by(*self._keys.columns)
            self._queries[bounds] = _RangeQueries(
                self._keys.build_last_key_query(in_range, sa.bindparam("offset")),
                self._database.backend.prepare_packed_query(connection, statement),
            )
        return self._queries[bounds]


def _create_placeholders(prefix: str, key: Key | None) -> Key | None:
    return key and tuple(
        sa.bindparam(f"{prefix}{index}", value, sa.types.NULLTYPE)
        for index, value in enumerate(key)
    )


def _get_parameters(key_range: KeyRange) -> dict[str, object]:
    return {
        f"{prefix}{index}": value
        for prefix, key in (("low", key_range.low), ("high", key_range.high))
        for index, value in enumerate(key or ())
    }
