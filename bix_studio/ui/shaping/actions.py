"""The shaping actions of the property tree's and the preview's context menus."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QDialog, QMenu, QWidget

from bix_studio.errors import BixError
from bix_studio.plan.column_renaming import keep_column_names
from bix_studio.plan.tables import Column
from bix_studio.rules import shaping_edits
from bix_studio.rules.edits import set_stored_format, try_parse_path
from bix_studio.rules.model import CalculatedColumn, ErrorAction, MaskMethod, Property, Rule
from bix_studio.rules.property_path import (
    LIST,
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    parse_path,
)
from bix_studio.ui.dialogs.base import ask_for_date_format, ask_for_text, show_error
from bix_studio.ui.model.column_edits import remove_selections
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
lazy from bix_studio.state.mask_key import ensure_mask_secret
lazy from bix_studio.ui.shaping.condition_dialog import ConditionDialog
lazy from bix_studio.ui.shaping.formula_dialog import FormulaDialog
lazy from bix_studio.ui.shaping.list_column_dialog import ListColumnDialog
lazy from bix_studio.ui.shaping.lookup_dialog import LookupDialog

MASK_LABELS: dict[MaskMethod | None, str] = {
    None: "No Mask",
    "hash": "Keyed Hash",
    "redact": "Redact",
    "last4": "Last Four Characters",
}
_ERROR_ACTION_LABELS: dict[ErrorAction, str] = {
    "reject": "Reject the Case",
    "null": "Set to Null",
    "truncate": "Truncate to the Length",
}


class ShapingActions(QObject):
    """Adds actions to a menu. Each of them makes at most one undo step in `document`."""

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        super().__init__(parent)
        self._parent = parent
        self._document = document
        self._paths_to_hash: Sequence[PropertyPath] = ()
        self._secret_task = BackgroundTask(self, self._apply_hash, self._on_secret_error)

    def add_column_actions(self, menu: QMenu, column: Column) -> None:
        """Add the actions for one column of the preview, and for the list of its table."""
        if column.calculation:
            menu.addAction("Edit Formula…", partial(self.edit_formula, column.calculation))
        elif column.selection or column.role == "key":
            self.add_value_actions(
                menu, column.selection or Property(path=format_path(column.path))
            )
            self.add_mask_actions(menu, [get_source_path(column.source_path)])
        table_path = column.origin.table_path if column.origin else get_table_path(column.path)
        if table_path:
            self.add_list_actions(menu, get_source_path(table_path))
        self.add_formula_actions(menu, table_path)

    def add_value_actions(self, menu: QMenu, selected: Property) -> None:
        """Add the actions for one value, which need not be in the rule."""
        path = parse_path(selected.path)
        source_path = get_source_path(path)
        menu.addAction("Filter…", partial(self._open_dialog, ConditionDialog, source_path))
        if not source_path[-1].mode:
            menu.addAction("Look Up…", partial(self._open_dialog, LookupDialog, source_path))
        if get_table_path(source_path):
            template = replace(selected, aggregate=None, where={})
            if selected.aggregate or not get_table_path(path):  # This adds a further column.
                template = replace(template, column=None)
            if not get_table_path(path):
                template = replace(template, path=format_path(source_path))
            action = partial(self._open_dialog, ListColumnDialog, template)
            menu.addAction("List into Column…", action)
        self.add_derived_column_actions(menu, source_path)

    def add_mask_actions(self, menu: QMenu, paths: Sequence[PropertyPath]) -> None:
        """Add Mask, On Error and Date Format for the values at the source paths `paths`."""
        rule = self._document.rule
        selections = _find_selections(rule, paths)
        is_key = any(len(path) == 1 and path[0].name in rule.source.key_names for path in paths)
        mask_menu = menu.addMenu("Mask")
        mask_menu.setEnabled(
            bool(selections or (paths and rule.definition.all_properties)) or is_key
        )
        for mask, label in MASK_LABELS.items():
            action = mask_menu.addAction(label, partial(self.set_mask, paths, mask))
            action.setCheckable(True)
            action.setChecked({selected.mask for selected in selections} == {mask})
            action.setEnabled(not is_key or mask in (None, "hash"))
        error_menu = menu.addMenu("On Error")
        error_menu.setEnabled(bool(selections))
        can_truncate = all(selected.type == "text" and selected.length for selected in selections)
        for error_action, label in _ERROR_ACTION_LABELS.items():
            edit = partial(shaping_edits.set_error_action, paths=paths, action=error_action)
            action = error_menu.addAction(label, partial(self._apply_edit, edit, "Change on error"))
            action.setCheckable(True)
            action.setChecked({selected.on_error for selected in selections} == {error_action})
            action.setEnabled(error_action != "truncate" or can_truncate)
        action = menu.addAction("Date Format…", partial(self._ask_for_format, selections))
        action.setEnabled(bool(selections))

    def add_list_actions(self, menu: QMenu, path: PropertyPath, max_row_count: int = 0) -> None:
        """Add the actions for the list or group at `path`. `max_row_count` is 0 if unknown."""
        rule = self._document.rule
        plan = self._document.plan
        is_table = plan is not None and any(table.path == path for table in plan.linked_tables)
        if max_row_count == 1 and is_table:
            menu.addAction(
                "Use Columns Instead of a Table (At Most One Row Seen)",
                partial(self._pick_row, path, "1"),
            )
        action = menu.addAction("One Row as Columns…", partial(self._ask_for_row, path))
        action.setEnabled(is_table)
        restore = partial(shaping_edits.restore_list, list_path=path)
        if restore(rule) != rule:
            menu.addAction(
                "All Rows as a Table", partial(self._reshape_list, restore, "Restore list")
            )
        count = Property(path=format_path(path), aggregate="count")
        add_count = partial(shaping_edits.append_property, selected=count)
        action = menu.addAction("Count Rows")
        action.triggered.connect(lambda: self._apply_edit(add_count, "Count rows"))
        action.setEnabled(count not in rule.definition.properties)
        is_flat = try_parse_path(rule.definition.flat_table or ".") == path
        set_flat = partial(shaping_edits.set_flat_table, path=None if is_flat else path)
        action = menu.addAction("One Flat Table at This List")
        action.triggered.connect(lambda: self._apply_edit(set_flat, "Change flat table"))
        action.setCheckable(True)
        action.setChecked(is_flat)
        action.setEnabled(is_table or is_flat)

    def add_lookup_actions(self, menu: QMenu, path: PropertyPath) -> None:
        """Add the action that removes the lookup at `path`, if the rule has one there."""
        if any(
            try_parse_path(lookup.path) == path for lookup in self._document.rule.source.lookups
        ):
            edit = partial(shaping_edits.remove_lookup, path=path)
            menu.addAction("Remove Lookup", partial(self._apply_edit, edit, "Remove lookup"))

    def add_formula_actions(self, menu: QMenu, table_path: PropertyPath) -> None:
        """Add the actions that add a calculated column to a table, and that edit existing ones."""
        has_plan = self._document.plan is not None
        action = menu.addAction(
            "Add Calculated Column…", partial(self._open_dialog, FormulaDialog, table_path)
        )
        action.setEnabled(has_plan)
        if calculations := self._document.rule.definition.calculated_columns:
            submenu = menu.addMenu("Edit Calculated Column")
            submenu.setEnabled(has_plan)
            for calculation in calculations:
                label = calculation.column.replace("&", "&&")
                submenu.addAction(label, partial(self.edit_formula, calculation))

    def set_mask(self, paths: Sequence[PropertyPath], mask: MaskMethod | None) -> None:
        """Mask the values at `paths`. The first keyed hash stores its secret in the keyring."""
        if mask == "hash" and not self._document.rule.definition.mask_key_env:
            self._paths_to_hash = paths
            self._secret_task.start(lambda _handle: ensure_mask_secret())
        else:
            self._apply_mask(paths, mask)

    def add_derived_column_actions(self, menu: QMenu, source_path: PropertyPath) -> None:
        """Add a submenu for each picked row or aggregate of the value at `source_path`."""
        plan = self._document.plan
        for column in plan.selected_columns if plan else ():
            selected = column.selection
            if not selected or get_source_path(column.source_path) != source_path:
                continue
            if selected.aggregate or column.source_path != source_path:
                submenu = menu.addMenu(f"Column {column.name}".replace("&", "&&"))
                if selected.aggregate:
                    dialog_class = partial(ListColumnDialog, is_edit=True)
                    submenu.addAction("Edit…", partial(self._open_dialog, dialog_class, selected))
                submenu.addAction("Remove", partial(self._remove_selection, selected))

    def _remove_selection(self, selected: Property) -> None:
        remove_selections(self._document, lambda other: other == selected, "Remove column")

    def _apply_hash(self, _result: None = None) -> None:
        self._apply_mask(self._paths_to_hash, "hash")

    def _on_secret_error(self, error: BixError) -> None:
        self._apply_hash()  # The rule then cannot run without a secret, and so cannot leak.
        show_error(self._parent, error)

    def _apply_mask(self, paths: Sequence[PropertyPath], mask: MaskMethod | None) -> None:
        self._apply_edit(partial(shaping_edits.set_mask, paths=paths, mask=mask), "Change mask")

    def _apply_edit(self, edit: Callable[[Rule], Rule], description: str) -> None:
        self._document.apply_edit(edit(self._document.rule), description)

    def _reshape_list(self, edit: Callable[[Rule], Rule], description: str) -> None:
        rule = self._document.rule
        new_rule = keep_column_names(rule, edit(rule)) if self._document.plan else edit(rule)
        self._document.apply_edit(new_rule, description)

    def _open_dialog[Argument](
        self,
        create_dialog: Callable[[QWidget, RuleDocument, Argument], QDialog],
        argument: Argument,
    ) -> None:
        create_dialog(self._parent, self._document, argument).open()

    def edit_formula(self, calculation: CalculatedColumn) -> None:
        """Open the editor of an existing calculated column. The rule must have a plan."""
        table_path = try_parse_path(calculation.table) or ()
        FormulaDialog(self._parent, self._document, table_path, calculation).open()

    def _ask_for_format(self, selections: list[Property]) -> None:
        def set_format(text: str) -> None:
            rule = set_stored_format(self._document.rule, selections, text.strip())
            self._document.apply_edit(rule, "Change date format")

        ask_for_date_format(self._parent, selections[0].format, set_format)

    def _ask_for_row(self, path: PropertyPath) -> None:
        is_list = path[-1].mode == LIST
        label = "Position of the row, from 1:" if is_list else "Subscript of the row:"
        pick_row = partial(self._pick_row, path)
        ask_for_text(self._parent, "One Row as Columns", label, "1" if is_list else "", pick_row)

    def _pick_row(self, path: PropertyPath, subscript: str) -> None:
        subscript = subscript.strip()
        picked_path = shaping_edits.make_picked_path(path, subscript)
        if try_parse_path(format_path(picked_path)) == picked_path:
            edit = partial(shaping_edits.pick_row, list_path=path, subscript=subscript)
            self._reshape_list(edit, "Pick row")
        else:
            hint = "Enter a position from 1, or the subscript of a group's row."
            show_error(self._parent, BixError(f"{subscript!r} names no row.", hint))


def _find_selections(rule: Rule, paths: Sequence[PropertyPath]) -> list[Property]:
    source_paths = set(paths)
    return [
        selected
        for selected in rule.definition.properties
        if shaping_edits.get_selection_source(selected) in source_paths
    ]
