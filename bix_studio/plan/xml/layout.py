"""The element tree and element names that the XML writer and the XSD share."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from bix_studio.plan.tables import Column, Plan
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import CASE_PATH, LIST, PropertyPath

XSI_NAMESPACE = "http://www.w3.org/2001/XMLSchema-instance"
DEFAULT_ROOT_NAME = "Cases"
MANIFEST_ROOT = "pr_extract_manifest"

# The letters that every edition of XML 1.0, and so every parser, allows in a name.
_NAME_LETTERS = (
    "A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u0131\u0141-\u0148\u014a-\u017e\u0391-\u03a1\u03a3-\u03ce"
    "\u0410-\u044f\u3041-\u3094\u30a1-\u30fa\u4e00-\u9fa5\uac00-\ud7a3"
)
_INVALID_CHARACTER = f"[^{_NAME_LETTERS}0-9.-]"
# An underscore that would be read as an escape, an invalid first character, or any invalid one.
_NEEDS_ESCAPE_PATTERN = re.compile(
    f"_(?=x[0-9A-F]*_|x[0-9A-F]*{_INVALID_CHARACTER})|^[0-9.-]|{_INVALID_CHARACTER}"
)
_ESCAPE_PATTERN = re.compile(r"_x((?:10|[1-9A-F])?[0-9A-F]{4})?_")


def encode_element_name(name: str) -> str:
    """Return `name` as a valid XML name, escaping characters as `_xHHHH_` as SQL/XML does."""
    return _NEEDS_ESCAPE_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", name) or "_x_"


def decode_element_name(element_name: str) -> str:
    """Return the original name, the inverse of `encode_element_name`."""
    return _ESCAPE_PATTERN.sub(
        lambda match: chr(int(match[1], 16)) if match[1] else "", element_name
    )


def get_root_element_name(rule: Rule) -> str:
    """Return the name of the document's root element: the rule's class, if it has one."""
    return encode_element_name(rule.definition.class_ or DEFAULT_ROOT_NAME)


def get_key_attribute_name(rule: Rule) -> str:
    """Return the name of a case's key attribute: `id`, unless `key_columns` has a single name."""
    if len(rule.definition.key_columns) != 1:
        return "id"
    name = encode_element_name(rule.definition.key_columns[0])
    return "_x0078_mlns" if name == "xmlns" else name  # That would declare a namespace.


@dataclass
class LayoutElement:
    """The XML element of the property at `path`."""

    path: PropertyPath
    column: Column | None = None  # set for a single value, value list or value group
    children: dict[str, LayoutElement] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """The encoded element name. A key has that of its column, which `key_columns` sets."""
        if self.column and self.column.role == "key":
            return encode_element_name(self.column.name)
        return encode_element_name(self.path[-1].label)

    @cached_property
    def repeating_type(self) -> str:
        """The REPEATINGTYPE attribute of clipboard XML; "" for a single value or page."""
        mode = self.path[-1].mode
        if not mode:
            return ""
        element_type = "Property" if self.column else "Page"
        collection_type = "List" if mode == LIST else "Group"
        return element_type + collection_type


def build_xml_layout(plan: Plan) -> LayoutElement:
    """Return the element tree of one case."""
    columns = plan.main_table.get_columns_by_role("subscript") + plan.value_columns
    key_columns = plan.main_table.get_columns_by_role("key")
    # Otherwise the key appears only in the case's key attribute.
    if len(key_columns) > 1 or plan.key_is_selected:
        columns = key_columns + columns
    case_element = LayoutElement(CASE_PATH)
    for column in columns:
        element = case_element
        for depth, segment in enumerate(column.path):
            child = LayoutElement(column.path[: depth + 1])
            element = element.children.setdefault(segment.label, child)
        element.column = column
    return case_element
