"""The interface of an output directory, on this host or on a server."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, cast

MAX_MANIFEST_COUNT = 1000


def is_remote(address: str) -> bool:
    """Return whether `address` is a URL and not a local path."""
    return "://" in address


def compute_sha256(stream: IO[bytes]) -> str:
    """Return the hexadecimal SHA-256 digest of the contents of `stream`."""
    # Local, zip and fsspec streams all have `readinto`, which `IO` does not declare.
    return hashlib.file_digest(cast("io.BufferedIOBase", stream), "sha256").hexdigest()


class Storage(ABC):
    """An output directory. Every `name` is relative to it, with `/` as the separator."""

    def __init__(self, address: str) -> None:
        self.address = address

    @abstractmethod
    def get_location(self, name: str) -> str:
        """Return the full path or URL of `name`."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise `BixError` unless the directory can be written or created. Leaves no file."""

    def check_replaceable(self, name: str) -> None:  # noqa: B027
        """Raise `BixError` if the existing file `name` is known to be locked or read-only."""

    def check_removable(self, name: str) -> None:  # noqa: B027
        """Raise `BixError` if another program is known to prevent deleting the file `name`."""

    @abstractmethod
    def get_work_directory(self, staging_name: str, scratch_directory: Path) -> Path:
        """Return the local directory in which to write the files for `stage_files`."""

    @abstractmethod
    def stage_files(self, staging_name: str, files: list[Path]) -> None:
        """Store the finished `files` durably in the subdirectory `staging_name`."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Return whether `name` exists."""

    @abstractmethod
    def get_size(self, name: str) -> int:
        """Return the size of `name` in bytes, or raise `FileNotFoundError`."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """Open `name` for reading, or raise `FileNotFoundError`."""

    def has_checksum(self, name: str, checksum: str | None) -> bool:
        """Return whether the file `name` exists and has the SHA-256 digest `checksum`."""
        if not self.exists(name):
            return False
        with self.open(name) as stream:
            return compute_sha256(stream) == checksum

    @abstractmethod
    def iter_names(self) -> Iterator[str]:
        """Yield the names in the directory itself; none if it does not exist."""

    def list_manifests(self) -> list[str]:
        """Return up to `MAX_MANIFEST_COUNT` file names that contain `manifest`."""
        names = (name for name in self.iter_names() if "manifest" in name)
        return list(islice(names, MAX_MANIFEST_COUNT))

    @abstractmethod
    def move(self, old_name: str, new_name: str) -> None:
        """Rename a file, replacing any file called `new_name`."""

    @abstractmethod
    def move_exclusive(self, old_name: str, new_name: str) -> bool:
        """Rename a file unless `new_name` exists, in one atomic step. Return False if it exists."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete the file `name`, if it exists."""

    @abstractmethod
    def remove_directory(self, name: str) -> None:
        """Delete the subdirectory `name` and its files, ignoring errors."""

    def create_directory(self, name: str) -> None:  # noqa: B027
        """Create the subdirectory `name` unless it exists, on storage that has directories."""

    def sync(self, name: str = "") -> None:  # noqa: B027
        """Make the entries of the subdirectory `name` durable, where that takes a call."""

    def close(self) -> None:  # noqa: B027
        """Close any connection. The next operation opens a new one."""
