"""Reads files as chunks: byte ranges of plain JSON Lines, and split documents of other layouts."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import pyarrow as pa

from bix_studio.rules.model import DEFAULT_KEY, Rule
from bix_studio.rules.property_path import CLASS_PATH, make_root_path
from bix_studio.sources.base import CHUNK_BYTES, Chunk, Reader, ReadRequest, Source, SourceEstimate
from bix_studio.sources.batching import DocumentSinkFactory, iter_batches
from bix_studio.sources.files.archives import BUFFER_BYTES, SKIPPED_NOTICE, iter_data_streams
from bix_studio.sources.files.context import ReadContext, create_read_context
from bix_studio.sources.files.envelopes import Record
from bix_studio.sources.files.formats import COMPRESSION_SUFFIXES
from bix_studio.sources.files.key_range import build_key_range_filter
from bix_studio.sources.files.line_splitter import iter_json_lines, iter_line_groups
from bix_studio.sources.files.listing import FileListing, SourceFile, list_files
from bix_studio.sources.files.own_output import OwnOutputMatcher
from bix_studio.sources.files.records import can_split_lines, iter_records
from bix_studio.transform.arrow_strings import STRING_TYPE, concat_columns, to_string_array
from bix_studio.transform.batch import CaseBatch, Document, RawDocumentSink, StringArray
from bix_studio.transform.decoding.decoder import SLICE_BYTES
lazy from bix_studio.sources.files.tables.reader import read_first_header

COUNTING_BLOCK_BYTES = 2**20
SAMPLE_OFFSET_COUNT = 20
ESTIMATED_COMPRESSION_RATIO = 10
_COMPRESSED_SUFFIXES = (*COMPRESSION_SUFFIXES, ".zip", ".xlsx", ".parquet")


class FileRange(NamedTuple):
    """Consecutive cases of one file."""

    file: SourceFile
    start_index: int  # The number of cases that precede the range in the file.
    case_count: int
    byte_offset: int = 0
    byte_count: int = 0  # Only for JSON Lines.


# A range's records, or None for JSON Lines, which the worker reads from `byte_offset`.
RangeRecords = list[Record] | None
FileChunk = Chunk[list[FileRange], list[RangeRecords]]


class _ChunkSegment(NamedTuple):
    """One file's part of a chunk."""

    range: FileRange
    records: RangeRecords
    stored_bytes: int
    document_bytes: int


class FileSource(Source):
    """A file, a directory or a glob pattern."""

    has_case_versions = True

    def __init__(
        self, rule: Rule, list_output_directories: Callable[[], Iterable[Path]] = tuple
    ) -> None:
        """`list_output_directories` returns the directories that earlier runs have written to."""
        self._rule = rule
        self._list_output_directories = list_output_directories

    @cached_property
    def _listing(self) -> FileListing:
        rule = self._rule
        output_directory = rule.resolve_path(rule.file_specification.directory)
        matcher = OwnOutputMatcher(
            rule, lambda: {output_directory, *self._list_output_directories()}
        )
        return list_files(
            rule.resolve_path(rule.source.path or ""),
            output_directory,
            is_own_output=matcher.is_own_output,
            prefer_tables=ReadContext(rule.source).prefers_tables,
        )

    @cached_property
    def files(self) -> list[SourceFile]:
        """The source's files, listed once."""
        return [SourceFile.from_path(path, name) for name, path in self._listing.files.items()]

    @override
    def get_file_signatures(self) -> dict[str, str]:
        oldest_first = sorted(self.files, key=lambda file: file.path.stat().st_mtime_ns)
        return {file.name: file.signature for file in oldest_first}

    @override
    def create_reader(self, request: ReadRequest) -> FileReader:
        files = [file for file in self.files if file.name not in request.unchanged_files]
        context = create_read_context(self._rule, request.paths)
        context.is_one_file = len(self.files) == 1
        if not context.property_names and context.prefers_tables:
            context.column_hints += read_first_header(self.files, context.settings)
        for name in self._listing.skipped_names:
            context.add_notice(SKIPPED_NOTICE, name)
        return FileReader(context, files, request)


