"""Collects the statistics of one chunk. Results can be merged, so workers can produce them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC

import numpy as np
import pyarrow as pa

from bix_studio.plan.filters import FilterExpression
from bix_studio.rules.model import DEFAULT_KEY
from bix_studio.rules.property_path import (
    CLASS_PATH,
    LIST,
    PropertyPath,
    get_table_path,
    make_root_path,
)
from bix_studio.sources.base import Chunk, Reader
from bix_studio.sources.declarations import Declarations
from bix_studio.sources.discovery.collector import NodePath, add_pages, add_xml_mode, iter_xml_modes
from bix_studio.sources.discovery.statistics import PathStatistics, add_scalars
from bix_studio.transform.arrow_strings import match_regex
from bix_studio.transform.batch import CaseBatch, Document, Mask, StringArray
from bix_studio.transform.decoding.clipboard_xml import XmlProjection, XmlValue
from bix_studio.transform.decoding.column_documents import CONTAINER_PATTERN, wrap_values
from bix_studio.transform.decoding.decoder import BatchDecoder, DocumentDecoder
from bix_studio.transform.decoding.documents import (
    NOT_UTF8,
    TokenizedDocuments,
    convert_to_json,
    tokenize_documents,
)
from bix_studio.transform.decoding.extended_json import read_scalars
from bix_studio.transform.decoding.packed_documents import PackedDocumentSink
from bix_studio.transform.filter_evaluation import evaluate_filter

KEY_NAMES = (DEFAULT_KEY, "id", "ID", "Id", "_id", "pyID", "key")
MAX_COMPARED_KEYS = 200_000

_CONTAINER_OR_BLANK = rf"{CONTAINER_PATTERN}|^\s*(null)?$"


@dataclass
class ScanResult:
    """The statistics of one or more chunks."""

    work_units: int = 0
    scanned_count: int = 0
    root: PathStatistics = field(default_factory=PathStatistics)
    columns: dict[PropertyPath, PathStatistics] = field(default_factory=dict)
    # The contents of each column whose values have all been JSON or XML so far.
    column_contents: dict[PropertyPath, PathStatistics] = field(default_factory=dict)
    class_counts: Counter[str] = field(default_factory=Counter)
    unreadable_counts: Counter[str] = field(default_factory=Counter)
    has_encoding_errors: bool = False
    has_envelope_keys: bool = False
    # The values of each property that has been present and unique so far.
    key_values: dict[str, set[object]] = field(
        default_factory=lambda: {name: set() for name in KEY_NAMES}
    )

    def __getstate__(self) -> dict[str, object]:
        """List the deepest nodes first, so that pickling a deep tree does not recurse deeply."""
        return {"_deepest_first": self.root.list_descendants()[::-1], **vars(self)}

    def merge(self, other: ScanResult) -> None:
        """Add the statistics of `other` to this result."""
        self.work_units += other.work_units
        self.scanned_count += other.scanned_count
        self.has_encoding_errors |= other.has_encoding_errors
        self.has_envelope_keys |= other.has_envelope_keys
        self.class_counts += other.class_counts
        self.unreadable_counts += other.unreadable_counts
        self.root.merge(other.root)
        for path, statistics in other.columns.items():
            self.columns[path].merge(statistics)
        for path in list(self.column_contents):
            if path in other.column_contents:
                self.column_contents[path].merge(other.column_contents[path])
            else:
                del self.column_contents[path]
        for name in list(self.key_values):
            values = other.key_values.get(name)
            self._add_key_values(name, values or (), 1 if values is None else len(values))

    def add_documents(self, documents: TokenizedDocuments, case_mask: Mask) -> None:
        """Add the values of the documents in `case_mask`. Unreadable ones are counted by reason."""
        tape, cases, errors = documents
        self.unreadable_counts.update(reason for row, reason in errors.items() if case_mask[row])
        self.has_encoding_errors |= NOT_UTF8 in self.unreadable_counts
        is_readable = case_mask.copy()
        is_readable[list(errors)] = False
        pages = cases[is_readable]
        members = add_pages(self.root, tape, pages)
        for name in list(self.key_values):
            texts = read_scalars(tape, members[name])[0].to_pylist() if name in members else []
            self._add_key_values(name, set(texts) - {None, "", "true", "false"}, len(pages))

    def add_columns(self, batch: CaseBatch, case_mask: Mask) -> None:
        """Add the column values and child table sizes of the cases in `case_mask`."""
        for path, statistics in self.columns.items():
            row_mask = case_mask[batch.levels[get_table_path(path)].case_indices]
            if len(texts := batch.column_values[path].filter(pa.array(row_mask))):
                add_scalars([statistics], texts, np.array([0, len(texts)]))
                if path in self.column_contents:
                    self._add_column_contents(path, texts)
        for path in dict.fromkeys(filter(None, map(get_table_path, self.columns))):
            parent_mask = case_mask[batch.levels[get_table_path(path[:-1])].case_indices]
            parent_indices = batch.levels[path].parent_indices
            lengths = np.bincount(parent_indices, minlength=len(parent_mask))[parent_mask]
            statistics = self._ensure_path(path)
            statistics.add_list_lengths(lengths)
            statistics.ensure_elements().page_count += int(lengths.sum())

    def merge_columns_into_root(self) -> PathStatistics:
        """Add the columns to `root` and return it. A document's name for a property wins."""
        document_names = {name.casefold(): name for name in self.root.members}
        for path, column in self.columns.items():
            contents = self.column_contents.get(path)
            if contents and any(node.scalar_count for node in contents.list_descendants()):
                column = contents
            if len(path) > 1:
                child_table = self._ensure_path(path[:-1])
                child_table.list_count = max(child_table.list_count, 1)
                elements = child_table.ensure_elements()
                elements.page_count = max(elements.page_count, 1)
                elements.members[path[-1].name] = column
            elif (name := document_names.get(path[0].name.casefold())) is None:
                self.root.members[path[0].name] = column
            elif column is contents:  # Paths lead into the column, and not into the document.
                self.root.members[name] = column
            elif (member := self.root.members[name]).scalar_count < column.scalar_count:
                # The column supplies the values that the documents lack.
                value_type = (member if member.filled_scalar_count else column).infer_type(name)
                is_compatible = value_type in column.candidate_types or value_type == "text"
                member.candidate_types = [value_type] if is_compatible else []
                member.declared_type = value_type
                member.filled_scalar_count = max(
                    member.filled_scalar_count, column.filled_scalar_count
                )
        return self.root

    def get_key_candidates(self) -> list[str]:
        """Return the names of the properties that could be the key, the best first."""
        if self.has_envelope_keys:
            return [DEFAULT_KEY]
        return [name for name, values in self.key_values.items() if values]

    def _add_column_contents(self, path: PropertyPath, texts: StringArray) -> None:
        """Scan the pages and lists in `texts`, or stop expanding a column that has other text."""
        if not match_regex(texts.drop_null(), _CONTAINER_OR_BLANK).all():
            del self.column_contents[path]
            return
        wrapper = PathStatistics(len(path) - 1)
        contents = wrapper.members[""] = self.column_contents[path]
        documents = convert_to_json(wrap_values("", texts), XmlProjection())
        tape, pages, errors = tokenize_documents(documents)
        add_pages(wrapper, tape, np.delete(pages, list(errors)))
        if contents.filled_scalar_count:
            del self.column_contents[path]

    def _add_key_values(self, name: str, values: Iterable[object], case_count: int) -> None:
        """Drop the candidate `name` unless each of `case_count` cases adds a new value."""
        known_values = self.key_values[name]
        previous_count = len(known_values)
        if previous_count < MAX_COMPARED_KEYS:
            known_values.update(values)
            if len(known_values) < previous_count + case_count:
                del self.key_values[name]

    def _ensure_path(self, path: PropertyPath) -> PathStatistics:
        statistics = self.root
        for segment in path[:-1]:
            statistics = statistics.ensure_member(segment.name)
            if segment.mode == LIST:
                statistics = statistics.ensure_elements()
            statistics.page_count = max(statistics.page_count, 1)
        return statistics.ensure_member(path[-1].name)


