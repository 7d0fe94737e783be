"""A batch is bounded whatever the length of its lists, and splitting it changes no row."""

import gc
import json
import os
import sys

import pytest

from bix_studio.engine.execution import admission
from bix_studio.sources import batching
from bix_studio.sources.files.source import FileReader
from bix_studio.sources.sql import child_tables
from bix_studio.transform.decoding import decoder
from bix_studio.transform.extractor import Extractor
from tests.support.helpers import (
    DELTA_FILTER,
    add_keys,
    read_output_keys,
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

# The first cases are not representative of the rest.
LIST_LENGTHS = [0] * 20 + [30] * 40 + [700, 1, 0] + [25] * 20
CASE_INDEXES = range(len(LIST_LENGTHS))
MAX_EXPECTED_ROWS = 200


def create_list(case_index):
    return [f"{case_index}-{row_index}" for row_index in range(LIST_LENGTHS[case_index])]


def get_expected_rows(format_key):
    return {
        (format_key(case_index), str(subscript), value)
        for case_index in CASE_INDEXES
        for subscript, value in enumerate(create_list(case_index), 1)
    }


def set_max_batch_cells(monkeypatch, cell_count):
    for module in (batching, child_tables):
        monkeypatch.setattr(module, "MAX_BATCH_CELLS", cell_count)


@pytest.fixture
def batch_sizes(monkeypatch):
    """Make batches small, and record the case count and list row count of each."""
    set_max_batch_cells(monkeypatch, 1700)
    monkeypatch.setattr(decoder, "SLICE_BYTES", 500)
    sizes = []
    extract_batch = Extractor.extract_batch

    def record_batch_size(self, batch, *args, **kwargs):
        result = extract_batch(self, batch, *args, **kwargs)
        sizes.append((batch.case_count, len(result.tables[1])))
        return result

    monkeypatch.setattr(Extractor, "extract_batch", record_batch_size)
    return sizes


def assert_batches_are_bounded(batch_sizes):
    assert sum(case_count for case_count, _ in batch_sizes) == len(LIST_LENGTHS)
    # Only the batch of the case with 700 rows may exceed the limit.
    (row_count,) = [row_count for _, row_count in batch_sizes if row_count > MAX_EXPECTED_ROWS]
    assert 700 <= row_count < 900


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_long_lists_split_file_batch(tmp_path, batch_sizes, suffix):
    cases = [{"l": create_list(index)} for index in CASE_INDEXES]
    file = write_json_lines(tmp_path / f"c.{suffix}", cases if suffix == "jsonl" else [cases])

    tables = read_output_tables(run_extract(write_rule(tmp_path, file, [".l()"])))

    assert set(tables[".l()"]) == get_expected_rows(lambda index: f"c.{suffix}#{index + 1}")
    assert_batches_are_bounded(batch_sizes)


@pytest.mark.parametrize("path", [".l()", ".child().v"])
def test_long_list_or_child_table_splits_sql_batch(db, path, tmp_path, batch_sizes):
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, d TEXT)",
        "CREATE TABLE c (id INTEGER, n INTEGER, v TEXT)",
    )
    documents = {index: json.dumps({"a": index, "l": create_list(index)}) for index in CASE_INDEXES}
    documents[61] = "{"
    child_rows = get_expected_rows(str)
    db.insert_rows("t", [{"id": key, "d": document} for key, document in documents.items()])
    db.insert_rows(
        "c",
        [{"id": int(key), "n": int(subscript), "v": value} for key, subscript, value in child_rows],
    )
    lists = [{"path": ".child()", "table": "c", "on": {"id": "id"}, "order_by": ["n"]}]
    source = {**db.settings, "table": "t", "key": "id", "document": "d", "lists": lists}

    record = run_extract(write_rule(tmp_path, source, [".a", path]))

    tables = read_output_tables(record)
    assert set(tables["."]) == {(str(index), str(index)) for index in CASE_INDEXES if index != 61}
    assert set(tables[path.removesuffix(".v")]) == child_rows - {("61", "1", "61-0")}
    assert [reject["key"] for reject in read_reject_rows(record)] == ["61"]
    assert_batches_are_bounded(batch_sizes)


@pytest.mark.parametrize("path", [".l()", ".child().v", ".id"])
def test_delta_keeps_rows_of_one_key_in_one_batch(path, create_database, tmp_path, monkeypatch):
    set_max_batch_cells(monkeypatch, 100)
    monkeypatch.setattr(batching, "MAX_BATCH_CASES", 7)
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE t (id INTEGER, updated TEXT, d TEXT)", "CREATE TABLE c (id INTEGER, v TEXT)"
    )
    row_keys = [key for key in range(40) for _ in range(1 + key % 3 * 3)]
    row = {"updated": "2025-01-01T00:00:00Z", "d": json.dumps({"l": [1] * 9})}
    db.insert_rows("t", [{"id": key, **row} for key in row_keys])
    db.insert_rows("c", [{"id": key, "v": "x"} for key in range(40) for _ in range(9)])
    lists = [{"path": ".child()", "table": "c", "on": {"id": "id"}}]
    source = {**db.settings, "table": "t", "key": "id", "lists": lists}
    if path == ".l()":
        source["document"] = "d"
    rule = write_rule(tmp_path, source, [path], filter={**DELTA_FILTER, "watermark": ".updated"})

    record = run_extract(rule)

    assert sorted(map(int, read_output_keys(record))) == list(range(0, 40, 3))
    assert record.read == len(row_keys)
    assert run_extract(rule).unchanged == len(row_keys)


def test_file_modified_during_limited_run_fails(tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_CELLS", 100)
    file = write_json_lines(tmp_path / "c.jsonl", [{"l": [1] * 9}] * 500)
    read_chunk = FileReader.read_chunk

    def append_then_read(*args):
        with file.open("a") as stream:
            stream.write("{}\n")
        return read_chunk(*args)

    monkeypatch.setattr(FileReader, "read_chunk", append_then_read)

    result = run_cli("run", write_rule(tmp_path, file, [".l()"]), "--limit", 2)

    assert result.exit_code == 1
    assert "changed while it was being read" in result.stderr


@pytest.mark.parametrize(("column_count", "expected_worker_count"), [(5, 1), (2000, 2)])
def test_worker_count_for_small_file_grows_with_column_count(
    tmp_path, monkeypatch, column_count, expected_worker_count
):
    worker_counts = []
    compute_worker_count = admission.compute_worker_count

    def record_worker_count(*args, **kwargs):
        worker_counts.append(compute_worker_count(*args, **kwargs))
        return 1

    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(admission, "compute_worker_count", record_worker_count)
    file = write_json_lines(tmp_path / "c.jsonl", add_keys([{"p1": "x"}] * 2500))
    properties = [f".p{index}" for index in range(column_count)]

    record = run_extract(write_rule(tmp_path, file, properties))

    assert record.written == 2500
    assert worker_counts[-1] == expected_worker_count


def test_partly_read_result_set_closes_without_error(db, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_CASES", 3)
    unraisable_errors = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, d TEXT)")
    db.insert_rows("t", [{"id": key, "d": '{"a": 1}'} for key in range(500)])
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}

    result = run_cli("run", write_rule(tmp_path, source, [".a"]), "--limit", 2)
    gc.collect()

    assert result.exit_code == 0
    assert unraisable_errors == []
