"""The property tree's nodes: discovered properties merged with the rule's selected paths."""

from collections.abc import Iterable, Iterator, Reversible, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bix_studio.plan.tables import Plan
from bix_studio.rules.edits import parse_source_path, try_parse_path
from bix_studio.rules.model import Property, Rule, ValueType
from bix_studio.rules.property_path import (
    CASE_PATH,
    PropertyPath,
    format_path,
    get_source_path,
)
lazy from bix_studio.sources.discovery.personal_data import classify_personal_data

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import at startup.
    from bix_studio.sources.discovery.inference import DiscoveredProperty

type Selections = dict[PropertyPath, list[Property]]  # By the path that they are read from.


@dataclass(eq=False, slots=True)
class PropertyNode:
    """One page, list, group or value. The root node represents the case."""

    path: PropertyPath
    parent: PropertyNode | None
    node_id: int  # Position in creation order.
    discovered: DiscoveredProperty | None  # None if no scanned case has the path.
    children: list[PropertyNode] = field(default_factory=list)
    leaf_count: int = 1  # Of a lookup page below this node, only the selected values count.
    is_lookup: bool = False  # Whether this is the page of a lookup or a foreign key.
    personal_data: str | None = None  # The kind that this value probably holds.

    # Derived from the rule.
    selections: Sequence[Property] = ()  # Those that are read from `path`.
    selection: Property | None = None  # The first of them.
    is_key: bool = False  # Whether this value is a part of the key, which every table has.
    output_name: str = ""  # Column name of a value; table name of a list or group.
    selected_count: int = 0  # Selected leaves at or below this node.

    # Derived from the search filter.
    visible_children: list[PropertyNode] = field(default_factory=list)
    row: int | None = None  # Index in parent.visible_children; None if filtered out.

    @property
    def value_type(self) -> ValueType:
        """The type in the rule, else the discovered type, else text."""
        if self.selection:
            return self.selection.type
        return self.discovered.type if self.discovered else "text"

    @property
    def shaping(self) -> str:
        """The picked rows, aggregates and masks of all selections, in words."""
        return "; ".join(filter(None, map(describe_shaping, self.selections)))

    def iter_leaves(self) -> Iterator[PropertyNode]:
        """Yield the values at or below this node, regardless of the filter."""
        if not self.children and self.parent:
            yield self
        for child in self.children:
            yield from child.iter_leaves()

    def iter_visible_leaves(self) -> Iterator[PropertyNode]:
        """Yield the values at or below this node that match the filter.

        Of a lookup page below this node, only the selected values are included.
        """
        if not self.children and self.parent and self.row is not None:
            yield self
        for child in self.visible_children:
            leaves = child.iter_leaves() if child.is_lookup else child.iter_visible_leaves()
            yield from (
                leaf
                for leaf in leaves
                if not child.is_lookup or (leaf.selection and leaf.row is not None)
            )


def build_nodes(
    discovered: Iterable[DiscoveredProperty],
    selected_paths: Iterable[PropertyPath],
    lookup_pages: Iterable[DiscoveredProperty] = (),
) -> dict[PropertyPath, PropertyNode]:
    """Return all nodes by path, in `node_id` order. The root is at `CASE_PATH`."""
    nodes = {CASE_PATH: PropertyNode(CASE_PATH, parent=None, node_id=0, discovered=None)}

    def add_node(path: PropertyPath, discovered_property: DiscoveredProperty | None) -> None:
        parent = nodes.get(path[:-1], nodes[CASE_PATH])
        nodes[path] = PropertyNode(path, parent, len(nodes), discovered_property)
        parent.children.append(nodes[path])
        if discovered_property:
            nodes[path].personal_data = classify_personal_data(discovered_property)
        for child in discovered_property.children if discovered_property else ():
            add_node(child.path, child)

    for discovered_property in discovered:
        add_node(discovered_property.path, discovered_property)
    for page in lookup_pages:
        if page.path not in nodes and page.path[:-1] in nodes:
            add_node(page.path, page)
            nodes[page.path].is_lookup = True
    for path in selected_paths:
        for depth in range(1, len(path) + 1):
            if path[:depth] not in nodes:
                add_node(path[:depth], None)
    nodes[CASE_PATH].leaf_count = 0
    return nodes


