"""A stateful property test: a run that exits 0 leaves a replace target equal to the source."""

import itertools
from datetime import timedelta
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bix_studio.engine.history.runs import list_run_history, purge_run
from bix_studio.rules.loader import load_rule
from tests.support.warehouse import OPEN_CONDITION, Warehouse, copy_state_database

KEYS = st.sampled_from("abcd")


class SourceCase(NamedTuple):
    value: str
    items: tuple[str, ...]
    status: str


class TargetStateMachine(RuleBasedStateMachine):
    """`undetectable_keys` have changed without their timestamp, which only a reconcile finds."""

    def __init__(self, warehouse, state_file):
        super().__init__()
        self.warehouse = warehouse
        self.state_file = state_file
        self.cases = {}
        self.undetectable_keys = set()
        self.ever_undetectable_keys = set()  # A restored backup can predate their reconcile.
        self.column = "v"
        self.selected_path = ".v"
        self.has_filter = True
        self.target_backups = []
        self.state_backups = []

    @initialize()
    def load_target(self):
        self.write_rule()
        for key in "abc":
            self.upsert_case(key, SourceCase("1", ("x",), "Open"), "later")
        self.run_delta(batch_size=100)
        self.back_up_target()
        self.back_up_state()

    def teardown(self):
        self.run_delta(batch_size=100)
        self.run_reconcile()

    def write_rule(self):
        properties = [{"path": self.selected_path, "column": self.column}, ".l()"]
        self.warehouse.write_rule(properties, [OPEN_CONDITION] if self.has_filter else [])

    def mark_undetectable(self, keys):
        self.undetectable_keys.update(keys)
        self.ever_undetectable_keys.update(keys)

    @rule(
        key=KEYS,
        case=st.builds(
            SourceCase,
            st.sampled_from("12"),
            st.sampled_from([(), ("x",), ("x", "y")]),
            st.sampled_from(["Open", "Open", "Closed"]),
        ),
        timing=st.sampled_from(["later", "later", "within overlap", "before overlap"]),
    )
    def upsert_case(self, key, case, timing):
        delays = {"within overlap": timedelta(minutes=89), "before overlap": timedelta(days=400)}
        timestamp = self.warehouse.now - delays[timing] if timing in delays else None
        self.warehouse.upsert_case(key, *case, timestamp=timestamp)
        self.cases[key] = case
        self.undetectable_keys.discard(key)
        self.ever_undetectable_keys.discard(key)
        if timing == "before overlap":
            self.mark_undetectable([key])

    @rule(key=KEYS)
    def delete_case(self, key):
        self.warehouse.delete_case(key)
        self.cases.pop(key, None)
        self.mark_undetectable([key])

    @rule()
    def toggle_filter(self):
        self.has_filter = not self.has_filter
        self.write_rule()
        self.mark_undetectable("abcd")

    @rule()
    def select_other_property(self):
        self.selected_path = ".w" if self.selected_path == ".v" else ".v"
        self.write_rule()

    @rule(keeps_values=st.booleans())
    def rename_column(self, keeps_values):
        new_column = "v" if self.column == "u" else "u"
        if keeps_values:
            self.warehouse.target.execute(
                f"ALTER TABLE r RENAME COLUMN {self.column} TO {new_column}"
            )
        else:
            self.warehouse.target.execute(
                f"ALTER TABLE r ADD COLUMN {new_column} TEXT",
                f"ALTER TABLE r DROP COLUMN {self.column}",
            )
            self.has_dropped_values = True
        # An empty column with the name that was loaded looks like an UPDATE by another program.
        if self.has_dropped_values and new_column == self.loaded_column:
            self.mark_undetectable("abcd")
        self.column = new_column
        self.write_rule()

    @rule(condition=st.sampled_from(["1 = 1", "pzInsKey = 'a'", "pxRunIdentifier = 'r-2'"]))
    def delete_target_rows(self, condition):
        self.warehouse.delete_rows(condition)

    @rule(key=KEYS)
    def delete_child_rows(self, key):
        self.warehouse.target.execute(f"DELETE FROM r_l WHERE pzInsKey = '{key}'")

    @rule()
    def back_up_target(self):
        self.target_backups.append((self.column, self.warehouse.back_up_target()))

    @rule(index=st.sampled_from([0, -1]))
    def restore_target(self, index):
        column, backup = self.target_backups[index]
        main_rows = [
            {self.column if name == column else name: value for name, value in row.items()}
            for row in backup["r"]
        ]
        self.warehouse.restore_target({**backup, "r": main_rows})
        self.undetectable_keys |= self.ever_undetectable_keys

    @rule()
    def back_up_state(self):
        self.state_backups.append(self.state_file.with_name(f"backup{len(self.state_backups)}.db"))
        copy_state_database(self.state_file, self.state_backups[-1])

    @rule(index=st.sampled_from([0, -1]))
    def restore_state(self, index):
        copy_state_database(self.state_backups[index], self.state_file)
        self.undetectable_keys |= self.ever_undetectable_keys

    @rule(options=st.sampled_from([{"key_from": "c"}, {"key_to": "a"}, {"limit": 1}]))
    def run_partial(self, options):
        self.warehouse.run(**options)

    @precondition(lambda self: self.find_last_run().status == "succeeded")
    @rule()
    def purge_last_run(self):
        if self.find_last_run().run_id != "r-1" and self.column == self.loaded_column:
            purge_run(load_rule(self.warehouse.rule_file), self.find_last_run().run_id)

    @rule(batch_size=st.sampled_from([1, 100]), is_full_load=st.sampled_from([False, False, True]))
    def run_delta(self, batch_size, is_full_load=False):
        self.warehouse.run(batch_size=batch_size, full_load=is_full_load)
        self.assert_target_equals_source()

    @rule()
    def run_reconcile(self):
        self.warehouse.run(reconcile=True)
        self.undetectable_keys.clear()
        self.assert_target_equals_source()

    def find_last_run(self):
        return list_run_history(load_rule(self.warehouse.rule_file), 1)[0]

    def assert_target_equals_source(self):
        self.loaded_column = self.column
        self.has_dropped_values = False
        prefix = "w" if self.selected_path == ".w" else ""
        expected_cases = {
            key: case
            for key, case in sorted(self.cases.items())
            if key not in self.undetectable_keys and (case.status == "Open" or not self.has_filter)
        }
        values = [
            row
            for row in self.warehouse.read_values(self.column)
            if row[0] not in self.undetectable_keys
        ]
        items = [row for row in self.warehouse.read_items() if row[0] not in self.undetectable_keys]
        assert values == [(key, prefix + case.value) for key, case in expected_cases.items()]
        assert items == [(key, item) for key, case in expected_cases.items() for item in case.items]


@pytest.mark.parametrize(
    ("product", "example_count"), [("sqlite", 25), ("postgresql", 4), ("mariadb", 4)]
)
def test_successful_runs_keep_replace_target_equal_to_source(
    product, example_count, create_database, tmp_path, monkeypatch
):
    example_numbers = itertools.count()

    def create_state_machine():
        directory = tmp_path / str(next(example_numbers))
        directory.mkdir()
        monkeypatch.setenv("BIX_STUDIO_HOME", str(directory / "state"))
        warehouse = Warehouse(directory, create_database("sqlite"), create_database(product))
        return TargetStateMachine(warehouse, directory / "state" / "state.db")

    run_state_machine_as_test(
        create_state_machine, settings=settings(max_examples=example_count, stateful_step_count=20)
    )
