"""Detects the format of documents, converts them to JSON, and says why one cannot be read."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bix_studio.messages import Message, name_setting
from bix_studio.transform.batch import (
    MAX_CASE_BYTES,
    OVERSIZED_DOCUMENT,
    Document,
    UnreadableDocument,
)
from bix_studio.transform.decoding.clipboard_xml import XmlProjection, XmlValue, parse_clipboard_xml
from bix_studio.transform.decoding.packed_documents import PackedDocuments, measure_documents
from bix_studio.transform.decoding.tape import Tape, Tokens
from bix_studio.transform.kernels import json_tokenizer
from bix_studio.transform.kernels.arrow_buffers import get_string_buffers
from bix_studio.transform.kernels.declarations import StringBuffers
from bix_studio.transform.kernels.flattening_state import DocumentResults
from bix_studio.transform.kernels.json_tokens import (
    ABSENT,
    ARRAY,
    ERROR,
    OBJECT,
    get_kind,
    get_size,
    get_start,
)

PEGA_STREAM_HINT = Message(
    t"Pega's binary stream has no public specification. Use exposed columns, Declare Index"
    t" tables as lists, {name_setting('source.read_from_stream')} for single values, a data"
    t" set export, the DX API or clipboard XML."
)
NOT_A_PAGE = "a case must be a JSON object, or an XML element with children"
NOT_UTF8 = "not UTF-8 text; for a file, set the source's encoding, such as cp1252"

# Plain, wrapped or compressed (zlib, gzip, zip).
_PEGA_STREAM_START = re.compile(
    rb".{0,8}?(PR[67]d|P\0R\0[67]\0d)|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|PK\x03\x04", re.S
)
_XML_START = re.compile(rb"\s*<")
_JSON_START = re.compile(rb'\s*[\[{"]')
_SYNTAX_ERRORS = {
    json_tokenizer.INVALID_CHARACTER: "invalid character",
    json_tokenizer.INVALID_NUMBER: "invalid number",
    json_tokenizer.INVALID_ESCAPE: "invalid escape sequence, or half of a \\u surrogate pair",
    json_tokenizer.TRAILING_TEXT: "trailing characters",
}


class JsonDocuments(NamedTuple):
    """The result of `convert_to_json`."""

    buffers: StringBuffers
    errors: dict[int, str]  # By row, why a document was replaced with an empty page.


class TokenizedDocuments(NamedTuple):
    """The result of `tokenize_documents`."""

    tape: Tape
    cases: Tokens  # ABSENT for a document that is not a case.
    errors: dict[int, str]  # The reason for each document that must be rejected, by row.


def to_document_bytes(document: bytes | str) -> bytes:
    """Return `document` as UTF-8 without a byte order mark."""
    data = document.encode(errors="surrogatepass") if isinstance(document, str) else document
    return data.removeprefix(BOM_UTF8)


def is_pega_stream(document: Document) -> bool:
    """Return whether `document` starts like Pega's binary `pzPVStream`."""
    data = to_document_bytes(document) if isinstance(document, bytes | str) else b""
    is_text = _JSON_START.match(data) or _XML_START.match(data)
    return not is_text and bool(_PEGA_STREAM_START.match(data))


def convert_to_json(
    documents: Sequence[Document],
    xml_projection: XmlProjection,
    on_xml: Callable[[int, XmlValue], None] = lambda row, value: None,
) -> JsonDocuments:
    """Return JSON and XML documents as JSON texts in one buffer. None is an empty page.

    `on_xml` gets the row and the value of each parsed XML document.
    """
    if (buffers := _get_plain_json(documents)) is not None:
        return JsonDocuments(buffers, {})
    errors: dict[int, str] = {}
    texts = []
    for row, document in enumerate(documents):
        try:
            texts.append(_to_json(document, xml_projection, partial(on_xml, row)))
        except ValueError as error:
            errors[row] = str(error)
            texts.append(b"{}")
    return JsonDocuments(get_string_buffers(PackedDocuments.join(texts).array), errors)


