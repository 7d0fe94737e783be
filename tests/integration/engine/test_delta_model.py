"""A stateful property test of delta runs under edits and failures."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from bix_studio.engine.run.supervisor import run_rule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.helpers import DELTA_FILTER, read_csv, write_rule
from tests.support.servers import DatabaseFixture

TIMESTAMP_FORMATTERS = [
    lambda time: time.isoformat(" "),
    lambda time: f"{time:%Y%m%dT%H%M%S}.000 GMT",
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S}.1234568Z",
    lambda time: f"{time - timedelta(hours=11):%Y-%m-%dT%H:%M:%S}-11:00",
    lambda time: int(time.replace(tzinfo=UTC).timestamp() * 1000),
]
CLOCK_STEPS = {"later": timedelta(minutes=7), "much later": timedelta(days=3)}
FAILING_METHODS = [
    "bix_studio.engine.run.collector.ResultCollector.flush_state",
    "bix_studio.outputs.storage.staging.RenamePlan.complete",
    "bix_studio.state.delta.DeltaStore.commit_run",
]


class DeltaStateMachine(RuleBasedStateMachine):
    """The output ends up with each case's latest version, and never repeats a version."""

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        source = DatabaseFixture(f"sqlite:///{self.directory / 'w.db'}").create_work_table()
        rule_file = write_rule(self.directory, source, [".v", ".l()"], filter=DELTA_FILTER)
        self.extract_rule = load_rule(rule_file)
        self.now = datetime(2024, 12, 31, 22)
        self.source_versions = {}
        self.published_versions = {}
        self.read_manifests = set()

    def teardown(self):
        self.run_delta(2)
        shutil.rmtree(self.directory)

    @rule(
        key=st.sampled_from("abcd"),
        version=st.tuples(st.sampled_from("xy"), st.sampled_from([(), ("p",), ("p", "q")])),
        timing=st.sampled_from(["later", "much later", "tie", "late commit", "null", "future"]),
        format_time=st.sampled_from(TIMESTAMP_FORMATTERS),
    )
    def upsert_case(self, key, version, timing, format_time):
        self.now += CLOCK_STEPS.get(timing, timedelta())
        times = {"late commit": self.now - timedelta(minutes=89), "future": datetime(2099, 1, 1)}
        timestamp = None if timing == "null" else format_time(times.get(timing, self.now))
        document = json.dumps({"v": version[0], "l": version[1]})
        with closing(sqlite3.connect(self.directory / "w.db")) as database, database:
            database.execute(
                "INSERT OR REPLACE INTO pc_work (pzInsKey, pxCommitDateTime, pzPVStream) VALUES (?, ?, ?)",
                [key, timestamp, document],
            )
        self.source_versions[key] = version

    @rule(method=st.sampled_from(FAILING_METHODS))
    def run_with_full_disk(self, method):
        # The OSError propagates if it occurs while the previous run is being recovered.
        error = OSError(28, "No space left on device")
        with mock.patch(method, side_effect=error), suppress(OSError):
            assert run_rule(self.extract_rule).status == "failed"
        self.read_new_output()

    @rule()
    def run_with_limit(self):
        options = RunOptions(limit=1, directory=str(self.directory / "trial"))
        assert run_rule(self.extract_rule, options).error is None

    @rule(batch_size=st.sampled_from([1, 100]))
    def run_delta(self, batch_size):
        assert run_rule(self.extract_rule, RunOptions(batch_size=batch_size)).error is None
        self.read_new_output()
        assert self.published_versions == self.source_versions

    def read_new_output(self):
        manifests = set((self.directory / "out").glob("manifest*")) - self.read_manifests
        self.read_manifests |= manifests
        for sequence in sorted(int(file.stem.partition("-")[2]) for file in manifests):
            child_rows = read_csv(self.directory / f"out/R_l_R-{sequence}.csv")
            for row in read_csv(self.directory / f"out/R_R-{sequence}.csv"):
                key = row["pzInsKey"]
                items = tuple(child["l"] for child in child_rows if child["pzInsKey"] == key)
                version = (row["v"], items)
                assert self.published_versions.get(key) != version, "published twice"
                self.published_versions[key] = version


TestDeltaStateMachine = DeltaStateMachine.TestCase
TestDeltaStateMachine.settings = settings(max_examples=20, stateful_step_count=14)
