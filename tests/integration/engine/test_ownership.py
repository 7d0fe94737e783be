"""Copied and moved rule files, changed source addresses, and rules that share a table."""

import shutil

import pytest

from tests.support.helpers import (
    DELTA_FILTER,
    add_keys,
    list_file_names,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.source_changes import upsert_case


def add_id(rule_file):
    rule_file.write_text('id = "shared"\n' + rule_file.read_text())
    return rule_file


@pytest.fixture
def delivered_rule(work_table):
    """A delta rule with an id that has run once, and whose case A has changed since."""
    rule_file = add_id(work_table.write_rule())
    run_extract(rule_file)
    upsert_case(work_table, "A", "2", "2025-02-01 00:00:00")
    return rule_file


@pytest.fixture
def checkouts(tmp_path):
    """The test and production copies of one rule, each with its own source and output."""
    rule_files = []
    for name in ("test", "production"):
        (tmp_path / name).mkdir()
        write_json_lines(tmp_path / name / "cases.jsonl", add_keys([{"n": 1}, {"n": "x"}]))
        rule_files.append(add_id(write_rule(tmp_path / name, "cases.jsonl", [(".n", "integer")])))
    return rule_files


def test_copied_rule_does_not_advance_watermark_of_original(delivered_rule, run_cli):
    copy = delivered_rule.with_name("copy.bix.toml")
    copy.write_text(delivered_rule.read_text().replace('name = "R"', 'name = "Copy"'))

    result = run_cli("run", copy)

    assert result.exit_code == 2
    assert "has the same id" in result.stderr
    assert run_extract(delivered_rule).written == 1


def test_copied_rule_takes_over_state_on_request(delivered_rule, run_cli):
    copy = shutil.copy(delivered_rule, delivered_rule.with_name("copy.bix.toml"))

    assert run_extract(copy, take_over=True).written == 1
    assert run_cli("run", delivered_rule).exit_code == 2


def test_renamed_rule_file_keeps_its_state(delivered_rule):
    assert run_extract(delivered_rule.rename(delivered_rule.with_name("x.bix.toml"))).written == 1


@pytest.mark.parametrize("command", [("purge", "R-1", "--yes"), ("retry",)], ids=str)
def test_command_leaves_runs_of_other_checkout_alone(checkouts, run_cli, command):
    test_rule, production_rule = checkouts
    run_extract(production_rule)
    file_names = list_file_names(production_rule.with_name("out"))

    result = run_cli(command[0], test_rule, *command[1:])

    assert result.exit_code == 2
    assert list_file_names(production_rule.with_name("out")) == file_names


def test_purge_names_destination(checkouts, run_cli):
    test_rule, production_rule = checkouts
    run_extract(production_rule)
    run_id = run_extract(test_rule).run_id

    assert str(test_rule.with_name("out")) in run_cli("purge", test_rule, run_id, "--yes").stdout


def test_purge_rejects_run_of_earlier_destination(work_table, run_cli):
    run_extract(work_table.write_rule())

    result = run_cli("purge", work_table.write_rule(files={"directory": "new"}), "R-1", "--yes")

    assert "destination is now" in result.stderr


@pytest.fixture(params=["source", "rule file", "whole directory"])
def moved_feed(request, tmp_path):
    """A delta rule without an id that has delivered two cases, and has since moved in part."""
    directory = tmp_path / "old"
    directory.mkdir()
    source = write_json_lines(directory / "a.jsonl", add_keys([{"v": 1}, {"v": 2}]))
    settings = {
        "filter": DELTA_FILTER,
        "output_format": "database",
        "files": {"url": "sqlite:///target.db", "create_tables": True, "load": "append"},
    }
    rule_file = write_rule(directory, "a.jsonl", [".v"], **settings)
    run_extract(rule_file)
    write_json_lines(source, add_keys([{"v": 1}, {"v": 2}, {"v": 3}]))
    if request.param == "source":
        source.rename(directory / "b.jsonl")
        return write_rule(directory, "b.jsonl", [".v"], **settings)
    if request.param == "rule file":
        return rule_file.rename(directory / "moved.bix.toml")
    return directory.rename(tmp_path / "new") / rule_file.name


def test_moved_feed_stops_before_sending_again(moved_feed, run_cli):
    result = run_cli("run", moved_feed)

    assert result.exit_code == 2
    assert "--take-over" in result.stderr


def test_take_over_sends_only_changes(moved_feed):
    assert run_extract(moved_feed, take_over=True).written == 1
    assert run_extract(moved_feed, reconcile=True).written == 0


def test_full_load_of_moved_feed_sends_every_case(moved_feed):
    assert run_extract(moved_feed, full_load=True).written == 3


def test_lost_state_is_detected_without_manifest(work_table, run_cli, tmp_path, monkeypatch):
    rule_file = work_table.write_rule(files={"manifest": "none"})
    run_extract(rule_file)
    run_extract(rule_file)
    (tmp_path / "out" / "R_R-1.csv").unlink()
    monkeypatch.setenv("BIX_STUDIO_HOME", str(tmp_path / "new-home"))

    assert "--full-load" in run_cli("run", rule_file).stderr


@pytest.fixture
def replace_rules(db, tmp_path):
    """Two replace rules for one table. The first, which has all columns, has run."""
    source = write_json_lines(tmp_path / "cases.jsonl", add_keys([{"a": "1", "b": "2"}]))
    files = {**db.settings, "create_tables": True, "load": "replace"}
    rule_files = []
    for name, properties in {"first": [".a", ".b"], "second": [".b"]}.items():
        (tmp_path / name).mkdir()
        rule_files.append(
            write_rule(
                tmp_path / name, source, properties, name="r", output_format="database", files=files
            )
        )
    run_extract(rule_files[0])
    return rule_files


def test_second_replace_rule_on_table_is_rejected(db, replace_rules, run_cli):
    result = run_cli("run", replace_rules[1])

    assert result.exit_code == 2
    assert db.execute("SELECT a FROM r") == [("1",)]


def test_replace_rule_keeps_table_that_it_has_taken_over(replace_rules, run_cli):
    run_extract(replace_rules[1], take_over=True)

    assert [run_cli("run", rule_file).exit_code for rule_file in replace_rules] == [2, 0]
