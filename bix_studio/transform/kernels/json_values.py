"""Kernels that copy the values of tokens into the buffers of an Arrow string array."""

from bix_studio.transform.kernels.byte_ranges import copy_bytes
from bix_studio.transform.kernels.declarations import (
    Bytes,
    Int64s,
    StringBuffers,
    inline,
    kernel,
    subroutine,
)
from bix_studio.transform.kernels.intrinsics import load_byte
from bix_studio.transform.kernels.json_strings import unescape_string
from bix_studio.transform.kernels.json_tokens import (
    BACKSLASH,
    ESCAPED_STRING,
    NULL,
    OBJECT,
    QUOTE,
    TapeBuffers,
    get_end,
    get_kind,
    get_size,
    get_start,
    is_whitespace,
    prefetch_text,
)


@subroutine
def _copy_minified(text: Bytes, span: int, output: Bytes, position: int) -> int:
    """Copy the JSON text of the token `span` without the whitespace between its tokens."""
    in_string = False
    is_escaped = False
    for index in range(get_start(span), get_end(span)):
        byte = load_byte(text, index)
        if in_string or not is_whitespace(byte):
            output[position] = byte
            position += 1
        in_string ^= (byte == QUOTE) & (not is_escaped)
        is_escaped = (byte == BACKSLASH) & (not is_escaped)
    return position


@inline
def measure_value(tape: TapeBuffers, token: int) -> int:
    """Return an upper bound of the bytes that `copy_value` writes."""
    return int(get_size(tape.tokens[get_end(token)] if get_kind(token) >= OBJECT else token))


@inline
def copy_value(tape: TapeBuffers, token: int, output: Bytes, position: int) -> int:
    """Write the text of `token` at `position`, and return the position after it.

    A literal keeps its spelling, and an object or array becomes minified JSON.
    """
    if get_kind(token) < ESCAPED_STRING:
        return copy_bytes(tape.data, get_start(token), get_size(token), output, position)
    if get_kind(token) == ESCAPED_STRING:
        return unescape_string(tape.data, get_start(token), output, position)
    return _copy_minified(tape.data, tape.tokens[get_end(token)], output, position)


@kernel
def measure_values(tape: TapeBuffers, values: Int64s) -> int:
    """Return an upper bound of the bytes that `copy_values` writes."""
    size = 0
    for row in range(len(values)):
        size += measure_value(tape, values[row])
    return size


@kernel
def copy_values(tape: TapeBuffers, values: Int64s, output: StringBuffers, validity: Bytes) -> int:
    """Write the text of each token to `output` and its bit to `validity`; return the null count."""
    position = 0
    null_count = 0
    bits = 0
    output.offsets[0] = 0
    for row in range(len(values)):
        prefetch_text(tape.data, values, row)
        is_null = get_kind(values[row]) <= NULL
        if not is_null:
            position = copy_value(tape, values[row], output.data, position)
        output.offsets[row + 1] = position
        null_count += is_null
        bits = (bits if row & 7 else 0) | (not is_null) << (row & 7)
        validity[row >> 3] = bits
    return null_count
