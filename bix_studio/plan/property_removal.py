"""Removes selected properties without unmasking a value that is still written."""

from collections.abc import Callable
from typing import NamedTuple

from bix_studio.plan.selections import iter_copied_paths
from bix_studio.rules.edits import replace_properties
from bix_studio.rules.model import Property, Rule
from bix_studio.rules.property_path import format_path, make_root_path
from bix_studio.rules.shaping_edits import get_selection_source


class RemovalResult(NamedTuple):
    """The new rule, and the masked properties that it keeps since they are written regardless."""

    rule: Rule
    retained_properties: list[Property]


def remove_properties(rule: Rule, should_remove: Callable[[Property], bool]) -> RemovalResult:
    """Remove the selections that `should_remove` accepts, unless that would unmask a value."""
    remaining: list[Property] = []
    removed: list[Property] = []
    for selected in rule.definition.properties:
        (removed if should_remove(selected) else remaining).append(selected)
    retained = _find_required_masks(rule, [item for item in removed if item.mask], remaining)
    if retained:
        kept = {*remaining, *retained}
        remaining = [selected for selected in rule.definition.properties if selected in kept]
    return RemovalResult(replace_properties(rule, remaining), retained)


def _find_required_masks(
    rule: Rule, masked: list[Property], remaining: list[Property]
) -> list[Property]:
    """Return those of `masked` whose values Get All Properties, a key or a join would write."""
    if not masked:
        return []
    remaining_paths = {format_path(get_selection_source(item)).casefold() for item in remaining}
    written_paths = {format_path(make_root_path(name)).casefold() for name in rule.source.key_names}
    # Children first, so that one pass reaches the original of a copy of a copy.
    for paths in sorted(iter_copied_paths(rule.source), key=lambda paths: -len(paths[1])):
        original, copy = (format_path(path).casefold() for path in paths)
        if copy in remaining_paths or copy in written_paths:
            written_paths.add(original)
    return [
        selected
        for selected in masked
        if (path := format_path(get_selection_source(selected)).casefold()) in written_paths
        or (rule.definition.all_properties and path not in remaining_paths)
    ]
