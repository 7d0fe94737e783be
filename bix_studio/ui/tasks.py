"""Background tasks, for all database and file access of the GUI, and debouncing."""

import gc
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from importlib import import_module
from typing import Any

from PySide6.QtCore import QEvent, QObject, QTimer, Signal
from PySide6.QtWidgets import QWidget
lazy import pyarrow as pa

from bix_studio.errors import BixError, CancelledError, to_user_error
from bix_studio.interruption import Interrupt, collect_interrupts

POLL_INTERVAL_MS = 10
STEP_INTERVAL_MS = 5  # Lets the event loop run between two slow steps on the GUI thread.
INTERRUPT_INTERVAL_SECONDS = 0.5
_ENGINE_MODULES = (
    "bix_studio.engine.run.supervisor",
    "bix_studio.engine.design.rule_generation",
    "bix_studio.engine.history.explain",
    "bix_studio.engine.design.connectivity",
    "bix_studio.engine.history.runs",
    "bix_studio.engine.design.match_count",
    "bix_studio.engine.design.column_profile",
    "bix_studio.engine.design.diagnostics",
    "bix_studio.engine.history.watermarks",
    "bix_studio.sources.sql.source",
)
_import_lock = threading.Lock()


def import_engine() -> None:
    """Import the engine, which startup defers so that the window appears sooner.

    The lock prevents concurrent threads from seeing a partially initialized library.
    """
    with _import_lock:
        _import_engine_once()


@cache
def _import_engine_once() -> None:
    for module_name in _ENGINE_MODULES:
        import_module(module_name)
    gc.freeze()  # Otherwise each full collection traverses them and stalls the GUI.


class TaskHandle:
    """State shared between a task's thread and the GUI thread.

    It references no Qt object, so the thread can outlive the window.
    """

    def __init__(self) -> None:
        self.cancel_event = threading.Event()
        self.interrupts: list[Interrupt] = []  # Of the sources that the function has opened.
        self.status = ""
        self.future: Future[object] = Future()

    def check_cancelled(self, status: str = "") -> None:
        """Raise CancelledError if the task was cancelled; otherwise report `status`, if given."""
        if self.cancel_event.is_set():
            raise CancelledError
        if status:
            self.status = status

    def cancel(self) -> None:
        """Make `check_cancelled` raise, and stop the function's queries. Does not block."""
        if not (self.cancel_event.is_set() or self.future.done()):
            self.cancel_event.set()
            threading.Thread(target=self._interrupt_until_done, daemon=True).start()

    def _interrupt_until_done(self) -> None:
        """Repeat the interrupts, since one has no effect just before a query starts."""
        while not self.future.done():
            for interrupt in list(self.interrupts):
                interrupt()
            wait([self.future], INTERRUPT_INTERVAL_SECONDS)


def _run_task(function: Callable[[TaskHandle], object], handle: TaskHandle) -> None:
    try:
        collect_interrupts(handle.interrupts)
        import_engine()
        handle.check_cancelled()
        handle.future.set_result(function(handle))
    except Exception as error:
        handle.future.set_exception(to_user_error(error))
    # With the system allocator this trims the whole C heap, which a scan grows by 20 MiB.
    pa.default_memory_pool().release_unused()


class BackgroundTask(QObject):
    """Runs one function at a time on a thread, and reports the result on the GUI thread."""

    succeeded = Signal(object)  # The function's result.
    failed = Signal(object)  # A BixError.
    status_changed = Signal(str)

    def __init__(
        self,
        parent: QObject,
        succeeded: Callable[[Any], object],
        failed: Callable[[BixError], object],
    ) -> None:
        super().__init__(parent)
        self._handle = TaskHandle()
        self._handle.future.set_result(None)
        self._pending_thread: threading.Thread | None = None
        self._poll_timer = QTimer(self, interval=POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(self._poll_handle)
        self.succeeded.connect(succeeded)
        self.failed.connect(failed)

    @property
    def is_running(self) -> bool:
        """Whether a result is pending."""
        return self._poll_timer.isActive()

    def start(self, function: Callable[[TaskHandle], object]) -> None:
        """Cancel the previous function and start `function`, which must not access widgets."""
        self.cancel()
        self._handle = TaskHandle()
        # Not a QThread: one that waits for an unresponsive server would block application exit.
        self._pending_thread = threading.Thread(
            target=_run_task, args=[function, self._handle], name="task", daemon=True
        )
        self._poll_timer.start()

    def cancel(self) -> None:
        """Discard the pending result, and stop the function and its queries."""
        if self._pending_thread:
            self._pending_thread = None
            self._handle.future.cancel()
        self._handle.cancel()
        self._poll_timer.stop()

    def _poll_handle(self) -> None:
        # Not started sooner: it would compete for the GIL with the rest of the action that
        # requested it, and with the repaint that follows.
        if thread := self._pending_thread:
            self._pending_thread = None
            thread.start()
        if self._handle.status:
            self.status_changed.emit(self._handle.status)
        future = self._handle.future
        if not future.done():
            return
        self._poll_timer.stop()
        if error := future.exception():
            self.failed.emit(error)
        else:
            self.succeeded.emit(future.result())


class DebouncedRefresh(QObject):
    """Calls `refresh` `delay_ms` after the last request, and only while `widget` is visible.

    With `refresh_on_show`, it also does so whenever `widget` is shown.
    """

    def __init__(
        self,
        widget: QWidget,
        refresh: Callable[[], object],
        delay_ms: int,
        *,
        refresh_on_show: bool = False,
    ) -> None:
        super().__init__(widget)
        self._delay_ms = delay_ms
        self._refresh_on_show = refresh_on_show
        self._is_stale = True
        self._is_visible = False
        self._timer = QTimer(self, singleShot=True, interval=delay_ms)
        self._timer.timeout.connect(self._clear_stale_flag)
        self._timer.timeout.connect(refresh)
        widget.installEventFilter(self)

    def request_refresh(self, *_signal_arguments: object) -> None:
        """Mark the widget as stale, and restart the delay if it is visible."""
        self._is_stale = True
        if self._is_visible:
            self._timer.start(self._delay_ms)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show:
            self._is_visible = True
            if self._is_stale or self._refresh_on_show:
                self._timer.start(0)
        elif event.type() == QEvent.Type.Hide:
            self._is_visible = False
            self._timer.stop()
        return False

    def _clear_stale_flag(self) -> None:
        self._is_stale = False
