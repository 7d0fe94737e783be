"""Rules, state and manifests that release 9fb2663 stored open whole and send no case again."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.helpers import read_csv
from tests.support.release_snapshot import restore_release_snapshot

TABLE_DELTA_RULES = ["to_csv", "to_xml", "without_id", "replaced", "appended"]
DELTA_RULES = [*TABLE_DELTA_RULES, "from_files"]


@pytest.fixture(autouse=True)
def release_directory(tmp_path, monkeypatch, state_directory):
    restore_release_snapshot(tmp_path)
    monkeypatch.setenv("BIX_STUDIO_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


def execute_sql(database_file, statement, *parameters):
    with closing(sqlite3.connect(database_file)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def update_case(table, key, amount):
    statement = f"UPDATE {table} SET pxCommitDateTime = ?, pzPVStream = ? WHERE pzInsKey = ?"
    execute_sql("source.db", statement, "2025-02-01 00:00:00", json.dumps({"Amount": amount}), key)


def read_delivered_keys(output_directory, table, run_id):
    return sorted(row["pzInsKey"] for row in read_csv(output_directory / f"{table}_{run_id}.csv"))


@pytest.mark.parametrize("name", DELTA_RULES)
def test_history_lists_released_runs(run_cli, name):
    lines = run_cli("history", f"{name}.bix.toml", "--json").json_lines

    assert [(line["run_id"], line["status"], line["written"]) for line in lines] == [
        (f"{name}-1", "succeeded", 6),
        (f"{name}-2", "succeeded", 2),
    ]


@pytest.mark.parametrize("options", [[], ["--reconcile"]])
@pytest.mark.parametrize("name", DELTA_RULES)
def test_released_delta_sends_no_case_again(run_cli, name, options):
    line = run_cli("run", f"{name}.bix.toml", "--json", *options).json

    assert line["status"] == "succeeded"
    assert (line["run_id"], line["written"], line["removed"]) == (f"{name}-3", 0, 0)


@pytest.mark.parametrize("name", TABLE_DELTA_RULES)
def test_released_delta_sends_only_the_changed_case(run_cli, name):
    update_case("pc_work", "K3", "9.99")

    assert run_cli("run", f"{name}.bix.toml", "--json").json["written"] == 1


def test_released_watermark_is_kept(run_cli):
    assert "2025-01-11T00:00:00" in run_cli("watermark", "to_csv.bix.toml").stdout


def test_released_open_reject_is_retried(run_cli):
    update_case("pc_rejects", "K2", "12")

    line = run_cli("retry", "with_rejects.bix.toml", "--json").json

    assert (line["status"], line["written"]) == ("succeeded", 1)


def test_explain_finds_case_of_released_run(run_cli):
    assert "to_csv-2" in run_cli("explain", "to_csv.bix.toml", "K7").stdout


def test_released_interrupted_run_is_listed_as_failed(run_cli):
    lines = run_cli("history", "interrupted_run.bix.toml", "--json").json_lines

    assert [line["status"] for line in lines] == ["succeeded", "failed"]


def test_resume_of_released_interrupted_run_names_the_remedy(run_cli):
    result = run_cli("resume", "interrupted_run.bix.toml")

    assert result.exit_code == 2
    assert "new run" in result.stderr


def test_cases_of_released_interrupted_run_are_sent_by_next_run(run_cli, tmp_path):
    line = run_cli("run", "interrupted_run.bix.toml", "--json").json

    output_directory = tmp_path / "out" / "interrupted_run"
    assert read_delivered_keys(output_directory, "interrupted_run", line["run_id"]) == ["K2", "K7"]


def test_released_interrupted_publication_is_completed_once(run_cli, tmp_path):
    name = "interrupted_publication"

    line = run_cli("run", f"{name}.bix.toml", "--json").json

    assert line["written"] == 0
    assert read_delivered_keys(tmp_path / "out" / name, name, f"{name}-2") == ["K2", "K7"]
    assert run_cli("verify", f"out/{name}/manifest_{name}-2.csv").exit_code == 0


@pytest.mark.parametrize(
    "manifest",
    [
        "to_csv/manifest_to_csv-1.csv",
        "to_xml/manifest_to_xml-2.xml",
        "replaced/manifest_replaced-2.csv",
        "full/manifest_full_Q1.csv",
    ],
)
def test_released_manifest_verifies(run_cli, manifest):
    assert run_cli("verify", f"out/{manifest}").exit_code == 0


def test_purge_of_released_run_deletes_its_rows(run_cli):
    assert run_cli("purge", "appended.bix.toml", "appended-2", "--yes").exit_code == 0

    run_ids = execute_sql("warehouse.db", "SELECT DISTINCT pxRunIdentifier FROM appended")
    assert run_ids == [("appended-1",)]


def test_cases_of_purged_released_run_are_sent_again(run_cli):
    run_cli("purge", "replaced.bix.toml", "replaced-2", "--yes")

    assert run_cli("run", "replaced.bix.toml", "--json").json["written"] == 2


def test_released_connection_opens(run_cli):
    assert run_cli("connection", "test", "local").exit_code == 0


def test_released_schedule_is_listed(run_cli):
    assert "nightly" in run_cli("schedule", "list").stdout


def test_released_resource_limits_are_kept(run_cli):
    assert "900" in run_cli("settings").stdout
