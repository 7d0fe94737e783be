"""The columnar batch that every source produces: a column per path and a level per list."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bix_studio.formatting import truncate_text
from bix_studio.rules.property_path import (
    CASE_PATH,
    PropertyPath,
    get_collection_paths,
    get_table_path,
)
from bix_studio.transform.decoding.path_usage import PathUsage
from bix_studio.transform.kernels.arrow_buffers import allocate_string_buffers, wrap_string_buffers
from bix_studio.transform.kernels.list_rows import number_rows

MAX_CASE_BYTES = 64 * 2**20
MAX_LIST_ROWS = 1_000_000
# A batch's memory is proportional to its cell count, which includes null values.
MAX_BATCH_CELLS = 2_200_000
ROW_OVERHEAD_CELLS = 16  # the memory of a child row's keys and indices, in cells

type StringArray = pa.StringArray
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class UnreadableDocument:
    """A placeholder for a document that the source did not load."""

    reason: str


OVERSIZED_DOCUMENT = UnreadableDocument(
    "larger than 64 MB; if it wraps many cases, set the source's records path"
)

Document = bytes | str | UnreadableDocument | None


def sum_lengths(values: Sequence[Any]) -> int:
    """Return the total length of the `str` and `bytes` items of `values`."""
    try:
        return sum(map(len, values))  # Fast path: every item has a length.
    except TypeError:
        return sum(len(value) for value in values if isinstance(value, bytes | str))


class DocumentSink(Protocol):
    """Receives a batch's documents from a reader: a `RawDocumentSink` or a `BatchDecoder`."""

    @property
    def cell_count(self) -> int:
        """The number of cells decoded so far."""

    def add_documents(self, documents: Sequence[Document]) -> int:
        """Consume one or more documents from the start of `documents`; return how many."""


class RawDocumentSink(list[Document]):
    """A `DocumentSink` that stores documents without decoding them."""

    cell_count = 0

    def add_documents(self, documents: Sequence[Document]) -> int:
        """Append all `documents` and return their number."""
        self.extend(documents)
        return len(documents)


class ValueIssue(NamedTuple):
    """An error at `path`, and so at every path below it, in one row of the level `table_path`."""

    path: PropertyPath
    table_path: PropertyPath
    row: int
    value: str
    reason: str
    in_column: bool = False  # whether the value is from a source column and not the document


class Reject(NamedTuple):
    """A rejected case and the first value that caused the rejection."""

    key: str
    property: str
    value: str
    reason: str
    row: str = ""  # the subscripts of the value's row, outermost first

    def format_cause(self) -> str:
        """Return the property, value and reason as one line."""
        if not self.value:
            return f"{self.property}: {self.reason}"
        return f"{self.property} = {truncate_text(self.value, 60)!r}: {self.reason}"


@dataclass(frozen=True)
class NestingLevel:
    """The rows of one list or group, ordered by parent row. Each array has one item per row."""

    parent_indices: Indices
    case_indices: Indices
    subscripts: StringArray | None  # None for the level of the cases


@dataclass
class CaseBatch:
    """Consecutive cases of one source, with values as unconverted text.

    A source sets the inputs: `documents`, `column_values` and `envelope_values`. Decoding then
    combines them in `raw_values`, which has for each row and path the first value that is not null
    among the document's, the column's and the envelope's. Outputs read only `raw_values`; filters
    and keys read `get_filter_values`.

    Attributes:
        case_count: The number of cases.
        documents: One JSON or XML document per case; None if there are none or after decoding.
        levels: The rows of the cases, and of each list and group, by path.
        raw_values: The combined values by path, with one item per row of the path's level.
        column_values: The values of database columns or data view fields, by path.
        issues: The errors found while reading and decoding.
        envelope_values: The values from the DX API response that wraps each document, by path.
        file_positions: The file name and position of each case, the key of a case without one.
        child_cell_count: The number of cells read from child tables so far.
        is_divisible: Whether the source can read these cases again in smaller batches.
        path_usage: How often selected and unselected paths occurred in the decoded documents.
    """

    case_count: int
    documents: DocumentSink | Sequence[Document] | None = None
    levels: dict[PropertyPath, NestingLevel] = field(default_factory=dict)
    raw_values: dict[PropertyPath, StringArray] = field(default_factory=dict)
    column_values: dict[PropertyPath, StringArray] = field(default_factory=dict)
    issues: list[ValueIssue] = field(default_factory=list)
    envelope_values: dict[PropertyPath, StringArray] = field(default_factory=dict)
    file_positions: StringArray | None = None
    child_cell_count: int = 0
    is_divisible: bool = False
    path_usage: PathUsage = field(default_factory=PathUsage)

    def __post_init__(self) -> None:
        case_indices = np.arange(self.case_count)
        self.levels[CASE_PATH] = NestingLevel(case_indices, case_indices, subscripts=None)

    def add_level(
        self, path: PropertyPath, lengths: Indices, subscripts: StringArray | None = None
    ) -> None:
        """Add the list or group at `path`, given the row count of each parent in `lengths`.

        By default, `subscripts` count from 1 within each parent.
        """
        row_count = int(lengths.sum())
        parent_indices = np.empty(row_count, np.int64)
        positions = allocate_string_buffers(row_count, row_count * len(str(lengths.max(initial=0))))
        number_rows(lengths, parent_indices, positions)
        if subscripts is None:
            subscripts = wrap_string_buffers(positions)
        parent_level = self.levels[get_table_path(path[:-1])]
        case_indices = parent_indices
        if parent_level.subscripts is not None:
            case_indices = parent_level.case_indices[parent_indices]
        self.levels[path] = NestingLevel(parent_indices, case_indices, subscripts)

    def get_filter_values(self, path: PropertyPath) -> StringArray:
        """Return the source column at `path` if there is one, so that filters agree with SQL."""
        if path in self.column_values:
            return self.column_values[path]
        return self.raw_values[path]

    def get_case_index(self, issue: ValueIssue) -> int:
        """Return the index of the case that contains the row of `issue`."""
        return int(self.levels[issue.table_path].case_indices[issue.row])

    def format_subscripts(self, issue: ValueIssue) -> str:
        """Return the subscripts of the row of `issue`, outermost first, such as "2 / Owner"."""
        row = issue.row
        subscripts = []
        for path in reversed(get_collection_paths(issue.table_path)):
            level = self.levels[path]
            assert level.subscripts is not None
            subscripts.append(level.subscripts[row].as_py())
            row = int(level.parent_indices[row])
        return " / ".join(reversed(subscripts))
