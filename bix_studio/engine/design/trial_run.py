"""A trial run: a few cases written to a separate directory, and an estimate of the full run."""

import shutil
import threading
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from bix_studio.engine.all_properties import expand_all_properties
from bix_studio.engine.design.preview import create_preview_encoder, create_preview_metadata
from bix_studio.engine.endpoints import open_source
from bix_studio.engine.extraction import (
    build_extraction_pipeline,
    build_filter_context,
    require_valid_rule,
)
from bix_studio.engine.run.supervisor import run_rule
from bix_studio.errors import BixError, CancelledError
from bix_studio.formatting import format_byte_count, format_count, format_duration
from bix_studio.outputs.model import hash_rule_identity
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.run_options import RunOptions
from bix_studio.state.database import get_state_directory
from bix_studio.state.rejects import RejectCause, count_rejects_by_cause
from bix_studio.state.runs import RunRecord

TRIAL_ID_PREFIX = "trial:"
TRIAL_CASE_COUNT = 1000
MEASUREMENT_SECONDS = 2
MEASUREMENT_CHUNK_SIZE = 5000


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """The record of a trial run, and the expected totals of a run over every matching case."""

    record: RunRecord
    main_reject_cause: RejectCause | None  # The most frequent one.
    expected_case_count: int
    expected_byte_count: int
    expected_seconds: float
    is_case_count_exact: bool

    def describe_trial(self) -> str:
        """Return a sentence on what the trial wrote."""
        rejects = f" and rejected {self.record.rejected:,}" if self.record.rejected else ""
        if self.main_reject_cause:
            path, reason, _ = self.main_reject_cause
            rejects += f", most often for {path}: {reason}"
        return f"The trial wrote {format_count(self.record.written, 'case')}{rejects}."

    def describe_estimate(self) -> str:
        """Return a sentence on the size and duration of a full run."""
        cases = format_count(self.expected_case_count, "case")
        if not self.is_case_count_exact:
            cases = f"about {cases}"
        return (
            f"A full run would read {cases} and write about"
            f" {format_byte_count(self.expected_byte_count)} in roughly"
            f" {format_duration(self.expected_seconds)}, plus any upload or database load."
        )


def run_trial(rule: Rule, cancel_event: threading.Event | None = None) -> TrialResult:
    """Write the first matching cases to the rule's trial directory, replacing the last trial.

    The rule's destination, history and watermark are not touched.
    """
    require_valid_rule(rule)
    cancel_event = cancel_event or threading.Event()
    directory = get_state_directory("trials") / hash_rule_identity(rule.identity)
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir()
    trial_rule = _redirect_rule(rule, directory)
    record = run_rule(trial_rule, RunOptions(limit=TRIAL_CASE_COUNT), cancel_event=cancel_event)
    if record.status == "cancelled":
        raise CancelledError
    if record.error:
        raise BixError(record.error_message)
    trial_count = record.written + record.rejected
    byte_count = sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())
    case_count, seconds, is_exact = trial_count, 0.0, True
    if trial_count >= TRIAL_CASE_COUNT:
        case_count, seconds, is_exact = _extrapolate_extraction(trial_rule, cancel_event)
        case_count = max(case_count, trial_count)
    return TrialResult(
        record=record,
        main_reject_cause=next(iter(count_rejects_by_cause(record)), None),
        expected_case_count=case_count,
        expected_byte_count=byte_count * max(case_count, 1) // max(trial_count, 1),
        expected_seconds=record.seconds + seconds,
        is_case_count_exact=is_exact,
    )


def _redirect_rule(rule: Rule, directory: Path) -> Rule:
    """Return a rule of another identity that writes only to `directory`.

    It is built from the sections that determine the output, so it has no other side effects.
    """
    is_database = get_output_format(rule).is_database
    file_specification = replace(
        rule.file_specification,
        directory=str(directory),
        manifest="csv",
        host_key=None,
        key_file=None,
        directory_password_env=None,
        url=f"sqlite:///{(directory / 'trial.db').as_posix()}" if is_database else None,
        connection=None,
        user=None,
        password_env=None,
        schema=None,
        create_tables=is_database,
    )
    return Rule(
        name=rule.name,
        id=TRIAL_ID_PREFIX + directory.name,
        source=rule.source,
        definition=rule.definition,
        filter_criteria=replace(rule.filter_criteria, use_last_updated_time_as_start=False),
        file_specification=file_specification,
        file=rule.file,
    )


def _extrapolate_extraction(rule: Rule, cancel_event: threading.Event) -> tuple[int, float, bool]:
    """Return the matching cases and seconds of a full extraction, and whether it was completed.

    The trial's own duration is mostly fixed costs, so extraction is timed separately.
    """
    options = RunOptions()
    with open_source(rule) as source:
        rule = expand_all_properties(rule, options, source, full_scan=False)
        metadata = create_preview_metadata(rule)
        context = build_filter_context(rule, options, source)
        pipeline = build_extraction_pipeline(rule, options, source, context, metadata)
        encoder = create_preview_encoder(rule, pipeline.extractor.plan, metadata)
        estimate = pipeline.reader.estimate_size()
        chunk_size = min(MEASUREMENT_CHUNK_SIZE, source.max_preview_cases)
        start_time = time.monotonic()
        match_count = 0
        work_units = 0
        for chunk in pipeline.reader.iter_chunks(estimate, chunk_size):
            for batch in pipeline.iter_batches([chunk]):
                if cancel_event.is_set():
                    raise CancelledError
                result = pipeline.extractor.extract_batch(batch)
                match_count += int(result.match_mask.sum())
                if encoder and not result.rejects:
                    encoder.encode(result.tables, Counter())
            work_units += chunk.work_units
            seconds = time.monotonic() - start_time
            if seconds > MEASUREMENT_SECONDS and 0 < work_units < estimate.work_units:
                factor = estimate.work_units / work_units
                return round(match_count * factor), seconds * factor, False
        return match_count, time.monotonic() - start_time, True
