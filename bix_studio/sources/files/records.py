"""Reads a data stream of any format as a sequence of cases, and checks that they fit the rule."""

import re
from collections.abc import Iterable, Iterator
from io import BufferedReader, BytesIO
from itertools import islice

import msgspec

from bix_studio.rules.property_path import TOP_LEVEL_LIST, PropertyPath
from bix_studio.sources.files.archives import BUFFER_BYTES, DataStream
from bix_studio.sources.files.context import ReadContext
from bix_studio.sources.files.envelopes import CASE_RESPONSE_PATHS, Record, unwrap_response
from bix_studio.sources.files.json_outline import build_partial_json_outline, list_json_names
from bix_studio.sources.files.json_splitter import JsonSplitter
from bix_studio.sources.files.line_splitter import iter_json_lines
from bix_studio.sources.files.outline import find_matching_path, infer_json_path
from bix_studio.sources.files.rule_fit import FitChecker
from bix_studio.transform.batch import UnreadableDocument
lazy from bix_studio.sources.files.tables.header import match_columns, name_columns
lazy from bix_studio.sources.files.tables.reader import open_table
lazy from bix_studio.sources.files.xml_splitter import iter_xml_records

_INDENTED_OBJECT = re.compile(rb'\n\{\r?\n[ \t]*"')
_LINE_WITH_TRAILING_COMMA = re.compile(rb"[^\n]*\},\r?\n")


def iter_records(data: DataStream, context: ReadContext) -> Iterator[Record]:
    """Yield the cases of `data`. Raises ValueError if it is malformed or does not fit the rule."""
    if data.format.is_table:
        return _iter_table_records(data, context)
    if is_xml(data):
        records = iter_xml_records(data.stream, context, data.name)
    else:
        records = _iter_json_records(data, context)
    return FitChecker(context).check_records(records)


def is_xml(data: DataStream) -> bool:
    """Return whether the text in `data` starts with a tag."""
    return data.stream.peek(BUFFER_BYTES).lstrip().startswith(b"<")


def can_split_lines(data: DataStream, context: ReadContext) -> bool:
    """Return whether workers can read `data` as byte ranges of JSON Lines.

    Raises ValueError if they could, but no line fits the rule.
    """
    stream = data.stream
    if data.format.is_table or not data.is_seekable:
        return False
    if not is_json_lines(stream, _resolve_json_path(stream, context)):
        return False
    start_offset = stream.tell()
    FitChecker(context).check_first_documents(iter_json_lines(stream, block_bytes=1))
    stream.seek(start_offset)
    return True


def is_json_lines(stream: BufferedReader, records_path: PropertyPath | None) -> bool:
    """Return whether each line is a case, in which layout any malformed line is one reject."""
    if records_path and records_path != TOP_LEVEL_LIST:
        return False
    head = stream.peek(BUFFER_BYTES)
    lines = _list_first_lines(head)
    if not lines or lines[0].lstrip().startswith((b"[", b"<")):
        return False
    if _INDENTED_OBJECT.search(head) or _LINE_WITH_TRAILING_COMMA.match(head):
        return False
    if list_json_names(lines[0].decode(errors="replace").encode()) is not None:
        return records_path is not None or unwrap_response(lines[0]) is None
    # The first line may be malformed.
    if len(lines) < 2 or list_json_names(lines[1]) is None:
        return False
    return all(line.startswith(b"{") for line in lines[1:])


def _list_first_lines(head: bytes) -> list[bytes]:
    nonblank_lines = (line for line in islice(BytesIO(head), 1000) if not line.isspace())
    return list(islice(nonblank_lines, 3))


