"""Keeps a feed's state and tables with one rule file, unless another is told to take them over."""

import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bix_studio.engine.endpoints import (
    compute_state_key,
    get_source_location,
    open_storage,
    resolve_destination,
    resolve_output_directory,
)
from bix_studio.engine.run.resources import (
    load_executed_rule,
    open_target_runs,
)
from bix_studio.errors import BixError, UsageError
from bix_studio.messages import Message, Reference, name_option
from bix_studio.outputs.model import hash_rule_identity
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.profiles import apply_profile
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.delta import DeltaStore
from bix_studio.state.ownership import carry_over_state
from bix_studio.state.rejects import OpenRejects, find_open_rejects
from bix_studio.state.runs import SUCCESS_STATUSES, RunKind, RunRecord


class TakeOverRequiredError(UsageError):
    """The state or the tables belong to another rule file or source. --take-over confirms."""


class SharedIdError(TakeOverRequiredError):
    """The rule file is a copy of one that uses the same state."""


class FeedMovedError(TakeOverRequiredError):
    """A delta's source or rule file has moved. --full-load is the other remedy."""


def get_run_destination(record: RunRecord) -> str:
    """Return where the run delivered. A record of version 0.1 has only the rule to tell it."""
    if record.destination:
        return record.destination
    rule = load_executed_rule(record)
    if get_output_format(rule).is_database:
        return resolve_destination(rule, record.flags)
    return record.directory


def belongs_to_other_file(record: RunRecord, rule: Rule) -> bool:
    """Return whether `record` was run from another file that still contains that rule."""
    file = Path(record.rule_file)
    if not file.is_file() or (rule.file.exists() and file.samefile(rule.file)):
        return False
    try:
        return record.identity.startswith(load_rule(file).identity)  # A profile adds a suffix.
    except BixError:  # The file is being edited.
        return True


def _find_other_owner(rule: Rule, state_key: str) -> str | None:
    """Return the file that last used the state `state_key`, if it is a copy of `rule`."""
    last_run = runs.find_last_unrestricted_run(rule.identity, state_key)
    return last_run.rule_file if last_run and belongs_to_other_file(last_run, rule) else None


def is_foreign_run(record: RunRecord, rule: Rule) -> bool:
    """Return whether `record` is a run of a copy of `rule`, which still owns its state."""
    if not belongs_to_other_file(record, rule):
        return False
    last_run = runs.find_last_unrestricted_run(rule.identity, record.scope)
    return last_run is None or belongs_to_other_file(last_run, rule)


def find_retryable_rejects(rule: Rule) -> OpenRejects | None:
    """Return the open rejects of `rule`, leaving out those of a copy with the same `id`."""
    return find_open_rejects(rule.identity, lambda record: not is_foreign_run(record, rule))


def claim_state(rule: Rule, options: RunOptions) -> bool:
    """Raise TakeOverRequiredError if the run would continue or repeat another file's feed.

    With --take-over, move that feed's state to `rule` instead. Return whether any state moved.
    """
    state_key = compute_state_key(rule, options)
    has_state = DeltaStore.load_state(state_key) is not None
    uses_state = has_state or _uses_last_extraction_time(rule)
    if uses_state and not options.take_over and (owner := _find_other_owner(rule, state_key)):
        new_id = Reference(f'set id = "{uuid.uuid4().hex}" in this file', "make it a separate rule")
        raise SharedIdError(
            f"{rule.file} has the same id as {owner}, which delivers the same source to the same"
            " destination, so each would skip the other's changes.",
            Message(
                t"For a separate feed, {new_id}. If it replaces the other file, run with"
                t" {name_option('--take-over')}."
            ),
        )
    is_delta = rule.filter_criteria.use_last_updated_time_as_start
    if has_state or not is_delta or (options.is_partial and not options.take_over):
        return False
    if options.full_load and not options.take_over:
        return False
    predecessor = _find_predecessor(rule, options)
    if predecessor is None:
        return False
    if not options.take_over:
        raise FeedMovedError(
            f"{resolve_destination(rule, options)} has received deltas of {rule.name}"
            f" {_describe_move(predecessor, rule)}, so every case would be sent again.",
            Message(
                t"To continue those deltas, run with {name_option('--take-over')}. To send"
                t" every case, run with {name_option('--full-load')}."
            ),
        )
    carry_over_state(
        old_identity=predecessor.identity,
        new_identity=rule.identity,
        old_state_key=predecessor.scope,
        new_state_key=state_key,
        # Another query may return cases that are older than the watermark.
        keeps_watermark=load_executed_rule(predecessor).source.query == rule.source.query,
    )
    return True


