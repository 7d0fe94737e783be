"""Traces one key: what past runs did with it, and what the rule would do with it now."""

from collections.abc import Iterator

from bix_studio.engine.delta.change_detection import get_watermark_values
from bix_studio.engine.delta.planning import compute_window_start, find_watermark_column
from bix_studio.engine.design.case_lookup import resolve_case_keys
from bix_studio.engine.design.preview import (
    SEARCH_CHUNK_SIZE,
    CancellationCheck,
    create_preview_metadata,
)
from bix_studio.engine.endpoints import compute_state_key, open_source
from bix_studio.engine.extraction import (
    MATCH_ALL,
    build_extraction_pipeline,
    build_filter_context,
    require_valid_rule,
)
from bix_studio.engine.shaping import get_output_key
from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, Reference
from bix_studio.plan.filters import FilterExpression
from bix_studio.plan.row_filters import RowSelector
from bix_studio.plan.selections import MASK_TEXT
from bix_studio.rules.logic import LeafNode
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import format_path, get_table_path
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import timestamp_sort_key
from bix_studio.state import runs
from bix_studio.state.delta import CaseStatus, DeltaStore
from bix_studio.state.rejects import KEY_RETENTION_RUN_COUNT, has_written_key, load_rejects
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord
from bix_studio.transform.batch import CaseBatch, Reject
from bix_studio.transform.extractor import Extractor
from bix_studio.transform.filter_evaluation import evaluate_filter
from bix_studio.transform.rejects import is_hidden
from bix_studio.transform.shaping.row_filters import apply_row_filters

MAX_LISTED_VALUES = 5
MAX_VALUE_LENGTH = 60


def explain_case(
    rule: Rule,
    key: str,
    options: RunOptions = RunOptions(),
    check_cancelled: CancellationCheck = lambda: None,
) -> Iterator[str]:
    """Yield sentences about the case whose key or business ID is `key`.

    Its history comes first, in case the source is unreachable.
    """
    require_valid_rule(rule)
    state_key = compute_state_key(rule, options)
    entered_text = key
    key = get_output_key(rule, entered_text)
    keys = [key]
    history_lines = list(_describe_history(rule, key, state_key))
    if not history_lines:
        source_keys = resolve_case_keys(rule, entered_text, check_cancelled)
        keys = [get_output_key(rule, source_key) for source_key in source_keys]
    for case_key in keys:
        if case_key != key:
            yield f"The case {key} has the key {case_key}."
            history_lines = list(_describe_history(rule, case_key, state_key))
        yield from history_lines or [f"No run on record delivered or rejected {case_key}."]
        yield from _describe_source_case(rule, case_key, options, state_key, check_cancelled)


def _describe_history(rule: Rule, key: str, state_key: str) -> Iterator[str]:
    records = {
        record.number: record for record in runs.list_runs(rule.identity, KEY_RETENTION_RUN_COUNT)
    }
    key_record = None
    if DeltaStore.load_state(state_key):
        key_record = DeltaStore.get_or_create(state_key).get_key_record(key)
    written_in_run_number = None
    if key_record:
        if key_record.deleted_in_run_number:
            run_label = _format_run_label(runs.get_run(key_record.deleted_in_run_number))
            yield f"{run_label} found {key} deleted or outside the filter."
        records.setdefault(key_record.run_number, runs.get_run(key_record.run_number))
        if key_record.status == CaseStatus.WRITTEN:
            written_in_run_number = key_record.run_number
    for record in records.values():
        if record.status not in (*SUCCESS_STATUSES, "purged"):
            continue
        run_label = _format_run_label(record)
        if rejects := load_rejects(record, key, limit=1):
            yield f"{run_label} rejected {key}: {Reject(*rejects[0]).format_cause()}."
        elif record.number == written_in_run_number or has_written_key(record, key):
            suffix = ", but was purged" if record.status == "purged" else ""
            yield f"{run_label} delivered {key}{suffix}."


def _format_run_label(record: RunRecord) -> str:
    return f"Run {record.run_id} ({record.time})"


