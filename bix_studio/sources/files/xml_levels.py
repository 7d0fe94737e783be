"""Finds the level of an XML file's cases, and checks the elements outside them."""

import re
from collections import Counter
from itertools import islice

from lxml import etree

from bix_studio.messages import Message, name_setting
from bix_studio.plan.tables import EXTRACT_TIME_COLUMN
from bix_studio.rules.property_path import TOP_LEVEL_LIST, get_segment_names
from bix_studio.sources.files.context import ReadContext, format_names
from bix_studio.sources.files.outline import (
    MAX_OUTLINE_DEPTH,
    MAX_OUTLINE_MEMBERS,
    Outline,
    create_ambiguous_level_error,
    find_matching_path,
    is_collection_name,
    is_metadata_name,
)

XmlElement = etree._Element

_OUTLINED_OCCURRENCES = 20  # Of each name below one parent. Further ones are only counted.
_NO_CASE_NAME = "no-case"  # The last name of the case path of a file that has no cases.
_ERROR_NAME = re.compile(r"(?i).*(error|fault|exception)s?(response)?|html")


def get_local_name(element: XmlElement) -> str:
    """Return the name of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def list_member_names(element: XmlElement) -> list[str]:
    """Return the names of the attributes and children of `element`, as paths have them."""
    attribute_names = ["@" + name.rpartition("}")[2] for name in element.attrib]
    return [*attribute_names, *map(get_local_name, element.iterchildren("*"))]


def build_xml_outline(element: XmlElement, depth: int = 0) -> Outline:
    """Return the outline of `element`, which may be incompletely parsed."""
    outline = Outline(size=1, is_structured=bool(len(element)))
    for name in element.attrib:
        outline.members["@" + name.rpartition("}")[2]] = Outline()
    # An attribute beside text qualifies a value. Without text, the attributes are a row.
    outline.is_structured |= bool(outline.members) and not (element.text or "").strip()
    counts = Counter[str]()
    for child in element.iterchildren("*"):
        name = get_local_name(child)
        counts[name] += 1
        member = outline.members.setdefault(name, Outline())
        member.is_list |= counts[name] > 1
        if counts[name] <= _OUTLINED_OCCURRENCES and depth < MAX_OUTLINE_DEPTH:
            member.merge(build_xml_outline(child, depth + 1))
        else:
            member.size += 1
    return outline


def find_case_path(root: XmlElement, context: ReadContext) -> list[str]:
    """Return the names of the elements from `root` down to a case."""
    root_name = get_local_name(root)
    records_path = context.records_path
    if records_path not in (None, TOP_LEVEL_LIST):
        names = [segment.name for segment in records_path or () if segment.name]
        includes_root = names[:1] == [root_name] and root.find(f"{{*}}{root_name}") is None
        return names if includes_root else [root_name, *names]
    if EXTRACT_TIME_COLUMN in root.attrib:
        return [root_name, "item"]
    if root_name.lower() == "pagedata":
        return [root_name]
    default_names = _get_default_case_names(root)
    if context.property_names:
        return [root_name, *_match_rule_properties(root, default_names, context.property_names)]
    return [root_name, *default_names] if len(root) or root.attrib else [root_name, _NO_CASE_NAME]


def _get_default_case_names(root: XmlElement) -> list[str]:
    """Return the name of the root's children if they are evidently the cases, or else no name."""
    child_names = {get_local_name(child) for child in root.iterchildren("*")}
    if len(child_names) != 1:
        return []
    (child_name,) = child_names
    is_case_name = child_name.lower() in ("pagedata", "item", "rowdata")
    is_list_of_pages = len(root[0]) > 0 and (len(root) > 1 or not root.attrib)
    return [child_name] if is_case_name or is_list_of_pages else []


