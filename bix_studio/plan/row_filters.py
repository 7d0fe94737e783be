"""Compilation of the conditions that select rows of a list: row filters and `where`."""

from dataclasses import dataclass, replace

from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import (
    FilterExpression,
    Predicate,
    build_condition_filter,
    build_predicate,
)
from bix_studio.plan.selections import parse_member_path
from bix_studio.rules.logic import And, LeafNode, iter_leaves, substitute_leaves
from bix_studio.rules.model import Condition, Property, Rule
from bix_studio.rules.property_path import PropertyPath, format_path, get_table_path, parse_path


@dataclass(frozen=True)
class RowSelector:
    """Selects rows of the list or group at `path`. The paths in `filter` are relative to a row."""

    path: PropertyPath
    filter: FilterExpression
    require_match: bool = False

    @property
    def tested_paths(self) -> list[PropertyPath]:
        """The absolute path of each predicate."""
        return [self.path + predicate.path for predicate in iter_leaves(self.filter)]


def build_row_selectors(rule: Rule, context: FilterContext) -> tuple[RowSelector, ...]:
    """Compile the row filters of a valid rule, outer lists first. Raises UsageError."""
    selectors = []
    for row_filter in rule.filter_criteria.row_filters:
        path = parse_path(row_filter.path)
        expression = _make_relative(build_condition_filter(rule, row_filter, context), path)
        selectors.append(RowSelector(path, expression, row_filter.require_match))
    return tuple(sorted(selectors, key=lambda selector: len(selector.path)))


def build_where_selector(selected: Property) -> RowSelector:
    """Compile the `where` of an aggregate. Raises ValueError with a message for the user."""
    list_path = get_table_path(parse_path(selected.path))
    conditions = [
        Condition(
            property=format_path(list_path + parse_member_path(name)),
            value=value,
            type="text" if isinstance(value, str) else None,
        )
        for name, value in selected.where.items()
    ]
    leaves = (
        LeafNode(build_predicate(Rule(name=""), condition, FilterContext()))
        for condition in conditions
    )
    return RowSelector(list_path, _make_relative(And(tuple(leaves)), list_path))


def _make_relative(expression: FilterExpression, list_path: PropertyPath) -> FilterExpression:
    def strip_prefix(predicate: Predicate) -> FilterExpression:
        return LeafNode(replace(predicate, path=predicate.path[len(list_path) :]))

    return substitute_leaves(expression, strip_prefix)
