"""Compilation of conditions, the class and run options into one tree of predicates.

Relative dates and time zones are resolved here, so a predicate compares only normalized values.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal

from bix_studio.errors import ConversionError, UsageError
from bix_studio.formatting import suggest_names, truncate_text
from bix_studio.messages import Message, name_option
from bix_studio.plan.comparison_types import (
    FilterContext,
    get_condition_values,
    infer_comparison_type,
)
from bix_studio.rules.logic import And, Expression, LeafNode, Or, parse_logic, substitute_leaves
from bix_studio.rules.model import (
    Condition,
    FilterCriteria,
    Operator,
    RowFilter,
    Rule,
    Scalar,
    ValueType,
)
from bix_studio.rules.operators import OPERATORS, MatchType, OperatorSpec
from bix_studio.rules.property_path import (
    CLASS_PATH,
    PropertyPath,
    make_root_path,
    parse_path,
)
from bix_studio.rules.relative_dates import (
    RELATIVE_DATE_NAMES,
    DateRange,
    is_last_extraction_time,
    resolve_relative_date,
)
from bix_studio.rules.run_options import OPTION_SPECS, RunOptions
from bix_studio.rules.timestamps import (
    MIN_TIMESTAMP,
    format_timestamp,
    parse_time_zone,
    parse_timestamp,
)
from bix_studio.rules.value_types import (
    DATE_TYPES,
    NUMERIC_TYPES,
    TEXT_TYPES,
    DataType,
    normalize_value,
)

CREATE_TIME_PATH = make_root_path("pxCreateDateTime")
UPDATE_TIME_PATH = make_root_path("pxUpdateDateTime")
ID_PATTERN = r"(?s)^(?P<prefix>.*?)(?P<number>[0-9]+)$"

_MAX_ID_LENGTH = 1000  # ID_PATTERN takes quadratic time.
# The comparison that each date option of `RunOptions` applies.
_DATE_OPTIONS: dict[str, tuple[PropertyPath, Operator]] = {
    "created_from": (CREATE_TIME_PATH, "greater than or equal"),
    "created_to": (CREATE_TIME_PATH, "less than or equal"),
    "updated_from": (UPDATE_TIME_PATH, "greater than or equal"),
    "updated_to": (UPDATE_TIME_PATH, "less than or equal"),
}


@dataclass(frozen=True)
class Interval:
    """The normalized values from `low` to `high`. None means unbounded."""

    low: str | None = None
    high: str | None = None
    includes_low: bool = True
    includes_high: bool = True

    @property
    def point(self) -> str | None:
        """The value of an interval whose bounds are equal; otherwise None."""
        return self.low if self.low == self.high else None

    def __str__(self) -> str:
        if self.point is not None:
            return self.point
        bounds = {
            "from" if self.includes_low else "after": self.low,
            "up to" if self.includes_high else "before": self.high,
        }
        return ", ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)


@dataclass(frozen=True)
class Predicate:
    """True for a value that matches any of `intervals`, or none of them if `inverted`."""

    label: str  # shown by `bix explain`
    path: PropertyPath
    type: ValueType
    match: MatchType
    intervals: tuple[Interval, ...] = ()
    inverted: bool = False
    ignore_case: bool = False
    id_prefix: str | None = None  # If set, compare the trailing number of IDs; "" is any prefix.


FilterExpression = Expression[Predicate]


def build_filter(rule: Rule, options: RunOptions, context: FilterContext) -> FilterExpression:
    """Return the conjunction of the class filter, the conditions and the date options.

    `rule` must have passed `validate_rule`. Raises UsageError for an invalid option or value.
    """
    return And(
        (
            build_class_filter(rule, options.subclasses),
            # Case conditions do not take their type from a child table's column.
            build_condition_filter(
                rule, rule.filter_criteria, replace(context, nested_column_types={})
            ),
            *build_date_option_filters(rule, options, context),
        )
    )


def build_class_filter(rule: Rule, subclasses: bool) -> FilterExpression:
    """Return the filter for the rule's class, its class group or, if `subclasses`, its children."""
    class_name = rule.definition.class_
    if not class_name or rule.filter_criteria.skip_standard_filters:
        return And()

    def build_leaf(path: PropertyPath, match_type: MatchType, text: str) -> FilterExpression:
        label = f"The class {class_name}"
        return LeafNode(Predicate(label, path, "text", match_type, (Interval(text, text),)))

    alternatives = [build_leaf(CLASS_PATH, "within", class_name)]
    if subclasses or rule.definition.class_group:
        alternatives.append(build_leaf(CLASS_PATH, "starts", f"{class_name}-"))
    if rule.definition.class_group:
        key_path = make_root_path(rule.source.key_names[0])
        alternatives.append(build_leaf(key_path, "starts", f"{class_name.upper()} "))
    return Or(tuple(alternatives))


