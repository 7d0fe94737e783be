"""Kernels that go from objects and arrays on a tape to their members and elements."""

from bix_studio.transform.kernels.declarations import Int64s, inline, kernel
from bix_studio.transform.kernels.json_tokens import (
    ARRAY,
    OBJECT,
    get_end,
    get_kind,
    get_start,
    skip_value,
)


@inline
def get_child_count(tokens: Int64s, container: int) -> int:
    """Return the number of members or elements of `container`."""
    index = get_start(container)
    child_count = 0
    while index < get_end(container):
        index += get_kind(container) == OBJECT
        index = skip_value(tokens[index], index)
        child_count += 1
    return child_count


@kernel
def list_children(
    tokens: Int64s, containers: Int64s, lengths: Int64s, names: Int64s, values: Int64s
) -> int:
    """Write the children of `containers` and the number that each has, and return their total.

    Arrays leave `names` unused.
    """
    child = 0
    for row in range(len(containers)):
        container = containers[row]
        first_child = child
        index = get_start(container)
        while index < get_end(container):
            if get_kind(container) != ARRAY:
                names[child] = tokens[index]
                index += 1
            values[child] = tokens[index]
            index = skip_value(tokens[index], index)
            child += 1
        lengths[row] = child - first_child
    return child
