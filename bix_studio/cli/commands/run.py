"""Commands that extract: run, resume and retry."""

import glob
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy import msgspec

from bix_studio.cli.common import (
    EXIT_CANCELLED,
    PATH_TYPE,
    add_run_options,
    get_profile_name,
    is_terminal,
    json_option,
    load_rule_file,
    print_line,
    profile_option,
    rule_argument,
)
from bix_studio.cli.progress import open_progress_bar
from bix_studio.errors import BixError, FullLoadRequiredError, to_user_error
from bix_studio.formatting import format_count
from bix_studio.messages import to_plain_text
from bix_studio.process_setup import CANCEL_SIGNALS
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import RunOptions
lazy from bix_studio.engine.endpoints import compute_state_key, resolve_destination
lazy from bix_studio.engine.execution.progress import Progress
lazy from bix_studio.engine.run.ownership import FeedMovedError
lazy from bix_studio.engine.run.supervisor import RunAction, run_rule
lazy from bix_studio.engine.run_result import RunResult
lazy from bix_studio.engine.runner import run_with_alerts, send_startup_alert
lazy from bix_studio.state.database import open_transaction
lazy from bix_studio.state.rejects import count_open_rejects
lazy from bix_studio.state.runs import RunRecord

_EXIT_CODES_BY_SEVERITY = (0, 3, 4, 2, 1, EXIT_CANCELLED)


@click.command("run")
@click.argument("rule_files", metavar="RULE...", nargs=-1, required=True, type=PATH_TYPE)
@profile_option
@add_run_options()
@json_option
def run_rules(rule_files: tuple[Path, ...], as_json: bool, **option_values: Any) -> int:
    """Run one or more rules in sequence.

    A DATE is in BIX's format (20250305T141500.000 GMT), in ISO 8601, or a relative date such as
    Yesterday. A DATE without a time zone uses the rule's. All bounds are inclusive.
    """
    options = RunOptions(**option_values)
    exit_codes = []
    for rule_file in _expand_wildcards(rule_files):
        exit_code = _run_and_report(rule_file, options, "run", as_json=as_json)
        exit_codes.append(exit_code)
        if exit_code == EXIT_CANCELLED or (exit_code != 0 and options.fail_fast):
            break
    return max(exit_codes, key=_EXIT_CODES_BY_SEVERITY.index)


@click.command("resume")
@rule_argument
@add_run_options("workers", "memory_limit")
@json_option
def resume_run(rule_file: Path, as_json: bool, **option_values: Any) -> int:
    """Continue the rule's interrupted run from its last completed chunk."""
    return _run_and_report(rule_file, RunOptions(**option_values), "resume", as_json=as_json)


@click.command("retry")
@rule_argument
@add_run_options("run_id", "fail_fast", "workers", "memory_limit")
@json_option
def retry_rejects(rule_file: Path, as_json: bool, **option_values: Any) -> int:
    """Extract the rule's rejected cases again."""
    return _run_and_report(rule_file, RunOptions(**option_values), "retry", as_json=as_json)


def _expand_wildcards(paths: tuple[Path, ...]) -> Iterator[Path]:
    """Expand patterns such as *.bix.toml, which Windows shells pass on unchanged."""
    for path in paths:
        matches = [] if path.exists() else sorted(glob.glob(str(path)))
        yield from map(Path, matches) if matches else [path]


def format_json_line(record: RunRecord) -> str:
    """Return the line that `--json` prints for a run."""
    return RunResult.from_record(record).to_json()


def _format_startup_failure(
    rule_file: Path, rule: Rule | None, options: RunOptions, error: BixError
) -> str:
    """Return the JSON line of a run that did not start. It has the same keys as any other."""
    record = RunRecord(
        rule=rule.name if rule else rule_file.name,
        identity=rule.identity if rule else "",
        rule_file=str(rule_file),
        scope="",
        flags=options,
        status="failed",
        error=to_plain_text(str(error)),
    )
    result = replace(RunResult.from_record(record), run_id=None, kind=None, time=None)
    if rule:
        with suppress(BixError, OSError, ValueError):  # The error may be about these settings.
            result = replace(result, destination=resolve_destination(rule, options))
            record = msgspec.structs.replace(record, scope=compute_state_key(rule, options))
            with open_transaction() as connection:
                result = replace(result, open_rejects=count_open_rejects(connection, record))
    return result.to_json()


