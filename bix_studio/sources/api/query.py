"""Builds data view queries, and translates a rule's filter to their conditions."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bix_studio.plan.filters import FilterExpression, Predicate
from bix_studio.rules.logic import And, Expression, LeafNode, Or, iter_leaves
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.sources.api.client import JsonObject


class ViewComparison(NamedTuple):
    """One condition of a data view query."""

    field: str
    comparator: str
    value: str | None = None


ViewFilter = Expression[ViewComparison]


def build_comparison(field: str, comparator: str, value: str | None = None) -> ViewFilter:
    """Return a filter with a single condition."""
    return LeafNode(ViewComparison(field, comparator, value))


def build_query(
    fields: Sequence[str],
    view_filter: ViewFilter,
    *,
    sort_field: str,
    descending: bool = False,
) -> JsonObject:
    """Return the `query` member of a request for the rows that match `view_filter`."""
    query: dict[str, object] = {
        "select": [{"field": field} for field in fields],
        "sortBy": [{"field": sort_field, "type": "DESC" if descending else "ASC"}],
    }
    comparisons = dict.fromkeys(iter_leaves(view_filter))
    labels = {comparison: f"F{number}" for number, comparison in enumerate(comparisons, 1)}
    if labels:
        query["filter"] = {
            "filterConditions": {
                label: _build_condition(comparison) for comparison, label in labels.items()
            },
            "logic": _format_logic(view_filter, labels),
        }
    return query


def _build_condition(comparison: ViewComparison) -> JsonObject:
    condition = {"lhs": {"field": comparison.field}, "comparator": comparison.comparator}
    if comparison.value is not None:
        condition["rhs"] = {"value": comparison.value}
    return condition


def _format_logic(view_filter: ViewFilter, labels: dict[ViewComparison, str]) -> str:
    if isinstance(view_filter, LeafNode):
        return labels[view_filter.value]
    operands = [text for child in view_filter.operands if (text := _format_logic(child, labels))]
    if isinstance(view_filter, And):
        return " AND ".join(operands)
    alternatives = " OR ".join(f"({text})" if " " in text else text for text in operands)
    return f"({alternatives})"


def build_pushdown_filter(expression: FilterExpression) -> ViewFilter:
    """Return a filter that matches a superset of `expression`, which tests only view fields."""
    if isinstance(expression, LeafNode):
        predicate = expression.value
        return _translate_predicate(predicate, negated=expression.negated != predicate.inverted)
    operands = tuple(map(build_pushdown_filter, expression.operands))
    if isinstance(expression, And):
        return And(operands)
    # An alternative that could not be translated matches everything, and so does the disjunction.
    return Or(operands) if all(any(iter_leaves(operand)) for operand in operands) else And()


def _translate_predicate(predicate: Predicate, *, negated: bool) -> ViewFilter:
    """Return comparisons for `predicate`, or the empty filter if there are no safe ones."""
    field = predicate.path[0].name
    if predicate.match == "null" and not negated:
        return build_comparison(field, "IS_NULL")
    if len(predicate.intervals) != 1 or predicate.ignore_case or predicate.id_prefix is not None:
        return And()
    low = predicate.intervals[0].low
    high = predicate.intervals[0].high
    if predicate.type == "text" and low and low == high and not negated:
        if predicate.match == "within":
            return build_comparison(field, "EQ", low)
        if predicate.match == "starts":
            return build_comparison(field, "STARTS_WITH", low)
    if predicate.type != "datetime" or (negated and low and high):
        return And()
    if negated:
        low, high = high, low
    return And(
        (
            _build_timestamp_bound(field, "GTE", low, margin_seconds=-1),
            _build_timestamp_bound(field, "LTE", high, margin_seconds=1),
        )
    )


def _build_timestamp_bound(
    field: str, comparator: str, timestamp: str | None, *, margin_seconds: int
) -> ViewFilter:
    """Return a bound at `timestamp`, truncated to milliseconds and widened by the margin."""
    if not timestamp or not "1900" < timestamp < "9999":
        return And()
    bound = datetime.fromisoformat(timestamp[:23] + "Z") + timedelta(seconds=margin_seconds)
    return build_comparison(field, comparator, format_timestamp(bound))
