"""Runs against a fake Pega DX API."""

import itertools
import json
import socket
import threading
import time

import msgspec
import pytest

from bix_studio.engine.endpoints import compute_state_key
from bix_studio.engine.run.supervisor import run_rule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.sources.api.data_view import ViewMetadata
from bix_studio.sources.api.rate_limit import RateLimiter
from tests.support import servers
from tests.support.fake_pega import FakePegaServer, FakeResponse, create_error
from tests.support.helpers import (
    DELTA_FILTER,
    get_shared_data_path,
    read_output_keys,
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

PROPERTIES = [".pyStatusWork", (".pxUpdateDateTime", "datetime"), ".l().x", ".g{}"]
VIEW_PROPERTIES = PROPERTIES[:2]
CASES = [
    {
        "pzInsKey": f"W S-{number:02}",
        "pxObjClass": "A-Other" if number == 3 else "A-Claim",
        "pyStatusWork": "Open" if number % 2 else "New",
        "pxUpdateDateTime": f"2025-01-{number:02}T00:00:00.000Z",
        "l": [{"x": str(number)}] * (number % 3),
        "g": {"k": "é/?"},
    }
    for number in range(1, 26)
]


@pytest.fixture(params=[False, True], ids=["numbered_pages", "keyset"])
def either_paging(pega, request):
    pega.compares_text = request.param


@pytest.fixture
def pega(monkeypatch):
    monkeypatch.setattr("bix_studio.sources.api.retry.RETRY_DELAYS_SECONDS", (0.01, 0.01))
    monkeypatch.setattr("bix_studio.engine.run.context.RETRY_DELAYS_SECONDS", (0.01,))
    with FakePegaServer(CASES) as server:
        yield server


@pytest.fixture
def open_cases_rule(pega, tmp_path):
    conditions = [{"property": ".pyStatusWork", "operator": "contains", "value": "pe"}]
    return write_rule(tmp_path, pega.settings, PROPERTIES, filter={"conditions": conditions})


@pytest.fixture
def get_check_error(pega, tmp_path, run_cli):
    """Run `bix check` with changed source settings, and return its error output."""

    def run_check(**settings):
        result = run_cli("check", write_rule(tmp_path, {**pega.settings, **settings}, PROPERTIES))
        assert result.exit_code != 0
        assert servers.PASSWORD not in result.stderr
        return result.stderr

    return run_check


def test_output_equals_file_source_despite_token_expiry_and_transient_failures(pega, tmp_path):
    request_numbers = itertools.count(1)
    failures = {
        4: FakeResponse(429, headers={"Retry-After": "0"}),
        9: FakeResponse(503, b"<html>down</html>"),
        20: FakeResponse(500),
        21: FakeResponse(429, headers={"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"}),
    }
    pega.max_token_uses = 15
    pega.intercept = lambda path: failures.get(next(request_numbers))
    api_rule = write_rule(tmp_path, {**pega.settings, "oauth": True}, PROPERTIES, class_="A-Claim")
    file = write_json_lines(tmp_path / "c.jsonl", CASES)
    file_rule = write_rule(tmp_path, file, PROPERTIES, name="F", class_="A-Claim")

    record = run_extract(api_rule)

    assert read_output_tables(record) == read_output_tables(run_extract(file_rule))
    assert record.written == 24
    assert len(pega.issued_tokens) > 1


def test_generated_rule_gives_same_tables_as_recorded_response(tmp_path, run_cli):
    file = get_shared_data_path("pega-dx-v1/case-A-11039.json")
    api_rule = tmp_path / "api.bix.toml"
    file_rule = tmp_path / "file.bix.toml"
    login = ("--user", servers.USER, "--password-env", servers.PASSWORD_ENV)
    run_cli("new", file, file_rule)
    expected_tables = read_output_tables(run_extract(file_rule))

    with FakePegaServer([json.loads(file.read_text())["content"]]) as pega:
        result = run_cli("new", pega.address, api_rule, "--data-view", "D_List", *login)

        assert result.exit_code == 0
        assert run_cli("check", api_rule).exit_code == 0
        assert read_output_tables(run_extract(api_rule)) == expected_tables


def test_no_case_is_fetched_if_view_has_all_properties(pega, tmp_path):
    record = run_extract(write_rule(tmp_path, pega.settings, VIEW_PROPERTIES))

    assert record.written == 25
    assert pega.fetched_keys == []


@pytest.mark.usefixtures("either_paging")
def test_only_matching_cases_are_fetched(pega, open_cases_rule):
    record = run_extract(open_cases_rule, updated_from="2025-01-20", key_to="W S-23")

    assert read_output_keys(record) == ["W S-21", "W S-23"]
    assert sorted(pega.fetched_keys) == ["W S-21", "W S-23"]


def test_explain_reports_case_excluded_by_filter(open_cases_rule, run_cli):
    assert "excluded by" in run_cli("explain", open_cases_rule, "W S-02").stdout


def test_preview_shows_matching_case(open_cases_rule, run_cli):
    assert "W S-01" in run_cli("preview", open_cases_rule).stdout


@pytest.mark.parametrize("comparators", [{"GT", "GTE", "LTE", "EQ", "IS_NULL"}, {"GTE", "LTE"}])
def test_delta_fetches_only_its_window_with_any_supported_comparators(pega, tmp_path, comparators):
    pega.supported_comparators = comparators
    delta_filter = {**DELTA_FILTER, "watermark": ".pxUpdateDateTime"}
    rule = write_rule(tmp_path, pega.settings, PROPERTIES, filter=delta_filter)
    assert run_extract(rule).watermark == "2025-01-25T00:00:00.000Z"
    pega.cases["W S-05"] = {**CASES[4], "pxUpdateDateTime": "2025-02-01T00:00:00.000Z"}
    pega.request_paths.clear()

    assert read_output_keys(run_extract(rule)) == ["W S-05"]
    assert set(pega.fetched_keys) == {"W S-05", "W S-25"}


def test_forbidden_or_missing_case_is_retryable_reject(pega, tmp_path):
    failures = {"02": FakeResponse(403, b"<html>no</html>"), "04": FakeResponse(404)}
    pega.intercept = lambda path: failures.get(path[-2:])
    rule = write_rule(tmp_path, pega.settings, PROPERTIES)

    rejects = read_reject_rows(run_extract(rule))

    statuses = [(reject["key"], reject["reason"][-3:]) for reject in rejects]
    assert statuses == [("W S-02", "403"), ("W S-04", "404")]
    failures.clear()
    assert read_output_keys(run_extract(rule, "retry")) == ["W S-02", "W S-04"]


@pytest.mark.usefixtures("either_paging")
def test_run_resumes_after_outage_then_cancellation(pega, tmp_path, run_cli):
    rule = write_rule(tmp_path, pega.settings, PROPERTIES)
    cancel_event = threading.Event()

    def cancel_during_throttling(path):
        if not path.endswith("17"):
            return None
        cancel_event.set()
        return FakeResponse(429, headers={"Retry-After": "300"})

    pega.intercept = lambda path: FakeResponse(502) if path.endswith("12") else None
    assert "HTTP 502" in run_cli("run", rule, "-b", 5).stderr
    pega.intercept = cancel_during_throttling
    assert run_rule(load_rule(rule), RunOptions(), "resume", cancel_event).status == "cancelled"
    pega.intercept = lambda path: None
    pega.request_paths.clear()

    assert len(set(read_output_keys(run_extract(rule, "resume")))) == 25
    assert min(pega.fetched_keys) == "W S-16"


def test_retry_after_delays_shared_rate_limiter(pega, tmp_path, monkeypatch):
    waits = []
    acquire = RateLimiter.acquire

    def record_and_skip_wait(limiter):
        waits.append(limiter._next_request_time - time.monotonic())
        limiter._next_request_time = 0
        acquire(limiter)

    monkeypatch.setattr(RateLimiter, "acquire", record_and_skip_wait)
    responses = iter([FakeResponse(429, headers={"Retry-After": "500"})])
    pega.intercept = lambda path: next(responses, None)

    record = run_extract(write_rule(tmp_path, pega.settings, PROPERTIES[:1]))

    assert record.written == 25
    assert 400 < waits[1] <= 500


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"user": "other"}, "user and password"),
        ({"user": "other", "oauth": True}, "client ID"),
        ({"data_view": "D_Other"}, "no data view D_Other"),
    ],
)
def test_check_names_wrong_setting(get_check_error, settings, expected_message):
    assert expected_message in get_check_error(**settings)


