"""Lists, purges and verifies past runs."""

import os
from contextlib import suppress

import msgspec

from bix_studio.engine.endpoints import open_storage, resolve_destination
from bix_studio.engine.execution.progress import is_process_alive
from bix_studio.engine.run.lifecycle import RunLifecycle
from bix_studio.engine.run.ownership import get_run_destination, is_foreign_run
from bix_studio.engine.run.recovery import lock_rule, recover_interrupted_runs
from bix_studio.engine.run.resources import load_executed_rule, open_target_runs
from bix_studio.errors import BixError, UsageError
from bix_studio.formatting import format_count, suggest_names
from bix_studio.messages import Message, Reference
from bix_studio.outputs.model import hash_rule_identity
from bix_studio.outputs.storage.base import is_remote
from bix_studio.outputs.verification import VerificationResult, verify_manifest
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format, uses_target_database
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.database import open_transaction
from bix_studio.state.delta import DeltaStore
from bix_studio.state.rejects import iter_written_keys, reopen_rejects
from bix_studio.state.runs import SUCCESS_STATUSES, RunKind, RunRecord
lazy from bix_studio.engine.design.trial_run import TRIAL_ID_PREFIX

MAX_SUGGESTION_CANDIDATES = 200


def list_run_history(rule: Rule, limit: int = -1) -> list[RunRecord]:
    """Return the rule's runs, newest first. A run whose process has died is shown as failed."""
    return list(map(refresh_record, runs.list_runs(rule.identity, limit)))


def list_all_run_history(limit: int = -1) -> list[RunRecord]:
    """Return the runs of all rules, newest first, other than trial runs."""
    records = runs.query_runs("rule NOT GLOB ?", [f"{TRIAL_ID_PREFIX}*"], limit)
    return list(map(refresh_record, records))


def refresh_record(record: RunRecord) -> RunRecord:
    """Return `record` for display: failed if its process has died, and with its destination."""
    if not record.destination:
        with suppress(BixError):  # Its saved connection may have been deleted.
            record = msgspec.structs.replace(record, destination=get_run_destination(record))
    lifecycle = RunLifecycle(record)
    if record.status == "running" and not is_process_alive(record.process):
        lifecycle.mark_interrupted()  # Not saved: only the holder of the rule's lock may.
    return lifecycle.record


def get_run_by_id(rule: Rule, run_id: str) -> RunRecord:
    """Return the successful run with `run_id`, or else the latest. Raise if there is none."""
    records = list(map(refresh_record, runs.list_runs_by_id(rule.identity, run_id)))
    if not records:
        candidates = runs.list_runs(rule.identity, MAX_SUGGESTION_CANDIDATES)
        suggestion = suggest_names(run_id, (record.run_id for record in candidates))
        raise UsageError(
            f"{rule.name} has no run {run_id}.",
            suggestion
            or Message(t"List its runs {Reference('with: bix history', 'in Execution History')}"),
        )
    records = [record for record in records if not is_foreign_run(record, rule)] or records
    return next((record for record in records if record.status in SUCCESS_STATUSES), records[0])


def describe_purge(current_rule: Rule, record: RunRecord) -> str:
    """Describe what purging the run would delete. Raise UsageError if it cannot be purged."""
    _require_purgeable(current_rule, record)
    rule = load_executed_rule(record)
    if not get_output_format(rule).is_database:
        files = format_count(len(record.checksums), "file")
        return f"This deletes {files} of {record.run_id} from {record.directory}."
    description = (
        f"This deletes the rows of {record.run_id} from every table of {record.destination}."
    )
    if rule.file_specification.load == "replace":
        description += (
            " The run replaced earlier versions of its cases, and purging cannot restore them."
        )
    return description