@contextmanager
def cancel_on_signal() -> Iterator[threading.Event]:
    """Yield an event that CANCEL_SIGNALS set, and restore their handlers on exit."""
    cancel_event = threading.Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: cancel_event.set())
        for signal_number in CANCEL_SIGNALS
    }
    try:
        yield cancel_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _run_and_report(
    rule_file: Path, options: RunOptions, action: RunAction, *, as_json: bool
) -> int:
    """Run one rule, print its result or error, and return the exit code."""
    options = replace(options, profile=get_profile_name())
    rule = None
    try:
        rule = load_rule_file(rule_file)
        start_run = partial(_run_with_full_load_prompt, rule, options, action)
        outcome = run_with_alerts(rule, options, start_run)
    except (BixError, OSError) as error:
        user_error = to_user_error(error)
        print_line(f"Error in {rule_file}: {user_error}", err=True)
        if as_json:
            click.echo(_format_startup_failure(rule_file, rule, options, user_error))
        if action == "run":
            send_startup_alert(rule or rule_file, options, user_error)
        return user_error.exit_code
    record = outcome.record
    if outcome.is_skipped:
        print_line(f"{record.run_id} was delivered at {record.time}; it is skipped.", err=True)
    if record.error:
        print_line(f"Error in {rule_file}: {record.error}", err=True)
    if record.resumable:
        print_line(
            f"To continue this run: bix resume {_format_rule_arguments(rule_file, record)}",
            err=True,
        )
    if as_json:
        click.echo(format_json_line(record))
    else:
        _print_summary(record, rule_file)
    return outcome.exit_code


def _format_rule_arguments(rule_file: Path, record: RunRecord) -> str:
    profile_name = record.flags.profile
    return f"{rule_file} --profile {profile_name}" if profile_name else str(rule_file)


def _run_with_full_load_prompt(rule: Rule, options: RunOptions, action: RunAction) -> RunRecord:
    try:
        return _run_with_progress(rule, options, action)
    except FullLoadRequiredError as error:
        is_interactive = is_terminal(sys.stdin)
        if not is_interactive or not click.confirm(f"{error.message}\nRun a full load?", err=True):
            raise
        return _run_with_progress(rule, replace(options, full_load=True), action)
    except FeedMovedError as error:
        is_interactive = is_terminal(sys.stdin)
        question = f"{error.message}\nContinue those deltas instead?"
        if not is_interactive or not click.confirm(question, err=True):
            raise
        return _run_with_progress(rule, replace(options, take_over=True), action)


def _run_with_progress(rule: Rule, options: RunOptions, action: RunAction) -> RunRecord:
    printed_message_count = 0

    def show_progress(progress: Progress) -> None:
        nonlocal printed_message_count
        for message in progress.log_messages[printed_message_count:]:
            print_line(message, err=True)
        printed_message_count = len(progress.log_messages)
        update_bar(progress.stage_label, progress.fraction_done, _format_progress(progress))

    with cancel_on_signal() as cancel_event, open_progress_bar() as update_bar:
        return run_rule(
            rule,
            options,
            action,
            cancel_event=cancel_event,
            on_progress=show_progress,
        )


def _format_progress(progress: Progress) -> str:
    details = [
        f"{progress.read_count:,} cases",
        f"{progress.cases_per_second:,.0f}/s",
        f"{progress.memory_bytes // 2**20} MiB",
    ]
    if progress.remaining_seconds is not None:
        details.append(f"{progress.remaining_seconds:.0f} s left")
    return ", ".join(details)


def _print_summary(record: RunRecord, rule_file: Path) -> None:
    if record.status in ("failed", "cancelled"):
        outcome = "failed" if record.error else "was cancelled"
        print_line(f"{record.run_id} {outcome} after {format_count(record.read, 'case')}.")
        return
    counts = [f"{format_count(record.written, 'case')} written"]
    if record.removed:
        counts.append(f"{record.removed:,} removed")
    if record.unchanged:
        counts.append(f"{record.unchanged:,} unchanged")
    if record.rejected:
        counts.append(f"{record.rejected:,} rejected")
    print_line(
        f"{record.run_id} {record.status}: {', '.join(counts)} in {record.seconds:.1f} s,"
        f" peak {record.peak_memory // 2**20} MiB."
    )
    for output in record.outputs:
        line = f"  {output.rows:>10,}  {output.location}"
        if output.table not in output.location:
            line += f"  ({output.table})"
        print_line(line)
    locations = {"schema": record.schema, "rejects": record.rejects, "manifest": record.manifest}
    for label, location in locations.items():
        if location:
            print_line(f"  {label:>10}  {location}")
    if record.open_reject_count:
        print_line(f"Open rejects: {record.open_reject_count:,}.")
        arguments = _format_rule_arguments(rule_file, record)
        print_line(f"After fixing the rejected cases or the rule: bix retry {arguments}")


COMMANDS = (run_rules, resume_run, retry_rejects)
