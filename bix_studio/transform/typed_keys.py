"""Converts keys to their declared type for the output.

Delta state, rejects and messages keep the source's text of a key, whatever its type.
"""

from collections.abc import Sequence
from datetime import tzinfo

import numpy as np

from bix_studio.plan.tables import Table
from bix_studio.rules.property_path import CASE_PATH
from bix_studio.transform.arrow_strings import to_mask
from bix_studio.transform.batch import StringArray, ValueIssue
from bix_studio.transform.type_conversion import convert_column


def has_typed_key(table: Table) -> bool:
    """Return whether a key column of `table` has a type other than text."""
    return any(column.data_type.type != "text" for column in table.get_columns_by_role("key"))


def convert_key_parts(
    table: Table, key_parts: Sequence[StringArray], zone: tzinfo
) -> tuple[list[StringArray], list[ValueIssue]]:
    """Return the values of the key columns of `table`, and an issue for each that became null."""
    typed_parts = []
    issues = []
    for column, texts in zip(table.get_columns_by_role("key"), key_parts, strict=True):
        values, reasons = convert_column(texts, column.data_type, zone)
        typed_parts.append(values)
        if values.null_count > texts.null_count:
            rows = np.flatnonzero(to_mask(values.is_null()) & to_mask(texts.is_valid()))
            issues += [
                ValueIssue(
                    column.path,
                    CASE_PATH,
                    row,
                    texts[row].as_py(),
                    reasons.get(row, "the case has no key"),
                )
                for row in rows.tolist()
            ]
    return typed_parts, issues
