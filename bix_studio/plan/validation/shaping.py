"""Validation of lookups, aggregates, masks, calculated columns and the flat table."""

from collections.abc import Iterator

from bix_studio.errors import ValidationIssue
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_setting, suggest_change
from bix_studio.plan.expressions import compile_for_table
from bix_studio.plan.row_filters import build_where_selector
from bix_studio.plan.selections import parse_member_path
from bix_studio.plan.tables import Plan
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import Lookup, Property, Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.property_path import (
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    parse_path,
    starts_with,
)
from bix_studio.rules.shaping_edits import iter_used_paths
from bix_studio.rules.value_types import NUMERIC_TYPES


def validate_shaping(rule: Rule, plan: Plan) -> Iterator[ValidationIssue]:
    """Yield the issues of the shaping settings. The rule's property paths must be valid."""
    yield from _validate_lookups(rule)
    for index, selected in enumerate(rule.definition.properties):
        if selected.aggregate or selected.where or selected.on_error == "truncate":
            yield from _validate_selection(f"definition.properties[{index}]", selected)
    yield from _validate_masks(rule, plan)
    yield from _validate_key_columns(rule, plan)
    yield from _validate_calculated_columns(rule, plan)
    yield from _validate_flat_table(rule, plan)
    if not rule.definition.include_run_columns and get_output_format(rule).is_database:
        yield ValidationIssue(
            "definition.include_run_columns",
            "A database load requires the run columns, which identify the rows of each run.",
            "Include them, or write files.",
        )


def _validate_selection(field: str, selected: Property) -> Iterator[ValidationIssue]:
    is_in_list = bool(get_table_path(parse_path(selected.path)))
    if selected.aggregate and not is_in_list:
        message = f"{selected.path} is not in a list, so it has nothing to aggregate."
        yield ValidationIssue(f"{field}.aggregate", message, "Write a list like .Items().Price.")
    elif selected.where and not selected.aggregate:
        message = "where selects the rows of an aggregate, and this property has none."
        yield ValidationIssue(f"{field}.where", message, 'Add aggregate = "first".')
    elif selected.where:
        try:
            build_where_selector(selected)
        except ValueError as error:
            yield ValidationIssue(f"{field}.where", str(error))
    if selected.aggregate == "sum" and selected.type not in ("text", *NUMERIC_TYPES):
        message = f"Values of the type {selected.type} cannot be summed."
        yield ValidationIssue(
            f"{field}.aggregate", message, Message(t"{suggest_change('type', 'decimal')}.")
        )
    if selected.on_error == "truncate" and (selected.type != "text" or not selected.length):
        message = "Only text with a length can be truncated."
        yield ValidationIssue(f"{field}.on_error", message, 'Set a length, or use "null".')


def _validate_masks(rule: Rule, plan: Plan) -> Iterator[ValidationIssue]:
    field = "definition.properties"
    for column in plan.main_table.get_columns_by_role("key"):
        if column.mask not in (None, "hash"):
            message = f"The mask {column.mask} would give different cases the same {column.name}."
            yield ValidationIssue(field, message, 'Mask the key with "hash".')
    for column in plan.selected_columns:
        if column.mask and column.selection and column.selection.aggregate == "sum":
            message = f"{column.selection.path} is masked, so it cannot be summed."
            yield ValidationIssue(field, message, "Remove the mask or the sum.")
    criteria = rule.filter_criteria
    is_delta = criteria.use_last_updated_time_as_start
    if is_delta and parse_path(criteria.watermark) in plan.masked_paths:
        message = f"{criteria.watermark} is masked, and a delta records its watermark."
        yield ValidationIssue("filter_criteria.watermark", message, "Deselect it instead.")


def _validate_key_columns(rule: Rule, plan: Plan) -> Iterator[ValidationIssue]:
    field = "definition.key_columns"
    names = rule.definition.key_columns
    planned_names = tuple(column.name for column in plan.main_table.get_columns_by_role("key"))
    if names and len(names) != len(planned_names):
        message: str = Message(
            t"{name_setting('definition.key_columns')} has {len(names)} names, and the key has"
            t" {len(planned_names)}."
        )
        yield ValidationIssue(field, message, f"Name each of {', '.join(planned_names)}.")
    elif names and names != planned_names:
        message = "A key column's name is empty or already used (ignoring case)."
        yield ValidationIssue(field, message, "Choose another name.")


