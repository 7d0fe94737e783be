"""Keys have their declared type in every output, and keep their text in delta state."""

from datetime import date, datetime

import openpyxl
import pyarrow.parquet as pq
import pytest

from tests.support.helpers import (
    DELTA_FILTER,
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

TYPED_KEYS = [(".id", "integer"), (".day", "date")]
TIMESTAMP_KEY = "2025-01-05 10:00:00"


@pytest.fixture
def source(tmp_path):
    file = write_json_lines(
        tmp_path / "a.jsonl", [{"id": 7, "day": "20240105", "v": "a", "tags": ["x"]}]
    )
    return {"path": str(file), "key": ["id", "day"]}


@pytest.fixture
def timestamp_source(create_database):
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE t (at TEXT PRIMARY KEY, v TEXT)",
        f"INSERT INTO t VALUES ('{TIMESTAMP_KEY}', 'a'), ('2025-01-06 10:00:00', 'z')",
    )
    return db


def write_load_rule(directory, db, source, properties, **settings):
    files = {**db.settings, "load": "replace", "create_tables": True}
    return write_rule(
        directory, source, properties, name="r", output_format="database", files=files, **settings
    )


def write_delta_rule(directory, db, timestamp_source, key_type):
    source = {**timestamp_source.settings, "table": "t", "key": "at", "time_zone": "Europe/Paris"}
    delta = {**DELTA_FILTER, "watermark": ".at", "overlap_minutes": 10_000}
    return write_load_rule(directory, db, source, [(".at", key_type), ".v"], filter=delta)


def test_parquet_has_typed_keys_in_every_table(source, tmp_path):
    record = run_extract(
        write_rule(tmp_path, source, [*TYPED_KEYS, ".tags()"], output_format="parquet")
    )

    tables = [
        pq.read_table(output.location, columns=["id", "day"]).to_pylist()
        for output in record.outputs
    ]

    assert tables == [[{"id": 7, "day": date(2024, 1, 5)}]] * 2


def test_workbook_has_typed_keys(source, tmp_path):
    record = run_extract(write_rule(tmp_path, source, TYPED_KEYS, output_format="xlsx"))

    sheet = openpyxl.load_workbook(record.outputs[0].location)["R"]

    assert (sheet["A2"].value, sheet["B2"].value) == (7, datetime(2024, 1, 5))


def test_ddl_has_typed_keys(source, tmp_path, run_cli):
    script = run_cli(
        "ddl", write_rule(tmp_path, source, TYPED_KEYS), "--dialect", "postgresql"
    ).stdout

    assert '"id" BIGINT NOT NULL' in script
    assert '"day" DATE NOT NULL' in script


@pytest.mark.parametrize("key", ["A1", " "])
def test_key_of_other_type_rejects_its_case(tmp_path, key):
    file = write_json_lines(tmp_path / "a.jsonl", [{"id": 1}, {"id": key}])

    record = run_extract(write_rule(tmp_path, {"path": str(file), "key": "id"}, TYPED_KEYS[:1]))

    assert read_output_tables(record)["."] == [("1",)]
    assert [row["property"] for row in read_reject_rows(record)] == [".id"]


def test_replace_finds_rows_by_typed_key(db, source, tmp_path):
    rule_file = write_load_rule(tmp_path, db, source, [*TYPED_KEYS, ".tags()"])

    run_extract(rule_file)
    run_extract(rule_file)

    assert db.execute("SELECT id, tags FROM r_tags") == [(7, "x")]


def test_replace_distinguishes_keys_beyond_double_precision(db, tmp_path):
    file = tmp_path / "a.jsonl"
    rule_file = write_load_rule(
        tmp_path,
        db,
        {"path": str(file), "key": "id"},
        [{"path": ".id", "type": "integer", "precision": 20}],
    )
    for key in (2**64 - 1, 2**64 - 2):
        write_json_lines(file, [{"id": key}])
        run_extract(rule_file)

    assert db.count_rows("r") == 2


def test_replace_distinguishes_keys_by_trailing_space(db, tmp_path):
    file = write_json_lines(tmp_path / "a.jsonl", [{"id": "A"}, {"id": "A "}])

    run_extract(write_load_rule(tmp_path, db, {"path": str(file), "key": "id"}, [".id"]))

    assert db.count_rows("r") == 2


def test_target_with_text_keys_gets_source_text_in_new_child_table(db, source, tmp_path):
    run_extract(write_load_rule(tmp_path, db, source, [".v"]))

    run_extract(write_load_rule(tmp_path, db, source, [*TYPED_KEYS, ".v", ".tags()"]))

    assert db.execute("SELECT id, day FROM r") == [("7", "20240105")]
    assert db.execute("SELECT id, day FROM r_tags") == [("7", "20240105")]


def test_new_child_table_has_collation_of_existing_key(create_database, source, tmp_path):
    db = create_database("mariadb")
    run_extract(write_load_rule(tmp_path, db, source, [".v"]))
    db.execute(
        *(f"ALTER TABLE r MODIFY {name} VARCHAR(100) COLLATE utf8mb4_bin" for name in ("id", "day"))
    )

    run_extract(write_load_rule(tmp_path, db, source, [".v", ".tags()"]))

    assert db.count_rows("r_tags") == 1


def test_typing_key_sends_no_case_again(db, timestamp_source, tmp_path):
    run_extract(write_delta_rule(tmp_path, db, timestamp_source, "text"))

    record = run_extract(
        write_delta_rule(tmp_path, db, timestamp_source, "datetime"), reconcile=True
    )

    assert (record.written, record.unchanged) == (0, 2)


def test_reconcile_matches_timestamp_keys_in_source_zone(db, timestamp_source, tmp_path):
    rule_file = write_delta_rule(tmp_path, db, timestamp_source, "datetime")
    run_extract(rule_file)
    timestamp_source.execute("DELETE FROM t WHERE v = 'z'")

    record = run_extract(rule_file, reconcile=True)

    assert (record.written, record.unchanged) == (0, 1)
    assert db.execute("SELECT v FROM r") == [("a",)]
