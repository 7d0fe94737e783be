"""Installs the operating system's task that runs schedules while the GUI is closed."""

import os
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import override
lazy import plistlib  # Its XML parser can fail to load on Linux once Qt has loaded libexpat.

from bix_studio.errors import BixError
from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, Reference
from bix_studio.state.database import get_state_directory

COMMAND_TIMEOUT_SECONDS = 30
WINDOWS_INTERVAL_MINUTES = 5


class SystemTask(ABC):
    """The current user's task in the operating system's service manager."""

    label: str

    @abstractmethod
    def is_installed(self) -> bool:
        """Return whether the task exists."""

    @abstractmethod
    def install(self) -> None:
        """Create or replace the task, and start it. Raise BixError if that fails."""

    @abstractmethod
    def remove(self) -> None:
        """Stop and delete the task. Raise BixError if that fails."""


class SystemdTask(SystemTask):
    """A systemd user service."""

    label = "systemd user service bix-schedule"
    _UNIT_NAME = "bix-schedule.service"

    @property
    def _file(self) -> Path:
        config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return config_directory / "systemd" / "user" / self._UNIT_NAME

    @override
    def is_installed(self) -> bool:
        return self._file.exists()

    @override
    def install(self) -> None:
        _run_program("systemctl", "--user", "daemon-reload")  # Fails without a user session.
        command = " ".join(map(_quote_systemd_argument, _build_serve_command()))
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.write_text(
            "[Unit]\nDescription=BIX Studio schedules\n\n"
            f"[Service]\nExecStart=:{command}\n"  # The colon disables variable substitution.
            "EnvironmentFile=-%h/.config/bix-studio/passwords\n"
            "Restart=on-failure\nRestartSec=30\n\n"
            "[Install]\nWantedBy=default.target\n",
            encoding="utf-8",
        )
        try:
            _run_program("systemctl", "--user", "enable", self._UNIT_NAME)
            _run_program("systemctl", "--user", "restart", self._UNIT_NAME)
        except BixError:
            self._file.unlink()
            raise

    @override
    def remove(self) -> None:
        _run_program("systemctl", "--user", "disable", "--now", self._UNIT_NAME)
        self._file.unlink()
        _run_program("systemctl", "--user", "daemon-reload")


class LaunchdTask(SystemTask):
    """A launchd agent on macOS."""

    label = "launchd agent bix-studio.schedule"
    _AGENT_NAME = "bix-studio.schedule"

    @property
    def _file(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._AGENT_NAME}.plist"

    @override
    def is_installed(self) -> bool:
        return self._file.exists()

    @override
    def install(self) -> None:
        if self.is_installed():
            self.remove()
        agent = {
            "Label": self._AGENT_NAME,
            "ProgramArguments": _build_serve_command(),
            "KeepAlive": True,
            "StandardOutPath": str(get_state_directory() / "schedule.log"),
        }
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.write_bytes(plistlib.dumps(agent))
        try:
            _run_program("launchctl", "load", str(self._file))
        except BixError:
            self._file.unlink()
            raise

    @override
    def remove(self) -> None:
        _run_program("launchctl", "unload", str(self._file))
        self._file.unlink()


class WindowsTask(SystemTask):
    """A Task Scheduler task that runs the due schedules every few minutes."""

    label = 'Task Scheduler task "BIX Studio"'
    _TASK_NAME = "BIX Studio"

    @override
    def is_installed(self) -> bool:
        try:
            _run_program("schtasks", "/Query", "/TN", self._TASK_NAME)
        except BixError:
            return False
        return True

    @override
    def install(self) -> None:
        command = subprocess.list2cmdline([*_build_serve_command(), "--once"])
        recurrence = ("/SC", "MINUTE", "/MO", str(WINDOWS_INTERVAL_MINUTES))
        _run_program(
            "schtasks", "/Create", "/F", "/TN", self._TASK_NAME, *recurrence, "/TR", command
        )

    @override
    def remove(self) -> None:
        _run_program("schtasks", "/Delete", "/F", "/TN", self._TASK_NAME)


def get_system_task(platform: str = sys.platform) -> SystemTask:
    """Return the task for `platform`, a value of `sys.platform`."""
    if platform == "win32":
        return WindowsTask()
    return LaunchdTask() if platform == "darwin" else SystemdTask()


def _build_serve_command() -> list[str]:
    program = [sys.executable, "-m", "bix_studio"]
    return [*program, "schedule", "serve", "--state-directory", str(get_state_directory())]


def _quote_systemd_argument(argument: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})
    return f'"{argument.translate(escapes)}"'


def _run_program(name: str, *arguments: str) -> None:
    hint = Message(
        t"Have another scheduler, such as cron, run:"
        t" {Reference('bix schedule serve --once', 'the scheduler command in the manual')}"
    )
    program = shutil.which(name)
    if program is None:
        raise BixError(f"This host has no {name} program.", hint)
    try:
        result = subprocess.run(
            [program, *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BixError(f"{name} did not exit within {COMMAND_TIMEOUT_SECONDS} s.", hint) from None
    if result.returncode:
        output = truncate_text((result.stderr or result.stdout).strip().rstrip("."))
        raise BixError(f"{name} failed with exit code {result.returncode}: {output}.", hint)
