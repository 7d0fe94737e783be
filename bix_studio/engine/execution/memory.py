"""Keeps a run within its memory limit by reducing its concurrency and its batch size."""

import pyarrow as pa

from bix_studio.engine.execution.sizing import RUN_MEMORY_MIB, THREAD_MEMORY_MIB
from bix_studio.errors import BixError
from bix_studio.messages import Message, Reference, name_option

PRESSURE_RATIO = 0.85  # Of the limit. The rest is headroom for the chunks in progress.
MIN_BATCH_SCALE = 1 / 8
IDLE_MEMORY_MIB = 150  # Of a process that has imported the engine.


class MemoryLimitError(BixError):
    """A run exceeded its memory limit, although it had one worker and the smallest batches."""


class MemoryGovernor:
    """Decides from memory samples how many workers may run, and how large their batches are.

    The supervisor calls `add_sample`, and the run's thread calls the other methods.
    """

    def __init__(self, initial_bytes: int, limit_mib: int) -> None:
        """What `initial_bytes` has beyond an idle engine is the calling program's memory."""
        self.worker_count = 1
        self.batch_scale = 1.0
        self._foreign_bytes = max(initial_bytes - IDLE_MEMORY_MIB * 2**20, 0)
        self._limit_mib = limit_mib
        self._available_mib = limit_mib
        self._peak_bytes = 0  # Since the last chunk.
        self._earlier_chunk_count = 0  # Chunks that were started before the last reduction.

    def start(self, worker_count: int, available_mib: int) -> None:
        """Begin with `worker_count` workers, and with small batches if little is available.

        `available_mib` is the part of the limit that other runs have not reserved.
        """
        self.worker_count = worker_count
        self._available_mib = available_mib
        self._peak_bytes = 0
        if available_mib < RUN_MEMORY_MIB + THREAD_MEMORY_MIB:
            self.batch_scale = 2 * MIN_BATCH_SCALE

    def add_sample(self, memory_bytes: int) -> None:
        """Record the resident size of all the run's processes."""
        self._peak_bytes = max(self._peak_bytes, memory_bytes - self._foreign_bytes)

    def adjust_after_chunk(self) -> None:
        """Halve the batches or the workers if memory was near the limit during the last chunk.

        Raise MemoryLimitError if it was over the limit and neither can be reduced.
        """
        peak_mib = self._peak_bytes // 2**20
        self._peak_bytes = 0
        if self._earlier_chunk_count:
            self._earlier_chunk_count -= 1
            return
        if peak_mib <= PRESSURE_RATIO * self._available_mib:
            return
        if self.worker_count > 1 or self.batch_scale > MIN_BATCH_SCALE:
            self._reduce_demand(is_over_limit=peak_mib > self._available_mib)
        elif peak_mib > self._limit_mib:
            raise MemoryLimitError(
                f"The run needed {peak_mib:,} MiB with one worker and its smallest batches,"
                f" and its memory limit is {self._limit_mib:,} MiB.",
                Message(
                    t"Raise {name_option('--memory-limit')}, or the limit in"
                    t" {Reference('bix settings', 'Resource Limits')}."
                ),
            )

    def _reduce_demand(self, *, is_over_limit: bool) -> None:
        self._earlier_chunk_count = self.worker_count
        if is_over_limit or self.batch_scale < 1:
            self.worker_count = max(self.worker_count // 2, 1)
        self.batch_scale = max(self.batch_scale / 2, MIN_BATCH_SCALE)
        pa.default_memory_pool().release_unused()
