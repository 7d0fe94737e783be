"""Starts a run on a thread, reports its progress, and cancels it even if it is blocked."""

import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from bix_studio.engine.delta.destination import TargetChangedError
from bix_studio.engine.endpoints import (
    compute_state_key,
    resolve_destination,
    resolve_output_directory,
)
from bix_studio.engine.execution.admission import ResourceReservation
from bix_studio.engine.execution.memory import MemoryGovernor
from bix_studio.engine.execution.progress import (
    Progress,
    get_process_identity,
    measure_resident_memory,
)
from bix_studio.engine.extraction import require_valid_rule
from bix_studio.engine.run.collector import RejectLimitError
from bix_studio.engine.run.context import (
    ProgressReporter,
    RetryPolicy,
    RunCancellation,
    RunContext,
)
from bix_studio.engine.run.drift_check import SchemaChangeError
from bix_studio.engine.run.lifecycle import RunLifecycle
from bix_studio.engine.run.ownership import claim_state, find_retryable_rejects, is_foreign_run
from bix_studio.engine.run.path_check import UnknownPropertyError
from bix_studio.engine.run.pipeline import execute_run
from bix_studio.engine.run.recovery import (
    clean_up_failed_run,
    lock_rule,
    recover_interrupted_runs,
)
from bix_studio.errors import (
    BixError,
    FullLoadRequiredError,
    MassRemovalError,
    UsageError,
    to_user_error,
)
from bix_studio.messages import Message, Reference, name_option, suggest_change
from bix_studio.outputs.storage.staging import PublicationError
from bix_studio.plan.url_validation import find_directory_error
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import MIN_MEMORY_LIMIT_MIB, RunOptions
from bix_studio.rules.secret_variables import (
    VARIABLE_NAME_HINT,
    describe_suspect_setting,
    find_suspect_settings,
)
from bix_studio.rules.serializer import serialize_rule
from bix_studio.rules.setting_labels import describe_run_options
from bix_studio.state import runs
from bix_studio.state.database import hold_connection
from bix_studio.state.queue import load_limits
from bix_studio.state.runs import SUCCESS_STATUSES, RunKind, RunRecord, RunSpec

RunAction = Literal["run", "resume", "retry"]
ProgressCallback = Callable[[Progress], None]

PROGRESS_INTERVAL_SECONDS = 0.1
CANCEL_TIMEOUT_SECONDS = 1.2  # After this, a thread blocked on the network is abandoned.


def run_rule(
    rule: Rule,
    options: RunOptions = RunOptions(),
    action: RunAction = "run",
    cancel_event: threading.Event | None = None,
    on_progress: ProgressCallback = lambda progress: None,
) -> RunRecord:
    """Run, resume or retry `rule`, and return the run's final record.

    `on_progress` is called on this thread about ten times a second.

    A run that fails or is cancelled returns its record. A run that cannot start raises.
    """
    require_valid_rule(rule)
    validate_run_options(rule, options)
    _require_usable_memory_limit(options.memory_limit or load_limits().memory)
    _reject_misplaced_passwords(rule)
    with lock_rule(rule), hold_connection():
        recovered_records = recover_interrupted_runs(rule, keep_checkpoints=True)
        if action == "run" and claim_state(rule, options):
            recovered_records += recover_interrupted_runs(rule, keep_checkpoints=True)
        recovered_records = [run for run in recovered_records if not is_foreign_run(run, rule)]
        retry_keys = None
        if action == "resume":
            if not recovered_records:
                raise UsageError(
                    f"{rule.name} has no interrupted run to resume.", "Start a new run."
                )
            if recovered_records[0].status in SUCCESS_STATUSES:
                return recovered_records[0]
            lifecycle = RunLifecycle(recovered_records[0])
            lifecycle.mark_resumed(options)
        elif action == "retry":
            lifecycle, retry_keys = _start_retry(rule, options)
        else:
            lifecycle = _start_run(rule, options)
        context = _create_context(rule, lifecycle, cancel_event)
        context.reporter.add_notices(
            f"First, the interrupted publication of {record.run_id} was completed."
            for record in recovered_records
            if record.status in SUCCESS_STATUSES
        )
        with closing(context.reservation):
            error = _supervise_thread(
                partial(execute_run, rule, context, retry_keys), context, on_progress
            )
        if isinstance(error, MassRemovalError | FullLoadRequiredError):
            lifecycle.mark_not_resumable()  # Only a run with another option can get further.
        elif isinstance(error, UsageError) and action == "resume":
            lifecycle.revert_resume(recovered_records[0])
            raise error
        if isinstance(error, UsageError) and not context.record.resumable:
            clean_up_failed_run(lifecycle, rule)
            runs.delete_run(context.record)
            raise error
        with suppress(BixError, OSError):  # If the disk is full, the next run cleans up.
            _finalize_run(rule, context, error)
        return context.record


