"""CSV encoding: RFC 4180 by default, with null as an empty field and empty text as two quotes."""

import codecs
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.outputs.base import Encoder, RecordBatch
from bix_studio.outputs.formula_guard import escape_formulas
from bix_studio.outputs.storage.staged_file import StagedFile
from bix_studio.plan.tables import Table
from bix_studio.rules.model import FileSpecification, ValueType
from bix_studio.rules.timestamps import parse_time_zone
from bix_studio.rules.value_types import TEXT_TYPES
from bix_studio.transform.arrow_strings import (
    find_bytes,
    get_value_bytes,
    join_csv_lines,
    to_string_array,
)
from bix_studio.transform.arrow_timestamps import LocalTimeColumns
from bix_studio.transform.batch import StringArray
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.flatten import TableBatch
from bix_studio.transform.kernels.delimited_text import QUOTE_ALWAYS, QUOTE_IF_NEEDED, QUOTE_NEVER


@dataclass(frozen=True)
class CsvEncoder(Encoder):
    """Formats rows as CSV lines with the options in `spec`."""

    writes_text = True

    spec: FileSpecification

    @property
    def encoding(self) -> str:
        """The name of the codec, which is `utf-8-sig` for UTF-8 with a byte order mark."""
        name = codecs.lookup(self.spec.encoding).name
        has_byte_order_mark = self.spec.byte_order_mark or self.spec.spreadsheet
        return "utf-8-sig" if name == "utf-8" and has_byte_order_mark else name

    def find_violations(self, rows: TableBatch) -> Iterator[ConstraintViolation]:
        """Yield the values that the file's encoding cannot represent."""
        if self.encoding.startswith("utf"):
            return
        reason = f"contains a character that encoding {self.spec.encoding} cannot represent"
        for column, values in rows.get_columns_by_role("key", "subscript", "value"):
            if not self.can_encode(str(get_value_bytes(values), "utf-8")):
                row_mask = np.array(
                    [not self.can_encode(text or "") for text in values.to_pylist()]
                )
                yield ConstraintViolation(column, row_mask, reason)

    def can_encode(self, text: str) -> bool:
        """Return whether the file's encoding represents `text` without loss."""
        return text.encode(self.encoding, "replace").decode(self.encoding) == text

    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        """Return one batch for each table, with a single column of CSV lines."""
        return [
            pa.record_batch([self.format_lines(rows.table, rows.columns, changes)], ["line"])
            for rows in tables
        ]

    def format_header(self, table: Table) -> str:
        """Return the header line of `table`, with its line terminator."""
        names = to_string_array([column.name for column in table.columns])
        fields = self._format_fields(names, "text", Counter())
        columns = [fields.slice(index, 1) for index in range(len(fields))]
        quoting = [self._get_quoting("text")] * len(columns)
        return str(self._join_fields(columns, quoting, self._terminator)[0].as_py())

    def format_lines(
        self, table: Table, columns: Sequence[StringArray | str], changes: Counter[str]
    ) -> StringArray:
        """Return one line for each row. A `str` in `columns` is the value of every row."""
        fields: list[StringArray | str] = []
        quoting = []
        pairs = zip(table.columns, columns, strict=True)
        for is_constant, group in groupby(pairs, lambda pair: isinstance(pair[1], str)):
            typed_values = [(column.data_type.type, values) for column, values in group]
            if is_constant:
                fields.append(self._format_constants(tuple(typed_values)))
                quoting.append(QUOTE_NEVER)
                continue
            for value_type, values in typed_values:
                fields.append(self._format_fields(values, value_type, changes))
                quoting.append(self._get_quoting(value_type))
        return self._join_fields(fields, quoting, self._terminator)

    @property
    def _terminator(self) -> str:
        return "\r\n" if self.spec.line_ending == "crlf" else "\n"

    @lru_cache(maxsize=8)  # noqa: B019 (an encoder holds only its options)
    def _format_constants(self, constants: tuple[tuple[ValueType, str], ...]) -> str:
        """Return the quoted and delimited fields of some values, each with its type."""
        fields = [
            self._format_fields(to_string_array([text]), value_type, Counter())
            for value_type, text in constants
        ]
        quoting = [self._get_quoting(value_type) for value_type, _ in constants]
        return str(self._join_fields(fields, quoting, "")[0].as_py())

    def _get_quoting(self, value_type: ValueType) -> int:
        spec = self.spec
        is_always = spec.quoting == "all" or (spec.spreadsheet and value_type in TEXT_TYPES)
        return QUOTE_ALWAYS if is_always else QUOTE_IF_NEEDED

    def _join_fields(
        self, fields: Sequence[StringArray | str], quoting: Sequence[int], end: str
    ) -> StringArray:
        return join_csv_lines(fields, self.spec.delimiter, self.spec.null_marker, end, quoting)

    def _format_fields(
        self, values: StringArray, value_type: ValueType, changes: Counter[str]
    ) -> StringArray:
        spec = self.spec
        if value_type in TEXT_TYPES:
            values = self._replace_line_breaks(values, changes)
            values = self._escape_formulas(values, changes)
        elif value_type == "date" and spec.date_format:
            values = LocalTimeColumns.from_dates(values).format_values(spec.date_format)
        elif value_type == "datetime" and (spec.datetime_format or spec.time_zone != "UTC"):
            local_times = LocalTimeColumns.from_datetimes(values, parse_time_zone(spec.time_zone))
            values = local_times.format_values(spec.datetime_format)
        return values

    def _replace_line_breaks(self, values: StringArray, changes: Counter[str]) -> StringArray:
        if self.spec.line_breaks == "keep":
            return values
        if self.spec.line_breaks == "escape":
            special_bytes = b"\r\n\\"
            replacements = {r"\\": r"\\\\", r"\r": r"\\r", r"\n": r"\\n"}
            description = "values had line breaks escaped"
        else:
            special_bytes = b"\r\n"
            replacements = {r"\r\n|\r|\n": " "}
            description = "values had line breaks replaced by spaces"
        row_mask = find_bytes(values, special_bytes)
        if row_mask is None:
            return values
        changes[description] += int(row_mask.sum())
        for pattern, replacement in replacements.items():
            values = pc.replace_substring_regex(values, pattern, replacement)
        return values

    def _escape_formulas(self, values: StringArray, changes: Counter[str]) -> StringArray:
        if not self.spec.spreadsheet:
            return values
        values, escaped_count = escape_formulas(values)
        if escaped_count:
            changes["values were prefixed with an apostrophe to prevent formulas"] += escaped_count
        return values


class CsvStream:
    """Writes the header and then lines to one CSV file, in the encoder's encoding."""

    def __init__(self, file: StagedFile, encoder: CsvEncoder, table: Table) -> None:
        self._file = file
        self._is_utf8 = encoder.encoding.startswith("utf-8")
        self._codec = codecs.getincrementalencoder(encoder.encoding)()
        header = encoder.format_header(table)
        # Codecs with an explicit byte order do not write the mark themselves.
        if encoder.spec.byte_order_mark and encoder.encoding.endswith(("-le", "-be")):
            header = "\ufeff" + header
        file.write(self._codec.encode(header))

    def append(self, lines: StringArray) -> None:
        """Write a result of `CsvEncoder.format_lines`."""
        data = get_value_bytes(lines)
        self._file.write(data if self._is_utf8 else self._codec.encode(str(data, "utf-8")))
