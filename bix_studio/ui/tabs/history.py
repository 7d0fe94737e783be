"""The Execution History tab."""

from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QTreeWidgetItem, QWidget

from bix_studio.formatting import format_count, format_duration
from bix_studio.rules.model import Rule
from bix_studio.rules.remedies import reword_message
from bix_studio.rules.setting_labels import describe_run_options
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord
from bix_studio.ui.dialogs.base import open_directory, show_error, show_message, show_question
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.panels.run_monitor import can_resume
from bix_studio.ui.tabs.run_details import RunDetailsPane
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh
from bix_studio.ui.theme import AMBER, BLUE, get_icon, get_run_icon
from bix_studio.ui.widgets.builders import (
    create_button,
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    escape_tooltip,
    resize_columns,
    wrap_layout,
)
from bix_studio.ui.widgets.chart import Chart
lazy from bix_studio.engine.history.runs import (
    describe_purge,
    list_run_history,
    purge_run,
    verify_published_run,
)
lazy from bix_studio.engine.run.ownership import find_retryable_rejects
lazy from bix_studio.outputs.verification import VerificationResult

MAX_RUNS = 500
MAX_CHARTED_RUNS = 60

_RUN_HEADERS = (
    "Run",
    "Status",
    "Started (UTC)",
    "Written",
    "Unchanged",
    "Rejected",
    "Time",
    "Memory",
    "Type",
    "Destination",
)
_STATUS_COLUMN = 1
_STARTED_COLUMN = 2
_TYPE_COLUMN = 8
_DESTINATION_COLUMN = 9
_SHORT_STATUS_LABELS = {"succeeded with rejects": "with rejects"}


class _RunHistory(NamedTuple):
    records: list[RunRecord]  # Newest first.
    has_open_rejects: bool


