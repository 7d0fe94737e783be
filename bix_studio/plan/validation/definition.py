"""Validation of the `[definition]` section: type limits, column names and table names."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from bix_studio.errors import ValidationIssue
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, suggest_change
from bix_studio.plan.tables import RESERVED_TABLE_NAMES, Plan, build_plan
from bix_studio.plan.validation.shaping import validate_shaping
from bix_studio.rules.model import CalculatedColumn, Condition, Definition, Property, Rule
from bix_studio.rules.property_path import format_path, get_table_path, parse_path
from bix_studio.rules.value_types import TIMESTAMP_TYPES, TYPES_BY_LIMIT

_SAMPLE_TIMESTAMP = datetime(2025, 3, 14, 15, 9, 26, tzinfo=UTC)


def validate_properties(definition: Definition) -> Iterator[ValidationIssue]:
    """Yield an issue for an empty selection, and for each limit that does not suit its type."""
    if not definition.properties and not definition.all_properties:
        yield ValidationIssue(
            "definition.properties", "No property is selected.", "Select at least one."
        )
    for index, selected in enumerate(definition.properties):
        if selected.length or selected.precision or selected.scale is not None:
            yield from _validate_limits(f"definition.properties[{index}]", selected)
        if selected.format is not None:
            yield from validate_format(f"definition.properties[{index}].format", selected)
    for index, calculation in enumerate(definition.calculated_columns):
        yield from _validate_limits(f"definition.calculated_columns[{index}]", calculation)


def validate_names(rule: Rule) -> Iterator[ValidationIssue]:
    """Yield the issues of names and shaping settings. The rule's paths must be valid."""
    plan = build_plan(rule)
    yield from _validate_column_names(rule.definition, plan)
    yield from _validate_table_names(rule.definition, plan)
    yield from validate_shaping(rule, plan)


def validate_format(field: str, selected: Property | Condition) -> Iterator[ValidationIssue]:
    """Yield an issue unless the `format` of `selected` describes a whole value of its type."""
    text_format = selected.format or ""
    if selected.type not in TIMESTAMP_TYPES:
        message = "Only a date, a datetime or a time has a format."
        yield ValidationIssue(
            field, message, Message(t"Remove it, or {suggest_change('type', 'date')}.")
        )
        return
    try:
        parsed = datetime.strptime(_SAMPLE_TIMESTAMP.strftime(text_format), text_format)
    except ValueError, re.error:
        parsed = datetime.min
    if selected.type == "time":
        is_complete = parsed.hour == _SAMPLE_TIMESTAMP.hour
    else:
        has_hour = parsed.hour in (0, _SAMPLE_TIMESTAMP.hour)
        is_complete = has_hour and (parsed.year, parsed.month) == _SAMPLE_TIMESTAMP.timetuple()[:2]
    if not is_complete:
        yield ValidationIssue(
            field,
            f"format {text_format!r} does not describe a whole {selected.type}.",
            'Write it like "%d/%m/%Y" or "%m/%d/%Y %I:%M %p".',
        )


def _validate_limits(
    field: str, selected: Property | CalculatedColumn
) -> Iterator[ValidationIssue]:
    for limit, value_types in TYPES_BY_LIMIT.items():
        if getattr(selected, limit) is not None and selected.type not in value_types:
            yield ValidationIssue(
                f"{field}.{limit}",
                f"The type {selected.type} has no {limit}.",
                Message(t"Remove it, or {suggest_change('type', value_types[0])}."),
            )
    if selected.precision and (selected.scale or 0) > selected.precision:
        message = f"The scale {selected.scale} exceeds the precision {selected.precision}."
        yield ValidationIssue(f"{field}.scale", message, "Increase the precision.")


def _validate_column_names(definition: Definition, plan: Plan) -> Iterator[ValidationIssue]:
    planned_names = {column.selection: column.name for column in plan.value_columns}
    for index, selected in enumerate(definition.properties):
        if selected.column is None:
            continue
        planned_name = planned_names.get(selected, selected.column)
        if planned_name != selected.column:
            yield ValidationIssue(
                f"definition.properties[{index}].column",
                f"The column name {selected.column!r} is empty or already used (ignoring case).",
                f"Try {planned_name}.",
            )


def _validate_table_names(definition: Definition, plan: Plan) -> Iterator[ValidationIssue]:
    field = "definition.tables"
    used_names = set(RESERVED_TABLE_NAMES)
    table_paths = [format_path(table.path) for table in plan.linked_tables]
    for text, name in definition.tables.items():
        path = parse_path(text)
        if get_table_path(path) != path:
            hint = suggest_names(text, table_paths) or "Name a list or group, such as .LineItems()."
            yield ValidationIssue(field, f"{text} is not a table.", hint)
        elif format_path(path) in table_paths:
            if not name.strip() or name.casefold() in used_names:
                message = f"The table name {name!r} for {text} is empty or already used."
                yield ValidationIssue(field, message, "Choose another name.")
            used_names.add(name.casefold())
