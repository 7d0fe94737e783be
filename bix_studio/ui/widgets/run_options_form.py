"""The form for run options, shared by the Run and Schedule dialogs."""

from collections.abc import Iterable
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QLayout, QLineEdit, QSpinBox, QWidget

from bix_studio.rules.remedies import reword_message
from bix_studio.rules.run_options import MAX_WORKERS, OPTION_SPECS, RunOptions
from bix_studio.ui.theme import get_icon
from bix_studio.ui.widgets.builders import (
    create_button,
    create_checkbox,
    create_form,
    create_hbox,
    create_label,
    create_spin_box,
    create_vbox,
    escape_tooltip,
    wrap_layout,
)

type _Control = QCheckBox | QSpinBox | QLineEdit

_DELTA_OPTIONS = {"reconcile", "full_load"}
# The options that determine which cases are extracted. The others determine how.
_SELECTION_OPTIONS = {
    "created_from",
    "created_to",
    "updated_from",
    "updated_to",
    "key_from",
    "key_to",
    "limit",
    "subclasses",
    *_DELTA_OPTIONS,
}
# Folded away unless one of them is set.
_ADVANCED_OPTIONS = ("batch_size", "workers", "memory_limit", "throttle", "cluster")
_MAX_SPIN_BOX_VALUE = 2**31 - 1
_DATE_PLACEHOLDER = "2025-03-05 14:15, or Yesterday"
# Shown while an option is not set.
_PLACEHOLDERS = {
    "created_from": _DATE_PLACEHOLDER,
    "created_to": _DATE_PLACEHOLDER,
    "updated_from": _DATE_PLACEHOLDER,
    "updated_to": _DATE_PLACEHOLDER,
    "key_from": "Any",
    "key_to": "Any",
    "limit": "All cases",
    "run_id": "Rule name and run number",
    "directory": "As in the rule",
    "throttle": "No limit",
    "cluster": "tcp://scheduler:8786",
}


class RunOptionsForm(QWidget):
    """Shows one control for each entry of `OPTION_SPECS`."""

    changed = Signal()

    def __init__(
        self, options: RunOptions, *, is_delta: bool, excluded_options: Iterable[str] = ()
    ) -> None:
        super().__init__()
        self._profile_name = options.profile
        excluded_names = set(excluded_options)
        if not is_delta:
            excluded_names |= _DELTA_OPTIONS
        self._controls = {
            name: self._create_control(name, options)
            for name in OPTION_SPECS
            if name not in excluded_names
        }
        selection_names = [name for name in self._controls if name in _SELECTION_OPTIONS]
        output_names = [
            name for name in self._controls if name not in (*_SELECTION_OPTIONS, *_ADVANCED_OPTIONS)
        ]
        self._advanced_section = wrap_layout(self._create_form(_ADVANCED_OPTIONS))
        self._advanced_button = create_button("Chunks, workers and cluster", tone="link")
        self._advanced_button.setCheckable(True)
        self._advanced_button.clicked.connect(self._set_advanced_visible)
        self._set_advanced_visible(any(getattr(options, name) for name in _ADVANCED_OPTIONS))
        selection_column = create_vbox(
            create_label("CASE SELECTION", "heading"), self._create_form(selection_names), None
        )
        execution_column = create_vbox(
            create_label("EXECUTION", "heading"),
            self._create_form(output_names),
            create_hbox(self._advanced_button, None),
            self._advanced_section,
            None,
            spacing=6,
        )
        self.setLayout(create_hbox((selection_column, 1), (execution_column, 1), spacing=24))

    def focus_option(self, name: str) -> None:
        """Focus the control of the option `name`, if there is one, unfolding it if necessary."""
        if name in _ADVANCED_OPTIONS:
            self._set_advanced_visible(True)
        if control := self._controls.get(name):
            control.setFocus()

    @property
    def options(self) -> RunOptions:
        """The options as currently entered."""
        values: dict[str, Any] = {
            name: _get_control_value(control) for name, control in self._controls.items()
        }
        return RunOptions(profile=self._profile_name, **values)

    def _set_advanced_visible(self, visible: bool) -> None:
        self._advanced_button.setChecked(visible)
        self._advanced_button.setIcon(get_icon("chevron-down" if visible else "chevron-right"))
        self._advanced_section.setVisible(visible)

    def _create_form(self, names: Iterable[str]) -> QLayout:
        labelled_rows: list[tuple[str, QWidget]] = []
        checkbox_rows: list[tuple[str, QWidget]] = []
        for name in names:
            control = self._controls[name]
            if isinstance(control, QCheckBox):
                checkbox_rows.append(("", control))
            else:
                labelled_rows.append((OPTION_SPECS[name].label, control))
        return create_form(*labelled_rows, *checkbox_rows)

    def _create_control(self, name: str, options: RunOptions) -> _Control:
        spec = OPTION_SPECS[name]
        value = getattr(options, name)
        control: _Control
        if isinstance(value, bool):
            control = create_checkbox(spec.label, value)
            control.toggled.connect(self.changed)
        elif spec.value_kind == "number":
            control = create_spin_box(
                maximum=MAX_WORKERS if name == "workers" else _MAX_SPIN_BOX_VALUE,
                zero_text=_PLACEHOLDERS.get(name, "Automatic"),
                value=value or 0,
            )
            control.valueChanged.connect(self.changed)
        else:
            control = QLineEdit(value or "", placeholderText=_PLACEHOLDERS.get(name, ""))
            control.textChanged.connect(self.changed)
        control.setObjectName(name)
        control.setToolTip(escape_tooltip(reword_message(spec.help).text))
        return control


def _get_control_value(control: _Control) -> bool | int | str | None:
    match control:
        case QCheckBox():
            return control.isChecked()
        case QSpinBox():
            return control.value() or None
        case QLineEdit():
            return control.text().strip() or None
