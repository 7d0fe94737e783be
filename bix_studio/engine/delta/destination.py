"""Checks that a delta's destination still agrees with its state, before and after a run writes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

from bix_studio.errors import BixError, UsageError
from bix_studio.outputs.base import Writer
from bix_studio.outputs.manifest import get_manifest_name, read_manifest
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.timestamps import timestamp_sort_key
from bix_studio.state import runs
from bix_studio.state.delta import DeltaState, TargetSummary
from bix_studio.state.runs import RunRecord
lazy from bix_studio.engine.delta.target_check import TargetCheck
lazy from bix_studio.outputs.database.writer import DatabaseWriter


class TargetChangedError(BixError):
    """Rows were deleted from the target during a run. It is not resumable."""


class DestinationStatus(NamedTuple):
    """What a delta found at its destination."""

    target_summary: TargetSummary | None = None  # For a database.
    has_changed: bool = False  # The database differs from the summary in the state.
    has_compared_cases: bool = False  # The state now marks the cases that the database lacks.
    has_unknown_files: bool = False  # A manifest shows a run that is newer than the state.


def check_destination(
    writer: Writer, record: RunRecord, state: DeltaState | None, check_cancelled: Callable[[], None]
) -> DestinationStatus:
    """Compare the destination of a delta or reconcile run with `state`."""
    if not get_output_format(writer.context.rule).is_database:
        has_unknown_files = state is not None and _has_unknown_manifest(writer, record)
        return DestinationStatus(has_unknown_files=has_unknown_files)
    with _open_target_check(writer, record) as check:
        summary = check.summarize_target()
        has_changed = state is None or summary != state.target
        compares_cases = has_changed or record.flags.reconcile
        if compares_cases:
            check.compare_cases(state, summary, check_cancelled)
    return DestinationStatus(summary, has_changed, compares_cases)


def summarize_target(writer: Writer, record: RunRecord) -> TargetSummary | None:
    """Return the summary of a database target before the run writes; None for files."""
    if not get_output_format(writer.context.rule).is_database:
        return None
    with _open_target_check(writer, record) as check:
        return check.summarize_target()


def summarize_loaded_target(
    writer: Writer, record: RunRecord, initial_summary: TargetSummary
) -> TargetSummary:
    """Return the summary that the target will have once the finished load is committed.

    Raise TargetChangedError if rows that `initial_summary` counted were deleted by someone else.
    """
    database_writer = cast("DatabaseWriter", writer)
    with database_writer.use_load_connection() as connection:
        check = TargetCheck(database_writer, record, connection)
        summary = check.summarize_target(includes_current_run=True)
    expected_count = initial_summary.main_row_count + database_writer.main_row_count_change
    if summary.main_row_count < expected_count:
        raise TargetChangedError(
            f"Rows were deleted from the target after {record.run_id} had checked it:"
            f" expected {expected_count:,} main rows, found {summary.main_row_count:,}.",
            "Start a new run, which sends them again.",
        )
    return summary


@contextmanager
def _open_target_check(writer: Writer, record: RunRecord) -> Iterator[TargetCheck]:
    database_writer = cast("DatabaseWriter", writer)
    with database_writer.repository.database.connect() as connection:
        yield TargetCheck(database_writer, record, connection)


def _has_unknown_manifest(writer: Writer, record: RunRecord) -> bool:
    """Return whether the rule published after its last known run, as when state is restored.

    Missing files prove nothing, because consumers move them away.
    """
    storage = writer.context.storage
    published_runs = runs.list_published_runs(record.identity)
    last_time = max((timestamp_sort_key(run.start_time) for run in published_runs), default="")
    known_locations = {run.manifest_location for run in published_runs}
    overwritten_name = get_manifest_name(writer.staging_area)
    for name in storage.list_manifests():
        if storage.get_location(name) in known_locations and name != overwritten_name:
            continue
        try:
            fields = read_manifest(storage, name)[0]
        except UsageError:
            continue
        is_newer = timestamp_sort_key(fields["pxExtractDateTime"]) > last_time
        if is_newer and fields["pyRuleId"] == writer.context.rule_key:
            return True
    return False
