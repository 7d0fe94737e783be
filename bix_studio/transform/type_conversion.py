"""Vectorized type conversion.

`rules.value_types.normalize_value` defines each type. The fast paths here give the same results
for common formats without running Python code per value; all other values go to that function.
"""

from collections.abc import Callable
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.errors import ConversionError
from bix_studio.rules.value_types import TEXT_TYPES, DataType, normalize_value
from bix_studio.transform.arrow_strings import (
    concat_columns,
    match_regex,
    replace_rows,
    to_mask,
    to_string_array,
)
from bix_studio.transform.arrow_timestamps import format_iso_timestamps, to_utc
from bix_studio.transform.batch import Indices, StringArray
from bix_studio.transform.kernels import value_normalization
from bix_studio.transform.kernels.arrow_buffers import (
    allocate_string_buffers,
    get_string_buffers,
    wrap_string_buffers,
)

_KERNEL_TYPES = {
    "boolean": value_normalization.BOOLEAN,
    "integer": value_normalization.INTEGER,
    "decimal": value_normalization.DECIMAL,
    "double": value_normalization.DOUBLE,
    "date": value_normalization.DATE,
    "time": value_normalization.TIME,
    "datetime": value_normalization.DATETIME,
}
_NAIVE_TIMESTAMP = pa.timestamp("ns")
_END_OF_STRING = 99  # a slice position beyond the end of any timestamp
# Valid dates only. 29 February and years outside the range of nanosecond timestamps do not match.
_ISO_LOCAL_TIMESTAMP = (
    r"(1[7-9]|2[01])\d\d-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])"
    r"|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
)


class _FastPath(NamedTuple):
    pattern: str  # an RE2 pattern that must match the whole value
    rewrite: Callable[[StringArray], StringArray]


def convert_column(
    values: StringArray, data_type: DataType, zone: tzinfo
) -> tuple[StringArray, dict[int, str]]:
    """Normalize `values` to `data_type`. `zone` is the time zone of datetimes that have none.

    Returns the normalized array, with null where conversion failed, and the reasons by row.
    """
    is_text = data_type.type in TEXT_TYPES
    if (is_text and data_type.length is None) or values.null_count == len(values):
        return values, {}
    if is_text:
        result = values
        pending_rows = np.flatnonzero(to_mask(pc.greater(pc.utf8_length(values), data_type.length)))
    else:
        result, pending_rows = _convert_with_kernel(values, data_type, zone)
    if data_type.type == "datetime":
        for pattern, rewrite in _build_datetime_paths(zone):
            if not len(pending_rows):
                break
            matches = match_regex(values.take(pending_rows), f"^(?:{pattern})$")
            if matches.any():
                matched_rows = pending_rows[matches]
                result = replace_rows(result, matched_rows, rewrite(values.take(matched_rows)))
                pending_rows = pending_rows[~matches]
    if not len(pending_rows):
        return result, {}
    normalized, reasons = _normalize_rows(values, pending_rows, data_type, zone)
    return replace_rows(result, pending_rows, normalized), reasons


def _convert_with_kernel(
    values: StringArray, data_type: DataType, zone: tzinfo
) -> tuple[StringArray, Indices]:
    """Return the values that the kernel recognizes, and the rows that it leaves as null."""
    scale = 0 if data_type.type == "integer" else data_type.scale
    buffers = get_string_buffers(values)
    byte_count = int(buffers.offsets[-1] - buffers.offsets[0])
    byte_count += len(values) * (value_normalization.MAX_GROWTH + (scale or 0))
    output = allocate_string_buffers(len(values), byte_count)
    statuses = np.empty(len(values), np.uint8)
    unconverted_count = value_normalization.normalize_values(
        buffers,
        _KERNEL_TYPES[data_type.type],
        value_normalization.NO_LIMIT if data_type.precision is None else data_type.precision,
        value_normalization.NO_LIMIT if scale is None else scale,
        zone == UTC,
        output,
        statuses,
    )
    if not unconverted_count and not values.null_count:
        return wrap_string_buffers(output), np.zeros(0, np.int64)
    if values.null_count:
        statuses[to_mask(values.is_null())] = value_normalization.EMPTY
    is_converted = statuses == value_normalization.CONVERTED
    validity = np.packbits(is_converted, bitorder="little")
    result = wrap_string_buffers(output, validity, int(np.count_nonzero(~is_converted)))
    return result, np.flatnonzero(statuses == value_normalization.LEFT_OVER)


def _normalize_rows(
    values: StringArray, rows: Indices, data_type: DataType, zone: tzinfo
) -> tuple[StringArray, dict[int, str]]:
    """The slow path: call `normalize_value` once for each distinct value in `rows`."""
    normalized_by_text: dict[str, str | None] = {}
    reasons_by_text: dict[str, str] = {}
    texts = values.take(rows).to_pylist()
    for text in set(texts):
        try:
            normalized_by_text[text] = normalize_value(text, data_type, zone)
        except ConversionError as error:
            reasons_by_text[text] = str(error)
    reasons_by_row = {
        row: reasons_by_text[text]
        for row, text in zip(rows.tolist(), texts, strict=True)
        if text in reasons_by_text
    }
    return to_string_array(list(map(normalized_by_text.get, texts))), reasons_by_row


def _build_datetime_paths(zone: tzinfo) -> list[_FastPath]:
    """Return Arrow conversions for the common datetimes that are not written in UTC."""

    def convert_local_times(values: StringArray) -> StringArray:
        return _format_timestamps(to_utc(values.cast(_NAIVE_TIMESTAMP), zone))

    def convert_offset_times(values: StringArray) -> StringArray:
        return _format_timestamps(values.cast(pa.timestamp("ns", "UTC")))

    def convert_epoch_milliseconds(values: StringArray) -> StringArray:
        return _format_timestamps(values.cast(pa.int64()).cast(pa.timestamp("ms")))

    return [
        _FastPath(_ISO_LOCAL_TIMESTAMP, convert_local_times),
        _FastPath(rf"{_ISO_LOCAL_TIMESTAMP}(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)", convert_offset_times),
        # Twelve digits that start with 19 or 20 may be a date and time.
        _FastPath(r"[1-8]\d{12}|(1[0-8]|2[1-9]|[3-8]\d)\d{10}", convert_epoch_milliseconds),
    ]


def _format_timestamps(timestamps: pa.TimestampArray) -> StringArray:
    """The vectorized `format_timestamp`: 3, 6 or 9 fractional digits, as few as are exact."""
    values = format_iso_timestamps(timestamps.cast(_NAIVE_TIMESTAMP))
    for _ in range(2):
        truncated = pc.binary_replace_slice(values, -3, _END_OF_STRING, "")
        values = pc.if_else(pc.ends_with(values, "000"), truncated, values)
    return concat_columns(values, "Z")
