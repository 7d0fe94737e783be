"""The checks and decisions before a run's first chunk, which are saved for resuming."""

import pickle
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from bix_studio import __version__
from bix_studio.engine.all_properties import expand_all_properties
from bix_studio.engine.delta.planning import DeltaPlan, index_file_keys, plan_delta
from bix_studio.engine.execution.progress import Progress, Stage
from bix_studio.engine.execution.sizing import Workload
from bix_studio.engine.extraction import (
    ExtractionPipeline,
    build_extraction_pipeline,
    build_filter_context,
)
from bix_studio.engine.output_preflight import (
    check_output,
    create_writer,
    get_initial_file_names,
    prepare_manifest_tables,
)
from bix_studio.engine.run.context import RunContext
from bix_studio.engine.run.notices import iter_start_notices
from bix_studio.engine.run.ownership import require_exclusive_tables
from bix_studio.engine.run.position_rejects import locate_retry_keys
from bix_studio.engine.run.recovery import discard_other_runs
from bix_studio.engine.run.resources import (
    build_output_context,
    get_checkpoint_directory,
    get_run_metadata,
)
from bix_studio.engine.target_extension import add_missing_columns, extends_target
from bix_studio.errors import FullLoadRequiredError, UsageError
from bix_studio.messages import Message, name_option
from bix_studio.outputs.base import Writer
from bix_studio.outputs.manifest import get_manifest_name, has_delta_manifest
from bix_studio.outputs.storage.base import Storage
from bix_studio.outputs.storage.local import require_free_space
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.rules.model import Rule
from bix_studio.rules.serializer import serialize_rule
from bix_studio.sources.base import Source, SourceEstimate
from bix_studio.state import runs
from bix_studio.state.delta import DeltaStore
from bix_studio.state.runs import SUCCESS_STATUSES, RunKind, RunRecord, RunSpec

MAX_SEQUENCE_SKIPS = 100_000
PREPARED_RUN_FILE_NAME = "setup"


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    """The decisions of a run. It is pickled with the checkpoints, so that a resume repeats them."""

    application_version: str
    original_rule: Rule
    rule: Rule  # With Get All Properties expanded.
    filter_context: FilterContext
    file_signatures: dict[str, str]
    retry_keys: frozenset[str] | None
    delta: DeltaPlan | None = None
    estimate: SourceEstimate = SourceEstimate(0, 0)

    def build_pipeline(self, record: RunRecord, source: Source) -> ExtractionPipeline:
        """Return the run's reader and extractor."""
        arguments = (self.rule, record.flags, source, self.filter_context, get_run_metadata(record))
        if self.delta is None:
            return build_extraction_pipeline(*arguments, keys=self.retry_keys)
        return build_extraction_pipeline(
            *arguments,
            keys=self.retry_keys,
            window=self.delta.detector.window,
            source_filter=self.delta.source_filter,
            extra_paths=self.delta.watermark_paths,
            unchanged_files=self.delta.unchanged_files,
        )

    def find_matching_keys(
        self, record: RunRecord, source: Source, keys: frozenset[str]
    ) -> set[str]:
        """Return those of `keys` that have a case which matches the filter, at any time."""
        pipeline = replace(self, delta=None, retry_keys=keys).build_pipeline(record, source)
        chunks = pipeline.reader.iter_chunks(pipeline.reader.estimate_size(), len(keys))
        results = map(pipeline.extractor.extract_batch, pipeline.iter_batches(chunks))
        return {
            key for result in results for key in result.keys.filter(result.match_mask).to_pylist()
        }


def create_run_writer(rule: Rule, record: RunRecord, storage: Storage) -> Writer:
    """Return a writer for the run's current identifier."""
    output_context = build_output_context(rule, record, storage)
    return create_writer(output_context, get_checkpoint_directory(record))