def _match_rule_properties(
    root: XmlElement, default_names: list[str], property_names: tuple[str, ...]
) -> list[str]:
    """Return the path below `root` of the level that has `property_names`, for a rule without one.

    The default level is kept if it has any of them, unless another level is clearly the one.
    """
    outline = build_xml_outline(root)
    default_level = outline.members[default_names[0]] if default_names else outline
    default_count = default_level.count_matches(property_names)
    if default_names and default_count:
        return [] if outline.count_matches(property_names) > default_count else default_names
    if not default_count:
        if (path := find_matching_path(outline, property_names)) is not None:
            return list(get_segment_names(path))
        child_names = map(get_local_name, root.iterchildren("*"))
        return [_NO_CASE_NAME] if all(map(is_metadata_name, child_names)) else default_names
    for path, level in islice(outline.iter_levels(), 1, None):
        count = level.count_matches(property_names)
        *_, parent_name, name = (get_local_name(root), *get_segment_names(path))
        is_selected = path[0].name in property_names
        if not is_selected and count >= default_count and is_collection_name(parent_name, name):
            return list(get_segment_names(path))
        if not is_selected and count > default_count and level.is_list:
            raise create_ambiguous_level_error((), path)
    return []


class SiblingInspector:
    """Collects the elements outside the cases, and reports those that could be cases."""

    def __init__(self, case_path: list[str], context: ReadContext, file_name: str) -> None:
        self._case_path = case_path
        self._context = context
        self._file_name = file_name
        self._names: dict[str, None] = {}
        self._case_like_names: dict[str, None] = {}
        self._structured_counts = Counter[str]()

    def inspect_root(self, root: XmlElement) -> None:
        """Inspect what has been parsed of `root` and not yet released."""
        self.inspect_element(root, 0)

    def inspect_element(self, element: XmlElement, depth: int) -> None:
        """Inspect `element`, whose `depth` ancestors are on the case path."""
        if depth >= len(self._case_path) or not isinstance(element.tag, str):
            return
        name = get_local_name(element)
        if name != self._case_path[depth]:
            if len(self._names) < MAX_OUTLINE_MEMBERS:
                self._names[name] = None
                self._structured_counts[name] += bool(len(element))
                if name not in self._case_like_names and self._contains_case(element):
                    self._case_like_names[name] = None
        elif depth < len(self._case_path) - 1:
            attribute_names = (f"@{name}" for name in element.attrib if "}" not in name)
            self._context.omitted_names.update(dict.fromkeys(attribute_names))
            for child in element:
                self.inspect_element(child, depth + 1)

    def validate_file(self, root: XmlElement, *, has_cases: bool) -> None:
        """Raise ValueError if the file does not fit the rule, or record what it leaves out."""
        self.inspect_root(root)
        context = self._context
        context.omitted_names.update(self._names)
        case_like_names = [f"<{name}>" for name in self._case_like_names]
        is_implicit = context.records_path in (None, TOP_LEVEL_LIST)
        if not has_cases:
            self._require_empty(get_local_name(root))
        elif is_implicit and (case_like_names or (self._names and not context.property_names)):
            name = next(iter(self._case_like_names or self._names))
            raise ValueError(
                f"it has <{name}> beside its <{self._case_path[-1]}> cases;"
                " set records to select one of them"
            )
        elif case_like_names and not context.is_scan:
            message = f"{format_names(case_like_names)} is outside records, and was not read"
            context.add_notice(message, self._file_name)

    def _require_empty(self, root_name: str) -> None:
        """Accept a file without cases, unless its other elements suggest another kind of file."""
        is_other_kind = bool(self._case_like_names or _ERROR_NAME.fullmatch(root_name))
        is_named_for_cases = is_collection_name(root_name, self._case_path[-1])
        for name in self._names:
            structured_count = self._structured_counts[name]
            is_other_kind |= bool(_ERROR_NAME.fullmatch(name))
            if not is_metadata_name(name):
                is_other_kind |= structured_count > 1 or not is_named_for_cases
        if is_other_kind:
            content = format_names([f"<{name}>" for name in self._names or [root_name]])
            location = self._context.settings.records or "the level of the rule's properties"
            raise ValueError(
                Message(
                    t"it has nothing at {name_setting('source.records')} = {location}, but it has"
                    t" {content}"
                )
            )
        if self._names:
            self._context.add_notice("No cases, but other elements", self._file_name)

    def _contains_case(self, element: XmlElement) -> bool:
        """Return whether `element` or a descendant has a case's name or most of its properties."""
        property_names = set(self._context.property_names)
        case_name = self._case_path[-1].casefold()
        for node in islice(element.iter("*"), MAX_OUTLINE_MEMBERS):
            if member_names := list_member_names(node):
                match_count = len(property_names.intersection(member_names))
                is_case_name = get_local_name(node).casefold() == case_name
                if is_case_name or 2 * match_count > len(property_names):
                    return True
        return False
