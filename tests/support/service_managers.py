"""Stand-ins for systemctl, launchctl and schtasks, so that no test reaches the real ones."""

_SCRIPT = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls.log"
case "$1" in
  /Create) echo task > "$HOME/task" ;;
  /Delete) : > "$HOME/task" ;;
  /Query) [ -s "$HOME/task" ] ;;
esac
"""


def install_service_manager_stubs(directory, monkeypatch):
    """Make `directory` the home directory, with only stand-ins on PATH. Return their call log."""
    program_directory = directory / "bin"
    program_directory.mkdir()
    for name in ("systemctl", "launchctl", "schtasks"):
        (program_directory / name).write_text(_SCRIPT)
        (program_directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(program_directory))
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return directory / "calls.log"
