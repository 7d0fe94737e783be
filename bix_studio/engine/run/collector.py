"""Passes batch results to the writer, the rejects file, the state database and the progress."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bix_studio.engine.drift.observation import SchemaObservation
from bix_studio.engine.execution.progress import Progress, Stage
from bix_studio.engine.execution.results import BatchResult
from bix_studio.engine.run.context import RunContext
from bix_studio.engine.run.lifecycle import RunCounters
from bix_studio.errors import BixError
from bix_studio.messages import Message, name_option
from bix_studio.outputs.auxiliary_csv import AuxiliaryCsvFile
from bix_studio.outputs.base import Writer
from bix_studio.outputs.model import OutputKind
from bix_studio.plan.tables import Column, Table
from bix_studio.rules.property_path import CASE_PATH, PropertyPath
from bix_studio.rules.value_types import DataType
from bix_studio.sources.base import Chunk, SourceEstimate
from bix_studio.state.database import open_transaction
from bix_studio.state.delta import CaseStatus, DeltaStore, KeyVersion
from bix_studio.state.rejects import delete_case_results, insert_case_results
from bix_studio.state.runs import RunKind
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.batch import Reject

REJECTS_TABLE = Table(
    CASE_PATH, "rejects", tuple(Column(name, "value", DataType()) for name in Reject._fields)
)
# A run aborts when all three thresholds are passed, since the rule is then probably wrong.
ABORT_MIN_REJECT_COUNT = 2000
ABORT_MIN_FRACTION_DONE = 0.02
ABORT_REJECT_RATIO = 0.95
MAX_REJECTS_FOR_CAUSE_COUNTS = 10 * ABORT_MIN_REJECT_COUNT  # Bounds the memory of the counts.
STATE_FLUSH_THRESHOLD = 50_000  # Buffered cases.
BATCH_OVERHEAD_CASES = 10  # Each buffered batch counts as this many cases, even if it is empty.


class RejectLimitError(BixError):
    """Rejected cases stopped the run. It is not resumable, since it would stop again."""


class _RateBaseline(NamedTuple):
    """The point from which the throughput and the remaining time are measured."""

    time: float
    read_count: int
    fraction_done: float


class ResultCollector:
    """Consumes the chunks of one write attempt, in order. Each attempt counts from zero."""

    def __init__(self, writer: Writer, estimate: SourceEstimate, context: RunContext) -> None:
        self.altered_value_counts = Counter[str]()
        self.absent_paths: set[PropertyPath] | None = None  # None until a batch has been read.
        self.observation = SchemaObservation()
        self._writer = writer
        self._estimate = estimate
        self._context = context
        self._counters = RunCounters()
        self._table_names = [table.name for table in writer.context.plan.tables]
        self._row_counts = Counter[str]()
        self._work_units_done = 0
        self._chunk_count = 0
        self._baseline = _RateBaseline(time.monotonic(), 0, 0)
        self._rejects_file: AuxiliaryCsvFile | None = None
        self._cause_counts = Counter[tuple[str, str]]()
        self._buffered_keys: list[bytes] = []
        self._buffered_rejects: list[Reject] = []
        self._buffered_versions: list[KeyVersion] = []
        self._buffered_case_count = 0
        context.lifecycle.set_counters(self._counters)
        delete_case_results(context.record)
        self._report_progress()

    def write_chunk(self, chunk: Chunk, results: Iterable[BatchResult]) -> None:
        """Count the `results` of `chunk`, and write the rows that they contain."""
        self._work_units_done += chunk.work_units
        for result in results:
            self._context.cancellation.check_cancelled()
            self._write_result(result)
        self._chunk_count += 1
        self._report_progress()
        if self._buffered_case_count > STATE_FLUSH_THRESHOLD:
            self.flush_state()

    def flush_state(self) -> None:
        """Write the buffered keys, rejects and key versions to the state database."""
        self._context.cancellation.check_cancelled()
        run_number = self._context.record.number
        with open_transaction(write=True, durable=False) as connection:
            insert_case_results(connection, run_number, self._buffered_keys, self._buffered_rejects)
            DeltaStore.insert_pending_versions(connection, run_number, self._buffered_versions)
        self._buffered_keys.clear()
        self._buffered_rejects.clear()
        self._buffered_versions.clear()
        self._buffered_case_count = 0

    def _write_result(self, result: BatchResult) -> None:
        target_rejects = self._writer.write(result.record_batches) if result.record_batches else []
        rejects = [*result.rejects, *target_rejects]
        self._counters += RunCounters(
            written=result.written_count - len(target_rejects),
            unchanged=result.unchanged_count,
            rejected=len(rejects),
        )
        self._context.lifecycle.set_counters(self._counters)
        self._row_counts.update(dict(zip(self._table_names, result.row_counts, strict=True)))
        self.altered_value_counts += result.altered_value_counts
        self.observation.merge(result.observation)
        if self.absent_paths is None:
            self.absent_paths = result.absent_paths
        else:
            self.absent_paths &= result.absent_paths
        target_reject_keys = {reject.key for reject in target_rejects}
        self._buffered_versions += [
            version._replace(status=CaseStatus.REJECTED_BY_TARGET)
            if version.key in target_reject_keys
            else version
            for version in result.key_versions
        ]
        self._buffered_keys.append(result.packed_keys)
        self._buffered_case_count += result.read_count + BATCH_OVERHEAD_CASES
        if rejects:
            self._write_rejects(rejects)
            self._check_reject_ratio(rejects)

    def _write_rejects(self, rejects: list[Reject]) -> None:
        if self._context.spec.options.fail_fast:
            raise RejectLimitError(
                f"Stopped at the first reject, case {rejects[0].key}: {rejects[0].format_cause()}.",
                Message(t"Fix the case or the rule, or run without {name_option('-f')}."),
            )
        self._buffered_rejects += rejects
        if self._rejects_file is None:
            self._rejects_file = AuxiliaryCsvFile(
                self._writer.staging_area, REJECTS_TABLE, OutputKind.REJECTS
            )
        self._rejects_file.append(
            [to_string_array(column) for column in zip(*rejects, strict=True)]
        )

    def _check_reject_ratio(self, rejects: list[Reject]) -> None:
        """Raise RejectLimitError, naming the most frequent cause, if nearly all cases fail."""
        counters = self._counters
        if counters.rejected < MAX_REJECTS_FOR_CAUSE_COUNTS or not self._cause_counts:
            self._cause_counts.update((reject.property, reject.reason) for reject in rejects)
        if (
            counters.rejected > max(ABORT_MIN_REJECT_COUNT, ABORT_REJECT_RATIO * counters.read)
            and self._compute_fraction_done() >= ABORT_MIN_FRACTION_DONE
            and self._context.spec.kind is not RunKind.RETRY
        ):
            (path, reason), _ = self._cause_counts.most_common(1)[0]
            raise RejectLimitError(
                f"Stopped early: {counters.rejected:,} of {counters.read:,} cases were rejected,"
                f" most for {path}: {reason}.",
                "Check that property's type and mode in the rule.",
            )

    def _compute_fraction_done(self) -> float:
        fraction_done = self._work_units_done / max(self._estimate.work_units, 1)
        if limit := self._context.spec.options.limit:
            fraction_done = max(fraction_done, self._counters.read / limit)
        return min(fraction_done, 1)

    def _report_progress(self) -> None:
        counters = self._counters
        now = time.monotonic()
        fraction_done = self._compute_fraction_done()
        if self._chunk_count <= 1:  # The first chunk includes the workers' startup time.
            self._baseline = _RateBaseline(now, counters.read, fraction_done)
        seconds = now - self._baseline.time
        case_count = counters.read - self._baseline.read_count
        fraction_measured = fraction_done - self._baseline.fraction_done
        remaining_seconds = None
        if fraction_measured:
            remaining_seconds = seconds * (1 - fraction_done) / fraction_measured
        progress = Progress(
            stage=Stage.EXTRACTING,
            chunk_count=self._chunk_count,
            fraction_done=fraction_done,
            read_count=counters.read,
            written_count=counters.written,
            unchanged_count=counters.unchanged,
            rejected_count=counters.rejected,
            table_row_counts=tuple((name, self._row_counts[name]) for name in self._table_names),
            cases_per_second=case_count / seconds if seconds else 0,
            remaining_seconds=remaining_seconds,
        )
        self._context.reporter.set_progress(progress)
