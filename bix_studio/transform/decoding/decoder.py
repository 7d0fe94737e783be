"""Decodes a batch's documents into columns, a slice of documents at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.rules.property_path import (
    CASE_PATH,
    GROUP,
    PathSegment,
    PropertyPath,
    get_table_path,
)
from bix_studio.transform.arrow_strings import STRING_TYPE, replace_rows
from bix_studio.transform.batch import MAX_LIST_ROWS, CaseBatch, Document, StringArray, ValueIssue
from bix_studio.transform.decoding.documents import (
    NOT_UTF8,
    JsonDocuments,
    convert_to_json,
    describe_errors,
)
from bix_studio.transform.decoding.extended_json import read_scalars
from bix_studio.transform.decoding.flattener import BufferEstimate, Flattener
from bix_studio.transform.decoding.member_names import read_names
from bix_studio.transform.decoding.packed_documents import measure_documents
from bix_studio.transform.decoding.path_usage import PathUsage
from bix_studio.transform.decoding.projection import Projection
from bix_studio.transform.decoding.step_plan import StepPlan
from bix_studio.transform.decoding.tape import Tape, replace_invalid_utf8
from bix_studio.transform.kernels import flattening_state
from bix_studio.transform.kernels.arrow_buffers import get_string_buffers
from bix_studio.transform.kernels.byte_ranges import mark_invalid_utf8

# Each slice costs about 2 ms in Python, and its text is held up to three times while it is fetched.
# One document may exceed these limits.
MAX_SLICE_DOCUMENTS = 10_000
SLICE_BYTES = 8 * 2**20
SLICE_CELLS = 1_000_000

NOT_A_SCALAR = 'a page or list where a single value is expected; the type "json" takes both'
_SHAPE_REASONS = {
    flattening_state.NOT_A_PAGE: "not a page",
    flattening_state.NOT_A_GROUP: "not a group",
    flattening_state.TOO_MANY_ROWS: f"more than {MAX_LIST_ROWS:,} rows in one list or group",
}


class DocumentDecoder:
    """Decodes `paths` from JSON and XML documents. Threads can share it."""

    def __init__(
        self, paths: Iterable[PropertyPath], json_paths: Collection[PropertyPath] = ()
    ) -> None:
        """At `json_paths` a page or list is a value too, and becomes JSON text."""
        projection = Projection(CASE_PATH, paths, frozenset(json_paths))
        self.plan = StepPlan(projection)
        self.buffer_estimate = BufferEstimate()
        self.xml_projection = projection.create_xml_projection()

    def decode_batch(self, batch: CaseBatch) -> None:
        """Add the documents' values to `batch`. Columns and envelopes fill in the null ones."""
        if isinstance(batch.documents, BatchDecoder):
            batch.documents.add_to_batch(batch)
        elif isinstance(batch.documents, Sequence):
            decoder = BatchDecoder(self)
            start = 0
            while start < len(batch.documents):
                start += decoder.add_documents(batch.documents[start : start + MAX_SLICE_DOCUMENTS])
            decoder.add_to_batch(batch)
        for path, values in chain(batch.column_values.items(), batch.envelope_values.items()):
            decoded = batch.raw_values.get(path)
            if decoded is None:
                batch.raw_values[path] = values
            elif decoded.null_count:
                batch.raw_values[path] = pc.coalesce(decoded, values)


