"""An `sftp://` output directory."""

import logging
import uuid
from pathlib import Path, PurePosixPath
from typing import override
from urllib.parse import unquote

lazy from fsspec.implementations.sftp import SFTPFileSystem

from bix_studio.errors import BixError
from bix_studio.outputs.storage.fsspec_storage import TIMEOUT_SECONDS, FsspecStorage
lazy from bix_studio.outputs.storage.ssh_host_keys import HostKeyPolicy

DEFAULT_PORT = 22


class SftpStorage(FsspecStorage):
    """A directory on an SSH server whose host key is trusted."""

    required_packages = "fsspec paramiko"

    @override
    def stage_files(self, staging_name: str, files: list[Path]) -> None:
        self.create_directory(staging_name)
        super().stage_files(staging_name, files)

    @override
    def create_directory(self, name: str) -> None:
        with self._connect() as file_system:
            file_system.makedirs(self._get_path(name), exist_ok=True)

    @override
    def move(self, old_name: str, new_name: str) -> None:
        with self._connect() as file_system:
            old_path = self._get_path(old_name)
            new_path = self._get_path(new_name)
            try:
                file_system.ftp.posix_rename(old_path, new_path)
            except OSError:  # That is an OpenSSH extension; the standard rename replaces no file.
                if not self.exists(old_name):
                    raise
                if self.exists(new_name):  # It is deleted with the staging directory.
                    file_system.ftp.rename(new_path, f"{old_path}.{uuid.uuid4().hex}")
                file_system.ftp.rename(old_path, new_path)

    @override
    def move_exclusive(self, old_name: str, new_name: str) -> bool:
        with self._connect() as file_system:
            try:  # Unlike OpenSSH's posix-rename, the protocol's own rename never replaces a file.
                file_system.ftp.rename(self._get_path(old_name), self._get_path(new_name))
            except OSError:
                if self.exists(old_name) and self.exists(new_name):
                    return False
                raise
        return True

    @override
    def close(self) -> None:
        if self._file_system is not None:
            self._file_system.client.close()
        super().close()

    @property
    @override
    def _root(self) -> str:
        return unquote(self._url.path)

    @override
    def _find_probe_directory(self, file_system: SFTPFileSystem) -> str:
        root = PurePosixPath(self._root)
        return next(str(path) for path in (root, *root.parents) if file_system.exists(str(path)))

    @override
    def _probe_permissions(self, file_system: SFTPFileSystem, path: str) -> None:
        """Also rename the file, which publication requires and some servers forbid."""
        file_system.pipe_file(path, b"")
        try:
            file_system.ftp.rename(path, f"{path}.renamed")
        except OSError as error:
            file_system.rm_file(path)
            raise BixError(
                f"{self.address} does not allow files to be renamed ({error}).",
                "Ask for that permission; files are uploaded under a temporary name.",
            ) from None
        file_system.rm_file(f"{path}.renamed")

    @override
    def _delete_directory(self, file_system: SFTPFileSystem, path: str) -> None:
        super()._delete_directory(file_system, path)
        file_system.rmdir(path)

    @override
    def _create_file_system(self) -> SFTPFileSystem:
        # Without a handler, paramiko prints tracebacks to standard error.
        logging.getLogger("paramiko").addHandler(logging.NullHandler())
        credentials = self._credentials
        file_system = SFTPFileSystem(
            self._url.hostname,
            port=self._url.port or DEFAULT_PORT,
            username=self._url.username and unquote(self._url.username),
            password=credentials.password,
            key_filename=credentials.key_file and str(credentials.key_file),
            timeout=TIMEOUT_SECONDS,
            host_key_policy=HostKeyPolicy(credentials.host_key),
            skip_instance_cache=True,
        )
        file_system.ftp.get_channel().settimeout(TIMEOUT_SECONDS)
        return file_system
