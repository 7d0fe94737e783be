"""Parses the location that a user types for a source: a path, a URL or a connection name."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bix_studio.errors import UsageError
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_source_option
from bix_studio.plan.url_validation import contains_password
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.sql.kind import SQLITE_URL_PREFIX

_SQLITE_HEADER = b"SQLite format 3\0"


def parse_location(
    location: str, rule_file: Path, connection_names: Sequence[str]
) -> SourceSettings:
    """Return the settings for `location`, with a nearby path made relative to `rule_file`."""
    if location.lower().startswith("jdbc:"):
        raise UsageError(
            "A JDBC URL cannot be used.",
            "Write it like postgresql://user@host:5432/name, without a password.",
        )
    if location.startswith(SQLITE_URL_PREFIX):
        return _create_sqlite_settings(Path(location.removeprefix(SQLITE_URL_PREFIX)), rule_file)
    if re.match(r"[\w+]{2,}://", location):
        return _parse_url(location)
    path = Path(location).expanduser()
    if _is_sqlite_file(path):
        return _create_sqlite_settings(path, rule_file)
    if not path.exists() and contains_password(location):
        raise UsageError(
            "The source looks like a connection string with a password.",
            Message(
                t"Write it like postgresql://user@host:5432/name, and use"
                t" {name_source_option('--password-env')} NAME."
            ),
        )
    if path.exists() or re.search(r"[*?\[]", location):
        return SourceSettings(path=to_relative_path(path, rule_file))
    if location.casefold() in map(str.casefold, connection_names):
        return SourceSettings(connection=location)
    # Forms such as scott/tiger@host have a password in no fixed position.
    label = "The source" if re.search("[@=]", location) else location
    raise UsageError(
        f"{label} is not a file, a directory, a URL or a saved connection.",
        suggest_names(location, connection_names) or "Check the source's location.",
    )


def to_relative_path(path: Path, rule_file: Path) -> str:
    """Return `path` relative to the rule's directory if it is near, so both can move together."""
    path = path.expanduser().resolve()
    with suppress(ValueError):  # The two are on different drives.
        relative_path = Path(os.path.relpath(path, rule_file.resolve().parent))
        if relative_path.parts.count("..") <= 1:
            return relative_path.as_posix()
    return path.as_posix()


def _parse_url(url: str) -> SourceSettings:
    if contains_password(url):
        raise UsageError(
            "Leave the password out of the URL.",
            Message(t"Use {name_source_option('--password-env')} NAME, or a saved connection."),
        )
    if url.startswith(("http:", "https:")):
        return SourceSettings(api=url)
    return SourceSettings(url=url)


def _is_sqlite_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _create_sqlite_settings(path: Path, rule_file: Path) -> SourceSettings:
    return SourceSettings(url=SQLITE_URL_PREFIX + to_relative_path(path, rule_file))