def group_selections(rule: Rule) -> Selections:
    """Return the selected properties of `rule` that have a valid path."""
    selections: Selections = {}
    for selection in rule.definition.properties:
        if path := parse_source_path(selection.path):
            selections.setdefault(path, []).append(selection)
    return selections


def assign_selections(
    nodes: Reversible[PropertyNode], selections: Selections
) -> list[PropertyNode]:
    """Copy `selections` to `nodes`, which list parents first, and return those that changed."""
    changed_nodes = []
    for node in reversed(nodes):
        node_selections = selections.get(node.path, ())
        if node.children:
            selected_count = sum(child.selected_count for child in node.children)
            node.leaf_count = sum(
                child.selected_count if child.is_lookup else child.leaf_count
                for child in node.children
            )
        else:
            selected_count = 1 if node_selections else 0
        if selected_count != node.selected_count or node_selections != node.selections:
            node.selections = node_selections
            node.selection = node_selections[0] if node_selections else None
            node.selected_count = selected_count
            changed_nodes.append(node)
    return changed_nodes


def assign_output_names(nodes: Iterable[PropertyNode], plan: Plan | None) -> list[PropertyNode]:
    """Copy the names in `plan` to the key and the selected `nodes`; return those that changed."""
    names = _get_output_names(plan)
    key_columns = plan.main_table.get_columns_by_role("key") if plan else ()
    key_paths = [column.path for column in key_columns]
    changed_nodes = []
    for node in nodes:
        node.is_key = node.path in key_paths
        is_written = node.selected_count or node.selection or node.is_key
        name = names.get(node.path, "") if is_written else ""
        if name != node.output_name:
            node.output_name = name
            changed_nodes.append(node)
    return changed_nodes


def _get_output_names(plan: Plan | None) -> dict[PropertyPath, str]:
    if plan is None:
        return {}
    names = {column.path: column.name for column in plan.main_table.get_columns_by_role("key")}
    # The first selection of a path comes last, so that its name is the one that remains.
    for column in reversed(plan.value_columns):
        if column.selection:
            names[get_source_path(column.source_path)] = column.name
    for table in plan.tables[1:]:
        if not any(
            column.source_path == table.path for column in table.get_columns_by_role("value")
        ):
            names[get_source_path(table.path)] = table.name
    return names


def find_matching_nodes(
    root: PropertyNode, search_text: str, *, selected_only: bool
) -> set[PropertyNode]:
    """Return the values whose path contains case-folded `search_text`, and their ancestors."""
    matches: set[PropertyNode] = set()
    for leaf in root.iter_leaves():
        if selected_only and not leaf.selection:
            continue
        if search_text and search_text not in format_path(leaf.path).casefold():
            continue
        node = leaf
        while node.parent and node not in matches:
            matches.add(node)
            node = node.parent
    return matches


def assign_rows(nodes: Iterable[PropertyNode], visible_nodes: set[PropertyNode]) -> None:
    """Set `row` and `visible_children` of `nodes`, which must list parents before children."""
    for node in nodes:
        node.visible_children = []
        node.row = None
        if node.parent and node in visible_nodes:
            node.row = len(node.parent.visible_children)
            node.parent.visible_children.append(node)


def describe_shaping(selected: Property) -> str:
    """Return the picked rows, aggregate, mask and `on_error` of a selection, if it has any."""
    path = try_parse_path(selected.path) or ()
    words = [f"{name}{selector}" for name, _, selector in path if selector]
    if selected.aggregate:
        words.append(selected.aggregate)
    words += [f"where {name} = {value}" for name, value in selected.where.items()]
    if selected.mask:
        words.append(f"masked ({selected.mask})")
    if selected.on_error != "reject":
        words.append(f"{selected.on_error} on error")
    return " ".join(words)