def _resolve_json_path(stream: BufferedReader, context: ReadContext) -> PropertyPath | None:
    """Return `records` or, for a rule without it, the level that has the rule's properties."""
    names = {*context.property_names, *context.column_hints}
    if context.settings.records or not context.property_names:
        return context.records_path
    head = stream.peek(BUFFER_BYTES)
    lines = _list_first_lines(head)
    if not head.lstrip().startswith(b"{") or (len(lines) > 1 and lines[1].startswith(b"{")):
        return None
    if names.intersection(list_json_names(head) or ()) or unwrap_response(head) is not None:
        return None
    outline = build_partial_json_outline(head)
    if outline.count_matches(names):
        return None
    if path := find_matching_path(outline, context.property_names):
        return None if path[-1].name == "content" else path  # A response, longer than `head`.
    has_empty_list = any(level.is_empty_list for level in outline.members.values())
    return (infer_json_path(outline, is_oversized=False) or None) if has_empty_list else None


def _iter_json_records(data: DataStream, context: ReadContext) -> Iterator[Record]:
    stream = data.stream
    path = _resolve_json_path(stream, context)
    if is_json_lines(stream, path):
        for line in iter_json_lines(stream):
            yield Record(line, None, data.class_name)
        return
    splitter = JsonSplitter(stream)
    if path is None or context.settings.records in CASE_RESPONSE_PATHS:
        yield from _iter_response_records(splitter, path, data.class_name)
        return
    documents = splitter.iter_documents(path)
    if context.settings.header_row or context.is_scan:
        documents = _name_array_elements(documents, context)
    for document in documents:
        yield Record(document, splitter.subscript, data.class_name)
    context.omitted_names.update(splitter.omitted_names)


def _iter_response_records(
    splitter: JsonSplitter, path: PropertyPath | None, class_name: str | None
) -> Iterator[Record]:
    """Yield the cases of each DX API response, and what any other value has at `path`."""
    may_be_response = True
    for document in splitter.iter_documents(None):
        records = unwrap_response(document) if may_be_response else None
        if records is not None:
            yield from records
        elif path and isinstance(document, bytes):
            yield from map(Record, JsonSplitter(BytesIO(document)).iter_documents(path))
        else:
            may_be_response = bool(path)  # Testing each case of a plain file would be slow.
            yield Record(document, None, class_name)


def _name_array_elements(
    documents: Iterable[bytes | UnreadableDocument], context: ReadContext
) -> Iterator[bytes | UnreadableDocument]:
    """Convert cases that are arrays to objects, named by the header row or else by position."""
    header_number = context.settings.header_row or 0
    names: list[str] = []
    has_objects = False
    for number, document in enumerate(documents, 1):
        if not isinstance(document, bytes) or document[:1] != b"[" or has_objects:
            has_objects |= number == 1
            yield document
        elif number == header_number:
            cells = [None if cell is None else str(cell) for cell in msgspec.json.decode(document)]
            names = match_columns(name_columns(cells), context)
        elif number > header_number:
            yield _convert_array(document, names)


def _convert_array(document: bytes, names: list[str]) -> bytes | UnreadableDocument:
    try:
        values = msgspec.json.decode(document, type=list[msgspec.Raw])
    except ValueError, RecursionError:  # Such as NaN, which the decoder accepts.
        try:
            elements = JsonSplitter(BytesIO(document)).iter_documents(None)
            values = [msgspec.Raw(value) for value in elements if isinstance(value, bytes)]
        except ValueError as error:
            return UnreadableDocument(f"not valid JSON: {str(error).partition(', but found')[0]}")
    if names and len(values) > len(names):
        return UnreadableDocument(f"the row has {len(values):,} values for {len(names):,} names")
    keys = names or map(str, range(1, len(values) + 1))
    return msgspec.json.encode(dict(zip(keys, values, strict=False)))


def _iter_table_records(data: DataStream, context: ReadContext) -> Iterator[Record]:
    encode = msgspec.json.Encoder().encode
    with open_table(data, context) as table:
        context.omitted_names.update((f"sheet {sheet}", None) for sheet in table.other_sheets)
        if table.header and any(
            map(any, table.header.grid.head[: max(table.header.row_number - 1, 0)])
        ):
            context.omitted_names["the rows above the header"] = None
        for row in table.rows:
            yield Record(encode(row) if isinstance(row, dict) else row)
