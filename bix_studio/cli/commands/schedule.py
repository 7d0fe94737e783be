"""Commands for unattended runs: schedule, queue and settings."""

import json
import logging
import os
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, override

import click

from bix_studio.cli.commands.run import cancel_on_signal
from bix_studio.cli.common import (
    add_run_options,
    escape_control_characters,
    get_profile_name,
    load_rule_file,
    print_line,
    print_table,
    rule_argument,
)
from bix_studio.errors import BixError
from bix_studio.rules.run_options import MIN_MEMORY_LIMIT_MIB, OPTION_SPECS, RunOptions
from bix_studio.rules.schedule import RECURRENCE_PRESETS, Schedule, build_cron_expression
lazy from bix_studio.engine.execution.admission import list_queue_entries
lazy from bix_studio.engine.scheduler import run_scheduler_loop, save_schedule
lazy from bix_studio.engine.system_task import get_system_task
lazy from bix_studio.state.queue import ResourceLimits, load_limits, save_limits
lazy from bix_studio.state.schedules import (
    ScheduleRecord,
    get_schedule_record,
    list_schedule_records,
    remove_schedule,
    upsert_schedule,
)

LISTED_RUN_TIME_COUNT = 5
LOG_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


@click.group("schedule")
def schedule_group() -> None:
    """Manage schedules.

    Schedules run while the desktop application or `bix schedule serve` is running.
    """


@schedule_group.command("add")
@click.argument("name")
@rule_argument
@click.option(
    "--repeat",
    type=click.Choice(list(RECURRENCE_PRESETS)),
    default="daily",
    show_default=True,
    help="The recurrence.",
)
@click.option(
    "--at",
    "time_of_day",
    default="02:00",
    show_default=True,
    metavar="HH:MM",
    help="The time of day.",
)
@click.option(
    "--cron",
    metavar="FIELDS",
    help='A cron expression such as "0 2 * * 1-5", instead of --repeat and --at.',
)
@click.option("--zone", help="The time zone, such as Europe/Paris. Default: the rule's.")
@add_run_options(*(name for name in OPTION_SPECS if name not in ("run_id", "skip_existing")))
def add_schedule(
    name: str,
    rule_file: Path,
    repeat: str,
    time_of_day: str,
    cron: str | None,
    zone: str | None,
    **option_values: Any,
) -> None:
    """Save a schedule for a rule, replacing any with the same NAME."""
    time_zone = zone or load_rule_file(rule_file).filter_time_zone
    schedule = Schedule(
        name=name,
        rule_file=str(rule_file),
        cron=cron or build_cron_expression(repeat, time_of_day),
        time_zone=time_zone,
        flags=RunOptions(profile=get_profile_name(), **option_values),
    )
    save_schedule(schedule)
    print_line(f"Saved {name}. Its next runs, in {time_zone}:")
    for run_time in schedule.get_next_times(datetime.now(UTC), LISTED_RUN_TIME_COUNT):
        print_line(f"  {run_time:%a %Y-%m-%d %H:%M %z}")


@schedule_group.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line for each schedule.")
def list_schedules(as_json: bool) -> None:
    """List the schedules with their next run time and last result."""
    if as_json:
        for record in list_schedule_records():
            click.echo(_format_schedule_json(record))
        return
    rows = [
        (
            record.schedule.name,
            f"{record.schedule.description} {record.schedule.time_zone}",
            "paused" if record.schedule.paused else record.due_time,
            " ".join([record.schedule.rule_file, *record.schedule.flags.to_arguments()]),
            record.last_message or "",
        )
        for record in list_schedule_records()
    ]
    print_table(("Name", "When", "Next", "Runs", "Last"), rows, "There is no schedule.")


