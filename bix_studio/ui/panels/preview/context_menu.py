"""The context menus of the preview's cells and column headers."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QWidget

from bix_studio.formatting import truncate_text
from bix_studio.plan.columns import Column
from bix_studio.rules import shaping_edits
from bix_studio.rules.edits import change_property_type
from bix_studio.rules.model import Rule, ValueType
from bix_studio.rules.property_path import get_source_path
from bix_studio.rules.value_filters import filter_by_value
from bix_studio.ui.dialogs.base import ask_for_text
from bix_studio.ui.model.column_edits import remove_selections, rename_column
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.widgets.choices import TYPE_LABELS


class PreviewMenu(QMenu):
    """Actions that edit the rule through one output column. It is deleted when it closes."""

    def __init__(self, parent: QWidget, document: RuleDocument, column: Column) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._dialog_parent = parent
        self._document = document
        self._column = column

    def add_filter_actions(self, value: str | None) -> None:
        """Add the actions that keep or exclude `value`."""
        column = self._column
        path = column.source_path
        # A filter tests the source's values, which differ from those of a computed column.
        is_source_value = (
            column.role in ("key", "value")
            and not (column.mask or column.calculation)
            and not (column.selection and column.selection.aggregate)
            and column.data_type.type != "json"
            and path == get_source_path(path)
            and not _may_replace_invalid_value(column, value)
        )
        label = "Null" if value is None else f"“{truncate_text(value, 30)}”".replace("&", "&&")
        for verb, exclude in (("Keep Only", False), ("Exclude", True)):
            rule = filter_by_value(
                self._document.rule, path, column.data_type.type, value, exclude=exclude
            )
            apply_filter = partial(self._document.apply_edit, rule, "Filter by value")
            self.addAction(f"{verb} {label}", apply_filter).setEnabled(is_source_value)

    def add_column_actions(self) -> None:
        """Add the actions that rename, retype and remove the column."""
        column = self._column
        definition = self._document.rule.definition
        is_editable = column.role == "value" and (
            column.selection in definition.properties
            or column.calculation in definition.calculated_columns
        )
        self.addAction("Rename…", self._ask_for_name).setEnabled(
            is_editable or column.role == "key"
        )
        type_menu = self.addMenu("Set Type")
        type_menu.setEnabled(is_editable)
        current_type = (column.selection or column.data_type).type
        for value_type, label in TYPE_LABELS.items():
            action = type_menu.addAction(label, partial(self._set_type, value_type))
            action.setCheckable(True)
            action.setChecked(value_type == current_type)
        self.addAction("Remove Column", self._remove_column).setEnabled(
            is_editable and not (definition.all_properties and column.selection)
        )

    def _ask_for_name(self) -> None:
        rename = partial(rename_column, self._document, self._column)  # Outlives this menu.
        label = "Name (empty for the default):"
        ask_for_text(self._dialog_parent, "Rename Column", label, self._column.name, rename)

    def _set_type(self, value_type: ValueType) -> None:
        rule = self._document.rule
        if selected := self._column.selection:
            new_selection = change_property_type(selected, value_type)
            rule = shaping_edits.replace_property(rule, selected, new_selection)
        elif old := self._column.calculation:
            new = replace(old, type=value_type, length=None, precision=None, scale=None)
            rule = shaping_edits.replace_calculated_column(rule, old, new)
        _apply_edit(self._document, rule, "Change type")

    def _remove_column(self) -> None:
        if selected := self._column.selection:
            remove_selections(self._document, lambda other: other == selected, "Remove column")
        else:
            rule = self._document.rule
            rule = shaping_edits.replace_calculated_column(rule, self._column.calculation, None)
            _apply_edit(self._document, rule, "Remove column")


def _may_replace_invalid_value(column: Column, value: str | None) -> bool:
    """Return whether `value` could be the result of the column's `on_error`."""
    if column.selection is None:
        return False
    if value is None:
        return column.selection.on_error == "null"
    return column.selection.on_error == "truncate" and len(value) == column.selection.length


def _apply_edit(document: RuleDocument, rule: Rule, description: str) -> None:
    document.apply_edit(document.pin_names(rule), description)
