"""The dialog that adds a condition on one property."""

from dataclasses import replace

from PySide6.QtCore import QStringListModel
from PySide6.QtWidgets import QWidget

from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import build_predicate
from bix_studio.rules.condition_edits import append_condition, append_row_condition, get_list_path
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import Condition
from bix_studio.rules.property_path import PropertyPath, format_path
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tabs.filter_criteria.condition_row import REQUIRE_MATCH_LABEL, ConditionRow
from bix_studio.ui.widgets.builders import create_button, create_checkbox, create_vbox


class ConditionDialog(Dialog):
    """Adds a condition on the property at `path`. In a list, it filters rows by default."""

    def __init__(self, parent: QWidget, document: RuleDocument, path: PropertyPath) -> None:
        super().__init__(parent, "Filter", min_width=860)
        self._document = document
        self._discovered = document.get_discovered_leaves()
        self._condition = Condition(property="")
        self._keeps_rows = True
        completions = QStringListModel(list(map(format_path, self._discovered)), self)
        self._row = ConditionRow(completions, is_standalone=True)
        self._require_match_checkbox = create_checkbox(REQUIRE_MATCH_LABEL)
        self._add_button = create_button("Add Filter", self._add_condition, tone="primary")
        self.build_layout(
            create_vbox(self._row, self._require_match_checkbox, None), self._add_button
        )
        self._row.edited.connect(self._set_condition)
        self._row.scope_toggled.connect(self._toggle_scope)
        self._update_controls(is_edit_origin=False)
        self._row.enter_path(format_path(path))

    @property
    def _filters_rows(self) -> bool:
        return self._keeps_rows and bool(get_list_path(self._condition))

    def _set_condition(self, condition: Condition) -> None:
        self._condition = condition
        self._update_controls(is_edit_origin=True)

    def _toggle_scope(self) -> None:
        self._keeps_rows = not self._keeps_rows
        self._update_controls(is_edit_origin=True)

    def _update_controls(self, *, is_edit_origin: bool) -> None:
        self._row.set_condition(
            self._condition,
            self._document.rule,
            self._discovered,
            FilterContext(),
            is_edit_origin=is_edit_origin,
            filters_rows=self._filters_rows,
        )
        self._require_match_checkbox.setVisible(self._filters_rows)
        self._add_button.setEnabled(self._is_valid())

    def _is_valid(self) -> bool:
        if not try_parse_path(self._condition.property):
            return False
        try:
            build_predicate(self._document.rule, self._condition, FilterContext())
        except ValueError:
            return False
        return True

    def _add_condition(self) -> None:
        rule = self._document.rule
        condition = replace(self._condition, label="")
        if self._filters_rows:
            require_match = self._require_match_checkbox.isChecked()
            rule = append_row_condition(rule, condition, require_match=require_match)
        else:
            rule = append_condition(rule, None, condition)
        self._document.apply_edit(rule, "Add filter")
        self.accept()
