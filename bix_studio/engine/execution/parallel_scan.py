"""Runs the full discovery scan of a large source on a worker pool."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain

from bix_studio.engine.execution.sizing import BYTES_PER_THREAD, Workload, compute_worker_count
from bix_studio.engine.execution.worker_pool import WorkerPool, map_ordered
from bix_studio.engine.execution.workers import holds_gil
from bix_studio.rules.run_options import RunOptions
from bix_studio.sources.base import Chunk
from bix_studio.sources.discovery.discover import ScanExecutor, scan_inline
from bix_studio.sources.discovery.scanner import ScanResult, ScanTask
from bix_studio.state.queue import load_limits


def create_parallel_scan_executor(
    get_worker_count: Callable[[Workload], int] | None = None,
) -> ScanExecutor:
    """Return an executor that scans on `get_worker_count(workload)` workers.

    By default the count follows this host's cores and resource limits.
    """
    get_count = get_worker_count or _compute_default_worker_count

    def scan_chunks(
        task: ScanTask,
        chunks: Iterator[Chunk],
        input_bytes: int,
        check_cancelled: Callable[[], None],
    ) -> Generator[ScanResult]:
        workload = Workload(input_bytes)
        if input_bytes >= BYTES_PER_THREAD and (first_chunk := next(chunks, None)):
            chunks = chain([first_chunk], chunks)
            workload = Workload(input_bytes, holds_gil(task.reader, first_chunk))
        is_parallel = input_bytes and task.reader.supports_parallel_reads
        worker_count = get_count(workload) if is_parallel else 1
        if worker_count < 2:
            yield from scan_inline(task, chunks, input_bytes, check_cancelled)
            return
        pool = WorkerPool(task, worker_count, uses_processes=workload.uses_processes)
        with closing(pool):
            yield from map_ordered(pool, chunks, check_cancelled)

    return scan_chunks


def _compute_default_worker_count(workload: Workload) -> int:
    limits = load_limits()
    worker_count = compute_worker_count(RunOptions(), workload, limits.memory)
    return min(worker_count, limits.connections - 1)  # The calling thread uses one.