def validate_run_options(rule: Rule, options: RunOptions) -> None:
    """Raise UsageError if `options` are invalid, alone or for `rule`."""
    if options.reconcile and not rule.filter_criteria.use_last_updated_time_as_start:
        raise UsageError(
            Message(
                t"{name_option('--reconcile')} requires a delta rule, and {rule.name} is not one."
            ),
            Message(t"{suggest_change('filter_criteria.use_last_updated_time_as_start', True)}."),
        )
    if options.directory is not None and (error := find_directory_error(options.directory)):
        message, hint = error
        raise UsageError(Message(t"{name_option('-P')}: {message}"), hint)
    if options.reconcile and options.is_partial:
        restrictions = Reference("-d -D -u -U -z -Z and --limit", "the dates, keys and maximum")
        raise UsageError(
            Message(t"{name_option('--reconcile')} must read every case."),
            Message(t"Omit {restrictions}."),
        )
    run_id = options.run_id
    if run_id is not None and (not run_id.strip() or _has_surrogates(run_id)):
        raise UsageError(
            f"The run identifier {run_id!a} is empty or not valid text.",
            Message(t"Choose another with {name_option('-k')}."),
        )


def _reject_misplaced_passwords(rule: Rule) -> None:
    """Raise before the run stores its rule, if a secret was typed as a variable's name."""
    if setting_name := next(iter(find_suspect_settings(rule)), None):
        raise BixError(describe_suspect_setting(setting_name), VARIABLE_NAME_HINT)


def _require_usable_memory_limit(limit_mib: int) -> None:
    if limit_mib < MIN_MEMORY_LIMIT_MIB:
        raise UsageError(
            f"The memory limit of {limit_mib} MiB is too low for a run.",
            Message(
                t"Set {name_option('--memory-limit')}, here or in"
                t" {Reference('bix settings', 'Resource Limits')}, to at least"
                t" {MIN_MEMORY_LIMIT_MIB}."
            ),
        )


def _has_surrogates(text: str) -> bool:
    """Undecodable bytes in a command-line argument become surrogates, which UTF-8 cannot store."""
    return text.encode(errors="replace").decode() != text


def _start_retry(rule: Rule, options: RunOptions) -> tuple[RunLifecycle, frozenset[str]]:
    """Insert a run for the open rejects, with the -c and -P of the run that rejected them."""
    open_rejects = find_retryable_rejects(rule)
    if open_rejects is None:
        raise UsageError(f"{rule.name} has no rejected case to retry.")
    earlier = open_rejects.latest_run.spec
    options = replace(
        options,
        subclasses=earlier.options.subclasses,
        directory=earlier.output_directory if earlier.options.directory else None,
    )
    return _start_run(rule, options, retried_state_key=earlier.state_key), open_rejects.keys


