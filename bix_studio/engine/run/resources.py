"""Resolves a run's record to its checkpoint directory, executed rule and target."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bix_studio.engine.endpoints import resolve_target_endpoint
from bix_studio.outputs.model import OutputContext
from bix_studio.outputs.storage.base import Storage
from bix_studio.outputs.storage.local import LocalStorage
from bix_studio.plan.tables import build_plan
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.loader import parse_rule
from bix_studio.rules.model import Rule
from bix_studio.state import runs
from bix_studio.state.database import get_state_directory
from bix_studio.state.runs import RunKind, RunRecord
lazy from bix_studio.outputs.database.run_metadata import TargetRunRepository


def get_checkpoint_directory(record: RunRecord) -> Path:
    """Return the run's private directory, creating it if necessary."""
    return get_state_directory("staging", record.token)


def load_executed_rule(record: RunRecord) -> Rule:
    """Return the rule as the run executed it, regardless of later edits to its file."""
    return parse_rule(runs.load_rule_text(record), Path(record.rule_file))


def get_run_metadata(record: RunRecord) -> RunMetadata:
    """Return the values of the run columns and file name wildcards."""
    return RunMetadata(record.run_id, record.time, record.sequence)


def build_output_context(rule: Rule, record: RunRecord, storage: Storage) -> OutputContext:
    """Return the description of the run's output that writers need."""
    return OutputContext(
        rule=rule,
        plan=build_plan(rule),
        run_metadata=get_run_metadata(record),
        storage=storage,
        endpoint=resolve_target_endpoint(rule),
        is_reconciling=record.kind is RunKind.RECONCILE,
    )


@contextmanager
def open_target_runs(record: RunRecord, rule: Rule) -> Iterator[TargetRunRepository]:
    """Open the run's rows in the target database."""
    repository = TargetRunRepository(
        build_output_context(rule, record, LocalStorage(record.directory))
    )
    with closing(repository.database):
        yield repository
