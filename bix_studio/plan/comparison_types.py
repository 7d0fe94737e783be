"""The type that a condition compares as, and the facts about the source that decide it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal

from bix_studio.rules.edits import parse_source_path
from bix_studio.rules.model import Condition, Property, Rule, Scalar, ValueType
from bix_studio.rules.operators import UNARY_OPERATORS
from bix_studio.rules.property_path import PropertyPath, get_source_path, make_root_path, parse_path
from bix_studio.rules.relative_dates import is_relative_date

_DATE_PROPERTY_NAME_PATTERN = re.compile("date|time|_at$", re.IGNORECASE)


@dataclass(frozen=True)
class FilterContext:
    """The inputs of a filter that are not part of the rule."""

    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    last_extraction: str | None = None
    column_types: Mapping[str, ValueType] = field(default_factory=dict)  # by casefolded name
    nested_column_types: Mapping[PropertyPath, ValueType] = field(default_factory=dict)


def get_condition_values(condition: Condition) -> tuple[Scalar, ...]:
    """Return the values that `condition` compares with; none for a unary operator."""
    if condition.value is None or condition.operator in UNARY_OPERATORS:
        return ()
    return condition.value if isinstance(condition.value, tuple) else (condition.value,)


def infer_comparison_type(rule: Rule, condition: Condition, context: FilterContext) -> ValueType:
    """Return the condition's type, else the selected property's, the column's or the value's."""
    if condition.type:
        return condition.type
    path = parse_path(condition.property)
    values = get_condition_values(condition)
    declared_type = _find_declared_type(rule, path, context)
    # Dates are often stored as text. Compared with one, "Yesterday" is a date and not a word.
    is_date_in_text = (
        declared_type == "text"
        and values
        and is_relative_date(str(values[0]))
        and _DATE_PROPERTY_NAME_PATTERN.search(path[-1].name)
    )
    is_date_range = (
        condition.operator == "is between"
        and declared_type in (None, "text")
        and all(re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)) for value in values)
    )
    if is_date_range:  # As text, the last day's timestamps would be after the range.
        return "datetime"
    if declared_type and not is_date_in_text:
        return declared_type
    match values:
        case [bool(), *_]:
            return "boolean"
        case [int() | Decimal(), *_]:
            return "decimal"
        case [time(), *_]:
            return "time"
        case [value, *_] if isinstance(value, date) or is_relative_date(str(value)):
            return "datetime"
        case _:
            return "text"


def find_typed_selection(rule: Rule, path: PropertyPath) -> Property | None:
    """Return the first selection that reads the values at `path` as its type."""
    source_path = get_source_path(path)
    for selected in rule.definition.properties:
        if parse_source_path(selected.path) == source_path and selected.aggregate != "count":
            return selected
    return None


def _find_declared_type(rule: Rule, path: PropertyPath, context: FilterContext) -> ValueType | None:
    if selected := find_typed_selection(rule, path):
        return "decimal" if selected.aggregate == "sum" else selected.type
    if path == make_root_path(path[0].name):
        return context.column_types.get(path[0].name.casefold())
    return context.nested_column_types.get(path)
