"""A resumed run continues its staged files, and gives the bytes of an uninterrupted run."""

import errno
import threading
from compression import zstd
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

from bix_studio.engine.execution import results
from bix_studio.engine.run import chunk_stream
from bix_studio.engine.run.checkpoints import CheckpointStore
from bix_studio.engine.run.supervisor import run_rule
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.helpers import read_output_tables, run_extract, write_json_lines, write_rule
from tests.support.source_changes import call_after_chunk

CASE_COUNT = 60
CHUNK_SIZE = 10
SAVED_CHUNK_COUNT = 3
MARKER = "marker-text"
FILE_SETTINGS = [
    ("csv", {}),
    ("csv", {"encoding": "utf-16", "split_rows": 7}),
    ("csv", {"spreadsheet": True, "split_rows": CHUNK_SIZE}),
    ("xml", {"split_rows": 15}),
    ("parquet", {}),
]


@pytest.fixture
def write_cases_rule(tmp_path):
    cases = [
        {"n": "bad" if index % 25 == 3 else index, "l": [f"{MARKER} é {index}"] * (index % 3)}
        for index in range(CASE_COUNT)
    ]
    source = write_json_lines(tmp_path / "c.jsonl", cases)

    def write(output_format="csv", **files):
        properties = [{"path": ".n", "type": "integer"}, ".l()"]
        return write_rule(tmp_path, source, properties, output_format=output_format, files=files)

    return write


@pytest.fixture
def cancel_run(monkeypatch):
    """Run a rule, and cancel it when `SAVED_CHUNK_COUNT` chunks have been saved."""

    def cancel(rule_file):
        cancel_event = threading.Event()
        call_after_chunk(monkeypatch, cancel_event.set, SAVED_CHUNK_COUNT)
        options = RunOptions(batch_size=CHUNK_SIZE, run_id="run")
        record = run_rule(load_rule(rule_file), options, cancel_event=cancel_event)
        assert record.status == "cancelled"

    return cancel


@pytest.fixture
def processed_chunks(monkeypatch):
    process_chunk = chunk_stream.process_chunk
    chunks = []

    def record_chunk(task, chunk, *args):
        chunks.append(chunk)
        return process_chunk(task, chunk, *args)

    monkeypatch.setattr(chunk_stream, "process_chunk", record_chunk)
    return chunks


def read_data_files(record, encoding):
    return {
        Path(location).name: Path(location).read_text(encoding).replace(record.time, "")
        for location in [output.location for output in record.outputs]
    }


@pytest.mark.parametrize(("output_format", "files"), FILE_SETTINGS[:-1])
def test_resumed_files_equal_uninterrupted_files(
    write_cases_rule, cancel_run, run_cli, output_format, files
):
    rule_file = write_cases_rule(output_format, **files)
    encoding = files.get("encoding", "utf-8")
    expected = read_data_files(run_extract(rule_file, run_id="run"), encoding)
    run_cli("purge", rule_file, "run", "--yes")
    cancel_run(rule_file)

    record = run_extract(rule_file, "resume")

    assert read_data_files(record, encoding) == expected
    assert (record.written, record.rejected) == (57, 3)
    assert run_cli("verify", record.manifest).exit_code == 0


@pytest.mark.parametrize(("output_format", "files"), [*FILE_SETTINGS, ("xlsx", {})])
def test_resume_reads_only_unfinished_chunks(
    write_cases_rule, cancel_run, processed_chunks, output_format, files
):
    rule_file = write_cases_rule(output_format, **files)
    cancel_run(rule_file)
    processed_chunks.clear()

    assert run_extract(rule_file, "resume").written == 57
    assert len(processed_chunks) == CASE_COUNT // CHUNK_SIZE - SAVED_CHUNK_COUNT


def read_parquet_tables(record):
    return [
        pq.read_table(output.location).drop_columns("pxExtractDateTime")
        for output in record.outputs
    ]


def test_resumed_parquet_equals_uninterrupted_parquet(write_cases_rule, cancel_run, run_cli):
    rule_file = write_cases_rule("parquet")
    expected = read_parquet_tables(run_extract(rule_file, run_id="run"))
    run_cli("purge", rule_file, "run", "--yes")
    cancel_run(rule_file)

    assert read_parquet_tables(run_extract(rule_file, "resume")) == expected


