"""Subdirectories in file names, and removals in the feed's own format."""

import json
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
from lxml import etree

from tests.support.helpers import DELTA_FILTER, add_keys, run_extract, write_json_lines, write_rule

PARTITIONED = {"file_name": "%n/%d/%n_%i"}


@pytest.fixture
def create_rule(tmp_path):
    source = write_json_lines(tmp_path / "in.jsonl", add_keys([{"v": "1", "L": [{"a": "x"}]}] * 2))
    return lambda **settings: write_rule(tmp_path, source, [".v", ".L().a"], **settings)


def list_relative_files(directory):
    return sorted(
        file.relative_to(directory).as_posix() for file in directory.rglob("*") if file.is_file()
    )


def test_each_table_has_directory(create_rule, tmp_path):
    record = run_extract(create_rule(files=PARTITIONED))

    day = record.time[:10].replace("-", "")
    assert list_relative_files(tmp_path / "out") == [
        f"R/{day}/R_R-1.csv",
        f"R_L/{day}/R_L_R-1.csv",
        f"manifest_R-1_{day}.csv",
    ]


@pytest.mark.parametrize("zip", [False, True])
def test_verify_finds_files_in_subdirectories(create_rule, run_cli, zip):
    record = run_extract(create_rule(files={"file_name": "%n/%i", "zip": zip}))

    assert run_cli("verify", record.manifest).exit_code == 0


def test_purge_deletes_files_in_subdirectories(create_rule, run_cli, tmp_path):
    file = create_rule(files=PARTITIONED)
    run_extract(file)

    run_cli("purge", file, "R-1", "--yes")

    assert list_relative_files(tmp_path / "out") == []


@pytest.mark.parametrize("run_id", ["..", "../../x", "/x"])
def test_run_identifier_makes_one_directory_inside_output(create_rule, tmp_path, run_id):
    record = run_extract(create_rule(files={"file_name": "%i/%n"}), run_id=run_id)

    assert Path(record.outputs[0].location).resolve().parents[1] == tmp_path / "out"


@pytest.mark.parametrize("file_name", ["../%n", "/%n", "a//%n", "a\\%n", "%n/"])
def test_file_name_outside_directory_is_invalid(create_rule, run_cli, file_name):
    result = run_cli("run", create_rule(files={"file_name": file_name}))

    assert "not a path inside the directory" in result.stderr


REMOVED_KEY_READERS = {
    "csv": lambda file: [line.split(";")[0] for line in Path(file).read_text().splitlines()[1:]],
    "jsonl": lambda file: [
        json.loads(line)["pzInsKey"] for line in Path(file).read_text().splitlines()
    ],
    "parquet": lambda file: pq.read_table(file)["pzInsKey"].to_pylist(),
    "xml": lambda file: etree.parse(file).xpath("item/@id"),
    "xlsx": lambda file: [
        cell.value for cell in openpyxl.load_workbook(file).worksheets[-1]["A"][1:]
    ],
}


@pytest.mark.parametrize("output_format", REMOVED_KEY_READERS)
def test_removals_are_in_output_format(create_rule, tmp_path, output_format):
    file = create_rule(
        filter=DELTA_FILTER, output_format=output_format, files={"delimiter": ";", **PARTITIONED}
    )
    run_extract(file)
    write_json_lines(tmp_path / "in.jsonl", add_keys([{"v": "2"}]))

    record = run_extract(file, reconcile=True)

    (output,) = [output for output in record.outputs if output.path == "removed"]
    assert (record.removed, REMOVED_KEY_READERS[output_format](output.location)) == (1, ["K2"])
