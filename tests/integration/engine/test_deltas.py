"""Which cases a delta run reads and writes."""

from datetime import datetime, timedelta

import pytest
import sqlalchemy as sa

from bix_studio.transform.extractor import Extractor
from tests.support.helpers import (
    DELTA_FILTER,
    read_output_keys,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.source_changes import call_after_chunk, upsert_case


def test_late_commit_is_written_by_next_run(create_database, tmp_path):
    db = create_database("postgresql")
    rule_file = write_rule(tmp_path, db.create_work_table(), [".v"], filter=DELTA_FILTER)
    insert = (
        "INSERT INTO pc_work (pzInsKey, pxCommitDateTime, pzPVStream)"
        " VALUES ('{}', clock_timestamp() AT TIME ZONE 'UTC', '{{}}')"
    )
    with db.engine.connect().execution_options(isolation_level="READ COMMITTED") as connection:
        connection.execute(sa.text(insert.format("A")))
        db.execute(insert.format("B"))
        assert read_output_keys(run_extract(rule_file)) == ["B"]
        connection.commit()

    assert read_output_keys(run_extract(rule_file)) == ["A"]
    assert read_output_keys(run_extract(rule_file)) == []


@pytest.fixture
def new_york_rule(db, tmp_path):
    """A rule whose newest past case is in the hour that repeats when daylight saving ends."""
    source = {**db.create_work_table(), "time_zone": "America/New_York"}
    upsert_case(db, "old", "1", "2024-01-01 00:00:00")
    upsert_case(db, "A", "1", "2024-11-03 01:59:00")
    upsert_case(db, "future", "1", "2099-01-01 00:00:00")
    return write_rule(tmp_path, source, [".v"], filter=DELTA_FILTER)


def test_watermark_ignores_future_timestamp(new_york_rule):
    assert run_extract(new_york_rule).watermark == "2024-11-03T05:59:00.000Z"


def test_window_covers_repeated_daylight_saving_hour(db, new_york_rule):
    run_extract(new_york_rule)
    upsert_case(db, "B", "1", "2024-11-03 01:01:00")

    record = run_extract(new_york_rule)

    assert read_output_keys(record) == ["B"]
    assert record.unchanged == 2


def test_edit_during_run_is_not_lost(create_database, tmp_path, monkeypatch):
    db = create_database("sqlite")
    rule_file = write_rule(tmp_path, db.create_work_table(), [".v"], filter=DELTA_FILTER)
    for key in "AB":
        upsert_case(db, key, "1", "2025-01-01 00:00:00")

    def edit_cases():
        upsert_case(db, "B", "2", "2025-06-01 00:00:00")
        upsert_case(db, "A", "2", "2025-01-01 00:01:00")

    call_after_chunk(monkeypatch, edit_cases, chunk_number=1)

    assert read_output_tables(run_extract(rule_file, batch_size=1))["."] == [("A", "1"), ("B", "2")]
    assert read_output_tables(run_extract(rule_file))["."] == [("A", "2")]


def test_small_delta_reads_only_window_through_index(db, tmp_path, monkeypatch):
    rule_file = write_rule(tmp_path, db.create_work_table(), [".v"], filter=DELTA_FILTER)
    times = (datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(3000))
    rows = [
        {"pzInsKey": f"K{index}", "pxCommitDateTime": str(time), "pzPVStream": "{}"}
        for index, time in enumerate(times)
    ]
    db.insert_rows("pc_work", rows)
    run_extract(rule_file)
    upsert_case(db, "K5", "new", "2024-12-01 00:00:00")
    extract_batch = Extractor.extract_batch
    case_counts = []
    window_queries = []

    def record_batch(self, cases, *args):
        case_counts.append(cases.case_count)
        return extract_batch(self, cases, *args)

    def record_query(connection, cursor, statement, parameters, *_):
        if "IS NULL" in statement:
            window_queries.append((statement, parameters))

    monkeypatch.setattr(Extractor, "extract_batch", record_batch)
    monkeypatch.setattr("bix_studio.engine.run.pipeline.iter_end_notices", lambda *_: ())
    sa.event.listen(sa.Engine, "before_cursor_execute", record_query)
    try:
        assert read_output_keys(run_extract(rule_file)) == ["K5"]
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record_query)

    assert sum(case_counts) == 3
    if db.product == "sqlite":
        with db.engine.connect() as connection:
            for statement, parameters in window_queries:
                plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
                assert "SCAN" not in str(plan.all())


@pytest.mark.parametrize(
    ("product", "timestamp"),
    [("mariadb", "0000-00-00"), ("postgresql", "-infinity"), ("sqlite", "2025/06/02")],
)
def test_invalid_timestamp_is_inside_window(product, timestamp, create_database, tmp_path):
    db = create_database(product)
    rule_file = write_rule(tmp_path, db.create_work_table(), [".v"], filter=DELTA_FILTER)
    upsert_case(db, "A", "1", "2025-06-01 00:00:00")
    run_extract(rule_file)
    upsert_case(db, "B", "1", timestamp)

    assert read_output_keys(run_extract(rule_file)) == ["B"]


