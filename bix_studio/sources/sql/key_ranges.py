"""Key ranges and key lists as portable SQL predicates. Only the database orders keys."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import sqlalchemy as sa

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.database import Database
from bix_studio.databases.expressions import (
    SqlCondition,
    SqlExpression,
    bind_untyped,
    build_key_in_clause,
)
from bix_studio.errors import UsageError
from bix_studio.transform.flatten import split_key

type Key = tuple[object, ...]


@dataclass(frozen=True)
class KeyRange:
    """The keys above `low`, up to and including `high`. None means unbounded."""

    low: Key | None
    high: Key | None
    is_sparse: bool = False  # Its size counts only the rows that match the filter.


@dataclass(frozen=True)
class KeyList:
    """A slice of the estimate's key index, which ends before `end_index`."""

    keys: tuple[Key, ...]
    end_index: int = 0


@dataclass(frozen=True)
class NullKeys:
    """The rows in which any key column is null."""


type KeyCursor = KeyRange | KeyList | NullKeys


class KeyPredicates:
    """Builds conditions on the key columns of one table."""

    def __init__(
        self, key_columns: Sequence[ReflectedColumn], table: sa.FromClause, backend: Backend
    ) -> None:
        self._backend = backend
        self._key_columns = key_columns
        self.columns = [table.c[column.name] for column in key_columns]
        # The select list for keys that become parameters again.
        self.raw_columns = [backend.select_raw(column, table) for column in key_columns]

    def build_where(self, cursor: KeyCursor) -> SqlCondition:
        """Build the condition for `cursor`. For a list of composite keys it selects a superset."""
        if isinstance(cursor, NullKeys):
            return sa.or_(*(column.is_(None) for column in self.columns))
        if isinstance(cursor, KeyList):
            values_by_column = zip(*cursor.keys, strict=True)
            build_clause = partial(build_key_in_clause, backend=self._backend)
            return sa.and_(*map(build_clause, self.columns, values_by_column, strict=False))
        conditions: list[SqlCondition] = [column.is_not(None) for column in self.columns]
        if cursor.low is not None:
            conditions.append(self.build_bound(cursor.low, above=True, inclusive=False))
        if cursor.high is not None:
            conditions.append(self.build_bound(cursor.high, above=False, inclusive=True))
        return sa.and_(*conditions)

    def build_bound(self, key: Key, *, above: bool, inclusive: bool) -> SqlCondition:
        """Build the condition for the rows above or below `key`, which may be a prefix.

        Columns are compared one by one, because Oracle and SQL Server cannot compare row values.
        """
        strict_operator = ">" if above else "<"
        inclusive_operator = f"{strict_operator}="
        *leading_pairs, (column, value) = zip(self.columns, key, strict=False)
        last_operator = inclusive_operator if inclusive else strict_operator
        condition: SqlCondition = column.bool_op(last_operator)(bind_untyped(value))
        for column, value in reversed(leading_pairs):
            condition = sa.and_(
                column.bool_op(inclusive_operator)(bind_untyped(value)),
                sa.or_(column.bool_op(strict_operator)(bind_untyped(value)), condition),
            )
        return condition

    def build_last_key_query(
        self, condition: SqlCondition, offset: int | sa.BindParameter[int]
    ) -> sa.Select[Any]:
        """Select the key that follows `offset` others among those that match `condition`."""
        statement = sa.select(*self.raw_columns).where(condition).order_by(*self.columns)
        return statement.offset(offset).limit(self._backend.build_single_row_limit())

    def fetch_bound(
        self, database: Database, condition: SqlCondition, min_key_count: int
    ) -> tuple[int, Key | None]:
        """Fetch a key that can end a range of `min_key_count` or more keys that match `condition`.

        Returns the range's key count, and that key or None if the range has no end.
        """
        skipped_count = 0
        while True:
            key_count = min_key_count + skipped_count
            rows = database.fetch_all(self.build_last_key_query(condition, key_count - 1))
            key = tuple(rows[0]) if rows else None
            if key is None or not has_replacement_character(key):
                return key_count, key
            skipped_count = 2 * skipped_count + 1

    def parse_key(self, text: str) -> Key:
        """Parse a key, or its leading parts, from the format of `join_key_parts`."""
        parts = split_key(text, len(self.columns))
        if len(parts) > len(self.columns):
            raise UsageError(
                f"The key {text} has too many parts; expected at most {len(self.columns)}.",
                "Join the parts with !.",
            )
        return tuple(map(_parse_key_part, self._key_columns, parts, strict=False))

    def parse_bound(self, text: str, database: Database) -> Key:
        """Parse a key like `parse_key`, to parameters that sort among the stored values."""
        key = self.parse_key(text)
        if not self._backend.is_dynamically_typed:
            return key
        return tuple(map(partial(_match_storage_class, database), self.columns, key, strict=False))


def has_replacement_character(key: Key) -> bool:
    """Return whether a fetched key may have had text that is not UTF-8.

    As a parameter, such a key neither matches its row nor sorts where that row does.
    """
    return any(isinstance(part, str) and "\N{REPLACEMENT CHARACTER}" in part for part in key)


def _match_storage_class(database: Database, column: SqlExpression, value: object) -> object:
    """Convert text to the class of the column's first value, since SQLite sorts by class first."""
    if not isinstance(value, str):
        return value
    rows = database.fetch_all(sa.select(sa.func.typeof(column)).where(column.is_not(None)).limit(1))
    storage_class = rows[0][0] if rows else "text"
    if storage_class == "blob":
        return value.encode()
    if storage_class != "text":
        with suppress(ArithmeticError, ValueError):
            number = Decimal(value)
            return int(number) if _is_64_bit_integer(number) else float(number)
    return value


def _is_64_bit_integer(number: Decimal) -> bool:
    return abs(number) < 2**63 and number % 1 == 0


def _parse_key_part(column: ReflectedColumn, text: str) -> object:
    try:
        if column.type in ("integer", "decimal"):
            number = Decimal(text)
            return int(number) if _is_64_bit_integer(number) else text
        return bytes.fromhex(text) if column.is_binary else text
    except ArithmeticError, ValueError:
        expected = "hexadecimal digits" if column.is_binary else "a number"
        raise UsageError(
            f"{text} cannot be a value of the key {column.name}.", f"Enter {expected}."
        ) from None
