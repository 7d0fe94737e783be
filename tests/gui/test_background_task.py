"""Delivery of a background task's result to the GUI thread."""

import threading

import pytest
from PySide6.QtCore import QObject

from bix_studio.errors import BixError
from bix_studio.ui.tasks import BackgroundTask

TIMEOUT_SECONDS = 60


@pytest.fixture
def outcomes():
    return []


@pytest.fixture
def task(qapp, outcomes):
    parent = QObject()
    yield BackgroundTask(parent, succeeded=outcomes.append, failed=outcomes.append)
    parent.deleteLater()


def wait_for_task(qtbot, task):
    qtbot.waitUntil(lambda: not task.is_running, timeout=TIMEOUT_SECONDS * 1000)


def test_task_reports_exception_as_user_error(qtbot, task, outcomes):
    task.start(lambda _handle: 1 / 0)
    wait_for_task(qtbot, task)

    (error,) = outcomes
    assert isinstance(error, BixError)


def test_restarting_task_discards_previous_result(qtbot, task, outcomes):
    started = threading.Event()

    def return_stale_result(handle):
        started.set()
        handle.cancel_event.wait(TIMEOUT_SECONDS)
        return "stale"

    task.start(return_stale_result)
    qtbot.waitUntil(started.is_set, timeout=TIMEOUT_SECONDS * 1000)
    task.start(lambda _handle: "current")
    wait_for_task(qtbot, task)

    assert outcomes == ["current"]


def test_task_that_is_superseded_in_one_event_never_runs(qtbot, task):
    calls = []

    task.start(lambda _handle: calls.append("superseded"))
    task.start(lambda _handle: calls.append("current"))
    wait_for_task(qtbot, task)

    assert calls == ["current"]
