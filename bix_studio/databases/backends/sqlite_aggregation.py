"""Fetches a whole SQLite result as one row of aggregates.

The driver releases and reacquires the GIL for every row, which makes concurrent threads wait for
each other. One row is one release, and its documents arrive end to end, as the decoder needs them.
"""

import sqlite3
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from bix_studio.databases.backends.base import PackedRows
from bix_studio.databases.expressions import get_driver_connection
from bix_studio.transform.batch import StringArray
from bix_studio.transform.decoding.packed_documents import PackedDocuments
from bix_studio.transform.decoding.tape import Tape
from bix_studio.transform.kernels.arrow_buffers import get_string_buffers
from bix_studio.transform.kernels.json_tokens import ARRAY, LITERAL, get_kind

MAX_AGGREGATE_BYTES = 24 * 2**20
_MIN_SQLITE_VERSION = (3, 43)  # For octet_length.

# The text of a real could lose digits, so it becomes a JSON number, which declines the result.
# Only a number is less than empty text, and that comparison is faster than typeof. Concatenation
# keeps the result of a JSON function from being embedded as JSON.
_VALUES_SQL = "json_group_array(iif({0} < '' AND typeof({0}) = 'real', 0, {0} || ''))"
# A document that is a number gets a size that cannot match the total.
_SIZES_SQL = "json_group_array(iif(typeof({0}) IN ('integer', 'real'), -1, octet_length({0})))"
_DOCUMENTS_SQL = "coalesce(group_concat({0}, ''), '')"


class AggregateQuery:
    """An ordered query whose last column is a document, prepared for many executions."""

    def __init__(self, connection: sa.Connection, statement: sa.Select[Any]) -> None:
        *labels, document = statement.selected_columns
        distinct_labels = {label.element: label for label in labels}  # A column may recur.
        self._indices = [list(distinct_labels).index(label.element) for label in labels]
        quote = connection.dialect.identifier_preparer.quote
        expressions = [
            *(_VALUES_SQL.format(quote(label.name)) for label in distinct_labels.values()),
            _SIZES_SQL.format(quote(document.name)),
            _DOCUMENTS_SQL.format(quote(document.name)),
        ]
        max_column_count = get_driver_connection(connection).getlimit(sqlite3.SQLITE_LIMIT_COLUMN)
        self._is_supported = (
            sqlite3.sqlite_version_info >= _MIN_SQLITE_VERSION
            and len(expressions) <= max_column_count
            and connection.exec_driver_sql("PRAGMA encoding").scalar() in ("UTF-8", b"UTF-8")
        )
        aggregates = sa.select(*map(sa.text, expressions))
        # An ordered subquery copies each row. That is needless if the same scan is made without
        # it. With a LIMIT, SQLite keeps a subquery's ORDER BY.
        self._query = aggregates.select_from(statement.order_by(None).subquery())
        if self._is_supported and _fetch_query_plan(connection, self._query) != _fetch_query_plan(
            connection, statement
        ):
            self._query = aggregates.select_from(statement.limit(-1).subquery())

    def fetch_rows(
        self, connection: sa.Connection, parameters: Mapping[str, object]
    ) -> PackedRows | None:
        """Return the result, or None if it is too large or would not be exact."""
        aggregates = self._fetch_aggregates(connection, parameters) if self._is_supported else None
        if aggregates is None or (columns := _decode_columns(aggregates[:-1])) is None:
            return None
        sizes = columns[-1].cast(pa.int32())
        offsets = np.zeros(len(sizes) + 1, np.int32)
        np.cumsum((sizes.fill_null(0) if sizes.null_count else sizes).to_numpy(), out=offsets[1:])
        if offsets[-1] != len(aggregates[-1]):
            return None
        buffers = [sizes.buffers()[0], pa.py_buffer(offsets), pa.py_buffer(aggregates[-1])]
        documents = pa.Array.from_buffers(pa.binary(), len(sizes), buffers)
        return PackedRows([columns[index] for index in self._indices], documents)

    def _fetch_aggregates(
        self, connection: sa.Connection, parameters: Mapping[str, object]
    ) -> list[bytes] | None:
        """Return a JSON array for each column and for the documents' sizes, and the documents."""
        driver_connection = get_driver_connection(connection)
        usual_limit = driver_connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_AGGREGATE_BYTES)
        usual_text_factory = driver_connection.text_factory
        driver_connection.text_factory = bytes
        try:
            return list(connection.execute(self._query, parameters).one())
        except sa.exc.DataError:  # The driver's class for SQLITE_TOOBIG.
            return None
        finally:
            if not connection.invalidated:
                driver_connection.text_factory = usual_text_factory
                driver_connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual_limit)


def _fetch_query_plan(connection: sa.Connection, statement: sa.Select[Any]) -> list[str]:
    """Return the steps of the query plan."""
    compiled = statement.compile(connection, compile_kwargs={"render_postcompile": True})
    parameters = tuple(compiled.params[name] for name in compiled.positiontup or ())
    steps = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {compiled}", parameters)
    return [step.detail for step in steps]


def _decode_columns(json_arrays: list[bytes]) -> list[StringArray] | None:
    """Return the texts in arrays of equal length; None if one is a number or is not UTF-8.

    The last array has the sizes, which are numbers.
    """
    tape = Tape.tokenize(get_string_buffers(PackedDocuments.join(json_arrays).array))
    if tape.has_invalid_utf8 or (get_kind(tape.roots) != ARRAY).any():
        return None
    lengths, _, values = tape.list_children(tape.roots)
    row_count = int(lengths[0])
    if (get_kind(values[: len(values) - row_count]) == LITERAL).any():
        return None
    texts = tape.read_texts(values)
    return [texts.slice(index * row_count, row_count) for index in range(len(json_arrays))]
