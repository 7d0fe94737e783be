"""The editor of the `where` tests of an aggregate or a child table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from bix_studio.plan.filters import format_scalar
from bix_studio.rules.model import Scalar
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_hbox,
    create_icon_button,
    create_label,
    create_vbox,
    set_choices,
)


class _WhereRow(QWidget):
    """One test: a property of the list's rows, and the value that it must have."""

    def __init__(self, examples_by_name: Mapping[str, Sequence[str]], name: str, text: str) -> None:
        super().__init__()
        self._examples_by_name = examples_by_name
        self.name_combo_box = create_combo_box("Where property", [("", "Any row")])
        self.add_names(examples_by_name)
        self.name_combo_box.setCurrentIndex(self.name_combo_box.findData(name))
        self.value_combo_box = create_combo_box("Where value", editable=True)
        self.value_combo_box.setEditText(text)
        self.controls = create_hbox(
            (self.name_combo_box, 1), create_label("is"), (self.value_combo_box, 1)
        )
        self.setLayout(self.controls)
        self.name_combo_box.currentIndexChanged.connect(self._show_examples)
        self._show_examples()

    def add_names(self, names: Iterable[str]) -> None:
        """Offer those of `names` that are not yet offered."""
        for name in names:
            if self.name_combo_box.findData(name) < 0:
                self.name_combo_box.addItem(name, name)

    def _show_examples(self) -> None:
        name = self.name_combo_box.currentData()
        self.value_combo_box.setEnabled(bool(name))
        set_choices(self.value_combo_box, self._examples_by_name.get(name, ()))


class WhereEditor(QWidget):
    """Edits the tests that a row must all pass, starting from `where`."""

    changed = Signal()

    def __init__(
        self, examples_by_name: Mapping[str, Sequence[str]], where: Mapping[str, Scalar]
    ) -> None:
        super().__init__()
        self._examples_by_name = examples_by_name
        self._rows: list[_WhereRow] = []
        self._rows_layout = create_vbox(spacing=4)
        add_button = create_button("Add Condition", self._add_focused_row, "plus", "link")
        self.setLayout(create_vbox(self._rows_layout, create_hbox(add_button, None), spacing=2))
        self.set_where(where)

    def set_where(self, where: Mapping[str, Scalar]) -> None:
        """Replace the tests."""
        self._initial_where = where
        self._examples_by_name = {**dict.fromkeys(where, ()), **self._examples_by_name}
        for row in list(self._rows):
            self._remove_row(row)
        for name, value in where.items() or [("", "")]:
            self._add_row(name, format_scalar(value))

    def add_names(self, names: Sequence[str]) -> None:
        """Offer `names` too, without example values."""
        self._examples_by_name = {**dict.fromkeys(names, ()), **self._examples_by_name}
        for row in self._rows:
            row.add_names(names)

    def build_where(self) -> dict[str, Scalar]:
        """Return the tests. An unedited value keeps its type. Raise ValueError for a repeat."""
        where: dict[str, Scalar] = {}
        for row in self._rows:
            if name := row.name_combo_box.currentData():
                if name in where:
                    raise ValueError(f"{name} has two conditions. Remove one of them.")
                text = row.value_combo_box.currentText()
                value = self._initial_where.get(name, text)
                where[name] = value if format_scalar(value) == text else text
        return where

    def _add_row(self, name: str, text: str) -> _WhereRow:
        row = _WhereRow(self._examples_by_name, name, text)
        remove_row = partial(self._remove_row, row)
        row.controls.addWidget(create_icon_button("Remove condition", remove_row, "close"))
        row.name_combo_box.currentIndexChanged.connect(self.changed)
        row.value_combo_box.editTextChanged.connect(self.changed)
        self._rows.append(row)
        self._rows_layout.addWidget(row)
        return row

    def _add_focused_row(self) -> None:
        row = self._add_row(name="", text="")
        row.show()
        row.name_combo_box.setFocus()

    def _remove_row(self, row: _WhereRow) -> None:
        self._rows.remove(row)
        row.hide()
        row.deleteLater()
        self.changed.emit()
