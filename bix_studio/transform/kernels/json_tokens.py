"""The tokens that the JSON tokenizer writes to a tape.

A token is one int64 with a kind, a start and a size. For a string, `start` and `size` locate the
bytes between the quotes, and for a literal its whole text. For an object or array they locate its
content on the tape: names and values in turn, or elements. One LITERAL token that spans the
container's text follows the content. For an ERROR they are the byte position and the error code.
"""

from typing import NamedTuple

from bix_studio.transform.kernels.declarations import Bytes, Int64s, inline
from bix_studio.transform.kernels.intrinsics import prefetch_byte

# ABSENT is the whole token 0. A LITERAL is a number, true, false, NaN or an infinity.
ABSENT, NULL, LITERAL, STRING, ESCAPED_STRING, OBJECT, ARRAY, ERROR = range(8)
KIND_MASK = 7
MAX_TOKEN_SIZE = 2**29 - 1
PREFETCH_ROWS = 24

QUOTE, BACKSLASH, COMMA, COLON, SPACE = b'"\\,: '
OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET = b"{}[]"
TAB, LINE_FEED, CARRIAGE_RETURN = b"\t\n\r"


class TapeBuffers(NamedTuple):
    """The text of some JSON documents, and their tokens in document order."""

    data: Bytes
    tokens: Int64s


@inline
def make_token[Value: (int, Int64s)](kind: Value, start: Value, size: Value) -> Value:
    """Pack the three fields into a token."""
    return start << 32 | size << 3 | kind


@inline
def get_kind[Value: (int, Int64s)](token: Value) -> Value:
    """Return the kind of `token`."""
    return token & KIND_MASK


@inline
def get_start[Value: (int, Int64s)](token: Value) -> Value:
    """Return the start of `token`."""
    return token >> 32


@inline
def get_size[Value: (int, Int64s)](token: Value) -> Value:
    """Return the size of `token`."""
    return token >> 3 & MAX_TOKEN_SIZE


@inline
def get_end(token: int) -> int:
    """Return the index after the range that `token` locates."""
    return (token >> 32) + (token >> 3 & MAX_TOKEN_SIZE)


@inline
def skip_value(token: int, index: int) -> int:
    """Return the tape index after the value `token`, which is at `index`."""
    return get_end(token) + 1 if get_kind(token) >= OBJECT else index + 1


@inline
def is_whitespace(byte: int) -> bool:
    """Return whether JSON allows `byte` between tokens."""
    return byte <= SPACE and (
        (byte == SPACE) | (byte == LINE_FEED) | (byte == CARRIAGE_RETURN) | (byte == TAB)
    )


@inline
def prefetch_text(text: Bytes, tokens: Int64s, row: int) -> int:
    """Start loading the text of a later one of `tokens`, which are far apart in `text`."""
    return prefetch_byte(text, get_start(tokens[min(row + PREFETCH_ROWS, len(tokens) - 1)]))
