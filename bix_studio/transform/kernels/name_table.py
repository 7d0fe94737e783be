"""A hash table that numbers the member names on a tape."""

from typing import NamedTuple

import numpy as np

from bix_studio.transform.kernels.byte_ranges import are_bytes_equal, copy_bytes
from bix_studio.transform.kernels.declarations import (
    Bytes,
    Flags,
    Int32s,
    Int64s,
    StringBuffers,
    inline,
    kernel,
    subroutine,
)
from bix_studio.transform.kernels.intrinsics import get_first_word, load_block
from bix_studio.transform.kernels.json_strings import unescape_string
from bix_studio.transform.kernels.json_tokens import (
    ESCAPED_STRING,
    get_kind,
    get_size,
    get_start,
    prefetch_text,
)

NO_NAME = -1

_HASH_MULTIPLIER = -0x61C8864680B583EB  # 2**64 divided by the golden ratio.
_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(8)] + [-1], np.int64)


class NameTable(NamedTuple):
    """Names in order of first occurrence. Equal texts in different scopes are different names."""

    slots: Int32s  # A name's index, or NO_NAME. The length is a power of 2 above the capacity.
    texts: StringBuffers
    scopes: Int32s  # By name. The length is the capacity.
    name_count: Int64s  # One element.
    is_full: Flags  # One element, set before an IndexError is raised for lack of capacity.
    free_counts: Int64s  # By scope, how many more names it may have.
    first_guesses: Int32s  # By scope, the name with which its last object began, or NO_NAME.
    next_guesses: Int32s  # By name, the name that last followed it, or NO_NAME.
    scratch: Bytes  # For unescaping one name.


@inline
def _hash_name(text: Bytes, start: int, size: int, scope: int) -> int:
    word_mask = int(_WORD_MASKS[min(size, 8)])
    last_start = start + max(size - 8, 0)
    value = (get_first_word(load_block(text, start)) & word_mask) * _HASH_MULTIPLIER + scope
    while start + 8 < last_start:
        start += 8
        value = (value ^ value >> 32 ^ get_first_word(load_block(text, start))) * _HASH_MULTIPLIER
    last_word = get_first_word(load_block(text, last_start)) & word_mask
    return (value ^ value >> 32 ^ last_word) * _HASH_MULTIPLIER >> 36


@inline
def _has_text(table: NameTable, name: int, text: Bytes, start: int, size: int) -> bool:
    data, offsets = table.texts
    has_size = offsets[name + 1] - offsets[name] == size
    return bool(has_size and are_bytes_equal(text, start, data, offsets[name], size))


@inline
def _require_capacity(table: NameTable, has_capacity: bool) -> bool:
    if not has_capacity:
        table.is_full[0] = True
        raise IndexError
    return True


@subroutine
def _intern_text(table: NameTable, scope: int, text: Bytes, start: int, size: int) -> int:
    data, offsets = table.texts
    slot = _hash_name(text, start, size, scope) & len(table.slots) - 1
    while table.slots[slot] != NO_NAME:
        name = int(table.slots[slot])
        if table.scopes[name] == scope and _has_text(table, name, text, start, size):
            return name
        slot = slot + 1 & len(table.slots) - 1
    if not table.free_counts[scope]:
        return NO_NAME
    name = int(table.name_count[0])
    _require_capacity(table, name < len(table.scopes) and offsets[name] + size <= len(data))
    offsets[name + 1] = copy_bytes(text, start, size, data, offsets[name])
    table.scopes[name] = scope
    table.slots[slot] = name
    table.name_count[0] = name + 1
    table.free_counts[scope] -= 1
    return name


@inline
def intern_name(table: NameTable, scope: int, text: Bytes, token: int, previous_name: int) -> int:
    """Return the index of the string `token`, adding it if it is new; NO_NAME if `scope` is full.

    Members mostly come in the same order, so it first guesses from `previous_name`, of `scope`.
    """
    start = get_start(token)
    size = get_size(token)
    if get_kind(token) == ESCAPED_STRING:
        _require_capacity(table, size <= len(table.scratch))
        size = unescape_string(text, start, table.scratch, 0)
        return _intern_text(table, scope, table.scratch, 0, size)
    is_first = previous_name == NO_NAME
    name = int(table.first_guesses[scope] if is_first else table.next_guesses[previous_name])
    if name == NO_NAME or not _has_text(table, name, text, start, size):
        name = _intern_text(table, scope, text, start, size)
        if is_first:
            table.first_guesses[scope] = name
        else:
            table.next_guesses[previous_name] = name
    return name


@kernel
def intern_names(table: NameTable, text: Bytes, tokens: Int64s, names: Int64s) -> int:
    """Write the index in scope 0 of each of the string `tokens` to `names`."""
    name = NO_NAME
    for row in range(len(tokens)):
        prefetch_text(text, tokens, row)
        name = intern_name(table, 0, text, tokens[row], name)
        names[row] = name
    return len(tokens)


@kernel
def insert_names(table: NameTable, texts: StringBuffers, scopes: Int32s) -> int:
    """Add distinct names in order, and return the number of names in `table`."""
    for row in range(len(scopes)):
        start = texts.offsets[row]
        _intern_text(table, scopes[row], texts.data, start, texts.offsets[row + 1] - start)
    return int(table.name_count[0])
