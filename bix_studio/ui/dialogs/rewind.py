"""The Rewind the Watermark dialog."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_form,
    create_label,
    create_vbox,
    set_label_status,
)
lazy from bix_studio.engine.history.watermarks import rewind_watermark, set_watermark


class RewindDialog(Dialog):
    """Moves a delta rule's watermark back or, before its first run, sets the feed's start."""

    rewound = Signal()

    def __init__(self, parent: QWidget, rule: Rule, *, has_run: bool) -> None:
        title = "Rewind the Watermark" if has_run else "Start From a Date"
        super().__init__(parent, title, min_width=460)
        self._rule = rule
        timestamp_edit = QLineEdit(placeholderText="2025-03-05 14:15, or Yesterday")
        self._status_label = create_label("", "muted", wrap=True)
        self._task = BackgroundTask(self, self._on_rewound, self._show_error)
        if has_run:
            self._status_label.setText(
                "The next run delivers again every case updated since this time."
            )
            self.build_layout(
                create_vbox(create_form(("Rewind to", timestamp_edit)), self._status_label),
                create_button(
                    "Rewind", lambda: self._start_rewind(timestamp_edit.text()), tone="primary"
                ),
                create_button("Deliver Every Case Again", lambda: self._start_rewind(None)),
            )
        else:
            self._status_label.setText(
                "Cases last updated before this time are left out, as when taking over from BIX."
            )
            self.build_layout(
                create_vbox(create_form(("Start from", timestamp_edit)), self._status_label),
                create_button(
                    "Set", lambda: self._set_start(timestamp_edit.text()), tone="primary"
                ),
            )

    def _set_start(self, timestamp: str) -> None:
        rule = self._rule
        self._task.start(lambda handle: set_watermark(rule, RunOptions(), timestamp))

    def _start_rewind(self, timestamp: str | None) -> None:
        rule = self._rule
        self._task.start(lambda handle: rewind_watermark(rule, RunOptions(), timestamp))

    def _on_rewound(self, message: str) -> None:
        self.rewound.emit()
        self.accept()

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")
