"""Edits of the conditions on cases and on rows, as pure functions that return a new rule.

A `scope` is the index of a row filter, or None for the conditions on cases.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from bix_studio.errors import UsageError
from bix_studio.rules import edits
from bix_studio.rules.logic import And, Expression, LeafNode, iter_leaves, parse_logic
from bix_studio.rules.model import Condition, FilterCriteria, RowFilter, Rule
from bix_studio.rules.property_path import (
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
)

type Scope = int | None


def get_criteria(rule: Rule, scope: Scope) -> FilterCriteria | RowFilter:
    """Return the section that has the conditions and the logic of `scope`."""
    return rule.filter_criteria if scope is None else rule.filter_criteria.row_filters[scope]


def get_list_path(condition: Condition) -> PropertyPath:
    """Return the innermost list whose rows `condition` can filter, or () if there is none."""
    list_path = get_table_path(edits.try_parse_path(condition.property) or ())
    return list_path if list_path == get_source_path(list_path) else ()


def find_row_filter(rule: Rule, list_path: PropertyPath) -> Scope:
    """Return the index of the row filter of `list_path`, or None if it has none."""
    for index, row_filter in enumerate(rule.filter_criteria.row_filters):
        if edits.try_parse_path(row_filter.path) == list_path:
            return index
    return None


def replace_row_filter(rule: Rule, index: int, row_filter: RowFilter) -> Rule:
    """Replace the row filter at `index`, or remove it if `row_filter` has no conditions."""
    row_filters = list(rule.filter_criteria.row_filters)
    row_filters[index : index + 1] = [row_filter] if row_filter.conditions else []
    return edits.set_field(rule, "filter_criteria.row_filters", tuple(row_filters))


def append_condition(rule: Rule, scope: Scope, condition: Condition) -> Rule:
    """Append `condition` with the first unused label, and AND it into the logic."""

    def append(case_rule: Rule) -> Rule:
        case_rule = edits.add_condition(case_rule, condition.property)
        *others, added = case_rule.filter_criteria.conditions
        conditions = (*others, replace(condition, label=added.label))
        return edits.set_field(case_rule, "filter_criteria.conditions", conditions)

    return _edit_scope(rule, scope, append)


def append_row_condition(rule: Rule, condition: Condition, *, require_match: bool = False) -> Rule:
    """Append `condition` to the row filter of its innermost list, which is added if necessary."""
    list_path = get_list_path(condition)
    row_filters = rule.filter_criteria.row_filters
    scope = find_row_filter(rule, list_path)
    if scope is None:
        scope = len(row_filters)
        row_filters = (*row_filters, RowFilter(path=format_path(list_path)))
        rule = edits.set_field(rule, "filter_criteria.row_filters", row_filters)
    rule = append_condition(rule, scope, condition)
    if require_match:
        row_filter = rule.filter_criteria.row_filters[scope]
        return replace_row_filter(rule, scope, replace(row_filter, require_match=True))
    return rule


def replace_condition(rule: Rule, scope: Scope, index: int, condition: Condition) -> Rule:
    """Replace the condition at `index`."""
    conditions = list(get_criteria(rule, scope).conditions)
    conditions[index] = condition
    return _edit_scope(
        rule,
        scope,
        lambda other: edits.set_field(other, "filter_criteria.conditions", tuple(conditions)),
    )


def delete_condition(rule: Rule, scope: Scope, index: int) -> Rule:
    """Remove the condition at `index` and its label, and a row filter that has no other."""
    return _edit_scope(rule, scope, lambda other: edits.remove_condition(other, index))


def move_condition(rule: Rule, scope: Scope, index: int) -> Rule:
    """Turn a condition on cases into one on the rows of its list, or the reverse.

    Raises UsageError if the logic negates the condition or uses it in an alternative.
    """
    criteria = get_criteria(rule, scope)
    condition = criteria.conditions[index]
    if not _is_conjunct(condition.label.upper(), criteria.logic):
        raise UsageError(
            f"Condition {condition.label} cannot be moved: the logic uses it with OR or NOT.",
            "Combine it with AND only, or add it again where you need it.",
        )
    rule = delete_condition(rule, scope, index)
    if scope is None:
        return append_row_condition(rule, condition)
    return append_condition(rule, None, condition)


def iter_conditions(rule: Rule) -> Iterator[Condition]:
    """Yield the conditions on cases, then those on rows."""
    yield from rule.filter_criteria.conditions
    for row_filter in rule.filter_criteria.row_filters:
        yield from row_filter.conditions


def update_conditions(rule: Rule, update: Callable[[Condition], Condition]) -> Rule:
    """Apply `update` to the conditions on cases and on rows."""
    criteria = rule.filter_criteria
    row_filters = tuple(
        replace(row_filter, conditions=tuple(map(update, row_filter.conditions)))
        for row_filter in criteria.row_filters
    )
    conditions = tuple(map(update, criteria.conditions))
    criteria = replace(criteria, conditions=conditions, row_filters=row_filters)
    return replace(rule, filter_criteria=criteria)


def remove_inferred_types(executed_rule: Rule, rule: Rule) -> Rule:
    """Remove the condition types that expanding Get All Properties of `rule` has declared."""
    conditions = set(iter_conditions(rule)) if rule.definition.all_properties else set()

    def remove_type(condition: Condition) -> Condition:
        untyped = replace(condition, type=None)
        return untyped if untyped in conditions else condition

    return update_conditions(executed_rule, remove_type)


def _is_conjunct(label: str, logic: str) -> bool:
    """Return whether `logic` uses `label` only as a plain operand of its outermost ANDs."""

    def is_conjunct_of(expression: Expression[str]) -> bool:
        if isinstance(expression, And):
            return all(map(is_conjunct_of, expression.operands))
        return expression == LeafNode(label) or label not in iter_leaves(expression)

    try:
        return not logic.strip() or is_conjunct_of(parse_logic(logic))
    except ValueError:
        return False


def _edit_scope(rule: Rule, scope: Scope, edit: Callable[[Rule], Rule]) -> Rule:
    """Apply `edit`, which changes the conditions on cases, to the conditions of `scope`."""
    if scope is None:
        return edit(rule)
    row_filter = rule.filter_criteria.row_filters[scope]
    criteria = FilterCriteria(logic=row_filter.logic, conditions=row_filter.conditions)
    criteria = edit(replace(rule, filter_criteria=criteria)).filter_criteria
    edited = replace(row_filter, logic=criteria.logic, conditions=criteria.conditions)
    return replace_row_filter(rule, scope, edited)
