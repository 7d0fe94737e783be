"""The line that `--json` prints."""

from tests.support.helpers import add_keys, write_json_lines, write_rule


def test_json_line_has_same_keys_when_rule_cannot_start(run_cli, rule_file, tmp_path):
    started, unstarted = run_cli("run", rule_file, tmp_path / "absent.toml", "--json").json_lines

    assert list(unstarted) == list(started)
    assert unstarted["run_id"] is None


def test_json_line_names_output_directory(run_cli, rule_file, tmp_path):
    assert run_cli("run", rule_file, "--json").json["destination"] == str(tmp_path / "out")


def test_history_names_target_database(run_cli, tmp_path):
    source = write_json_lines(tmp_path / "cases.jsonl", add_keys([{"v": "a"}]))
    files = {"url": "sqlite:///target.db", "create_tables": True}
    rule_file = write_rule(tmp_path, source, [".v"], output_format="database", files=files)
    run_cli("run", rule_file)

    assert str(tmp_path / "target.db") in run_cli("history", rule_file).stdout


def test_json_line_counts_open_rejects_of_earlier_runs(run_cli, rule_file):
    run_cli("run", rule_file)

    line = run_cli("run", rule_file, "-z", "K1", "-Z", "K1", "--json").json

    assert (line["rejected"], line["open_rejects"]) == (0, 1)


def test_summary_reports_open_rejects_of_earlier_runs(run_cli, rule_file):
    run_cli("run", rule_file)

    assert "Open rejects: 1." in run_cli("run", rule_file, "-z", "K1", "-Z", "K1").stdout
