"""The wizard's controls for where the cases are in a file, and how it spells them."""

from functools import partial
from typing import Any

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from bix_studio.rules.model import SourceSettings
from bix_studio.ui.widgets.builders import create_combo_box

DELIMITER_CHOICES = (
    (None, "Automatic"),
    (",", "Comma"),
    (";", "Semicolon"),
    ("\t", "Tab"),
    ("|", "Vertical bar"),
)
DECIMAL_SEPARATOR_CHOICES = (
    (None, "Plain numbers (1234.5)"),
    (".", "Point (1,234.5)"),
    (",", "Comma (1.234,5)"),
)


def parse_header_row(text: str) -> int | None:
    """Return the number in `text`, or None if it has none."""
    return min(int(text), 10_000) if text.strip().isdecimal() else None


class FileLayoutControls(QObject):
    """Shows the inferred settings of a file source. `overrides` has those that the user changed."""

    changed = Signal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.overrides: dict[str, Any] = {}
        self.rows: dict[str, tuple[str, QLineEdit | QComboBox]] = {
            "records": ("Path to cases", self._create_line_edit("records", "Such as .orders()")),
            "sheet": ("Sheet", self._create_line_edit("sheet", "Automatic")),
            "header_row": ("Header row", self._create_line_edit("header_row", "0 for none")),
            "delimiter": ("Delimiter", self._create_combo_box("delimiter", DELIMITER_CHOICES)),
            "decimal_separator": (
                "Decimal separator",
                self._create_combo_box("decimal_separator", DECIMAL_SEPARATOR_CHOICES),
            ),
        }

    def show_settings(self, settings: SourceSettings) -> set[str]:
        """Show `settings`, and return the names of those that apply to the file."""
        for name, (_, control) in self.rows.items():
            value = getattr(settings, name)
            if isinstance(control, QComboBox):
                control.setCurrentIndex(max(control.findData(value), 0))
            else:
                control.setText("" if value is None else str(value))
        if settings.sheet or settings.delimiter:
            return {"sheet" if settings.sheet else "delimiter", "header_row", "decimal_separator"}
        if settings.header_row is not None:
            return {"records", "header_row"}
        return {"records"} if settings.path else set()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Make Enter apply the typed text, instead of activating the dialog's default button."""
        is_enter = isinstance(event, QKeyEvent) and event.key() in (
            Qt.Key.Key_Return,
            Qt.Key.Key_Enter,
        )
        if is_enter and isinstance(watched, QLineEdit):
            watched.editingFinished.emit()
        return is_enter

    def _create_line_edit(self, name: str, placeholder: str) -> QLineEdit:
        line_edit = QLineEdit(placeholderText=placeholder)
        line_edit.installEventFilter(self)
        line_edit.editingFinished.connect(partial(self._on_text_entered, name, line_edit))
        return line_edit

    def _create_combo_box(
        self, name: str, choices: tuple[tuple[str | None, str], ...]
    ) -> QComboBox:
        combo_box = create_combo_box("", choices)
        combo_box.activated.connect(lambda: self._set_override(name, combo_box.currentData()))
        return combo_box

    def _on_text_entered(self, name: str, line_edit: QLineEdit) -> None:
        if line_edit.isModified():
            line_edit.setModified(False)
            text = line_edit.text()
            self._set_override(
                name, parse_header_row(text) if name == "header_row" else text or None
            )

    def _set_override(self, name: str, value: object) -> None:
        self.overrides[name] = value
        self.changed.emit()
