"""A pool of threads that each drive one worker, and an ordered map over a pool."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import closing, suppress
from queue import Queue, ShutDown
from typing import Protocol

from bix_studio.engine.execution.workers import (
    EXIT_TIMEOUT_SECONDS,
    PoolTask,
    ProcessWorker,
    ThreadWorker,
    Worker,
)
from bix_studio.errors import TransientError
from bix_studio.sources.base import Chunk

CANCEL_POLL_INTERVAL_SECONDS = 0.1


class TaskPool[Result](Protocol):
    """The interface of `WorkerPool` and `DaskPool`."""

    worker_count: int

    def submit(self, chunk: Chunk) -> Future[Result]: ...

    def stop(self) -> None: ...

    def close(self) -> None: ...


class WorkerPool[Result]:
    """Runs `task` on threads. With `uses_processes`, each but the first delegates to a process.

    The threads are daemons, unlike an executor's, since one may block on the network forever.
    """

    def __init__(self, task: PoolTask[Result], worker_count: int, *, uses_processes: bool) -> None:
        self.worker_count = worker_count  # Lowering it retires workers after their current chunk.
        self.batch_scale = 1.0
        self._queue = Queue[tuple[Chunk, Future[Result]]]()
        pickled_task = pickle.dumps(task)
        self._workers: list[Worker[Result]] = [
            ProcessWorker(pickled_task) if uses_processes and index else ThreadWorker(pickled_task)
            for index in range(worker_count)
        ]
        self._threads = [
            threading.Thread(target=self._drive_worker, args=[index], name="worker", daemon=True)
            for index in range(worker_count)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, chunk: Chunk) -> Future[Result]:
        """Schedule the task on `chunk`. After `stop`, the future never completes."""
        future = Future[Result]()
        with suppress(ShutDown):
            self._queue.put((chunk, future))
        return future

    def stop(self) -> None:
        """Drop the queued chunks and interrupt the workers. Idempotent and thread-safe."""
        self._queue.shutdown(immediate=True)
        with futures.ThreadPoolExecutor(len(self._workers)) as executor:
            for worker in self._workers:
                executor.submit(worker.interrupt)

    def close(self) -> None:
        """Stop the workers, and wait for the threads that are not blocked."""
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        self.stop()
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _drive_worker(self, index: int) -> None:
        with closing(self._workers[index]) as worker, suppress(ShutDown):
            with suppress(TransientError):  # The worker's first chunk reports it.
                worker.start()
            while index < self.worker_count:
                self._process_next_chunk(worker)

    def _process_next_chunk(self, worker: Worker[Result]) -> None:
        chunk, future = self._queue.get()
        try:
            future.set_result(worker.process_chunk(chunk, self.batch_scale))
        except Exception as error:
            future.set_exception(error)


def map_ordered[Result](
    pool: TaskPool[Result], chunks: Iterator[Chunk], check_cancelled: Callable[[], None]
) -> Iterator[Result]:
    """Yield the result of each chunk in order, with at most two chunks pending for each worker."""
    pending = deque[Future[Result]]()
    while True:
        # Refill first, since the consumer can take a long time over the next result.
        while len(pending) < 2 * pool.worker_count and (chunk := next(chunks, None)):
            pending.append(pool.submit(chunk))
        if not pending:
            return
        while not futures.wait([pending[0]], CANCEL_POLL_INTERVAL_SECONDS).done:
            check_cancelled()
        yield pending.popleft().result()
