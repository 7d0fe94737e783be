"""The commands trial, stats and diff, explain by business ID, and ddl --alter --apply."""

import pytest

from bix_studio.rules.edits import set_field
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import Property
from bix_studio.rules.writer import save_rule
from bix_studio.sample.rules import write_sample


@pytest.fixture
def claims_file(tmp_path):
    return write_sample(tmp_path / "sample", 30)[0]


def test_trial_writes_nothing_to_destination(run_cli, claims_file):
    result = run_cli("trial", claims_file)

    assert "A full run would read 30 cases" in result.stdout
    assert not claims_file.with_name("out").exists()


def test_trial_is_not_in_history_of_all_rules(run_cli, claims_file):
    assert run_cli("trial", claims_file).exit_code == 0

    assert "Claims-1" not in run_cli("history").stdout


def test_stats_prints_range_of_column(run_cli, claims_file):
    result = run_cli("stats", claims_file, "pyID")

    assert "30 distinct; 30 valid" in result.stdout
    assert "From S-1001 to S-1030" in result.stdout


def test_stats_suggests_similar_column(run_cli, claims_file):
    assert "Did you mean pyLabel?" in run_cli("stats", claims_file, "pyLable").stderr


def test_diff_describes_edit_since_last_run(run_cli, claims_file):
    run_cli("run", claims_file)
    save_rule(set_field(load_rule(claims_file), "file_specification.zip", True))

    assert run_cli("diff", claims_file).stdout == "File Specification: Zip was turned on.\n"


def test_explain_accepts_business_id(run_cli, claims_file):
    run_cli("run", claims_file)

    assert "delivered ACME-CLAIMS-WORK S-1005" in run_cli("explain", claims_file, "S-1005").stdout


def test_apply_adds_column_but_drops_none(run_cli, claims_file, db):
    rule = set_field(load_rule(claims_file), "definition.output_format", "database")
    for name, value in {**db.settings, "create_tables": True}.items():
        rule = set_field(rule, f"file_specification.{name}", value)
    save_rule(rule)
    run_cli("run", claims_file)
    properties = [item for item in rule.definition.properties if item.path != ".pyLabel"]
    save_rule(set_field(rule, "definition.properties", (*properties, Property(path=".Priority"))))

    result = run_cli("ddl", claims_file, "--alter", "--apply")

    assert "Applied 1 statement" in result.stderr
    assert "Not applied, as data could be lost: 1 step" in result.stderr
    assert db.execute("SELECT count(pyLabel), count(Priority) FROM claims") == [(30, 0)]


def test_apply_without_target_is_usage_error(run_cli, claims_file):
    assert run_cli("ddl", claims_file, "--alter", "--apply").exit_code == 2
