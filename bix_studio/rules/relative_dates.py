"""Relative dates (Pega's symbolic dates), such as Yesterday and Previous Quarter."""

import re
from datetime import date, timedelta
from typing import NamedTuple

LAST_EXTRACTION_TIME = "Last Extraction Time"

_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_UNITS = ("week", *_MONTHS_PER_UNIT)
_DAY_OFFSETS = {"yesterday": -1, "today": 0, "tomorrow": 1}
# The offsets of the first and last unit from the current one.
_UNIT_OFFSETS = {
    "current": (0, 0),
    "previous": (-1, -1),
    "next": (1, 1),
    "current and previous": (-1, 0),
    "current and next": (0, 1),
}

RELATIVE_DATE_NAMES = (
    *(day.title() for day in _DAY_OFFSETS),
    *(f"{prefix} {count} Days" for prefix in ("Last", "Next") for count in (7, 30, 60, 90, 120)),
    *(
        f"{prefix.title().replace('And', 'and')} {unit.title()}"
        for prefix in _UNIT_OFFSETS
        for unit in _UNITS
    ),
    LAST_EXTRACTION_TIME,
)


class DateRange(NamedTuple):
    """A range of whole days that includes both ends."""

    first: date
    last: date


def is_last_extraction_time(text: str) -> bool:
    """Return whether `text` is "Last Extraction Time", ignoring letter case and spacing."""
    return _normalize_name(text) == LAST_EXTRACTION_TIME.lower()


def is_relative_date(text: str) -> bool:
    """Return whether `text` is the name of a relative date."""
    return is_last_extraction_time(text) or resolve_relative_date(text, date.today()) is not None


def resolve_relative_date(text: str, today: date) -> DateRange | None:
    """Return the days that `text` names, or None if it names no range of days.

    Weeks start on Monday. "Last N Days" and "Next N Days" include `today`.
    """
    name = _normalize_name(text)
    if name in _DAY_OFFSETS:
        day = today + timedelta(days=_DAY_OFFSETS[name])
        return DateRange(day, day)
    if match := re.fullmatch(r"(?P<direction>last|next) (?P<count>[1-9][0-9]{0,3}) days?", name):
        distance = timedelta(days=int(match["count"]) - 1)
        if match["direction"] == "last":
            return DateRange(today - distance, today)
        return DateRange(today, today + distance)
    prefix, _, unit = name.rpartition(" ")
    if prefix not in _UNIT_OFFSETS or unit not in _UNITS:
        return None
    first_offset, last_offset = _UNIT_OFFSETS[prefix]
    return DateRange(
        first=_get_unit_start(today, unit, first_offset),
        last=_get_unit_start(today, unit, last_offset + 1) - timedelta(days=1),
    )


def _normalize_name(text: str) -> str:
    return " ".join(text.lower().split())


def _get_unit_start(today: date, unit: str, offset: int) -> date:
    """Return the first day of the `unit` that is `offset` units after the current one."""
    if unit == "week":
        return today + timedelta(weeks=offset, days=-today.weekday())
    months_per_unit = _MONTHS_PER_UNIT[unit]
    unit_index = (today.year * 12 + today.month - 1) // months_per_unit + offset
    year, month_index = divmod(unit_index * months_per_unit, 12)
    return date(year, month_index + 1, 1)
