"""The interfaces through which the engine reads every kind of source."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Any, cast

from bix_studio.databases.connections import Endpoint
from bix_studio.plan.filters import FilterExpression
from bix_studio.rules.logic import And
from bix_studio.rules.model import ValueType
from bix_studio.rules.property_path import PropertyPath
from bix_studio.rules.value_types import DataType
from bix_studio.sources.batching import DocumentSinkFactory
from bix_studio.sources.declarations import Declarations, PropertyDeclaration
from bix_studio.transform.batch import CaseBatch, RawDocumentSink

CHUNK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class ReadRequest:
    """What to read. A source may use `filter` to skip cases; the evaluator still applies it."""

    paths: tuple[PropertyPath, ...]
    output_paths: frozenset[PropertyPath] = frozenset()  # The subset of `paths` that is written.
    json_paths: frozenset[PropertyPath] = frozenset()  # Where a page or list is a value too.
    rule_paths: frozenset[PropertyPath] = frozenset()  # As the rule has them, with picked rows.
    filter: FilterExpression = field(default_factory=And)
    zone: tzinfo = UTC
    key_from: str | None = None
    key_to: str | None = None
    keys: frozenset[str] | None = None
    unchanged_files: frozenset[str] = frozenset()  # Files that a delta has already read.
    group_by_key: bool = False  # Rows with the same key must be in the same batch.
    # A sample of more cases does not look for each class, since that can read the whole table.
    max_class_scan_cases: float = math.inf


@dataclass(frozen=True)
class SourceEstimate:
    """The size of a request. It is saved with the run, so that resuming gives the same chunks."""

    work_units: int  # In the unit of `Chunk.work_units`.
    byte_count: int
    case_count: int | None = None
    key_index: Sequence[tuple[object, ...]] | None = None  # The keys to read, if they are listed.


@dataclass(frozen=True)
class Chunk[Cursor = Any, Payload = Any]:
    """A repeatable unit of work. Only the reader that made it interprets its cursor and payload."""

    work_units: int
    cursor: Cursor  # Small. `Reader.iter_chunks` can resume after it.
    # The data that a sequential reader has already read.
    payload: Payload = cast(Payload, None)  # noqa: RUF009


class Reader[Cursor = Any, Payload = Any](ABC):
    """Executes one request on one source. Each worker calls `read_chunk` on a pickled copy."""

    document_paths: tuple[PropertyPath, ...]  # The paths to decode from the documents.
    has_unique_keys = False
    supports_parallel_reads = True
    driver_holds_gil = False  # Parallel reads then need processes instead of threads.
    key_filter: FilterExpression = And()  # The part of the key range left to the evaluator.

    @abstractmethod
    def estimate_size(self) -> SourceEstimate:
        """Estimate how much data the request covers."""

    @abstractmethod
    def iter_chunks(
        self, estimate: SourceEstimate, chunk_size: int, /, after: Cursor | None = None
    ) -> Iterator[Chunk[Cursor, Payload]]:
        """Yield the chunks that follow `after`. They are disjoint, of up to `chunk_size` cases."""

    @abstractmethod
    def iter_preview_chunks(self, chunk_size: int, /) -> Iterator[Chunk[Cursor, Payload]]:
        """Yield chunks from the start of the source, without estimating its size."""

    @abstractmethod
    def iter_sample_chunks(self, sample_size: int, /) -> Iterator[Chunk[Cursor, Payload]]:
        """Yield chunks with about `sample_size` cases in total, from all parts of the source."""

    @abstractmethod
    def read_chunk(
        self, chunk: Chunk[Cursor, Payload], create_sink: DocumentSinkFactory = RawDocumentSink, /
    ) -> Iterator[CaseBatch]:
        """Yield the cases of `chunk`, in several batches if they are large (see `iter_batches`)."""

    def get_notices(self) -> list[str]:
        """Return messages about what the chunks so far have skipped or left out."""
        return []

    def describe_query(self) -> str:
        """Return the query that is sent to the source, for display."""
        return ""

    def interrupt(self) -> None:  # noqa: B027
        """Abort a blocked read. Called from another thread."""

    def close(self) -> None:  # noqa: B027
        """Release the reader's connections."""


class Source(ABC):
    """An open source: its metadata, and a factory of readers."""

    max_preview_cases = 10_000
    has_case_versions = False  # A key may recur, as a newer version of the same case.

    @abstractmethod
    def create_reader(self, request: ReadRequest) -> Reader:
        """Create a reader. Raises UsageError if a requested property cannot be read."""

    @property
    def has_binary_documents(self) -> bool:
        """Whether the documents are in Pega's binary stream format."""
        return False

    def get_column_types(self) -> Mapping[PropertyPath, ValueType]:
        """Return the type of each property stored outside the document, child tables included."""
        return {}

    def get_declarations(self, class_name: str | None) -> Declarations:
        """Declare the columns, and any other properties of `class_name` that a catalog lists."""
        return {
            path: PropertyDeclaration(DataType(value_type))
            for path, value_type in self.get_column_types().items()
        }

    def count_cases_by_class(self) -> dict[str, int] | None:
        """Return the case count of each class, or None if counting requires reading the cases."""
        return None

    def get_latest_timestamp(self, path: PropertyPath, zone: tzinfo) -> str | None:
        """Return the latest value of the column `path` that is not after the source's clock."""
        return None

    def get_tables_in_schema(self, endpoint: Endpoint, schema: str | None) -> set[str] | None:
        """Return the case-folded names of the source's tables in `schema`.

        Returns None if `endpoint` is not the source's database.
        """
        return None

    def get_file_signatures(self) -> dict[str, str]:
        """Return each file's change signature by file name, the oldest file first."""
        return {}

    def interrupt(self) -> None:  # noqa: B027
        """Abort any call that is blocked on the source. Called from another thread."""

    def close(self) -> None:  # noqa: B027
        """Release the source's connections."""