def _is_non_utf8_xml(document: Document) -> bool:
    if not isinstance(document, bytes) or not document.lstrip().startswith(b"<"):
        return False
    try:
        document.decode()
    except UnicodeDecodeError:
        return True
    return False


@dataclass(frozen=True)
class ScanTask:
    """A picklable callable that scans one chunk."""

    reader: Reader
    columns: Declarations
    case_filter: FilterExpression

    def create_empty_result(self, work_units: int = 0) -> ScanResult:
        """Create a result that has a node for each column and no values."""
        result = ScanResult(work_units)
        for path, declaration in self.columns.items():
            result.columns[path] = PathStatistics(len(path), declaration.data_type.type)
            if declaration.data_type.precision:
                result.columns[path].sized_type = declaration.data_type
            if declaration.can_expand:
                result.column_contents[path] = PathStatistics(len(path))
        return result

    def __call__(
        self, chunk: Chunk, check_cancelled: Callable[[], None] = lambda: None
    ) -> ScanResult:
        result = self.create_empty_result(chunk.work_units)
        # The filter and the class read a column if there is one.
        paths = [path for path in self.reader.document_paths if path not in self.columns]
        decoder = DocumentDecoder(paths)
        for batch in self.reader.read_chunk(chunk, PackedDocumentSink):
            check_cancelled()
            self._scan_batch(batch, decoder, result)
        return result

    def _scan_batch(self, batch: CaseBatch, decoder: DocumentDecoder, result: ScanResult) -> None:
        documents: Sequence[Document] = [None] * batch.case_count
        if isinstance(batch.documents, PackedDocumentSink):
            documents = batch.documents.pop_documents()
        elif isinstance(batch.documents, Sequence):
            documents = batch.documents
        xml_modes: dict[int, set[tuple[NodePath, type]]] = {}

        def record_xml_modes(row: int, value: XmlValue) -> None:
            xml_modes[row] = set(iter_xml_modes(value))

        json_documents = convert_to_json(documents, XmlProjection(is_scan=True), record_xml_modes)
        if not decoder.plan.names:
            batch.documents = None
        if batch.documents is not None:
            batch.documents = BatchDecoder(decoder)
            batch.documents.add_json(json_documents, sys.maxsize)
        decoder.decode_batch(batch)
        result.scanned_count += batch.case_count
        if CLASS_PATH in batch.raw_values:
            result.class_counts.update(batch.raw_values[CLASS_PATH].fill_null("").to_pylist())
        case_mask = evaluate_filter(self.case_filter, batch, UTC).possible
        tokenized = tokenize_documents(json_documents)
        result.add_documents(tokenized, case_mask)
        for path, mode in {item for row in xml_modes if case_mask[row] for item in xml_modes[row]}:
            add_xml_mode(result.root, path, mode)
        result.has_encoding_errors |= any(
            _is_non_utf8_xml(documents[row]) for row in tokenized.errors if case_mask[row]
        )
        result.has_envelope_keys |= make_root_path(DEFAULT_KEY) in batch.envelope_values
        result.add_columns(batch, case_mask)
