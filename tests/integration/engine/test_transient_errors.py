"""Killed workers and lost connections are retried without losing or duplicating a case."""

import threading

import pytest

from bix_studio.engine.execution.workers import ProcessWorker, ThreadWorker
from bix_studio.engine.run.supervisor import run_rule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support import servers
from tests.support.fault_injection import CASE_COUNT, call_before, list_worker_processes
from tests.support.helpers import run_extract
from tests.support.source_changes import call_after_chunk

SERVER_PRODUCTS = servers.DATABASE_PRODUCTS[1:]


def mark_slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def create_proxy(request, product):
    return servers.FaultInjectingProxy(request.getfixturevalue(f"{product}_server").port)


@pytest.mark.parametrize("output", ["csv", *mark_slow("xml", *servers.DATABASE_PRODUCTS)])
def test_killed_worker_is_replaced(create_feed, state_directory, monkeypatch, output):
    feed = create_feed(output, "postgresql")
    messages = set()
    killed_event = threading.Event()

    def kill_worker():
        list_worker_processes()[0].kill()
        killed_event.set()

    call_before(monkeypatch, ProcessWorker, "process_chunk", kill_worker)
    # Otherwise the thread could process every chunk while the process is starting.
    call_before(monkeypatch, ThreadWorker, "process_chunk", lambda: killed_event.wait(60))

    record = run_rule(
        load_rule(feed.rule_file),
        RunOptions(workers=2, batch_size=1),
        on_progress=lambda progress: messages.update(progress.log_messages),
    )

    assert record.error is None
    assert any("worker process was killed" in message for message in messages)
    feed.assert_published_once(state_directory)


@pytest.mark.parametrize("output", ["csv", *mark_slow("xml", "sqlite")])
@pytest.mark.parametrize("product", SERVER_PRODUCTS)
def test_lost_source_connection_is_retried(
    create_feed, state_directory, monkeypatch, request, output, product
):
    with create_proxy(request, product) as proxy:
        feed = create_feed(output, product, source_port=proxy.port)
        call_after_chunk(monkeypatch, lambda: setattr(proxy, "disconnect_after_bytes", 9000))

        assert run_extract(feed.rule_file, batch_size=10).written == CASE_COUNT
        assert proxy.disconnect_count == 1
        feed.assert_published_once(state_directory)


@pytest.mark.parametrize("chunk_number", [2, 6])
@pytest.mark.parametrize("product", SERVER_PRODUCTS)
def test_lost_target_connection_loads_each_case_once(
    create_feed, state_directory, run_cli, monkeypatch, request, product, chunk_number
):
    with create_proxy(request, product) as proxy:
        feed = create_feed(product, target_port=proxy.port)
        call_after_chunk(monkeypatch, proxy.disconnect_all, chunk_number)

        if run_cli("run", feed.rule_file, "-b", 10).exit_code != 0:
            assert run_cli("resume", feed.rule_file).exit_code == 0
        feed.assert_published_once(state_directory)


@pytest.mark.slow
@pytest.mark.parametrize("product", SERVER_PRODUCTS)
@pytest.mark.parametrize("output", ["csv", "xml", "same server"])
def test_run_survives_server_restart(create_feed, state_directory, monkeypatch, product, output):
    feed = create_feed(product if output == "same server" else output, product)
    restart_timer = threading.Timer(1, feed.source.server.start)

    def restart_server():
        feed.source.server.stop()
        restart_timer.start()

    call_after_chunk(monkeypatch, restart_server)
    try:
        assert run_extract(feed.rule_file, batch_size=10).written == CASE_COUNT
    finally:
        restart_timer.join()
    feed.assert_published_once(state_directory)


def test_run_is_resumable_after_retries_are_exhausted(
    create_feed, state_directory, run_cli, monkeypatch, postgresql_server
):
    monkeypatch.setattr("bix_studio.engine.run.context.RETRY_DELAYS_SECONDS", (0.01, 0.01))
    with servers.FaultInjectingProxy(postgresql_server.port) as proxy:
        feed = create_feed("csv", "postgresql", source_port=proxy.port)

        def block_server():
            proxy.refuses_connections = True
            proxy.disconnect_all()

        call_after_chunk(monkeypatch, block_server)
        result = run_cli("run", feed.rule_file, "-b", 10)
        assert result.exit_code == 1
        assert "network connection failed" in result.stderr
        assert "bix resume" in result.stderr

        proxy.refuses_connections = False
        assert run_cli("resume", feed.rule_file).exit_code == 0
        feed.assert_published_once(state_directory)
