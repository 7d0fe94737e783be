"""Splits a JSON stream of any length into documents, preserving their bytes.

The splitter only finds where values end. The decoder validates them, so that a malformed case is
one reject and numbers keep their original text.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import IO

import msgspec
import numpy as np

from bix_studio.messages import Message, name_setting
from bix_studio.rules.property_path import (
    GROUP,
    LIST,
    PathSegment,
    PropertyPath,
    format_path,
    format_records_path,
)
from bix_studio.sources.files.outline import MAX_OUTLINE_MEMBERS, is_paging_name
from bix_studio.transform.batch import MAX_CASE_BYTES, OVERSIZED_DOCUMENT, UnreadableDocument
from bix_studio.transform.kernels.declarations import BLOCK_SIZE
from bix_studio.transform.kernels.stream_splitting import DEPTH, StructureIndex, index_structure

BLOCK_BYTES = 2**19
ABORT_VALUE_BYTES = 4 * MAX_CASE_BYTES  # A larger case fails the whole file instead of one reject.
MAX_NESTING = 100_000

SCALAR_ARRAY_START = re.compile(rb"\s*\[\s*[^\s\[\]{][^\]{]*\]")
_WHITESPACE = re.compile(rb"[ \t\r\n]*")
_UNQUOTED_LITERAL = re.compile(rb'[^\s,:\[\]{}"]*')


class JsonSplitter:
    """Reads `stream` in blocks. Raises ValueError if the structure around the cases is invalid."""

    def __init__(self, stream: IO[bytes], block_bytes: int = BLOCK_BYTES) -> None:
        self.subscript: str | None = None  # Of the last document, if it is a member of a group.
        self.omitted_names: dict[str, None] = {}  # The members beside the records path.
        self._stream = stream
        self._block_bytes = block_bytes
        self._block = b""
        self._block_offset = 0  # Of the block in the stream.
        self._position = 0  # In the block.
        self._quote_masks = np.zeros(0, np.int64)  # Of the block's unescaped quotes.
        # Each bracket outside a string, down to `max_indexed_depth`, and the depth after it.
        self._bracket_positions: list[int] = []
        self._bracket_depths: list[int] = []
        self.max_indexed_depth = 0
        self._state = np.zeros(3, np.int64)  # Of `index_structure`, at the end of the block.
        self._has_records_path = False
        self._has_other_content = False  # Whether a wrapper had data, but not the records path.

    @property
    def offset(self) -> int:
        """The number of bytes consumed."""
        return self._block_offset + self._position

    def iter_documents(self, path: PropertyPath | None) -> Iterator[bytes | UnreadableDocument]:
        """Yield the values at `path`; without one, the top-level objects and array elements."""
        # One level for a top-level array, two for each segment, and one for the case.
        self.max_indexed_depth = 2 * len(path or ()) + 2
        # With the path `.`, an array of scalars is a row, and not a list of cases.
        self.peek_token()
        arrays_are_cases = path == () and SCALAR_ARRAY_START.match(self._block, self._position)
        path = path or ()
        if path[:1] == (PathSegment("", LIST),):
            path = path[1:]
        while token := self.peek_token():
            if token == b",":
                self._position += 1
            elif token == b"[" and arrays_are_cases:
                yield self.read_value()
            elif token == b"[":
                for _ in self.iter_entries(b"]"):
                    yield from self._iter_top_level_values(path)
            elif token == b"{":
                yield from self._iter_top_level_values(path)
            else:
                raise self._create_syntax_error("a JSON object or array")
        if self._has_other_content and not self._has_records_path:
            raise ValueError(
                Message(
                    t"it has nothing at {name_setting('source.records')} ="
                    t" {format_records_path(path)}; check that path"
                )
            )

    def _iter_top_level_values(self, path: PropertyPath) -> Iterator[bytes | UnreadableDocument]:
        if path[:1] != (PathSegment("", GROUP),):
            return self._iter_values_at(path)
        return self._iter_elements_at(path)

    def _iter_values_at(self, path: PropertyPath) -> Iterator[bytes | UnreadableDocument]:
        """Consume the next value, and yield what it has at `path`."""
        if not path:
            yield self.read_value()
            return
        has_member = False
        is_empty = self.peek_token() in b"{n"  # An object or null.
        if self.peek_token() != b"{":
            self.read_value(discard=True)
        else:
            for name in self.iter_member_names():
                if name == path[0].name:
                    has_member = True
                    self._has_records_path |= len(path) == 1
                    yield from self._iter_elements_at(path)
                    continue
                self.read_value(discard=True)
                is_empty = is_empty and is_paging_name(name)
                if len(self.omitted_names) < MAX_OUTLINE_MEMBERS:
                    self.omitted_names[name] = None
        if not has_member and not is_empty:
            self._has_other_content = True
            self.subscript = None
            yield UnreadableDocument(
                f"a wrapper has no {format_path(path[:1])}, where records says the cases are"
            )

    def _iter_elements_at(self, path: PropertyPath) -> Iterator[bytes | UnreadableDocument]:
        """Consume the value of `path[0]`, and yield what its elements have at the rest of it."""
        if self.peek_token() == b"n":  # null
            self.read_value(discard=True)
            return
        for subscript in self._iter_subscripts(path[:1]):
            self.subscript = subscript if len(path) == 1 else None
            yield from self._iter_values_at(path[1:])

    def _iter_subscripts(self, member_path: PropertyPath) -> Iterator[str | None]:
        """Advance to each element of the next value. Only a group's elements have a subscript."""
        mode = member_path[0].mode
        if self.peek_token() == b"[":  # Also if the path omits the (), or an empty group is [].
            return self.iter_entries(b"]")
        if mode == GROUP:
            return self.iter_member_names()
        if mode == LIST and self.peek_token() != b"{":  # A single object is a list of one.
            raise self._create_syntax_error(f"a list for {format_path(member_path)}")
        return iter([None])

    def skip_to_depth(self, depth: int) -> None:
        """Consume the rest of the open array or object that `depth` containers enclose."""
        bracket_index = bisect_left(self._bracket_positions, self._position)
        while (end := self._find_container_end(depth, bracket_index)) is None:
            if not self._read_block():
                raise ValueError("it is truncated: an array or object never ends")
            bracket_index = 0
        self._position = end

    def iter_member_names(self) -> Iterator[str]:
        """Yield each name of the next object. The caller consumes each value."""
        if self.peek_token() != b"{":
            raise self._create_syntax_error("an object")
        for _ in self.iter_entries(b"}"):
            if self.peek_token() != b'"' or not isinstance(name := self.read_value(), bytes):
                raise self._create_syntax_error("a name in quotes")
            if self.peek_token() != b":":
                raise self._create_syntax_error("a colon")
            self._position += 1
            yield msgspec.json.decode(name, type=str)

    def iter_entries(self, closing_bracket: bytes) -> Iterator[None]:
        """Advance to each entry of the next array or object. The caller consumes each entry."""
        self._position += 1
        while self.peek_token() != closing_bracket:
            yield None
            if self.peek_token() == b",":
                self._position += 1
            elif self.peek_token() != closing_bracket:
                raise self._create_syntax_error(f"a comma or {closing_bracket.decode()}")
        self._position += 1

    def read_value(self, *, discard: bool = False) -> bytes | UnreadableDocument:
        """Consume the next value and return its bytes; with `discard`, none are kept."""
        token = self.peek_token()
        if not token or token in b",:]}":
            raise self._create_syntax_error("a value")
        bracket_index = bisect_left(self._bracket_positions, self._position)
        outer_depth = self._bracket_depths[bracket_index] - 1 if token in b"[{" else None
        start_offset = self.offset
        fragments = []
        byte_count = 0
        while True:
            if outer_depth is not None:
                end = self._find_container_end(outer_depth, bracket_index)
            elif token == b'"':
                end = self._find_string_end(at_opening_quote=not byte_count)
            else:
                end = self._find_literal_end()
            fragment = self._block[self._position : end]
            self._position += len(fragment)
            byte_count += len(fragment)
            if not discard and byte_count <= MAX_CASE_BYTES:
                fragments.append(fragment)
            if not discard and byte_count > ABORT_VALUE_BYTES:
                raise ValueError(
                    f"the value at byte {start_offset:,} is {OVERSIZED_DOCUMENT.reason}"
                )
            if end is not None:
                return b"".join(fragments) if byte_count <= MAX_CASE_BYTES else OVERSIZED_DOCUMENT
            if not self._read_block():
                raise ValueError(f"it is truncated: the value at byte {start_offset:,} never ends")
            bracket_index = 0

    # Each _find_*_end returns the position after the value, or None if it is in a later block.

    def _find_string_end(self, *, at_opening_quote: bool) -> int | None:
        start = self._position + 1 if at_opening_quote else self._position
        for index in range(start // BLOCK_SIZE, len(self._quote_masks)):
            start = max(start, index * BLOCK_SIZE)
            if quotes := int(self._quote_masks[index]) >> start % BLOCK_SIZE:
                return start + (quotes & -quotes).bit_length()
        return None

    def _find_literal_end(self) -> int | None:
        match = _UNQUOTED_LITERAL.match(self._block, self._position)
        return match.end() if match and match.end() < len(self._block) else None

    def _find_container_end(self, outer_depth: int, start_index: int) -> int | None:
        try:
            return self._bracket_positions[self._bracket_depths.index(outer_depth, start_index)] + 1
        except ValueError:
            return None

    def peek_token(self) -> bytes:
        """Skip whitespace and return the next byte without consuming it; empty at the end."""
        start_offset = self.offset
        while True:
            if whitespace := _WHITESPACE.match(self._block, self._position):
                self._position = whitespace.end()
            if self._position < len(self._block) or not self._read_block():
                return self._block[self._position : self._position + 1]
            if self._block_offset - start_offset > MAX_CASE_BYTES:
                raise ValueError("it has more than 64 MB of consecutive white space")

    def _read_block(self) -> bool:
        self._block_offset += len(self._block)
        self._block = self._stream.read(self._block_bytes)
        self._position = 0
        if self._block:
            self._index_block()
        return bool(self._block)

    def _index_block(self) -> None:
        text = np.frombuffer(self._block, np.uint8)
        index = StructureIndex(
            quote_masks=np.empty(math.ceil(len(text) / BLOCK_SIZE), np.int64),
            bracket_positions=np.empty(len(text), np.int32),
            bracket_depths=np.empty(len(text), np.int32),
        )
        bracket_count = index_structure(text, self.max_indexed_depth, self._state, index)
        self._quote_masks = index.quote_masks
        self._bracket_positions = index.bracket_positions[:bracket_count].tolist()
        self._bracket_depths = index.bracket_depths[:bracket_count].tolist()
        if self._state[DEPTH] > MAX_NESTING:
            raise ValueError("it nests far deeper than the limit of 100 levels")

    def _create_syntax_error(self, expected: str) -> ValueError:
        actual = self._block[self._position : self._position + 20].decode(errors="replace")
        if not actual:
            return ValueError(f"it is truncated before {expected}")
        offset = self.offset
        return ValueError(f"expected {expected} at byte {offset:,}, but found {actual!r}")
