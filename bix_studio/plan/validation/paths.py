"""Validation of a rule's property paths, individually and against each other."""

from collections.abc import Iterator

from bix_studio.errors import ValidationIssue
from bix_studio.plan.validation.common import validate_path_syntax
from bix_studio.rules.model import Property, Rule
from bix_studio.rules.property_path import (
    CASE_PATH,
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    make_root_path,
    parse_path,
    starts_with,
)

_WATERMARK_FIELD = "filter_criteria.watermark"

# For each (parent path, property name), the first path that goes through that property.
type _FirstUses = dict[tuple[PropertyPath, str], PropertyPath]


def validate_paths(rule: Rule) -> Iterator[ValidationIssue]:
    """Yield an issue for each path that is invalid, duplicated or conflicts with another."""
    selections = {
        f"definition.properties[{index}].path": selected
        for index, selected in enumerate(rule.definition.properties)
    }
    texts = {field: selected.path for field, selected in selections.items()}
    first_uses = {(CASE_PATH, name): make_root_path(name) for name in rule.source.key_names}
    seen_columns = set()
    counted_lists = {}
    for field, text in (texts | _get_filter_fields(rule)).items():
        try:
            path = parse_path(text)
        except ValueError as error:
            yield ValidationIssue(field, str(error))
            continue
        selected = selections.get(field)
        column_key = (path, selected and _get_column_settings(selected))
        if not path:
            yield ValidationIssue(field, "The path '.' names no property.", "Write it like .pyID.")
        elif selected and column_key in seen_columns:
            yield ValidationIssue(
                field, f"{text} is selected twice.", "Remove one, or give it another column."
            )
        elif field == _WATERMARK_FIELD and get_table_path(get_source_path(path)):
            message = f"The watermark {text} is inside a list or group."
            yield ValidationIssue(field, message, "Use a single value of the case.")
        seen_columns.add(column_key)
        if selected and selected.aggregate == "count" and path and path[-1].mode:
            counted_lists[field] = get_source_path(path)
        elif conflict := _find_mode_conflict(get_source_path(path), first_uses):
            yield _describe_conflict(field, text, *conflict)
    # A counted list may contain values or pages, so it is compared after all other paths.
    for field, path in sorted(counted_lists.items(), key=lambda item: -len(item[1])):
        conflict = _find_mode_conflict(path, first_uses)
        if conflict and not starts_with(conflict[1], path):
            yield _describe_conflict(field, texts[field], *conflict)
    for text in rule.definition.tables:
        yield from validate_path_syntax("definition.tables", text)


def _get_column_settings(selected: Property) -> tuple[object, ...]:
    """Return the settings in which two selections of one path must differ."""
    return selected.column, selected.aggregate, selected.mask, *selected.where.items()


def _describe_conflict(
    field: str, text: str, name: str, other_path: PropertyPath
) -> ValidationIssue:
    message = f"{text} and {format_path(other_path)} disagree on the mode of {name}."
    return ValidationIssue(field, message, "Use the same mode in both paths.")


def _get_filter_fields(rule: Rule) -> dict[str, str]:
    """Return the path text of each condition, and of a delta's watermark, by field."""
    criteria = rule.filter_criteria
    fields = {
        f"filter_criteria.conditions[{index}].property": condition.property
        for index, condition in enumerate(criteria.conditions)
    }
    for filter_index, row_filter in enumerate(criteria.row_filters):
        prefix = f"filter_criteria.row_filters[{filter_index}]"
        for index, condition in enumerate(row_filter.conditions):
            fields[f"{prefix}.conditions[{index}].property"] = condition.property
    if criteria.use_last_updated_time_as_start:
        fields[_WATERMARK_FIELD] = criteria.watermark
    return fields


def _find_mode_conflict(
    path: PropertyPath, first_uses: _FirstUses
) -> tuple[str, PropertyPath] | None:
    """Record `path` in `first_uses`; return a property whose mode differs, and the other path.

    Modes differ if the segments do, or if the property is a value in one path and a page in the
    other.
    """
    for depth, segment in enumerate(path):
        other_path = first_uses.setdefault((path[:depth], segment.name), path)
        is_value = len(path) == depth + 1
        is_value_in_other = len(other_path) == depth + 1
        if segment.mode != other_path[depth].mode or is_value != is_value_in_other:
            return segment.name, other_path
    return None
