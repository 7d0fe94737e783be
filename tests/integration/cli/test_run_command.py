"""`bix run`, `resume` and `retry`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import start_cli_process, wait_for_exit


def test_run_prints_json_line(rule_file, run_cli, tmp_path):
    result = run_cli("run", rule_file, "--json", "-k", "night", "-P", tmp_path / "p")

    location = str(tmp_path / "p" / "R_night.csv")
    expected = {
        "rule": "R",
        "run_id": "night",
        "status": "succeeded with rejects",
        "read": 2,
        "written": 1,
        "unchanged": 0,
        "rejected": 1,
        "schema": None,
        "outputs": [{"path": ".", "table": "R", "location": location, "rows": 1}],
    }
    assert {key: result.json[key] for key in expected} == expected


def test_run_with_rejects_exits_with_3(rule_file, run_cli):
    assert run_cli("run", rule_file).exit_code == 3


def test_reused_run_id_is_usage_error(rule_file, run_cli, tmp_path):
    run_cli("run", rule_file, "-k", "night", "-P", tmp_path / "p")

    result = run_cli("run", rule_file, "-k", "night")

    assert result.exit_code == 2
    assert "has been used" in result.stderr
    assert not (tmp_path / "out").exists()


def test_fail_fast_fails_at_first_reject(rule_file, run_cli):
    result = run_cli("run", rule_file, "-f", "--json")

    assert result.exit_code == 1
    assert result.json["status"] == "failed"
    assert result.json["outputs"] == []
    assert "K2" in result.stderr


def test_json_line_has_error_that_names_option(rule_file, run_cli):
    result = run_cli("run", rule_file, "-d", "soon", "--json")

    assert result.json["error"].startswith("-d 'soon'")


def test_run_continues_after_invalid_rule(rule_file, run_cli, tmp_path):
    result = run_cli("run", tmp_path / "absent.bix.toml", rule_file, "--json")

    assert result.exit_code == 2
    assert [line["status"] for line in result.json_lines] == ["failed", "succeeded with rejects"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-x"], "No such option"),
        (["-b", "0"], "Invalid value for '-b'"),
        (["-d", "01/02/2025"], "01/02/2025"),
        (["--reconcile"], "delta"),
        (["-k", " "], "run identifier"),
    ],
)
def test_usage_error_starts_no_run(rule_file, run_cli, arguments, expected_message):
    result = run_cli("run", rule_file, *arguments)

    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert "not run yet" in run_cli("history", rule_file).stdout


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [("resume", "no interrupted run"), ("retry", "no rejected case")],
)
def test_command_without_previous_run_is_usage_error(rule_file, run_cli, command, expected_message):
    result = run_cli(command, rule_file)

    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_run_does_not_import_qt(tmp_path, run_cli):
    run_cli("sample", tmp_path, "--cases", 5)
    prelude = "import sys; sys.modules['PySide6'] = None"

    result = wait_for_exit(start_cli_process("run", *tmp_path.glob("*.toml"), prelude=prelude))

    assert result.exit_code == 0


def read_output_without_run_columns(run):
    text = Path(run["outputs"][0]["location"]).read_text("utf-8")
    return text.replace(run["run_id"], "").replace(run["time"], "")


def test_run_ignores_host_time_zone_and_locale(tmp_path, run_cli):
    run_cli("sample", tmp_path, "--cases", 5)
    environment = os.environ | {"TZ": "Asia/Kathmandu", "LC_ALL": "C", "PYTHONUTF8": "0"}
    rule_files = sorted(tmp_path.glob("*.toml"))  # The CSV rule is last.

    result = wait_for_exit(start_cli_process("run", *rule_files, "--json", env=environment))

    assert result.exit_code == 0
    expected = read_output_without_run_columns(run_cli("run", rule_files[-1], "--json").json)
    assert read_output_without_run_columns(result.json_lines[-1]) == expected


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_run_shows_progress_bar_on_terminal(rule_file):
    controller_fd, terminal_fd = os.openpty()
    try:
        subprocess.run(
            [sys.executable, "-m", "bix_studio", "run", rule_file],
            stderr=terminal_fd,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        )
        terminal_output = os.read(controller_fd, 2**16).decode()
    finally:
        os.close(controller_fd)
        os.close(terminal_fd)

    assert "━" in terminal_output
    assert "2 cases" in terminal_output
