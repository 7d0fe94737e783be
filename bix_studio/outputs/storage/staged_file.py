"""A file that is hashed and synced to disk while it is written."""

import hashlib
import io
import os
from collections.abc import Buffer
from concurrent.futures import Executor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, override

from bix_studio.outputs.model import ManifestEntry
from bix_studio.outputs.storage.file_positions import FilePosition, VerifiedPrefix

SYNC_INTERVAL_BYTES = 4 * 2**20  # Syncing during the run leaves little to wait for at its end.


class FileSection(NamedTuple):
    """The rows of one table in a file that contains several, such as a sheet of a workbook."""

    manifest_path: str
    table_name: str
    row_count: int


class StagedFile(io.RawIOBase):
    """A write-only file in the staging area. Its writer maintains `row_count` or `sections`."""

    def __init__(
        self,
        name: str,
        location: Path,
        manifest_path: str,
        table_name: str,
        sync_executor: Executor,
        *,
        keep_open: bool = True,
    ) -> None:
        """Without `keep_open`, the file has a descriptor only during each write."""
        self.name = name  # Its path in the output directory, once it is published.
        self.location = location
        self.row_count = 0
        self.sections: list[FileSection] = []
        self._manifest_path = manifest_path
        self._table_name = table_name
        self._sync_executor = sync_executor
        self._last_sync = sync_executor.submit(lambda: None)
        # An interrupted run's content is kept for `restore`, and `finish` truncates what is left.
        self._stream = location.open("r+b" if location.exists() else "wb")
        self._keep_open = keep_open
        self._is_finished = False
        if not keep_open:
            self._stream.close()
        self._hash = hashlib.sha256()
        self._size = 0
        self._synced_size = 0

    @property
    def checksum(self) -> str:
        """The hexadecimal SHA-256 digest of the bytes written so far."""
        return self._hash.hexdigest()

    @override
    def writable(self) -> bool:
        return True

    @override
    def tell(self) -> int:
        return self._size

    @override
    def write(self, data: Buffer) -> int:
        self._acquire_descriptor()
        byte_count = self._stream.write(data)
        self._hash.update(data)
        self._size += byte_count
        if not self._keep_open:
            self._stream.close()
        elif self._size - self._synced_size > SYNC_INTERVAL_BYTES and self._last_sync.done():
            self._last_sync.result()  # The operating system reports a failed write only once.
            self._last_sync = self._sync_executor.submit(_sync_and_evict, self._stream.fileno())
            self._synced_size = self._size
        return byte_count

    def flush_position(self) -> FilePosition:
        """Pass the buffered bytes to the operating system, and return the current position."""
        if not self._stream.closed:
            self._stream.flush()
        return FilePosition(
            self.location.name, self._table_name, self._size, self.row_count, self.checksum
        )

    def restore(self, prefix: VerifiedPrefix) -> None:
        """Continue after `prefix`, which an interrupted run wrote."""
        self.row_count = prefix.position.row_count
        self._size = prefix.position.size
        if self._keep_open:
            self._stream.seek(self._size)
        self._hash = prefix.hash

    def finish(self) -> None:
        """Sync and close the file, unless it is closed already."""
        if not self._is_finished:
            self._acquire_descriptor()
            self._stream.flush()
            self._stream.truncate()
            self._last_sync.result()
            os.fsync(self._stream.fileno())
            self._stream.close()
            self._is_finished = True

    def abandon(self) -> None:
        """Close the file, ignoring errors such as a full disk."""
        self._is_finished = True
        with suppress(OSError):
            wait([self._last_sync])
            self._stream.close()

    def get_entries(self) -> list[ManifestEntry]:
        """Return one manifest entry for each section, or one for the whole file."""
        whole_file = FileSection(self._manifest_path, self._table_name, self.row_count)
        return [
            ManifestEntry(
                path=section.manifest_path,
                table=section.table_name,
                name=self.name,
                rows=section.row_count,
                size=self._size,
                sha256=self.checksum,
            )
            for section in self.sections or [whole_file]
        ]

    def _acquire_descriptor(self) -> None:
        if not self._keep_open and not self._is_finished:
            self._stream = self.location.open("r+b")
            self._stream.seek(self._size)


def _sync_and_evict(descriptor: int) -> None:
    """Sync a file and drop it from the page cache, where it would displace the source."""
    os.fsync(descriptor)
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
