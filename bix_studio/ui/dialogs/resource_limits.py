"""The Resource Limits dialog."""

from PySide6.QtWidgets import QWidget

from bix_studio.errors import BixError
from bix_studio.rules.run_options import MIN_MEMORY_LIMIT_MIB
from bix_studio.state.queue import ResourceLimits, save_limits
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_form,
    create_label,
    create_spin_box,
    create_vbox,
    set_label_status,
)


class ResourceLimitsDialog(Dialog):
    """Edits the memory and connection limits that all concurrent runs share."""

    def __init__(self, parent: QWidget, limits: ResourceLimits) -> None:
        super().__init__(parent, "Resource Limits", min_width=420)
        self._memory_spin_box = create_spin_box(maximum=2**20, value=limits.memory, suffix=" MiB")
        self._memory_spin_box.setMinimum(MIN_MEMORY_LIMIT_MIB)
        self._connections_spin_box = create_spin_box(maximum=1000, value=limits.connections)
        self._connections_spin_box.setMinimum(1)
        self._status_label = create_label(
            "Concurrent runs are queued so that their total stays within these limits.",
            "muted",
            wrap=True,
        )
        self._save_task = BackgroundTask(self, lambda _: self.accept(), self._show_error)
        form = create_form(
            ("Memory for all runs", self._memory_spin_box),
            ("Connections per source", self._connections_spin_box),
        )
        self.build_layout(
            create_vbox(form, self._status_label),
            create_button("Save", self._save_limits, tone="primary"),
        )

    def _save_limits(self) -> None:
        limits = ResourceLimits(
            memory=self._memory_spin_box.value(), connections=self._connections_spin_box.value()
        )
        self._save_task.start(lambda handle: save_limits(limits))

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")