def describe_errors(
    documents: JsonDocuments, results: DocumentResults, *, accept_arrays: bool = False
) -> dict[int, str]:
    """Return by row why a document that has a result must be rejected.

    A case is an object or, with `accept_arrays`, an array.
    """
    data, offsets = documents.buffers
    kinds = get_kind(results.roots)
    errors = {row: reason for row, reason in documents.errors.items() if row < len(kinds)}
    is_case = (kinds == OBJECT) | ((kinds == ARRAY) & accept_arrays)
    for row in np.flatnonzero(~is_case | results.is_invalid_utf8).tolist():
        if kinds[row] == ERROR:
            start, end = offsets[row : row + 2].tolist()
            text = data[start:end].tobytes()
            errors[row] = _describe_syntax_error(text, int(results.roots[row]), start)
        else:
            errors[row] = NOT_UTF8 if is_case[row] else NOT_A_PAGE
    return errors


def tokenize_documents(documents: JsonDocuments) -> TokenizedDocuments:
    """Tokenize all of `documents` to one tape. A case with invalid UTF-8 keeps its token."""
    tape = Tape.tokenize(documents.buffers)
    errors = describe_errors(documents, DocumentResults(tape.roots, tape.is_invalid_utf8))
    cases = np.where(get_kind(tape.roots) == OBJECT, tape.roots, ABSENT)
    return TokenizedDocuments(tape, cases, errors)


def parse_document(document: Document, from_json: Callable[[bytes], Any]) -> Any:
    """Return one document as Python objects. Raise ValueError if it cannot be read."""
    data = _get_checked_bytes(document)
    if _XML_START.match(data):
        return parse_clipboard_xml(data.lstrip(), XmlProjection())
    try:
        return from_json(data)
    except RecursionError:
        raise ValueError("nested too deeply to read") from None


def _get_plain_json(documents: Sequence[Any]) -> StringBuffers | None:
    """Return `documents` as they are, or None if any of them may need `_to_json`."""
    if not isinstance(documents, PackedDocuments):
        if set(map(type, documents)) != {bytes} or _XML_START.match(documents[0]):
            return None
        documents = PackedDocuments.join(documents)
    sizes = measure_documents(documents)
    if sizes.min() == 0 or sizes.max() > MAX_CASE_BYTES:
        return None
    data, offsets = buffers = get_string_buffers(documents.array)
    first_bytes = data[offsets[:-1]].tobytes()
    return None if first_bytes.translate(None, delete=b"{[") else buffers


def _get_checked_bytes(document: Document) -> bytes:
    if isinstance(document, UnreadableDocument):
        raise ValueError(document.reason)
    if not isinstance(document, bytes | str | None):
        raise ValueError("the document is a number, not JSON or clipboard XML")
    data = b"{}" if document is None else to_document_bytes(document)
    if len(data) > MAX_CASE_BYTES:
        raise ValueError(OVERSIZED_DOCUMENT.reason)
    return data


def _to_json(
    document: Document, xml_projection: XmlProjection, on_xml: Callable[[XmlValue], None]
) -> bytes:
    """Return `document` as JSON text. Raise ValueError with the reason for a reject."""
    data = _get_checked_bytes(document)
    if _XML_START.match(data):
        value = parse_clipboard_xml(data.lstrip(), xml_projection)
        on_xml(value)
        return msgspec.json.encode(value)
    return data


def _describe_syntax_error(text: bytes, error_token: int, document_start: int) -> str:
    """Return the reason for a reject. It has a position, but none of the document's text."""
    code = get_size(error_token)
    position = get_start(error_token) - document_start
    if not text.strip():
        return "the document is empty"
    if is_pega_stream(text):
        return "the document is Pega's binary stream, which cannot be read"
    if text.startswith((BOM_UTF16_BE, BOM_UTF16_LE)):
        return NOT_UTF8
    if code == json_tokenizer.DOCUMENT_TOO_LARGE:
        return OVERSIZED_DOCUMENT.reason
    if code == json_tokenizer.NESTED_TOO_DEEPLY:
        return f"nested too deeply to read: more than {json_tokenizer.MAX_NESTING_DEPTH:,} levels"
    if position >= len(text.rstrip()):
        return "not valid JSON: it is cut short"
    return f"not valid JSON: {_SYNTAX_ERRORS[code]} (byte {position})"
