"""Three-valued evaluation of a filter on a batch.

This is the only evaluator: predicates pushed down to a source only reduce how much is read.
"""

from datetime import tzinfo
from decimal import Decimal
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bix_studio.plan.filters import ID_PATTERN, FilterExpression, Interval, Predicate
from bix_studio.rules.logic import And, LeafNode
from bix_studio.rules.property_path import PropertyPath, get_table_path
from bix_studio.rules.value_types import NUMERIC_TYPES, DataType
from bix_studio.transform.arrow_strings import (
    match_regex,
    to_mask,
    to_string_array,
    to_string_scalar,
)
from bix_studio.transform.arrow_timestamps import strip_utc_suffix
from bix_studio.transform.batch import CaseBatch, Mask, StringArray, ValueIssue
from bix_studio.transform.type_conversion import convert_column

type _Signs = NDArray[np.int64]  # per row: -1, 0 or 1 for less than, equal to or greater than

_SUBSTRING_KERNELS = {
    "starts": pc.starts_with,
    "ends": pc.ends_with,
    "contains": pc.match_substring,
}


class FilterResult(NamedTuple):
    """Masks over the cases. A match that is `possible` but not `certain` depends on `issues`."""

    certain: Mask
    possible: Mask
    issues: list[ValueIssue]


def evaluate_filter(expression: FilterExpression, batch: CaseBatch, zone: tzinfo) -> FilterResult:
    """Evaluate `expression` for each case. `zone` is the time zone of datetimes that have none."""
    if isinstance(expression, LeafNode):
        return _evaluate_predicate(expression.value, batch, zone, negated=expression.negated)
    is_conjunction = isinstance(expression, And)
    combine = np.logical_and if is_conjunction else np.logical_or
    identity = np.full(batch.case_count, is_conjunction)
    results = [evaluate_filter(operand, batch, zone) for operand in expression.operands]
    return FilterResult(
        certain=reduce(combine, (result.certain for result in results), identity),
        possible=reduce(combine, (result.possible for result in results), identity),
        issues=[issue for result in results for issue in result.issues],
    )


def _evaluate_predicate(
    predicate: Predicate, batch: CaseBatch, zone: tzinfo, *, negated: bool
) -> FilterResult:
    """As in SQL, a comparison with null is neither true nor false, so NOT does not match it."""
    table_path = get_table_path(predicate.path)
    raw_values = batch.get_filter_values(predicate.path)
    issues = _find_issues_at(predicate.path, batch)
    values = raw_values
    if predicate.id_prefix is not None:
        values = _extract_id_numbers(raw_values, predicate.id_prefix)
    values, conversion_errors = convert_column(values, DataType(predicate.type), zone)

    is_invalid = np.zeros(len(values), bool)
    is_invalid[[issue.row for issue in issues if issue.table_path == table_path]] = True
    if predicate.match == "null":
        is_known = ~is_invalid
        matches = ~to_mask(values.is_valid())
        matches[list(conversion_errors)] = False  # A value that fails conversion is not null.
    else:
        issues += [
            ValueIssue(predicate.path, table_path, row, raw_values[row].as_py(), reason)
            for row, reason in conversion_errors.items()
        ]
        is_invalid[list(conversion_errors)] = True
        # An ID with another prefix has no number, but it is known not to match.
        nullable_values = values if predicate.id_prefix is None else raw_values
        is_known = to_mask(nullable_values.is_valid()) & ~is_invalid
        matches = _match_values(predicate, values)
    matches = (matches ^ predicate.inverted) & is_known

    is_uncertain = np.zeros(batch.case_count, bool)
    is_uncertain[[batch.get_case_index(issue) for issue in issues]] = True
    if table_path:  # A case matches if any of its rows does, and that result is never null.
        matching_cases = batch.levels[table_path].case_indices[matches]
        matches = np.bincount(matching_cases, minlength=batch.case_count) > 0
        is_uncertain &= ~matches
        is_known = ~is_uncertain
    certain = is_known & ~matches if negated else matches
    return FilterResult(certain, certain | is_uncertain, issues)


