"""Vectorized operations on Arrow string arrays, used for hashing and the text output formats."""

from collections.abc import Sequence
from itertools import count, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bix_studio.transform.batch import Indices, Mask, StringArray
from bix_studio.transform.kernels.arrow_buffers import (
    allocate_string_buffers,
    get_string_buffers,
    truncate_arrays,
    wrap_string_buffers,
)
from bix_studio.transform.kernels.delimited_text import (
    QUOTE_IF_NEEDED,
    QUOTE_NEVER,
    FieldLayout,
    Punctuation,
    write_lines,
)

STRING_TYPE = pa.string()


def to_string_array(values: Sequence[str | None]) -> StringArray:
    """Convert Python strings to an Arrow string array."""
    return pa.array(values, STRING_TYPE)


def to_string_scalar(text: str | None) -> pa.StringScalar:
    """Convert a Python string, or None, to an Arrow string scalar."""
    return pa.scalar(text, STRING_TYPE)


def to_mask(booleans: pa.BooleanArray) -> Mask:
    """Convert an Arrow boolean array to a NumPy mask, with null as false."""
    if booleans.null_count:
        booleans = booleans.fill_null(False)
    mask: Mask = booleans.to_numpy(zero_copy_only=False)
    return mask


def replace_rows(values: StringArray, rows: Indices, replacements: StringArray) -> StringArray:
    """Return `values` with `replacements` in the increasing `rows`."""
    mask = np.zeros(len(values), bool)
    mask[rows] = True
    return pc.replace_with_mask(values, pa.array(mask), replacements)


def match_regex(values: StringArray, pattern: str) -> Mask:
    """Return the mask of the values in which the RE2 `pattern` is found."""
    return to_mask(pc.match_substring_regex(values, pattern))


def all_match_regex(values: StringArray, pattern: str) -> bool:
    """Return whether every value fully matches `pattern`, which must not match a line feed.

    One search of the joined values takes half the time of one search per value. No value is null.
    """
    if find_bytes(values, b"\n") is not None:
        return False
    lines = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "\n")
    return bool(match_regex(lines, f"^(?:{pattern})(?:\n(?:{pattern}))*$")[0])


def get_offsets(values: StringArray) -> NDArray[np.int32]:
    """Return the `len(values) + 1` byte offsets into the array's data buffer, without copying."""
    return get_string_buffers(values).offsets


def get_value_bytes(values: StringArray) -> memoryview:
    """Return the concatenated UTF-8 bytes of all values, without copying."""
    if not len(values):
        return memoryview(b"")
    offsets = get_offsets(values)
    return memoryview(values.buffers()[2] or b"")[offsets[0] : offsets[-1]]


def find_bytes(values: StringArray, characters: bytes) -> Mask | None:
    """Return the mask of the values that contain any of `characters`; None if no byte matches."""
    data = bytes(get_value_bytes(values))
    present_codes = [code for code in characters if code in data]
    if not present_codes:
        return None
    codes = np.frombuffer(data, np.uint8)
    offsets = get_offsets(values)
    mask = np.zeros(len(values), bool)
    for code in present_codes:
        positions = np.flatnonzero(codes == code) + offsets[0]
        mask[np.searchsorted(offsets, positions, "right") - 1] = True
    if values.null_count:
        mask &= to_mask(values.is_valid())
    return mask


def concat_columns(*parts: StringArray | str, null: str | None = None) -> StringArray:
    """Concatenate arrays and constant strings row by row.

    A null value makes its row null, unless `null` is the text to use in its place.
    """
    if null is not None:
        return join_csv_lines(_merge_constants(parts), delimiter="", null=null, end="")
    arguments = [to_string_scalar(part) if isinstance(part, str) else part for part in parts]
    separator = to_string_scalar("")
    return pc.binary_join_element_wise(*arguments, separator)


def join_columns(parts: Sequence[StringArray], separator: str) -> StringArray:
    """Join arrays row by row with `separator`. A null value makes its row null."""
    return pc.binary_join_element_wise(*parts, to_string_scalar(separator))


def concat_by_parent(
    values: StringArray, parent_indices: Indices, parent_count: int
) -> StringArray:
    """Concatenate each parent's values. `parent_indices` must be sorted, and no value null."""
    boundaries = np.searchsorted(parent_indices, np.arange(parent_count + 1))
    data, offsets = get_string_buffers(values)
    buffers = [None, pa.py_buffer(offsets[boundaries]), pa.py_buffer(data)]
    return pa.Array.from_buffers(STRING_TYPE, parent_count, buffers)


def quote_csv_fields(values: StringArray) -> StringArray:
    """Quote empty text, and the values that RFC 4180 requires to be quoted."""
    fields = join_csv_lines([values], end="", quoting=[QUOTE_IF_NEEDED])
    if values.null_count:
        return pc.if_else(values.is_valid(), fields, to_string_scalar(None))
    return fields


def join_csv_lines(
    fields: Sequence[StringArray | str],
    delimiter: str = ",",
    null: str = "",
    end: str = "\n",
    quoting: Sequence[int] | None = None,
) -> StringArray:
    """Return one line per row of `fields`, of which a `str` is the same in every row.

    `quoting` has QUOTE_NEVER, QUOTE_IF_NEEDED or QUOTE_ALWAYS for each field; the default is never.
    """
    constants = [field for field in fields if isinstance(field, str)]
    columns = [field for field in fields if not isinstance(field, str)]
    row_count = len(columns[0])
    cells = pa.concat_arrays([to_string_array(constants), *columns])
    next_constant = count()
    next_column = count(len(constants), row_count)
    layout = FieldLayout(
        starts=np.array(
            [next(next_constant if isinstance(field, str) else next_column) for field in fields]
        ),
        steps=np.array([not isinstance(field, str) for field in fields], np.int64),
        quoting=np.array(quoting or [QUOTE_NEVER] * len(fields)),
    )
    punctuation = Punctuation(
        *(np.frombuffer(text.encode(), np.uint8) for text in (delimiter, end, null))
    )
    buffers = get_string_buffers(cells)
    constant_bytes = int(buffers.offsets[len(constants)])
    value_bytes = int(buffers.offsets[-1]) + constant_bytes * row_count
    if quoting:  # Each byte could be a quote, and each field could need two more.
        value_bytes = 2 * (value_bytes + len(fields) * row_count)
    line_bytes = len(fields) * len(punctuation.delimiter) + len(punctuation.terminator)
    null_bytes = cells.null_count * len(punctuation.null_marker)
    lines = allocate_string_buffers(row_count, value_bytes + line_bytes * row_count + null_bytes)
    validity = np.frombuffer(cells.buffers()[0] if cells.null_count else b"", np.uint8)
    truncate_arrays(write_lines(buffers, validity, layout, punctuation, lines), lines.data)
    return wrap_string_buffers(lines)


def _merge_constants(parts: Sequence[StringArray | str]) -> list[StringArray | str]:
    """Join each run of consecutive constant strings into one."""
    merged_parts: list[StringArray | str] = []
    for is_constant, group in groupby(parts, lambda part: isinstance(part, str)):
        if is_constant:
            merged_parts.append("".join(group))
        else:
            merged_parts.extend(group)
    return merged_parts
