"""The due times that the scheduler computes from a recurrence."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from bix_studio.errors import UsageError
from bix_studio.rules.schedule import Schedule


@pytest.mark.parametrize(
    ("cron", "start_date", "expected_intervals_hours"),
    [("30 2 * * *", "2025-03-08", [23.5, 23.5]), ("30 1 * * *", "2025-11-01", [24, 25])],
)
def test_daylight_saving_change_keeps_one_run_per_day(cron, start_date, expected_intervals_hours):
    schedule = Schedule(name="s", rule_file="r", cron=cron, time_zone="America/New_York")
    times = [datetime.fromisoformat(start_date).replace(tzinfo=UTC)]
    for _ in range(3):
        run_end_time = times[-1] + timedelta(minutes=45)
        times.append(schedule.get_next_times(run_end_time, 1)[0].astimezone(UTC))

    intervals = [(later - earlier) / timedelta(hours=1) for earlier, later in pairwise(times[1:])]
    assert intervals == expected_intervals_hours


@pytest.mark.parametrize("cron", ["", "61 * * * *", "0 0 30 2 *", "* * * * * *"])
def test_invalid_recurrence_is_usage_error(cron):
    with pytest.raises(UsageError, match="recurrence"):
        Schedule(name="s", rule_file="r", cron=cron).get_next_times(datetime.now(UTC), 1)