class FileReader(Reader[list[FileRange], list[RangeRecords]]):
    """Splits files into chunks sequentially; workers decode the chunks in parallel."""

    def __init__(self, context: ReadContext, files: list[SourceFile], request: ReadRequest) -> None:
        key_names = context.settings.key_names
        self._files = files
        self._context = context
        self._key_path = make_root_path(key_names[0] if len(key_names) == 1 else DEFAULT_KEY)
        self.document_paths = request.paths
        self.key_filter = build_key_range_filter(key_names, request.key_from, request.key_to)

    def __getstate__(self) -> dict[str, object]:
        """Omit the file list: a worker needs only the files that its chunk names."""
        return {**vars(self), "_files": [], "_context": ReadContext()}

    @override
    def get_notices(self) -> list[str]:
        return self._context.format_notices()

    @override
    def estimate_size(self) -> SourceEstimate:
        stored_bytes = 0
        uncompressed_bytes = 0
        for file in self._files:
            size = file.path.stat().st_size
            is_compressed = file.path.suffix.lower() in _COMPRESSED_SUFFIXES
            stored_bytes += size
            uncompressed_bytes += size * ESTIMATED_COMPRESSION_RATIO if is_compressed else size
        return SourceEstimate(work_units=stored_bytes, byte_count=uncompressed_bytes)

    @override
    def iter_chunks(
        self, estimate: SourceEstimate, chunk_size: int, after: list[FileRange] | None = None
    ) -> Iterator[FileChunk]:
        """Small files share a chunk, so that many single-case files are as fast as one file."""
        builder = _ChunkBuilder()
        for segment in self._iter_segments(chunk_size, after[-1] if after else None):
            if builder.segments and not builder.can_add(segment, chunk_size):
                yield builder.flush()
            builder.add(segment)
            if builder.is_full(chunk_size):
                yield builder.flush()
        if builder.segments:
            yield builder.flush()

    @override
    def iter_preview_chunks(self, chunk_size: int) -> Iterator[FileChunk]:
        return self.iter_chunks(SourceEstimate(work_units=0, byte_count=0), chunk_size)

    @override
    def iter_sample_chunks(self, sample_size: int) -> Iterator[FileChunk]:
        file_count = min(len(self._files), sample_size)
        file_indexes = np.unique(np.linspace(0, len(self._files) - 1, file_count).astype(int))
        for index in file_indexes:
            yield from self._sample_file(self._files[index], sample_size // len(file_indexes))

    @override
    def read_chunk(
        self, chunk: FileChunk, create_sink: DocumentSinkFactory = RawDocumentSink
    ) -> Iterator[CaseBatch]:
        file_positions = _format_file_positions(chunk.cursor)
        for records, sink in iter_batches(_iter_document_groups(chunk), create_sink):
            envelope_columns = {
                self._key_path: [record.key for record in records],
                CLASS_PATH: [record.class_name for record in records],
            }
            envelope_values = {
                path: to_string_array(values)
                for path, values in envelope_columns.items()
                if any(values)
            }
            yield CaseBatch(
                len(records),
                sink,
                envelope_values=envelope_values,
                file_positions=file_positions[: len(records)],
            )
            file_positions = file_positions[len(records) :]

    def _sample_file(self, file: SourceFile, sample_size: int) -> Iterator[FileChunk]:
        with file.open() as stream:
            for data in iter_data_streams(stream, file.name, self._context):
                if can_split_lines(data, self._context):
                    records = _sample_lines(stream, file.path.stat().st_size, sample_size)
                else:
                    records = iter_records(data, self._context)
                for group in _group_records(islice(records, sample_size), sample_size):
                    yield Chunk(0, [FileRange(file, 0, group.case_count)], [group.records])

    def _iter_segments(self, chunk_size: int, after: FileRange | None) -> Iterator[_ChunkSegment]:
        """Yield the segments of all files that follow the range `after`."""
        files = self._files
        skip_count = 0
        if after:
            files = files[[file.name for file in files].index(after.file.name) :]
            skip_count = after.start_index + after.case_count
        for file in files:
            for segment in self._split_file(file, chunk_size):
                if segment.range.start_index + segment.range.case_count > skip_count:
                    yield segment
            skip_count = 0

    def _split_file(self, file: SourceFile, chunk_size: int) -> Iterator[_ChunkSegment]:
        start_index = 0
        byte_offset = 0
        with file.open() as stream:
            for data in iter_data_streams(stream, file.name, self._context):
                if can_split_lines(data, self._context):
                    yield from _split_json_lines(file, stream, chunk_size)
                    continue
                for group in _group_records(iter_records(data, self._context), chunk_size):
                    end_offset = max(stream.tell(), byte_offset)  # Some formats seek backwards.
                    yield _ChunkSegment(
                        range=FileRange(file, start_index, group.case_count, byte_offset),
                        records=group.records,
                        stored_bytes=end_offset - byte_offset,
                        document_bytes=group.byte_count,
                    )
                    start_index += group.case_count
                    byte_offset = end_offset


class _ChunkBuilder:
    """Accumulates segments up to the case and byte limits of a chunk."""

    def __init__(self) -> None:
        self.segments: list[_ChunkSegment] = []
        self._case_count = 0
        self._byte_count = 0

    def can_add(self, segment: _ChunkSegment, chunk_size: int) -> bool:
        return (
            self._case_count + segment.range.case_count <= chunk_size
            and self._byte_count + segment.document_bytes <= CHUNK_BYTES
        )

    def add(self, segment: _ChunkSegment) -> None:
        self.segments.append(segment)
        self._case_count += segment.range.case_count
        self._byte_count += segment.document_bytes

    def is_full(self, chunk_size: int) -> bool:
        return self._case_count >= chunk_size or self._byte_count >= CHUNK_BYTES

    def flush(self) -> FileChunk:
        chunk = Chunk(
            work_units=sum(segment.stored_bytes for segment in self.segments),
            cursor=[segment.range for segment in self.segments],
            payload=[segment.records for segment in self.segments],
        )
        self.segments = []
        self._case_count = 0
        self._byte_count = 0
        return chunk


class _RecordGroup(NamedTuple):
    records: list[Record]
    case_count: int
    byte_count: int


def _group_records(records: Iterable[Record], max_cases: int) -> Iterator[_RecordGroup]:
    """Group `records` by count and size."""
    group: list[Record] = []
    byte_count = 0
    for record in records:
        group.append(record)
        if isinstance(record.document, bytes):
            byte_count += len(record.document)
        if len(group) >= max_cases or byte_count >= CHUNK_BYTES:
            yield _RecordGroup(group, len(group), byte_count)
            group = []
            byte_count = 0
    if group:
        yield _RecordGroup(group, len(group), byte_count)


def _split_json_lines(
    file: SourceFile, stream: BufferedReader, max_cases: int
) -> Iterator[_ChunkSegment]:
    """Split the rest of `stream` into byte ranges by count and size, retaining no line."""
    first_offset = stream.tell()  # After any byte order mark.
    byte_offset = first_offset
    start_index = 0
    end_offsets: list[int] = []
    for group in chain(iter_line_groups(stream, COUNTING_BLOCK_BYTES), [None]):
        if group:
            end_offsets += (group.end_offsets + first_offset).tolist()
        while end_offsets:
            case_count = min(max_cases, bisect_left(end_offsets, byte_offset + CHUNK_BYTES) + 1)
            if group and case_count > len(end_offsets):
                break  # The range continues in the next group.
            case_count = min(case_count, len(end_offsets))
            byte_count = end_offsets[case_count - 1] - byte_offset
            file_range = FileRange(file, start_index, case_count, byte_offset, byte_count)
            yield _ChunkSegment(file_range, None, byte_count, byte_count)
            start_index += case_count
            byte_offset += byte_count
            del end_offsets[:case_count]


def _iter_document_groups(chunk: FileChunk) -> Iterator[tuple[list[Record], Sequence[Document]]]:
    """Yield the chunk's envelopes and documents."""
    for file_range, records in zip(chunk.cursor, chunk.payload, strict=True):
        if records is None:
            for documents in _read_lines(file_range):
                yield [Record(b"")] * len(documents), documents
        else:
            yield records, [record.document for record in records]


def _read_lines(file_range: FileRange) -> Iterator[Sequence[Document]]:
    with file_range.file.open() as stream:
        stream.seek(file_range.byte_offset)
        for group in iter_line_groups(stream, SLICE_BYTES, file_range.byte_count):
            # Checked on every read, because a run with a limit may never reach the range's end.
            file_range.file.require_unchanged()
            yield group.documents


def _format_file_positions(ranges: list[FileRange]) -> StringArray:
    """Return `name#number` for each case, which is the key of a case that has none."""
    names = [file_range.file.name.encode(errors="replace").decode() for file_range in ranges]
    case_counts = [file_range.case_count for file_range in ranges]
    name_indexes = np.repeat(np.arange(len(ranges)), case_counts)
    case_indexes = np.concatenate(
        [file_range.start_index + np.arange(file_range.case_count) for file_range in ranges]
    )
    case_numbers = pa.array(case_indexes + 1).cast(STRING_TYPE)
    return concat_columns(to_string_array(names).take(name_indexes), "#", case_numbers)


def _sample_lines(stream: BufferedReader, file_size: int, sample_size: int) -> Iterator[Record]:
    """Yield lines from evenly spaced offsets, without repeating any."""
    offset_count = min(SAMPLE_OFFSET_COUNT, sample_size)
    for index in range(offset_count):
        offset = file_size * index // offset_count
        if offset > stream.tell():
            stream.seek(offset - 1)
            while (partial_line := stream.readline(BUFFER_BYTES)) and partial_line[-1:] != b"\n":
                pass
        lines = iter_json_lines(stream, block_bytes=1)  # Reading ahead would pass the next offset.
        yield from map(Record, islice(lines, sample_size // offset_count))
