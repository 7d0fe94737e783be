"""The dialog that installs and removes the operating system's task for schedules."""

from PySide6.QtWidgets import QWidget

from bix_studio.engine.system_task import get_system_task
from bix_studio.errors import BixError
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_label,
    create_vbox,
    set_label_status,
)


class SystemTaskDialog(Dialog):
    """Shows whether the task is installed, and installs or removes it."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Run Schedules When Closed", min_width=480)
        self._system_task = get_system_task()
        self._is_installed = False
        self._status_label = create_label(wrap=True)
        self._toggle_button = create_button("Install", self._toggle_task, tone="primary")
        self._toggle_button.setEnabled(False)
        explanation = create_label(
            f"The {self._system_task.label} runs your schedules while this window is closed."
            " It runs as you, while you are logged in.",
            "muted",
            wrap=True,
        )
        self.build_layout(
            create_vbox(self._status_label, explanation), self._toggle_button, close_text="Close"
        )
        self._task = BackgroundTask(self, self._show_status, self._show_error)
        self._task.start(lambda _handle: self._system_task.is_installed())

    def _toggle_task(self) -> None:
        system_task = self._system_task
        change = system_task.remove if self._is_installed else system_task.install

        def apply_change(_handle: object) -> bool:
            change()
            return system_task.is_installed()

        self._toggle_button.setEnabled(False)
        self._task.start(apply_change)

    def _show_status(self, is_installed: bool) -> None:
        self._is_installed = is_installed
        text = "The task is installed." if is_installed else "The task is not installed."
        set_label_status(self._status_label, text, "strong")
        self._toggle_button.setText("Remove" if is_installed else "Install")
        self._toggle_button.setEnabled(True)

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")
        self._toggle_button.setEnabled(True)
