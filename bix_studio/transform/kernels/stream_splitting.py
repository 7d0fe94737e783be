"""Kernels that find where the documents of a stream end. They validate nothing."""

from typing import NamedTuple

from bix_studio.transform.kernels.declarations import (
    BLOCK_SIZE,
    Bytes,
    Flags,
    Int32s,
    Int64s,
    inline,
    kernel,
)
from bix_studio.transform.kernels.intrinsics import (
    count_trailing_zeros,
    load_block,
    load_byte,
    match_byte,
    repeat_byte,
    to_bit_mask,
)
from bix_studio.transform.kernels.json_tokens import (
    BACKSLASH,
    CARRIAGE_RETURN,
    CLOSE_BRACE,
    LINE_FEED,
    OPEN_BRACE,
    QUOTE,
    SPACE,
    TAB,
)

DEPTH, IN_STRING, IS_ESCAPED = range(3)  # The elements of the state of `index_structure`.
_SQUARE_TO_CURLY = 0x20  # The bit in which the two kinds of bracket differ.


class StructureIndex(NamedTuple):
    """The output of `index_structure`."""

    quote_masks: Int64s  # For each BLOCK_SIZE bytes, a bit for each unescaped quote.
    bracket_positions: Int32s
    bracket_depths: Int32s  # After each bracket.


@inline
def _find_line_end(text: Bytes, index: int) -> int:
    while index < len(text):
        mask = to_bit_mask(match_byte(load_block(text, index), LINE_FEED))
        if mask:
            return index + count_trailing_zeros(mask) + 1
        index += BLOCK_SIZE
    return len(text)


@kernel
def split_lines(text: Bytes, start: int, offsets: Int32s, is_blank: Flags) -> int:
    """Write the offsets of up to `len(is_blank)` lines from `start`, and return their number."""
    line_count = 0
    offsets[0] = start
    while start < len(text) and line_count < len(is_blank):
        end = _find_line_end(text, start)
        while start < end and (text[start] == SPACE or TAB <= text[start] <= CARRIAGE_RETURN):
            start += 1
        is_blank[line_count] = start == end
        line_count += 1
        offsets[line_count] = end
        start = end
    return line_count


@inline
def _mark_escaped_bytes(backslashes: int, is_first_escaped: int) -> int:
    """Return a mask of the bytes after an escaping backslash, including the next block's first."""
    escaped = is_first_escaped
    while backslashes:
        backslash = backslashes & -backslashes
        escaped |= (backslash & ~escaped) << 1
        backslashes ^= backslash
    return escaped


@inline
def _compute_prefix_parity(mask: int) -> int:
    """Return a mask whose bit i is set if an odd number of bits 0 to i are set in `mask`."""
    mask ^= mask << 1
    mask ^= mask << 2
    mask ^= mask << 4
    mask ^= mask << 8
    return mask ^ mask << 16


@kernel
def index_structure(text: Bytes, max_depth: int, state: Int64s, index: StructureIndex) -> int:
    """Index the quotes, and the brackets outside strings down to `max_depth`; count the latter.

    `state` carries over from one part of the stream to the next.
    """
    depth = state[DEPTH]
    in_string = state[IN_STRING]
    is_escaped = state[IS_ESCAPED]
    bracket_count = 0
    for start in range(0, len(text), BLOCK_SIZE):
        block = load_block(text, start)
        escaped = _mark_escaped_bytes(to_bit_mask(match_byte(block, BACKSLASH)), is_escaped)
        is_escaped = escaped >> min(BLOCK_SIZE, len(text) - start) & 1
        quotes = to_bit_mask(match_byte(block, QUOTE)) & ~escaped
        index.quote_masks[start // BLOCK_SIZE] = quotes
        strings = _compute_prefix_parity(quotes) ^ -in_string
        in_string = strings >> BLOCK_SIZE - 1 & 1
        folded = block | repeat_byte(_SQUARE_TO_CURLY)
        brackets = to_bit_mask(match_byte(folded, OPEN_BRACE) | match_byte(folded, CLOSE_BRACE))
        brackets &= ~strings
        while brackets:
            position = start + count_trailing_zeros(brackets)
            depth += 1 if load_byte(text, position) | _SQUARE_TO_CURLY == OPEN_BRACE else -1
            if depth <= max_depth:
                index.bracket_positions[bracket_count] = position
                index.bracket_depths[bracket_count] = depth
                bracket_count += 1
            brackets &= brackets - 1
    state[DEPTH] = depth
    state[IN_STRING] = in_string
    state[IS_ESCAPED] = is_escaped
    return bracket_count
