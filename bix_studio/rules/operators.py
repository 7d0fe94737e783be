"""The operators of filter conditions: one table that defines what each one does."""

from dataclasses import dataclass
from typing import Literal, get_args

from bix_studio.rules.model import Operator, ValueType
from bix_studio.rules.value_types import TEXT_TYPES

# "within" tests membership in an interval; equality is an interval of one point.
MatchType = Literal["within", "starts", "ends", "contains", "null"]

_ALL_TYPES: tuple[ValueType, ...] = get_args(ValueType)
_ORDERED_TYPES = tuple(value_type for value_type in _ALL_TYPES if value_type != "boolean")


@dataclass(frozen=True)
class OperatorSpec:
    """The semantics of one operator."""

    match_type: MatchType
    value_types: tuple[ValueType, ...]  # the types for which the editor offers the operator
    negated: bool = False
    bound: Literal["lower", "upper", "both"] | None = None  # the interval's ends that are set
    inclusive: bool = False  # whether the interval includes `bound`
    implied_value: str | None = None  # a boolean that the operator compares with

    @property
    def takes_value(self) -> bool:
        """Whether a condition with this operator requires a value."""
        return self.match_type != "null" and self.implied_value is None

    @property
    def is_ordering(self) -> bool:
        """Whether the operator compares by order, and not for equality."""
        return self.bound is not None

    @property
    def accepts_list(self) -> bool:
        """Whether the value may be a list of alternatives."""
        return self.takes_value and not self.is_ordering


# In the order in which the editor lists them.
OPERATORS: dict[Operator, OperatorSpec] = {
    "is equal": OperatorSpec("within", _ORDERED_TYPES),
    "is not equal": OperatorSpec("within", _ORDERED_TYPES, negated=True),
    "greater than": OperatorSpec("within", _ORDERED_TYPES, bound="lower"),
    "greater than or equal": OperatorSpec("within", _ORDERED_TYPES, bound="lower", inclusive=True),
    "less than": OperatorSpec("within", _ORDERED_TYPES, bound="upper"),
    "less than or equal": OperatorSpec("within", _ORDERED_TYPES, bound="upper", inclusive=True),
    "is between": OperatorSpec("within", _ORDERED_TYPES, bound="both", inclusive=True),
    "starts with": OperatorSpec("starts", TEXT_TYPES),
    "does not start with": OperatorSpec("starts", TEXT_TYPES, negated=True),
    "ends with": OperatorSpec("ends", TEXT_TYPES),
    "does not end with": OperatorSpec("ends", TEXT_TYPES, negated=True),
    "contains": OperatorSpec("contains", TEXT_TYPES),
    "does not contain": OperatorSpec("contains", TEXT_TYPES, negated=True),
    "is true": OperatorSpec("within", ("boolean",), implied_value="true"),
    "is false": OperatorSpec("within", ("boolean",), implied_value="false"),
    "is null": OperatorSpec("null", _ALL_TYPES),
    "is not null": OperatorSpec("null", _ALL_TYPES, negated=True),
}

UNARY_OPERATORS = tuple(operator for operator, spec in OPERATORS.items() if not spec.takes_value)


def get_operators(value_type: ValueType) -> list[Operator]:
    """Return the operators that the editor offers for `value_type`."""
    return [operator for operator, spec in OPERATORS.items() if value_type in spec.value_types]
