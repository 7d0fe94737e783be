"""Reads a CSV file, a worksheet or a Parquet file as named columns."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from bix_studio.errors import BixError
from bix_studio.formatting import format_count
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.errors import FileLayoutError
from bix_studio.sources.files.archives import DataStream, iter_data_streams
from bix_studio.sources.files.context import ReadContext
from bix_studio.sources.files.formats import HEAD_BYTES, FileFormat, get_format_by_name
from bix_studio.sources.files.listing import SourceFile
from bix_studio.sources.files.tables.delimited import list_delimited_grids
from bix_studio.sources.files.tables.header import (
    Cells,
    Header,
    count_filled_cells,
    locate_header,
    match_columns,
    name_columns,
)
from bix_studio.transform.batch import UnreadableDocument
lazy from bix_studio.sources.files.tables.parquet import iter_parquet_rows, open_parquet_file
lazy from bix_studio.sources.files.tables.workbook import open_worksheet_grids

TOTALS_NOTICE = "The last row is a total, and was not read as a case"
SIMILAR_SHEET_NOTICE = "Another sheet has the same columns, and was not read"
MAX_INSPECTED_TABLES = 10
_TOTAL_LABEL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*")
# By decimal separator: the delimiter that spreadsheets use with the other separator, and the
# numbers that are valid with both.
_FOREIGN_NOTATIONS = {
    ",": (",", re.compile(r"[\s(+−-]*[1-9]\d{0,2}\.\d{3}[\s)−-]*")),
    ".": (";", re.compile(r"[\s(+−-]*[1-9]\d{0,2},\d{3}[\s)−-]*")),
}

type TableRow = dict[str, object] | UnreadableDocument


@dataclass(frozen=True)
class SourceTable:
    """An open table. `rows` has text values by column name, and can be iterated once."""

    column_names: list[str]
    rows: Iterator[TableRow]
    header: Header | None = None  # None for Parquet, and for an empty file.
    other_sheets: list[str] = field(default_factory=list)


@contextmanager
def open_table(data: DataStream, context: ReadContext) -> Iterator[SourceTable]:
    """Open the table in `data`. Raises ValueError if it lacks a column that the rule needs."""
    if data.format is FileFormat.PARQUET:
        yield _open_parquet_table(data, context)
        return
    settings = context.settings
    with (
        open_worksheet_grids(data.stream, settings)
        if data.format is FileFormat.XLSX
        else nullcontext(list_delimited_grids(data.stream, settings))
    ) as grids:
        if not grids:
            context.add_notice("Empty, without even a header", data.name)
            yield SourceTable([], iter(()))
            return
        header = locate_header(grids, context)
        other_grids = [grid for grid in grids if grid.sheet != header.grid.sheet]
        other_sheets = [str(grid.sheet) for grid in other_grids]
        for grid in other_grids:
            if header.cells in grid.head and not context.is_scan:
                context.add_notice(SIMILAR_SHEET_NOTICE, f"{grid.sheet} in {data.name}")
        is_positional = header.grid.sheet is not None or not header.row_number
        width = max(map(len, header.grid.head)) if is_positional else 0
        names = match_columns(name_columns(header.cells, width), context)
        named_columns = [name for name, cell in zip(names, header.cells, strict=False) if cell]
        with closing(_iter_named_rows(header, names, data.name, context)) as rows:
            checked_rows = _reject_ambiguous_numbers(rows, header.grid.delimiter, context)
            yield SourceTable(named_columns or names, checked_rows, header, other_sheets)


def read_table_columns(file: Path, column_names: list[str]) -> list[list[str | None]]:
    """Return the values of `column_names` in a CSV, TSV, XLSX or Parquet `file`, all in memory.

    The names identify the delimiter, the sheet and the header row. Raises BixError.
    """
    context = ReadContext(SourceSettings(delimiter=","), tuple(dict.fromkeys(column_names)))
    columns: list[list[str | None]] = [[] for _ in column_names]
    with SourceFile.from_path(file, file.name).open() as stream:
        for data in iter_data_streams(stream, file.name, context):
            if not data.format.is_table:
                raise BixError(f"{file} is not a table.", "Use a CSV, TSV, XLSX or Parquet file.")
            with open_table(data, context) as table:
                for row in table.rows:
                    if isinstance(row, UnreadableDocument):
                        raise ValueError(row.reason)
                    for name, values in zip(column_names, columns, strict=True):
                        value = row.get(name)
                        values.append(None if value is None else str(value))
    return columns


def find_reference_table(files: list[SourceFile], settings: SourceSettings) -> SourceTable | None:
    """Return the first table whose header is confirmed by data, or else the first with columns.

    The table is closed. Returns None if `files` are documents.
    """
    context = ReadContext(settings, is_scan=True)
    tables: list[SourceTable] = []
    errors = []
    for file in files:
        try:
            with file.open() as stream:
                for data in iter_data_streams(stream, file.name, context):
                    if not (table_data := _as_table_data(data)):
                        return tables[0] if tables else None
                    with open_table(table_data, context) as table:
                        if table.header and table.header.precedes_data:
                            return table
                        tables += [table] if table.column_names else []
        except FileLayoutError as error:
            errors.append(error)
        if len(tables) + len(errors) >= MAX_INSPECTED_TABLES:
            break
    if errors and not tables:
        raise errors[0]
    return tables[0] if tables else SourceTable([], iter(()))


def read_first_header(files: list[SourceFile], settings: SourceSettings) -> tuple[str, ...]:
    """Return the column names of the table that `find_reference_table` finds."""
    table = find_reference_table(files, settings)
    return tuple(table.column_names) if table else ()


def _as_table_data(data: DataStream) -> DataStream | None:
    """Return `data` if it is a table. Text that is not named or written as JSON or XML is one."""
    if data.format.is_table:
        return data
    head = data.stream.peek(HEAD_BYTES).lstrip()
    is_named = get_format_by_name(data.name) is FileFormat.DOCUMENTS
    if is_named or head[:1] in b"{[<" or b"\0" in head:
        return None
    return replace(data, format=FileFormat.DELIMITED)


def _open_parquet_table(data: DataStream, context: ReadContext) -> SourceTable:
    file = open_parquet_file(data.stream)
    stored_names = file.schema_arrow.names
    names = match_columns(stored_names, context)
    return SourceTable(names, iter_parquet_rows(file, dict(zip(stored_names, names, strict=True))))


def _iter_named_rows(
    header: Header, names: list[str], file_name: str, context: ReadContext
) -> Generator[TableRow]:
    """Yield the rows below `header`, except blank ones, repeated headers and a final total."""
    header_cells = header.cells
    padded_cells = [*header_cells, *[None] * (len(names) - len(header_cells))]
    unnamed_columns = [name for name, cell in zip(names, padded_cells, strict=True) if not cell]
    # A worksheet omits empty cells at the end of a row. In text, that is a sign of damage.
    is_text = header.grid.sheet is None
    min_length = max((number for number, cell in enumerate(header_cells, 1) if cell), default=0)
    width = len(names)
    total_row: TableRow | None = None
    rows = islice(header.grid.iter_rows(), header.row_number, None)
    for row_number, cells in enumerate(rows, header.row_number + 1):
        row: TableRow
        is_total = False
        if isinstance(cells, UnreadableDocument):
            row = cells
        else:
            label = next(filter(None, cells), " ")
            if (label.isspace() and not count_filled_cells(cells)) or cells == header_cells:
                continue
            is_total = label[0] in "TtGgSs" and _is_total_row(label, cells)
            if is_text and len(cells) != width and (len(cells) < min_length or any(cells[width:])):
                row = UnreadableDocument(
                    f"row {row_number:,} has {format_count(len(cells), 'field')}, but the header"
                    f" has {width:,}; a value that contains the delimiter needs quotes"
                )
            else:
                row = dict(zip(names, cells, strict=False))
                for name in unnamed_columns:
                    if row.get(name) is None:
                        row.pop(name, None)
        if total_row is not None:  # It was not the last row.
            yield total_row
            total_row = None
        if is_total and row_number > header.row_number + 1:
            total_row = row
        else:
            yield row
    if total_row is not None:
        context.add_notice(TOTALS_NOTICE, file_name)


def _reject_ambiguous_numbers(
    rows: Iterator[TableRow], delimiter: str | None, context: ReadContext
) -> Iterator[TableRow]:
    """Reject rows with a number such as 1.250, if `delimiter` implies another decimal separator."""
    settings = context.settings
    if not settings.decimal_separator or settings.delimiter in (None, delimiter):
        return rows
    foreign_delimiter, pattern = _FOREIGN_NOTATIONS[settings.decimal_separator]
    if delimiter != foreign_delimiter:
        return rows

    def check_row(row: TableRow) -> TableRow:
        if isinstance(row, UnreadableDocument):
            return row
        for name in context.property_names:
            if pattern.fullmatch(str(row.get(name))):
                return UnreadableDocument(
                    f"the number in {name} is ambiguous, because the file's delimiter is"
                    f' "{delimiter}" and not "{settings.delimiter}"; save the file like the'
                    " others, or set its delimiter and decimal separator"
                )
        return row

    return map(check_row, rows)


def _is_total_row(label: str, cells: Cells) -> bool:
    """Return whether `label` is a word for a total, and the other cells are numbers or empty."""
    if not _TOTAL_LABEL.fullmatch(label):
        return False
    values = [cell for cell in cells if cell][1:]
    return bool(values) and all(re.fullmatch(r"\W*\d[\d\s.,']*\W*", value) for value in values)
