"""The text, icon and check state of each cell of the property tree."""

from enum import IntEnum

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon

from bix_studio.formatting import format_count, truncate_text
from bix_studio.rules import edits
from bix_studio.rules.property_path import GROUP, LIST, format_path
from bix_studio.rules.value_types import TEXT_TYPES, DataType, normalize_value
from bix_studio.ui.tabs.definition.property_nodes import PropertyNode
from bix_studio.ui.theme import AMBER, BLUE, get_icon
from bix_studio.ui.widgets.builders import escape_tooltip
from bix_studio.ui.widgets.choices import TYPE_LABELS
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty

_MODE_SUFFIXES: dict[str, str] = {LIST: " List", GROUP: " Group"}
_MODE_ICONS: dict[str, str] = {LIST: "format-list-numbered", GROUP: "format-list-group"}
_TYPE_ICONS = {
    "text": "format-text",
    "integer": "numeric",
    "decimal": "decimal",
    "double": "decimal",
    "boolean": "toggle-switch-outline",
    "date": "calendar-outline",
    "datetime": "calendar-clock",
    "time": "clock-outline",
    "json": "code-json",
}
_TYPES_WITH_LIMITS = (*TEXT_TYPES, "decimal", "integer")


class PropertyColumn(IntEnum):
    """The columns of the property tree."""

    NAME = 0
    TYPE = 1
    MAP_TO = 2
    LENGTH = 3
    FILL_RATE = 4
    EXAMPLE = 5


def get_display_text(node: PropertyNode, column: int, *, is_scanned: bool) -> str:
    """Return the text of a cell. `is_scanned` is whether the source has a discovery result."""
    match column:
        case PropertyColumn.NAME:
            return truncate_text(node.path[-1].name, 100)
        case PropertyColumn.TYPE:
            if node.is_lookup:
                return "Lookup"
            is_page = node.children or (node.discovered and node.discovered.is_page)
            label = "Page" if is_page else TYPE_LABELS[node.value_type]
            return label + _MODE_SUFFIXES.get(node.path[-1].mode, "")
        case PropertyColumn.MAP_TO:
            return node.output_name
        case PropertyColumn.LENGTH if node.selection:
            return edits.format_type_limits(node.selection)
        case PropertyColumn.EXAMPLE if node.shaping:
            return node.shaping
        case _ if node.is_lookup or (node.parent and node.parent.is_lookup):
            return ""  # The scan does not read lookups.
        case PropertyColumn.FILL_RATE | PropertyColumn.EXAMPLE if (
            node.discovered and node.discovered.is_in_stream
        ):
            return node.discovered.access if column == PropertyColumn.EXAMPLE else ""
        case PropertyColumn.FILL_RATE if node.discovered:
            return format_fill_rate(node.discovered)
        case PropertyColumn.EXAMPLE if node.discovered:
            return " ".join(format_example(node.discovered).split())
        case PropertyColumn.EXAMPLE if is_scanned:
            return "Not found in scan"
    return ""


def get_edit_text(node: PropertyNode, column: int) -> str | None:
    """Return the initial text of a cell's editor, or None if the cell is read-only."""
    if node.children:
        is_table = bool(node.path[-1].mode and node.output_name)
        return node.output_name if is_table and column == PropertyColumn.MAP_TO else None
    if node.selection is None:
        return node.output_name if node.is_key and column == PropertyColumn.MAP_TO else None
    match column:
        case PropertyColumn.TYPE:
            return node.selection.type
        case PropertyColumn.MAP_TO:
            return node.output_name
        case PropertyColumn.LENGTH if node.selection.type in _TYPES_WITH_LIMITS:
            return edits.format_type_limits(node.selection)
    return None


def get_check_state(node: PropertyNode) -> Qt.CheckState:
    """Return whether all, some or none of the values at or below `node` are selected."""
    if node.selected_count and node.selected_count == node.leaf_count:
        return Qt.CheckState.Checked
    return Qt.CheckState.PartiallyChecked if node.selected_count else Qt.CheckState.Unchecked


def get_node_icon(node: PropertyNode) -> QIcon:
    """Return the icon of the node's lookup, mask, personal data, key, mode or type."""
    if node.is_lookup:
        return get_icon("table-search", BLUE)
    if node.selection and node.selection.mask:
        return get_icon("shield-check", BLUE)
    if node.personal_data:
        return get_icon("shield-alert-outline", AMBER)
    if node.is_key:
        return get_icon("key", AMBER)
    if mode := node.path[-1].mode:
        return get_icon(_MODE_ICONS[mode], BLUE)
    return get_icon("file-outline" if node.children else _TYPE_ICONS[node.value_type])


def format_tooltip(node: PropertyNode) -> str:
    """Return the node's path and what the scan found, as HTML."""
    text = format_path(node.path)
    if node.is_key:
        text += "\nThe key is in every table, even if it is not selected."
    if node.personal_data:
        text += f"\nProbably personal data ({node.personal_data}). Right-click to mask it."
    if node.discovered and node.discovered.access:
        text += f"\n{node.discovered.access}"
    if node.discovered and node.discovered.max_length and not node.discovered.children:
        label = "Maximum length" if node.discovered.is_in_stream else "Longest value"
        text += f"\n{label}: {format_count(node.discovered.max_length, 'character')}"
    return escape_tooltip(text)


def format_fill_rate(discovered: DiscoveredProperty) -> str:
    """Return the fill rate as a percentage; a nonzero rate is never shown as 0%."""
    return "<1%" if 0 < discovered.fill_rate < 0.005 else f"{discovered.fill_rate:.0%}"


def format_example(discovered: DiscoveredProperty) -> str:
    """Return a page list's maximum size, a group's subscripts, or one example value."""
    mode = discovered.path[-1].mode
    if discovered.children and mode == LIST:
        if discovered.max_length == 1:
            return "At most 1 row: right-click for columns"
        return f"Up to {format_count(discovered.max_length, 'row')}"
    if mode == GROUP:
        return ", ".join(discovered.examples)
    if not discovered.examples:
        return ""
    try:  # Normalized as in the output, since Pega's timestamp format is hard to read.
        return normalize_value(discovered.examples[0], DataType(discovered.type)) or ""
    except ValueError:
        return discovered.examples[0]
