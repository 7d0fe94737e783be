"""The lookups that a read needs, and the paths that remain for the source itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from bix_studio.plan.selections import parse_member_path
from bix_studio.rules.model import Lookup, SourceSettings
from bix_studio.rules.property_path import PropertyPath, get_source_path, parse_path, starts_with


@dataclass(frozen=True)
class PlannedLookup:
    """A lookup, with the columns that are read from it."""

    settings: Lookup
    path: PropertyPath
    join_paths: tuple[PropertyPath, ...]  # One for each column in `settings.on`.
    column_names: tuple[str, ...]


def plan_lookups(
    source: SourceSettings, paths: Iterable[PropertyPath]
) -> tuple[list[PlannedLookup], list[PropertyPath]]:
    """Return the lookups that `paths` go through, outer ones first, and the paths to read."""
    remaining_paths = dict.fromkeys(map(get_source_path, paths))
    lookups_by_path = {parse_path(lookup.path): lookup for lookup in source.lookups}
    planned_lookups = []
    # An inner lookup's join properties may be columns of an outer one.
    for lookup_path in sorted(lookups_by_path, key=len, reverse=True):
        column_paths = [path for path in remaining_paths if starts_with(path, lookup_path)]
        if not column_paths:
            continue
        settings = lookups_by_path[lookup_path]
        join_paths = tuple(
            lookup_path[:-1] + parse_member_path(member) for member in settings.on.values()
        )
        for path in column_paths:
            del remaining_paths[path]
        remaining_paths |= dict.fromkeys(join_paths)
        column_names = tuple(path[-1].name for path in column_paths)
        planned_lookups.append(PlannedLookup(settings, lookup_path, join_paths, column_names))
    return planned_lookups[::-1], list(remaining_paths)
