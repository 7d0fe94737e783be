"""Keeps the meaning of the settings that depend on one that an edit has changed."""

from dataclasses import replace

from bix_studio.plan.comparison_types import (
    FilterContext,
    find_typed_selection,
    infer_comparison_type,
)
from bix_studio.rules.condition_edits import iter_conditions, update_conditions
from bix_studio.rules.edits import set_field, try_parse_path
from bix_studio.rules.model import Condition, Rule
from bix_studio.rules.operators import OPERATORS
from bix_studio.rules.value_types import TIMESTAMP_TYPES


def keep_condition_types(old_rule: Rule, new_rule: Rule, context: FilterContext) -> Rule:
    """Give a condition its former type if it loses its property, or gains one that is text.

    If it loses its property, it takes that property's format too. It follows a retyped property.
    """
    old_conditions = set(iter_conditions(old_rule))
    if not old_conditions or old_rule.definition.properties == new_rule.definition.properties:
        return new_rule

    def declare_type(condition: Condition) -> Condition:
        path = try_parse_path(condition.property)
        if not (path and condition in old_conditions and OPERATORS[condition.operator].takes_value):
            return condition
        old_type = infer_comparison_type(old_rule, condition, context)
        old_selection = find_typed_selection(old_rule, path)
        if old_selection and not find_typed_selection(new_rule, path):
            text_format = old_selection.format if old_type in TIMESTAMP_TYPES else None
            return replace(condition, type=old_type, format=condition.format or text_format)
        new_type = infer_comparison_type(new_rule, condition, context)
        if not old_selection and new_type == "text" and old_type != "text":
            return replace(condition, type=old_type)
        return condition

    return update_conditions(new_rule, declare_type)


def keep_key_column_names(old_rule: Rule, new_rule: Rule) -> Rule:
    """Keep each name of `key_columns` with its part of the key, if the key has changed."""
    old_key = old_rule.source.key_names
    new_key = new_rule.source.key_names
    names = old_rule.definition.key_columns
    if old_key == new_key or len(names) != len(old_key) or names != new_rule.definition.key_columns:
        return new_rule
    names_by_part = dict(zip(old_key, names, strict=True))
    new_names = tuple(names_by_part.get(part, part) for part in new_key)
    return set_field(new_rule, "definition.key_columns", () if new_names == new_key else new_names)
