"""Parses clipboard XML, BIX Studio's XML output and other XML into dicts, lists and strings."""

import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from lxml import etree

from bix_studio.plan.xml.layout import XSI_NAMESPACE, decode_element_name
from bix_studio.rules.property_path import MAX_DEPTH

# Entities and DTDs are never resolved. `huge_tree` admits text over 10 MB; MAX_CASE_BYTES holds.
SAFE_PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": False,
    "load_dtd": False,
    "no_network": True,
    "huge_tree": True,
    "remove_comments": True,
    "remove_pis": True,
}

# A parsed element takes about 30 times the bytes of its shortest markup.
MAX_TAGS = 1_500_000
TOO_MANY_TAGS = f"made of more than {MAX_TAGS:,} XML tags"
TEXT_MEMBER = "#text"  # The text of an element that also has attributes or children.
TYPE_MEMBER = "@xsi:type"

_XSI_PREFIX = f"{{{XSI_NAMESPACE}}}"
_XSI_NIL = f"{_XSI_PREFIX}nil"
_XSI_TYPE = f"{_XSI_PREFIX}type"
_INLINE_NAME = re.compile("a|b|bold|br|code|em|i|italic|p|span|strong|sub|sup|u")
_UNRESOLVED_ENTITY = "it uses an XML entity, which is never resolved"
_OUTPUT_ATTRIBUTES = ("id", "pxRunIdentifier", "pxExtractIdentifier", "pxExtractDateTime")
_thread_state = threading.local()

type XmlValue = str | list[XmlValue] | dict[str, XmlValue] | None


@dataclass(slots=True)
class XmlProjection:
    """The child elements to read; all of them if `members` is empty. The others become None."""

    members: dict[str, XmlProjection] = field(default_factory=dict)
    is_list: bool = False
    rows: XmlProjection | None = None  # For a declared group's rows, in place of this projection.
    is_scalar: bool = False  # The element's text is its value, even if it has attributes.
    is_scan: bool = False  # Every member is read, and names that namespaces share are qualified.


_ALL_MEMBERS = XmlProjection()


class RepeatedElements(list[Any]):
    """Sibling elements of one name, in XML that does not declare its lists."""


class DeclaredGroup(dict[str, Any]):
    """A page group or value group that has the attribute REPEATINGTYPE."""


def parse_clipboard_xml(document: bytes, projection: XmlProjection) -> XmlValue:
    """Return the root element's value. Raise ValueError with the reason for a reject."""
    root = _parse_root(document)
    is_own_output = _is_own_output(root)
    if is_own_output:
        for name in _OUTPUT_ATTRIBUTES:
            root.attrib.pop(name, "")
    return _read_element(root, projection, is_own_output, 0) or {}


def list_root_member_names(document: bytes) -> list[str] | None:
    """Return the local names of the root's members, or None if `document` is malformed."""
    try:
        root = _parse_root(document)
    except ValueError:
        return None
    names = [_get_local_name(str(child.tag)) for child in root]
    if _is_own_output(root):
        names = list(map(decode_element_name, names))
    names += [f"@{_get_local_name(name)}" for name in root.attrib]
    return [*names, TEXT_MEMBER] if (root.text or "").strip() else names


