"""Validation of the `[filter_criteria]` section: labels, values and the logic string."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bix_studio.errors import ValidationIssue
from bix_studio.plan.comparison_types import FilterContext, find_typed_selection
from bix_studio.plan.filters import build_predicate
from bix_studio.plan.validation.common import validate_time_zone
from bix_studio.plan.validation.definition import validate_format
from bix_studio.rules.condition_edits import iter_conditions
from bix_studio.rules.edits import parse_source_path, try_parse_path
from bix_studio.rules.logic import LOGIC_KEYWORDS, iter_leaves, parse_logic
from bix_studio.rules.model import Condition, Definition, FilterCriteria, RowFilter, Rule
from bix_studio.rules.property_path import PropertyPath, get_source_path, starts_with


def validate_filter_criteria(rule: Rule) -> Iterator[ValidationIssue]:
    """Yield the issues of the filter criteria, except those that `validate_paths` reports."""
    criteria = rule.filter_criteria
    yield from validate_time_zone("filter_criteria.time_zone", criteria.time_zone)
    yield from _validate_conditions("filter_criteria", criteria, rule.definition)
    for index, row_filter in enumerate(criteria.row_filters):
        prefix = f"filter_criteria.row_filters[{index}]"
        yield from _validate_row_filter_paths(prefix, row_filter)
        yield from _validate_conditions(prefix, row_filter, rule.definition)
    yield from _validate_format_conflicts(rule)


def _validate_format_conflicts(rule: Rule) -> Iterator[ValidationIssue]:
    formats_by_path: dict[PropertyPath, str] = {}
    for condition in iter_conditions(rule):
        if condition.format:
            first = formats_by_path.setdefault(
                parse_source_path(condition.property), condition.format
            )
            if first != condition.format:
                yield ValidationIssue(
                    "filter_criteria.conditions",
                    f"Conditions on {condition.property} have the date formats {first} and"
                    f" {condition.format}.",
                    "Give them the same date format.",
                )


def _validate_row_filter_paths(prefix: str, row_filter: RowFilter) -> Iterator[ValidationIssue]:
    list_path = try_parse_path(row_filter.path)
    if not list_path or not list_path[-1].mode or list_path != get_source_path(list_path):
        message = f"{row_filter.path} is not a list or group."
        yield ValidationIssue(f"{prefix}.path", message, "Write it like .Items().")
        return
    if not row_filter.conditions:
        message = f"The row filter of {row_filter.path} has no condition."
        yield ValidationIssue(f"{prefix}.conditions", message, "Add one, or remove the filter.")
    for index, condition in enumerate(row_filter.conditions):
        path = try_parse_path(condition.property)
        if path and not starts_with(path, list_path):
            yield ValidationIssue(
                f"{prefix}.conditions[{index}].property",
                f"{condition.property} is not in the rows of {row_filter.path}.",
                f"Start the path with {row_filter.path}, or make it a condition on cases.",
            )


def _validate_conditions(
    prefix: str, criteria: FilterCriteria | RowFilter, definition: Definition
) -> Iterator[ValidationIssue]:
    has_logic = bool(criteria.logic.strip())
    labels: list[str] = []
    for index, condition in enumerate(criteria.conditions):
        field = f"{prefix}.conditions[{index}]"
        label = condition.label.upper()
        is_valid_label = re.fullmatch(r"\w+", label) and label not in (*LOGIC_KEYWORDS, *labels)
        if not is_valid_label and (label or has_logic):
            yield ValidationIssue(
                f"{field}.label",
                f"The label {condition.label!r} is empty, repeated, a keyword or not alphanumeric.",
                "Use letters and digits, such as A or B2.",
            )
        labels.append(label)
        yield from _validate_value(f"{field}.value", condition, definition)
        if condition.format is not None:
            yield from _validate_format(f"{field}.format", condition, definition)
    if has_logic:
        yield from _validate_logic(f"{prefix}.logic", criteria.logic, labels)


def _validate_format(
    field: str, condition: Condition, definition: Definition
) -> Iterator[ValidationIssue]:
    """A path has one format, so the condition's would also apply to a selected column."""
    yield from validate_format(field, condition)
    path = try_parse_path(condition.property)
    selected = path and find_typed_selection(Rule(name="", definition=definition), path)
    if selected and selected.format != condition.format:
        yield ValidationIssue(
            field,
            f"{selected.path} is selected without the condition's date format {condition.format}.",
            "Give the property and the condition the same date format.",
        )


def _validate_value(
    field: str, condition: Condition, definition: Definition
) -> Iterator[ValidationIssue]:
    if not try_parse_path(condition.property):
        return
    # Keep only the property that sets the condition's type, so that an error elsewhere in the
    # rule does not hide this condition's issue.
    properties = tuple(
        selected for selected in definition.properties if selected.path == condition.property
    )
    isolated_rule = Rule(name="", definition=replace(definition, properties=properties))
    try:
        build_predicate(isolated_rule, condition, FilterContext())
    except ValueError as error:
        yield ValidationIssue(field, str(error))


def _validate_logic(field: str, logic: str, labels: list[str]) -> Iterator[ValidationIssue]:
    try:
        used_labels = dict.fromkeys(iter_leaves(parse_logic(logic)))
    except ValueError as error:
        yield ValidationIssue(field, str(error), "Write it like A AND (B OR NOT C).")
        return
    if unknown_labels := [label for label in used_labels if label not in labels]:
        hint = f"The labels are {', '.join(labels)}." if labels else "Clear the logic."
        yield ValidationIssue(field, f"No condition is labelled {', '.join(unknown_labels)}.", hint)
    if unused_labels := [label for label in labels if label and label not in used_labels]:
        message = f"The logic does not use {', '.join(unused_labels)}."
        yield ValidationIssue(field, message, "Use every label.")
