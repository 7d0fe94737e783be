"""Cancellation stops queries and workers, even if they are blocked."""

import os
import signal
import threading

import psutil
import pytest

from bix_studio.engine.run.supervisor import run_rule
from bix_studio.process_setup import CANCEL_SIGNALS
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support import servers
from tests.support.fault_injection import (
    CASE_COUNT,
    KILLED_EXIT_CODE,
    build_fault_prelude,
    list_worker_processes,
    run_with_fault,
)
from tests.support.helpers import (
    run_extract,
    start_cli_process,
    wait_for_exit,
    wait_until,
    write_json_lines,
    write_rule,
)
from tests.support.slow_queries import slow_view
from tests.support.source_changes import call_after_chunk

requires_posix = pytest.mark.skipif(os.name != "posix", reason="sends SIGINT to another process")


def is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("signal_name", [member.name for member in CANCEL_SIGNALS])
def test_signal_cancels_run_and_leaves_no_staging_directory(tmp_path, signal_name):
    source = write_json_lines(tmp_path / "c.jsonl", [{"l": [1]}] * CASE_COUNT)
    rule_file = write_rule(tmp_path, source, [".l()"])

    result = run_with_fault(rule_file, "writing", signal_name, batch_size=1)

    assert result.exit_code == 130
    assert list(tmp_path.glob("out/*")) == []


@requires_posix
@pytest.mark.parametrize("product", servers.DATABASE_PRODUCTS[1:])
def test_sigint_cancels_query_on_server(product, create_database, tmp_path, run_cli):
    db = create_database(product)
    rule_file = write_rule(tmp_path, slow_view(db), [".v"])
    process = start_cli_process("run", rule_file, "--json")
    wait_until(db.server.count_sleeping_queries)
    assert run_cli("run", rule_file).exit_code == 4  # The rule is locked.

    process.send_signal(signal.SIGINT)
    result = wait_for_exit(process, 30)  # The query would take 90 s.

    assert result.exit_code == 130
    assert result.json["status"] == "cancelled"
    wait_until(lambda: not db.server.count_sleeping_queries(), 20)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_run_cancelled_on_unresponsive_network_is_resumable(
    create_feed, state_directory, monkeypatch, postgresql_server, worker_count
):
    cancel_event = threading.Event()
    with servers.FaultInjectingProxy(postgresql_server.port) as proxy:
        feed = create_feed("csv", "postgresql", source_port=proxy.port)

        def drop_data_and_cancel():
            proxy.drops_data = True
            threading.Timer(0.3, cancel_event.set).start()

        call_after_chunk(monkeypatch, drop_data_and_cancel)
        options = RunOptions(workers=worker_count, batch_size=1)
        record = run_rule(load_rule(feed.rule_file), options, cancel_event=cancel_event)
        assert record.status == "cancelled"
        assert feed.read_new_cases() == []
        assert list_worker_processes() == []

        proxy.drops_data = False
        proxy.disconnect_all()
        assert run_extract(feed.rule_file, "resume", workers=1).written == CASE_COUNT
        feed.assert_published_once(state_directory)


@pytest.mark.parametrize(
    ("signal_name", "expected_exit_code"),
    [pytest.param("SIGINT", 130, marks=requires_posix), ("SIGKILL", KILLED_EXIT_CODE)],
)
def test_workers_exit_with_parent(
    create_feed, run_cli, state_directory, signal_name, expected_exit_code
):
    feed = create_feed("csv", "postgresql")
    arguments = ("run", feed.rule_file, "-b", 1, "--workers", 3)
    prelude = build_fault_prelude("writing", "hang")
    process = start_cli_process(*arguments, prelude=prelude, start_new_session=True)
    wait_until(lambda: len(list(state_directory.glob("staging/*/*.part"))) == 4)
    workers = list_worker_processes(process.pid)
    if os.name == "nt":  # There, Python prints a traceback if the parent dies during its startup.
        wait_until(lambda: all(worker.num_threads() > 1 for worker in workers))

    if signal_name == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does for Ctrl-C.
    else:
        os.kill(process.pid, 9)

    assert wait_for_exit(process, 30).exit_code == expected_exit_code
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_running, workers)), 20)
    assert run_cli("run", feed.rule_file).exit_code == 0
    feed.assert_published_once(state_directory)
