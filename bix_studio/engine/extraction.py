"""Builds the reader and the extractor of a rule, for a run, a preview or an explanation."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

from bix_studio.engine.endpoints import compute_state_key
from bix_studio.engine.shaping import open_lookups, resolve_counted_lists, resolve_mask_key
from bix_studio.engine.stored_values import build_value_rewriter, list_number_paths
from bix_studio.errors import RuleError
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import FilterExpression, build_filter
from bix_studio.plan.lookups import plan_lookups
from bix_studio.plan.row_filters import build_row_selectors
from bix_studio.plan.tables import build_plan
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.logic import And, iter_leaves, relax_expression
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.property_path import PropertyPath
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import parse_time_zone
from bix_studio.sources.base import Chunk, Reader, ReadRequest, Source
from bix_studio.state import runs
from bix_studio.transform.batch import CaseBatch
from bix_studio.transform.extractor import (
    Extractor,
    get_json_paths,
    get_required_paths,
    get_rule_paths,
)

MATCH_ALL: FilterExpression = And()


@dataclass(frozen=True)
class ExtractionPipeline:
    """A reader, and the extractor that turns its batches into table rows."""

    reader: Reader
    extractor: Extractor

    def iter_batches(self, chunks: Iterable[Chunk]) -> Generator[CaseBatch]:
        """Read `chunks` in order, decoding their documents as they arrive."""
        for chunk in chunks:
            yield from self.reader.read_chunk(chunk, self.extractor.create_batch_decoder)


def require_valid_rule(rule: Rule) -> None:
    """Raise RuleError if `rule` has a validation issue."""
    if issues := validate_rule(rule):
        raise RuleError(issues)


def build_filter_context(rule: Rule, options: RunOptions, source: Source) -> FilterContext:
    """Collect the source's column types and the last run's time, which conditions depend on."""
    types_by_path = source.get_column_types()
    column_types = {
        path[0].name.casefold(): value_type
        for path, value_type in types_by_path.items()
        if len(path) == 1
    }
    last_run = None
    if rule.filter_criteria.conditions or rule.filter_criteria.row_filters:
        last_run = runs.find_last_unrestricted_run(rule.identity, compute_state_key(rule, options))
    return FilterContext(
        last_extraction=last_run.time if last_run else None,
        column_types=column_types,
        nested_column_types=types_by_path,
    )


def build_extraction_pipeline(
    rule: Rule,
    options: RunOptions,
    source: Source,
    context: FilterContext,
    run_metadata: RunMetadata,
    *,
    keys: frozenset[str] | None = None,
    window: FilterExpression = MATCH_ALL,
    extra_paths: tuple[PropertyPath, ...] = (),
    unchanged_files: frozenset[str] = frozenset(),
    source_filter: FilterExpression | None = None,
) -> ExtractionPipeline:
    """Create the reader and the extractor for `rule`.

    `keys` restricts the cases, `window` is a delta's time window, and `extra_paths` are read but
    not written. With `source_filter`, the source applies that in place of the rule's filter.
    """
    plan = build_plan(rule)
    zone = parse_time_zone(rule.source.time_zone)
    case_filter = build_filter(rule, options, context)
    window_paths = [predicate.path for predicate in iter_leaves(window)]
    row_selectors = build_row_selectors(rule, context)
    required_paths = get_required_paths(plan, case_filter, row_selectors)
    number_paths = list_number_paths(rule, case_filter, row_selectors)
    value_rewriter = build_value_rewriter(rule, number_paths)
    extra_paths = (*extra_paths, *value_rewriter.nested_keys.values())
    lookups, paths = plan_lookups(rule.source, [*required_paths, *window_paths, *extra_paths])
    paths = resolve_counted_lists(rule, plan, paths)
    _, output_paths = plan_lookups(rule.source, get_required_paths(plan, MATCH_ALL))
    # A source knows nothing of lookups, picked rows and formats.
    source_filter = case_filter if source_filter is None else source_filter
    source_filter = relax_expression(
        And((source_filter, window)),
        lambda predicate: predicate.path in paths and predicate.path not in value_rewriter.formats,
    )
    is_delta = rule.filter_criteria.use_last_updated_time_as_start
    request = ReadRequest(
        paths=tuple(dict.fromkeys(paths)),
        output_paths=frozenset(output_paths).intersection(paths),
        filter=source_filter,
        json_paths=get_json_paths(plan, paths),
        rule_paths=frozenset(get_rule_paths(plan, case_filter, row_selectors)),
        zone=zone,
        key_from=options.key_from,
        key_to=options.key_to,
        keys=None if plan.has_masked_key else keys,  # A source cannot find a masked key.
        unchanged_files=unchanged_files,
        group_by_key=is_delta,
    )
    reader = source.create_reader(request)
    replaces_rows = (
        get_output_format(rule).is_database and rule.file_specification.load == "replace"
    )
    extractor = Extractor(
        plan,
        case_filter,
        window=window,
        zone=zone,
        run_metadata=run_metadata,
        document_paths=reader.document_paths,
        requires_keys=replaces_rows or is_delta,
        only_keys=keys,
        key_range=reader.key_filter,
        value_rewriter=value_rewriter,
        lookups=open_lookups(rule, source, lookups, number_paths),
        row_selectors=row_selectors,
        mask_key=resolve_mask_key(rule, plan),
    )
    return ExtractionPipeline(reader, extractor)
