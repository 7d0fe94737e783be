"""Atomic file replacement: write a temporary file, then rename it over the destination."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

REPLACE_TIMEOUT_SECONDS = 2
_RETRY_INTERVAL_SECONDS = 0.05
_FILE_IN_USE_WINERRORS = (5, 32)  # ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.


def replace_file(source: Path, destination: Path) -> None:
    """Rename `source` over `destination`.

    Windows refuses that while a reader, such as a virus scanner, has either file open, so there it
    is retried for `REPLACE_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(destination)
            return
        except PermissionError as error:
            is_in_use = getattr(error, "winerror", None) in _FILE_IN_USE_WINERRORS
            if not is_in_use or time.monotonic() >= deadline:
                raise
        time.sleep(_RETRY_INTERVAL_SECONDS)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` when the block succeeds.

    An existing file's permissions are kept. On failure the temporary file is deleted.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary_path
        if path.exists():
            shutil.copymode(path, temporary_path)
        replace_file(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise


def write_text_atomically(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8, flushed to disk and with line endings unchanged."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="\n") as stream,
    ):
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
