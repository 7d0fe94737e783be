"""Saving schedules and running them when they are due."""

import os
import re
import signal

import pytest

from bix_studio.engine.scheduler import list_due_schedules
from bix_studio.sample.rules import write_sample
from bix_studio.state.schedules import get_schedule_record, list_schedule_records
from tests.support.helpers import start_cli_process, wait_for_exit, wait_until
from tests.support.scheduling import make_due

RECURRENCE = ("--repeat", "weekdays", "--at", "02:30", "--zone", "Europe/Paris")


@pytest.fixture
def rule_file(tmp_path, run_cli):
    """A rule that the schedule Nightly runs with -c."""
    file = write_sample(tmp_path, 5)[0]
    assert run_cli("schedule", "add", "Nightly", file, *RECURRENCE, "-c").exit_code == 0
    return file


def test_add_prints_next_run_times(rule_file, run_cli):
    result = run_cli("schedule", "add", "Other", rule_file, *RECURRENCE)

    assert len(re.findall(r"(Mon|Tue|Wed|Thu|Fri) .* 02:30", result.stdout)) == 5


def test_schedule_does_not_run_before_due_time(rule_file, run_cli):
    assert run_cli("schedule", "serve", "--once").stdout == ""


def test_concurrent_schedulers_run_missed_schedule_once(rule_file, run_cli):
    make_due("Nightly")

    processes = [start_cli_process("schedule", "serve", "--once") for _ in range(3)]
    output = "".join(wait_for_exit(process).stdout for process in processes)

    assert output.count("succeeded") == 1
    assert run_cli("history", rule_file, "--json").json["flags"] == ["-c"]


def test_paused_schedule_runs_only_after_undo(rule_file, run_cli):
    run_cli("schedule", "pause", "nightly")
    make_due("Nightly")
    assert run_cli("schedule", "serve", "--once").stdout == ""

    run_cli("schedule", "pause", "nightly", "--undo")
    make_due("Nightly")
    assert "succeeded" in run_cli("schedule", "serve", "--once").stdout


def test_missing_rule_file_is_recorded_as_failure(rule_file, run_cli):
    make_due("Nightly")
    rule_file.unlink()

    result = run_cli("schedule", "serve", "--once")

    assert result.exit_code == 1
    assert "could not start" in result.stdout
    assert "could not start" in run_cli("schedule", "list").stdout
    assert list_due_schedules() == []


def test_remove_deletes_schedule(rule_file, run_cli):
    assert run_cli("schedule", "remove", "Nightly").exit_code == 0
    assert list_schedule_records() == []


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_serve_runs_until_sigterm(rule_file):
    make_due("Nightly")
    process = start_cli_process("schedule", "serve")
    wait_until(lambda: get_schedule_record("Nightly").last_status == "succeeded")

    process.send_signal(signal.SIGTERM)

    assert wait_for_exit(process).exit_code == 0
