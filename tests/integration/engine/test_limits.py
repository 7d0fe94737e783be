"""Memory and connection limits, for one run and for the queue."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bix_studio.engine.execution.admission import list_queue_entries
from bix_studio.engine.run.collector import ResultCollector
from tests.support.helpers import (
    run_extract,
    start_cli_process,
    wait_for_exit,
    wait_until,
    write_rule,
)

# The file's prefix, the bytes that repeat after it, and the expected part of the error.
DECOMPRESSION_BOMBS = {
    "unterminated string": (b'{"a": "', b"x", "64 MB"),
    "unterminated line": (b'{"a": 1}\n{"a": "', b"x", "64 MB"),
    "white space": (b"[", b" ", "white space"),
    "blank lines": (b'{"a": 1}\n', b"\n", "blank lines"),
    "XML text": (b"<pagedata><a>", b"x", "64 MB"),
    "XML elements": (b"<pagedata>", b"<a/>", "one case"),
    "XML depth": (b"<pagedata>", b"<a>", "depth"),
}
THREE_CPUS_AND_LARGE_INPUT = """
import os
from bix_studio.engine.execution import sizing
os.process_cpu_count = lambda: 3
sizing.BYTES_PER_THREAD = 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("bomb_name", DECOMPRESSION_BOMBS)
def test_decompression_bomb_fails_in_bounded_memory(bomb_name, tmp_path):
    prefix, filler, expected_message = DECOMPRESSION_BOMBS[bomb_name]
    content = gzip.compress(prefix) + gzip.compress(filler * 2**22) * 5000  # 20 GB or more.
    (tmp_path / "c.gz").write_bytes(content)

    result = wait_for_exit(start_cli_process("run", write_rule(tmp_path, "c.gz", [".a"]), "--json"))

    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert result.json["peak_memory"] < 500 * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["{}\n{}\n{}\n", "[{},{},{}]"])
def test_oversized_case_is_one_reject(layout, tmp_path):
    oversized_case = '{"a": "%s"}' % ("x" * 65 * 2**20)
    (tmp_path / "c").write_text(layout.format('{"a": 1}', oversized_case, '{"a": 3}'))

    record = run_extract(write_rule(tmp_path, "c", [".a"]))

    assert (record.written, record.rejected) == (2, 1)


@pytest.mark.parametrize(
    ("limit_mib", "expected_workers"),
    [(250, "one process"), (280, "2 workers"), (1024, "3 workers")],
)
def test_worker_count_respects_memory_limit(run_cli, tmp_path, limit_mib, expected_workers):
    run_cli("sample", tmp_path)
    rule_file = tmp_path / "claims.bix.toml"
    arguments = ("run", rule_file, "--json", "--memory-limit", limit_mib)

    result = wait_for_exit(start_cli_process(*arguments, prelude=THREE_CPUS_AND_LARGE_INPUT)).json

    assert result["written"] == 2000
    assert result["peak_memory"] < limit_mib * 2**20
    log = run_cli("history", rule_file, "--run", result["run_id"]).stdout
    assert f"Reading with {expected_workers}." in log


@pytest.mark.parametrize("limit", [("--memory-limit", 400), ("--connections", 2)])
def test_runs_over_limit_wait_in_queue(limit, create_database, tmp_path, run_cli, monkeypatch):
    source = create_database("postgresql").create_work_table()
    rule_files = [
        write_rule(tmp_path, source, [".pyStatusWork"], name=f"r{index}") for index in range(4)
    ]
    assert run_cli("settings", *limit).exit_code == 0
    release_event = threading.Event()
    monkeypatch.setattr(ResultCollector, "flush_state", lambda self: release_event.wait(60))

    with ThreadPoolExecutor(4) as executor:
        records = executor.map(run_extract, rule_files)
        wait_until(lambda: len(list_queue_entries()) == 4)
        queue_rows = [line.split() for line in run_cli("queue").stdout.splitlines()]
        release_event.set()

    states = [row[1] for row in queue_rows if row and row[0].endswith("-1")]
    assert states == ["running", "running", "waiting", "waiting"]
    assert [record.status for record in records] == ["succeeded"] * 4
    assert list_queue_entries() == []
