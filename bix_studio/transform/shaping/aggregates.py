"""Aggregates of the normalized values of a list, with one result for each parent row."""

from decimal import Context, Decimal
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS
from bix_studio.rules.model import Property, ValueType
from bix_studio.rules.value_types import MAX_DIGITS, NUMERIC_TYPES
from bix_studio.transform.arrow_strings import (
    STRING_TYPE,
    match_regex,
    to_mask,
    to_string_array,
    to_string_scalar,
)
from bix_studio.transform.arrow_timestamps import strip_utc_suffix
from bix_studio.transform.batch import Indices, StringArray
from bix_studio.transform.shaping.rows import NO_ROW, find_first_rows, take_rows

_SUM_PRECISION = 76  # That of Arrow's decimal256.
_SUMMABLE_PATTERN = r"^-?\d{1,36}(\.\d{1,30})?$"  # No sum of these exceeds _SUM_PRECISION.
_EXACT_CONTEXT = Context(prec=30 * MAX_DIGITS)


def count_rows(parent_indices: Indices, parent_count: int) -> StringArray:
    """Return the number of rows of each parent."""
    return pa.array(np.bincount(parent_indices, minlength=parent_count)).cast(STRING_TYPE)


def get_scales(numbers: StringArray) -> Indices:
    """Return the number of characters after the decimal point of each number; 0 for null."""
    numbers = numbers.fill_null("")
    positions = pc.find_substring(numbers, ".").to_numpy()
    lengths = pc.binary_length(numbers).to_numpy()
    return np.where(positions < 0, 0, lengths - positions - 1).astype(np.int64)


def aggregate_values(
    selected: Property,
    values: StringArray,
    value_type: ValueType,
    parent_indices: Indices,
    parent_count: int,
) -> StringArray:
    """Return the join, sum, minimum or maximum of each parent's values, ignoring null ones."""
    parent_indices = parent_indices[to_mask(values.is_valid())]
    values = values.drop_null()
    if not len(values):
        return pa.nulls(parent_count, STRING_TYPE)
    if selected.aggregate == "join":
        lists = _group_by_parent(values, parent_indices, parent_count)
        return pc.binary_join(lists, to_string_scalar(selected.separator))
    if selected.aggregate == "sum":
        return _sum_values(values, parent_indices, parent_count)
    ranks = _rank_values(values, value_type)
    if value_type == "text":  # The default type. Of "9" and "10", the maximum is "10".
        text_parents = parent_indices[~match_regex(values, _SUMMABLE_PATTERN)]
        is_numeric = ~np.isin(parent_indices, text_parents)
        if is_numeric.any():
            ranks[is_numeric] = _rank_values(values.filter(is_numeric), "decimal")
    order = np.argsort(ranks if selected.aggregate == "min" else -ranks, kind="stable")
    return take_rows(values, find_first_rows(order, parent_indices, parent_count))


def _group_by_parent(values: StringArray, parent_indices: Indices, parent_count: int) -> pa.Array:
    """Return a list of values for each parent; null for one that has none."""
    offsets = np.searchsorted(parent_indices, np.arange(parent_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(np.diff(offsets) == 0))


def _sum_values(values: StringArray, parent_indices: Indices, parent_count: int) -> StringArray:
    """Add exactly. A sum has the largest scale among its own terms, whatever the batch holds."""
    scales = np.full(parent_count, -1)
    np.maximum.at(scales, parent_indices, get_scales(values))
    long_parents = np.unique(parent_indices[~match_regex(values, _SUMMABLE_PATTERN)])
    scales[long_parents] = -1
    long_terms = _group_by_parent(values, parent_indices, parent_count).take(long_parents)
    sums = [to_string_array(list(map(_sum_long_numbers, long_terms.to_pylist())))]
    parents = [long_parents]
    for scale in np.unique(scales[scales >= 0]).tolist():
        row_mask = scales[parent_indices] == scale
        terms = values.filter(row_mask).cast(pa.decimal256(_SUM_PRECISION, scale))
        table = pa.table({"parent": parent_indices[row_mask], "term": terms})
        groups = table.group_by("parent", use_threads=False).aggregate([("term", "sum")])
        sums.append(groups["term_sum"].combine_chunks().cast(STRING_TYPE))
        parents.append(groups["parent"].to_numpy())
    positions = np.full(parent_count, NO_ROW)
    positions[np.concatenate(parents)] = np.arange(sum(map(len, parents)))
    return take_rows(pa.concat_arrays(sums), positions)


def _sum_long_numbers(terms: list[str]) -> str:
    return f"{reduce(_EXACT_CONTEXT.add, map(Decimal, terms), Decimal(0)):f}"


def _rank_values(values: StringArray, value_type: ValueType) -> Indices:
    """Return integers that are ordered as `values` are, and equal for equal values."""
    if value_type == "datetime":
        values = strip_utc_suffix(values)
    elif value_type in NUMERIC_TYPES:
        if match_regex(values, rf"^[-.\d]{{1,{DOUBLE_EXACT_DIGITS}}}$").all():
            return np.unique(values.cast(pa.float64()).to_numpy(), return_inverse=True)[1]
        numbers = np.array(list(map(Decimal, values.to_pylist())), object)
        return np.unique(numbers, return_inverse=True)[1]
    ranks: Indices = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int64)
    return ranks
