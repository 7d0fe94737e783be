"""Deltas after rewinds, purges, imports, undone rule changes and out-of-order files."""

import pytest

from tests.support.helpers import DELTA_FILTER, run_extract, write_json_lines, write_rule
from tests.support.warehouse import OPEN_CONDITION

OPEN_FILTER = {**DELTA_FILTER, "conditions": [OPEN_CONDITION]}


@pytest.fixture
def write_csv_rule(warehouse, tmp_path):
    def write_rule_file(properties=(".v",), criteria=OPEN_FILTER, source=None, **definition):
        source_settings = {**warehouse.source_settings, **(source or {})}
        return write_rule(tmp_path, source_settings, properties, filter=criteria, **definition)

    return write_rule_file


@pytest.fixture
def removal_record(warehouse, write_csv_rule):
    """A run that lists only the removal of A, which changed on 5 January, before the window."""
    run_extract(write_csv_rule())
    warehouse.upsert_case("A", "1", status="Closed")
    warehouse.upsert_case("D", "1", status="Closed")
    return run_extract(write_csv_rule())


@pytest.fixture
def deliver_version(tmp_path, warehouse):
    """Replace the source files with one version of case A, run, and return the target's values."""
    source_directory = tmp_path / "in"
    source_directory.mkdir()
    warehouse.source_settings = source_directory
    warehouse.write_rule([".v"], conditions=[OPEN_CONDITION])

    def deliver_case(day, status="Open", **options):
        for file in source_directory.iterdir():
            file.unlink()
        case = {
            "pzInsKey": "A",
            "v": str(day),
            "pyStatusWork": status,
            "pxCommitDateTime": f"2025-01-0{day}T00:00:00Z",
        }
        write_json_lines(source_directory / f"{day}.jsonl", [case])
        warehouse.run(**options)
        return warehouse.read_values()

    return deliver_case


def test_removal_is_listed_again_after_purge(removal_record, write_csv_rule, run_cli):
    run_cli("purge", write_csv_rule(), removal_record.run_id, "--yes")

    assert run_extract(write_csv_rule()).removed == 1


@pytest.mark.parametrize(("date", "expected_count"), [("2025-01-05", 1), ("2025-01-06", 0)])
def test_rewind_lists_later_removals_again(
    removal_record, write_csv_rule, run_cli, date, expected_count
):
    run_cli("watermark", write_csv_rule(), "--rewind", date)

    assert run_extract(write_csv_rule()).removed == expected_count


@pytest.fixture
def deletion_record(warehouse, write_csv_rule):
    """A reconcile that lists the deletion of A, which last changed on 2 January 2025."""
    run_extract(write_csv_rule())
    warehouse.delete_case("A")
    return run_extract(write_csv_rule(), reconcile=True)


@pytest.mark.parametrize("date", ["2025-01-01", "2025-01-03"])
def test_rewind_lists_source_deletion_once_more(deletion_record, write_csv_rule, run_cli, date):
    run_cli("watermark", write_csv_rule(), "--rewind", date)

    assert [run_extract(write_csv_rule()).removed for _ in range(2)] == [1, 0]


def test_rewind_does_not_list_recreated_case(deletion_record, warehouse, write_csv_rule, run_cli):
    run_cli("watermark", write_csv_rule(), "--rewind", "2025-01-03")
    warehouse.upsert_case("A", "2")

    assert run_extract(write_csv_rule()).removed == 0


def test_limited_run_does_not_replace_newer_version(deliver_version):
    deliver_version(9)

    assert deliver_version(5, limit=1) == [("A", "9")]
    assert deliver_version(6) == [("A", "9")]


def test_limited_runs_keep_timestamp_of_newer_version(deliver_version):
    deliver_version(1)
    deliver_version(8, limit=1)
    deliver_version(9, limit=1)

    assert deliver_version(5) == [("A", "9")]


def test_older_version_of_excluded_case_is_not_delivered(deliver_version):
    deliver_version(9, status="Closed")

    assert deliver_version(5) == []


def test_newer_version_of_excluded_case_is_delivered(deliver_version):
    deliver_version(5, status="Closed")

    assert deliver_version(9) == [("A", "9")]


def test_older_version_of_removed_case_is_not_delivered(deliver_version):
    deliver_version(1)
    deliver_version(2, status="Closed")
    deliver_version(9, status="Closed")

    assert deliver_version(5) == []


def test_foreign_row_with_key_of_excluded_case_is_kept(deliver_version, warehouse):
    deliver_version(1, status="Closed")
    warehouse.target.execute(
        "INSERT INTO r (pzInsKey, v, pxRunIdentifier, pxExtractDateTime)"
        " VALUES ('A', 'foreign', 'other', '2025-01-01 00:00:00')"
    )

    assert deliver_version(2, status="Closed") == [("A", "foreign")]


def test_older_version_does_not_replace_newer_after_rewind(deliver_version, warehouse, run_cli):
    deliver_version(9)
    assert run_cli("watermark", warehouse.rule_file, "--rewind", "2025-01-08").exit_code == 0

    assert deliver_version(5) == [("A", "9")]


@pytest.mark.parametrize(
    ("temporary_settings", "expected_notice"),
    [
        ({"criteria": DELTA_FILTER}, "The filter has changed"),
        ({"properties": [".w"]}, "The rule has gained .v"),
    ],
)
def test_undone_rule_change_gives_backfill_notice(
    write_csv_rule, temporary_settings, expected_notice
):
    run_extract(write_csv_rule())
    run_extract(write_csv_rule(**temporary_settings))

    assert expected_notice in " ".join(run_extract(write_csv_rule()).notices)


def test_changed_mask_secret_rewrites_every_hash(warehouse, monkeypatch):
    warehouse.write_rule([{"path": ".v", "mask": "hash"}], mask_key_env="MASK_KEY")
    monkeypatch.setenv("MASK_KEY", "first secret of sufficient length")
    warehouse.run()
    monkeypatch.setenv("MASK_KEY", "second secret of sufficient length")

    warehouse.run()

    assert len({value for _, value in warehouse.read_values()}) == 1


def test_feed_with_masked_key_starts_at_set_watermark(write_csv_rule, run_cli, monkeypatch):
    monkeypatch.setenv("MASK_KEY", "first secret of sufficient length")
    rule_file = write_csv_rule([{"path": ".pzInsKey", "mask": "hash"}], mask_key_env="MASK_KEY")
    run_cli("watermark", rule_file, "--set", "2025-01-03")

    assert run_extract(rule_file).written == 2


def test_state_of_other_source_table_is_not_imported(write_csv_rule, run_cli, tmp_path):
    run_extract(write_csv_rule())
    run_cli("state", "export", write_csv_rule(), tmp_path / "state.db")
    rule_file = write_csv_rule(source={"table": "pc_other"})

    result = run_cli("state", "import", rule_file, tmp_path / "state.db")

    assert result.exit_code == 2
    assert "for the source pc_work, not pc_other" in result.stderr


def test_rules_of_one_name_append_without_removing_other_rows(create_warehouse, tmp_path):
    warehouse = create_warehouse(load="append")
    warehouse.upsert_case("D", "1", status="Closed")
    first_file = warehouse.write_rule(conditions=[OPEN_CONDITION])
    warehouse.directory = tmp_path / "other"
    warehouse.directory.mkdir()
    second_file = warehouse.write_rule(conditions=[{**OPEN_CONDITION, "value": "Closed"}])

    run_extract(first_file)
    run_extract(second_file)
    run_extract(first_file, reconcile=True)

    assert warehouse.target.count_rows("r_removed") == 0
    assert warehouse.target.count_rows("r") == 4