def load_prepared_run(rule: Rule, record: RunRecord, source: Source) -> PreparedRun:
    """Return the saved decisions of a run. Raise UsageError if they no longer apply."""
    prepared = None
    with suppress(Exception):  # The file is missing, corrupt, or from another version.
        file = get_checkpoint_directory(record) / PREPARED_RUN_FILE_NAME
        prepared = pickle.loads(file.read_bytes())
    if not isinstance(prepared, PreparedRun) or prepared.application_version != __version__:
        reason = "its checkpoints are missing, corrupt or from another version"
    elif prepared.original_rule != rule:
        reason = "the rule has changed"
    elif prepared.file_signatures != source.get_file_signatures():
        reason = "a source file has changed"
    else:
        return prepared
    raise UsageError(
        f"{record.run_id} cannot be resumed: {reason}.", "Start a new run; no data is lost."
    )


def prepare_run(
    original_rule: Rule,
    retry_keys: frozenset[str] | None,
    source: Source,
    storage: Storage,
    context: RunContext,
) -> tuple[PreparedRun, Writer]:
    """Validate and plan a new run, and make it resumable.

    Return its decisions and its checked, unopened writer, which the caller closes.
    """
    filter_context = build_filter_context(original_rule, context.spec.options, source)
    rule = _expand_rule(original_rule, source, context)
    require_exclusive_tables(rule, context.record)
    if retry_keys is not None:
        retry_keys = locate_retry_keys(
            source, context.record, retry_keys, context.cancellation.check_cancelled
        )
    if extends_target(original_rule):
        context.reporter.add_notices(add_missing_columns(rule))
    prepared = PreparedRun(
        application_version=__version__,
        original_rule=original_rule,
        rule=rule,
        filter_context=filter_context,
        file_signatures=source.get_file_signatures(),
        retry_keys=retry_keys,
    )
    checkpoint_directory = get_checkpoint_directory(context.record)
    with ExitStack() as on_error:
        writer = _create_first_writer(rule, source, storage, context)
        on_error.callback(writer.close)
        require_free_space(checkpoint_directory)
        prepared = replace(prepared, delta=_prepare_delta(writer, source, context))
        pipeline = prepared.build_pipeline(context.record, source)
        context.reporter.add_notices(iter_start_notices(rule, context.record, pipeline))
        prepare_manifest_tables(writer.context, create=True)
        context.reporter.set_stage(Stage.COUNTING)
        prepared = replace(prepared, estimate=pipeline.reader.estimate_size())
        context.cancellation.check_cancelled()
        (checkpoint_directory / PREPARED_RUN_FILE_NAME).write_bytes(pickle.dumps(prepared))
        context.lifecycle.mark_prepared(serialize_rule(rule))
        # This comes last, so that an invalid command leaves an interrupted run resumable.
        discard_other_runs(context.record, original_rule)
        on_error.pop_all()
    return prepared, writer


def _expand_rule(rule: Rule, source: Source, context: RunContext) -> Rule:
    options = context.spec.options

    def report_scan_progress(case_count: int, fraction_done: float) -> None:
        context.cancellation.check_cancelled()
        context.reporter.set_progress(
            Progress(stage=Stage.DISCOVERING, fraction_done=fraction_done)
        )

    def reserve_workers(workload: Workload) -> int:
        if options.throttle or options.cluster:
            workload = replace(workload, input_bytes=0)
        return context.reservation.reserve_workers(workload)

    return expand_all_properties(
        rule, options, source, on_progress=report_scan_progress, get_worker_count=reserve_workers
    )


def _create_first_writer(
    rule: Rule, source: Source, storage: Storage, context: RunContext
) -> Writer:
    """Return a checked writer for a run identifier that the output does not contain yet."""
    writer = create_run_writer(rule, context.record, storage)
    try:
        context.reporter.add_notices(check_output(writer, source))
        _check_delta_state(context.spec, writer)
        for skip_count in range(MAX_SEQUENCE_SKIPS):
            if _is_run_id_available(context.record, writer):
                if skip_count:
                    check_output(writer, source)
                writer.staging_area.require_no_conflicts(get_initial_file_names(writer))
                return writer
            # A writer's file names and run rows depend on the identifier, so it is replaced.
            writer.close()
            context.lifecycle.advance_run_id()
            writer = create_run_writer(rule, context.record, storage)
        raise UsageError(
            f"The next {MAX_SEQUENCE_SKIPS:,} run identifiers of {rule.name} are all in use.",
            Message(t"Choose one with {name_option('-k')}."),
        )
    except BaseException:
        writer.close()
        raise


