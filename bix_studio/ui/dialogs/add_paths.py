"""The Add Paths dialog, which selects properties by path."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from bix_studio.rules.property_path import parse_path
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.widgets.builders import (
    create_button,
    create_label,
    create_vbox,
    set_label_status,
)


class AddPathsDialog(Dialog):
    """Parses one property path per line; the leading dot and a trailing comma are optional."""

    paths_accepted = Signal(object)  # A list of PropertyPath.

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Add Paths", min_width=480)
        self._paths_edit = QPlainTextEdit(tabChangesFocus=True)
        self._paths_edit.setAccessibleName("Paths")
        self._paths_edit.setPlaceholderText(
            ".pyID\n.Customer.Address.City\n.LineItems().SKU\n.pyWorkParty{}.pyFullName"
        )
        self._status_label = create_label(
            "Type or paste one path per line. A path need not occur in any case yet.",
            "muted",
            wrap=True,
        )
        self.build_layout(
            create_vbox((self._paths_edit, 1), self._status_label),
            create_button("Select", self._accept_paths, tone="primary"),
        )

    def _accept_paths(self) -> None:
        paths = []
        for line_number, line in enumerate(self._paths_edit.toPlainText().splitlines(), start=1):
            text = line.strip().rstrip(",").removeprefix(".")
            if not text:
                continue
            try:
                paths.append(parse_path(f".{text}"))
            except ValueError as error:
                set_label_status(self._status_label, f"Line {line_number}: {error}", "bad")
                return
        self.paths_accepted.emit(paths)
        self.accept()
