"""Stages files in a hidden subdirectory of the output directory, and publishes them by renaming."""

import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from bix_studio.errors import BixError, UsageError
from bix_studio.messages import Message, name_setting, suggest_change
from bix_studio.outputs.model import ManifestEntry, OutputContext, OutputKind
from bix_studio.outputs.storage.base import Storage
from bix_studio.outputs.storage.file_naming import FileNamer
from bix_studio.outputs.storage.staged_file import StagedFile

SYNC_THREAD_COUNT = 4
MAX_OPEN_FILES = 128  # macOS limits a process to 256 by default, and Linux to 1,024.
FINISH_THREAD_COUNT = 8
PARKED_DIRECTORY_NAME = "staged"


class PublicationError(BixError):
    """The run's output cannot be published, now or by a resume."""


def get_staging_name(staging_id: str) -> str:
    """Return the name of a run's staging subdirectory."""
    return f".bix-staging-{staging_id}"


def _flatten_name(name: str) -> str:
    """Return the name under which `name` is staged. The staging directory has no subdirectories."""
    directory, _, base_name = name.rpartition("/")
    return f"{sha256(directory.encode()).hexdigest()[:16]}_{base_name}" if directory else name


def park_staged_files(output_directory: Path, scratch_directory: Path) -> None:
    """Move an interrupted run's staging subdirectory out of the local `output_directory`.

    It stays there if `scratch_directory` is on another file system, since copying would be slow.
    """
    with suppress(OSError):
        staging_directory = output_directory / get_staging_name(scratch_directory.name)
        staging_directory.rename(scratch_directory / PARKED_DIRECTORY_NAME)


@dataclass(frozen=True)
class RenamePlan:
    """The renames that publish a run.

    It is saved before the first rename, so that it can be completed after a crash. The field
    names are stored as JSON keys.
    """

    staging: str
    names: tuple[str, ...]  # The manifest is last.
    obsolete: tuple[str, ...] = ()  # The files of the run that is being overwritten.

    def is_intact(self, storage: Storage, checksums: Mapping[str, str]) -> bool:
        """Return whether every file is either still staged or published with its checksum."""
        return all(
            storage.exists(self._get_staged_name(name))
            or storage.has_checksum(name, checksums.get(name))
            for name in self.names
        )

    def complete(
        self, storage: Storage, checksums: Mapping[str, str], *, overwrite: bool, is_recovery: bool
    ) -> None:
        """Publish the files that are still staged. With `is_recovery`, it is safe to repeat.

        Raise PublicationError, and withdraw the files published so far, if a file is missing or,
        without `overwrite`, if another process has taken its name.
        """
        pending_names = {name for name in self.names if storage.exists(self._get_staged_name(name))}
        published_names = []
        for name in self.names:
            if name in pending_names:
                continue
            if not is_recovery or not storage.has_checksum(name, checksums.get(name)):
                raise _create_missing_file_error(storage, name)
            published_names.append(name)
        # Each parent sorts before its subdirectories.
        directories = sorted(
            {name[: match.start()] for name in self.names for match in re.finditer("/", name)}
        )
        for directory in directories:
            storage.create_directory(directory)

        def sync_directories() -> None:
            for directory in ("", *directories):
                storage.sync(directory)

        # After the first rename, an obsolete name may belong to a new file.
        if not published_names:
            for name in self.obsolete:
                storage.remove(name)
        for name in filter(pending_names.__contains__, self.names):
            if name == self.names[-1]:
                sync_directories()  # The data files must be durable before the manifest appears.
            if overwrite:
                storage.move(self._get_staged_name(name), name)
            elif not storage.move_exclusive(self._get_staged_name(name), name) and not (
                # A crash may have come between creating the new name and deleting the old one.
                is_recovery and storage.has_checksum(name, checksums.get(name))
            ):
                for published_name in published_names:
                    storage.remove(published_name)
                raise _create_conflict_error(storage, name)
            published_names.append(name)
        sync_directories()
        storage.remove_directory(self.staging)

    def _get_staged_name(self, name: str) -> str:
        return f"{self.staging}/{_flatten_name(name)}"


def _create_missing_file_error(storage: Storage, name: str) -> PublicationError:
    return PublicationError(
        f"The staged file {name} was deleted from {storage.address} during the run.",
        "Keep other programs out of the hidden .bix-staging directories, and start a new run.",
    )


def _create_conflict_error(storage: Storage, name: str) -> PublicationError:
    return PublicationError(
        f"{storage.get_location(name)} exists already, so nothing was published.",
        Message(
            t"Start a new run. If this recurs, put %i in"
            t" {name_setting('file_specification.file_name')}, or rename one of the rules."
        ),
    )


