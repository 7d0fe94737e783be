"""Reads cases from a data view, and fetches each case only if the view lacks a property."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from http import HTTPStatus
from itertools import batched, compress, islice
from typing import override
from urllib.parse import quote

import msgspec

from bix_studio.databases.connections import Endpoint
from bix_studio.errors import BixError, UsageError
from bix_studio.formatting import suggest_names
from bix_studio.plan.filters import FilterExpression
from bix_studio.rules.logic import And, relax_expression
from bix_studio.rules.model import SourceSettings, ValueType
from bix_studio.rules.property_path import PropertyPath, make_root_path
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.rules.value_types import DataType
from bix_studio.sources.api.client import PegaClient
from bix_studio.sources.api.data_view import DATA_VIEWS_PATH, MAX_PAGE_SIZE, DataView, ViewRow
from bix_studio.sources.api.paging import ViewPager
from bix_studio.sources.api.query import (
    ViewFilter,
    build_comparison,
    build_pushdown_filter,
    build_query,
)
from bix_studio.sources.base import Chunk, Reader, ReadRequest, Source, SourceEstimate
from bix_studio.sources.batching import DocumentSinkFactory, iter_batches
from bix_studio.transform.batch import (
    MAX_CASE_BYTES,
    OVERSIZED_DOCUMENT,
    CaseBatch,
    Document,
    RawDocumentSink,
    UnreadableDocument,
)
from bix_studio.transform.decoding.decoder import DocumentDecoder
from bix_studio.transform.filter_evaluation import evaluate_filter
from bix_studio.transform.type_conversion import convert_column

CASES_PATH = "/api/v1/cases"
MAX_PREVIEW_CASES = 20  # Each case may cost a request.
MAX_SAMPLE_CASES = 40
PREVIEW_PAGE_SIZE = 200
FIELD_DISCOVERY_PAGE_SIZE = 100
MAX_FETCHED_CASES_PER_CHUNK = 100
# Selected from the view if its metadata lists them, so that filters need not fetch every case.
FILTER_FIELDS = ("pxObjClass", "pxCommitDateTime")
# A request costs far more than its bytes. With this nominal size, up to about 500 cases are
# scanned in full.
BYTES_PER_FETCHED_CASE = 200_000
BYTES_PER_VIEW_ROW = 2000

# The cursor is the key of the last row.
ApiChunk = Chunk[str | None, list[ViewRow]]


class _CaseResponse(msgspec.Struct):
    content: msgspec.Raw


class ApiSource(Source):
    """A Pega system, read through a data view and the case API."""

    max_preview_cases = MAX_PREVIEW_CASES

    def __init__(self, settings: SourceSettings, endpoint: Endpoint, oauth: bool) -> None:
        self._concurrency = settings.concurrency
        client = PegaClient(endpoint, oauth, settings.requests_per_second, settings.query_timeout)
        self._view = DataView(
            client, settings.data_view or "", settings.key_names[0], settings.data_view_parameters
        )

    @cached_property
    def _field_types(self) -> dict[PropertyPath, ValueType]:
        """The scalar fields of the view's first rows, and the queryable key and FILTER_FIELDS."""
        key_field = self._view.key_field
        rows = self._view.fetch_first_page(FIELD_DISCOVERY_PAGE_SIZE).data or []
        nested_names = {
            name for row in rows for name, value in row.items() if bytes(value)[:1] in b"[{"
        }
        scalar_names = (name for row in rows for name in row if name not in nested_names)
        names = list(dict.fromkeys(scalar_names)) or [key_field]
        if absent_names := [name for name in (key_field, *FILTER_FIELDS) if name not in names]:
            queryable_names = {field.name for field in self._view.metadata.fields}
            names += [name for name in absent_names if name in queryable_names]
        if key_field not in names:
            raise UsageError(
                f"The data view {self._view.name} has no field {key_field}.",
                suggest_names(key_field, names) or "Add it to the view, or choose another key.",
            )
        return {
            make_root_path(name): "datetime" if name.endswith("DateTime") else "text"
            for name in names
        }

    @override
    def get_column_types(self) -> Mapping[PropertyPath, ValueType]:
        return self._field_types

    @override
    def create_reader(self, request: ReadRequest) -> ApiReader:
        key_path = make_root_path(self._view.key_field)
        field_paths = [path for path in request.paths if path in self._field_types]
        view_paths = tuple(dict.fromkeys([key_path, *field_paths]))
        document_paths = [path for path in request.paths if path not in view_paths]
        # A request without output paths is a discovery scan, which needs the whole case.
        fetches_cases = bool(document_paths) or not request.output_paths
        if fetches_cases:
            document_paths += [path for path in view_paths[1:] if path in request.output_paths]
        return ApiReader(
            view=self._view,
            request=request,
            view_paths=view_paths,
            document_paths=tuple(document_paths),
            fetches_cases=fetches_cases,
            concurrency=self._concurrency,
        )

    @override
    def get_latest_timestamp(self, path: PropertyPath, zone: tzinfo) -> str | None:
        field = path[0].name
        now = self._view.fetch_first_page(1).fetch_date_time or format_timestamp(datetime.now(UTC))
        query = build_query(
            [field], build_comparison(field, "LTE", now), sort_field=field, descending=True
        )
        batch = _decode_rows(self._view.fetch_page(query, 10).data or [], (path,))
        timestamps, _ = convert_column(batch.column_values[path], DataType("datetime"), zone)
        return max(
            (timestamp for timestamp in timestamps.to_pylist() if timestamp and timestamp <= now),
            default=None,
        )

    @override
    def interrupt(self) -> None:
        self._view.client.interrupt()

    @override
    def close(self) -> None:
        self._view.client.close()


