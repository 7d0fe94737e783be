"""Edits of a rule's shaping settings, as pure functions that return a new rule."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bix_studio.rules.condition_edits import iter_conditions
from bix_studio.rules.edits import (
    copy_property,
    parse_source_path,
    replace_properties,
    select_properties,
    set_field,
    try_parse_path,
    update_properties,
)
from bix_studio.rules.model import (
    CalculatedColumn,
    ErrorAction,
    Lookup,
    MaskMethod,
    Property,
    Rule,
)
from bix_studio.rules.property_path import (
    PathSegment,
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    make_root_path,
    starts_with,
)


def replace_property(rule: Rule, old: Property, new: Property) -> Rule:
    """Replace the selection `old` with `new`."""
    properties = (new if selected == old else selected for selected in rule.definition.properties)
    return replace_properties(rule, properties)


def set_mask(rule: Rule, paths: Sequence[PropertyPath], mask: MaskMethod | None) -> Rule:
    """Set the mask of every column that is read from one of `paths`."""
    source_paths = set(map(get_source_path, paths))
    # These are written even if they are not selected, but only a selection can have a mask.
    written_paths = list(paths)
    if not rule.definition.all_properties:
        written_paths = [
            path for path in map(make_root_path, rule.source.key_names) if path in source_paths
        ]
    if mask:
        selected_paths = set(map(get_selection_source, rule.definition.properties))
        new_paths = (path for path in written_paths if path not in selected_paths)
        rule = select_properties(rule, (Property(path=format_path(path)) for path in new_paths))
    return update_properties(
        rule, source_paths, lambda selected: copy_property(selected, mask=mask)
    )


def set_error_action(rule: Rule, paths: Iterable[PropertyPath], action: ErrorAction) -> Rule:
    """Set `on_error` of every column that is read from one of `paths`."""
    source_paths = map(get_source_path, paths)
    return update_properties(
        rule, source_paths, lambda selected: copy_property(selected, on_error=action)
    )


def get_selection_source(selected: Property) -> PropertyPath:
    """Return the path that `selected` is read from, without picked rows; () if it is invalid."""
    return parse_source_path(selected.path)


def add_list_column(rule: Rule, column: Property) -> Rule:
    """Add a picked row or an aggregate, in place of the plain selection of its path, if any."""
    plain_paths = (get_selection_source(column), try_parse_path(column.path))
    for selected in rule.definition.properties:
        if try_parse_path(selected.path) in plain_paths and not selected.aggregate:
            return replace_property(rule, selected, column)
    return append_property(rule, column)


def append_property(rule: Rule, selected: Property) -> Rule:
    """Append `selected`, even if its path is already selected for another column."""
    return replace_properties(rule, [*rule.definition.properties, selected])


def restore_list(rule: Rule, list_path: PropertyPath) -> Rule:
    """Undo `pick_row`: select every row of the list at `list_path` again."""

    def restore_selection(selected: Property) -> Property:
        path = try_parse_path(selected.path) or ()
        depth = len(list_path)
        if get_source_path(path[:depth]) != list_path or not path[depth - 1].selector:
            return selected
        return replace(
            selected, path=format_path((*path[: depth - 1], list_path[-1], *path[depth:]))
        )

    return replace_properties(
        rule, dict.fromkeys(map(restore_selection, rule.definition.properties))
    )


def pick_row(rule: Rule, list_path: PropertyPath, subscript: str) -> Rule:
    """Turn the table at `list_path` into columns of its parent, from the row at `subscript`."""
    picked_path = make_picked_path(list_path, subscript)

    def pick_selection(selected: Property) -> Property:
        path = try_parse_path(selected.path) or ()
        aggregates_list = selected.aggregate and get_table_path(path) == list_path
        if aggregates_list or not starts_with(path, list_path):
            return selected
        return replace(selected, path=format_path(picked_path + path[len(list_path) :]))

    properties = list(map(pick_selection, rule.definition.properties))
    # A row may already have been picked for some of the properties.
    return replace_properties(rule, dict.fromkeys(properties))


def make_picked_path(list_path: PropertyPath, subscript: str) -> PropertyPath:
    """Return the path of one row of the list or group at `list_path`."""
    name, brackets, _ = list_path[-1]
    selector = f"{brackets[0]}{subscript}{brackets[1]}"
    return (*list_path[:-1], PathSegment(name, selector=selector))


def set_flat_table(rule: Rule, path: PropertyPath | None) -> Rule:
    """Write one table with a row for each row of the list at `path`; None for linked tables."""
    return set_field(rule, "definition.flat_table", None if path is None else format_path(path))


def rename_key_column(rule: Rule, index: int, name: str) -> Rule:
    """Rename part `index` of the key in every table. An empty `name` restores the default."""
    key_names = rule.source.key_names
    names = list(rule.definition.key_columns)
    if len(names) != len(key_names):
        names = list(key_names)
    names[index] = name or key_names[index]
    key_columns = () if tuple(names) == key_names else tuple(names)
    return set_field(rule, "definition.key_columns", key_columns)


def replace_calculated_column(
    rule: Rule, old: CalculatedColumn | None, new: CalculatedColumn | None
) -> Rule:
    """Replace `old` with `new`. Append `new` if `old` is None; remove `old` if `new` is None."""
    columns = [new if column == old else column for column in rule.definition.calculated_columns]
    if old is None:
        columns.append(new)
    return set_field(rule, "definition.calculated_columns", tuple(filter(None, columns)))


def add_lookups(rule: Rule, lookups: Iterable[Lookup]) -> Rule:
    """Append those of `lookups` whose path has no lookup yet."""
    existing_paths = {try_parse_path(lookup.path) for lookup in rule.source.lookups}
    added = [lookup for lookup in lookups if try_parse_path(lookup.path) not in existing_paths]
    return set_field(rule, "source.lookups", (*rule.source.lookups, *added))


def add_required_lookups(rule: Rule, candidates: Iterable[Lookup]) -> Rule:
    """Append those of `candidates` that a selected property or a condition goes through."""
    prefixes = {path[:depth] for path in iter_used_paths(rule) for depth in range(1, len(path) + 1)}
    required = [lookup for lookup in candidates if try_parse_path(lookup.path) in prefixes]
    return add_lookups(rule, required) if required else rule


def remove_lookup(rule: Rule, path: PropertyPath) -> Rule:
    """Remove the lookups at and below `path`, and the properties that are selected from them."""
    lookups = tuple(
        lookup
        for lookup in rule.source.lookups
        if not starts_with(try_parse_path(lookup.path) or (), path)
    )
    properties = [
        selected
        for selected in rule.definition.properties
        if not starts_with(get_selection_source(selected), path)
    ]
    return replace_properties(set_field(rule, "source.lookups", lookups), properties)


def iter_used_paths(rule: Rule) -> Iterator[PropertyPath]:
    """Yield the source path of each selected property and each condition."""
    yield from map(get_selection_source, rule.definition.properties)
    yield from (parse_source_path(condition.property) for condition in iter_conditions(rule))
