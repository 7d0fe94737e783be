"""Kernels that join columns into delimited lines, with the quoting of RFC 4180."""

from typing import NamedTuple

from bix_studio.transform.kernels.byte_ranges import are_bytes_equal, copy_bytes
from bix_studio.transform.kernels.declarations import (
    BLOCK_SIZE,
    Block,
    Bytes,
    Int64s,
    StringBuffers,
    inline,
    kernel,
)
from bix_studio.transform.kernels.intrinsics import (
    count_trailing_zeros,
    load_block,
    load_byte,
    match_byte,
    store_block,
    to_bit_mask,
)
from bix_studio.transform.kernels.json_tokens import CARRIAGE_RETURN, LINE_FEED, QUOTE

QUOTE_NEVER, QUOTE_IF_NEEDED, QUOTE_ALWAYS = range(3)


class FieldLayout(NamedTuple):
    """For each field, its value in row r is element `starts + r * steps` of the cells."""

    starts: Int64s
    steps: Int64s  # 1 for a column, 0 for a constant.
    quoting: Int64s


class Punctuation(NamedTuple):
    """The text around the values. The delimiter has at most BLOCK_SIZE bytes."""

    delimiter: Bytes
    terminator: Bytes
    null_marker: Bytes


@inline
def _match_special_bytes(block: Block, delimiter: int) -> int:
    line_breaks = match_byte(block, LINE_FEED) | match_byte(block, CARRIAGE_RETURN)
    return to_bit_mask(line_breaks | match_byte(block, QUOTE) | match_byte(block, delimiter))


@inline
def _copy_plain_field(
    data: Bytes, start: int, size: int, delimiter: int, output: Bytes, position: int
) -> bool:
    """Copy a field as it is, and return whether it has no byte that needs quotes."""
    offset = 0
    while True:
        block = load_block(data, start + offset)
        store_block(output, position + offset, block)
        plain_count = count_trailing_zeros(_match_special_bytes(block, delimiter) | 1 << BLOCK_SIZE)
        if offset + plain_count >= size or plain_count < BLOCK_SIZE:
            return offset + plain_count >= size
        offset += BLOCK_SIZE


@inline
def _write_quoted_field(data: Bytes, start: int, end: int, output: Bytes, position: int) -> int:
    output[position] = QUOTE
    position += 1
    while start < end:
        block = load_block(data, start)
        store_block(output, position, block)
        quote_offset = count_trailing_zeros(to_bit_mask(match_byte(block, QUOTE)))
        size = min(quote_offset + 1, BLOCK_SIZE, end - start)
        start += size
        position += size
        if quote_offset < size:
            output[position] = QUOTE
            position += 1
    output[position] = QUOTE
    return position + 1


@inline
def _write_field(
    cells: StringBuffers,
    cell: int,
    quoting: int,
    delimiter: int,
    null_marker: Bytes,
    output: Bytes,
    position: int,
) -> int:
    data, offsets = cells
    start = int(offsets[cell])
    size = int(offsets[cell + 1]) - start
    if quoting == QUOTE_NEVER:
        return copy_bytes(data, start, size, output, position)
    if (
        quoting == QUOTE_IF_NEEDED
        and size
        and _copy_plain_field(data, start, size, delimiter, output, position)
        and not (size == len(null_marker) and are_bytes_equal(data, start, null_marker, 0, size))
    ):
        return position + size
    return _write_quoted_field(data, start, start + size, output, position)


@kernel
def write_lines(
    cells: StringBuffers,
    validity: Bytes,
    layout: FieldLayout,
    punctuation: Punctuation,
    lines: StringBuffers,
) -> int:
    """Write each row's fields to `lines`. `validity` is the cells' bitmap; empty if none is null.

    Empty text, and text that equals the null marker, need quotes. So does text with the first byte
    of the delimiter, which for a delimiter outside ASCII quotes more values than necessary.
    """
    output = lines.data
    null_marker = punctuation.null_marker
    delimiter_block = load_block(punctuation.delimiter, 0)
    delimiter = load_byte(punctuation.delimiter, 0)
    position = 0
    lines.offsets[0] = 0
    for row in range(len(lines.offsets) - 1):
        for field in range(len(layout.starts)):
            cell = layout.starts[field] + row * layout.steps[field]
            if len(validity) and not validity[cell >> 3] >> (cell & 7) & 1:
                if len(null_marker):
                    position = copy_bytes(null_marker, 0, len(null_marker), output, position)
            else:
                quoting = layout.quoting[field]
                position = _write_field(
                    cells, cell, quoting, delimiter, null_marker, output, position
                )
            store_block(output, position, delimiter_block)
            position += len(punctuation.delimiter)
        position -= len(punctuation.delimiter)
        terminator = punctuation.terminator
        position = copy_bytes(terminator, 0, len(terminator), output, position)
        lines.offsets[row + 1] = position
    return position
