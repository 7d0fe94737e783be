"""Validation of the `[file_specification]` section."""

import re
from collections.abc import Iterator

from bix_studio.errors import ValidationIssue
from bix_studio.plan.url_validation import find_directory_error
from bix_studio.plan.validation.common import (
    validate_database_url,
    validate_encoding,
    validate_time_zone,
)
from bix_studio.rules.file_names import WILDCARDS, find_unknown_wildcards
from bix_studio.rules.model import FileSpecification, Rule
from bix_studio.rules.output_formats import uses_target_database

_DATE_FORMAT_PATTERN = re.compile(r"[^%\0]*(%[YymdHMSfzjI%][^%\0]*)+")


def validate_file_specification(rule: Rule) -> Iterator[ValidationIssue]:
    """Yield the issues of the output destination and format options."""
    settings = rule.file_specification
    if uses_target_database(rule) and bool(settings.url) == bool(settings.connection):
        yield _make_issue(
            "url", "Exactly one target database is required.", "Set either url or connection."
        )
    if directory_issue := find_directory_error(settings.directory):
        yield _make_issue("directory", *directory_issue)
    yield from _validate_file_name(settings.file_name)
    yield from _validate_csv_options(settings)
    yield from validate_database_url("file_specification.url", settings.url)
    yield from validate_time_zone("file_specification.time_zone", settings.time_zone)
    yield from validate_encoding("file_specification.encoding", settings.encoding)


def _make_issue(setting: str, message: str, suggestion: str) -> ValidationIssue:
    return ValidationIssue(f"file_specification.{setting}", message, suggestion)


def _validate_file_name(file_name: str) -> Iterator[ValidationIssue]:
    if unknown_wildcards := find_unknown_wildcards(file_name):
        message = f"{unknown_wildcards[0]} is not a wildcard."
        yield _make_issue("file_name", message, f"Use {' '.join(WILDCARDS)}.")
    components = {component.strip() for component in file_name.split("/")}
    if "\\" in file_name or not components.isdisjoint({"", ".", ".."}):
        message = f"The file name {file_name!r} is empty, or not a path inside the directory."
        yield _make_issue("file_name", message, "Write it like %n_%i, or like %n/%d/%n_%i.")


def _validate_csv_options(settings: FileSpecification) -> Iterator[ValidationIssue]:
    delimiter = settings.delimiter
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        message = f"The delimiter {delimiter!r} must be one character, not a quote or line break."
        yield _make_issue("delimiter", message, 'A tab is "\\t".')
    elif set(settings.null_marker) & {delimiter, '"', "\r", "\n"}:
        message = (
            f"The null marker {settings.null_marker!r} contains a delimiter, quote or line break."
        )
        yield _make_issue("null_marker", message, "Try NULL.")
    for setting in ("date_format", "datetime_format"):
        pattern = getattr(settings, setting)
        if pattern is not None and not _DATE_FORMAT_PATTERN.fullmatch(pattern):
            message = f"{pattern!r} is not a date format."
            yield _make_issue(setting, message, "Use %Y %y %m %d %j %H %I %M %S %f %z.")
