"""Edits that filter a rule by one value of a property."""

from dataclasses import replace

from bix_studio.rules.edits import add_condition, set_field, try_parse_path
from bix_studio.rules.model import Condition, FilterCriteria, RowFilter, Rule, ValueType
from bix_studio.rules.property_path import PropertyPath, format_path, get_table_path


def filter_by_value(
    rule: Rule,
    path: PropertyPath,
    value_type: ValueType,
    value: str | None,
    *,
    exclude: bool = False,
) -> Rule:
    """Keep, or with `exclude` drop, the rows whose value at `path` is `value`.

    For a property of a list this filters the list's rows; otherwise it filters the cases.
    """
    list_path = get_table_path(path)
    if not list_path:
        criteria = _add_value_test(rule.filter_criteria, path, value_type, value, exclude=exclude)
        return replace(rule, filter_criteria=criteria)
    row_filters = {
        try_parse_path(row_filter.path): row_filter
        for row_filter in rule.filter_criteria.row_filters
    }
    row_filter = row_filters.get(list_path) or RowFilter(path=format_path(list_path))
    criteria = FilterCriteria(logic=row_filter.logic, conditions=row_filter.conditions)
    criteria = _add_value_test(criteria, path, value_type, value, exclude=exclude)
    row_filters[list_path] = replace(
        row_filter, logic=criteria.logic, conditions=criteria.conditions
    )
    return set_field(rule, "filter_criteria.row_filters", tuple(row_filters.values()))


def _add_value_test(
    criteria: FilterCriteria,
    path: PropertyPath,
    value_type: ValueType,
    value: str | None,
    *,
    exclude: bool,
) -> FilterCriteria:
    condition = Condition(property=format_path(path), value=value)
    if value is None:
        condition = replace(condition, operator="is not null" if exclude else "is null")
    elif value_type == "boolean":
        is_true = (value == "true") != exclude
        condition = replace(condition, operator="is true" if is_true else "is false", value=None)
    elif exclude:
        condition = replace(condition, operator="is not equal")
    criteria = _append_condition(criteria, condition)
    if value is None or not exclude:
        return criteria
    # A null meets no comparison, so the nulls are kept by a second condition.
    label = criteria.conditions[-1].label
    logic = criteria.logic or " AND ".join(item.label for item in criteria.conditions)
    criteria = _append_condition(criteria, replace(condition, operator="is null", value=None))
    null_label = criteria.conditions[-1].label
    return replace(criteria, logic=f"{logic.removesuffix(label)}({label} OR {null_label})")


def _append_condition(criteria: FilterCriteria, condition: Condition) -> FilterCriteria:
    """Append `condition` under an unused label. Logic can refer only to labelled conditions."""
    unlabelled = [item for item in criteria.conditions if not item.label]
    labelled = tuple(item for item in criteria.conditions if item.label)
    criteria = replace(criteria, conditions=labelled)
    for item in (*unlabelled, condition):
        criteria = add_condition(Rule(name="", filter_criteria=criteria), "").filter_criteria
        *others, blank = criteria.conditions
        criteria = replace(criteria, conditions=(*others, replace(item, label=blank.label)))
    return criteria
