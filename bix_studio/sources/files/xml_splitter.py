"""Splits an XML stream of any length into case documents."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO, cast

from lxml import etree

from bix_studio.plan.xml.layout import DEFAULT_ROOT_NAME, MANIFEST_ROOT, decode_element_name
from bix_studio.rules.property_path import TOP_LEVEL_LIST
from bix_studio.sources.files.context import ReadContext
from bix_studio.sources.files.envelopes import Record
from bix_studio.sources.files.xml_feed import XmlFeed
from bix_studio.sources.files.xml_levels import (
    SiblingInspector,
    XmlElement,
    find_case_path,
    get_local_name,
)
from bix_studio.transform.batch import MAX_CASE_BYTES, OVERSIZED_DOCUMENT
from bix_studio.transform.decoding.clipboard_xml import MAX_TAGS, SAFE_PARSER_OPTIONS, TOO_MANY_TAGS

BLOCK_BYTES = 2**18

_ENTITY_DECLARATION = re.compile(rb"(?s)(\s|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE[^>]*\[.*<!ENTITY")
_ENCODING_ERROR_CODES = (
    etree.ErrorTypes.ERR_INVALID_ENCODING,
    etree.ErrorTypes.ERR_UNSUPPORTED_ENCODING,
)


def iter_xml_records(stream: IO[bytes], context: ReadContext, file_name: str) -> Iterator[Record]:
    """Yield the cases of the UTF-8 `stream`.

    Raises ValueError if the structure around the cases is malformed. For an encoding error, its
    cause is a UnicodeError.
    """
    with translate_syntax_errors():
        head = stream.read(BLOCK_BYTES).lstrip()
        root = parse_root(head)
        if root.tag == MANIFEST_ROOT:
            return
        blocks = chain([head], iter(partial(stream.read, BLOCK_BYTES), b""))
        yield from _XmlSplitter(root, context, file_name).iter_records(blocks)


@contextmanager
def translate_syntax_errors() -> Iterator[None]:
    """Raise ValueError in place of lxml's syntax errors."""
    try:
        yield
    except etree.XMLSyntaxError as error:
        # The column is wrong, because the parser does not see the cases' content.
        reason = re.sub(r", column \d+$", "", error.msg)
        # lxml for Windows has an older libxml2, which reports invalid UTF-8 with a general code.
        is_encoding_error = error.code in _ENCODING_ERROR_CODES or "not proper UTF-8" in reason
        cause = UnicodeError(reason) if is_encoding_error else None
        raise ValueError(f"it is not well-formed XML: {reason}") from cause


