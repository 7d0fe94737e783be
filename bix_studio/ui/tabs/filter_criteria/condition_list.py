"""The editors of the conditions on cases, and of one row filter."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSignalBlocker, QStringListModel, Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from bix_studio.errors import UsageError
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.rules import condition_edits
from bix_studio.rules.condition_edits import Scope
from bix_studio.rules.model import Condition, RowFilter
from bix_studio.rules.property_path import PropertyPath
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.model.field_binder import set_text_if_changed
from bix_studio.ui.tabs.filter_criteria.condition_row import REQUIRE_MATCH_LABEL, ConditionRow
from bix_studio.ui.widgets.builders import (
    create_button,
    create_checkbox,
    create_hbox,
    create_label,
    create_vbox,
    set_accessible_name,
)
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty


class ConditionList(QWidget):
    """One `ConditionRow` for each condition of `scope`."""

    moved_to_rows = Signal(int)  # The index of the row filter that received a condition.

    def __init__(self, document: RuleDocument, scope: Scope, completions: QStringListModel) -> None:
        super().__init__()
        self._document = document
        self._scope = scope
        self._completions = completions
        self._new_row: ConditionRow | None = None  # Its scope has not been decided yet.
        self.rows: list[ConditionRow] = []
        self._rows_layout = create_vbox(spacing=6)
        self.setLayout(self._rows_layout)

    def add_condition(self, path_text: str = "") -> None:
        """Append a condition, and focus its path."""
        condition = Condition(property=path_text)
        rule = condition_edits.append_condition(self._document.rule, self._scope, condition)
        self._document.apply_edit(rule, "Add condition")
        self._new_row = self.rows[-1] if self._scope is None else None
        self.rows[-1].path_edit.setFocus()

    def update_rows(
        self,
        discovered: Mapping[PropertyPath, DiscoveredProperty],
        context: FilterContext,
        origin: object,
    ) -> None:
        """Display the rule's conditions. The row `origin` keeps its typed text."""
        rule = self._document.rule
        conditions = condition_edits.get_criteria(rule, self._scope).conditions
        self._set_row_count(len(conditions))
        for row, condition in zip(self.rows, conditions, strict=True):
            row.set_condition(
                condition,
                rule,
                discovered,
                context,
                is_edit_origin=origin is row,
                filters_rows=self._scope is not None,
            )
        self.setVisible(bool(conditions))

    def _set_row_count(self, row_count: int) -> None:
        while len(self.rows) > row_count:
            self._new_row = None
            row = self.rows.pop()
            row.blockSignals(True)  # Hiding a row finishes the editing of its path.
            row.hide()
            row.deleteLater()
        for index in range(len(self.rows), row_count):
            row = ConditionRow(self._completions)
            row.edited.connect(partial(self._replace_condition, index))
            row.removed.connect(partial(self._remove_condition, index))
            row.scope_toggled.connect(partial(self._move_condition, index))
            row.path_entered.connect(partial(self._apply_default_scope, index))
            self._rows_layout.addWidget(row)
            self.rows.append(row)

    def _get_condition(self, index: int) -> Condition:
        return condition_edits.get_criteria(self._document.rule, self._scope).conditions[index]

    def _replace_condition(self, index: int, condition: Condition, typed_field: str) -> None:
        self._document.apply_edit(
            condition_edits.replace_condition(self._document.rule, self._scope, index, condition),
            "Change condition",
            origin=self.rows[index],
            merge_key=f"{self._scope} {index} {typed_field}" if typed_field else None,
        )

    def _remove_condition(self, index: int) -> None:
        rule = condition_edits.delete_condition(self._document.rule, self._scope, index)
        self._document.apply_edit(rule, "Remove condition")

    def _apply_default_scope(self, index: int) -> None:
        """Make a new condition on a list filter that list's rows."""
        if self.rows[index] is self._new_row and self._get_condition(index).property:
            self._new_row = None
            if condition_edits.get_list_path(self._get_condition(index)):
                self._move_condition(index)

    def _move_condition(self, index: int) -> None:
        self._new_row = None
        list_path = condition_edits.get_list_path(self._get_condition(index))
        try:
            rule = condition_edits.move_condition(self._document.rule, self._scope, index)
        except UsageError as error:
            self._document.reject_edit(error)
            return
        self._document.apply_edit(rule, "Change what a condition keeps")
        if self._scope is None:
            self.moved_to_rows.emit(condition_edits.find_row_filter(rule, list_path))


class RowFilterSection(QWidget):
    """Edits the row filter at `index`: its conditions, logic and `require_match`."""

    def __init__(self, document: RuleDocument, index: int, completions: QStringListModel) -> None:
        super().__init__()
        self._document = document
        self._index = index
        self.conditions = ConditionList(document, index, completions)
        self._title_label = create_label("", "heading")
        self._logic_edit = QLineEdit(placeholderText="All conditions, on the same row")
        self._logic_edit.setObjectName(f"filter_criteria.row_filters[{index}].logic")
        set_accessible_name(self._logic_edit, "Row logic")
        self._require_match_checkbox = create_checkbox(REQUIRE_MATCH_LABEL)
        add_button = create_button(
            "Add Row Condition",
            lambda: self.conditions.add_condition(self._row_filter.path),
            "plus",
        )
        layout = create_vbox(
            create_hbox(self._title_label, (self._logic_edit, 1)),
            self.conditions,
            create_hbox(add_button, self._require_match_checkbox, None),
            spacing=6,
        )
        layout.setContentsMargins(0, 12, 0, 0)
        self.setLayout(layout)
        self._logic_edit.textEdited.connect(self._set_logic)
        self._require_match_checkbox.toggled.connect(self._set_require_match)

    @property
    def _row_filter(self) -> RowFilter:
        return self._document.rule.filter_criteria.row_filters[self._index]

    def update_settings(self) -> None:
        """Display the row filter's path, logic and `require_match`."""
        row_filter = self._row_filter
        self._title_label.setText(f"Rows of {row_filter.path}")
        set_text_if_changed(self._logic_edit, row_filter.logic)
        with QSignalBlocker(self._require_match_checkbox):
            self._require_match_checkbox.setChecked(row_filter.require_match)

    def _set_logic(self, logic: str) -> None:
        self._apply_edit(replace(self._row_filter, logic=logic), f"row logic {self._index}")

    def _set_require_match(self, require_match: bool) -> None:
        self._apply_edit(replace(self._row_filter, require_match=require_match), None)

    def _apply_edit(self, row_filter: RowFilter, merge_key: str | None) -> None:
        rule = condition_edits.replace_row_filter(self._document.rule, self._index, row_filter)
        self._document.apply_edit(rule, "Change row filter", merge_key=merge_key)
