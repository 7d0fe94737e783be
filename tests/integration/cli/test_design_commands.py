"""`bix sample`, `new`, `check` and `preview`."""

import pytest

from bix_studio.rules.loader import load_rule
from bix_studio.rules.output_formats import OUTPUT_FORMATS


@pytest.fixture
def sample_rule_files(tmp_path, run_cli):
    assert run_cli("sample", tmp_path, "--cases", 40).exit_code == 0
    return sorted(tmp_path.glob("*.bix.toml"))


def test_sample_writes_rule_for_each_output_format(sample_rule_files):
    output_formats = [load_rule(file).definition.output_format for file in sample_rule_files]

    assert sorted(output_formats) == sorted(OUTPUT_FORMATS)


def test_sample_does_not_overwrite_files(sample_rule_files, tmp_path, run_cli):
    result = run_cli("sample", tmp_path)

    assert result.exit_code == 2
    assert "exists already" in result.stderr


def test_check_accepts_sample_rules_without_writing(sample_rule_files, tmp_path, run_cli):
    assert [run_cli("check", rule_file).exit_code for rule_file in sample_rule_files] == [0] * 6
    assert not (tmp_path / "out").exists()


def test_sample_rules_write_verifiable_output(sample_rule_files, run_cli):
    result = run_cli("run", *sample_rule_files, "--json")

    assert result.exit_code == 0
    assert [run["written"] for run in result.json_lines] == [40] * 6
    assert [run_cli("verify", run["manifest"]).exit_code for run in result.json_lines] == [0] * 6


def test_preview_escapes_control_characters(rule_file, run_cli):
    stdout = run_cli("preview", rule_file).stdout

    assert "\\x1b[2J" in stdout
    assert "\x1b" not in stdout


def test_preview_lists_rejects(rule_file, run_cli):
    assert "Would reject K2" in run_cli("preview", rule_file).stdout


def test_preview_writes_nothing(rule_file, run_cli, tmp_path):
    files_before = set(tmp_path.iterdir())

    assert run_cli("preview", rule_file).exit_code == 0

    assert set(tmp_path.iterdir()) == files_before
    assert "not run yet" in run_cli("history", rule_file).stdout


def test_new_does_not_overwrite_rule(rule_file, run_cli, tmp_path):
    assert "exists already" in run_cli("new", tmp_path / "c.jsonl", rule_file).stderr


def test_new_suggests_similar_key_name(rule_file, run_cli, tmp_path):
    result = run_cli("new", tmp_path / "c.jsonl", tmp_path / "n.bix.toml", "--key", "pzinskey")

    assert "Did you mean pzInsKey" in result.stderr
