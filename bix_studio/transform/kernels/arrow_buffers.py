"""Passes Arrow string arrays to and from kernels without copying them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bix_studio.transform.kernels.declarations import BLOCK_SIZE, Bytes, StringBuffers

MAX_ARRAY_BYTES = 2**31 - 1  # Arrow's string offsets are int32.

type ArrowStrings = Any  # A pyarrow string or binary array; pyarrow ships no types.


def get_string_buffers(values: ArrowStrings) -> StringBuffers:
    """Return views of the data and the offsets of `values`."""
    if not len(values):
        return StringBuffers(np.empty(0, np.uint8), np.zeros(1, np.int32))
    _, offsets, data = values.buffers()
    return StringBuffers(
        np.frombuffer(data or b"", np.uint8),
        np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset),
    )


def allocate_string_buffers(row_count: int, byte_count: int) -> StringBuffers:
    """Return uninitialized buffers for `row_count` values of at most `byte_count` bytes in all."""
    if byte_count > MAX_ARRAY_BYTES:
        raise MemoryError(f"{byte_count:,} bytes of text exceed the limit of one Arrow array.")
    return StringBuffers(
        np.empty(byte_count + BLOCK_SIZE, np.uint8), np.empty(row_count + 1, np.int32)
    )


def truncate_arrays(length: int, *arrays: NDArray[Any]) -> None:
    """Free the memory of `arrays` beyond `length` without copying. They must have no views."""
    for array in arrays:
        array.resize(min(length, len(array)), refcheck=False)


def wrap_string_buffers(
    buffers: StringBuffers, validity: Bytes | None = None, null_count: int = 0
) -> ArrowStrings:
    """Return the string array that a kernel wrote. `validity` is Arrow's bitmap of non-nulls."""
    arrow_buffers = [
        pa.py_buffer(validity) if null_count else None,
        pa.py_buffer(buffers.offsets),
        pa.py_buffer(buffers.data[: buffers.offsets[-1]]),
    ]
    return pa.Array.from_buffers(pa.string(), len(buffers.offsets) - 1, arrow_buffers, null_count)
