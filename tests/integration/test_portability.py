"""Behaviour that differs on Windows, with that system's responses simulated."""

import errno
import io
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import keyring
import keyring.backends.Windows
import psutil
import pytest

from bix_studio.cli.common import is_terminal
from bix_studio.engine.run import supervisor
from bix_studio.errors import BixError, CancelledError
from bix_studio.outputs.storage.local import LocalStorage
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import parse_time_zone
from bix_studio.sources.files.listing import compute_signature, list_files
from bix_studio.state.alert_urls import load_alert_url
from tests.support.helpers import write_json_lines, write_rule


@pytest.fixture
def source_file(tmp_path):
    return write_json_lines(tmp_path / "cases.jsonl", [{"pzInsKey": "K1", "a": "1"}])


def test_run_expands_wildcard(source_file, tmp_path, run_cli):
    for name in ("A", "B"):
        write_rule(tmp_path, source_file, [".a"], name=name)

    result = run_cli("run", tmp_path / "*.toml")

    assert result.stdout.count("succeeded") == 2


def test_run_reports_wildcard_without_match(tmp_path, run_cli):
    assert "*.toml" in run_cli("run", tmp_path / "*.toml").stderr


def test_output_directory_on_missing_drive_is_reported(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BixError, match="drive or network share"):
        patch.setattr(Path, "exists", lambda path: False)
        LocalStorage(str(tmp_path)).check_writable()


def test_source_on_missing_drive_is_reported(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BixError, match="drive or network share"):
        patch.setattr(Path, "is_dir", lambda path: False)
        list_files(tmp_path / "*.jsonl", tmp_path / "out")


def test_signature_on_windows_changes_if_file_is_replaced(source_file, tmp_path, monkeypatch):
    copy = shutil.copy2(source_file, tmp_path / "copy")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        signature = compute_signature(source_file)
        copy.replace(source_file)

        assert compute_signature(source_file) != signature


def test_purge_deletes_nothing_while_file_is_open(source_file, tmp_path, run_cli, monkeypatch):
    rule_file = write_rule(tmp_path, source_file, [".a"])
    run_cli("run", rule_file)
    rename = Path.rename

    def rename_unless_open(path, target):
        if path.name == "R_R-1.csv":
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_unless_open)

    assert "Close any program" in run_cli("purge", rule_file, "R-1", "--yes").stderr
    assert len(list(tmp_path.rglob("*_R-1.csv"))) == 2


def test_staged_files_are_closed_before_cancelled_run_is_cleaned_up(
    source_file, tmp_path, monkeypatch
):
    cancel_event = threading.Event()
    open_paths = []
    clean_up = supervisor.clean_up_failed_run

    def cancel_before_files_are_finalized(*arguments, **options):
        cancel_event.set()
        raise CancelledError

    def record_open_files(*arguments, **options):
        paths = [Path(file.path) for file in psutil.Process().open_files()]
        open_paths.append([path for path in paths if path.is_relative_to(tmp_path / "out")])
        clean_up(*arguments, **options)

    monkeypatch.setattr(StagingArea, "finalize_files", cancel_before_files_are_finalized)
    monkeypatch.setattr(supervisor, "clean_up_failed_run", record_open_files)
    rule = load_rule(write_rule(tmp_path, source_file, [".a"]))

    supervisor.run_rule(rule, RunOptions(), "run", cancel_event)

    assert open_paths == [[]]


def test_null_device_is_not_terminal_on_windows(monkeypatch):
    null_device = SimpleNamespace(isatty=lambda: True, buffer=io.BytesIO())

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert not is_terminal(null_device)


def test_time_zone_name_is_case_insensitive():
    assert parse_time_zone("europe/paris").key == "Europe/Paris"


def test_win32_error_means_keyring_is_unavailable(monkeypatch):
    class Win32Error(Exception):
        pass

    def raise_win32_error(*arguments):
        raise Win32Error(1312, "CredRead")

    pywintypes = SimpleNamespace(error=Win32Error)
    monkeypatch.setattr(keyring.backends.Windows, "pywintypes", pywintypes, raising=False)
    monkeypatch.setattr(keyring, "get_password", raise_win32_error)

    assert load_alert_url("entry") is None
