"""The CSV file of rejects, which accompanies the data in every format."""

from collections import Counter
from collections.abc import Sequence

from bix_studio.outputs.csv_encoding import CsvEncoder, CsvStream
from bix_studio.outputs.formula_guard import escape_formulas
from bix_studio.outputs.model import OutputKind
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.tables import Table
from bix_studio.rules.model import FileSpecification
from bix_studio.rules.output_formats import get_output_format
from bix_studio.transform.batch import StringArray


class AuxiliaryCsvFile:
    """A staged UTF-8 CSV file with default options, whatever the options of the data files."""

    def __init__(self, staging_area: StagingArea, table: Table, kind: OutputKind) -> None:
        rule = staging_area.context.rule
        spreadsheet = rule.file_specification.spreadsheet or get_output_format(rule).is_spreadsheet
        name = staging_area.namer.get_file_name(table.name, ".csv", is_table=False)
        self._encoder = CsvEncoder(FileSpecification(spreadsheet=spreadsheet))
        self._table = table
        self._file = staging_area.create_file(name, str(kind), table.name)
        self._stream = CsvStream(self._file, self._encoder, table)

    def append(self, columns: Sequence[StringArray]) -> None:
        """Write the rows that `columns` contain."""
        columns = [escape_formulas(values)[0] for values in columns]  # It is read in spreadsheets.
        self._stream.append(self._encoder.format_lines(self._table, columns, Counter()))
        self._file.row_count += len(columns[0])
