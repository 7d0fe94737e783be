"""The editor of one filter condition."""

import csv
import io
from collections.abc import Mapping
from dataclasses import replace

from PySide6.QtCore import QSignalBlocker, QStringListModel, Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QCompleter, QLineEdit, QMenu, QSizePolicy, QVBoxLayout, QWidget

from bix_studio.plan.comparison_types import FilterContext, infer_comparison_type
from bix_studio.plan.filters import Predicate, build_predicate, format_scalar
from bix_studio.rules.condition_edits import get_list_path
from bix_studio.rules.edits import infer_format_type, try_parse_path
from bix_studio.rules.model import Condition, Operator, Rule, Scalar, ValueType
from bix_studio.rules.operators import OPERATORS, get_operators
from bix_studio.rules.property_path import PropertyPath
from bix_studio.rules.relative_dates import RELATIVE_DATE_NAMES
from bix_studio.rules.value_types import TEXT_TYPES, TIMESTAMP_TYPES
from bix_studio.ui.dialogs.base import ask_for_date_format
from bix_studio.ui.model.field_binder import set_text_if_changed
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_hbox,
    create_label,
    create_vbox,
    get_item_texts,
    set_accessible_name,
    set_choices,
    set_label_status,
)
from bix_studio.ui.widgets.choices import TYPE_LABELS
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty

REQUIRE_MATCH_LABEL = "Leave out cases that have no matching row"

_DATE_TYPES = ("date", "datetime")
# By whether the condition filters rows.
_SCOPE_LABELS = {
    True: "Keep only the matching rows",
    False: "Keep whole cases that have a matching row",
}


