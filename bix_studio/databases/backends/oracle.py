"""Oracle Database, through python-oracledb."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, ClassVar
lazy import ssl

lazy import oracledb
lazy import pyarrow.compute as pc
lazy import sqlalchemy as sa
lazy from sqlalchemy.dialects import oracle
lazy from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.backends.base import Backend, DriverConnection, SqlType
from bix_studio.databases.errors import DriverErrorKind
lazy from bix_studio.databases.columns import SINGLE_PRECISION_DIGITS, ReflectedColumn
lazy from bix_studio.databases.connections import SavedConnection
lazy from bix_studio.databases.expressions import SqlExpression, get_driver_connection
lazy from bix_studio.databases.target_table import ColumnMapping, TargetTable
lazy from bix_studio.plan.sql.dialects import BIGINT_EXACT_DIGITS, ColumnConstraints, Dialect
lazy from bix_studio.transform.batch import StringArray

_NUMBER_DIGITS = 38
_MAX_NVARCHAR_BIND_BYTES = 2000  # In UTF-8; at most 4,000 in UTF-16.
_TIMESTAMP_FORMAT = 'YYYY-MM-DD"T"HH24:MI:SS.FF9'


class OracleBackend(Backend):
    """Connects by service name."""

    name = "oracle"
    label = "Oracle"
    default_port = 1521
    database_label = "Service name"
    default_driver = "oracledb"
    driver_package = "oracledb"
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {
        DriverErrorKind.LOGIN: "ORA-(01017|28000|28001)|DPY-4001",
        DriverErrorKind.PERMISSION: "ORA-(01031|01950)",
        DriverErrorKind.MISSING_DATABASE: "ORA-12514|DPY-600[13]",
        DriverErrorKind.MISSING_OBJECT: "ORA-009(04|42)",
        DriverErrorKind.STORAGE: r"ORA-(0165\d|0168[38]|0169\d|01536|30036)",
        DriverErrorKind.TLS: "DPY-600[2689]",
        DriverErrorKind.LOCK_CONFLICT: "ORA-(00054|00060|01555|08177)",
        DriverErrorKind.NETWORK: r"DPY-(4011|6005)|ORA-(0103[34]|01090|0311\d|12571)",
    }
    utc_now_sql = "SYS_EXTRACT_UTC(SYSTIMESTAMP)"
    # A null, too long, too large or unconvertible value, a constraint, or a trigger's error.
    data_error_pattern = (
        r"^(ORA-(00001|014(00|26|38|61)|01722|018\d\d|0229[01]|12899|14400|20\d{3})|DPY-400[34]):"
    )
    has_materialized_views = True
    fraction_digits_sql = (
        "SELECT column_name, data_scale FROM all_tab_columns"
        " WHERE owner = :schema_name AND table_name = :table_name"
    )
    can_compare_lobs = False
    accepts_aware_timestamps = False
    stores_empty_text_as_null = True

    def create_dialects(self) -> tuple[Dialect, ...]:
        dialect = Dialect(
            name=self.name,
            label=self.label,
            max_identifier_bytes=128,
            identifier_case="upper",
            invalid_characters='[\0"]',
            reserved_identifiers="ROWID",
            max_columns=1000,
            type_names={
                "text": "NCLOB",
                "integer": "NUMBER(19)",
                "decimal": "NUMBER",
                "double": "BINARY_DOUBLE",
                "boolean": "NUMBER(1)",
                "date": "DATE",
                "datetime": "TIMESTAMP(6)",
                "time": "VARCHAR2(21)",
            },
            varchar_template="NVARCHAR2({})",
            max_varchar_length=1000,
            units_per_character=2,
            decimal_type_name="NUMBER",
            floating_decimal_digits=_NUMBER_DIGITS,
            add_column_template="ADD ({})",
            alter_column_template="MODIFY ({} {})",
        )
        return (dialect,)

    def get_url_path(self, connection: SavedConnection) -> str:
        return ""

    def get_url_options(self, connection: SavedConnection) -> dict[str, str]:
        protocol = "tcps" if connection.requires_tls else ""
        return {
            "service_name": connection.database,
            "protocol": protocol,
            "ssl_server_dn_match": "false" if connection.tls == "require" else "",
        }

    def configure_driver(self, url: sa.URL, timeout: int) -> tuple[sa.URL, dict[str, object]]:
        if url.query.get("protocol") != "tcps":
            return super().configure_driver(url, timeout)
        # From a host, SQLAlchemy builds a descriptor with PROTOCOL=TCP, which overrides `protocol`.
        query = dict(url.query)
        verifies_server = query.pop("ssl_server_dn_match", None) != "false"
        context = ssl.create_default_context()
        context.check_hostname = False  # The driver does this, if `ssl_server_dn_match` is set.
        if not verifies_server:
            context.verify_mode = ssl.CERT_NONE
        connect_args: dict[str, object] = {
            "host": url.host,
            "port": url.port or self.default_port,
            "service_name": query.pop("service_name", None),
            "sid": url.database or None,
            "ssl_context": context,
            "ssl_server_dn_match": verifies_server,
        }
        return sa.URL.create(url.drivername, url.username, url.password, query=query), connect_args

    def get_session_statements(self, *, read_only: bool) -> list[str]:
        return ["SET TRANSACTION READ ONLY"] if read_only else []

    def configure_connection(self, connection: DriverConnection) -> None:
        connection.inputtypehandler = _create_bind_variable
        with connection.cursor() as cursor:  # The zone of a naive parameter.
            cursor.execute("ALTER SESSION SET TIME_ZONE = '+00:00'")

    def get_result_types(self, connection: sa.Connection, cursor: Any) -> list[SqlType]:
        return [
            _get_result_type(type_code, precision, scale)
            for _, type_code, _, _, precision, scale, _ in cursor.description
        ]

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        sql_type = _to_generic_number(column_info["type"])
        column = super().describe_source_column({**column_info, "type": sql_type})
        if column.scale == 0:
            is_wide = (column.precision or 0) > BIGINT_EXACT_DIGITS
            precision = column.precision if is_wide else None
            return replace(column, type="integer", precision=precision, scale=None)
        return replace(
            column,
            is_single_precision=isinstance(sql_type, oracle.BINARY_FLOAT),
            has_time_zone=column.has_time_zone or getattr(sql_type, "local_timezone", False),
        )

    def get_type_constraints(self, sql_type: SqlType) -> ColumnConstraints:
        if isinstance(sql_type, oracle.DATE):
            return ColumnConstraints("datetime", scale=0)
        if isinstance(sql_type, oracle.BINARY_FLOAT):
            return ColumnConstraints("double", precision=SINGLE_PRECISION_DIGITS)
        constraints = super().get_type_constraints(_to_generic_number(sql_type))
        if constraints.type == "decimal" and not constraints.precision:
            return replace(constraints, precision=_NUMBER_DIGITS)
        return constraints

    def select_text(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value = self.select_raw(column, table)
        if column.type_name != "TIMESTAMP":
            return value
        # The driver would drop the offset, and the digits beyond microseconds.
        text_format = _TIMESTAMP_FORMAT
        if column.has_time_zone:
            value = sa.func.sys_extract_utc(value)
            text_format += '"Z"'
        return sa.func.to_char(value, sa.literal_column(f"'{text_format}'"))

    def insert_rows(
        self, connection: sa.Connection, table: TargetTable, columns: Sequence[StringArray]
    ) -> None:
        placeholders = ", ".join(f":{number}" for number in range(1, len(columns) + 1))
        target = self.format_insert_target(connection, table)
        parameters = map(self.to_parameters, table.mappings, columns, strict=True)
        with get_driver_connection(connection).cursor() as cursor:
            cursor.setinputsizes(*map(_get_bind_type, table.mappings, columns, strict=True))
            rows = list(zip(*parameters, strict=True))
            cursor.executemany(f"INSERT INTO {target} VALUES ({placeholders})", rows)


def _to_generic_number(sql_type: SqlType) -> SqlType:
    """Return the Numeric that a NUMBER is. SQLAlchemy derives every NUMBER from Integer too."""
    if isinstance(sql_type, oracle.NUMBER):
        return sa.Numeric(sql_type.precision, sql_type.scale)
    if isinstance(sql_type, sa.Integer):
        return sa.Numeric(_NUMBER_DIGITS, 0)
    if isinstance(sql_type, sa.REAL):  # FLOAT(63), which has more digits than a double.
        return sa.Double()
    return sql_type


def _get_bind_type(mapping: ColumnMapping, values: StringArray) -> object:
    """The driver's defaults would drop fractions of seconds and characters, and limit doubles."""
    match mapping.constraints.type:
        case "datetime" | "date":
            return oracledb.DB_TYPE_TIMESTAMP
        case "double":
            return oracledb.DB_TYPE_BINARY_DOUBLE
        case "integer" | "decimal" | "boolean":
            return oracledb.DB_TYPE_NUMBER
    max_byte_count = pc.max(pc.binary_length(values)).as_py() or 0
    if max_byte_count > _MAX_NVARCHAR_BIND_BYTES and not mapping.constraints.length:
        return oracledb.DB_TYPE_NCLOB
    return oracledb.DB_TYPE_NVARCHAR


