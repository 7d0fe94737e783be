"""The two kinds of local worker: one that computes on a thread, and one that owns a process."""

import gc
import os
import pickle
import threading
from collections.abc import Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Protocol

from bix_studio.engine.execution.processes import ChildProcess
from bix_studio.errors import TransientError
from bix_studio.messages import Message, name_option
from bix_studio.sources.base import Chunk, Reader
from bix_studio.sources.batching import batch_scale

QUERY_CANCEL_TIMEOUT_SECONDS = 0.7  # For a worker to cancel its query on the server.
EXIT_TIMEOUT_SECONDS = QUERY_CANCEL_TIMEOUT_SECONDS + 0.2  # After this, a process is killed.
_XML_PREFIX_BYTES = 64
_SAMPLE_BATCH_SCALE = 1 / 64


class PoolTask[Result](Protocol):
    """A picklable function of a chunk, with a reader that can be interrupted."""

    @property
    def reader(self) -> Reader: ...

    def __call__(self, chunk: Chunk) -> Result: ...


class Worker[Result](Protocol):
    """Computes one chunk at a time. Only `interrupt` is called from a second thread."""

    def start(self) -> None: ...

    def process_chunk(self, chunk: Chunk, scale: float) -> Result: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


def holds_gil(reader: Reader, chunk: Chunk) -> bool:
    """Return whether chunks like `chunk` are read in Python, so that threads would not help.

    That is so for a server's driver, for rows without documents, and for XML.
    """
    if reader.driver_holds_gil:
        return True
    with batch_scale.set(_SAMPLE_BATCH_SCALE):
        batch = next(reader.read_chunk(chunk), None)
    if batch is None:
        return False
    documents = batch.documents if isinstance(batch.documents, Sequence) else ()
    document = next(filter(None, documents), None)
    if not isinstance(document, bytes):
        return True
    return document[:_XML_PREFIX_BYTES].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


class ThreadWorker[Result]:
    """Runs its own copy of the task, so that readers and extractors need not be thread-safe."""

    def __init__(self, pickled_task: bytes) -> None:
        self._task: PoolTask[Result] = pickle.loads(pickled_task)

    def start(self) -> None:
        """Do nothing, since the worker is ready."""

    def process_chunk(self, chunk: Chunk, scale: float) -> Result:
        """Return the task's result for `chunk`, with batches of `scale` times the usual size."""
        with batch_scale.set(scale):
            return self._task(chunk)

    def interrupt(self) -> None:
        """Cancel the running query, without waiting long for a server that does not answer."""
        thread = threading.Thread(target=self._task.reader.interrupt, daemon=True)
        thread.start()
        thread.join(QUERY_CANCEL_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Release the reader's connections."""
        self._task.reader.close()


class ProcessWorker[Result]:
    """Runs a `ThreadWorker` in a child process. Raises TransientError if that process dies."""

    def __init__(self, pickled_task: bytes) -> None:
        self._pickled_task = pickled_task
        self._process = ChildProcess(_serve_chunks)
        self._is_started = False

    def start(self) -> None:
        """Wait until the process has loaded the task."""
        self._send_request(self._pickled_task)
        self._is_started = True

    def process_chunk(self, chunk: Chunk, scale: float) -> Result:
        """Return the task's result for `chunk`, with batches of `scale` times the usual size."""
        return self._send_request((chunk, scale))

    def interrupt(self) -> None:
        """Make the process cancel its query and exit, or else kill it."""
        self._process.stop(EXIT_TIMEOUT_SECONDS if self._is_started else 0)

    def close(self) -> None:
        """Stop the process and close the pipe."""
        with closing(self._process.connection):
            self.interrupt()

    def _send_request(self, request: object) -> Result:
        try:
            self._process.wait_until_started()
            self._process.connection.send_bytes(pickle.dumps(request))
            response: Result | Exception = self._process.connection.recv()
        except EOFError, OSError:
            raise TransientError(
                "A worker process was killed.",
                Message(t"If this host is low on memory, reduce {name_option('--workers')}."),
            ) from None
        if isinstance(response, Exception):
            raise response
        return response


def _serve_chunks(connection: Connection, stop_event: threading.Event) -> None:
    worker = ThreadWorker[object](connection.recv())
    gc.freeze()

    def exit_on_stop() -> None:
        stop_event.wait()
        worker.interrupt()
        os._exit(0)

    threading.Thread(target=exit_on_stop, daemon=True).start()
    connection.send(None)
    while True:
        request = connection.recv()
        try:
            response = worker.process_chunk(*request)
        except Exception as error:
            response = error
        connection.send(response)
        del request, response