class HistoryTab(QWidget):
    """Lists a rule's runs, and verifies, retries, resumes or purges them."""

    action_requested = Signal(str)  # "resume" or "retry"
    find_requested = Signal()
    purged = Signal()

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._records: list[RunRecord] = []
        self.run_list = create_list_view("Runs", _RUN_HEADERS)
        self._details_pane = RunDetailsPane(document)
        self._written_chart = Chart("Cases written per run", BLUE, bars=True)
        self._duration_chart = Chart("Duration", AMBER, bars=True, format_value=format_duration)
        self._open_button = create_button("Open", self._open_output, "folder-open-outline")
        self._verify_button = create_button("Verify", self._start_verify, "shield-check-outline")
        self._retry_button = create_button(
            "Retry Rejects", partial(self.action_requested.emit, "retry"), "replay"
        )
        self._resume_button = create_button(
            "Resume", partial(self.action_requested.emit, "resume"), "play-pause"
        )
        self._purge_button = create_button("Purge…", self._prepare_purge, "delete-outline")
        self._splitter = self._create_splitter()
        self._empty_label = create_label(
            "This rule has not run yet. Each run will be listed here with its log,"
            " outputs and rejects.",
            "muted",
        )
        self._empty_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        toolbar = create_hbox(
            self._open_button,
            self._verify_button,
            self._retry_button,
            self._resume_button,
            self._purge_button,
            None,
            create_button("Find a Case…", self.find_requested.emit, "magnify"),
            spacing=4,
        )
        self.setLayout(create_vbox(toolbar, (self._splitter, 1), (self._empty_label, 1), spacing=6))

        on_error = partial(show_error, self)
        self._history_task = BackgroundTask(self, self._show_history, on_error)
        self._verify_task = BackgroundTask(self, self._show_verification, on_error)
        self._purge_description_task = BackgroundTask(self, self._confirm_purge, on_error)
        self._purge_task = BackgroundTask(self, self._on_purged, on_error)
        self.debounced_refresh = DebouncedRefresh(self, self._refresh, 0, refresh_on_show=True)
        self.run_list.currentItemChanged.connect(self._on_current_run_changed)
        self._show_history(_RunHistory(records=[], has_open_rejects=False))

    def refresh_if_stale(self, last_run: RunRecord | None) -> None:
        """Refresh the list unless it starts with `last_run` in its current status."""
        first_listed = [(record.number, record.status) for record in self._records[:1]]
        if last_run and first_listed != [(last_run.number, last_run.status)]:
            self.debounced_refresh.request_refresh()

    def show_rejects(self) -> None:
        """Switch the details pane to the rejects."""
        self._details_pane.show_rejects()

    def _create_splitter(self) -> QSplitter:
        charts = wrap_layout(create_hbox(self._written_chart, self._duration_chart, spacing=16))
        charts.setFixedHeight(58)
        splitter = QSplitter(childrenCollapsible=False, handleWidth=12)
        splitter.addWidget(wrap_layout(create_vbox((self.run_list, 1), charts)))
        splitter.addWidget(self._details_pane)
        splitter.setSizes([1300, 800])
        return splitter

    def _get_current_run(self) -> RunRecord | None:
        row = self.run_list.currentIndex().row()
        return self._records[row] if 0 <= row < len(self._records) else None

    def _refresh(self) -> None:
        rule = self._document.effective_rule
        self._history_task.start(lambda _handle: _load_history(rule))

    def _show_history(self, history: _RunHistory) -> None:
        self.run_list.clear()
        self._records = history.records
        self.run_list.addTopLevelItems([_create_run_item(record) for record in self._records])
        resize_columns(self.run_list, max_width=170)
        self.run_list.setColumnWidth(_TYPE_COLUMN, 60)
        charted_runs = [
            record
            for record in reversed(self._records[:MAX_CHARTED_RUNS])
            if record.status in SUCCESS_STATUSES
        ]
        self._written_chart.set_points(list(enumerate(run.written for run in charted_runs)))
        self._duration_chart.set_points(list(enumerate(run.seconds for run in charted_runs)))
        self._retry_button.setEnabled(history.has_open_rejects)
        self._resume_button.setEnabled(any(map(can_resume, self._records)))
        self._splitter.setVisible(bool(self._records))
        self._empty_label.setVisible(not self._records)
        if first_item := self.run_list.topLevelItem(0):
            self.run_list.setCurrentItem(first_item)
        self._on_current_run_changed()

    def _on_current_run_changed(self) -> None:
        record = self._get_current_run()
        is_published = record is not None and record.status in SUCCESS_STATUSES
        self._open_button.setEnabled(is_published)
        self._purge_button.setEnabled(is_published)
        self._verify_button.setEnabled(is_published and bool(record and record.manifest))
        if record:
            self._details_pane.set_run(record)

    def _open_output(self) -> None:
        if record := self._get_current_run():
            open_directory(self, record.directory)

    def _start_verify(self) -> None:
        record = self._get_current_run()
        if record and (manifest := record.manifest):
            self._verify_task.start(lambda _handle: verify_published_run(manifest))

    def _show_verification(self, results: list[VerificationResult]) -> None:
        failures = [f"{result.name}: {result.problem}." for result in results if result.problem]
        if failures:
            show_message(self, "\n".join(failures), success=False)
        else:
            output_count = format_count(len(results), "output")
            show_message(self, f"The run matches its manifest: {output_count} verified.")

    def _prepare_purge(self) -> None:
        if record := self._get_current_run():
            rule = self._document.effective_rule
            self._purge_description_task.start(
                lambda _handle: (record.run_id, describe_purge(rule, record))
            )

    def _confirm_purge(self, result: tuple[str, str]) -> None:
        run_id, description = result
        show_question(self, description, {"Purge": lambda: self._start_purge(run_id)})

    def _start_purge(self, run_id: str) -> None:
        rule = self._document.effective_rule
        self._purge_task.start(lambda _handle: purge_run(rule, run_id))

    def _on_purged(self, message: str) -> None:
        self.debounced_refresh.request_refresh()
        self.purged.emit()
        show_message(self, message)


def _load_history(rule: Rule) -> _RunHistory:
    return _RunHistory(
        records=list_run_history(rule, MAX_RUNS),
        has_open_rejects=find_retryable_rejects(rule) is not None,
    )


def _create_run_item(record: RunRecord) -> QTreeWidgetItem:
    run_type = " · ".join([record.kind, *describe_run_options(record.flags)])
    item = QTreeWidgetItem(
        [
            record.run_id,
            _SHORT_STATUS_LABELS.get(record.status, record.status),
            record.time[:16].replace("T", " "),
            f"{record.written:,}",
            f"{record.unchanged:,}",
            f"{record.rejected:,}",
            format_duration(record.seconds),
            f"{record.peak_memory // 2**20} MiB",
            run_type,
            record.destination,
        ]
    )
    item.setToolTip(_DESTINATION_COLUMN, escape_tooltip(record.destination))
    item.setIcon(0, get_run_icon(record))
    if record.flags.schedule:
        item.setIcon(_STARTED_COLUMN, get_icon("calendar-clock"))
        item.setToolTip(_STARTED_COLUMN, escape_tooltip(f"By the schedule {record.flags.schedule}"))
    item.setToolTip(
        _STATUS_COLUMN,
        escape_tooltip(
            reword_message(record.error_message or record.drift_summary or record.status).text
        ),
    )
    type_tooltip = run_type
    if record.window_start:
        type_tooltip += f"\nRead from {record.window_start}"
    item.setToolTip(_TYPE_COLUMN, escape_tooltip(type_tooltip))
    return item
