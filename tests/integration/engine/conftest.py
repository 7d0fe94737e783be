import subprocess

import pytest

from tests.support import servers
from tests.support.fault_injection import DeltaFeed
from tests.support.helpers import DELTA_FILTER, write_rule
from tests.support.source_changes import upsert_case


@pytest.fixture
def start_background_process():
    """Start background processes, which are killed after the test."""
    processes = []

    def start_process(*command, **options):
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def create_feed(tmp_path, create_database):
    """Create a DeltaFeed. `output` is a file format or a database product."""

    def create(output, source_product="sqlite", source_port=None, target_port=None):
        target = create_database(output) if output in servers.DATABASE_PRODUCTS else None
        source = create_database(source_product)
        output_format = "database" if target else output
        return DeltaFeed(tmp_path, source, output_format, target, source_port, target_port)

    return create


@pytest.fixture
def work_table(create_database, tmp_path):
    """A SQLite source with the cases A, B and C, changed on 1, 2 and 3 January 2025."""
    db = create_database("sqlite")
    source = db.create_work_table()
    for day, key in enumerate("ABC", 1):
        upsert_case(db, key, "1", f"2025-01-0{day} 00:00:00")

    def write_delta_rule(properties=(".v",), **settings):
        return write_rule(tmp_path, source, properties, **{"filter": DELTA_FILTER, **settings})

    db.write_rule = write_delta_rule
    return db
