"""Validation of the `[notifications]` and `[profiles]` sections."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from bix_studio.errors import RuleError, ValidationIssue
from bix_studio.messages import Message, name_setting
from bix_studio.rules.model import Notifications, Rule
from bix_studio.rules.profiles import apply_profile


def validate_notifications(settings: Notifications) -> Iterator[ValidationIssue]:
    """Yield the issues of the alert settings. Messages omit values, which may be secret."""
    if settings.url_env and not re.fullmatch(r"\w+", settings.url_env):
        yield ValidationIssue(
            "notifications.url_env",
            Message(
                t"{name_setting('notifications.url_env')} must be the name of an environment"
                t" variable, not the secret URL."
            ),
            Message(t'Write it like {name_setting("notifications.url_env")} = "ALERT_URL".'),
        )
    if settings.url_env and settings.keyring_entry:
        yield ValidationIssue(
            "notifications.url_env",
            "The alert URL has two sources.",
            Message(
                t"Set either {name_setting('notifications.url_env')} or"
                t" {name_setting('notifications.keyring_entry')}."
            ),
        )


def validate_profiles(
    rule: Rule,
    base_issues: list[ValidationIssue],
    validate_rule: Callable[[Rule], list[ValidationIssue]],
) -> Iterator[ValidationIssue]:
    """Yield the issues that `rule` has under each profile, other than its `base_issues`."""
    for name in rule.profiles:
        if not re.fullmatch(r"[\w-]+", name):
            message = f"{name!r} is not a valid profile name."
            yield ValidationIssue("profiles", message, "Use only letters, digits, _ and -.")
            continue
        try:
            issues = validate_rule(apply_profile(rule, name))
        except RuleError as error:
            yield from error.issues
            continue
        for issue in issues:
            if issue not in base_issues:
                yield replace(issue, field=f"profiles.{name}.{issue.field}")
