from datetime import UTC, datetime

from hypothesis import example, given
from hypothesis import strategies as st

from bix_studio.rules.timestamps import format_timestamp, parse_naive_utc, timestamp_sort_key


def format_naive_utc(timestamp):
    return format_timestamp(timestamp.replace(tzinfo=UTC))


@given(st.lists(st.datetimes(), max_size=5))
@example([datetime(2025, 1, 1, microsecond=250_001), datetime(2025, 1, 1, microsecond=250_000)])
def test_timestamp_sort_key_orders_chronologically(timestamps):
    expected = [format_naive_utc(timestamp) for timestamp in sorted(timestamps)]
    assert sorted(map(format_naive_utc, timestamps), key=timestamp_sort_key) == expected


@given(st.datetimes())
def test_parse_naive_utc_inverts_format_timestamp(timestamp):
    assert parse_naive_utc(format_naive_utc(timestamp)) == timestamp
