"""The identifier rules and column types of a SQL dialect. Each backend defines its dialects."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from bix_studio.rules.file_names import truncate_with_hash
from bix_studio.rules.model import ValueType
from bix_studio.rules.value_types import TEXT_TYPES, DataType

BIGINT_RANGE = (-(2**63), 2**63 - 1)
BIGINT_EXACT_DIGITS = 18
DOUBLE_EXACT_DIGITS = 15
NON_BMP_OR_TRAILING_SPACE = "[\0\U00010000-\U0010ffff]|\\s\\Z"  # Also matches NUL.

_MAX_DECIMAL_SCALE = 30
_MAX_TIME_LENGTH = len("23:59:59.123456789012")
_HASH_LENGTH = 8  # Of the suffix that `truncate_with_hash` appends.

# Whether the spaces that pad a CHAR(n) value are returned, or trimmed along with its own.
type CharPadding = Literal["returned", "trimmed"]
# How a binary JSON column stores numbers. It also keeps only one member of each name.
type JsonNumberType = Literal["decimal", "double"]


class TextPattern(NamedTuple):
    """The only texts that a column stores unchanged."""

    pattern: str  # In RE2 syntax, for the whole value.
    reason: str  # Describes any other text.


@dataclass(frozen=True)
class ColumnConstraints(DataType):
    """The values that a column can store. For times, `scale` counts fractional second digits."""

    value_range: tuple[int, int] | None = None
    max_bytes: int | None = None
    has_seconds: bool = True  # False if a timestamp is rounded to the minute.
    nullable: bool = True
    padding: CharPadding | None = None  # For an existing CHAR(n) column.
    text_pattern: TextPattern | None = None
    json_number_type: JsonNumberType | None = None  # For a binary JSON column.
    decimal_separator: str = ""  # For a column that parses numbers in a locale's notation.
    round_trip_type: str = ""  # The SQL type, if only the server can tell what it would store.
    # The clauses of an existing column that a change of its type must repeat, or would reset.
    collation_sql: str = ""
    attributes_sql: str = ""


class RowSizeLimits(NamedTuple):
    """The limits of a storage engine that reserves four bytes for each declared character."""

    key_bytes: int
    row_bytes: int
    page_bytes: int  # The part of a row that is stored inline.


@dataclass(frozen=True, eq=False, kw_only=True)
class Dialect:
    """What DDL generation needs to know about a database, without a driver or a connection."""

    name: str
    label: str

    quotes: str = '""'  # The opening and the closing character.
    char_padding: CharPadding = "returned"
    max_identifier_bytes: int
    identifier_case: Literal["lower", "upper"] | None = None  # Of unquoted identifiers.
    invalid_characters: str = "\0"  # A regular expression; matches become underscores.
    # A regular expression. The default is the most restrictive storage engine's system columns.
    reserved_identifiers: str = "(?i)DB_(ROW_ID|TRX_ID|ROLL_PTR)"

    max_columns: int
    max_columns_by_default: int | None = None  # A lower limit that the database's page size sets.
    row_size_limits: RowSizeLimits | None = None

    type_names: dict[ValueType, str]  # For values without a declared size.
    varchar_template: str = "VARCHAR({})"
    max_varchar_length: int  # In characters.
    units_per_character: int = 1  # The most VARCHAR length units that one character takes.
    decimal_type_name: str = "DECIMAL"
    max_decimal_precision: int = 38
    default_decimal_size: tuple[int, int] | None = None  # Where a bare DECIMAL has scale 0.
    floating_decimal_digits: int | None = None  # The precision of a decimal without a scale.
    fraction_digits: int = 6
    key_collation: str = ""
    has_typed_keys: bool = True  # False for a target whose existing key columns are text.

    has_if_not_exists: bool = False
    separate_batch_template: str = ""  # Where CREATE VIEW must start a batch; takes a literal.
    create_guard_template: str = ""  # The alternative to IF NOT EXISTS; takes the table name.
    qualifies_references: bool = True  # Whether REFERENCES accepts a schema.
    table_options: str = ""
    surrogate_key: str = ""  # The definition of a column for tables that have no primary key.
    add_column_template: str = "ADD COLUMN {}"
    alter_column_template: str = "ALTER COLUMN {} {}"  # Empty if types cannot be changed.
    # `table` and `new_table` are qualified names; `old` and `new` are quoted identifiers.
    rename_table_template: str = "ALTER TABLE {table} RENAME TO {new}"
    rename_column_template: str = "ALTER TABLE {table} RENAME COLUMN {old} TO {new}"
    # A procedure that takes the old name as text, and the new one unquoted, in place of those.
    rename_procedure: str = ""

    @lru_cache(2**16)  # noqa: B019 (dialects live as long as the process)
    def normalize_identifier(self, name: str) -> str:
        """Return a valid identifier for `name`, case-folded so that unquoted SQL finds it."""
        name = re.sub(self.invalid_characters, "_", name)
        if self.identifier_case and re.fullmatch(r"[^\W\d]\w*", name):
            # Only ASCII letters are folded to lower case.
            name = (
                name.upper() if self.identifier_case == "upper" else name.encode().lower().decode()
            )
        if re.fullmatch(self.reserved_identifiers, name):
            name = f"_{name}"
        truncated = truncate_with_hash(name, self.max_identifier_bytes)
        if self.identifier_case == "upper" and truncated != name:
            return truncated[:-_HASH_LENGTH] + truncated[-_HASH_LENGTH:].upper()
        return truncated

    def quote_identifier(self, name: str) -> str:
        """Quote `name` unconditionally, so that no list of reserved words is needed."""
        opening = self.quotes[0]
        closing = self.quotes[1]
        return opening + name.replace(closing, closing * 2) + closing

    def get_column_type(self, data_type: DataType) -> tuple[str, ColumnConstraints]:
        """Return the SQL type for `data_type`, and the constraints of a column of that type."""
        value_type = data_type.type
        sql_type = self.type_names["text" if value_type == "json" else value_type]
        if value_type == "time" and "CHAR" in sql_type:
            return sql_type, ColumnConstraints(length=_MAX_TIME_LENGTH)
        if value_type in TEXT_TYPES:
            length = data_type.length
            if length and length <= self.max_varchar_length:
                sql_type = self.varchar_template.format(length * self.units_per_character)
                return sql_type, ColumnConstraints(length=length)
            return sql_type, ColumnConstraints()
        if value_type == "integer":
            if (data_type.precision or 0) <= BIGINT_EXACT_DIGITS:
                return sql_type, ColumnConstraints("integer", value_range=BIGINT_RANGE)
            return self._get_decimal_type(data_type.precision, scale=0)
        if value_type == "decimal":
            return self._get_decimal_type(data_type.precision, data_type.scale)
        if value_type in ("datetime", "time"):
            return sql_type, ColumnConstraints(value_type, scale=self.fraction_digits)
        return sql_type, ColumnConstraints(value_type)

    def _get_decimal_type(
        self, precision: int | None, scale: int | None
    ) -> tuple[str, ColumnConstraints]:
        constraints = ColumnConstraints("decimal")
        if scale is not None:
            if precision is None and self.default_decimal_size:
                precision = self.max_decimal_precision
            if (
                precision
                and precision <= self.max_decimal_precision
                and scale <= min(precision, _MAX_DECIMAL_SCALE)
            ):
                sql_type = f"{self.decimal_type_name}({precision}, {scale})"
                return sql_type, replace(constraints, precision=precision, scale=scale)
        is_stored_as_text = self.type_names["decimal"] == self.type_names["text"]
        if is_stored_as_text or (self.default_decimal_size and scale is not None):
            # No numeric type of this dialect keeps every digit.
            return self.type_names["text"], ColumnConstraints()
        precision, scale = self.default_decimal_size or (self.floating_decimal_digits, None)
        return self.type_names["decimal"], replace(constraints, precision=precision, scale=scale)
