"""Composes alerts about runs, and sends them through Apprise.

An alert leaves the host, so it contains only counts, names from the rule and property names. Error
messages are left out, because they can quote a case's key or values.
"""

import logging
import os
import socket
from contextlib import suppress
from typing import Literal, NamedTuple

lazy import apprise

from bix_studio.errors import BixError, UsageError
from bix_studio.formatting import format_count
from bix_studio.messages import Message, Reference, name_setting
from bix_studio.rules.model import AlertEvent, Notifications, Rule
from bix_studio.rules.property_path import parse_path
from bix_studio.rules.secret_variables import format_variable
from bix_studio.state import runs
from bix_studio.state.alert_urls import load_alert_url
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord

MAX_LISTED_PATHS = 10

_logger = logging.getLogger(__name__)


class Alert(NamedTuple):
    """One message. `severity` is an Apprise notification type."""

    title: str
    body: str
    severity: Literal["info", "success", "warning", "failure"]


def get_alert_events(record: RunRecord) -> set[AlertEvent]:
    """Return the events that occurred in a run. A cancelled run has none."""
    events: set[AlertEvent] = set()
    if record.status == "failed":
        events.add("failure")
    elif record.status in SUCCESS_STATUSES:
        events.add("success")
        if record.rejected:
            events.add("rejects")
    if events and (record.schema_changes or record.volume_warning):
        events.add("schema_change")
    return events


def build_run_alert(record: RunRecord, footer: str = "") -> Alert:
    """Return the alert that describes every event of a finished run."""
    events = get_alert_events(record)
    subject = _format_subject(record.rule, record.flags.profile)
    run = f"Run {record.run_id} on {socket.gethostname()}"
    if "failure" in events:
        lines = [f"{run} failed after {format_count(record.read, 'case')}."]
    else:
        lines = [f"{run}: {record.written:,} written, {record.rejected:,} rejected."]
    lines += _describe_schema_changes(record)
    lines += filter(None, [record.volume_warning, footer])
    lines.append("The details are in the run's history.")
    body = "\n".join(lines)
    if "failure" in events:
        return Alert(f"{subject} failed", body, "failure")
    if record.schema_changes:
        return Alert(f"{subject}: the source's schema changed", body, "warning")
    if record.volume_warning:
        return Alert(f"{subject}: unusual volume", body, "warning")
    if "rejects" in events:
        return Alert(f"{subject} succeeded with rejects", body, "warning")
    return Alert(f"{subject} succeeded", body, "success")


def build_startup_alert(rule_name: str, profile_name: str | None, footer: str = "") -> Alert:
    """Return the alert for a run that could not start."""
    check = Reference("bix check", "Test Connectivity")
    body = Message(t"The run on {socket.gethostname()} could not start. {check} shows most causes.")
    title = f"{_format_subject(rule_name, profile_name)} failed"
    return Alert(title, f"{body}\n{footer}".strip(), "failure")


def send_run_alert(rule: Rule, record: RunRecord, footer: str = "") -> None:
    """Send one alert if the rule subscribes to an event of the run. Never raises."""
    if get_alert_events(record).isdisjoint(rule.notifications.events):
        return
    if message := try_send_alert(rule.notifications, build_run_alert(record, footer)):
        with suppress(BixError):
            runs.append_log(record, message)


def try_send_alert(settings: Notifications, alert: Alert) -> str | None:
    """Send `alert` if `settings` name a URL, and return a message for the log. Never raises."""
    if not settings.url_env and not settings.keyring_entry:
        return None
    try:
        send_alert(resolve_alert_url(settings), alert)
    except Exception as error:
        # The text of an Apprise plugin's exception could contain the URL.
        reason = str(error) if isinstance(error, BixError) else f"{type(error).__name__}."
        _logger.warning("The alert was not sent: %s", reason)
        return f"The alert was not sent: {reason}"
    return "An alert was sent."


def send_test_alert(url: str, rule_name: str) -> None:
    """Send a test message to `url`. Raise BixError if that fails."""
    body = f"Alerts for {rule_name} from {socket.gethostname()} will arrive here."
    send_alert(url, Alert("BIX Studio test alert", body, "info"))


def send_alert(url: str, alert: Alert) -> None:
    """Send `alert` to the Apprise `url`. Raise BixError if that fails."""
    is_sent = create_notifier(url).notify(
        title=alert.title, body=alert.body, notify_type=alert.severity, body_format="text"
    )
    if not is_sent:
        raise BixError(
            "The notification service refused the alert or could not be reached.",
            "Check the alert URL and the network.",
        )


def create_notifier(url: str) -> apprise.Apprise:
    """Return a client for `url`, without connecting. Raise BixError if it is unusable."""
    try:
        notifier = apprise.Apprise()
    except ImportError:
        raise BixError(
            "Support for alerts is not installed.",
            'Install it with: pip install "bix-studio[notifications]"',
        ) from None
    if not notifier.add(url):
        raise UsageError(
            "The alert URL is not a valid Apprise URL.",
            "Write it like mailtos://user:password@example.com or json://host/path.",
        )
    return notifier


def resolve_alert_url(settings: Notifications) -> str:
    """Return the URL from the environment or the keyring. Raise UsageError if it is not there."""
    if settings.url_env:
        if url := os.environ.get(settings.url_env, "").strip():
            return url
        raise UsageError(
            f"The {format_variable(settings.url_env, 'url_env')} is not set.",
            "Set it to the Apprise URL for alerts.",
        )
    if settings.keyring_entry and (secret := load_alert_url(settings.keyring_entry)):
        return secret
    raise UsageError(
        "No alert URL is stored for this rule.",
        Message(
            t"Enter one under Run > Alerts…, or set"
            t" {name_setting('notifications.url_env', with_section=True)}."
        ),
    )


def _format_subject(rule_name: str, profile_name: str | None) -> str:
    return f"{rule_name} ({profile_name})" if profile_name else rule_name


def _describe_schema_changes(record: RunRecord) -> list[str]:
    changes = record.schema_changes
    lines = []
    for label, paths in (("new", changes.added), ("missing", changes.missing)):
        if paths:
            count = format_count(len(paths), f"{label} property", f"{label} properties")
            names = ", ".join(list(filter(_is_row_member, paths))[:MAX_LISTED_PATHS])
            lines.append(f"{count}: {names}" if names else f"{count}.")
    return lines


def _is_row_member(path_text: str) -> bool:
    """An embedded page may be keyed by data, such as names, so its members are only counted."""
    return all(segment.mode for segment in parse_path(path_text)[:-1])
