"""Translates -z and -Z to a filter, since files have no database to order their keys."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bix_studio.messages import Message, Reference
from bix_studio.plan.filters import FilterExpression, Interval, Predicate
from bix_studio.rules.logic import And, LeafNode, Or
from bix_studio.rules.property_path import PropertyPath, make_root_path
from bix_studio.transform.flatten import split_key

_INTEGER = re.compile("-?[0-9]{1,100}")


class _KeyPart(NamedTuple):
    path: PropertyPath
    value: str
    is_numeric: bool


def build_key_range_filter(
    key_names: Sequence[str], key_from: str | None, key_to: str | None
) -> FilterExpression:
    """Return the filter for the keys from `key_from` to `key_to` inclusive; None is unbounded."""
    bounds = [
        (split_key(key, len(key_names)), is_lower_bound)
        for key, is_lower_bound in ((key_from, True), (key_to, False))
        if key is not None
    ]

    def is_numeric(index: int) -> bool:
        """A part is compared as a number if every bound has an integer for it."""
        return all(
            index < len(values) and _INTEGER.fullmatch(values[index]) for values, _ in bounds
        )

    filters = []
    for values, is_lower_bound in bounds:
        parts = [
            _KeyPart(make_root_path(name), value, is_numeric(index))
            for index, (name, value) in enumerate(zip(key_names, values, strict=False))
        ]
        filters.append(_build_bound(parts, is_lower_bound=is_lower_bound))
    return And(tuple(filters))


def _build_bound(parts: list[_KeyPart], *, is_lower_bound: bool) -> FilterExpression:
    """Return the inclusive lexicographic comparison of the key with `parts`."""
    part, *remaining_parts = parts
    is_last = not remaining_parts
    if is_lower_bound:
        interval = Interval(low=part.value, includes_low=is_last)
    else:
        interval = Interval(high=part.value, includes_high=is_last)
    inequality = _build_interval_filter(part, interval)
    if is_last:
        return inequality
    equality = _build_interval_filter(part, Interval(part.value, part.value))
    tie_break = _build_bound(remaining_parts, is_lower_bound=is_lower_bound)
    return Or((inequality, And((equality, tie_break))))


def _build_interval_filter(part: _KeyPart, interval: Interval) -> FilterExpression:
    return LeafNode(
        Predicate(
            Message([Reference("-z or -Z", "the key range")]),
            part.path,
            "decimal" if part.is_numeric else "text",
            "within",
            (interval,),
        )
    )
