"""Column types, table names and keys of SQL sources."""

import pytest

from bix_studio.engine.design.preview import preview_rule
from bix_studio.rules.loader import load_rule
from tests.support.helpers import (
    read_output_keys,
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_rule,
)

TYPED_PROPERTIES = [
    ".S",
    (".n", "integer"),
    {"path": ".d", "type": "decimal", "scale": 2},
    (".f", "double"),
    (".b", "boolean"),
    (".day", "date"),
    (".at", "datetime"),
]


@pytest.fixture
def typed_db(db):
    """A database with the table `t`, which has one column of each type, and its view `v`."""
    timestamp_type = "DATETIME(6)" if db.product == "mariadb" else "TIMESTAMP"
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, s VARCHAR(9), n BIGINT, d DECIMAL(12, 2),"
        f" f DOUBLE PRECISION, b BOOLEAN, day DATE, at {timestamp_type})",
        "INSERT INTO t VALUES (1, '007', -9223372036854775808, -10.25, 0.1, true,"
        " '9999-12-31', '2025-07-01 09:00:00.123456'),"
        " (2, '', 0, 0, 0.30000000000000004, false, '2024-02-29', '2025-01-01 09:00:00'),"
        " (10, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    return db


@pytest.mark.parametrize("table", ["t", "V"])
def test_typed_columns_give_same_rows_in_every_product(typed_db, tmp_path, table):
    source = {**typed_db.settings, "table": table, "key": "ID", "time_zone": "America/New_York"}

    record = run_extract(write_rule(tmp_path, source, TYPED_PROPERTIES), batch_size=2)

    assert read_output_tables(record)["."] == [
        ("1", "007", "-9223372036854775808", "-10.25", "0.1", "true", "9999-12-31", "2025-07-01T13:00:00.123456Z"),
        ("10", *[None] * 7),
        ("2", "", "0", "0.00", "0.30000000000000004", "false", "2024-02-29", "2025-01-01T14:00:00.000Z"),
    ]  # fmt: skip


def test_key_range_compares_integer_keys_numerically(typed_db, tmp_path):
    source = {**typed_db.settings, "table": "V", "key": "ID"}

    record = run_extract(write_rule(tmp_path, source, [".S"]), key_from="2", key_to="10")

    assert read_output_keys(record) == ["10", "2"]


def test_new_infers_property_types_from_columns(typed_db, generate_rule):
    rule = load_rule(generate_rule(typed_db, "--table", "t"))

    assert [selected.type for selected in rule.definition.properties] == [
        *("integer", "text", "integer", "decimal"),
        *("double", "boolean", "date", "datetime"),
    ]


@pytest.mark.parametrize(
    ("product", "column_type", "instant", "invalid_value"),
    [
        ("postgresql", "TIMESTAMPTZ", "2025-01-01 09:00:00+09", "infinity"),
        ("mariadb", "TIMESTAMP NULL", "2025-01-01 09:00:00", "0000-00-00"),
    ],
)
def test_zoned_column_gives_utc_or_reject(
    create_database, tmp_path, product, column_type, instant, invalid_value
):
    db = create_database(product)
    db.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, at {column_type})",
        f"INSERT INTO t VALUES (1, '{instant}'), (2, '{invalid_value}')",
    )
    source = {**db.settings, "table": "t", "key": "id", "time_zone": "Europe/Paris"}

    record = run_extract(write_rule(tmp_path, source, [(".at", "datetime")]))

    assert read_output_tables(record)["."] == [("1", "2025-01-01T00:00:00.000Z")]
    assert read_reject_rows(record)[0]["key"] == "2"


