"""Controls that are bound to fields of a rule."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from PySide6.QtCore import QObject, QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QLineEdit, QSpinBox, QWidget

from bix_studio.rules.edits import get_field
from bix_studio.rules.remedies import reword_message
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_hbox,
    create_spin_box,
    escape_tooltip,
    set_choices,
    set_style_property,
    wrap_layout,
)
lazy from bix_studio.sources.location import to_relative_path

# A field is addressed by a dotted string, so its value has no static type.
type TextParser = Callable[[str], object]
type ValueFormatter = Callable[[Any], str]
type ValueSetter = Callable[[Any], object]
type BrowseTarget = Literal["File", "Directory"]

_BROWSE_LABELS: dict[BrowseTarget, str] = {"File": "File…", "Directory": "Directory…"}


def parse_optional_text(text: str) -> str | None:
    """Return `text` stripped, or None if it is blank."""
    return text.strip() or None


def format_optional_value(value: object) -> str:
    """Return `value` as text; None is the empty string."""
    return "" if value is None else str(value)


def parse_field_index(field: str) -> int | None:
    """Return the list index in a field such as `definition.properties[3].path`, if any."""
    match = re.search(r"\[(\d+)\]", field)
    return int(match[1]) if match else None


def set_text_if_changed(line_edit: QLineEdit, text: str) -> None:
    """Set the text only if it differs, since `setText` moves the cursor."""
    if line_edit.text() != text:
        line_edit.setText(text)
        line_edit.setCursorPosition(0)


class _Binding(NamedTuple):
    field: str
    set_value: ValueSetter
    tooltip: str


class FieldBinder(QObject):
    """Creates controls that edit a document's fields and display their validation issues.

    `field` is a dotted name, such as `source.table`. It becomes the control's object name,
    by which the editor finds the control for an issue.
    """

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        super().__init__(parent)
        self._document = document
        self._bindings: dict[QWidget, _Binding] = {}
        self._connection_combo_boxes: list[QComboBox] = []
        document.connections_changed.connect(self._update_connection_choices)
        document.changed.connect(self._update_values)
        document.validated.connect(self.update_issues)

    def create_line_edit(
        self,
        field: str,
        placeholder: str = "",
        parse: TextParser = parse_optional_text,
        format_value: ValueFormatter = format_optional_value,
        *,
        commit_on_finish: bool = False,
        tooltip: str = "",
    ) -> QLineEdit:
        """Return a line edit that commits each keystroke.

        With `commit_on_finish`, it commits when editing finishes, so that an incomplete URL
        never opens a connection.
        """
        line_edit = QLineEdit(placeholderText=placeholder)
        if commit_on_finish:
            self._commit_on_finish(line_edit, field, parse, origin=line_edit)
        else:
            line_edit.textEdited.connect(
                lambda text: self._document.set_field(field, parse(text), line_edit, mergeable=True)
            )
        self._bind_control(
            line_edit,
            field,
            lambda value: set_text_if_changed(line_edit, format_value(value)),
            tooltip,
        )
        return line_edit

    def create_editable_combo_box(
        self,
        field: str,
        placeholder: str = "",
        parse: TextParser = parse_optional_text,
        format_value: ValueFormatter = format_optional_value,
        choices: Iterable[str] = (),
        tooltip: str = "",
    ) -> QComboBox:
        """Return a combo box that suggests `choices` and accepts any text."""
        combo_box = create_combo_box("", editable=True)
        combo_box.addItems(list(choices))
        line_edit = combo_box.lineEdit()
        assert line_edit
        line_edit.setPlaceholderText(placeholder)
        self._commit_on_finish(line_edit, field, parse, origin=combo_box)
        combo_box.textActivated.connect(
            lambda text: self._document.set_field(field, parse(text), combo_box)
        )
        self._bind_control(
            combo_box,
            field,
            lambda value: set_text_if_changed(line_edit, format_value(value)),
            tooltip,
        )
        return combo_box

    def create_connection_combo_box(self, field: str) -> QComboBox:
        """Return a combo box that offers the saved connections."""
        combo_box = self.create_editable_combo_box(field, "Saved connection")
        self._connection_combo_boxes.append(combo_box)
        self._update_connection_choices()
        return combo_box

    def create_checkbox(self, field: str, text: str, tooltip: str = "") -> QCheckBox:
        """Return a checkbox for a boolean field."""
        checkbox = QCheckBox(text)
        checkbox.toggled.connect(lambda checked: self._document.set_field(field, checked, checkbox))
        self._bind_control(checkbox, field, checkbox.setChecked, tooltip)
        return checkbox

    def create_combo_box[Value](
        self, field: str, choices: Mapping[Value, str], tooltip: str = ""
    ) -> QComboBox:
        """Return a combo box for `choices`, which maps field values to labels."""
        combo_box = create_combo_box("", choices.items())

        def commit_value() -> None:
            self._document.set_field(field, combo_box.currentData(), combo_box, mergeable=True)

        combo_box.currentIndexChanged.connect(commit_value)
        self._bind_control(
            combo_box,
            field,
            lambda value: combo_box.setCurrentIndex(combo_box.findData(value)),
            tooltip,
        )
        return combo_box

    def create_spin_box(
        self,
        field: str,
        maximum: int,
        suffix: str,
        zero_text: str = "",
        *,
        minimum: int = 0,
        zero_is_none: bool = False,
        tooltip: str = "",
    ) -> QSpinBox:
        """Return a spin box for an integer field. With `zero_is_none`, 0 is stored as None."""
        spin_box = create_spin_box(maximum, zero_text, suffix=suffix)
        spin_box.setMinimum(minimum)
        spin_box.setKeyboardTracking(False)
        spin_box.setGroupSeparatorShown(True)

        def commit_value(value: int) -> None:
            field_value = None if zero_is_none and value == 0 else value
            self._document.set_field(field, field_value, spin_box, mergeable=True)

        spin_box.valueChanged.connect(commit_value)
        self._bind_control(
            spin_box, field, lambda value: spin_box.setValue(min(value or 0, maximum)), tooltip
        )
        return spin_box

    def add_browse_buttons(self, line_edit: QLineEdit, *targets: BrowseTarget) -> QWidget:
        """Return a widget with a bound `line_edit` and a file dialog button for each target."""
        buttons = [
            create_button(_BROWSE_LABELS[target], partial(self._browse_path, line_edit, target))
            for target in targets
        ]
        return wrap_layout(create_hbox((line_edit, 1), *buttons))

    def _browse_path(self, line_edit: QLineEdit, target: BrowseTarget) -> None:
        rule = self._document.rule
        initial_path = str(rule.resolve_path(line_edit.text()))
        if target == "File":
            path, _ = QFileDialog.getOpenFileName(line_edit, "Select a file", initial_path)
        else:
            path = QFileDialog.getExistingDirectory(line_edit, "Select a directory", initial_path)
        if path:
            field = self._bindings[line_edit].field
            self._document.set_field(field, to_relative_path(Path(path), rule.file))

    def _commit_on_finish(
        self, line_edit: QLineEdit, field: str, parse: TextParser, *, origin: QWidget
    ) -> None:
        def commit_if_modified() -> None:
            if line_edit.isModified():
                line_edit.setModified(False)
                self._document.set_field(field, parse(line_edit.text()), origin)

        line_edit.editingFinished.connect(commit_if_modified)

    def _bind_control(
        self, control: QWidget, field: str, set_value: ValueSetter, tooltip: str
    ) -> None:
        control.setObjectName(field)
        control.setToolTip(escape_tooltip(tooltip))
        self._bindings[control] = _Binding(field, set_value, tooltip)
        self._update_value(control)

    def _update_value(self, control: QWidget) -> None:
        binding = self._bindings[control]
        with QSignalBlocker(control):
            binding.set_value(get_field(self._document.rule, binding.field))

    def _update_values(self, origin: object) -> None:
        for control in self._bindings:
            if control is not origin:
                self._update_value(control)

    def _update_connection_choices(self) -> None:
        for combo_box in self._connection_combo_boxes:
            set_choices(combo_box, [connection.name for connection in self._document.connections])

    def update_issues(self) -> None:
        """Mark each control whose field has a validation issue."""
        messages = {
            issue.field: reword_message(issue.description).text for issue in self._document.issues
        }
        for control, binding in self._bindings.items():
            set_style_property(control, "faulty", binding.field in messages)
            control.setToolTip(escape_tooltip(messages.get(binding.field, binding.tooltip)))
