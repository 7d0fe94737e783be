from datetime import date

import pytest

from bix_studio.rules.relative_dates import (
    LAST_EXTRACTION_TIME,
    RELATIVE_DATE_NAMES,
    resolve_relative_date,
)

TODAY = date(2024, 3, 1)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("yesterday", "2024-02-29", "2024-02-29"),
        ("Previous Month", "2024-02-01", "2024-02-29"),
        ("Previous Quarter", "2023-10-01", "2023-12-31"),
        ("Current Week", "2024-02-26", "2024-03-03"),
        ("Last 7 Days", "2024-02-24", "2024-03-01"),
        ("Current and Next Year", "2024-01-01", "2025-12-31"),
    ],
)
def test_resolve_relative_date_returns_inclusive_range(name, first, last):
    assert resolve_relative_date(name, TODAY) == (
        date.fromisoformat(first),
        date.fromisoformat(last),
    )


def test_every_listed_name_except_last_extraction_time_is_a_date_range():
    unresolved = [name for name in RELATIVE_DATE_NAMES if not resolve_relative_date(name, TODAY)]
    assert unresolved == [LAST_EXTRACTION_TIME]
