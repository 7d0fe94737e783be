"""The tables and columns that a rule writes, shared by every output, preview and DDL script."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from bix_studio.plan.columns import Column as Column
from bix_studio.plan.columns import (
    ColumnOrigin,
    assign_member_paths,
    build_value_columns,
)
from bix_studio.plan.columns import ColumnRole as ColumnRole
from bix_studio.plan.columns import UniqueNameAllocator as UniqueNameAllocator
from bix_studio.plan.selections import (
    CopiedPath,
    InheritedMasks,
    get_default_column_name,
    get_element_type,
    get_output_table_path,
    iter_copied_paths,
)
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import Definition, Property, Rule
from bix_studio.rules.property_path import (
    CASE_PATH,
    LIST,
    PathSegment,
    PropertyPath,
    format_path,
    get_collection_paths,
    get_source_path,
    get_table_path,
    make_root_path,
    parse_path,
    starts_with,
)
from bix_studio.rules.value_types import TEXT_TYPES, DataType

EXTRACT_TIME_COLUMN = "pxExtractDateTime"
# BIX's own tables, which share the target database with the rule's tables.
RESERVED_TABLE_NAMES = ("pr_extract_time", "pr_extract_summary", "pr_extract_details")
# The end of a name that `UniqueNameAllocator` has changed.
_NAME_SUFFIX_PATTERN = re.compile(r"_\d*$")


@dataclass(frozen=True)
class Table:
    """An output table, with one row per case or per element of the list or group at `path`."""

    path: PropertyPath
    name: str
    columns: tuple[Column, ...]
    # A flat table is the main table, but has one row for each row of this list or group.
    flat_path: PropertyPath = CASE_PATH

    @property
    def parent_path(self) -> PropertyPath | None:
        """The path of the parent table; None for the main table."""
        return get_table_path(self.path[:-1]) if self.path else None

    @cached_property
    def key_column_names(self) -> list[str]:
        """The names of the key and subscript columns, which identify a row."""
        return [column.name for column in self.get_columns_by_role("key", "subscript")]

    @cached_property
    def value_column_count(self) -> int:
        """The number of selected and calculated columns."""
        return len(self.get_columns_by_role("value"))

    def get_columns_by_role(self, *roles: ColumnRole) -> list[Column]:
        """Return the columns that have one of `roles`, in table order."""
        return [column for column in self.columns if column.role in roles]


@dataclass(frozen=True)
class Plan:
    """All output tables of a rule."""

    tables: tuple[Table, ...]  # the main table first, and each parent before its children
    removed_table: Table  # the keys of deleted cases, written by a reconciling run
    key_is_selected: bool = False  # whether a selected property is written as the key column
    joined_tables: tuple[Table, ...] = ()  # the tables that a flat table replaces

    @property
    def linked_tables(self) -> tuple[Table, ...]:
        """The table of the cases and of each list, before any is joined into a flat table."""
        return self.joined_tables or self.tables

    @property
    def main_table(self) -> Table:
        """The table with one row per case, or the flat table."""
        return self.tables[0]

    @property
    def value_columns(self) -> list[Column]:
        """The selected and calculated columns, in all tables."""
        return [column for table in self.tables for column in table.get_columns_by_role("value")]

    @cached_property
    def selected_columns(self) -> list[Column]:
        """The columns of the selected properties, in all linked tables."""
        columns = (column for table in self.linked_tables for column in table.columns)
        return [column for column in columns if column.selection]

    @cached_property
    def masked_paths(self) -> frozenset[PropertyPath]:
        """The source paths whose values are masked."""
        columns = (*self.main_table.get_columns_by_role("key"), *self.selected_columns)
        return frozenset(get_source_path(column.source_path) for column in columns if column.mask)

    @cached_property
    def counted_lists(self) -> frozenset[PropertyPath]:
        """The source paths of the lists whose rows are counted, but not read as values."""
        counted_paths = set()
        value_paths = set()
        for column in self.selected_columns:
            path = get_source_path(column.source_path)
            if column.selection and column.selection.aggregate == "count" and path[-1].mode:
                counted_paths.add(path)
            else:
                value_paths.add(path)
        return frozenset(counted_paths - value_paths)

    @property
    def has_masked_key(self) -> bool:
        """Whether a part of the key is masked."""
        return any(column.mask for column in self.main_table.get_columns_by_role("key"))

    @property
    def uses_keyed_hash(self) -> bool:
        """Whether a column requires the mask key."""
        return self.has_masked_key or any(column.mask == "hash" for column in self.selected_columns)


def build_plan(rule: Rule) -> Plan:
    """Return the output tables of `rule`, whose paths must be valid (see `validate_rule`)."""
    copied_paths = tuple(iter_copied_paths(rule.source))
    return _build_plan(rule.name, rule.source.key_names, copied_paths, rule.definition)


def pin_generated_names(rule: Rule) -> Rule:
    """Store each name that needed a suffix in the rule, so that later edits do not change it."""
    plan = build_plan(rule)
    definition = replace(
        rule.definition,
        properties=_pin_column_names(rule.definition.properties, plan),
        tables=_pin_table_names(rule.definition.tables, plan),
    )
    return rule if definition == rule.definition else replace(rule, definition=definition)


@lru_cache(maxsize=1)  # Validation and each GUI view request the same plan after an edit.
def _build_plan(
    rule_name: str,
    key_names: tuple[str, ...],
    copied_paths: tuple[CopiedPath, ...],
    definition: Definition,
) -> Plan:
    masks = InheritedMasks(definition.properties, map(make_root_path, key_names), copied_paths)
    key_columns = _build_key_columns(key_names, definition, masks)
    selections = _group_by_table(definition.properties, key_columns)
    explicit_names = {parse_path(text): name for text, name in definition.tables.items()}
    reserved_names = [explicit_names[path] for path in selections if path in explicit_names]
    allocator = UniqueNameAllocator([*RESERVED_TABLE_NAMES, *reserved_names])
    child_paths: dict[PropertyPath, list[PropertyPath]] = {path: [] for path in selections}
    for path in filter(None, selections):
        child_paths[get_table_path(path[:-1])].append(path)
    tables: dict[PropertyPath, Table] = {}
    for path, selection in selections.items():
        default_name = rule_name
        if path:
            default_name = _get_default_table_name(path, tables[get_table_path(path[:-1])].name)
        name = explicit_names.get(path) or allocator.allocate_name(default_name)
        columns, column_names = _build_leading_columns(path, key_columns, definition)
        calculations = [
            calculation
            for calculation in definition.calculated_columns
            if try_parse_path(calculation.table) == path
        ]
        value_columns = build_value_columns(selection, calculations, column_names, masks)
        columns += assign_member_paths(value_columns, path, child_paths[path])
        tables[path] = Table(path, name, tuple(columns))
    removed_table = Table(
        path=CASE_PATH,
        name=allocator.allocate_name(f"{tables[CASE_PATH].name}_removed"),
        columns=tuple(_build_leading_columns(CASE_PATH, key_columns, definition)[0]),
    )
    value_column_count = sum(map(len, selections.values()))
    plan = Plan(
        tables=tuple(tables.values()),
        removed_table=removed_table,
        key_is_selected=value_column_count < len(definition.properties),
    )
    flat_path = try_parse_path(definition.flat_table or ".")
    if flat_path and flat_path in tables:
        chain = [table for table in plan.tables if starts_with(flat_path, table.path)]
        flat_table = _build_flat_table(chain, definition.properties)
        return replace(plan, tables=(flat_table,), joined_tables=plan.tables)
    return plan


def _build_key_columns(
    key_names: tuple[str, ...], definition: Definition, masks: InheritedMasks
) -> list[Column]:
    allocator = UniqueNameAllocator([definition.run_column, EXTRACT_TIME_COLUMN])
    is_renamed = len(definition.key_columns) == len(key_names)
    column_names = definition.key_columns if is_renamed else key_names
    columns = []
    for name, path in zip(column_names, map(make_root_path, key_names), strict=True):
        mask = masks.get_mask(path)
        data_type = DataType() if mask else _get_key_type(path, name, definition.properties)
        columns.append(Column(allocator.allocate_name(name), "key", data_type, path, mask=mask))
    return columns


def _get_key_type(path: PropertyPath, name: str, properties: Iterable[Property]) -> DataType:
    """Return the type of the selection that is written as the key column `name`, or else text."""
    for selected in properties:
        is_typed = selected.type not in TEXT_TYPES and selected.column in (None, name)
        if is_typed and parse_path(selected.path) == path:
            return get_element_type(selected)
    return DataType()


def _group_by_table(
    properties: Iterable[Property], key_columns: Sequence[Column]
) -> dict[PropertyPath, list[Property]]:
    """Group `properties` by table path, parents first. A key gets no second column."""
    key_column_names = {column.path: column.name for column in key_columns}
    selections: dict[PropertyPath, list[Property]] = {CASE_PATH: []}
    for selected in properties:
        table_path = get_output_table_path(selected)
        if table_path not in selections:
            for collection_path in get_collection_paths(table_path):
                selections.setdefault(collection_path, [])
        key_name = key_column_names.get(parse_path(selected.path))
        if key_name is None or selected.column not in (None, key_name):
            selections[table_path].append(selected)
    return selections


def _get_default_table_name(path: PropertyPath, parent_name: str) -> str:
    segments = path[len(get_table_path(path[:-1])) :]
    return "_".join([parent_name, *(segment.label for segment in segments)])


def _build_leading_columns(
    table_path: PropertyPath, key_columns: Sequence[Column], definition: Definition
) -> tuple[list[Column], UniqueNameAllocator]:
    """Return a table's key, subscript and run columns, and the allocator of its column names."""
    key_names = (column.name for column in key_columns)
    allocator = UniqueNameAllocator([definition.run_column, EXTRACT_TIME_COLUMN, *key_names])
    columns = list(key_columns)
    for path in get_collection_paths(table_path):
        name = allocator.allocate_name(f"{path[-1].name}_id")
        data_type = DataType("integer" if path[-1].mode == LIST else "text")
        columns.append(Column(name, "subscript", data_type, path))
    if definition.include_run_columns:
        columns.append(Column(definition.run_column, "run", DataType()))
        columns.append(Column(EXTRACT_TIME_COLUMN, "stamp", DataType("datetime")))
    return columns, allocator


