"""Cases that leave the source or the filter are removed, but never en masse by accident."""

from datetime import timedelta

import pytest

from tests.support.helpers import (
    DELTA_FILTER,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.warehouse import OPEN_CONDITION

SINCE_LAST_RUN = {
    "property": ".pxUpdateDateTime",
    "operator": "greater than or equal",
    "value": "Last Extraction Time",
}


def test_case_that_leaves_the_filter_is_deleted_from_replace_target(create_warehouse, db):
    warehouse = create_warehouse(db)
    warehouse.write_rule(conditions=[OPEN_CONDITION])
    warehouse.run()
    warehouse.upsert_case("A", "2", status="Closed")

    assert [warehouse.run().removed, warehouse.run().removed] == [1, 0]
    assert warehouse.read_values() == [("B", "1"), ("C", "1")]
    assert db.execute("SELECT pzInsKey FROM r_removed") == [("A",)]


def test_case_that_leaves_the_filter_is_listed_in_removed_file(warehouse, tmp_path):
    criteria = {**DELTA_FILTER, "conditions": [OPEN_CONDITION]}
    rule_file = write_rule(tmp_path, warehouse.source_settings, [".v"], name="f", filter=criteria)
    run_extract(rule_file)
    warehouse.upsert_case("A", "1", status="Closed")
    warehouse.upsert_case("never delivered", "1", status="Closed")

    assert read_output_tables(run_extract(rule_file))["removed"] == [("A",)]


def test_case_that_returns_to_the_filter_unchanged_is_sent(warehouse):
    warehouse.write_rule(conditions=[OPEN_CONDITION])
    warehouse.run()
    warehouse.upsert_case("A", "1", status="Closed")
    warehouse.run()
    warehouse.upsert_case("A", "1")

    assert warehouse.run().written == 1


def test_excluded_row_does_not_remove_matching_case_with_the_same_key(create_database, tmp_path):
    source = create_database("sqlite")
    source.execute(
        "CREATE TABLE t (id TEXT, pyStatusWork TEXT, pxCommitDateTime TIMESTAMP)",
        "INSERT INTO t VALUES ('A', 'Open', '2025-01-01'), ('B', 'Open', '2025-02-01')",
    )
    criteria = {**DELTA_FILTER, "conditions": [OPEN_CONDITION]}
    settings = {**source.settings, "table": "t", "key": "id"}
    rule_file = write_rule(tmp_path, settings, [".pyStatusWork"], filter=criteria)
    run_extract(rule_file)
    source.execute("INSERT INTO t VALUES ('A', 'Draft', '2025-03-01')")

    assert run_extract(rule_file).removed == 0


def test_removed_case_in_restored_target_is_removed_again(warehouse):
    warehouse.run()
    backup = warehouse.back_up_target()
    warehouse.delete_case("A")
    warehouse.run(reconcile=True)
    warehouse.restore_target(backup)

    warehouse.run()

    assert warehouse.read_values() == [("B", "1"), ("C", "1")]


def test_comparison_with_target_does_not_remove_deleted_cases(warehouse):
    warehouse.run()
    warehouse.delete_case("A")
    warehouse.delete_rows("pzInsKey = 'B'")

    warehouse.run()

    assert warehouse.target.count_rows("r") == 3


@pytest.fixture
def large_warehouse(warehouse):
    """A Warehouse that has delivered 20 cases."""
    for number in range(17):
        warehouse.upsert_case(f"K{number:02}", "1")
    warehouse.write_rule(class_="Work")
    warehouse.run()
    return warehouse


def test_reconcile_with_misspelt_class_changes_nothing(large_warehouse, run_cli):
    large_warehouse.write_rule(class_="Wrok")

    result = run_cli("run", large_warehouse.rule_file, "--reconcile")

    assert result.exit_code == 2
    assert "20 of the 20" in result.stderr
    assert "--allow-removals" in result.stderr
    assert large_warehouse.target.count_rows("r") == 20


def test_allow_removals_confirms_mass_removal(large_warehouse, run_cli):
    large_warehouse.source.execute("DELETE FROM pc_work")

    result = run_cli("run", large_warehouse.rule_file, "--reconcile", "--allow-removals")

    assert "20 removed" in result.stdout + result.stderr
    assert large_warehouse.target.count_rows("r") == 0


@pytest.mark.parametrize(("deleted_count", "expected_exit_code"), [(5, 0), (6, 2)])
def test_removal_of_over_a_quarter_needs_confirmation(
    large_warehouse, run_cli, deleted_count, expected_exit_code
):
    for number in range(deleted_count):
        large_warehouse.delete_case(f"K{number:02}")

    assert run_cli("run", large_warehouse.rule_file, "--reconcile").exit_code == expected_exit_code


def test_history_shows_removed_count(large_warehouse, run_cli):
    large_warehouse.delete_case("A")
    large_warehouse.run(reconcile=True)

    assert "Removed" in run_cli("history", large_warehouse.rule_file).stdout


def test_last_extraction_time_condition_does_not_lose_late_commit(warehouse):
    warehouse.write_rule(conditions=[SINCE_LAST_RUN])
    warehouse.run()
    warehouse.upsert_case("D", "1", timestamp=warehouse.now - timedelta(minutes=1))

    assert warehouse.run().written == 1


@pytest.mark.parametrize("option", ["reconcile", "full_load"])
def test_complete_runs_ignore_last_extraction_time_condition(warehouse, option):
    warehouse.write_rule(conditions=[SINCE_LAST_RUN])
    warehouse.run()

    assert warehouse.run(**{option: True}).read == 3
    assert warehouse.target.count_rows("r") == 3


def test_last_extraction_time_condition_supplies_missing_watermark(create_database, tmp_path):
    source = create_database("sqlite")
    source.execute(
        "CREATE TABLE t (pzInsKey TEXT PRIMARY KEY, pxUpdateDateTime TIMESTAMP)",
        "INSERT INTO t VALUES ('A', '2025-01-01'), ('B', '2025-02-01')",
    )
    criteria = {**DELTA_FILTER, "conditions": [SINCE_LAST_RUN]}
    rule_file = write_rule(
        tmp_path, {**source.settings, "table": "t"}, [".pxUpdateDateTime"], filter=criteria
    )

    assert [run_extract(rule_file).read, run_extract(rule_file).read] == [2, 1]


class ExportFeed:
    """A delta from a directory of exports to a replace target."""

    def __init__(self, directory, target):
        self.target = target
        self.exports = directory / "exports"
        self.exports.mkdir()
        files = {**target.settings, "load": "replace", "create_tables": True}
        self.rule_file = write_rule(
            directory,
            "exports",
            [".v"],
            name="r",
            output_format="database",
            filter=DELTA_FILTER,
            files=files,
        )

    def write_export(self, name, keys, day=1, value="1"):
        cases = [
            {"pzInsKey": key, "pxCommitDateTime": f"2025-01-{day:02}T00:00:00Z", "v": value}
            for key in keys
        ]
        return write_json_lines(self.exports / f"{name}.jsonl", cases)

    def read_values(self):
        return dict(self.target.execute("SELECT pzInsKey, v FROM r"))


@pytest.fixture
def feed(tmp_path, create_database):
    return ExportFeed(tmp_path, create_database("sqlite"))


def test_reconcile_keeps_cases_of_archived_file(feed):
    archived_file = feed.write_export("monday", "A")
    feed.write_export("tuesday", "BC")
    run_extract(feed.rule_file)
    archived_file.unlink()
    feed.write_export("tuesday", "B")

    run_extract(feed.rule_file, reconcile=True)

    assert feed.read_values().keys() == {"A", "B"}


def test_reconcile_after_most_files_were_archived_stops(feed, run_cli):
    archived_file = feed.write_export("monday", "ABCDEF")
    feed.write_export("tuesday", "G")
    run_extract(feed.rule_file)
    archived_file.unlink()

    result = run_cli("run", feed.rule_file, "--reconcile")

    assert result.exit_code == 2
    assert "no longer in the source" in result.stderr
    assert len(feed.read_values()) == 7


def test_reconcile_of_emptied_file_stops(feed, run_cli):
    feed.write_export("all", "ABCDEF")
    run_extract(feed.rule_file)
    feed.write_export("all", "")

    assert run_cli("run", feed.rule_file, "--reconcile").exit_code == 2
    assert len(feed.read_values()) == 6


@pytest.mark.parametrize("newer_value", ["new", "1"])
def test_older_export_does_not_overwrite_newer_archived_version(feed, newer_value):
    first_file = feed.write_export("first", "A", day=1)
    run_extract(feed.rule_file)
    newer_file = feed.write_export("newer", "A", day=9, value=newer_value)
    run_extract(feed.rule_file)
    first_file.unlink()
    newer_file.unlink()
    feed.write_export("older", "AB", day=5, value="old")

    run_extract(feed.rule_file)

    assert feed.read_values() == {"A": newer_value, "B": "old"}


def test_target_that_lacks_archived_cases_stops_runs_until_full_load(feed, run_cli):
    archived_file = feed.write_export("monday", "A")
    feed.write_export("tuesday", "B")
    run_extract(feed.rule_file)
    archived_file.unlink()
    feed.target.execute("DELETE FROM r")

    exit_codes = [
        run_cli("run", feed.rule_file, *options).exit_code
        for options in ([], [], ["--full-load"], ["--reconcile"])
    ]

    assert exit_codes == [2, 2, 0, 0]


def test_delta_corrects_older_version_that_partial_run_loaded(feed):
    feed.write_export("a", "A", day=1, value="old")
    feed.write_export("b", "A", day=2, value="new")
    run_extract(feed.rule_file)
    run_extract(feed.rule_file, limit=1)

    run_extract(feed.rule_file)

    assert feed.read_values() == {"A": "new"}
