"""Measures how long an action in the GUI takes, and how long it blocks the event loop."""

import time
from itertools import pairwise
from typing import NamedTuple

from PySide6.QtCore import QEventLoop, Qt, QTimer

from bix_studio.ui.tasks import BackgroundTask

TIMEOUT_SECONDS = 300
MAX_DEBOUNCE_MS = 1000


class Measurement(NamedTuple):
    seconds: float
    stall_seconds: float | None = None
    stall_cpu_seconds: float | None = None


def is_idle(window):
    return window.updatesEnabled() and not (
        any(task.is_running for task in window.findChildren(BackgroundTask))
        or any(editor.run_controller.is_running for editor in window.editors)
        or any(
            timer.isActive() and timer.isSingleShot() and timer.interval() < MAX_DEBOUNCE_MS
            for timer in window.findChildren(QTimer)
        )
    )


def measure_action(window, action, max_seconds=None):
    """Call `action`, then run the event loop until `window` is idle or `max_seconds` pass."""
    loop = QEventLoop()
    ticks = [(time.perf_counter(), time.thread_time())]

    def record_tick():
        ticks.append((time.perf_counter(), time.thread_time()))
        elapsed_seconds = ticks[-1][0] - ticks[0][0]
        is_check_due = len(ticks) % 4 == 0  # The check itself takes milliseconds.
        if elapsed_seconds > (max_seconds or TIMEOUT_SECONDS) or (is_check_due and is_idle(window)):
            loop.quit()

    timer = QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(record_tick)
    timer.start()
    action()
    loop.exec()
    timer.stop()
    assert ticks[-1][0] - ticks[0][0] < TIMEOUT_SECONDS, "The window did not become idle."
    return Measurement(
        seconds=ticks[-1][0] - ticks[0][0],
        stall_seconds=max(end[0] - start[0] for start, end in pairwise(ticks)),
        stall_cpu_seconds=max(end[1] - start[1] for start, end in pairwise(ticks)),
    )
