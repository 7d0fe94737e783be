"""The appearance of a workbook: sheet names, column widths and date formats."""

import re

import pyarrow.compute as pc

from bix_studio.outputs.base import RecordBatch
from bix_studio.plan.tables import Table, UniqueNameAllocator
from bix_studio.transform.batch import StringArray

MAX_SHEET_NAME_LENGTH = 31
MAX_COLUMN_WIDTH = 60
DATE_FORMAT = "yyyy-mm-dd"
MILLISECOND_FORMAT = "yyyy-mm-dd hh:mm:ss.000"
# The format of a timestamp that ends with each suffix, the shortest format first.
DATETIME_FORMATS = {"T00:00:00.000Z": DATE_FORMAT, ".000Z": "yyyy-mm-dd hh:mm:ss"}

_CELL_PADDING = 2
_HEADER_PADDING = 4  # Includes the autofilter's button.
_RESERVED_SHEET_NAMES = ["History"]
_ILLEGAL_IN_SHEET_NAME = r"[\[\]:*?/\\'\x00-\x1f\U00010000-\U0010ffff]"


class SheetNameAllocator:
    """Allocates sheet names that are valid and unique in one workbook."""

    def __init__(self) -> None:
        self._names = UniqueNameAllocator(_RESERVED_SHEET_NAMES)

    def allocate_name(self, table: Table) -> str:
        """Return the table's name, without as many of its ancestors' names as is necessary."""
        name = re.sub(_ILLEGAL_IN_SHEET_NAME, "_", table.name)
        while table.path and len(name) > MAX_SHEET_NAME_LENGTH and "_" in name[:-1]:
            name = name.partition("_")[2]
        candidate = name[:MAX_SHEET_NAME_LENGTH]
        number = 1
        while self._names.is_used(candidate):
            number += 1
            suffix = f"_{number}"
            candidate = name[: MAX_SHEET_NAME_LENGTH - len(suffix)] + suffix
        return self._names.allocate_name(candidate)


def measure_header_widths(table: Table) -> list[int]:
    """Return the width in characters that each column's name needs."""
    return [min(len(column.name) + _HEADER_PADDING, MAX_COLUMN_WIDTH) for column in table.columns]


def measure_column_widths(table: Table, batch: RecordBatch) -> list[int]:
    """Return the width in characters that the normalized text in each column of `batch` needs."""
    widths = []
    for column, values in zip(table.columns, batch.columns, strict=True):
        length = pc.max(pc.utf8_length(values)).as_py() or 0
        if column.data_type.type == "datetime":
            length = _measure_datetimes(values) or length
        widths.append(min(length + _CELL_PADDING, MAX_COLUMN_WIDTH))
    return widths


def _measure_datetimes(values: StringArray) -> int | None:
    """Return the length of the short format that suits all `values`, if there is one."""
    for suffix, pattern in DATETIME_FORMATS.items():
        if pc.all(pc.ends_with(values, suffix)).as_py():
            return len(pattern)
    return None