@dataclass
class ApiReader(Reader[str | None, list[ViewRow]]):
    """Lists the view's rows as chunks, and fetches their cases on a thread pool."""

    has_unique_keys = True
    supports_parallel_reads = False  # The rate limit applies within one process.

    view: DataView
    request: ReadRequest
    view_paths: tuple[PropertyPath, ...]  # The key comes first.
    document_paths: tuple[PropertyPath, ...]
    fetches_cases: bool
    concurrency: int

    @override
    def estimate_size(self) -> SourceEstimate:
        case_count = sum(1 for _ in self._iter_rows())
        bytes_per_case = BYTES_PER_FETCHED_CASE if self.fetches_cases else BYTES_PER_VIEW_ROW
        return SourceEstimate(
            work_units=case_count, byte_count=case_count * bytes_per_case, case_count=case_count
        )

    @override
    def iter_chunks(
        self, estimate: SourceEstimate, chunk_size: int, after: str | None = None
    ) -> Iterator[ApiChunk]:
        return self._group_rows(self._iter_rows(after_key=after), chunk_size)

    @override
    def iter_preview_chunks(self, chunk_size: int) -> Iterator[ApiChunk]:
        rows = self._iter_rows(page_size=PREVIEW_PAGE_SIZE)
        return self._group_rows(rows, min(chunk_size, MAX_PREVIEW_CASES))

    @override
    def iter_sample_chunks(self, sample_size: int) -> Iterator[ApiChunk]:
        step = max(self.estimate_size().work_units // min(sample_size, MAX_SAMPLE_CASES), 1)
        return self._group_rows(islice(self._iter_rows(), 0, None, step), MAX_PREVIEW_CASES)

    @override
    def read_chunk(
        self, chunk: ApiChunk, create_sink: DocumentSinkFactory = RawDocumentSink
    ) -> Iterator[CaseBatch]:
        view_batch = _decode_rows(chunk.payload, self.view_paths)
        if not self.fetches_cases:
            yield view_batch
            return
        keys = view_batch.column_values[self.view_paths[0]].to_pylist()
        executor = ThreadPoolExecutor(self.concurrency, "pega")
        try:
            cases = zip(chunk.payload, executor.map(self._fetch_case, keys), strict=True)
            groups = (([row], [document]) for row, document in cases)
            for rows, sink in iter_batches(groups, create_sink):
                yield replace(_decode_rows(rows, self.view_paths), documents=sink)
        finally:
            executor.shutdown(cancel_futures=True)

    @override
    def describe_query(self) -> str:
        view_filter = And((self._build_key_range_filter(), self._build_optional_filter()))
        query = build_query(self._field_names, view_filter, sort_field=self.view.key_field)
        body = self.view.build_request_body(query, MAX_PAGE_SIZE)
        lines = [f"-- POST {DATA_VIEWS_PATH}/{self.view.name}", json.dumps(body, indent=1)]
        if self.fetches_cases:
            lines.append(f"-- Then, for each case: GET {CASES_PATH}/{{key}}")
        return "\n".join(lines)

    @override
    def interrupt(self) -> None:
        self.view.client.interrupt()

    @override
    def close(self) -> None:
        self.view.client.close()

    @property
    def _field_names(self) -> list[str]:
        return [path[0].name for path in self.view_paths]

    def _relax_filter_to_view(self) -> FilterExpression:
        return relax_expression(
            self.request.filter, lambda predicate: predicate.path in self.view_paths
        )

    def _build_key_range_filter(self) -> ViewFilter:
        """Return the key range for the server to apply, or no filter if it cannot compare keys."""
        bounds = (("GTE", self.request.key_from), ("LTE", self.request.key_to))
        comparisons = [
            build_comparison(self.view.key_field, comparator, key)
            for comparator, key in bounds
            if key is not None
        ]
        return (
            And(tuple(comparisons)) if comparisons and self.view.supports_key_comparison else And()
        )

    def _is_requested_key(self, key: str) -> bool:
        """Apply the request's keys, and its range in code point order if the server cannot."""
        request = self.request
        if request.keys is not None and key not in request.keys:
            return False
        if self.view.supports_key_comparison:
            return True
        is_after_start = request.key_from is None or request.key_from <= key
        return is_after_start and (request.key_to is None or key <= request.key_to)

    def _build_optional_filter(self) -> ViewFilter:
        key_filter: ViewFilter = And()
        if self.request.keys and len(self.request.keys) == 1:
            (key,) = self.request.keys
            key_filter = build_comparison(self.view.key_field, "EQ", key)
        return And((key_filter, build_pushdown_filter(self._relax_filter_to_view())))

    def _iter_rows(
        self, after_key: str | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> Iterator[ViewRow]:
        """Yield the rows that can match. Excluding a row here saves the request for its case."""
        row_filter = self._relax_filter_to_view()
        pager = ViewPager(
            view=self.view,
            fields=self._field_names,
            required_filter=self._build_key_range_filter(),
            optional_filter=self._build_optional_filter(),
            page_size=page_size,
        )
        for rows in pager.iter_pages(after_key):
            batch = _decode_rows(rows, self.view_paths)
            row_mask = evaluate_filter(row_filter, batch, self.request.zone).possible
            for row in compress(rows, row_mask):
                if self._is_requested_key(self.view.get_key(row)):
                    yield row

    def _group_rows(self, rows: Iterator[ViewRow], chunk_size: int) -> Iterator[ApiChunk]:
        max_size = MAX_FETCHED_CASES_PER_CHUNK if self.fetches_cases else MAX_PAGE_SIZE
        for group in batched(rows, min(chunk_size, max_size), strict=False):
            yield Chunk(len(group), cursor=self.view.get_key(group[-1]), payload=list(group))

    def _fetch_case(self, key: str) -> Document:
        response = self.view.client.send_request("GET", f"{CASES_PATH}/{quote(key, safe='')}")
        if response.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            return UnreadableDocument(f"Pega did not return the case: {response.describe_error()}")
        if response.status != HTTPStatus.OK:
            raise BixError(
                f"Pega rejected the request for case {key} ({response.describe_error()}).",
                "Ask whether DX API v1 is enabled.",
            )
        if len(response.body) > MAX_CASE_BYTES:
            return OVERSIZED_DOCUMENT
        try:
            return bytes(msgspec.json.decode(response.body, type=_CaseResponse).content)
        except ValueError, RecursionError:
            return UnreadableDocument("Pega's response is not a case with a content field")


def _decode_rows(rows: list[ViewRow], paths: tuple[PropertyPath, ...]) -> CaseBatch:
    """Return a batch without documents that has the fields `paths` of `rows` as its columns."""
    batch = CaseBatch(len(rows), list(map(msgspec.json.encode, rows)))
    DocumentDecoder(paths, json_paths=paths).decode_batch(batch)
    issues = [issue._replace(in_column=True) for issue in batch.issues]
    return replace(
        batch, documents=None, raw_values={}, column_values=batch.raw_values, issues=issues
    )
