"""Undoable edits of a rule's selected properties."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from bix_studio.plan.tables import pin_generated_names
from bix_studio.rules import edits
from bix_studio.rules.condition_edits import iter_conditions, update_conditions
from bix_studio.rules.model import MaskMethod, Property, Rule, ValueType
from bix_studio.rules.property_path import (
    GROUP,
    PropertyPath,
    format_path,
    get_segment_names,
)
from bix_studio.rules.value_types import TEXT_TYPES
from bix_studio.ui.model.column_edits import remove_selections, rename_column
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tabs.definition.property_nodes import PropertyNode
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty

type GroupModes = dict[tuple[str, ...], bool]  # Segment names of a page -> whether it is a group.

MAX_SYNCHRONOUS_PATH_COUNT = 1000  # A larger plan or tree is built in the background.
_MASKS_BY_STRICTNESS: tuple[MaskMethod, ...] = ("redact", "hash", "last4")


class PropertyCommands:
    """Applies the Definition tab's edits to a document, each as one undo step."""

    def __init__(self, document: RuleDocument) -> None:
        self._document = document
        self.user_mode_overrides: GroupModes = {}
        # Kept so that deselecting neither restructures the tree nor loses a property's settings.
        self._deselected_modes: GroupModes = {}
        self._deselected_properties: dict[PropertyPath, Property] = {}

    def get_mode_overrides(self, rule: Rule) -> GroupModes:
        """Return the page modes that override discovery. Paths in `rule` take precedence."""
        return self._deselected_modes | self.user_mode_overrides | edits.get_mode_overrides(rule)

    def select_paths(self, types_by_path: Iterable[tuple[PropertyPath, ValueType]]) -> None:
        """Select each path with the given type, or with its settings when last deselected."""
        leaves = self._document.get_discovered_leaves()
        properties = [
            self._create_property(path, value_type, leaves) for path, value_type in types_by_path
        ]
        rule = edits.select_properties(self._document.rule, properties)
        # Planning a large rule is slow, and an edit that could change a name pins it beforehand.
        if len(rule.definition.properties) <= MAX_SYNCHRONOUS_PATH_COUNT:
            rule = self._document.pin_names(rule)
        self._document.apply_edit(rule, "Select properties")

    def set_selected(self, leaves: Sequence[PropertyNode], selected: bool) -> None:
        """Select or deselect `leaves`."""
        if selected:
            self.select_paths((leaf.path, leaf.value_type) for leaf in leaves if not leaf.selection)
            return
        self._deselected_properties |= {
            leaf.path: leaf.selection for leaf in leaves if leaf.selection
        }
        self._deselected_modes |= edits.derive_mode_overrides(
            leaf.path for leaf in leaves if leaf.discovered
        )
        paths = {leaf.path for leaf in leaves}
        remove_selections(
            self._document,
            lambda selection: edits.parse_source_path(selection.path) in paths,
            "Deselect properties",
        )

    def set_type(self, nodes: Iterable[PropertyNode], value_type: ValueType) -> None:
        """Set the type of the selected, visible values at or below `nodes`."""
        self._update_properties(
            [leaf for node in nodes for leaf in node.iter_visible_leaves()],
            lambda selection: edits.change_property_type(selection, value_type),
            "Change type",
        )

    def set_type_limits(self, leaf: PropertyNode, text: str) -> None:
        """Set the length, or the precision and scale. Raise ValueError if `text` is invalid."""
        self._update_properties(
            [leaf], lambda selection: edits.apply_type_limits(selection, text), "Change length"
        )

    def set_text_length(self, leaves: Iterable[PropertyNode], text: str) -> None:
        """Set the length of the text values among `leaves`. Raise ValueError for invalid `text`."""
        self._update_properties(
            [leaf for leaf in leaves if leaf.value_type in TEXT_TYPES],
            lambda selection: edits.apply_type_limits(selection, text),
            "Change length",
        )

    def rename_column(self, leaf: PropertyNode, name: str) -> None:
        """Set a value's column name; an empty `name` restores the default."""
        plan = self._document.plan
        if plan is None:
            raise ValueError("A property path is invalid. Fix it before you rename a column.")
        keys = [key for key in plan.main_table.get_columns_by_role("key") if key.path == leaf.path]
        values = [column for column in plan.value_columns if column.selection == leaf.selection]
        if columns := (values if leaf.selection else []) or keys:
            rename_column(self._document, columns[0], name)

    def rename_table(self, path: PropertyPath, name: str) -> None:
        """Set the name of the table at `path`; an empty `name` restores the default."""
        self._apply_edit(
            edits.set_table_name(self._document.rule, path, name.strip()), "Rename table"
        )

    def toggle_group_mode(self, node: PropertyNode) -> None:
        """Convert a page to a group or back. If it had selected values, select all new values."""
        names = get_segment_names(node.path)
        override = {names: node.path[-1].mode != GROUP}
        self.user_mode_overrides |= override
        selected_paths = [leaf.path for leaf in node.iter_leaves() if leaf.selection]
        # Any new value may come from one that was masked.
        masks = {selection.mask for leaf in node.iter_leaves() for selection in leaf.selections}
        mask = next((mask for mask in _MASKS_BY_STRICTNESS if mask in masks), None)
        rule = edits.deselect_properties(
            self._document.pin_names(self._document.rule), selected_paths
        )
        if selected_paths and (discovery := self._document.discovery):
            properties = [
                self._create_property(leaf.path, leaf.type, {leaf.path: leaf})
                for leaf in discovery.iter_leaves(self.get_mode_overrides(rule) | override)
                if get_segment_names(leaf.path[: len(names)]) == names
            ]
            if mask:
                properties = [replace(selection, mask=mask) for selection in properties]
            rule = edits.select_properties(rule, properties)
        self._apply_edit(rule, "Change page or group")

    def remove_invalid_paths(self) -> None:
        """Remove the properties whose path cannot be parsed."""
        rule = self._document.rule
        valid_properties = [
            selection
            for selection in rule.definition.properties
            if edits.try_parse_path(selection.path)
        ]
        self._document.apply_edit(edits.replace_properties(rule, valid_properties), "Remove paths")

    def order_columns(self, selections: Sequence[Property]) -> None:
        """Sort the properties as in `selections`. Properties that are not listed come first."""
        rule = pin_generated_names(self._document.rule)
        positions = {selection: position for position, selection in enumerate(selections)}
        pairs = zip(
            self._document.rule.definition.properties, rule.definition.properties, strict=True
        )
        properties = [
            pinned for _, pinned in sorted(pairs, key=lambda pair: positions.get(pair[0], -1))
        ]
        self._document.apply_edit(edits.replace_properties(rule, properties), "Order columns")

    def freeze_properties(self, resolved_rule: Rule) -> None:
        """Select the properties of `resolved_rule`, and turn off Get All Properties."""
        rule = edits.select_properties(self._document.rule, resolved_rule.definition.properties)
        rule = replace(rule, definition=replace(rule.definition, all_properties=False))
        typed_conditions = {
            replace(item, type=None): item for item in iter_conditions(resolved_rule)
        }
        rule = update_conditions(rule, lambda item: typed_conditions.get(item, item))
        self._document.apply_edit(pin_generated_names(rule), "Freeze properties")

    def _create_property(
        self,
        path: PropertyPath,
        value_type: ValueType,
        discovered_leaves: Mapping[PropertyPath, DiscoveredProperty],
    ) -> Property:
        if deselected := self._deselected_properties.get(path):
            # Selecting a value again gives a plain column, with its type and mask.
            return edits.copy_property(deselected, path=format_path(path), aggregate=None, where={})
        if (discovered := discovered_leaves.get(path)) and discovered.type == value_type:
            return discovered.to_property()
        return Property(path=format_path(path), type=value_type)

    def _update_properties(
        self,
        leaves: Iterable[PropertyNode],
        update: Callable[[Property], Property],
        description: str,
    ) -> None:
        paths = [leaf.path for leaf in leaves]
        rule = self._document.pin_names(self._document.rule)  # `update` generates no name.
        self._document.apply_edit(edits.update_properties(rule, paths, update), description)

    def _apply_edit(self, rule: Rule, description: str) -> None:
        self._document.apply_edit(self._document.pin_names(rule), description)
