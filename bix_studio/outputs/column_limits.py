"""Finds the values that a typed output column would truncate, round or refuse."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC

import numpy as np
import pyarrow.compute as pc

from bix_studio.outputs.json_limits import find_lossy_json
from bix_studio.plan.sql.dialects import ColumnConstraints
from bix_studio.plan.tables import Column
from bix_studio.rules.value_types import DataType
from bix_studio.transform.arrow_strings import get_offsets, match_regex, to_mask
from bix_studio.transform.batch import Mask, StringArray
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.type_conversion import convert_column

type _CheckResults = Iterator[tuple[Mask, str]]  # The rows that fail each check, and the reason.


def find_limit_violations(
    column: Column, values: StringArray, constraints: ColumnConstraints, output_description: str
) -> Iterator[ConstraintViolation]:
    """Yield the `values` that violate `constraints`, with `output_description` in each reason."""
    for row_mask, reason in _run_checks(column, values, constraints):
        if row_mask.any():
            message = f"{reason}, which {output_description} cannot hold"
            yield ConstraintViolation(column, row_mask, message)


def _run_checks(
    column: Column, values: StringArray, constraints: ColumnConstraints
) -> _CheckResults:
    value_type = column.data_type.type
    if not constraints.nullable and values.null_count:
        yield to_mask(values.is_null()), "null"
    if constraints.padding and column.role in ("key", "subscript", "value"):
        yield _check_padding(values, constraints)
    if constraints.text_pattern:
        pattern, reason = constraints.text_pattern
        yield to_mask(values.is_valid()) & ~match_regex(values, f"^(?:{pattern})$"), reason
    if constraints.json_number_type:
        yield from find_lossy_json(values, constraints.json_number_type)
    if value_type == "boolean" and constraints.type != "text":  # It is stored as 0 or 1.
        return
    zero_count = -(constraints.scale or 0)
    if zero_count > 0:  # NUMERIC(5, -2) rounds to hundreds.
        integers = convert_column(values, DataType("integer"), UTC)[0]
        row_mask = match_regex(integers, rf"[1-9]\d{{0,{zero_count - 1}}}$")
        yield row_mask, f"not a multiple of {10**zero_count}"
        precision = constraints.precision and constraints.precision + zero_count
        constraints = replace(constraints, precision=precision, scale=0)
    if constraints.max_bytes:
        is_too_long = pc.greater(pc.binary_length(values), constraints.max_bytes)
        yield to_mask(is_too_long), f"longer than {constraints.max_bytes} bytes"
    if (
        constraints.type == "decimal"
        and constraints.scale is not None
        and constraints.precision
        and value_type in ("integer", "decimal")
    ):
        yield from _check_decimal_digits(column, values, constraints.precision, constraints.scale)
    elif (
        constraints.length
        or constraints.precision
        or value_type not in (constraints.type, "boolean")
    ):
        scale = constraints.scale if constraints.type == "decimal" else None
        data_type = DataType(constraints.type, constraints.length, constraints.precision, scale)
        values, errors = convert_column(values, data_type, UTC)
        for reason in set(errors.values()):
            row_indices = [row_index for row_index in errors if errors[row_index] == reason]
            yield np.isin(np.arange(len(values)), row_indices), reason
    if constraints.type in ("datetime", "time") and constraints.scale is not None:
        prefix = "2000-01-01T00:00:00." if constraints.type == "datetime" else "00:00:00."
        row_mask = _find_excess_fraction(values, constraints.scale, prefix_length=len(prefix))
        yield row_mask, f"more than {constraints.scale} digits of a second"
    if not constraints.has_seconds:
        yield match_regex(values, r":\d\d:([1-5]\d|0[1-9])"), "not a whole minute"
    if constraints.value_range:
        yield from _check_integer_range(values, *constraints.value_range)


def _check_padding(values: StringArray, constraints: ColumnConstraints) -> tuple[Mask, str]:
    """Find the values that a CHAR(n) column would return with other trailing spaces."""
    if constraints.padding == "trimmed":
        return to_mask(pc.ends_with(values, " ")), "text with a trailing space"
    length = constraints.length or 1
    is_short = to_mask(pc.less(pc.utf8_length(values), length))
    return is_short, f"shorter than CHAR({length})"


def _check_decimal_digits(
    column: Column, values: StringArray, precision: int, scale: int
) -> _CheckResults:
    """Count digits by regular expression, which is faster than converting and padding."""
    source_scale = column.data_type.scale
    if column.role != "value" or source_scale is None or source_scale > scale:
        row_mask = _find_excess_fraction(values, scale, prefix_length=len("0."))
        yield row_mask, f"more than {scale} decimal places"
    integer_digits = precision - scale
    pattern = rf"^-?[1-9]\d{{{integer_digits}}}"
    row_mask = _match_long_values(values, pattern, min_bytes=integer_digits + 1)
    yield row_mask, f"more than {integer_digits} digits before the point"


def _check_integer_range(values: StringArray, minimum: int, maximum: int) -> _CheckResults:
    """Parse only the values that their number of digits and sign do not prove to be in range."""
    digit_count = len(str(maximum))
    pattern = rf"\d{{{digit_count}}}"
    if minimum > 0:
        row_mask = to_mask(values.is_valid()).copy()
    elif minimum == 0:
        row_mask = _match_long_values(values, f"{pattern}|-", min_bytes=0)
    else:
        row_mask = _match_long_values(values, pattern, min_bytes=digit_count)
    for row_index in np.flatnonzero(row_mask):
        row_mask[row_index] = not minimum <= int(values[row_index].as_py()) <= maximum
    yield row_mask, f"outside {minimum} to {maximum}"


def _find_excess_fraction(values: StringArray, scale: int, prefix_length: int) -> Mask:
    """Return a mask of the values with a nonzero digit after `scale` decimal places."""
    pattern = rf"\.\d{{{scale}}}\d*[1-9]"
    return _match_long_values(values, pattern, min_bytes=prefix_length + scale + 1)


def _match_long_values(values: StringArray, pattern: str, min_bytes: int) -> Mask:
    """Match `pattern`, skipping the search if no value has the `min_bytes` that a match needs."""
    if len(values) and np.diff(get_offsets(values)).max() >= min_bytes:
        return match_regex(values, pattern)
    return np.zeros(len(values), bool)
