"""MySQL and MariaDB, through PyMySQL."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar
lazy import ssl

lazy import numpy as np
lazy import pyarrow.compute as pc
lazy import sqlalchemy as sa
lazy from pymysql.constants import CLIENT, FIELD_TYPE, FLAG
lazy from sqlalchemy.dialects import mysql
lazy from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.backends.base import (
    CONNECT_TIMEOUT_SECONDS,
    SERVER_FIELDS,
    Backend,
    DriverConnection,
    SqlType,
)
from bix_studio.databases.errors import DriverErrorKind
lazy from bix_studio.databases.backends.mysql_load_data import try_load_data
lazy from bix_studio.databases.columns import (
    SINGLE_PRECISION_DIGITS,
    ReflectedColumn,
    get_fraction_digits,
)
lazy from bix_studio.databases.connections import Endpoint, SavedConnection
lazy from bix_studio.databases.expressions import SqlExpression, execute_statements
lazy from bix_studio.databases.target_table import ColumnMapping, TargetTable
lazy from bix_studio.plan.sql.dialects import (
    NON_BMP_OR_TRAILING_SPACE,
    ColumnConstraints,
    Dialect,
    RowSizeLimits,
    TextPattern,
)
lazy from bix_studio.transform.arrow_strings import (
    concat_columns,
    find_bytes,
    get_offsets,
    get_value_bytes,
    join_csv_lines,
    to_string_array,
)
lazy from bix_studio.transform.batch import StringArray
lazy from bix_studio.transform.kernels.delimited_text import QUOTE_ALWAYS

_STATEMENT_BYTES = 2**20  # Well below the smallest common max_allowed_packet.
_MIN_LOAD_DATA_BYTES = 2**16  # Below this, INSERT is faster because it takes fewer round trips.
_SORT_BUFFER_BYTES = 2**28
_LOAD_SESSION_SQL = (
    "SET time_zone = '+00:00',"
    " sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'"
)
_BINARY_CHARSET_ID = 63
_MARIADB = "mariadb"
_TEXT_TYPE_BYTES = {"TINYTEXT": 255, "TEXT": 65_535, "MEDIUMTEXT": 2**24 - 1}
_YEAR_RANGE = (1901, 2155)
_TWO_DIGIT_YEAR_RANGE = (1970, 2069)
_COLUMN_DEFINITION_PATTERN = re.compile(
    r"(?m)^  `(?P<name>(?:[^`]|``)+)` \w+(?:\((?:'[^']*'|[^')])*\))?(?: unsigned)?(?: zerofill)?"
    r"(?: CHARACTER SET \w+)?(?: COLLATE \w+)?(?P<attributes>.*?),?$"
)
_NON_TRANSACTIONAL_ENGINES = ("myisam", "aria", "memory")
# Unless a zero is added, a FLOAT arrives rounded to six digits and a BIT arrives as bytes.
_ZERO_LITERALS = {"FLOAT": "0e0", "BIT": "0"}


class MySqlBackend(Backend):
    """Reads with an unbuffered cursor and loads with LOAD DATA or multi-row INSERT statements."""

    name = "mysql"
    label = "MariaDB or MySQL"
    aliases = (_MARIADB,)
    default_port = 3306
    connection_fields = (*SERVER_FIELDS, "ca_file")
    default_driver = "pymysql"
    driver_package = "pymysql"
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {
        DriverErrorKind.LOGIN: r"^\((1045|1698),",
        DriverErrorKind.PERMISSION: r"^\((1044|1142|1143|1227),",
        DriverErrorKind.MISSING_DATABASE: r"^\(1049,",
        DriverErrorKind.MISSING_OBJECT: r"^\((1054|1146),",
        DriverErrorKind.STORAGE: r"^\(1114,",
        DriverErrorKind.TLS: r"^\(2026,",
        DriverErrorKind.LOCK_CONFLICT: r"^\((1205|1213),",
        DriverErrorKind.NETWORK: r"^\((0|1040|1053|1927|2002|2003|2006|2013),",
    }
    # An invalid value, a trigger's SIGNAL, a row that is too large, or a failed CHECK.
    data_error_pattern = r"^\((1118|1265|1292|1366|1416|1526|1644|3140|3819|4025),"
    identity_sql = "@@hostname, @@port, @@datadir"
    utc_now_sql = "UTC_TIMESTAMP(6)"
    max_parameter_count = 30_000
    schemas_are_databases = True
    system_schemas = (*Backend.system_schemas, "mysql", "performance_schema")
    accepts_aware_timestamps = False
    has_out_of_range_dates = True
    has_load_constants = True
    quotes_all_identifiers = True
    parsed_parameter_types = ("integer", "decimal")  # Text would be compared as a double.
    advisory_lock_template = "SELECT GET_LOCK(CONCAT(CRC32(DATABASE()), '.', {:d}), 31536000)"

    def create_dialects(self) -> tuple[Dialect, ...]:
        mysql_dialect = Dialect(
            name=self.name,
            label="MySQL",
            quotes="``",
            char_padding="trimmed",
            max_identifier_bytes=64,
            invalid_characters=NON_BMP_OR_TRAILING_SPACE,
            max_columns=1017,
            row_size_limits=RowSizeLimits(key_bytes=3072, row_bytes=65_535, page_bytes=8126),
            type_names={
                "text": "LONGTEXT",
                "integer": "BIGINT",
                "decimal": "DECIMAL(65, 30)",
                "double": "DOUBLE",
                "boolean": "BOOLEAN",
                "date": "DATE",
                "datetime": "DATETIME(6)",
                "time": "TIME(6)",
            },
            max_varchar_length=4000,
            max_decimal_precision=65,
            default_decimal_size=(65, 30),
            has_if_not_exists=True,
            # utf8mb4_bin ignores trailing spaces. Each server executes only its own comment.
            key_collation=" /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */",
            # For sql_require_primary_key.
            surrogate_key="`bix_row_id` BIGINT NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY",
            table_options=" ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
            rename_table_template="RENAME TABLE {table} TO {new_table}",
            alter_column_template="MODIFY {} {}",
        )
        mariadb_dialect = replace(
            mysql_dialect,
            name=_MARIADB,
            label="MariaDB",
            key_collation=" COLLATE utf8mb4_nopad_bin",
        )
        return mysql_dialect, mariadb_dialect

    def detect_dialect_name(self, inspector: sa.Inspector) -> str:
        return _MARIADB if getattr(inspector.dialect, "is_mariadb", False) else self.name

    def get_url_options(self, connection: SavedConnection) -> dict[str, str]:
        tls_mode = "" if connection.tls == "default" else connection.tls
        return {"tls": tls_mode, "ssl_ca": connection.ca_file}

    def create_engine(self, endpoint: Endpoint, *, read_only: bool, timeout: int) -> sa.Engine:
        engine = super().create_engine(endpoint, read_only=read_only, timeout=timeout)
        if not read_only:
            # First, since SQLAlchemy chooses its quotes and escapes by a new session's SQL mode.
            sa.event.listen(engine, "connect", _set_load_mode, insert=True)
        return engine

    def configure_driver(self, url: sa.URL, timeout: int) -> tuple[sa.URL, dict[str, object]]:
        connect_args: dict[str, object] = {
            "charset": "utf8mb4",
            # The first is SQLAlchemy's default. The second does not make PyMySQL send files.
            "client_flag": CLIENT.FOUND_ROWS | CLIENT.LOCAL_FILES,
            "read_timeout": timeout + CONNECT_TIMEOUT_SECONDS if timeout else None,
        }
        if "connect_timeout" not in url.query:
            connect_args["connect_timeout"] = CONNECT_TIMEOUT_SECONDS
        tls_mode = url.query.get("tls")
        if tls_mode is None:
            return url, connect_args
        if tls_mode == "off":
            connect_args["ssl_disabled"] = True
        else:
            context = ssl.create_default_context(cafile=str(url.query.get("ssl_ca", "")) or None)
            if tls_mode != "verify":
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            connect_args["ssl"] = context
        return url.difference_update_query(["tls", "ssl_ca"]), connect_args

    def get_session_statements(self, *, read_only: bool) -> list[str]:
        if read_only:
            # MySQL sorts whole JSON values, and allocates only as much of the buffer as it needs.
            sort_buffer = f"/*!80012 , sort_buffer_size = {_SORT_BUFFER_BYTES} */"
            return [f"SET time_zone = '+00:00' {sort_buffer}", "START TRANSACTION READ ONLY"]
        return [_LOAD_SESSION_SQL]

    def cancel_query(self, engine: sa.Engine, connection: DriverConnection) -> None:
        with engine.connect() as control_connection:
            control_connection.exec_driver_sql(f"KILL QUERY {connection.thread_id():d}")

    def reflect_columns(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> list[ColumnInfo]:
        # SQLAlchemy leaves a backtick in a name doubled.
        return [
            {**column, "name": column["name"].replace("``", "`")}
            for column in inspector.get_columns(table_name, schema)
        ]

    def reflect_target_columns(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> list[ColumnInfo]:
        # SQLAlchemy does not report every attribute, such as CHECK and INVISIBLE.
        assert isinstance(inspector.bind, sa.Connection)
        quote = inspector.dialect.identifier_preparer.quote_identifier
        name = ".".join(map(quote, filter(None, (schema, table_name))))
        table_sql = inspector.bind.exec_driver_sql(f"SHOW CREATE TABLE {name}").one()[1]
        attributes_by_name = {
            match["name"].replace("``", "`"): match["attributes"].strip()
            for match in _COLUMN_DEFINITION_PATTERN.finditer(table_sql)
        }
        return [
            {
                **column,
                "dialect_options": {"attributes": attributes_by_name.get(column["name"], "")},
            }
            for column in self.reflect_columns(inspector, table_name, schema)
        ]

    def format_column_attributes(self, column_info: ColumnInfo) -> str:
        return str(column_info["dialect_options"]["attributes"])

    def get_result_types(self, connection: sa.Connection, cursor: Any) -> list[SqlType]:
        # The description has neither the flags nor the character set.
        return list(map(_get_result_type, cursor._result.fields))

    def is_transactional(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> bool:
        return not any(
            option.endswith("_engine") and value.lower() in _NON_TRANSACTIONAL_ENGINES
            for option, value in inspector.get_table_options(table_name, schema).items()
        )

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        column = super().describe_source_column(column_info)
        sql_type = column_info["type"]
        if isinstance(sql_type, mysql.BIT):
            return replace(column, type="boolean" if (sql_type.length or 1) == 1 else "integer")
        if _is_boolean_integer(sql_type):
            return replace(column, type="boolean")
        if isinstance(sql_type, sa.types.NullType):  # A spatial type, such as POINT.
            return replace(column, is_binary=True)
        if isinstance(sql_type, sa.TIMESTAMP):
            return replace(column, has_time_zone=True)
        return replace(column, is_single_precision=isinstance(sql_type, mysql.FLOAT))

    def get_type_constraints(self, sql_type: sa.types.TypeEngine[Any]) -> ColumnConstraints:
        if _is_boolean_integer(sql_type):
            return ColumnConstraints("boolean")
        if text_pattern := _get_text_pattern(sql_type):
            return ColumnConstraints(text_pattern=text_pattern)
        if isinstance(sql_type, sa.JSON):  # Only in MySQL: MariaDB's JSON is LONGTEXT.
            return ColumnConstraints(json_number_type="double")
        if isinstance(sql_type, mysql.YEAR):  # It would read 69 as 2069.
            value_range = _TWO_DIGIT_YEAR_RANGE if sql_type.display_width == 2 else _YEAR_RANGE
            return ColumnConstraints("integer", value_range=value_range)
        if isinstance(sql_type, sa.Float) and sql_type.scale is not None:  # DOUBLE(8, 2) rounds.
            return ColumnConstraints("double", precision=sql_type.precision, scale=sql_type.scale)
        if isinstance(sql_type, mysql.FLOAT):
            return ColumnConstraints("double", precision=SINGLE_PRECISION_DIGITS)
        if isinstance(sql_type, sa.REAL):  # A synonym of DOUBLE.
            return ColumnConstraints("double")
        constraints = super().get_type_constraints(sql_type)
        if constraints.type in ("datetime", "time"):
            return replace(constraints, scale=get_fraction_digits(sql_type, default=0))
        return replace(constraints, max_bytes=_TEXT_TYPE_BYTES.get(type(sql_type).__name__))

    def select_raw(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value = table.c[column.name]
        zero = _ZERO_LITERALS.get(column.type_name)
        return value + sa.literal_column(zero) if zero else value

    def select_text(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value = self.select_raw(column, table)
        if column.is_binary or column.is_character or column.type_name in _ZERO_LITERALS:
            return value
        return sa.func.concat(value, "Z") if column.has_time_zone else sa.cast(value, sa.Text)

    def select_document(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value = self.select_text(column, table)
        if column.is_binary:
            return value
        # The driver does not decode bytes. CAST would return null for a long value, and the
        # server would copy a value that is already UTF-8 to convert it.
        is_utf8 = sa.func.charset(value) == sa.literal_column("'utf8mb4'")
        return sa.case(
            (is_utf8, _convert_charset(value, "binary")),
            else_=_convert_charset(_convert_charset(value, "utf8mb4"), "binary"),
        )

    def build_substring_position(
        self, column: ReflectedColumn, value: SqlExpression, substring: SqlExpression
    ) -> SqlExpression:
        return sa.func.instr(value, substring)

    def close_cursor(self, cursor: Any) -> None:
        # PyMySQL has no public way to abandon a result, and its finalizers would print tracebacks.
        if getattr(getattr(cursor, "_result", None), "unbuffered_active", False):
            cursor._result.unbuffered_active = False
        super().close_cursor(cursor)

    def format_datetimes(self, values: StringArray) -> StringArray:
        return pc.ascii_rtrim(values, "Z")

    def pack_columns(
        self, table: TargetTable, columns: Sequence[StringArray]
    ) -> dict[str, StringArray]:
        mappings = (mapping for mapping in table.mappings if mapping.constant is None)
        columns = [
            _format_bits(values) if mapping.type_name == "BIT" else values
            for mapping, values in zip(mappings, columns, strict=True)
        ]
        # PyMySQL would format parameters one value at a time.
        return {"row": _format_literals(columns, end="\n")}

    def quote_name(self, connection: sa.Connection, name: str) -> str:
        # The statements of a load have no parameters, so the driver does not unescape `%`.
        return super().quote_name(connection, name).replace("%%", "%")

    def insert_rows(
        self, connection: sa.Connection, table: TargetTable, columns: Sequence[StringArray]
    ) -> None:
        table_sql = self.format_table_name(connection, table)
        names = [
            self.quote_name(connection, item.name)
            for item in table.mappings
            if item.constant is None
        ]
        constants = {
            self.quote_name(connection, item.name): _format_constant(item)
            for item in table.mappings
            if item.constant is not None
        }
        lines = columns[0]
        if (
            len(get_value_bytes(lines)) >= _MIN_LOAD_DATA_BYTES
            and connection.dialect.driver == self.default_driver
            and try_load_data(connection, table_sql, names, constants, lines)
        ):
            return
        target = f"{table_sql} ({', '.join([*names, *constants])})"
        constants_sql = "".join(f",{literal}" for literal in constants.values())
        rows = concat_columns("(", pc.ascii_rtrim(lines, "\n"), f"{constants_sql}),")
        statement_indices = get_offsets(rows)[:-1] // _STATEMENT_BYTES
        boundaries = np.flatnonzero(np.diff(statement_indices)) + 1
        for start, end in pairwise([0, *boundaries, len(rows)]):
            rows_sql = str(get_value_bytes(rows[start:end])[:-1], "utf-8")
            execute_statements(connection, f"INSERT INTO {target} VALUES {rows_sql}")

    def collate_key_exactly(self, column: SqlExpression) -> SqlExpression:
        return _convert_charset(_convert_charset(column, "utf8mb4"), "binary")


def _set_load_mode(connection: DriverConnection, _: object) -> None:
    with closing(connection.cursor()) as cursor:
        cursor.execute(_LOAD_SESSION_SQL)


def _get_result_type(field: Any) -> SqlType:
    """Return the type of a result column from PyMySQL's field descriptor."""
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        # The length includes the sign and the point.
        return sa.Numeric(field.length - int(not is_unsigned) - min(field.scale, 1), field.scale)
    sql_types: dict[int, SqlType] = {
        FIELD_TYPE.TINY: sa.Boolean() if field.length == 1 else sa.Integer(),
        FIELD_TYPE.SHORT: sa.Integer(),
        FIELD_TYPE.INT24: sa.Integer(),
        FIELD_TYPE.LONG: sa.Integer(),
        FIELD_TYPE.YEAR: sa.Integer(),
        FIELD_TYPE.LONGLONG: mysql.BIGINT(unsigned=is_unsigned),
        FIELD_TYPE.BIT: mysql.BIT(field.length),
        FIELD_TYPE.FLOAT: mysql.FLOAT(),
        FIELD_TYPE.DOUBLE: sa.Double(),
        FIELD_TYPE.DATE: sa.Date(),
        FIELD_TYPE.TIME: sa.Time(),
        FIELD_TYPE.DATETIME: sa.DateTime(),
        FIELD_TYPE.TIMESTAMP: sa.TIMESTAMP(),
        FIELD_TYPE.JSON: sa.JSON(),
    }
    if field.type_code in sql_types:
        return sql_types[field.type_code]
    if field.flags & (FLAG.ENUM | FLAG.SET):
        return sa.Enum()
    return sa.LargeBinary() if field.charsetnr == _BINARY_CHARSET_ID else sa.Text()


