import errno
import stat
from pathlib import Path

import pytest

from bix_studio import atomic_files
from bix_studio.atomic_files import replace_atomically, write_text_atomically


def test_write_text_atomically_leaves_no_temporary_file(tmp_path):
    write_text_atomically(tmp_path / "file", "é\n")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": "é\n".encode()}


def test_write_text_atomically_keeps_permissions(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(0o640)
    expected_mode = stat.S_IMODE(path.stat().st_mode)
    write_text_atomically(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == expected_mode


def test_replace_atomically_keeps_old_content_on_error(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ValueError, match="failed"), replace_atomically(tmp_path / "file") as path:
        path.write_text("partial")
        raise ValueError("failed")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def open_file(tmp_path, monkeypatch):
    """A file with a reader, which the first failed rename closes. Renames fail as on Windows."""
    path = tmp_path / "file"
    path.write_text("old")
    replace = Path.replace

    def replace_unless_open(source, destination):
        if stream.closed:
            return replace(source, destination)
        stream.close()
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = 5
        raise error

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with path.open() as stream:
        yield path


def test_write_text_atomically_waits_for_reader_to_close_file(open_file):
    write_text_atomically(open_file, "new")
    assert open_file.read_text() == "new"


def test_write_text_atomically_fails_if_file_is_open_after_timeout(open_file, monkeypatch):
    monkeypatch.setattr(atomic_files, "REPLACE_TIMEOUT_SECONDS", 0)
    with pytest.raises(PermissionError):
        write_text_atomically(open_file, "new")
    assert open_file.read_text() == "old"
