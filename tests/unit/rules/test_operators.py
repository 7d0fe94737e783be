from typing import get_args

import pytest

from bix_studio.rules.model import Operator
from bix_studio.rules.operators import OPERATORS, UNARY_OPERATORS, get_operators

NULL_TESTS = ["is null", "is not null"]
COMPARISONS = [
    "is equal",
    "is not equal",
    "greater than",
    "greater than or equal",
    "less than",
    "less than or equal",
    "is between",
]
SUBSTRING_TESTS = [
    "starts with",
    "does not start with",
    "ends with",
    "does not end with",
    "contains",
    "does not contain",
]


def test_operator_table_defines_every_operator_of_the_rule_format():
    assert set(OPERATORS) == set(get_args(Operator))


def test_unary_operators_are_the_null_and_boolean_tests():
    assert set(UNARY_OPERATORS) == {"is true", "is false", *NULL_TESTS}


@pytest.mark.parametrize(
    ("value_type", "expected"),
    [
        ("boolean", ["is true", "is false", *NULL_TESTS]),
        ("datetime", [*COMPARISONS, *NULL_TESTS]),
        ("text", [*COMPARISONS, *SUBSTRING_TESTS, *NULL_TESTS]),
    ],
)
def test_get_operators_returns_operators_of_type(value_type, expected):
    assert get_operators(value_type) == expected
