"""XLSX output: one sheet for each table.

XlsxWriter builds the workbook with only its header rows, since it takes microseconds for each cell.
The data rows are formatted with Arrow and appended to a staged file for each sheet, which a resumed
run continues. They are inserted while that workbook is copied to the output.
"""

import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from isal import isal_zlib
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from bix_studio.errors import BixError, UsageError
from bix_studio.messages import Message, name_setting
from bix_studio.outputs.base import Encoder, RecordBatch
from bix_studio.outputs.file_writer import SplitFileWriter
from bix_studio.outputs.formats.xlsx_blocks import append_block, iter_block_xml, summarize_blocks
from bix_studio.outputs.formats.xlsx_layout import (
    SheetNameAllocator,
    measure_column_widths,
    measure_header_widths,
)
from bix_studio.outputs.formats.xlsx_rows import NUMBER_FORMATS, RowFormatter
from bix_studio.outputs.model import ManifestEntry, OutputContext, OutputKind
from bix_studio.outputs.storage.staged_file import FileSection, StagedFile
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.tables import Table
from bix_studio.rules.property_path import format_path
from bix_studio.transform.arrow_strings import get_value_bytes, to_mask
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.flatten import TableBatch

MAX_ROWS = 1_048_575  # Excluding the header.
MAX_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767  # In UTF-16 code units.
MAX_FORMATTED_CELLS = 100_000  # At a time, which bounds the memory of their XML.
COMPRESSION_LEVEL = 2
_END_OF_ROWS = b"</sheetData>"


class XlsxEncoder(Encoder):
    """Passes normalized text through, because a cell needs its row number."""

    def find_violations(self, rows: TableBatch) -> Iterator[ConstraintViolation]:
        """Yield the values that are too long for a cell."""
        reason = f"longer than the {MAX_CELL_LENGTH:,} characters of an Excel cell"
        for column, values in rows.get_columns_by_role("key", "subscript", "value"):
            # The UTF-8 length is an upper bound, so only long values need an exact test.
            if len(get_value_bytes(values)) <= MAX_CELL_LENGTH:
                continue
            is_too_long = to_mask(pc.greater(pc.binary_length(values), MAX_CELL_LENGTH)).copy()
            for row_index in is_too_long.nonzero()[0]:
                utf16_bytes = values[row_index].as_py().encode("utf-16-le")
                is_too_long[row_index] = len(utf16_bytes) > 2 * MAX_CELL_LENGTH
            yield ConstraintViolation(column, is_too_long, reason)

    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        """Return one batch of text columns for each table."""
        return [
            pa.record_batch(rows.to_arrays(), [column.name for column in rows.table.columns])
            for rows in tables
        ]


class _Sheet(NamedTuple):
    table: Table
    worksheet: Worksheet


