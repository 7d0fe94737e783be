"""An output directory on this host."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, override

from bix_studio.atomic_files import replace_file
from bix_studio.errors import BixError
from bix_studio.messages import Message, Reference
from bix_studio.outputs.storage.base import Storage

MIN_FREE_BYTES = 16 * 2**20


class LocalStorage(Storage):
    """A directory in the local file system. Files are written directly in the staging directory."""

    @override
    def get_location(self, name: str) -> str:
        return str(Path(self.address, name))

    @override
    def check_writable(self) -> None:
        directory = Path(self.address)
        nearest_existing = next(filter(Path.exists, (directory, *directory.parents)), None)
        if nearest_existing is None:
            raise BixError(
                f"The drive or network share {directory.anchor} is not available.",
                "Connect it, or choose another directory.",
            )
        try:
            tempfile.TemporaryFile(dir=nearest_existing).close()
        except OSError as error:
            raise BixError(
                f"Cannot write in {nearest_existing}: {error.strerror}.",
                Message(
                    t"Choose another directory on the File Specification"
                    t" tab{Reference(', or with -P', '')}."
                ),
            ) from None
        require_free_space(nearest_existing)

    @override
    def check_replaceable(self, name: str) -> None:
        try:
            Path(self.address, name).open("r+b").close()
        except OSError as error:
            raise BixError(
                f"Cannot replace {self.get_location(name)}: {error.strerror}.",
                "Close any program that has the file open.",
            ) from None
        self.check_removable(name)

    @override
    def check_removable(self, name: str) -> None:
        path = Path(self.address, name)
        try:
            path.rename(path)  # Changes nothing, but Windows refuses it while the file is open.
        except OSError as error:
            raise BixError(
                f"Cannot delete or replace {path}: {error.strerror}.",
                "Close any program that has the file open.",
            ) from None

    @override
    def get_work_directory(self, staging_name: str, scratch_directory: Path) -> Path:
        return Path(self.address, staging_name)

    @override
    def stage_files(self, staging_name: str, files: list[Path]) -> None:
        self.sync(staging_name)

    @override
    def exists(self, name: str) -> bool:
        return os.path.lexists(Path(self.address, name))

    @override
    def get_size(self, name: str) -> int:
        return Path(self.address, name).stat().st_size

    @override
    def open(self, name: str) -> IO[bytes]:
        return Path(self.address, name).open("rb")

    @override
    def iter_names(self) -> Iterator[str]:
        return (path.name for path in Path(self.address).glob("*"))

    @override
    def move(self, old_name: str, new_name: str) -> None:
        try:
            replace_file(Path(self.address, old_name), Path(self.address, new_name))
        except OSError as error:
            raise BixError(
                f"Cannot publish {self.get_location(new_name)}: {error.strerror}.",
                "Close any program that has the file open, then resume the run.",
            ) from None

    @override
    def move_exclusive(self, old_name: str, new_name: str) -> bool:
        old_path = Path(self.address, old_name)
        new_path = Path(self.address, new_name)
        try:
            new_path.hardlink_to(old_path)
        except FileExistsError:
            return False
        except OSError:  # The file system has no hard links, so an empty file reserves the name.
            try:
                new_path.touch(exist_ok=False)
            except FileExistsError:
                return False
            with ExitStack() as on_error:
                on_error.callback(new_path.unlink)
                self.move(old_name, new_name)
                on_error.pop_all()
        else:
            old_path.unlink()
        return True

    @override
    def remove(self, name: str) -> None:
        Path(self.address, name).unlink(missing_ok=True)

    @override
    def remove_directory(self, name: str) -> None:
        shutil.rmtree(Path(self.address, name), ignore_errors=True)

    @override
    def create_directory(self, name: str) -> None:
        Path(self.address, name).mkdir(exist_ok=True)

    @override
    def sync(self, name: str = "") -> None:
        with suppress(OSError):  # Windows and some network file systems cannot sync a directory.
            descriptor = os.open(Path(self.address, name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def require_free_space(directory: Path) -> None:
    """Raise `BixError` if the disk of `directory` has less than `MIN_FREE_BYTES` free."""
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < MIN_FREE_BYTES:
        raise BixError(
            f"The disk of {directory} has only {free_bytes // 1024:,} KB free.", "Free some space."
        )
