"""Parsing, formatting and ordering of timestamps, and time zone names.

A normalized timestamp is ISO 8601 text in UTC with three or more fractional digits, such as
`2025-03-05T14:15:00.250Z`. It stays text because `datetime` cannot store nanoseconds.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo
lazy from importlib.resources import files

from bix_studio.errors import ConversionError

MIN_TIMESTAMP = "0001-01-01T00:00:00.000Z"

# Groups: hour, minute, second, fraction.
TIME_PATTERN = re.compile(r"(\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d{1,12}))?)?", re.ASCII)
# Groups: year, date separator, month, day, those of TIME_PATTERN, time zone.
TIMESTAMP_PATTERN = re.compile(
    rf"(\d{{4}})(-?)(\d\d)\2(\d\d)(?:[Tt ]{TIME_PATTERN.pattern} ?([A-Za-z+-]\S*)?)?", re.ASCII
)

_OFFSET_PATTERN = re.compile(r"(?:GMT|UTC)?([+-])(\d\d?)(?::?([0-5]\d))?", re.ASCII)
_EPOCH_MILLISECONDS_PATTERN = re.compile(r"\d{12,13}", re.ASCII)
_COMPACT_MINUTE_PATTERN = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])[0-5]\d", re.ASCII
)
# Abbreviations that are unambiguous in BIX scripts. Each is a fixed offset all year.
_OFFSET_HOURS_BY_ABBREVIATION = {
    "Z": 0,
    "GMT": 0,
    "UTC": 0,
    "CET": 1,
    "CEST": 2,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}


def parse_time_zone(name: str) -> tzinfo:
    """Return the time zone for an IANA name, an offset or a common abbreviation.

    Raises ConversionError if `name` is none of these.
    """
    if name.upper() in _OFFSET_HOURS_BY_ABBREVIATION:
        return timezone(timedelta(hours=_OFFSET_HOURS_BY_ABBREVIATION[name.upper()]))
    try:
        if match := _OFFSET_PATTERN.fullmatch(name):
            sign, hours, minutes = match.groups("0")
            offset = timedelta(hours=int(hours), minutes=int(minutes))
            return timezone(-offset if sign == "-" else offset)
        return ZoneInfo(_load_zone_names().get(name.casefold(), name))
    except KeyError, ValueError, OSError:
        raise ConversionError(
            "unknown time zone; use a name like Europe/Paris or an offset"
        ) from None


@cache
def _load_zone_names() -> dict[str, str]:
    """Return the zone names by folded name; ZoneInfo's case sensitivity is the file system's."""
    names = files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return {name.casefold(): name for name in names}


def parse_timestamp(text: str) -> tuple[datetime, str]:
    """Parse a Pega, ISO 8601 or epoch-milliseconds timestamp. Raises ConversionError.

    Returns the whole seconds, naive unless `text` has a time zone, and the fractional digits.
    """
    if _COMPACT_MINUTE_PATTERN.fullmatch(text):
        raise ConversionError(
            "either epoch milliseconds in 1976 or a date and time;"
            " for the latter, set format to %Y%m%d%H%M"
        )
    if _EPOCH_MILLISECONDS_PATTERN.fullmatch(text):
        return datetime.fromtimestamp(int(text[:-3]), UTC), text[-3:]
    match = TIMESTAMP_PATTERN.fullmatch(text)
    if not match:
        raise ConversionError(
            "not a date and time like 20250305T141500.000 GMT or 2025-03-05T14:15:00Z;"
            " for another, set format"
        )
    year, _, month, day, hour, minute, second, fraction, zone_name = match.groups("")
    zone = parse_time_zone(zone_name) if zone_name else None
    try:
        time_of_day = time(int(hour or 0), int(minute or 0), int(second or 0))
        return datetime.combine(date(int(year), int(month), int(day)), time_of_day, zone), fraction
    except ValueError:
        raise ConversionError("no such date or time") from None


def format_timestamp(timestamp: datetime, fraction: str | None = None) -> str:
    """Return the normalized text of `timestamp`. The digits `fraction` replace its microseconds."""
    try:
        seconds = timestamp.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds")
    except OverflowError:
        raise ConversionError("outside the years 1 to 9999 in UTC") from None
    if fraction is None:
        fraction = f"{timestamp.microsecond:06}"
    return f"{seconds}.{normalize_fraction(fraction) or '000'}Z"


def normalize_fraction(fraction: str) -> str:
    """Strip trailing zeros from fractional seconds, then pad to a multiple of three digits."""
    digits = fraction.rstrip("0")
    return digits + "0" * (-len(digits) % 3)


def timestamp_sort_key(timestamp: str) -> str:
    """Return a key that orders normalized timestamps chronologically.

    The text itself does not: `Z` sorts after the digits, so `.250Z` would follow `.250001Z`.
    """
    return timestamp.removesuffix("Z")


def parse_naive_utc(timestamp: str) -> datetime:
    """Convert a normalized timestamp to a naive `datetime` in UTC, truncated to microseconds."""
    return datetime.fromisoformat(timestamp.removesuffix("Z"))
