"""How partial runs, rewinds, purges, retries and lost state affect a delta's state."""

import os

import pytest

from tests.support.helpers import (
    DELTA_FILTER,
    read_output_keys,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.source_changes import upsert_case

REPLACING_TARGET = {"url": "sqlite:///t.db", "create_tables": True, "load": "replace"}


def add_rule_id(rule_file):
    rule_file.write_text('id = "abc"\n' + rule_file.read_text())


def test_preview_does_not_change_state(work_table, run_cli):
    rule_file = work_table.write_rule()

    assert run_cli("preview", rule_file).exit_code == 0
    assert run_extract(rule_file).written == 3


def test_partial_run_neither_reads_nor_changes_state(work_table):
    rule_file = work_table.write_rule()

    assert "neither reads nor moves" in run_extract(rule_file, limit=1).notices[0]
    assert run_extract(rule_file).written == 3
    assert run_extract(rule_file).written == 0
    assert run_extract(rule_file, key_from="A").written == 3


def test_directory_and_subclass_options_have_separate_state(work_table, tmp_path):
    rule_file = work_table.write_rule()

    assert run_extract(rule_file, directory=str(tmp_path / "other")).written == 3
    assert run_extract(rule_file, subclasses=True).written == 3
    assert run_extract(rule_file).written == 3


def test_renamed_rule_with_same_id_keeps_state(work_table, tmp_path, run_cli):
    rule_file = work_table.write_rule()
    add_rule_id(rule_file)
    run_extract(rule_file)
    renamed_file = tmp_path / "renamed.bix.toml"
    renamed_file.write_text(rule_file.read_text().replace('"R"', '"Other"'))
    rule_file.unlink()

    record = run_extract(renamed_file)

    assert record.written == 0
    assert record.run_id == "Other-2"
    assert "2025-01-03T00:00:00.000Z" in run_cli("watermark", renamed_file).stdout


def test_rewind_cannot_move_watermark_forward(work_table, run_cli):
    rule_file = work_table.write_rule()
    run_extract(rule_file)

    result = run_cli("watermark", rule_file, "--rewind", "2026-01-01")

    assert result.exit_code == 2
    assert "would lose cases" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_keys"),
    [(("--rewind", "2025-01-02"), ["B", "C"]), (("--reset",), ["A", "B", "C"])],
)
def test_rewind_writes_cases_again(work_table, run_cli, arguments, expected_keys):
    rule_file = work_table.write_rule()
    run_extract(rule_file)

    assert run_cli("watermark", rule_file, *arguments).exit_code == 0
    assert read_output_keys(run_extract(rule_file)) == expected_keys


def test_purged_cases_are_written_by_next_delta(work_table, run_cli):
    rule_file = work_table.write_rule()
    first_record = run_extract(rule_file)
    upsert_case(work_table, "D", "1", "2025-06-01 00:00:00")
    run_extract(rule_file)

    assert run_cli("purge", rule_file, first_record.run_id, "--yes").exit_code == 0
    assert not os.path.exists(first_record.manifest)
    assert read_output_keys(run_extract(rule_file)) == ["A", "B", "C"]


def test_case_of_purged_replacing_partial_run_is_written_by_next_delta(work_table, run_cli):
    rule_file = work_table.write_rule(output_format="database", files=REPLACING_TARGET)
    run_extract(rule_file)
    partial_record = run_extract(rule_file, key_from="A", key_to="A")
    run_cli("purge", rule_file, partial_record.run_id, "--yes")

    assert run_extract(rule_file).written == 1


def test_added_property_gives_backfill_notice_until_reconciled(work_table):
    run_extract(work_table.write_rule())
    rule_file = work_table.write_rule([".v", ".w"])

    assert "gained .w" in run_extract(rule_file).notices[0]
    assert read_output_keys(run_extract(rule_file, reconcile=True)) == ["A", "B"]
    assert run_extract(rule_file).notices == []


@pytest.mark.parametrize(
    ("output_format", "files"),
    [
        ("csv", {}),
        ("database", {"url": "sqlite:///target.db", "create_tables": True, "manifest": "none"}),
    ],
)
def test_lost_state_requires_full_load(work_table, state_directory, run_cli, output_format, files):
    rule_file = work_table.write_rule(output_format=output_format, files=files)
    run_extract(rule_file)
    (state_directory / "state.db").unlink()

    result = run_cli("run", rule_file)
    assert result.exit_code == 2
    assert "--full-load" in result.stderr

    record = run_extract(rule_file, full_load=True)
    assert record.written == 3
    assert record.run_id == "R-2"


def test_lost_target_requires_full_load(work_table, tmp_path, run_cli):
    rule_file = work_table.write_rule(output_format="database", files=REPLACING_TARGET)
    run_extract(rule_file)
    (tmp_path / "t.db").unlink()

    assert "--full-load" in run_cli("run", rule_file).stderr
    assert run_extract(rule_file, full_load=True).written == 3


def test_moved_project_requires_full_load(tmp_path, run_cli):
    old_directory = tmp_path / "old"
    old_directory.mkdir()
    write_json_lines(old_directory / "c.jsonl", [{"pzInsKey": "A"}])
    rule_file = write_rule(old_directory, "c.jsonl", [".pzInsKey"], filter=DELTA_FILTER)
    add_rule_id(rule_file)
    run_extract(rule_file)
    new_directory = old_directory.rename(tmp_path / "new")

    assert "--full-load" in run_cli("run", new_directory / rule_file.name).stderr


@pytest.fixture
def rejecting_rule(work_table):
    """A delta rule that rejects the case A."""
    upsert_case(work_table, "A", "n/a", "2025-01-03 00:00:00")
    return work_table.write_rule([(".v", "integer")])


def test_unchanged_reject_is_reported_once(rejecting_rule):
    assert run_extract(rejecting_rule).rejected == 1
    assert run_extract(rejecting_rule).rejected == 0


def test_reject_stays_open_until_retry_writes_it(rejecting_rule, work_table):
    run_extract(rejecting_rule)
    upsert_case(work_table, "D", "1", "2025-06-01 00:00:00")
    assert run_extract(rejecting_rule).written == 1
    assert run_extract(rejecting_rule, "retry").rejected == 1

    upsert_case(work_table, "A", "7", "2025-01-03 00:00:00")
    assert read_output_tables(run_extract(rejecting_rule, "retry"))["."] == [("A", "7")]
    assert run_extract(rejecting_rule, reconcile=True).written == 0


def test_retry_to_other_directory_closes_rejects_until_purged(work_table, run_cli):
    upsert_case(work_table, "A", "n/a", "2025-01-03 00:00:00")
    run_extract(work_table.write_rule([(".v", "integer")], filter={}))
    rule_file = work_table.write_rule(filter={}, files={"directory": "other"})

    retry_record = run_extract(rule_file, "retry")
    assert read_output_keys(retry_record) == ["A"]
    assert run_cli("retry", rule_file).exit_code == 2

    run_cli("purge", rule_file, retry_record.run_id, "--yes")
    assert read_output_keys(run_extract(rule_file, "retry")) == ["A"]
