"""Run due schedules while the GUI is open."""

import threading
from collections.abc import Iterable

from PySide6.QtCore import QObject, QThread

lazy from bix_studio.engine.scheduler import run_schedule_if_due


class _ScheduleThread(QThread):
    def __init__(self, parent: QObject, schedule_name: str) -> None:
        super().__init__(parent)
        self.cancel_event = threading.Event()
        self._schedule_name = schedule_name

    def run(self) -> None:
        run_schedule_if_due(self._schedule_name, self.cancel_event)


class ScheduleRunner(QObject):
    """Runs each schedule in its own thread."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._threads: dict[str, _ScheduleThread] = {}

    @property
    def running_names(self) -> list[str]:
        """The names of the schedules that this process is running."""
        return [name for name, thread in self._threads.items() if thread.isRunning()]

    def start_schedules(self, names: Iterable[str]) -> None:
        """Start each of the named schedules that is not running already."""
        for name in set(names).difference(self.running_names):
            if name not in self._threads:
                self._threads[name] = _ScheduleThread(self, name)
            self._threads[name].start()

    def stop(self) -> None:
        """Cancel the running schedules and wait for them. They stay due, and so run again later."""
        for thread in self._threads.values():
            thread.cancel_event.set()
        for thread in self._threads.values():
            thread.wait()