def test_new_rule_keeps_and_sends_data_view_parameters(pega, tmp_path, run_cli):
    pega.parameter_names = ["pyStatusWork"]
    rule = tmp_path / "api.bix.toml"
    login = ("--user", servers.USER, "--password-env", servers.PASSWORD_ENV)
    view = ("--data-view", "D_List", "--data-view-parameter", "pyStatusWork=New")

    run_cli("new", pega.address, rule, *view, *login)

    assert read_output_keys(run_extract(rule)) == [case["pzInsKey"] for case in CASES[1::2]]


def test_delta_with_other_parameters_does_not_reuse_watermark(pega, tmp_path):
    pega.parameter_names = ["pyStatusWork"]
    delta_filter = {**DELTA_FILTER, "watermark": ".pxUpdateDateTime"}
    state_keys = set()
    for status in ("Open", "New"):
        settings = {**pega.settings, "data_view_parameters": {"pyStatusWork": status}}
        rule = load_rule(write_rule(tmp_path, settings, VIEW_PROPERTIES, filter=delta_filter))
        state_keys.add(compute_state_key(rule, RunOptions()))

    assert len(state_keys) == 2


def test_check_quotes_error_and_lists_parameters(pega, get_check_error):
    pega.parameter_names = ["Region"]

    error = get_check_error()

    assert "HTTP 400, Required parameter is missing" in error
    assert "Its parameters are Region." in error


