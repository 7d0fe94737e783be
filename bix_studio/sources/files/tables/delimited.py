"""Reads delimited text as rows of cells."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import cast

from bix_studio.rules.model import SourceSettings
from bix_studio.sources.files.archives import BUFFER_BYTES
from bix_studio.sources.files.tables.header import HEAD_ROW_COUNT, Cells, Grid, detect_header_row
from bix_studio.transform.batch import MAX_CASE_BYTES, UnreadableDocument

DELIMITERS = (",", ";", "\t", "|")


def list_delimited_grids(stream: io.BufferedReader, settings: SourceSettings) -> list[Grid]:
    """Return a grid for each delimiter: the configured one, then the others by plausibility."""
    csv.field_size_limit(MAX_CASE_BYTES)
    text = codecs.getincrementaldecoder("utf-8")().decode(stream.peek(BUFFER_BYTES))
    if not text.strip():
        return []
    row_count = HEAD_ROW_COUNT + (settings.header_row or 0)
    grids = []
    for delimiter in dict.fromkeys(filter(None, (settings.delimiter, *DELIMITERS))):
        head = _parse_head(text, delimiter, row_count, skip_spaces=False)
        # Spaces are data, unless every row has one after each delimiter.
        later_fields = [field for row in head for field in row[1:2] if field]
        skip_spaces = bool(later_fields) and all(field[0] == " " for field in later_fields)
        if skip_spaces:
            head = _parse_head(text, delimiter, row_count, skip_spaces=True)
        iter_rows = partial(_iter_rows, stream, delimiter, skip_spaces=skip_spaces)
        grids.append(Grid(head, iter_rows, delimiter=delimiter))
    grids.sort(
        key=lambda grid: (grid.delimiter == settings.delimiter, _score_grid(grid)), reverse=True
    )
    return grids


def _score_grid(grid: Grid) -> tuple[int, int]:
    """Return the number of rows with the usual field count, and that count; 0 for one field."""
    header_number = detect_header_row(grid.head)
    lengths = Counter(len(row) for row in grid.head if row)
    length = max(lengths, key=lengths.__getitem__, default=0)
    if header_number and lengths[len(grid.head[header_number - 1])] > 1:
        length = len(grid.head[header_number - 1])
    if length < 2:
        return 0, 0
    return lengths[length], length


def _parse_head(text: str, delimiter: str, row_count: int, *, skip_spaces: bool) -> list[Cells]:
    lines = io.StringIO(text, newline="")
    head: list[Cells] = []
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_spaces)
        head.extend([field or None for field in row] for row in islice(reader, row_count))
    return head


def _iter_rows(
    stream: io.BufferedReader, delimiter: str, *, skip_spaces: bool
) -> Iterator[Cells | UnreadableDocument]:
    text = io.TextIOWrapper(stream, "utf-8", newline="")
    try:
        yield from _parse_rows(text, delimiter, skip_spaces=skip_spaces)
    finally:
        if not stream.closed:
            text.detach()  # The caller owns `stream`.


def _parse_rows(
    lines: Iterable[str], delimiter: str, *, skip_spaces: bool
) -> Iterator[Cells | UnreadableDocument]:
    """Parse strictly, because an unclosed quote would otherwise absorb the following rows."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=skip_spaces,
        quoting=csv.QUOTE_NOTNULL,  # An empty field is None, unless it is quoted.
        strict=True,
    )
    line_count = 0
    while True:
        try:
            for row in reader:
                line_count = reader.line_num
                yield [field or None for field in row] if "" in row else cast("Cells", row)
            return
        except csv.Error:
            message = f"a quoted field on line {line_count + 1:,} does not end with a quote"
            if reader.line_num > line_count + 1:
                raise ValueError(message) from None
            line_count = reader.line_num
            yield UnreadableDocument(message)
