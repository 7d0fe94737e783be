"""Lists a source's files, opens them, and detects that one has changed."""

import glob
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from errno import ELOOP, ENOENT
from functools import partial
from pathlib import Path, PurePath
from stat import S_ISREG
from typing import NamedTuple, cast

from bix_studio.errors import BixError
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_setting
from bix_studio.sources.errors import FileLayoutError, SourceEncodingError
from bix_studio.sources.files.archives import BUFFER_BYTES
from bix_studio.sources.files.formats import identify_format, select_readable_names

MAX_SUGGESTION_CANDIDATES = 5000
_IGNORED_SUFFIXES = (".bix.toml", ".DS_Store", "Thumbs.db")  # They are not named as skipped.

# zipfile raises the last two for an unsupported compression method and for encryption.
_FORMAT_ERRORS = (
    ValueError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    ZstdError,
    zipfile.BadZipFile,
    NotImplementedError,
    RuntimeError,
)


class SourceFile(NamedTuple):
    """A file of a source, with its change signature at the time of listing."""

    name: str  # Relative to the source. Generated keys and a delta's state use it.
    path: Path
    signature: str

    @classmethod
    def from_path(cls, path: Path, name: str) -> SourceFile:
        """Return the file at `path` with its current signature."""
        return cls(name, path, compute_signature(path))

    def require_unchanged(self) -> None:
        """Raise BixError if the file has changed since it was listed."""
        if compute_signature(self.path) != self.signature:
            raise BixError(
                f"{self.path} changed while it was being read.", "Run again when it is complete."
            )

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open the file. Read and parse errors in the block become a BixError that names it."""
        try:
            with self.path.open("rb", BUFFER_BYTES) as stream:
                yield cast(io.BufferedReader, stream)
            self.require_unchanged()
        except UnicodeError:
            raise SourceEncodingError(
                f"{self.path} is not in the expected encoding.",
                Message(
                    t"Set {name_setting('source.encoding', with_section=True)} to the one it"
                    t" was saved in, such as cp1252."
                ),
            ) from None
        except _FORMAT_ERRORS as error:
            is_encoding_error = isinstance(error.__cause__, UnicodeError)
            error_type = SourceEncodingError if is_encoding_error else FileLayoutError
            terminator = "" if str(error).endswith((".", "?")) else "."
            raise error_type(
                Message(t"Cannot read {self.path}: {error}{terminator}"),
                "Correct the file or the rule, or move the file out of the source.",
            ) from None
        except OSError as error:
            raise BixError(
                f"Cannot read {self.path}: {error.strerror or error}.", "Check the file."
            ) from None


def compute_signature(file: Path) -> str:
    """Return text that changes whenever `file` is modified or replaced."""
    status = file.stat()
    # On Windows, st_ctime is the creation time, which a replacement file can inherit.
    version = status.st_ino if sys.platform == "win32" else status.st_ctime_ns
    return f"{status.st_size} {status.st_mtime_ns} {version}"


class FileListing(NamedTuple):
    """The files of a source by relative name, in natural order, and those that are skipped."""

    files: dict[str, Path]
    skipped_names: list[str]


def list_files(
    pattern: Path,
    output_directory: Path,
    *,
    is_own_output: Callable[[Path], bool] = lambda file: False,
    prefer_tables: bool = False,
) -> FileListing:
    """List a file, directory or glob `pattern`.

    The rule's output is excluded: all of `output_directory` if that is below the source's
    directory, and any other file for which `is_own_output` is true.
    """
    if pattern.is_file():
        return FileListing({pattern.name: pattern}, [])
    is_directory = pattern.is_dir()
    if is_directory:
        base_directory = pattern
        files = _glob_files(pattern, "**/*")
    else:
        base_directory = _find_existing_parent(pattern)
        files = _glob_files(base_directory, str(pattern.relative_to(base_directory)))
    skipped_files = _list_hidden_entries(pattern) if is_directory else []
    if base_directory in output_directory.parents:
        files = [file for file in files if output_directory not in file.parents]
    files = [file for file in files if not file.name.endswith(_IGNORED_SUFFIXES)]
    files = [file for file in files if not is_own_output(file)]
    skipped_files += [file for file in files if file.name.startswith("~$")]  # Excel's lock files.
    files = [file for file in files if not file.name.startswith("~$")]
    if is_directory:
        formats = {file: identify_format(file.name, partial(io.FileIO, file)) for file in files}
        files = select_readable_names(formats, prefer_tables=prefer_tables)
        skipped_files += formats.keys() - files
    if not files:
        raise _create_no_files_error(pattern, base_directory)
    # Links can give a file several paths. The one with the fewest components is kept.
    deepest_first = sorted(files, key=lambda file: -len(file.parts))
    unique_files = {file.resolve(): file for file in deepest_first}.values()
    return FileListing(
        files={
            file.relative_to(base_directory).as_posix(): file
            for file in sorted(unique_files, key=_get_natural_sort_key)
        },
        skipped_names=[
            file.relative_to(base_directory).as_posix()
            for file in sorted(skipped_files, key=_get_natural_sort_key)
            if not file.name.endswith(_IGNORED_SUFFIXES)
        ],
    )


def _create_no_files_error(pattern: Path, base_directory: Path) -> BixError:
    names = [entry.name for entry in base_directory.iterdir()][:MAX_SUGGESTION_CANDIDATES]
    hint = suggest_names(pattern.name, names) or "Check the path of the source."
    if base_directory == pattern:
        return BixError(f"{pattern} contains no JSON, XML, CSV, XLSX, Parquet or zip file.", hint)
    return BixError(f"{pattern} matches no file.", hint)


def _list_hidden_entries(directory: Path) -> list[Path]:
    """Return the hidden files and directories, except for the staging areas of runs."""
    paths = (directory / name for name in glob.glob("**/.*", root_dir=directory, recursive=True))
    return [path for path in paths if not path.name.startswith(".bix")]


def _find_existing_parent(pattern: Path) -> Path:
    for parent in pattern.parents:
        if parent.is_dir():
            return parent
    raise BixError(
        f"The drive or network share {pattern.anchor} is not available.",
        Message(t"Connect it, or correct {name_setting('source.path', with_section=True)}."),
    )


def _glob_files(base_directory: Path, pattern: str) -> list[Path]:
    """Return the regular files that match, and raise if permissions could hide one.

    `glob` and `is_file` silently skip what they cannot access, which would lose cases.
    """
    find_matches = partial(glob.glob, root_dir=base_directory, recursive=True)
    directories = [""]
    for parent in PurePath(pattern).parents:
        directories += find_matches(f"{parent}/")
    try:
        for directory in directories:
            os.scandir(os.path.join(base_directory, directory, os.curdir)).close()
        paths = [base_directory / name for name in find_matches(pattern)]
        return [path for path in paths if _is_regular_file(path)]
    except PermissionError as error:
        raise BixError(
            f"Cannot read {Path(error.filename)}: {error.strerror}.",
            "Get permission to read it, or give the source a pattern that excludes it.",
        ) from None


def _is_regular_file(path: Path) -> bool:
    try:
        return S_ISREG(path.stat().st_mode)
    except OSError as error:
        if error.errno in (ENOENT, ELOOP):  # A dangling or cyclic link.
            return False
        raise


def _get_natural_sort_key(file: Path) -> list[str]:
    """Sort day10 after day9, because later files contain newer versions of a case."""
    return [re.sub(r"\d+", lambda match: match[0].zfill(20), part) for part in file.parts]
