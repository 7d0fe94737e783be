"""Classification of driver errors, and their translation to errors with a remedy."""

import re
from enum import Enum
from typing import Any, NamedTuple

from bix_studio.errors import BixError, TransientError
from bix_studio.formatting import truncate_text
lazy from bix_studio.databases.connections import Endpoint

_MAX_MESSAGE_LENGTH = 400
_DATA_ERROR_CLASS_NAMES = {"DataError", "IntegrityError"}
_LIMIT_SQLSTATE = "SQLSTATE=54"  # ibm_db raises DataError when a statement exceeds a limit.


class ErrorDescription(NamedTuple):
    """The user-facing text of an error. The database's location follows `summary`."""

    summary: str
    hint: str
    is_transient: bool = False


class DriverErrorKind(Enum):
    """Causes that lie in the database and not in the data, in the order of matching."""

    LOGIN = ErrorDescription("Login was refused by", "Check the user and the password.")
    PERMISSION = ErrorDescription(
        "Permission was denied by", "Ask the database administrator to grant this user access."
    )
    MISSING_DATABASE = ErrorDescription("There is no such database at", "Check the database name.")
    INVALID_FILE = ErrorDescription(
        "Cannot open the SQLite database", "Check that the path names a valid SQLite file."
    )
    MISSING_OBJECT = ErrorDescription(
        "A table or column is missing from", "Check the table and column names in the rule."
    )
    STORAGE = ErrorDescription(
        "There is no storage space left in", "Free disk space, then resume the run."
    )
    TLS = ErrorDescription("TLS could not be set up with", "Check the TLS setting and the CA file.")
    LOCK_CONFLICT = ErrorDescription(
        "Another transaction conflicts with this one in",
        "Try again when it has finished.",
        is_transient=True,
    )
    CONCURRENT_CREATE = ErrorDescription(
        "Another run has just created the same table in", "Run again.", is_transient=True
    )
    NETWORK = ErrorDescription(
        "The network connection failed to",
        "Check the host, the port and any VPN, and that the server is running.",
        is_transient=True,
    )


_UNCLASSIFIED = ErrorDescription("A statement failed in", "Check the rule against the database.")

# Drivers share no error codes, and libpq reports none while connecting, so errors are matched by
# their text. Each backend adds its own codes and phrases in `error_patterns`.
_COMMON_PATTERNS = {
    DriverErrorKind.LOGIN: "authentication failed",
    DriverErrorKind.PERMISSION: "permission denied for|read-only transaction",
    DriverErrorKind.MISSING_DATABASE: r"database \S+ does not exist",
    DriverErrorKind.MISSING_OBJECT: "(relation|column) .* does not exist",
    DriverErrorKind.STORAGE: "disk is full|No space left|disk I/O error",
    DriverErrorKind.TLS: "certificate|does not support SSL|SSL is required",
    DriverErrorKind.LOCK_CONFLICT: "deadlock detected",
    DriverErrorKind.NETWORK: (
        "connection (failed|is bad|is closed|is lost|refused|timeout)|server closed the"
        "|resolve host|08S01|08001|HYT00"
    ),
}


def format_driver_message(error: BaseException, endpoint: Endpoint) -> str:
    """Return the driver's message on one line, truncated and without the password."""
    message = " ".join(_get_driver_message(error).split())
    if password := endpoint.password:
        message = message.replace(password, "***")
    return truncate_text(message, _MAX_MESSAGE_LENGTH)


def classify_driver_error(error: BaseException, endpoint: Endpoint) -> DriverErrorKind | None:
    """Return the cause of `error`, or None if it is not a known one."""
    message = _get_driver_message(error)
    for kind in DriverErrorKind:
        for patterns in (_COMMON_PATTERNS, endpoint.backend.error_patterns):
            if kind in patterns and re.search(patterns[kind], message):
                return kind
    return None


def is_data_error(error: BaseException, endpoint: Endpoint) -> bool:
    """Return whether `error` is caused by the values of a row, and not by the server's state."""
    driver_error = getattr(error, "orig", None) or error
    class_names = {cls.__name__ for cls in type(driver_error).__mro__}
    if class_names & _DATA_ERROR_CLASS_NAMES and _LIMIT_SQLSTATE not in str(driver_error):
        return True
    text = f"{getattr(driver_error, 'sqlstate', None) or ''} {driver_error}".lstrip()
    pattern = endpoint.backend.data_error_pattern
    return bool(pattern) and any(
        re.search(pattern, message) for message in (text, _get_driver_message(error))
    )


def translate_driver_error(error: BaseException, endpoint: Endpoint) -> BixError:
    """Convert a driver error to a `BixError`, or to a `TransientError` if a retry may succeed."""
    kind = classify_driver_error(error, endpoint)
    if kind is None and getattr(error, "connection_invalidated", False):
        kind = DriverErrorKind.NETWORK
    description = kind.value if kind else _UNCLASSIFIED
    detail = format_driver_message(error, endpoint).rstrip(".")
    error_class = TransientError if description.is_transient else BixError
    return error_class(f"{description.summary} {endpoint.location}: {detail}.", description.hint)


def _get_driver_message(error: BaseException) -> str:
    """Return the text of the driver's exception, without SQLAlchemy's wrapper."""
    driver_error: Any = getattr(error, "orig", None) or error
    if getattr(driver_error, "native_error", None) is None:
        return str(driver_error)
    # mssql-python keeps both codes out of its text.
    return f"{driver_error} [{driver_error.sqlstate}] ({driver_error.native_error})"
