"""The common part of the remote storage classes, which are built on fsspec."""

import uuid
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, ClassVar, override
from urllib.parse import urlsplit

from bix_studio.errors import BixError, TransientError
from bix_studio.formatting import truncate_text
from bix_studio.outputs.storage.base import Storage

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

TIMEOUT_SECONDS = 30

# paramiko and botocore report these with exception classes of their own.
_AUTHENTICATION_ERROR_WORDS = ("Authentication", "authentication", "Credentials")


@dataclass(frozen=True)
class StorageCredentials:
    """The rule's login settings for a server. S3 uses the AWS configuration instead."""

    password: str | None = field(default=None, repr=False)
    host_key: str | None = None
    key_file: Path | None = None


class FsspecStorage(Storage):
    """A remote directory. Files are written locally, then uploaded to the staging directory."""

    required_packages: ClassVar[str]  # The arguments for `pip install`.

    def __init__(self, address: str, credentials: StorageCredentials) -> None:
        super().__init__(address.rstrip("/"))
        self._url = urlsplit(self.address)
        self._credentials = credentials
        self._file_system: AbstractFileSystem | None = None

    @property
    @abstractmethod
    def _root(self) -> str:
        """The directory's path in the fsspec file system."""

    @abstractmethod
    def _create_file_system(self) -> AbstractFileSystem:
        """Import the client library and connect."""

    def _find_probe_directory(self, file_system: AbstractFileSystem) -> str:
        """Return the directory in which `check_writable` writes its test file."""
        return self._root

    def _probe_permissions(self, file_system: AbstractFileSystem, path: str) -> None:
        """Create and delete the test file `path`."""
        file_system.pipe_file(path, b"")
        file_system.rm_file(path)

    @override
    def get_location(self, name: str) -> str:
        return f"{self.address}/{name}"

    @override
    def check_writable(self) -> None:
        with self._connect() as file_system:
            probe_path = f"{self._find_probe_directory(file_system)}/.bix-{uuid.uuid4().hex}"
            self._probe_permissions(file_system, probe_path)

    @override
    def get_work_directory(self, staging_name: str, scratch_directory: Path) -> Path:
        return scratch_directory / "files"

    @override
    def stage_files(self, staging_name: str, files: list[Path]) -> None:
        with self._connect() as file_system:
            for file in files:
                file_system.put_file(str(file), self._get_path(f"{staging_name}/{file.name}"))

    @override
    def exists(self, name: str) -> bool:
        try:
            self.get_size(name)  # fsspec's own `exists` returns False for any error.
        except FileNotFoundError:
            return False
        return True

    @override
    def get_size(self, name: str) -> int:
        with self._connect(raise_not_found=True) as file_system:
            return int(file_system.info(self._get_path(name))["size"])

    @override
    def open(self, name: str) -> IO[bytes]:
        with self._connect(raise_not_found=True) as file_system:
            stream: IO[bytes] = file_system.open(self._get_path(name), "rb")
            return stream

    @override
    def iter_names(self) -> Iterator[str]:
        try:
            with self._connect(raise_not_found=True) as file_system:
                paths = file_system.ls(self._root, detail=False)
        except FileNotFoundError:
            paths = []
        return (PurePosixPath(path).name for path in paths)

    @override
    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._connect(raise_not_found=True) as file_system:
            file_system.rm_file(self._get_path(name))

    @override
    def remove_directory(self, name: str) -> None:
        with suppress(BixError), self._connect() as file_system:
            self._delete_directory(file_system, self._get_path(name))

    @override
    def close(self) -> None:
        self._file_system = None

    def _delete_directory(self, file_system: AbstractFileSystem, path: str) -> None:
        for file_path in file_system.ls(path, detail=False):
            file_system.rm_file(file_path)

    def _get_path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _connect(self, *, raise_not_found: bool = False) -> Iterator[AbstractFileSystem]:
        """Yield the connected file system, and translate its errors to `BixError`.

        With `raise_not_found`, a `FileNotFoundError` is passed on unchanged.
        """
        try:
            if self._file_system is None:
                self._file_system = self._create_file_system()
            yield self._file_system
        except ImportError:
            raise BixError(
                f"Support for {self._url.scheme}:// directories is not installed.",
                f"Install it with: pip install {self.required_packages}",
            ) from None
        except BixError:
            raise
        except Exception as error:  # The client libraries share no base class.
            if raise_not_found and isinstance(error, FileNotFoundError):
                raise
            self.close()
            raise self._translate_error(error) from None

    def _translate_error(self, error: Exception) -> BixError:
        detail = f"{type(error).__name__}: {error}"
        if self._credentials.password:
            detail = detail.replace(self._credentials.password, "***")
        detail = truncate_text(detail)
        is_login_error = any(word in detail for word in _AUTHENTICATION_ERROR_WORDS)
        if is_login_error or isinstance(error, PermissionError):
            return BixError(
                f"{self.address} denied access ({detail}).",
                "Check the credentials and their permissions.",
            )
        if isinstance(error, FileNotFoundError):
            return BixError(
                f"{self.address} was not found ({detail}).", "Check the bucket or directory name."
            )
        return TransientError(
            f"Cannot reach {self.address} ({detail}).", "Check the URL and the network."
        )
