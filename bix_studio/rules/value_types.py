"""Validation and normalization of one value for each type.

Values stay text from source to output, so no digit passes through a float. This module defines
the types; `transform.type_conversion` adds equivalent vectorized paths for common formats.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, time, tzinfo
from decimal import Decimal

from bix_studio.errors import ConversionError
from bix_studio.rules.model import ValueType
from bix_studio.rules.timestamps import (
    TIME_PATTERN,
    TIMESTAMP_PATTERN,
    format_timestamp,
    normalize_fraction,
    parse_timestamp,
)

MAX_DIGITS = 1000
NUMERIC_TYPES: tuple[ValueType, ...] = ("integer", "decimal", "double")
TEXT_TYPES: tuple[ValueType, ...] = ("text", "json")
DATE_TYPES: tuple[ValueType, ...] = ("date", "datetime")
TIMESTAMP_TYPES = (*DATE_TYPES, "time")  # The types that can have a `format`.
# The types to which each limit of a property applies.
TYPES_BY_LIMIT: dict[str, tuple[ValueType, ...]] = {
    "length": TEXT_TYPES,
    "precision": ("decimal", "integer"),
    "scale": ("decimal",),
}

_NUMBER_PATTERN = re.compile(r"[+-]?(?:\d+\.?\d*+|\.\d+)(?:[eE][+-]?\d{1,4})?", re.ASCII)
_BOOLEANS = {"true": "true", "1": "true", "false": "false", "0": "false"}


@dataclass(frozen=True)
class DataType:
    """A value type with its optional length, precision and scale."""

    type: ValueType = "text"
    length: int | None = None
    precision: int | None = None
    scale: int | None = None


def normalize_value(text: str, data_type: DataType, zone: tzinfo = UTC) -> str | None:
    """Return the output text of a value, or None for null. Raises ConversionError.

    `zone` is the time zone of a datetime that has none.
    """
    if data_type.type in TEXT_TYPES:
        if data_type.length is not None and len(text) > data_type.length:
            raise ConversionError(f"longer than {data_type.length} characters")
        return text
    text = text.strip()
    if not text:
        return None
    match data_type.type:
        case "integer" | "decimal":
            return _normalize_exact_number(text, data_type)
        case "double":
            if not math.isfinite(float(_parse_number(text))):
                raise ConversionError("too large for a double")
            return text
        case "boolean":
            if text.lower() not in _BOOLEANS:
                raise ConversionError("not true or false")
            return _BOOLEANS[text.lower()]
        case "date":
            return _normalize_date(text)
        case "time":
            return _normalize_time(text)
        case _:
            timestamp, fraction = parse_timestamp(text)
            if timestamp.tzinfo is None:
                timestamp = timestamp.replace(tzinfo=zone)
            return format_timestamp(timestamp, fraction)


def _parse_number(text: str) -> Decimal:
    if len(text) > MAX_DIGITS or not _NUMBER_PATTERN.fullmatch(text):
        raise ConversionError(f"not a number like 1234.50{_get_separator_hint(text)}")
    return Decimal(text)


def _get_separator_hint(text: str) -> str:
    return "; in a file, set the decimal separator" if re.search(r"\d[, ]\d", text) else ""


def _normalize_exact_number(text: str, data_type: DataType) -> str:
    """Format an integer or decimal without an exponent. Nothing is rounded."""
    number = _parse_number(text)
    if abs(number.adjusted()) > MAX_DIGITS:
        raise ConversionError(f"more than {MAX_DIGITS} digits")
    is_integer = data_type.type == "integer"
    if is_integer and number.is_zero():
        number = abs(number)  # Only a decimal keeps the sign of zero.
    integer_digits, _, fraction = f"{number:f}".partition(".")
    scale = 0 if is_integer else data_type.scale
    if scale is not None:
        if fraction[scale:].strip("0"):
            reason = "not a whole number" if is_integer else f"more than {scale} decimal places"
            raise ConversionError(reason)
        fraction = fraction[:scale].ljust(scale, "0")
    digit_count = len(integer_digits.lstrip("-0")) + len(fraction)
    if data_type.precision is not None and digit_count > data_type.precision:
        raise ConversionError(f"more than {data_type.precision} digits")
    return f"{integer_digits}.{fraction}" if fraction else integer_digits


def _normalize_date(text: str) -> str:
    if not TIMESTAMP_PATTERN.fullmatch(text):
        raise ConversionError("not a date like 20250305 or 2025-03-05; for another, set format")
    timestamp, fraction = parse_timestamp(text)
    # Oracle and SQLite store dates as midnight. Any other time of day would be lost.
    if timestamp.time() != time() or fraction.strip("0"):
        raise ConversionError("has a time of day, so it is a datetime and not a date")
    return timestamp.date().isoformat()


def _normalize_time(text: str) -> str:
    match = TIME_PATTERN.fullmatch(text)
    if not match:
        raise ConversionError("not a time like 141500 or 14:15:00")
    hour, minute, second, fraction = match.groups("")
    try:
        time_of_day = time(int(hour), int(minute), int(second or 0)).isoformat()
    except ValueError:
        raise ConversionError("no such time") from None
    return f"{time_of_day}.{normalize_fraction(fraction)}".rstrip(".")


def get_sort_key_function(data_type: DataType) -> Callable[[str], tuple[Decimal | int, str]]:
    """Return the function that orders the normalized values of `data_type` for display."""
    if data_type.type in NUMERIC_TYPES:
        return lambda value: (Decimal(value), "")
    if data_type.type in ("datetime", "time"):  # The number of fraction digits varies.
        return lambda value: (0, value.removesuffix("Z"))
    return lambda value: (0, value.casefold())
