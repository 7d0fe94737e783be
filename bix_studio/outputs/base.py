"""The interface of an output format: an encoder for the workers and a writer for the supervisor."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence

from pyarrow import RecordBatch as RecordBatch

from bix_studio.outputs.model import ManifestEntry, OutputContext, RunSummary
from bix_studio.outputs.storage.file_positions import FilePosition, VerifiedPrefix
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.transform.batch import Reject
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.flatten import TableBatch


class Encoder(ABC):
    """Does the part of writing that needs no order. It is pickled and sent to the workers."""

    writes_text = False  # Each encoded batch is one column of the file's text.

    def find_violations(self, rows: TableBatch) -> Iterable[ConstraintViolation]:
        """Return the values that this output cannot store. Each one rejects only its own case."""
        return ()

    @abstractmethod
    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        """Convert `tables` to the batches that `Writer.write` takes.

        Values that an option altered are counted in `changes`, by description.
        """


class Writer(ABC):
    """Writes encoded batches in order. Nothing that it writes is visible before publication.

    The order of calls is `check`, `open`, `write`, `write_removed_keys`, `finish` and `commit`.
    `close` may follow any of them.
    """

    encoder: Encoder
    writes_after_reading = False  # The source must be read to its end before `open`.

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        self.context = context
        self.staging_area = staging_area

    @property
    def is_appendable(self) -> bool:
        """Whether a resumed run can continue the staged files, and so needs no copy of the rows."""
        return False

    def flush_files(self) -> list[FilePosition]:
        """If `is_appendable`, return the positions of the files changed since the last call."""
        return []

    def restore_files(self, prefixes: Sequence[VerifiedPrefix]) -> None:  # noqa: B027
        """After `open`, continue each file from its last position. They are in creation order."""

    def get_file_names(self) -> list[str]:
        """Return the names of the files that every run writes."""
        return self.staging_area.namer.list_data_file_names()

    def validate_output(self) -> list[str]:
        """Raise `BixError` if the run cannot be written; otherwise return any notices."""
        return []

    def contains_run(self) -> bool:
        """Return whether the output already contains a run with this run identifier."""
        return False

    def contains_deltas(self) -> bool:
        """Return whether the output contains an earlier delta of this rule."""
        return False

    def creates_main_table(self) -> bool:
        """Return whether this run creates the table that earlier deltas should have filled."""
        return False

    @abstractmethod
    def open(self) -> None:
        """Create the staged files, or begin the transaction."""

    @abstractmethod
    def write(self, batches: Sequence[RecordBatch]) -> list[Reject]:
        """Write one result of `Encoder.encode`, and return the cases that the output rejected."""

    @abstractmethod
    def write_removed_keys(self, batches: Iterable[TableBatch]) -> None:
        """Write the keys of the cases that were deleted or have left the filter."""

    @abstractmethod
    def finish(self) -> list[ManifestEntry]:
        """Complete the output, and return manifest entries for the outputs that are not files."""

    def count_unmarked_rows(self) -> tuple[int, int] | None:
        """Return a table's row counts before and after `commit`, if nothing else will show it."""
        return None

    def commit(self, summary: RunSummary) -> None:  # noqa: B027
        """Publish the outputs that are not files."""

    def interrupt(self) -> None:  # noqa: B027
        """Abort a blocked write. Called from another thread."""

    def close(self) -> None:  # noqa: B027
        """Release all resources, and roll back anything that was not committed."""
