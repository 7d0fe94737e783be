"""Boolean expression trees, and the parser of logic strings such as `A AND (B OR NOT C)`."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bix_studio.formatting import truncate_text

MAX_LOGIC_LENGTH = 10_000
MAX_NESTING = 50
LOGIC_KEYWORDS = ("AND", "OR", "NOT")


@dataclass(frozen=True)
class And[Leaf]:
    """A conjunction. With no operands it is always true."""

    operands: tuple[Expression[Leaf], ...] = ()


@dataclass(frozen=True)
class Or[Leaf]:
    """A disjunction. With no operands it is always false."""

    operands: tuple[Expression[Leaf], ...]


@dataclass(frozen=True)
class LeafNode[Leaf]:
    """One condition. Trees are in negation normal form: only a leaf can be negated."""

    value: Leaf
    negated: bool = False


type Expression[Leaf] = And[Leaf] | Or[Leaf] | LeafNode[Leaf]


def negate_expression[Leaf](expression: Expression[Leaf]) -> Expression[Leaf]:
    """Return the negation of `expression`, by De Morgan's laws."""
    if isinstance(expression, LeafNode):
        return LeafNode(expression.value, not expression.negated)
    operands = tuple(negate_expression(operand) for operand in expression.operands)
    return Or(operands) if isinstance(expression, And) else And(operands)


def iter_leaves[Leaf](expression: Expression[Leaf]) -> Iterator[Leaf]:
    """Yield the value of each leaf, from left to right."""
    if isinstance(expression, LeafNode):
        yield expression.value
    else:
        for operand in expression.operands:
            yield from iter_leaves(operand)


def substitute_leaves[Leaf, NewLeaf](
    expression: Expression[Leaf], get_replacement: Callable[[Leaf], Expression[NewLeaf]]
) -> Expression[NewLeaf]:
    """Replace each leaf with `get_replacement(value)`, negated if the leaf is."""
    if isinstance(expression, LeafNode):
        replacement = get_replacement(expression.value)
        return negate_expression(replacement) if expression.negated else replacement
    operands = tuple(substitute_leaves(operand, get_replacement) for operand in expression.operands)
    return And(operands) if isinstance(expression, And) else Or(operands)


def relax_expression[Leaf](
    expression: Expression[Leaf], keep_leaf: Callable[[Leaf], object]
) -> Expression[Leaf]:
    """Replace with true each leaf that fails `keep_leaf`. The result matches a superset."""
    if isinstance(expression, LeafNode):
        return expression if keep_leaf(expression.value) else And()
    operands = tuple(relax_expression(operand, keep_leaf) for operand in expression.operands)
    return And(operands) if isinstance(expression, And) else Or(operands)


def parse_logic(text: str) -> Expression[str]:
    """Parse a logic string into a tree of upper-case labels.

    Raises ValueError with a message for the user.
    """
    if len(text) > MAX_LOGIC_LENGTH:
        raise ValueError(
            f"The logic has {len(text):,} characters; at most {MAX_LOGIC_LENGTH:,} are allowed."
        )
    return _LogicParser(text).parse()


class _LogicParser:
    """A recursive descent parser. NOT has the highest precedence, then AND, then OR."""

    _END = ""

    def __init__(self, text: str) -> None:
        self._tokens = deque([*re.findall(r"\w+|\S", text.upper()), self._END])

    def parse(self) -> Expression[str]:
        expression = self._parse_or(depth=0)
        if self._tokens[0] != self._END:
            raise self._make_syntax_error("AND or OR")
        return expression

    def _parse_or(self, depth: int) -> Expression[str]:
        operands = [self._parse_and(depth)]
        while self._accept_token("OR"):
            operands.append(self._parse_and(depth))
        return Or(tuple(operands)) if len(operands) > 1 else operands[0]

    def _parse_and(self, depth: int) -> Expression[str]:
        operands = [self._parse_operand(depth)]
        while self._accept_token("AND"):
            operands.append(self._parse_operand(depth))
        return And(tuple(operands)) if len(operands) > 1 else operands[0]

    def _parse_operand(self, depth: int) -> Expression[str]:
        if depth > MAX_NESTING:
            raise ValueError(f"The logic can be nested at most {MAX_NESTING} levels deep.")
        if self._accept_token("NOT"):
            return negate_expression(self._parse_operand(depth + 1))
        if self._accept_token("("):
            expression = self._parse_or(depth + 1)
            if not self._accept_token(")"):
                raise self._make_syntax_error("a closing parenthesis")
            return expression
        if not re.fullmatch(r"\w+", self._tokens[0]) or self._tokens[0] in LOGIC_KEYWORDS:
            raise self._make_syntax_error("a label")
        return LeafNode(self._tokens.popleft())

    def _accept_token(self, token: str) -> bool:
        """Consume the next token if it is `token`."""
        if self._tokens[0] != token:
            return False
        self._tokens.popleft()
        return True

    def _make_syntax_error(self, expected: str) -> ValueError:
        token = self._tokens[0]
        actual = "the end" if token == self._END else repr(truncate_text(token, 30))
        return ValueError(f"Expected {expected} but found {actual}.")
