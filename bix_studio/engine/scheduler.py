"""Runs schedules when they are due. Any number of processes can poll; each run happens once."""

import logging
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from bix_studio.engine.alerts import send_run_alert
from bix_studio.engine.endpoints import resolve_output_directory
from bix_studio.engine.run.isolation import run_rule_in_subprocess
from bix_studio.engine.run.supervisor import validate_run_options
from bix_studio.engine.runner import send_startup_alert
from bix_studio.errors import AlreadyRunningError, UsageError, to_user_error
from bix_studio.messages import Message, name_option
from bix_studio.outputs.model import hash_rule_identity
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import build_date_option_filters
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.profiles import load_profile
from bix_studio.rules.schedule import Schedule
from bix_studio.rules.secret_variables import (
    VARIABLE_NAME_HINT,
    describe_suspect_setting,
    find_suspect_settings,
)
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.state import schedules
from bix_studio.state.database import get_state_directory
from bix_studio.state.runs import RunStatus
from bix_studio.state.schedules import ScheduleRecord

POLL_INTERVAL_SECONDS = 5
# On Windows, Ctrl-C does not interrupt a blocking wait, so waits are split into short ones.
MAX_WAIT_SECONDS = 0.2
STARTUP_FAILURE_PREFIX = "The run could not start:"
RETRY_DELAYS_MINUTES = (5, 15, 45)

_logger = logging.getLogger(__name__)


def save_schedule(schedule: Schedule) -> None:
    """Validate `schedule` and its rule, and save it with absolute paths."""
    options = schedule.flags
    if not schedule.name.strip():
        raise UsageError("The schedule name is empty.", "Enter a name.")
    if options.run_id or options.skip_existing:
        raise UsageError(
            "A schedule cannot set the run identifier, since each run needs a unique one.",
            Message(t"Omit {name_option('-k')} and {name_option('--skip-existing')}."),
        )
    rule = load_profile(Path(schedule.rule_file).resolve(), options.profile, validate_rule)
    validate_run_options(rule, options)
    build_date_option_filters(rule, options, FilterContext())  # Raises for an invalid date.
    if options.directory:
        options = replace(options, directory=resolve_output_directory(rule, options))
    if setting_name := next(iter(find_suspect_settings(rule)), None):
        raise UsageError(describe_suspect_setting(setting_name), VARIABLE_NAME_HINT)
    schedule = replace(
        schedule, rule_file=str(rule.file), flags=options, notifications=rule.notifications
    )
    schedules.upsert_schedule(schedule, _compute_due_time(schedule))


def list_due_schedules() -> list[ScheduleRecord]:
    """Return the schedules that are due and not paused."""
    now = format_timestamp(datetime.now(UTC))
    return [
        record
        for record in schedules.list_schedule_records()
        if not record.schedule.paused and record.due_time <= now
    ]


def run_schedule_if_due(name: str, cancel_event: threading.Event) -> str | None:
    """Run a schedule and return a result message, or None if it is not due or is already running.

    A schedule stays due until its run ends, so a missed, killed or cancelled run is repeated.
    """
    lock_name = f"schedule-{hash_rule_identity(name.casefold())}.lock"
    try:
        with FileLock(get_state_directory("locks") / lock_name, timeout=0):
            for record in list_due_schedules():
                if record.schedule.name == name:
                    return _run_schedule(record, cancel_event)
    except Timeout, AlreadyRunningError:
        return None
    return None


def run_scheduler_loop(stop_event: threading.Event, *, once: bool = False) -> list[str]:
    """Run due schedules until `stop_event` is set, or with `once`, only those due now.

    Each schedule gets a thread, and the run queue limits how many run concurrently. Return the
    names of the schedules started here whose last run failed.
    """
    threads: dict[str, threading.Thread] = {}
    run_schedule = partial(run_schedule_if_due, cancel_event=stop_event)
    while not stop_event.is_set():
        for record in list_due_schedules():
            name = record.schedule.name
            if name not in threads or not threads[name].is_alive():
                threads[name] = threading.Thread(target=run_schedule, args=[name])
                threads[name].start()
        if once:
            break
        for _ in range(round(POLL_INTERVAL_SECONDS / MAX_WAIT_SECONDS)):
            stop_event.wait(MAX_WAIT_SECONDS)
    for thread in threads.values():
        while thread.is_alive():
            thread.join(MAX_WAIT_SECONDS)
    return [
        record.schedule.name
        for record in schedules.list_schedule_records()
        if record.schedule.name in threads and record.last_status == "failed"
    ]


def _compute_due_time(schedule: Schedule) -> str:
    return format_timestamp(schedule.get_next_times(datetime.now(UTC), 1)[0])


def _run_schedule(record: ScheduleRecord, cancel_event: threading.Event) -> str:
    schedule = record.schedule
    rule_file = Path(schedule.rule_file)
    run = None
    try:
        rule = load_profile(rule_file, schedule.flags.profile, validate_rule)
        run = run_rule_in_subprocess(
            rule, replace(schedule.flags, schedule=schedule.name), cancel_event=cancel_event
        )
    except AlreadyRunningError:
        raise
    except Exception as error:
        startup_error = to_user_error(error)
        message = f"{STARTUP_FAILURE_PREFIX} {startup_error}"
    else:
        detail = run.error or f"{run.written:,} written, {run.rejected:,} rejected."
        message = f"{run.run_id} {run.status}: {detail}"
    status = run.status if run else "failed"
    due_time, retry_number = _plan_next_run(record, status)
    footer = f"It will be retried at {due_time}." if status == "failed" and retry_number else ""
    message = f"{message} {footer}".strip()
    schedules.record_schedule_result(record, due_time, status, message, retry_number)
    if status == "failed":
        _logger.error("%s: %s", schedule.name, message)
    else:
        _logger.info("%s: %s", schedule.name, message)
    if status == "failed" and record.retry_number:  # The first failure has sent an alert.
        return message
    if run:
        send_run_alert(rule, run, footer)
    else:
        send_startup_alert(rule_file, schedule.flags, startup_error, footer, schedule.notifications)
    return message


def _plan_next_run(record: ScheduleRecord, status: RunStatus) -> tuple[str, int]:
    """Return the schedule's next due time, and which retry that is; 0 for a regular run."""
    if status == "cancelled":
        return record.due_time, record.retry_number
    regular_time = _compute_due_time(record.schedule)
    if status == "failed" and record.retry_number < len(RETRY_DELAYS_MINUTES):
        delay = timedelta(minutes=RETRY_DELAYS_MINUTES[record.retry_number])
        retry_time = format_timestamp((datetime.now(UTC) + delay).replace(microsecond=0))
        if retry_time < regular_time:
            return retry_time, record.retry_number + 1
    return regular_time, 0