def _find_issues_at(path: PropertyPath, batch: CaseBatch) -> list[ValueIssue]:
    """Return the issues at or above `path`. Those of documents do not affect a source column."""
    reads_column = path in batch.column_values
    return [
        issue
        for issue in batch.issues
        if issue.path == path[: len(issue.path)] and (issue.in_column or not reads_column)
    ]


def _extract_id_numbers(ids: StringArray, prefix: str) -> StringArray:
    """Return the trailing number of each ID; null if `prefix` is set and the ID has another."""
    parts = pc.extract_regex(ids, ID_PATTERN)
    numbers = pc.struct_field(parts, "number")
    if not prefix:
        return numbers
    has_prefix = pc.equal(pc.struct_field(parts, "prefix"), to_string_scalar(prefix))
    return pc.if_else(has_prefix, numbers, to_string_scalar(None))


def _match_values(predicate: Predicate, values: StringArray) -> Mask:
    """Return the mask of the normalized `values` that match any interval of `predicate`."""
    keys = _to_comparison_keys(predicate, values)
    points = [interval.point for interval in predicate.intervals if interval.point is not None]
    if predicate.match != "within":
        kernel = _SUBSTRING_KERNELS[predicate.match]
        masks = [to_mask(kernel(keys, _to_comparison_key(predicate, point))) for point in points]
    elif len(points) == len(predicate.intervals) and predicate.type not in NUMERIC_TYPES:
        point_keys = _to_comparison_keys(predicate, to_string_array(points))
        masks = [to_mask(pc.is_in(keys, point_keys))]
    else:
        masks = [_match_interval(predicate, keys, interval) for interval in predicate.intervals]
    return reduce(np.logical_or, masks, np.zeros(len(keys), bool))


def _to_comparison_keys(predicate: Predicate, values: StringArray) -> StringArray:
    if predicate.type == "datetime":
        return strip_utc_suffix(values)
    return pc.utf8_lower(values) if predicate.ignore_case else values


def _to_comparison_key(predicate: Predicate, text: str) -> str:
    """Uses Arrow for one value too, because Python lower-cases some letters differently."""
    return str(_to_comparison_keys(predicate, to_string_array([text]))[0].as_py())


def _match_interval(predicate: Predicate, keys: StringArray, interval: Interval) -> Mask:
    matches = to_mask(keys.is_valid())
    if interval.low is not None:
        signs = _compare_with_bound(predicate, keys, interval.low)
        matches = matches & (signs >= 0 if interval.includes_low else signs > 0)
    if interval.high is not None:
        signs = _compare_with_bound(predicate, keys, interval.high)
        matches = matches & (signs <= 0 if interval.includes_high else signs < 0)
    return matches


def _compare_with_bound(predicate: Predicate, keys: StringArray, bound: str) -> _Signs:
    if predicate.type in NUMERIC_TYPES:
        return _compare_numbers(keys, bound)
    bound_key = to_string_scalar(_to_comparison_key(predicate, bound))
    is_greater = to_mask(pc.greater(keys, bound_key))
    is_less = to_mask(pc.less(keys, bound_key))
    return np.where(is_less, -1, is_greater)


def _compare_numbers(values: StringArray, bound: str) -> _Signs:
    """Compare as floats, which preserves order; then compare ties exactly, as `Decimal`."""
    fits_float = match_regex(values, r"^-?\d{1,300}(\.\d+)?$")
    float_texts = pc.if_else(pa.array(fits_float), values, to_string_scalar("0"))
    floats = float_texts.cast(pa.float64()).to_numpy()
    signs: _Signs = (floats > float(bound)).astype(int) - (floats < float(bound))
    exact_rows = np.flatnonzero(to_mask(values.is_valid()) & ((signs == 0) | ~fits_float))
    texts = values.take(exact_rows).to_pylist()
    signs_by_text = {text: int(Decimal(text).compare(Decimal(bound))) for text in set(texts)}
    signs[exact_rows] = [signs_by_text[text] for text in texts]
    return signs
