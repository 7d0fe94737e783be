"""Poll the state database in the background."""

from dataclasses import dataclass, field

from PySide6.QtCore import QObject, QTimer, Signal

from bix_studio.databases.connections import SavedConnection
from bix_studio.errors import BixError
from bix_studio.rules.model import Rule
from bix_studio.state.connections import list_saved_connections
from bix_studio.state.queue import QueueEntry, ResourceLimits, load_limits
from bix_studio.state.runs import RunRecord
from bix_studio.state.schedules import ScheduleRecord, list_schedule_records
from bix_studio.ui.tasks import BackgroundTask
lazy from bix_studio.engine.execution.admission import list_queue_entries
lazy from bix_studio.engine.history.runs import list_all_run_history, list_run_history
lazy from bix_studio.engine.scheduler import list_due_schedules

POLL_INTERVAL_MS = 3000
RECENT_RUN_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class StateSnapshot:
    """The result of one poll of the state database."""

    connections: list[SavedConnection] = field(default_factory=list)
    last_runs: dict[str, RunRecord] = field(default_factory=dict)  # Keyed by `Rule.identity`.
    recent_runs: list[RunRecord] = field(default_factory=list)  # Of all rules.
    schedules: list[ScheduleRecord] = field(default_factory=list)
    due_schedule_names: list[str] = field(default_factory=list)
    queue: list[QueueEntry] = field(default_factory=list)
    limits: ResourceLimits = field(default_factory=ResourceLimits)


def _load_snapshot(rules: list[Rule]) -> StateSnapshot:
    return StateSnapshot(
        last_runs={rule.identity: run for rule in rules for run in list_run_history(rule, 1)},
        recent_runs=list_all_run_history(RECENT_RUN_COUNT),
        due_schedule_names=[record.schedule.name for record in list_due_schedules()],
        connections=list_saved_connections(),
        schedules=list_schedule_records(),
        queue=list_queue_entries(),
        limits=load_limits(),
    )


class StatePoller(QObject):
    """Keeps `snapshot` current, including changes that other processes make."""

    polled = Signal(object)  # The StateSnapshot of each poll, changed or not.
    changed = Signal()
    failed = Signal(object)  # The BixError. Polling stops until the next `refresh`.

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.snapshot = StateSnapshot()
        self._rules: list[Rule] = []
        self._task = BackgroundTask(self, self._on_snapshot_loaded, self._on_poll_failed)
        self._timer = QTimer(self, interval=POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._on_timeout)

    def refresh(self, rules: list[Rule]) -> None:
        """Poll now and then periodically, loading the last run of each of `rules`."""
        self._rules = rules
        self._task.start(lambda handle: _load_snapshot(rules))
        self._timer.start()

    def stop(self) -> None:
        """Stop polling, and discard the poll in progress."""
        self._timer.stop()
        self._task.cancel()

    def _on_timeout(self) -> None:
        if not self._task.is_running:
            self.refresh(self._rules)

    def _on_snapshot_loaded(self, snapshot: StateSnapshot) -> None:
        self.polled.emit(snapshot)
        if snapshot != self.snapshot:
            self.snapshot = snapshot
            self.changed.emit()

    def _on_poll_failed(self, error: BixError) -> None:
        self._timer.stop()  # Otherwise the same error would be shown at every interval.
        self.failed.emit(error)
