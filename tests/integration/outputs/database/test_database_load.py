"""Loading, replacing, rejecting and purging rows in a target database."""

import json

import pytest
import sqlalchemy as sa

from tests.support.helpers import (
    DELTA_FILTER,
    add_keys,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

NESTED_PROPERTIES = [".a", ".l().x", ".l().m()"]
RUN_JOIN_QUERY = (
    "SELECT t.PXRUNIDENTIFIER, c.pzinskey FROM pr_extract_time t"
    " JOIN r_l_m c ON c.pxExtractDateTime = t.pyLastUpdateTime ORDER BY 1"
)


def count_nested_rows(db):
    return [db.count_rows(table) for table in ("r", "r_l", "r_l_m")]


def test_load_preserves_long_values_that_end_in_backslash(db, write_load_rule):
    values = [f"{index}'é" * 100_000 + "\\" for index in range(7)]  # Needs several statements.

    run_extract(write_load_rule(add_keys({"a": value} for value in values), [".a"]))

    assert [value for (value,) in db.execute("SELECT a FROM r ORDER BY pzInsKey")] == values


class TestAppend:
    @pytest.fixture
    def rule_file(self, write_load_rule):
        return write_load_rule(add_keys([{"a": "1", "l": [{"m": ["x"]}]}]), NESTED_PROPERTIES)

    @pytest.fixture
    def records(self, rule_file):
        return [run_extract(rule_file), run_extract(rule_file)]

    def test_rows_of_each_run_join_to_extract_time(self, db, records):
        assert db.execute(RUN_JOIN_QUERY) == [("r-1", "K1"), ("r-2", "K1")]

    def test_purge_deletes_only_rows_of_given_run(self, db, rule_file, records, run_cli):
        run_cli("purge", rule_file, records[0].run_id, "--yes")

        assert db.execute(RUN_JOIN_QUERY) == [("r-2", "K1")]
        assert count_nested_rows(db) == [1, 1, 1]

    def test_verify_detects_deleted_rows(self, db, records, run_cli):
        assert run_cli("verify", records[1].manifest).exit_code == 0

        db.execute("DELETE FROM r_l_m")

        assert "0 of this run's rows" in run_cli("verify", records[1].manifest).stdout


class TestReplace:
    @pytest.fixture
    def write_delta_rule(self, write_load_rule):
        def write(*cases):
            return write_load_rule(add_keys(cases), NESTED_PROPERTIES, DELTA_FILTER, load="replace")

        return write

    def test_load_replaces_all_descendants(self, db, write_delta_rule):
        for page_count in (3, 1, 0):
            run_extract(write_delta_rule({"l": [{"m": ["x", "y"]}] * page_count}, {"a": "other"}))

            assert count_nested_rows(db) == [2, page_count, 2 * page_count]

    def test_delta_reloads_purged_case(self, write_delta_rule, run_cli):
        run_extract(write_delta_rule({"a": "old"}, {"a": "other"}))
        rule_file = write_delta_rule({"a": "new"}, {"a": "other"})

        result = run_cli("purge", rule_file, run_extract(rule_file).run_id, "--yes")

        assert "replaced earlier versions" in result.stderr
        assert run_extract(rule_file).written == 1

    def test_reconcile_deletes_removed_case(self, db, write_delta_rule):
        run_extract(write_delta_rule({"l": []}, {"a": "other"}))

        record = run_extract(write_delta_rule({"l": []}), reconcile=True)

        assert record.removed == 1
        assert db.execute("SELECT pzInsKey FROM r") == [("K1",)]
        assert db.execute("SELECT pzInsKey FROM r_removed") == [("K2",)]

    def test_manifest_counts_repeated_key_once(self, db, write_load_rule, run_cli):
        cases = [{"pzInsKey": "A", "a": value} for value in "12"]

        record = run_extract(write_load_rule(cases, [".a"], load="replace"))

        assert db.execute("SELECT a FROM r") == [("2",)]
        assert run_cli("verify", record.manifest).exit_code == 0


def test_constraint_violation_rejects_only_its_case(db, write_load_rule):
    keys = "pzInsKey VARCHAR(20), pxRunIdentifier VARCHAR(20), pxExtractDateTime VARCHAR(30)"
    db.execute(
        f"CREATE TABLE r ({keys}, s VARCHAR(5), d DECIMAL(4, 2), i INTEGER, PRIMARY KEY (pzInsKey))",
        f"CREATE TABLE r_l ({keys}, l_id INTEGER, l VARCHAR(9) CHECK (l <> 'no'))",
    )
    valid_cases = [{"s": "five😀", "d": "-10.25", "l": ["x"]}] * 20
    invalid_cases = [{"s": "six é!"}, {"d": "1.119"}, {"d": "100"}, {"i": "9" * 19}]
    invalid_cases += [{"l": ["fine", "no"]}, {"pzInsKey": "K1"}]
    cases = add_keys([*valid_cases, *invalid_cases, {"s": "a\0b"}])
    expected_rejects = {("K21", ".s"), ("K22", ".d"), ("K23", ".d"), ("K24", ".i")}
    expected_rejects |= {("K25", ".l()"), ("K1", ".")}
    if db.product == "postgresql":
        expected_rejects.add(("K27", ".s"))

    record = run_extract(
        write_load_rule(cases, [".s", (".d", "decimal"), (".i", "integer"), ".l()"])
    )

    assert {(row["key"], row["property"]) for row in read_reject_rows(record)} == expected_rejects
    assert [db.count_rows("r"), db.count_rows("r_l")] == [record.written, 20]
    assert [output.rows for output in record.outputs] == [record.written, 20]


class TestCaseRejectedByTarget:
    @pytest.fixture
    def rule_file(self, db, write_load_rule):
        """A delta rule whose first run had a unique violation, and that has one new case."""
        db.execute(
            "CREATE TABLE r (pzInsKey VARCHAR(9), a VARCHAR(9) UNIQUE)",
            "INSERT INTO r VALUES ('old', 'x')",
        )
        first_run = run_extract(write_load_rule(add_keys([{"a": "x"}]), [".a"], DELTA_FILTER))
        assert first_run.rejected == 1
        return write_load_rule(add_keys([{"a": "x"}, {"a": "y"}]), [".a"], DELTA_FILTER)

    def test_delta_tries_it_again(self, rule_file):
        assert run_extract(rule_file).rejected == 1

    def test_retry_loads_it_once(self, db, rule_file):
        run_extract(rule_file)
        db.execute("DELETE FROM r WHERE a = 'x'")

        assert run_extract(rule_file, "retry").written == 1
        assert run_extract(rule_file, reconcile=True).written == 0


def test_stop_on_reject_loads_nothing(db, write_load_rule, run_cli):
    rule_file = write_load_rule(add_keys([{"n": "1"}] * 5 + [{"n": "x"}]), [(".n", "integer")])

    assert run_cli("run", rule_file, "-f", "-b", 2).exit_code == 1
    assert db.count_rows("pr_extract_time") == 0
    if db.product == "postgresql":  # The rollback includes the tables of a first load.
        assert not sa.inspect(db.engine).has_table("r")
    else:
        assert db.count_rows("r") == 0


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
def test_lossy_collation_or_float_column_rejects_case(db, write_load_rule):
    db.execute("CREATE TABLE r (pzInsKey VARCHAR(9) PRIMARY KEY, f FLOAT, d DOUBLE(8, 2))")
    cases = [
        {"pzInsKey": "A", "f": 0.5, "d": 1.25},
        {"pzInsKey": "a"},
        {"pzInsKey": "B", "f": 16777217},
        {"pzInsKey": "C", "d": 0.123},
    ]
    properties = [(".f", "double"), (".d", "double")]

    record = run_extract(write_load_rule(cases, properties, load="replace", create_tables=False))

    assert db.execute("SELECT pzInsKey FROM r") == [("A",)]
    assert record.rejected == 3


class TestTargetInSourceDatabase:
    @pytest.fixture
    def write_copy_rule(self, db, tmp_path):
        """Write a rule that reaches the source's database by another host name."""
        source = db.create_work_table()
        document = json.dumps({"a": "x" * 9000})
        rows = [{"pzInsKey": f"K{index}", "pzPVStream": document} for index in range(600)]
        db.insert_rows("pc_work", rows)
        url = db.url.replace("127.0.0.1", "localhost")
        target = {**db.settings, "url": url, "create_tables": True}
        return lambda name: write_rule(
            tmp_path, source, [".a"], name=name, output_format="database", files=target
        )

    def test_source_table_is_usage_error(self, write_copy_rule, run_cli):
        result = run_cli("run", write_copy_rule("PC_Work"))

        assert result.exit_code == 2
        assert "source's own tables" in result.stderr

    def test_other_table_is_loaded(self, write_copy_rule):
        assert run_extract(write_copy_rule("R"), batch_size=100).written == 600


def test_file_output_records_manifest_in_database(db, tmp_path):
    source = write_json_lines(tmp_path / "c.jsonl", [{"a": 1}])
    files = {**db.settings, "manifest": "database", "create_tables": True}

    run_extract(write_rule(tmp_path, source, [".a"], files=files))

    query = "SELECT pxDestinationFile, pxTotalInsertsCount FROM pr_extract_details"
    assert db.execute(query) == [("R_R-1.csv", 1)]
