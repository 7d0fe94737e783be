"""Edits of a rule, as pure functions that return a new rule."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import count, product
from string import ascii_uppercase
from typing import Any

from bix_studio.formatting import truncate_text
from bix_studio.rules.logic import LOGIC_KEYWORDS, And, Expression, LeafNode, parse_logic
from bix_studio.rules.model import Condition, Property, Rule, Section, ValueType
from bix_studio.rules.property_path import (
    GROUP,
    PropertyPath,
    format_path,
    get_segment_names,
    get_source_path,
    parse_path,
)
from bix_studio.rules.value_types import (
    MAX_DIGITS,
    TEXT_TYPES,
    TIMESTAMP_TYPES,
    TYPES_BY_LIMIT,
)

_LIMITS_PATTERN = re.compile(r"\s*(?P<size>[1-9][0-9]{0,8})?\s*(?:,\s*(?P<scale>[0-9]{1,3}))?\s*")


def get_field(rule: Rule, field: str) -> Any:
    """Return the value of a dotted `field`, such as `source.table`."""
    return reduce(getattr, field.split("."), rule)


def set_field[SectionType: Section](section: SectionType, field: str, value: object) -> SectionType:
    """Return a copy of `section` with the dotted `field` set to `value`."""
    name, _, nested_field = field.partition(".")
    if nested_field:
        value = set_field(getattr(section, name), nested_field, value)
    return replace(section, **{name: value})  # type: ignore[type-var]  # Sections are dataclasses.


def try_parse_path(text: str) -> PropertyPath | None:
    """Parse a property path; return None if `text` is invalid."""
    try:
        return parse_path(text)
    except ValueError:
        return None


@lru_cache(maxsize=32_768)
def parse_source_path(text: str) -> PropertyPath:
    """Return the path that `text` is read from, without picked rows; () if it is invalid."""
    return get_source_path(try_parse_path(text) or ())


def copy_property(selected: Property, **changes: object) -> Property:
    """Return `replace(selected, **changes)` in a fifth of its time, for edits of thousands."""
    copy = object.__new__(Property)
    vars(copy).update(vars(selected), **changes)
    return copy


def get_mode_overrides(rule: Rule) -> dict[tuple[str, ...], bool]:
    """Return `derive_mode_overrides` for the valid paths that `rule` selects."""
    paths = (try_parse_path(selected.path) for selected in rule.definition.properties)
    return derive_mode_overrides(filter(None, paths))


def derive_mode_overrides(paths: Iterable[PropertyPath]) -> dict[tuple[str, ...], bool]:
    """Map the segment names of every prefix of `paths` to whether that prefix is a group."""
    return {
        get_segment_names(path[: depth + 1]): segment.mode == GROUP
        for path in paths
        for depth, segment in enumerate(get_source_path(path))
    }


def replace_properties(rule: Rule, properties: Iterable[Property]) -> Rule:
    """Replace the selected properties with `properties`."""
    return set_field(rule, "definition.properties", tuple(properties))


def select_properties(rule: Rule, properties: Iterable[Property]) -> Rule:
    """Append the `properties` that are not yet selected, so that column positions are stable."""
    selected_paths = {try_parse_path(selected.path) for selected in rule.definition.properties}
    new_properties = {
        path: candidate
        for candidate in properties
        if (path := try_parse_path(candidate.path)) not in selected_paths
    }
    return replace_properties(rule, [*rule.definition.properties, *new_properties.values()])


def deselect_properties(rule: Rule, paths: Iterable[PropertyPath]) -> Rule:
    """Remove the properties that are read from `paths`, picked rows included."""
    removed_paths = set(paths)
    remaining = [
        selected
        for selected in rule.definition.properties
        if parse_source_path(selected.path) not in removed_paths
    ]
    return replace_properties(rule, remaining)


def update_properties(
    rule: Rule, paths: Iterable[PropertyPath], update: Callable[[Property], Property]
) -> Rule:
    """Apply `update` to the properties that are read from `paths`, picked rows included."""
    updated_paths = set(paths)
    properties = [
        update(selected) if parse_source_path(selected.path) in updated_paths else selected
        for selected in rule.definition.properties
    ]
    return replace_properties(rule, properties)


def change_property_type(selected: Property, value_type: ValueType) -> Property:
    """Set the type of a property, and clear the limits that do not apply to `value_type`."""
    return copy_property(
        selected,
        type=value_type,
        format=selected.format if value_type in TIMESTAMP_TYPES else None,
        length=selected.length if value_type in TYPES_BY_LIMIT["length"] else None,
        precision=selected.precision if value_type in TYPES_BY_LIMIT["precision"] else None,
        scale=selected.scale if value_type in TYPES_BY_LIMIT["scale"] else None,
    )


def infer_format_type(text_format: str) -> ValueType:
    """Return the type of the values that the `strptime` format `text_format` describes."""
    if not re.search("%[HI]", text_format):
        return "date"
    return "datetime" if re.search("%[Yy]", text_format) else "time"


def set_stored_format(rule: Rule, selections: Collection[Property], text_format: str) -> Rule:
    """Set the `format` of `selections`, and a type that suits it. "" removes the format."""
    value_type = infer_format_type(text_format)
    changed_properties = set(selections)

    def change_format(selected: Property) -> Property:
        if selected not in changed_properties:
            return selected
        if text_format and selected.type not in TIMESTAMP_TYPES:
            selected = change_property_type(selected, value_type)
        return copy_property(selected, format=text_format or None)

    return replace_properties(rule, map(change_format, rule.definition.properties))


def format_type_limits(selected: Property) -> str:
    """Return a property's length, its precision, or "precision, scale"."""
    if selected.scale is not None:
        return f"{selected.precision or ''}, {selected.scale}"
    return str(selected.length or selected.precision or "")