def _format_schedule_json(record: ScheduleRecord) -> str:
    schedule = record.schedule
    fields = {
        "name": schedule.name,
        "rule_file": schedule.rule_file,
        "profile": schedule.flags.profile,
        "cron": schedule.cron,
        "time_zone": schedule.time_zone,
        "flags": list(schedule.flags.to_arguments()),
        "paused": schedule.paused,
        "next_run": None if schedule.paused else record.due_time,
        "retry": record.retry_number,
        "last_status": record.last_status,
        "last_message": record.last_message,
    }
    return json.dumps(fields)


@schedule_group.command("pause")
@click.argument("name")
@click.option("--undo", is_flag=True, help="Resume the schedule from its next run time.")
def pause_schedule(name: str, undo: bool) -> None:
    """Pause a schedule."""
    record = get_schedule_record(name)
    schedule = replace(record.schedule, paused=not undo)
    if undo:
        save_schedule(schedule)  # Computes a new due time, so that missed runs are skipped.
        print_line(f"{schedule.name} will run again.")
    else:
        upsert_schedule(schedule, record.due_time)
        print_line(f"{schedule.name} is paused.")


@schedule_group.command("remove")
@click.argument("name")
def delete_schedule(name: str) -> None:
    """Delete a schedule. Its runs remain in the history."""
    remove_schedule(name)
    print_line(f"Removed {name}.")


@schedule_group.command("serve")
@click.option("--once", is_flag=True, help="Run the schedules that are due now, then exit.")
@click.option("--state-directory", metavar="DIR", help="Use DIR in place of BIX_STUDIO_HOME.")
def serve_schedules(once: bool, state_directory: str | None) -> None:
    """Run each schedule when it is due, until interrupted. The log goes to standard output."""
    if state_directory:
        os.environ["BIX_STUDIO_HOME"] = state_directory
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_LogFormatter("%(asctime)s %(levelname)s %(message)s", LOG_TIME_FORMAT))
    logger = logging.getLogger("bix_studio")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with cancel_on_signal() as stop_event:
            failed_names = run_scheduler_loop(stop_event, once=once)
    finally:
        logger.removeHandler(handler)
    if once and failed_names:
        raise BixError(f"The run of {', '.join(failed_names)} failed.", "See bix history.")


class _LogFormatter(logging.Formatter):
    """Keeps each entry on one line, although an error message may quote data."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


@schedule_group.command("install")
def install_system_task() -> None:
    """Have the operating system run the schedules while the desktop application is closed."""
    task = get_system_task()
    task.install()
    print_line(f"Installed the {task.label}.")


@schedule_group.command("uninstall")
def remove_system_task() -> None:
    """Remove the operating system's task. The schedules remain."""
    task = get_system_task()
    if not task.is_installed():
        print_line(f"The {task.label} is not installed.")
        return
    task.remove()
    print_line(f"Removed the {task.label}.")


@click.command("queue")
def print_queue() -> None:
    """List the running and waiting runs on this host."""
    rows = [
        (
            entry.run_id,
            "running" if entry.running else "waiting",
            str(entry.workers),
            str(entry.memory),
            str(entry.connections),
            entry.source,
        )
        for entry in list_queue_entries()
    ]
    header = ("Run", "State", "Workers", "MiB", "Connections", "Source")
    print_table(header, rows, "Nothing is running.")


@click.command("settings")
@click.option(
    "--memory-limit",
    type=click.IntRange(MIN_MEMORY_LIMIT_MIB),
    metavar="MIB",
    help="The maximum memory of all runs together.",
)
@click.option(
    "--connections",
    type=click.IntRange(1),
    metavar="N",
    help="The maximum number of connections to each source.",
)
def manage_settings(memory_limit: int | None, connections: int | None) -> None:
    """Show or set the resource limits of the run queue."""
    limits = load_limits()
    if memory_limit or connections:
        limits = ResourceLimits(memory_limit or limits.memory, connections or limits.connections)
        save_limits(limits)
    print_line(f"Memory limit: {limits.memory:,} MiB")
    print_line(f"Connections to each source: {limits.connections}")


COMMANDS = (schedule_group, print_queue, manage_settings)