def build_date_option_filters(
    rule: Rule, options: RunOptions, context: FilterContext
) -> list[FilterExpression]:
    """Return a filter for each of -d, -D, -u and -U that is set. Raises UsageError."""
    filters: list[FilterExpression] = []
    for name, (path, operator) in _DATE_OPTIONS.items():
        text = getattr(options, name)
        if text is None:
            continue
        option = name_option(OPTION_SPECS[name].names[0])
        try:
            zone = parse_time_zone(rule.filter_time_zone)
            interval = _build_interval(text, OPERATORS[operator], "datetime", zone, context)
        except ValueError as error:
            raise UsageError(Message(t"{option} {error}")) from None
        predicate = Predicate(Message(t"{option} {text}"), path, "datetime", "within", (interval,))
        filters.append(LeafNode(predicate))
    return filters


def build_window_filter(
    path: PropertyPath, start: str, other_timestamps: Iterable[str] = ()
) -> FilterExpression:
    """Return a delta's window: the timestamp at `path` is from `start` or in `other_timestamps`.

    A null timestamp matches too, since the case may have changed at any time.
    """
    label = f"The delta's window (from {start})"
    before_start = Interval(high=start, includes_high=False)
    is_older = Predicate(label, path, "datetime", "within", (before_start,))
    is_null = Predicate(label, path, "datetime", "null")
    alternatives = [LeafNode(is_older, negated=True), LeafNode(is_null)]
    if points := tuple(Interval(timestamp, timestamp) for timestamp in other_timestamps):
        alternatives.append(LeafNode(Predicate(label, path, "datetime", "within", points)))
    return Or(tuple(alternatives))


def is_window_condition(condition: Condition) -> bool:
    """Return whether `condition` selects what changed since `Last Extraction Time`."""
    values = get_condition_values(condition)
    is_lower_bound = OPERATORS[condition.operator].bound == "lower"
    return is_lower_bound and len(values) == 1 and is_last_extraction_time(str(values[0]))


def build_predicate(rule: Rule, condition: Condition, context: FilterContext) -> Predicate:
    """Compile one condition.

    Raises ValueError, with a message for the user, if a value is invalid for the operator or type.
    """
    spec = OPERATORS[condition.operator]
    predicate = Predicate(
        label=describe_condition(condition),
        path=parse_path(condition.property),
        type=infer_comparison_type(rule, condition, context),
        match=spec.match_type,
        inverted=spec.negated,
    )
    if spec.implied_value is not None:
        interval = Interval(spec.implied_value, spec.implied_value)
        return replace(predicate, type="boolean", intervals=(interval,))
    if not spec.takes_value:
        return predicate
    values = [format_scalar(value) for value in get_condition_values(condition)]
    if not values:
        raise ValueError(f'"{condition.operator}" requires a value.')
    if spec.bound == "both":
        if len(values) != 2 or not all(values):
            raise ValueError(f'"{condition.operator}" requires two values: a lower and an upper.')
    elif len(values) > 1 and not spec.accepts_list:
        raise ValueError(f'"{condition.operator}" requires one value; got {len(values)}.')
    if spec.match_type == "within" and condition.by_number:
        prefix, values = _split_ids(values)
        predicate = replace(predicate, type="integer", id_prefix=prefix)
    elif spec.match_type != "within" or predicate.type in TEXT_TYPES:
        predicate = replace(predicate, type="text", ignore_case=condition.ignore_case)
    zone = parse_time_zone(rule.filter_time_zone)
    if spec.bound == "both":
        interval = _build_closed_interval(values, predicate, zone, context)
        return replace(predicate, intervals=(interval,))
    intervals = (_build_interval(value, spec, predicate.type, zone, context) for value in values)
    return replace(predicate, intervals=tuple(intervals))


def describe_condition(condition: Condition) -> str:
    """Return text such as "Condition A (.Total greater than 5)"."""
    values = ", ".join(map(format_scalar, get_condition_values(condition)))
    name = f"Condition {condition.label}".strip()
    comparison = f"{condition.property} {condition.operator} {truncate_text(values)}".strip()
    return f"{name} ({comparison})"


def format_scalar(value: Scalar) -> str:
    """Return a TOML scalar as text that `normalize_value` accepts."""
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def build_condition_filter(
    rule: Rule, criteria: FilterCriteria | RowFilter, context: FilterContext
) -> FilterExpression:
    """Combine the conditions as the logic string says, or with AND if it is empty."""
    is_delta = isinstance(criteria, FilterCriteria) and criteria.use_last_updated_time_as_start
    leaves: list[FilterExpression] = []
    for condition in criteria.conditions:
        if is_delta and is_window_condition(condition):
            leaves.append(And())  # The delta's own window does this, with an overlap.
            continue
        try:
            leaves.append(LeafNode(build_predicate(rule, condition, context)))
        except ValueError as error:
            raise UsageError(f"{describe_condition(condition)}: {error}") from None
    if not criteria.logic.strip():
        return And(tuple(leaves))
    labels = (condition.label.upper() for condition in criteria.conditions)
    leaves_by_label = dict(zip(labels, leaves, strict=True))
    return substitute_leaves(parse_logic(criteria.logic), leaves_by_label.__getitem__)


