"""Full runs: chunking, rejects and the checks before reading."""

import json
from unittest import mock

import pytest

from bix_studio.engine.run import preparation
from bix_studio.engine.run.context import RunCancellation
from bix_studio.sample.rules import write_sample
from tests.support.helpers import (
    add_keys,
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)


@pytest.fixture
def source_file(tmp_path):
    return write_json_lines(tmp_path / "c.jsonl", [{"a": 1}])


@pytest.mark.parametrize("options", [{"batch_size": 7}, {"batch_size": 3, "workers": 3}])
def test_output_is_independent_of_chunk_size_and_workers(tmp_path, options):
    rule_file = write_sample(tmp_path, 300)[0]
    expected = read_output_tables(run_extract(rule_file))

    assert len(expected) == 6
    assert all(expected.values())
    assert read_output_tables(run_extract(rule_file, **options)) == expected


def test_limited_output_is_independent_of_chunk_size(tmp_path):
    rule_file = write_sample(tmp_path, 300)[0]
    expected = read_output_tables(run_extract(rule_file, limit=25))

    assert read_output_tables(run_extract(rule_file, limit=25, batch_size=4)) == expected


@pytest.fixture
def record_with_rejects(tmp_path):
    lists = [[{"n": "1"}], [{"n": "2"}, {"n": "1.5"}], "text", [{"n": "4"}]]
    source = write_json_lines(tmp_path / "c.jsonl", add_keys([{"l": value} for value in lists]))
    return run_extract(write_rule(tmp_path, source, [(".l().n", "integer")]))


def test_rejected_case_writes_no_child_rows(record_with_rejects):
    assert record_with_rejects.status == "succeeded with rejects"
    assert read_output_tables(record_with_rejects)[".l()"] == [("K1", "1", "1"), ("K4", "1", "4")]


def test_reject_row_has_key_path_value_and_reason(record_with_rejects):
    assert [tuple(row.values()) for row in read_reject_rows(record_with_rejects)] == [
        ("K2", ".l().n", "1.5", "not a whole number", "2"),
        ("K3", ".l()", "", "not a page", "1"),
    ]


def test_run_aborts_when_nearly_all_cases_are_rejected(tmp_path, run_cli):
    source = write_json_lines(tmp_path / "c.jsonl", [{"n": "x"}] * 20_000)
    rule_file = write_rule(tmp_path, source, [(".n", "integer")])

    result = run_cli("run", rule_file, "-b", 500, "--json")

    assert result.exit_code == 1
    assert "most for .n: not a number" in result.stderr
    assert result.json["read"] < 3000
    assert run_cli("resume", rule_file).exit_code == 2


def test_large_case_between_small_cases_is_written(tmp_path):
    cases = add_keys([{"a": "x"}, {"a": "é" * 10_000_000}, {"a": "z"}])
    (tmp_path / "c.json").write_text(json.dumps(cases, ensure_ascii=False), encoding="utf-8")

    rows = read_output_tables(run_extract(write_rule(tmp_path, "c.json", [".a"])))["."]

    assert [len(row[1]) for row in rows] == [1, 10_000_000, 1]


def test_unwritable_directory_fails_before_reading(source_file, tmp_path, run_cli):
    rule_file = write_rule(tmp_path, source_file, [".a"], files={"directory": "c.jsonl/out"})

    result = run_cli("run", rule_file, "--json")

    assert result.exit_code == 1
    assert "Cannot write in" in result.stderr
    assert result.json["read"] == 0


def test_insufficient_disk_space_is_reported(source_file, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr("bix_studio.outputs.storage.local.MIN_FREE_BYTES", 2**70)

    assert "KB free" in run_cli("run", write_rule(tmp_path, source_file, [".a"])).stderr


def test_locked_output_file_fails_before_reading(source_file, tmp_path, run_cli):
    (tmp_path / "out" / "R.csv").mkdir(parents=True)  # No OS opens a directory for writing.
    files = {"file_name": "%n", "overwrite": True}

    result = run_cli("run", write_rule(tmp_path, source_file, [".a"], files=files), "--json")

    assert "Cannot replace" in result.stderr
    assert "R.csv" in result.stderr
    assert result.json["read"] == 0


def test_run_creates_one_writer(source_file, tmp_path):
    with mock.patch.object(preparation, "create_writer", wraps=preparation.create_writer) as spy:
        run_extract(write_rule(tmp_path, source_file, [".a"]))

    assert spy.call_count == 1


def test_throttle_sleeps_between_chunks(tmp_path, monkeypatch):
    delays = []
    monkeypatch.setattr(RunCancellation, "sleep", lambda self, seconds: delays.append(seconds))

    assert run_extract(write_sample(tmp_path, 25)[0], throttle=10).written == 25
    assert len(delays) == 3
    assert all(-60 < delay <= 1 for delay in delays[1:])
