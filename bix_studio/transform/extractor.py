"""Extraction of one batch for a run, preview or explain: decode, filter, convert and flatten."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from bix_studio.formatting import truncate_text
from bix_studio.plan.filters import FilterExpression
from bix_studio.plan.row_filters import RowSelector, build_where_selector
from bix_studio.plan.tables import Column, Plan
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.logic import And, iter_leaves
from bix_studio.rules.property_path import (
    CASE_PATH,
    PropertyPath,
    get_source_path,
    get_table_path,
)
from bix_studio.transform.arrow_strings import to_mask, to_string_scalar
from bix_studio.transform.batch import CaseBatch, Mask, Reject, StringArray, ValueIssue
from bix_studio.transform.decoding.decoder import BatchDecoder, DocumentDecoder
from bix_studio.transform.filter_evaluation import evaluate_filter
from bix_studio.transform.flatten import TableBatch, flatten_batch, join_key_parts
from bix_studio.transform.rejects import build_rejects, is_hidden
from bix_studio.transform.shaping.calculated import add_calculated_columns
from bix_studio.transform.shaping.flat_table import join_flat_table
from bix_studio.transform.shaping.lookups import LookupJoin
from bix_studio.transform.shaping.masking import MaskKey, mask_values
from bix_studio.transform.shaping.row_filters import apply_row_filters
from bix_studio.transform.shaping.rows import add_picked_rows
from bix_studio.transform.shaping.values import AlteredValues, ColumnEvaluator
from bix_studio.transform.stored_values import StoredValueRewriter
from bix_studio.transform.typed_keys import convert_key_parts, has_typed_key

_MAX_IDENTIFYING_VALUES = 5

# In `Extractor.only_keys`, this selects every record that cannot be parsed.
UNREADABLE_RECORDS = "\0unreadable"


class ConstraintViolation(NamedTuple):
    """The rows of one column whose values the output cannot store."""

    column: Column
    row_mask: Mask
    reason: str


type ViolationFinder = Callable[[TableBatch], Iterable[ConstraintViolation]]


@dataclass
class ExtractionResult:
    """The rows of every case of a batch. `select_cases` removes the excluded and rejected ones."""

    tables: list[TableBatch]
    keys: StringArray  # null for a case without a key
    match_mask: Mask  # the cases that the filter does not exclude
    rejects: dict[int, Reject] = field(default_factory=dict)  # by case index; all in `match_mask`
    altered_values: list[AlteredValues] = field(default_factory=list)

    def count_altered_values(self, case_mask: Mask) -> Counter[str]:
        """Count the values that `on_error` changed in the cases of `case_mask`, by description."""
        counts = Counter[str]()
        for description, case_indices in self.altered_values:
            counts += Counter({description: int(case_mask[case_indices].sum())})
        return counts


@dataclass(frozen=True)
class Extractor:
    """Converts batches to table rows and rejects. It is pickled and sent to worker processes.

    Attributes:
        plan: The output tables.
        filter: The rule's filter. A case is rejected if the result depends on an invalid value.
        window: A delta's window. A case with an invalid timestamp is inside it.
        zone: The time zone of source datetimes that have none.
        run_metadata: The values of the run columns.
        document_paths: The paths to decode from documents.
        requires_keys: Whether to reject a case without a key, instead of using its file position.
        only_keys: If set, the keys of the only cases to extract.
        key_range: The filter for -z and -Z.
        value_rewriter: Converts the source's format of dates and numbers.
        lookups: The lookups, each after those that it depends on.
        row_selectors: The row filters, those of outer lists first.
        mask_key: The secret of keyed hashes.
    """

    plan: Plan
    filter: FilterExpression
    window: FilterExpression
    zone: tzinfo
    run_metadata: RunMetadata
    document_paths: tuple[PropertyPath, ...]
    requires_keys: bool = False
    only_keys: frozenset[str] | None = None
    key_range: FilterExpression = field(default_factory=And)
    value_rewriter: StoredValueRewriter = field(default_factory=StoredValueRewriter)
    lookups: tuple[LookupJoin, ...] = ()
    row_selectors: tuple[RowSelector, ...] = ()
    mask_key: MaskKey = field(default_factory=MaskKey)

    @cached_property
    def _decoder(self) -> DocumentDecoder:
        return DocumentDecoder(self.document_paths, get_json_paths(self.plan, self.document_paths))

    @cached_property
    def _key_paths(self) -> list[PropertyPath]:
        return [column.path for column in self.plan.main_table.get_columns_by_role("key")]

    @cached_property
    def _picked_output_paths(self) -> list[PropertyPath]:
        return [path for path in _get_output_paths(self.plan) if path != get_source_path(path)]

    @cached_property
    def _issue_paths(self) -> tuple[set[PropertyPath], set[PropertyPath]]:
        """The paths at which a decoding issue always rejects its case, and those of all columns.

        `ColumnEvaluator` handles the values of a column that has an aggregate or `on_error`.
        """
        paths = [*self._key_paths, *(column.source_path for column in self.plan.selected_columns)]
        unconditional_paths = {path[:depth] for path in paths for depth in range(len(path))}
        unconditional_paths.update(self._key_paths)
        unconditional_paths.update(
            column.source_path
            for column in self.plan.selected_columns
            if (selected := column.selection)
            and not selected.aggregate
            and selected.on_error != "null"
        )
        return unconditional_paths, set(paths)

    @cached_property
    def _delivered_paths(self) -> frozenset[PropertyPath]:
        """The paths of the scalars that the output contains, and of its computed columns."""
        paths = {column.path for table in self.plan.tables for column in table.columns}
        for column in self.plan.selected_columns:
            selected = column.selection
            if selected and (selected.type == "json" or selected.aggregate == "count"):
                paths.discard(column.path)
            else:
                paths.add(column.source_path)
        return frozenset(paths) - {CASE_PATH}

    @cached_property
    def _unmasked_paths(self) -> frozenset[PropertyPath]:
        hidden_paths = self.hidden_paths
        return frozenset(
            path for path in self._delivered_paths if not is_hidden(path, hidden_paths)
        )

    @property
    def hidden_paths(self) -> frozenset[PropertyPath]:
        """The source paths whose values no message may contain."""
        masked_paths = self.plan.masked_paths
        return masked_paths | {
            lookup.plan.path
            for lookup in self.lookups
            if not masked_paths.isdisjoint(lookup.plan.join_paths)
        }

    def __getstate__(self) -> dict[str, object]:
        # Cached properties are left out, because the decoder cannot be pickled.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def create_batch_decoder(self) -> BatchDecoder:
        """Return a document sink that decodes one batch while the source reads it."""
        return BatchDecoder(self._decoder)

    def decode_batch(self, batch: CaseBatch) -> tuple[list[StringArray], list[ValueIssue]]:
        """Decode the batch's documents in place. Return the key parts and missing-key issues."""
        self._decoder.decode_batch(batch)
        batch.documents = None
        self.value_rewriter.rewrite_batch(batch)
        key_parts = [batch.get_filter_values(path) for path in self._key_paths]
        if batch.file_positions is not None:
            key_parts = [_replace_empty_with_null(part) for part in key_parts]
            if not self.requires_keys:
                return [pc.coalesce(part, batch.file_positions) for part in key_parts], []
        reason = "the case has no key"
        if self.requires_keys:
            reason += ", which deltas and replace need"
        issues = [
            ValueIssue(
                path, CASE_PATH, row, _describe_case(batch, row, self._unmasked_paths), reason
            )
            for path, part in zip(self._key_paths, key_parts, strict=True)
            if part.null_count
            for row in np.flatnonzero(to_mask(part.is_null())).tolist()
        ]
        return key_parts, issues

    def extract_keys(self, batch: CaseBatch) -> list[str | None]:
        """Decode the batch and return the key of each case; None for a case without one."""
        key_parts, _ = self.decode_batch(batch)
        keys: list[str | None] = join_key_parts(self.mask_key_parts(key_parts)).to_pylist()
        return keys

    def mask_key_parts(self, key_parts: list[StringArray]) -> list[StringArray]:
        """Return the parts of source keys as the output has them."""
        key_columns = self.plan.main_table.get_columns_by_role("key")
        return [
            mask_values(part, column.mask, self.mask_key) if column.mask else part
            for column, part in zip(key_columns, key_parts, strict=True)
        ]

    def extract_batch(
        self, batch: CaseBatch, find_violations: ViolationFinder = lambda rows: ()
    ) -> ExtractionResult:
        """Extract `batch`. A case with a value that `find_violations` reports is rejected."""
        source_key_parts, key_issues = self.decode_batch(batch)
        key_parts = self.mask_key_parts(source_key_parts)
        for lookup in self.lookups:
            source_paths = set(batch.raw_values)
            lookup.add_columns(batch)
            self.value_rewriter.rewrite_timestamps(batch, batch.raw_values.keys() - source_paths)
        add_picked_rows(batch, _get_tested_paths(self.filter, self.row_selectors))
        filter_result = evaluate_filter(self.filter, batch, self.zone)
        is_uncertain = filter_result.possible & ~filter_result.certain
        remaining = apply_row_filters(self.row_selectors, batch, self.zone)
        shaped_batch = replace(remaining.batch)  # Picking rows replaces the copy's issues.
        add_picked_rows(shaped_batch, self._picked_output_paths)
        tables, evaluator = self._build_tables(shaped_batch, key_parts, find_violations)

        keys = join_key_parts(key_parts)
        match_mask = (
            filter_result.possible
            & remaining.case_mask
            & evaluate_filter(self.window, batch, self.zone).possible
            & self._match_keys(batch, source_key_parts, keys)
        )
        filter_issues = [
            issue for issue in filter_result.issues if is_uncertain[batch.get_case_index(issue)]
        ]
        # A case's reject reports its first issue in this order.
        issue_groups = [
            (shaped_batch, list(filter(self._affects_output, shaped_batch.issues))),
            (batch, key_issues + filter_issues),
            *remaining.issues,
            (shaped_batch, evaluator.issues),
        ]
        rejects = build_rejects(
            issue_groups, keys, match_mask, self.hidden_paths, self._delivered_paths
        )
        return ExtractionResult(tables, keys, match_mask, rejects, evaluator.altered_values)

    def _build_tables(
        self, batch: CaseBatch, key_parts: list[StringArray], find_violations: ViolationFinder
    ) -> tuple[list[TableBatch], ColumnEvaluator]:
        """Return the rows of the output tables, and the evaluator with all their issues."""
        evaluator = ColumnEvaluator(batch, self.zone, self.mask_key)
        values = {
            column.path: evaluator.evaluate_column(column) for column in self.plan.selected_columns
        }
        typed_parts, key_issues = convert_key_parts(self.plan.main_table, key_parts, self.zone)
        evaluator.issues[:0] = key_issues
        tables = []
        for rows in flatten_batch(self.plan, batch, typed_parts, values, self.run_metadata):
            rows, issues = add_calculated_columns(rows)
            tables.append(rows)
            evaluator.issues += issues
        if self.plan.joined_tables:
            tables = [join_flat_table(self.plan.main_table, tables)]
        if has_typed_key(self.plan.main_table):
            tables[0] = replace(tables[0], key_texts=key_parts)
        for rows in tables:
            evaluator.issues += _iter_violation_issues(rows, find_violations(rows))
        return tables, evaluator

    def _affects_output(self, issue: ValueIssue) -> bool:
        """Return whether a decoding issue rejects its case whichever rows a column reads."""
        unconditional_paths, column_paths = self._issue_paths
        is_about_list = issue.table_path != get_table_path(issue.path)
        return issue.path in unconditional_paths or (issue.path in column_paths and is_about_list)

    def _match_keys(
        self, batch: CaseBatch, key_parts: list[StringArray], keys: StringArray
    ) -> Mask:
        """Return the mask of the cases that are in `key_range` and `only_keys`."""
        key_batch = replace(batch, column_values=dict(zip(self._key_paths, key_parts, strict=True)))
        mask = evaluate_filter(self.key_range, key_batch, self.zone).certain
        if self.only_keys is not None:
            # A retry has the keys of the output, and a user may know only those of the source.
            columns = [keys, join_key_parts(key_parts)]
            if batch.file_positions is not None:  # The case may have had no readable key.
                columns.append(batch.file_positions)
            names_by_case = zip(*(column.to_pylist() for column in columns), strict=True)
            is_listed = np.array(
                [not self.only_keys.isdisjoint(names) for names in names_by_case], bool
            )
            if UNREADABLE_RECORDS in self.only_keys:
                is_listed[[issue.row for issue in batch.issues if issue.path == CASE_PATH]] = True
            mask = mask & is_listed
        return mask