def _start_run(
    rule: Rule, options: RunOptions, retried_state_key: str | None = None
) -> RunLifecycle:
    spec = RunSpec(
        rule_name=rule.name,
        rule_identity=rule.identity,
        rule_file=str(rule.file.absolute()),
        kind=RunKind.RETRY if retried_state_key else _get_run_kind(rule, options),
        options=options,
        state_key=compute_state_key(rule, options),
        retried_state_key=retried_state_key,
        output_directory=resolve_output_directory(rule, options),
        destination=resolve_destination(rule, options),
        staging_id=uuid.uuid4().hex,
    )
    record = runs.insert_run(spec, get_process_identity(), serialize_rule(rule))
    lifecycle = RunLifecycle(record)
    arguments = Reference(
        " ".join(["Started", *options.to_arguments()]),
        " · ".join(["Started", *describe_run_options(options)]),
    )
    lifecycle.append_log(Message(t"{arguments}."))
    return lifecycle


def _get_run_kind(rule: Rule, options: RunOptions) -> RunKind:
    if options.is_partial:
        return RunKind.PARTIAL
    if not rule.filter_criteria.use_last_updated_time_as_start:
        return RunKind.FULL
    return RunKind.RECONCILE if options.reconcile else RunKind.DELTA


def _create_context(
    rule: Rule,
    lifecycle: RunLifecycle,
    cancel_event: threading.Event | None,
) -> RunContext:
    spec = lifecycle.record.spec
    cancellation = RunCancellation(cancel_event or threading.Event())
    reporter = ProgressReporter(lifecycle)
    reservation = ResourceReservation(rule, spec.options, lifecycle.record.run_id)
    return RunContext(
        spec=spec,
        lifecycle=lifecycle,
        cancellation=cancellation,
        reporter=reporter,
        retry_policy=RetryPolicy(cancellation, reporter),
        reservation=reservation,
        memory_governor=MemoryGovernor(measure_resident_memory(), reservation.memory_limit_mib),
    )


def _supervise_thread(
    target: Callable[[], None], context: RunContext, on_progress: ProgressCallback
) -> Exception | None:
    """Run `target` on a thread until it ends or cancellation times out. Return its exception."""
    errors: list[Exception] = []

    def run_target() -> None:
        try:
            target()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run_target, name="run", daemon=True)
    thread.start()
    cancel_deadline = None
    while True:
        thread.join(PROGRESS_INTERVAL_SECONDS)
        on_progress(_sample_progress(context))
        now = time.monotonic()
        if not thread.is_alive() or (cancel_deadline and now > cancel_deadline):
            return errors[0] if errors else None
        if cancel_deadline is None and context.cancellation.is_cancelled():
            cancel_deadline = now + CANCEL_TIMEOUT_SECONDS
            context.cancellation.interrupt_operations()


def _sample_progress(context: RunContext) -> Progress:
    memory_bytes = measure_resident_memory()
    context.lifecycle.add_memory_sample(memory_bytes)
    context.memory_governor.add_sample(memory_bytes)
    return replace(
        context.reporter.snapshot,
        elapsed_seconds=context.reporter.measure_elapsed_time(),
        memory_bytes=memory_bytes,
        memory_limit_bytes=context.reservation.memory_limit_mib * 2**20,
    )


def _finalize_run(rule: Rule, context: RunContext, error: Exception | None) -> None:
    """Save the run's final status, clean up if it was not published, and log the result."""
    lifecycle = context.lifecycle
    record = lifecycle.record
    if record.status in SUCCESS_STATUSES:
        lifecycle.save()
        context.reporter.log_message(
            f"Finished: {record.written:,} written, {record.unchanged:,} unchanged,"
            f" {record.rejected:,} rejected."
        )
        return
    if isinstance(
        error,
        RejectLimitError
        | SchemaChangeError
        | UnknownPropertyError
        | PublicationError
        | TargetChangedError,
    ):
        lifecycle.mark_not_resumable()
    failure = None if context.cancellation.is_cancelled() else error
    if failure is None:
        lifecycle.mark_cancelled()
    else:
        lifecycle.mark_failed(str(to_user_error(failure)))
    if lifecycle.record.publishing:
        lifecycle.save()  # The next run completes the publication.
    else:
        clean_up_failed_run(lifecycle, rule, include_remote=failure is not None)
    context.reporter.log_message(lifecycle.record.error_message or "Cancelled.")
    if failure is not None and not isinstance(failure, BixError | OSError):
        runs.append_log(record, "".join(traceback.format_exception(failure)))
