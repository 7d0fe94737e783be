"""The columns of an output table, and how they are named."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from bix_studio.plan.selections import (
    InheritedMasks,
    get_default_column_name,
    get_element_type,
    get_output_type,
)
from bix_studio.rules.model import CalculatedColumn, MaskMethod, Property
from bix_studio.rules.property_path import (
    CASE_PATH,
    PathSegment,
    PropertyPath,
    format_path,
    parse_path,
)
from bix_studio.rules.value_types import DataType

# "run" is the run identifier column, and "stamp" is the time of the extract.
ColumnRole = Literal["key", "subscript", "run", "stamp", "value"]


class ColumnOrigin(NamedTuple):
    """The column of a linked table that a flat table's column repeats."""

    table_path: PropertyPath
    name: str


@dataclass(frozen=True)
class Column:
    """An output column.

    Attributes:
        path: Its position in nested output, unique among the plan's value columns. That is its
            property or, for a subscript, its list or group. An aggregate, a calculated column and
            a repeated selection are named members of their table's row instead.
        selection: The selected property that it is computed from.
        calculation: Its definition, if it is a calculated column.
        mask: The selection's own mask, or the one that it inherits from a key.
        origin: Set in a flat table.
    """

    name: str
    role: ColumnRole
    data_type: DataType
    path: PropertyPath = CASE_PATH
    selection: Property | None = field(default=None, compare=False)
    calculation: CalculatedColumn | None = field(default=None, compare=False)
    mask: MaskMethod | None = field(default=None, compare=False)
    origin: ColumnOrigin | None = field(default=None, compare=False)

    @cached_property
    def source_path(self) -> PropertyPath:
        """The path that the column is read from, with any picked rows."""
        if self.selection:
            return parse_path(self.selection.path)
        return self.origin.table_path if self.origin and self.role == "subscript" else self.path

    @cached_property
    def element_type(self) -> DataType:
        """The type of the values at `source_path`, before masks and aggregates."""
        return get_element_type(self.selection) if self.selection else self.data_type

    def describe_source(self) -> str:
        """Return the property or expression of the column, with its aggregate and mask."""
        if self.calculation:
            return self.calculation.expression
        text = format_path(self.source_path) if self.source_path else ""
        if self.selection and self.selection.where:
            tests = (f"{name} = {value}" for name, value in self.selection.where.items())
            text += f" where {' and '.join(tests)}"
        if self.mask:
            text = f"{self.mask}({text})"
        if self.selection and self.selection.aggregate:
            text = f"{self.selection.aggregate}({text})"
        return text


class UniqueNameAllocator:
    """Allocates names that are unique when compared case-insensitively."""

    def __init__(self, reserved_names: Iterable[str] = ()) -> None:
        self._used_names = {name.casefold() for name in reserved_names}

    def is_used(self, name: str) -> bool:
        """Return whether `name` is reserved or allocated."""
        return name.casefold() in self._used_names

    def allocate_name(self, requested_name: str) -> str:
        """Reserve and return `requested_name`, with a suffix such as `_2` if it is in use."""
        name = requested_name or "_"
        suffix = 1
        while self.is_used(name):
            suffix += 1
            name = f"{requested_name}_{suffix}"
        self._used_names.add(name.casefold())
        return name


def build_value_columns(
    selections: Sequence[Property],
    calculations: Sequence[CalculatedColumn],
    allocator: UniqueNameAllocator,
    masks: InheritedMasks,
) -> list[Column]:
    """Return the columns of one table's selected properties, then its calculated columns."""
    # Explicit names are allocated first, so that a default name never displaces one.
    explicit_names = [
        selected.column and allocator.allocate_name(selected.column) for selected in selections
    ]
    columns = []
    for selected, explicit_name in zip(selections, explicit_names, strict=True):
        path = parse_path(selected.path)
        name = explicit_name or allocator.allocate_name(
            get_default_column_name(path, selected.aggregate)
        )
        columns.append(_build_selected_column(name, selected, masks.get_mask(path)))
    for calculation in calculations:
        name = allocator.allocate_name(calculation.column)
        data_type = DataType(
            calculation.type, calculation.length, calculation.precision, calculation.scale
        )
        columns.append(Column(name, "value", data_type, calculation=calculation))
    return columns


def assign_member_paths(
    columns: Sequence[Column], table_path: PropertyPath, child_paths: Sequence[PropertyPath]
) -> list[Column]:
    """Give each of `columns` that has no property path of its own a member path in its row."""
    is_value_list = len(columns) == 1 and not child_paths
    owners: dict[PropertyPath, Column] = {}
    for column in columns:
        is_plain = column.selection and not column.selection.aggregate
        if is_plain and (column.path != table_path or is_value_list):
            owners.setdefault(column.path, column)
    if len(owners) == len(columns):
        return list(columns)
    depth = len(table_path)
    allocator = UniqueNameAllocator(path[depth].label for path in (*owners, *child_paths))
    return [
        column
        if owners.get(column.path) is column
        else replace(column, path=(*table_path, PathSegment(allocator.allocate_name(column.name))))
        for column in columns
    ]


@lru_cache(maxsize=2**15)  # An edit changes few of a large rule's columns.
def _build_selected_column(
    name: str, selected: Property, inherited_mask: MaskMethod | None
) -> Column:
    mask = None if selected.aggregate == "count" else selected.mask or inherited_mask
    data_type = get_output_type(selected, mask)
    return Column(name, "value", data_type, parse_path(selected.path), selected, mask=mask)
