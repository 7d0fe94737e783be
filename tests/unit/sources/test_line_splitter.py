"""Splitting JSON Lines into documents."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bix_studio.sources.files import line_splitter
from bix_studio.transform.batch import OVERSIZED_DOCUMENT

lines = st.sampled_from(
    [b"", b" \t", b"\r", b"{}", b' {"a": 1}\r', b"x" * 31, b"y" * 32, b"z" * 70]
)


def split(content, block_bytes, *limit):
    stream = io.BufferedReader(io.BytesIO(content))
    return [
        pair
        for group in line_splitter.iter_line_groups(stream, block_bytes, *limit)
        for pair in zip(group.documents, group.end_offsets.tolist(), strict=True)
    ]


@given(st.lists(lines).map(b"\n".join), st.integers(1, 200))
def test_line_groups_equal_readline(content, block_bytes):
    stream = io.BytesIO(content)
    expected = [(line, stream.tell()) for line in stream if not line.isspace()]

    assert split(content, block_bytes) == expected


@pytest.mark.parametrize("block_bytes", [1, 4, 100])
def test_byte_limit_ends_at_its_line(block_bytes):
    assert split(b"1\n22\n333\n", block_bytes, 5) == [(b"1\n", 2), (b"22\n", 5)]


@pytest.mark.parametrize("size", [21, 25, 90])
def test_oversized_line_is_placeholder(monkeypatch, size):
    monkeypatch.setattr(line_splitter, "MAX_CASE_BYTES", 20)

    pairs = split(b"1\n" + b"x" * size + b"\n2\n", 8)

    assert pairs == [(b"1\n", 2), (OVERSIZED_DOCUMENT, size + 3), (b"2\n", size + 5)]


def test_too_many_consecutive_blank_lines_are_refused():
    half = b"\n" * (line_splitter.MAX_BLANK_LINES // 2 + 1)

    assert len(split(half + b"1\n" + half + b"2", 2**16)) == 2
    with pytest.raises(ValueError, match="consecutive blank lines"):
        split(b"1\n" + half + half + b"2", 2**16)
