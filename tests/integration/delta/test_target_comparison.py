"""A delta checks its state against the target, and sends again what the target lacks."""

import pytest

from tests.support.helpers import DELTA_FILTER, read_output_keys, run_extract, write_rule
from tests.support.source_changes import call_after_chunk
from tests.support.warehouse import copy_state_database

INITIAL_VALUES = [("A", "1"), ("B", "1"), ("C", "1")]
INITIAL_ITEMS = [(key, item) for key in "ABC" for item in "xy"]
for_each_load = pytest.mark.parametrize("load", ["replace", "append"])


@for_each_load
def test_delta_reads_only_its_window_while_target_is_unchanged(create_warehouse, db, load):
    warehouse = create_warehouse(db, load)
    warehouse.run()
    warehouse.upsert_case("A", "2")
    warehouse.run()

    assert [warehouse.run().read, warehouse.run().read] == [1, 1]


@for_each_load
def test_reconcile_sends_nothing_to_intact_target(create_warehouse, db, load):
    warehouse = create_warehouse(db, load)
    warehouse.run()
    warehouse.upsert_case("A", "", items=())
    warehouse.run()

    assert warehouse.run(reconcile=True).written == 0


@for_each_load
def test_truncated_target_is_refilled(create_warehouse, db, load):
    warehouse = create_warehouse(db, load)
    warehouse.run()
    warehouse.delete_rows()

    warehouse.run()

    assert warehouse.read_values() == INITIAL_VALUES
    assert warehouse.read_items() == INITIAL_ITEMS


@for_each_load
def test_restored_target_gets_only_the_changes_since_its_backup(create_warehouse, db, load):
    warehouse = create_warehouse(db, load)
    warehouse.run()
    backup = warehouse.back_up_target()
    warehouse.upsert_case("A", "2")
    warehouse.upsert_case("D", "1")
    warehouse.run()
    warehouse.restore_target(backup)

    assert warehouse.run().written == 2
    assert {("A", "2"), ("D", "1")} <= set(warehouse.read_values())


@for_each_load
def test_rows_of_a_run_deleted_by_sql_are_sent_again(create_warehouse, load):
    warehouse = create_warehouse(load=load)
    warehouse.run()
    warehouse.upsert_case("D", "1")
    warehouse.run()
    warehouse.delete_rows("pxRunIdentifier = 'r-1'")

    assert warehouse.run().written == 3
    assert warehouse.read_values() == [*INITIAL_VALUES, ("D", "1")]


def test_deleting_superseded_versions_from_append_target_sends_nothing(create_warehouse):
    warehouse = create_warehouse(load="append")
    warehouse.run()
    for key in "ABC":
        warehouse.upsert_case(key, "2")
    warehouse.run()
    warehouse.delete_rows("pxRunIdentifier = 'r-1'")

    assert warehouse.run().written == 0


def test_dropped_child_table_is_refilled(create_warehouse, db):
    warehouse = create_warehouse(db)
    warehouse.run()
    db.execute("DROP TABLE r_l")

    warehouse.run()

    assert warehouse.read_items() == INITIAL_ITEMS


def test_reconcile_finds_one_deleted_child_row(warehouse, monkeypatch):
    monkeypatch.setattr("bix_studio.engine.delta.target_check.MAX_COUNTED_CHILD_ROWS", 1)
    warehouse.run()
    warehouse.target.execute("DELETE FROM r_l WHERE pzInsKey = 'A' AND l = 'y'")

    assert warehouse.run(reconcile=True).written == 1
    assert warehouse.read_items() == INITIAL_ITEMS


def test_reconcile_finds_value_set_to_null(warehouse):
    warehouse.run()
    warehouse.target.execute("UPDATE r SET v = NULL WHERE pzInsKey = 'A'")

    warehouse.run(reconcile=True)

    assert warehouse.read_values() == INITIAL_VALUES


def test_failed_comparing_run_does_not_hide_missing_rows(warehouse, run_cli, monkeypatch):
    warehouse.run()
    warehouse.delete_rows()
    with monkeypatch.context() as patch:
        patch.setattr(
            "bix_studio.engine.run.collector.ResultCollector.flush_state", raise_disk_full
        )
        assert run_cli("run", warehouse.rule_file).exit_code == 1

    assert warehouse.run().written == 3


