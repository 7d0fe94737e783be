"""Translation of a filter to a WHERE clause that selects a superset of the matching cases.

A predicate is omitted unless its SQL is safe in every collation. The evaluator then drops the
additional cases.
"""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import override

import sqlalchemy as sa

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.columns import ReflectedColumn
from bix_studio.databases.expressions import (
    SqlCondition,
    SqlExpression,
    bind_untyped,
    build_conjunction,
)
from bix_studio.plan.filters import FilterExpression, Interval, Predicate
from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS
from bix_studio.rules.logic import And, LeafNode
from bix_studio.rules.property_path import make_root_path
from bix_studio.rules.timestamps import parse_timestamp
from bix_studio.rules.value_types import NUMERIC_TYPES, TEXT_TYPES
from bix_studio.sources.sql.reflection import ReflectedTable

MAX_PUSHDOWN_VALUES = 200

_DATE_LENGTH = len("2000-01-01")
_DATE_TYPES = ("date", "datetime")
_LIKE_TEMPLATES = {"starts": "{}%", "ends": "%{}", "contains": "%{}%"}


class PredicatePushdown:
    """Pushdown for a database that enforces column types.

    Each private builder returns None if it cannot guarantee a superset.
    """

    # Other characters may not exist in the column's character set, and Oracle's '' is null.
    _comparable_text = "[ -~]+"

    def __init__(
        self, table: ReflectedTable, clause: sa.FromClause, backend: Backend, zone: tzinfo
    ) -> None:
        self._table = table
        self._clause = clause
        self._backend = backend
        self._zone = zone

    def get_column(self, predicate: Predicate) -> ReflectedColumn | None:
        """Return the column of the main table that `predicate` tests, if there is one."""
        name = predicate.path[0].name
        return self._table.find_column(name) if predicate.path == make_root_path(name) else None

    def build_where(self, expression: FilterExpression) -> SqlCondition:
        """Build the condition for `expression`; `sa.true()` if it can exclude no row."""
        if isinstance(expression, LeafNode):
            condition = self._build_predicate(expression.value, negated=expression.negated)
            return sa.true() if condition is None else condition
        conditions = list(map(self.build_where, expression.operands))
        if isinstance(expression, And):
            return build_conjunction(*conditions)
        if any(condition is sa.true() for condition in conditions):
            return sa.true()
        return sa.or_(*conditions)

    def _build_predicate(self, predicate: Predicate, *, negated: bool) -> SqlCondition | None:
        column = self.get_column(predicate)
        intervals = predicate.intervals
        if column is None or column.is_binary or column.is_reformatted:
            return None
        if len(intervals) > MAX_PUSHDOWN_VALUES:
            return None
        value = self._clause.c[column.name]
        is_complement = negated != predicate.inverted
        if predicate.match == "null":
            if is_complement:
                return value.is_not(None)
            if predicate.type in TEXT_TYPES:
                return value.is_(None)
            return self._build_typed_null_test(predicate, column)
        if is_complement:  # Only the complement of one half-bounded range is a range.
            if predicate.match != "within" or len(intervals) > 1:
                return None
            if intervals[0].low is not None and intervals[0].high is not None:
                return None
            intervals = (Interval(low=intervals[0].high, high=intervals[0].low),)
        if predicate.id_prefix is not None or predicate.ignore_case:
            return None
        conditions = []
        for interval in intervals:
            if (condition := self._build_interval(predicate, interval, column)) is None:
                return None
            conditions.append(condition)
        return sa.or_(*conditions)

    def _build_typed_null_test(
        self, predicate: Predicate, column: ReflectedColumn
    ) -> SqlCondition | None:
        """Build the null test for a type other than text, for which blank text is also null."""
        return self._clause.c[column.name].is_(None) if column.type == predicate.type else None

    def _build_interval(
        self, predicate: Predicate, interval: Interval, column: ReflectedColumn
    ) -> SqlCondition | None:
        value = self._clause.c[column.name]
        if predicate.type == "text":
            return (
                self._build_text_test(predicate, interval, value) if column.is_character else None
            )
        if predicate.type in NUMERIC_TYPES and column.type in NUMERIC_TYPES:
            bounds = [Decimal(end) for end in (interval.low, interval.high) if end is not None]
            if any(abs(bound.adjusted()) >= DOUBLE_EXACT_DIGITS for bound in bounds):
                return None
            low = _round_outward(interval.low, column, direction=-1)
            high = _round_outward(interval.high, column, direction=1)
            return self._adapt_number_range(_build_range(value, low, high), column)
        if predicate.type in _DATE_TYPES:
            return self._build_time_range(predicate, interval, column)
        return None

    def _build_text_test(
        self, predicate: Predicate, interval: Interval, value: SqlExpression
    ) -> SqlCondition | None:
        if not re.fullmatch(self._comparable_text, f"{interval.low or ''}{interval.high or ''}"):
            return None
        if predicate.match != "within":
            return self._build_substring_test(predicate, interval.point or "", value)
        if interval.point is not None:
            return value == bind_untyped(interval.point)
        if collation := self._backend.binary_collation:
            return _build_range(value.collate(collation), interval.low, interval.high)
        return None

    def _build_substring_test(
        self, predicate: Predicate, substring: str, value: SqlExpression
    ) -> SqlCondition | None:
        escaped = re.sub(f"[/{re.escape(self._backend.like_wildcards)}]", r"/\g<0>", substring)
        pattern = _LIKE_TEMPLATES[predicate.match].format(escaped)
        return value.like(bind_untyped(pattern), escape="/")

    def _adapt_number_range(
        self, condition: SqlCondition, column: ReflectedColumn
    ) -> SqlCondition | None:
        """Adapt a numeric range to the values that the column can store besides numbers."""
        return None if column.type == "double" else condition

    def _build_time_range(
        self, predicate: Predicate, interval: Interval, column: ReflectedColumn
    ) -> SqlCondition | None:
        if column.type not in _DATE_TYPES:
            return None
        value = self._clause.c[column.name]
        low = self._widen_time_bound(interval.low, predicate, column, direction=-1)
        high = self._widen_time_bound(interval.high, predicate, column, direction=1)
        condition = _build_range(value, low, high)
        if interval.low is None or condition is sa.true():
            return condition
        if self._backend.has_out_of_range_dates:  # Only the evaluator can classify those.
            return sa.or_(condition, value < bind_untyped(date(1000, 1, 1)))
        return condition

    def _widen_time_bound(
        self, bound: str | None, predicate: Predicate, column: ReflectedColumn, *, direction: int
    ) -> date | None:
        """Convert `bound` to a parameter, moved by a safety margin in `direction` (-1 or 1)."""
        if bound is None or not "1900" < bound < "9999":
            return None
        timestamp = parse_timestamp(bound)[0].replace(tzinfo=UTC)
        if predicate.type == column.type == "date":
            return timestamp.date()
        if column.type == "date" or len(bound) == _DATE_LENGTH:
            margin = timedelta(days=1)  # Covers a date in any time zone.
        elif not column.has_time_zone and self._zone.utcoffset(None) is None:
            margin = timedelta(hours=3)  # Covers daylight saving transitions.
        else:
            margin = timedelta(seconds=1)  # Covers rounding.
        timestamp += direction * margin
        if not column.has_time_zone:
            return timestamp.astimezone(self._zone).replace(tzinfo=None)
        return (
            timestamp if self._backend.accepts_aware_timestamps else timestamp.replace(tzinfo=None)
        )


