"""Adds discovered properties to a rule, and expands Get All Properties."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from bix_studio.engine.execution.sizing import Workload
from bix_studio.engine.extraction import build_filter_context
from bix_studio.plan.dependent_settings import keep_condition_types
from bix_studio.plan.filters import build_class_filter
from bix_studio.plan.selections import get_default_column_name
from bix_studio.rules.condition_edits import iter_conditions
from bix_studio.rules.edits import get_mode_overrides, parse_source_path, try_parse_path
from bix_studio.rules.loader import parse_rule
from bix_studio.rules.model import Property, Rule
from bix_studio.rules.property_path import (
    PropertyPath,
    format_path,
    get_segment_names,
    get_table_path,
    make_root_path,
    parse_path,
)
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.shaping_edits import get_selection_source
from bix_studio.sources.base import Source
from bix_studio.sources.discovery.inference import DiscoveredProperty
from bix_studio.state import runs
lazy from bix_studio.engine.execution.parallel_scan import create_parallel_scan_executor
lazy from bix_studio.sources.discovery.discover import discover_properties
lazy from bix_studio.transform.decoding.clipboard_xml import TYPE_MEMBER


def add_discovered_properties(
    rule: Rule,
    discovered_properties: Iterable[DiscoveredProperty],
    *,
    use_inferred_type: Callable[[DiscoveredProperty], bool],
) -> Rule:
    """Return `rule` with `discovered_properties` appended to the properties that it selects.

    A property is skipped if it is already selected or conflicts with a selected path's modes.
    It is added as text unless it is JSON or `use_inferred_type` accepts it.
    """
    properties = [
        discovered.to_property()
        if discovered.type == "json" or use_inferred_type(discovered)
        else Property(path=format_path(discovered.path))
        for discovered in discovered_properties
    ]
    if not properties and not rule.definition.properties:
        properties.append(Property(path=format_path(make_root_path(rule.source.key_names[0]))))
    return _append_properties(rule, properties)


def _append_properties(rule: Rule, candidates: Iterable[Property]) -> Rule:
    """Append those of `candidates` that are not selected and fit the selected paths' modes."""
    selected_paths = list(map(get_selection_source, rule.definition.properties))
    selected_leaves = set(map(get_segment_names, selected_paths))
    selected_modes = {
        get_segment_names(path[: depth + 1]): segment.mode
        for path in selected_paths
        for depth, segment in enumerate(path)
    }

    def can_add_path(path: PropertyPath) -> bool:
        for depth, segment in enumerate(path):
            prefix = get_segment_names(path[: depth + 1])
            if prefix in selected_leaves:
                return False
            if selected_modes.get(prefix, segment.mode) != segment.mode:
                return False
        return get_segment_names(path) not in selected_modes

    properties = list(rule.definition.properties)
    properties += (selected for selected in candidates if can_add_path(parse_path(selected.path)))
    return replace(rule, definition=replace(rule.definition, properties=tuple(properties)))


def list_selected_paths(rule: Rule) -> list[PropertyPath]:
    """Return the valid paths that `rule` selects."""
    paths = (try_parse_path(selected.path) for selected in rule.definition.properties)
    return list(filter(None, paths))


def expand_all_properties(
    rule: Rule,
    options: RunOptions,
    source: Source,
    *,
    full_scan: bool = True,
    on_progress: Callable[[int, float], None] = lambda scanned_count, fraction_done: None,
    get_worker_count: Callable[[Workload], int] | None = None,
) -> Rule:
    """Return `rule` with Get All Properties replaced by an explicit list.

    The added properties are text, so that their types do not change between runs. Columns keep
    the order of the last run, and new ones go last. A vanished property keeps its column.
    """
    if not rule.definition.all_properties:
        return rule
    previous_rule = _load_last_executed_rule(rule)
    previous_properties = previous_rule.definition.properties if previous_rule else ()
    previous_indexes = {
        parse_path(selected.path): index for index, selected in enumerate(previous_properties)
    }
    discovery = discover_properties(
        source,
        build_class_filter(rule, options.subclasses),
        class_name=rule.definition.class_,
        known_paths=[*previous_indexes, *list_selected_paths(rule)],
        full_scan_max_bytes=math.inf if full_scan else 0,
        on_progress=on_progress,
        executor=create_parallel_scan_executor(get_worker_count),
    )
    leaves = list(discovery.iter_leaves(get_mode_overrides(rule)))
    if previous_indexes and all(path[-1].name != TYPE_MEMBER for path in previous_indexes):
        # Version 0.1 ignored xsi:type. A new column would make a delta send every case again.
        leaves = [leaf for leaf in leaves if leaf.path[-1].name != TYPE_MEMBER]
    listed_rule = rule
    listed_count = len(rule.definition.properties)
    rule = add_discovered_properties(rule, leaves, use_inferred_type=lambda _: False)
    if previous_rule:
        rule = _append_properties(rule, _list_retained_properties(rule, previous_rule, source))
    added_properties = sorted(
        _adapt_added_properties(listed_rule, rule.definition.properties[listed_count:]),
        key=lambda selected: previous_indexes.get(parse_path(selected.path), math.inf),
    )
    properties = (*rule.definition.properties[:listed_count], *added_properties)
    definition = replace(rule.definition, properties=properties, all_properties=False)
    context = build_filter_context(listed_rule, options, source)
    return keep_condition_types(listed_rule, replace(rule, definition=definition), context)


def _adapt_added_properties(rule: Rule, properties: Iterable[Property]) -> Iterator[Property]:
    """Yield `properties` with their conditions' formats, and without a calculated column's name."""
    conditions = {
        parse_source_path(condition.property): condition
        for condition in iter_conditions(rule)
        if condition.format
    }
    calculated_names = {
        (try_parse_path(calculation.table), calculation.column.casefold())
        for calculation in rule.definition.calculated_columns
    }
    for selected in properties:
        path = parse_path(selected.path)
        if (condition := conditions.get(path)) and condition.type:
            selected = replace(selected, type=condition.type, format=condition.format)
        name = get_default_column_name(path)
        if (get_table_path(path), name.casefold()) in calculated_names:
            selected = replace(selected, column=f"{name}_2")
        yield selected


def _load_last_executed_rule(rule: Rule) -> Rule | None:
    last_run = runs.find_last_unrestricted_run(rule.identity)
    return parse_rule(runs.load_rule_text(last_run), rule.file) if last_run else None


def _list_retained_properties(rule: Rule, previous_rule: Rule, source: Source) -> list[Property]:
    """Return the plain properties of `previous_rule`, if it read the same cases as `rule`."""

    def describe_cases(other: Rule) -> list[object]:
        settings = other.source
        return [settings.table, settings.query, settings.records, other.definition.class_]

    if describe_cases(rule) != describe_cases(previous_rule):
        return []
    if source.get_column_types() and not rule.source.document and not rule.source.data_view:
        return []  # A dropped column cannot be read.
    return [
        selected
        for selected in previous_rule.definition.properties
        if selected in (Property(path=selected.path), Property(path=selected.path, type="json"))
    ]