def raise_disk_full(*_):
    raise OSError(28, "No space left on device")


def test_rows_deleted_during_a_run_fail_it(create_warehouse, create_database, run_cli, monkeypatch):
    warehouse = create_warehouse(create_database("postgresql"))
    warehouse.run()
    warehouse.upsert_case("D", "1")
    call_after_chunk(monkeypatch, lambda: warehouse.delete_rows("pzInsKey = 'A'"), chunk_number=1)

    result = run_cli("run", warehouse.rule_file)

    assert result.exit_code == 1
    assert "deleted from the target" in result.stderr


@for_each_load
def test_edit_undone_after_state_was_restored_is_sent(
    create_warehouse, load, state_directory, tmp_path
):
    warehouse = create_warehouse(load=load)
    warehouse.run()
    copy_state_database(state_directory / "state.db", tmp_path / "backup.db")
    warehouse.upsert_case("A", "2")
    warehouse.run()
    copy_state_database(tmp_path / "backup.db", state_directory / "state.db")
    warehouse.upsert_case("A", "1")

    record = warehouse.run()

    rows = warehouse.target.execute(
        f"SELECT pzInsKey, v FROM r WHERE pxRunIdentifier = '{record.run_id}'"
    )
    assert rows == [("A", "1")]


def test_edit_undone_after_state_was_restored_is_sent_to_files(
    warehouse, state_directory, tmp_path
):
    rule_file = write_rule(
        tmp_path, warehouse.source_settings, [".v"], name="f", filter=DELTA_FILTER
    )
    run_extract(rule_file)
    copy_state_database(state_directory / "state.db", tmp_path / "backup.db")
    warehouse.upsert_case("A", "2")
    run_extract(rule_file)
    copy_state_database(tmp_path / "backup.db", state_directory / "state.db")
    warehouse.upsert_case("A", "1")

    assert "A" in read_output_keys(run_extract(rule_file))
    assert run_extract(rule_file).written == 0


def test_collected_files_are_not_sent_again(warehouse, tmp_path):
    rule_file = write_rule(
        tmp_path, warehouse.source_settings, [".v"], name="f", filter=DELTA_FILTER
    )
    run_extract(rule_file)
    (tmp_path / "out").rename(tmp_path / "collected")

    assert run_extract(rule_file, reconcile=True).written == 0


def test_other_rule_appending_to_the_same_tables_causes_no_comparison(create_warehouse):
    warehouse = create_warehouse(load="append")
    warehouse.run()
    other_row = {"pzInsKey": "A", "pxRunIdentifier": "other-1", "pxExtractDateTime": "2025-01-01"}
    warehouse.target.insert_rows("r", [other_row])

    assert warehouse.run().read == 1


def test_reconcile_keeps_rows_that_another_program_loaded(warehouse):
    warehouse.run()
    other_row = {"pzInsKey": "Z", "pxRunIdentifier": "BIX 7", "pxExtractDateTime": "2020-01-01"}
    warehouse.target.insert_rows("r", [other_row])

    warehouse.run(reconcile=True)

    assert ("Z", None) in warehouse.read_values()


def test_reconcile_recognizes_keys_in_a_typed_column(create_database, db, tmp_path):
    source = create_database("sqlite")
    source.execute(
        "CREATE TABLE t (id TEXT PRIMARY KEY, v TEXT, pxCommitDateTime TIMESTAMP)",
        "INSERT INTO t VALUES ('007', 'x', '2025-01-01 00:00:00')",
    )
    db.execute("CREATE TABLE r (id INTEGER PRIMARY KEY, v TEXT, pxRunIdentifier VARCHAR(99))")
    rule_file = write_rule(
        tmp_path,
        {**source.settings, "table": "t", "key": "id"},
        [".v"],
        name="r",
        output_format="database",
        filter=DELTA_FILTER,
        files={**db.settings, "load": "replace", "create_tables": True},
    )
    run_extract(rule_file)

    record = run_extract(rule_file, reconcile=True)

    assert (record.written, record.removed) == (0, 0)
    assert db.execute("SELECT id, v FROM r") == [(7, "x")]


