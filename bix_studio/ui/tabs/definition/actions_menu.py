"""The Definition tab's Actions menu, which is also the property tree's context menu."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import Property, ValueType
from bix_studio.rules.property_path import (
    CASE_PATH,
    GROUP,
    LIST,
    PropertyPath,
    format_path,
    get_table_path,
)
from bix_studio.ui.dialogs.add_paths import AddPathsDialog
from bix_studio.ui.dialogs.base import ask_for_text
from bix_studio.ui.dialogs.column_order import ColumnOrderDialog
from bix_studio.ui.dialogs.rename_columns import RenameColumnsDialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.shaping.actions import ShapingActions
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn, get_edit_text
from bix_studio.ui.tabs.definition.property_nodes import PropertyNode
from bix_studio.ui.tabs.definition.property_tree import PropertyTree
from bix_studio.ui.widgets.choices import TYPE_LABELS

MAX_LISTED_TABLES = 100


class PropertyActionsMenu(QMenu):
    """Actions on the highlighted properties and the output tables. Rebuilt whenever it opens."""

    freeze_requested = Signal()

    def __init__(self, parent: QWidget, document: RuleDocument, tree: PropertyTree) -> None:
        super().__init__(parent)
        self._dialog_parent = parent
        self._document = document
        self._tree = tree
        self._model = tree.property_model
        self._commands = tree.property_model.commands
        self.shaping = ShapingActions(parent, document)
        self.aboutToShow.connect(self._populate_menu)

    def open_add_paths_dialog(self) -> None:
        """Ask for property paths, and select them."""
        dialog = AddPathsDialog(self._dialog_parent)
        dialog.paths_accepted.connect(self._select_paths)
        dialog.open()

    def open_column_order_dialog(self) -> None:
        """Ask for the column order. The rule must have a plan."""
        assert self._document.plan
        dialog = ColumnOrderDialog(self._dialog_parent, self._document.plan)
        dialog.order_accepted.connect(self._commands.order_columns)
        dialog.open()

    def open_rename_table_dialog(self, path: PropertyPath) -> None:
        """Ask for the name of the output table at `path`. The rule must have a plan."""
        assert self._document.plan
        table = next(table for table in self._document.plan.tables if table.path == path)
        rename = partial(self._commands.rename_table, path)
        label = "Name (empty for the default):"
        ask_for_text(self._dialog_parent, "Rename Table", label, table.name, rename)

    def open_rename_columns_dialog(self) -> None:
        """Ask how to rename all columns or the highlighted ones. The rule must have a plan."""
        paths = {leaf.path for leaf in self._get_highlighted_leaves() if leaf.selection}
        dialog = RenameColumnsDialog(self._dialog_parent, self._document.rule, paths)
        dialog.rule_accepted.connect(lambda rule: self._document.apply_edit(rule, "Rename columns"))
        dialog.open()

    def _get_highlighted_leaves(self) -> list[PropertyNode]:
        nodes = self._tree.get_highlighted_nodes()
        return [leaf for node in nodes for leaf in node.iter_visible_leaves()]

    def _ask_for_text_length(self) -> None:
        leaves = self._get_highlighted_leaves()

        def set_length(text: str) -> None:
            try:
                self._commands.set_text_length(leaves, text)
            except ValueError as error:
                self._document.edit_rejected.emit(BixError(str(error)))

        label = "Length of the highlighted text columns (empty for no limit):"
        ask_for_text(self._dialog_parent, "Set Length", label, "", set_length)

    def _populate_menu(self) -> None:
        for submenu in self.findChildren(QMenu):
            submenu.deleteLater()
        self.clear()
        self._add_selection_actions()
        self.addSeparator()
        self._add_property_actions(self._tree.get_highlighted_nodes())
        self.addSeparator()
        self._add_shaping_actions(self._tree.get_highlighted_nodes())
        self.addSeparator()
        self._add_rule_actions()

    def _add_selection_actions(self) -> None:
        leaves = list(self._model.root.iter_visible_leaves())
        self.addAction("Select All Shown", partial(self._commands.set_selected, leaves, True))
        self.addAction("Deselect All Shown", partial(self._commands.set_selected, leaves, False))
        self.addAction("Add Paths…", self.open_add_paths_dialog)

    def _add_property_actions(self, nodes: list[PropertyNode]) -> None:
        type_menu = self.addMenu("Set Type")
        type_menu.setEnabled(bool(nodes))
        for value_type, label in TYPE_LABELS.items():
            type_menu.addAction(label, partial(self._commands.set_type, nodes, value_type))

        node = nodes[0] if len(nodes) == 1 else None
        action = self.addAction(
            "Map To…", partial(self._tree.edit_current_row, PropertyColumn.MAP_TO)
        )
        action.setEnabled(
            node is not None and get_edit_text(node, PropertyColumn.MAP_TO) is not None
        )
        if node and not node.children:
            edit_length = partial(self._tree.edit_current_row, PropertyColumn.LENGTH)
            action = self.addAction("Set Length…", edit_length)
            action.setEnabled(get_edit_text(node, PropertyColumn.LENGTH) is not None)
        else:
            self.addAction("Set Length…", self._ask_for_text_length).setEnabled(bool(nodes))

        is_group = node is not None and node.path[-1].mode == GROUP
        action = self.addAction(
            "Treat as a Page" if is_group else "Treat as a Group",
            lambda: self._model.toggle_group_mode(nodes[0]),
        )
        action.setEnabled(node is not None and _can_toggle_group_mode(node))

    def _add_shaping_actions(self, nodes: list[PropertyNode]) -> None:
        table_path = CASE_PATH
        if len(nodes) == 1:
            (node,) = nodes
            table_path = get_table_path(node.path)
            if not node.children:
                plain = Property(path=format_path(node.path), type=node.value_type)
                self.shaping.add_value_actions(self, node.selection or plain)
            if node.path[-1].mode:
                is_page_list = node.children and node.path[-1].mode == LIST
                max_row_count = (
                    node.discovered.max_length if node.discovered and is_page_list else 0
                )
                self.shaping.add_list_actions(self, node.path, max_row_count)
            if node.children:
                self.shaping.add_derived_column_actions(self, node.path)
                self.shaping.add_lookup_actions(self, node.path)
        leaves = (leaf for node in nodes for leaf in node.iter_visible_leaves())
        self.shaping.add_mask_actions(self, [leaf.path for leaf in leaves])
        if paths := self._model.find_unmasked_personal_data():
            self.addAction(
                "Hash All Likely Personal Data", partial(self.shaping.set_mask, paths, "hash")
            )
        self.shaping.add_formula_actions(self, table_path)

    def _add_rule_actions(self) -> None:
        plan = self._document.plan
        definition = self._document.rule.definition
        action = self.addAction("Rename Columns…", self.open_rename_columns_dialog)
        action.setEnabled(plan is not None)
        action = self.addAction("Order Columns…", self.open_column_order_dialog)
        action.setEnabled(plan is not None)
        table_menu = self.addMenu("Rename Table")
        for table in plan.tables[:MAX_LISTED_TABLES] if plan else ():
            table_menu.addAction(
                table.name.replace("&", "&&"), partial(self.open_rename_table_dialog, table.path)
            )
        if any(try_parse_path(selection.path) is None for selection in definition.properties):
            self.addAction("Remove Invalid Paths", lambda: self._commands.remove_invalid_paths())
        action = self.addAction(
            "Freeze Get All Properties into a List", lambda: self.freeze_requested.emit()
        )
        action.setEnabled(definition.all_properties)

    def _select_paths(self, paths: list[PropertyPath]) -> None:
        """Select `paths`. The path of a page, list or group selects all values below it."""
        types_by_path: list[tuple[PropertyPath, ValueType]] = []
        for path in paths:
            if node := self._model.nodes.get(path):
                types_by_path += [(leaf.path, leaf.value_type) for leaf in node.iter_leaves()]
            else:
                types_by_path.append((path, "text"))
        self._commands.select_paths(types_by_path)


def _can_toggle_group_mode(node: PropertyNode) -> bool:
    mode = node.path[-1].mode
    is_page_or_group = mode == GROUP or (mode != LIST and bool(node.children))
    return is_page_or_group and node.discovered is not None
