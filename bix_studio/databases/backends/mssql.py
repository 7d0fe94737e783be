"""Microsoft SQL Server, through mssql-python."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar

lazy import mssql_python
lazy import sqlalchemy as sa
lazy from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.backends.base import (
    CONNECT_TIMEOUT_SECONDS,
    SERVER_FIELDS,
    Backend,
    DriverConnection,
    FetchRows,
    Row,
    SqlType,
)
from bix_studio.databases.errors import DriverErrorKind
from bix_studio.errors import UsageError
lazy from bix_studio.databases.columns import ReflectedColumn
lazy from bix_studio.databases.connections import Endpoint, SavedConnection
lazy from bix_studio.databases.expressions import SqlExpression
lazy from bix_studio.plan.sql.dialects import NON_BMP_OR_TRAILING_SPACE, ColumnConstraints, Dialect

_MONEY_PRECISIONS = {"MONEY": 19, "SMALLMONEY": 10}
_MONEY_SCALE = 4
_SEVEN_DIGIT_TYPES = ("DATETIME2", "DATETIMEOFFSET", "TIME")  # The driver keeps six.
_ISO_8601_STYLE = "126"
_MAX_SIZED_TEXT_LENGTH = 8000
_ENCRYPT_OPTIONS = {"default": "", "off": "no", "require": "yes", "verify": "yes"}


class SqlServerBackend(Backend):
    """Connects with Microsoft's driver, whose wheels include its ODBC library."""

    name = "mssql"
    label = "SQL Server"
    aliases = ("sqlserver",)
    default_port = 1433
    connection_fields = (*SERVER_FIELDS, "integrated_login")
    default_driver = "mssqlpython"
    driver_package = "mssql-python"
    parameter_style = "qmark"  # The driver also accepts pyformat, which it has to rewrite.
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {
        DriverErrorKind.LOGIN: "Login failed",
        DriverErrorKind.PERMISSION: "permission was denied",
        DriverErrorKind.MISSING_DATABASE: "Cannot open database",
        DriverErrorKind.MISSING_OBJECT: r"Invalid (object|column) name",
        DriverErrorKind.STORAGE: r"\((1101|1105|9002)\)",
        DriverErrorKind.LOCK_CONFLICT: r"\((1205|1222|3960)\)",
        # Azure SQL is busy, or is moving the database.
        DriverErrorKind.NETWORK: r"\((40197|40501|40613|4991[89]|49920)\)",
    }
    # A row or key that is too large, truncation, a failed conversion, or a trigger's error.
    data_error_pattern = r"\((511|1946|2628|8114|8152|5\d{4})\)( \(SQL|$)"
    cancels_on_cursor = True
    max_parameter_count = 2000  # The server allows 2,100.
    fraction_digits_sql = (
        "SELECT COLUMN_NAME, DATETIME_PRECISION FROM INFORMATION_SCHEMA.COLUMNS"
        " WHERE TABLE_SCHEMA = :schema_name AND TABLE_NAME = :table_name"
    )
    can_compare_lobs = False  # TEXT, NTEXT and XML.
    accepts_aware_timestamps = False  # The server takes a naive value for UTC.
    has_multi_row_insert = True  # An array bind cannot take NVARCHAR(MAX) in bounded memory.
    # The server converts the text of a decimal or a time exactly.
    parsed_parameter_types = ("integer", "boolean", "double", "date", "datetime")
    utc_now_sql = "SYSUTCDATETIME()"
    like_wildcards = "%_["
    advisory_lock_template = "EXEC sp_getapplock 'bix{:d}', 'Exclusive', 'Session'"

    def create_dialects(self) -> tuple[Dialect, ...]:
        dialect = Dialect(
            name=self.name,
            label=self.label,
            quotes="[]",
            max_identifier_bytes=128,
            invalid_characters=NON_BMP_OR_TRAILING_SPACE,
            max_columns=1024,
            type_names={
                "text": "NVARCHAR(MAX)",
                "integer": "BIGINT",
                "decimal": "DECIMAL(38, 18)",
                "double": "FLOAT",
                "boolean": "BIT",
                "date": "DATE",
                "datetime": "DATETIME2(6)",
                "time": "TIME(6)",
            },
            varchar_template="NVARCHAR({})",
            max_varchar_length=2000,
            units_per_character=2,
            default_decimal_size=(38, 18),
            separate_batch_template="EXEC(N'{}')",
            create_guard_template="IF OBJECT_ID(N'{}') IS NULL\n",
            key_collation=" COLLATE Latin1_General_100_BIN2",
            rename_procedure="sp_rename",
            add_column_template="ADD {}",
        )
        return (dialect,)

    def get_url_options(self, connection: SavedConnection) -> dict[str, str]:
        return {
            "Trusted_Connection": "yes" if connection.integrated_login else "",
            "Encrypt": _ENCRYPT_OPTIONS[connection.tls],
            "TrustServerCertificate": "yes" if connection.tls == "require" else "",
        }

    def configure_driver(self, url: sa.URL, timeout: int) -> tuple[sa.URL, dict[str, object]]:
        # The driver refuses the name of an ODBC driver, since it has its own.
        names = [name for name in url.query if name.casefold() == "driver"]
        connect_args: dict[str, object] = {"timeout": CONNECT_TIMEOUT_SECONDS}  # Of the login.
        return url.difference_update_query(names), connect_args

    def create_engine(self, endpoint: Endpoint, *, read_only: bool, timeout: int) -> sa.Engine:
        engine = super().create_engine(endpoint, read_only=read_only, timeout=timeout)
        if engine.driver == self.default_driver:
            sa.event.listen(engine, "do_connect", _connect_driver)
            sa.event.listen(engine, "do_executemany", _execute_each)
        return engine

    def start_stream(
        self,
        connection: sa.Connection,
        statement: sa.Select[Any],
        first_row_count: int,
        cleanup: ExitStack,
    ) -> tuple[Sequence[Row], FetchRows]:
        rows, fetch_rows = super().start_stream(connection, statement, first_row_count, cleanup)
        # The driver's rows are unhashable, and their slices are lists.
        return rows, lambda count: list(map(tuple, fetch_rows(count)))

    def get_result_types(self, connection: sa.Connection, cursor: Any) -> list[SqlType]:
        sql_types = super().get_result_types(connection, cursor)
        return [
            sa.String()
            if isinstance(sql_type, sa.Text) and 0 < size <= _MAX_SIZED_TEXT_LENGTH
            else sql_type
            for sql_type, (_, _, _, size, *_) in zip(sql_types, cursor.description, strict=True)
        ]

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        column = super().describe_source_column(column_info)
        if precision := _MONEY_PRECISIONS.get(column.type_name):
            return replace(column, type="decimal", precision=precision, scale=_MONEY_SCALE)
        return replace(
            column,
            is_single_precision=column.type_name == "REAL",
            has_time_zone=column.type_name == "DATETIMEOFFSET",
        )

    def format_column_attributes(self, column_info: ColumnInfo) -> str:
        return "NULL" if column_info["nullable"] else "NOT NULL"

    def get_type_constraints(self, sql_type: SqlType) -> ColumnConstraints:
        match type_name := type(sql_type).__name__:
            case "MONEY" | "SMALLMONEY":
                precision = _MONEY_PRECISIONS[type_name]
                return ColumnConstraints("decimal", precision=precision, scale=_MONEY_SCALE)
            case "TINYINT":
                return ColumnConstraints("integer", value_range=(0, 255))
            case "DATETIME":  # It rounds to 1/300 s, so only hundredths are always exact.
                return ColumnConstraints("datetime", scale=2)
            case "SMALLDATETIME":
                return ColumnConstraints("datetime", scale=0, has_seconds=False)
        return super().get_type_constraints(sql_type)

    def select_text(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value = self.select_raw(column, table)
        if column.type_name not in _SEVEN_DIGIT_TYPES:
            return value
        text_type: SqlExpression = sa.literal_column("VARCHAR(40)")
        return sa.func.convert(text_type, value, sa.literal_column(_ISO_8601_STYLE))


def _connect_driver(
    dialect: sa.Dialect, record: object, arguments: list[Any], options: dict[str, Any]
) -> DriverConnection:
    """Connect, and translate the driver's errors that are outside the DB-API hierarchy."""
    try:
        return dialect.connect(*arguments, **options)
    except mssql_python.ConnectionStringParseError:  # Its text may quote the password.
        raise UsageError(
            "The SQL Server URL has a parameter that mssql-python does not accept.",
            "Remove it or, for a DSN or odbc_connect, install pyodbc and start the URL with"
            " mssql+pyodbc://.",
        ) from None


def _execute_each(cursor: Any, statement: str, parameter_sets: Sequence[Row], _: object) -> bool:
    """Replace executemany, which infers each parameter's type from its longest value alone."""
    for parameters in parameter_sets:
        cursor.execute(statement, parameters)
    return True