def test_server_error_text_is_reported(pega, get_check_error):
    pega.intercept = lambda path: create_error(500, "Database is unavailable")

    assert "HTTP 500, Database is unavailable" in get_check_error()


def test_class_filter_uses_field_that_only_metadata_lists(pega, tmp_path):
    pega.default_fields = ["pyStatusWork"]

    record = run_extract(write_rule(tmp_path, pega.settings, PROPERTIES[:1], class_="A-Other"))

    assert read_output_keys(record) == ["W S-03"]
    assert pega.fetched_keys == []


def test_run_does_not_require_metadata(pega, tmp_path):
    pega.intercept = lambda path: FakeResponse(403) if path.endswith("/metadata") else None

    assert run_extract(write_rule(tmp_path, pega.settings, VIEW_PROPERTIES)).written == 25


def test_check_reports_login_page(pega, get_check_error):
    login_page = FakeResponse(200, b"\n<!DOCTYPE html><form>", {"Content-Type": "text/html"})
    pega.intercept = lambda path: login_page

    assert "HTML page, probably a login page" in get_check_error()


def test_redirect_is_not_followed(pega, get_check_error):
    with FakePegaServer([]) as other_server:
        location = other_server.address.replace("127.0.0.1", "localhost")
        pega.intercept = lambda path: FakeResponse(307, headers={"Location": location})

        assert "redirected the request to localhost" in get_check_error()
        assert other_server.request_paths == []


def test_cluster_option_is_ignored_to_keep_rate_limit(tmp_path):
    with (
        FakePegaServer([{"pzInsKey": "K1", "a": "1"}]) as pega,
        socket.create_server(("127.0.0.1", 0)) as unresponsive_server,
    ):
        rule = write_rule(tmp_path, pega.settings, [".a"])
        cluster_address = f"tcp://127.0.0.1:{unresponsive_server.getsockname()[1]}"

        assert run_extract(rule, cluster=cluster_address).written == 1


@pytest.mark.parametrize("parameters", [None, {"Region": {}}, ["Region"]])
def test_metadata_keeps_fields_despite_unknown_form_of_parameters(parameters):
    body = json.dumps({"fields": [{"fieldID": "pyID"}], "parameters": parameters})

    metadata = msgspec.json.decode(body, type=ViewMetadata)

    assert [field.name for field in metadata.fields] == ["pyID"]
    assert metadata.get_parameter_names() == []