def apply_type_limits(selected: Property, text: str) -> Property:
    """Set the limits from `text`, the inverse of `format_type_limits`.

    Raises ValueError with a message for the user.
    """
    match = _LIMITS_PATTERN.fullmatch(text)
    if not match or (match["scale"] and selected.type != "decimal"):
        raise ValueError(
            f"{truncate_text(text, 40)!r} is not a valid size. Enter a length such as 64,"
            " or for a decimal the precision and scale: 18, 2."
        )
    size = int(match["size"]) if match["size"] else None
    scale = int(match["scale"]) if match["scale"] else None
    if selected.type not in TEXT_TYPES and size and size > MAX_DIGITS:
        raise ValueError(f"The precision {size:,} exceeds the maximum of {MAX_DIGITS:,} digits.")
    limited = copy_property(selected, length=size, precision=size, scale=scale)
    return change_property_type(limited, selected.type)


def set_table_name(rule: Rule, path: PropertyPath, name: str) -> Rule:
    """Set the name of the table at `path`. An empty `name` restores the default."""
    table_names = {
        path_text: table_name
        for path_text, table_name in rule.definition.tables.items()
        if try_parse_path(path_text) != path
    }
    if name:
        table_names[format_path(path)] = name
    return set_field(rule, "definition.tables", table_names)


def add_condition(rule: Rule, path: str) -> Rule:
    """Append a condition on `path` with the first unused label, and AND it into the logic."""
    criteria = rule.filter_criteria
    used_labels = {*LOGIC_KEYWORDS, *(condition.label.upper() for condition in criteria.conditions)}
    label = next(label for label in _iter_labels() if label not in used_labels)
    logic = criteria.logic.strip()
    if re.search(r"(?i)\bOR\b", logic):
        logic = f"({logic})"
    if logic:
        logic = f"{logic} AND {label}"
    conditions = (*criteria.conditions, Condition(label=label, property=path))
    return replace(rule, filter_criteria=replace(criteria, conditions=conditions, logic=logic))


def remove_condition(rule: Rule, index: int) -> Rule:
    """Remove the condition at `index`, and its label from the logic."""
    criteria = rule.filter_criteria
    label = criteria.conditions[index].label.upper()
    logic = criteria.logic
    with suppress(ValueError):  # Invalid logic is left unchanged for the user to fix.
        logic = _format_without_label(parse_logic(logic), label, is_root=True)
    conditions = criteria.conditions[:index] + criteria.conditions[index + 1 :]
    return replace(rule, filter_criteria=replace(criteria, conditions=conditions, logic=logic))


def _iter_labels() -> Iterator[str]:
    """Yield A to Z, then AA, AB and so on."""
    for length in count(1):
        yield from map("".join, product(ascii_uppercase, repeat=length))


def _format_without_label(expression: Expression[str], label: str, *, is_root: bool = False) -> str:
    if isinstance(expression, LeafNode):
        if expression.value == label:
            return ""
        return f"NOT {expression.value}" if expression.negated else expression.value
    operands = [
        text for operand in expression.operands if (text := _format_without_label(operand, label))
    ]
    separator = " AND " if isinstance(expression, And) else " OR "
    text = separator.join(operands)
    return text if is_root or len(operands) < 2 else f"({text})"
