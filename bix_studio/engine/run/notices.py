"""Builds the notices of a run: facts that the user should know although it succeeds."""

from collections.abc import Iterator
from contextlib import suppress

from bix_studio.engine.extraction import ExtractionPipeline
from bix_studio.engine.run.collector import ResultCollector
from bix_studio.errors import BixError
from bix_studio.formatting import format_count, suggest_names
from bix_studio.plan.decisive_paths import list_decisive_paths
from bix_studio.plan.filters import build_class_filter
from bix_studio.rules.edits import get_mode_overrides
from bix_studio.rules.logic import iter_leaves
from bix_studio.rules.model import DEFAULT_KEY, Rule
from bix_studio.rules.property_path import (
    PropertyPath,
    format_path,
    make_root_path,
    parse_path,
)
from bix_studio.sources.base import Source
from bix_studio.state.rejects import count_duplicate_keys
from bix_studio.state.runs import RunKind, RunRecord
lazy from bix_studio.sources.discovery.discover import discover_properties

MAX_LISTED_PATHS = 10
MAX_LISTED_INTERVALS = 5
SUGGESTION_SAMPLE_SIZE = 300  # Cases scanned for similar class and property names.


def iter_start_notices(
    rule: Rule, record: RunRecord, pipeline: ExtractionPipeline
) -> Iterator[str]:
    """Yield the notices that are known before any case is read."""
    if record.kind is RunKind.PARTIAL and rule.filter_criteria.use_last_updated_time_as_start:
        yield (
            "This run is restricted by its options,"
            " so it neither reads nor moves the delta's watermark."
        )
    yield from describe_resolved_dates(pipeline)


def describe_resolved_dates(pipeline: ExtractionPipeline) -> Iterator[str]:
    """Yield the absolute interval of each date condition in the filter."""
    for predicate in iter_leaves(pipeline.extractor.filter):
        if predicate.type in ("date", "datetime") and predicate.intervals:
            intervals = " or ".join(map(str, predicate.intervals[:MAX_LISTED_INTERVALS]))
            yield f"{predicate.label}: {intervals}."


def iter_end_notices(
    rule: Rule,
    record: RunRecord,
    pipeline: ExtractionPipeline,
    source: Source,
    collector: ResultCollector,
) -> Iterator[str]:
    """Yield the notices about the cases that the run has read."""
    for description, value_count in collector.altered_value_counts.items():
        yield f"{value_count:,} {description}."
    yield from pipeline.reader.get_notices()
    yield from _describe_duplicate_keys(rule, record, pipeline)
    absent_paths = sorted(_get_referenced_paths(rule) & (collector.absent_paths or set()))
    may_have_wrong_class = (
        record.kind is RunKind.FULL and not record.read and rule.definition.class_
    )
    if absent_paths or may_have_wrong_class:
        with suppress(BixError):  # A failed scan for suggestions must not fail the run.
            yield from _describe_absent_names(rule, record, source, absent_paths)


def _describe_duplicate_keys(
    rule: Rule, record: RunRecord, pipeline: ExtractionPipeline
) -> Iterator[str]:
    if (
        pipeline.reader.has_unique_keys
        or record.kind not in (RunKind.FULL, RunKind.PARTIAL)
        or record.written <= 1
    ):
        return
    duplicates = count_duplicate_keys(record)
    if not duplicates.key_count:
        return
    consequence = "Each was written, but their child rows cannot be distinguished"
    if pipeline.extractor.requires_keys and rule.file_specification.load == "replace":
        consequence = "The last case of each replaced the others"
    subject = format_count(duplicates.key_count, "key is", "keys are")
    yield (
        f"{subject} repeated, such as {duplicates.example_key}. {consequence}: choose a unique key."
    )


def _get_referenced_paths(rule: Rule) -> set[PropertyPath]:
    """Return the paths that the user chose as properties, keys or inputs of other settings."""
    paths = {parse_path(selected.path) for selected in rule.definition.properties}
    paths.update(make_root_path(name) for name in rule.source.key_names if name != DEFAULT_KEY)
    return paths.union(list_decisive_paths(rule))


def _describe_absent_names(
    rule: Rule, record: RunRecord, source: Source, absent_paths: list[PropertyPath]
) -> Iterator[str]:
    """Report a class or properties that no case had, with similar names from a sample."""
    class_filter = build_class_filter(rule, record.flags.subclasses)
    discovery = discover_properties(source, class_filter, sample_size=SUGGESTION_SAMPLE_SIZE)
    class_name = rule.definition.class_
    class_counts = discovery.class_counts
    if class_name and not record.read and class_counts and class_name not in class_counts:
        suggestion = suggest_names(class_name, class_counts)
        yield f"No case has the class {class_name}. {suggestion}".strip()
        return
    sampled_paths = {leaf.path for leaf in discovery.iter_leaves(get_mode_overrides(rule))}
    if record.kind is not RunKind.FULL:
        # A small subset of the cases often lacks a property that other cases have.
        absent_paths = [path for path in absent_paths if path not in sampled_paths]
    for path in absent_paths[:MAX_LISTED_PATHS]:
        suggestion = ""
        if path not in sampled_paths:
            suggestion = suggest_names(format_path(path), map(format_path, sampled_paths))
        yield f"{format_path(path)} has no value in any case of this run. {suggestion}".strip()
    if len(absent_paths) > MAX_LISTED_PATHS:
        yield f"The same applies to {len(absent_paths) - MAX_LISTED_PATHS:,} more properties."
