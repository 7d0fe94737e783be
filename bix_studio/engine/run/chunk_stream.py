"""Processes a run's chunks inline, on a worker pool or on a Dask cluster, in source order."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

from bix_studio.engine.execution.chunk_task import ChunkTask, process_chunk
from bix_studio.engine.execution.results import BatchResult, ChunkResult
from bix_studio.engine.execution.sizing import Workload, compute_worker_count
from bix_studio.engine.execution.worker_pool import WorkerPool, map_ordered
from bix_studio.engine.execution.workers import holds_gil
from bix_studio.engine.run.context import RunContext
from bix_studio.errors import TransientError
from bix_studio.messages import Message, name_option
from bix_studio.rules.run_options import RunOptions
from bix_studio.sources.base import Chunk, SourceEstimate
from bix_studio.sources.batching import batch_scale
from bix_studio.state import runs
from bix_studio.transform.kernels.loader import load_kernels
lazy from bix_studio.engine.execution.dask_pool import DaskPool

MIN_CASES_PER_CHUNK = 100
MAX_CASES_PER_CHUNK = 20_000
MAX_CELLS_PER_CHUNK = 2_000_000
MIN_LIMITED_CHUNK_SIZE = 1000  # With a small --limit, the filter can still skip many cases.
CELL_COST_BYTES = 15  # An absent value takes as long to process as this many input bytes.


def compute_chunk_size(options: RunOptions, column_count: int) -> int:
    """Return the maximum number of cases per chunk."""
    max_by_cells = MAX_CELLS_PER_CHUNK // max(column_count, 1)
    default_size = max(MIN_CASES_PER_CHUNK, min(MAX_CASES_PER_CHUNK, max_by_cells))
    chunk_size = options.batch_size or default_size
    if options.limit:
        chunk_size = min(chunk_size, max(options.limit, MIN_LIMITED_CHUNK_SIZE))
    if options.throttle:
        chunk_size = min(chunk_size, options.throttle)
    return chunk_size


class ChunkStream:
    """The results of the chunks that no checkpoint covers."""

    def __init__(self, task: ChunkTask, estimate: SourceEstimate, context: RunContext) -> None:
        self._task = task
        self._estimate = estimate
        self._context = context
        self._governor = context.memory_governor
        self._options = context.spec.options
        self._column_count = len(task.extractor.plan.value_columns)
        self._chunk_size = compute_chunk_size(self._options, self._column_count)
        self._cluster_address: str | None = None
        if task.reader.supports_parallel_reads and not self._options.limit:
            self._cluster_address = self._options.cluster
        self._workload: Workload | None = None  # Set at the first chunk.
        self._remaining_count = self._options.limit

    def deduct_from_limit(self, batches: Iterable[BatchResult]) -> None:
        """Count the cases of `batches` towards --limit. Without a limit, they are not loaded."""
        if self._remaining_count is not None:
            self._remaining_count -= sum(batch.read_count for batch in batches)

    def iter_results(self, last_chunk: Chunk | None) -> Generator[ChunkResult]:
        """Yield the results after `last_chunk`, each valid until the next is requested.

        Transient errors of the source and the workers are retried.
        """
        while True:
            try:
                with closing(self._process_chunks_after(last_chunk)) as results:
                    for result in results:
                        with closing(result.batches):
                            yield result
                        last_chunk = result.header
                        self._context.retry_policy.reset_retry_count()
                        self._adjust_to_memory()
                return
            except TransientError as error:
                self._context.retry_policy.wait_before_retry(error)

    def _adjust_to_memory(self) -> None:
        governor = self._governor
        previous_demand = (governor.worker_count, governor.batch_scale)
        governor.adjust_after_chunk()
        if (governor.worker_count, governor.batch_scale) != previous_demand:
            runs.append_log(
                self._context.record,
                f"Memory is near its limit. Continuing with {self._describe_workers()}"
                f" and batches of {governor.batch_scale:.0%} of the usual size.",
            )

    def _describe_workers(self) -> str:
        worker_count = self._governor.worker_count
        return f"{worker_count} workers" if worker_count > 1 else "one process"

    def _process_chunks_after(self, last_chunk: Chunk | None) -> Generator[ChunkResult]:
        cursor = last_chunk.cursor if last_chunk else None
        chunks = self._task.reader.iter_chunks(self._estimate, self._chunk_size, cursor)
        first_chunk = next(chunks, None)
        if first_chunk is None:
            return
        workload = self._workload or self._reserve_workers(first_chunk)
        self._workload = workload
        chunks = self._throttle_chunks(chain(iter([first_chunk]), chunks))
        del first_chunk  # Its payload can be large.
        if self._cluster_address:
            yield from self._process_on_cluster(chunks, self._cluster_address)
        elif self._governor.worker_count > 1:
            yield from self._process_on_pool(chunks, workload)
        else:
            yield from self._process_inline(chunks)

    def _reserve_workers(self, first_chunk: Chunk) -> Workload:
        load_kernels()  # Before the governor starts, since a compiler's memory is not the run's.
        reservation = self._context.reservation
        workload = self._estimate_workload(first_chunk)
        worker_count = 1
        if self._task.reader.supports_parallel_reads and not self._cluster_address:
            if compute_worker_count(self._options, workload, reservation.memory_limit_mib) > 1:
                uses_processes = holds_gil(self._task.reader, first_chunk)
                workload = replace(workload, uses_processes=uses_processes)
            worker_count = reservation.reserve_workers(workload)
            if worker_count < (self._options.workers or 1) and not self._options.limit:
                self._context.reporter.log_message(
                    Message(
                        t"{name_option('--workers')} {self._options.workers} was reduced to"
                        t" {worker_count} to fit the memory limit of"
                        t" {reservation.memory_limit_mib:,} MiB."
                    )
                )
        self._governor.start(worker_count, reservation.available_memory_mib)
        executor = self._cluster_address or self._describe_workers()
        runs.append_log(self._context.record, f"Reading with {executor}.")
        return workload

    def _estimate_workload(self, first_chunk: Chunk) -> Workload:
        """A small source with many mostly absent columns counts as a larger one."""
        estimate = self._estimate
        case_count = estimate.case_count or 0
        case_bytes = estimate.byte_count // case_count if case_count else 0
        if self._options.throttle:
            return Workload(case_bytes=case_bytes)
        is_wide = self._column_count * MAX_CASES_PER_CHUNK > MAX_CELLS_PER_CHUNK
        if estimate.case_count is None and is_wide and first_chunk.work_units:
            case_count = self._chunk_size * estimate.work_units // first_chunk.work_units
        input_bytes = max(estimate.byte_count, CELL_COST_BYTES * self._column_count * case_count)
        return Workload(input_bytes, case_bytes=case_bytes)

    def _throttle_chunks(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        next_start_time = 0.0
        for chunk in chunks:
            self._context.cancellation.sleep(next_start_time - time.monotonic())
            if self._options.throttle:
                is_counted = self._estimate.case_count is not None
                case_count = chunk.work_units if is_counted else self._chunk_size
                next_start_time = time.monotonic() + case_count / self._options.throttle
            yield chunk

    def _process_inline(self, chunks: Iterator[Chunk]) -> Iterator[ChunkResult]:
        check_cancelled = self._context.cancellation.check_cancelled
        for chunk in chunks:
            if self._remaining_count == 0:
                return
            with batch_scale.set(self._governor.batch_scale):
                result = process_chunk(self._task, chunk, self._remaining_count, check_cancelled)
            self.deduct_from_limit(result.batches)
            yield result

    def _process_on_pool(
        self, chunks: Iterator[Chunk], workload: Workload
    ) -> Iterator[ChunkResult]:
        cancellation = self._context.cancellation
        task = self._task
        if workload.uses_processes:  # Reading a pipe would need the GIL for every 64 KB.
            task = replace(task, max_buffered_bytes=0)
        pool = WorkerPool(task, self._governor.worker_count, uses_processes=workload.uses_processes)
        pool.batch_scale = self._governor.batch_scale
        with closing(pool), cancellation.register_interrupt(pool.stop):
            for result in map_ordered(pool, chunks, cancellation.check_cancelled):
                yield result
                pool.worker_count = self._governor.worker_count
                pool.batch_scale = self._governor.batch_scale

    def _process_on_cluster(self, chunks: Iterator[Chunk], address: str) -> Iterator[ChunkResult]:
        cancellation = self._context.cancellation
        with (
            closing(DaskPool(self._task, address)) as pool,
            cancellation.register_interrupt(pool.stop),
        ):
            yield from map_ordered(pool, chunks, cancellation.check_cancelled)
