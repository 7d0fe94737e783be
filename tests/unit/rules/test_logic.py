import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bix_studio.rules.logic import And, LeafNode, parse_logic

tokens = st.sampled_from(["A", "B", "C", "and", "or", "not", "(", ")"])


def evaluate_expression(expression, values_by_label):
    if isinstance(expression, LeafNode):
        return values_by_label[expression.value] != expression.negated
    combine = all if isinstance(expression, And) else any
    return combine(evaluate_expression(operand, values_by_label) for operand in expression.operands)


@settings(max_examples=600)
@given(st.lists(tokens, min_size=1, max_size=7).map(" ".join))
def test_parse_logic_matches_python_semantics(text):
    try:
        expression = parse_logic(text)
    except ValueError as error:
        assert str(error).startswith("Expected")
        return
    for values in itertools.product([False, True], repeat=3):
        values_by_label = dict(zip("ABC", values, strict=True))
        assert evaluate_expression(expression, values_by_label) == eval(text, {}, values_by_label)


@pytest.mark.parametrize(
    "text",
    ["(" * 100_000, "(" * 4000 + "A" + ")" * 4000, "NOT " * 2000 + "A", "A OR " * 10**6],
    ids=["unclosed parentheses", "nested parentheses", "nested NOT", "long OR"],
)
def test_parse_logic_rejects_oversized_input(text):
    with pytest.raises(ValueError, match="at most"):
        parse_logic(text)
