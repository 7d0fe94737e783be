"""Declared sizes, and the types and partitions that only some products have."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bix_studio.rules.loader import load_rule
from bix_studio.rules.writer import save_rule
from tests.support.helpers import read_output_keys, read_output_tables, run_extract, write_rule


def get_last_property(rule_file):
    return load_rule(rule_file).definition.properties[-1]


def test_new_keeps_declared_precision_and_scale(db, generate_rule):
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, fee NUMERIC(18, 2))", "INSERT INTO t VALUES (1, 2.5)"
    )

    selected = get_last_property(generate_rule(db))

    assert (selected.type, selected.precision, selected.scale) == ("decimal", 18, 2)


def test_new_drops_declared_size_that_values_exceed(create_database, generate_rule):
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, fee NUMERIC(6, 2))", "INSERT INTO t VALUES (1, 2.125)"
    )

    assert read_output_tables(run_extract(generate_rule(db)))["."] == [("1", "2.125")]


def test_money_is_decimal(create_database, generate_rule):
    db = create_database("postgresql")
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, fee MONEY)",
        "INSERT INTO t VALUES (1, 1234.5), (2, -0.99), (3, 92233720368547758.07), (4, NULL)",
    )

    rule_file = generate_rule(db)

    assert get_last_property(rule_file).type == "decimal"
    assert [fee for _, fee in read_output_tables(run_extract(rule_file))["."]] == [
        "1234.50",
        "-0.99",
        "92233720368547758.07",
        None,
    ]


def test_filter_compares_money(create_database, tmp_path):
    db = create_database("postgresql")
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, fee MONEY)", "INSERT INTO t VALUES (1, 1234.5), (2, 9)"
    )
    case_filter = {"conditions": [{"property": ".fee", "operator": "greater than", "value": 100}]}
    source = {**db.settings, "table": "t", "key": "id"}

    assert read_output_keys(
        run_extract(write_rule(tmp_path, source, [".id"], filter=case_filter))
    ) == ["1"]


def test_host_address_has_no_prefix_length(create_database, generate_rule):
    db = create_database("postgresql")
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, ip INET)",
        "INSERT INTO t VALUES (1, '192.168.0.7'), (2, '10.0.0.0/8')",
    )

    assert read_output_tables(run_extract(generate_rule(db)))["."] == [
        ("1", "192.168.0.7"),
        ("2", "10.0.0.0/8"),
    ]


def test_address_key_keeps_text_that_delta_state_has(create_database, generate_rule):
    db = create_database("postgresql")
    db.execute("CREATE TABLE t (ip INET PRIMARY KEY)", "INSERT INTO t VALUES ('192.168.0.7')")

    assert read_output_keys(run_extract(generate_rule(db))) == ["192.168.0.7/32"]


def test_unsigned_bigint_fits_parquet(create_database, generate_rule):
    db = create_database("mariadb")
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, n BIGINT UNSIGNED)",
        f"INSERT INTO t VALUES (1, {2**64 - 1})",
    )
    rule = load_rule(generate_rule(db))
    save_rule(replace(rule, definition=replace(rule.definition, output_format="parquet")))

    column = pq.read_table(run_extract(rule.file).outputs[0].location)["n"]

    assert column.type == pa.decimal128(20, 0)
    assert column.to_pylist() == [2**64 - 1]


def test_new_suggests_partitioned_child_table_once(create_database, generate_rule):
    db = create_database("postgresql")
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        "CREATE TABLE line (t_id INT REFERENCES t, n INT) PARTITION BY RANGE (n)",
        "CREATE TABLE line_low PARTITION OF line FOR VALUES FROM (0) TO (9)",
        "CREATE TABLE line_other PARTITION OF line DEFAULT",
    )

    rule = load_rule(generate_rule(db, "--table", "t"))

    assert [child.table for child in rule.source.lists] == ["line"]


def test_unindexed_key_sorts_large_json_values(create_database, tmp_path):
    db = create_database("mariadb")
    db.execute(
        "CREATE TABLE t (id INT, body JSON)",
        *(
            f"INSERT INTO t VALUES ({number}, JSON_OBJECT('a', REPEAT('x', 1000000), 'b', 7))"
            for number in (2, 1)
        ),
    )
    source = {**db.settings, "table": "t", "key": "id", "document": "body"}

    assert read_output_tables(run_extract(write_rule(tmp_path, source, [".b"])))["."] == [
        ("1", "7"),
        ("2", "7"),
    ]


def test_partitioned_table_gives_typed_composite_key(create_database, generate_rule, run_cli):
    db = create_database("postgresql")
    db.execute(
        "CREATE TABLE t (id INT, day DATE, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)",
        "CREATE TABLE t_other PARTITION OF t DEFAULT",
        "INSERT INTO t VALUES (1, '2024-01-05')",
    )

    script = run_cli("ddl", generate_rule(db), "--dialect", "postgresql").stdout

    assert '"id" BIGINT NOT NULL,\n  "day" DATE NOT NULL' in script


@pytest.mark.parametrize(
    ("sql_type", "keys"),
    [
        ("MACADDR", ["08:00:2b:01:02:03", "08:00:2b:01:02:ff"]),
        ("MACADDR8", ["08:00:2b:01:02:03:04:05", "08:00:2b:01:02:03:04:ff"]),
        ("VARBIT", ["01", "101"]),
        ("PG_LSN", ["0/1", "0/A"]),
        ("INTERVAL", ["1 mon", "1 year", "361 days", "362 days"]),
    ],
)
@pytest.mark.parametrize("conditions", [[], [{"property": ".status", "value": "open"}]])
def test_run_reads_each_key_of_product_type_once(
    create_database, tmp_path, sql_type, keys, conditions
):
    db = create_database("postgresql")
    rows = ", ".join(f"('{key}', 'open')" for key in keys)
    db.execute(
        f"CREATE TABLE t (id {sql_type} PRIMARY KEY, status TEXT)", f"INSERT INTO t VALUES {rows}"
    )
    source = {**db.settings, "table": "t", "key": "id"}
    rule_file = write_rule(tmp_path, source, [".status"], filter={"conditions": conditions})

    record = run_extract(rule_file, batch_size=1)

    assert read_output_keys(record) == keys


@pytest.mark.parametrize(
    ("db", "sql_type", "values"),
    [
        ("postgresql", "INTERVAL", ("1 day", "24:00:00")),
        ("postgresql", "CITEXT", ("a", "A")),
        ("mariadb", "VARCHAR(9)", ("a", "A")),
        ("sqlite", "TEXT COLLATE NOCASE", ("a", "A")),
    ],
    indirect=["db"],
)
def test_parents_with_equal_join_values_each_get_child_rows(db, tmp_path, sql_type, values):
    if sql_type == "CITEXT":
        db.execute("CREATE EXTENSION citext")
    db.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, code {sql_type})",
        f"CREATE TABLE c (name TEXT, code {sql_type})",
        f"INSERT INTO t VALUES (1, '{values[0]}'), (2, '{values[1]}')",
        f"INSERT INTO c VALUES ('x', '{values[0]}')",
    )
    child = {"path": ".c()", "table": "c", "on": {"code": "code"}, "order_by": ["name"]}
    source = {**db.settings, "table": "t", "key": "id", "lists": [child]}

    record = run_extract(write_rule(tmp_path, source, [".c().name"]))

    assert read_output_tables(record)[".c()"] == [("1", "1", "x"), ("2", "1", "x")]
