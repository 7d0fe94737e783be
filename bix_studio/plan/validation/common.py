"""Validation of the settings that occur in more than one section of a rule."""

import re
from collections.abc import Iterator

from bix_studio.errors import ConversionError, ValidationIssue
from bix_studio.messages import Message, name_setting
from bix_studio.plan.url_validation import contains_password
from bix_studio.rules.property_path import parse_path
from bix_studio.rules.timestamps import parse_time_zone


def validate_time_zone(field: str, name: str | None) -> Iterator[ValidationIssue]:
    """Yield an issue if `name` is set and is not a time zone."""
    try:
        parse_time_zone(name or "UTC")
    except ConversionError:
        yield ValidationIssue(
            field, f"{name!r} is not a time zone.", "Use a name like Europe/Paris."
        )


def validate_encoding(field: str, name: str | None) -> Iterator[ValidationIssue]:
    """Yield an issue if `name` is set and is not a character encoding."""
    if name and not _is_character_encoding(name):
        yield ValidationIssue(
            field, f"{name!r} is not an encoding.", "Try utf-8, cp1252 or utf-16."
        )


def validate_database_url(field: str, url: str | None) -> Iterator[ValidationIssue]:
    """Yield an issue if `url` has a password or no scheme. Messages never include `url`."""
    if not url:
        return
    if contains_password(url):
        password_field = f"{field.partition('.')[0]}.password_env"
        yield ValidationIssue(
            field,
            "A rule must not contain a password.",
            Message(
                t"Remove it from the URL, and use {name_setting(password_field)} or a"
                t" saved connection."
            ),
        )
    elif not re.match(r"[\w+]+://", url):
        yield ValidationIssue(
            field, "The database URL has no scheme.", "Write it like sqlite:///claims.db"
        )


def validate_path_syntax(field: str, text: str) -> Iterator[ValidationIssue]:
    """Yield an issue if `text` is not a property path."""
    try:
        parse_path(text)
    except ValueError as error:
        yield ValidationIssue(field, str(error))


def _is_character_encoding(name: str) -> bool:
    """Python also registers codecs that are not character encodings, such as unicode_escape."""
    try:
        return "escape" not in name and ",".encode(name, "replace").decode(name) == ","
    except LookupError, ValueError:
        return False