def require_exclusive_tables(rule: Rule, record: RunRecord) -> None:
    """Raise TakeOverRequiredError if a replace load would overwrite another rule's rows."""
    is_replace = get_output_format(rule).is_database and rule.file_specification.load == "replace"
    if not is_replace or record.flags.take_over:
        return
    with open_target_runs(record, rule) as repository:
        loader = repository.find_other_loader()
        table_name = repository.catalog.sql_plan.data_tables[0].name
    if loader is None:
        return
    for other_run in runs.list_runs_by_id(None, loader.run_id):
        is_loader = hash_rule_identity(load_executed_rule(other_run).identity) == loader.rule_key
        is_active = belongs_to_other_file(other_run, rule) or _is_other_profile(other_run, rule)
        if is_loader and not is_active:
            return  # That rule has been moved or deleted, or this one has taken over its state.
    raise TakeOverRequiredError(
        Message(
            t"The table {table_name} contains the run {loader.run_id} of another rule or"
            t" profile, whose values this rule's Replace load would erase."
        ),
        Message(
            t"Load a table of another name. If this rule replaces the other, run with"
            t" {name_option('--take-over')}."
        ),
    )


def _is_other_profile(record: RunRecord, rule: Rule) -> bool:
    """Return whether `record` was run with another profile of `rule`'s file, or without one."""
    with suppress(BixError):  # The file is unsaved or invalid.
        base_rule = load_rule(rule.file)
        return record.identity != rule.identity and any(
            apply_profile(base_rule, profile_name).identity == record.identity
            for profile_name in (None, *base_rule.profiles)
        )
    return False


def _uses_last_extraction_time(rule: Rule) -> bool:
    criteria = rule.filter_criteria
    return "last extraction time" in repr([criteria.conditions, criteria.row_filters]).casefold()


def _find_predecessor(rule: Rule, options: RunOptions) -> RunRecord | None:
    """Return the latest delta that differs from this one only by an address or the rule file."""
    last_deltas = runs.query_runs(
        """number IN (
             SELECT max(number) FROM pr_extract_time JOIN deltas USING (scope)
             WHERE state NOT NULL AND status IN (?, ?, 'purged') AND record ->> 'kind' IN (?, ?)
               AND (rule = ? OR record ->> 'rule' = ?)
             GROUP BY scope)""",
        [*SUCCESS_STATUSES, RunKind.DELTA, RunKind.RECONCILE, rule.identity, rule.name],
    )
    for record in last_deltas:
        with suppress(BixError):  # That run's saved connection may have been deleted.
            if _is_predecessor(record, rule, options):
                return record
    return None


def _is_predecessor(record: RunRecord, rule: Rule, options: RunOptions) -> bool:
    earlier_rule = load_executed_rule(record)
    if record.identity != rule.identity:
        was_named_by_path = record.identity == str(earlier_rule.file.resolve())
        if not was_named_by_path or belongs_to_other_file(record, rule):
            return False
    if _describe_feed(earlier_rule, record.flags) != _describe_feed(rule, options):
        return False
    destination = resolve_destination(rule, options)
    if get_run_destination(record) == destination:
        return True
    if get_output_format(rule).is_database and _has_target_run(record, earlier_rule, rule):
        return True
    # A rule may have moved together with its destination, which then has that run's manifest.
    relocated_rule = replace(earlier_rule, file=rule.file)
    if earlier_rule.file.exists() or resolve_destination(relocated_rule, options) != destination:
        return False
    with open_storage(rule, resolve_output_directory(rule, options)) as storage:
        return any(storage.has_checksum(*item) for item in list(record.checksums.items())[-1:])


def _has_target_run(record: RunRecord, earlier_rule: Rule, rule: Rule) -> bool:
    """Return whether `rule`'s target contains `record`, as it does after a change of address."""
    if belongs_to_other_file(record, rule):
        return False
    readdressed_rule = replace(
        earlier_rule,
        id=earlier_rule.identity,
        file=rule.file,
        file_specification=rule.file_specification,
    )
    with open_target_runs(record, readdressed_rule) as repository:
        return repository.is_committed()


def _describe_feed(rule: Rule, options: RunOptions) -> list[object]:
    """Return the settings that determine which cases a feed has and how they are keyed."""
    source = rule.source
    names = (source.table or source.data_view or "", *source.key_names)
    return [
        source.records,
        source.data_view_parameters,
        options.subclasses,
        rule.definition.output_format,
        get_output_format(rule).is_database and options.directory,
        *(name.casefold() for name in names),
    ]


def _describe_move(predecessor: RunRecord, rule: Rule) -> str:
    if predecessor.identity != rule.identity:
        return f"from the rule file {predecessor.rule_file}"
    if load_executed_rule(predecessor).source == rule.source and predecessor.destination != (
        resolve_destination(rule, predecessor.flags)
    ):
        return f"at the address {get_run_destination(predecessor)}"
    return f"from a source other than {get_source_location(rule)}"
