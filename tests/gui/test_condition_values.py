"""The text form of a condition's list of values."""

import pytest

from bix_studio.ui.tabs.filter_criteria.condition_row import (
    format_condition_value,
    parse_value_list,
)


@pytest.mark.parametrize(
    "values", [("a", "b"), ("a,b", "c"), ('say "hi"',), (" padded ", "x"), ("", "x"), ("x", "")]
)
def test_value_list_round_trips(values):
    assert parse_value_list(format_condition_value(values)) == values


def test_parse_value_list_ignores_trailing_comma():
    assert parse_value_list("a, b, ") == ("a", "b")
