"""Reads the rows of a Parquet file, with its structs, lists and maps."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from bix_studio.rules.value_types import DataType
from bix_studio.sources.files.archives import BUFFER_BYTES

MAX_BATCH_ROWS = 4096
_BATCH_BYTES = 2 * 2**20

type NamePath = tuple[str, ...]


def open_parquet_file(stream: IO[bytes]) -> pq.ParquetFile:
    """Open `stream` so that pages are read as they are needed, not whole row groups."""
    return pq.ParquetFile(stream, buffer_size=BUFFER_BYTES // 16, pre_buffer=False)


def iter_parquet_rows(file: pq.ParquetFile, names: dict[str, str]) -> Iterator[dict[str, object]]:
    """Yield the columns in `names`, under the names that it maps them to, with scalars as text."""
    metadata = file.metadata
    byte_count = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    batch_size = min(MAX_BATCH_ROWS, 1 + _BATCH_BYTES * metadata.num_rows // (byte_count + 1))
    for batch in file.iter_batches(batch_size, columns=list(names), use_threads=False):
        columns = [_to_python_values(batch[name]) for name in names]
        keys = list(names.values())
        for row in zip(*columns, strict=True):
            yield dict(zip(keys, row, strict=False))


def _to_python_values(column: pa.Array) -> list[object]:
    values: list[object] = column.cast(_get_text_type(column.type)).to_pylist(
        maps_as_pydicts="strict" if pa.types.is_nested(column.type) else None
    )
    return values


def _get_text_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return `arrow_type` with strings in place of its scalars, except for binary ones."""
    types = pa.types
    if types.is_struct(arrow_type):
        return pa.struct([(field.name, _get_text_type(field.type)) for field in arrow_type])
    if types.is_map(arrow_type):
        return pa.map_(pa.string(), _get_text_type(arrow_type.item_type))
    if types.is_nested(arrow_type):
        return pa.large_list(_get_text_type(arrow_type.value_type))
    if types.is_dictionary(arrow_type):
        return _get_text_type(arrow_type.value_type)
    if "binary" in str(arrow_type) or isinstance(arrow_type, pa.BaseExtensionType):
        return arrow_type  # The JSON encoder writes bytes in Base64, and a UUID as text.
    return pa.string()


def iter_declared_types(
    arrow_type: pa.DataType, path: NamePath = ()
) -> Iterator[tuple[NamePath, DataType]]:
    """Yield the type of each scalar in `arrow_type`, with the field names that lead to it."""
    types = pa.types
    if types.is_struct(arrow_type):
        for field in arrow_type:
            yield from iter_declared_types(field.type, (*path, field.name))
    elif types.is_map(arrow_type):
        yield from iter_declared_types(arrow_type.item_type, path)
    elif types.is_nested(arrow_type) or types.is_dictionary(arrow_type):
        yield from iter_declared_types(arrow_type.value_type, path)
    else:
        yield path, _get_data_type(arrow_type)


def _get_data_type(arrow_type: pa.DataType) -> DataType:
    types = pa.types
    if types.is_decimal(arrow_type):
        return DataType("decimal", precision=arrow_type.precision, scale=arrow_type.scale)
    if types.is_uint64(arrow_type):
        return DataType("decimal", precision=20, scale=0)
    for is_type, data_type in (
        (types.is_integer, DataType("integer")),
        (types.is_floating, DataType("double")),
        (types.is_boolean, DataType("boolean")),
        (types.is_date, DataType("date")),
        (types.is_timestamp, DataType("datetime")),
        (types.is_time, DataType("time")),
    ):
        if is_type(arrow_type):
            return data_type
    return DataType()
