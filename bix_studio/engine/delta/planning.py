"""Plans a delta run: its time window, its next state, and the key index of its source files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import msgspec

from bix_studio.engine.delta.change_detection import (
    ChangeDetector,
    ComparisonMode,
    get_watermark_values,
    parse_file_position,
)
from bix_studio.engine.delta.destination import (
    DestinationStatus,
    check_destination,
    summarize_target,
)
from bix_studio.engine.delta.masked_keys import (
    build_key_definition,
    compute_key_fingerprint,
    compute_secret_fingerprint,
    require_same_key_mask,
)
from bix_studio.engine.delta.rule_changes import get_backfill_reason
from bix_studio.engine.extraction import MATCH_ALL, build_extraction_pipeline
from bix_studio.errors import RuleError, ValidationIssue
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_option
from bix_studio.outputs.base import Writer
from bix_studio.outputs.model import OutputContext
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import (
    FilterExpression,
    build_class_filter,
    build_window_filter,
    is_window_condition,
)
from bix_studio.rules.model import FilterCriteria, Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.property_path import PropertyPath, format_path, parse_path
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import (
    MIN_TIMESTAMP,
    format_timestamp,
    parse_time_zone,
    timestamp_sort_key,
)
from bix_studio.sources.base import Source
from bix_studio.state.delta import (
    CaseStatus,
    DeltaState,
    DeltaStore,
    KeyLocation,
    PublishedVersion,
    TargetSummary,
)
from bix_studio.state.runs import RunKind, RunRecord

INDEX_BATCH_SIZE = 10_000
MAX_REVISITED_REJECTS = 100  # Each adds a condition to the source's query.

_MODES = {
    RunKind.DELTA: ComparisonMode.CHANGES,
    RunKind.RECONCILE: ComparisonMode.RECONCILE,
    RunKind.RETRY: ComparisonMode.RETRY,
}


@dataclass(frozen=True, kw_only=True)
class DeltaPlan:
    """The decisions of a run that has delta state. It is saved, so that a resume repeats them."""

    detector: ChangeDetector
    next_state: DeltaState | None  # Saved on publication; None keeps the state as it is.
    moves_watermark: bool = False
    window_start: str | None = None
    unchanged_files: frozenset[str] = frozenset()
    # What the source may apply in addition to the window; None for the rule's whole filter.
    source_filter: FilterExpression | None = None
    target_summary: TargetSummary | None = None  # Of a database target that the state describes.
    has_compared_target: bool = False
    relists_removals_since: str | None = None  # After a rewind of file output.
    notices: tuple[str, ...] = ()

    @property
    def watermark_paths(self) -> tuple[PropertyPath, ...]:
        """The paths that the reader must supply in addition to the rule's."""
        path = self.detector.watermark_path
        return (path,) if path else ()


def plan_delta(
    record: RunRecord, source: Source, writer: Writer, check_cancelled: Callable[[], None]
) -> DeltaPlan | None:
    """Plan a run's use of the delta state, after checking it against the destination.

    Return None if the run neither is a delta nor writes to the destination of one.
    """
    rule = writer.context.rule
    state = DeltaStore.load_state(record.scope)
    if not rule.filter_criteria.use_last_updated_time_as_start and state is None:
        return None
    detector = _create_detector(rule, record, source)
    if state and not detector.store.has_keys():  # No delivered key has another mask.
        state = msgspec.structs.replace(state, key_fingerprint=compute_key_fingerprint(rule))
    if record.kind is not RunKind.RECONCILE:
        require_same_key_mask(rule, state)
    if detector.mode in (ComparisonMode.RETRY, ComparisonMode.RECORD):
        return _plan_partial_run(detector, state, summarize_target(writer, record))

    options = record.flags
    destination = check_destination(writer, record, state, check_cancelled)
    start_time = state.start_time if state and not options.full_load else None
    if start_time:
        watermark_path = detector.watermark_path or parse_path(rule.filter_criteria.watermark)
        detector = replace(detector, start_time=start_time, watermark_path=watermark_path)
        if not detector.store.has_keys():  # The target can lack nothing that was delivered.
            destination = destination._replace(has_changed=False)
    reads_all = state is None or options.reconcile or options.full_load or destination.has_changed
    secret_fingerprint = compute_secret_fingerprint(rule)
    if state and state.secret_fingerprint and secret_fingerprint:
        # Hashes from two secrets would not join, so all cases are compared after a change.
        reads_all = reads_all or state.secret_fingerprint != secret_fingerprint
    watermark_column = find_watermark_column(rule, source)
    watermark = state.watermark if state else None
    if watermark_column:
        watermark = source.get_latest_timestamp(watermark_column, detector.time_zone) or watermark
    signatures = source.get_file_signatures()
    plan = DeltaPlan(
        detector=replace(
            detector,
            writes_unchanged=options.full_load or destination.has_unknown_files,
            writes_outdated=options.full_load,
            notes_unchanged=reads_all and detector.store.has_keys(),
        ),
        next_state=DeltaState(
            watermark=watermark,
            start_time=start_time,
            files=signatures,
            key_fingerprint=compute_key_fingerprint(rule),
            secret_fingerprint=secret_fingerprint,
        ),
        moves_watermark=True,
        target_summary=destination.target_summary,
        has_compared_target=destination.has_compared_cases,
        relists_removals_since=state.rewound_to if state and not detector.counts_rows else None,
        notices=tuple(_iter_notices(rule, record, source, state, destination)),
    )
    if state and not reads_all:
        plan = _restrict_to_changes(plan, rule, state, signatures, watermark_column)
    if options.reconcile or not detector.store.has_keys():
        return plan
    # The source must also return the cases that have left the filter. Without a window that
    # would be the whole table, so the class filter remains.
    class_filter = build_class_filter(rule, options.subclasses)
    return replace(plan, source_filter=MATCH_ALL if plan.window_start else class_filter)


