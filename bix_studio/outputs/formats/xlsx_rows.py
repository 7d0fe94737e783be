"""Formats rows as worksheet XML, a column at a time. A value that Excel would round is text."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter.utility import xl_col_to_name

from bix_studio.outputs.base import RecordBatch
from bix_studio.outputs.formats.xlsx_layout import DATE_FORMAT, DATETIME_FORMATS, MILLISECOND_FORMAT
from bix_studio.outputs.formats.xml import TEXT_ENTITIES, replace_entities
from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS
from bix_studio.plan.tables import Table
from bix_studio.rules.model import ValueType
from bix_studio.rules.value_types import NUMERIC_TYPES
from bix_studio.transform.arrow_strings import (
    STRING_TYPE,
    concat_columns,
    get_value_bytes,
    match_regex,
    to_string_array,
    to_string_scalar,
)
from bix_studio.transform.batch import StringArray

MIN_DATE = "1900-03"  # Excel's serial numbers are wrong before this month.
MAX_DATETIME = "3000"  # Exclusive. Later serial numbers can lose milliseconds.
UNIX_EPOCH_SERIAL = 25_569
MILLISECONDS_PER_DAY = 86_400_000
# The number format for each count of decimal places, and then those of dates.
NUMBER_FORMATS = (
    "0",
    *("0." + "0" * scale for scale in range(1, DOUBLE_EXACT_DIGITS + 1)),
    *DATETIME_FORMATS.values(),
    MILLISECOND_FORMAT,
)

_CONTROL_CHARACTERS = "\x00-\x08\x0b-\x1f\ufffe\uffff"
# Excel decodes _xHHHH_, so an underscore that would start such a sequence is encoded too.
_ENCODED_CHARACTER = re.compile(
    f"[{_CONTROL_CHARACTERS}]|_(?=x[0-9A-Fa-f]{{4}}[_{_CONTROL_CHARACTERS}])"
)
_MAY_NEED_ENCODING = r"[\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}]|_x[0-9A-Fa-f]{4}"
# The UTF-8 bytes that no match of that pattern starts with.
_PLAIN_BYTES = bytes({*b"\t\n", *range(32, 256)} - {*b"_\xef"})

type _Fragments = list[StringArray | str]  # To concatenate. A `str` is the same in every row.


class RowFormatter:
    """Builds `row` elements. `style_ids` has the workbook's style for each of `NUMBER_FORMATS`."""

    def __init__(self, style_ids: Sequence[int]) -> None:
        self._style_ids = to_string_array(list(map(str, style_ids)))

    def format_rows(self, table: Table, batch: RecordBatch, first_row_number: int) -> memoryview:
        """Return the UTF-8 XML of `batch`, which has the normalized text of each column."""
        row_numbers = pa.array(np.arange(len(batch)) + first_row_number).cast(STRING_TYPE)
        fragments: _Fragments = ['<row r="', row_numbers, '">']
        for index, (column, values) in enumerate(zip(table.columns, batch.columns, strict=True)):
            if values.null_count == len(values):
                continue
            suffix = self._format_cell_suffixes(values, column.data_type.type)
            cell = [f'<c r="{xl_col_to_name(index)}', row_numbers, *suffix]
            # Concatenation with a null value gives null, which omits the whole cell.
            fragments += [concat_columns(*cell)] if values.null_count else cell
        return get_value_bytes(concat_columns(*fragments, "</row>", null=""))

    def _format_cell_suffixes(self, values: StringArray, value_type: ValueType) -> _Fragments:
        """Return what follows the reference in each value's `c` element."""
        if value_type == "boolean":
            digits = pc.equal(values, "true").cast(pa.int8()).cast(STRING_TYPE)
            return ['" t="b"><v>', digits, "</v></c>"]
        if value_type in NUMERIC_TYPES:
            numbers, format_indices = _convert_numbers(values)
        elif value_type == "date":
            numbers, format_indices = _convert_dates(values)
        elif value_type == "datetime":
            numbers, format_indices = _convert_distinct_datetimes(values)
        else:
            return _format_text_suffixes(values)
        suffixes = ['" s="', self._style_ids.take(format_indices), '"><v>', numbers, "</v></c>"]
        if numbers.null_count == values.null_count:
            return suffixes
        text_suffixes = _format_text_suffixes(values)
        return [pc.coalesce(concat_columns(*suffixes), concat_columns(*text_suffixes))]


