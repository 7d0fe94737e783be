"""Progress snapshots of a run, and process liveness and memory measurements."""

import multiprocessing
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import psutil

START_TIME_TOLERANCE_SECONDS = 2


class Stage(StrEnum):
    """The current step of a run. The value is its label."""

    STARTING = "Starting"
    QUEUED = "Queued"
    CONNECTING = "Connecting"
    DISCOVERING = "Finding all properties"
    INDEXING = "Finding the changes"
    COUNTING = "Counting"
    EXTRACTING = "Extracting"
    RETRYING = "Retrying"
    PUBLISHING = "Publishing"


@dataclass(frozen=True)
class Progress:
    """An immutable snapshot of a running extract, for a progress bar or the run monitor."""

    stage: Stage = Stage.STARTING
    stage_detail: str = ""  # Such as the queue position or the retry number.
    chunk_count: int = 0  # Finished chunks.
    fraction_done: float | None = None  # None while the size of the stage is unknown.
    read_count: int = 0
    written_count: int = 0
    unchanged_count: int = 0
    rejected_count: int = 0
    table_row_counts: tuple[tuple[str, int], ...] = ()
    elapsed_seconds: float = 0
    cases_per_second: float = 0
    remaining_seconds: float | None = None
    memory_bytes: int = 0
    memory_limit_bytes: int = 0
    log_messages: tuple[str, ...] = ()

    @property
    def stage_label(self) -> str:
        """The stage and its detail, for display."""
        return f"{self.stage} {self.stage_detail}".rstrip()

    @property
    def expected_chunk_count(self) -> int | None:
        """The total number of chunks, extrapolated from `fraction_done`."""
        if not self.fraction_done:
            return None
        return max(round(self.chunk_count / self.fraction_done), self.chunk_count)


def measure_resident_memory() -> int:
    """Return the resident bytes of this process and all its descendants."""
    worker_pids = frozenset(child.pid for child in multiprocessing.active_children())
    total_bytes = 0
    for process in _list_process_tree(worker_pids):
        with suppress(psutil.Error):  # The process has exited since it was listed.
            total_bytes += process.memory_info().rss
    return total_bytes


@lru_cache(maxsize=1)
def _list_process_tree(worker_pids: frozenset[int | None]) -> list[psutil.Process]:
    """Listing children scans every process, so the result is cached until `worker_pids` changes."""
    current_process = psutil.Process()
    return [current_process, *current_process.children(recursive=True)]


def get_process_identity() -> tuple[int, float]:
    """Return this process's PID and start time, which stay unique when a PID is reused."""
    process = psutil.Process()
    return process.pid, process.create_time()


def is_process_alive(identity: tuple[int, float] | None) -> bool:
    """Return whether the process that `get_process_identity` described is still running."""
    if identity is None:
        return False
    pid, start_time = identity
    try:
        process = psutil.Process(pid)
        is_same_process = abs(process.create_time() - start_time) < START_TIME_TOLERANCE_SECONDS
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
