"""Unbuffered queries, fetched in groups of rows that are bounded in count and in size."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import sqlalchemy as sa

from bix_studio.databases.backends.base import Row
from bix_studio.databases.database import Database
from bix_studio.sources.batching import BATCH_BYTES, MAX_BATCH_CASES
from bix_studio.transform.batch import sum_lengths


class FetchLimits(NamedTuple):
    """The upper bounds of one fetch."""

    row_count: int
    byte_count: int


FIRST_FETCH_ROWS = 4
FETCH_GROWTH_FACTOR = 8
CELL_BYTES = 16  # The memory overhead of one value.
DOCUMENT_FETCH_LIMITS = FetchLimits(row_count=256, byte_count=2**19)  # Fits the CPU cache.
COLUMN_FETCH_LIMITS = FetchLimits(row_count=MAX_BATCH_CASES // 4, byte_count=BATCH_BYTES // 4)


def stream_rows(
    database: Database, statement: sa.Select[Any], *, has_document: bool = False
) -> Generator[Sequence[Row]]:
    """Yield the result of `statement` in groups of rows, each sized from the previous group.

    `has_document` means that the last column is a document. Text may arrive as bytes, which
    saves decoding it; its UTF-8 is validated later, for each case.
    """
    limits = DOCUMENT_FETCH_LIMITS if has_document else COLUMN_FETCH_LIMITS
    # Closing a partly read cursor before its connection is dropped would read the remaining rows.
    with ExitStack() as cleanup, database.connect() as connection:
        row_count = FIRST_FETCH_ROWS
        with database.enforce_timeout(connection):
            rows, fetch_rows = database.backend.start_stream(
                connection, statement, row_count, cleanup
            )
        while rows:
            if has_document:
                byte_count = sum_lengths([row[-1] for row in rows])
            else:
                byte_count = estimate_row_bytes(rows)
            max_by_size = limits.byte_count * len(rows) // (byte_count + 1)
            row_count = max(1, min(row_count * FETCH_GROWTH_FACTOR, limits.row_count, max_by_size))
            yield rows
            with database.enforce_timeout(connection):
                rows = fetch_rows(row_count)
        database.backend.finish_stream(connection)


def fetch_streamed_rows(database: Database, statement: sa.Select[Any]) -> list[Row]:
    """Return all rows of a small query, with values in the form that `stream_rows` gives."""
    return [row for rows in stream_rows(database, statement) for row in rows]


def estimate_row_bytes(rows: Sequence[Row]) -> int:
    """Estimate the total size of `rows` from up to eight of them."""
    sample = rows[:: 1 + len(rows) // 8]
    sample_bytes = sum(sum_lengths(row) + CELL_BYTES * len(row) for row in sample)
    return sample_bytes * len(rows) // len(sample)
