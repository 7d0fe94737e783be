"""The run monitor: live progress and the result of a run."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHeaderView, QProgressBar, QTreeWidget, QTreeWidgetItem, QWidget

from bix_studio.engine.execution.progress import Progress, Stage
from bix_studio.formatting import format_compact_number, format_count, format_duration
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord, RunStatus
from bix_studio.ui.theme import BLUE, GREEN, get_status_icon
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_button,
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    wrap_layout,
)
from bix_studio.ui.widgets.chart import Chart

PROGRESS_BAR_STEPS = 1000
AUTO_EXPAND_SECONDS = 1  # A shorter run would only make the details flash.
_BYTES_PER_MIB = 2**20
_CANCELLING_TEXT = "Cancelling…"
_COUNTER_CAPTIONS = {
    "cases": "cases",
    "rows": "rows",
    "rate": "cases/s",
    "memory": "MiB",
    "rejected": "rejected",
}


class RunMonitor(QWidget):
    """A one-line strip with the state of the latest run.

    The editor shows `details`, with counters and charts, while a run lasts or on request.
    """

    details_toggled = Signal(bool)
    details_clicked = Signal()
    cancel_requested = Signal()
    resume_requested = Signal()
    open_requested = Signal()  # The user asked to open the output directory.

    def __init__(self) -> None:
        super().__init__()
        self._is_cancelling = False
        self._case_points: list[tuple[float, float]] = []  # Elapsed seconds and cases read.
        self._memory_points: list[tuple[float, float]] = []  # Elapsed seconds and bytes.
        self.title_label = ElidedLabel("No run yet", "strong")
        self.time_label = ElidedLabel()
        self._can_auto_expand = False
        self._is_auto_expanded = False
        self._cancel_button = create_button("Cancel", self._request_cancellation, "stop", "link")
        self._resume_button = create_button("Resume", self.resume_requested.emit, "play", "link")
        self._open_button = create_button(
            "Open Directory", self.open_requested.emit, "folder-open-outline", "link"
        )
        self._details_button = create_button(
            "Details", self._on_details_clicked, "chart-line", "link"
        )
        self._details_button.setCheckable(True)
        self._details_button.toggled.connect(self.details_toggled)
        self._status_icon = create_label()
        self.progress_bar = QProgressBar(maximum=PROGRESS_BAR_STEPS, textVisible=False)
        self.progress_bar.setAccessibleName("Progress")
        self.counter_labels = {name: create_label("–", "figure") for name in _COUNTER_CAPTIONS}
        self.cases_chart = Chart("Cases read", BLUE)
        self.memory_chart = Chart(
            "Memory", GREEN, format_value=lambda size: f"{size / _BYTES_PER_MIB:,.0f} MiB"
        )
        self.table_counts_view = _create_table_counts_view()
        self._build_layout()
        self._show_controls(None)

    def show_started(self) -> None:
        """Reset the monitor for a new run."""
        self._is_cancelling = False
        self._case_points = []
        self._memory_points = []
        self._cancel_button.setEnabled(True)
        self._can_auto_expand = not self._details_button.isChecked()
        self._show_controls("running")
        self._cancel_button.show()
        self.show_progress(Progress())

    def show_progress(self, progress: Progress) -> None:
        """Update the monitor from a progress snapshot of the active run."""
        title = _CANCELLING_TEXT if self._is_cancelling else _format_stage(progress)
        self.title_label.set_status(title, "strong")
        time_text = format_duration(progress.elapsed_seconds)
        if progress.remaining_seconds is not None:
            time_text = f"{format_duration(progress.remaining_seconds)} left"
        self.time_label.set_status(f"{format_count(progress.read_count, 'case')} · {time_text}")
        if self._can_auto_expand and progress.elapsed_seconds > AUTO_EXPAND_SECONDS:
            self._can_auto_expand = False
            self._is_auto_expanded = True
            self._details_button.setChecked(True)
        # A maximum of 0 makes the bar indeterminate.
        self.progress_bar.setMaximum(0 if progress.fraction_done is None else PROGRESS_BAR_STEPS)
        self.progress_bar.setValue(int((progress.fraction_done or 0) * PROGRESS_BAR_STEPS))

        # Both the count and the time include the earlier attempts of a resumed run.
        self._show_counters(
            case_count=progress.read_count,
            rejected_count=progress.rejected_count,
            seconds=progress.elapsed_seconds,
            memory_bytes=progress.memory_bytes,
        )
        self._show_table_counts(progress.table_row_counts)
        self._update_charts(progress)

    def show_result(self, record: RunRecord | None) -> None:
        """Show the final status of the run. `record` is None if the run could not start."""
        self._can_auto_expand = False
        if self._is_auto_expanded:
            self._is_auto_expanded = False
            self._details_button.setChecked(False)
        if record:
            self._show_record(record)
        else:
            self._show_controls("failed")
            self.time_label.set_status("")
            self.title_label.set_status("The run did not start", "bad")

    def clear(self) -> None:
        """Show that there is no run."""
        self._show_controls(None)
        self.time_label.set_status("")
        self.title_label.set_status("No run yet", "strong")

    def show_stored_run(self, record: RunRecord) -> None:
        """Show a run from the history, such as a scheduled run, which has no chart data."""
        for chart in (self.cases_chart, self.memory_chart):
            chart.set_points([])
        self._show_record(record)

    def _show_record(self, record: RunRecord) -> None:
        self._show_controls(record.status)
        self._resume_button.setVisible(can_resume(record))
        self.title_label.set_status(
            f"{record.status.capitalize()} · {record.run_id}", "bad" if record.error else "strong"
        )
        parts = [f"{record.time[:16].replace('T', ' ')} UTC"]
        if record.flags.schedule:
            parts.append("scheduled")
        if record.status in SUCCESS_STATUSES:
            parts.append(f"{format_count(record.written, 'case')} written")
            if record.rejected:
                parts.append(f"{record.rejected:,} rejected")
            if record.open_reject_count > record.rejected:
                parts.append(format_count(record.open_reject_count, "open reject"))
            if record.removed:
                parts.append(f"{record.removed:,} removed")
            parts.append(format_duration(record.seconds))
        self.time_label.set_status(" · ".join(parts))
        self.progress_bar.setMaximum(0 if record.status == "running" else PROGRESS_BAR_STEPS)
        self.progress_bar.setValue(PROGRESS_BAR_STEPS)
        self._show_counters(
            case_count=record.read,
            rejected_count=record.rejected,
            seconds=record.seconds,
            memory_bytes=record.peak_memory,
        )
        row_counts: dict[str, int] = {}
        for output in record.outputs:
            row_counts[output.table] = row_counts.get(output.table, 0) + output.rows
        self._show_table_counts(list(row_counts.items()))

    def _show_controls(self, status: RunStatus | None) -> None:
        self._status_icon.setPixmap(get_status_icon(status).pixmap(16))
        self._cancel_button.hide()
        self._resume_button.hide()
        self._open_button.setVisible(status in SUCCESS_STATUSES)
        self._details_button.setVisible(status is not None)
        self.progress_bar.setVisible(status == "running")

    def _on_details_clicked(self) -> None:
        self._can_auto_expand = False
        self._is_auto_expanded = False
        self.details_clicked.emit()

    def _build_layout(self) -> None:
        self.progress_bar.setFixedWidth(160)
        self.setFixedHeight(22)
        self.setLayout(
            create_hbox(
                self._status_icon,
                self.title_label,
                self.progress_bar,
                (self.time_label, 1),
                self._cancel_button,
                self._resume_button,
                self._open_button,
                self._details_button,
            )
        )
        counters = [
            create_vbox(self.counter_labels[name], create_label(caption, "muted"), spacing=0)
            for name, caption in _COUNTER_CAPTIONS.items()
        ]
        charts = create_vbox(self.cases_chart, self.memory_chart, spacing=4)
        details = create_hbox((charts, 5), (self.table_counts_view, 4), spacing=12)
        self.details = wrap_layout(create_vbox(create_hbox(*counters), (details, 1), spacing=6))

    def _show_counters(
        self, *, case_count: int, rejected_count: int, seconds: float, memory_bytes: int
    ) -> None:
        values = {
            "cases": case_count,
            "rejected": rejected_count,
            "rate": case_count / max(seconds, 0.001),
            "memory": memory_bytes // _BYTES_PER_MIB,
        }
        for name, value in values.items():
            self.counter_labels[name].setText(format_compact_number(value))

    def _show_table_counts(self, row_counts: Sequence[tuple[str, int]]) -> None:
        total = sum(row_count for _, row_count in row_counts)
        self.counter_labels["rows"].setText(format_compact_number(total))
        view = self.table_counts_view
        if view.topLevelItemCount() != len(row_counts):
            view.clear()
        for index, (table_name, row_count) in enumerate(row_counts):
            item = view.topLevelItem(index) or QTreeWidgetItem(view)
            item.setText(0, table_name)
            item.setText(1, f"{row_count:,}")
            item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)

    def _update_charts(self, progress: Progress) -> None:
        seconds = progress.elapsed_seconds
        is_new_sample = not self._case_points or seconds > self._case_points[-1][0]
        if progress.memory_bytes and is_new_sample:
            if not self._memory_points:  # Extend the first measurement back to the start.
                self._memory_points.append((0, progress.memory_bytes))
            self._case_points.append((seconds, progress.read_count))
            self._memory_points.append((seconds, progress.memory_bytes))
        self.cases_chart.set_points([(0, 0), *self._case_points])
        self.memory_chart.set_points(list(self._memory_points), progress.memory_limit_bytes)

    def _request_cancellation(self) -> None:
        self._is_cancelling = True
        self._cancel_button.setEnabled(False)
        self.title_label.set_status(_CANCELLING_TEXT)
        self.cancel_requested.emit()


def can_resume(record: RunRecord) -> bool:
    """Return whether `record` is of an interrupted run that has kept its progress."""
    is_interrupted = record.status in ("failed", "cancelled")
    return is_interrupted and bool(record.resumable or record.publishing)


def _create_table_counts_view() -> QTreeWidget:
    view = create_list_view("Rows per table", ["Table", "Rows"])
    view.setHeaderHidden(True)
    view.setStyleSheet("QTreeView { font-size: 11px; } QTreeView::item { min-height: 16px; }")
    view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    view.setMinimumSize(60, 40)
    header = view.header()
    header.setStretchLastSection(False)
    header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    header.setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
    return view


def _format_stage(progress: Progress) -> str:
    title = progress.stage_label
    if (
        progress.stage is Stage.EXTRACTING
        and progress.chunk_count
        and progress.expected_chunk_count
    ):
        title += f" · chunk {progress.chunk_count:,} of {progress.expected_chunk_count:,}"
    return title
