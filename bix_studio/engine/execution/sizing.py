"""Computes the worker count from the CPU count, the input and the memory limit."""

import os
from dataclasses import dataclass

from bix_studio.rules.run_options import MAX_WORKERS, RunOptions

RUN_MEMORY_MIB = 200  # An interpreter, its libraries and the first worker.
PROCESS_MEMORY_MIB = 250  # Includes the chunks that wait for the process.
THREAD_MEMORY_MIB = 80
CASE_MEMORY_FACTOR = 8  # A case is held as text, as tokens, as columns and as output.
# Below these input sizes, another worker saves less time than it takes to start.
BYTES_PER_THREAD = 16 * 2**20
BYTES_PER_PROCESS = 50 * 2**20


@dataclass(frozen=True)
class Workload:
    """What determines the number and the memory of a run's workers."""

    input_bytes: int = 0
    uses_processes: bool = False  # Each worker but the first is a process instead of a thread.
    case_bytes: int = 0  # The mean size of a case, if it is known.

    def estimate_memory_mib(self, worker_count: int) -> int:
        """Return the memory to reserve for `worker_count` workers."""
        worker_mib = PROCESS_MEMORY_MIB if self.uses_processes else THREAD_MEMORY_MIB
        case_mib = CASE_MEMORY_FACTOR * self.case_bytes // 2**20
        return RUN_MEMORY_MIB + worker_mib * (worker_count - 1) + case_mib * worker_count


def compute_worker_count(options: RunOptions, workload: Workload, memory_limit_mib: int) -> int:
    """Return the number of workers. Not even `options.workers` can exceed the memory limit."""
    if options.limit is not None:
        return 1
    bytes_per_worker = BYTES_PER_PROCESS if workload.uses_processes else BYTES_PER_THREAD
    max_by_input = 1 + workload.input_bytes // bytes_per_worker
    worker_count = options.workers or min(os.process_cpu_count() or 1, MAX_WORKERS, max_by_input)
    while worker_count > 1 and workload.estimate_memory_mib(worker_count) > memory_limit_mib:
        worker_count -= 1
    return worker_count