def get_required_paths(
    plan: Plan, case_filter: FilterExpression, row_selectors: Sequence[RowSelector] = ()
) -> tuple[PropertyPath, ...]:
    """Return the distinct paths that a source must read: keys, output values and filter inputs."""
    paths = get_rule_paths(plan, case_filter, row_selectors)
    return tuple(dict.fromkeys(map(get_source_path, paths)))


def get_rule_paths(
    plan: Plan, case_filter: FilterExpression, row_selectors: Sequence[RowSelector]
) -> list[PropertyPath]:
    """Return the paths of the output and the filters as the rule has them, with picked rows."""
    return _get_output_paths(plan) + _get_tested_paths(case_filter, row_selectors)


def get_json_paths(plan: Plan, paths: Iterable[PropertyPath]) -> frozenset[PropertyPath]:
    """Return those of the source's `paths` at which a page or list is a value too."""
    json_paths = {
        get_source_path(column.source_path)
        for column in plan.selected_columns
        if column.selection and column.selection.type == "json"
    }
    # The rows of a list that is only counted may be pages.
    return (plan.counted_lists | json_paths).intersection(paths)


def _get_tested_paths(
    case_filter: FilterExpression, row_selectors: Sequence[RowSelector]
) -> list[PropertyPath]:
    paths = [predicate.path for predicate in iter_leaves(case_filter)]
    return paths + [path for selector in row_selectors for path in selector.tested_paths]