def _is_run_id_available(record: RunRecord, writer: Writer) -> bool:
    """Return False for a default identifier that is in use; raise for one given with -k."""
    earlier_runs = runs.list_runs_by_id(record.identity, record.run_id)
    is_used = any(run.status in SUCCESS_STATUSES for run in earlier_runs) or writer.contains_run()
    if record.flags.run_id:
        if is_used:
            raise UsageError(
                f"The run identifier {record.run_id} has been used.",
                "Choose another, or purge that run.",
            )
        return True
    if is_used:
        return False
    template = writer.context.rule.file_specification.file_name
    if "%i" in template or "%s" in template:  # Another identifier would change the file names.
        return not writer.staging_area.find_conflicts(get_initial_file_names(writer))
    return True


def _check_delta_state(spec: RunSpec, writer: Writer) -> None:
    """Raise FullLoadRequiredError if only one of the state and the destination has deltas."""
    if spec.kind not in (RunKind.DELTA, RunKind.RECONCILE) or spec.options.full_load:
        return
    if state := DeltaStore.load_state(spec.state_key):
        is_unused = state.start_time and not DeltaStore.get_or_create(spec.state_key).has_keys()
        if writer.creates_main_table() and not is_unused:
            raise FullLoadRequiredError(
                f"Earlier deltas of {spec.rule_name} were loaded into a table that no longer"
                " exists in the target, so a new table would lack their cases.",
                Message(
                    t"Restore that table or its name, or run with {name_option('--full-load')}."
                ),
            )
    elif not runs.has_published_to(spec.rule_identity, spec.output_directory) and (
        writer.contains_deltas()
        or has_delta_manifest(writer.context)
        or _has_unknown_data_files(spec, writer)
    ):
        raise FullLoadRequiredError(
            f"The destination contains earlier deltas of {spec.rule_name},"
            " but this host has no state for them, so every case would be sent again.",
            Message(
                t"Restore the state database or the directory's previous path, or run with"
                t" {name_option('--full-load')}."
            ),
        )


def _has_unknown_data_files(spec: RunSpec, writer: Writer) -> bool:
    """For a rule without manifest files or history, look for files named like its own."""
    file_names = get_initial_file_names(writer)
    if not file_names or get_manifest_name(writer.staging_area):
        return False
    if any(run.status in SUCCESS_STATUSES for run in runs.list_runs(spec.rule_identity)):
        return False
    # Outside the rule's name, each number may be a sequence number or part of a time.
    parts = (
        re.sub(r"\d+", r"\\d+", re.escape(part)) for part in file_names[0].split(spec.rule_name)
    )
    pattern = re.compile(re.escape(spec.rule_name).join(parts))
    return any(map(pattern.fullmatch, writer.context.storage.iter_names()))


def _prepare_delta(writer: Writer, source: Source, context: RunContext) -> DeltaPlan | None:
    """Plan the delta and index its source files. Return None if the run uses no delta state."""
    with context.cancellation.register_interrupt(writer.interrupt):
        delta = plan_delta(context.record, source, writer, context.cancellation.check_cancelled)
    if delta is None:
        return None
    if delta.moves_watermark and delta.next_state:
        context.lifecycle.set_delta_window(delta.window_start, delta.next_state.watermark)
    context.reporter.add_notices(delta.notices)
    context.reporter.set_stage(Stage.INDEXING)
    index_file_keys(delta, writer.context, source, context.cancellation.check_cancelled)
    return delta
