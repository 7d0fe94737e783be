"""Saved schedules, with their due times and last results."""

from typing import NamedTuple

import msgspec

from bix_studio.errors import UsageError
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, Reference
from bix_studio.rules.schedule import Schedule
from bix_studio.state.database import open_transaction


class ScheduleRecord(NamedTuple):
    """A saved schedule, the time at which it is next due, and the result of its last run."""

    schedule: Schedule
    due_time: str
    last_status: str | None
    last_message: str | None
    retry_number: int  # Which retry of a failed run is due; 0 for a regular run.


def list_schedule_records() -> list[ScheduleRecord]:
    """Return all saved schedules, ordered by name."""
    with open_transaction() as connection:
        rows = connection.execute(
            "SELECT settings, due, status, outcome, retries FROM schedules ORDER BY name"
        ).fetchall()
    return [
        ScheduleRecord(msgspec.json.decode(settings, type=Schedule), *other_values)
        for settings, *other_values in rows
    ]


def get_schedule_record(name: str) -> ScheduleRecord:
    """Return the schedule called `name`, ignoring case. Raise UsageError if there is none."""
    records = {record.schedule.name.casefold(): record for record in list_schedule_records()}
    if name.casefold() not in records:
        suggestion = suggest_names(name, (record.schedule.name for record in records.values()))
        raise UsageError(
            f"There is no schedule {name}.",
            suggestion
            or Message(t"List them {Reference('with: bix schedule list', 'in the sidebar')}"),
        )
    return records[name.casefold()]


def upsert_schedule(schedule: Schedule, due_time: str, retry_number: int = 0) -> None:
    """Insert or update `schedule`, keeping the result of its last run."""
    with open_transaction(write=True) as connection:
        connection.execute(
            """INSERT INTO schedules (name, settings, due, retries) VALUES (?, ?, ?, ?)
               ON CONFLICT DO UPDATE
               SET settings = excluded.settings, due = excluded.due, retries = excluded.retries""",
            [schedule.name, msgspec.json.encode(schedule).decode(), due_time, retry_number],
        )


def remove_schedule(name: str) -> None:
    """Delete the schedule called `name`. Raise UsageError if there is none."""
    stored_name = get_schedule_record(name).schedule.name
    with open_transaction(write=True) as connection:
        connection.execute("DELETE FROM schedules WHERE name = ?", [stored_name])


def record_schedule_result(
    record: ScheduleRecord, next_due_time: str, status: str, message: str, retry_number: int
) -> None:
    """Store a run's result and `next_due_time`, unless an edit during the run set a due time."""
    with open_transaction(write=True) as connection:
        name = record.schedule.name
        connection.execute(
            "UPDATE schedules SET status = ?, outcome = ? WHERE name = ?", [status, message, name]
        )
        connection.execute(
            "UPDATE schedules SET due = ?, retries = ? WHERE name = ? AND due = ?",
            [next_due_time, retry_number, name, record.due_time],
        )
