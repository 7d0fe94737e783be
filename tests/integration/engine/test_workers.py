"""The choice between threads and processes, and runs in a child process."""

import threading

import pytest

from bix_studio.engine.execution.memory import MemoryGovernor
from bix_studio.engine.run.isolation import run_rule_in_subprocess
from bix_studio.errors import BixError, UsageError
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.mask_key import ensure_mask_secret
from tests.support.fault_injection import list_worker_processes
from tests.support.helpers import read_output_tables, run_extract, write_json_lines, write_rule
from tests.support.source_changes import call_after_chunk

CASE_COUNT = 40
SLOW_OPTIONS = RunOptions(batch_size=10, throttle=10)


@pytest.fixture
def rule_file(tmp_path):
    source = write_json_lines(tmp_path / "c.jsonl", [{"a": index} for index in range(CASE_COUNT)])
    return write_rule(tmp_path, source, [".a"])


def count_processes_during_run(rule_file, monkeypatch):
    counts = []
    call_after_chunk(monkeypatch, lambda: counts.append(len(list_worker_processes())))
    assert run_extract(rule_file, workers=3, batch_size=5).written == CASE_COUNT
    return counts[0]


def test_json_source_uses_no_worker_process(rule_file, monkeypatch):
    assert count_processes_during_run(rule_file, monkeypatch) == 0


def test_xml_source_uses_worker_processes(tmp_path, monkeypatch):
    (tmp_path / "c.xml").write_text(
        f"<cases>{'<pagedata><a>1</a></pagedata>' * CASE_COUNT}</cases>"
    )

    assert count_processes_during_run(write_rule(tmp_path, "c.xml", [".a"]), monkeypatch) == 2


def test_run_under_memory_pressure_writes_same_rows(rule_file, monkeypatch):
    expected = read_output_tables(run_extract(rule_file))
    adjust_after_chunk = MemoryGovernor.adjust_after_chunk

    def adjust_under_pressure(governor):
        governor._peak_bytes = 1000 * 2**20
        adjust_after_chunk(governor)

    monkeypatch.setattr(MemoryGovernor, "adjust_after_chunk", adjust_under_pressure)

    record = run_extract(rule_file, workers=4, batch_size=1)

    assert read_output_tables(record) == expected
    assert any("Continuing with one process" in str(entry) for entry in runs.load_log(record))


def test_memory_limit_below_minimum_is_refused(rule_file, run_cli):
    result = run_cli("run", rule_file, "--memory-limit", 100)

    assert result.exit_code == 2
    assert "at least 250" in result.stderr


def test_subprocess_raises_usage_error_in_caller(rule_file):
    with pytest.raises(UsageError, match="no interrupted run"):
        run_rule_in_subprocess(load_rule(rule_file), RunOptions(), "resume")


def test_subprocess_reads_callers_keyring(tmp_path, keyring):
    ensure_mask_secret()
    source = write_json_lines(tmp_path / "c.jsonl", [{"a": "secret"}])
    rule_file = write_rule(tmp_path, source, [{"path": ".a", "mask": "hash"}])

    record = run_rule_in_subprocess(load_rule(rule_file), RunOptions())

    assert read_output_tables(record) == read_output_tables(run_extract(rule_file))


def test_subprocess_is_cancelled_by_event(rule_file):
    cancel_event = threading.Event()

    record = run_rule_in_subprocess(
        load_rule(rule_file), SLOW_OPTIONS, "run", cancel_event, lambda _: cancel_event.set()
    )

    assert record.status == "cancelled"
    assert list_worker_processes() == []


def test_killed_subprocess_leaves_resumable_run(rule_file):
    def kill_after_first_chunk(progress):
        if progress.chunk_count:
            for process in list_worker_processes():
                process.kill()

    with pytest.raises(BixError, match="was killed"):
        run_rule_in_subprocess(
            load_rule(rule_file), SLOW_OPTIONS, on_progress=kill_after_first_chunk
        )

    assert run_extract(rule_file, "resume").written == CASE_COUNT
