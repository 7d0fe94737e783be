"""Start, poll and cancel the run of one editor."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, QThread, QTimer, Signal
from PySide6.QtWidgets import QPlainTextEdit

from bix_studio.engine.execution.progress import Progress
from bix_studio.errors import BixError, FullLoadRequiredError, MassRemovalError, to_user_error
from bix_studio.messages import Message, join_messages
from bix_studio.rules.model import Rule
from bix_studio.rules.remedies import reword_message
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.setting_labels import describe_run_options
from bix_studio.state.runs import RunRecord
from bix_studio.ui.dialogs.base import open_directory, show_question
from bix_studio.ui.panels.run_monitor import RunMonitor
from bix_studio.ui.tasks import import_engine
lazy from bix_studio.engine.run.isolation import run_rule_in_subprocess
lazy from bix_studio.engine.run.ownership import (
    FeedMovedError,
    SharedIdError,
    TakeOverRequiredError,
)
lazy from bix_studio.engine.run.supervisor import RunAction
lazy from bix_studio.engine.runner import run_with_alerts

PROGRESS_POLL_INTERVAL_MS = 200


class _RunThread(QThread):
    """Supervises one run without touching any widget.

    The GUI thread polls `progress`. When the thread finishes, either `record` or `error` is set.
    """

    def __init__(self, parent: QObject, rule: Rule, options: RunOptions, action: RunAction) -> None:
        super().__init__(parent)
        self.rule = rule
        self.options = options
        self.cancel_event = threading.Event()
        self.progress = Progress()
        self.record: RunRecord | None = None
        self.error: BixError | None = None
        self._action = action

    def run(self) -> None:
        try:
            import_engine()
            start_run = partial(
                run_rule_in_subprocess,
                self.rule,
                self.options,
                self._action,
                self.cancel_event,
                self._store_progress,
            )
            self.record = run_with_alerts(self.rule, self.options, start_run).record
        except Exception as error:
            self.error = to_user_error(error)

    def _store_progress(self, progress: Progress) -> None:
        self.progress = progress


class RunController(QObject):
    """Runs one rule at a time in a thread, and updates the monitor and the log view."""

    started = Signal()
    new_id_requested = Signal()  # The rule is a copy, and the user wants a feed of its own.
    start_failed = Signal(object)  # A BixError that no confirmation resolves.
    finished = Signal(object)  # The RunRecord, or None if the run could not start.

    def __init__(self, monitor: RunMonitor, log_view: QPlainTextEdit) -> None:
        super().__init__(monitor)
        self.last_record: RunRecord | None = None
        self._monitor = monitor
        self._log_view = log_view
        self._thread: _RunThread | None = None
        self._logged_message_count = 0
        self._poll_timer = QTimer(self, interval=PROGRESS_POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(self._poll_progress)
        monitor.cancel_requested.connect(self.cancel)
        monitor.open_requested.connect(self._open_output_directory)

    @property
    def is_running(self) -> bool:
        """Whether a run is active."""
        return self._thread is not None

    def start(self, rule: Rule, options: RunOptions, action: RunAction = "run") -> None:
        """Start a run, resume or retry of `rule`. Does nothing while another run is active."""
        if self._thread:
            return
        self._thread = _RunThread(self, rule, options, action)
        self._thread.finished.connect(self._on_thread_finished)
        self._logged_message_count = 0
        self._log_view.appendPlainText(
            " · ".join([f"{action.title()} {rule.name}", *describe_run_options(options)])
        )
        self._monitor.show_started()
        self._thread.start()
        self._poll_timer.start()
        self.started.emit()

    def show_last_run(self, record: RunRecord | None) -> None:
        """Show the latest run in the history, which a schedule or another process may have made."""
        if record is None or self._thread:
            return
        if shown := self.last_record:
            # A poll can deliver an earlier state of the run that has just finished here.
            is_outdated = record.number < shown.number or record.seconds < shown.seconds
            if record.number <= shown.number and (is_outdated or record.status == shown.status):
                return
        self.last_record = record
        self._monitor.show_stored_run(record)

    def clear_last_run(self) -> None:
        """Stop showing the last run, which belongs to another profile."""
        if not self._thread:
            self.last_record = None
            self._monitor.clear()

    def cancel(self) -> None:
        """Request cancellation of the active run, if any, without waiting for it."""
        if self._thread:
            self._thread.cancel_event.set()

    def _poll_progress(self) -> None:
        assert self._thread
        progress = self._thread.progress
        self._monitor.show_progress(progress)
        for message in progress.log_messages[self._logged_message_count :]:
            self._log_view.appendPlainText(reword_message(message).text)
        self._logged_message_count = len(progress.log_messages)

    def _on_thread_finished(self) -> None:
        thread = self._thread
        assert thread
        thread.wait()
        self._poll_timer.stop()
        self._poll_progress()
        self._thread = None
        thread.deleteLater()

        record = thread.record
        self.last_record = record
        self._monitor.show_result(record)
        if record:
            summary = join_messages([f"{record.run_id} {record.status}.", record.error_message])
        else:
            summary = str(thread.error)
        self._log_view.appendPlainText(f"{reword_message(summary).text}\n")
        self.finished.emit(record)

        if thread.error:
            self._show_start_error(thread.error, thread.rule, thread.options)

    def _show_start_error(self, error: BixError, rule: Rule, options: RunOptions) -> None:
        """Show why a run did not start, with a button for each way to confirm it."""
        actions: dict[str, Callable[[], object]] = {}
        if isinstance(error, SharedIdError):
            actions["Make It a Separate Rule"] = self.new_id_requested.emit
        if isinstance(error, TakeOverRequiredError):
            actions["Take Over"] = partial(self.start, rule, replace(options, take_over=True))
        if isinstance(error, FullLoadRequiredError | FeedMovedError):
            actions["Run Full Load"] = partial(self.start, rule, replace(options, full_load=True))
        if isinstance(error, MassRemovalError):
            confirmed_options = replace(options, allow_removals=True)
            actions["Remove the Cases"] = partial(self.start, rule, confirmed_options)
        if not actions:
            self.start_failed.emit(error)
            return
        text = error.message
        if isinstance(error, TakeOverRequiredError):
            text = Message(
                t"{text}\n\nTake Over continues the earlier deliveries with this rule."
                t" To keep both, give this rule another destination."
            )
        show_question(self._monitor, text, actions)

    def _open_output_directory(self) -> None:
        if self.last_record:
            open_directory(self._monitor, self.last_record.directory)