class DynamicTypePushdown(PredicatePushdown):
    """Pushdown for a database in which any column can store text, which sorts after numbers."""

    _comparable_text = "[^\0]+"

    @override
    def _build_typed_null_test(self, predicate: Predicate, column: ReflectedColumn) -> SqlCondition:
        value = self._clause.c[column.name]
        is_blank = sa.and_(value >= bind_untyped(""), value < bind_untyped("!"))
        return sa.or_(value.is_(None), is_blank)

    @override
    def _build_text_test(
        self, predicate: Predicate, interval: Interval, value: SqlExpression
    ) -> SqlCondition | None:
        # A BLOB is read as text, but equals no text and sorts after all of it.
        condition = super()._build_text_test(predicate, interval, value)
        if condition is None:
            return None
        if predicate.match == "within" and interval.point is not None:
            return sa.or_(condition, value == bind_untyped(interval.point.encode()))
        return sa.or_(condition, value.collate(self._backend.binary_collation) >= bind_untyped(b""))

    @override
    def _build_substring_test(
        self, predicate: Predicate, substring: str, value: SqlExpression
    ) -> SqlCondition | None:
        # SQLite's LIKE uses no index and stops at a NUL.
        if predicate.match != "starts":
            return None
        collated = value.collate(self._backend.binary_collation)
        return _build_range(collated, substring, substring + "\U0010ffff" * 2)

    @override
    def _adapt_number_range(self, condition: SqlCondition, column: ReflectedColumn) -> SqlCondition:
        return sa.or_(condition, self._clause.c[column.name] >= bind_untyped(""))

    @override
    def _build_time_range(
        self, predicate: Predicate, interval: Interval, column: ReflectedColumn
    ) -> SqlCondition | None:
        """Cover timestamps in any format: ISO 8601, Pega's compact format, or a number.

        Each format sorts by day, so this selects the days that any time zone could put in the
        interval. No bound may look like a number, or a numeric column would convert it to one.
        """
        if any(end and not "2001" < end < "9999" for end in (interval.low, interval.high)):
            return None
        value = self._clause.c[column.name]
        is_number = value < bind_untyped("2000-")  # Includes epoch milliseconds as text.
        high_bounds = []
        if interval.high is not None:
            end_day = datetime.fromisoformat(interval.high[:_DATE_LENGTH]) + timedelta(days=2)
            high_bounds.append(value < bind_untyped(f"{end_day:%Y%m%d}T"))
        if interval.low is None:
            return sa.or_(*high_bounds, is_number)
        first_day = datetime.fromisoformat(interval.low[:_DATE_LENGTH]) - timedelta(days=1)
        is_iso_in_first_year = sa.and_(
            value >= bind_untyped(f"{first_day:%Y-%m-%d}"),
            value < bind_untyped(f"{first_day:%Y}/:"),
        )
        is_compact_or_later_year = sa.and_(
            value >= bind_untyped(f"{first_day - timedelta(days=1):%Y%m%d}U"), *high_bounds
        )
        is_late_epoch_text: SqlCondition = sa.true()  # From 2033, epoch values start with a 2.
        if first_day.year < 2033:
            is_late_epoch_text = sa.and_(
                value >= bind_untyped("2000-"), value < bind_untyped("2001-")
            )
        return sa.or_(is_iso_in_first_year, is_compact_or_later_year, is_late_epoch_text, is_number)


def create_pushdown(
    table: ReflectedTable, clause: sa.FromClause, backend: Backend, zone: tzinfo
) -> PredicatePushdown:
    """Create the pushdown that suits the type system of `backend`."""
    pushdown_class = DynamicTypePushdown if backend.is_dynamically_typed else PredicatePushdown
    return pushdown_class(table, clause, backend, zone)


def _build_range(value: SqlExpression, low: object, high: object) -> SqlCondition:
    """Build `low <= value <= high`. A bound of None is omitted."""
    conditions = []
    if low is not None:
        conditions.append(value >= bind_untyped(low))
    if high is not None:
        conditions.append(value <= bind_untyped(high))
    return build_conjunction(*conditions)


def _round_outward(bound: str | None, column: ReflectedColumn, *, direction: int) -> int | None:
    """Return an integer at or beyond `bound`, which no database rounds and an index can use."""
    if bound is None:
        return None
    number = Decimal(bound)
    is_exact = column.type == "integer" and number % 1 == 0
    return int(number) if is_exact else int(number) + direction
