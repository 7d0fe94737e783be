"""Runs on a Dask cluster on the loopback interface."""

import os
import sys

import pytest

from tests.support import servers
from tests.support.helpers import DELTA_FILTER, read_output_tables, run_extract, write_rule
from tests.support.source_changes import call_after_chunk, upsert_case

DASK_COMMAND = (sys.executable, "-m", "dask")
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def cluster(start_background_process, tmp_path):
    """The address and two workers of a cluster. They have the password, but not the state."""
    from distributed import Client

    port = servers.find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    start_background_process(*DASK_COMMAND, "scheduler", "--port", port, *LOOPBACK_OPTIONS)
    environment = {**os.environ, "BIX_STUDIO_HOME": str(tmp_path / "worker_state")}
    command = (*DASK_COMMAND, "worker", address, "--nthreads", 1, "--no-nanny", *LOOPBACK_OPTIONS)
    workers = [start_background_process(*command, env=environment) for _ in range(2)]
    with Client(address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
    return address, workers


@pytest.fixture
def submitted_tasks(monkeypatch):
    """The pickled task of each submission to a cluster."""
    from distributed import Client

    submit = Client.submit
    tasks = []

    def record_task(self, function, pickled_task, *args, **kwargs):
        tasks.append(pickled_task)
        return submit(self, function, pickled_task, *args, **kwargs)

    monkeypatch.setattr(Client, "submit", record_task)
    return tasks


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_cluster_delta_matches_local_run_despite_killed_worker(
    cluster, submitted_tasks, create_database, tmp_path, monkeypatch
):
    address, workers = cluster
    db = create_database("postgresql")
    source = db.create_work_table()
    rows = [
        {
            "pzInsKey": f"K{index}",
            "pxCommitDateTime": "2025-01-01",
            "pzPVStream": f'{{"v": {index}, "l": [1, 2]}}',
        }
        for index in range(300)
    ]
    db.insert_rows("pc_work", rows)
    local_rule_file = write_rule(tmp_path, source, [".v", ".l()"], name="local")
    expected = read_output_tables(run_extract(local_rule_file))
    rule_file = write_rule(tmp_path, source, [".v", ".l()"], filter=DELTA_FILTER)
    call_after_chunk(monkeypatch, workers[0].kill)

    assert read_output_tables(run_extract(rule_file, cluster=address, batch_size=10)) == expected
    upsert_case(db, "K7", "new", "2025-01-01 00:00:00")
    assert read_output_tables(run_extract(rule_file, cluster=address))["."] == [("K7", "new")]
    assert len(submitted_tasks) > 60
    assert not any(servers.PASSWORD.encode() in task for task in submitted_tasks)
    assert not (tmp_path / "worker_state").exists()
