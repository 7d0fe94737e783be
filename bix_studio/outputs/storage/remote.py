"""Selects the storage class for the scheme of a remote directory."""

from pathlib import Path
from urllib.parse import urlsplit

from bix_studio.outputs.storage.base import Storage
from bix_studio.outputs.storage.fsspec_storage import FsspecStorage, StorageCredentials
from bix_studio.outputs.storage.s3 import S3Storage
from bix_studio.outputs.storage.sftp import SftpStorage

STORAGE_CLASSES: dict[str, type[FsspecStorage]] = {"s3": S3Storage, "sftp": SftpStorage}


def create_remote_storage(
    address: str, password: str | None, host_key: str | None, key_file: Path | None
) -> Storage:
    """Return the storage for the validated URL `address`. It connects on first use."""
    storage_class = STORAGE_CLASSES[urlsplit(address).scheme]
    return storage_class(address, StorageCredentials(password, host_key, key_file))
