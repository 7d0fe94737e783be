"""Schedules: a rule, its run options and a cron expression."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from cronsim import CronSim, CronSimError

from bix_studio.errors import ConversionError, UsageError
from bix_studio.rules.model import Notifications
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import parse_time_zone

# Cron templates by preset name.
RECURRENCE_PRESETS = {
    "every 15 minutes": "*/15 * * * *",
    "hourly": "{minute} * * * *",
    "daily": "{minute} {hour} * * *",
    "weekdays": "{minute} {hour} * * 1-5",
    "mondays": "{minute} {hour} * * 1",
    "monthly": "{minute} {hour} 1 * *",
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A recurring run. The state database stores these fields by name."""

    name: str
    rule_file: str
    cron: str
    time_zone: str = "UTC"
    flags: RunOptions = RunOptions()
    paused: bool = False
    # Those of the rule when the schedule was saved, for when its file cannot be read.
    notifications: Notifications | None = None

    def get_next_times(self, after: datetime, count: int) -> list[datetime]:
        """Return the first `count` run times later than `after`, in the schedule's time zone.

        As in cron, a time that a clock change skips or repeats occurs once. Raises UsageError if
        the cron expression or time zone is invalid.
        """
        try:
            if len(self.cron.split()) != 5:
                raise CronSimError("Expected five fields")
            candidates = CronSim(self.cron, after.astimezone(parse_time_zone(self.time_zone)))
            # In a repeated hour, the first occurrence may be earlier than `after`.
            future_times = (time for time in candidates if time.astimezone(UTC) > after)
            next_times = list(islice(future_times, count))
        except ConversionError:
            raise UsageError(
                f"{self.time_zone} is not a time zone.", "Use a name like Europe/Paris."
            ) from None
        except (CronSimError, ValueError) as error:
            raise UsageError(
                f"The recurrence {self.cron!r} is not a valid cron expression: {error}.",
                "Write minute, hour, day, month and weekday, like 0 2 * * 1-5.",
            ) from None
        if not next_times:
            raise UsageError(
                f"The recurrence {self.cron!r} matches no date.", "Check its day and month."
            )
        return next_times

    @property
    def description(self) -> str:
        """The recurrence for display, such as "daily 02:00"; the cron expression if no preset."""
        preset, time_of_day = match_recurrence_preset(self.cron)
        if preset is None:
            return self.cron
        uses_hour = "{hour}" in RECURRENCE_PRESETS[preset]
        return f"{preset} {time_of_day}" if uses_hour else preset


def preset_uses_time(preset: str | None) -> bool:
    """Return whether `preset` names a preset that depends on the time of day."""
    return "{minute}" in RECURRENCE_PRESETS.get(preset or "", "")


def build_cron_expression(preset: str, time_of_day: str) -> str:
    """Return the cron expression for `preset` at `time_of_day` (HH:MM). Raises UsageError."""
    match = re.fullmatch(r"(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])", time_of_day)
    if not match:
        raise UsageError(f"{time_of_day} is not a time of day.", "Write it like 02:00.")
    return RECURRENCE_PRESETS[preset].format(hour=int(match["hour"]), minute=int(match["minute"]))


def match_recurrence_preset(cron: str) -> tuple[str | None, str]:
    """Invert `build_cron_expression`: return the preset of `cron`, or None, and its time."""
    fields = [*cron.split(), "", ""]
    minute, hour = (int(field) if field.isdecimal() else 0 for field in fields[:2])
    presets = (
        preset
        for preset, template in RECURRENCE_PRESETS.items()
        if template.format(hour=hour, minute=minute) == cron
    )
    return next(presets, None), f"{hour:02}:{minute:02}"
