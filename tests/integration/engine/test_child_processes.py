"""A child process that dies while it is starting is reported, not waited for."""

import multiprocessing

import pytest

from bix_studio.engine.execution.workers import ProcessWorker
from bix_studio.errors import TransientError


def test_worker_killed_during_startup_raises_transient_error():
    worker = ProcessWorker(b"")
    (process,) = multiprocessing.active_children()
    process.kill()

    with pytest.raises(TransientError):
        worker.start()
    worker.close()
