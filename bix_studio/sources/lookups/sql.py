"""A lookup in a table of the source database, with one query for each batch of cases."""

import re
from dataclasses import dataclass
from itertools import batched

import pyarrow as pa
import sqlalchemy as sa

from bix_studio.databases.backends.base import Row
from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.database import Database
from bix_studio.databases.expressions import SqlCondition, build_in_clause, build_labeled_select
from bix_studio.errors import BixError
from bix_studio.plan.lookups import PlannedLookup
from bix_studio.rules.model import Lookup, ValueType
from bix_studio.rules.property_path import CASE_PATH
from bix_studio.rules.value_types import NUMERIC_TYPES
from bix_studio.sources.sql.reflection import ReflectedTable, reflect_table
from bix_studio.sources.sql.source import SqlSource
from bix_studio.sources.sql.streaming import fetch_streamed_rows
from bix_studio.transform.batch import StringArray
from bix_studio.transform.shaping.lookups import LookupRows, normalize_keys

_INTEGER_RANGE = range(-(2**63), 2**63)
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEX_PATTERN = re.compile("(?:[0-9a-f]{2})*")
_MAX_KEY_LENGTH = 4000


@dataclass(frozen=True)
class SqlLookupTable:
    """Reads the rows of `table` whose `key_columns` have the requested values."""

    database: Database
    table: ReflectedTable
    key_columns: tuple[ReflectedColumn, ...]
    columns: tuple[ReflectedColumn, ...]

    @property
    def key_types(self) -> list[ValueType]:
        """The type of each join column."""
        return [column.type for column in self.key_columns]

    def read_rows(self, keys: list[StringArray]) -> LookupRows:
        """Return the rows that the database finds equal to a row of `keys`."""
        backend = self.database.backend
        clause = self.table.build_clause()
        all_columns = (*self.key_columns, *self.columns)
        select = build_labeled_select(backend.select_text(column, clause) for column in all_columns)
        distinct_keys = _list_distinct_keys(keys)
        parts = [self._decode_rows([])]
        keys_per_query = backend.max_parameter_count // len(keys)
        for query_keys in batched(distinct_keys, keys_per_query, strict=False):
            texts_by_column = zip(self.key_columns, zip(*query_keys, strict=True), strict=True)
            conditions = (_build_match(clause, column, texts) for column, texts in texts_by_column)
            part = self._decode_rows(fetch_streamed_rows(self.database, select.where(*conditions)))
            if len(distinct_keys) > keys_per_query:  # Another query may return the same row.
                requested_keys = set(query_keys)
                row_keys = zip(*(values.to_pylist() for values in part[: len(keys)]), strict=True)
                is_requested = pa.array([key in requested_keys for key in row_keys], pa.bool_())
                part = [values.filter(is_requested) for values in part]
            parts.append(part)
        arrays = list(map(pa.concat_arrays, zip(*parts, strict=True)))
        return LookupRows(arrays[: len(keys)], arrays[len(keys) :])

    def _decode_rows(self, rows: list[Row]) -> list[StringArray]:
        """Return the normalized join columns, followed by the requested columns."""
        arrays = []
        for index, column in enumerate((*self.key_columns, *self.columns)):
            values, invalid_values = column.decode_values([row[index] for row in rows])
            if invalid_values:
                raise BixError(
                    f"A value of {self.table.name}.{column.name} is not UTF-8 text.",
                    "Correct it, or do not select that column of the lookup.",
                )
            is_key = index < len(self.key_columns)
            arrays.append(normalize_keys(values, column.type) if is_key else values)
        return arrays


def reflect_lookup_table(source: SqlSource, lookup: Lookup) -> ReflectedTable:
    """Read the metadata of the table of `lookup`. Raises UsageError if there is no such table."""
    name = lookup.table or ""
    schema = None if "." in name else source.tables[CASE_PATH].schema
    with source.database.open_inspector() as inspector:
        return reflect_table(source.database.backend, inspector, schema, name)


def create_sql_lookup_table(source: SqlSource, lookup: PlannedLookup) -> SqlLookupTable:
    """Open the table of `lookup`. Raises UsageError for an unknown table or column."""
    table = reflect_lookup_table(source, lookup.settings)
    return SqlLookupTable(
        source.database,
        table,
        key_columns=tuple(map(table.require_column, lookup.settings.on)),
        columns=tuple(map(table.require_column, lookup.column_names)),
    )


def _list_distinct_keys(keys: list[StringArray]) -> list[tuple[str, ...]]:
    if len(keys) == 1:
        return [(key,) for key in keys[0].unique().drop_null().to_pylist()]
    rows = dict.fromkeys(zip(*(values.to_pylist() for values in keys), strict=True))
    return [row for row in rows if None not in row]


def _build_match(
    clause: sa.FromClause, column: ReflectedColumn, texts: tuple[str, ...]
) -> SqlCondition:
    """Build `column IN (texts)` without any value that the column's type would make an error."""
    expression = clause.c[column.name]
    if column.type == "integer":
        numbers = (number for number in map(int, texts) if number in _INTEGER_RANGE)
        return build_in_clause(expression, numbers)
    if column.type_name.upper() in ("UUID", "UNIQUEIDENTIFIER"):
        return build_in_clause(
            expression, [text for text in texts if _UUID_PATTERN.fullmatch(text)]
        )
    valid_texts = (text for text in texts if "\0" not in text)
    if column.is_binary:
        hex_texts = (text for text in texts if _HEX_PATTERN.fullmatch(text))
        condition = build_in_clause(expression, map(bytes.fromhex, hex_texts))
        if column.is_reformatted:  # It can contain text too.
            return sa.or_(condition, build_in_clause(expression, valid_texts))
        return condition
    if column.is_character or column.type in NUMERIC_TYPES:
        return build_in_clause(expression, valid_texts)
    return build_in_clause(sa.cast(expression, sa.String(_MAX_KEY_LENGTH)), valid_texts)
