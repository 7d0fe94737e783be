"""Previews the first rows of each table without writing anything."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from bix_studio.engine.all_properties import expand_all_properties
from bix_studio.engine.endpoints import open_source
from bix_studio.engine.extraction import (
    ExtractionPipeline,
    build_extraction_pipeline,
    build_filter_context,
    require_valid_rule,
)
from bix_studio.engine.output_preflight import create_writer
from bix_studio.engine.run.notices import describe_resolved_dates
from bix_studio.outputs.base import Encoder
from bix_studio.outputs.csv_encoding import CsvEncoder
from bix_studio.outputs.model import OutputContext
from bix_studio.outputs.storage.local import LocalStorage
from bix_studio.plan.tables import Plan, Table
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.transform.arrow_strings import get_value_bytes
from bix_studio.transform.batch import Reject
from bix_studio.transform.extractor import ExtractionResult
from bix_studio.transform.flatten import select_cases

SEARCH_CHUNK_SIZE = 10_000  # Cases per chunk when few of them are expected to match.
MIN_PREVIEW_CHUNK_SIZE = 200
MAX_PREVIEW_ROWS = 20_000  # Per table.

CancellationCheck = Callable[[], None]  # Called often; raises CancelledError to stop.


@dataclass
class PreviewTable:
    """The first rows of one output table."""

    table: Table
    rows: list[tuple[str | None, ...]] = field(default_factory=list)
    case_indexes: list[int] = field(default_factory=list)  # Each row's index in the main table.
    text: str = ""  # The content of the output file, for a text format.

    def get_case_rows(self, case_index: int) -> list[tuple[str | None, ...]]:
        """Return the rows of the case at `case_index`."""
        start = bisect_left(self.case_indexes, case_index)
        return self.rows[start : bisect_right(self.case_indexes, case_index)]


@dataclass
class Preview:
    """The tables, rejects and notices that the first matching cases produce."""

    plan: Plan
    tables: list[PreviewTable]
    query: str
    notices: list[str]
    rejects: list[Reject] = field(default_factory=list)
    case_count: int = 0  # Of the cases in `tables`; a flat table has several rows for one.
    scanned_count: int = 0
    is_complete: bool = True  # No other case matches.
    is_one_case: bool = False  # It was requested by its key.


def create_preview_metadata(rule: Rule) -> RunMetadata:
    """Return placeholder run metadata for an operation that is not a run."""
    start_time = format_timestamp(datetime.now(UTC).replace(microsecond=0))
    return RunMetadata(f"{rule.name}-preview", start_time, 0)


def preview_rule(
    rule: Rule,
    options: RunOptions = RunOptions(),
    max_cases: int = 100,
    key: str | None = None,
    check_cancelled: CancellationCheck = lambda: None,
) -> Preview:
    """Extract the first `max_cases` matching cases, or the case with `key`, as a run would.

    Neither the output nor a delta's state is changed.
    """
    require_valid_rule(rule)
    with open_source(rule) as source:
        rule = expand_all_properties(
            rule, options, source, full_scan=False, on_progress=lambda *_: check_cancelled()
        )
        max_cases = min(max_cases, source.max_preview_cases)
        run_metadata = create_preview_metadata(rule)
        pipeline = build_extraction_pipeline(
            rule,
            options,
            source,
            build_filter_context(rule, options, source),
            run_metadata,
            keys=None if key is None else frozenset([key]),
        )
        encoder = create_preview_encoder(rule, pipeline.extractor.plan, run_metadata)
        preview = _create_empty_preview(rule, pipeline, encoder)
        preview.is_one_case = key is not None
        if key is None:
            chunk_size = max(max_cases * 2, MIN_PREVIEW_CHUNK_SIZE)
        else:
            chunk_size = SEARCH_CHUNK_SIZE
        chunks = pipeline.reader.iter_preview_chunks(chunk_size)
        with closing(pipeline.iter_batches(chunks)) as batches:
            for batch in batches:
                check_cancelled()
                result = pipeline.extractor.extract_batch(
                    batch, encoder.find_violations if encoder else lambda rows: ()
                )
                remaining_count = max_cases - preview.case_count - len(preview.rejects)
                _append_cases(preview, result, remaining_count, encoder)
                preview.scanned_count += batch.case_count
                is_full = result.match_mask.sum() >= remaining_count
                if is_full or (key is None and preview.scanned_count >= source.max_preview_cases):
                    preview.is_complete = key is not None
                    break
        return preview


def create_preview_encoder(rule: Rule, plan: Plan, run_metadata: RunMetadata) -> Encoder | None:
    """Return the output format's encoder, or None if creating it needs the target database."""
    if get_output_format(rule).is_database:
        return None
    writer = create_writer(OutputContext(rule, plan, run_metadata, LocalStorage("")))
    writer.validate_output()
    return writer.encoder


def _create_empty_preview(
    rule: Rule, pipeline: ExtractionPipeline, encoder: Encoder | None
) -> Preview:
    plan = pipeline.extractor.plan
    tables = [PreviewTable(table) for table in plan.tables]
    if isinstance(encoder, CsvEncoder):
        for preview_table in tables:
            preview_table.text = encoder.format_header(preview_table.table)
    notices = list(describe_resolved_dates(pipeline))
    if rule.filter_criteria.use_last_updated_time_as_start:
        notices.append("A preview ignores the delta's watermark, and does not move it.")
    return Preview(plan, tables, pipeline.reader.describe_query(), notices)


def _append_cases(
    preview: Preview, result: ExtractionResult, max_cases: int, encoder: Encoder | None
) -> None:
    """Append the rows and rejects of the first `max_cases` matching cases of `result`."""
    case_mask = result.match_mask & (np.cumsum(result.match_mask) <= max_cases)
    preview.rejects += [
        result.rejects[index] for index in sorted(result.rejects) if case_mask[index]
    ]
    case_mask[list(result.rejects)] = False
    table_batches = select_cases(result.tables, case_mask)
    case_offset = preview.case_count
    preview.case_count += int(case_mask.sum())
    for preview_table, table_batch in zip(preview.tables, table_batches, strict=True):
        max_rows = MAX_PREVIEW_ROWS - len(preview_table.rows)
        columns = (values[:max_rows].to_pylist() for values in table_batch.to_arrays())
        preview_table.rows += zip(*columns, strict=True)
        preview_table.case_indexes += (table_batch.case_indices[:max_rows] + case_offset).tolist()
    if encoder and encoder.writes_text:
        encoded_batches = encoder.encode(table_batches, Counter())
        for preview_table, encoded in zip(preview.tables, encoded_batches, strict=False):
            preview_table.text += str(get_value_bytes(encoded[0][:MAX_PREVIEW_ROWS]), "utf-8")
