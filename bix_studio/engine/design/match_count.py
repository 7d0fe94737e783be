"""Counts the cases that match a rule's filter, exactly or in a sample."""

from dataclasses import dataclass, replace

from bix_studio.engine.design.preview import (
    SEARCH_CHUNK_SIZE,
    CancellationCheck,
    create_preview_metadata,
)
from bix_studio.engine.endpoints import open_source
from bix_studio.engine.extraction import (
    MATCH_ALL,
    build_extraction_pipeline,
    build_filter_context,
    require_valid_rule,
)
from bix_studio.formatting import format_count
from bix_studio.plan.comparison_types import FilterContext, infer_comparison_type
from bix_studio.rules.model import FilterCriteria, RowFilter, Rule
from bix_studio.rules.run_options import RunOptions

SAMPLE_SIZE = 2000
EXACT_COUNT_MAX_BYTES = 4 * 2**20  # A smaller source is never sampled.


@dataclass(frozen=True)
class MatchCount:
    """The number of matching cases among those scanned. `total_count` is the source's size."""

    match_count: int
    scanned_count: int
    total_count: int | None
    is_exact: bool

    def __str__(self) -> str:
        if self.is_exact:
            return format_count(self.match_count, "case matches", "cases match")
        sample_text = f"{self.match_count:,} in a sample of {self.scanned_count:,}"
        if not self.total_count:
            return sample_text
        estimated_count = self.match_count * self.total_count // max(self.scanned_count, 1)
        return f"About {estimated_count:,} of {self.total_count:,} cases match: {sample_text}"


def count_matching_cases(
    rule: Rule,
    options: RunOptions = RunOptions(),
    *,
    exact: bool,
    check_cancelled: CancellationCheck = lambda: None,
) -> MatchCount:
    """Count the matching cases; in a sample, unless `exact` is set or the source is small."""
    require_valid_rule(rule)
    with open_source(rule) as source:
        context = build_filter_context(rule, options, source)
        pipeline = build_extraction_pipeline(
            _remove_properties(rule, context),
            options,
            source,
            context,
            create_preview_metadata(rule),
            source_filter=None if exact else MATCH_ALL,
        )
        estimate = pipeline.reader.estimate_size()
        is_full_scan = exact or estimate.byte_count < EXACT_COUNT_MAX_BYTES
        if is_full_scan:
            chunks = pipeline.reader.iter_chunks(estimate, SEARCH_CHUNK_SIZE)
        else:
            chunks = pipeline.reader.iter_sample_chunks(SAMPLE_SIZE)
        match_count = 0
        scanned_count = 0
        for batch in pipeline.iter_batches(chunks):
            check_cancelled()
            match_count += int(pipeline.extractor.extract_batch(batch).match_mask.sum())
            scanned_count += batch.case_count
        return MatchCount(
            match_count=match_count,
            scanned_count=scanned_count,
            total_count=estimate.case_count,
            is_exact=is_full_scan or scanned_count == estimate.case_count,
        )


def _remove_properties(rule: Rule, context: FilterContext) -> Rule:
    """Deselect all properties, to read less. Conditions keep the types that they implied."""

    def pin_types[Criteria: (FilterCriteria, RowFilter)](
        criteria: Criteria, context: FilterContext
    ) -> Criteria:
        conditions = tuple(
            replace(condition, type=infer_comparison_type(rule, condition, context))
            for condition in criteria.conditions
        )
        return replace(criteria, conditions=conditions)

    criteria = pin_types(rule.filter_criteria, replace(context, nested_column_types={}))
    row_filters = tuple(pin_types(row_filter, context) for row_filter in criteria.row_filters)
    return replace(
        rule,
        definition=replace(rule.definition, properties=(), calculated_columns=()),
        filter_criteria=replace(criteria, row_filters=row_filters),
    )
