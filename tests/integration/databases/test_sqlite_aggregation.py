"""Fetching a SQLite result as aggregates gives exactly the driver's rows, or nothing."""

import sqlite3

import pytest
import sqlalchemy as sa

from bix_studio.databases.backends import sqlite_aggregation
from bix_studio.databases.backends.sqlite import SqliteBackend
from bix_studio.databases.expressions import build_labeled_select
from bix_studio.engine.endpoints import open_source
from bix_studio.rules.loader import load_rule
from bix_studio.rules.property_path import parse_path
from bix_studio.sources.base import Chunk, ReadRequest
from bix_studio.sources.sql import packed_ranges
from bix_studio.sources.sql.key_ranges import KeyRange
from tests.support.helpers import read_csv, read_output_tables, run_extract, write_rule

SELECT = (
    build_labeled_select(map(sa.column, "vd")).select_from(sa.table("t")).order_by(sa.text("k"))
)


@pytest.fixture
def connection():
    engine = sa.create_engine("sqlite://")
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def fetch(connection, *rows):
    connection.exec_driver_sql("CREATE TABLE t (k, v, d)")
    for row in rows:
        connection.exec_driver_sql(f"INSERT INTO t VALUES ({row})")
    return sqlite_aggregation.AggregateQuery(connection, SELECT).fetch_rows(connection, {})


def test_rows_are_exact_and_ordered(connection):
    result = fetch(
        connection,
        "3, 'é\"\\' || char(0, 10), 'a' || char(0) || 'b'",
        "1, -9223372036854775808, ''",
        "4, '[1]', x'ff00'",
        "2, NULL, NULL",
        "5, x'00', ''",
    )

    assert result.columns[0].to_pylist() == [str(-(2**63)), None, 'é"\\\0\n', "[1]", "\0"]
    assert result.documents.to_pylist() == [b"", None, b"a\0b", b"\xff\0", b""]


def test_empty_result_has_no_rows(connection):
    result = fetch(connection)

    assert (len(result.columns[0]), len(result.documents)) == (0, 0)


@pytest.mark.parametrize(
    "row",
    ["1, 1.0, '{}'", "1, 9e999, '{}'", "1, x'ff', '{}'", "1, CAST(x'ff' AS TEXT), '{}'", "1, 1, 5"],
)
def test_value_that_json_would_alter_is_declined(connection, row):
    assert fetch(connection, "0, 'a', '{}'", row) is None


def test_utf16_database_is_declined(connection):
    connection.exec_driver_sql("PRAGMA encoding = 'UTF-16'")

    assert fetch(connection, "1, 'a', '{}'") is None


def test_result_over_size_limit_is_declined(connection, monkeypatch):
    monkeypatch.setattr(sqlite_aggregation, "MAX_AGGREGATE_BYTES", 1000)

    assert fetch(connection, *["1, 'a', hex(zeroblob(300))"] * 2) is None
    assert connection.connection.driver_connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) > 1000


@pytest.mark.parametrize("inexact_key", [None, 0, 37, 99])
def test_run_reads_each_row_once_across_fetches(
    create_database, tmp_path, monkeypatch, inexact_key
):
    monkeypatch.setattr(packed_ranges, "SLICE_BYTES", 100)
    db = create_database("sqlite")
    db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, v NUMERIC, d TEXT)")
    rows = [
        {"id": f"k{key}", "v": 0.25 if key == inexact_key else key, "d": f'{{"a": {key}}}'}
        for key in range(100)
    ]
    db.insert_rows("t", rows)
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}

    tables = read_output_tables(run_extract(write_rule(tmp_path, source, [".v", ".a"])))

    expected = [(row["id"], str(row["v"]), row["id"][1:]) for row in rows]
    assert sorted(tables["."]) == sorted(expected)


def test_keys_that_collate_equally_are_all_read(create_database, tmp_path, monkeypatch):
    monkeypatch.setattr(packed_ranges, "SLICE_BYTES", 50)
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE t (id TEXT COLLATE NOCASE, d TEXT)",
        "CREATE UNIQUE INDEX i ON t (id COLLATE BINARY)",
    )
    keys = [f"{prefix}{number}" for number in range(30) for prefix in ("ab", "Ab", "AB")]
    db.insert_rows("t", [{"id": key, "d": '{"a": 1}'} for key in keys])
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}

    tables = read_output_tables(run_extract(write_rule(tmp_path, source, [".a"])))

    assert sorted(row[0] for row in tables["."]) == sorted(keys)


@pytest.mark.parametrize("column_type", ["TEXT", "NUMERIC", "BLOB", ""])
def test_packed_values_equal_streamed_values(create_database, tmp_path, monkeypatch, column_type):
    db = create_database("sqlite")
    db.execute(
        f"CREATE TABLE t (id PRIMARY KEY, v {column_type}, d TEXT,"
        " quoted AS (json_quote(d)), page AS (json(d)))",
        "INSERT INTO t VALUES (1, 7, '{ }'), ('1', '07', '{}'), (x'32', x'41', '{}'),"
        " ('b', NULL, NULL), ('c', '', '{}'), ('d', jsonb('1'), '{}')",
    )
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}
    rule_file = write_rule(tmp_path, source, [".v", ".quoted", ".page", ".absent"])
    packed_rows = read_output_tables(run_extract(rule_file))["."]
    monkeypatch.setattr(SqliteBackend, "has_packed_fetch", False)

    assert len(packed_rows) == 6
    assert packed_rows == read_output_tables(run_extract(rule_file))["."]


@pytest.mark.parametrize(
    "key_definition", ["TEXT PRIMARY KEY", "TEXT UNIQUE", "INTEGER PRIMARY KEY"]
)
@pytest.mark.parametrize("slice_bytes", [10**6, 2**22])
def test_rows_are_in_key_order(create_database, tmp_path, monkeypatch, key_definition, slice_bytes):
    monkeypatch.setattr(packed_ranges, "SLICE_BYTES", slice_bytes)
    db = create_database("sqlite")
    db.execute(f"CREATE TABLE t (id {key_definition}, d TEXT)")
    keys = [str(100 + number * 37 % 100) for number in range(100)]
    db.insert_rows("t", [{"id": key, "d": '{"a": 1}'} for key in keys])
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}

    record = run_extract(write_rule(tmp_path, source, [".a"]))

    assert [row["id"] for row in read_csv(record.outputs[0].location)] == sorted(keys)


def test_abandoned_read_does_not_affect_next_range(create_database, tmp_path, monkeypatch):
    monkeypatch.setattr(packed_ranges, "SLICE_BYTES", 50)
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v NUMERIC, d TEXT)",
        "INSERT INTO t VALUES (1, 1, '{}'), (2, 0.5, '{}'), (3, 1, '{}')",
    )
    settings = {**db.settings, "table": "t", "key": "id", "document": "d"}
    request = ReadRequest(paths=(parse_path(".v"), parse_path(".a")))
    with open_source(load_rule(write_rule(tmp_path, settings, [".v"]))) as source:
        reader = source.create_reader(request)
        next(reader.read_chunk(Chunk(2, KeyRange(None, (2,)))))

        batches = list(reader.read_chunk(Chunk(1, KeyRange((2,), None))))

    assert sum(batch.case_count for batch in batches) == 1
