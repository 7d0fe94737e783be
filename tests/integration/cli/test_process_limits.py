"""Runs under a low limit of open files, and under an ASCII locale."""

import os

import pytest

from tests.support.helpers import (
    read_csv,
    start_cli_process,
    wait_for_exit,
    write_json_lines,
    write_rule,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has neither limit")

TABLE_COUNT = 300
LIMIT_OPEN_FILES = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"


@pytest.mark.parametrize("output_format", ["csv", "parquet", "xlsx"])
def test_run_writes_more_tables_than_open_file_limit(output_format, tmp_path):
    names = [f"l{index}" for index in range(TABLE_COUNT)]
    source = write_json_lines(tmp_path / "c.jsonl", [dict.fromkeys(names, (1, 2))] * 2)
    paths = [f".{name}()" for name in names]
    rule = write_rule(tmp_path, source, paths, output_format=output_format)

    result = wait_for_exit(start_cli_process("run", rule, "--json", prelude=LIMIT_OPEN_FILES))

    assert result.exit_code == 0, result.stderr
    assert [output["rows"] for output in result.json["outputs"]] == [2, *[4] * TABLE_COUNT]
    if output_format == "csv":
        rows = read_csv(result.json["outputs"][-1]["location"])
        assert [row[names[-1]] for row in rows] == ["1", "2", "1", "2"]


def test_run_writes_accented_file_name_under_ascii_locale(tmp_path):
    source = write_json_lines(tmp_path / "c.jsonl", [{"a": 1}])
    rule = write_rule(tmp_path, source, [".a"], name="Réclamations")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    result = wait_for_exit(start_cli_process("run", rule, env=environment))

    assert result.exit_code == 0
    assert (tmp_path / "out" / "Réclamations_Réclamations-1.csv").exists()