class ConditionRow(QWidget):
    """Edits one condition, and offers the operators and values that suit its type."""

    # The new condition, and the name of the field being typed in (empty for other edits).
    edited = Signal(object, str)
    removed = Signal()
    path_entered = Signal()  # The user has finished typing or choosing the path.
    scope_toggled = Signal()  # The user wants rows instead of cases, or the reverse.

    def __init__(self, path_completions: QStringListModel, *, is_standalone: bool = False) -> None:
        """With `is_standalone`, the row has neither a label nor a button that removes it."""
        super().__init__()
        self._is_standalone = is_standalone
        self._condition = Condition(property="")
        self._initial_condition = self._condition  # As it was before its path was being typed.
        self._rule = Rule(name="")
        self._discovered: Mapping[PropertyPath, DiscoveredProperty] = {}

        self._label_edit = set_accessible_name(QLineEdit(), "Label")
        self._label_edit.setFixedWidth(40)
        self.path_edit = set_accessible_name(QLineEdit(placeholderText=".pyStatusWork"), "Property")
        completer = QCompleter(path_completions, self)
        completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
        self.path_edit.setCompleter(completer)
        self._operator_combo_box = create_combo_box("Operator")
        self._operator_combo_box.setFixedWidth(158)
        self._value_combo_box = create_combo_box("Value", editable=True)
        size_policy = self._value_combo_box.sizePolicy()
        size_policy.setRetainSizeWhenHidden(True)
        self._value_combo_box.setSizePolicy(size_policy)
        self._upper_value_combo_box = create_combo_box("Upper value", editable=True)
        self._scope_combo_box = create_combo_box("Keep", _SCOPE_LABELS.items())
        self._scope_combo_box.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._type_combo_box = create_combo_box(
            "Compare as", [(None, "Auto"), *TYPE_LABELS.items()]
        )
        self._type_combo_box.setToolTip("The type to compare as. Auto is the property's own type.")
        self._type_combo_box.setMinimumWidth(56)  # In a narrow window, the property has priority.
        self.path_edit.setMinimumWidth(130)
        self._value_combo_box.setMinimumWidth(110)
        self._options_menu = QMenu(self)
        self._list_action = self._add_option("Comma-Separated List of Values")
        self._ignore_case_action = self._add_option("Ignore Case")
        self._by_number_action = self._add_option("Compare by ID Number")
        self._options_menu.addAction("Date Format…", self._ask_for_format)
        self._hint_label = create_label(wrap=True)
        self.setLayout(self._create_layout())

        self._label_edit.textEdited.connect(self._on_label_edited)
        self.path_edit.textEdited.connect(self._on_path_edited)
        completer.activated.connect(self._on_path_edited)
        completer.activated.connect(lambda: self.path_entered.emit())
        self.path_edit.editingFinished.connect(self.path_entered)
        self._scope_combo_box.currentIndexChanged.connect(lambda: self.scope_toggled.emit())
        self._upper_value_combo_box.editTextChanged.connect(self._on_value_edited)
        self._operator_combo_box.currentIndexChanged.connect(self._on_operator_changed)
        self._value_combo_box.editTextChanged.connect(self._on_value_edited)
        for signal in (
            self._type_combo_box.currentIndexChanged,
            self._ignore_case_action.triggered,
            self._by_number_action.triggered,
        ):
            signal.connect(self._on_comparison_changed)
        self._list_action.triggered.connect(self._on_list_toggled)

    def set_condition(
        self,
        condition: Condition,
        rule: Rule,
        discovered: Mapping[PropertyPath, DiscoveredProperty],
        context: FilterContext,
        *,
        is_edit_origin: bool,
        filters_rows: bool = False,
    ) -> None:
        """Display `condition`. If this row made the edit, its typed text is left unchanged."""
        if not is_edit_origin or condition.property == self._condition.property:
            self._initial_condition = condition
        self._condition = condition
        self._rule = rule
        self._discovered = discovered
        path = try_parse_path(condition.property) or ()
        value_type = infer_comparison_type(rule, condition, context) if path else "text"
        with (
            QSignalBlocker(self._operator_combo_box),
            QSignalBlocker(self._value_combo_box),
            QSignalBlocker(self._type_combo_box),
            QSignalBlocker(self._upper_value_combo_box),
            QSignalBlocker(self._scope_combo_box),
        ):
            self._scope_combo_box.setCurrentIndex(self._scope_combo_box.findData(filters_rows))
            self._update_operators(value_type)
            self._update_value_choices(path, value_type)
            type_index = self._type_combo_box.findData(condition.type)
            self._type_combo_box.setCurrentIndex(max(type_index, 0))
            if not is_edit_origin:
                set_text_if_changed(self._label_edit, condition.label)
                set_text_if_changed(self.path_edit, condition.property)
                self._show_value(condition)
        self._upper_value_combo_box.setVisible(_is_range(condition.operator))
        self._scope_combo_box.setVisible(filters_rows or bool(get_list_path(condition)))
        self._value_combo_box.setVisible(OPERATORS[condition.operator].takes_value)
        self._ignore_case_action.setChecked(condition.ignore_case)
        self._by_number_action.setChecked(condition.by_number)
        self._update_hint(path, context)

    def enter_path(self, text: str) -> None:
        """Set the path as if the user had typed `text`, and focus the operator."""
        self.path_edit.setText(text)
        self._on_path_edited(text)
        self.focus_operator()

    def focus_operator(self) -> None:
        """Move the keyboard focus to the operator."""
        self._operator_combo_box.setFocus()

    def _show_value(self, condition: Condition) -> None:
        value = condition.value
        upper_value = None
        if _is_range(condition.operator) and isinstance(value, tuple) and len(value) == 2:
            value, upper_value = value
        self._value_combo_box.setEditText(format_condition_value(value))
        self._upper_value_combo_box.setEditText(format_condition_value(upper_value))
        for combo_box in (self._value_combo_box, self._upper_value_combo_box):
            if line_edit := combo_box.lineEdit():
                line_edit.setCursorPosition(0)  # A narrow box then shows the start of the text.
        self._list_action.setChecked(isinstance(value, tuple))

    def _add_option(self, label: str) -> QAction:
        action = self._options_menu.addAction(label)
        action.setCheckable(True)
        return action

    def _create_layout(self) -> QVBoxLayout:
        options_button = create_button("", icon_name="tune-variant")
        options_button.setMenu(self._options_menu)
        remove_button = create_button("", self.removed.emit, "close")
        for button, name in ((options_button, "Options"), (remove_button, "Remove condition")):
            button.setFixedWidth(30)
            button.setAccessibleName(name)
            button.setToolTip(name)
        controls_layout = create_hbox(
            self._label_edit,
            (self.path_edit, 1),
            self._operator_combo_box,
            (self._value_combo_box, 1),
            (self._upper_value_combo_box, 1),
            self._type_combo_box,
            options_button,
            remove_button,
            spacing=6,
        )
        if self._is_standalone:
            self._label_edit.hide()
            remove_button.hide()
        hint_layout = create_hbox(self._scope_combo_box, (self._hint_label, 1))
        hint_layout.setAlignment(Qt.AlignmentFlag.AlignLeft)
        hint_layout.setContentsMargins(0 if self._is_standalone else 48, 0, 0, 0)
        return create_vbox(controls_layout, hint_layout, spacing=2)

    def _update_operators(self, value_type: ValueType) -> None:
        combo_box = self._operator_combo_box
        operators = list(dict.fromkeys([*get_operators(value_type), self._condition.operator]))
        if operators != get_item_texts(combo_box):
            combo_box.clear()
            for operator in operators:
                combo_box.addItem(operator, operator)
        combo_box.setCurrentIndex(combo_box.findData(self._condition.operator))

    def _update_value_choices(self, path: PropertyPath, value_type: ValueType) -> None:
        set_choices(
            self._upper_value_combo_box, RELATIVE_DATE_NAMES if value_type in _DATE_TYPES else ()
        )
        if value_type in _DATE_TYPES:
            set_choices(self._value_combo_box, RELATIVE_DATE_NAMES)
        elif path in self._discovered and not path[-1].mode:
            set_choices(self._value_combo_box, self._discovered[path].examples)
        else:
            set_choices(self._value_combo_box, ())

    def _update_hint(self, path: PropertyPath, context: FilterContext) -> None:
        text = "Enter a property path, such as .pyStatusWork."
        tone = "bad"
        if path:
            try:
                predicate = build_predicate(self._rule, self._condition, context)
            except ValueError as error:
                text = str(error)
            else:
                text = " ".join(_list_notes(self._condition, predicate))
                tone = "muted"
        set_label_status(self._hint_label, text, tone)
        self._hint_label.setVisible(bool(text))

    def _get_entered_value(self) -> str | tuple[str, ...]:
        text = self._value_combo_box.currentText()
        if _is_range(self._operator_combo_box.currentData()):
            return text, self._upper_value_combo_box.currentText()
        return parse_value_list(text) if self._list_action.isChecked() else text

    def _on_label_edited(self, text: str) -> None:
        self.edited.emit(replace(self._condition, label=text.strip()), "label")

    def _on_value_edited(self) -> None:
        self.edited.emit(replace(self._condition, value=self._get_entered_value()), "value")

    def _on_list_toggled(self) -> None:
        self.edited.emit(replace(self._condition, value=self._get_entered_value()), "")

    def _on_comparison_changed(self) -> None:
        value_type = self._type_combo_box.currentData()
        condition = replace(
            self._condition,
            type=value_type,
            format=self._condition.format if value_type in TIMESTAMP_TYPES else None,
            ignore_case=self._ignore_case_action.isChecked(),
            by_number=self._by_number_action.isChecked(),
        )
        self.edited.emit(condition, "")

    def _ask_for_format(self) -> None:
        def set_format(text: str) -> None:
            condition = replace(self._condition, format=text.strip() or None)
            if condition.format and condition.type not in TIMESTAMP_TYPES:
                condition = replace(condition, type=infer_format_type(condition.format))
            self.edited.emit(condition, "")

        ask_for_date_format(self, self._condition.format, set_format)

    def _on_operator_changed(self) -> None:
        operator: Operator = self._operator_combo_box.currentData()
        value = self._get_entered_value() if OPERATORS[operator].takes_value else None
        self.edited.emit(replace(self._condition, operator=operator, value=value), "")

    def _on_path_edited(self, text: str) -> None:
        # Not from the current condition: a prefix of the path may be a property of another type.
        initial = self._initial_condition
        condition = replace(initial, property=text.strip())
        path = try_parse_path(condition.property) or ()
        if path in self._discovered and path != try_parse_path(initial.property):
            selected_types = {
                try_parse_path(selection.path): selection.type
                for selection in self._rule.definition.properties
            }
            value_type = selected_types.get(path, self._discovered[path].type)
            # An unselected property has no type in the rule, so store the discovered type.
            is_type_implied = path in selected_types or value_type in TEXT_TYPES
            condition = replace(
                condition, type=None if is_type_implied else value_type, format=None
            )
            operators = get_operators(value_type)
            if condition.operator not in operators:
                condition = replace(condition, operator=operators[0])
        self.edited.emit(condition, "property")


