"""Prevents a spreadsheet from evaluating text in a CSV file as a formula."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.transform.arrow_strings import concat_columns, match_regex, to_string_array
from bix_studio.transform.batch import StringArray

_FORMULA_PATTERN = r"^[\t\r]|^[\s\x{a0}]*[=+\-@＝＋－＠]"


def escape_formulas(values: StringArray) -> tuple[StringArray, int]:
    """Prefix each value that would start a formula with an apostrophe.

    Returns the values and the number that changed.
    """
    is_formula = match_regex(values, _FORMULA_PATTERN)
    if not is_formula.any():
        return values, 0
    escaped = pc.if_else(pa.array(is_formula), concat_columns("'", values), values)
    return escaped, int(is_formula.sum())


def escape_row_formulas(row: Sequence[str]) -> list[str]:
    """Apply `escape_formulas` to the cells of one row."""
    escaped, _ = escape_formulas(to_string_array(list(row)))
    return list(escaped.to_pylist())
