"""An `s3://` output directory."""

from typing import override

lazy from s3fs import S3FileSystem

from bix_studio.outputs.storage.fsspec_storage import TIMEOUT_SECONDS, FsspecStorage


class S3Storage(FsspecStorage):
    """A key prefix in an existing bucket. S3 has no directories to create or delete."""

    required_packages = "s3fs"

    @override
    def move(self, old_name: str, new_name: str) -> None:
        # S3 cannot rename, and fsspec's `mv` would treat `[` in a name as a glob pattern.
        with self._connect() as file_system:
            file_system.cp_file(self._get_path(old_name), self._get_path(new_name))
            file_system.rm_file(self._get_path(old_name))

    @override
    def move_exclusive(self, old_name: str, new_name: str) -> bool:
        # Multipart copies and some S3-compatible servers ignore IfNoneMatch.
        if self.exists(new_name):
            return False
        old_path = self._get_path(old_name)
        with self._connect() as file_system:
            try:
                file_system.cp_file(old_path, self._get_path(new_name), IfNoneMatch="*")
            except FileExistsError:
                return False
            file_system.rm_file(old_path)
        return True

    @property
    @override
    def _root(self) -> str:
        return self.address.removeprefix("s3://")

    @override
    def _create_file_system(self) -> S3FileSystem:
        return S3FileSystem(
            use_listings_cache=False,
            skip_instance_cache=True,
            config_kwargs={"connect_timeout": TIMEOUT_SECONDS, "read_timeout": TIMEOUT_SECONDS},
        )
