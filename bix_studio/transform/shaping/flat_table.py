"""Joins a chain of linked tables into one flat table."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bix_studio.plan.tables import Table
from bix_studio.rules.property_path import CASE_PATH
from bix_studio.transform.batch import StringArray
from bix_studio.transform.flatten import TableBatch
from bix_studio.transform.shaping.rows import NO_ROW, take_rows


def join_flat_table(table: Table, linked_batches: Sequence[TableBatch]) -> TableBatch:
    """Left-join `linked_batches`, each of which is the child of the one before it."""
    # For each linked table, the index of its row in each flat row.
    row_indices = {CASE_PATH: np.arange(len(linked_batches[0]))}
    for parent, child in pairwise(linked_batches):
        parent_rows = row_indices[parent.table.path]
        first_rows = np.searchsorted(child.parent_indices, parent_rows, "left")
        row_counts = np.searchsorted(child.parent_indices, parent_rows, "right") - first_rows
        repeats = np.maximum(row_counts, 1)
        row_indices = {path: np.repeat(rows, repeats) for path, rows in row_indices.items()}
        offsets = np.repeat(first_rows - (np.cumsum(repeats) - repeats), repeats)
        has_row = np.repeat(row_counts > 0, repeats)
        row_indices[child.table.path] = np.where(has_row, offsets + np.arange(len(offsets)), NO_ROW)
    linked_values = {
        (rows.table.path, column.name): values
        for rows in linked_batches
        for column, values in zip(rows.table.columns, rows.columns, strict=True)
    }
    columns: list[StringArray | str] = []
    for column in table.columns:
        assert column.origin is not None
        values = linked_values[column.origin]
        if not isinstance(values, str):
            values = take_rows(values, row_indices[column.origin.table_path])
        columns.append(values)
    return TableBatch(table, columns, row_indices[CASE_PATH], row_indices[CASE_PATH])
