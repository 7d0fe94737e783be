"""Formatting of counts, durations and text for messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_MAX_COMPARED_LENGTH = 200  # difflib takes quadratic time in the length of a name.


def format_compact_number(number: float) -> str:
    """Return `number` with thousands separators, or in millions from one million up."""
    if number >= 1e6:
        return f"{number / 1e6:.1f} M"
    return f"{number:,.0f}"


def format_byte_count(byte_count: float) -> str:
    """Return a size in kB, MB or GB, depending on its magnitude."""
    if byte_count < 1e6:
        return f"{byte_count / 1e3:.0f} kB"
    return f"{byte_count / 1e6:.1f} MB" if byte_count < 1e9 else f"{byte_count / 1e9:,.1f} GB"


def format_count(number: int, singular: str, plural: str = "") -> str:
    """Return `number` and its noun, such as "3 entries". `plural` defaults to the regular form."""
    if number == 1:
        return f"1 {singular}"
    plural = plural or re.sub(r"(?<=[^aeiou])y$", "ie", singular) + "s"
    return f"{number:,} {plural}"


def format_duration(seconds: float) -> str:
    """Return a duration in seconds, minutes or hours, depending on its size."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def truncate_text(text: str, max_length: int = 200) -> str:
    """Return at most `max_length` characters of `text`, ending in an ellipsis if truncated."""
    if len(text) <= max_length:
        return text
    return text[: max_length - 1] + "…"


def suggest_names(name: str, candidates: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the `candidates` similar to `name`, or ""."""
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    folded_name = name.casefold()[:_MAX_COMPARED_LENGTH]
    matches = get_close_matches(folded_name, by_folded_name, n=3, cutoff=0.7)
    if not matches:
        return ""
    return f"Did you mean {' or '.join(by_folded_name[match] for match in matches)}?"
