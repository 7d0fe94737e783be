"""Edits that bring a rule up to date with a new or renamed property of its source."""

from collections.abc import Sequence
from dataclasses import replace

from bix_studio.engine.all_properties import add_discovered_properties
from bix_studio.errors import UsageError
from bix_studio.plan.tables import Column, UniqueNameAllocator, build_plan
from bix_studio.rules.condition_edits import iter_conditions
from bix_studio.rules.edits import (
    parse_source_path,
    replace_properties,
    select_properties,
    set_field,
)
from bix_studio.rules.model import CalculatedColumn, Property, Rule
from bix_studio.rules.path_edits import move_path, move_paths
from bix_studio.rules.property_path import (
    PropertyPath,
    format_path,
    get_segment_names,
    get_table_path,
    parse_path,
    starts_with,
)
from bix_studio.sources.discovery.inference import DiscoveredProperty


def add_new_property(rule: Rule, path: PropertyPath, leaves: Sequence[DiscoveredProperty]) -> Rule:
    """Select the `leaves` at or below `path`, as text.

    If the scan missed the property, it is selected as `json`, which also fits a page or list.
    """
    matches = [leaf for leaf in leaves if _is_at_or_below(leaf.path, path)]
    if not matches:
        return select_properties(rule, [Property(path=format_path(path), type="json")])
    return add_discovered_properties(rule, matches, use_inferred_type=lambda _: False)


def map_renamed_property(
    rule: Rule, old_path: PropertyPath, new_path: PropertyPath, leaves: Sequence[DiscoveredProperty]
) -> Rule:
    """Read the columns of `old_path` from `new_path`, keeping their names.

    `new_path` may instead be the new name of a page or list above `old_path`. While `leaves` show
    that some cases still have the old name, both are read, so that those cases keep their values.
    Raises UsageError if a condition would then test only one of them.
    """
    old_prefix = old_path[: len(new_path)]
    new_prefix = (*old_prefix[:-1], old_prefix[-1]._replace(name=new_path[-1].name))

    plan = build_plan(rule)
    columns = [
        column for column in plan.selected_columns if starts_with(column.source_path, old_prefix)
    ]
    if any(_is_at_or_below(leaf.path, old_prefix) for leaf in leaves):
        for condition in iter_conditions(rule):
            if starts_with(parse_source_path(condition.property), old_prefix):
                raise UsageError(
                    f"Some cases still have {format_path(old_prefix)}, and a condition on it would"
                    f" not test the cases that have {format_path(new_prefix)}.",
                    "Remove the condition, map the property, then add a condition for each name.",
                )
        names = UniqueNameAllocator(column.name for column in plan.selected_columns)
        for column in columns:
            new_text = move_path(format_path(column.source_path), old_prefix, new_prefix)
            rule = _read_both_paths(rule, column, new_text, names)
        return rule
    column_names = {column.selection: column.name for column in columns}
    properties = (
        replace(selected, column=column_names[selected]) if selected in column_names else selected
        for selected in rule.definition.properties
    )
    table_names = rule.definition.tables | {
        format_path(table.path): table.name
        for table in plan.linked_tables
        if starts_with(table.path, old_prefix)
    }
    rule = set_field(replace_properties(rule, properties), "definition.tables", table_names)
    return move_paths(rule, old_prefix, new_prefix)


def _read_both_paths(rule: Rule, column: Column, new_path: str, names: UniqueNameAllocator) -> Rule:
    """Turn `column` into a calculated column that takes whichever of two paths has a value."""
    selected = column.selection
    assert selected
    table_path = get_table_path(column.path)
    if not selected.aggregate and get_table_path(parse_path(new_path)) != table_path:
        return select_properties(rule, [replace(selected, path=new_path)])  # It is a new table.
    old_selection = replace(selected, column=names.allocate_name(f"{column.name}_old"))
    new_selection = replace(
        selected, path=new_path, column=names.allocate_name(f"{column.name}_new")
    )
    operands = (
        '"{}"'.format(str(selection.column).replace('"', '""'))
        for selection in (new_selection, old_selection)
    )
    calculation = CalculatedColumn(
        table=format_path(table_path),
        column=column.name,
        expression=f"coalesce({', '.join(operands)})",
        type=column.data_type.type,
        length=column.data_type.length,
        precision=column.data_type.precision,
        scale=column.data_type.scale,
    )
    properties = [
        old_selection if entry == selected else entry for entry in rule.definition.properties
    ]
    rule = replace_properties(rule, [*properties, new_selection])
    calculations = (calculation, *rule.definition.calculated_columns)
    return set_field(rule, "definition.calculated_columns", calculations)


def _is_at_or_below(path: PropertyPath, prefix: PropertyPath) -> bool:
    return get_segment_names(path[: len(prefix)]) == get_segment_names(prefix)
