"""Reads single values from a binary document with Pega's function `pr_read_from_stream`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.expressions import SqlExpression, bind_untyped
from bix_studio.rules.property_path import CASE_PATH, PropertyPath, format_path, get_source_path
from bix_studio.transform.arrow_strings import STRING_TYPE, to_string_array
from bix_studio.transform.batch import CaseBatch, StringArray

_RESULT_COLUMN = ReflectedColumn(name="", type="text")


@dataclass(frozen=True)
class StreamFunction:
    """The function, and the single values to read. A path may pick rows: `.Items(1).SKU`."""

    name: str  # May be qualified by a schema or a package.
    column: ReflectedColumn
    paths: tuple[PropertyPath, ...]

    def build_select_list(self, key: SqlExpression, table: sa.FromClause) -> list[SqlExpression]:
        """Build one call for each of `paths`."""
        *qualifiers, name = self.name.split(".")
        return [
            sa.Function(
                name,
                bind_untyped(_format_reference(path)),
                key,
                table.c[self.column.name],
                packagenames=tuple(qualifiers),
            )
            for path in self.paths
        ]

    def fill_batch(self, batch: CaseBatch, results: Sequence[Sequence[object]]) -> None:
        """Add `results`, in the order of `paths`, to `batch`. A list has only its picked rows."""
        row_paths = self._add_levels(batch)
        values_by_path = {
            path: _RESULT_COLUMN.decode_values(values)[0]
            for path, values in zip(self.paths, results, strict=False)
        }
        nulls = pa.nulls(batch.case_count, STRING_TYPE)
        for path in self.paths:
            depth = max(
                (index + 1 for index, segment in enumerate(path) if segment.selector), default=0
            )
            rows = row_paths[get_source_path(path[:depth])]
            columns = [values_by_path.get(row + path[depth:], nulls) for row in rows]
            batch.raw_values[get_source_path(path)] = _interleave_columns(columns)

    def _add_levels(self, batch: CaseBatch) -> dict[PropertyPath, list[PropertyPath]]:
        """Add each list and group. Return the paths of the rows that every case has in each."""
        selectors: dict[PropertyPath, dict[str, None]] = defaultdict(dict)
        for path in self.paths:
            for depth, segment in enumerate(path, 1):
                if segment.selector:
                    selectors[get_source_path(path[:depth])][segment.selector] = None
        row_paths = {CASE_PATH: [CASE_PATH]}
        for list_path in sorted(selectors, key=len):
            parent_path = max(
                (path for path in row_paths if list_path[: len(path)] == path), key=len
            )
            row_paths[list_path] = [
                (
                    *parent,
                    *list_path[len(parent) : -1],
                    list_path[-1]._replace(mode="", selector=selector),
                )
                for parent in row_paths[parent_path]
                for selector in selectors[list_path]
            ]
            parent_count = batch.case_count * len(row_paths[parent_path])
            subscripts = [selector[1:-1] for selector in selectors[list_path]]
            lengths = np.full(parent_count, len(subscripts))
            batch.add_level(list_path, lengths, to_string_array(subscripts * parent_count))
        return row_paths


def _format_reference(path: PropertyPath) -> str:
    """Format `path` as Pega does, with the subscripts of groups in parentheses too."""
    return format_path(
        tuple(
            segment._replace(selector=segment.selector and f"({segment.selector[1:-1]})")
            for segment in path
        )
    )


def _interleave_columns(columns: Sequence[StringArray]) -> StringArray:
    """Return the first value of every column, then the second of every column, and so on."""
    indices = np.arange(len(columns) * len(columns[0])).reshape(len(columns), -1).T.ravel()
    return pa.concat_arrays(columns).take(indices)
