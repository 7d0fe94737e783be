"""The services of a running extract: cancellation, progress, retries and resources."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bix_studio.engine.execution.admission import ResourceReservation
from bix_studio.engine.execution.memory import MemoryGovernor
from bix_studio.engine.execution.progress import Progress, Stage
from bix_studio.engine.run.lifecycle import RunLifecycle
from bix_studio.errors import BixError, CancelledError, TransientError
from bix_studio.messages import Message
from bix_studio.state.runs import RunRecord, RunSpec

RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8)


class RunCancellation:
    """Cancels a run when `event` is set, unless the run has begun to publish."""

    def __init__(self, event: threading.Event) -> None:
        self._event = event
        self._lock = threading.Lock()
        self._is_disabled = False
        self._interrupts: list[Callable[[], None]] = []

    def is_cancelled(self) -> bool:
        """Return whether the run must stop."""
        with self._lock:
            return self._event.is_set() and not self._is_disabled

    def check_cancelled(self) -> None:
        """Raise CancelledError if the run must stop."""
        if self.is_cancelled():
            raise CancelledError

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, or raise CancelledError as soon as the run is cancelled."""
        self._event.wait(max(seconds, 0))
        self.check_cancelled()

    def disable(self) -> None:
        """Ignore cancellation from now on. Raise CancelledError if it was already requested."""
        with self._lock:
            if self._event.is_set():
                raise CancelledError
            self._is_disabled = True

    @contextmanager
    def register_interrupt(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Within the block, cancellation calls `interrupt` to end a blocking operation."""
        self._interrupts.append(interrupt)
        try:
            yield
        finally:
            self._interrupts.remove(interrupt)

    def interrupt_operations(self) -> None:
        """Call each registered interrupt on its own thread, since it can block too."""
        for interrupt in list(self._interrupts):
            threading.Thread(target=interrupt, daemon=True).start()


class ProgressReporter:
    """Holds the progress snapshot that the supervisor polls, and writes the log and notices."""

    def __init__(self, lifecycle: RunLifecycle) -> None:
        self.snapshot = Progress()
        self._lifecycle = lifecycle
        self._start_time = time.monotonic() - lifecycle.record.seconds

    def measure_elapsed_time(self) -> float:
        """Store and return the run's duration in seconds, including earlier attempts."""
        seconds = time.monotonic() - self._start_time
        self._lifecycle.set_elapsed_time(seconds)
        return seconds

    def set_stage(self, stage: Stage, detail: str = "") -> None:
        """Enter `stage`, which has no time estimate yet."""
        self.snapshot = replace(
            self.snapshot, stage=stage, stage_detail=detail, remaining_seconds=None
        )

    def set_progress(self, progress: Progress) -> None:
        """Replace the snapshot, keeping the log messages."""
        self.snapshot = replace(progress, log_messages=self.snapshot.log_messages)

    def log_message(self, message: str) -> None:
        """Append `message` to the run's log and show it in the progress."""
        self._lifecycle.append_log(message)
        self.snapshot = replace(self.snapshot, log_messages=(*self.snapshot.log_messages, message))

    def add_notices(self, messages: Iterable[str]) -> None:
        """Log each new message and keep it in the run's record."""
        for message in messages:
            if message not in self._lifecycle.record.notices:
                self._lifecycle.add_notice(message)
                self.log_message(message)


class RetryPolicy:
    """Exponential backoff for consecutive transient errors of the source, target or workers."""

    def __init__(self, cancellation: RunCancellation, reporter: ProgressReporter) -> None:
        self._cancellation = cancellation
        self._reporter = reporter
        self._retry_count = 0

    def reset_retry_count(self) -> None:
        """Restart the backoff, because a chunk has succeeded."""
        self._retry_count = 0

    def wait_before_retry(self, error: TransientError) -> None:
        """Sleep for the next delay, or raise `error` as a permanent one if none is left."""
        self._cancellation.check_cancelled()
        max_retry_count = len(RETRY_DELAYS_SECONDS)
        if self._retry_count == max_retry_count:
            raise BixError(error.message, error.hint) from None
        delay_seconds = RETRY_DELAYS_SECONDS[self._retry_count]
        self._retry_count += 1
        self._reporter.log_message(Message(t"{error.message} Retrying in {delay_seconds} s."))
        self._reporter.set_stage(Stage.RETRYING, f"({self._retry_count} of {max_retry_count})")
        self._cancellation.sleep(delay_seconds)


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """The specification and services that the steps of one run share."""

    spec: RunSpec
    lifecycle: RunLifecycle
    cancellation: RunCancellation
    reporter: ProgressReporter
    retry_policy: RetryPolicy
    reservation: ResourceReservation
    memory_governor: MemoryGovernor

    @property
    def record(self) -> RunRecord:
        """The run's current record."""
        return self.lifecycle.record
