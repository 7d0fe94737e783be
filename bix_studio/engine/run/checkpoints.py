"""Saves what a resumed run needs of each finished chunk, and verifies it when it is loaded.

For a format that can be appended to, the rows exist only in the staged files. A checkpoint then has
the chunk's keys and counts, and those files' sizes and digests. For other outputs it also has the
rows, compressed, and a resumed run writes them again.
"""

import hashlib
import io
import pickle
from collections.abc import Iterator, Sequence
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from xxhash import xxh3_64

from bix_studio.engine.execution.results import (
    TEMPORARY_SUFFIX,
    BatchResult,
    ChunkResult,
    iter_results,
    write_result,
)
from bix_studio.outputs.base import RecordBatch, Writer
from bix_studio.outputs.storage.file_positions import FilePosition, PrefixVerifier
from bix_studio.sources.base import Chunk

COMPRESSION_LEVEL = 1


class CheckpointHeader(NamedTuple):
    """The first pickle in a checkpoint file. Each `BatchResult` follows, and then its rows."""

    chunk: Chunk
    file_positions: list[FilePosition]  # Of the staged files that the chunk changed.


class CheckpointStore:
    """The consecutively numbered checkpoint files of one run."""

    def __init__(self, directory: Path, writer: Writer) -> None:
        """Keep the checkpoints in `directory` up to the first invalid one, and delete the rest.

        Checkpoints are not fsynced, so a power failure can corrupt them or the staged files.
        """
        self.last_chunk: Chunk | None = None
        self._directory = directory
        self._writer = writer
        writer.staging_area.restore_parked_files()
        self._verifier = PrefixVerifier(writer.staging_area.work_directory)
        self._files: list[Path] = []
        saved_files = sorted(directory.glob("*.part"))
        for file in saved_files:
            if not self._accept_file(file):
                break
        for file in [*saved_files[len(self._files) :], *directory.glob(f"*{TEMPORARY_SUFFIX}")]:
            with suppress(PermissionError):  # On Windows, an abandoned worker has it open.
                file.unlink(missing_ok=True)

    def open_writer(self) -> None:
        """Open the writer, with its staged files as they were at the last checkpoint."""
        self._writer.open()
        self._writer.restore_files(list(self._verifier.prefixes.values()))

    def iter_saved_chunks(self) -> Iterator[tuple[Chunk, Iterator[BatchResult]]]:
        """Yield each saved chunk and its results, which lack the rows that are already staged."""
        for file in self._files:
            with _open_for_reading(file) as stream:
                header: CheckpointHeader = pickle.load(stream)
                yield header.chunk, _iter_results_with_rows(stream)

    def save_chunk(self, result: ChunkResult) -> None:
        """Add a checkpoint. An appendable writer must have written `result` already."""
        temporary_file = self._directory / f"checkpoint{TEMPORARY_SUFFIX}"
        is_staged = self._writer.is_appendable
        file_positions = self._writer.flush_files() if is_staged else []
        with zstd.ZstdFile(temporary_file, "w", level=COMPRESSION_LEVEL) as stream:
            pickle.dump(CheckpointHeader(result.header, file_positions), stream)
            for batch in result.batches:
                write_result(replace(batch, record_batches=[]), stream)
                _write_rows([] if is_staged else batch.record_batches, stream)
        self._files.append(temporary_file.replace(self._get_next_path(temporary_file)))
        self.last_chunk = result.header

    @contextmanager
    def save_chunk_concurrently(self, result: ChunkResult) -> Iterator[None]:
        """Add a checkpoint on another thread, while a writer that is not appendable writes.

        A database server would otherwise be idle while the rows are compressed.
        """
        with ThreadPoolExecutor(1, "checkpoint") as executor:
            future = executor.submit(self.save_chunk, result)
            yield
        future.result()

    def _accept_file(self, file: Path) -> bool:
        """Add `file` if it is the next checkpoint, is intact, and matches the staged files."""
        if file != self._get_next_path(file):
            return False
        with _open_for_reading(file) as stream:
            header: CheckpointHeader = pickle.load(stream)
        if not self._verifier.try_advance(header.file_positions):
            return False
        self._files.append(file)
        self.last_chunk = header.chunk
        return True

    def _get_next_path(self, content_file: Path) -> Path:
        """Return the path of the next checkpoint, which includes the digest of its content."""
        with content_file.open("rb") as stream:
            digest = hashlib.file_digest(stream, xxh3_64).hexdigest()
        return self._directory / f"{len(self._files):09}.{digest}.part"


def _write_rows(record_batches: Sequence[RecordBatch], stream: io.BufferedIOBase) -> None:
    """Use Arrow's format, since pickling takes six times as long for each column."""
    messages = [(batch.schema.serialize(), batch.serialize()) for batch in record_batches]
    pickle.dump(messages, stream, protocol=5)


def _iter_results_with_rows(stream: io.BufferedReader) -> Iterator[BatchResult]:
    for result in iter_results(stream):
        record_batches = [
            pa.ipc.read_record_batch(batch, pa.ipc.read_schema(schema))
            for schema, batch in pickle.load(stream)
        ]
        yield replace(result, record_batches=record_batches)


def _open_for_reading(file: Path) -> io.BufferedReader:
    return io.BufferedReader(zstd.ZstdFile(file))