@pytest.fixture
def create_legacy_warehouse(create_warehouse):
    """Create a loaded Warehouse whose table has no run columns."""

    def create(load):
        warehouse = create_warehouse(load=load)
        warehouse.target.execute("CREATE TABLE r (pzInsKey TEXT, v TEXT)")
        warehouse.write_rule([".v"])
        warehouse.run()
        return warehouse

    return create


def test_replace_target_without_run_columns_is_refilled(create_legacy_warehouse):
    warehouse = create_legacy_warehouse("replace")
    warehouse.target.execute("DELETE FROM r WHERE pzInsKey = 'A'")

    warehouse.run()

    assert warehouse.read_values() == INITIAL_VALUES


def test_append_target_without_run_columns_that_lost_rows_stops_the_run(
    create_legacy_warehouse, run_cli
):
    warehouse = create_legacy_warehouse("append")
    warehouse.target.execute("DELETE FROM r WHERE pzInsKey = 'A'")

    result = run_cli("run", warehouse.rule_file)

    assert result.exit_code == 2
    assert "--full-load" in result.stderr


@pytest.mark.parametrize("is_reconcile", [False, True])
def test_edit_loaded_by_partial_run_and_undone_is_corrected(warehouse, is_reconcile):
    warehouse.run()
    warehouse.upsert_case("A", "2")
    warehouse.run(key_from="A", key_to="A")
    warehouse.upsert_case("A", "1")

    warehouse.run(reconcile=is_reconcile)

    assert warehouse.read_values() == INITIAL_VALUES


def test_case_loaded_by_partial_run_is_not_sent_twice(create_warehouse):
    warehouse = create_warehouse(load="append")
    warehouse.run()
    warehouse.upsert_case("D", "1")
    warehouse.run(key_from="D")

    record = warehouse.run()

    assert (record.read, record.written) == (2, 0)


def test_case_loaded_by_partial_run_and_deleted_is_removed(warehouse):
    warehouse.run()
    warehouse.upsert_case("D", "1")
    warehouse.run(key_from="D")
    warehouse.delete_case("D")

    warehouse.run(reconcile=True)

    assert warehouse.read_values() == INITIAL_VALUES


def test_edit_written_to_files_by_partial_run_and_undone_is_sent(warehouse, tmp_path):
    rule_file = write_rule(
        tmp_path, warehouse.source_settings, [".v"], name="f", filter=DELTA_FILTER
    )
    run_extract(rule_file)
    warehouse.upsert_case("A", "2")
    run_extract(rule_file, key_to="A")
    warehouse.upsert_case("A", "1")

    assert read_output_keys(run_extract(rule_file)) == ["A"]


def test_case_that_target_rejected_is_sent_once_the_constraint_is_dropped(warehouse):
    warehouse.run()
    warehouse.target.execute(
        "CREATE TRIGGER no_bad BEFORE INSERT ON r WHEN new.v = 'bad' BEGIN SELECT RAISE(ABORT, 'bad'); END"
    )
    warehouse.upsert_case("A", "bad")
    warehouse.upsert_case("B", "2")
    reject_counts = [warehouse.run().rejected, warehouse.run().rejected]
    warehouse.target.execute("DROP TRIGGER no_bad")

    assert reject_counts == [1, 1]
    assert warehouse.run().written == 1
    assert ("A", "bad") in warehouse.read_values()


def test_case_too_long_for_target_is_sent_once_the_column_is_widened(
    create_warehouse, create_database
):
    warehouse = create_warehouse(create_database("postgresql"))
    warehouse.run()
    warehouse.target.execute("ALTER TABLE r ALTER v TYPE VARCHAR(1)")
    warehouse.upsert_case("A", "long")
    warehouse.upsert_case("B", "2")
    warehouse.run()
    warehouse.target.execute("ALTER TABLE r ALTER v TYPE TEXT")

    warehouse.run()

    assert ("A", "long") in warehouse.read_values()


def test_reconcile_reports_unchanged_reject_again(warehouse):
    warehouse.write_rule([(".v", "integer"), ".l()"])
    warehouse.upsert_case("A", "one")
    warehouse.run()

    assert warehouse.run(reconcile=True).exit_code == 3
