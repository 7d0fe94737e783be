"""Publishes a run atomically: saves a journal, commits, and applies the journal idempotently."""

import shutil
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from bix_studio.engine.endpoints import open_storage
from bix_studio.engine.run.lifecycle import PublishedOutputs, RunLifecycle
from bix_studio.engine.run.resources import get_checkpoint_directory, open_target_runs
from bix_studio.messages import Message
from bix_studio.outputs.manifest import get_manifest_name, list_manifest_files, write_manifest
from bix_studio.outputs.model import NO_WATERMARK, ManifestEntry, OutputKind, RunSummary
from bix_studio.outputs.storage.staging import PublicationError, RenamePlan, StagingArea
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format, uses_target_database
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.state.delta import DeltaState, DeltaStore
from bix_studio.state.rejects import update_open_rejects
from bix_studio.state.runs import RunOutput, RunRecord
lazy from bix_studio.engine.delta.destination import summarize_loaded_target
lazy from bix_studio.engine.delta.planning import DeltaPlan
lazy from bix_studio.engine.run.context import RunContext
lazy from bix_studio.outputs.base import Writer


@dataclass(frozen=True)
class PendingCommit:
    """The journal of a publication. The field names are stored as JSON keys."""

    publication: RenamePlan
    summary: RunSummary
    ledger: DeltaStore | None
    delta_state: DeltaState | None
    # For a target without run columns: the main table's rows before and after the commit.
    row_counts: tuple[int, int] | None = None


def load_pending_commit(record: RunRecord) -> PendingCommit:
    """Return the journal of a run that has begun publishing."""
    return msgspec.convert(record.publishing, PendingCommit)


def begin_publication(writer: Writer, delta: DeltaPlan | None, context: RunContext) -> None:
    """Finish the staged output, save the journal and commit any database load.

    Once the journal is saved, the run can no longer be cancelled.
    """
    record = context.record
    staging_area = writer.staging_area
    next_state = delta.next_state if delta else None
    staging_area.require_staged_files()
    entries = (*writer.finish(), *staging_area.finalize_files())
    if delta and next_state and delta.target_summary:
        target_summary = summarize_loaded_target(writer, record, delta.target_summary)
        next_state = msgspec.structs.replace(next_state, target=target_summary)
    summary = RunSummary(
        ended=format_timestamp(datetime.now(UTC)),
        seconds=context.reporter.measure_elapsed_time(),
        written=record.written,
        rejected=record.rejected,
        window_start=record.window_start,
        watermark=(record.watermark or NO_WATERMARK) if delta and delta.moves_watermark else None,
        entries=entries,
    )
    write_manifest(staging_area, summary)
    manifest_name = get_manifest_name(staging_area)
    obsolete_names: list[str] = []
    if manifest_name and writer.context.rule.file_specification.overwrite:
        obsolete_names += list_manifest_files(writer.context, manifest_name)
    pending = PendingCommit(
        publication=staging_area.prepare_publication(obsolete_names),
        summary=summary,
        ledger=delta.detector.store if delta else None,
        delta_state=next_state,
        row_counts=writer.count_unmarked_rows(),
    )
    outputs = _describe_outputs(entries, manifest_name, staging_area)
    context.cancellation.disable()
    context.lifecycle.mark_publishing(outputs, msgspec.to_builtins(pending))
    writer.commit(summary)


def complete_publication(lifecycle: RunLifecycle, rule: Rule, *, is_recovery: bool = False) -> None:
    """Publish the files, then the manifest, and only then advance the watermark.

    Any database load must already be committed. `is_recovery` repeats this after a crash.
    """
    record = lifecycle.record
    pending = load_pending_commit(record)
    _publish_files(lifecycle, rule, pending.publication, is_recovery=is_recovery)
    if uses_target_database(rule) and not get_output_format(rule).is_database:
        with open_target_runs(record, rule) as repository:
            repository.record_file_manifest(pending.summary)

    def update_state(connection: sqlite3.Connection) -> None:
        if pending.ledger:
            pending.ledger.commit_run(connection, record.number, pending.delta_state)
        update_open_rejects(connection, record)

    lifecycle.mark_succeeded(update_state)
    shutil.rmtree(get_checkpoint_directory(record), ignore_errors=True)


def _publish_files(
    lifecycle: RunLifecycle, rule: Rule, rename_plan: RenamePlan, *, is_recovery: bool
) -> None:
    record = lifecycle.record
    overwrite = rule.file_specification.overwrite
    with open_storage(rule, record.directory) as storage:
        try:
            rename_plan.complete(
                storage, record.checksums, overwrite=overwrite, is_recovery=is_recovery
            )
        except PublicationError as error:
            if not get_output_format(rule).is_database:
                lifecycle.abort_publication()
                raise
            # The rows are committed, so the state must advance even without the manifest file.
            storage.remove_directory(rename_plan.staging)
            lifecycle.drop_files(
                Message(t"The rows were loaded, without the run's files: {error.message}")
            )


def _describe_outputs(
    entries: Iterable[ManifestEntry], manifest_name: str | None, staging_area: StagingArea
) -> PublishedOutputs:
    storage = staging_area.storage
    outputs = PublishedOutputs(
        manifest_location=storage.get_location(manifest_name) if manifest_name else None,
        checksums=staging_area.get_checksums(),
    )
    for entry in entries:
        is_file = entry.size is not None
        location = storage.get_location(entry.archive or entry.name) if is_file else entry.name
        match entry.kind:
            case OutputKind.SCHEMA:
                outputs.schema_location = location
            case OutputKind.REJECTS:
                outputs.rejects_location = location
            case OutputKind.ARCHIVE:
                pass  # Its members have their own entries.
            case OutputKind.TABLE | OutputKind.REMOVED_KEYS:
                outputs.tables.append(RunOutput(entry.path, entry.table, location, entry.rows))
                if entry.kind is OutputKind.REMOVED_KEYS:
                    outputs.removed_count += entry.rows
    return outputs
