"""Commands that examine a rule without writing to its destination: trial, stats and diff."""

from pathlib import Path

import click

from bix_studio.cli.common import load_rule_file, print_line, print_table, rule_argument
from bix_studio.errors import UsageError
lazy from bix_studio.engine.design.column_profile import profile_source_column
lazy from bix_studio.engine.design.trial_run import run_trial
lazy from bix_studio.engine.history.runs import get_run_by_id, list_run_history
lazy from bix_studio.engine.run.resources import load_executed_rule
lazy from bix_studio.rules.diff import describe_rule_changes


@click.command("trial")
@rule_argument
def start_trial_run(rule_file: Path) -> None:
    """Write 1,000 cases to a separate directory, and estimate a full run's size and duration."""
    result = run_trial(load_rule_file(rule_file))
    print_line(f"{result.describe_trial()} The files are in {result.record.directory}")
    print_line(result.describe_estimate())


@click.command("stats")
@rule_argument
@click.argument("column_name", metavar="COLUMN")
@click.option("--table", "table_name", help="Default: the first output table that has COLUMN.")
def print_column_profile(rule_file: Path, column_name: str, table_name: str | None) -> None:
    """Print the counts, range and most frequent values of an output column in all cases."""
    profile = profile_source_column(load_rule_file(rule_file), table_name, column_name)
    print_line(profile.coverage)
    print_line(f"{profile.distinct_count:,} distinct; {profile.quality}")
    if profile.value_range:
        print_line(f"From {' to '.join(profile.value_range)}")
        rows = [(value, f"{count:,}") for value, count in profile.frequent_values]
        print_table(["Most frequent", "Count"], rows)


@click.command("diff")
@rule_argument
@click.argument("run_id", required=False)
def print_rule_changes(rule_file: Path, run_id: str | None) -> None:
    """Describe how the rule has changed since the run RUN_ID, by default the latest."""
    rule = load_rule_file(rule_file, validate=False)
    records = [get_run_by_id(rule, run_id)] if run_id else list_run_history(rule, 1)
    if not records:
        raise UsageError(f"{rule.name} has not run, so there is nothing to compare it with.")
    changes = describe_rule_changes(load_executed_rule(records[0]), rule)
    for line in changes or [f"Nothing has changed since {records[0].run_id}."]:
        print_line(line)


COMMANDS = (start_trial_run, print_column_profile, print_rule_changes)
