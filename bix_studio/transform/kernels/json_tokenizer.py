"""The JSON tokenizer. It accepts RFC 8259, and also NaN, Infinity and -Infinity.

Each function gets `text`, which ends where the document ends. Bytes after it read as zero, which
no rule of the grammar accepts, so the loops need no other end condition.
"""

import numpy as np

from bix_studio.transform.kernels.declarations import (
    BLOCK_SIZE,
    Bytes,
    Int64s,
    StringBuffers,
    inline,
    kernel,
    subroutine,
)
from bix_studio.transform.kernels.intrinsics import get_first_word, load_block, load_byte
from bix_studio.transform.kernels.json_strings import (
    find_marked_byte,
    mark_special_bytes,
    parse_escape,
)
from bix_studio.transform.kernels.json_tokens import (
    ARRAY,
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    ERROR,
    ESCAPED_STRING,
    LITERAL,
    MAX_TOKEN_SIZE,
    NULL,
    OBJECT,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    STRING,
    get_kind,
    get_size,
    get_start,
    is_whitespace,
    make_token,
)

MAX_NESTING_DEPTH = 10_000
(
    INVALID_CHARACTER,
    INVALID_NUMBER,
    INVALID_ESCAPE,
    TRAILING_TEXT,
    NESTED_TOO_DEEPLY,
    DOCUMENT_TOO_LARGE,
    TAPE_FULL,
) = range(7)

_MINUS, _PLUS, _POINT, _ZERO, _NINE, _LOWER_E, _UPPER_E, _LOWER_N = b"-+.09eEn"
_KEYWORDS = (b"true", b"false", b"null", b"NaN")
_KEYWORD_SIZES = np.array([len(keyword) for keyword in _KEYWORDS], np.int64)
_KEYWORD_WORDS = np.array([int.from_bytes(keyword, "little") for keyword in _KEYWORDS], np.int64)
_INFINITY_WORD = int.from_bytes(b"Infinity", "little")


def allocate_marks(documents: StringBuffers) -> Int64s:
    """Return the `marks` that the tokenizer needs for the largest of `documents`."""
    block_count = int(np.diff(documents.offsets).max(initial=0)) // BLOCK_SIZE + 2
    return np.empty(1 << block_count.bit_length(), np.int64)


@inline
def _skip_whitespace(text: Bytes, index: int) -> tuple[int, int]:
    """Return the index and the value of the next byte that is not whitespace."""
    byte = load_byte(text, index)
    while is_whitespace(byte):
        index += 1
        byte = load_byte(text, index)
    return index, byte


@inline
def _scan_string(text: Bytes, marks: Int64s, quote_index: int) -> tuple[int, int]:
    """Return the token of the string that opens at `quote_index`, and the index after it."""
    start = quote_index + 1
    index = start
    kind = STRING
    while True:
        index = find_marked_byte(marks, index)
        byte = load_byte(text, index)
        if byte == QUOTE:
            return make_token(kind, start, index - start), index + 1
        if byte != BACKSLASH:
            return make_token(ERROR, index, INVALID_CHARACTER), index
        code_point, end = parse_escape(text, index)
        if code_point < 0:
            return make_token(ERROR, index, INVALID_ESCAPE), index
        kind = ESCAPED_STRING
        index = end


@inline
def _skip_digits(text: Bytes, start: int) -> int:
    """Return the index after the digits at `start`, or -1 if there is none."""
    index = start
    while _ZERO <= load_byte(text, index) <= _NINE:
        index += 1
    return index if index > start else -1


@inline
def _skip_number(text: Bytes, index: int) -> int:
    """Return the index after the number at `index`, or -1 if there is none."""
    index += load_byte(text, index) == _MINUS
    index = index + 1 if load_byte(text, index) == _ZERO else _skip_digits(text, index)
    if load_byte(text, index) == _POINT:
        index = _skip_digits(text, index + 1)
    byte = load_byte(text, index)
    if (byte == _LOWER_E) | (byte == _UPPER_E):
        sign = load_byte(text, index + 1)
        index = _skip_digits(text, index + 1 + ((sign == _PLUS) | (sign == _MINUS)))
    return index


@inline
def _skip_keyword(text: Bytes, index: int) -> int:
    """Return the index after the keyword at `index`, or -1 if there is none."""
    word = get_first_word(load_block(text, index))
    for number in range(len(_KEYWORD_SIZES)):
        if word & (1 << 8 * _KEYWORD_SIZES[number]) - 1 == _KEYWORD_WORDS[number]:
            return index + int(_KEYWORD_SIZES[number])
    index += load_byte(text, index) == _MINUS
    return index + 8 if get_first_word(load_block(text, index)) == _INFINITY_WORD else -1


