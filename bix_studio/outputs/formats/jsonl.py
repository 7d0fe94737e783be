"""JSON Lines output: one nested object for each case. Built column by column."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.outputs.base import Encoder, RecordBatch
from bix_studio.outputs.file_writer import SplitFileWriter
from bix_studio.outputs.model import OutputContext
from bix_studio.outputs.storage.staged_file import StagedFile
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.tables import Column, Table, UniqueNameAllocator
from bix_studio.rules.property_path import GROUP, PropertyPath
from bix_studio.rules.value_types import TEXT_TYPES
from bix_studio.transform.arrow_strings import (
    concat_columns,
    find_bytes,
    get_value_bytes,
    match_regex,
    to_string_array,
    to_string_scalar,
)
from bix_studio.transform.batch import StringArray
from bix_studio.transform.flatten import TableBatch

type _Fragments = list[StringArray | str]  # To concatenate; a `str` is the same for every row.

_ESCAPED_BYTES = bytes(range(32)) + b'"\\'
_JSON_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$"

_quote_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass
class _ObjectLayout:
    """The members of a JSON object: columns, embedded pages, and the tables of lists and groups."""

    members: dict[str, Column | _ObjectLayout | Table] = field(default_factory=dict)
    _pages: dict[str, _ObjectLayout] = field(default_factory=dict)
    _names: UniqueNameAllocator = field(default_factory=UniqueNameAllocator)

    def add_member(self, page_path: PropertyPath, name: str, member: Column | Table) -> None:
        """Add `member` to the embedded page at `page_path`, which is relative to this object."""
        if not page_path:
            self._insert_member(name, member)
            return
        label = page_path[0].label
        if label not in self._pages:
            self._pages[label] = _ObjectLayout()
            self._insert_member(label, self._pages[label])
        self._pages[label].add_member(page_path[1:], name, member)

    def _insert_member(self, name: str, member: Column | _ObjectLayout | Table) -> None:
        unique_name = self._names.allocate_name(name)
        self.members[unique_name if name in self.members else name] = member


def _build_layout(table: Table, tables: Sequence[Table]) -> _ObjectLayout | Column:
    """Return the layout of a row of `table`; for a list of values, the column of those values."""
    layout = _ObjectLayout()
    depth = len(table.path)
    value_columns = table.get_columns_by_role("value")
    if not table.path:
        for column in table.get_columns_by_role("key", "subscript", "run", "stamp"):
            layout.add_member((), column.name, column)
    elif [column.path for column in value_columns] == [table.path]:
        return value_columns[0]
    for column in value_columns:
        relative_path = column.path[depth:]
        is_renamed = column.selection is not None and column.selection.column is not None
        name = column.name if is_renamed or not relative_path else relative_path[-1].label
        layout.add_member(relative_path[:-1], name, column)
    for child in tables:
        if child.parent_path == table.path:
            layout.add_member(child.path[depth:-1], child.path[-1].name, child)
    return layout


class JsonLinesEncoder(Encoder):
    """Formats each row of the main table, with the rows of its child tables, as one line."""

    writes_text = True

    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        """Return a single batch with one column of lines."""
        if not len(tables[0]):
            return [pa.record_batch([to_string_array([])], ["line"])]
        batches = {rows.table.path: rows for rows in tables}
        lines = concat_columns(*_format_rows(tables[0], batches), "\n", null="null")
        return [pa.record_batch([lines], ["line"])]


def _format_rows(rows: TableBatch, batches: dict[PropertyPath, TableBatch]) -> _Fragments:
    column_values = dict(zip(rows.table.columns, rows.columns, strict=True))

    def format_member(member: Column | _ObjectLayout | Table) -> _Fragments:
        if isinstance(member, Column):
            return _format_values(member, column_values[member])
        if isinstance(member, Table):
            return _format_collection(batches[member.path], len(rows), batches)
        fragments: _Fragments = ["{"]
        for index, (name, child) in enumerate(member.members.items()):
            fragments += ["," if index else "", f"{_quote_json(name)}:", *format_member(child)]
        return [*fragments, "}"]

    return format_member(_build_layout(rows.table, [batch.table for batch in batches.values()]))


def _format_collection(
    rows: TableBatch, parent_count: int, batches: dict[PropertyPath, TableBatch]
) -> _Fragments:
    """Return each parent's list as an array, or its group as an object."""
    fragments = _format_rows(rows, batches)
    is_group = rows.table.path[-1].mode == GROUP
    if is_group:
        _, subscripts = rows.get_columns_by_role("subscript")[-1]
        fragments = ['"', _escape_text(subscripts), '":', *fragments]
    items = concat_columns(*fragments, null="null")
    offsets = np.searchsorted(rows.parent_indices, np.arange(parent_count + 1)).astype(np.int32)
    content = pc.binary_join(pa.ListArray.from_arrays(offsets, items), to_string_scalar(","))
    return ["{", content, "}"] if is_group else ["[", content, "]"]


def _format_values(column: Column, values: StringArray | str) -> _Fragments:
    """Return the JSON text of `values`, which is null for a null value."""
    if isinstance(values, str):
        return [_quote_json(values)]
    value_type = column.data_type.type
    if value_type == "json":
        return [to_string_array(list(map(_format_json_value, values.to_pylist())))]
    if value_type == "double":  # It keeps its source's notation, such as +.5
        mask = values.is_valid().to_numpy(zero_copy_only=False) & ~match_regex(values, _JSON_NUMBER)
        numbers = [repr(float(text)) for text in values.filter(mask).to_pylist()]
        return [pc.replace_with_mask(values, pa.array(mask), to_string_array(numbers))]
    if value_type in ("integer", "decimal", "boolean"):
        return [values]
    if value_type in TEXT_TYPES:
        values = _escape_text(values)
    return [concat_columns('"', values, '"')] if values.null_count else ['"', values, '"']


def _format_json_value(text: str | None) -> str | None:
    """A `json` column has JSON text for a page or list, and plain text for a single value."""
    if text is None:
        return None
    if text.startswith(("{", "[")):
        try:
            return msgspec.json.format(text, indent=-1)
        except msgspec.DecodeError, RecursionError:
            pass
    return _quote_json(text)


def _escape_text(values: StringArray) -> StringArray:
    if find_bytes(values, _ESCAPED_BYTES) is None:
        return values
    data = bytes(get_value_bytes(values))
    for code in sorted(_ESCAPED_BYTES, reverse=True):  # The backslash is first.
        if code in data:
            values = pc.replace_substring(values, chr(code), _quote_json(chr(code))[1:-1])
    return values


class JsonLinesWriter(SplitFileWriter):
    """Writes UTF-8 files with one case on each line."""

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        self.encoder = JsonLinesEncoder()

    def begin_file(self, file: StagedFile, table: Table) -> None:
        """Write nothing, since the format has no header."""

    def append_batch(self, file: StagedFile, batch: RecordBatch) -> None:
        """Write the lines in `batch`."""
        file.write(get_value_bytes(batch[0]))
