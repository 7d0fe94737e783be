"""Parquet output."""

import pyarrow.parquet as pq

from tests.support.edge_values import CASES, PROPERTIES, assert_rows_round_trip
from tests.support.helpers import add_keys, read_reject_rows
from tests.support.json_extract import extract_cases


def test_parquet_round_trips_edge_values(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, "parquet")

    assert len(record.outputs) == 3
    for output in record.outputs:
        rows = pq.read_table(output.location).to_pylist()
        assert_rows_round_trip(output.path, [tuple(row.values()) for row in rows])


def test_parquet_columns_have_native_types(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, "parquet")

    schema = pq.read_schema(record.outputs[0].location)
    assert [str(arrow_type) for arrow_type in schema.types[-7:]] == [
        "int64",
        "decimal128(38, 18)",
        "double",
        "bool",
        "date32[day]",
        "timestamp[us, tz=UTC]",
        "time64[us]",
    ]


def test_parquet_rejects_values_that_its_types_would_change(tmp_path):
    cases = [
        {"i": "9" * 19},
        {"d": "0." + "1" * 19},
        {"t": "2025-01-01T00:00:00.1234567Z"},
        {"d": "1.5" + "0" * 60},
    ]
    properties = [(".i", "integer"), (".d", "decimal"), (".t", "datetime")]

    record = extract_cases(tmp_path, add_keys(cases), properties, "parquet")

    assert [row["property"] for row in read_reject_rows(record)] == [".i", ".d", ".t"]
    assert record.written == 1
