"""Profiles: named overrides of a rule's settings, such as test and production."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from bix_studio.errors import RuleError, UsageError
from bix_studio.formatting import suggest_names
from bix_studio.rules.model import Rule
from bix_studio.rules.serializer import to_toml_data
lazy from bix_studio.rules.loader import RuleValidator, build_rule, load_rule

# Overriding one setting of a group unsets the others, since they exclude each other.
_EXCLUSIVE_KEY_GROUPS = (
    {"url", "connection", "path", "api"},
    {"table", "query"},
    {"url_env", "keyring_entry"},
)
_LOGIN_KEYS = {"user", "password_env"}


def load_profile(
    file: Path, profile_name: str | None, validator: RuleValidator | None = None
) -> Rule:
    """Load a rule file and apply a profile. `validator` sees the rule with its overrides."""
    if profile_name is None:
        return load_rule(file, validator)
    rule = apply_profile(load_rule(file), profile_name)
    if validator and (issues := validator(rule)):
        raise RuleError(issues)
    return rule


def apply_profile(rule: Rule, profile_name: str | None) -> Rule:
    """Return `rule` with the overrides of a profile; with None, `rule` itself.

    The result has its own `id`, and so its own history and delta state. It is for running and must
    not be saved. Raises UsageError for an unknown profile, and RuleError for an invalid override.
    """
    if profile_name is None:
        return rule
    if profile_name not in rule.profiles:
        hint = f"Add a [profiles.{profile_name}] section."
        if rule.profiles:
            hint = suggest_names(profile_name, rule.profiles) or f"Use {', '.join(rule.profiles)}."
        raise UsageError(f"{rule.name} has no profile {profile_name!r}.", hint)
    sections: dict[str, Any] = {
        section: _merge_settings(to_toml_data(getattr(rule, section)), overrides)
        for section, overrides in rule.profiles[profile_name].items()
    }
    try:
        overridden = build_rule({"format": rule.format, "name": rule.name, **sections}, rule.file)
    except RuleError as error:
        prefix = f"profiles.{profile_name}."
        issues = [replace(issue, field=prefix + issue.field) for issue in error.issues]
        raise RuleError(issues) from None
    return replace(
        rule,
        id=f"{rule.identity}@{profile_name}",
        profiles={},
        **{section: getattr(overridden, section) for section in sections},
    )


def is_production_profile(profile_name: str | None) -> bool:
    """Return whether the name denotes a production system, such as prod, eu-production or live."""
    words = re.split("[-_]", (profile_name or "").casefold())
    is_negated = not {"pre", "non"}.isdisjoint(words)
    return not is_negated and not {"production", "prod", "prd", "live"}.isdisjoint(words)


def list_replaced_keys(overrides: dict[str, Any]) -> set[str]:
    """Return the keys of a section that a profile's `overrides` of it set or unset."""
    keys = set(overrides)
    for group in _EXCLUSIVE_KEY_GROUPS:
        if not group.isdisjoint(overrides):
            keys |= group
    if "connection" in overrides:  # It has its own login, which the rule's would override.
        keys |= _LOGIN_KEYS
    return keys


def _merge_settings(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    replaced_keys = list_replaced_keys(overrides)
    return {key: value for key, value in settings.items() if key not in replaced_keys} | overrides
