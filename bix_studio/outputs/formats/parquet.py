"""Parquet output, with a native type for each column."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bix_studio.outputs.base import Encoder, RecordBatch
from bix_studio.outputs.column_limits import find_limit_violations
from bix_studio.outputs.file_writer import SplitFileWriter
from bix_studio.outputs.model import OutputContext
from bix_studio.outputs.storage.staged_file import StagedFile
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.sql.dialects import BIGINT_RANGE, ColumnConstraints
from bix_studio.plan.tables import Table
from bix_studio.rules.value_types import DataType
from bix_studio.transform.arrow_strings import concat_columns, to_string_array
from bix_studio.transform.batch import StringArray
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.flatten import TableBatch

MAX_BUFFERED_BYTES = 32 * 2**20  # For the pending row groups of all files together.
WRITE_BUFFER_BYTES = 2**16
INT64_DIGITS = 18
DECIMAL128_PRECISION = 38  # The default, because many readers convert wider decimals to doubles.
DECIMAL256_PRECISION = 76
DEFAULT_DECIMAL_SCALE = 18
MICROSECOND_DIGITS = 6

_ARROW_TYPES = {
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us", "UTC"),
    "time": pa.time64("us"),
}


class _ParquetType(NamedTuple):
    arrow_type: pa.DataType
    constraints: ColumnConstraints


@cache
def _get_parquet_type(data_type: DataType) -> _ParquetType:
    if data_type.type == "decimal" or (data_type.precision or 0) > INT64_DIGITS:
        return _get_decimal_type(data_type)
    if data_type.type == "integer":
        return _ParquetType(pa.int64(), ColumnConstraints("integer", value_range=BIGINT_RANGE))
    if data_type.type in _ARROW_TYPES:
        constraints = ColumnConstraints(data_type.type, scale=MICROSECOND_DIGITS)
        return _ParquetType(_ARROW_TYPES[data_type.type], constraints)
    return _ParquetType(pa.string(), ColumnConstraints(data_type.type))


def _get_decimal_type(data_type: DataType) -> _ParquetType:
    """Return a decimal type, or a string type if no Parquet decimal is wide enough."""
    scale = 0 if data_type.type == "integer" else data_type.scale
    precision = data_type.precision or DECIMAL128_PRECISION
    if scale is None:
        precision = DECIMAL128_PRECISION
        scale = DEFAULT_DECIMAL_SCALE
    if not scale <= precision <= DECIMAL256_PRECISION:
        return _ParquetType(pa.string(), ColumnConstraints(data_type.type))
    create_type = pa.decimal128 if precision <= DECIMAL128_PRECISION else pa.decimal256
    constraints = ColumnConstraints("decimal", precision=precision, scale=scale)
    return _ParquetType(create_type(precision, scale), constraints)


def _build_schema(table: Table) -> pa.Schema:
    return pa.schema(
        [(column.name, _get_parquet_type(column.data_type).arrow_type) for column in table.columns]
    )


def _cast_column(values: StringArray | str, arrow_type: pa.DataType, row_count: int) -> pa.Array:
    if isinstance(values, str):
        return pa.repeat(to_string_array([values]).cast(arrow_type)[0], row_count)
    if values.type == arrow_type:
        return values
    if pa.types.is_time(arrow_type):
        return concat_columns("1970-01-01T", values).cast(pa.timestamp("us")).cast(arrow_type)
    try:
        return values.cast(arrow_type)
    except pa.ArrowInvalid:  # A value has more trailing zeros than Arrow parses.
        return pc.replace_substring_regex(values, r"(\.\d+?)0+$", r"\1").cast(arrow_type)


def build_arrow_table(table: Table, rows: Sequence[Sequence[str | None]]) -> pa.Table:
    """Convert rows of normalized text to the Parquet types. A column that does not fit is text."""
    columns = {}
    for index, column in enumerate(table.columns):
        values = to_string_array([row[index] for row in rows])
        with suppress(pa.ArrowInvalid):
            values = _cast_column(values, _get_parquet_type(column.data_type).arrow_type, len(rows))
        columns[column.name] = values
    return pa.table(columns)


class _TableTypes(NamedTuple):
    schema: pa.Schema
    cast_indices: list[int]  # The other columns are text, which needs no check and no cast.


def _build_table_types(table: Table) -> _TableTypes:
    cast_indices = [
        index
        for index, column in enumerate(table.columns)
        if _get_parquet_type(column.data_type).constraints.type != "text" or column.role == "run"
    ]
    return _TableTypes(_build_schema(table), cast_indices)


class ParquetEncoder(Encoder):
    """Casts normalized text to the Arrow types of the Parquet schema."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self._types_by_table_name = {table.name: _build_table_types(table) for table in tables}

    def get_schema(self, table: Table) -> pa.Schema:
        """Return the schema of the batches of `table`."""
        return self._types_by_table_name[table.name].schema

    def find_violations(self, rows: TableBatch) -> Iterator[ConstraintViolation]:
        """Yield the values that their Parquet type would round or truncate."""
        for index in self._types_by_table_name[rows.table.name].cast_indices:
            column = rows.table.columns[index]
            values: StringArray = rows.columns[index]
            if column.role in ("key", "value") and values.null_count < len(values):
                constraints = _get_parquet_type(column.data_type).constraints
                yield from find_limit_violations(column, values, constraints, "its Parquet type")

    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        """Return one typed batch for each table."""
        batches = []
        for rows in tables:
            schema, cast_indices = self._types_by_table_name[rows.table.name]
            columns = list(rows.columns)
            for index in cast_indices:
                columns[index] = _cast_column(columns[index], schema.field(index).type, len(rows))
            batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
        return batches


