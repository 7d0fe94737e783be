"""Verifies the values of PostgreSQL types whose input function may truncate or reinterpret text.

A value is accepted if the server formats it as the same text again, or if it is in a notation that
its type is known to parse without loss.
"""

from collections.abc import Sequence

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from bix_studio.databases.expressions import get_driver_connection
from bix_studio.databases.target_table import TargetTable
from bix_studio.transform.arrow_strings import STRING_TYPE
from bix_studio.transform.batch import StringArray

_DATE = r"\d{4}-\d\d-\d\d"
_SECONDS = r"[0-5]\d(\.\d{1,6})?"
_TIME = rf"([01]\d|2[0-3]):[0-5]\d(:{_SECONDS})?"
_OFFSET = r"(Z|[+-]\d\d(:?\d\d)?)"
_COUNT = r"-?\d{1,6}"
_ISO_INTERVAL = (
    rf"P({_COUNT}Y)?({_COUNT}M)?({_COUNT}W)?({_COUNT}D)?"
    rf"(T({_COUNT}H)?({_COUNT}M)?({_COUNT}(\.\d{{1,6}})?S)?)?"
)
_INTERVAL_PART = (
    rf"{_COUNT} ?(year|month|mon|week)s?"
    rf"|{_COUNT}(\.\d{{1,3}})? ?(day|hour|minute|min)s?"
    rf"|{_COUNT}(\.\d{{1,6}})? ?(second|sec)s?"
)
_IP_ADDRESS = r"(\d{1,3}(\.\d{1,3}){3}|[0-9a-f]*:[0-9a-f:.]+)(/\d{1,3})?"
_FLOAT = r" *-?\d{1,7}(\.\d{1,8})? *"  # A double keeps 15 digits.
_RANGE_TEMPLATE = r'[\[(]("?{0}"?)?, ?("?{0}"?)?[\])]'
# RE2 patterns that ignore letter case. A type with a modifier, such as interval(0), has none.
_LOSSLESS_NOTATIONS = {
    "bytea": r"[^\\]*|\\x[0-9a-f]*",
    "cidr": _IP_ADDRESS,
    "inet": _IP_ADDRESS,
    "macaddr": r"([0-9a-f]{2}[-:.]?){6}",
    "macaddr8": r"([0-9a-f]{2}[-:.]?){8}",
    "interval": rf"{_ISO_INTERVAL}|(({_INTERVAL_PART}) ?)*({_COUNT}:[0-5]\d(:{_SECONDS})?)?",
    "time with time zone": _TIME + _OFFSET,
    "point": rf"\(?{_FLOAT},{_FLOAT}\)?",
    "daterange": _RANGE_TEMPLATE.format(_DATE),
    "tsrange": _RANGE_TEMPLATE.format(rf"{_DATE}([ T]{_TIME})?"),
    "tstzrange": _RANGE_TEMPLATE.format(rf"{_DATE}[ T]{_TIME}{_OFFSET}"),
}
# Unlike a cast to text, `format` calls the type's output function.
_ALTERED_VALUE_SQL = (
    "SELECT stored FROM unnest($1::text[]) AS sent, format('%s', CAST(sent AS {})) AS stored"
    " WHERE stored <> sent {} LIMIT 1"
)
# An array of text has the same elements whatever their quotes and the spaces between them.
_ALTERED_ELEMENTS_SQL = "AND CAST(stored AS text[]) <> CAST(sent AS text[])"


def select_unverified_values(
    table: TargetTable, columns: Sequence[StringArray]
) -> dict[str, StringArray]:
    """Return each column that needs a round trip, with null for values in a lossless notation."""
    unverified_columns = {}
    for index, (mapping, values) in enumerate(zip(table.mappings, columns, strict=True)):
        if type_sql := mapping.constraints.round_trip_type:
            if pattern := _LOSSLESS_NOTATIONS.get(type_sql):
                is_lossless = pc.match_substring_regex(values, f"(?i)^(?:{pattern})$")
                values = pc.if_else(is_lossless, pa.scalar(None, STRING_TYPE), values)
            unverified_columns[str(index)] = values
    return unverified_columns


def verify_round_trips(
    connection: sa.Connection, table: TargetTable, columns: Sequence[StringArray]
) -> None:
    """Raise the driver's DataError if a value from `select_unverified_values` would be altered."""
    mappings = (mapping for mapping in table.mappings if mapping.constraints.round_trip_type)
    for mapping, values in zip(mappings, columns, strict=True):
        texts = values.drop_null().unique().to_pylist()
        if not texts:
            continue
        type_sql = mapping.constraints.round_trip_type
        condition = _ALTERED_ELEMENTS_SQL if type_sql.endswith("[]") else ""
        statement = _ALTERED_VALUE_SQL.format(type_sql, condition)
        with psycopg.RawCursor(get_driver_connection(connection)) as cursor:
            row = cursor.execute(statement.encode(), [texts]).fetchone()
        if row:
            raise psycopg.DataError(
                f"{table.name}.{mapping.name} has the type {type_sql}, which would alter the value."
                f" Change the column to text, or the value to its stored form: {row[0]}"
            )
