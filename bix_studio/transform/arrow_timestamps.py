"""Vectorized time zone conversion and date formatting, with UTC offsets from Python's `tzinfo`."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.transform.arrow_strings import STRING_TYPE, concat_columns, to_string_array
from bix_studio.transform.batch import Indices, StringArray

SECONDS_PER_DAY = 86_400

_NANOSECONDS_PER_SECOND = 10**9
_DATE_LENGTH = len("2025-03-05")
_DATE_TIME_LENGTH = len("2025-03-05T14:15:00")
# The position of each strftime field in 2025-03-05T14:15:00.
_FIELD_SLICES = {
    "Y": (0, 4),
    "y": (2, 4),
    "m": (5, 7),
    "d": (8, 10),
    "H": (11, 13),
    "M": (14, 16),
    "S": (17, 19),
}
_slice_strings = pc.utf8_slice_codeunits


class LocalTimeColumns(NamedTuple):
    """Timestamps in one time zone, split into `2025-03-05T14:15:00`, `.000` and `+01:00`."""

    local_time: StringArray
    fraction: StringArray
    offset: StringArray

    @classmethod
    def from_datetimes(cls, values: StringArray, zone: tzinfo) -> LocalTimeColumns:
        """Convert normalized timestamps to `zone`."""
        utc_times = _slice_strings(values, 0, _DATE_TIME_LENGTH).cast(pa.timestamp("s"))
        seconds = _to_epoch_integers(utc_times)
        offsets = _get_utc_offsets(seconds, zone, is_local_time=False)
        return cls(
            local_time=format_iso_timestamps(pa.array(seconds + offsets, pa.timestamp("s"))),
            fraction=_slice_strings(values, _DATE_TIME_LENGTH, -len("Z")),
            offset=_map_distinct(pa.array(offsets), _format_utc_offset),
        )

    @classmethod
    def from_dates(cls, values: StringArray) -> LocalTimeColumns:
        """Treat ISO 8601 dates as midnight, with no fraction or offset."""
        empty_strings = _slice_strings(values, 0, 0)
        return cls(concat_columns(values, "T00:00:00"), empty_strings, empty_strings)

    def format_values(self, pattern: str | None) -> StringArray:
        """Format as `strftime` does, but with four digits for every year. None means ISO 8601."""
        if pattern is None:
            return concat_columns(self.local_time, self.fraction, self.offset)
        parts = re.split("%(.)", pattern)
        parts[1::2] = map(self._format_field, parts[1::2])
        # This part keeps null rows null even if `pattern` has no field.
        empty_or_null = _slice_strings(self.fraction, 0, 0)
        return concat_columns(empty_or_null, *parts)

    def _format_field(self, directive: str) -> StringArray | str:
        match directive:
            case "%":
                return "%"
            case "f":
                return pc.utf8_rpad(_slice_strings(self.fraction, 1, 7), 6, "0")
            case "z":
                return pc.replace_substring(self.offset, ":", "")
            case "I":
                return _map_distinct(self._format_field("H"), lambda hour: f"{time(int(hour)):%I}")
            case "j":
                days = _slice_strings(self.local_time, 0, _DATE_LENGTH)
                return _map_distinct(days, lambda day: f"{date.fromisoformat(day):%j}")
            case _:
                return _slice_strings(self.local_time, *_FIELD_SLICES[directive])


def to_utc(local_times: pa.TimestampArray, zone: tzinfo) -> pa.TimestampArray:
    """Convert naive nanosecond timestamps from local time in `zone` to UTC."""
    seconds = _to_epoch_integers(local_times) // _NANOSECONDS_PER_SECOND
    offsets = _get_utc_offsets(seconds, zone, is_local_time=True)
    return pc.subtract(local_times, pa.array(offsets * _NANOSECONDS_PER_SECOND, pa.duration("ns")))


def format_iso_timestamps(timestamps: pa.TimestampArray) -> StringArray:
    """Format naive timestamps as ISO 8601, with `T` between the date and the time."""
    texts = timestamps.cast(STRING_TYPE)
    return pc.binary_replace_slice(texts, _DATE_LENGTH, _DATE_LENGTH + 1, "T")


def strip_utc_suffix(values: StringArray) -> StringArray:
    """Remove the `Z` of normalized timestamps: the vectorized `timestamp_sort_key`."""
    return pc.ascii_rtrim(values, "Z")


def _to_epoch_integers(timestamps: pa.TimestampArray) -> Indices:
    integers: Indices = timestamps.cast(pa.int64()).fill_null(0).to_numpy()
    return integers


def _get_utc_offsets(seconds: Indices, zone: tzinfo, *, is_local_time: bool) -> Indices:
    """Return the UTC offset in seconds at each of `seconds` since the epoch.

    The offset is looked up at both ends of each distinct day, and per value only on a day with a
    transition. No time zone has two transitions in one day.
    """

    def look_up_offsets(times: Indices) -> Indices:
        offsets = [_get_utc_offset(second, zone, is_local_time) for second in times.tolist()]
        return np.array(offsets, np.int64)

    day_starts, day_indices = np.unique(
        seconds // SECONDS_PER_DAY * SECONDS_PER_DAY, return_inverse=True
    )
    start_offsets = look_up_offsets(day_starts)
    end_offsets = look_up_offsets(day_starts + SECONDS_PER_DAY - 1)
    offsets = start_offsets[day_indices]
    has_transition = (start_offsets != end_offsets)[day_indices]
    offsets[has_transition] = look_up_offsets(seconds[has_transition])
    return offsets


@lru_cache(maxsize=2**15)
def _get_utc_offset(epoch_seconds: int, zone: tzinfo, is_local_time: bool) -> int:
    epoch = datetime(1970, 1, 1, tzinfo=zone if is_local_time else UTC)
    timestamp = epoch + timedelta(seconds=epoch_seconds)
    try:
        return (timestamp.astimezone(zone).utcoffset() or timedelta()) // timedelta(seconds=1)
    except OverflowError:  # The local time is outside the years 1 to 9999, so keep UTC.
        return 0


def _format_utc_offset(seconds: int) -> str:
    midnight = time(tzinfo=timezone(timedelta(seconds=seconds)))
    return midnight.isoformat().removeprefix("00:00:00")


def _map_distinct(values: pa.Array, format_value: Callable[..., str]) -> StringArray:
    """Apply `format_value` once per distinct value, and return the result for each row."""
    encoded = values.dictionary_encode()
    formatted = to_string_array([format_value(value) for value in encoded.dictionary.to_pylist()])
    return formatted.take(encoded.indices)
