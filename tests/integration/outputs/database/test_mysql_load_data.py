"""LOAD DATA gives the rows and the rejects that INSERT gives."""

from datetime import datetime

import pytest

from bix_studio.databases.backends import mysql
from tests.support.helpers import (
    add_keys,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

TEXTS = [
    *(None, "", "NULL", r"\N", "\\", "'", "''", "',", "'),", "),(", "(", "\\'", "a\\"),
    *("\0", "\x1a", "a\r\nb\t", " a ", "é東😀", "%s", '"', '""', '",', '"\n', '\\"', "\n"),
]


@pytest.fixture
def db(create_database, monkeypatch):
    monkeypatch.setattr(mysql, "_MIN_LOAD_DATA_BYTES", 0)
    return create_database("mariadb")


@pytest.fixture
def load_texts(db, tmp_path):
    def load(texts, **options):
        source = write_json_lines(tmp_path / "c.jsonl", add_keys([{"a": t, "b": t} for t in texts]))
        files = {**db.settings, "create_tables": True}
        rule_file = write_rule(
            tmp_path, source, [".a", ".b"], output_format="database", files=files
        )
        return run_extract(rule_file, **options)

    return load


def count_insert_statements(db):
    [(_, count)] = db.execute("SHOW GLOBAL STATUS LIKE 'Com_insert'")
    return int(count)


def test_load_data_keeps_special_text(db, load_texts):
    insert_count = count_insert_statements(db)

    load_texts(TEXTS)

    assert set(db.execute("SELECT a, b FROM R")) == {(text, text) for text in TEXTS}
    assert count_insert_statements(db) == insert_count


@pytest.fixture(params=["LOAD DATA", "INSERT"])
def each_statement(request, db, monkeypatch):
    if request.param == "INSERT":
        monkeypatch.setattr(mysql, "_MIN_LOAD_DATA_BYTES", 2**30)


@pytest.mark.usefixtures("each_statement")
def test_load_keeps_special_text_whatever_the_global_sql_mode(db, load_texts):
    [(sql_mode,)] = db.execute("SELECT @@GLOBAL.sql_mode")
    db.server.admin_database.execute("SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'")
    try:
        load_texts(TEXTS)
    finally:
        db.server.admin_database.execute(f"SET GLOBAL sql_mode = '{sql_mode}'")

    assert set(db.execute("SELECT a, b FROM R")) == {(text, text) for text in TEXTS}


@pytest.mark.usefixtures("each_statement")
def test_load_sets_run_columns_of_every_row(db, load_texts):
    run_id = "T'\"\\%s é😀"

    record = load_texts(["x", "y"], run_id=run_id)

    start_time = datetime.fromisoformat(record.time).replace(tzinfo=None)
    actual = db.execute("SELECT pxRunIdentifier, pxExtractDateTime FROM R")
    assert actual == [(run_id, start_time)] * 2


@pytest.mark.usefixtures("each_statement")
@pytest.mark.parametrize("column_type", ["DATETIME", "TIMESTAMP(3)", "VARCHAR(30)"])
def test_load_sets_extract_time_of_other_column_types(db, load_texts, column_type):
    db.execute(f"CREATE TABLE R (pzInsKey TEXT, pxExtractDateTime {column_type}, a TEXT, b TEXT)")

    record = load_texts(["x"])

    [(actual,)] = db.execute("SET time_zone = '+00:00'", "SELECT pxExtractDateTime FROM R")
    difference = datetime.fromisoformat(record.time[:-1]) - datetime.fromisoformat(str(actual)[:19])
    assert abs(difference.total_seconds()) < 1


def test_row_that_load_data_would_skip_is_rejected(db, load_texts):
    db.execute("CREATE TABLE R (pzInsKey VARCHAR(20), a VARCHAR(9) UNIQUE, b TEXT)")

    record = load_texts(["x", "y", "x"])

    [reject] = read_reject_rows(record)
    assert "Duplicate entry" in reject["reason"]
    assert db.count_rows("R") == 2


def test_server_without_local_infile_is_loaded_with_insert(db, load_texts):
    db.server.admin_database.execute("SET GLOBAL local_infile = OFF")
    try:
        record = load_texts(["x", "y"])
    finally:
        db.server.admin_database.execute("SET GLOBAL local_infile = ON")

    assert (record.written, db.count_rows("R")) == (2, 2)


def test_every_created_table_has_primary_key(db, load_texts):
    load_texts(["x"])

    tables_without_key = db.execute(
        """SELECT table_name FROM information_schema.tables
           WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND table_name NOT IN (
             SELECT table_name FROM information_schema.table_constraints
             WHERE table_schema = DATABASE() AND constraint_type = 'PRIMARY KEY')"""
    )

    assert tables_without_key == []