def _describe_source_case(
    rule: Rule, key: str, options: RunOptions, state_key: str, check_cancelled: CancellationCheck
) -> Iterator[str]:
    with open_source(rule) as source:
        watermark_column = None
        window_start = None
        if rule.filter_criteria.use_last_updated_time_as_start:
            watermark_column = find_watermark_column(rule, source)
        if watermark_column:
            window_start = compute_window_start(rule, DeltaStore.load_state(state_key))
        pipeline = build_extraction_pipeline(
            rule,
            options,
            source,
            build_filter_context(rule, options, source),
            create_preview_metadata(rule),
            keys=frozenset([key]),
            extra_paths=(watermark_column,) if watermark_column else (),
            source_filter=MATCH_ALL,
        )
        extractor = pipeline.extractor
        is_in_source = False
        for cases in pipeline.iter_batches(pipeline.reader.iter_preview_chunks(SEARCH_CHUNK_SIZE)):
            check_cancelled()
            extraction = extractor.extract_batch(cases)
            for row, case_key in enumerate(extraction.keys.to_pylist()):
                if case_key != key:
                    continue
                is_in_source = True
                if extraction.match_mask[row]:
                    yield _describe_match(extraction.rejects.get(row))
                    timestamp = get_watermark_values(cases, watermark_column, extractor.zone)[row]
                    yield from _describe_window(timestamp, window_start)
                else:
                    yield from _describe_exclusion(cases, row, extractor)
        if not is_in_source:
            yield f"The source has no case with the key {key}."


def _describe_match(reject: Reject | None) -> str:
    if reject:
        return f"The case matches the filter, but would be rejected now: {reject.format_cause()}."
    return "The case is in the source now, and matches the filter."


def _describe_window(timestamp: str | None, window_start: str | None) -> Iterator[str]:
    if not timestamp or not window_start:
        return
    if timestamp_sort_key(timestamp) < timestamp_sort_key(window_start):
        yield (
            f"Its timestamp {timestamp} is before the delta's window (from {window_start}),"
            " so only a reconciling run reads it."
        )


def _describe_exclusion(cases: CaseBatch, row: int, extractor: Extractor) -> Iterator[str]:
    reasons = list(dict.fromkeys(_iter_failed_conditions(extractor.filter, cases, row, extractor)))
    if not reasons:
        reasons = [
            f"The row filter of {format_path(selector.path)}, which no row of the case matches."
            for selector in _find_unmatched_selectors(cases, row, extractor)
        ]
    for reason in reasons or [Message([Reference("-z or -Z", "the key range")])]:
        yield Message(t"The case is excluded by: {reason}")


def _find_unmatched_selectors(
    cases: CaseBatch, row: int, extractor: Extractor
) -> list[RowSelector]:
    """Return the row filters with `require_match` that leave the case without a row."""
    levels = apply_row_filters(extractor.row_selectors, cases, extractor.zone).batch.levels
    return [
        selector
        for selector in extractor.row_selectors
        if selector.require_match and row not in levels[selector.path].case_indices
    ]


def _iter_failed_conditions(
    expression: FilterExpression, cases: CaseBatch, row: int, extractor: Extractor
) -> Iterator[str]:
    """Yield each condition that makes `expression` false for the case, with the case's values."""
    if evaluate_filter(expression, cases, extractor.zone).possible[row]:
        return
    if not isinstance(expression, LeafNode):
        for operand in expression.operands:
            yield from _iter_failed_conditions(operand, cases, row, extractor)
        return
    predicate = expression.value
    case_mask = cases.levels[get_table_path(predicate.path)].case_indices == row
    values = cases.get_filter_values(predicate.path).filter(case_mask).to_pylist()
    if is_hidden(predicate.path, extractor.hidden_paths):
        values = [value and MASK_TEXT for value in values]
    formatted_values = ", ".join(
        "null" if value is None else repr(truncate_text(value, MAX_VALUE_LENGTH))
        for value in values[:MAX_LISTED_VALUES]
    )
    label = f"NOT {predicate.label}" if expression.negated else predicate.label
    yield f"{label}; {format_path(predicate.path)} is {formatted_values or 'no rows'}."
