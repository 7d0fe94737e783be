"""The results of a chunk, held in memory or, if they are large, in a temporary file."""

import io
import pickle
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from bix_studio.engine.drift.observation import SchemaObservation
from bix_studio.outputs.base import RecordBatch
from bix_studio.rules.property_path import PropertyPath
from bix_studio.sources.base import Chunk
from bix_studio.state.delta import KeyVersion
from bix_studio.transform.batch import Reject

CASE_OVERHEAD_BYTES = 200  # The memory of a case's key, key version or reject.
TEMPORARY_SUFFIX = ".tmp"


@dataclass(frozen=True, kw_only=True)
class BatchResult:
    """The encoded output of one batch of cases."""

    record_batches: list[RecordBatch]
    written_count: int  # A flat table may have several rows for a case.
    row_counts: list[int]  # One for each table of the plan; the main table is first.
    packed_keys: bytes  # The keys of the cases to write.
    rejects: list[Reject]
    unchanged_count: int
    key_versions: list[KeyVersion]
    absent_paths: set[PropertyPath]  # The properties that no case of the batch has.
    observation: SchemaObservation
    altered_value_counts: Counter[str]  # Values that an output option altered, by description.

    @property
    def read_count(self) -> int:
        """The number of cases that matched the filter."""
        return self.written_count + len(self.rejects) + self.unchanged_count


class ResultBuffer:
    """Holds results in memory up to `max_bytes`, and the rest in a file in `directory`."""

    def __init__(self, directory: Path, max_bytes: float) -> None:
        self.file = directory / f"{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
        self._free_bytes = max_bytes
        self._results: list[BatchResult] = []

    def append(self, result: BatchResult) -> None:
        """Add `result` after the earlier ones."""
        self._free_bytes -= CASE_OVERHEAD_BYTES * (result.read_count + 1)
        self._free_bytes -= sum(batch.get_total_buffer_size() for batch in result.record_batches)
        if self._free_bytes >= 0:
            self._results.append(result)
            return
        with self.file.open("ab") as stream:
            write_result(result, stream)

    def __iter__(self) -> Iterator[BatchResult]:
        yield from self._results
        if self._free_bytes < 0:
            with self.file.open("rb") as stream:
                yield from iter_results(stream)

    def close(self) -> None:
        """Free the memory and delete the file."""
        self._results.clear()
        self.file.unlink(missing_ok=True)


class ChunkResult(NamedTuple):
    """Everything that one chunk produced."""

    header: Chunk  # Without its payload.
    batches: ResultBuffer


def write_result(result: BatchResult, stream: io.BufferedIOBase) -> None:
    """Append `result` to `stream` without copying its Arrow buffers."""
    record_batches = list(map(_compact_batch, result.record_batches))
    pickle.dump(replace(result, record_batches=record_batches), stream, protocol=5)


def iter_results(stream: io.BufferedReader) -> Iterator[BatchResult]:
    """Yield the results that `write_result` stored, loading one at a time."""
    while stream.peek(1):
        yield pickle.load(stream)


def _compact_batch(batch: RecordBatch) -> RecordBatch:
    """Copy the columns that are small slices, since pickling includes a slice's whole buffer."""
    columns = [
        pa.concat_arrays([column]) if column.get_total_buffer_size() > 2 * column.nbytes else column
        for column in batch.columns
    ]
    return pa.record_batch(columns, schema=batch.schema)
