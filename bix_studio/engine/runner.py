"""Runs a rule for the command line, the GUI, the scheduler and the Python API, and sends alerts."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bix_studio.engine.alerts import build_startup_alert, send_run_alert, try_send_alert
from bix_studio.engine.endpoints import compute_state_key
from bix_studio.engine.run.recovery import lock_rule, recover_interrupted_runs
from bix_studio.engine.run.resources import load_executed_rule
from bix_studio.errors import AlreadyRunningError, BixError, UsageError
from bix_studio.messages import Message, name_option
from bix_studio.rules.model import Notifications, Rule
from bix_studio.rules.profiles import load_profile
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord


class RunOutcome(NamedTuple):
    """A run's record, and whether it is that of an earlier run that `--skip-existing` found."""

    record: RunRecord
    is_skipped: bool = False

    @property
    def exit_code(self) -> int:
        """The process exit code."""
        return 0 if self.is_skipped else self.record.exit_code


def run_with_alerts(
    rule: Rule, options: RunOptions, start_run: Callable[[], RunRecord]
) -> RunOutcome:
    """Call `start_run` unless `options.skip_existing` applies, and send the run's alert."""
    if options.skip_existing and (record := _find_delivered_run(rule, options)):
        return RunOutcome(record, is_skipped=True)
    record = start_run()
    send_run_alert(rule, record)
    return RunOutcome(record)


def send_startup_alert(
    rule: Rule | Path,
    options: RunOptions,
    error: Exception,
    footer: str = "",
    saved_notifications: Notifications | None = None,
) -> None:
    """Send the alert for a run that `error` kept from starting. Never raises.

    `rule` is the rule's file if it could not be loaded or failed validation.
    """
    if isinstance(error, AlreadyRunningError):
        return
    with suppress(BixError):
        if isinstance(rule, Path):
            rule = _load_alert_rule(rule, options.profile, saved_notifications)
        if "failure" in rule.notifications.events:
            alert = build_startup_alert(rule.name, options.profile, footer)
            try_send_alert(rule.notifications, alert)


def _load_alert_rule(
    file: Path, profile_name: str | None, saved_notifications: Notifications | None
) -> Rule:
    """Return the rule in `file` or, if that cannot be read, one with its last known alerts."""
    with suppress(BixError):
        return load_profile(file, profile_name)
    for record in runs.query_runs(
        "record ->> 'rule_file' = ? AND record ->> '$.flags.profile' IS ?",
        [str(file.resolve()), profile_name],
        limit=1,
    ):
        rule = load_executed_rule(record)
        if rule.notifications.url_env or rule.notifications.keyring_entry:
            return rule
    return Rule(name=file.name, notifications=saved_notifications or Notifications())


def _find_delivered_run(rule: Rule, options: RunOptions) -> RunRecord | None:
    """Return the successful run with the -k identifier and the same source and destination."""
    if not options.run_id:
        raise UsageError(
            Message(t"{name_option('--skip-existing')} requires a run identifier."),
            Message(t"Pass one with {name_option('-k')}."),
        )
    with lock_rule(rule):
        recover_interrupted_runs(rule, keep_checkpoints=True)  # Completes a publication.
    state_key = compute_state_key(rule, options)
    for record in runs.list_runs_by_id(rule.identity, options.run_id):
        if record.status in SUCCESS_STATUSES and record.scope == state_key:
            return record
    return None