def test_missing_watermark_column_error_suggests_name(work_table, tmp_path, run_cli):
    source = {**work_table.settings, "table": "pc_work"}
    criteria = {**DELTA_FILTER, "watermark": ".pxComitDateTime"}

    result = run_cli("run", write_rule(tmp_path, source, [".pyStatusWork"], filter=criteria))

    assert result.exit_code == 2
    assert "pxcommitdatetime" in result.stderr.lower()


@pytest.fixture
def stale_rule(work_table):
    """After a run, A is edited before the window, B leaves the filter and C is deleted."""
    conditions = [{"property": ".pyStatusWork", "value": "Open"}]
    rule_file = work_table.write_rule(filter={**DELTA_FILTER, "conditions": conditions})
    run_extract(rule_file)
    upsert_case(work_table, "A", "2", "2025-01-01 00:00:00")
    upsert_case(work_table, "B", "1", "2025-01-04 00:00:00", "Resolved")
    work_table.execute("DELETE FROM pc_work WHERE pzInsKey = 'C'")
    return rule_file


def test_explain_reports_edit_before_window(stale_rule, run_cli):
    assert run_extract(stale_rule).written == 0
    assert "only a reconciling run" in run_cli("explain", stale_rule, "A").stdout


def test_reconcile_writes_missed_edits_and_removed_keys_once(stale_rule):
    delta_tables = read_output_tables(run_extract(stale_rule))

    first_tables = read_output_tables(run_extract(stale_rule, reconcile=True))
    second_tables = read_output_tables(run_extract(stale_rule, reconcile=True))

    assert delta_tables == {".": [], "removed": [("B",)]}
    assert first_tables == {".": [("A", "2")], "removed": [("C",)]}
    assert second_tables == {".": [], "removed": []}


def test_explain_reports_removed_key(stale_rule, run_cli):
    run_extract(stale_rule, reconcile=True)

    assert "deleted or outside" in run_cli("explain", stale_rule, "C").stdout


def test_removed_case_is_written_when_it_matches_again(stale_rule, work_table):
    run_extract(stale_rule, reconcile=True)
    upsert_case(work_table, "B", "1", "2025-01-05 00:00:00")

    assert read_output_keys(run_extract(stale_rule)) == ["B"]


def test_reconcile_removes_nothing_while_a_line_is_corrupt(tmp_path):
    source = write_json_lines(tmp_path / "c.jsonl", [{"pzInsKey": key} for key in "ABC"])
    rule_file = write_rule(tmp_path, source, [".pzInsKey"], filter=DELTA_FILTER)
    run_extract(rule_file)

    write_json_lines(source, [{"pzInsKey": "A"}, '{"pzInsKey": "B"'])
    record = run_extract(rule_file, reconcile=True)
    assert record.removed == 0
    assert "no missing case is listed" in record.notices[0]

    write_json_lines(source, [{"pzInsKey": key} for key in "AB"])
    record = run_extract(rule_file, reconcile=True)
    assert read_output_tables(record) == {".": [], "removed": [("C",)]}


def test_file_delta_writes_only_newest_version_of_each_case(tmp_path):
    (tmp_path / "in").mkdir()
    rule_file = write_rule(tmp_path, "in", [".v"], filter=DELTA_FILTER)

    def run_with_file(file_name, *versions):
        """Each version is three characters: the key, the value and the day."""
        cases = [
            {"pzInsKey": key, "v": value, "pxCommitDateTime": f"2025-01-0{day}"}
            for key, value, day in versions
        ]
        write_json_lines(tmp_path / "in" / file_name, cases)
        return read_output_tables(run_extract(rule_file, batch_size=2))["."]

    assert run_with_file("1.jsonl", "A11", "B11", "A22") == [("A", "2"), ("B", "1")]
    assert run_with_file("2.jsonl", "A33", "B13", "C11") == [("A", "3"), ("C", "1")]
    assert run_with_file("1.jsonl", "A11", "B11", "A22") == []
    assert run_with_file("2.jsonl", "A33", "B13", "C11", "A24") == [("A", "2")]
    assert run_extract(rule_file).read == 0
    assert read_output_tables(run_extract(rule_file, reconcile=True)) == {".": [], "removed": []}


def test_file_delta_rejects_case_without_key(tmp_path, run_cli):
    (tmp_path / "in").mkdir()
    write_json_lines(tmp_path / "in" / "1.jsonl", [{"pzInsKey": "A", "v": "1"}])
    rule_file = write_rule(tmp_path, "in", [".v"], filter=DELTA_FILTER)
    run_extract(rule_file)
    write_json_lines(tmp_path / "in" / "2.jsonl", [{"v": "no key"}])

    assert run_cli("run", rule_file).exit_code == 3


def test_new_discovered_property_is_appended_without_rewriting_cases(tmp_path):
    old_case = {"pzInsKey": "B", "z": "1"}
    source = write_json_lines(tmp_path / "c.jsonl", [old_case])
    rule_file = write_rule(tmp_path, source, [], filter=DELTA_FILTER, all_properties=True)
    run_extract(rule_file)
    write_json_lines(source, [{"pzInsKey": "A", "a": "new", "l": ["x"]}, old_case])

    assert read_output_tables(run_extract(rule_file))["."] == [("A", None, "new")]
