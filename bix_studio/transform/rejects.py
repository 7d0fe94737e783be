"""Turns the issues of a batch into one reject for each case, with no masked or unselected value."""

from collections.abc import Iterable

from bix_studio.errors import BixError
from bix_studio.formatting import truncate_text
from bix_studio.plan.selections import MASK_TEXT
from bix_studio.rules.property_path import PropertyPath, format_path
from bix_studio.transform.batch import Mask, Reject, StringArray
from bix_studio.transform.shaping.lookups import AmbiguousLookupIssue
from bix_studio.transform.shaping.row_filters import BatchIssues

_MAX_REJECT_VALUE_LENGTH = 1000


def is_hidden(path: PropertyPath, hidden_paths: Iterable[PropertyPath]) -> bool:
    """Return whether the value at `path` is, contains or is part of one at `hidden_paths`."""
    names = [segment.name.casefold() for segment in path]
    return any(
        all(name == segment.name.casefold() for name, segment in zip(names, hidden, strict=False))
        for hidden in hidden_paths
    )


def build_rejects(
    issue_groups: Iterable[BatchIssues],
    keys: StringArray,
    match_mask: Mask,
    hidden_paths: frozenset[PropertyPath],
    delivered_paths: frozenset[PropertyPath],
) -> dict[int, Reject]:
    """Return a reject for the first issue of each case in `match_mask`, by case index.

    Rejects leave this host, so one has a value only if its path is in `delivered_paths`.
    Raises BixError if a value of such a case matches several rows of a lookup.
    """
    rejects: dict[int, Reject] = {}
    for batch, issues in issue_groups:
        for issue in issues:
            case_index = batch.get_case_index(issue)
            is_fatal = isinstance(issue, AmbiguousLookupIssue)
            if not match_mask[case_index] or (case_index in rejects and not is_fatal):
                continue
            key = keys[case_index].as_py() or ""
            if not key and batch.file_positions is not None:
                key = batch.file_positions[case_index].as_py()
            if is_fatal:  # The join value may be unselected, and errors reach logs and alerts.
                raise BixError(
                    f"The lookup {format_path(issue.path)} is ambiguous:"
                    f" case {key} {issue.reason}.",
                    "Remove the duplicate rows, or join on more columns.",
                )
            value = truncate_text(issue.value, _MAX_REJECT_VALUE_LENGTH)
            if value and is_hidden(issue.path, hidden_paths):
                value = MASK_TEXT
            elif issue.path not in delivered_paths:
                value = ""
            rejects[case_index] = Reject(
                key=key,
                property=format_path(issue.path),
                value=value,
                reason=issue.reason,
                row=batch.format_subscripts(issue),
            )
    return rejects
