"""Alerts, and the retries of failed scheduled runs."""

import json
import re

import pytest

from bix_studio.state.schedules import get_schedule_record
from tests.support.alert_listener import NOTIFICATIONS, URL_ENV, URL_SECRET
from tests.support.helpers import write_json_lines, write_rule
from tests.support.scheduling import make_due

VALID_CASE = {"pzInsKey": "K1", "n": "1", "P": {"a": "1"}}
INVALID_CASE = {"pzInsKey": "PRIVATE-KEY", "n": "PRIVATE-VALUE"}


@pytest.fixture
def create_rule(tmp_path, listener):
    def create(cases, extra_text=""):
        source = write_json_lines(tmp_path / "in.jsonl", cases)
        file = write_rule(tmp_path, source, [(".n", "integer"), ".P.a"])
        file.write_text(file.read_text() + NOTIFICATIONS + extra_text)
        return file

    return create


@pytest.mark.parametrize(
    ("extra_text", "expected_types"), [("", []), ('events = ["success"]', ["success"])]
)
def test_success_alerts_only_on_request(create_rule, run_cli, listener, extra_text, expected_types):
    run_cli("run", create_rule([VALID_CASE], extra_text))

    assert [alert["type"] for alert in listener.alerts] == expected_types


@pytest.mark.parametrize(
    ("flags", "expected_title"), [([], "R succeeded with rejects"), (["-f"], "R failed")]
)
def test_alert_contains_no_case_data(create_rule, run_cli, listener, flags, expected_title):
    run_cli("run", create_rule([VALID_CASE, INVALID_CASE]), *flags)

    (alert,) = listener.alerts
    assert alert["title"] == expected_title
    assert "PRIVATE" not in json.dumps(alert)


def test_schema_alert_does_not_name_members_of_embedded_pages(create_rule, run_cli, listener):
    run_cli("run", create_rule([VALID_CASE]))

    run_cli("run", create_rule([VALID_CASE | {"Channel": "web", "P": {"a": "1", "PRIVATE": 1}}]))

    (alert,) = listener.alerts
    assert "2 new properties: .Channel\n" in alert["message"]


def test_invalid_rule_alerts(create_rule, run_cli, listener):
    file = create_rule([VALID_CASE])
    file.write_text(file.read_text().replace(".P.a", "no dot"))

    assert run_cli("run", file).exit_code == 2
    assert [alert["title"] for alert in listener.alerts] == ["R failed"]


@pytest.mark.parametrize("fault", ["refused", "invalid", "unset"])
def test_unsent_alert_is_logged_without_failing_run(
    create_rule, run_cli, listener, monkeypatch, fault
):
    listener.status = 500
    monkeypatch.setenv(
        URL_ENV, {"refused": listener.url, "invalid": URL_SECRET, "unset": ""}[fault]
    )
    file = create_rule([VALID_CASE], 'events = ["success"]')

    result = run_cli("run", file)

    log = run_cli("history", file, "--run", "R-1").stdout
    assert result.exit_code == 0
    assert "The alert was not sent" in log
    assert URL_SECRET not in log + result.stdout + result.stderr


@pytest.fixture
def serve_failing_schedule(create_rule, run_cli):
    """A function that makes a failing yearly schedule due, and serves it."""
    run_cli("schedule", "add", "S", create_rule([INVALID_CASE]), "--cron", "0 0 29 2 *", "-f")

    def serve():
        make_due("S")
        return run_cli("schedule", "serve", "--once")

    return serve


def test_failed_schedule_is_retried_three_times_with_one_alert(serve_failing_schedule, listener):
    retry_numbers = []
    for _ in range(4):
        serve_failing_schedule()
        retry_numbers.append(get_schedule_record("S").retry_number)

    assert retry_numbers == [1, 2, 3, 0]
    assert len(listener.alerts) == 1


def test_serve_logs_with_timestamp_and_level(serve_failing_schedule):
    assert re.match(
        r"\d{4}-\d\d-\d\dT[\d:+-]+ ERROR S: R-1 failed", serve_failing_schedule().stdout
    )


def test_schedule_list_prints_json(serve_failing_schedule, run_cli):
    serve_failing_schedule()

    line = run_cli("schedule", "list", "--json").json

    assert (line["name"], line["last_status"], line["retry"]) == ("S", "failed", 1)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_schedule_with_unreadable_rule_alerts(
    serve_failing_schedule, tmp_path, listener, is_deleted
):
    file = tmp_path / "R.bix.toml"
    file.write_text("name = [")
    if is_deleted:
        file.unlink()

    serve_failing_schedule()

    assert [alert["title"] for alert in listener.alerts] == ["R.bix.toml failed"]


def test_unparsable_rule_alerts_as_its_last_run_would(create_rule, run_cli, listener):
    file = create_rule([VALID_CASE])
    run_cli("run", file)
    file.write_text("name = [")

    assert run_cli("run", file).exit_code == 2
    assert [alert["title"] for alert in listener.alerts] == ["R failed"]