def _build_flat_table(chain: Sequence[Table], properties: Sequence[Property]) -> Table:
    """Join each table of `chain` to its parent. Columns are in the order of `properties`."""
    innermost = chain[-1]
    columns = []
    for column in innermost.get_columns_by_role("key", "subscript", "run", "stamp"):
        if column.role == "subscript":
            origin = ColumnOrigin(column.path, column.name)
            columns.append(replace(column, path=make_root_path(column.name), origin=origin))
        else:
            columns.append(replace(column, origin=ColumnOrigin(CASE_PATH, column.name)))
    allocator = UniqueNameAllocator(column.name for column in columns)
    sources = [(table, column) for table in chain for column in table.get_columns_by_role("value")]
    value_columns = []
    # Explicit names are allocated first, and otherwise an ancestor's before its descendant's.
    for table, column in sorted(sources, key=lambda source: _has_default_name(source[1])):
        name = column.name
        if table.path and allocator.is_used(name):
            name = f"{table.path[-1].name}_{name}"
        name = allocator.allocate_name(name)
        origin = ColumnOrigin(table.path, column.name)
        value_columns.append(replace(column, name=name, path=(PathSegment(name),), origin=origin))
    positions: dict[Property | None, int] = {
        selected: index for index, selected in enumerate(properties)
    }
    value_columns.sort(key=lambda column: positions.get(column.selection, len(properties)))
    return Table(CASE_PATH, chain[0].name, (*columns, *value_columns), flat_path=innermost.path)


def _has_default_name(column: Column) -> bool:
    return column.selection is not None and not column.selection.column


def _pin_column_names(properties: tuple[Property, ...], plan: Plan) -> tuple[Property, ...]:
    non_default_names = {
        selected: column.name
        for column in plan.selected_columns
        if (selected := column.selection)
        and not selected.column
        and _NAME_SUFFIX_PATTERN.search(column.name)  # Much faster than the comparison.
        and column.name != get_default_column_name(column.source_path, selected.aggregate)
    }
    if not non_default_names:
        return properties
    return tuple(
        replace(selected, column=non_default_names.get(selected, selected.column))
        for selected in properties
    )


def _pin_table_names(explicit_names: dict[str, str], plan: Plan) -> dict[str, str]:
    pinned_names = dict(explicit_names)
    explicit_paths = set(map(parse_path, explicit_names))
    planned_names = {table.path: table.name for table in plan.linked_tables}
    for table in plan.linked_tables:
        if table.parent_path is None or table.path in explicit_paths:
            continue
        if table.name != _get_default_table_name(table.path, planned_names[table.parent_path]):
            pinned_names[format_path(table.path)] = table.name
    return pinned_names
