"""`bix history`, `explain` and `purge`."""

from pathlib import Path

import pytest


def test_history_lists_runs_oldest_first(rule_file, run_cli):
    run_cli("run", rule_file)
    run_cli("run", rule_file, "-f")

    runs = run_cli("history", rule_file, "--json").json_lines

    assert [run["status"] for run in runs] == ["succeeded with rejects", "failed"]


def test_history_of_one_run_shows_log(rule_file, run_cli):
    run_cli("run", rule_file, "-k", "night")

    assert "Started -k night" in run_cli("history", rule_file, "--run", "night").stdout


@pytest.mark.parametrize(
    ("key", "expected_text"),
    [
        ("K1", "R-1"),
        ("K1", "delivered K1"),
        ("K2", "rejected K2: .n = 'x'"),
        ("K3", "excluded by: Condition A (.n is not equal 3)"),
        ("K9", "no case with the key"),
    ],
)
def test_explain_reports_case_status(rule_file, run_cli, key, expected_text):
    run_cli("run", rule_file)

    assert expected_text in run_cli("explain", rule_file, key).stdout


def test_declined_purge_keeps_files(rule_file, run_cli, monkeypatch):
    manifest = Path(run_cli("run", rule_file, "--json").json["manifest"])
    monkeypatch.setattr("click.termui.visible_prompt_func", lambda prompt: "n")

    result = run_cli("purge", rule_file, "R-1")

    assert result.exit_code == 2
    assert "Nothing was purged" in result.stderr
    assert manifest.exists()


def test_confirmed_purge_deletes_files(rule_file, run_cli, monkeypatch):
    manifest = Path(run_cli("run", rule_file, "--json").json["manifest"])
    monkeypatch.setattr("click.termui.visible_prompt_func", lambda prompt: "y")

    assert run_cli("purge", rule_file, "R-1").exit_code == 0

    assert list(manifest.parent.iterdir()) == []
