"""SQLite values whose storage class differs from what their column declares."""

import pytest

from tests.support.helpers import read_output_keys, read_output_tables, run_extract, write_rule

STATUS_FILTER = {"conditions": [{"property": ".status", "value": "open"}]}


@pytest.fixture
def db(create_database):
    return create_database("sqlite")


def create_source(db, key_type, key_literals):
    rows = ", ".join(f"({literal}, 'open')" for literal in key_literals)
    db.execute(
        f"CREATE TABLE t (id {key_type} UNIQUE, status TEXT)", f"INSERT INTO t VALUES {rows}"
    )
    return {**db.settings, "table": "t", "key": "id"}


@pytest.mark.parametrize("key_type", ["", "TEXT"])
def test_filtered_run_reads_blob_key(db, tmp_path, key_type):
    source = create_source(db, key_type, ["'a'", "x'62'"])

    record = run_extract(write_rule(tmp_path, source, [".status"], filter=STATUS_FILTER))

    assert read_output_keys(record) == ["a", "b"]


def test_filtered_run_rejects_key_that_is_not_utf8(db, tmp_path):
    source = create_source(db, "TEXT", ["'a'", "CAST(x'e9' AS TEXT)", "x'ff'"])

    record = run_extract(write_rule(tmp_path, source, [".status"], filter=STATUS_FILTER))

    assert (record.written, record.rejected) == (1, 2)


@pytest.mark.parametrize("key_type", ["", "TEXT"])
def test_child_table_joins_on_blob_key(db, tmp_path, key_type):
    source = create_source(db, key_type, ["'a'", "x'62'"])
    db.execute("CREATE TABLE c AS SELECT id, status FROM t")
    source["lists"] = [{"path": ".c()", "table": "c", "on": {"id": "id"}, "order_by": ["status"]}]

    record = run_extract(write_rule(tmp_path, source, [".c().status"]))

    assert read_output_tables(record)[".c()"] == [("a", "1", "open"), ("b", "1", "open")]


@pytest.mark.parametrize(
    ("key_literals", "expected_keys"),
    [
        (["1", "9", "10", "11"], ["9", "10"]),
        (["0.5", "9.5", "10.5", "11.5"], ["9.5", "10.5"]),
        (["x'61'", "x'62'", "x'63'", "x'64'"], ["b", "c"]),
        (["'1'", "'10'", "'2'", "'3'"], ["10", "2"]),
    ],
)
def test_key_range_applies_to_untyped_column(db, tmp_path, key_literals, expected_keys):
    rule_file = write_rule(tmp_path, create_source(db, "", key_literals), [".status"])

    record = run_extract(rule_file, key_from=expected_keys[0], key_to=expected_keys[1])

    assert read_output_keys(record) == sorted(expected_keys)


@pytest.mark.parametrize(
    ("operator", "value"), [("is equal", "open"), ("starts with", "op"), ("less than", "p")]
)
def test_condition_matches_blob_in_text_column(db, tmp_path, operator, value):
    source = create_source(db, "TEXT", ["'a'", "'b'", "'c'"])
    db.execute(
        "UPDATE t SET status = CAST('open' AS BLOB) WHERE id = 'b'",
        "UPDATE t SET status = CAST('resolved' AS BLOB) WHERE id = 'c'",
    )
    criteria = {"conditions": [{"property": ".status", "operator": operator, "value": value}]}

    record = run_extract(write_rule(tmp_path, source, [".status"], filter=criteria))

    assert read_output_keys(record) == ["a", "b"]
