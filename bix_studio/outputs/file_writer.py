"""The base class of the formats that write series of files."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence

from bix_studio.outputs.base import RecordBatch, Writer
from bix_studio.outputs.model import ManifestEntry, OutputContext, OutputKind
from bix_studio.outputs.storage.file_positions import FilePosition, VerifiedPrefix
from bix_studio.outputs.storage.staged_file import StagedFile
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.tables import Table
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.property_path import format_path
from bix_studio.transform.batch import Reject
from bix_studio.transform.flatten import TableBatch


class SplitFileWriter(Writer):
    """Writes a series of files for each of `tables`, starting a new one every `split_rows` rows."""

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        self.tables: Sequence[Table] = context.plan.tables
        if not get_output_format(context.rule).has_file_per_table:
            self.tables = [context.plan.main_table]
        self._split_rows = context.rule.file_specification.split_rows
        self._part_counts: Counter[str] = Counter()
        self._open_files: list[StagedFile] = []  # In the order of `tables`.
        self._changed_files: list[StagedFile] = []  # Since the last `flush_files`.

    @property
    def is_appendable(self) -> bool:
        """Text can be appended to, unlike a format whose footer describes its content."""
        return self.encoder.writes_text

    def create_data_file(self, table: Table) -> StagedFile:
        """Create the next staged file of `table`."""
        self._part_counts[table.name] += 1
        part_number = self._part_counts[table.name]
        name = self.staging_area.namer.get_data_file_name(table.name, part_number)
        return self.staging_area.create_file(name, format_path(table.path), table.name)

    @abstractmethod
    def begin_file(self, file: StagedFile, table: Table) -> None:
        """Write the header of a new file for `table`."""

    @abstractmethod
    def append_batch(self, file: StagedFile, batch: RecordBatch) -> None:
        """Write encoded rows to `file`."""

    def end_file(self, file: StagedFile) -> None:
        """Write the footer of `file`, if the format has one."""

    def open(self) -> None:
        """Create the first file of each table."""
        self._open_files = [self._create_next_file(table) for table in self.tables]

    def write(self, batches: Sequence[RecordBatch]) -> list[Reject]:
        """Append each batch to its table's file, starting a new file where one is full."""
        for index, (table, remaining) in enumerate(zip(self.tables, batches, strict=True)):
            while len(remaining):
                file = self._open_files[index]
                if file.row_count == self._split_rows:
                    self.end_file(file)
                    file.finish()
                    file = self._create_next_file(table)
                    self._open_files[index] = file
                batch = remaining
                if self._split_rows:
                    batch = remaining[: self._split_rows - file.row_count]
                self.append_batch(file, batch)
                file.row_count += len(batch)
                remaining = remaining[len(batch) :]
        return []

    def write_removed_keys(self, batches: Iterable[TableBatch]) -> None:
        """Write the removed keys to a file of their own, in the format of the data files."""
        table = self.context.plan.removed_table
        name = self.staging_area.namer.get_removed_file_name()
        file = self.staging_area.create_file(name, OutputKind.REMOVED_KEYS.value, table.name)
        self.begin_file(file, table)
        for rows in batches:
            self.append_batch(file, self.encode_removed_keys(rows))
            file.row_count += len(rows)
        self.end_file(file)

    def encode_removed_keys(self, rows: TableBatch) -> RecordBatch:
        """Convert rows of the plan's `removed_table` to the argument of `append_batch`."""
        return self.encoder.encode([rows], Counter())[0]

    def flush_files(self) -> list[FilePosition]:
        """Return the positions of the open files, and of those completed since the last call."""
        files = self._changed_files
        self._changed_files = list(self._open_files)
        return [file.flush_position() for file in files]

    def restore_files(self, prefixes: Sequence[VerifiedPrefix]) -> None:
        """Reopen each file, which rewrites the same header, and skip to the end of its rows."""
        table_indices = {table.name: index for index, table in enumerate(self.tables)}
        restored_indices = set[int]()
        for prefix in prefixes:
            index = table_indices[prefix.position.table_name]
            if index in restored_indices:  # The previous file is complete, with its footer.
                self._open_files[index].finish()
                self._open_files[index] = self._create_next_file(self.tables[index])
            self._open_files[index].restore(prefix)
            restored_indices.add(index)
        self._changed_files = list(self._open_files)

    def finish(self) -> list[ManifestEntry]:
        """End the last file of each table."""
        for file in self._open_files:
            self.end_file(file)
        return []

    def _create_next_file(self, table: Table) -> StagedFile:
        file = self.create_data_file(table)
        self.begin_file(file, table)
        self._changed_files.append(file)
        return file
