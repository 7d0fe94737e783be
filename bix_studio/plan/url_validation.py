"""Validation of the URLs and output directories that a rule or connection may contain."""

import re
from typing import NamedTuple

from bix_studio.messages import Message, name_setting

_PASSWORD_PATTERN = re.compile(
    r"^(?:[^/]*//|[\w+]{2,}:/)[^/:]*:.*@|(?:^|[?&;\s]|%3B)\w*(?:password|passwd|pwd)\s*(?:=|%3D)",
    re.IGNORECASE,
)
_USER_PARAMETER_PATTERN = re.compile(r"[?&](?:user|username|uid)=[^&]*", re.IGNORECASE)
_MAX_PORT = 65535
_LOOPBACK_URL_PATTERN = re.compile(r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?(/|$)")
_API_URL_PATTERN = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^\s?#]*)?", re.ASCII)
_REMOTE_DIRECTORY_PATTERN = re.compile(
    r"s3://[\w.-]+(/.*)?|sftp://([^/@]+@)?[\w.-]+(:(?P<port>\d{1,5}))?/.+"
)


class UrlIssue(NamedTuple):
    """Why a URL or directory is invalid, and how to fix it."""

    message: str
    suggestion: str


def escape_user_parameter(url: str) -> str:
    """Percent-encode "@" in `?user=a@b`, where it would be parsed as the end of a login."""
    return _USER_PARAMETER_PATTERN.sub(lambda match: match[0].replace("@", "%40"), url)


def contains_password(url: str) -> bool:
    """Return whether `url` has a password in its user information or query parameters."""
    return not url.startswith("sqlite") and bool(
        _PASSWORD_PATTERN.search(escape_user_parameter(url))
    )


def is_loopback_url(url: str) -> bool:
    """Return whether `url` is an HTTP or HTTPS URL of this host."""
    return bool(_LOOPBACK_URL_PATTERN.match(url))


def find_api_url_error(url: str) -> UrlIssue | None:
    """Validate the base URL of a Pega system. The message omits `url`, which may have a secret."""
    if not _API_URL_PATTERN.fullmatch(url):
        return UrlIssue(
            "The API URL is not a valid HTTP URL, or it contains credentials or a query.",
            "Write it like https://host/prweb.",
        )
    if not url.startswith("https") and not is_loopback_url(url):
        return UrlIssue("Plain HTTP would send the credentials unencrypted.", "Use https://.")
    return None


def find_directory_error(directory: str) -> UrlIssue | None:
    """Validate an output directory: a local path, an S3 URL or an SFTP URL."""
    if contains_password(directory):
        return UrlIssue(
            "A directory URL must not contain a password.",
            Message(
                t"Use {name_setting('file_specification.directory_password_env')} or a key file."
            ),
        )
    suggestion = "Write it like out, s3://bucket/feed or sftp://user@host/feed."
    match = _REMOTE_DIRECTORY_PATTERN.fullmatch(directory)
    if match and match["port"] and not 1 <= int(match["port"]) <= _MAX_PORT:
        return UrlIssue(f"The directory's port is not between 1 and {_MAX_PORT}.", suggestion)
    if "://" in directory and not match:
        # Not quoted in the message: a malformed URL may contain a secret in any position.
        return UrlIssue("The directory is not a valid S3 or SFTP URL.", suggestion)
    if not directory.strip() or "\0" in directory:
        return UrlIssue("The directory is empty or contains a NUL character.", suggestion)
    return None