class StagingArea:
    """The unpublished files of one run."""

    def __init__(self, context: OutputContext, scratch_directory: Path = Path()) -> None:
        """`scratch_directory` is the run's private directory; its name is the staging ID."""
        self.context = context
        self.storage = context.storage
        self.namer = FileNamer(context.rule, context.plan, context.run_metadata)
        self._staging_name = get_staging_name(scratch_directory.name)
        self.work_directory = self.storage.get_work_directory(self._staging_name, scratch_directory)
        self._parked_directory = scratch_directory / PARKED_DIRECTORY_NAME
        self._files: list[StagedFile] = []
        # Its threads exit when this object is garbage collected.
        self._sync_executor = ThreadPoolExecutor(SYNC_THREAD_COUNT, "sync")

    def restore_parked_files(self) -> None:
        """Undo `park_staged_files`. If that is not possible, the run writes the files again."""
        with suppress(OSError):
            self._parked_directory.rename(self.work_directory)

    def find_conflicts(self, names: Iterable[str]) -> list[str]:
        """Return the `names` that exist and may not be overwritten.

        If the rule allows overwriting, raises `BixError` for a file that is locked.
        """
        existing_names = [name for name in names if self.storage.exists(name)]
        if not self.context.rule.file_specification.overwrite:
            return existing_names
        for name in existing_names:
            self.storage.check_replaceable(name)
        return []

    def require_no_conflicts(self, names: Iterable[str]) -> None:
        """Raise `UsageError` if any of `names` exists and may not be overwritten."""
        if conflicts := self.find_conflicts(names):
            raise UsageError(
                f"{self.storage.get_location(conflicts[0])} exists already.",
                Message(
                    t"Use another run identifier, put %i in"
                    t" {name_setting('file_specification.file_name')}, or"
                    t" {suggest_change('file_specification.overwrite', True)}."
                ),
            )

    def create_file(self, name: str, manifest_path: str, table_name: str = "") -> StagedFile:
        """Create a staged file. `manifest_path` is a property path or an `OutputKind` value."""
        # On Windows, a published file would keep the permissions of a private directory.
        mode = 0o700 if os.name == "posix" else 0o777
        self.work_directory.mkdir(mode, parents=True, exist_ok=True)
        location = self.work_directory / _flatten_name(name)
        keep_open = len(self._files) < MAX_OPEN_FILES
        file = StagedFile(
            name, location, manifest_path, table_name, self._sync_executor, keep_open=keep_open
        )
        self._files.append(file)
        return file

    def delete_file(self, file: StagedFile) -> None:
        """Delete a finished file whose content has been copied into another."""
        file.location.unlink()
        self._files.remove(file)

    def finalize_files(self) -> list[ManifestEntry]:
        """Close the files, zip them if the rule says so, and return their manifest entries."""
        files = list(self._files)
        with ThreadPoolExecutor(FINISH_THREAD_COUNT) as executor:
            list(executor.map(StagedFile.finish, files))
        entries = [entry for file in files for entry in file.get_entries()]
        if not files or not self.context.rule.file_specification.zip:
            return entries
        archive = self._move_to_archive(files)
        member_entries = [replace(entry, archive=archive.name) for entry in entries]
        return member_entries + archive.get_entries()

    def prepare_publication(self, obsolete_names: Sequence[str]) -> RenamePlan:
        """Store all files durably in the staging directory, and return the renames."""
        for file in self._files:
            file.finish()
        names = tuple(file.name for file in self._files)
        self.require_staged_files()
        if conflicts := self.find_conflicts(names):
            raise _create_conflict_error(self.storage, conflicts[0])
        self.storage.stage_files(self._staging_name, [file.location for file in self._files])
        return RenamePlan(self._staging_name, names, tuple(obsolete_names))

    def get_checksums(self) -> dict[str, str]:
        """Return the SHA-256 digest of each file, by name."""
        return {file.name: file.checksum for file in self._files}

    def close(self) -> None:
        """Close the files that are still open, ignoring errors such as a full disk."""
        for file in self._files:
            file.abandon()

    def discard(self) -> None:
        """Close the files and delete the local work directory."""
        self.close()
        shutil.rmtree(self.work_directory, ignore_errors=True)

    def require_staged_files(self) -> None:
        """Raise PublicationError for a deleted file, since writing to one reports no error."""
        for file in self._files:
            if not file.location.exists():
                raise _create_missing_file_error(self.storage, file.name)

    def _move_to_archive(self, files: Sequence[StagedFile]) -> StagedFile:
        name = self.namer.get_file_name(self.context.plan.main_table.name, ".zip")
        archive = self.create_file(name, OutputKind.ARCHIVE.value)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file:
            for file in files:
                zip_file.write(file.location, file.name)
                self.delete_file(file)
        archive.finish()
        return archive