def test_failure_of_concurrent_checkpoint_fails_run(write_cases_rule, monkeypatch):
    def fail(checkpoints, result):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(CheckpointStore, "save_chunk", fail)

    assert run_rule(load_rule(write_cases_rule("parquet"))).status == "failed"


def read_workbook(record):
    """Return each sheet's name, column widths and rows, without the column of the extract time."""
    sheets = []
    for sheet in openpyxl.load_workbook(record.outputs[0].location):
        header = [cell.value for cell in sheet[1]]
        time_index = header.index("pxExtractDateTime")
        widths = [dimension.width for dimension in sheet.column_dimensions.values()]
        sheet.delete_cols(time_index + 1)
        sheets.append((sheet.title, widths[-1], list(sheet.values)))
    return sheets


@pytest.mark.parametrize("files", [{}, {"split_rows": 7}, {"split_rows": CHUNK_SIZE}])
def test_resumed_workbook_equals_uninterrupted_workbook(
    write_cases_rule, cancel_run, run_cli, files
):
    rule_file = write_cases_rule("xlsx", **files)
    expected = read_workbook(run_extract(rule_file, run_id="run", batch_size=CHUNK_SIZE))
    run_cli("purge", rule_file, "run", "--yes")
    cancel_run(rule_file)

    record = run_extract(rule_file, "resume")

    assert read_workbook(record) == expected
    assert run_cli("verify", record.manifest).exit_code == 0


def test_resume_rewrites_workbook_whose_assembly_failed(write_cases_rule, run_cli, monkeypatch):
    def delete_and_fail(staging_area, file):
        file.location.unlink()
        raise OSError(errno.ENOSPC, "No space left on device")

    rule_file = write_cases_rule("xlsx", split_rows=7)
    expected = read_workbook(run_extract(rule_file, run_id="run", batch_size=CHUNK_SIZE))
    run_cli("purge", rule_file, "run", "--yes")
    with monkeypatch.context() as patch:
        patch.setattr(StagingArea, "delete_file", delete_and_fail)
        record = run_rule(load_rule(rule_file), RunOptions(batch_size=CHUNK_SIZE, run_id="run"))
    assert record.status == "failed"

    assert read_workbook(run_extract(rule_file, "resume")) == expected


@pytest.mark.parametrize("output_format", ["csv", "xlsx"])
def test_checkpoints_of_appendable_output_contain_no_rows(
    write_cases_rule, cancel_run, state_directory, output_format
):
    cancel_run(write_cases_rule(output_format))

    contents = [zstd.decompress(file.read_bytes()) for file in state_directory.rglob("*.part")]
    assert [MARKER.encode() in content for content in contents] == [False] * SAVED_CHUNK_COUNT


def test_cancelled_run_leaves_output_directory_empty(write_cases_rule, cancel_run, tmp_path):
    cancel_run(write_cases_rule())

    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(file.read_bytes().replace(b" 14", b" 41")),
    ],
    ids=["deleted", "truncated", "altered"],
)
def test_resume_rewrites_damaged_staged_file(write_cases_rule, cancel_run, state_directory, damage):
    rule_file = write_cases_rule()
    expected = read_output_tables(run_extract(rule_file))
    cancel_run(rule_file)
    [staged_file] = state_directory.rglob("R_l_run.csv")

    damage(staged_file)

    assert read_output_tables(run_extract(rule_file, "resume")) == expected


def test_resume_continues_files_on_another_file_system(
    write_cases_rule, cancel_run, processed_chunks, monkeypatch, tmp_path
):
    def fail_rename(path, target):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(Path, "rename", fail_rename)
    rule_file = write_cases_rule()
    cancel_run(rule_file)
    processed_chunks.clear()

    assert run_extract(rule_file, "resume").written == 57
    assert len(processed_chunks) == CASE_COUNT // CHUNK_SIZE - SAVED_CHUNK_COUNT
    assert list((tmp_path / "out").glob(".*")) == []


@pytest.mark.parametrize("worker_count", [1, 3])
def test_results_spilled_to_disk_equal_results_in_memory(
    write_cases_rule, monkeypatch, worker_count
):
    rule_file = write_cases_rule()
    expected = read_output_tables(run_extract(rule_file))
    monkeypatch.setattr(results, "CASE_OVERHEAD_BYTES", 2**30)

    record = run_extract(rule_file, batch_size=CHUNK_SIZE, workers=worker_count)

    assert read_output_tables(record) == expected
