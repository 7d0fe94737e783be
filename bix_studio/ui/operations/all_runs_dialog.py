"""The All Runs dialog: the history of every rule on this host."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QTreeWidgetItem, QWidget

from bix_studio.state.runs import RunRecord
from bix_studio.ui.dialogs.base import Dialog, show_error
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.theme import get_run_icon
from bix_studio.ui.widgets.builders import (
    create_button,
    create_list_view,
    create_vbox,
    escape_tooltip,
    resize_columns,
)
lazy from bix_studio.engine.history.runs import list_all_run_history

MAX_RUNS = 1000

_HEADERS = ("Rule", "Profile", "Run", "Status", "Started (UTC)", "Written", "Rejected", "Drift")


class AllRunsDialog(Dialog):
    """Lists the latest runs of all rules, newest first."""

    run_activated = Signal(object)  # The RunRecord whose rule should be opened.

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "All Runs", min_width=860)
        self.setMinimumHeight(420)
        self._records: list[RunRecord] = []
        self._run_list = create_list_view("All runs", _HEADERS)
        self._run_list.itemDoubleClicked.connect(self._open_rule)
        self._open_button = create_button("Open Rule", self._open_rule, tone="primary")
        self._open_button.setEnabled(False)
        self.build_layout(create_vbox(self._run_list), self._open_button, close_text="Close")
        task = BackgroundTask(self, self._show_runs, partial(show_error, self))
        task.start(lambda _handle: list_all_run_history(MAX_RUNS))

    def _show_runs(self, records: list[RunRecord]) -> None:
        self._records = records
        for record in records:
            texts = [
                record.rule,
                record.flags.profile or "",
                record.run_id,
                record.status,
                record.time[:16].replace("T", " "),
                f"{record.written:,}",
                f"{record.rejected:,}",
                record.drift_summary,
            ]
            item = QTreeWidgetItem(self._run_list, texts)
            item.setIcon(0, get_run_icon(record))
            item.setToolTip(0, escape_tooltip(record.rule_file))
            item.setToolTip(_HEADERS.index("Status"), escape_tooltip(record.error or ""))
        resize_columns(self._run_list)
        if first_item := self._run_list.topLevelItem(0):
            self._run_list.setCurrentItem(first_item)
            self._open_button.setEnabled(True)

    def _open_rule(self) -> None:
        record = self._records[self._run_list.currentIndex().row()]
        self.accept()
        self.run_activated.emit(record)
