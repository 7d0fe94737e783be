"""Validation of the `[source]` section."""

import re
from collections.abc import Iterator

from bix_studio.errors import ValidationIssue
from bix_studio.messages import Message, Reference, name_setting
from bix_studio.plan.url_validation import find_api_url_error
from bix_studio.plan.validation.common import (
    validate_database_url,
    validate_encoding,
    validate_time_zone,
)
from bix_studio.rules.model import SourceSettings
from bix_studio.rules.property_path import (
    LIST,
    PropertyPath,
    format_path,
    get_table_path,
    parse_path,
    parse_records_path,
)
from bix_studio.rules.source_query import is_single_select

_LOCATION_SETTINGS = ("url", "connection", "path", "api")
_DATABASE_ONLY_SETTINGS = ("table", "query", "document", "lists", "read_from_stream")


def validate_source(source: SourceSettings) -> Iterator[ValidationIssue]:
    """Yield the issues of the source settings."""
    yield from _validate_location(source)
    key_names = source.key_names
    if not key_names or not all(key_names) or len(set(key_names)) < len(key_names):
        yield ValidationIssue(
            "source.key", "A key name is empty or repeated.", "Name each part of the key once."
        )
    yield from _validate_view_parameters(source)
    yield from _validate_stream_function(source)
    yield from validate_database_url("source.url", source.url)
    yield from validate_time_zone("source.time_zone", source.time_zone)
    yield from validate_encoding("source.encoding", source.encoding)
    yield from _validate_file_settings(source)
    yield from _validate_child_lists(source)


def _validate_location(source: SourceSettings) -> Iterator[ValidationIssue]:
    """Require exactly one location, and the settings of its source kind."""
    names = [name for name in _LOCATION_SETTINGS if getattr(source, name)]
    if len(names) != 1:
        message = f"The source sets {' and '.join(names)}." if names else "The rule has no source."
        yield ValidationIssue(
            "source", message, "Set exactly one of url, connection, path and api."
        )
    elif source.path:
        yield from _reject_database_settings(source)
    elif source.api or (source.connection and source.data_view):
        yield from _reject_database_settings(source)
        yield from _validate_api_settings(source)
    elif source.query:
        yield from _validate_query(source.query, source.table)
    elif not source.table:
        yield ValidationIssue(
            "source.table",
            "No source table is set.",
            "Name the table that contains the cases, or write a query.",
        )


def _validate_query(query: str, table: str | None) -> Iterator[ValidationIssue]:
    if table:
        yield ValidationIssue(
            "source.query", "The source sets both table and query.", "Remove one of them."
        )
    elif not is_single_select(query):
        yield ValidationIssue(
            "source.query",
            "The query is not a single SELECT statement.",
            "Write one statement that starts with SELECT or WITH, with balanced parentheses.",
        )


def _reject_database_settings(source: SourceSettings) -> Iterator[ValidationIssue]:
    for name in _DATABASE_ONLY_SETTINGS:
        if getattr(source, name):
            message = f"{name} applies only to a database source."
            yield ValidationIssue(f"source.{name}", message, "Remove it.")


def _validate_file_settings(source: SourceSettings) -> Iterator[ValidationIssue]:
    try:
        parse_records_path(source.records or ".")
    except ValueError as error:
        yield ValidationIssue("source.records", str(error))
    delimiter = source.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        yield ValidationIssue(
            "source.delimiter",
            f"delimiter {delimiter!r} is not one character, or is a quote or a line break.",
            'Use a character such as ";", or "\\t" for a tab.',
        )


def _validate_api_settings(source: SourceSettings) -> Iterator[ValidationIssue]:
    if source.api and (url_issue := find_api_url_error(source.api)):
        yield ValidationIssue("source.api", *url_issue)
    if not source.data_view:
        yield ValidationIssue(
            "source.data_view", "No data view is set.", "Name a data view that lists the cases."
        )
    if len(source.key_names) > 1:
        message = f"The key has {len(source.key_names)} parts; the DX API requires one."
        yield ValidationIssue("source.key", message, "Use pzInsKey.")


def _validate_view_parameters(source: SourceSettings) -> Iterator[ValidationIssue]:
    field = "source.data_view_parameters"
    if source.data_view_parameters and not source.data_view:
        yield ValidationIssue(
            field,
            Message(
                t"{name_setting('source.data_view_parameters')} requires"
                t" {name_setting('source.data_view')}."
            ),
            "Remove it.",
        )
    for name in source.data_view_parameters:
        if not re.fullmatch(r"[\w.-]+", name):
            message = f"{name!r} is not a parameter name."
            yield ValidationIssue(field, message, "Write each parameter like Region=EMEA.")


def _validate_stream_function(source: SourceSettings) -> Iterator[ValidationIssue]:
    if not source.read_from_stream:
        return
    if not re.fullmatch(r"\w+(\.\w+){0,2}", source.read_from_stream):
        yield ValidationIssue(
            "source.read_from_stream",
            f"{source.read_from_stream!r} is not a function name.",
            "Write it like pegadata.pr_read_from_stream.",
        )
    elif not source.document:
        yield ValidationIssue(
            "source.document",
            Message(t"{name_setting('source.read_from_stream')} requires a document column."),
            "Name the BLOB column.",
        )


def _validate_child_lists(source: SourceSettings) -> Iterator[ValidationIssue]:
    fields_by_path: dict[PropertyPath, str] = {}
    for index, child_list in enumerate(source.lists):
        if not child_list.on:
            yield ValidationIssue(
                f"source.lists[{index}].on",
                f"The child table {child_list.table!r} has no join columns.",
                Message(
                    [
                        Reference(
                            'Write { child_column = "parent_column" }.',
                            "Select the columns to join.",
                        )
                    ]
                ),
            )
        field = f"source.lists[{index}].path"
        try:
            path = parse_path(child_list.path)
        except ValueError as error:
            yield ValidationIssue(field, str(error))
            continue
        if not path or path[-1].mode != LIST or path in fields_by_path:
            message = f"{child_list.path} is not a list, or another child table uses it."
            yield ValidationIssue(field, message, "Write it like .Parties().")
        else:
            fields_by_path[path] = field
    for path, field in fields_by_path.items():
        parent_path = get_table_path(path[:-1])
        if parent_path and parent_path not in fields_by_path:
            message = f"{format_path(parent_path)} is not a child table."
            yield ValidationIssue(field, message, "Add a child table for it.")