@pytest.fixture
def composite_key_rule_file(db, tmp_path):
    """A rule for rows numbered by `v`, whose keys repeat, differ in letter case or are null."""
    keys = [("a", 2), ("a", 10), ("A", 2), ("a!", 1), *[("b", 1)] * 3, ("É", 1)]
    keys += [(None, 1), ("c", None)]
    db.execute("CREATE TABLE t (k VARCHAR(9), n INTEGER, v INTEGER)")
    db.insert_rows("t", [{"k": key[0], "n": key[1], "v": index} for index, key in enumerate(keys)])
    return write_rule(tmp_path, {**db.settings, "table": "t", "key": ["k", "n"]}, [".v"])


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_irregular_composite_keys_lose_no_case(composite_key_rule_file, batch_size):
    record = run_extract(composite_key_rule_file, batch_size=batch_size)

    assert sorted(row[2] for row in read_output_tables(record)["."]) == list("01234567")
    assert sorted(row["value"].partition("v=")[2] for row in read_reject_rows(record)) == ["8", "9"]
    assert "b!1" in record.notices[0]


def test_preview_finds_composite_key_with_escaped_separator(composite_key_rule_file):
    preview = preview_rule(load_rule(composite_key_rule_file), key="a\\!!1")

    assert preview.tables[0].rows[0][-1] == "3"


def test_key_list_matches_decimal_and_date_keys(db, tmp_path):
    db.execute(
        "CREATE TABLE t (k DECIMAL(9, 1), d DATE, v VARCHAR(9), PRIMARY KEY (k, d))",
        "INSERT INTO t VALUES (1.5, '2026-01-02', 'é'), (10.5, '2026-01-01', 'x')",
    )
    source = {**db.settings, "table": "t", "key": ["k", "d"]}
    criteria = {"conditions": [{"label": "A", "property": ".v", "value": "é"}]}

    record = run_extract(write_rule(tmp_path, source, [".v"], filter=criteria))

    assert read_output_tables(record)["."] == [("1.5", "2026-01-02", "é")]


@pytest.mark.parametrize("names", [{"table": "data.w%"}, {"schema": "Data", "table": "W%"}])
def test_source_reads_table_in_other_schema(create_database, tmp_path, names):
    db = create_database("postgresql")
    db.execute(
        'CREATE SCHEMA "Data"',
        'CREATE TABLE "Data"."W%" ("Key" uuid PRIMARY KEY, "a b" text)',
        """INSERT INTO "Data"."W%" SELECT gen_random_uuid(), 'x' FROM generate_series(1, 5)""",
    )
    rule_file = write_rule(tmp_path, {**db.settings, **names, "key": "key"}, ['."a b"'])

    assert run_extract(rule_file, batch_size=2).written == 5


def test_property_without_column_is_rule_error(create_database, tmp_path, run_cli):
    source = {**create_database("sqlite").create_work_table(), "document": ""}

    result = run_cli("run", write_rule(tmp_path, source, [".pyStatusWrok"]))

    assert result.exit_code == 2
    assert "Did you mean pyStatusWork" in result.stderr


@pytest.fixture
def float_key_db(create_database):
    db = create_database("mariadb")
    db.execute(
        "CREATE TABLE t (id FLOAT PRIMARY KEY, b BIT(1), p POINT, v TEXT)",
        "INSERT INTO t VALUES (0.1, 1, POINT(1, 2), 'v'), (1234567, 0, NULL, 'v')",
    )
    return db


def test_mariadb_float_and_bit_values_are_exact(float_key_db, generate_rule):
    rows = read_output_tables(run_extract(generate_rule(float_key_db)))["."]

    assert [row[:2] for row in rows] == [("0.1", "true"), ("1234567", "false")]


def test_mariadb_filter_loses_no_row_with_float_key(float_key_db, tmp_path):
    source = {**float_key_db.settings, "table": "t", "key": "id"}
    criteria = {"conditions": [{"property": ".v", "value": "v"}]}

    assert run_extract(write_rule(tmp_path, source, [".v"], filter=criteria)).written == 2


def test_mariadb_inet6_and_latin1_values_are_text(create_database, tmp_path):
    db = create_database("mariadb")
    db.execute(
        "CREATE TABLE t (id INET6 PRIMARY KEY, d TEXT CHARACTER SET latin1)",
        """INSERT INTO t VALUES ('::1', '{"a": "Zoë"}')""",
    )
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}

    record = run_extract(write_rule(tmp_path, source, [".a"]))

    assert read_output_tables(record)["."] == [("::1", "Zoë")]
