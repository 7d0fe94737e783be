"""Commands about past runs: history, explain, purge, verify and watermark."""

import sys
from pathlib import Path
from typing import Any

import click

from bix_studio.cli.commands.run import format_json_line
from bix_studio.cli.common import (
    PATH_TYPE,
    add_run_options,
    get_profile_name,
    is_terminal,
    json_option,
    load_rule_file,
    print_line,
    print_table,
    profile_option,
    rule_argument,
)
from bix_studio.errors import UsageError
from bix_studio.rules.run_options import RunOptions
lazy from bix_studio.engine.history.explain import explain_case
lazy from bix_studio.engine.history.runs import (
    describe_purge,
    get_run_by_id,
    list_all_run_history,
    list_run_history,
    purge_run,
    verify_published_run,
)
lazy from bix_studio.engine.history.watermarks import (
    get_delta_status,
    rewind_watermark,
    set_watermark,
)
lazy from bix_studio.state.runs import RunRecord, load_log, load_rule_text


@click.command("history")
@click.argument("rule_file", metavar="[RULE]", type=PATH_TYPE, required=False)
@profile_option
@click.option("--run", "run_id", metavar="RUN_ID", help="Show one run with its log and its rule.")
@json_option
def print_history(rule_file: Path | None, run_id: str | None, as_json: bool) -> None:
    """List the rule's runs or, without RULE, the runs of all rules, oldest first."""
    if rule_file is None:
        empty_message = "No rule has run yet."
        records = _list_runs_of_all_rules(run_id)
    else:
        rule = load_rule_file(rule_file, validate=False)
        empty_message = f"{rule.name} has not run yet."
        records = list_run_history(rule)[::-1] if run_id is None else [get_run_by_id(rule, run_id)]
    if as_json:
        for record in records:
            click.echo(format_json_line(record))
        return
    if not records:
        print_line(empty_message)
        return
    rows = [_format_history_row(record) for record in records]
    if rule_file is None:
        rows = [{"Rule": record.rule} | row for record, row in zip(records, rows, strict=True)]
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    if run_id is not None:
        _print_run_details(records[-1])


def _list_runs_of_all_rules(run_id: str | None) -> list[RunRecord]:
    profile_name = get_profile_name()
    records = [
        record
        for record in reversed(list_all_run_history())
        if run_id in (None, record.run_id) and profile_name in (None, record.flags.profile)
    ]
    if run_id is not None and not records:
        raise UsageError(f"There is no run {run_id}.", "List the runs with: bix history")
    return records


def _format_history_row(record: RunRecord) -> dict[str, str]:
    return {
        "Run": record.run_id,
        "Started": record.time,
        "Status": record.status,
        "Kind": record.kind,
        "Written": f"{record.written:,}",
        "Unchanged": f"{record.unchanged:,}",
        "Removed": f"{record.removed:,}",
        "Rejected": f"{record.rejected:,}",
        "Seconds": f"{record.seconds:.1f}",
        "MiB": str(record.peak_memory // 2**20),
        "From": record.window_start or "",
        "Drift": record.drift_summary,
        "Destination": record.destination,
        "Flags": " ".join(record.flags.to_arguments()),
    }


def _print_run_details(record: RunRecord) -> None:
    print_line()
    for output in record.outputs:
        print_line(f"{output.rows:>10,}  {output.location}")
    print_line()
    for timestamp, message in load_log(record):
        print_line(f"{timestamp}  {message}")
    print_line()
    print_line(load_rule_text(record))


@click.command("explain")
@rule_argument
@click.argument("key")
@add_run_options("subclasses", "directory")
def print_explanation(rule_file: Path, key: str, **option_values: Any) -> None:
    """Show which run wrote or rejected a case, or which condition excludes it."""
    for line in explain_case(load_rule_file(rule_file), key, RunOptions(**option_values)):
        print_line(line)


@click.command("purge")
@rule_argument
@click.argument("run_id")
@click.option("--yes", is_flag=True, help="Do not prompt for confirmation.")
def purge_outputs(rule_file: Path, run_id: str, yes: bool) -> None:
    """Delete one run's rows or files. The next delta extracts those cases again."""
    rule = load_rule_file(rule_file, validate=False)
    print_line(describe_purge(rule, get_run_by_id(rule, run_id)), err=True)
    if not yes and not _confirm_purge():
        raise UsageError("Nothing was purged.", "Answer y, or pass --yes.")
    print_line(purge_run(rule, run_id))


def _confirm_purge() -> bool:
    try:
        return click.confirm("Purge this run?", err=True)
    except click.Abort:
        if is_terminal(sys.stdin):
            raise
        return False  # A script's standard input has ended, which is not a cancellation.


@click.command("verify")
@click.argument("manifest")
def verify_outputs(manifest: str) -> int:
    """Check a run's file sizes, SHA-256 checksums and table row counts against its MANIFEST."""
    results = verify_published_run(manifest)
    for result in results:
        print_line(f"{result.name}: {result.problem or 'intact'}")
    failures = [result for result in results if result.problem]
    if failures:
        print_line(f"{len(failures)} of {len(results)} outputs do not match the manifest.")
        return 1
    print_line("The output matches its manifest.")
    return 0


@click.command("watermark")
@rule_argument
@click.option(
    "--rewind", metavar="DATE", help="Make the next delta extract the cases updated since DATE."
)
@click.option(
    "--set", "start", metavar="DATE", help="Start a new feed with the cases updated since DATE."
)
@click.option("--reset", is_flag=True, help="Make the next delta extract every case.")
@add_run_options("subclasses", "directory")
def manage_watermark(
    rule_file: Path, rewind: str | None, start: str | None, reset: bool, **option_values: Any
) -> None:
    """Show, set or rewind the watermark of a delta rule."""
    rule = load_rule_file(rule_file)
    options = RunOptions(**option_values)
    if not rule.filter_criteria.use_last_updated_time_as_start:
        raise UsageError(
            f"{rule.name} is not a delta rule.", "Set use_last_updated_time_as_start = true."
        )
    if start is not None:
        if reset or rewind is not None:
            raise UsageError("--set excludes --rewind and --reset.", "Pass only one of them.")
        print_line(set_watermark(rule, options, start))
    elif reset or rewind is not None:
        print_line(rewind_watermark(rule, options, None if reset else rewind))
    status = get_delta_status(rule, options)
    print_line(str(status))
    if status.backfill_reason:
        print_line(
            f"{status.backfill_reason}."
            " To back-fill the cases that have not changed: bix run --reconcile"
        )


COMMANDS = (print_history, print_explanation, purge_outputs, verify_outputs, manage_watermark)
