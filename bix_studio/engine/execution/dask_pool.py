"""Runs chunk tasks on an existing Dask cluster instead of local worker processes."""

import logging
import pickle
import tempfile
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from bix_studio.engine.execution.chunk_task import ChunkTask, process_chunk
from bix_studio.engine.execution.results import BatchResult, ChunkResult, ResultBuffer
from bix_studio.errors import BixError, TransientError
from bix_studio.sources.base import Chunk

CONNECT_TIMEOUT_SECONDS = 10


class DaskPool:
    """A `TaskPool` on the cluster at `address`. Results are copied back to this host."""

    def __init__(self, task: ChunkTask, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise BixError(
                "Dask is not installed.", 'Install it with: pip install "dask[distributed]"'
            ) from None
        # Its errors are also raised as exceptions, so its log would only repeat them.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._address = address
        self._pickled_task = pickle.dumps(task)
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            self.worker_count: int = sum(self._client.nthreads().values())
        except (OSError, ValueError) as error:
            raise BixError(
                f"Cannot connect to a Dask scheduler at {address} ({error}).",
                "Start one with dask scheduler, and pass its address, such as tcp://host:8786.",
            ) from None
        if not self.worker_count:
            self._client.close()
            raise TransientError(
                f"The cluster at {address} has no worker.", f"Start one with: dask worker {address}"
            )
        self._threads = ThreadPoolExecutor(2 * self.worker_count, "cluster")

    def submit(self, chunk: Chunk) -> Future[ChunkResult]:
        """Schedule the task on `chunk`."""
        return self._threads.submit(self._fetch_result, self._pickled_task, chunk)

    def stop(self) -> None:
        """Disconnect, which cancels the submitted tasks. Safe to call from any thread."""
        self._client.close()

    def close(self) -> None:
        """Disconnect and wait for the local threads."""
        self.stop()
        self._threads.shutdown(cancel_futures=True)

    def _fetch_result(self, pickled_task: bytes, chunk: Chunk) -> ChunkResult:
        task: ChunkTask = pickle.loads(pickled_task)
        if detector := task.change_detector:
            # Remote workers cannot read the state database, so send the chunk's rows of it.
            keys = self._call_remotely(_read_chunk_keys, pickled_task, chunk)
            detector = replace(detector, store=detector.store.create_snapshot(keys))
            pickled_task = pickle.dumps(replace(task, change_detector=detector))
        buffer = ResultBuffer(task.temporary_directory, max_bytes=0)
        for result in self._call_remotely(_list_results, pickled_task, chunk):
            buffer.append(result)
        return ChunkResult(Chunk(chunk.work_units, chunk.cursor), buffer)

    def _call_remotely[Result](
        self, function: Callable[[bytes, Chunk], Result], pickled_task: bytes, chunk: Chunk
    ) -> Result:
        from distributed import KilledWorker

        try:
            result: Result = self._client.submit(function, pickled_task, chunk, pure=False).result()
        except (KilledWorker, CancelledError, OSError) as error:
            raise TransientError(
                f"The cluster at {self._address} lost a task ({type(error).__name__}).",
                "Check its workers.",
            ) from None
        except ImportError:
            raise BixError(
                f"BIX Studio is not installed on a worker of the cluster at {self._address}.",
                "Install the same version on every worker.",
            ) from None
        return result


def _list_results(pickled_task: bytes, chunk: Chunk) -> list[BatchResult]:
    """Return the results of `chunk`. It is idempotent, so Dask can run it twice."""
    task: ChunkTask = pickle.loads(pickled_task)
    with tempfile.TemporaryDirectory() as directory, closing(task.reader):
        task = replace(task, temporary_directory=Path(directory), max_buffered_bytes=0)
        return list(process_chunk(task, chunk).batches)


def _read_chunk_keys(pickled_task: bytes, chunk: Chunk) -> list[str]:
    task: ChunkTask = pickle.loads(pickled_task)
    with closing(task.reader):
        return [
            key
            for cases in task.reader.read_chunk(chunk, task.extractor.create_batch_decoder)
            for key in task.extractor.extract_keys(cases)
            if key is not None
        ]
