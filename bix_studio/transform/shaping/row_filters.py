"""Applies row filters to a batch."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from bix_studio.plan.row_filters import RowSelector
from bix_studio.rules.property_path import starts_with
from bix_studio.transform.batch import CaseBatch, Mask, ValueIssue
from bix_studio.transform.filter_evaluation import evaluate_filter
from bix_studio.transform.shaping.rows import filter_rows, view_rows_as_cases

type BatchIssues = tuple[CaseBatch, list[ValueIssue]]  # The issues' rows are those of the batch.


class RowFilterResult(NamedTuple):
    """The remaining rows, and the cases that `require_match` does not exclude."""

    batch: CaseBatch
    case_mask: Mask
    issues: list[BatchIssues]


def match_rows(
    selector: RowSelector, batch: CaseBatch, zone: tzinfo
) -> tuple[Mask, list[ValueIssue]]:
    """Return the rows that may match, and the issues of those whose result is uncertain."""
    view = view_rows_as_cases(batch, selector.path)
    result = evaluate_filter(selector.filter, view, zone)
    is_uncertain = result.possible & ~result.certain
    issues = [
        issue._replace(path=selector.path + issue.path, table_path=selector.path + issue.table_path)
        for issue in result.issues
        if is_uncertain[view.get_case_index(issue)]
    ]
    return result.possible, issues


def apply_row_filters(
    selectors: Sequence[RowSelector], batch: CaseBatch, zone: tzinfo
) -> RowFilterResult:
    """Apply `selectors` in order. A row whose result depends on an invalid value is an issue."""
    issue_groups: list[BatchIssues] = []
    for selector in selectors:
        row_mask, issues = match_rows(selector, batch, zone)
        issue_groups.append((batch, issues))
        batch = filter_rows(batch, selector.path, row_mask)
    case_mask = np.ones(batch.case_count, bool)
    for selector in selectors:
        if not selector.require_match:
            continue
        # A list that could not be read may have had a matching row.
        issues = [issue for issue in batch.issues if starts_with(selector.path, issue.path)]
        issue_groups.append((batch, issues))
        has_rows = np.zeros(batch.case_count, bool)
        has_rows[batch.levels[selector.path].case_indices] = True
        has_rows[[batch.get_case_index(issue) for issue in issues]] = True
        case_mask &= has_rows
    return RowFilterResult(batch, case_mask, issue_groups)
