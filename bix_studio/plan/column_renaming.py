"""Renames output columns, keeping the other columns' names and the formulas' inputs."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from bix_studio.errors import UsageError
from bix_studio.plan.columns import Column, UniqueNameAllocator
from bix_studio.plan.expressions import rename_inputs
from bix_studio.plan.tables import Plan, build_plan, pin_generated_names
from bix_studio.rules.edits import copy_property, set_field, try_parse_path
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import PropertyPath, get_source_path
from bix_studio.rules.shaping_edits import rename_key_column

# After a lower-case letter or digit, or before the last capital of an abbreviation.
_WORD_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True, kw_only=True)
class ColumnRenaming:
    """Removes a prefix, then replaces text, then converts to snake case. Each step is optional."""

    prefixes: tuple[str, ...] = ()
    search_text: str = ""
    replacement: str = ""
    snake_case: bool = False

    def rename(self, name: str) -> str:
        """Return the new name, or `name` if nothing would be left of it."""
        prefix = next((prefix for prefix in self.prefixes if name.startswith(prefix)), "")
        new_name = name.removeprefix(prefix)
        if self.search_text:
            new_name = new_name.replace(self.search_text, self.replacement)
        if self.snake_case:
            new_name = to_snake_case(new_name)
        return new_name.strip() or name


def to_snake_case(name: str) -> str:
    """Convert a name such as `pxURLPath` or `Unit Price` to `px_url_path` or `unit_price`."""
    return re.sub(r"[\W_]+", "_", _WORD_BOUNDARY.sub("_", name)).strip("_").lower()


def plan_renames(
    rule: Rule, renaming: ColumnRenaming, paths: Collection[PropertyPath] | None = None
) -> list[tuple[Column, str]]:
    """Return the key and value columns that `renaming` changes, with unique new names.

    `paths` limits the columns to those read from these source paths.
    """
    renames: list[tuple[Column, str]] = []
    plan = build_plan(rule)
    # The key's names must be unused in every table.
    key_allocator = UniqueNameAllocator(
        column.name for table in plan.tables for column in table.columns if column.role != "key"
    )
    key_names = {}
    for column in plan.main_table.get_columns_by_role("key"):
        name = renaming.rename(column.name) if _is_in_scope(column, paths) else column.name
        key_names[column] = key_allocator.allocate_name(name)
        if key_names[column] != column.name:
            renames.append((column, key_names[column]))
    for table in plan.tables:
        changed_names = {
            column: name
            for column in table.get_columns_by_role("value")
            if _is_in_scope(column, paths) and (name := renaming.rename(column.name)) != column.name
        }
        allocator = UniqueNameAllocator(
            key_names.get(column, column.name)
            for column in table.columns
            if column not in changed_names
        )
        renames += [
            (column, allocator.allocate_name(name)) for column, name in changed_names.items()
        ]
    return renames


def rename_columns(rule: Rule, renames: Sequence[tuple[Column, str]]) -> Rule:
    """Give columns of the rule's plan new names; "" restores a column's default name.

    Raises UsageError if a table would have two columns of one name.
    """
    old_plan = build_plan(rule)
    _require_unique_names(old_plan, dict(renames))
    new_rule = _set_names(rule, renames)
    new_rule = _restore_default_names(
        new_rule, old_plan.value_columns, build_plan(new_rule).value_columns
    )
    return update_formula_inputs(rule, pin_generated_names(new_rule))


def keep_column_names(old_rule: Rule, new_rule: Rule) -> Rule:
    """Store the name of each unchanged selection that another column would take from it."""
    old_columns = build_plan(old_rule).selected_columns
    return _restore_default_names(new_rule, old_columns, build_plan(new_rule).selected_columns)


def update_formula_inputs(old_rule: Rule, new_rule: Rule) -> Rule:
    """Make the formulas of `new_rule` use its column names.

    It must have the properties and calculated columns of `old_rule`, in the same order.
    """
    calculations = new_rule.definition.calculated_columns
    if not calculations:
        return new_rule
    updated_calculations = []
    for calculation, old_names, new_names in zip(
        calculations, _list_input_names(old_rule), _list_input_names(new_rule), strict=True
    ):
        names = {name: new_names.get(key, name) for key, name in old_names.items()}
        expression = rename_inputs(calculation.expression, names)
        updated_calculations.append(replace(calculation, expression=expression))
    return set_field(new_rule, "definition.calculated_columns", tuple(updated_calculations))


def _restore_default_names(
    rule: Rule, old_columns: Sequence[Column], new_columns: Sequence[Column]
) -> Rule:
    """Store the old name of each unchanged selection whose generated name has changed."""
    old_names = {column.selection: column.name for column in old_columns}
    renames = [
        (column, old_name)
        for column in new_columns
        if column.selection
        and not column.selection.column
        and (old_name := old_names.get(column.selection, column.name)) != column.name
    ]
    return _set_names(rule, renames) if renames else rule


def _list_input_names(rule: Rule) -> list[dict[object, str]]:
    """Return the column names of each formula's table, by a key that survives a renaming."""
    definition = rule.definition
    settings = (*definition.properties, *definition.calculated_columns)
    indices: dict[object, int] = {setting: index for index, setting in enumerate(settings)}
    names_by_path: dict[PropertyPath | None, dict[object, str]] = {
        table.path: {
            indices.get(
                column.selection or column.calculation, (column.role, position)
            ): column.name
            for position, column in enumerate(table.columns)
        }
        for table in build_plan(rule).linked_tables
    }
    table_paths = (try_parse_path(item.table) for item in definition.calculated_columns)
    return [names_by_path.get(path, {}) for path in table_paths]


def _is_in_scope(column: Column, paths: Collection[PropertyPath] | None) -> bool:
    return paths is None or get_source_path(column.source_path) in paths


def _require_unique_names(plan: Plan, new_names: Mapping[Column, str]) -> None:
    for table in plan.tables:
        names = (new_names.get(column, column.name) for column in table.columns)
        allocator = UniqueNameAllocator()
        for name in filter(None, names):
            if allocator.allocate_name(name) != name:
                raise UsageError(
                    f"The table {table.name} already has a column {name} (ignoring case).",
                    "Choose another name, or rename that column first.",
                )


def _set_names(rule: Rule, renames: Sequence[tuple[Column, str]]) -> Rule:
    names = {column.selection or column.calculation: name for column, name in renames}
    old_keys = {(column.source_path, column.name) for column, _ in renames if column.role == "key"}
    for selected in rule.definition.properties if old_keys else ():
        if (try_parse_path(selected.path), selected.column) in old_keys:
            names[selected] = ""  # It is written as the key column, and must remain so.
    definition = replace(
        rule.definition,
        properties=tuple(
            selected
            if (name := names.get(selected)) is None
            else copy_property(selected, column=name or None)
            for selected in rule.definition.properties
        ),
        calculated_columns=tuple(
            replace(calculation, column=names.get(calculation) or calculation.column)
            for calculation in rule.definition.calculated_columns
        ),
    )
    rule = replace(rule, definition=definition)
    for column, name in renames:
        if column.role == "key":
            key_index = rule.source.key_names.index(column.source_path[0].name)
            rule = rename_key_column(rule, key_index, name)
    return rule
