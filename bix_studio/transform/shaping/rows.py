"""Derives batches and columns from some of the rows of a list: by a mask or by a subscript."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.rules.property_path import (
    PropertyPath,
    get_source_path,
    get_table_path,
    starts_with,
)
from bix_studio.transform.arrow_strings import to_mask
from bix_studio.transform.batch import CaseBatch, Indices, Mask, NestingLevel, StringArray

NO_ROW = -1


def take_rows(values: StringArray, indices: Indices) -> StringArray:
    """Return the value at each of `indices`, and null for NO_ROW."""
    return values.take(pa.array(indices, mask=indices == NO_ROW))


def find_first_rows(rows: Indices, parent_indices: Indices, parent_count: int) -> Indices:
    """Return for each parent the first of `rows` that belongs to it, or NO_ROW."""
    parents, first_positions = np.unique(parent_indices[rows], return_index=True)
    first_rows = np.full(parent_count, NO_ROW)
    first_rows[parents] = rows[first_positions]
    return first_rows


def get_parent_count(batch: CaseBatch, list_path: PropertyPath) -> int:
    """Return the number of rows of the table that encloses the list at `list_path`."""
    return len(batch.levels[get_table_path(list_path[:-1])].case_indices)


def view_rows_as_cases(batch: CaseBatch, list_path: PropertyPath) -> CaseBatch:
    """Return a batch whose cases are the rows at `list_path`, with paths relative to it."""
    depth = len(list_path)

    def strip_prefix(columns: dict[PropertyPath, StringArray]) -> dict[PropertyPath, StringArray]:
        return {
            path[depth:]: values for path, values in columns.items() if starts_with(path, list_path)
        }

    view = CaseBatch(
        len(batch.levels[list_path].case_indices),
        raw_values=strip_prefix(batch.raw_values),
        column_values=strip_prefix(batch.column_values),
        issues=[
            issue._replace(path=issue.path[depth:], table_path=issue.table_path[depth:])
            for issue in batch.issues
            if starts_with(issue.table_path, list_path)
        ],
    )
    for path in _list_nested_levels(batch, list_path):
        level = batch.levels[path]
        parent_level = view.levels[get_table_path(path[:-1])[depth:]]
        case_indices = parent_level.case_indices[level.parent_indices]
        view.levels[path[depth:]] = replace(level, case_indices=case_indices)
    return view


def filter_rows(batch: CaseBatch, list_path: PropertyPath, row_mask: Mask) -> CaseBatch:
    """Return `batch` without the rows at `list_path` outside `row_mask`, or their descendants."""
    if row_mask.all():
        return batch
    masks = {list_path: row_mask}
    for path in _list_nested_levels(batch, list_path):
        masks[path] = masks[get_table_path(path[:-1])][batch.levels[path].parent_indices]
    new_indices = {path: np.cumsum(mask) - 1 for path, mask in masks.items()}
    arrow_masks = {path: pa.array(mask) for path, mask in masks.items()}

    def filter_columns(columns: dict[PropertyPath, StringArray]) -> dict[PropertyPath, StringArray]:
        return columns | {
            path: values.filter(arrow_masks[get_table_path(path)])
            for path, values in columns.items()
            if starts_with(path, list_path)
        }

    issues = []
    for issue in batch.issues:
        if issue.table_path not in masks:
            issues.append(issue)
        elif masks[issue.table_path][issue.row]:
            issues.append(issue._replace(row=int(new_indices[issue.table_path][issue.row])))
    levels = dict(batch.levels)
    for path, mask in masks.items():
        level = levels[path]
        assert level.subscripts is not None
        parent_indices = level.parent_indices[mask]
        if path != list_path:
            parent_indices = new_indices[get_table_path(path[:-1])][parent_indices]
        subscripts = level.subscripts.filter(arrow_masks[path])
        levels[path] = NestingLevel(parent_indices, level.case_indices[mask], subscripts)
    return replace(
        batch,
        levels=levels,
        raw_values=filter_columns(batch.raw_values),
        column_values=filter_columns(batch.column_values),
        issues=issues,
    )


def add_picked_rows(batch: CaseBatch, paths: Iterable[PropertyPath]) -> None:
    """Add the values, levels and issues of those `paths` that pick a row, such as `.a(1).b`."""
    picked_paths = [path for path in paths if path != get_source_path(path)]
    if not picked_paths:
        return
    # Rows that were picked before a row filter was applied are picked again.
    batch.issues = [issue for issue in batch.issues if issue.path == get_source_path(issue.path)]
    page_paths = {
        path[: depth + 1]
        for path in picked_paths
        for depth, segment in enumerate(path)
        if segment.selector
    }
    source_paths = set(map(get_source_path, picked_paths))
    for page_path in sorted(page_paths, key=len):
        _add_picked_row(batch, page_path, source_paths)


def _add_picked_row(
    batch: CaseBatch, page_path: PropertyPath, source_paths: Collection[PropertyPath]
) -> None:
    """Copy one row of each parent's list to `page_path`, whose last segment names that row."""
    list_path = page_path[:-1] + get_source_path(page_path[-1:])
    parent_path = get_table_path(page_path)
    parent_count = get_parent_count(batch, list_path)
    level = batch.levels[list_path]
    rows = np.flatnonzero(to_mask(pc.equal(level.subscripts, page_path[-1].selector[1:-1])))
    row_mask = np.zeros(len(level.parent_indices), bool)
    first_rows = find_first_rows(rows, level.parent_indices, parent_count)
    row_mask[first_rows[first_rows != NO_ROW]] = True

    raw_values = {
        path: values
        for path, values in batch.raw_values.items()
        if starts_with(path, list_path) and get_source_path(path) in source_paths
    }
    picked = filter_rows(
        replace(batch, raw_values=raw_values, column_values={}), list_path, row_mask
    )
    parent_indices = picked.levels[list_path].parent_indices
    row_by_parent = np.full(parent_count, NO_ROW)
    row_by_parent[parent_indices] = np.arange(len(parent_indices))

    def move_path(path: PropertyPath) -> PropertyPath:
        return page_path + path[len(list_path) :]

    for path, values in picked.raw_values.items():
        is_in_row = get_table_path(path) == list_path
        batch.raw_values[move_path(path)] = (
            take_rows(values, row_by_parent) if is_in_row else values
        )
    for path in _list_nested_levels(picked, list_path):
        nested = picked.levels[path]
        if get_table_path(path[:-1]) == list_path:
            nested = replace(nested, parent_indices=parent_indices[nested.parent_indices])
        batch.levels[move_path(path)] = nested
    for issue in [issue for issue in picked.issues if starts_with(issue.path, list_path)]:
        if issue.table_path == list_path:
            issue = issue._replace(table_path=parent_path, row=int(parent_indices[issue.row]))
        elif starts_with(issue.table_path, list_path):
            issue = issue._replace(table_path=move_path(issue.table_path))
        batch.issues.append(issue._replace(path=move_path(issue.path)))


def _list_nested_levels(batch: CaseBatch, list_path: PropertyPath) -> list[PropertyPath]:
    """Return the paths of the lists and groups below `list_path`, parents first."""
    paths = (path for path in batch.levels if path != list_path and starts_with(path, list_path))
    return sorted(paths, key=len)
