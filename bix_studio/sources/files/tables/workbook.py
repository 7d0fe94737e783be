"""Reads the worksheets of an XLSX workbook as rows of cells."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import IO, Any

import openpyxl

from bix_studio.rules.model import SourceSettings
from bix_studio.sources.files.archives import BUFFER_BYTES
from bix_studio.sources.files.tables.header import HEAD_ROW_COUNT, Cells, Grid, count_filled_cells

_ZERO_PADDED_FORMAT = re.compile("00+")
_ESCAPED_CONTROL_CHARACTER = re.compile("_x(00[01][0-9A-F])_")
# A formula that is not of the string type, and is followed by no value.
_UNCALCULATED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
_MAX_CELL_BYTES = 2**14


@contextmanager
def open_worksheet_grids(stream: IO[bytes], settings: SourceSettings) -> Iterator[list[Grid]]:
    """Return the sheets that have cells: the configured one, then the visible ones by size."""
    # It warns about each feature that it would drop when saving.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    except (KeyError, TypeError, SyntaxError) as error:
        raise ValueError(f"the workbook is damaged: {error}") from None
    with closing(workbook):
        grids = []
        for worksheet in workbook.worksheets:
            if worksheet.sheet_state == "visible" or worksheet.title == settings.sheet:
                worksheet.reset_dimensions()  # Some programs store a size that is too small.
                rows = _iter_cells(worksheet, settings.decimal_separator or ".")
                head = list(islice(rows, HEAD_ROW_COUNT + (settings.header_row or 0)))
                iter_rows = partial(_iter_rows, worksheet, settings.decimal_separator or ".")
                grids.append(Grid(head, iter_rows, sheet=worksheet.title))
        sizes = {grid.sheet: sum(map(count_filled_cells, grid.head)) for grid in grids}
        grids.sort(key=lambda grid: (grid.sheet != settings.sheet, -sizes[grid.sheet]))
        is_empty = sizes.get(settings.sheet) == 0
        yield [] if is_empty else [grid for grid in grids if sizes[grid.sheet]]


def _iter_rows(worksheet: Any, decimal_separator: str) -> Iterator[Cells]:
    _require_calculated_formulas(worksheet)
    return _iter_cells(worksheet, decimal_separator)


def _iter_cells(worksheet: Any, decimal_separator: str) -> Iterator[Cells]:
    try:
        for row in worksheet.iter_rows():
            yield [_format_cell(cell, decimal_separator) for cell in row]
    except (SyntaxError, IndexError) as error:  # XML parsers raise subclasses of SyntaxError.
        raise ValueError(f"the sheet {worksheet.title} is damaged: {error}") from None


def _require_calculated_formulas(worksheet: Any) -> None:
    """openpyxl reads a formula without a stored result as an empty cell, so search the XML."""
    with worksheet._get_source() as stream:
        block = b""
        while data := stream.read(BUFFER_BYTES):
            block = block[-_MAX_CELL_BYTES:] + data
            if b"</f>" in block and (match := _UNCALCULATED_FORMULA.search(block)):
                raise ValueError(
                    f"the formula in {worksheet.title}!{match[1].decode()} has no stored result;"
                    " open the workbook in a spreadsheet program and save it"
                )


def _format_cell(cell: Any, decimal_separator: str) -> str | None:
    """Return the cell's value as text. Of its number format, only leading zeros are applied."""
    match value := cell.value:
        case None | "":
            return None
        case str():
            if "_x" in value:
                return _ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value)
            return value
        case bool():
            return str(value).lower()
        case int() | float():
            text = f"{Decimal(repr(value)):f}".removesuffix(".0")
            if text.isdecimal() and _ZERO_PADDED_FORMAT.fullmatch(cell.number_format):
                return text.zfill(len(cell.number_format))
            return text.replace(".", decimal_separator)
        case datetime() if value.time() == time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
            sign = "-" if value < timedelta() else ""
            return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        case _:
            return str(value)
