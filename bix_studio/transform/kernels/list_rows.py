"""A kernel that numbers the rows of a list."""

from bix_studio.transform.kernels.declarations import Int64s, StringBuffers, kernel

_ZERO = ord("0")


@kernel
def number_rows(lengths: Int64s, parent_indices: Int64s, subscripts: StringBuffers) -> int:
    """Write each row's parent, and its position from 1 as text. Parent i has `lengths[i]` rows."""
    row = 0
    end = 0
    subscripts.offsets[0] = 0
    for parent in range(len(lengths)):
        digit_count = 1
        next_power = 10
        for position in range(1, lengths[parent] + 1):
            if position == next_power:
                digit_count += 1
                next_power *= 10
            end += digit_count
            remainder = position
            for index in range(1, digit_count + 1):
                subscripts.data[end - index] = _ZERO + remainder % 10
                remainder //= 10
            parent_indices[row] = parent
            row += 1
            subscripts.offsets[row] = end
    return row
