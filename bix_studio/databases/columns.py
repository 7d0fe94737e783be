"""Reflected column types: how source values are decoded, and what a target column can store."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.plan.sql.dialects import ColumnConstraints
from bix_studio.rules.model import ValueType
from bix_studio.transform.arrow_strings import STRING_TYPE
from bix_studio.transform.batch import StringArray

SINGLE_PRECISION_DIGITS = 6

_UNSIGNED_BIGINT_DIGITS = 20
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INTEGER": 32}
_VALUE_TYPES: tuple[tuple[type, ValueType], ...] = (
    (sa.Boolean, "boolean"),
    (sa.Integer, "integer"),
    (sa.Float, "double"),
    (sa.Numeric, "decimal"),
    (sa.DateTime, "datetime"),
    (sa.Date, "date"),
    (sa.Time, "time"),
)


@dataclass(frozen=True)
class ReflectedColumn:
    """A column of a source table."""

    name: str
    type: ValueType
    type_name: str = ""  # The name of SQLAlchemy's type class.
    is_character: bool = False  # An ordinary character type, comparable with any text.
    is_binary: bool = False
    is_single_precision: bool = False  # The driver returns 32-bit floats widened to 64 bits.
    has_time_zone: bool = False  # Stores instants, not local times.
    is_json: bool = False
    is_array: bool = False
    is_reformatted: bool = False  # It is read through a function, not as its cast to text.
    precision: int | None = None  # Of a decimal, or of an integer that may exceed 64 bits.
    scale: int | None = None
    nullable: bool = True

    def decode_values(self, values: Sequence[Any]) -> tuple[StringArray, dict[int, str]]:
        """Convert driver values to text.

        Values that are not UTF-8 become null, and are also returned, escaped, by row index.
        """
        if isinstance(values, pa.StringArray):
            return values, {}
        if not self.is_binary and (array := self._decode_uniform_values(values)) is not None:
            return array, {}
        texts: list[str | None] = []
        invalid_values = {}
        for row_index, value in enumerate(values):
            try:
                texts.append(self._format_value(value))
            except UnicodeDecodeError:
                texts.append(None)
                invalid_values[row_index] = value.decode(errors="backslashreplace")
        return pa.array(texts, STRING_TYPE), invalid_values

    def to_parameter(self, value: object) -> object:
        """Convert a streamed value, in which text may be bytes, to a query parameter."""
        if isinstance(value, bytes) and not self.is_binary:
            return value.decode(errors="replace")
        return value

    def _decode_uniform_values(self, values: Sequence[object]) -> StringArray | None:
        """Convert values that are all valid text or all numbers; return None for any others."""
        with suppress(pa.ArrowException, UnicodeError):
            # Four times as fast as converting to a string array directly.
            return pa.array(values, pa.binary()).cast(STRING_TYPE)
        classes = set(map(type, values)) - {type(None)}
        if classes == {int}:
            with suppress(OverflowError):  # An unsigned integer or an Oracle NUMBER.
                return pa.array(values, pa.int64()).cast(STRING_TYPE)
        if classes <= {int, float} and not self.is_single_precision:
            texts = [None if value is None else str(value) for value in values]
            return pa.array(texts, STRING_TYPE)
        return None

    def _format_value(self, value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, bytes | memoryview):
            is_raw_binary = self.is_binary and not self.is_reformatted
            return value.hex() if is_raw_binary else bytes(value).decode()
        if isinstance(value, bool):
            return str(value).lower()
        if self.is_single_precision:
            return np.format_float_positional(np.float32(value), trim="-")
        if isinstance(value, Decimal):
            return f"{value:f}"
        return value.isoformat() if isinstance(value, date | time) else str(value)


def derive_column(column_info: ColumnInfo) -> ReflectedColumn:
    """Describe a source column by its generic SQLAlchemy type."""
    sql_type = column_info["type"]
    precision, scale = _get_declared_size(sql_type)
    return ReflectedColumn(
        name=column_info["name"],
        type=_get_value_type(sql_type),
        type_name=type(sql_type).__name__,
        is_character=_is_character_type(sql_type),
        is_binary=sql_type.python_type is bytes,
        has_time_zone=bool(getattr(sql_type, "timezone", False)),
        is_json=isinstance(sql_type, sa.JSON),
        is_array=isinstance(sql_type, sa.ARRAY),
        precision=precision,
        scale=scale,
        nullable=column_info["nullable"],
    )


def derive_constraints(sql_type: sa.types.TypeEngine[Any]) -> ColumnConstraints:
    """Derive the values that a target column can store from its generic SQLAlchemy type."""
    type_name = type(sql_type).__name__
    value_type = "boolean" if type_name == "BIT" else _get_value_type(sql_type)
    if value_type == "integer":
        bit_count = _INTEGER_BITS.get(type_name, 64)
        minimum = 0 if getattr(sql_type, "unsigned", False) else -(2 ** (bit_count - 1))
        return ColumnConstraints("integer", value_range=(minimum, minimum + 2**bit_count - 1))
    if isinstance(sql_type, sa.REAL):
        return ColumnConstraints("double", precision=SINGLE_PRECISION_DIGITS)
    if value_type == "decimal" and isinstance(sql_type, sa.Numeric) and sql_type.precision:
        return ColumnConstraints("decimal", precision=sql_type.precision, scale=sql_type.scale or 0)
    if value_type in ("datetime", "time"):
        return ColumnConstraints(value_type, scale=get_fraction_digits(sql_type, default=6))
    if _is_character_type(sql_type):
        return ColumnConstraints(length=getattr(sql_type, "length", None))
    # An unrecognized type counts as text: the database accepts the text or rejects the row.
    return ColumnConstraints(value_type)


def get_fraction_digits(sql_type: sa.types.TypeEngine[Any], *, default: int) -> int:
    """Return the number of fractional second digits that a time or timestamp type declares."""
    digit_count: int | None = getattr(sql_type, "fsp", getattr(sql_type, "precision", None))
    return default if digit_count is None else digit_count


def _get_declared_size(sql_type: sa.types.TypeEngine[Any]) -> tuple[int | None, int | None]:
    """Return the precision and scale that a property needs for the values of `sql_type`."""
    if isinstance(sql_type, sa.BigInteger) and getattr(sql_type, "unsigned", False):
        return _UNSIGNED_BIGINT_DIGITS, None
    if _get_value_type(sql_type) == "decimal" and isinstance(sql_type, sa.Numeric):
        precision = sql_type.precision
        scale = sql_type.scale
        if precision and scale is not None and 0 <= scale <= precision:
            return precision, scale
    return None, None


def _get_value_type(sql_type: sa.types.TypeEngine[Any]) -> ValueType:
    for type_class, value_type in _VALUE_TYPES:
        if isinstance(sql_type, type_class):
            return value_type
    return "text"


def _is_character_type(sql_type: sa.types.TypeEngine[Any]) -> bool:
    return isinstance(sql_type, sa.String) and not isinstance(sql_type, sa.Enum)
