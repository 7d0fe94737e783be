"""IBM Db2, through ibm-db-sa."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

lazy import ibm_db_dbi
lazy import sqlalchemy as sa
lazy from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.backends.base import (
    CONNECT_TIMEOUT_SECONDS,
    SERVER_FIELDS,
    Backend,
    DriverConnection,
    SqlType,
)
from bix_studio.databases.errors import DriverErrorKind
lazy from bix_studio.databases.columns import ReflectedColumn
lazy from bix_studio.databases.connections import SavedConnection
lazy from bix_studio.plan.sql.dialects import (
    NON_BMP_OR_TRAILING_SPACE,
    ColumnConstraints,
    Dialect,
    RowSizeLimits,
)

_DECFLOAT_DIGITS = 34
_LARGE_OBJECT_TYPES = ("DBCLOB", "LONGVARCHAR", "LONGVARGRAPHIC", "XML")


class Db2Backend(Backend):
    """Db2 for Linux, UNIX and Windows."""

    name = "db2"
    label = "Db2"
    aliases = ("ibm_db_sa",)
    default_port = 50000
    connection_fields = (*SERVER_FIELDS, "ca_file")
    default_driver = "ibm_db"
    driver_package = "ibm-db-sa"
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {
        DriverErrorKind.LOGIN: "SQL30082N",
        DriverErrorKind.PERMISSION: "SQL0551N",
        DriverErrorKind.MISSING_DATABASE: "SQL1013N|SQL30061N",
        DriverErrorKind.MISSING_OBJECT: "SQL020[46]N",
        DriverErrorKind.STORAGE: "SQL0289N|SQL096[48]C",
        DriverErrorKind.LOCK_CONFLICT: "SQL091[13]N",
        DriverErrorKind.NETWORK: "SQL30081N|SQL1224N",
    }
    # After executemany the driver raises its base class. SQL0438N is a trigger's error.
    data_error_pattern = "SQLSTATE=2[23]|SQL0438N"
    fraction_digits_sql = (
        "SELECT COLNAME, SCALE FROM SYSCAT.COLUMNS"
        " WHERE TABSCHEMA = :schema_name AND TABNAME = :table_name"
    )
    can_compare_lobs = False
    utc_now_sql = "CURRENT TIMESTAMP - CURRENT TIMEZONE"

    def create_dialects(self) -> tuple[Dialect, ...]:
        dialect = Dialect(
            name=self.name,
            label=self.label,
            max_identifier_bytes=128,
            identifier_case="upper",
            invalid_characters=NON_BMP_OR_TRAILING_SPACE,
            max_columns=1012,
            max_columns_by_default=500,
            # A key fits the default 4 KB page. Longer rows use the extended row size.
            row_size_limits=RowSizeLimits(key_bytes=1000, row_bytes=1_048_319, page_bytes=32_677),
            type_names={
                "text": "CLOB(256M)",
                "integer": "BIGINT",
                "decimal": "DECFLOAT(34)",
                "double": "DOUBLE",
                "boolean": "BOOLEAN",
                "date": "DATE",
                "datetime": "TIMESTAMP(6)",
                "time": "VARCHAR(21)",
            },
            max_varchar_length=8000,
            units_per_character=4,
            max_decimal_precision=31,
            floating_decimal_digits=_DECFLOAT_DIGITS,
            rename_table_template="RENAME TABLE {table} TO {new}",
            alter_column_template="ALTER COLUMN {} SET DATA TYPE {}",
        )
        return (dialect,)

    def get_url_options(self, connection: SavedConnection) -> dict[str, str]:
        return {
            "SECURITY": "SSL" if connection.requires_tls else "",
            "SSLServerCertificate": connection.ca_file,
        }

    def configure_driver(self, url: sa.URL, timeout: int) -> tuple[sa.URL, dict[str, object]]:
        keywords = {"ConnectTimeout": str(CONNECT_TIMEOUT_SECONDS)}
        if timeout:  # One second later, so that the error is reported as the query timeout.
            keywords["QueryTimeout"] = str(timeout + 1)
        return url.set(query={**keywords, **url.query}), {}

    def cancel_query(self, engine: sa.Engine, connection: DriverConnection) -> None:
        """Do nothing, because ibm_db cannot cancel. The QueryTimeout keyword ends a statement."""

    def get_result_types(self, connection: sa.Connection, cursor: Any) -> list[SqlType]:
        return [
            _get_result_type(type_code, precision, scale)
            for _, type_code, _, _, precision, scale, _ in cursor.description
        ]

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        column = super().describe_source_column(column_info)
        return replace(
            column,
            is_character=column.is_character and column.type_name not in _LARGE_OBJECT_TYPES,
            is_single_precision=column.type_name == "REAL",
        )

    def get_type_constraints(self, sql_type: SqlType) -> ColumnConstraints:
        constraints = super().get_type_constraints(sql_type)
        if type(sql_type).__name__ == "DECFLOAT":
            return ColumnConstraints("decimal", precision=getattr(sql_type, "precision", None))
        if isinstance(sql_type, sa.VARCHAR | sa.CHAR):  # The catalog has the length in bytes.
            return replace(constraints, max_bytes=constraints.length)
        return constraints


def _get_result_type(type_code: frozenset[str], precision: int, scale: int) -> SqlType:
    sql_types: list[tuple[frozenset[str], SqlType]] = [
        (ibm_db_dbi.STRING, sa.String()),
        (ibm_db_dbi.BINARY, sa.LargeBinary()),
        (ibm_db_dbi.BOOLEAN, sa.Boolean()),
        (ibm_db_dbi.NUMBER, sa.Integer()),
        (ibm_db_dbi.BIGINT, sa.Integer()),
        (ibm_db_dbi.FLOAT, sa.Numeric()),  # It includes DECFLOAT.
        (ibm_db_dbi.DECIMAL, sa.Numeric(precision, scale)),
        (ibm_db_dbi.DATE, sa.Date()),
        (ibm_db_dbi.TIME, sa.Time()),
        (ibm_db_dbi.DATETIME, sa.DateTime()),
    ]
    return next((sql_type for code, sql_type in sql_types if code is type_code), sa.Text())
