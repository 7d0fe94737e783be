"""Binary COPY stores the values that the server parses from their text."""

import random
from collections import Counter
from datetime import datetime, timedelta

import psycopg
import pytest

from bix_studio.databases.backends import postgresql
from bix_studio.databases.backends.postgresql_binary import (
    FILE_HEADER,
    FILE_TRAILER,
    encode_binary_rows,
)
from bix_studio.transform.arrow_strings import get_value_bytes, to_string_array
from tests.support.helpers import add_keys, read_reject_rows, run_extract

SAMPLE_COUNT = 2000


def generate_decimals():
    generator = random.Random(1)
    for _ in range(SAMPLE_COUNT):
        scale = generator.randrange(22)
        digits = str(generator.randrange(10 ** generator.randint(1, 16))).zfill(scale + 1)
        text = f"{digits[:-scale]}.{digits[-scale:]}" if scale else digits
        yield generator.choice(["", "-"]) + text


def generate_timestamps():
    generator = random.Random(1)
    for _ in range(SAMPLE_COUNT):
        offset = timedelta(
            days=generator.randrange(3_652_000), seconds=generator.uniform(0, 86_400)
        )
        yield (datetime.min + offset).isoformat(timespec="microseconds") + "Z"


DECIMALS = ["0", "-0.00", "10000", "9" * 16, "-" + "9" * 15 + ".9", "0." + "0" * 300 + "1"]
TIMESTAMPS = ["0001-01-01T00:00:00.000Z", "9999-12-31T23:59:59.999999Z", *generate_timestamps()]
TEXTS_BY_SQL_TYPE = {
    "TEXT": ["", "\\.", '"', "a,b\r\n", "é東😀", "x" * 70_000],
    "VARCHAR (3)": ["", "é東😀"],
    "SMALLINT": ["-32768", "0", "32767"],
    "INTEGER": [str(-(2**31)), "-1", str(2**31 - 1)],
    "BIGINT": [str(-(2**63)), "1", str(2**63 - 1)],
    "BOOLEAN": ["0", "1"],
    "DATE": [text[:10] for text in TIMESTAMPS],
    "TIMESTAMP": TIMESTAMPS,
    "TIMESTAMP (2) WITH TIME ZONE": TIMESTAMPS[2:],
    "NUMERIC": [*DECIMALS, *generate_decimals()],
    "NUMERIC (40, 21)": list(generate_decimals()),
    "NUMERIC (2, 2)": ["0", "0.99", "-0.01"],
}


@pytest.fixture
def db(create_database):
    return create_database("postgresql")


@pytest.mark.parametrize("sql_type", TEXTS_BY_SQL_TYPE)
def test_binary_value_equals_parsed_text(db, sql_type):
    texts = [None, *TEXTS_BY_SQL_TYPE[sql_type], None]
    values = to_string_array([texts[1], *texts])[1:]
    db.execute(f"CREATE TABLE t (source TEXT, value {sql_type})")

    rows = encode_binary_rows(["TEXT", sql_type.split()[0]], [values, values])

    with db.engine.connect() as connection:
        cursor = psycopg.Cursor(connection.connection.driver_connection)
        with cursor.copy("COPY t FROM STDIN (FORMAT binary)") as copy:
            copy.write(FILE_HEADER + get_value_bytes(rows) + FILE_TRAILER)
    stored_rows = db.execute(f"SELECT source, value::text, source::{sql_type}::text FROM t")
    sources, actual, expected = map(list, zip(*stored_rows, strict=True))
    assert Counter(sources) == Counter(texts)
    assert actual == expected


@pytest.mark.parametrize(
    ("type_name", "text"),
    [
        ("UUID", "x"),
        ("INTEGER", str(2**31)),
        ("NUMERIC", "1" + "0" * 16),
        ("NUMERIC", str(-(2**63))),
        ("NUMERIC", "1." + "0" * 30),
        ("NUMERIC", "1e5"),
        ("TIMESTAMP", "2025-01-01T00:00:00.0000001Z"),
    ],
)
def test_encode_binary_rows_declines_unsupported_value(type_name, text):
    assert encode_binary_rows([type_name], [to_string_array([text])]) is None


def test_load_uses_binary_format_for_new_and_existing_tables(db, write_load_rule, monkeypatch):
    monkeypatch.setattr(postgresql, "join_csv_lines", None)
    case = {"i": 1, "n": "1.50", "b": True, "d": "20250305", "t": "2025-03-05T01:02:03Z"}
    types = {"i": "integer", "n": "decimal", "b": "boolean", "d": "date", "t": "datetime"}
    properties = [{"path": f".{name}", "type": value_type} for name, value_type in types.items()]
    rule_file = write_load_rule(add_keys([case]), properties)

    run_extract(rule_file)
    run_extract(rule_file)

    assert (
        db.execute("SELECT i, n::text, b, d::text FROM r") == [(1, "1.50", True, "2025-03-05")] * 2
    )


def test_load_mixes_binary_and_text_batches(db, write_load_rule):
    texts = ["1.50", "9" * 30 + ".5", "-2"]
    cases = add_keys([{"n": text} for text in texts])

    run_extract(write_load_rule(cases, [{"path": ".n", "type": "decimal"}]), batch_size=1)

    assert {text for (text,) in db.execute("SELECT n::text FROM r")} == set(texts)


def test_binary_row_that_violates_constraint_is_rejected_alone(db, write_load_rule):
    db.execute("CREATE TABLE r (pzInsKey TEXT, n INTEGER CHECK (n <> 2))")
    cases = add_keys([{"n": number} for number in range(5)])

    record = run_extract(write_load_rule(cases, [{"path": ".n", "type": "integer"}]))

    assert len(read_reject_rows(record)) == 1
    assert db.execute("SELECT n FROM r ORDER BY n") == [(0,), (1,), (3,), (4,)]
