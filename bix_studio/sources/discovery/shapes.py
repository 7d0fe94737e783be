"""Reinterprets the statistics of a path whose values have several shapes, so that none is lost."""

import re
from copy import copy

from bix_studio.sources.discovery.statistics import PathStatistics
from bix_studio.transform.decoding.clipboard_xml import TEXT_MEMBER, TYPE_MEMBER

_NAMESPACE = re.compile(r"\{[^{}]*\}")


def unify_shapes(node: PathStatistics, *, expand_strings: bool) -> PathStatistics:
    """Return `node` as the one shape that the decoder can read all of its values as.

    With `expand_strings`, strings that all contain JSON are that JSON. A single value among lists
    is a list of one. Plain text among elements with attributes or markup is their `#text`.
    """
    if expand_strings and _has_only_embedded_json(node):
        assert node.embedded
        node = node.embedded
    if node.filled_list_count and (node.filled_scalar_count or node.filled_page_count):
        elements = node.ensure_elements()
        has_scalars = node.filled_scalar_count or elements.filled_scalar_count
        pages = [level for level in (node, elements) if level.filled_page_count]
        if not elements.filled_list_count and not (has_scalars and not all(map(_has_text, pages))):
            node = copy(node)
            node.is_repeated_element = True
    elif node.filled_scalar_count and node.filled_page_count and _has_text(node):
        node = _move_scalars_to_text_member(node)
    return _merge_unqualified_members(node)


def remove_type_attribute(node: PathStatistics) -> PathStatistics:
    """Return `node` as it would be if no element had `xsi:type`."""
    if TYPE_MEMBER not in node.members:
        return node
    node = copy(node)
    node.members = {name: member for name, member in node.members.items() if name != TYPE_MEMBER}
    if node.members.keys() <= {TEXT_MEMBER}:
        if text := node.members.pop(TEXT_MEMBER, None):
            node.merge(text)
        node.page_count = 0
        node.filled_page_count = 0
    return node


def remove_namespaces(name: str) -> str:
    """Return `name` with each `{namespace}` replaced by its last word, for a column or table."""

    def get_label(match: re.Match[str]) -> str:
        words = re.findall(r"[A-Za-z][A-Za-z0-9]*", match[0])
        return f"{words[-1]}_" if words else ""

    return _NAMESPACE.sub(get_label, name)


def _has_only_embedded_json(node: PathStatistics) -> bool:
    embedded = node.embedded
    if not embedded or node.declared_type:
        return False
    value_count = node.filled_scalar_count + node.page_count + node.list_count
    has_values = any(member.scalar_count for member in embedded.list_descendants())
    return has_values and embedded.page_count + embedded.list_count == value_count


def _has_text(page: PathStatistics) -> bool:
    return TEXT_MEMBER in page.members or all(name.startswith("@") for name in page.members)


def _move_scalars_to_text_member(node: PathStatistics) -> PathStatistics:
    scalars = copy(node)
    scalars.members = {}
    scalars.elements = None
    scalars.page_count = 0
    scalars.filled_page_count = 0
    scalars.list_count = 0
    text = PathStatistics(node.depth + 1)
    for part in filter(None, (scalars, node.members.get(TEXT_MEMBER))):
        text.merge(part)
    page = copy(node)
    page.members = {TEXT_MEMBER: text} | node.members | {TEXT_MEMBER: text}
    page.page_count += node.scalar_count
    page.filled_page_count += node.filled_scalar_count
    page.scalar_count = 0
    page.filled_scalar_count = 0
    return page


def _merge_unqualified_members(page: PathStatistics) -> PathStatistics:
    """Add each element that was alone in its case to the members that qualify its name."""
    local_names = {name: name.rpartition("}")[2] for name in page.members if name.startswith("{")}
    if page.members.keys().isdisjoint(local_names.values()):
        return page
    members = {}
    for name, member in page.members.items():
        if local_names.get(name) in page.members:
            members[name] = PathStatistics(member.depth)
            members[name].merge(member)
            members[name].merge(page.members[local_names[name]])
        elif name not in local_names.values():
            members[name] = member
    page = copy(page)
    page.members = members
    return page
