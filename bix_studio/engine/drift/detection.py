"""Compares a run's statistics with those of earlier runs."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from bix_studio.engine.drift.observation import MAX_TRACKED_PATHS, SchemaObservation
from bix_studio.rules.property_path import (
    PathSegment,
    PropertyPath,
    format_path,
    get_segment_names,
    starts_with,
)
from bix_studio.state.baselines import PropertyHistory, SchemaBaseline
from bix_studio.state.runs import SchemaChanges

MAX_REPORTED_PATHS = 100
# A property that every earlier row had is missing after this many consecutive rows without it.
MIN_ROWS_FOR_REQUIRED = 5
# An optional property is missing if its absence has a lower probability than this. A delta's cases
# are no random sample, since new cases lack some properties, so it needs more evidence.
MAX_ABSENCE_PROBABILITY = 1e-3
MAX_DELTA_ABSENCE_PROBABILITY = 1e-6
MIN_DELTA_ROWS_FOR_OPTIONAL = 50
# A property is taken as renamed if a new one has as many values as it lost, within this fraction.
RENAME_TOLERANCE = 0.2
MIN_RENAMED_OPTIONAL_VALUES = 10

MIN_VOLUME_HISTORY = 5  # Runs.
VOLUME_FACTOR = 3
MIN_VOLUME_DIFFERENCE = 20  # Cases.


def detect_schema_changes(
    baseline: SchemaBaseline,
    observation: SchemaObservation,
    listed_paths: Collection[PropertyPath],
    *,
    is_delta: bool,
) -> tuple[SchemaChanges, SchemaBaseline]:
    """Return the changes since `baseline`, and the baseline for the next run.

    `listed_paths` are those that the rule file names, which are never reported as new.
    """
    added_paths = _find_added_paths(baseline, observation, listed_paths)
    histories = {}
    missing_paths = []
    for path, row_count in observation.row_counts.items():
        history = baseline.properties.get(format_path(path), PropertyHistory())
        value_count = observation.value_counts[path]
        sibling_counts = [
            observation.member_counts[added] for added in added_paths if could_rename(path, added)
        ]
        history, is_missing = _update_history(
            history, row_count, value_count, sibling_counts, is_delta=is_delta
        )
        histories[format_path(path)] = history
        if is_missing:
            missing_paths.append(path)
    parent_paths = {path[:depth] for path in observation.row_counts for depth in range(len(path))}
    missing_leaves = (
        path
        for path in observation.row_counts
        if path not in parent_paths and any(starts_with(path, missing) for missing in missing_paths)
    )
    changes = SchemaChanges(_format_paths(added_paths), _format_paths(missing_leaves))
    seen_members = [*baseline.members, *map(format_member_key, observation.member_counts)]
    seen_pages = [
        *baseline.pages,
        *(format_member_key(path[:-1]) for path in observation.member_counts),
    ]
    return changes, SchemaBaseline(
        members=list(islice(dict.fromkeys(seen_members), MAX_TRACKED_PATHS)),
        pages=list(dict.fromkeys(seen_pages)),
        properties=histories if observation.row_counts else baseline.properties,
    )


def could_rename(old_path: PropertyPath, new_path: PropertyPath) -> bool:
    """Return whether `new_path` is a sibling of `old_path`, or of a page or list above it."""
    parent_names = get_segment_names(new_path[:-1])
    return get_segment_names(old_path[:-1])[: len(parent_names)] == parent_names


def describe_unusual_volume(case_count: int, earlier_counts: Sequence[int]) -> str | None:
    """Return a warning if `case_count` is far outside the range of `earlier_counts`."""
    if len(earlier_counts) < MIN_VOLUME_HISTORY:
        return None
    low = min(earlier_counts)
    high = max(earlier_counts)
    is_low = case_count <= min(low / VOLUME_FACTOR, low - MIN_VOLUME_DIFFERENCE)
    is_high = case_count >= max(high * VOLUME_FACTOR, high + MIN_VOLUME_DIFFERENCE)
    if not is_low and not is_high:
        return None
    return (
        f"Unusual volume: {case_count:,} cases,"
        f" where the last {len(earlier_counts)} runs had {low:,} to {high:,}."
    )


def _find_added_paths(
    baseline: SchemaBaseline, observation: SchemaObservation, listed_paths: Collection[PropertyPath]
) -> list[PropertyPath]:
    """Return the unknown members of the pages whose members an earlier run has listed."""
    if len(baseline.members) >= MAX_TRACKED_PATHS:  # It is incomplete.
        return []
    known_members = set(baseline.members)
    known_members.update(
        format_member_key(path[: depth + 1]) for path in listed_paths for depth in range(len(path))
    )
    known_pages = set(baseline.pages)
    added_paths = (
        path
        for path in observation.member_counts
        if format_member_key(path) not in known_members
        and format_member_key(path[:-1]) in known_pages
    )
    return list(islice(added_paths, MAX_REPORTED_PATHS))


def _update_history(
    history: PropertyHistory,
    row_count: int,
    value_count: int,
    sibling_counts: Sequence[int],
    *,
    is_delta: bool,
) -> tuple[PropertyHistory, bool]:
    """Return a property's next history, and whether it went missing in this run.

    The history restarts when it does, so that a change is reported once.
    """
    if history.value_count and row_count:
        absent_count = 0 if value_count else history.absent_count + row_count
        if _is_absence_significant(history, absent_count, is_delta=is_delta) or any(
            _matches_lost_values(history, row_count, value_count, count) for count in sibling_counts
        ):
            return PropertyHistory(row_count, value_count), True
        if absent_count:
            return PropertyHistory(history.row_count, history.value_count, absent_count), False
    if not row_count:
        return history, False
    total_row_count = history.row_count + history.absent_count + row_count
    return PropertyHistory(total_row_count, history.value_count + value_count), False


def _is_absence_significant(history: PropertyHistory, absent_count: int, *, is_delta: bool) -> bool:
    if history.is_required:
        return absent_count >= min(MIN_ROWS_FOR_REQUIRED, history.row_count)
    probability = (1 - history.value_rate) ** absent_count
    if is_delta:
        is_large = absent_count >= MIN_DELTA_ROWS_FOR_OPTIONAL
        return is_large and probability < MAX_DELTA_ABSENCE_PROBABILITY
    return probability < MAX_ABSENCE_PROBABILITY


def _matches_lost_values(
    history: PropertyHistory, row_count: int, value_count: int, new_count: int
) -> bool:
    """Return whether a new property's `new_count` values account for those that were lost."""
    lost_count = history.value_rate * row_count - value_count
    if lost_count < (1 if history.is_required else MIN_RENAMED_OPTIONAL_VALUES):
        return False
    if not value_count:  # `new_count` also includes the cases that the filter excluded.
        return new_count >= (1 - RENAME_TOLERANCE) * lost_count
    return abs(new_count - lost_count) <= RENAME_TOLERANCE * new_count


def format_member_key(path: PropertyPath) -> str:
    """Return `path` without modes, which only a selected path has."""
    return format_path(tuple(PathSegment(segment.name) for segment in path))


def _format_paths(paths: Iterable[PropertyPath]) -> tuple[str, ...]:
    return tuple(sorted(map(format_path, paths))[:MAX_REPORTED_PATHS])
