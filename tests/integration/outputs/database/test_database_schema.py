"""Creating, validating and altering the tables of a target database."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from tests.support.edge_values import CASES, PROPERTIES, assert_rows_round_trip
from tests.support.helpers import add_keys, read_reject_rows, run_extract, wait_until, write_rule

postgresql_only = pytest.mark.parametrize("db", ["postgresql"], indirect=True)


@pytest.mark.parametrize("load", ["append", "replace"])
class TestEdgeCaseNames:
    @pytest.fixture
    def rule_file(self, write_load_rule, load):
        table_names = {".": "Order 100%", ".Group{}": "select", ".Group{}.Select()": "y" * 70}
        return write_load_rule(
            CASES,
            PROPERTIES,
            definition={"tables": table_names},
            create_tables=False,
            manifest="database",
            load=load,
        )

    @pytest.fixture
    def created_tables(self, db, rule_file, run_cli):
        assert "bix ddl" in run_cli("run", rule_file).stderr
        db.execute_script(run_cli("ddl", rule_file).stdout)

    @pytest.fixture
    def record(self, rule_file, created_tables):
        return run_extract(rule_file, run_id="it's 100%")

    def test_create_script_leaves_nothing_to_alter(self, rule_file, created_tables, run_cli):
        script = run_cli("ddl", rule_file, "--alter").stdout

        assert "Nothing needs adding" in script
        assert "DROP" not in script

    def test_load_preserves_values_and_manifest(self, db, record):
        assert record.rejected == 0, read_reject_rows(record)
        for output in record.outputs:
            assert_rows_round_trip(output.path, db.execute(f'SELECT * FROM "{output.location}"'))
        summary_query = (
            "SELECT pxExtractIdentifier, pxTotalClassInstanceCount FROM pr_extract_summary"
        )
        assert db.execute(summary_query) == [("it's 100%", len(CASES))]
        assert db.count_rows("pr_extract_details") == 3

    def test_purge_empties_all_tables(self, db, rule_file, record, run_cli):
        assert run_cli("purge", rule_file, record.run_id, "--yes").exit_code == 0
        assert [db.count_rows(f'"{output.location}"') for output in record.outputs] == [0, 0, 0]
        assert db.count_rows("pr_extract_summary") == 0


def test_tables_get_constraints_after_failed_first_load(db, write_load_rule, run_cli):
    properties = [(".a", "integer"), ".l().m()"]
    assert run_cli("run", write_load_rule(add_keys([{"a": "x"}]), properties), "-f").exit_code == 1

    run_extract(write_load_rule(add_keys([{"l": [{"m": ["x"]}]}]), properties))

    inspector = sa.inspect(db.engine)
    assert [key["referred_table"] for key in inspector.get_foreign_keys("r_l_m")] == ["r_l"]
    for table in ("r", "r_l", "r_l_m"):
        assert f"ix_{table}" in [index["name"] for index in inspector.get_indexes(table)]
    assert run_extract(write_load_rule(add_keys([{"l": [{}]}]), properties)).written == 1


@postgresql_only
def test_first_load_creates_no_table_on_index_name_conflict(db, write_load_rule, run_cli):
    cases = [{"pzInsKey": "K", "l": [value]} for value in "12"]
    rule_file = write_load_rule(cases, [".l()"], load="replace")
    db.execute("CREATE TABLE ix_r_l (a INTEGER)")

    result = run_cli("run", rule_file)

    assert "ix_r_l" in result.stderr
    assert "after 0 cases" in result.stdout
    assert "r" not in sa.inspect(db.engine).get_table_names()
    db.execute("DROP TABLE ix_r_l")
    assert [output.rows for output in run_extract(rule_file).outputs] == [1, 1]


@postgresql_only
def test_load_waits_for_concurrent_table_creation(db, write_load_rule, run_cli):
    rule_file = write_load_rule(add_keys([{"a": "1"}]), [".a"])
    create_statement = run_cli("ddl", rule_file).stdout.partition(";")[0]
    blocked_query = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'"

    with ThreadPoolExecutor() as executor, db.engine.connect() as other_connection:
        other_connection.exec_driver_sql(f"BEGIN; {create_statement}")
        future = executor.submit(run_extract, rule_file)
        wait_until(lambda: future.done() or db.execute(blocked_query))
        other_connection.exec_driver_sql("COMMIT")

    assert future.result().written == 1
    assert db.count_rows("r") == 1


class TestBackwardCompatibilityMode:
    @pytest.fixture
    def rule_file(self, db, write_load_rule):
        db.execute("CREATE TABLE r (pzInsKey VARCHAR(9), a VARCHAR(9))")
        definition = {"run_column": "pxExtractIdentifier"}
        cases = add_keys([{"a": "1"}])
        return write_load_rule(cases, [".a"], definition=definition, create_tables=False)

    def test_load_omits_run_columns(self, db, rule_file):
        record = run_extract(rule_file)

        assert db.execute("SELECT * FROM r") == [("K1", "1")]
        assert "cannot be purged" in record.notices[0]

    def test_purge_is_usage_error(self, rule_file, run_cli):
        result = run_cli("purge", rule_file, run_extract(rule_file).run_id, "--yes")

        assert result.exit_code == 2
        assert "no run identifier column" in result.stderr

    def test_alter_script_adds_run_columns(self, db, rule_file, run_cli):
        run_extract(rule_file)

        db.execute_script(run_cli("ddl", rule_file, "--alter").stdout)
        run_extract(rule_file)

        query = "SELECT pxExtractIdentifier FROM r WHERE pxExtractDateTime IS NOT NULL"
        assert db.execute(query) == [("r-2",)]


class TestChangedRule:
    @pytest.fixture
    def rule_file(self, write_load_rule):
        """A rule that, since its last run, has widened `a`, added `b` and `l`, and dropped two."""
        run_extract(write_load_rule([], [{"path": ".a", "length": 3}, ".old", (".n", "integer")]))
        cases = add_keys([{"a": "long enough", "b": "2", "l": ["x"]}])
        return write_load_rule(cases, [".a", ".b", ".l()"])

    def test_check_reports_type_mismatch(self, rule_file, write_load_rule, run_cli):
        result = run_cli("check", write_load_rule(add_keys([{"a": "1"}]), [(".n", "date")]))

        assert "is integer, but the rule writes date" in result.stderr

    def test_run_reports_missing_column(self, rule_file, run_cli):
        assert "no column b" in run_cli("run", rule_file).stderr

    def test_alter_script_comments_out_drops(self, rule_file, run_cli):
        script = run_cli("ddl", rule_file, "--alter").stdout

        assert re.search(r"(?m)^-- ALTER TABLE .* DROP COLUMN .old", script)
        assert not re.search(r"(?m)^[^-].*DROP", script)

    def test_alter_script_adds_same_columns_as_since_last_run(self, rule_file, run_cli):
        live_script = run_cli("ddl", rule_file, "--alter").stdout
        history_script = run_cli("ddl", rule_file, "--since-last-run").stdout

        assert re.findall("ADD COLUMN.*", live_script) == re.findall("ADD COLUMN.*", history_script)

    def test_alter_script_makes_target_loadable(self, db, rule_file, run_cli):
        db.execute_script(run_cli("ddl", rule_file, "--alter").stdout)

        expected_count = 0 if db.product == "sqlite" else 1  # SQLite cannot widen a column.
        assert run_extract(rule_file).written == expected_count


def test_check_reports_primary_key_of_other_load_mode(write_load_rule, run_cli):
    cases = add_keys([{"a": "1", "l": ["x"]}])
    run_extract(write_load_rule(cases, [".a", ".l()"], load="replace"))

    assert "made for replace" in run_cli("check", write_load_rule(cases, [".a", ".l()"])).stderr


def test_replace_reports_orphaned_child_table(write_load_rule, run_cli):
    cases = add_keys([{"a": "1", "l": ["x"]}])
    run_extract(write_load_rule(cases, [".a", ".l()"], load="replace"))

    rule_file = write_load_rule(cases, [".a"], load="replace")

    assert "r_l contains child rows" in run_cli("run", rule_file).stderr
    assert re.search("-- DROP TABLE .r_l", run_cli("ddl", rule_file, "--alter").stdout)


def test_data_dictionary_maps_path_to_column(tmp_path, run_cli):
    rule_file = write_rule(tmp_path, "c.jsonl", [".l().p.City"])

    result = run_cli("ddl", rule_file, "--dictionary", "--dialect", "oracle")

    assert "R_L,P_CITY,.l().p.City,value,text,NCLOB" in result.stdout
