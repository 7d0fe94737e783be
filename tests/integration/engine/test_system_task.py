"""Installing the system task, against stand-in programs that record their arguments."""

import os
import plistlib
import shlex
import subprocess
import sys

import pytest

from bix_studio.engine.system_task import get_system_task
from bix_studio.errors import BixError
from tests.support.service_managers import install_service_manager_stubs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-ins are shell scripts")


@pytest.fixture
def call_log(tmp_path, monkeypatch):
    return install_service_manager_stubs(tmp_path, monkeypatch)


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_task_exists_between_install_and_remove(call_log, platform):
    task = get_system_task(platform)
    states = [task.is_installed()]
    for change in (task.install, task.remove):
        change()
        states.append(task.is_installed())

    assert states == [False, True, False]


def test_systemd_unit_is_enabled_and_has_working_command(call_log, tmp_path):
    get_system_task("linux").install()

    unit = (tmp_path / ".config/systemd/user/bix-schedule.service").read_text()
    command = shlex.split(unit.split("ExecStart=:")[1].splitlines()[0])
    assert "systemctl --user enable bix-schedule.service" in call_log.read_text()
    assert subprocess.run([*command, "--once"]).returncode == 0


def test_launchd_agent_serves_this_state_directory(call_log, tmp_path, state_directory):
    get_system_task("darwin").install()

    agent = plistlib.loads(
        (tmp_path / "Library/LaunchAgents/bix-studio.schedule.plist").read_bytes()
    )
    assert agent["ProgramArguments"] == [
        sys.executable,
        "-m",
        "bix_studio",
        "schedule",
        "serve",
        "--state-directory",
        str(state_directory),
    ]


def test_failed_install_leaves_no_unit(call_log, tmp_path):
    (tmp_path / "bin/systemctl").write_text(
        '#!/bin/sh\n[ "$2" != enable ] || { echo masked >&2; exit 1; }'
    )
    task = get_system_task("linux")

    with pytest.raises(BixError, match="masked"):
        task.install()

    assert not task.is_installed()


def test_missing_service_manager_suggests_cron(call_log, tmp_path):
    (tmp_path / "bin/systemctl").unlink()

    with pytest.raises(BixError, match="cron"):
        get_system_task("linux").install()