@inline
def _scan_literal(text: Bytes, start: int) -> tuple[int, int]:
    """Return the token of the number or keyword at `start`, and the index after it."""
    byte = load_byte(text, start)
    end = _skip_number(text, start)
    if end < 0:
        end = _skip_keyword(text, start)
    if end < 0:
        is_number = (byte == _MINUS) | (_ZERO <= byte <= _NINE)
        return make_token(ERROR, start, INVALID_NUMBER if is_number else INVALID_CHARACTER), start
    return make_token(NULL if byte == _LOWER_N else LITERAL, start, end - start), end


@inline
def _scan_member_name(text: Bytes, marks: Int64s, index: int) -> tuple[int, int]:
    """Return the token of the member name at `index`, and the index after its colon."""
    index, byte = _skip_whitespace(text, index)
    if byte == QUOTE:
        token, index = _scan_string(text, marks, index)
        index, byte = _skip_whitespace(text, index)
        if byte == COLON or get_kind(token) == ERROR:
            return token, index + 1
    return make_token(ERROR, index, INVALID_CHARACTER), index


@inline
def _close_container(tokens: Int64s, container: int, token_count: int, text_end: int) -> int:
    """Complete the open container at tape index `container`, and return its parent's index.

    While a container is open, its token has the start of its text and the distance to its parent.
    """
    token: int = tokens[container]
    tokens[token_count] = make_token(LITERAL, get_start(token), text_end - get_start(token))
    tokens[container] = make_token(get_kind(token), container + 1, token_count - container - 1)
    return container - get_size(token)


@subroutine
def tokenize_document(
    text: Bytes, index: int, marks: Int64s, tokens: Int64s, root: int
) -> tuple[int, int]:
    """Append a document to `tokens` at `root`. Return its root token and the new token count."""
    if len(text) - index > MAX_TOKEN_SIZE:
        return make_token(ERROR, index, DOCUMENT_TOO_LARGE), root
    mark_special_bytes(text, index, marks)
    token_count = root
    container = root
    depth = 0
    closer = 0
    while True:
        if token_count + depth + 3 > len(tokens):  # A name, a value and the closing tokens.
            return make_token(ERROR, index, TAPE_FULL), root
        if closer == CLOSE_BRACE:
            token, index = _scan_member_name(text, marks, index)
            if get_kind(token) == ERROR:
                return token, root
            tokens[token_count] = token
            token_count += 1
        index, byte = _skip_whitespace(text, index)
        if (byte == OPEN_BRACE) | (byte == OPEN_BRACKET):
            if depth == MAX_NESTING_DEPTH:
                return make_token(ERROR, index, NESTED_TOO_DEEPLY), root
            kind = OBJECT if byte == OPEN_BRACE else ARRAY
            closer = CLOSE_BRACE if byte == OPEN_BRACE else CLOSE_BRACKET
            tokens[token_count] = make_token(kind, index, token_count - container)
            container = token_count
            token_count += 1
            depth += 1
            index, byte = _skip_whitespace(text, index + 1)
            if byte != closer:
                continue
        else:
            token, index = (
                _scan_string(text, marks, index) if byte == QUOTE else _scan_literal(text, index)
            )
            if get_kind(token) == ERROR:
                return token, root
            tokens[token_count] = token
            token_count += 1
            index, byte = _skip_whitespace(text, index)
        while depth and byte == closer:
            container = _close_container(tokens, container, token_count, index + 1)
            closer = CLOSE_BRACE if get_kind(tokens[container]) == OBJECT else CLOSE_BRACKET
            token_count += 1
            depth -= 1
            index, byte = _skip_whitespace(text, index + 1)
        if not depth:
            if index < len(text):
                return make_token(ERROR, index, TRAILING_TEXT), root
            return int(tokens[root]), token_count
        if byte != COMMA:
            return make_token(ERROR, index, INVALID_CHARACTER), root
        index += 1


@inline
def is_tape_full(root: int) -> bool:
    """Return whether `root` is the error for a tape that is too short."""
    return get_kind(root) == ERROR and get_size(root) == TAPE_FULL


@kernel
def tokenize_documents(
    documents: StringBuffers, marks: Int64s, tokens: Int64s, roots: Int64s
) -> int:
    """Write the tape of `documents` to `tokens`, and each root token or ERROR token to `roots`.

    Return the number of documents done, which is less than `len(roots)` if `tokens` is too short.
    """
    token_count = 0
    for row in range(len(roots)):
        text = documents.data[: documents.offsets[row + 1]]
        root, token_count = tokenize_document(
            text, documents.offsets[row], marks, tokens, token_count
        )
        if is_tape_full(root):
            return row
        roots[row] = root
    return len(roots)
