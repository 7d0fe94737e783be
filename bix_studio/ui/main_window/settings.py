"""The GUI settings that persist between sessions."""

import json
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from PySide6.QtCore import QObject, QSettings
from PySide6.QtWidgets import QSplitter, QWidget

from bix_studio.state.database import get_state_directory

MAX_RECENT_FILES = 10


class WindowSettings:
    """Typed access to `window.ini` in the state directory."""

    def __init__(self, parent: QObject) -> None:
        file = get_state_directory() / "window.ini"
        self._settings = QSettings(str(file), QSettings.Format.IniFormat, parent)

    @property
    def is_first_start(self) -> bool:
        """Whether no rule has ever been opened."""
        return not self._settings.contains("open")

    def load_theme(self) -> str:
        """Return the name of the selected theme."""
        return str(self._settings.value("theme", "System"))

    def save_theme(self, theme: str) -> None:
        """Store the name of the selected theme."""
        self._settings.setValue("theme", theme)

    def load_profile_name(self, file: Path) -> str:
        """Return the profile that was last selected for the rule `file`, or "" for none."""
        return str(self._settings.value(_get_profile_key(file), ""))

    def save_profile_name(self, file: Path, profile_name: str | None) -> None:
        """Store the profile that is selected for the rule `file`."""
        self._settings.setValue(_get_profile_key(file), profile_name or "")

    def load_open_files(self) -> list[Path]:
        """Return the rule files that were open last."""
        return self._load_paths("open")

    def save_open_files(self, files: Iterable[Path]) -> None:
        """Store the rule files to reopen at the next start."""
        self._save_paths("open", files)

    def load_recent_files(self) -> list[Path]:
        """Return the recently opened rule files, newest first."""
        return self._load_paths("recent")

    def add_recent_file(self, file: Path) -> None:
        """Move `file` to the front of the recent files."""
        older_files = [recent for recent in self.load_recent_files() if recent != file]
        self._save_paths("recent", [file, *older_files][:MAX_RECENT_FILES])

    def restore_geometry(self, window: QWidget) -> None:
        """Apply the stored size and position, if any, to `window`."""
        if self._settings.contains("geometry"):
            window.restoreGeometry(self._settings.value("geometry"))

    def restore_splitters(self, splitters: Iterable[QSplitter]) -> None:
        """Apply the stored pane sizes, if any, to `splitters`."""
        for index, splitter in enumerate(splitters):
            key = f"pane_sizes{index}"
            if self._settings.contains(key):
                splitter.restoreState(self._settings.value(key))

    def save_layout(self, window: QWidget, splitters: Iterable[QSplitter]) -> None:
        """Store the geometry of `window` and the pane sizes of `splitters`, and write the file."""
        self._settings.setValue("geometry", window.saveGeometry())
        for index, splitter in enumerate(splitters):
            self._settings.setValue(f"pane_sizes{index}", splitter.saveState())
        self._settings.sync()

    def _load_paths(self, key: str) -> list[Path]:
        return [Path(text) for text in json.loads(str(self._settings.value(key, "[]")))]

    def _save_paths(self, key: str, paths: Iterable[Path]) -> None:
        self._settings.setValue(key, json.dumps([str(path) for path in paths]))


def _get_profile_key(file: Path) -> str:
    return f"profiles/{sha256(bytes(file)).hexdigest()[:16]}"
