"""Stops a run whose result depends on a property that the source does not have."""

from bix_studio.engine.drift.detection import format_member_key
from bix_studio.engine.run.collector import ResultCollector
from bix_studio.errors import UsageError
from bix_studio.messages import Message, name_setting
from bix_studio.plan.decisive_paths import list_decisive_paths
from bix_studio.plan.filters import build_class_filter
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import PropertyPath, format_path, parse_path, starts_with
from bix_studio.sources.base import Source
from bix_studio.state.baselines import load_baseline
from bix_studio.state.runs import RunKind, RunRecord
lazy from bix_studio.engine.drift.absent_paths import find_absent_paths, is_optional_path
lazy from bix_studio.sources.discovery.discover import discover_properties

FULL_SCAN_MAX_BYTES = 10 * 2**20
# A name that resembles no other is taken as wrong once this many cases all lack it.
MIN_CASES_FOR_UNKNOWN_NAME = 100


class UnknownPropertyError(UsageError):
    """The rule depends on a property that no case has. A resumed run would stop again."""


def check_decisive_paths(
    rule: Rule, record: RunRecord, source: Source, collector: ResultCollector
) -> None:
    """Raise UnknownPropertyError for a decisive path that no run or scan has seen in a case."""
    if not (rule.source.path or rule.source.document):
        return  # The reader or the server has verified each name.
    unseen_paths = _list_unseen_paths(rule, record, source, collector)
    if not unseen_paths:
        return
    discovery = discover_properties(
        source,
        build_class_filter(rule, subclasses=True),
        class_name=rule.definition.class_,
        full_scan_max_bytes=FULL_SCAN_MAX_BYTES,
    )
    has_read_all = discovery.is_complete or _has_read_all_documents(rule, record, source)
    is_conclusive = has_read_all and discovery.scanned_count >= MIN_CASES_FOR_UNKNOWN_NAME
    for absent in find_absent_paths(rule, discovery):
        is_wrong = absent.is_mistyped or (is_conclusive and absent.has_parent)
        if is_wrong and absent.path in unseen_paths:
            raise UnknownPropertyError(
                f"Nothing was published, because {absent.describe(discovery.coverage)}",
                Message(
                    t'Correct the name or, if it is right, add "{format_path(absent.path)}" to'
                    t" {name_setting('source.optional_columns', with_section=True)}."
                ),
            )


def _has_read_all_documents(rule: Rule, record: RunRecord, source: Source) -> bool:
    """Return whether the run decoded all cases of its class; a condition on a column skips some."""
    column_names = {path[0].name.casefold() for path in source.get_column_types()}
    has_column_condition = any(
        parse_path(condition.property)[0].name.casefold() in column_names
        for condition in rule.filter_criteria.conditions
    )
    return record.kind in (RunKind.FULL, RunKind.RECONCILE) and not has_column_condition


def _list_unseen_paths(
    rule: Rule, record: RunRecord, source: Source, collector: ResultCollector
) -> list[PropertyPath]:
    """Return the decisive paths that are no column, and that neither this nor a past run saw."""
    lookup_paths = [parse_path(lookup.path) for lookup in rule.source.lookups]
    paths = [
        path
        for path in list_decisive_paths(rule)
        if (collector.absent_paths is None or path in collector.absent_paths)
        and not collector.observation.member_counts.get(path)
        and not any(starts_with(path, lookup_path) for lookup_path in lookup_paths)
        and path not in source.get_column_types()
        and not is_optional_path(rule, path)
    ]
    seen_members = set(load_baseline(record.identity).members) if paths else set()
    return [path for path in paths if format_member_key(path) not in seen_members]
