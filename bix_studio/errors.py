"""Exception classes and their exit codes. A user-facing error names a cause and a remedy."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass

from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, Reference, join_messages, name_option


class BixError(Exception):
    """An error that the user can act on: `message` is the cause and `hint` the remedy."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return join_messages([self.message, self.hint])


class TransientError(BixError):
    """An error that a retry may resolve, such as a dropped connection or a killed worker."""


class UsageError(BixError):
    """The request is invalid, and nothing was changed."""

    exit_code = 2


class FullLoadRequiredError(UsageError):
    """A delta rule has run before but its state is missing, so it would extract every case."""


class MassRemovalError(UsageError):
    """A delta would remove so many cases that the user must confirm it."""


class AlreadyRunningError(BixError):
    """Another process is running the same rule."""

    exit_code = 4


class CancelledError(Exception):
    """The user cancelled the operation. This is not a `BixError`, since nothing failed."""


class ConversionError(ValueError):
    """A value cannot be converted to its type. The message is the reason in the reject."""


@dataclass(frozen=True)
class ValidationIssue:
    """One error in a rule. `field` is a path such as `definition.properties[2].type`."""

    field: str
    message: str
    suggestion: str = ""

    @property
    def description(self) -> str:
        """The message, followed by the suggestion."""
        return join_messages([self.message, self.suggestion])

    def __str__(self) -> str:
        field = Message([Reference(self.field, kind="field", target=self.field)])
        return join_messages([field, self.description], ": ")


class RuleError(UsageError):
    """A rule is invalid. `issues` lists every error that was found."""

    def __init__(self, issues: Sequence[ValidationIssue]) -> None:
        summary = "a problem" if len(issues) == 1 else f"{len(issues)} problems"
        super().__init__(join_messages([f"The rule has {summary}:", *map(str, issues)], "\n  "))
        self.issues = tuple(issues)
        self.args = (self.issues,)  # Unpickling passes `args` to __init__.


def to_user_error(error: Exception) -> BixError:
    """Convert any exception to a `BixError` with a message and a hint."""
    if isinstance(error, BixError):
        return error
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        limit = Reference("the limit with ulimit -n", "the system's limit on open files")
        return BixError("The process has too many open files.", Message(t"Raise {limit}."))
    if isinstance(error, OSError):
        location = f" ({error.filename})" if error.filename else ""
        return BixError(
            f"{error.strerror or error}{location}.",
            "Check that the directory exists, its permissions, and the free disk space.",
        )
    if isinstance(error, MemoryError):
        return BixError(
            "The host ran out of memory.",
            Message(t"Use fewer workers or a smaller {name_option('-b')}."),
        )
    return BixError(
        f"Unexpected {type(error).__name__}: {truncate_text(str(error))}",
        "This is a bug in BIX Studio. Please report it.",
    )