def _convert_numbers(values: StringArray) -> tuple[StringArray, pa.Array]:
    """Return the numbers of which Excel displays every digit, or null, and their formats."""
    digits = pc.replace_substring(pc.replace_substring(values, ".", ""), "-", "")
    is_exact = pc.and_(
        pc.ascii_is_decimal(digits), pc.less_equal(pc.binary_length(digits), DOUBLE_EXACT_DIGITS)
    )
    numbers = pc.if_else(is_exact, values, to_string_scalar(None))
    point_indices = pc.find_substring(numbers, ".")
    scales = pc.subtract(pc.subtract(pc.binary_length(numbers), point_indices), 1)
    return numbers, pc.if_else(pc.less(point_indices, 0), 0, scales)


def _convert_dates(values: StringArray) -> tuple[StringArray, pa.Array]:
    """Return the serial numbers of the dates in Excel's range, or null, and their formats."""
    dates = pc.if_else(pc.greater_equal(values, MIN_DATE), values, to_string_scalar(None))
    serial_numbers = pc.add(dates.cast(pa.date32()).cast(pa.int32()), UNIX_EPOCH_SERIAL)
    format_indices = pa.repeat(NUMBER_FORMATS.index(DATE_FORMAT), len(values))
    return serial_numbers.cast(STRING_TYPE), format_indices


def _convert_distinct_datetimes(values: StringArray) -> tuple[StringArray, pa.Array]:
    """Convert each distinct value once, since every row of a run has the same extract time."""
    encoded = values.dictionary_encode()
    serial_numbers, format_indices = _convert_datetimes(encoded.dictionary)
    return serial_numbers.take(encoded.indices), format_indices.take(encoded.indices)


def _convert_datetimes(values: StringArray) -> tuple[StringArray, pa.Array]:
    """Return the serial numbers that keep a timestamp exactly, or null, and their formats."""
    is_in_range = pc.and_(pc.greater_equal(values, MIN_DATE), pc.less(values, MAX_DATETIME))
    has_milliseconds = pc.equal(pc.binary_length(values), len("2000-01-01T00:00:00.000Z"))
    timestamps = pc.if_else(pc.and_(is_in_range, has_milliseconds), values, to_string_scalar(None))
    milliseconds = timestamps.cast(pa.timestamp("ms", "UTC")).cast(pa.int64())
    milliseconds = pc.add(milliseconds, UNIX_EPOCH_SERIAL * MILLISECONDS_PER_DAY)
    serial_numbers = pc.divide(milliseconds.cast(pa.float64()), MILLISECONDS_PER_DAY)
    format_indices = pa.repeat(NUMBER_FORMATS.index(MILLISECOND_FORMAT), len(values))
    for suffix, pattern in reversed(DATETIME_FORMATS.items()):
        has_suffix = pc.ends_with(values, suffix)
        format_indices = pc.if_else(has_suffix, NUMBER_FORMATS.index(pattern), format_indices)
    return serial_numbers.cast(STRING_TYPE), format_indices


def _format_text_suffixes(values: StringArray) -> _Fragments:
    may_need_encoding = bytes(get_value_bytes(values)).translate(None, _PLAIN_BYTES)
    if may_need_encoding and (row_mask := match_regex(values, _MAY_NEED_ENCODING)).any():
        encoded_texts = [
            _ENCODED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
            for text in values.filter(row_mask).to_pylist()
        ]
        values = pc.replace_with_mask(values, pa.array(row_mask), to_string_array(encoded_texts))
    prefix = '" t="inlineStr"><is><t xml:space="preserve">'
    return [prefix, replace_entities(values, TEXT_ENTITIES), "</t></is></c>"]
