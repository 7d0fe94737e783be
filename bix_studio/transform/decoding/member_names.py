"""Creates, enlarges and reads the table that numbers member names."""

import numpy as np

from bix_studio.transform.batch import Indices, StringArray
from bix_studio.transform.decoding.tape import Tape, Tokens, replace_invalid_utf8
from bix_studio.transform.kernels.arrow_buffers import wrap_string_buffers
from bix_studio.transform.kernels.declarations import Int32s, Int64s, StringBuffers
from bix_studio.transform.kernels.name_table import NO_NAME, NameTable, insert_names, intern_names

UNLIMITED_NAME_COUNT = 2**31
_INITIAL_FREE_CAPACITY = 256
_BYTES_PER_NAME = 64
_GROWTH_FACTOR = 8


def create_name_table(
    texts: StringBuffers,
    scopes: Int32s,
    free_counts: Int64s,
    free_capacity: int | None = None,
) -> NameTable:
    """Return a table of the names `texts`, to which each scope may add `free_counts` more."""
    free_capacity = free_capacity or _INITIAL_FREE_CAPACITY
    capacity = len(scopes) + free_capacity
    byte_count = int(texts.offsets[len(scopes)]) + free_capacity * _BYTES_PER_NAME
    table = NameTable(
        slots=np.full(2 << capacity.bit_length(), NO_NAME, np.int32),
        texts=StringBuffers(np.empty(byte_count, np.uint8), np.zeros(capacity + 1, np.int32)),
        scopes=np.empty(capacity, np.int32),
        name_count=np.zeros(1, np.int64),
        is_full=np.zeros(1, np.bool_),
        free_counts=free_counts + np.bincount(scopes, minlength=len(free_counts)),
        first_guesses=np.full(len(free_counts), NO_NAME, np.int32),
        next_guesses=np.full(capacity, NO_NAME, np.int32),
        scratch=np.empty(byte_count, np.uint8),
    )
    insert_names(table, texts, scopes)
    return table


def enlarge_name_table(table: NameTable) -> NameTable:
    """Return a table with the same names at the same indices, and more capacity."""
    scopes = table.scopes[: table.name_count[0]]
    free_capacity = _GROWTH_FACTOR * len(table.scopes)
    return create_name_table(table.texts, scopes, table.free_counts, free_capacity)


def read_names(table: NameTable, *, has_invalid_utf8: bool) -> StringArray:
    """Return the text of each name in `table`."""
    offsets = table.texts.offsets[: table.name_count[0] + 1]
    names = wrap_string_buffers(StringBuffers(table.texts.data, offsets))
    return replace_invalid_utf8(names) if has_invalid_utf8 else names


def encode_names(tape: Tape, tokens: Tokens) -> tuple[StringArray, Indices]:
    """Return the distinct texts of the string `tokens` in order, and each token's index in them."""
    indices = np.empty(len(tokens), np.int64)
    no_texts = StringBuffers(np.empty(0, np.uint8), np.zeros(1, np.int32))
    table = create_name_table(no_texts, np.empty(0, np.int32), np.array([UNLIMITED_NAME_COUNT]))
    while True:
        try:
            intern_names(table, tape.buffers.data, tokens, indices)
            return read_names(table, has_invalid_utf8=tape.has_invalid_utf8), indices
        except IndexError:
            if not table.is_full[0]:
                raise
            table = enlarge_name_table(table)
