"""What one selected property means: its table, its types, its mask and its default name."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import MaskMethod, Property, SourceSettings
from bix_studio.rules.property_path import (
    PathSegment,
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    parse_path,
)
from bix_studio.rules.value_types import DataType

MASK_TEXT = "****"

_MASKED_LENGTHS = {"hash": 64, "redact": len(MASK_TEXT), "last4": len(MASK_TEXT) + 4}
_AGGREGATES_WITHOUT_SUFFIX = (None, "join", "first")

# A property, and the column of a child table or lookup that repeats its value.
type CopiedPath = tuple[PropertyPath, PropertyPath]


def get_output_table_path(selected: Property) -> PropertyPath:
    """Return the path of the table that contains the column of `selected`."""
    table_path = get_table_path(parse_path(selected.path))
    return get_table_path(table_path[:-1]) if selected.aggregate else table_path


def get_element_type(selected: Property) -> DataType:
    """Return the type of the values at the path of `selected`, before masks and aggregates."""
    if selected.aggregate == "count":
        return DataType()
    if selected.aggregate == "sum" and selected.type == "text":
        return DataType("decimal")
    length = None if selected.aggregate == "join" else selected.length
    return DataType(selected.type, length, selected.precision, selected.scale)


def get_output_type(selected: Property, mask: MaskMethod | None) -> DataType:
    """Return the type of the column of `selected`."""
    if selected.aggregate == "count":
        return DataType("integer")
    if selected.aggregate == "join":
        return DataType(length=selected.length)
    if mask:
        return DataType(length=_MASKED_LENGTHS[mask])
    return get_element_type(selected)


@lru_cache(maxsize=2**16)
def get_default_column_name(path: PropertyPath, aggregate: str | None = None) -> str:
    """Return the segment labels below the column's table joined by `_`, or a value list's name."""
    table_path = get_table_path(path)
    if aggregate:
        table_path = get_table_path(table_path[:-1])
    labels = [segment.label for segment in path[len(table_path) :] or path[-1:]]
    if aggregate not in _AGGREGATES_WITHOUT_SUFFIX:
        labels.append(str(aggregate))
    return "_".join(labels)


def parse_member_path(text: str) -> PropertyPath:
    """Parse a property of a page: a plain name, or a path such as `.type.text`.

    Raises ValueError with a message for the user.
    """
    return parse_path(text) if text.startswith(".") else (PathSegment(text),)


def iter_copied_paths(source: SourceSettings) -> Iterator[CopiedPath]:
    """Yield the two sides of each join of a child table or a lookup."""
    for child_list in source.lists:
        if path := try_parse_path(child_list.path):
            for child_name, parent_name in child_list.on.items():
                parent_path = (*get_table_path(path[:-1]), PathSegment(parent_name))
                yield parent_path, (*path, PathSegment(child_name))
    for lookup in source.lookups:
        if path := try_parse_path(lookup.path):
            for column_name, member in lookup.on.items():
                member_path = try_parse_path(member) or (PathSegment(member),)
                yield path[:-1] + member_path, (*path, PathSegment(column_name))


class InheritedMasks:
    """The masks that a key or a join column passes on to the columns that repeat its value."""

    def __init__(
        self,
        properties: Iterable[Property],
        key_paths: Iterable[PropertyPath],
        copied_paths: Iterable[CopiedPath],
    ) -> None:
        explicit_masks = {
            self._normalize_path(parse_path(selected.path)): selected.mask
            for selected in properties
            if selected.mask
        }
        self._masks: dict[str, MaskMethod] = {}
        if not explicit_masks:
            return
        key_copies = [(path, path) for path in key_paths]
        # A parent precedes its children, so one pass reaches every copy of a copy.
        for paths in key_copies + sorted(copied_paths, key=lambda paths: len(paths[1])):
            original, copy = map(self._normalize_path, paths)
            if mask := self._masks.get(original) or explicit_masks.get(original):
                self._masks[copy] = mask

    def get_mask(self, path: PropertyPath) -> MaskMethod | None:
        """Return the mask that the value at `path` inherits."""
        return self._masks.get(self._normalize_path(path)) if self._masks else None

    @staticmethod
    def _normalize_path(path: PropertyPath) -> str:
        """Column names match in any letter case."""
        return format_path(get_source_path(path)).casefold()