def _parse_root(document: bytes) -> etree._Element:
    if len(document) > MAX_TAGS and document.count(b"<") > MAX_TAGS:
        raise ValueError(TOO_MANY_TAGS)
    if not hasattr(_thread_state, "parser"):
        _thread_state.parser = etree.XMLParser(encoding="utf-8", **SAFE_PARSER_OPTIONS)
    try:
        root: etree._Element = etree.fromstring(document, _thread_state.parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not well-formed XML: {error.msg}") from None
    if root.getroottree().docinfo.doctype and b"<!ENTITY" in document:
        raise ValueError("it declares XML entities, which are never resolved")
    return root


def _is_own_output(root: etree._Element) -> bool:
    return root.tag == "item" and "pxExtractDateTime" in root.attrib


def _read_element(
    element: etree._Element, projection: XmlProjection, is_own_output: bool, depth: int
) -> XmlValue:
    """Return the value of `element`. It runs for each element, so it avoids calls for leaves."""
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    page: dict[str, Any] = {}
    for attribute, text in element.items():
        if attribute == "REPEATINGINDEX":
            continue
        if attribute == "REPEATINGTYPE":
            return _read_rows(element, text, projection.rows or projection, is_own_output, depth)
        if attribute == _XSI_NIL and text in ("true", "1"):
            return None
        if attribute[0] == "{":
            _add_qualified_attribute(page, element, attribute, projection)
        else:
            page["@" + attribute] = text
    if not len(element) and (not page or projection.is_scalar):
        return element.text or ""
    if projection.is_scalar and (mixed_text := _read_mixed_text(element)) is not None:
        return mixed_text

    members = projection.members
    default_member = projection if projection.is_scan else _ALL_MEMBERS
    shared_names = _find_shared_names(element) if projection.is_scan else ()
    for child in element:
        name: Any = child.tag
        member = members.get(name)
        if member is None:
            if type(name) is not str:
                raise ValueError(_UNRESOLVED_ENTITY)
            if name[0] == "{" or shared_names:
                name = _get_member_name(child, members, shared_names)
            elif members and "{}" + name in members:
                name = "{}" + name
            if is_own_output:
                name = decode_element_name(name)
            if members and name not in members:
                page[name] = None
                continue
            member = members.get(name, default_member)
        if len(child) or child.keys():
            value = _read_element(child, member, is_own_output, depth + 1)
        else:
            value = child.text or ""
        if name not in page:
            is_single_row = member.is_list and value and not isinstance(value, list)
            page[name] = RepeatedElements([value]) if is_single_row else value
        elif type(page[name]) is RepeatedElements:
            page[name].append(value)
        else:
            page[name] = RepeatedElements([page[name], value])
    is_text_selected = TEXT_MEMBER in members
    if not members or is_text_selected:
        mixed_text = _read_mixed_text(element, accept_only_markup=is_text_selected)
        if mixed_text is not None:
            page[TEXT_MEMBER] = mixed_text
    return page


def _get_local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _find_shared_names(element: etree._Element) -> Collection[str]:
    """Return the local names that children of `element` have in more than one namespace."""
    tags = {str(child.tag) for child in element}
    if not any(tag[0] == "{" for tag in tags):
        return ()
    return {name for name, count in Counter(map(_get_local_name, tags)).items() if count > 1}


def _get_member_name(
    child: etree._Element, members: dict[str, XmlProjection], shared_names: Collection[str]
) -> str:
    """Return the local name of `child`, unless it is ambiguous or is selected with its prefix.

    An ambiguous name is `{namespace}name`, with empty braces if it has no namespace.
    """
    tag = str(child.tag)
    local_name = _get_local_name(tag)
    if local_name in shared_names:
        return tag if tag[0] == "{" else "{}" + tag
    prefixed_name = f"{child.prefix}:{local_name}"
    return prefixed_name if prefixed_name in members else local_name


def _add_qualified_attribute(
    page: dict[str, Any], element: etree._Element, attribute: str, projection: XmlProjection
) -> None:
    """Add an attribute that has a namespace, under each name by which it can be selected."""
    text = element.attrib[attribute]
    if attribute.startswith(_XSI_PREFIX):
        if attribute == _XSI_TYPE and (projection.is_scan or TYPE_MEMBER in projection.members):
            page[TYPE_MEMBER] = text
        return
    namespace, _, local_name = attribute[1:].rpartition("}")
    is_shared = sum(_get_local_name(name) == local_name for name in element.attrib) > 1
    if is_shared or projection.members:
        page["@" + attribute] = text
    if projection.members:
        prefixes = (prefix for prefix, uri in element.nsmap.items() if uri == namespace)
        page.update((f"@{prefix}:{local_name}", text) for prefix in prefixes)
    if local_name not in element.attrib and not (is_shared and projection.is_scan):
        page["@" + local_name] = text


def _read_mixed_text(element: etree._Element, *, accept_only_markup: bool = False) -> str | None:
    """Return the text of `element` with that of its inline markup, or None if it has no text.

    With `accept_only_markup`, an element that consists of markup such as `<i>` has text too.
    """
    own_text = "".join([element.text or "", *(child.tail or "" for child in element)])
    if not own_text.strip():
        names = {_get_local_name(str(child.tag)) for child in element if accept_only_markup}
        if not names or not all(map(_INLINE_NAME.fullmatch, names)):
            return None
    return "".join(_iter_text(element)) if len(element) else own_text


def _iter_text(element: etree._Element) -> Iterator[str]:
    for event, node in etree.iterwalk(element, events=("start", "end")):
        if event == "start":
            yield "\n" if _get_local_name(str(node.tag)) == "br" else node.text or ""
        elif node is not element:
            yield node.tail or ""


def _read_rows(
    element: etree._Element, mode: str, projection: XmlProjection, is_own_output: bool, depth: int
) -> XmlValue:
    """Return the list or group in `element`, whose REPEATINGTYPE is `mode`."""
    subscripts = []
    rows: list[XmlValue] = []
    has_pages = mode.startswith("Page")
    for position, child in enumerate(element, 1):
        if type(child.tag) is not str:
            raise ValueError(_UNRESOLVED_ENTITY)
        row = _read_element(child, projection, is_own_output, depth + 1)
        is_empty_page = has_pages and type(row) is str and not row.strip()
        rows.append({} if is_empty_page else row)
        subscripts.append(child.get("REPEATINGINDEX", str(position)))
    if mode.endswith("Group"):
        return DeclaredGroup(zip(_number_duplicates(subscripts), rows, strict=True))
    if len(rows) > 1 and all(map(str.isdecimal, subscripts)):
        positions = list(map(int, subscripts))
        return [rows[index] for index in sorted(range(len(rows)), key=positions.__getitem__)]
    return rows


def _number_duplicates(subscripts: list[str]) -> list[str]:
    """Return distinct subscripts, so that no row is lost: a second `Owner` becomes `Owner#2`."""
    if len(set(subscripts)) == len(subscripts):
        return subscripts
    used_subscripts = set(subscripts)
    counts = Counter[str]()
    numbered_subscripts = []
    for subscript in subscripts:
        counts[subscript] += 1
        numbered = subscript
        while counts[subscript] > 1 and numbered in used_subscripts:
            numbered = f"{subscript}#{counts[subscript]}"
            counts[subscript] += numbered in used_subscripts
        used_subscripts.add(numbered)
        numbered_subscripts.append(numbered)
    return numbered_subscripts
