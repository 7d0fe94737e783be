"""Derives from a rule how its source writes dates, numbers and nested keys."""

from collections.abc import Iterable

from bix_studio.plan.filters import FilterExpression
from bix_studio.plan.row_filters import RowSelector
from bix_studio.rules.condition_edits import iter_conditions
from bix_studio.rules.edits import parse_source_path
from bix_studio.rules.logic import iter_leaves
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import (
    PathSegment,
    PropertyPath,
    get_source_path,
    make_root_path,
)
from bix_studio.rules.shaping_edits import get_selection_source
from bix_studio.rules.value_types import NUMERIC_TYPES
from bix_studio.transform.stored_values import StoredValueRewriter


def list_number_paths(
    rule: Rule, case_filter: FilterExpression, row_selectors: Iterable[RowSelector]
) -> tuple[PropertyPath, ...]:
    """Return the source paths that a property, a condition or a row filter reads as numbers."""
    number_paths = [
        get_selection_source(selected)
        for selected in rule.definition.properties
        if selected.aggregate != "count"
        and (selected.type in NUMERIC_TYPES or selected.aggregate == "sum")
    ]
    number_paths += [
        get_source_path(selector.path + predicate.path)
        for selector in (RowSelector((), case_filter), *row_selectors)
        for predicate in iter_leaves(selector.filter)
        if predicate.type in NUMERIC_TYPES
    ]
    return tuple(dict.fromkeys(number_paths))


def build_value_rewriter(rule: Rule, number_paths: tuple[PropertyPath, ...]) -> StoredValueRewriter:
    """Return the rewriter for the properties of `rule` and the numbers at `number_paths`."""
    properties = rule.definition.properties
    formats = {
        parse_source_path(condition.property): (condition.format, condition.type)
        for condition in iter_conditions(rule)
        if condition.format and condition.type
    }
    formats |= {
        get_selection_source(selected): (selected.format, selected.type)
        for selected in properties
        if selected.format
    }
    if not rule.source.path:
        return StoredValueRewriter(formats)
    nested_keys = {
        make_root_path(name): tuple(map(PathSegment, name.split(".")))
        for name in rule.source.key_names
        if "." in name
    }
    return StoredValueRewriter(formats, rule.source.decimal_separator, number_paths, nested_keys)
