"""Infers a property tree, with modes, types, fill rates and examples, from scan statistics."""

from collections.abc import Collection, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Literal

from bix_studio.rules.model import Property, ValueType
from bix_studio.rules.property_path import (
    GROUP,
    LIST,
    MAX_DEPTH,
    PathSegment,
    PropertyPath,
    format_path,
    get_segment_names,
)
from bix_studio.sources.discovery.member_names import DATA_NAME
from bix_studio.sources.discovery.shapes import remove_type_attribute, unify_shapes
from bix_studio.sources.discovery.statistics import MAX_EXAMPLES, PathStatistics

PropertyMode = Literal[
    "Single Value", "Page", "Page List", "Page Group", "Value List", "Value Group"
]
# Overrides the inferred mode: whether the page at a path, given by its names, is a group.
ModeOverrides = Mapping[tuple[str, ...], bool]


@dataclass(frozen=True)
class DiscoveredProperty:
    """One node of the inferred property tree."""

    path: PropertyPath
    type: ValueType = "text"
    fill_rate: float = 0.0  # The fraction of parent pages that have a value.
    max_length: int = 0  # Characters of a value, or rows of a list.
    examples: tuple[str, ...] = ()  # Values, or a group's subscripts.
    children: tuple[DiscoveredProperty, ...] = ()
    from_column: bool = False
    precision: int | None = None  # As its column declares.
    scale: int | None = None
    is_page: bool = False  # Known from a catalog, which may not list the members.
    access: str = ""  # How it can be read, if the source's documents cannot.

    @property
    def mode(self) -> PropertyMode:
        """Pega's name for the property's mode."""
        modes: dict[str, tuple[PropertyMode, PropertyMode]] = {
            "": ("Single Value", "Page"),
            LIST: ("Value List", "Page List"),
            GROUP: ("Value Group", "Page Group"),
        }
        value_mode, page_mode = modes[self.path[-1].mode]
        return page_mode if self.children or self.is_page else value_mode

    @property
    def is_in_stream(self) -> bool:
        """Whether only a catalog lists it, because its values are in a binary document."""
        return bool(self.access) and not self.from_column

    def to_property(self) -> Property:
        """Return the selection of this value, with its inferred type and its declared size."""
        return Property(
            path=format_path(self.path), type=self.type, precision=self.precision, scale=self.scale
        )

    def iter_leaves(self) -> Iterator[DiscoveredProperty]:
        """Yield the descendants without children, or this property if it has none."""
        if not self.children:
            yield self
        for child in self.children:
            yield from child.iter_leaves()


def infer_property_tree(
    root: PathStatistics, overrides: ModeOverrides, value_paths: Collection[PropertyPath] = ()
) -> tuple[DiscoveredProperty, ...]:
    """Return the top-level properties of the cases that `root` describes.

    A rule already reads `value_paths` as single values, so they stay that whatever they contain.
    """
    builder = _PropertyTreeBuilder(
        overrides, value_paths, is_pega_data="pxObjClass" in root.members
    )
    properties = builder.build_members(unify_shapes(root, expand_strings=False), ())
    if any(discovered.from_column for discovered in properties):
        # A table's own columns come before its child tables, which may be long.
        return tuple(sorted(properties, key=lambda discovered: bool(discovered.path[-1].mode)))
    return properties


