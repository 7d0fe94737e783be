"""Admission control: reserves memory and source connections for each run on this host."""

from bix_studio.engine.endpoints import get_source_location
from bix_studio.engine.execution.progress import get_process_identity, is_process_alive
from bix_studio.engine.execution.sizing import Workload, compute_worker_count
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import queue
from bix_studio.state.database import open_transaction
from bix_studio.state.queue import QueueEntry


def list_queue_entries() -> list[QueueEntry]:
    """Return the running and waiting runs, in arrival order."""
    with open_transaction() as connection:
        return queue.list_entries(connection, _is_entry_alive)


class ResourceReservation:
    """A run's entry in the queue. It starts at the minimum and grows if the limits allow."""

    def __init__(self, rule: Rule, options: RunOptions, run_id: str) -> None:
        limits = queue.load_limits()
        source_location = get_source_location(rule)
        self.memory_limit_mib = options.memory_limit or limits.memory
        self.available_memory_mib = self.memory_limit_mib  # What other runs have not reserved.
        self._max_connections = limits.connections
        self._options = options
        self._connections_per_worker = _count_connections_per_worker(rule, source_location)
        self._entry = QueueEntry(
            run_id=run_id,
            process=get_process_identity(),
            source=source_location,
            workers=0,
            memory=0,
            connections=0,
        )
        workload = Workload()
        worker_count = compute_worker_count(options, workload, self.memory_limit_mib)
        self._set_worker_count(worker_count, workload)

    def try_acquire(self) -> int | None:
        """Return None if the run can start now, and otherwise the number of runs ahead of it."""
        with queue.edit_entry(self._entry, _is_entry_alive) as other_entries:
            # Earlier waiting runs count too, so that small runs cannot starve a large one.
            entries_ahead = [
                entry for entry in other_entries if entry.running or entry.place < self._entry.place
            ]
            self._entry.running = not entries_ahead or (
                self._is_within_memory_limit(entries_ahead)
                and self._is_within_connection_limit(entries_ahead)
            )
        return None if self._entry.running else len(entries_ahead)

    def reserve_workers(self, workload: Workload) -> int:
        """Reserve as many workers as `workload` needs and the limits allow; return the count."""
        max_worker_count = compute_worker_count(self._options, workload, self.memory_limit_mib)
        with queue.edit_entry(self._entry, _is_entry_alive) as other_entries:
            for worker_count in range(max_worker_count, 0, -1):
                self._set_worker_count(worker_count, workload)
                if self._is_within_memory_limit(other_entries) and (
                    self._options.workers or self._is_within_connection_limit(other_entries)
                ):
                    break
        reserved_mib = sum(entry.memory for entry in other_entries if entry.running)
        unreserved_mib = max(self.memory_limit_mib - reserved_mib, self._entry.memory)
        self.available_memory_mib = min(unreserved_mib, self.memory_limit_mib)
        return self._entry.workers

    def close(self) -> None:
        """Release the reservation."""
        queue.delete_entry(self._entry)

    def _set_worker_count(self, worker_count: int, workload: Workload) -> None:
        connection_count = worker_count * self._connections_per_worker
        if connection_count and worker_count > 1:
            connection_count += 1  # The run's thread lists the chunks.
        self._entry.workers = worker_count
        self._entry.memory = workload.estimate_memory_mib(worker_count)
        self._entry.connections = connection_count

    def _is_within_memory_limit(self, other_entries: list[QueueEntry]) -> bool:
        return sum(entry.memory for entry in [self._entry, *other_entries]) <= self.memory_limit_mib

    def _is_within_connection_limit(self, other_entries: list[QueueEntry]) -> bool:
        entries = [self._entry, *other_entries]
        connection_count = sum(
            entry.connections for entry in entries if entry.source == self._entry.source
        )
        return connection_count <= self._max_connections


def _count_connections_per_worker(rule: Rule, source_location: str) -> int:
    if "://" not in source_location:  # A local file.
        return 0
    return 2 if rule.source.lists else 1  # Child tables are read on a second connection.


def _is_entry_alive(entry: QueueEntry) -> bool:
    return is_process_alive(entry.process)
