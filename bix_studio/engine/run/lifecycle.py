"""The state transitions of a run. No other module changes a run's record.

    running -> prepared (resumable) -> publishing -> succeeded -> purged

A run can fail or be cancelled until it is publishing. From then on recovery completes it, unless
the commit did not take effect.
"""

import sqlite3
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import msgspec

from bix_studio.engine.execution.progress import get_process_identity
from bix_studio.messages import Message, to_plain_text
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.database import open_transaction
from bix_studio.state.rejects import count_open_rejects
from bix_studio.state.runs import RunOutput, RunRecord, SchemaChanges

INTERRUPTED_MESSAGE = "The run was interrupted: its process was killed, or the host shut down."


@dataclass(frozen=True, kw_only=True)
class RunCounters:
    """The number of cases with each result."""

    written: int = 0
    unchanged: int = 0
    rejected: int = 0

    @property
    def read(self) -> int:
        """The number of cases that matched the filter. Each has exactly one result."""
        return self.written + self.unchanged + self.rejected

    def __add__(self, other: RunCounters) -> RunCounters:
        return RunCounters(
            written=self.written + other.written,
            unchanged=self.unchanged + other.unchanged,
            rejected=self.rejected + other.rejected,
        )


@dataclass(kw_only=True)
class PublishedOutputs:
    """The locations of everything that a run publishes."""

    tables: list[RunOutput] = field(default_factory=list)
    removed_count: int = 0
    schema_location: str | None = None
    rejects_location: str | None = None
    manifest_location: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)


class RunLifecycle:
    """Holds a run's current immutable record, and replaces it at each transition.

    The pipeline and supervisor threads share one instance. A transition changes only the record
    in memory, unless its docstring says that it saves.
    """

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._lock = threading.Lock()

    @property
    def record(self) -> RunRecord:
        """The current snapshot."""
        return self._record

    def save(self) -> None:
        """Store the current snapshot durably."""
        runs.save_run(self._record)

    def advance_run_id(self) -> None:
        """Take the next default run identifier, because the current one is in use, and save it."""
        with open_transaction(write=True, durable=False) as connection:
            record = runs.reserve_run_id(connection, self._record, self._record.sequence + 1)
        self._update(sequence=record.sequence, run_id=record.run_id)

    def add_notice(self, message: str) -> None:
        """Append a notice for the user."""
        self._update(notices=[*self._record.notices, self._store_references(message)])

    def append_log(self, message: str) -> None:
        """Append `message` to the run's log, which is saved at once."""
        runs.append_log(self._record, self._store_references(message))

    def set_delta_window(self, window_start: str | None, watermark: str | None) -> None:
        """Set the start of the time window and the watermark that publication will store."""
        self._update(window_start=window_start, watermark=watermark)

    def set_counters(self, counters: RunCounters) -> None:
        """Set the case counts."""
        self._update(
            read=counters.read,
            written=counters.written,
            unchanged=counters.unchanged,
            rejected=counters.rejected,
        )

    def set_drift(self, schema_changes: SchemaChanges, volume_warning: str | None) -> None:
        """Set how the source differs from what earlier runs saw."""
        self._update(schema_changes=schema_changes, volume_warning=volume_warning)

    def set_elapsed_time(self, seconds: float) -> None:
        """Set the duration, including that of earlier attempts."""
        self._update(seconds=seconds)

    def add_memory_sample(self, memory_bytes: int) -> None:
        """Raise the peak memory to `memory_bytes` if that is higher."""
        self._update(peak_memory=max(self._record.peak_memory, memory_bytes))

    def mark_prepared(self, rule_text: str) -> None:
        """Make the run resumable, and save it with the rule that it executes."""
        self._update(resumable=True)
        runs.save_run(self._record, rule_text)

    def mark_resumed(self, overrides: RunOptions) -> None:
        """Mark the run as running here, with any workers and memory limit given, and save it."""
        options = replace(
            self._record.flags,
            workers=overrides.workers or self._record.flags.workers,
            memory_limit=overrides.memory_limit or self._record.flags.memory_limit,
        )
        self._update(status="running", error=None, process=get_process_identity(), flags=options)
        self.save()

    def revert_resume(self, previous: RunRecord) -> None:
        """Restore the status of `previous` because the run cannot be resumed now, and save it."""
        self._update(status=previous.status, error=previous.error)
        self.save()

    def mark_publishing(self, outputs: PublishedOutputs, journal: dict[str, object]) -> None:
        """Save `journal`, from which recovery can complete the publication after a crash."""
        self._set_outputs(outputs)
        # Save first: if that fails, the run has not begun publishing and is cleaned up.
        runs.save_run(msgspec.structs.replace(self._record, publishing=journal))
        self._update(publishing=journal)

    def abort_publication(self) -> None:
        """Drop the journal of a publication whose commit did not take effect."""
        self._update(publishing=None)

    def drop_files(self, notice: str) -> None:
        """Remove the files of a committed load from the record, and explain it with `notice`."""
        self._set_outputs(
            PublishedOutputs(tables=self._record.outputs, removed_count=self._record.removed)
        )
        self.add_notice(notice)

    def mark_succeeded(self, update_state: Callable[[sqlite3.Connection], None]) -> None:
        """Save the run as successful, in one transaction with `update_state`."""
        changes: dict[str, object] = {
            "status": "succeeded with rejects" if self._record.rejected else "succeeded",
            "error": None,
            "resumable": False,
            "publishing": None,
        }
        with open_transaction(write=True) as connection:
            update_state(connection)
            changes["open_reject_count"] = count_open_rejects(connection, self._record)
            runs.update_run(connection, msgspec.structs.replace(self._record, **changes))
        self._update(**changes)

    def mark_failed(self, message: str) -> None:
        """Mark the run as failed with the error `message`."""
        self._update(status="failed", error=self._store_references(message))

    def mark_interrupted(self) -> None:
        """Mark the run as failed because its process died."""
        self.mark_failed(INTERRUPTED_MESSAGE)

    def mark_cancelled(self) -> None:
        """Mark the run as cancelled by the user."""
        self._update(status="cancelled")

    def mark_not_resumable(self) -> None:
        """Allow cleanup to delete the run's checkpoints."""
        self._update(resumable=False)

    def mark_unpublished(self) -> None:
        """Save the run without outputs, after its staged files have been deleted."""
        self._set_outputs(PublishedOutputs())
        with open_transaction() as connection:
            self._update(open_reject_count=count_open_rejects(connection, self._record))
        self.save()

    def mark_purged(self) -> None:
        """Save the run as purged, after its outputs have been deleted."""
        self._update(status="purged")
        self.save()

    def _set_outputs(self, outputs: PublishedOutputs) -> None:
        self._update(
            outputs=outputs.tables,
            removed=outputs.removed_count,
            schema=outputs.schema_location,
            rejects=outputs.rejects_location,
            manifest=outputs.manifest_location,
            checksums=outputs.checksums,
        )

    def _store_references(self, message: str) -> str:
        """Keep the parts of a `Message` in the record, and return its plain text."""
        text = to_plain_text(message)
        if isinstance(message, Message):
            self._update(message_parts={**self._record.message_parts, text: message.parts})
        return text

    def _update(self, **changes: object) -> None:
        with self._lock:
            self._record = msgspec.structs.replace(self._record, **changes)
