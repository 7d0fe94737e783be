"""Adds the columns of each row's matching lookup row to a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.plan.lookups import PlannedLookup
from bix_studio.rules.model import ValueType
from bix_studio.rules.property_path import PathSegment, get_table_path, starts_with
from bix_studio.rules.value_types import NUMERIC_TYPES, DataType
from bix_studio.transform.arrow_strings import to_mask
from bix_studio.transform.batch import CaseBatch, StringArray, ValueIssue
from bix_studio.transform.flatten import join_key_parts
from bix_studio.transform.type_conversion import convert_column


class AmbiguousLookupIssue(ValueIssue):
    """A value matches several lookup rows. This fails the run, and not only its case."""


class LookupRows(NamedTuple):
    """Rows of a lookup table: the normalized join columns, and the requested columns."""

    keys: list[StringArray]
    columns: list[StringArray]


class LookupTable(Protocol):
    """A table or file to look rows up in. It is pickled to the workers."""

    @property
    def key_types(self) -> Sequence[ValueType]:
        """The type of each join column."""

    def read_rows(self, keys: list[StringArray]) -> LookupRows:
        """Return at least every row whose join columns equal a row of `keys`."""


def normalize_keys(values: StringArray, value_type: ValueType) -> StringArray:
    """Return text that is equal for equal numbers, and null for a value that is not one."""
    if value_type not in NUMERIC_TYPES:
        return values
    if value_type == "integer":
        return convert_column(values, DataType("integer"), UTC)[0]
    numbers, _ = convert_column(values, DataType("decimal"), UTC)
    return pc.replace_substring_regex(numbers, r"\.0*$|(\.\d*[1-9])0+$", r"\1")


@dataclass(frozen=True)
class LookupJoin:
    """One lookup of a rule, with the table that it reads."""

    plan: PlannedLookup
    table: LookupTable

    def add_columns(self, batch: CaseBatch) -> None:
        """Add the lookup's columns to `batch`, with null where no row matches."""
        plan = self.plan
        table_path = get_table_path(plan.path)
        join_values = [batch.raw_values[path] for path in plan.join_paths]
        key_parts = list(map(normalize_keys, join_values, self.table.key_types, strict=True))
        keys = join_key_parts(key_parts)
        rows = self.table.read_rows(key_parts)
        lookup_keys = join_key_parts(rows.keys)
        indices = pc.index_in(keys, value_set=lookup_keys, skip_nulls=True)
        for name, values in zip(plan.column_names, rows.columns, strict=True):
            batch.raw_values[(*plan.path, PathSegment(name))] = values.take(indices)
        # A join value that could not be read makes the whole page unknown.
        batch.issues += [
            issue._replace(path=plan.path)
            for issue in batch.issues
            if not starts_with(plan.path, issue.path)
            and any(starts_with(path, issue.path) for path in plan.join_paths)
        ]
        counts = pc.value_counts(lookup_keys.drop_null())
        repeated_keys = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        source_name = plan.settings.table or plan.settings.file
        reason = f"matches several rows of {source_name} by {', '.join(plan.settings.on)}"
        is_ambiguous: pa.BooleanArray = pc.is_in(keys, value_set=repeated_keys)
        batch.issues += [
            AmbiguousLookupIssue(plan.path, table_path, row, keys[row].as_py(), reason)
            for row in np.flatnonzero(to_mask(is_ambiguous)).tolist()
        ]
