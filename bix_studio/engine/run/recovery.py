"""The rule lock, and the completion or cleanup of runs that did not finish."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bix_studio.engine.endpoints import open_storage
from bix_studio.engine.run.lifecycle import RunLifecycle
from bix_studio.engine.run.publication import complete_publication, load_pending_commit
from bix_studio.engine.run.resources import (
    get_checkpoint_directory,
    load_executed_rule,
    open_target_runs,
)
from bix_studio.errors import AlreadyRunningError, BixError
from bix_studio.outputs.model import hash_rule_identity
from bix_studio.outputs.storage.base import is_remote
from bix_studio.outputs.storage.staging import PublicationError, get_staging_name, park_staged_files
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.state import runs
from bix_studio.state.database import get_state_directory
from bix_studio.state.rejects import delete_case_results
from bix_studio.state.runs import RunRecord


@contextmanager
def lock_rule(rule: Rule) -> Iterator[None]:
    """Hold the rule's lock, or raise AlreadyRunningError. The OS releases it if the holder dies."""
    lock = FileLock(get_state_directory("locks") / f"{hash_rule_identity(rule.identity)}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise AlreadyRunningError(
            f"{rule.name} is already running.", "Wait for that run, or cancel it."
        ) from None
    try:
        yield
    finally:
        lock.release()


def recover_interrupted_runs(rule: Rule, *, keep_checkpoints: bool) -> list[RunRecord]:
    """Complete each committed publication and clean up the other unfinished runs.

    The caller holds the rule's lock. Return the completed and resumable runs, newest first.
    """
    recovered_records = []
    for record in runs.list_unfinished_runs(rule.identity):
        lifecycle = RunLifecycle(record)
        if record.publishing and _try_complete_publication(lifecycle):
            recovered_records.append(lifecycle.record)
            continue
        lifecycle.abort_publication()
        if lifecycle.record.status == "running":
            lifecycle.mark_interrupted()
        if not keep_checkpoints:
            lifecycle.mark_not_resumable()
        clean_up_failed_run(lifecycle, rule)
        if lifecycle.record.resumable:
            recovered_records.append(lifecycle.record)
    return recovered_records


def discard_other_runs(current_record: RunRecord, rule: Rule) -> None:
    """Delete the checkpoints of the rule's earlier runs, which the current run supersedes."""
    for record in runs.list_unfinished_runs(rule.identity):
        if record.number != current_record.number:
            lifecycle = RunLifecycle(record)
            lifecycle.mark_not_resumable()
            clean_up_failed_run(lifecycle, rule)


def clean_up_failed_run(
    lifecycle: RunLifecycle, rule: Rule, *, include_remote: bool = True
) -> None:
    """Save an unpublished run, and delete its staged data unless it can be resumed.

    With `include_remote` false, files staged on a server are left for the next run to delete,
    so that this call does not wait for the network.
    """
    record = lifecycle.record
    if record.resumable and not is_remote(record.directory):
        park_staged_files(Path(record.directory), get_checkpoint_directory(record))
    elif include_remote or not is_remote(record.directory):
        with suppress(BixError), open_storage(rule, record.directory) as storage:
            storage.remove_directory(get_staging_name(record.token))
    if not record.resumable:
        shutil.rmtree(get_checkpoint_directory(record), ignore_errors=True)
    lifecycle.mark_unpublished()
    delete_case_results(record)


def _try_complete_publication(lifecycle: RunLifecycle) -> bool:
    rule = load_executed_rule(lifecycle.record)
    if get_output_format(rule).is_database:
        is_committed = _is_load_committed(lifecycle, rule)
    else:
        # If the staged files have been deleted, the watermark must not advance past their cases.
        rename_plan = load_pending_commit(lifecycle.record).publication
        with open_storage(rule, lifecycle.record.directory) as storage:
            is_committed = rename_plan.is_intact(storage, lifecycle.record.checksums)
    if not is_committed:
        return False
    try:
        complete_publication(lifecycle, rule, is_recovery=True)
    except PublicationError as error:
        lifecycle.mark_not_resumable()
        lifecycle.mark_failed(str(error))
        return False
    runs.append_log(lifecycle.record, "The publication was completed after an interruption.")
    return True


def _is_load_committed(lifecycle: RunLifecycle, rule: Rule) -> bool:
    """Look for the run in the target. If the target cannot show it, fail the run and raise."""
    record = lifecycle.record
    with open_target_runs(record, rule) as repository:
        if repository.has_run_columns() or not record.written:
            return repository.is_committed()
        if rule.file_specification.load == "replace":
            return False  # Loading the cases again does no harm.
        if row_counts := load_pending_commit(record).row_counts:
            with repository.database.connect() as connection:
                row_count = repository.count_main_rows(connection)
            if row_count in row_counts:
                return row_count == row_counts[1]
    lifecycle.abort_publication()
    lifecycle.mark_not_resumable()
    lifecycle.mark_failed("The run was interrupted during its commit.")
    clean_up_failed_run(lifecycle, rule)
    raise BixError(
        f"{record.run_id} was interrupted during its commit,"
        " and the target, which has no run columns, has changed since."
        " It cannot show whether those rows were loaded.",
        "Check the target for those rows. The next run loads the same cases again.",
    )
