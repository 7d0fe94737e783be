"""Rewrites decoded values from their stored notation to the one that every later stage reads."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.rules.model import ValueType
from bix_studio.rules.property_path import PropertyPath, get_table_path
from bix_studio.transform.arrow_strings import match_regex, to_string_array, to_string_scalar
from bix_studio.transform.batch import CaseBatch, Mask, StringArray, ValueIssue

_SPACES = " \u00a0\u202f"
_MINUS = "[-−]"


@dataclass(frozen=True)
class StoredValueRewriter:
    """Applies `format`, `decimal_separator` and nested keys, before filters and types.

    Attributes:
        formats: The `strptime` format and the type of each path that has a format.
        decimal_separator: That of the values at `number_paths`, or None for plain numbers.
        number_paths: The paths that are read as numbers.
        nested_keys: For a key such as `customer.id`, the path that supplies its values.
    """

    formats: Mapping[PropertyPath, tuple[str, ValueType]] = field(default_factory=dict)
    decimal_separator: str | None = None
    number_paths: Collection[PropertyPath] = ()
    nested_keys: Mapping[PropertyPath, PropertyPath] = field(default_factory=dict)

    def rewrite_batch(self, batch: CaseBatch) -> None:
        """Rewrite the values that `batch` has so far."""
        self.rewrite_timestamps(batch, batch.raw_values.keys())
        for path in self.number_paths:
            if self.decimal_separator and path in batch.raw_values:
                self._rewrite_numbers(batch, path, self.decimal_separator)
        for key_path, nested_path in self.nested_keys.items():
            values = batch.raw_values
            values[key_path] = pc.coalesce(values[key_path], values[nested_path])

    def rewrite_timestamps(self, batch: CaseBatch, paths: Collection[PropertyPath]) -> None:
        """Rewrite the values of those `paths` that have a format."""
        for path, (timestamp_format, value_type) in self.formats.items():
            for values in (batch.raw_values, batch.column_values):
                if path in paths and path in values:
                    values[path] = parse_formatted_values(
                        values[path], timestamp_format, value_type
                    )

    @staticmethod
    def _rewrite_numbers(batch: CaseBatch, path: PropertyPath, separator: str) -> None:
        values = batch.raw_values[path]
        numbers, is_number = parse_localized_numbers(values, separator)
        # Type conversion rejects the other values, except that it would accept a decimal point.
        is_invalid = ~is_number & match_regex(values, r"\.") & (separator == ",")
        reason = f'not a number like 1.234,5, as the decimal separator "{separator}" requires'
        batch.issues += [
            ValueIssue(path, get_table_path(path), row, values[row].as_py(), reason)
            for row in np.flatnonzero(is_invalid).tolist()
        ]
        batch.raw_values[path] = pc.if_else(pa.array(is_invalid), to_string_scalar(None), numbers)


def parse_localized_numbers(values: StringArray, separator: str) -> tuple[StringArray, Mask]:
    """Return `values` with each number as plain text, and the mask of those numbers.

    A number has the decimal `separator`. It may have groups of three digits, and a minus sign
    before or after it, or parentheses.
    """
    group_marks = "[" + ("." if separator == "," else ",") + f"{_SPACES}'’]"
    integer = rf"(\d+|[1-9]\d{{0,2}}({group_marks}\d{{3}})+)"
    unsigned = rf"({integer}([{separator}]\d*)?|[{separator}]\d+)([eE][+-]?\d+)?"
    texts = pc.utf8_trim(values, _SPACES)
    is_number = match_regex(
        texts, rf"^((\+|{_MINUS})?{unsigned}|{unsigned}{_MINUS}|\({unsigned}\))$"
    )
    if match_regex(texts, f"{group_marks}|[(−]|-$").any():
        texts = pc.replace_substring_regex(texts, group_marks, "")
        texts = pc.replace_substring_regex(texts, rf"^(?:−(.*)|(.*){_MINUS}|\((.*)\))$", r"-\1\2\3")
    texts = pc.replace_substring(texts, separator, ".")
    return pc.if_else(pa.array(is_number), texts, values), is_number


def parse_formatted_values(
    values: StringArray, timestamp_format: str, value_type: ValueType
) -> StringArray:
    """Return `values` with those that match `timestamp_format` in ISO 8601, and the rest as is."""
    encoded = values.dictionary_encode()
    texts = [
        parse_formatted_value(text, timestamp_format, value_type) or text
        for text in encoded.dictionary.to_pylist()
    ]
    return to_string_array(texts).take(encoded.indices)


def parse_formatted_value(text: str, timestamp_format: str, value_type: ValueType) -> str | None:
    """Return `text` in ISO 8601, or None if it does not match `timestamp_format`."""
    try:
        # Arrow's strptime is faster, but it reads 31 February as a day in March.
        timestamp = datetime.strptime(text.strip(), timestamp_format)
    except ValueError:
        return None
    return timestamp.time().isoformat() if value_type == "time" else timestamp.isoformat()
