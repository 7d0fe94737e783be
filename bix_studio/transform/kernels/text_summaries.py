"""A kernel that measures columns of text, for discovery."""

from bix_studio.transform.kernels.byte_ranges import is_blank
from bix_studio.transform.kernels.declarations import (
    Bytes,
    Flags,
    Int64s,
    StringBuffers,
    inline,
    kernel,
)
from bix_studio.transform.kernels.intrinsics import load_byte

SCALAR_COUNT, TEXT_COUNT, BLANK_COUNT, MAX_LENGTH = range(4)
SUMMARY_SIZE = 4


@inline
def _count_characters(data: Bytes, start: int, end: int) -> int:
    character_count = 0
    for index in range(start, end):
        character_count += load_byte(data, index) & 0xC0 != 0x80
    return character_count


@kernel
def summarize_texts(
    texts: StringBuffers, is_valid: Flags, boundaries: Int64s, summaries: Int64s
) -> int:
    """Write SUMMARY_SIZE numbers to the zeroed `summaries` for each range between `boundaries`.

    They count the values that are not null, those that are also not empty, and those of them that
    are only whitespace. The last is the length of the longest, in characters.
    """
    for column in range(len(boundaries) - 1):
        summary = summaries[column * SUMMARY_SIZE : (column + 1) * SUMMARY_SIZE]
        for row in range(boundaries[column], boundaries[column + 1]):
            start = texts.offsets[row]
            end = texts.offsets[row + 1]
            summary[SCALAR_COUNT] += is_valid[row]
            if is_valid[row] and end > start:
                summary[TEXT_COUNT] += 1
                summary[BLANK_COUNT] += is_blank(texts.data, start, end)
                if end - start > summary[MAX_LENGTH]:
                    length = _count_characters(texts.data, start, end)
                    summary[MAX_LENGTH] = max(summary[MAX_LENGTH], length)
    return len(boundaries) - 1
