"""A target column whose type parses text stores the same value, or rejects its case."""

import pytest

from bix_studio.databases.backends import mysql
from tests.support.helpers import add_keys, read_reject_rows, run_extract
from tests.support.warehouse import Warehouse

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
USER_DEFINED_TYPES = (
    "CREATE TYPE color AS ENUM ('red')",
    'CREATE TYPE "pair %s" AS (a NUMERIC(4, 1), b TEXT)',
    "CREATE DOMAIN duration AS INTERVAL(0)",
)
# The SQL type, the stored text of each accepted value, and the rejected values.
POSTGRESQL_CASES = [
    ('"char"', {"a": "a", "": ""}, ["abc", "é", r"\101"]),
    ("name", {"a" * 63: "a" * 63, "a ": "a "}, ["a" * 64, "é" * 32]),
    (
        "interval",
        {
            "1 year 2 mons -3 days +04:05:06.5": "1 year 2 mons -3 days +04:05:06.5",
            "P1Y2M3DT4H5M6.000007S": "1 year 2 mons 3 days 04:05:06.000007",
            "2 Weeks 36 hours": "14 days 36:00:00",
            "1.5 days 2:00": "1 day 14:00:00",
            "-1 days 02:00:00": "-1 days +02:00:00",
        },
        ["1.0000005 seconds", "PT0.0000001S", "0.01 years", "0.1 month", "5", "1-2", "x"],
    ),
    ("interval year", {"2 years": "2 years"}, ["1 year 3 mons", "5"]),
    ("interval minute to second", {"00:01:30": "00:01:30"}, ["1:30"]),
    ("duration", {"00:00:01": "00:00:01"}, ["00:00:01.5"]),
    ("duration[]", {"{00:00:01}": "{00:00:01}"}, ["{00:00:01.5}"]),
    ("inet", {"10.0.0.1/32": "10.0.0.1", "2001:DB8:0::1": "2001:db8::1"}, ["10.1/16", "x"]),
    ("cidr", {"10.0.0.1": "10.0.0.1/32"}, ["10", "10.0.0.1/8"]),
    ("macaddr", {"08-00-2B-01-02-03": "08:00:2b:01:02:03"}, ["100000008:0:2b:1:2:3"]),
    ("macaddr8", {"08002B0102030405": "08:00:2b:01:02:03:04:05"}, ["08:00:2b:01:02:03"]),
    ("uuid", {UUID.upper(): UUID}, ["x"]),
    ("xml", {"<a> b </a>": "<a> b </a>"}, ["<a>"]),
    ("bpchar", {"a ": "a "}, []),
    ("color", {"red": "red"}, ["RED", "red "]),
    ("tsvector", {"'a':1 'b'": "'a':1 'b'"}, ["b a b", "a:99999", "'a"]),
    ("bytea", {"é": r"\xc3a9", r"\x4A": r"\x4a"}, [r"\101", r"a\\b"]),
    ("int4range", {"[1,5]": "[1,6)"}, ["[1.5,2]"]),
    (
        "daterange",
        {"[2020-01-01, 2020-01-31]": "[2020-01-01,2020-02-01)"},
        ["[2020-01-01 10:00,)", "[01/02/2020,)", "[today,)"],
    ),
    ("tsrange", {"[2020-01-01T10:00,)": '["2020-01-01 10:00:00",)'}, ["[2020-01-01T00:00+05,)"]),
    (
        "tstzrange",
        {"[2020-01-01T10:00+02:00,)": '["2020-01-01 08:00:00+00",)'},
        ["[2020-01-01 10:00,)", "[2020-01-01 10:00:00.0000001Z,)"],
    ),
    ("text[]", {'{"a", b}': "{a,b}"}, ["a"]),
    ("varchar(2)[]", {'{"a", b,NULL}': "{a,b,NULL}"}, ['{"ab "}', "{abc}"]),
    ("numeric(4, 1)[]", {"{1.5, 2.0}": "{1.5,2.0}"}, ["{1.25}"]),
    ("real[]", {"{0.1}": "{0.1}"}, ["{16777217}"]),
    ("point", {"1.50, 2": "(1.5,2)"}, ["(0.12345678901234567890,1)"]),
    ("line", {"{3,-1,0}": "{3,-1,0}"}, ["[(0,0),(1,3)]"]),
    ("oid", {"7": "7"}, ["-1"]),
    ("xid", {"7": "7"}, ["abc"]),
    ("regclass", {"pg_class": "pg_class"}, ["absent"]),
    ("timetz", {"10:00+02:00": "10:00:00+02"}, ["10:00:00", "10:00:00.1234567+02"]),
    ("json", {'{"a":1,"a":2}': '{"a":1,"a":2}'}, ["{"]),
    (
        "jsonb",
        {'{"b":0.12345678901234567890,"a":1e2}': '{"a": 100, "b": 0.12345678901234567890}'},
        ['[{"a":1,"a":2}]', r'{"a":1,"\u0061":2}', "{"],
    ),
    ('"pair %s"', {"(1.5,x)": "(1.5,x)", "(,)": "(,)"}, ["(1.25,x)"]),
]
MARIADB_CASES = [
    ("INET6", {"2001:DB8:0::1": "2001:db8::1"}, ["abcdefghijklmnop", "1.2.3.4"]),
    ("UUID", {UUID.upper(): UUID}, ["abcdefghijklmnop", f"{UUID} x"]),
    ("JSON", {'{"a":1,"a":2}': '{"a":1,"a":2}'}, ["{"]),
    ("VARCHAR(2) CHARSET latin1", {"é": "é"}, ["ж", "ab "]),
    ("TINYTEXT CHARSET utf16", {"a ": "a "}, ["a" * 127 + " "]),
    ("VARBINARY(2)", {"a": b"a"}, ["ab ", "éa"]),
    ("POINT", {}, ["POINT(1 2)"]),
]


