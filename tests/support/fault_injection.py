"""Injects a fault at a chosen stage of a run, and checks what the destination then contains."""

import json
import os

import psutil
from lxml import etree

from bix_studio.process_setup import CANCEL_SIGNALS
from tests.support.helpers import (
    DELTA_FILTER,
    read_csv,
    run_extract,
    start_cli_process,
    wait_for_exit,
    write_rule,
)

CASE_COUNT = 60
KILLED_EXIT_CODE = -9 if os.name == "posix" else 9  # After os.kill(pid, 9).
# The method to patch, the number of the call that fails, and when in that call it fails.
INJECTION_POINTS = {
    "preparing": ("sources.sql.reader:SqlReader.estimate_size", 1, "before"),
    "reading": ("transform.extractor:Extractor.extract_batch", 3, "before"),
    "writing": ("engine.run.checkpoints:CheckpointStore.save_chunk", 4, "after"),
    "staging": ("outputs.storage.staging:StagingArea.prepare_publication", 1, "after"),
    "committing": ("engine.run.lifecycle:RunLifecycle.mark_publishing", 1, "after"),
    "committed": ("outputs.storage.staging:RenamePlan.complete", 1, "before"),
    "renaming": ("outputs.storage.local:LocalStorage.sync", 2, "before"),
    "advancing the watermark": ("state.delta:DeltaStore.commit_run", 1, "after"),
}
FAULT_STATEMENTS = {
    "kill": "os.kill(os.getpid(), 9)",
    "full disk": "raise OSError(28, 'No space left on device')",
    "hang": "time.sleep(90)",
    **{
        member.name: f"signal.raise_signal({member.value}); time.sleep(1)"
        for member in CANCEL_SIGNALS
    },
}
_PRELUDE_TEMPLATE = """
import os, pkgutil, signal, time
class_path, _, method_name = {method!r}.rpartition(".")
cls = pkgutil.resolve_name("bix_studio." + class_path)
original = getattr(cls, method_name)
calls = []
def inject_fault():
    {statement}
def wrapper(*args, **kwargs):
    calls.append(1)
    if (len(calls), {timing!r}) == ({call_number}, "before"): inject_fault()
    result = original(*args, **kwargs)
    if (len(calls), {timing!r}) == ({call_number}, "after"): inject_fault()
    return result
setattr(cls, method_name, wrapper)
"""


def build_fault_prelude(stage, fault):
    """Return code for `start_cli_process` that injects `fault` at `stage`."""
    method, call_number, timing = INJECTION_POINTS[stage]
    return _PRELUDE_TEMPLATE.format(
        method=method, call_number=call_number, timing=timing, statement=FAULT_STATEMENTS[fault]
    )


def run_with_fault(rule_file, stage, fault="kill", batch_size=10):
    """Run `rule_file` in a subprocess with an injected fault, and return the result."""
    prelude = build_fault_prelude(stage, fault)
    return wait_for_exit(start_cli_process("run", rule_file, "-b", batch_size, prelude=prelude))


def call_before(monkeypatch, cls, method_name, action):
    """Call `action` in this process, just before the next call of a method."""
    method = getattr(cls, method_name)

    def wrapper(*arguments, **keywords):
        monkeypatch.setattr(cls, method_name, method)
        action()
        return method(*arguments, **keywords)

    monkeypatch.setattr(cls, method_name, wrapper)


def list_worker_processes(parent_pid=None):
    """Return the worker processes of `parent_pid`, by default of this process."""
    children = psutil.Process(parent_pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


class DeltaFeed:
    """A delta rule that has run once, and whose cases have all changed since."""

    def __init__(self, directory, source, output_format, target, source_port, target_port):
        self.source = source
        self._target = target
        self._output_format = output_format
        self._output_directory = directory / "out"
        source_settings = source.create_work_table()
        if source_port:
            source_settings["url"] = source.server.get_url(source.engine.url.database, source_port)
        target_settings = {**target.settings, "create_tables": True} if target else {}
        if target_port:
            target_settings["url"] = target.server.get_url(target.engine.url.database, target_port)
        self.rule_file = write_rule(
            directory,
            source_settings,
            [".v", ".l()"],
            name="r",
            output_format=output_format,
            filter=DELTA_FILTER,
            files=target_settings,
        )
        self._replace_cases("old", "2025-01-01 00:00:00")
        run_extract(self.rule_file)
        self._first_files = {file: file.read_bytes() for file in self._output_directory.iterdir()}
        self._replace_cases("new", "2025-01-02 00:00:00")

    def read_new_cases(self):
        """Return the key and child row count of each published new version."""
        if self._target:
            query = """SELECT r.pzInsKey, count(l) FROM r LEFT JOIN r_l c
                       ON c.pzInsKey = r.pzInsKey AND c.pxRunIdentifier = r.pxRunIdentifier
                       WHERE v = 'new' GROUP BY r.pzInsKey, r.pxRunIdentifier"""
            return sorted(self._target.execute(query))
        cases = []
        for manifest in set(self._output_directory.glob("manifest*")) - set(self._first_files):
            files = [manifest.with_name(row["pxDestinationFile"]) for row in read_csv(manifest)]
            if self._output_format == "xml":
                items = etree.parse(files[0]).getroot()
                cases += [(item.get("id"), len(item.find("l"))) for item in items]
            else:
                keys = [row["pzInsKey"] for row in read_csv(files[0])]
                child_keys = [row["pzInsKey"] for row in read_csv(files[1])]
                cases += [(key, child_keys.count(key)) for key in keys]
        return sorted(cases)

    def assert_published_once(self, state_directory):
        """Assert the result of an uninterrupted run, with no staged data left."""
        assert self.read_new_cases() == [(f"K{index:02}", 2) for index in range(CASE_COUNT)]
        assert {file: file.read_bytes() for file in self._first_files} == self._first_files
        assert list(self._output_directory.glob(".*")) == []
        assert list((state_directory / "staging").iterdir()) == []
        assert run_extract(self.rule_file).written == 0

    def _replace_cases(self, version, timestamp):
        document = json.dumps({"v": version, "l": [version, "x" * 2000]})
        rows = [
            {"pzInsKey": f"K{index:02}", "pxCommitDateTime": timestamp, "pzPVStream": document}
            for index in range(CASE_COUNT)
        ]
        self.source.execute("DELETE FROM pc_work")
        self.source.insert_rows("pc_work", rows)
