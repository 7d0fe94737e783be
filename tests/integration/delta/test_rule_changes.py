"""Renamed and new columns are filled, and other rule changes are reported."""

import pytest

from tests.support.helpers import DELTA_FILTER, run_extract, write_rule

RENAMED_PROPERTIES = [{"path": ".v", "column": "renamed"}, ".l()"]
INITIAL_VALUES = [("A", "1"), ("B", "1"), ("C", "1")]


@pytest.fixture
def apply_alter_script(run_cli):
    def apply(warehouse):
        script = run_cli("ddl", warehouse.rule_file, "--alter").stdout
        warehouse.target.execute_script(script)
        return script

    return apply


def test_renamed_column_keeps_its_values(create_warehouse, db, apply_alter_script):
    warehouse = create_warehouse(db)
    warehouse.run()
    warehouse.write_rule(RENAMED_PROPERTIES)

    script = apply_alter_script(warehouse)

    assert "ADD COLUMN" not in script
    assert warehouse.run().written == 0
    assert warehouse.read_values("renamed") == INITIAL_VALUES


def test_renamed_child_table_keeps_its_rows(create_warehouse, db, apply_alter_script):
    warehouse = create_warehouse(db)
    warehouse.run()
    warehouse.write_rule(tables={".l()": "items"})

    script = apply_alter_script(warehouse)

    assert "DROP" not in script
    assert warehouse.run().written == 0
    assert len(warehouse.read_items("items")) == 6


def test_alter_script_has_no_rename_once_it_is_applied(warehouse, apply_alter_script):
    warehouse.run()
    warehouse.write_rule(RENAMED_PROPERTIES, tables={".l()": "items"})
    apply_alter_script(warehouse)

    assert "RENAME" not in apply_alter_script(warehouse)


def test_renamed_column_that_was_added_by_hand_is_filled(warehouse):
    warehouse.run()
    warehouse.write_rule(RENAMED_PROPERTIES)
    warehouse.target.execute("ALTER TABLE r ADD COLUMN renamed TEXT")

    warehouse.run()

    assert warehouse.read_values("renamed") == INITIAL_VALUES


def test_swapped_column_names_are_refilled(warehouse):
    warehouse.write_rule([".v", ".w"])
    warehouse.run()
    warehouse.write_rule([{"path": ".v", "column": "w"}, {"path": ".w", "column": "v"}])

    warehouse.run()

    assert warehouse.read_values("w") == INITIAL_VALUES


def test_added_property_is_filled_by_next_delta(warehouse, apply_alter_script):
    warehouse.run()
    warehouse.write_rule([".v", ".w", ".l()"])
    apply_alter_script(warehouse)

    warehouse.run()

    assert warehouse.read_values("w") == [("A", "w1"), ("B", "w1"), ("C", "w1")]


@pytest.mark.parametrize(
    ("labels", "logic", "expects_notice"),
    [("BA", "A AND NOT B", True), ("XY", "X and not Y", False), ("AB", "A AND NOT B", False)],
)
def test_backfill_notice_follows_the_meaning_of_the_filter(
    warehouse, tmp_path, labels, logic, expects_notice
):
    def run_with_labels(labels, logic):
        conditions = [
            {"label": label, "property": ".pyStatusWork", "operator": "starts with", "value": value}
            for label, value in zip(labels, ("O", "Op"), strict=True)
        ]
        criteria = {**DELTA_FILTER, "conditions": conditions, "logic": logic}
        return run_extract(
            write_rule(tmp_path, warehouse.source_settings, [".v"], name="f", filter=criteria)
        )

    run_with_labels("AB", "A AND NOT B")

    notices = run_with_labels(labels, logic).notices

    assert any("The filter has changed" in notice for notice in notices) == expects_notice