class ParquetWriter(SplitFileWriter):
    """Writes Parquet files, buffering batches into row groups."""

    encoder: ParquetEncoder

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        self.encoder = ParquetEncoder([*self.tables, context.plan.removed_table])
        self._writers: dict[StagedFile, pq.ParquetWriter] = {}
        self._buffered_batches: dict[StagedFile, list[RecordBatch]] = {}
        self._buffered_bytes: Counter[StagedFile] = Counter()

    def begin_file(self, file: StagedFile, table: Table) -> None:
        """Start a Parquet file with the schema of `table`."""
        # Otherwise each page and each page header would wait for the GIL.
        stream = pa.output_stream(file, buffer_size=WRITE_BUFFER_BYTES)
        self._writers[file] = pq.ParquetWriter(stream, self.encoder.get_schema(table))

    def append_batch(self, file: StagedFile, batch: RecordBatch) -> None:
        """Buffer `batch`. Above `MAX_BUFFERED_BYTES`, write the largest buffer as a row group."""
        self._buffered_batches.setdefault(file, []).append(batch)
        self._buffered_bytes[file] += batch.get_total_buffer_size()
        if self._buffered_bytes.total() > MAX_BUFFERED_BYTES:
            [(largest_file, _)] = self._buffered_bytes.most_common(1)
            self._write_row_group(largest_file)

    def end_file(self, file: StagedFile) -> None:
        """Write the last row group and the footer."""
        self._write_row_group(file)
        _close_writer(self._writers.pop(file))

    def close(self) -> None:
        """Close the files that a failed run left open."""
        for writer in self._writers.values():
            with suppress(OSError, ValueError):
                _close_writer(writer)

    def _write_row_group(self, file: StagedFile) -> None:
        if batches := self._buffered_batches.pop(file, None):
            self._writers[file].write_table(pa.Table.from_batches(batches))
        del self._buffered_bytes[file]


def _close_writer(writer: pq.ParquetWriter) -> None:
    """Write the footer, and flush the stream that `begin_file` put before the staged file."""
    with writer.where:
        writer.close()