def _get_output_paths(plan: Plan) -> list[PropertyPath]:
    """Return the paths that the output columns are computed from."""
    paths = [column.path for column in plan.main_table.get_columns_by_role("key")]
    for column in plan.selected_columns:
        paths.append(column.source_path)
        if column.selection and column.selection.where:
            paths += build_where_selector(column.selection).tested_paths
    return paths


def _replace_empty_with_null(values: StringArray) -> StringArray:
    return pc.if_else(pc.equal(values, to_string_scalar("")), to_string_scalar(None), values)


def _iter_violation_issues(
    rows: TableBatch, violations: Iterable[ConstraintViolation]
) -> Iterator[ValueIssue]:
    for column, row_mask, reason in violations:
        values = rows.columns[rows.table.columns.index(column)]
        for row in np.flatnonzero(row_mask).tolist():
            text = values if isinstance(values, str) else values[row].as_py()
            level_row = int(rows.case_indices[row]) if rows.table.flat_path else row
            yield ValueIssue(column.source_path, rows.table.path, level_row, text or "", reason)


def _describe_case(batch: CaseBatch, case_index: int, paths: frozenset[PropertyPath]) -> str:
    """Return the first few top-level values at `paths`, to identify a case that has no key."""
    pairs = [
        f"{path[0].name}={truncate_text(values[case_index].as_py(), 40)}"
        for path, values in batch.raw_values.items()
        if len(path) == 1 and not path[0].mode and values[case_index].is_valid and path in paths
    ]
    return ", ".join(pairs[:_MAX_IDENTIFYING_VALUES])
