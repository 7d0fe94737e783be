"""Turns one chunk into encoded results. The same code runs inline, on workers and on a cluster.

The unit of data has one name at each stage:

- `Chunk`: a repeatable slice of the source, and the unit of scheduling and resuming.
- `CaseBatch`: decoded cases. A chunk is read as one or more, to bound memory.
- `ExtractionResult`: a batch's keys, rejects and one `TableBatch` per output table.
- `BatchResult`: a batch's rows encoded for the writer, with its counts and delta state.
- `ChunkResult`: all the `BatchResult`s of one chunk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bix_studio.engine.delta.change_detection import ChangeDetector
from bix_studio.engine.drift.observation import observe_batch
from bix_studio.engine.execution.results import BatchResult, ChunkResult, ResultBuffer
from bix_studio.outputs.base import Encoder
from bix_studio.rules.property_path import PropertyPath
from bix_studio.sources.base import Chunk, Reader
from bix_studio.sources.batching import batch_scale
from bix_studio.state.delta import KeyVersion
from bix_studio.state.rejects import pack_keys
from bix_studio.transform.batch import CaseBatch
from bix_studio.transform.extractor import Extractor
from bix_studio.transform.flatten import select_cases

MAX_BUFFERED_BYTES = 24 * 2**20  # For one chunk's results. The rest wait in a file.


@dataclass(frozen=True, kw_only=True)
class ChunkTask:
    """Everything that a worker needs to process a run's chunks. Each worker unpickles a copy."""

    reader: Reader
    extractor: Extractor
    encoder: Encoder
    change_detector: ChangeDetector | None
    temporary_directory: Path
    max_buffered_bytes: int = MAX_BUFFERED_BYTES

    def __call__(self, chunk: Chunk) -> ChunkResult:
        return process_chunk(self, chunk)


def process_chunk(
    task: ChunkTask,
    chunk: Chunk,
    case_limit: int | None = None,
    check_cancelled: Callable[[], None] = lambda: None,
) -> ChunkResult:
    """Read, filter, flatten and encode `chunk`, up to `case_limit` matching cases."""
    buffer = ResultBuffer(task.temporary_directory, task.max_buffered_bytes * batch_scale.get())
    for cases in task.reader.read_chunk(chunk, task.extractor.create_batch_decoder):
        check_cancelled()
        result = _process_batch(task, cases, case_limit)
        buffer.append(result)
        if case_limit is not None:
            case_limit -= result.read_count
            if case_limit == 0:
                break
        del cases, result  # Free this batch before the next is read.
    return ChunkResult(Chunk(chunk.work_units, chunk.cursor), buffer)


def _process_batch(task: ChunkTask, cases: CaseBatch, case_limit: int | None) -> BatchResult:
    extraction = task.extractor.extract_batch(cases, task.encoder.find_violations)
    if case_limit is not None:
        extraction.match_mask &= np.cumsum(extraction.match_mask) <= case_limit
    unchanged_mask = np.zeros(cases.case_count, bool)
    key_versions: list[KeyVersion] = []
    if task.change_detector:
        unchanged_mask, key_versions = task.change_detector.detect_changes(cases, extraction)
    write_mask = extraction.match_mask & ~unchanged_mask
    rejects = [extraction.rejects[row] for row in sorted(extraction.rejects) if write_mask[row]]
    write_mask[list(extraction.rejects)] = False
    tables = select_cases(extraction.tables, write_mask)
    altered_value_counts = extraction.count_altered_values(write_mask)
    record_batches = task.encoder.encode(tables, altered_value_counts)
    return BatchResult(
        record_batches=record_batches,
        written_count=int(write_mask.sum()),
        row_counts=[len(table) for table in tables],
        packed_keys=pack_keys(extraction.keys.filter(write_mask).to_pylist()),
        rejects=rejects,
        unchanged_count=int(unchanged_mask.sum()),
        key_versions=key_versions,
        absent_paths=_find_absent_paths(cases),
        observation=observe_batch(cases.path_usage, tables),
        altered_value_counts=altered_value_counts,
    )


def _find_absent_paths(cases: CaseBatch) -> set[PropertyPath]:
    null_paths = {
        path for path, values in cases.raw_values.items() if values.null_count == len(values)
    }
    return null_paths - {issue.path for issue in cases.issues}