class XlsxWriter(SplitFileWriter):
    """Writes one workbook in constant memory, starting a new sheet every `split_rows` rows."""

    encoder = XlsxEncoder()

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        self.tables = context.plan.tables
        self._template = io.BytesIO()
        self._workbook = xlsxwriter.Workbook(self._template, {"in_memory": True})
        self._header_format = self._workbook.add_format({"bold": True, "bottom": 1})
        self._sheet_names = SheetNameAllocator()
        self._sheets: dict[StagedFile, _Sheet] = {}  # By the file of their data rows.
        formats = [self._workbook.add_format({"num_format": text}) for text in NUMBER_FORMATS]
        # The library has no public way to get a format's index in the style sheet.
        self._row_formatter = RowFormatter([item._get_xf_index() for item in formats])

    @property
    def is_appendable(self) -> bool:
        """The sheets' files can be appended to, until `finish` moves them into the workbook."""
        return True

    def validate_output(self) -> list[str]:
        """Require that no table has more columns than a sheet."""
        for table in self.context.plan.tables:
            if len(table.columns) > MAX_COLUMNS:
                raise UsageError(
                    f"Table {table.name} has {len(table.columns):,} columns;"
                    f" Excel's limit is {MAX_COLUMNS:,}.",
                    "Use CSV output.",
                )
        return []

    def open(self) -> None:
        """Create the staged file and the first sheet of each table."""
        main_table = self.context.plan.main_table
        name = self.staging_area.namer.get_data_file_name(main_table.name)
        self._file = self.staging_area.create_file(name, format_path(main_table.path))
        super().open()

    def create_data_file(self, table: Table) -> StagedFile:
        """Create the temporary file for the rows of a new sheet."""
        name = f".sheet{len(self._sheets)}.tmp"
        return self.staging_area.create_file(name, self._get_manifest_path(table), table.name)

    def begin_file(self, file: StagedFile, table: Table) -> None:
        """Add a sheet with the header of `table`."""
        worksheet = self._workbook.add_worksheet(self._sheet_names.allocate_name(table))
        worksheet.freeze_panes(1, 0)
        for index, column in enumerate(table.columns):
            _write_header(worksheet, index, column.name, self._header_format)
        self._sheets[file] = _Sheet(table, worksheet)
        append_block(file, b"", measure_header_widths(table))

    def append_batch(self, file: StagedFile, batch: RecordBatch) -> None:
        """Append the XML of `batch` to a sheet's file."""
        table = self._sheets[file].table
        if file.row_count + len(batch) > MAX_ROWS:
            raise BixError(
                f"Table {table.name} exceeds Excel's limit of {MAX_ROWS:,} rows.",
                Message(
                    t"Set {name_setting('file_specification.split_rows')} to continue on"
                    t" further sheets, or use CSV or Parquet output."
                ),
            )
        block_row_count = max(MAX_FORMATTED_CELLS // batch.num_columns, 1000)
        for start in range(0, len(batch), block_row_count):
            rows = batch[start : start + block_row_count]
            xml = self._row_formatter.format_rows(table, rows, file.row_count + start + 2)
            append_block(file, xml, measure_column_widths(table, rows))

    def write_removed_keys(self, batches: Iterable[TableBatch]) -> None:
        """Write the removed keys to a last sheet."""
        self.tables = [self.context.plan.removed_table]
        super().open()
        for rows in batches:
            self.write(self.encoder.encode([rows], Counter()))

    def finish(self) -> list[ManifestEntry]:
        """Write the workbook to its staged file, and delete each sheet's file once it is copied."""
        xml_sizes = {}
        for file, (table, worksheet) in self._sheets.items():
            file.finish()
            xml_sizes[file], column_widths = summarize_blocks(file.location)
            worksheet.dim_rowmax = file.row_count
            worksheet.autofilter(0, 0, file.row_count, len(table.columns) - 1)
            for index, width in enumerate(column_widths):
                worksheet.set_column(index, index, width)
            section = FileSection(self._get_manifest_path(table), table.name, file.row_count)
            self._file.sections.append(section)
        self._workbook.close()
        self._copy_template_with_rows(xml_sizes)
        return []

    def _get_manifest_path(self, table: Table) -> str:
        if table is self.context.plan.removed_table:
            return OutputKind.REMOVED_KEYS.value
        return format_path(table.path)

    def _copy_template_with_rows(self, xml_sizes: dict[StagedFile, int]) -> None:
        files_by_member_name = {
            f"xl/worksheets/sheet{number}.xml": file for number, file in enumerate(self._sheets, 1)
        }
        with (
            zipfile.ZipFile(self._template) as template,
            zipfile.ZipFile(self._file, "w", zipfile.ZIP_DEFLATED) as output,
        ):
            for name in template.namelist():
                if file := files_by_member_name.get(name):
                    _write_sheet(output, name, template.read(name), file, xml_sizes[file])
                    self.staging_area.delete_file(file)
                else:
                    output.writestr(name, template.read(name))


def _write_sheet(
    output: zipfile.ZipFile, name: str, template_xml: bytes, rows_file: StagedFile, xml_size: int
) -> None:
    prefix, end_tag, suffix = template_xml.partition(_END_OF_ROWS)
    needs_zip64 = xml_size + len(template_xml) >= zipfile.ZIP64_LIMIT
    with output.open(name, "w", force_zip64=needs_zip64) as member:
        # ISA-L deflates five times as fast as zlib, and `zipfile` has no public way to choose it.
        compressor = isal_zlib.compressobj(COMPRESSION_LEVEL, wbits=-zlib.MAX_WBITS)
        vars(member)["_compressor"] = compressor
        member.write(prefix)
        member.writelines(iter_block_xml(rows_file.location))
        member.write(end_tag + suffix)


def _write_header(worksheet: Worksheet, index: int, name: str, header_format: Format) -> None:
    if name.startswith("<r>") and name.endswith("</r>"):
        # `write_string` would treat this as rich text markup, so it is split into fragments.
        worksheet.write_rich_string(0, index, name[:1], name[1:2], name[2:], header_format)
    else:
        worksheet.write_string(0, index, name, header_format)
