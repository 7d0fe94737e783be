"""Encodes rows in COPY's binary format, which takes the server an eighth less time than CSV.

A row is its field count and then its fields. A field is its size in bytes, or -1 for null, and then
its value. All numbers are big-endian.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bix_studio.transform.arrow_strings import STRING_TYPE, concat_columns
from bix_studio.transform.batch import StringArray

FILE_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)  # The signature, no flags and no extension.
FILE_TRAILER = b"\xff\xff"
_EPOCH_DAYS = 10_957  # From 1970 to 2000, where the server counts from.
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400 * 10**6
_NUMERIC_GROUP_DIGITS = 4  # A NUMERIC is stored in base 10,000.
_NUMERIC_GROUP_COUNT = 5
_MAX_NUMERIC_DIGITS = 16  # With up to three zeros that fill the last group, they fit 64 bits.
_NUMERIC_NEGATIVE = 0x4000


def encode_binary_rows(
    type_names: Sequence[str], columns: Sequence[StringArray]
) -> pa.BinaryArray | None:
    """Encode each row of `columns`, which have canonical text for the SQL types `type_names`.

    Returns None if a type or a value is not supported, so that the server must parse the text.
    """
    if not set(type_names) <= _ENCODERS.keys():
        return None
    parts = [_to_byte_strings(np.full(len(columns[0]), len(columns), ">i2"))]
    for type_name, texts in zip(type_names, columns, strict=True):
        try:
            values = _ENCODERS[type_name](texts)
        except pa.ArrowInvalid:
            return None
        sizes = pc.binary_length(values).fill_null(-1).to_numpy().astype(">i4")
        parts += [_to_byte_strings(sizes), values]
    return concat_columns(*parts, null="").view(pa.binary())


def _to_byte_strings(rows: NDArray[np.generic], texts: StringArray | None = None) -> StringArray:
    """Return the bytes of each item of `rows`, or null where `texts` is null.

    They are not UTF-8, but have the string type that `concat_columns` takes.
    """
    row_size = rows.strides[0]
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * row_size
    validity = texts.is_valid().buffers()[1] if texts is not None and texts.null_count else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(rows)]
    return pa.Array.from_buffers(STRING_TYPE, len(rows), buffers)


def _encode_integers(arrow_type: pa.DataType, epoch: int, texts: StringArray) -> StringArray:
    """Encode the values of a type that is stored as an integer, counted from `epoch`."""
    size = arrow_type.byte_width
    numbers = texts.cast(arrow_type).view(f"int{8 * size}").fill_null(0).to_numpy()
    return _to_byte_strings((numbers - epoch).astype(f">i{size}"), texts)


def _encode_booleans(texts: StringArray) -> StringArray:
    numbers = texts.cast(pa.bool_()).cast(pa.int8()).fill_null(0).to_numpy()
    return _to_byte_strings(numbers, texts)


def _encode_numerics(texts: StringArray) -> StringArray:
    """Encode a fixed number of digit groups. The server drops the leading and trailing zeros."""
    decimals = texts.fill_null("0")
    numbers = pc.replace_substring(decimals, ".", "").cast(pa.int64()).to_numpy()
    limit = 10**_MAX_NUMERIC_DIGITS
    if ((numbers <= -limit) | (numbers >= limit)).any():
        raise pa.ArrowInvalid(f"A decimal has over {_MAX_NUMERIC_DIGITS} digits.")
    point_indices = pc.find_substring(decimals, ".").to_numpy()
    lengths = pc.binary_length(decimals).to_numpy()
    scales = np.where(point_indices < 0, 0, lengths - point_indices - 1)
    padding = -scales % _NUMERIC_GROUP_DIGITS
    remaining = np.abs(numbers).astype(np.uint64) * 10 ** padding.astype(np.uint64)
    # The weight is the exponent of the first group.
    weights = _NUMERIC_GROUP_COUNT - 1 - (scales + padding) // _NUMERIC_GROUP_DIGITS
    signs = np.where(numbers < 0, _NUMERIC_NEGATIVE, 0)
    groups: list[NDArray[np.uint64]] = []
    for _ in range(_NUMERIC_GROUP_COUNT):
        remaining, group = np.divmod(remaining, 10**_NUMERIC_GROUP_DIGITS)
        groups.insert(0, group)
    words = [np.full(len(texts), _NUMERIC_GROUP_COUNT), weights, signs, scales, *groups]
    return _to_byte_strings(np.stack(words, axis=1, dtype=">i2", casting="unsafe"), texts)


_ENCODERS: dict[str, Callable[[StringArray], StringArray]] = {
    "TEXT": lambda texts: texts,
    "VARCHAR": lambda texts: texts,
    "SMALLINT": partial(_encode_integers, pa.int16(), 0),
    "INTEGER": partial(_encode_integers, pa.int32(), 0),
    "BIGINT": partial(_encode_integers, pa.int64(), 0),
    "DATE": partial(_encode_integers, pa.date32(), _EPOCH_DAYS),
    # Without a time zone too, since such a column holds UTC.
    "TIMESTAMP": partial(_encode_integers, pa.timestamp("us", "UTC"), _EPOCH_MICROSECONDS),
    "BOOLEAN": _encode_booleans,
    "NUMERIC": _encode_numerics,
}