@pytest.fixture
def load_values(db, write_load_rule):
    def load(sql_type, values, value_type="text"):
        db.execute(f"CREATE TABLE r (pzinskey VARCHAR(9), v {sql_type})")
        cases = add_keys({"v": value} for value in values)
        return run_extract(write_load_rule(cases, [(".v", value_type)]))

    return load


@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
class TestPostgreSql:
    @pytest.mark.parametrize(("sql_type", "stored_texts", "lossy_values"), POSTGRESQL_CASES)
    def test_load_rejects_only_lossy_values(
        self, db, load_values, sql_type, stored_texts, lossy_values
    ):
        db.execute(*USER_DEFINED_TYPES)

        record = load_values(sql_type, [*stored_texts, *lossy_values, None])

        rows = db.execute(
            "SET TimeZone = UTC",
            "SELECT format('%s', v) FROM r WHERE num_nulls(v) = 0 ORDER BY pzinskey",
        )
        assert [text for (text,) in rows] == list(stored_texts.values())
        assert record.rejected == len(lossy_values)

    def test_reject_names_column_and_remedy(self, db, load_values):
        (reject,) = read_reject_rows(load_values('"char"', ["a", "abc"]))

        assert reject["reason"].endswith(
            'r.v has the type "char", which would alter the value.'
            " Change the column to text, or the value to its stored form: a"
        )

    def test_interval_does_not_depend_on_interval_style(self, db, load_values):
        db.execute(f"ALTER DATABASE {db.engine.url.database} SET IntervalStyle = sql_standard")

        load_values("interval", ["-1 days 02:00:00"])

        assert db.execute("SELECT extract(epoch FROM v) FROM r") == [(-22 * 3600,)]

    def test_time_is_not_given_an_offset(self, db, load_values):
        assert load_values("timetz", ["10:00:00"], "time").rejected == 1

    def test_truncated_key_does_not_replace_other_case(self, db, write_load_rule):
        db.execute('CREATE TABLE r (pzinskey "char", v TEXT)', "INSERT INTO r VALUES ('a', 'old')")

        run_extract(write_load_rule([{"pzInsKey": "ab", "v": "new"}], [".v"], load="replace"))

        assert db.execute("SELECT pzinskey, v FROM r") == [("a", "old")]

    def test_truncated_key_does_not_remove_other_case(self, db, create_database, tmp_path):
        db.execute('CREATE TABLE r (pzinskey "char", v TEXT)')
        warehouse = Warehouse(tmp_path, create_database("sqlite"), db)
        warehouse.write_rule([".v"])
        warehouse.upsert_case("a", "1")
        warehouse.upsert_case("ab", "2")
        warehouse.run()
        warehouse.delete_case("ab")

        warehouse.run(reconcile=True)

        assert warehouse.read_values() == [("a", "1")]


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
@pytest.mark.parametrize("min_load_data_bytes", [0, 2**20])
class TestMariaDb:
    @pytest.fixture(autouse=True)
    def select_statement(self, monkeypatch, min_load_data_bytes):
        monkeypatch.setattr(mysql, "_MIN_LOAD_DATA_BYTES", min_load_data_bytes)

    @pytest.mark.parametrize(("sql_type", "stored_texts", "lossy_values"), MARIADB_CASES)
    def test_load_rejects_only_lossy_values(
        self, db, load_values, sql_type, stored_texts, lossy_values
    ):
        if db.server.scheme == "mysql" and sql_type in ("INET6", "UUID", "JSON"):
            pytest.skip(f"MySQL lacks MariaDB's {sql_type}")

        load_values(sql_type, [*stored_texts, *lossy_values])

        rows = db.execute("SELECT v FROM r ORDER BY pzinskey")
        assert [text for (text,) in rows] == list(stored_texts.values())

    def test_auto_increment_column_stores_zero(self, db, load_values):
        load_values("INT AUTO_INCREMENT UNIQUE", [0], "integer")

        assert db.execute("SELECT v FROM r") == [(0,)]

    def test_two_digit_year_column_rejects_other_century(self, db, load_values):
        if db.server.scheme == "mysql":
            pytest.skip("MySQL lacks YEAR(2)")

        load_values("YEAR(2)", [1970, 2069, 1969, 2070], "integer")

        assert db.execute("SELECT v FROM r ORDER BY pzinskey") == [(70,), (69,)]

    def test_float_column_rejects_underflow(self, db, load_values):
        load_values("FLOAT", ["1.5", "1e-46", "1e-44"], "double")

        assert db.execute("SELECT v FROM r") == [(1.5,)]

    def test_bit_column_stores_text_key_as_number(self, db, write_load_rule):
        db.execute("CREATE TABLE r (pzinskey BIT(64), v TEXT)")

        run_extract(write_load_rule([{"pzInsKey": "1", "v": "a"}], [".v"]))

        assert db.execute("SELECT pzinskey + 0 FROM r") == [(1,)]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_sqlite_json_column_rejects_number_that_it_would_alter(db, load_values):
    exact_values = ['{"a": 1.10}', "2025-01-01", "1.2.3", "-12", "1.25", "e"]

    load_values("JSON", [*exact_values, "007", "1.10", "1e-2", " 1", "1" * 20])

    rows = db.execute("SELECT CAST(v AS TEXT) FROM r ORDER BY pzinskey")
    assert [text for (text,) in rows] == exact_values