def _split_ids(ids: list[str]) -> tuple[str, list[str]]:
    """Return the common prefix of `ids` and the trailing number of each."""
    matches = [match for text in ids if (match := re.match(ID_PATTERN, text[:_MAX_ID_LENGTH]))]
    if len(matches) < len(ids) or len({match["prefix"] for match in matches}) > 1:
        raise ValueError("To compare by number, use IDs with the same prefix, such as S-200.")
    return matches[0]["prefix"], [match["number"] for match in matches]


def _build_closed_interval(
    bounds: list[str], predicate: Predicate, zone: tzinfo, context: FilterContext
) -> Interval:
    """Return the values from the first of `bounds` to the second, inclusive. Raises ValueError."""
    first, last = bounds
    value_type = predicate.type
    start = _build_interval(first, OPERATORS["greater than or equal"], value_type, zone, context)
    end = _build_interval(last, OPERATORS["less than or equal"], value_type, zone, context)
    if start.low is not None and end.high is not None and value_type not in TEXT_TYPES:
        if value_type in NUMERIC_TYPES:
            is_reversed = Decimal(start.low) > Decimal(end.high)
        else:
            is_reversed = start.low.removesuffix("Z") > end.high.removesuffix("Z")
        if is_reversed or (start.low == end.high and not end.includes_high):
            raise ValueError(f'"is between" requires the lower value first; got {first}, {last}.')
    return replace(end, low=start.low)


def _build_interval(
    text: str, spec: OperatorSpec, value_type: ValueType, zone: tzinfo, context: FilterContext
) -> Interval:
    """Return the values that match `text` under the operator `spec`. Raises ValueError."""
    try:
        if value_type in DATE_TYPES and (days := _parse_date_range(text, zone, context)):
            return _build_date_range_interval(days, spec, value_type, zone)
        value = _normalize_operand(text, value_type, zone, context)
    except (ConversionError, OverflowError) as error:
        suggestion = suggest_names(text, RELATIVE_DATE_NAMES) if value_type in DATE_TYPES else ""
        raise ValueError(f"{truncate_text(text, 60)!r}: {error}. {suggestion}".strip()) from None
    match spec.bound:
        case "lower":
            return Interval(low=value, includes_low=spec.inclusive)
        case "upper":
            return Interval(high=value, includes_high=spec.inclusive)
        case _:
            return Interval(value, value)


def _parse_date_range(text: str, zone: tzinfo, context: FilterContext) -> DateRange | None:
    """Return the days of a literal or relative date; None for any other text."""
    if re.fullmatch(r"\d{4}-?\d\d-?\d\d", text.strip()):
        timestamp, _ = parse_timestamp(text.strip())
        return DateRange(timestamp.date(), timestamp.date())
    return resolve_relative_date(text, context.now.astimezone(zone).date())


def _build_date_range_interval(
    days: DateRange, spec: OperatorSpec, value_type: ValueType, zone: tzinfo
) -> Interval:
    """As in Pega's reports, "greater" compares with the first day and "less" with the last."""

    def format_start(day: date) -> str:
        if value_type == "date":
            return day.isoformat()
        return format_timestamp(datetime.combine(day, time(), zone))

    def format_end(day: date) -> str | None:
        """Return the start of the next day, or None after the last representable day."""
        return None if day == date.max else format_start(day + timedelta(days=1))

    match spec.bound:
        case "lower":
            low = format_start(days.first) if spec.inclusive else format_end(days.first)
            if low is None:  # No later day exists: an interval with low > high is empty.
                return Interval(low=format_start(date.max), high=format_end(date.min))
            return Interval(low=low)
        case "upper":
            high = format_end(days.last) if spec.inclusive else format_start(days.last)
            return Interval(high=high, includes_high=False)
        case _:
            return Interval(format_start(days.first), format_end(days.last), includes_high=False)


def _normalize_operand(
    text: str, value_type: ValueType, zone: tzinfo, context: FilterContext
) -> str:
    """Return the normalized text of a condition's value. Raises ConversionError."""
    if value_type in DATE_TYPES and is_last_extraction_time(text):
        last_extraction = context.last_extraction or MIN_TIMESTAMP
        return last_extraction[: len("YYYY-MM-DD")] if value_type == "date" else last_extraction
    if value_type == "datetime":
        timestamp, _ = parse_timestamp(text.strip())
        if timestamp.tzinfo is None:
            timestamp = timestamp.replace(tzinfo=zone)
        if timestamp.utcoffset() != timestamp.replace(fold=1).utcoffset():
            raise ConversionError(
                "a clock change skips or repeats this time; add an offset such as +01:00"
            )
    # An integer property can be compared with a fraction, such as 2.5.
    operand_type = DataType("decimal" if value_type == "integer" else value_type)
    value = normalize_value(text, operand_type, zone)
    if value is None:
        raise ConversionError('empty; to find empty values use "is null"')
    return value
