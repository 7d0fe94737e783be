"""Infers how a CSV or XLSX source writes numbers and dates. An ambiguous column stays text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, name_setting, suggest_change
from bix_studio.rules.model import Property, ValueType
from bix_studio.rules.value_types import NUMERIC_TYPES, DataType
from bix_studio.sources.discovery.type_patterns import SHORT_COLUMN_ROWS, can_infer_type
from bix_studio.transform.arrow_strings import match_regex, to_string_scalar
from bix_studio.transform.batch import StringArray
from bix_studio.transform.stored_values import parse_formatted_value, parse_localized_numbers
from bix_studio.transform.type_conversion import convert_column

_DATE_FORMATS = (
    *(mark.join(order) for mark in "/-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%d%b%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
# These are only suggested, because the century is not known.
_SHORT_YEAR_FORMATS = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y")
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S%z")
_DATE_LIKE = (
    r"^\s*(\d\d?[-/. ]?[A-Za-z]{3,9}[-/. ]?|\d{1,4}[-/.]\d\d?[-/.]|[A-Za-z]{3,9} \d\d?,? )\d"
)
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_NUMBER_LIKE = "^[ (+−-]*[0-9][0-9 .,'’\u00a0\u202f]*([eE][+-]?[0-9]+)?[ )−-]*$"
_BOOLEAN = r"(?i)^\s*(true|false)\s*$"
_AMOUNT_WITH_UNIT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+\s?([$€£¥%]|EUR|USD|GBP|kg)")
_SERIAL_DATE = re.compile(r"[2-5]\d{4}(\.\d+)?")
_TIMESTAMP_NAME = re.compile(r"(?i)date|created|modified|_at$")

type _TimestampNotation = tuple[ValueType, str | None]  # The type and the format; None is ISO.


def may_be_typed(examples: Iterable[str]) -> bool:
    """Return whether a text column with `examples` may have numbers, dates or Booleans."""
    patterns = (_DATE_LIKE, _NUMBER_LIKE, _BOOLEAN)
    return any(re.match(pattern, example) for example in examples for pattern in patterns)


def describe_unread_notation(name: str, examples: Sequence[str]) -> str:
    """Return a warning if `examples` are amounts with a unit or serial dates, or else ""."""
    if examples and all(map(_AMOUNT_WITH_UNIT.fullmatch, examples)):
        return f"{name} stays text, because values such as {examples[0]!r} include a unit."
    if examples and _TIMESTAMP_NAME.search(name) and all(map(_SERIAL_DATE.fullmatch, examples)):
        return (
            f"{name} has numbers such as {examples[0]}. If they are dates, format the column as"
            " dates in the spreadsheet and save it again."
        )
    return ""


def _list_timestamp_notations() -> list[_TimestampNotation]:
    notations: list[_TimestampNotation] = [("date", None), ("datetime", None)]
    for date_format in (*_DATE_FORMATS, *_SHORT_YEAR_FORMATS):
        notations.append(("date", date_format))
        notations += [
            ("datetime", f"{date_format}{separator}{time_format}")
            for separator in (" ", ", ")
            for time_format in _TIME_FORMATS
        ]
    return notations


@dataclass
class ColumnNotation:
    """The notations that all values of one column have fitted so far."""

    selected: Property
    name: str
    value_count: int = 0
    typed_count: int = 0  # Of values that look like a number or a date.
    example: str = ""
    other_example: str = ""  # A value that looks like neither.
    has_comma: bool = False
    has_point: bool = False
    is_plain: bool = True  # No number needs `decimal_separator`.
    is_boolean: bool = True
    number_types: dict[str, list[ValueType]] = field(
        default_factory=lambda: {separator: list(NUMERIC_TYPES) for separator in ".,"}
    )
    timestamp_notations: list[_TimestampNotation] = field(default_factory=_list_timestamp_notations)

    def add_values(self, values: StringArray) -> None:
        """Drop the notations that `values` do not fit."""
        texts = pc.utf8_trim_whitespace(values.drop_null())
        texts = texts.filter(pc.not_equal(texts, to_string_scalar("")))
        if not len(texts):
            return
        is_date_like = match_regex(texts, _DATE_LIKE)
        is_typed = is_date_like | match_regex(texts, _NUMBER_LIKE)
        self.value_count += len(texts)
        self.typed_count += int(is_typed.sum())
        self.example = self.example or texts[0].as_py()
        if not self.other_example and not is_typed.all():
            self.other_example = texts[int(is_typed.argmin())].as_py()
        self.is_boolean = self.is_boolean and bool(match_regex(texts, _BOOLEAN).all())
        if any(self.number_types.values()):
            self._add_numbers(texts)
        if not is_date_like.all():
            self.timestamp_notations = []
        if self.timestamp_notations:
            self._add_timestamps(texts.unique())

    def _add_numbers(self, texts: StringArray) -> None:
        self.has_comma |= bool(match_regex(texts, ",").any())
        self.has_point |= bool(match_regex(texts, r"\.").any())
        for separator, value_types in self.number_types.items():
            numbers, is_number = parse_localized_numbers(texts, separator)
            if separator == ".":
                self.is_plain &= numbers.equals(texts)
            first_texts = numbers[:SHORT_COLUMN_ROWS].to_pylist()
            value_types[:] = [
                value_type
                for value_type in value_types
                if is_number.all() and can_infer_type(value_type, first_texts, numbers)
            ]

    def _add_timestamps(self, texts: StringArray) -> None:
        is_iso = match_regex(texts, _ISO_DATE)
        iso_texts = texts.filter(pa.array(is_iso))  # Each format also accepts these.
        other_texts = texts.filter(pa.array(~is_iso)).to_pylist()
        iso_types = [
            value_type
            for value_type in ("date", "datetime")
            if not convert_column(iso_texts, DataType(value_type), UTC)[1]
        ]
        if match_regex(iso_texts, ":").any():
            iso_types = [value_type for value_type in iso_types if value_type == "datetime"]
        self.timestamp_notations = [
            (value_type, text_format)
            for value_type, text_format in self.timestamp_notations
            if value_type in iso_types
            and all(
                text_format and parse_formatted_value(text, text_format, value_type)
                for text in other_texts
            )
        ]

    def fits_only(self, separator: str) -> bool:
        """Return whether the column proves that `separator` is the decimal separator."""
        has_separator = self.has_comma if separator == "," else self.has_point
        fitting_separators = [key for key, value_types in self.number_types.items() if value_types]
        return has_separator and fitting_separators == [separator]


def infer_decimal_separator(columns: list[ColumnNotation]) -> Literal[".", ","] | None:
    """Return the separator that the columns need, or None if they are plain or ambiguous."""
    point_count = sum(column.fits_only(".") for column in columns)
    if sum(column.fits_only(",") for column in columns) > point_count:
        return ","
    needs_separator = any(
        column.number_types["."]
        and not column.is_plain
        and (point_count or not column.has_comma or not column.number_types[","])
        for column in columns
    )
    return "." if needs_separator else None


def resolve_column(
    column: ColumnNotation, separator: str | None, delimiter: str | None
) -> tuple[Property, str]:
    """Return the column's property with its type and format, and a warning or ""."""
    selected = column.selected
    example = f"{column.name} has values such as {truncate_text(column.example, 40)!r}"
    if not column.value_count:
        return selected, ""
    if column.is_boolean:
        return replace(selected, type="boolean"), ""
    if column.timestamp_notations:
        return _resolve_timestamps(column, example)
    number_types = column.number_types[separator or "."]
    # Spreadsheets separate fields with semicolons where the decimal separator is a comma.
    is_ambiguous = delimiter == ";" and column.has_point and column.number_types[","]
    if number_types and (separator or (column.is_plain and not is_ambiguous)):
        return replace(selected, type=number_types[0]), ""
    as_text = replace(selected, type="text")
    if any(column.number_types.values()):
        return as_text, (
            Message(
                t"{example}, which stay text because the decimal separator is not certain. Set"
                t' {name_setting("source.decimal_separator")} to "." or ",", and the type to'
                t" decimal."
            )
        )
    if column.other_example and 2 * column.typed_count >= column.value_count:
        value = truncate_text(column.other_example, 40)
        return as_text, f"{column.name} stays text, because {value!r} is not a number or a date."
    return (as_text if separator == "," and column.has_point else selected), ""


def _resolve_timestamps(column: ColumnNotation, example: str) -> tuple[Property, str]:
    value_type, text_format = column.timestamp_notations[0]
    # "May" is both a short and a full month name, and %z also matches no offset.
    formats = {
        (other or "").replace("%B", "%b").removesuffix("%z")
        for _, other in column.timestamp_notations
    }
    if not text_format or (len(formats) == 1 and "%y" not in text_format):
        return replace(column.selected, type=value_type, format=text_format), ""
    cause = "the century" if len(formats) == 1 else "the order of day and month"
    choices = " or ".join(f'"{other}"' for other in sorted(formats))
    return column.selected, (
        Message(
            t"{example}, which stay text because {cause} is ambiguous."
            t" {suggest_change('type', value_type)} and format = {choices} for this property."
        )
    )
