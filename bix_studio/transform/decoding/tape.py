"""Tokenized JSON documents, read a column at a time.

A column is an array of tokens (see `kernels.json_tokens`), with 0 where a value is absent.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.batch import Indices, Mask, StringArray
from bix_studio.transform.kernels.arrow_buffers import (
    allocate_string_buffers,
    truncate_arrays,
    wrap_string_buffers,
)
from bix_studio.transform.kernels.byte_ranges import mark_invalid_utf8
from bix_studio.transform.kernels.declarations import Int64s, StringBuffers
from bix_studio.transform.kernels.json_members import list_children
from bix_studio.transform.kernels.json_tokenizer import allocate_marks, tokenize_documents
from bix_studio.transform.kernels.json_tokens import (
    ESCAPED_STRING,
    STRING,
    TapeBuffers,
    get_kind,
    get_size,
)
from bix_studio.transform.kernels.json_values import copy_values, measure_values

Tokens = Int64s

_MIN_TYPICAL_TOKEN_BYTES = 4  # Denser text is tokenized again, with a longer tape.


class Children(NamedTuple):
    """The members or elements of a column's containers, in the order of their parents."""

    lengths: Indices  # For each container.
    names: Tokens  # Undefined for the elements of arrays.
    values: Tokens


@dataclass(frozen=True)
class Tape:
    """The tokens of some documents."""

    buffers: TapeBuffers
    roots: Tokens  # For each document, its value or an ERROR token.
    is_invalid_utf8: Mask  # For each document.
    has_invalid_utf8: bool

    @classmethod
    def tokenize(cls, documents: StringBuffers) -> Tape:
        """Validate and tokenize `documents`."""
        roots = np.empty(len(documents.offsets) - 1, np.int64)
        byte_count = int(documents.offsets[-1] - documents.offsets[0])
        tokens = np.empty(byte_count // _MIN_TYPICAL_TOKEN_BYTES + 16, np.int64)
        marks = allocate_marks(documents)
        while tokenize_documents(documents, marks, tokens, roots) < len(roots):
            tokens = np.empty(3 * len(tokens), np.int64)
        # Valid JSON starts and ends with ASCII, so one check of all documents usually suffices.
        all_documents = StringBuffers(documents.data, documents.offsets[[0, -1]])
        has_invalid_utf8 = bool(mark_invalid_utf8(all_documents, np.empty(1, np.bool_)))
        is_invalid_utf8 = np.zeros(len(roots), np.bool_)
        if has_invalid_utf8:
            mark_invalid_utf8(documents, is_invalid_utf8)
        return cls(
            buffers=TapeBuffers(documents.data, tokens),
            roots=roots,
            is_invalid_utf8=is_invalid_utf8,
            has_invalid_utf8=has_invalid_utf8,
        )

    def list_children(self, containers: Tokens) -> Children:
        """Return the members or elements of `containers`."""
        lengths = np.empty(len(containers), np.int64)
        names = np.empty(get_size(containers).sum(), np.int64)  # A child has at least one token.
        values = np.empty_like(names)
        child_count = list_children(self.buffers.tokens, containers, lengths, names, values)
        truncate_arrays(child_count, names, values)
        return Children(lengths, names, values)

    def read_texts(self, tokens: Tokens) -> StringArray:
        """Return the text of each token: a container's is JSON, and invalid UTF-8 is replaced."""
        output = allocate_string_buffers(len(tokens), measure_values(self.buffers, tokens))
        validity = np.empty(len(tokens) // 8 + 1, np.uint8)
        null_count = copy_values(self.buffers, tokens, output, validity)
        texts = wrap_string_buffers(output, validity, null_count)
        return replace_invalid_utf8(texts) if self.has_invalid_utf8 else texts


def replace_invalid_utf8(texts: StringArray) -> StringArray:
    """Return `texts` with U+FFFD for the bytes that are not UTF-8."""
    values = texts.view(pa.binary()).to_pylist()
    return to_string_array(
        [None if value is None else value.decode(errors="replace") for value in values]
    )


def find_strings(tokens: Tokens) -> Mask:
    """Return which of `tokens` are JSON strings."""
    kinds = get_kind(tokens)
    is_string: Mask = (kinds == STRING) | (kinds == ESCAPED_STRING)
    return is_string
