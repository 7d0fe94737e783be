"""bix state export and import, and bix watermark --set."""

import shutil

import pytest

from tests.support.helpers import (
    DELTA_FILTER,
    read_output_keys,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.source_changes import upsert_case


def make_case(key, day, value="1"):
    return {"pzInsKey": key, "pxCommitDateTime": f"2025-01-{day:02}T00:00:00Z", "v": value}


CASES = [make_case("A", 1), make_case("B", 2), make_case("BAD", 3, "x")]


@pytest.fixture
def old_rule(tmp_path, run_cli):
    """A delta without an id that has run once, with one reject, and is exported to state.bix."""
    directory = tmp_path / "old"
    directory.mkdir()
    write_json_lines(directory / "in.jsonl", CASES)
    file = write_rule(directory, {"path": "in.jsonl"}, [(".v", "integer")], filter=DELTA_FILTER)
    run_extract(file)
    assert run_cli("state", "export", file, tmp_path / "state.bix").exit_code == 0
    return file


@pytest.fixture(params=["same host", "empty host", "busy host"])
def new_rule(request, old_rule, tmp_path, run_cli, monkeypatch):
    """A copy of the rule's directory, with the state imported."""
    directory = shutil.copytree(old_rule.parent, tmp_path / "new")
    if request.param != "same host":
        monkeypatch.setenv("BIX_STUDIO_HOME", str(tmp_path / "home"))
    if request.param == "busy host":
        run_extract(
            write_rule(tmp_path, directory / "in.jsonl", [".v"], name="Other", filter=DELTA_FILTER)
        )
    file = directory / old_rule.name
    assert run_cli("state", "import", file, tmp_path / "state.bix").exit_code == 0
    return file


def test_moved_feed_sends_only_changes(new_rule):
    write_json_lines(new_rule.parent / "in.jsonl", [*CASES, make_case("C", 4)])

    record = run_extract(new_rule)

    assert (record.run_id, read_output_keys(record), record.open_reject_count) == ("R-2", ["C"], 1)


def test_purge_after_move_deletes_new_copy(new_rule, old_rule, run_cli):
    run_cli("purge", new_rule, "R-1", "--yes")

    assert [(file.parent / "out/R_R-1.csv").exists() for file in (old_rule, new_rule)] == [
        True,
        False,
    ]
    assert read_output_keys(run_extract(new_rule)) == ["A", "B"]


def test_import_discards_newer_runs_only_with_replace(old_rule, run_cli, tmp_path):
    run_extract(old_rule)
    arguments = ("state", "import", old_rule, tmp_path / "state.bix")

    assert "R-2" in run_cli(*arguments).stderr
    assert run_cli(*arguments, "--replace").exit_code == 0
    assert run_cli("history", old_rule, "--json").json["run_id"] == "R-1"


def test_import_refuses_state_of_other_rule(old_rule, run_cli, tmp_path):
    other_rule = write_rule(tmp_path, "in.jsonl", [".v"], name="Other")

    assert "not of Other" in run_cli("state", "import", other_rule, tmp_path / "state.bix").stderr


@pytest.mark.parametrize("command", ["import", "export"])
def test_other_file_is_neither_imported_nor_overwritten(old_rule, run_cli, command):
    assert "not a complete state archive" in run_cli("state", command, old_rule, old_rule).stderr


def test_set_watermark_leaves_out_older_cases_of_file(tmp_path, run_cli):
    source = write_json_lines(tmp_path / "in.jsonl", CASES)
    file = write_rule(tmp_path, source, [".v"], filter=DELTA_FILTER)
    run_cli("watermark", file, "--set", "2025-01-02")

    key_lists = [
        read_output_keys(run_extract(file, **options))
        for options in ({}, {"reconcile": True}, {"full_load": True})
    ]

    assert key_lists == [["B", "BAD"], [], ["A", "B", "BAD"]]


def test_set_watermark_does_not_backfill_database_target(tmp_path, create_database, run_cli):
    source = create_database("sqlite")
    target = create_database("sqlite")
    files = {**target.settings, "create_tables": True}
    file = write_rule(
        tmp_path,
        source.create_work_table(),
        [".v"],
        filter=DELTA_FILTER,
        output_format="database",
        files=files,
    )
    for key, timestamp in (("A", "2025-01-01 23:30:00"), ("B", "2025-01-02 00:00:00")):
        upsert_case(source, key, "1", timestamp)
    run_cli("watermark", file, "--set", "2025-01-02")
    run_extract(file)
    target.execute("DELETE FROM R")  # The next run compares every case with the target.

    run_extract(file)

    assert target.execute("SELECT pzInsKey FROM R") == [("B",)]


def test_set_watermark_does_not_skip_ahead_of_running_feed(old_rule, run_cli):
    assert run_cli("watermark", old_rule, "--set", "2026-01-01").exit_code == 2
