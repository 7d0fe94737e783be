"""Existing target columns of product-specific types store a value exactly, or reject its case."""

import pytest

from bix_studio.databases.backends import mysql
from tests.support.helpers import add_keys, run_extract

MIDNIGHT = "2025-01-01T00:00:00Z"


def load_values(db, write_load_rule, sql_type, value_type, values):
    db.execute(f"CREATE TABLE r (pzinskey VARCHAR(9), v {sql_type})")
    cases = add_keys({"v": value} for value in values)
    return run_extract(write_load_rule(cases, [(".v", value_type)]))


@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
@pytest.mark.parametrize("sql_type", ["inner_domain", "outer_domain"])
@pytest.mark.parametrize(
    ("base_type", "value_type", "exact_value", "inexact_value"),
    [
        ("NUMERIC(10, 2)", "decimal", "1.25", "1.255"),
        ("MONEY", "decimal", "1.25", "1.255"),
        ("REAL", "integer", "100", "16777217"),
        ("TIMESTAMPTZ(0)", "datetime", MIDNIGHT, MIDNIGHT.replace("Z", ".5Z")),
        ("TIME(1)", "time", "10:00:00.5", "10:00:00.55"),
        ("VARCHAR(2)", "text", "ab", "ab "),
        ("CHAR(2)", "text", "ab", "a"),
        ("INTEGER[]", "text", "{1}", "a"),
    ],
)
def test_domain_has_limits_of_base_type(
    db, write_load_rule, sql_type, base_type, value_type, exact_value, inexact_value
):
    db.execute(
        f"CREATE DOMAIN inner_domain AS {base_type}", "CREATE DOMAIN outer_domain AS inner_domain"
    )

    load_values(db, write_load_rule, sql_type, value_type, [exact_value, inexact_value])

    assert db.execute(f"SELECT pzinskey, v = '{exact_value}' FROM r") == [("K1", True)]


@pytest.mark.parametrize(
    ("db", "sql_type", "value_type", "exact_values", "inexact_values"),
    [
        ("postgresql", "MONEY", "decimal", ["1.25", "-3"], ["1.255"]),
        (
            "postgresql",
            "NUMERIC(3, -2)",
            "decimal",
            ["0", "-99900.0"],
            ["1", "110", "100.5", "1e5"],
        ),
        ("postgresql", "NUMERIC(3, -2)", "double", ["1.2e3"], ["1.25e3"]),
        ("mariadb", "ENUM('a b', 'é.')", "text", ["a b", "é.", None], ["1", "A B", "a b ", "éx"]),
        ("mariadb", "SET('a', 'b')", "text", ["", "b", "a,b"], ["1", "b,a", "a,a", "A", ",b"]),
        ("mariadb", "BINARY(2)", "text", ["ab", "é"], ["a", "abc"]),
        ("mariadb", "YEAR", "integer", ["1901", "2155", None], ["0", "69", "2156"]),
    ],
    indirect=["db"],
)
def test_load_rejects_value_that_column_would_alter(
    db, write_load_rule, sql_type, value_type, exact_values, inexact_values
):
    load_values(db, write_load_rule, sql_type, value_type, [*exact_values, *inexact_values])

    expected_keys = [(f"K{number}",) for number, _ in enumerate(exact_values, 1)]
    assert db.execute("SELECT pzinskey FROM r ORDER BY 1") == expected_keys


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
@pytest.mark.parametrize("min_load_data_bytes", [0, 2**20])
def test_bit_column_stores_booleans(db, write_load_rule, monkeypatch, min_load_data_bytes):
    monkeypatch.setattr(mysql, "_MIN_LOAD_DATA_BYTES", min_load_data_bytes)

    load_values(db, write_load_rule, "BIT(1)", "boolean", [True, False, None])

    assert db.execute("SELECT v + 0 FROM r ORDER BY pzinskey") == [(1,), (0,), (None,)]
