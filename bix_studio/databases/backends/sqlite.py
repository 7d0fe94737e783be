"""SQLite, through the standard library's driver."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
lazy import sqlite3

lazy import sqlalchemy as sa
lazy from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.backends.base import (
    Backend,
    DriverConnection,
    FetchRows,
    PackedQuery,
    Row,
    derive_sql_type,
)
from bix_studio.databases.errors import DriverErrorKind
from bix_studio.errors import BixError
lazy from bix_studio.databases.backends.sqlite_aggregation import AggregateQuery
lazy from bix_studio.databases.columns import ReflectedColumn
lazy from bix_studio.databases.connections import Endpoint, SavedConnection
lazy from bix_studio.databases.database import Database
lazy from bix_studio.databases.expressions import (
    SqlCondition,
    SqlExpression,
    execute_statements,
    get_driver_connection,
)
lazy from bix_studio.plan.sql.dialects import (
    BIGINT_RANGE,
    DOUBLE_EXACT_DIGITS,
    ColumnConstraints,
    Dialect,
    TextPattern,
)

_TYPE_SAMPLE_ROWS = 100
_MAY_HAVE_BLOBS = "may_have_blobs"  # A key of a column's `dialect_options`.
_FRACTION_DIGITS = 12  # Timestamps are stored as text, so no digit is lost.
# A JSON column has numeric affinity, so it would store 007 as 7. These are the texts that are not
# numbers, and the numbers that it returns as they were written.
_JSON_COLUMN_PATTERN = (
    r"(?s:.*(?:[^-+.0-9eE\s\v]|\d[-+]|\..*\.).*)|\D*"
    r"|0|-?[1-9]\d{0,17}|-?(?:0|[1-9]\d{0,10})\.\d{0,3}[1-9]|-?[1-9]\d{0,5}\.\d{0,8}[1-9]"
)


class SqliteBackend(Backend):
    """A database in a local file."""

    name = "sqlite"
    label = "SQLite"
    database_label = "File"
    connection_fields = ()
    is_file_based = True
    has_packed_fetch = True
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {
        DriverErrorKind.PERMISSION: "readonly database",
        DriverErrorKind.INVALID_FILE: (
            "file is not a database|disk image is malformed|unable to open database"
        ),
        DriverErrorKind.MISSING_OBJECT: "no such (table|column)|has no column",
        DriverErrorKind.LOCK_CONFLICT: "database is locked",
    }
    max_parameter_count = 30_000
    index_reflection_options: ClassVar[Mapping[str, bool]] = {"include_auto_indexes": True}
    is_dynamically_typed = True
    binary_collation = "BINARY"
    quotes_all_identifiers = True
    has_multi_row_insert = True
    parsed_parameter_types = ("integer", "boolean", "double")

    def create_dialects(self) -> tuple[Dialect, ...]:
        dialect = Dialect(
            name=self.name,
            label=self.label,
            max_identifier_bytes=1000,
            reserved_identifiers="(?is)sqlite_.*",
            max_columns=2000,
            type_names={
                "text": "TEXT",
                "integer": "INTEGER",
                "decimal": "TEXT",
                "double": "REAL",
                "boolean": "BOOLEAN",
                "date": "DATE",
                "datetime": "TIMESTAMP",
                "time": "TIME",
            },
            max_varchar_length=2**30,
            max_decimal_precision=DOUBLE_EXACT_DIGITS,
            fraction_digits=_FRACTION_DIGITS,
            has_if_not_exists=True,
            qualifies_references=False,
            alter_column_template="",
        )
        return (dialect,)

    def build_url(self, connection: SavedConnection) -> str:
        return self.build_file_url(connection.database)

    def build_file_url(self, path: str | Path) -> str:
        """Build the URL of the database in the file `path`."""
        return f"{self.name}:///{path}"

    def create_engine(self, endpoint: Endpoint, *, read_only: bool, timeout: int) -> sa.Engine:
        file = Path(endpoint.file or "")
        if read_only and not file.is_file():
            raise BixError(
                f"The SQLite file {file} does not exist, or its directory is not readable.",
                "Check the path in the URL.",
            )
        mode = "ro" if read_only else "rwc"
        uri = f"{normalize_sqlite_uri(file.absolute().as_uri())}?mode={mode}"

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(
                uri, uri=True, isolation_level=None, check_same_thread=False
            )
            connection.text_factory = _decode_text
            return connection

        engine = sa.create_engine(
            "sqlite://",
            creator=connect,
            poolclass=sa.QueuePool,
            hide_parameters=True,
            max_overflow=-1,
        )
        if not read_only:  # The driver's implicit BEGIN comes too late for savepoints.
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return engine

    def cancel_query(self, engine: sa.Engine, connection: DriverConnection) -> None:
        connection.interrupt()

    def fetch_identity(self, database: Database) -> object:
        file = Path(database.endpoint.file or "")
        if not file.exists():
            return file
        status = file.stat()
        return status.st_dev, status.st_ino

    def reflect_columns(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> list[ColumnInfo]:
        columns = super().reflect_columns(inspector, table_name, schema)
        if table_name in inspector.get_view_names(schema):
            assert isinstance(inspector.bind, sa.Connection)
            view = inspector.dialect.identifier_preparer.format_table(
                sa.Table(table_name, sa.MetaData(), schema=schema)
            )
            _untype_text_blobs(inspector.bind, f"SELECT * FROM {view}", columns)
        return columns

    def reflect_query_columns(self, connection: sa.Connection, statement: str) -> list[ColumnInfo]:
        # Only a view reports declared types. A temporary one does not change the file.
        execute_statements(connection, f"CREATE TEMP VIEW bix_query AS {statement}")
        columns = sa.inspect(connection).get_columns("bix_query", "temp")
        execute_statements(connection, "DROP VIEW temp.bix_query")
        _untype_text_blobs(connection, statement, columns)
        untyped_columns = [
            column for column in columns if isinstance(column["type"], sa.types.NullType)
        ]
        if untyped_columns:  # An expression has the type of its first values.
            sample = connection.exec_driver_sql(f"{statement} LIMIT {_TYPE_SAMPLE_ROWS}")
            rows = sample.mappings().all()
            for column in untyped_columns:
                classes = {type(row[column["name"]]) for row in rows} - {type(None)}
                if classes == {int, float}:
                    classes = {float}
                if len(classes) == 1:
                    column["type"] = derive_sql_type(classes.pop())
        return columns

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        column = super().describe_source_column(column_info)
        may_have_blobs = _MAY_HAVE_BLOBS in column_info.get("dialect_options", {})
        return replace(column, is_reformatted=column.is_binary or may_have_blobs)

    def select_text(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value = self.select_raw(column, table)
        if not column.is_reformatted:
            return value
        # A BLOB column can contain text too, and the driver returns both as bytes.
        is_blob = sa.func.typeof(value) == sa.literal_column("'blob'")
        return sa.case((is_blob, sa.func.lower(sa.func.hex(value))), else_=value)

    def select_document(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        return self.select_raw(column, table)

    def get_type_constraints(self, sql_type: sa.types.TypeEngine[Any]) -> ColumnConstraints:
        if isinstance(sql_type, sa.JSON):
            reason = "a number in a notation that numeric affinity changes"
            return ColumnConstraints(text_pattern=TextPattern(_JSON_COLUMN_PATTERN, reason))
        constraints = super().get_type_constraints(sql_type)
        match constraints.type:
            case "integer":
                return replace(constraints, value_range=BIGINT_RANGE)
            case "decimal" if not 0 < (constraints.precision or 0) <= DOUBLE_EXACT_DIGITS:
                # The value is stored as a double.
                return ColumnConstraints("decimal", precision=DOUBLE_EXACT_DIGITS)
            case "double":  # REAL has 64 bits.
                return ColumnConstraints("double")
            case "datetime" | "time":
                return replace(constraints, scale=_FRACTION_DIGITS)
        return constraints

    def build_substring_position(
        self, column: ReflectedColumn, value: SqlExpression, substring: SqlExpression
    ) -> SqlExpression:
        return sa.func.instr(value, substring)

    def build_residual_condition(self, condition: SqlCondition) -> SqlCondition:
        # Without statistics, the planner assumes that an equality on any index matches ten rows.
        # It would scan that index again for each chunk. It uses no index inside a CASE.
        if condition is sa.true():
            return condition
        return sa.case((condition, sa.literal_column("1"))).is_not(None)

    def build_single_row_limit(self) -> sa.ColumnElement[int]:
        # With a constant limit of 1, the planner scans and sorts the whole table for a filter.
        return sa.literal_column("1 + 0", sa.Integer)

    def start_stream(
        self,
        connection: sa.Connection,
        statement: sa.Select[Any],
        first_row_count: int,
        cleanup: ExitStack,
    ) -> tuple[Sequence[Row], FetchRows]:
        get_driver_connection(connection).text_factory = bytes
        return super().start_stream(connection, statement, first_row_count, cleanup)

    def prepare_packed_query(
        self, connection: sa.Connection, statement: sa.Select[Any]
    ) -> PackedQuery:
        return AggregateQuery(connection, statement)

    def finish_stream(self, connection: sa.Connection) -> None:
        get_driver_connection(connection).text_factory = _decode_text

    def collate_key_exactly(self, column: SqlExpression) -> SqlExpression:
        return column.collate(self.binary_collation)


def _untype_text_blobs(
    connection: sa.Connection, statement: str, columns: list[ColumnInfo]
) -> None:
    """Remove the type of each BLOB column of a view whose first values are not BLOBs.

    A view reports that type for a column that has none.
    """
    quote = connection.dialect.identifier_preparer.quote_identifier
    for column in columns:
        if isinstance(column["type"], sa.BLOB):
            sample = f"({statement} LIMIT {_TYPE_SAMPLE_ROWS})"
            query = f"SELECT DISTINCT typeof({quote(column['name'])}) FROM {sample}"
            storage_classes = set(connection.exec_driver_sql(query).scalars()) - {"null"}
            if storage_classes and "blob" not in storage_classes:
                column["type"] = sa.types.NullType()
                column["dialect_options"] = {_MAY_HAVE_BLOBS: True}


def _decode_text(data: bytes) -> str:
    """SQLite does not validate text. Cases are streamed as bytes, and validated one by one."""
    return data.decode(errors="replace")


def normalize_sqlite_uri(uri: str) -> str:
    """Move the host of a Windows share into the path, because SQLite rejects a host in a URI."""
    return re.sub("^file://(?!/)", "file:////", uri)
