"""The worker count and the batch size follow the memory limit."""

import pytest

from bix_studio.engine.execution.memory import MIN_BATCH_SCALE, MemoryGovernor, MemoryLimitError
from bix_studio.engine.execution.sizing import Workload, compute_worker_count
from bix_studio.rules.run_options import RunOptions

MIB = 2**20


def start_governor(worker_count, available_mib=1000, initial_mib=100):
    governor = MemoryGovernor(initial_mib * MIB, limit_mib=1000)
    governor.start(worker_count, available_mib)
    return governor


def finish_chunks(governor, memory_mib, chunk_count=1):
    for _ in range(chunk_count):
        governor.add_sample(memory_mib * MIB)
        governor.adjust_after_chunk()
    return governor.worker_count, governor.batch_scale


@pytest.mark.parametrize(
    ("memory_mib", "expected"), [(800, (8, 1)), (900, (8, 0.5)), (1100, (4, 0.5))]
)
def test_governor_reduces_demand_with_pressure(memory_mib, expected):
    assert finish_chunks(start_governor(8), memory_mib) == expected


def test_governor_waits_for_chunks_in_progress():
    assert finish_chunks(start_governor(4), 1100, chunk_count=5) == (2, 0.5)


def test_governor_stops_run_that_cannot_fit():
    with pytest.raises(MemoryLimitError, match="needed 1,100 MiB"):
        finish_chunks(start_governor(8), 1100, chunk_count=30)


def test_governor_does_not_stop_run_for_other_runs_reservations():
    governor = start_governor(2, available_mib=300)

    assert finish_chunks(governor, 400, chunk_count=30) == (1, MIN_BATCH_SCALE)


def test_governor_ignores_memory_of_calling_program():
    assert finish_chunks(start_governor(2, initial_mib=3000), 3300) == (2, 1)


@pytest.mark.parametrize(
    ("workload", "expected_count"),
    [(Workload(), 8), (Workload(uses_processes=True), 4), (Workload(case_bytes=48 * MIB), 1)],
)
def test_workers_option_cannot_exceed_memory_limit(workload, expected_count):
    assert compute_worker_count(RunOptions(workers=8), workload, 1024) == expected_count
