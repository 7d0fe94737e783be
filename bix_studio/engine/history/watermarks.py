"""Shows, sets and rewinds the watermark of a delta rule."""

from dataclasses import dataclass
from datetime import UTC, datetime

from bix_studio.engine.endpoints import compute_state_key
from bix_studio.engine.run.recovery import lock_rule, recover_interrupted_runs
from bix_studio.errors import UsageError
from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, Reference
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import build_predicate
from bix_studio.rules.model import Condition, Rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.timestamps import format_timestamp, timestamp_sort_key
from bix_studio.sources.registry import find_source_kind
from bix_studio.state import runs
from bix_studio.state.database import open_transaction
from bix_studio.state.delta import DeltaState, DeltaStore
lazy from bix_studio.engine.delta.planning import compute_window_start
lazy from bix_studio.engine.delta.rule_changes import get_backfill_reason


@dataclass(frozen=True)
class DeltaStatus:
    """The state of a delta, for display. `str` describes what the next run will read."""

    has_run: bool
    watermark: str | None
    window_start: str | None
    backfill_reason: str | None
    last_extraction_time: str | None

    def __str__(self) -> str:
        if not self.has_run:
            return "No delta has run for this source and destination: the next reads every case."
        if not self.window_start:
            return "The next run compares what it reads with what has been delivered."
        return f"The watermark is {self.watermark}. The next run reads from {self.window_start}."


def get_delta_status(rule: Rule, options: RunOptions) -> DeltaStatus:
    """Return the delta's state for the destination that `rule` and `options` select."""
    state_key = compute_state_key(rule, options)
    state = DeltaStore.load_state(state_key)
    last_run = runs.find_last_unrestricted_run(rule.identity, state_key)
    has_window = find_source_kind(rule.source).supports_watermark_window
    return DeltaStatus(
        has_run=state is not None,
        watermark=state.watermark if state else None,
        window_start=compute_window_start(rule, state) if has_window else None,
        backfill_reason=get_backfill_reason(rule, state_key),
        last_extraction_time=last_run.time if last_run else None,
    )


def set_watermark(rule: Rule, options: RunOptions, date_text: str) -> str:
    """Start the feed with the cases changed since `date_text`, and return a message.

    A feed that has delivered cases is rewound instead, since it cannot move forward without loss.
    """
    start_time = _parse_watermark(rule, date_text)
    if start_time and timestamp_sort_key(start_time) > timestamp_sort_key(
        format_timestamp(datetime.now(UTC))
    ):
        raise UsageError(
            f"{start_time} is in the future, so the changes until then would be lost.",
            "Enter an earlier time.",
        )
    with lock_rule(rule):
        recover_interrupted_runs(rule, keep_checkpoints=False)
        state_key = compute_state_key(rule, options)
        store = DeltaStore.get_or_create(state_key)
        if not store.has_keys():
            with open_transaction(write=True) as connection:
                store.save_state(
                    connection, DeltaState(watermark=start_time, start_time=start_time)
                )
            return f"The feed starts at {start_time}: cases last changed before then are left out."
        state = DeltaStore.load_state(state_key)
        if not state or not state.watermark:
            raise UsageError(
                f"{rule.name} has already delivered cases, so its start cannot be set.",
                Message(
                    t"To send the cases changed since a date again, use"
                    t" {Reference('--rewind', 'Rewind')}."
                ),
            )
    return rewind_watermark(rule, options, date_text)


def rewind_watermark(rule: Rule, options: RunOptions, date_text: str | None) -> str:
    """Make the next run write the cases changed since `date_text`; with None, all cases.

    Return a message with the old and new watermarks.
    """
    watermark = None if date_text is None else _parse_watermark(rule, date_text)
    with lock_rule(rule):
        recover_interrupted_runs(rule, keep_checkpoints=False)
        state_key = compute_state_key(rule, options)
        state = DeltaStore.load_state(state_key)
        if state is None:
            raise UsageError(
                f"{rule.name} has no watermark to rewind.", "Its next run reads every case."
            )
        if (
            watermark
            and state.watermark
            and timestamp_sort_key(watermark) > timestamp_sort_key(state.watermark)
        ):
            raise UsageError(
                f"The watermark is {state.watermark}, and moving it forward to {watermark}"
                " would lose cases.",
                "Enter an earlier time.",
            )
        store = DeltaStore.get_or_create(state_key)
        with open_transaction(write=True) as connection:
            store.rewind_watermark(connection, state, watermark)
        message = (
            f"The watermark was rewound from {state.watermark or 'none'}"
            f" to {watermark or 'the beginning'}."
        )
        if last_run := runs.find_last_unrestricted_run(rule.identity, state_key):
            runs.append_log(last_run, message)
        return message


def _parse_watermark(rule: Rule, date_text: str) -> str | None:
    """Parse `date_text` as a filter condition would, which allows relative dates."""
    try:
        condition = Condition(
            property=".x", operator="greater than or equal", value=date_text, type="datetime"
        )
        return build_predicate(rule, condition, FilterContext()).intervals[0].low
    except ValueError:
        raise UsageError(
            f"{truncate_text(date_text, 40)!r} is not a date and time.",
            "Write it like 2025-03-05 14:15, or Yesterday.",
        ) from None
