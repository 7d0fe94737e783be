"""A query in place of a table."""

import pytest

from bix_studio.engine.endpoints import compute_state_key
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.helpers import (
    DELTA_FILTER,
    read_output_keys,
    read_output_tables,
    run_extract,
    write_rule,
)


@pytest.fixture
def claims(db):
    timestamp_type = "DATETIME(6)" if db.product == "mariadb" else "TIMESTAMP"
    db.execute(
        f"CREATE TABLE claim (id INT PRIMARY KEY, region VARCHAR(9), fee DECIMAL(12, 2), changed {timestamp_type})",
        "INSERT INTO claim VALUES (1, 'EU', 1.25, '2025-01-01 09:00:00'), (2, 'US', 2.5, '2025-01-01 09:00:00'),"
        " (3, 'EU', 3.75, '2025-01-02 09:00:00')",
    )
    return db


def write_query_rule(directory, db, query, properties=(".region",), **settings):
    return write_rule(
        directory, {**db.settings, "query": query, "key": "id"}, properties, **settings
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM claim WHERE region = 'EU'",
        "select * from claim where region like 'E%' and region <> ':a;?' -- it's filtered",
        "WITH eu AS (SELECT * FROM claim WHERE region = 'EU')\nSELECT * FROM eu; -- done",
    ],
)
def test_query_selects_cases(claims, tmp_path, query):
    record = run_extract(write_query_rule(tmp_path, claims, query), batch_size=1)

    assert read_output_tables(record)["."] == [("1", "EU"), ("3", "EU")]


def test_new_infers_types_of_query_columns(claims, generate_rule):
    rule = load_rule(generate_rule(claims, "--query", "SELECT claim.*, id * 2 AS twice FROM claim"))

    assert rule.source.key == "id"
    assert [
        (selected.type, selected.precision, selected.scale)
        for selected in rule.definition.properties
    ] == [
        ("integer", None, None),
        ("text", None, None),
        ("decimal", 12, 2),
        ("datetime", None, None),
        ("integer", None, None),
    ]


def test_query_may_have_postgresql_casts(create_database, tmp_path):
    query = "SELECT n::int AS id, ARRAY[n, 7] AS list FROM generate_series(1, 1) n"
    rule_file = write_query_rule(tmp_path, create_database("postgresql"), query, [".list()"])

    assert read_output_tables(run_extract(rule_file))[".list()"] == [
        ("1", "1", "1"),
        ("1", "2", "7"),
    ]


def test_query_has_child_tables(claims, tmp_path):
    claims.execute(
        "CREATE TABLE note (claim_id INT, body VARCHAR(9))",
        "INSERT INTO note VALUES (2, 'b'), (3, 'c')",
    )
    source = {
        **claims.settings,
        "query": "SELECT * FROM claim WHERE region LIKE 'E%'",
        "key": "id",
        "lists": [{"path": ".Notes()", "table": "note", "on": {"claim_id": "id"}}],
    }

    record = run_extract(write_rule(tmp_path, source, [".Notes().body"]))

    assert read_output_tables(record)[".Notes()"] == [("3", "1", "c")]


def test_delta_of_query_writes_only_changes(claims, tmp_path):
    delta = {**DELTA_FILTER, "watermark": ".changed"}
    rule_file = write_query_rule(tmp_path, claims, "SELECT * FROM claim", filter=delta)
    run_extract(rule_file)
    claims.execute("UPDATE claim SET region = 'UK', changed = '2025-02-01 09:00:00' WHERE id = 1")

    assert read_output_keys(run_extract(rule_file)) == ["1"]


@pytest.mark.parametrize(
    ("query", "is_same_state"), [("SELECT *\n  FROM a;", True), ("SELECT * FROM b", False)]
)
def test_delta_state_belongs_to_query(tmp_path, query, is_same_state):
    def compute_key(text):
        rule_file = write_rule(tmp_path, {"url": "sqlite:///a.db", "query": text}, [".a"])
        return compute_state_key(load_rule(rule_file), RunOptions())

    assert (compute_key(query) == compute_key("SELECT * FROM a")) is is_same_state


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM claim", "SELECT 1; DELETE FROM claim", "SELECT * FROM claim) a, (SELECT 1"],
)
def test_check_rejects_other_statements(tmp_path, run_cli, query):
    result = run_cli(
        "check", write_rule(tmp_path, {"url": "sqlite:///a.db", "query": query}, [".a"])
    )

    assert result.exit_code == 2
    assert "not a single SELECT" in result.stdout + result.stderr


def test_query_cannot_write(create_database, tmp_path, run_cli):
    db = create_database("postgresql")
    db.execute("CREATE SEQUENCE s")

    result = run_cli("run", write_query_rule(tmp_path, db, "SELECT nextval('s') AS id", [".id"]))

    assert "read-only" in result.stderr
    assert db.execute("SELECT is_called FROM s") == [(False,)]


def test_repeated_column_name_is_named(claims, tmp_path, run_cli):
    result = run_cli(
        "run", write_query_rule(tmp_path, claims, "SELECT id, region, region FROM claim")
    )

    assert result.exit_code != 0
    assert "region" in result.stderr


def test_target_may_not_be_table_of_query(claims, tmp_path, run_cli):
    rule_file = write_query_rule(
        tmp_path,
        claims,
        "SELECT * FROM claim",
        name="claim",
        output_format="database",
        files=claims.settings,
    )

    assert "one of the source's own tables" in run_cli("run", rule_file).stderr
