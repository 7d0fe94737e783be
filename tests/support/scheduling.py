"""Helpers for tests of schedules."""

from datetime import UTC, datetime, timedelta

from bix_studio.rules.timestamps import format_timestamp
from bix_studio.state.schedules import get_schedule_record, upsert_schedule


def make_due(name):
    """Set the due time of the schedule `name` to three days ago."""
    due_time = format_timestamp(datetime.now(UTC) - timedelta(days=3))
    record = get_schedule_record(name)
    upsert_schedule(record.schedule, due_time, record.retry_number)
