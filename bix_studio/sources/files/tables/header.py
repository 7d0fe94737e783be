"""Finds the header row of a CSV file or a worksheet, and names its columns."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_setting
from bix_studio.plan.tables import UniqueNameAllocator
from bix_studio.sources.files.context import ReadContext, format_names
from bix_studio.transform.batch import UnreadableDocument

HEAD_ROW_COUNT = 100  # The header is among these rows, unless header_row says otherwise.

type Cells = list[str | None]  # None is an empty cell.

# A number or a date, but not a year, which can be a column's name.
_DATA_CELL = re.compile(r"\s*(?!(19|20)\d\d\s*$)[-+(]?\d[\d\s.,:/TZ+)-]*")


@dataclass(frozen=True)
class Grid:
    """One way of reading a file as rows: a worksheet, or text with one delimiter."""

    head: list[Cells]  # The first rows.
    iter_rows: Callable[[], Iterator[Cells | UnreadableDocument]]  # All rows, from the first.
    sheet: str | None = None
    delimiter: str | None = None


class Header(NamedTuple):
    """The row of `grid` that names its columns."""

    grid: Grid
    row_number: int  # From 1; 0 if there is no such row.

    @property
    def cells(self) -> Cells:
        """The cells of the header row."""
        return self.grid.head[self.row_number - 1] if self.row_number else []

    @property
    def precedes_data(self) -> bool:
        """Whether the next row has a number or a date, which confirms that this is the header."""
        rows = filter(count_filled_cells, self.grid.head[self.row_number :])
        return _is_data_row(next(rows, []))


def locate_header(grids: Sequence[Grid], context: ReadContext) -> Header:
    """Return the header that has the rule's columns. Raises ValueError if there is none.

    The first of `grids` is the configured or the most plausible one. Another grid or row is used
    only if it has more of the rule's columns, so the rule verifies every choice.
    """
    row_number = context.settings.header_row
    expected_names = set(map(_fold_name, (*context.property_names, *context.column_hints)))
    headers = [
        Header(grid, number)
        for grid in grids
        for number in sorted(range(1, len(grid.head) + 1), key=lambda number: number != row_number)
        if expected_names and row_number != 0
    ]
    is_configured = bool(headers and row_number) and grids[0].sheet == context.settings.sheet
    if (
        is_configured
        and _count_matches(headers[0], expected_names) >= len(context.property_names) > 0
    ):
        headers = headers[:1]
    scores = [_count_matches(header, expected_names) for header in headers]
    if best_score := max(scores, default=0):
        best_headers = list(compress(headers, (score == best_score for score in scores)))
        _require_one_sheet(best_headers, context)
        return best_headers[0]
    sheets = [grid.sheet for grid in grids if grid.sheet]
    if sheets and context.settings.sheet not in (None, *sheets):
        raise ValueError(f"it has no sheet {context.settings.sheet}, but {format_names(sheets)}")
    if row_number is None and (row_number := detect_header_row(grids[0].head)) is None:
        raise ValueError(
            Message(
                t"no row looks like a header; set {name_setting('source.header_row')} to its"
                t" number, or to 0 if there is none"
            )
        )
    if row_number > len(grids[0].head):
        raise ValueError(
            Message(t"it has fewer rows than {name_setting('source.header_row')} = {row_number}")
        )
    return Header(grids[0], row_number)


def _count_matches(header: Header, folded_names: set[str]) -> int:
    """Return how many of `folded_names` are in `header`, if it has any of them explicitly."""
    if folded_names.isdisjoint(_fold_name(cell) for cell in header.cells if cell):
        return 0
    return len(folded_names.intersection(map(_fold_name, name_columns(header.cells))))


def _require_one_sheet(headers: list[Header], context: ReadContext) -> None:
    sheets = list(dict.fromkeys(header.grid.sheet for header in headers if header.grid.sheet))
    if len(sheets) > 1 and context.settings.sheet not in sheets:
        raise ValueError(
            f"the sheets {format_names(sheets)} all have the rule's columns; set sheet to one"
        )


def detect_header_row(rows: Sequence[Cells]) -> int | None:
    """Return the number of the fullest row of names that precedes the data, if there is one."""
    widths = list(map(count_filled_cells, rows))
    is_data = list(map(_is_data_row, rows))
    max_width = max(widths, default=0)
    has_first_column = any(row and row[0] for row in rows)
    best_index = None
    best_width = max_width // 2
    for index, row in enumerate(rows):
        if is_data[index]:
            if widths[index] == max_width and not _is_preamble(index, widths, is_data):
                break
        elif widths[index] and not _is_preamble(index, widths, is_data):
            has_index_column = has_first_column and not row[0]  # Such a column has no name.
            width = widths[index] + 1 if has_index_column else widths[index]
            # Without numbers or dates below it, a fuller row may be the first case.
            is_confirmed = best_index is None or any(is_data[index + 1 : index + 2])
            if width > best_width and (is_confirmed or best_width < max_width - 1):
                best_index = index
                best_width = width
    return None if best_index is None else best_index + 1


def _is_data_row(row: Cells) -> bool:
    return any(_DATA_CELL.fullmatch(cell) for cell in row if cell)


def _is_preamble(index: int, widths: list[int], is_data: list[bool]) -> bool:
    """Return whether a row is a title or a `name, value` pair, with a table after a blank row."""
    for start in range(index + 1, len(widths) - 1):
        if not 0 < widths[start - 1] <= 2 and (widths[start - 1] or start == index + 1):
            return False
        if not widths[start - 1]:
            start += next((offset for offset, width in enumerate(widths[start:]) if width), 0)
            has_data = any(is_data[start + 1 : start + 2])
            return widths[start] >= widths[index] and not is_data[start] and has_data
    return False


def count_filled_cells(row: Cells) -> int:
    """Return the number of cells that are neither empty nor white space."""
    return sum(1 for cell in row if cell and not cell.isspace())


def name_columns(cells: Cells, width: int = 0) -> list[str]:
    """Return a unique name for each of at least `width` columns; `column_3` for an unnamed one."""
    allocator = UniqueNameAllocator()
    padded_cells = [*cells, *[None] * (width - len(cells))]
    return [
        allocator.allocate_name((cell or "").strip() or f"column_{number}")
        for number, cell in enumerate(padded_cells, 1)
    ]


def match_columns(column_names: list[str], context: ReadContext) -> list[str]:
    """Return `column_names` as the rule writes them. Raises ValueError if it needs another one."""
    rule_names = (*context.property_names, *context.column_hints)
    renames = {_fold_name(name): name for name in reversed(rule_names) if name not in column_names}
    names = [
        name if name in rule_names else renames.pop(_fold_name(name), name) for name in column_names
    ]
    if context.is_scan:
        return names
    known_names = {*names, *context.settings.optional_columns}
    missing_names = [name for name in context.property_names if name not in known_names]
    if context.property_names and not set(names) & set(rule_names):
        raise ValueError(
            Message(
                t"it has none of the rule's columns, such as {context.property_names[0]}, but"
                t" {format_names(column_names)}; check delimiter,"
                t" {name_setting('source.header_row')} and sheet"
            )
        )
    if missing_names:
        suggestion = suggest_names(missing_names[0], set(names) - set(rule_names))
        hint = suggestion or Message(
            t"If some files lack it, add it to {name_setting('source.optional_columns')}"
        )
        raise ValueError(Message(t"it has no column {format_names(missing_names)}. {hint}"))
    return names


def _fold_name(name: str) -> str:
    """Ignore letter case, white space and Unicode normalization."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
