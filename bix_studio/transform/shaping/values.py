"""Computes the column of each selected property: type, `on_error`, mask and aggregate."""

from collections import defaultdict
from datetime import tzinfo
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from bix_studio.plan.row_filters import build_where_selector
from bix_studio.plan.tables import Column
from bix_studio.rules.model import Property
from bix_studio.rules.property_path import PropertyPath, get_table_path
from bix_studio.rules.value_types import DataType
from bix_studio.transform.arrow_strings import to_mask
from bix_studio.transform.batch import CaseBatch, Indices, StringArray, ValueIssue
from bix_studio.transform.shaping.aggregates import aggregate_values, count_rows
from bix_studio.transform.shaping.masking import MaskKey, mask_values
from bix_studio.transform.shaping.row_filters import match_rows
from bix_studio.transform.shaping.rows import NO_ROW, find_first_rows, get_parent_count, take_rows
from bix_studio.transform.type_conversion import convert_column


class AlteredValues(NamedTuple):
    """The values of one column that `on_error` changed, by the index of each one's case."""

    description: str
    case_indices: Indices


class ColumnEvaluator:
    """Computes value columns of one batch, and collects their `issues` and `altered_values`."""

    def __init__(self, batch: CaseBatch, zone: tzinfo, mask_key: MaskKey) -> None:
        self._batch = batch
        self._zone = zone
        self._mask_key = mask_key
        self.issues: list[ValueIssue] = []
        self.altered_values: list[AlteredValues] = []

    def evaluate_column(self, column: Column) -> StringArray:
        """Return the output values of `column`, one for each row of its table."""
        selected = column.selection
        assert selected is not None
        if not selected.aggregate:
            return self._read_values(column, selected, rows=None)
        path = column.source_path
        list_path = get_table_path(path)
        parent_indices = self._batch.levels[list_path].parent_indices
        parent_count = get_parent_count(self._batch, list_path)
        rows = np.arange(len(parent_indices))
        if selected.where:
            row_mask, issues = match_rows(build_where_selector(selected), self._batch, self._zone)
            rows = rows[row_mask]
            self.issues += issues
        if selected.aggregate == "count":
            if path != list_path:
                rows = rows[to_mask(self._read_values(column, selected, rows).is_valid())]
            return count_rows(parent_indices[rows], parent_count)
        if selected.aggregate in ("first", "last"):
            candidates = rows if selected.aggregate == "first" else rows[::-1]
            row_by_parent = find_first_rows(candidates, parent_indices, parent_count)
            has_row = row_by_parent != NO_ROW
            values = self._read_values(column, selected, row_by_parent[has_row])
            return take_rows(values, np.where(has_row, np.cumsum(has_row) - 1, NO_ROW))
        results = aggregate_values(
            selected,
            self._read_values(column, selected, rows),
            value_type=column.data_type.type,
            parent_indices=parent_indices[rows],
            parent_count=parent_count,
        )
        table_path = get_table_path(column.path)
        return self._convert_values(column, selected, results, column.data_type, table_path, None)

    @cached_property
    def _decoding_issues(self) -> dict[PropertyPath, list[ValueIssue]]:
        """The issues of single values, by path."""
        issues_by_path = defaultdict(list)
        for issue in self._batch.issues:
            if issue.table_path == get_table_path(issue.path):
                issues_by_path[issue.path].append(issue)
        return issues_by_path

    def _read_values(self, column: Column, selected: Property, rows: Indices | None) -> StringArray:
        """Return the typed and masked values in `rows` of the property's list; None means all."""
        path = column.source_path
        table_path = get_table_path(path)
        values = self._batch.raw_values[path]
        if issues := self._decoding_issues.get(path):
            if rows is not None:
                row_set = set(rows.tolist())
                issues = [issue for issue in issues if issue.row in row_set]
            self._handle_issues(column, selected, issues, table_path)
        if rows is not None:
            values = values.take(rows)
        values = self._convert_values(
            column, selected, values, column.element_type, table_path, rows
        )
        return mask_values(values, column.mask, self._mask_key) if column.mask else values

    def _convert_values(
        self,
        column: Column,
        selected: Property,
        values: StringArray,
        data_type: DataType,
        table_path: PropertyPath,
        rows: Indices | None,
    ) -> StringArray:
        """Normalize `values`, which are those in `rows` of the level at `table_path`."""
        converted, reasons = convert_column(values, data_type, self._zone)
        if not reasons:
            return converted
        issues = [
            ValueIssue(
                path=column.source_path,
                table_path=table_path,
                row=index if rows is None else int(rows[index]),
                value=values[index].as_py(),
                reason=reason,
            )
            for index, reason in reasons.items()
        ]
        if selected.on_error == "truncate" and data_type.length:
            action = f"truncated to {data_type.length:,} characters"
            self._record_alteration(column, action, issues, table_path)
            return pc.utf8_slice_codeunits(values, 0, data_type.length)
        self._handle_issues(column, selected, issues, table_path)
        return converted

    def _handle_issues(
        self, column: Column, selected: Property, issues: list[ValueIssue], table_path: PropertyPath
    ) -> None:
        if selected.on_error == "null":
            self._record_alteration(column, "invalid and set to null", issues, table_path)
        else:
            self.issues += issues

    def _record_alteration(
        self, column: Column, action: str, issues: list[ValueIssue], table_path: PropertyPath
    ) -> None:
        rows = np.unique(np.array([issue.row for issue in issues], np.int64))
        case_indices = self._batch.levels[table_path].case_indices[rows]
        description = f"values of {column.name} were {action}"
        self.altered_values.append(AlteredValues(description, case_indices))
