"""CSV output: one series of files for each table."""

from bix_studio.errors import UsageError
from bix_studio.outputs.base import RecordBatch
from bix_studio.outputs.csv_encoding import CsvEncoder, CsvStream
from bix_studio.outputs.file_writer import SplitFileWriter
from bix_studio.outputs.model import OutputContext
from bix_studio.outputs.storage.staged_file import StagedFile
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.tables import Table


class CsvWriter(SplitFileWriter):
    """Writes CSV files with the rule's options."""

    encoder: CsvEncoder

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        self.encoder = CsvEncoder(context.rule.file_specification)
        self._streams: dict[StagedFile, CsvStream] = {}

    def validate_output(self) -> list[str]:
        """Require that the encoding represents the headers, the options and the run identifier."""
        spec = self.encoder.spec
        constants = [
            ("Run identifier", self.context.run_metadata.run_id),
            ("null_marker", spec.null_marker),
            ("date_format", spec.date_format or ""),
            ("datetime_format", spec.datetime_format or ""),
        ]
        for table in self.tables:
            constants += [("Column name", column.name) for column in table.columns]
        constants.append(("delimiter", spec.delimiter))
        for description, text in constants:
            if not self.encoder.can_encode(text):
                raise UsageError(
                    f"{description} {text!r} cannot be written in encoding {spec.encoding}.",
                    "Change it, or set encoding to utf-8.",
                )
        return []

    def begin_file(self, file: StagedFile, table: Table) -> None:
        """Write the header line."""
        self._streams[file] = CsvStream(file, self.encoder, table)

    def append_batch(self, file: StagedFile, batch: RecordBatch) -> None:
        """Write the lines in `batch`."""
        self._streams[file].append(batch[0])