def _create_detector(rule: Rule, record: RunRecord, source: Source) -> ChangeDetector:
    is_delta_rule = rule.filter_criteria.use_last_updated_time_as_start
    mode = (
        _MODES.get(record.kind, ComparisonMode.RECORD) if is_delta_rule else ComparisonMode.RECORD
    )
    watermark_path = find_watermark_column(rule, source) if is_delta_rule else None
    file_order = None
    if source.has_case_versions and is_delta_rule:
        watermark_path = parse_path(rule.filter_criteria.watermark)
        if mode is not ComparisonMode.RECORD:
            file_order = {name: index for index, name in enumerate(source.get_file_signatures())}
    return ChangeDetector(
        store=DeltaStore.get_or_create(record.scope),
        mode=mode,
        watermark_path=watermark_path,
        time_zone=parse_time_zone(rule.source.time_zone),
        file_order=file_order,
        has_case_versions=source.has_case_versions and is_delta_rule,
        counts_rows=get_output_format(rule).is_database,
    )


def _plan_partial_run(
    detector: ChangeDetector, state: DeltaState | None, summary: TargetSummary | None
) -> DeltaPlan:
    """Plan a run that writes to a delta's destination but does not move its watermark."""
    is_target_verified = state is not None and summary is not None and summary == state.target
    if state and detector.mode is ComparisonMode.RECORD:
        # The run may write an older version from an unchanged file, so all are read again.
        state = msgspec.structs.replace(state, files={})
    return DeltaPlan(
        detector=replace(detector, is_target_verified=is_target_verified),
        next_state=state and msgspec.structs.replace(state, target=None),
        target_summary=summary if is_target_verified else None,
    )


def _restrict_to_changes(
    plan: DeltaPlan,
    rule: Rule,
    state: DeltaState,
    signatures: dict[str, str],
    watermark_column: PropertyPath | None,
) -> DeltaPlan:
    """Limit `plan` to the window or the changed files, and the cases that the target rejected."""
    detector = plan.detector
    rejected_versions = _list_revisited_versions(detector)
    unchanged_files = {name for name in signatures if state.files.get(name) == signatures[name]}
    has_many_rejects = len(rejected_versions) > MAX_REVISITED_REJECTS
    if not has_many_rejects:
        unchanged_files -= {version.file_name for version in rejected_versions}
        plan = replace(plan, unchanged_files=frozenset(unchanged_files))
    window_start = compute_window_start(rule, state)
    if watermark_column is None or window_start is None:
        return plan
    timestamps = [version.timestamp for version in rejected_versions if version.timestamp]
    if has_many_rejects:
        window_start = min([window_start, *timestamps], key=timestamp_sort_key)
        timestamps = []
    window = build_window_filter(watermark_column, window_start, timestamps)
    return replace(plan, window_start=window_start, detector=replace(detector, window=window))


def _list_revisited_versions(detector: ChangeDetector) -> list[PublishedVersion]:
    """Return the rejects that may succeed without any change in the source, oldest first.

    A constraint of the target may have been dropped, or a column widened. Rejects that are found
    before loading are revisited only while they are few.
    """
    if not detector.counts_rows:
        return []
    limit = MAX_REVISITED_REJECTS + 1
    versions = detector.store.list_rejected_versions(CaseStatus.REJECTED_BY_TARGET, limit)
    other_versions = detector.store.list_rejected_versions(CaseStatus.REJECTED, limit)
    if len(versions) + len(other_versions) < limit:
        versions += other_versions
    return versions


