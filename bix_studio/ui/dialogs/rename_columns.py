"""The Rename Columns dialog."""

from collections.abc import Collection

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QTreeWidgetItem, QWidget

from bix_studio.errors import BixError
from bix_studio.formatting import format_count
from bix_studio.plan.column_renaming import ColumnRenaming, plan_renames, rename_columns
from bix_studio.plan.columns import Column
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import PropertyPath
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.dialogs.join import split_names
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_checkbox,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    resize_columns,
    set_accessible_name,
    set_label_status,
    wrap_layout,
)

MAX_LISTED_RENAMES = 200


class RenameColumnsDialog(Dialog):
    """Previews and applies one renaming to all columns, or to those of `highlighted_paths`."""

    rule_accepted = Signal(object)  # The Rule with the new names.

    def __init__(
        self, parent: QWidget, rule: Rule, highlighted_paths: Collection[PropertyPath]
    ) -> None:
        super().__init__(parent, "Rename Columns", min_width=500)
        self._rule = rule
        self._highlighted_paths = highlighted_paths
        self._scope_combo = create_combo_box("", [(False, "All columns")])
        if highlighted_paths:
            properties = format_count(len(highlighted_paths), "highlighted property")
            self._scope_combo.addItem(f"The {properties}", True)
            self._scope_combo.setCurrentIndex(1 if len(highlighted_paths) > 1 else 0)
        self._prefix_edit = QLineEdit(placeholderText="px, py, pz")
        self._search_edit = QLineEdit()
        self._replacement_edit = set_accessible_name(QLineEdit(), "Replace with")
        self._snake_case_checkbox = create_checkbox("Convert to snake_case")
        self._rename_list = create_list_view("New names", ["Column", "New name"])
        self._status_label = create_label("", "muted", wrap=True)
        self._rename_button = create_button("Rename", self._accept_renaming, tone="primary")
        replace_row = create_hbox(self._search_edit, create_label("with"), self._replacement_edit)
        form = create_form(
            ("Apply to", self._scope_combo),
            ("Remove prefix", self._prefix_edit),
            ("Replace", wrap_layout(replace_row)),
            ("", self._snake_case_checkbox),
        )
        content = create_vbox(form, (self._rename_list, 1), self._status_label)
        self.build_layout(content, self._rename_button)

        self._renamed_rule = rule
        self._task = BackgroundTask(self, self._show_renames, self._show_error)
        for line_edit in (self._prefix_edit, self._search_edit, self._replacement_edit):
            line_edit.textChanged.connect(self._update_preview)
        self._snake_case_checkbox.toggled.connect(self._update_preview)
        self._scope_combo.currentIndexChanged.connect(self._update_preview)
        self._update_preview()

    def _update_preview(self) -> None:
        renaming = ColumnRenaming(
            prefixes=split_names(self._prefix_edit.text()),
            search_text=self._search_edit.text(),
            replacement=self._replacement_edit.text(),
            snake_case=self._snake_case_checkbox.isChecked(),
        )
        paths = self._highlighted_paths if self._scope_combo.currentData() else None
        rule = self._rule
        self._rename_button.setEnabled(False)

        def apply_renaming(_handle: object) -> tuple[list[tuple[Column, str]], Rule]:
            renames = plan_renames(rule, renaming, paths)
            return renames, rename_columns(rule, renames) if renames else rule

        self._task.start(apply_renaming)

    def _show_renames(self, result: tuple[list[tuple[Column, str]], Rule]) -> None:
        renames, self._renamed_rule = result
        self._rename_list.clear()
        for column, name in renames[:MAX_LISTED_RENAMES]:
            QTreeWidgetItem(self._rename_list, [column.name, name])
        resize_columns(self._rename_list, max_width=240)
        set_label_status(
            self._status_label, f"{format_count(len(renames), 'column')} will be renamed."
        )
        self._rename_button.setEnabled(bool(renames))

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")

    def _accept_renaming(self) -> None:
        self.rule_accepted.emit(self._renamed_rule)
        self.accept()