def _create_bind_variable(cursor: Any, value: object, array_size: int) -> object:
    """Bind a datetime that has a fraction as TIMESTAMP. Others stay DATE, which any index takes."""
    if isinstance(value, datetime) and value.microsecond:
        return cursor.var(oracledb.DB_TYPE_TIMESTAMP, arraysize=array_size)
    return None


def _get_result_type(type_code: object, precision: int | None, scale: int | None) -> SqlType:
    sql_types: dict[object, SqlType] = {
        oracledb.DB_TYPE_NUMBER: sa.Numeric(precision, scale),
        oracledb.DB_TYPE_BINARY_FLOAT: oracle.BINARY_FLOAT(),
        oracledb.DB_TYPE_BINARY_DOUBLE: sa.Double(),
        oracledb.DB_TYPE_BOOLEAN: sa.Boolean(),
        oracledb.DB_TYPE_DATE: sa.DateTime(),
        oracledb.DB_TYPE_TIMESTAMP: sa.TIMESTAMP(),
        oracledb.DB_TYPE_TIMESTAMP_TZ: sa.TIMESTAMP(timezone=True),
        oracledb.DB_TYPE_TIMESTAMP_LTZ: sa.TIMESTAMP(timezone=True),
        oracledb.DB_TYPE_RAW: sa.LargeBinary(),
        oracledb.DB_TYPE_BLOB: sa.LargeBinary(),
        oracledb.DB_TYPE_CHAR: sa.String(),
        oracledb.DB_TYPE_NCHAR: sa.String(),
        oracledb.DB_TYPE_VARCHAR: sa.String(),
        oracledb.DB_TYPE_NVARCHAR: sa.String(),
    }
    return sql_types.get(type_code, sa.Text())