@dataclass(frozen=True)
class _PropertyTreeBuilder:
    overrides: ModeOverrides
    value_paths: Collection[PropertyPath]
    is_pega_data: bool

    def build_members(
        self, page: PathStatistics, path: PropertyPath
    ) -> tuple[DiscoveredProperty, ...]:
        members = (
            self._build_member(member, (*path, PathSegment(name)), page.page_count)
            for name, member in page.members.items()
        )
        return tuple(member for member in members if member)

    def _build_member(
        self, node: PathStatistics, path: PropertyPath, parent_count: int
    ) -> DiscoveredProperty | None:
        """Decide whether `node` is a list, a group or a single value, and build its property."""
        node = self._unify_shapes(node, path)
        structure = _classify_structure(node, path)
        list_path = (*path[:-1], PathSegment(path[-1].name, LIST))
        if node.is_repeated_element and len(path) < MAX_DEPTH:
            single_elements = copy(node)
            single_elements.list_count = 0
            single_elements.filled_list_count = 0
            single_elements.elements = None
            single_elements.is_repeated_element = False
            elements = _merge_nodes([single_elements, node.ensure_elements()], node.depth + 1)
            discovered = self._build_content(elements, list_path)
        elif structure == "list":
            discovered = self._build_content(node.ensure_elements(), list_path)
            if discovered and discovered.children:
                discovered = replace(discovered, max_length=node.max_list_length)
        elif structure == "page" and self._is_group(node, path):
            elements = _merge_nodes([*node.members.values(), node.overflow], node.depth + 1)
            group_path = (*path[:-1], PathSegment(path[-1].name, GROUP))
            discovered = self._build_content(elements, group_path)
            if discovered:
                discovered = replace(discovered, examples=tuple(node.members)[:MAX_EXAMPLES])
        else:
            discovered = self._build_content(node, path)
        if not discovered:
            return None
        filled_count = node.filled_scalar_count + node.filled_page_count + node.filled_list_count
        return replace(discovered, fill_rate=min(filled_count / max(parent_count, 1), 1.0))

    def _build_content(self, node: PathStatistics, path: PropertyPath) -> DiscoveredProperty | None:
        """Build a page or a value. Returns None for a page or list that was always empty."""
        node = self._unify_shapes(node, path)
        structure = _classify_structure(node, path)
        is_collection = bool(path[-1].mode)
        if structure == "page" and not (is_collection and node.is_group):
            children = self.build_members(node, path)
            return DiscoveredProperty(path, children=children) if children else None
        if is_collection and not (node.scalar_count or node.list_count or node.page_count):
            return None
        sized_type = node.sized_type if node.candidate_types else None
        return DiscoveredProperty(
            path=path,
            type=node.infer_type(path[-1].name) if structure == "value" else "json",
            max_length=node.max_text_length,
            examples=tuple(node.examples),
            from_column=bool(node.declared_type),
            precision=sized_type.precision if sized_type else None,
            scale=sized_type.scale if sized_type else None,
        )

    def _unify_shapes(self, node: PathStatistics, path: PropertyPath) -> PathStatistics:
        if path in self.value_paths or len(path) >= MAX_DEPTH:
            return remove_type_attribute(node)
        # A text property of Pega's is a single value by definition.
        return unify_shapes(node, expand_strings=not self.is_pega_data)

    def _is_group(self, page: PathStatistics, path: PropertyPath) -> bool:
        """Return whether the member names of `page` are subscripts rather than property names."""
        if (override := self.overrides.get(get_segment_names(path))) is not None:
            return override
        members = list(page.members.values())
        if page.is_group or not members:
            return page.is_group
        if all(0 < member.page_count == member.subscripted_page_count for member in members):
            return True
        are_pages = all(member.page_count for member in members)
        are_scalars = not any(member.page_count or member.list_count for member in members)
        if not (are_pages or are_scalars) or {"pxObjClass", "classID"} & set(page.members):
            return False
        if all(map(DATA_NAME.fullmatch, page.members)):
            return True
        occurrences = [member.scalar_count + member.page_count for member in members]
        if len(members) > 30 and sum(occurrences) < page.page_count * len(members) / 10:
            return True
        # Pega's pages name their class. A page with neither a class nor a fixed member is a group.
        has_one_type = len({member.infer_type("") for member in members}) == 1
        has_no_fixed_member = 5 <= page.filled_page_count > max(occurrences)
        return self.is_pega_data and has_one_type and len(members) > 1 and has_no_fixed_member


def _merge_nodes(nodes: list[PathStatistics | None], depth: int) -> PathStatistics:
    merged = PathStatistics(depth)
    for node in filter(None, nodes):
        merged.merge(node)
    return merged


def _classify_structure(
    node: PathStatistics, path: PropertyPath
) -> Literal["value", "page", "list", "mixed"]:
    if not node.page_count and not node.list_count:
        return "value"
    # Blank text, [] and {} can each represent an empty page or list, so they are not counted.
    has_pages_and_lists = node.filled_page_count and node.filled_list_count
    if node.filled_scalar_count or has_pages_and_lists or len(path) >= MAX_DEPTH:
        return "mixed"
    if node.filled_list_count or not node.page_count:
        return "list"
    return "list" if node.elements and not node.filled_page_count else "page"
