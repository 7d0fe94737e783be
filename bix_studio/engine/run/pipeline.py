"""The steps of one run: wait for resources, prepare, write and publish."""

from contextlib import ExitStack, closing
from functools import partial

from bix_studio.engine.delta.removal import remove_cases
from bix_studio.engine.endpoints import open_source, open_storage, resolve_endpoint
from bix_studio.engine.execution.chunk_task import ChunkTask
from bix_studio.engine.execution.progress import Stage
from bix_studio.engine.output_preflight import check_output
from bix_studio.engine.run.checkpoints import CheckpointStore
from bix_studio.engine.run.chunk_stream import ChunkStream
from bix_studio.engine.run.collector import ResultCollector
from bix_studio.engine.run.context import RunContext
from bix_studio.engine.run.drift_check import check_drift
from bix_studio.engine.run.notices import iter_end_notices
from bix_studio.engine.run.path_check import check_decisive_paths
from bix_studio.engine.run.position_rejects import save_reject_positions
from bix_studio.engine.run.preparation import (
    PreparedRun,
    create_run_writer,
    load_prepared_run,
    prepare_run,
)
from bix_studio.engine.run.publication import begin_publication, complete_publication
from bix_studio.engine.run.resources import get_checkpoint_directory
from bix_studio.errors import TransientError, UsageError
from bix_studio.messages import Message, name_option, name_setting
from bix_studio.outputs.base import Writer
from bix_studio.outputs.storage.base import Storage
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import Rule
from bix_studio.sources.base import Source
from bix_studio.sources.registry import find_source_kind

QUEUE_POLL_INTERVAL_SECONDS = 0.25


def execute_run(rule: Rule, context: RunContext, retry_keys: frozenset[str] | None) -> None:
    """Execute a new or resumed run on the calling thread. A retry reads only `retry_keys`."""
    _wait_for_resources(context)
    _check_cluster_credentials(rule, context)
    with (
        open_source(rule) as source,
        open_storage(rule, context.spec.output_directory) as storage,
        context.cancellation.register_interrupt(source.interrupt),
    ):
        context.reporter.set_stage(Stage.CONNECTING)
        writer = None
        if context.record.resumable:
            prepared = load_prepared_run(rule, context.record, source)
            context.reporter.log_message("Resumed.")
        else:
            prepared, writer = prepare_run(rule, retry_keys, source, storage, context)
        while True:
            try:
                writer = writer or _create_checked_writer(prepared, source, storage, context)
                _write_output(prepared, source, writer, context)
                break
            except TransientError as error:
                # The target failed. A new writer continues from the checkpoints.
                if context.record.publishing:
                    raise
                writer = None
                context.retry_policy.wait_before_retry(error)
        complete_publication(context.lifecycle, prepared.rule)


def _wait_for_resources(context: RunContext) -> None:
    while (ahead_count := context.reservation.try_acquire()) is not None:
        if context.reporter.snapshot.stage is not Stage.QUEUED:
            context.reporter.log_message(
                "Queued until other runs release enough memory and connections."
            )
        context.reporter.set_stage(Stage.QUEUED, f"behind {ahead_count}")
        context.cancellation.sleep(QUEUE_POLL_INTERVAL_SECONDS)


def _check_cluster_credentials(rule: Rule, context: RunContext) -> None:
    if not context.spec.options.cluster:
        return
    if build_plan(rule).uses_keyed_hash and not rule.definition.mask_key_env:
        raise UsageError(
            Message(
                t"The mask key is in the keyring, and is never sent to"
                t" {name_option('--cluster')} workers."
            ),
            Message(
                t"Use {name_setting('definition.mask_key_env')}, and set that variable on each"
                t" worker."
            ),
        )
    if find_source_kind(rule.source).uses_endpoint and resolve_endpoint(rule, rule.source).secret:
        raise UsageError(
            Message(
                t"The source's password is in the keyring, and is never sent to"
                t" {name_option('--cluster')} workers."
            ),
            Message(
                t"Use {name_setting('source.password_env')}, and set that variable on each worker."
            ),
        )


def _create_checked_writer(
    prepared: PreparedRun, source: Source, storage: Storage, context: RunContext
) -> Writer:
    writer = create_run_writer(prepared.rule, context.record, storage)
    with ExitStack() as on_error, context.cancellation.register_interrupt(writer.interrupt):
        on_error.callback(writer.close)
        check_output(writer, source)
        on_error.pop_all()
    return writer


def _write_output(
    prepared: PreparedRun, source: Source, writer: Writer, context: RunContext
) -> None:
    """Pass every chunk to `writer`, begin the publication, and close `writer`."""

    def close_staged_files() -> None:
        writer.staging_area.close()
        if not context.record.publishing and not writer.is_appendable:
            writer.staging_area.discard()

    delta = prepared.delta
    with ExitStack() as stack:
        stack.enter_context(context.cancellation.register_interrupt(writer.interrupt))
        stack.callback(close_staged_files)
        stack.callback(writer.close)
        pipeline = prepared.build_pipeline(context.record, source)
        task = ChunkTask(
            reader=pipeline.reader,
            extractor=pipeline.extractor,
            encoder=writer.encoder,
            change_detector=delta.detector if delta else None,
            temporary_directory=get_checkpoint_directory(context.record),
        )
        collector = ResultCollector(writer, prepared.estimate, context)
        _write_chunks(ChunkStream(task, prepared.estimate, context), writer, collector, context)
        collector.flush_state()

        check_decisive_paths(prepared.rule, context.record, source, collector)
        check_drift(prepared.original_rule, source, collector.observation, context)
        context.reporter.set_stage(Stage.PUBLISHING)
        save_reject_positions(
            source,
            context.record,
            prepared.file_signatures,
            unread_files=delta.unchanged_files if delta else (),
            check_cancelled=context.cancellation.check_cancelled,
        )
        if delta:
            find_matching_keys = None
            if not pipeline.reader.has_unique_keys and not source.has_case_versions:
                find_matching_keys = partial(prepared.find_matching_keys, context.record, source)
            notices = remove_cases(delta, context.record, writer, find_matching_keys)
            context.reporter.add_notices(notices)
        context.reporter.add_notices(
            iter_end_notices(prepared.rule, context.record, pipeline, source, collector)
        )
        begin_publication(writer, delta, context)


def _write_chunks(
    stream: ChunkStream, writer: Writer, collector: ResultCollector, context: RunContext
) -> None:
    """Open `writer`, and collect the checkpointed chunks and then the rest of the source."""
    checkpoints = CheckpointStore(get_checkpoint_directory(context.record), writer)
    stream.deduct_from_limit(
        batch for _, batches in checkpoints.iter_saved_chunks() for batch in batches
    )
    with closing(stream.iter_results(checkpoints.last_chunk)) as new_results:
        if writer.writes_after_reading:
            for result in new_results:
                checkpoints.save_chunk(result)
        checkpoints.open_writer()
        for chunk, batches in checkpoints.iter_saved_chunks():
            collector.write_chunk(chunk, batches)
        for result in new_results:
            # A run that the supervisor has abandoned must not save another checkpoint.
            if writer.is_appendable:
                collector.write_chunk(result.header, result.batches)
                context.cancellation.check_cancelled()
                checkpoints.save_chunk(result)
            else:
                context.cancellation.check_cancelled()
                with checkpoints.save_chunk_concurrently(result):
                    collector.write_chunk(result.header, result.batches)
