from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from bix_studio.rules.timestamps import format_timestamp
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.arrow_timestamps import LocalTimeColumns
from tests.support.rule_samples import datetimes_near_transitions, time_zones

DIRECTIVES = [f"%{letter}" for letter in "YymdHMSfzjI%"]
pattern_parts = st.lists(st.sampled_from([*DIRECTIVES, "Y", "年"]), min_size=1)
utc_datetime_lists = st.lists(
    st.none() | datetimes_near_transitions | st.datetimes(), max_size=8
).map(
    lambda values: [
        value and value.replace(tzinfo=UTC) for value in (*values, datetime.min, datetime.max)
    ]
)


def format_with_strftime(value, parts):
    return "".join(f"{value.year:04}" if part == "%Y" else value.strftime(part) for part in parts)


def format_with_isoformat(timestamp):
    precision = "microseconds" if timestamp.microsecond % 1000 else "milliseconds"
    return timestamp.isoformat("T", precision)


def convert_to_zone(timestamp, zone):
    try:
        return timestamp.astimezone(zone)
    except OverflowError:
        return timestamp


def build_local_times(timestamps, zone):
    texts = [timestamp and format_timestamp(timestamp) for timestamp in timestamps]
    return LocalTimeColumns.from_datetimes(to_string_array(texts), zone)


@given(utc_datetime_lists, time_zones, pattern_parts)
def test_datetime_pattern_equals_strftime(timestamps, zone, parts):
    actual = build_local_times(timestamps, zone).format_values("".join(parts))
    assert actual.to_pylist() == [
        timestamp and format_with_strftime(convert_to_zone(timestamp, zone), parts)
        for timestamp in timestamps
    ]


@given(utc_datetime_lists, time_zones)
def test_default_datetime_format_equals_isoformat(timestamps, zone):
    actual = build_local_times(timestamps, zone).format_values(None)
    assert actual.to_pylist() == [
        timestamp and format_with_isoformat(convert_to_zone(timestamp, zone))
        for timestamp in timestamps
    ]


@given(st.lists(st.none() | st.dates(), max_size=8), pattern_parts)
def test_date_pattern_equals_strftime(dates, parts):
    columns = LocalTimeColumns.from_dates(
        to_string_array([day and day.isoformat() for day in dates])
    )
    actual = columns.format_values("".join(parts))
    assert actual.to_pylist() == [day and format_with_strftime(day, parts) for day in dates]