class BatchDecoder:
    """Decodes a batch's documents as they are read, and keeps only their selected values.

    An issue has no value, because a value of the wrong shape may contain unselected data.
    """

    def __init__(self, decoder: DocumentDecoder) -> None:
        self._plan = decoder.plan
        self._xml_projection = decoder.xml_projection
        self._flattener = Flattener(decoder.plan, decoder.buffer_estimate)
        self._document_issues: list[ValueIssue] = []
        self._has_invalid_utf8 = False
        self._max_document_count = MAX_SLICE_DOCUMENTS

    @property
    def cell_count(self) -> int:
        """The number of cells decoded so far."""
        return self._flattener.weight

    def add_documents(self, documents: Sequence[Document]) -> int:
        """Decode one slice from the start of `documents`, and return its number of documents."""
        documents = documents[: self._max_document_count]
        documents = documents[: _count_slice_documents(documents)]
        return self.add_json(convert_to_json(documents, self._xml_projection), SLICE_CELLS)

    def add_json(self, documents: JsonDocuments, max_cell_count: int) -> int:
        """Decode the first `documents` until they have `max_cell_count`; return their number."""
        first_row = self._flattener.case_count
        first_cell = self.cell_count
        results = self._flattener.add_documents(documents.buffers, max_cell_count)
        errors = describe_errors(documents, results, accept_arrays=self._plan.accepts_arrays)
        self._document_issues += [
            ValueIssue(CASE_PATH, CASE_PATH, first_row + row, "", reason)
            for row, reason in errors.items()
        ]
        self._has_invalid_utf8 |= bool(results.is_invalid_utf8.any())
        document_count = len(results.roots)
        fitting_count = SLICE_CELLS * document_count // (self.cell_count - first_cell + 1)
        self._max_document_count = min(fitting_count + 1, MAX_SLICE_DOCUMENTS)
        return document_count

    def add_to_batch(self, batch: CaseBatch) -> None:
        """Add the levels, values, issues and path usage of all slices to `batch`."""
        issues: list[tuple[int, int, str]] = []  # The step, the row and the reason.
        container_rows = defaultdict[int, list[int]](list)
        for step, row, code in self._flattener.list_issues():
            if code == flattening_state.NOT_A_SCALAR:
                container_rows[step].append(row)
            else:
                issues.append((step, row, _SHAPE_REASONS[code]))
        columns = self._flattener.build_columns()
        for path, step in self._plan.collection_steps.items():
            subscripts = columns.get_texts(step + 1) if path[-1].mode == GROUP else None
            if subscripts is not None and self._has_invalid_utf8:
                subscripts = replace_invalid_utf8(subscripts)
            batch.add_level(path, columns.get_lengths(step), subscripts)
        for path, step in self._plan.value_steps.items():
            texts = columns.get_texts(step)
            if self._has_invalid_utf8:
                texts, rows = _remove_invalid_utf8(texts)
                issues += [(step, row, NOT_UTF8) for row in rows]
            if step in container_rows:
                texts, rows = _unwrap_containers(texts, container_rows[step])
                issues += [(step, row, NOT_A_SCALAR) for row in rows]
            batch.raw_values[path] = texts
        batch.issues += [self._create_issue(*issue) for issue in sorted(issues)]
        batch.issues += self._document_issues
        self._add_path_usage(batch.path_usage)

    def _create_issue(self, step: int, row: int, reason: str) -> ValueIssue:
        path = self._plan.steps[step].path
        is_about_collection = self._plan.collection_steps.get(path) == step
        table_path = get_table_path(path[:-1] if is_about_collection else path)
        return ValueIssue(path, table_path, row, "", reason)

    def _add_path_usage(self, usage: PathUsage) -> None:
        table = self._flattener.names
        counts = self._flattener.name_counts
        selected_count = len(self._plan.names)
        selected_counts = zip(self._plan.names, counts[:selected_count].tolist(), strict=True)
        usage.selected_counts.update(
            {path: count for name, count in selected_counts if count for path in name.paths}
        )
        names = selected_count + np.flatnonzero(counts[selected_count:])
        texts = read_names(table, has_invalid_utf8=self._has_invalid_utf8).take(names).to_pylist()
        scopes = table.scopes[names].tolist()
        for text, scope, count in zip(texts, scopes, counts[names].tolist(), strict=True):
            usage.unselected_counts[*self._plan.steps[scope].path, PathSegment(text)] += count


def _remove_invalid_utf8(texts: StringArray) -> tuple[StringArray, list[int]]:
    """Return `texts` with null for each that is not UTF-8, and the rows of those."""
    is_invalid = np.zeros(len(texts), np.bool_)
    mark_invalid_utf8(get_string_buffers(texts), is_invalid)
    rows = np.flatnonzero(is_invalid)
    return replace_rows(texts, rows, pa.nulls(len(rows), STRING_TYPE)), rows.tolist()


def _unwrap_containers(texts: StringArray, row_list: list[int]) -> tuple[StringArray, list[int]]:
    """Replace the JSON in some rows with the scalars that it wraps; return the other rows too."""
    rows = np.array(row_list)
    tape = Tape.tokenize(get_string_buffers(texts.take(rows).fill_null("null")))
    scalars, is_container = read_scalars(tape, tape.roots)
    return replace_rows(texts, rows, scalars), rows[is_container].tolist()


def _count_slice_documents(documents: Sequence[Document]) -> int:
    """Return how many of the first `documents` make a slice of about SLICE_BYTES; at least 1."""
    ends = np.cumsum(measure_documents(documents))
    slice_count = max(round(ends[-1] / SLICE_BYTES), 1)
    return max(int(np.searchsorted(ends, ends[-1] / slice_count, "right")), 1)
