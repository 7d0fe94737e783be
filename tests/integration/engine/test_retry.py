"""Retrying rejects that have no key, and the retention of rejects."""

import pytest

from bix_studio.engine.history.reject_values import read_rejected_value
from bix_studio.rules.loader import load_rule
from bix_studio.state.database import open_transaction
from bix_studio.state.rejects import REJECT_RETENTION_RUN_COUNT
from tests.support.helpers import (
    DELTA_FILTER,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)

FIRST, SECOND, THIRD = ({"pzInsKey": f"K{number}", "n": number} for number in (1, 2, 3))
BROKEN_LINE = '{"pzInsKey": "K2", "n": '


def read_values(record):
    return [row[-1] for row in read_output_tables(record)["."]]


@pytest.fixture(params=[{}, DELTA_FILTER], ids=["full", "delta"])
def rule_file(request, tmp_path):
    """A rule that has run once, and has rejected the second line of cases.jsonl."""
    source = write_json_lines(tmp_path / "cases.jsonl", [FIRST, BROKEN_LINE, THIRD])
    file = write_rule(tmp_path, source, [(".n", "integer")], filter=request.param)
    run_extract(file)
    return file


@pytest.mark.parametrize(
    ("lines", "expected_values"),
    [([FIRST, SECOND, THIRD], ["2"]), ([THIRD, FIRST, SECOND], ["2"]), ([FIRST, THIRD], [])],
    ids=["fixed", "fixed and moved", "deleted"],
)
def test_retry_sends_only_fixed_line(rule_file, tmp_path, lines, expected_values):
    write_json_lines(tmp_path / "cases.jsonl", lines)

    record = run_extract(rule_file, "retry")

    assert read_values(record) == expected_values
    assert record.open_reject_count == 0


def test_retry_keeps_broken_line_open(rule_file, tmp_path):
    write_json_lines(tmp_path / "cases.jsonl", [BROKEN_LINE, FIRST, THIRD])
    assert run_extract(rule_file, "retry").open_reject_count == 1

    write_json_lines(tmp_path / "cases.jsonl", [FIRST, THIRD, SECOND])

    assert read_values(run_extract(rule_file, "retry")) == ["2"]


def test_retry_stops_if_more_lines_changed_than_were_rejected(rule_file, tmp_path, run_cli):
    write_json_lines(tmp_path / "cases.jsonl", [FIRST, SECOND, {**THIRD, "n": 4}])

    result = run_cli("retry", rule_file, "--json")

    assert result.exit_code == 2
    assert result.json["open_rejects"] == 1


def test_run_closes_reject_of_fixed_line(rule_file, tmp_path):
    write_json_lines(tmp_path / "cases.jsonl", [FIRST, SECOND, THIRD])

    assert run_extract(rule_file).open_reject_count == 0


def test_run_keeps_reject_of_broken_line_open(rule_file, tmp_path):
    write_json_lines(tmp_path / "cases.jsonl", [FIRST, THIRD, BROKEN_LINE])

    assert run_extract(rule_file).open_reject_count == 1


@pytest.mark.parametrize(
    ("values", "expected_values"), [([1, 3], []), ([1, 1, 3], ["1"])], ids=["deleted", "repeated"]
)
def test_retry_of_keyless_file_never_sends_neighbour(tmp_path, values, expected_values):
    source = write_json_lines(tmp_path / "cases.jsonl", [{"n": 1}, {"n": "x"}, {"n": 3}])
    file = write_rule(tmp_path, source, [(".n", "integer")])
    run_extract(file)
    write_json_lines(source, [{"n": value} for value in values])

    assert read_values(run_extract(file, "retry")) == expected_values


def test_repeated_rejects_are_pruned(tmp_path):
    source = write_json_lines(tmp_path / "cases.jsonl", [{"pzInsKey": "K", "n": "x"}])
    file = write_rule(tmp_path, source, [(".n", "integer")])

    for _ in range(2 * REJECT_RETENTION_RUN_COUNT):
        run_extract(file)

    with open_transaction() as connection:
        (row_count,) = connection.execute("SELECT count(*) FROM rejects").fetchone()
    assert row_count == REJECT_RETENTION_RUN_COUNT


def test_broken_line_is_read_from_source_file(rule_file):
    text = read_rejected_value(load_rule(rule_file), "cases.jsonl#2", ".")

    assert text.strip() == BROKEN_LINE.strip()


def test_broken_document_is_read_from_source_table(work_table):
    work_table.execute("UPDATE pc_work SET pzPVStream = '{broken' WHERE pzInsKey = 'B'")

    assert read_rejected_value(load_rule(work_table.write_rule()), "B", ".") == "{broken"


def test_retry_keeps_reject_open_if_edit_broke_its_line(tmp_path):
    source = write_json_lines(tmp_path / "cases.jsonl", [FIRST, {**SECOND, "n": "x"}])
    file = write_rule(tmp_path, source, [(".n", "integer")])
    run_extract(file)
    write_json_lines(source, [FIRST, BROKEN_LINE])

    assert run_extract(file, "retry").open_reject_count == 1
