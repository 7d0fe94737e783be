"""What all file formats share: names, splitting, zip files, manifests and overwriting."""

import hashlib
import zipfile
from pathlib import Path

import pytest

from tests.support.helpers import (
    add_keys,
    list_file_names,
    read_csv,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.json_extract import extract_cases, read_main_file

PROPERTIES = [(".n", "integer"), ".l()"]


@pytest.fixture
def run_with_reject(tmp_path):
    cases = add_keys([{"n": "1", "l": ["x", "y"]}, {"n": "bad"}])
    return extract_cases(tmp_path, cases, PROPERTIES)


@pytest.fixture
def fixed_name_run(tmp_path):
    """A run whose file names do not contain the run identifier."""
    return extract_cases(tmp_path, add_keys([{"n": "bad"}]), PROPERTIES, file_name="%r")


def overwrite_fixed_name_run(directory):
    cases = add_keys([{"n": "1"}])
    return extract_cases(directory, cases, [(".n", "integer")], file_name="%r", overwrite=True)


@pytest.mark.parametrize(
    ("output_format", "output_count"), [("csv", 2), ("xml", 1), ("parquet", 2), ("xlsx", 2)]
)
def test_empty_run_writes_every_table(tmp_path, run_cli, output_format, output_count):
    record = extract_cases(tmp_path, [], [".a", ".l().b"], output_format)

    assert [output.rows for output in record.outputs] == [0] * output_count
    assert all(Path(output.location).stat().st_size for output in record.outputs)
    assert run_cli("verify", record.manifest).exit_code == 0


@pytest.mark.parametrize("output_format", ["csv", "xml", "parquet"])
def test_zip_contains_every_split_file(tmp_path, run_cli, output_format):
    record = extract_cases(
        tmp_path,
        add_keys([{"a": "x"}] * 197),
        [".a"],
        output_format,
        options={"batch_size": 30},
        split_rows=100,
        zip=True,
        manifest="xml",
    )

    assert [output.rows for output in record.outputs] == [100, 97]
    assert list_file_names(record.directory) == ["R_R-1.zip", "manifest_R-1.xml"]
    with zipfile.ZipFile(record.outputs[0].location) as archive:
        assert f"R_R-1_002.{output_format}" in archive.namelist()
    assert run_cli("verify", record.manifest).exit_code == 0


def test_manifest_lists_each_file(run_with_reject):
    rows = read_csv(run_with_reject.manifest)

    assert [
        (row["pxDestinationFile"], row["pxTotalInsertsCount"], row["pyPath"]) for row in rows
    ] == [
        ("R_R-1.csv", "1", "."),
        ("R_l_R-1.csv", "2", ".l()"),
        ("rejects_R-1.csv", "1", "rejects"),
    ]
    assert rows[0]["pzCheckSum"] == hashlib.sha256(read_main_file(run_with_reject)).hexdigest()


def test_manifest_has_run_totals(run_with_reject):
    row = read_csv(run_with_reject.manifest)[0]

    assert row["pxExtractIdentifier"] == "R-1"
    assert row["pxTotalClassInstanceCount"] == "2"
    assert row["pxFailedClassInstanceCount"] == "1"


def test_verify_detects_changed_file(run_with_reject, run_cli):
    changed_data = read_main_file(run_with_reject).replace(b"K1", b"K9")
    Path(run_with_reject.outputs[0].location).write_bytes(changed_data)

    result = run_cli("verify", run_with_reject.manifest)

    assert result.exit_code == 1
    assert "checksum differs" in result.stdout


def test_verify_detects_missing_file(run_with_reject, run_cli):
    Path(run_with_reject.outputs[1].location).unlink()

    result = run_cli("verify", run_with_reject.manifest)

    assert result.exit_code == 1
    assert "R_l_R-1.csv: the file is missing" in result.stdout


def test_verify_of_other_file_is_usage_error(run_with_reject, run_cli):
    result = run_cli("verify", run_with_reject.rejects)

    assert result.exit_code == 2
    assert "not a complete manifest" in result.stderr


def test_pattern_without_table_wildcard_gives_distinct_names(fixed_name_run):
    expected_names = ["R.csv", "R_R_l.csv", "R_manifest.csv", "R_rejects.csv"]

    assert list_file_names(fixed_name_run.directory) == expected_names


def test_run_does_not_overwrite_by_default(fixed_name_run, tmp_path, run_cli):
    result = run_cli("run", tmp_path / "R.bix.toml")

    assert result.exit_code == 2
    assert "exists already" in result.stderr


def test_overwrite_removes_obsolete_files(fixed_name_run, tmp_path):
    record = overwrite_fixed_name_run(tmp_path)

    assert list_file_names(record.directory) == ["R.csv", "R_manifest.csv"]


def test_purge_keeps_files_that_a_later_run_overwrote(fixed_name_run, tmp_path, run_cli):
    later_run = overwrite_fixed_name_run(tmp_path)

    result = run_cli("purge", tmp_path / "R.bix.toml", fixed_name_run.run_id, "--yes")

    assert "moved or changed" in result.stdout
    assert read_output_tables(later_run)["."] == [("K1", "1")]


def test_rule_with_same_name_takes_next_free_run_number(tmp_path):
    extract_cases(tmp_path, [], [".a"])
    other_rule_file = (tmp_path / "R.bix.toml").rename(tmp_path / "other.bix.toml")

    assert run_extract(other_rule_file).run_id == "R-2"


@pytest.mark.parametrize(
    ("files", "flags"), [({"file_name": "%n", "overwrite": True}, []), ({}, ["-k", "night"])]
)
def test_rules_sharing_a_directory_keep_separate_files(tmp_path, run_cli, files, flags):
    source = write_json_lines(tmp_path / "c.jsonl", [{"a": 1}])
    rule_files = [write_rule(tmp_path, source, [".a"], name=name, files=files) for name in "AB"]

    runs = run_cli("run", *rule_files, *flags, "--json").json_lines

    assert [run_cli("verify", run["manifest"]).exit_code for run in runs] == [0, 0]
