"""The decisive paths of a rule: those whose absence changes other rows or values.

An absent property that is only selected gives an empty column, which is easy to notice. One that a
filter, a join, an aggregate or a calculated column reads gives a plausible but wrong result.
"""

from collections.abc import Iterator

from bix_studio.plan.expressions import find_input_names
from bix_studio.plan.row_filters import build_where_selector
from bix_studio.plan.selections import parse_member_path
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import DEFAULT_KEY, FilterCriteria, Rule
from bix_studio.rules.property_path import (
    CLASS_PATH,
    PathSegment,
    PropertyPath,
    get_source_path,
    parse_path,
)


def list_decisive_paths(rule: Rule) -> list[PropertyPath]:
    """Return the decisive source paths of a valid rule."""
    paths = [*_iter_filter_paths(rule), *_iter_join_paths(rule), *_iter_computed_paths(rule)]
    return [path for path in dict.fromkeys(map(get_source_path, paths)) if path != CLASS_PATH]


def _iter_filter_paths(rule: Rule) -> Iterator[PropertyPath]:
    criteria = rule.filter_criteria
    for conditions in (criteria.conditions, *(other.conditions for other in criteria.row_filters)):
        yield from (parse_path(condition.property) for condition in conditions)
    if criteria.use_last_updated_time_as_start and criteria.watermark != FilterCriteria().watermark:
        yield parse_path(criteria.watermark)


def _iter_join_paths(rule: Rule) -> Iterator[PropertyPath]:
    for name in rule.source.key_names:
        if name != DEFAULT_KEY and "." not in name:  # A dotted key has two possible paths.
            yield (PathSegment(name),)
    for lookup in rule.source.lookups:
        page_path = parse_path(lookup.path)[:-1]
        yield from (page_path + parse_member_path(member) for member in lookup.on.values())


def _iter_computed_paths(rule: Rule) -> Iterator[PropertyPath]:
    for selected in rule.definition.properties:
        if selected.aggregate:
            yield parse_path(selected.path)
        if selected.where:
            yield from build_where_selector(selected).tested_paths
    if not rule.definition.calculated_columns:
        return
    for table in build_plan(rule).linked_tables:
        column_names = [column.name for column in table.columns]
        input_names = {
            name
            for column in table.columns
            if column.calculation
            for name in find_input_names(column.calculation.expression, column_names)
        }
        for column in table.columns:
            if column.selection and column.name in input_names:
                yield column.source_path
