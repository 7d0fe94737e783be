"""Decides which delivered cases a delta run removes, and writes them to the destination."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from bix_studio.engine.delta.change_detection import ComparisonMode
from bix_studio.engine.delta.planning import DeltaPlan
from bix_studio.errors import BixError, FullLoadRequiredError, MassRemovalError
from bix_studio.formatting import format_count
from bix_studio.messages import Message, name_option
from bix_studio.outputs.base import Writer
from bix_studio.outputs.model import OutputContext
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.timestamps import parse_time_zone
from bix_studio.state.removals import PendingRemovals
from bix_studio.state.runs import RunRecord
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.flatten import TableBatch, split_key
from bix_studio.transform.typed_keys import convert_key_parts

# A run needs --allow-removals to pass both of these.
MASS_REMOVAL_FRACTION = 0.25
MASS_REMOVAL_MIN_COUNT = 5

type KeyMatcher = Callable[[frozenset[str]], set[str]]


def remove_cases(
    plan: DeltaPlan, record: RunRecord, writer: Writer, find_matching_keys: KeyMatcher | None
) -> list[str]:
    """Write the removals of a run that has read its source, and return notices.

    Where several rows of the source can share a key, `find_matching_keys` returns those of some
    keys that the filter still matches.
    """
    if not plan.moves_watermark:
        return []
    detector = plan.detector
    removals = PendingRemovals(
        delta=detector.store.delta,
        run_number=record.number,
        source_files=None if detector.file_order is None else tuple(detector.file_order),
        relists_since=plan.relists_removals_since,
    )
    if find_matching_keys:
        for keys in list(removals.iter_removed_keys()):
            removals.discard_keys(find_matching_keys(frozenset(keys)))
    if plan.has_compared_target:
        _check_missing_cases(removals, record)
    notices = []
    archived_count = 0
    is_reconciling = detector.mode is ComparisonMode.RECONCILE
    if (is_reconciling or plan.has_compared_target) and not removals.has_read_all_keys():
        notices.append(
            "A case could not be read, so no missing case is listed as removed."
            " Fix it and reconcile again."
        )
    elif is_reconciling:
        removals.add_unread_keys(include_archived=record.flags.allow_removals)
        archived_count = removals.count_unread_cases()
    elif plan.has_compared_target:
        removals.add_reappeared_keys()

    removed_count = removals.count_removed_cases()
    if not record.flags.allow_removals:
        _check_removal_count(removals, removed_count, archived_count)
    if archived_count:
        notices.append(
            Message(
                t"{format_count(archived_count, 'case')} from files that are no longer in the"
                t" source remained. To remove such cases, reconcile with"
                t" {name_option('--allow-removals')}."
            )
        )
    if removed_count or is_reconciling or removals.count_relisted_cases():
        writer.write_removed_keys(_iter_removed_rows(removals, writer.context))
    return notices


def _check_missing_cases(removals: PendingRemovals, record: RunRecord) -> None:
    """Raise FullLoadRequiredError if the target lacks cases whose files have been archived."""
    if removals.source_files is None:
        return
    if record.flags.full_load or (record.flags.reconcile and record.flags.allow_removals):
        removals.dismiss_unrecoverable_cases()
    elif case_count := removals.count_unrecoverable_cases():
        raise FullLoadRequiredError(
            f"The target lacks {format_count(case_count, 'case')} from files that are no longer"
            " in the source.",
            Message(
                t"Put those files back, or run with {name_option('--full-load')} to continue"
                t" without them."
            ),
        )


def _check_removal_count(
    removals: PendingRemovals, removed_count: int, archived_count: int
) -> None:
    """Raise MassRemovalError if so many cases are gone that the source is probably wrong."""
    case_count = removed_count + archived_count
    if case_count < MASS_REMOVAL_MIN_COUNT:
        return
    delivered_count = removals.count_delivered_cases()
    if case_count <= MASS_REMOVAL_FRACTION * delivered_count:
        return
    message = f"This run would remove {case_count:,} of the {delivered_count:,} delivered cases."
    if archived_count:
        message += f" {archived_count:,} of them came from files that are no longer in the source."
    raise MassRemovalError(
        message,
        Message(
            t"Check the source, the class and the filter, or confirm with"
            t" {name_option('--allow-removals')}."
        ),
    )


def _iter_removed_rows(removals: PendingRemovals, context: OutputContext) -> Iterator[TableBatch]:
    table = context.plan.removed_table
    key_column_count = len(table.get_columns_by_role("key"))
    run_values = {"run": context.run_metadata.run_id, "stamp": context.run_metadata.start_time}
    run_columns = [run_values[column.role] for column in table.get_columns_by_role("run", "stamp")]
    for keys in chain(removals.iter_removed_keys(), removals.iter_relisted_keys()):
        key_columns = zip(*(split_key(key, key_column_count) for key in keys), strict=True)
        indices = np.arange(len(keys))
        key_texts = list(map(to_string_array, key_columns))
        key_parts, issues = convert_key_parts(
            table, key_texts, parse_time_zone(context.rule.source.time_zone)
        )
        if issues and not get_output_format(context.rule).is_database:
            raise BixError(
                f"The removed key {issues[0].value} is {issues[0].reason}.",
                "Give the key the type text.",
            )
        yield TableBatch(
            table,
            [*key_parts, *run_columns],
            case_indices=indices,
            parent_indices=indices,
            key_texts=key_texts,
        )