def format_condition_value(value: Scalar | tuple[Scalar, ...] | None) -> str:
    """Return `value` as editable text. A list is formatted for `parse_value_list`."""
    if isinstance(value, tuple):
        return ", ".join(_quote_list_item(format_scalar(item)) for item in value)
    return "" if value is None else format_scalar(value)


def parse_value_list(text: str) -> tuple[str, ...]:
    """Split comma-separated `text`, with CSV quoting."""
    reader = csv.reader(io.StringIO(text.rstrip(", ")), skipinitialspace=True)
    return tuple(next(reader, ()))


def _is_range(operator: Operator) -> bool:
    return OPERATORS[operator].bound == "both"


def _quote_list_item(text: str) -> str:
    if not text or "," in text or '"' in text or text != text.strip():
        return '"' + text.replace('"', '""') + '"'
    return text


def _list_notes(condition: Condition, predicate: Predicate) -> list[str]:
    """Return sentences that explain how `condition` is evaluated."""
    notes = []
    if condition.ignore_case:
        notes.append("Letter case is ignored.")
    if condition.format:
        notes.append(f"The source's format is {condition.format}.")
    if condition.by_number:
        notes.append("Compared by ID number.")
    if predicate.type in _DATE_TYPES and predicate.intervals:
        verb = "Excludes" if predicate.inverted else "Matches"
        notes.append(f"{verb} {' or '.join(map(str, predicate.intervals))}.")
    if predicate.type == "text" and OPERATORS[condition.operator].is_ordering:
        notes.append(
            "Text compares alphabetically, so S-1000 comes before S-200."
            " Use Options to compare by ID number."
        )
    if isinstance(condition.value, tuple) and not _is_range(condition.operator):
        quantifier = "None" if predicate.inverted else "Any"
        notes.append(f"{quantifier} of {len(predicate.intervals)} values.")
    return notes
