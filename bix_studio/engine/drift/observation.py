"""The property statistics that each batch contributes to drift detection."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bix_studio.rules.property_path import PropertyPath
from bix_studio.transform.decoding.path_usage import PathUsage
from bix_studio.transform.flatten import TableBatch

MAX_TRACKED_PATHS = 20_000  # Bounds memory for a page whose member names are data.


@dataclass
class SchemaObservation:
    """What some batches contained.

    Attributes:
        member_counts: The occurrences of each member of the decoded pages, selected or not.
        row_counts: For each selected property and list, the written rows that could contain it.
        value_counts: How many of those rows have a value for it or, for a list, a child row.
    """

    member_counts: Counter[PropertyPath] = field(default_factory=Counter)
    row_counts: Counter[PropertyPath] = field(default_factory=Counter)
    value_counts: Counter[PropertyPath] = field(default_factory=Counter)

    def merge(self, other: SchemaObservation) -> None:
        """Add the counts of `other`."""
        self.row_counts.update(other.row_counts)
        self.value_counts.update(other.value_counts)
        for path, count in other.member_counts.items():
            if len(self.member_counts) < MAX_TRACKED_PATHS or path in self.member_counts:
                self.member_counts[path] += count


def observe_batch(path_usage: PathUsage, tables: Sequence[TableBatch]) -> SchemaObservation:
    """Return the statistics of one batch, given the rows that it writes."""
    observation = SchemaObservation(path_usage.selected_counts.copy())
    observation.member_counts.update(path_usage.unselected_counts)
    table_lengths = {rows.table.path: len(rows) for rows in tables}
    for rows in tables:
        for column, values in rows.get_columns_by_role("value"):
            if column.selection and column.selection.aggregate != "count":
                observation.row_counts[column.source_path] = len(values)
                observation.value_counts[column.source_path] = len(values) - values.null_count
        if (parent_path := rows.table.parent_path) is not None:
            parent_count = np.count_nonzero(np.diff(rows.parent_indices, prepend=-1))
            observation.row_counts[rows.table.path] = table_lengths[parent_path]
            observation.value_counts[rows.table.path] = int(parent_count)
    return observation
