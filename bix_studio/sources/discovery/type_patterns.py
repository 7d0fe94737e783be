"""The texts from which each type is inferred. An inferred type never loses a digit."""

import re
from datetime import UTC

import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS
from bix_studio.rules.model import ValueType
from bix_studio.rules.value_types import DataType
from bix_studio.transform.arrow_strings import STRING_TYPE, all_match_regex, find_bytes
from bix_studio.transform.batch import StringArray
from bix_studio.transform.type_conversion import convert_column

SHORT_COLUMN_ROWS = 16

# In order of preference. These are stricter than what each type accepts, so that leading zeros
# and timestamps without a zone imply text.
TYPE_PATTERNS: dict[ValueType, str] = {
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\d|(19|20)\d{6}",
    "integer": r"0|-?[1-9]\d{0,17}",
    "decimal": r"-?(0|[1-9]\d{0,19})(\.\d{1,18})?|-?\d(\.\d+)?[eE][+-]\d\d?|-?\d\.\d+[eE]\d\d?",
    "double": r"-?(0|[1-9]\d{0,14})(\.\d{1,40})?([eE][+-]?([0-2]?\d{1,2}|30[0-7]))?",
    "datetime": (
        r"\d{8}T\d{6}(\.\d{3})? GMT"
        r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0{0,3})?)?(Z|[+-]\d\d(:?\d\d)?)"
    ),
    "time": r"\d\d:\d\d:\d\d",
}
# What every output can store in a decimal that has no declared size.
_PORTABLE_DECIMAL = DataType("decimal", precision=38, scale=18)


def can_infer_type(value_type: ValueType, first_texts: list[str], texts: StringArray) -> bool:
    """Return whether all `texts`, none of which is null, are written like `value_type`.

    Testing `first_texts` decides most cases without Arrow, which compiles the pattern again.
    """
    pattern = TYPE_PATTERNS[value_type]
    if not all(map(re.compile(pattern, re.ASCII).fullmatch, first_texts)):
        return False
    if len(texts) > SHORT_COLUMN_ROWS and not all_match_regex(texts, pattern):
        return False
    if value_type == "decimal" and _has_exponent(texts):
        return not convert_column(texts, _PORTABLE_DECIMAL, UTC)[1]
    return value_type != "double" or _fits_double(texts)


def _has_exponent(texts: StringArray) -> bool:
    return any(find_bytes(texts, letter) is not None for letter in (b"e", b"E"))


def _fits_double(texts: StringArray) -> bool:
    """Return whether each number is the shortest text of its double, apart from the notation."""
    long_texts = texts.filter(pc.greater(pc.binary_length(texts), DOUBLE_EXACT_DIGITS))
    if not len(long_texts):
        return True
    rounded_texts = long_texts.cast(pa.float64()).cast(STRING_TYPE)
    return bool(_get_significant_digits(long_texts).equals(_get_significant_digits(rounded_texts)))


def _get_significant_digits(texts: StringArray) -> StringArray:
    return pc.ascii_trim(pc.replace_substring_regex(texts, r"[eE].*|[-.]", ""), "0")
