"""Child tables as page lists, read with one query for each table and batch of cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from bix_studio.databases.backends.base import Backend, Row
from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.database import Database
from bix_studio.databases.expressions import (
    SqlExpression,
    bind_untyped,
    build_key_in_clause,
    build_labeled_select,
)
from bix_studio.rules.property_path import PropertyPath, get_table_path
from bix_studio.sources.sql.nested_columns import NestedColumn
from bix_studio.sources.sql.reflection import ReflectedTable
from bix_studio.sources.sql.streaming import CELL_BYTES, estimate_row_bytes, stream_rows
from bix_studio.transform.batch import MAX_BATCH_CELLS, ROW_OVERHEAD_CELLS, CaseBatch, ValueIssue


class BatchOverflowError(Exception):
    """The child rows of a batch exceed its size limit, so the batch must be split."""


class JoinPair(NamedTuple):
    """One equality of the join between a child table and its parent."""

    child: ReflectedColumn
    parent: ReflectedColumn


@dataclass(frozen=True)
class TableNode:
    """One table of a source, with its requested columns and its child tables."""

    path: PropertyPath
    table: ReflectedTable
    columns: dict[PropertyPath, ReflectedColumn]
    children: tuple[TableNode, ...] = ()
    join_pairs: tuple[JoinPair, ...] = ()  # To the parent table.
    order_by: tuple[ReflectedColumn, ...] = ()
    required_values: tuple[tuple[ReflectedColumn, object], ...] = ()  # Select a child's rows.
    nested_columns: tuple[NestedColumn, ...] = ()
    json_paths: frozenset[PropertyPath] = frozenset()  # The `columns` to read as JSON text.

    @property
    def has_lists(self) -> bool:
        """Whether a row of this table can bring any number of other rows with it."""
        return bool(self.children or self.nested_columns)

    @property
    def join_columns(self) -> list[ReflectedColumn]:
        """The columns of this table that its child tables refer to."""
        pairs = (pair for child in self.children for pair in child.join_pairs)
        return list(dict.fromkeys(pair.parent for pair in pairs))

    @property
    def selected_column_count(self) -> int:
        """The length of `build_select_list`."""
        return len(self.columns) + len(self.nested_columns) + len(self.join_columns)

    def build_select_list(self, clause: sa.FromClause, backend: Backend) -> list[SqlExpression]:
        """Select the requested columns, the nested columns and then the join columns."""
        return [
            *(
                backend.select_json(column, clause)
                if path in self.json_paths
                else backend.select_text(column, clause)
                for path, column in self.columns.items()
            ),
            *(backend.select_json(nested.column, clause) for nested in self.nested_columns),
            *(backend.select_raw(column, clause) for column in self.join_columns),
        ]

    def fill_batch(
        self, batch: CaseBatch, columns: Sequence[Sequence[object]], database: Database
    ) -> None:
        """Add `columns`, in the order of `build_select_list`, and all child rows to `batch`."""
        for (path, column), values in zip(self.columns.items(), columns, strict=False):
            batch.column_values[path], invalid_values = column.decode_values(values)
            batch.issues += [
                ValueIssue(path, get_table_path(path), row, text, "not UTF-8 text", in_column=True)
                for row, text in invalid_values.items()
            ]
        other_columns = iter(columns[len(self.columns) :])
        for nested in self.nested_columns:
            nested.fill_batch(batch, self.path, next(other_columns))
            _check_batch_size(batch)
        join_values = dict(zip(self.join_columns, other_columns, strict=False))
        for child in self.children:
            key_columns = [join_values[pair.parent] for pair in child.join_pairs]
            if database.backend.is_dynamically_typed:
                batch.issues += child._iter_join_issues(self.path, key_columns)
            child._read_rows(batch, self.table, list(zip(*key_columns, strict=True)), database)

    def build_child_query(
        self, parent: ReflectedTable, join_keys: Sequence[Row], backend: Backend
    ) -> sa.Select[Any]:
        """Select the join key and the columns of this table's rows for the given parent rows.

        The parent table is joined in, so that the database's own equality pairs the rows.
        """
        parent_clause = parent.build_clause()
        child_clause = self.table.build_clause().alias("child")
        parent_columns = [pair.parent for pair in self.join_pairs]
        key_conditions = (
            build_key_in_clause(
                parent_clause.c[column.name], map(column.to_parameter, values), backend
            )
            for column, values in zip(parent_columns, zip(*join_keys, strict=True), strict=True)
        )
        distinct_names = dict.fromkeys(column.name for column in parent_columns)
        # DISTINCT must keep equal values with different texts, by which the rows are matched.
        exact_values = (
            _select_exact_value(column, parent_clause, backend).label(f"bix_exact{index}")
            for index, column in enumerate(parent_columns)
            if column.type == "text"
        )
        parent_keys = (
            sa.select(*(parent_clause.c[name] for name in distinct_names), *exact_values)
            .where(*key_conditions)
            .distinct()
            .subquery("parent")
        )
        equalities = (
            child_clause.c[pair.child.name] == parent_keys.c[pair.parent.name]
            for pair in self.join_pairs
        )
        restrictions = (
            child_clause.c[column.name] == bind_untyped(value)
            for column, value in self.required_values
        )
        select_list = [backend.select_raw(column, parent_keys) for column in parent_columns]
        select_list += self.build_select_list(child_clause, backend)
        return (
            build_labeled_select(select_list)
            .select_from(parent_keys.join(child_clause, sa.and_(*equalities)))
            .where(*restrictions)
            .order_by(*(child_clause.c[column.name] for column in self.order_by))
        )

    def _iter_join_issues(
        self, parent_path: PropertyPath, key_columns: Sequence[Sequence[object]]
    ) -> Iterator[ValueIssue]:
        """Yield an issue for each join value that is not UTF-8, since no parameter matches it."""
        for pair, values in zip(self.join_pairs, key_columns, strict=True):
            if not pair.parent.is_binary:
                reason = f"joined on {pair.parent.name}, which is not UTF-8 text"
                for row in pair.parent.decode_values(values)[1]:
                    yield ValueIssue(self.path, parent_path, row, "", reason, in_column=True)

    def _read_rows(
        self, batch: CaseBatch, parent: ReflectedTable, join_keys: list[Row], database: Database
    ) -> None:
        """Add this table's rows to `batch`. `join_keys` has one key for each parent row."""
        key_width = len(self.join_pairs)
        distinct_keys = (key for key in dict.fromkeys(join_keys) if None not in key)
        keys_per_query = database.backend.max_parameter_count // key_width
        if database.backend.is_dynamically_typed:
            keys_per_query //= 2  # Each text is also bound as a BLOB.
        rows_by_key: dict[Row, list[Row]] = defaultdict(list)
        for query_keys in batched(distinct_keys, keys_per_query, strict=False):
            requested_keys = set(query_keys)
            statement = self.build_child_query(parent, query_keys, database.backend)
            with closing(stream_rows(database, statement)) as row_groups:
                for rows in row_groups:
                    _count_child_cells(batch, rows)
                    for row in rows:
                        if (key := row[:key_width]) in requested_keys:
                            rows_by_key[key].append(row)
        row_lists = [rows_by_key.get(key, ()) for key in join_keys]
        batch.add_level(self.path, np.array(list(map(len, row_lists)), np.int64))
        child_rows = [row for row_list in row_lists for row in row_list]
        columns = list(zip(*child_rows, strict=True))[key_width:]
        self.fill_batch(batch, columns or [()] * self.selected_column_count, database)


def _select_exact_value(
    column: ReflectedColumn, clause: sa.FromClause, backend: Backend
) -> SqlExpression:
    value = backend.select_raw(column, clause)
    collated_value = backend.collate_key_exactly(value)
    return value if collated_value is None else collated_value


def _count_child_cells(batch: CaseBatch, rows: Sequence[Row]) -> None:
    """Add `rows` to the size of `batch`, and raise if it overflows and can be split."""
    batch.child_cell_count += (
        ROW_OVERHEAD_CELLS * len(rows) + estimate_row_bytes(rows) // CELL_BYTES
    )
    _check_batch_size(batch)


def _check_batch_size(batch: CaseBatch) -> None:
    if batch.child_cell_count > MAX_BATCH_CELLS and batch.is_divisible:
        raise BatchOverflowError
