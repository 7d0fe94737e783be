"""Writes difficult values of every type to a temporary table, and compares what is read back."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from bix_studio.databases.connections import Endpoint
from bix_studio.databases.database import Database
from bix_studio.databases.dialects import get_dialect
from bix_studio.databases.expressions import build_labeled_select, execute_statements
from bix_studio.databases.target_table import ColumnMapping, TargetTable
from bix_studio.errors import BixError, ConversionError, TransientError
from bix_studio.formatting import format_count, truncate_text
from bix_studio.outputs.column_limits import find_limit_violations
from bix_studio.outputs.database.encoder import format_values
from bix_studio.plan.tables import Column
from bix_studio.rules.value_types import NUMERIC_TYPES, DataType, normalize_value
from bix_studio.sources.sql.reflection import ReflectedTable, reflect_table
from bix_studio.sources.sql.streaming import fetch_streamed_rows
from bix_studio.transform.arrow_strings import to_string_array

_TEXTS = ("", " a ", "007", 'it\'s "x" \\ %s :a ?', "a\r\nb\tc", "Ærø 日本語 😀", None)
TEST_VALUES: dict[DataType, tuple[str | None, ...]] = {
    DataType("text"): (*_TEXTS, "é" * 40_000),
    DataType("text", length=20): (*_TEXTS, "😀" * 20),
    DataType("integer"): ("0", "-9223372036854775808", "9223372036854775807", None),
    DataType("integer", precision=20): ("18446744073709551615",),
    DataType("decimal"): ("12.34", "-0.000000000000000001", "123456789012.123456789", None),
    DataType("decimal", precision=12, scale=2): ("12.34", "-9999999999.99", "0.10"),
    DataType("double"): ("0.1", "0.30000000000000004", "-1.5e300", "2.5e-300", None),
    DataType("boolean"): ("true", "false", None),
    DataType("date"): ("2024-02-29", "1000-01-01", "9999-12-31", None),
    DataType("datetime"): (
        "2025-03-30T01:30:00.123456Z",  # This local time does not exist in much of Europe.
        "1899-12-31T23:59:59.000Z",
        "9999-12-31T23:59:59.999Z",
        None,
    ),
    DataType("time"): ("00:00:00", "23:59:59.999999", None),
    DataType("json"): ('{"b": 1.10, "a": [null]}',),
}
_MAX_SHOWN_LENGTH = 60


class ValueDifference(NamedTuple):
    """A value that the database did not return as it was written."""

    value_type: str
    sql_type: str
    written: str | None
    outcome: str

    def __str__(self) -> str:
        return f"{self.value_type} as {self.sql_type}: {_format_value(self.written)} {self.outcome}"


@dataclass(frozen=True)
class RoundTripResult:
    """The number of values that were tested, and those that differed."""

    value_count: int
    differences: list[ValueDifference]

    def __str__(self) -> str:
        if not self.differences:
            return f"All {self.value_count} values were read back unchanged."
        count = format_count(len(self.differences), "value")
        lines = (f"  {difference}" for difference in self.differences)
        return "\n".join([f"{count} of {self.value_count} did not survive:", *lines])


def run_round_trip(endpoint: Endpoint) -> RoundTripResult:
    """Load `TEST_VALUES` as a run does, and read them as a source does. Drops its own tables."""
    differences = []
    with (
        closing(Database(endpoint, read_only=False)) as target,
        closing(Database(endpoint)) as source,
    ):
        for data_type, values in TEST_VALUES.items():
            with _create_table(target, data_type) as table:
                differences += [
                    ValueDifference(data_type.type, table.sql_type, value, outcome)
                    for value in values
                    if (outcome := _find_difference(target, source, table, value))
                ]
    return RoundTripResult(sum(map(len, TEST_VALUES.values())), differences)


class _TestTable(NamedTuple):
    sql_type: str
    as_target: TargetTable
    as_source: ReflectedTable


@contextmanager
def _create_table(database: Database, data_type: DataType) -> Iterator[_TestTable]:
    """Create a table with one column of `data_type`, and drop it on exit."""
    backend = database.backend
    with database.open_inspector() as inspector:
        dialect = get_dialect(backend.detect_dialect_name(inspector))
    name = f"bix_round_trip_{uuid.uuid4().hex[:8]}"
    quoted_name = dialect.quote_identifier(dialect.normalize_identifier(name))
    sql_type = dialect.get_column_type(data_type)[0]
    definitions = ", ".join(filter(None, (f"test_value {sql_type}", dialect.surrogate_key)))
    _execute(database, f"CREATE TABLE {quoted_name} ({definitions}){dialect.table_options}")
    try:
        with database.open_inspector() as inspector:
            reflected = reflect_table(backend, inspector, None, name)
            column_info = backend.reflect_columns(inspector, reflected.name, None)[0]
        column = Column(column_info["name"], "value", data_type)
        constraints = backend.get_type_constraints(column_info["type"])
        type_name = type(column_info["type"]).__name__
        mapping = ColumnMapping(column, column.name, constraints, type_name)
        yield _TestTable(sql_type, TargetTable(None, reflected.name, (mapping,)), reflected)
    finally:
        _execute(database, f"DROP TABLE {quoted_name}")


def _execute(database: Database, statement: str) -> None:
    with database.connect() as connection, connection.begin():
        execute_statements(connection, statement)


def _find_difference(
    target: Database, source: Database, table: _TestTable, value: str | None
) -> str:
    """Write and read one value. Return what happened to it, or "" if it is unchanged."""
    backend = target.backend
    (mapping,) = table.as_target.mappings
    values = to_string_array([value])
    for violation in find_limit_violations(
        mapping.column, values, mapping.constraints, "the column"
    ):
        return f"would be rejected: {violation.reason}"
    column = table.as_source.require_column(mapping.name)
    statement = build_labeled_select([backend.select_text(column, table.as_source.build_clause())])
    try:
        with target.connect() as connection, connection.begin():
            connection.execute(table.as_target.build_clause().delete())
            columns = [format_values(backend, mapping, values)]
            packed_columns = backend.pack_columns(table.as_target, columns)
            backend.insert_rows(connection, table.as_target, list(packed_columns.values()))
        ((stored_value,),) = fetch_streamed_rows(source, statement)
    except TransientError:
        raise
    except BixError as error:
        return f"failed: {error.message}"
    text = column.decode_values([stored_value])[0][0].as_py()
    if _is_same_value(value, text, mapping.column.data_type):
        return ""
    return f"was read back as {_format_value(text)}"


def _is_same_value(written: str | None, text: str | None, data_type: DataType) -> bool:
    if written is None or text is None:
        return written == text
    try:
        normalized = normalize_value(text, data_type)
    except ConversionError:
        return False
    if normalized and data_type.type in NUMERIC_TYPES:
        return Decimal(normalized) == Decimal(written)
    return normalized == written


def _format_value(value: str | None) -> str:
    return "null" if value is None else repr(truncate_text(value, _MAX_SHOWN_LENGTH))
