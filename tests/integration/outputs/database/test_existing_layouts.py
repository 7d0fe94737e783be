"""Targets whose tables BIX Studio did not create."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.fault_injection import run_with_fault
from tests.support.helpers import (
    add_keys,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)


@pytest.fixture
def write_load_rule(db, tmp_path):
    def write(cases, properties, **files):
        source = write_json_lines(tmp_path / "cases.jsonl", add_keys(cases))
        files = {**db.settings, "load": "append", **files}
        return write_rule(
            tmp_path, source, properties, name="r", output_format="database", files=files
        )

    return write


@pytest.fixture
def bix_layout_rule(db, write_load_rule):
    """A rule that has run twice into BIX's layout, where child tables have no run identifier."""
    common = "pzInsKey VARCHAR(255), pxExtractDateTime TIMESTAMP(3)"
    db.execute(f"CREATE TABLE r ({common}, pxRunIdentifier VARCHAR(255), v TEXT)")
    db.execute(f"CREATE TABLE r_l ({common}, l_id INTEGER, l TEXT)")
    file = write_load_rule([{"v": "a", "l": ["x", "y"]}], [".v", ".l()"], create_tables=True)
    run_extract(file)
    run_extract(file)
    return file


def test_purge_finds_child_rows_by_extract_time(db, bix_layout_rule, run_cli):
    result = run_cli("purge", bix_layout_rule, "r-1", "--yes")

    assert "3 rows" in result.stdout
    assert db.execute("SELECT count(*) FROM r_l") == [(2,)]


def test_verify_counts_child_rows_by_extract_time(bix_layout_rule, run_cli, tmp_path):
    assert run_cli("verify", tmp_path / "out" / "manifest_r-1.csv").exit_code == 0


def test_extract_time_joins_child_rows_in_any_session_time_zone(db, bix_layout_rule):
    statements = {"postgresql": "SET TimeZone = 'Asia/Tokyo'", "sqlite": "SELECT 1"}
    query = "SELECT count(*) FROM r_l JOIN pr_extract_time ON pxExtractDateTime = pyLastUpdateTime"

    with db.engine.connect() as connection:
        connection.exec_driver_sql(statements.get(db.engine.name, "SET time_zone = '+09:00'"))

        assert connection.exec_driver_sql(query).scalar() == 4


def test_char_column_never_changes_value(db, write_load_rule):
    db.execute("CREATE TABLE r (pzInsKey VARCHAR(9), v CHAR(3))")
    values = {"K1": "abc", "K2": "a", "K3": "a  "}

    record = run_extract(write_load_rule([{"v": value} for value in values.values()], [".v"]))

    for reject in read_reject_rows(record):
        del values[reject["key"]]
    assert len(values) >= 2
    assert dict(db.execute("SELECT pzInsKey, v FROM r")) == values


@pytest.mark.parametrize("stage", ["committing", "committed"])
def test_crash_at_commit_loads_once_without_run_columns(db, write_load_rule, run_cli, stage):
    db.execute("CREATE TABLE r (pzInsKey VARCHAR(9), v TEXT)")
    db.execute("INSERT INTO r VALUES ('old', 'a')")
    rule_file = write_load_rule([{"v": "a"}, {"v": "b"}], [".v"])
    run_with_fault(rule_file, stage)

    assert run_cli("resume", rule_file).exit_code == 0
    assert db.execute("SELECT count(*) FROM r") == [(3,)]


def test_limited_run_loads_into_sqlite_file_of_its_source(tmp_path):
    with closing(sqlite3.connect(tmp_path / "both.db")) as connection, connection:
        connection.execute("CREATE TABLE work (pzInsKey TEXT PRIMARY KEY, v TEXT)")
        rows = ((f"K{index:05}", "x" * 2000) for index in range(4000))
        connection.executemany("INSERT INTO work VALUES (?, ?)", rows)
    source = {"url": "sqlite:///both.db", "table": "work"}
    files = {"url": "sqlite:///both.db", "create_tables": True}
    rule_file = write_rule(tmp_path, source, [".v"], output_format="database", files=files)

    assert run_extract(rule_file, limit=3500, batch_size=500).written == 3500
