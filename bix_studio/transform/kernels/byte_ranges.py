"""Copying, comparing and validating ranges of bytes."""

import numpy as np

from bix_studio.transform.kernels.declarations import (
    BLOCK_SIZE,
    Block,
    Bytes,
    Flags,
    StringBuffers,
    inline,
    kernel,
    subroutine,
)
from bix_studio.transform.kernels.intrinsics import (
    count_trailing_zeros,
    load_block,
    load_byte,
    match_blocks,
    match_byte,
    match_range,
    store_block,
    to_bit_mask,
)

_IS_SPACE = np.array([chr(code_point).isspace() for code_point in range(0x3001)])  # All of them.


@inline
def copy_bytes(source: Bytes, start: int, size: int, output: Bytes, position: int) -> int:
    """Copy `size` bytes to `output[position]` and return the position after them.

    Up to BLOCK_SIZE following bytes of `output` are overwritten too.
    """
    if position + size > len(output):
        raise IndexError
    offset = 0
    while True:
        store_block(output, position + offset, load_block(source, start + offset))
        offset += BLOCK_SIZE
        if offset >= size:
            return position + size


@inline
def are_bytes_equal(
    left: Bytes, left_start: int, right: Bytes, right_start: int, size: int
) -> bool:
    """Return whether the two ranges of `size` bytes are equal."""
    offset = 0
    while True:
        left_block = load_block(left, left_start + offset)
        right_block = load_block(right, right_start + offset)
        equal_count = count_trailing_zeros(~to_bit_mask(match_blocks(left_block, right_block)))
        offset += equal_count
        if offset >= size or equal_count < BLOCK_SIZE:
            return offset >= size


@inline
def is_blank(data: Bytes, index: int, end: int) -> bool:
    """Return whether the UTF-8 text from `index` to `end` has only whitespace."""
    while index < end:
        code_point = load_byte(data, index)
        size = 1 + (code_point >= 0xC0) + (code_point >= 0xE0) + (code_point >= 0xF0)
        code_point &= 0x7F >> size if size > 1 else 0x7F
        for offset in range(1, size):
            code_point = code_point << 6 | load_byte(data, index + offset) & 0x3F
        if code_point >= len(_IS_SPACE) or not _IS_SPACE[code_point]:
            return False
        index += size
    return True


@inline
def _match_rare_leads(block: Block) -> Block:
    """Match the bytes that are invalid, limit the next byte's range, or start four bytes."""
    is_special = match_byte(block, 0xE0) | match_byte(block, 0xED)
    return is_special | match_range(block, 0xC0, 0xC1) | match_range(block, 0xF0, 0xFF)


@inline
def _mask_invalid_pairs(block: Block, following: Block) -> int:
    """Return a bit for each byte that the `following` one cannot follow (Unicode table 3-7)."""
    is_overlong = (
        match_range(block, 0xC0, 0xC1)
        | match_byte(block, 0xE0) & match_range(following, 0x80, 0x9F)
        | match_byte(block, 0xF0) & match_range(following, 0x80, 0x8F)
    )
    is_surrogate = match_byte(block, 0xED) & match_range(following, 0xA0, 0xFF)
    is_too_large = (
        match_range(block, 0xF5, 0xFF)
        | match_byte(block, 0xF4) & match_range(following, 0x90, 0xFF)
    )  # fmt: skip
    return to_bit_mask(is_overlong | is_surrogate | is_too_large)


@subroutine
def is_valid_utf8(text: Bytes) -> bool:
    """Return whether `text` is well-formed UTF-8."""
    start = 0
    while start < len(text) and not to_bit_mask(load_block(text, start)):  # Skip ASCII.
        start += BLOCK_SIZE
    errors = 0
    expected = 0  # A bit for each byte that must continue a sequence.
    for index in range(start, len(text), BLOCK_SIZE):
        block = load_block(text, index)
        leads = to_bit_mask(match_range(block, 0xC0, 0xFF))
        expected |= leads << 1 | to_bit_mask(match_range(block, 0xE0, 0xFF)) << 2
        if to_bit_mask(_match_rare_leads(block)):
            expected |= to_bit_mask(match_range(block, 0xF0, 0xFF)) << 3
            errors |= _mask_invalid_pairs(block, load_block(text, index + 1))
        errors |= expected ^ to_bit_mask(block) ^ leads
        expected >>= BLOCK_SIZE
    return not (errors & 2**BLOCK_SIZE - 1 | expected)


@kernel
def mark_invalid_utf8(values: StringBuffers, is_invalid: Flags) -> int:
    """Set `is_invalid` for each of `values`, and return how many are not UTF-8."""
    invalid_count = 0
    for row in range(len(is_invalid)):
        is_invalid[row] = not is_valid_utf8(
            values.data[values.offsets[row] : values.offsets[row + 1]]
        )
        invalid_count += is_invalid[row]
    return invalid_count
