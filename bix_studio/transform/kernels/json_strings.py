"""Finding the end of a JSON string, and decoding its escape sequences."""

import numpy as np

from bix_studio.transform.kernels.byte_ranges import copy_bytes
from bix_studio.transform.kernels.declarations import BLOCK_SIZE, Bytes, Int64s, inline, subroutine
from bix_studio.transform.kernels.intrinsics import (
    count_trailing_zeros,
    load_block,
    load_byte,
    match_byte,
    match_range,
    to_bit_mask,
)
from bix_studio.transform.kernels.json_tokens import BACKSLASH, QUOTE

INVALID_CODE_POINT = -1
_BLOCK_BITS = BLOCK_SIZE.bit_length() - 1
_LETTER_U = ord("u")
_SHORT_ESCAPES = np.full(256, INVALID_CODE_POINT, np.int64)
_SHORT_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(256, INVALID_CODE_POINT, np.int64)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inline
def _mask_special_bytes(text: Bytes, index: int) -> int:
    """Return a bit for each quote, backslash and control character in the block at `index`."""
    block = load_block(text, index)
    return to_bit_mask(
        match_byte(block, QUOTE) | match_byte(block, BACKSLASH) | match_range(block, 0, 0x1F)
    )


@inline
def mark_special_bytes(text: Bytes, start: int, marks: Int64s) -> int:
    """Write to the ring `marks`, for each block from `start`, its mask and that of the next block.

    Each string's scan must wait for the previous one, and reading a mask takes half as long as
    computing it. The length of `marks` is a power of 2.
    """
    first_block = start >> _BLOCK_BITS
    mask = _mask_special_bytes(text, first_block << _BLOCK_BITS)
    for block in range(first_block, (len(text) >> _BLOCK_BITS) + 1):
        next_mask = _mask_special_bytes(text, block + 1 << _BLOCK_BITS)
        marks[block & len(marks) - 1] = mask | next_mask << BLOCK_SIZE
        mask = next_mask
    return start


@inline
def find_marked_byte(marks: Int64s, index: int) -> int:
    """Return the index of the next special byte, or the end of the text."""
    while True:
        mask = marks[index >> _BLOCK_BITS & len(marks) - 1] >> (index & BLOCK_SIZE - 1)
        if mask:
            return index + count_trailing_zeros(mask)
        index += BLOCK_SIZE


@inline
def _parse_code_unit(text: Bytes, index: int) -> int:
    """Return the value of the four hexadecimal digits at `index`; negative if they are not."""
    return int(
        _HEX_DIGITS[load_byte(text, index)] << 12
        | _HEX_DIGITS[load_byte(text, index + 1)] << 8
        | _HEX_DIGITS[load_byte(text, index + 2)] << 4
        | _HEX_DIGITS[load_byte(text, index + 3)]
    )


@inline
def parse_escape(text: Bytes, index: int) -> tuple[int, int]:
    """Return the code point of the escape sequence at `index`, and the index after it.

    A surrogate pair is one sequence. The code point is negative if the sequence is invalid.
    """
    letter = load_byte(text, index + 1)
    if letter != _LETTER_U:
        return _SHORT_ESCAPES[letter], index + 2
    high = _parse_code_unit(text, index + 2)
    if high < 0xD800 or high > 0xDFFF:
        return high, index + 6
    is_escape = load_byte(text, index + 6) == BACKSLASH and load_byte(text, index + 7) == _LETTER_U
    low = _parse_code_unit(text, index + 8)
    if high < 0xDC00 and is_escape and 0xDC00 <= low <= 0xDFFF:
        return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF), index + 12
    return INVALID_CODE_POINT, index + 6


@inline
def _write_utf8(code_point: int, output: Bytes, position: int) -> int:
    if code_point < 0x80:
        output[position] = code_point
        return position + 1
    continuation_count = 1 + (code_point >= 0x800) + (code_point >= 0x10000)
    for offset in range(continuation_count, 0, -1):
        output[position + offset] = 0x80 | code_point & 0x3F
        code_point >>= 6
    output[position] = 0xFF80 >> continuation_count & 0xFF | code_point
    return position + continuation_count + 1


@subroutine
def unescape_string(text: Bytes, index: int, output: Bytes, position: int) -> int:
    """Decode the valid string content at `index` into `output`; return the next position."""
    while True:
        mask = _mask_special_bytes(text, index)
        end = index + count_trailing_zeros(mask | 1 << BLOCK_SIZE)
        position = copy_bytes(text, index, end - index, output, position)
        if not mask:
            index = end
            continue
        if load_byte(text, end) != BACKSLASH:
            return position
        code_point, index = parse_escape(text, end)
        position = _write_utf8(code_point, output, position)
