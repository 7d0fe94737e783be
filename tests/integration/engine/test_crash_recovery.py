"""After a fault at any stage, the destination ends up as after an uninterrupted run."""

import gzip
import os
from itertools import product
from pathlib import Path

import pytest

from bix_studio.engine.run import chunk_stream
from bix_studio.outputs.storage.local import LocalStorage
from tests.support import servers
from tests.support.fault_injection import (
    CASE_COUNT,
    INJECTION_POINTS,
    KILLED_EXIT_CODE,
    run_with_fault,
)
from tests.support.helpers import read_output_tables, run_extract, write_json_lines, write_rule


def iter_fault_parameters():
    """Yield every combination. The quick subset alternates between resuming and rerunning."""
    outputs = ("csv", "xml", *servers.DATABASE_PRODUCTS)
    for output, (stage_index, stage), fault, action in product(
        outputs, enumerate(INJECTION_POINTS), ("kill", "full disk"), ("resume", "run")
    ):
        is_quick = (
            fault == "kill"
            and (output == "csv" or (output == "sqlite" and stage in ("committing", "committed")))
            and action == ("resume", "run")[stage_index % 2]
        )
        yield pytest.param(output, stage, fault, action, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("output", "stage", "fault", "action"), list(iter_fault_parameters()))
def test_recovery_publishes_each_case_once(
    create_feed, state_directory, run_cli, output, stage, fault, action
):
    feed = create_feed(output)

    expected_exit_code = KILLED_EXIT_CODE if fault == "kill" else 1
    assert run_with_fault(feed.rule_file, stage, fault).exit_code == expected_exit_code
    assert len(feed.read_new_cases()) in (0, CASE_COUNT)
    assert run_cli("history", feed.rule_file, "--json").json_lines[-1]["status"] == "failed"
    assert "watermark is 2025-01-01" in run_cli("watermark", feed.rule_file).stdout

    result = run_cli(action, feed.rule_file, "--json")
    if (action, stage) == ("resume", "preparing"):
        assert result.exit_code == 2
        assert run_cli("run", feed.rule_file).exit_code == 0
    else:
        assert result.exit_code == 0
        assert (result.json["run_id"] == "r-2") == (action == "resume")
    feed.assert_published_once(state_directory)


def test_resume_reprocesses_chunks_from_first_corrupt_checkpoint(
    create_feed, state_directory, monkeypatch
):
    feed = create_feed("csv")
    run_with_fault(feed.rule_file, "writing")
    files = sorted(state_directory.glob("staging/*/*.part"))
    assert len(files) == 4
    files[2].write_bytes(files[2].read_bytes()[:-5])  # As after a power failure.
    process_chunk = chunk_stream.process_chunk
    processed_counts = []

    def record_chunk(task, chunk, *args):
        processed_counts.append(chunk.work_units)
        return process_chunk(task, chunk, *args)

    monkeypatch.setattr(chunk_stream, "process_chunk", record_chunk)

    assert run_extract(feed.rule_file, "resume").written == CASE_COUNT
    assert sum(processed_counts) == CASE_COUNT - 20
    feed.assert_published_once(state_directory)


def test_all_files_are_synced_before_first_rename(tmp_path, monkeypatch):
    fsync = os.fsync
    move_file = LocalStorage.move_exclusive
    synced_inodes = set()
    published_files = []

    def record_fsync(descriptor):
        if not published_files:
            synced_inodes.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def record_rename(storage, old_name, new_name):
        published_files.append(Path(storage.get_location(new_name)))
        return move_file(storage, old_name, new_name)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(LocalStorage, "move_exclusive", record_rename)
    source = write_json_lines(tmp_path / "c.jsonl", [{"l": [1]}])

    run_extract(write_rule(tmp_path, source, [".l()"]))

    assert published_files[-1].name == "manifest_R-1.csv"
    assert {file.stat().st_ino for file in published_files} <= synced_inodes


@pytest.fixture(params=["c.jsonl", "c.jsonl.gz"])
def source_file(request, tmp_path):
    content = "".join(f'{{"a": {index}}}\n' for index in range(CASE_COUNT)).encode()
    file = tmp_path / request.param
    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)
    return file


def test_resume_requires_unchanged_rule(source_file, tmp_path, run_cli):
    rule_file = write_rule(tmp_path, source_file, [".a"])
    expected = read_output_tables(run_extract(rule_file))
    run_with_fault(rule_file, "writing", batch_size=7)

    write_rule(tmp_path, source_file, [".b"])
    assert "the rule has changed" in run_cli("resume", rule_file).stderr

    write_rule(tmp_path, source_file, [".a"])
    assert read_output_tables(run_extract(rule_file, "resume")) == expected


def test_resume_requires_unchanged_source_file(source_file, tmp_path, run_cli):
    rule_file = write_rule(tmp_path, source_file, [".a"])
    run_with_fault(rule_file, "writing", batch_size=7)
    source_file.write_bytes(source_file.read_bytes())

    assert "a source file has changed" in run_cli("resume", rule_file).stderr


def test_purge_and_history_agree_on_status_of_killed_run(create_feed, run_cli):
    feed = create_feed("csv")
    run_with_fault(feed.rule_file, "writing")
    killed_run = run_cli("history", feed.rule_file, "--json").json_lines[-1]

    result = run_cli("purge", feed.rule_file, killed_run["run_id"], "--yes")

    assert killed_run["status"] == "failed"
    assert "status is failed" in result.stderr


def test_invalid_command_keeps_interrupted_run_resumable(create_feed, run_cli):
    feed = create_feed("csv")
    run_with_fault(feed.rule_file, "writing")

    assert run_cli("retry", feed.rule_file).exit_code == 2
    assert run_cli("run", feed.rule_file, "-d", "soon").exit_code == 2
    assert run_cli("resume", feed.rule_file).exit_code == 0


@pytest.fixture
def crashed_legacy_load(create_database, tmp_path):
    """The rule and target of a load that was killed after its commit, without run columns."""
    db = create_database("sqlite")
    db.execute("CREATE TABLE R (pzInsKey TEXT, a TEXT)")
    source = write_json_lines(tmp_path / "c.jsonl", [{"a": 1}])
    rule_file = write_rule(tmp_path, source, [".a"], output_format="database", files=db.settings)
    run_with_fault(rule_file, "committed")
    return rule_file, db


def test_crash_at_commit_is_resolved_by_row_count(crashed_legacy_load, run_cli):
    rule_file, db = crashed_legacy_load

    assert run_cli("resume", rule_file).exit_code == 0
    assert db.count_rows("R") == 1


def test_crash_at_commit_is_reported_if_row_count_has_changed(crashed_legacy_load, run_cli):
    rule_file, db = crashed_legacy_load
    db.execute("INSERT INTO R VALUES ('other', 'x')")

    assert "cannot show whether" in run_cli("run", rule_file).stderr
    assert db.count_rows("R") == 2
