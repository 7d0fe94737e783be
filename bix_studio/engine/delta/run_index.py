"""Identifies the run that wrote a row of the target, by the rule's history."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import NamedTuple

from bix_studio.outputs.database.inventory import RunMarker
from bix_studio.state.runs import PublishedRun, RunRecord, list_published_runs

UNKNOWN_RUN_NUMBER = 2**62  # Later than every known run, as after an older state was restored.

# A column without a time zone can shift a time by a multiple of this.
_ZONE_OFFSET_UNIT_SECONDS = 900
_FRACTION_TOLERANCE_SECONDS = 0.004  # SQL Server's DATETIME counts in 1/300 s.


class IdentifiedRun(NamedTuple):
    """The run of a target's row, relative to the delta that is running."""

    number: int
    belongs_to_rule: bool
    belongs_to_other_delta: bool = False  # The rule wrote it with another source, -c or -P.
    has_subclasses: bool = False


class RunIndex:
    """Looks up run markers among the published runs of a rule and the run `record`."""

    def __init__(
        self, record: RunRecord, recorded_runs: Iterable[RunMarker], foreign_run_ids: Iterable[str]
    ) -> None:
        """The target attributes `recorded_runs` to the rule, and `foreign_run_ids` to others."""
        self._foreign_run_ids = set(foreign_run_ids)
        self._state_key = record.scope
        self._recorded_ids = {marker.run_id for marker in recorded_runs}
        self._default_id_pattern = re.compile(re.escape(record.rule) + r"-\d+")
        current_run = PublishedRun(
            record.number, record.run_id, record.time, record.scope, record.flags.subclasses
        )
        self._runs_by_id: dict[str, list[PublishedRun]] = {}
        self._runs_by_time: dict[datetime, PublishedRun] = {}
        for run in (*list_published_runs(record.identity), current_run):
            start_time = datetime.fromisoformat(run.start_time)
            self._runs_by_id.setdefault(run.run_id.rstrip(" "), []).append(run)
            self._runs_by_time[start_time.replace(microsecond=0)] = run
            self._runs_by_time[start_time] = run
        self.identify_run = cache(self._identify_run)

    def _identify_run(self, marker: RunMarker) -> IdentifiedRun:
        if run := self._find_run(marker):
            return IdentifiedRun(
                run.number,
                belongs_to_rule=True,
                belongs_to_other_delta=run.state_key != self._state_key,
                has_subclasses=bool(run.has_subclasses),
            )
        belongs_to_rule = marker.run_id is not None and (
            marker.run_id in self._recorded_ids or self._is_unclaimed_default_id(marker.run_id)
        )
        return IdentifiedRun(UNKNOWN_RUN_NUMBER, belongs_to_rule)

    def _is_unclaimed_default_id(self, run_id: str) -> bool:
        """Profiles, and other rules of the same name, have the same default identifiers."""
        is_default_id = self._default_id_pattern.fullmatch(run_id) is not None
        return is_default_id and run_id not in self._foreign_run_ids

    def _find_run(self, marker: RunMarker) -> PublishedRun | None:
        if marker.run_id is None:
            return self._runs_by_time.get(marker.start_time) if marker.start_time else None
        # After a restore, the state and the target can have different runs with one identifier.
        for run in reversed(self._runs_by_id.get(marker.run_id, [])):
            if marker.start_time is None or _is_same_time(marker.start_time, run.start_time):
                return run
        return None


def _is_same_time(stored_time: datetime, start_time: str) -> bool:
    """Return whether a column of any precision and time zone stores `start_time` that way."""
    seconds = (stored_time - datetime.fromisoformat(start_time)).total_seconds()
    difference = abs(
        seconds - round(seconds / _ZONE_OFFSET_UNIT_SECONDS) * _ZONE_OFFSET_UNIT_SECONDS
    )
    return difference < (_FRACTION_TOLERANCE_SECONDS if stored_time.microsecond else 1)