class _XmlSplitter:
    """Splits one file. `root` has the elements that start in its first block."""

    def __init__(self, root: XmlElement, context: ReadContext, file_name: str) -> None:
        records_path = context.records_path
        self._case_path = find_case_path(root, context)
        self._siblings = SiblingInspector(self._case_path, context, file_name)
        root_name, *names = self._case_path
        is_implicit = records_path in (None, TOP_LEVEL_LIST)
        # An element at an explicit path may be a list, whose rowdata children are the cases.
        self._may_be_list = bool(names) and not is_implicit and names[-1] != "pagedata"
        self._class_name = None
        if is_implicit and names == ["item"] and root_name != DEFAULT_ROOT_NAME:
            self._class_name = decode_element_name(root_name)
        self._root = root
        self._open_case_count = 0
        self._last_case_was_rowdata = False
        self._has_cases = False
        self._unparsed_content = b""
        self._pending_bytes = 0  # Fed to the parser since elements were last released.
        self._pending_tags = 0

    def iter_records(self, blocks: Iterator[bytes]) -> Iterator[Record]:
        case_path = self._case_path
        tag_names = [case_path[-1], "rowdata"] if self._may_be_list else [case_path[-1]]
        # With a tag filter, lxml creates no Python object for any other element.
        parser = etree.XMLPullParser(
            ["start", "end"],
            tag=[f"{{*}}{name}" for name in (case_path[0], *tag_names)],
            encoding="utf-8",
            **SAFE_PARSER_OPTIONS,
        )
        feed = XmlFeed(blocks, tag_names)
        for fragment in feed:
            parser.feed(fragment)
            opened_path = None
            for event, element in parser.read_events():
                path = [get_local_name(node) for node in (element, *element.iterancestors())]
                path.reverse()
                if len(path) == 1:
                    self._root = element
                is_candidate = path == case_path or (
                    self._may_be_list and path == [*case_path, "rowdata"]
                )
                is_case = is_candidate and "REPEATINGTYPE" not in element.attrib
                self._has_cases |= is_candidate
                opened_path = path if is_case and event == "start" else None
                if is_case:
                    self._open_case_count += 1 if event == "start" else -1
                if event == "end" and is_case:
                    yield from self._end_case(element, is_rowdata=path != case_path)
                elif event == "end" and path == case_path:
                    self._last_case_was_rowdata = False
            if opened_path:
                may_be_list = self._may_be_list and opened_path == case_path
                self._unparsed_content = feed.remove_content(b"rowdata" if may_be_list else None)
            self._count_pending(fragment)
        self._siblings.validate_file(parser.close(), has_cases=self._has_cases)

    def _end_case(self, element: XmlElement, *, is_rowdata: bool) -> Iterator[Record]:
        if not is_rowdata and self._last_case_was_rowdata:
            # The element is the list of the rowdata cases, and not a case itself.
            _require_rowdata(element[-1])
        else:
            if is_rowdata:
                _require_rowdata(element.getprevious())
            key = element.get("id") if self._case_path[-1] == "item" and not is_rowdata else None
            yield Record(_serialize_case(element, self._unparsed_content), key, self._class_name)
        self._last_case_was_rowdata = is_rowdata
        self._unparsed_content = b""
        element.clear()
        self._release_predecessors(element)

    def _count_pending(self, fragment: bytes) -> None:
        """Enforce the size limits of a case, and free the elements outside any case."""
        self._pending_bytes += len(fragment)
        if self._pending_bytes <= 2 * BLOCK_BYTES:
            return
        self._pending_tags += fragment.count(b"<")
        if not self._open_case_count and b"<" in fragment:
            last_element = self._root
            while len(last_element):
                last_element = last_element[-1]
            self._siblings.inspect_root(self._root)
            self._release_predecessors(last_element)
        if self._pending_bytes > MAX_CASE_BYTES:
            raise ValueError(f"one case is {OVERSIZED_DOCUMENT.reason}")
        if self._pending_tags > MAX_TAGS:
            raise ValueError(f"one case is {TOO_MANY_TAGS}")

    def _release_predecessors(self, element: XmlElement) -> None:
        """Inspect and free every complete element that precedes `element`."""
        self._pending_bytes = 0
        self._pending_tags = 0
        ancestors = list(element.iterancestors())
        names = [get_local_name(ancestor) for ancestor in reversed(ancestors)]
        node = element
        for parent in ancestors:
            is_on_case_path = names == self._case_path[: len(names)]
            while node.getprevious() is not None:
                if is_on_case_path:
                    self._siblings.inspect_element(parent[0], len(names))
                del parent[0]
            node = parent
            names.pop()


def _require_rowdata(sibling: XmlElement | None) -> None:
    """Reject rowdata mixed with other elements, whose parent could be a list or a case."""
    if sibling is None or get_local_name(sibling) == "rowdata":
        return
    if "REPEATINGTYPE" not in next(sibling.iterancestors()).attrib:
        raise ValueError(
            f"it has <{get_local_name(sibling)}> beside <rowdata>;"
            " if the rows are the cases, end records with .rowdata()"
        )


def _serialize_case(element: XmlElement, unparsed_content: bytes) -> bytes:
    """Serialize `element`, with its inherited namespaces, around its `unparsed_content`."""
    if not unparsed_content:
        return etree.tostring(element, encoding="utf-8", with_tail=False)
    element.text = ""  # Forces a separate end tag.
    tags = etree.tostring(element, encoding="utf-8", with_tail=False)
    end_tag_start = tags.rfind(b"</")
    return b"".join([tags[:end_tag_start], unparsed_content, tags[end_tag_start:]])


def parse_root(head: bytes, *, recover: bool = False) -> XmlElement:
    """Return the root element, with the descendants that start within `head`.

    With `recover`, malformed content is skipped.
    """
    if _ENTITY_DECLARATION.match(head):
        raise ValueError("it declares XML entities, which are never resolved; remove its DTD")
    parser = etree.XMLPullParser(
        ["start"], encoding="utf-8", recover=recover, **SAFE_PARSER_OPTIONS
    )
    parser.feed(head)
    for _, root in parser.read_events():
        return cast(XmlElement, root)
    raise ValueError("it has no XML element")
