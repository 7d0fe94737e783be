"""Splits JSON Lines into documents, a block of lines at a time."""

import sys
from collections.abc import Iterator, Sequence
from io import BufferedReader
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bix_studio.sources.files.archives import BUFFER_BYTES
from bix_studio.sources.files.json_splitter import ABORT_VALUE_BYTES
from bix_studio.transform.batch import MAX_CASE_BYTES, OVERSIZED_DOCUMENT, Document, Indices
from bix_studio.transform.decoding.packed_documents import PackedDocuments
from bix_studio.transform.kernels.declarations import Bytes
from bix_studio.transform.kernels.stream_splitting import split_lines

MAX_BLANK_LINES = 1_000_000
_BLANK_LINE_BYTES = 64  # A longer blank line counts as several.
_MAX_GROUP_LINES = 2**15
_LINE_END_BYTES = 2**16  # For the rest of a block's last line.


class LineGroup(NamedTuple):
    """Consecutive lines that are not blank."""

    documents: Sequence[Document]
    end_offsets: Indices  # After each line, from where reading started.


def iter_line_groups(
    stream: BufferedReader, block_bytes: int, byte_limit: int = sys.maxsize
) -> Iterator[LineGroup]:
    """Yield the lines that start in the next `byte_limit` bytes, about `block_bytes` at a time.

    An oversized line is a placeholder. Raises ValueError if the stream cannot be JSON Lines.
    """
    block_offset = 0
    blank_count = 0
    while block_offset < byte_limit:
        block = _read_whole_lines(stream, min(block_bytes, byte_limit - block_offset))
        if not len(block):
            return
        start = 0
        while start < len(block):
            is_blank = np.empty(min(len(block), _MAX_GROUP_LINES), np.bool_)
            offsets = np.empty(len(is_blank) + 1, np.int32)
            line_count = split_lines(block, start, offsets, is_blank)
            offsets = offsets[: line_count + 1]
            rows = np.flatnonzero(~is_blank[:line_count])
            end_offsets = block_offset + offsets[1:].astype(np.int64)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
            lines = pa.Array.from_buffers(pa.binary(), line_count, buffers)
            start = int(offsets[-1])
            if len(rows) < line_count:
                blank_count = _count_blank_lines(blank_count, np.diff(offsets), rows)
                lines = lines.take(rows)
            else:
                blank_count = 0
            documents: Sequence[Document] = PackedDocuments(lines)
            if offsets[-1] - offsets[-2] > MAX_CASE_BYTES:
                skipped_bytes = 0 if block[-1] == ord("\n") else _skip_oversized_line(stream)
                block_offset += skipped_bytes
                end_offsets[-1] += skipped_bytes
                documents = [*documents[:-1], OVERSIZED_DOCUMENT]
            if len(rows):
                yield LineGroup(documents, end_offsets[rows])
        block_offset += len(block)


def iter_json_lines(stream: BufferedReader, block_bytes: int = BUFFER_BYTES) -> Iterator[Document]:
    """Yield each line that is not blank. It reads up to `block_bytes` ahead."""
    for group in iter_line_groups(stream, block_bytes):
        yield from group.documents


def _read_whole_lines(stream: BufferedReader, byte_count: int) -> Bytes:
    """Read `byte_count` bytes and the rest of the last line, unless that is oversized."""
    block = np.empty(byte_count + _LINE_END_BYTES, np.uint8)
    size = stream.readinto(block[:byte_count].data)
    if size and block[size - 1] != ord("\n"):
        rest = np.frombuffer(stream.readline(MAX_CASE_BYTES + 1), np.uint8)
        if len(rest) > _LINE_END_BYTES:
            return np.concatenate([block[:size], rest])
        block[size : size + len(rest)] = rest
        size += len(rest)
    return block[:size]


def _count_blank_lines(previous_count: int, line_sizes: Indices, document_rows: Indices) -> int:
    """Return the number of blank lines since the last document, and enforce its limit."""
    weights = 1 + line_sizes // _BLANK_LINE_BYTES
    first_row = document_rows[0] if len(document_rows) else len(weights)
    blank_count = previous_count + int(weights[:first_row].sum())
    if blank_count > MAX_BLANK_LINES:
        raise ValueError(f"it has more than {MAX_BLANK_LINES:,} consecutive blank lines")
    return int(weights[document_rows[-1] + 1 :].sum()) if len(document_rows) else blank_count


def _skip_oversized_line(stream: BufferedReader) -> int:
    """Consume the rest of a line of more than MAX_CASE_BYTES, and return the size of that rest."""
    byte_count = 0
    while rest := stream.readline(BUFFER_BYTES):
        byte_count += len(rest)
        if rest.endswith(b"\n"):
            break
        if MAX_CASE_BYTES + byte_count > ABORT_VALUE_BYTES:
            raise ValueError("it has a line that far exceeds the limit of 64 MB per case")
    return byte_count
