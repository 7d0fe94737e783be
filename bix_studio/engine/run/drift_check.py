"""Records a run's schema changes and unusual volume, and applies `fail_on_schema_change`."""

import msgspec
from xxhash import xxh3_64_hexdigest

from bix_studio.engine.drift.detection import describe_unusual_volume, detect_schema_changes
from bix_studio.engine.drift.observation import SchemaObservation
from bix_studio.engine.run.context import RunContext
from bix_studio.errors import BixError
from bix_studio.messages import Message, name_option, name_setting
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import parse_path
from bix_studio.rules.serializer import format_toml_value, to_toml_data
from bix_studio.sources.base import Source
from bix_studio.state import runs
from bix_studio.state.baselines import load_baseline, save_baseline
from bix_studio.state.runs import SUCCESS_STATUSES, RunKind, RunRecord

VOLUME_HISTORY_RUN_COUNT = 14  # For a nightly feed, this includes two weekends.


class SchemaChangeError(BixError):
    """Schema drift stopped the run. It is not resumable, since it would stop again."""


def check_drift(
    rule: Rule, source: Source, observation: SchemaObservation, context: RunContext
) -> None:
    """Compare a run that has read all its cases with earlier runs. `rule` is not expanded."""
    record = context.record
    if record.kind in (RunKind.PARTIAL, RunKind.RETRY):  # Their cases are not representative.
        return
    for path in source.get_column_types():
        observation.member_counts.setdefault(path, 0)
    baseline = load_baseline(record.identity)
    selection_hash = _hash_case_selection(rule, record)
    if baseline.selection_hash != selection_hash:
        baseline = msgspec.structs.replace(baseline, properties={})
    changes, baseline = detect_schema_changes(
        baseline,
        observation,
        [parse_path(selected.path) for selected in rule.definition.properties],
        is_delta=record.kind is not RunKind.FULL,
    )
    volume_warning = _check_volume(record)
    context.lifecycle.set_drift(changes, volume_warning)
    if changes and rule.definition.fail_on_schema_change and not record.flags.accept_schema_changes:
        raise SchemaChangeError(
            Message(
                t"{changes.describe()} Nothing was published, because of"
                t" {name_setting('definition.fail_on_schema_change')}."
            ),
            Message(t"Update the rule, or run once with {name_option('--accept-schema-changes')}."),
        )
    context.reporter.add_notices(filter(None, [changes.describe(), volume_warning]))
    save_baseline(record, msgspec.structs.replace(baseline, selection_hash=selection_hash))


def _hash_case_selection(rule: Rule, record: RunRecord) -> str:
    """Other cases have other properties, so counts are comparable only under the same filter."""
    settings = [to_toml_data(rule.filter_criteria), rule.definition.class_, record.flags.subclasses]
    return xxh3_64_hexdigest("".join(map(format_toml_value, settings)).encode())


def _check_volume(record: RunRecord) -> str | None:
    if record.kind is RunKind.RECONCILE or record.flags.full_load:
        return None
    earlier_runs = runs.query_runs(
        "rule = ? AND status IN (?, ?) AND record ->> 'kind' = ?",
        [record.identity, *SUCCESS_STATUSES, record.kind],
        VOLUME_HISTORY_RUN_COUNT + 1,
    )
    # The oldest is left out, since the first run of a delta is a full load.
    earlier_counts = [run.written + run.rejected for run in earlier_runs[:-1]]
    return describe_unusual_volume(record.written + record.rejected, earlier_counts)