def _is_boolean_integer(sql_type: sa.types.TypeEngine[Any]) -> bool:
    """Return whether the type is TINYINT(1) or similar, which is how BOOLEAN is stored."""
    return getattr(sql_type, "display_width", None) == 1


def _convert_charset(value: SqlExpression, charset: str) -> SqlExpression:
    return sa.func.convert(value.op("USING")(sa.literal_column(charset)))


def _get_text_pattern(sql_type: sa.types.TypeEngine[Any]) -> TextPattern | None:
    """ENUM and SET read digits as an index and ignore letter case, and BINARY pads a value."""
    if isinstance(sql_type, mysql.ENUM):
        return TextPattern("|".join(map(re.escape, sql_type.enums)), "not a label of the ENUM")
    if isinstance(sql_type, mysql.SET):
        labels = list(map(re.escape, sql_type.values))
        lists = (
            first + "".join(f"(?:,{label})?" for label in labels[index + 1 :])
            for index, first in enumerate(labels)
        )
        return TextPattern("|".join(["", *lists]), "not labels of the SET in their order")
    if isinstance(sql_type, sa.BINARY):
        return TextPattern(rf"\C{{{sql_type.length}}}", f"not exactly {sql_type.length} bytes")
    return None


def _format_bits(digits: StringArray) -> StringArray:
    """Convert the digits 0 and 1 to those bytes, since a BIT column stores a string's bytes."""
    return pc.replace_substring(pc.replace_substring(digits, "0", "\x00"), "1", "\x01")


def _format_literals(columns: Sequence[StringArray], end: str) -> StringArray:
    """Format each row as a list of string literals.

    The session's SQL mode has backslash escapes, and lacks ANSI_QUOTES.
    """
    escaped_columns = [
        values if find_bytes(values, b"\\") is None else pc.replace_substring(values, "\\", "\\\\")
        for values in columns
    ]
    quoting = [QUOTE_ALWAYS] * len(columns)
    return join_csv_lines(escaped_columns, null="NULL", end=end, quoting=quoting)


def _format_constant(mapping: ColumnMapping) -> str:
    """Format a literal that the server need not parse again for each row."""
    literal: str = _format_literals([to_string_array([mapping.constant])], end="")[0].as_py()
    if mapping.constraints.type == "datetime":
        return f"TIMESTAMP {literal.replace('T', ' ')}"
    return literal