def purge_run(rule: Rule, run_id: str) -> str:
    """Delete a run's rows and files, so that the next delta writes its cases again.

    Return a message that says what was deleted.
    """
    with lock_rule(rule):
        recover_interrupted_runs(rule, keep_checkpoints=False)
        record = get_run_by_id(rule, run_id)
        _require_purgeable(rule, record)
        executed_rule = load_executed_rule(record)
        is_database_load = get_output_format(executed_rule).is_database
        if is_database_load:
            with open_target_runs(record, executed_rule) as repository:
                repository.require_run_columns()
        # Revert the state first: if a later step fails, cases are duplicated rather than lost.
        _revert_state(record)
        row_count = 0
        if uses_target_database(executed_rule):
            with open_target_runs(record, executed_rule) as repository:
                row_count = repository.purge_run(loaded=is_database_load)
        file_count = _delete_published_files(record, executed_rule)
        RunLifecycle(record).mark_purged()

        deleted = format_count(file_count, "file")
        if is_database_load:
            deleted = f"{format_count(row_count, 'row')} and {deleted}"
        message = f"Purged {run_id}: {deleted} removed from {record.destination}."
        if skipped_count := len(record.checksums) - file_count:
            message += f" {skipped_count} of its files had been moved or changed, and were skipped."
        runs.append_log(record, message)
        return message


def verify_published_run(manifest_location: str) -> list[VerificationResult]:
    """Check a run's outputs against its manifest.

    The credentials for a server or a target database come from the rule in the run history.
    """
    rule = Rule(name="")
    if is_remote(manifest_location):
        directory, manifest_name = manifest_location.rsplit("/", 1)
        if record := runs.find_run_by_manifest(manifest_location):
            rule = load_executed_rule(record)
    else:
        directory, manifest_name = os.path.split(manifest_location)
    with open_storage(rule, directory) as storage:
        return verify_manifest(storage, manifest_name, _count_target_rows)


def _require_purgeable(rule: Rule, record: RunRecord) -> None:
    """Raise UsageError unless `record` was published by `rule` to its current destination."""
    if record.status not in SUCCESS_STATUSES:
        raise UsageError(f"{record.run_id} has nothing to purge: its status is {record.status}.")
    if is_foreign_run(record, rule):
        raise UsageError(
            f"{record.run_id} was delivered to {record.destination} by {record.rule_file},"
            " another file with the same id.",
            "To purge it, name that file.",
        )
    options = RunOptions(directory=record.directory if record.flags.directory else None)
    # The run's own copy of the rule is used to connect, and its saved connection may have changed.
    for candidate in (rule, load_executed_rule(record)):
        if (destination := resolve_destination(candidate, options)) != record.destination:
            raise UsageError(
                f"{record.run_id} was delivered to {record.destination},"
                f" but the rule's destination is now {destination}.",
                "To purge it, set the destination back first.",
            )


def _revert_state(record: RunRecord) -> None:
    """Undo the run's effect on the delta state and the open rejects."""
    state = DeltaStore.load_state(record.scope)
    store = DeltaStore.get_or_create(record.scope) if state else None
    with open_transaction(write=True) as connection:
        if record.kind is RunKind.RETRY:
            for keys in list(iter_written_keys(connection, record.number)):
                reopen_rejects(connection, record, keys)
        if store and state:
            store.revert_run(connection, state, record.number)


def _delete_published_files(record: RunRecord, rule: Rule) -> int:
    """Delete the run's unmodified files, the manifest first, and return their count."""
    with open_storage(rule, record.directory) as storage:
        file_names = [
            file_name
            for file_name, checksum in reversed(record.checksums.items())
            if storage.has_checksum(file_name, checksum)
        ]
        for file_name in file_names:
            storage.check_removable(file_name)
        for file_name in file_names:
            storage.remove(file_name)
    return len(file_names)


def _count_target_rows(table_path: str, rule_key: str, run_id: str) -> int | None:
    for record in runs.list_runs_by_id(None, run_id):
        rule = load_executed_rule(record)
        if hash_rule_identity(rule.identity) == rule_key:
            with open_target_runs(record, rule) as repository:
                return repository.count_rows_by_path(table_path)
    return None
