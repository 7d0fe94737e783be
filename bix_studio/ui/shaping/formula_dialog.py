"""The editor of a calculated column."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtCore import QStringListModel, Qt, QTimer
from PySide6.QtWidgets import QCompleter, QLineEdit, QTreeWidgetItem, QWidget

from bix_studio.errors import BixError
from bix_studio.messages import Message
from bix_studio.plan.column_renaming import update_formula_inputs
from bix_studio.plan.expressions import (
    FUNCTION_NAMES,
    compile_for_table,
    find_input_names,
    quote_name,
)
from bix_studio.plan.tables import Column, Table
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import CalculatedColumn, Rule
from bix_studio.rules.property_path import PropertyPath, format_path
from bix_studio.rules.shaping_edits import replace_calculated_column, set_flat_table
from bix_studio.rules.value_types import TYPES_BY_LIMIT
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.panels.preview.rows_view import format_cell
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_label,
    create_list_view,
    create_spin_box,
    create_vbox,
    resize_columns,
    set_label_status,
)
from bix_studio.ui.widgets.choices import TYPE_LABELS
lazy from bix_studio.engine.design.preview import preview_rule

if TYPE_CHECKING:
    from bix_studio.engine.design.preview import Preview

PREVIEW_DELAY_MS = 250
PREVIEW_CASE_COUNT = 20
MAX_PREVIEW_ROWS = 50
MAX_SCALE = 38


class ExpressionEdit(QLineEdit):
    """A line edit that completes the column or function name before the cursor."""

    def __init__(self) -> None:
        super().__init__(placeholderText="Quantity * UnitPrice")
        self._completions = QStringListModel(self)
        self.name_completer = QCompleter(self._completions, self)
        self.name_completer.setWidget(self)
        self.name_completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.name_completer.setFilterMode(Qt.MatchFlag.MatchContains)
        self.name_completer.activated.connect(self._insert_completion)
        self.textEdited.connect(self._show_completions)

    def set_column_names(self, names: Sequence[str]) -> None:
        """Offer `names`, quoted where SQL requires it, and then the functions."""
        columns = [name if name.isidentifier() else quote_name(name) for name in names]
        self._completions.setStringList(
            [*columns, *(f"{name}(" for name in sorted(FUNCTION_NAMES))]
        )

    def _get_current_word(self) -> str:
        text = self.text()[: self.cursorPosition()]
        is_in_string = text.count("'") % 2 == 1
        match = re.search(r'"?[^\W\d]\w*$', text)
        return match[0] if match and not is_in_string else ""

    def _show_completions(self) -> None:
        word = self._get_current_word()
        self.name_completer.setCompletionPrefix(word)
        if word:
            self.name_completer.complete()
        elif popup := self.name_completer.popup():
            popup.hide()

    def _insert_completion(self, completion: str) -> None:
        word_length = len(self._get_current_word())
        self.setSelection(self.cursorPosition() - word_length, word_length)
        self.blockSignals(True)  # Otherwise the completions would open again.
        self.insert(completion)
        self.blockSignals(False)
        self.textChanged.emit(self.text())


class FormulaDialog(Dialog):
    """Adds a calculated column to the table at `table_path`, or edits `original`."""

    def __init__(
        self,
        parent: QWidget,
        document: RuleDocument,
        table_path: PropertyPath,
        original: CalculatedColumn | None = None,
    ) -> None:
        super().__init__(parent, "Calculated Column", min_width=640)
        assert document.plan
        self._document = document
        self._original = original
        self._initial = original or CalculatedColumn(column="", expression="")
        self._tables = document.plan.linked_tables
        self._infers_type = original is None
        self._table_combo_box = create_combo_box(
            "", enumerate(table.name for table in self._tables)
        )
        table_paths = [table.path for table in self._tables]
        if table_path in table_paths:
            self._table_combo_box.setCurrentIndex(table_paths.index(table_path))
        self._name_edit = QLineEdit(self._initial.column, placeholderText="amount")
        self._expression_edit = ExpressionEdit()
        self._expression_edit.setText(self._initial.expression)
        self._type_combo_box = create_combo_box("", TYPE_LABELS.items())
        self._type_combo_box.setCurrentIndex(self._type_combo_box.findData(self._initial.type))
        self._scale_spin_box = create_spin_box(MAX_SCALE, "As calculated")
        self._scale_spin_box.setMinimum(-1)
        self._scale_spin_box.setValue(-1 if self._initial.scale is None else self._initial.scale)
        self._status_label = create_label("", "muted", wrap=True)
        self._preview_view = create_list_view("Result", ["Result"])
        self._form = create_form(
            ("Table", self._table_combo_box),
            ("Column", self._name_edit),
            ("Expression", self._expression_edit),
            ("Type", self._type_combo_box),
            ("Decimal places", self._scale_spin_box),
        )
        self._apply_button = create_button("Apply", self._apply_column, tone="primary")
        extra_buttons = [create_button("Remove", self._remove_column)] if original else []
        content = create_vbox(self._form, self._status_label, (self._preview_view, 1))
        self.build_layout(content, self._apply_button, *extra_buttons)

        self._preview_task = BackgroundTask(self, self._show_preview, self._show_preview_error)
        self._preview_timer = QTimer(self, singleShot=True, interval=PREVIEW_DELAY_MS)
        self._preview_timer.timeout.connect(self._start_preview)
        self.finished.connect(self._preview_timer.stop)
        self.finished.connect(self._preview_task.cancel)
        self._type_combo_box.activated.connect(self._keep_selected_type)
        for signal in (
            self._table_combo_box.currentIndexChanged,
            self._name_edit.textChanged,
            self._expression_edit.textChanged,
            self._scale_spin_box.valueChanged,
        ):
            signal.connect(self._validate_column)
        self._validate_column()
        self._name_edit.setFocus()

    @property
    def _table(self) -> Table:
        return self._tables[self._table_combo_box.currentIndex()]

    def _get_input_columns(self) -> list[Column]:
        """Return the columns that precede this one in its table."""
        columns = []
        for column in self._table.get_columns_by_role("key", "subscript", "value"):
            if self._original and column.calculation == self._original:
                break
            columns.append(column)
        return columns

    def _build_column(self) -> CalculatedColumn:
        value_type = self._type_combo_box.currentData()
        scale = self._scale_spin_box.value()
        return replace(
            self._initial,
            table=format_path(self._table.path),
            column=self._name_edit.text().strip() or self._name_edit.placeholderText(),
            expression=self._expression_edit.text(),
            type=value_type,
            length=self._initial.length if value_type in TYPES_BY_LIMIT["length"] else None,
            precision=self._initial.precision if value_type == self._initial.type else None,
            scale=scale if value_type == "decimal" and scale >= 0 else None,
        )

    def _build_rule(self) -> Rule:
        return replace_calculated_column(self._document.rule, self._original, self._build_column())

    def _keep_selected_type(self) -> None:
        self._infers_type = False
        self._validate_column()

    def _find_error(self) -> str:
        try:
            compiled = compile_for_table(self._expression_edit.text(), self._get_input_columns())
        except ValueError as error:
            return str(error)
        if self._infers_type:
            self._type_combo_box.setCurrentIndex(self._type_combo_box.findData(compiled.value_type))
        rule = self._build_rule()
        columns = rule.definition.calculated_columns
        field = f"definition.calculated_columns[{columns.index(self._build_column())}]"
        errors = (
            issue.description for issue in validate_rule(rule) if issue.field.startswith(field)
        )
        return next(errors, "")

    def _validate_column(self) -> None:
        self._expression_edit.set_column_names(
            [column.name for column in self._get_input_columns()]
        )
        error = self._find_error()
        self._form.setRowVisible(
            self._scale_spin_box, self._type_combo_box.currentData() == "decimal"
        )
        self._apply_button.setEnabled(not error)
        is_empty = not self._expression_edit.text()
        set_label_status(self._status_label, error, "muted" if is_empty else "bad")
        self._preview_view.clear()
        self._preview_task.cancel()
        if error:
            self._preview_timer.stop()
        else:
            self._preview_timer.start()

    def _start_preview(self) -> None:
        rule = set_flat_table(self._build_rule(), None)
        self._preview_task.start(
            lambda handle: preview_rule(
                rule, max_cases=PREVIEW_CASE_COUNT, check_cancelled=handle.check_cancelled
            )
        )

    def _show_preview(self, preview: Preview) -> None:
        """Show the expression's inputs and its result for the first rows."""
        calculation = self._build_column()
        table_path = try_parse_path(calculation.table)
        rows = next(rows for rows in preview.tables if rows.table.path == table_path)
        all_names = [column.name for column in rows.table.columns]
        names = [*find_input_names(calculation.expression, all_names), calculation.column]
        self._preview_view.setColumnCount(len(names))
        self._preview_view.setHeaderLabels(names)
        for row in rows.rows[:MAX_PREVIEW_ROWS]:
            texts = [format_cell(row[all_names.index(name)]) for name in names]
            QTreeWidgetItem(self._preview_view, texts)
        resize_columns(self._preview_view)
        paths = [format_path(column.path) for column in rows.table.columns if column.calculation]
        if reject := next((reject for reject in preview.rejects if reject.property in paths), None):
            text = f"Case {reject.key} would be rejected: {reject.format_cause()}."
            set_label_status(self._status_label, text, "bad")

    def _show_preview_error(self, error: BixError) -> None:
        set_label_status(self._status_label, Message(t"There is no preview. {error}"), "muted")

    def _apply_column(self) -> None:
        rule = self._build_rule()
        if self._original:  # Later formulas may use its name.
            rule = update_formula_inputs(self._document.rule, rule)
        self._document.apply_edit(rule, "Calculate column")
        self.accept()

    def _remove_column(self) -> None:
        rule = replace_calculated_column(self._document.rule, self._original, None)
        self._document.apply_edit(rule, "Remove calculated column")
        self.accept()