def _iter_notices(
    rule: Rule,
    record: RunRecord,
    source: Source,
    state: DeltaState | None,
    destination: DestinationStatus,
) -> Iterator[str]:
    if state is None:
        yield "This is the first delta for this source and destination, so it reads every case."
        return
    if record.flags.reconcile or record.flags.full_load:
        return
    if destination.has_changed:
        yield (
            "The target or the rule's columns differ from what the last run recorded,"
            " so every case is read and compared with the target."
        )
    if destination.has_unknown_files:
        yield (
            "The destination has a run that this host's state lacks,"
            " so every case changed since the state's watermark is sent again."
        )
    if reason := get_backfill_reason(rule, record.scope, fills_values=destination.has_changed):
        yield (
            Message(
                t"{reason} since the last full comparison. To back-fill the cases that have not"
                t" changed, run with {name_option('--reconcile')}."
            )
        )
    if not find_watermark_column(rule, source) and not source.has_case_versions:
        watermark = rule.filter_criteria.watermark
        yield f"{watermark} is not a column, so every case is read and compared."


def compute_window_start(rule: Rule, state: DeltaState | None) -> str | None:
    """Return the watermark minus the rule's overlap, or None if there is no watermark."""
    if not state or not state.watermark:
        return None
    try:
        overlap = timedelta(minutes=rule.filter_criteria.overlap_minutes)
        window_start = format_timestamp(datetime.fromisoformat(state.watermark) - overlap)
    except OverflowError:
        window_start = MIN_TIMESTAMP
    return max(window_start, state.start_time or MIN_TIMESTAMP, key=timestamp_sort_key)


def find_watermark_column(rule: Rule, source: Source) -> PropertyPath | None:
    """Return the watermark's path if it is a source column, and None if it is in the document.

    Without a column for the default watermark, that of a `Last Extraction Time` condition is used.
    Raise RuleError if it is not a column and the source has no document.
    """
    watermark_path = parse_path(rule.filter_criteria.watermark)
    watermark_name = format_path(watermark_path)
    column_types = {
        format_path(path).casefold(): value_type
        for path, value_type in source.get_column_types().items()
        if len(path) == 1
    }
    if watermark_name.casefold() in column_types:
        return watermark_path
    if rule.filter_criteria.watermark == FilterCriteria().watermark:
        for condition in filter(is_window_condition, rule.filter_criteria.conditions):
            if format_path(parse_path(condition.property)).casefold() in column_types:
                return parse_path(condition.property)
    if not (rule.source.table or rule.source.query) or rule.source.document:
        return None
    candidates = [name for name, value_type in column_types.items() if value_type == "datetime"]
    hint = suggest_names(watermark_name, column_types) or (
        f"Choose a column such as {', '.join(candidates) or 'a last-modified timestamp'}."
    )
    message = f"{rule.source.table or 'The query'} has no column {watermark_name}."
    raise RuleError([ValidationIssue("filter_criteria.watermark", message, hint)])


def index_file_keys(
    plan: DeltaPlan, context: OutputContext, source: Source, check_cancelled: Callable[[], None]
) -> None:
    """Index the keys of new and changed source files, so that workers can skip old versions."""
    detector = plan.detector
    if detector.file_order is None:
        return
    detector.store.delete_key_locations(keep_files=plan.unchanged_files)
    keys_only_rule = replace(
        context.rule,
        definition=build_key_definition(context.rule),
        filter_criteria=FilterCriteria(use_last_updated_time_as_start=True),
    )
    pipeline = build_extraction_pipeline(
        keys_only_rule,
        RunOptions(),
        source,
        FilterContext(),
        context.run_metadata,
        extra_paths=plan.watermark_paths,
        unchanged_files=plan.unchanged_files,
    )
    for cases in pipeline.iter_batches(pipeline.reader.iter_preview_chunks(INDEX_BATCH_SIZE)):
        check_cancelled()
        keys = pipeline.extractor.extract_keys(cases)
        assert cases.file_positions is not None
        file_positions = cases.file_positions.to_pylist()
        timestamps = get_watermark_values(cases, detector.watermark_path, detector.time_zone)
        detector.store.insert_key_locations(
            KeyLocation(key, *parse_file_position(file_position), timestamp)
            for key, file_position, timestamp in zip(keys, file_positions, timestamps, strict=True)
            if key is not None
        )