def _validate_calculated_columns(rule: Rule, plan: Plan) -> Iterator[ValidationIssue]:
    planned_columns = [
        (table, column)
        for table in plan.linked_tables
        for column in table.columns
        if column.calculation
    ]
    for index, calculation in enumerate(rule.definition.calculated_columns):
        field = f"definition.calculated_columns[{index}]"
        matches = [pair for pair in planned_columns if pair[1].calculation == calculation]
        if not matches:
            table_paths = [format_path(table.path) for table in plan.linked_tables]
            yield ValidationIssue(
                f"{field}.table",
                f"{calculation.table} is not a list or group with a selected property.",
                suggest_names(calculation.table, table_paths) or "Select a property of it.",
            )
            continue
        table, column = matches[-1]
        if column.name != calculation.column:
            yield ValidationIssue(
                f"{field}.column",
                f"The column name {calculation.column!r} is empty or already used (ignoring case).",
                f"Try {column.name}.",
            )
        try:
            compile_for_table(calculation.expression, table.columns[: table.columns.index(column)])
        except ValueError as error:
            yield ValidationIssue(f"{field}.expression", str(error))


def _validate_flat_table(rule: Rule, plan: Plan) -> Iterator[ValidationIssue]:
    field = "definition.flat_table"
    text = rule.definition.flat_table
    if text is None:
        return
    path = try_parse_path(text)
    table_paths = [table.path for table in plan.linked_tables]
    if path is None or path not in table_paths:
        hint = suggest_names(text, map(format_path, table_paths))
        message = f"{text} is not a list or group with a selected property."
        yield ValidationIssue(field, message, hint or "Select a property of it.")
    elif other_paths := [other for other in table_paths if not starts_with(path, other)]:
        yield ValidationIssue(
            field,
            f"The flat table has one row for each row of {text}, so it cannot also contain the"
            f" rows of {format_path(other_paths[0])}.",
            "Aggregate that list, pick one of its rows, or deselect it.",
        )
    elif rule.definition.all_properties:
        message = "Get All Properties may add lists that a flat table cannot contain."
        yield ValidationIssue(field, message, "Select the properties instead.")


def _validate_lookups(rule: Rule) -> Iterator[ValidationIssue]:
    source = rule.source
    lookup_paths: list[PropertyPath] = []
    for index, lookup in enumerate(source.lookups):
        field = f"source.lookups[{index}]"
        path = try_parse_path(lookup.path)
        if not path or path[-1].mode or path != get_source_path(path) or path in lookup_paths:
            message = f"{lookup.path} is not a page, or another lookup uses it."
            yield ValidationIssue(f"{field}.path", message, "Write it like .Items().Product.")
            continue
        lookup_paths.append(path)
        if bool(lookup.table) == bool(lookup.file):
            yield ValidationIssue(field, "A lookup requires either table or file.", "Set one.")
        elif lookup.table and (source.path or source.api or source.data_view):
            message = "Only a database source can look rows up in a table."
            yield ValidationIssue(f"{field}.table", message, "Export the table, and set file.")
        yield from _validate_join(f"{field}.on", lookup, path)
    for path in iter_used_paths(rule) if lookup_paths else ():
        owners = [lookup_path for lookup_path in lookup_paths if starts_with(path, lookup_path)]
        owner = max(owners, key=len, default=None)
        if owner and (len(path) != len(owner) + 1 or path[-1].mode):
            message = f"{format_path(path)} is not a column of the lookup {format_path(owner)}."
            yield ValidationIssue(
                "source.lookups", message, "Select a column, or give the lookup another path."
            )


def _validate_join(field: str, lookup: Lookup, path: PropertyPath) -> Iterator[ValidationIssue]:
    hint = 'Write { lookup_column = "property" }.'
    if not lookup.on:
        yield ValidationIssue(field, f"The lookup {lookup.path} has no join columns.", hint)
    for member in lookup.on.values():
        try:
            member_path = parse_member_path(member)
        except ValueError as error:
            yield ValidationIssue(field, str(error))
            continue
        if not member_path or get_table_path(get_source_path(member_path)):
            yield ValidationIssue(field, f"{member} is not a single value.", hint)
        elif member_path[0].name == path[-1].name:
            message = f"The lookup {lookup.path} has the name of its own join property."
            yield ValidationIssue(field, message, f"Use a path like {lookup.path}_details.")
