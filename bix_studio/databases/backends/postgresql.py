"""PostgreSQL, through psycopg."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar

lazy import psycopg
lazy import pyarrow as pa
lazy import sqlalchemy as sa
lazy from sqlalchemy.dialects import postgresql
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
lazy from bix_studio.databases.backends.postgresql_binary import (
    FILE_HEADER,
    FILE_TRAILER,
    encode_binary_rows,
)
lazy from bix_studio.databases.backends.postgresql_round_trip import (
    select_unverified_values,
    verify_round_trips,
)
lazy from bix_studio.databases.backends.postgresql_types import ConstrainedType, fetch_target_types
lazy from bix_studio.databases.columns import ReflectedColumn
lazy from bix_studio.databases.connections import SavedConnection
lazy from bix_studio.databases.expressions import SqlExpression, get_driver_connection
lazy from bix_studio.databases.target_table import TargetTable
lazy from bix_studio.plan.expressions import quote_name
lazy from bix_studio.plan.sql.dialects import ColumnConstraints, Dialect
lazy from bix_studio.transform.arrow_strings import (
    get_value_bytes,
    join_csv_lines,
)
lazy from bix_studio.transform.batch import StringArray
lazy from bix_studio.transform.kernels.delimited_text import QUOTE_IF_NEEDED

_STREAM_CHUNK_ROWS = 16
_PARTITIONS_SQL = (
    "SELECT c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE c.relispartition AND n.nspname = :schema_name"
)
_SSL_MODES = {"default": "", "off": "disable", "require": "require", "verify": "verify-full"}
_SESSION_SETTINGS = (
    "TimeZone = 'UTC'",
    "DateStyle = ISO",
    "extra_float_digits = 3",
    "bytea_output = hex",
)


class PostgreSqlBackend(Backend):
    """Reads with libpq's chunked mode and loads with COPY."""

    name = "postgresql"
    label = "PostgreSQL"
    aliases = ("postgres",)
    default_port = 5432
    connection_fields = (*SERVER_FIELDS, "ca_file")
    default_driver = "psycopg"
    driver_package = "psycopg[binary]"
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {
        DriverErrorKind.LOGIN: r"no password supplied|role \S+ does not exist|pg_hba\.conf",
        DriverErrorKind.LOCK_CONFLICT: "conflict with recovery",
        DriverErrorKind.CONCURRENT_CREATE: "pg_type_typname_nsp_index",
        DriverErrorKind.NETWORK: (
            "terminating connection|consuming input failed|system is (starting|shutting)"
        ),
    }
    # A trigger's exception, a row security policy, a value too long for an index, or text that
    # the input function of a type such as tsvector, hstore or regclass cannot parse.
    data_error_pattern = (
        r"^(P0001|44000|54000) |violates row-level security"
        r"|^(42601|42602|42704|42P01|XX000) (?s:.*)COPY .*, line \d+, column "
    )
    identity_sql = "pg_postmaster_start_time(), current_database()"
    utc_now_sql = "now() AT TIME ZONE 'UTC'"
    max_parameter_count = 30_000
    has_materialized_views = True
    system_schemas = (*Backend.system_schemas, "pg_catalog")
    binary_collation = "C"
    has_out_of_range_dates = True
    can_store_nul = False
    advisory_lock_template = "SELECT pg_advisory_xact_lock({:d})"
    defers_constraints = True
    # A child's key starts with its parent's, so a merge join validates a foreign key in a third
    # of the time. Without statistics, the planner does not choose one.
    constraint_validation_sql = "SET LOCAL enable_nestloop = off; SET LOCAL enable_hashjoin = off"
    quotes_all_identifiers = True
    parsed_parameter_types = ()

    def create_dialects(self) -> tuple[Dialect, ...]:
        dialect = Dialect(
            name=self.name,
            label=self.label,
            max_identifier_bytes=63,
            identifier_case="lower",
            reserved_identifiers="tableoid|[xc]m(in|ax)|ctid",
            max_columns=1600,
            type_names={
                "text": "TEXT",
                "integer": "BIGINT",
                "decimal": "NUMERIC",
                "double": "DOUBLE PRECISION",
                "boolean": "BOOLEAN",
                "date": "DATE",
                "datetime": "TIMESTAMP WITH TIME ZONE",
                "time": "TIME",
            },
            max_varchar_length=10_485_760,
            decimal_type_name="NUMERIC",
            max_decimal_precision=1000,
            has_if_not_exists=True,
            key_collation=' COLLATE "C"',
            alter_column_template="ALTER COLUMN {} TYPE {}",
        )
        return (dialect,)

    def get_url_options(self, connection: SavedConnection) -> dict[str, str]:
        default_root_certificate = "system" if connection.tls == "verify" else ""
        return {
            "sslmode": _SSL_MODES[connection.tls],
            "sslrootcert": connection.ca_file or default_root_certificate,
        }

    def configure_driver(self, url: sa.URL, timeout: int) -> tuple[sa.URL, dict[str, object]]:
        connect_args: dict[str, object] = {
            "keepalives_idle": 30,  # Keep-alives detect a dead network.
            "keepalives_interval": 10,
            "keepalives_count": 3,
            "prepare_threshold": None,  # Prepared statements do not survive a connection pooler.
            "client_encoding": "utf8",
        }
        if "connect_timeout" not in url.query:
            connect_args["connect_timeout"] = CONNECT_TIMEOUT_SECONDS
        return url, connect_args

    def get_session_statements(self, *, read_only: bool) -> list[str]:
        statements = [f"SET LOCAL {setting}" for setting in _SESSION_SETTINGS]
        if read_only:
            statements.insert(0, "SET TRANSACTION READ ONLY")
        else:  # The style also decides how a sign in an interval is parsed.
            statements.append("SET LOCAL IntervalStyle = postgres")
        return ["; ".join(statements)]  # One round trip.

    def cancel_query(self, engine: sa.Engine, connection: DriverConnection) -> None:
        if engine.dialect.driver == self.default_driver:
            connection.cancel_safe(timeout=CONNECT_TIMEOUT_SECONDS)
        else:
            super().cancel_query(engine, connection)

    def get_result_types(self, connection: sa.Connection, cursor: Any) -> list[SqlType]:
        return [
            _get_result_type(connection, column.type_code, column.precision, column.scale)
            for column in cursor.description
        ]

    def list_partitions(self, inspector: sa.Inspector, schema: str | None) -> set[str]:
        assert isinstance(inspector.bind, sa.Connection)
        parameters = {"schema_name": schema or inspector.default_schema_name}
        return set(inspector.bind.scalars(sa.text(_PARTITIONS_SQL), parameters))

    def reflect_target_columns(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> list[ColumnInfo]:
        assert isinstance(inspector.bind, sa.Connection)
        columns = self.reflect_columns(inspector, table_name, schema)
        schema_name = schema or inspector.default_schema_name
        sql_types = fetch_target_types(inspector.bind, table_name, schema_name)
        for column in columns:
            sql_type = sql_types[column["name"]]
            vars(sql_type)["collation"] = getattr(column["type"], "collation", None)
            column["type"] = sql_type
        return columns

    def format_collation(self, column_info: ColumnInfo) -> str:
        collation = getattr(column_info["type"], "collation", None)
        return f"COLLATE {quote_name(collation)}" if collation else ""

    def get_type_constraints(self, sql_type: SqlType) -> ColumnConstraints:
        if isinstance(sql_type, ConstrainedType):
            return sql_type.constraints
        return super().get_type_constraints(sql_type)

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        column = super().describe_source_column(column_info)
        base_type = column_info["type"]
        while isinstance(base_type, postgresql.DOMAIN):
            base_type = base_type.data_type
        if isinstance(base_type, postgresql.MONEY):
            return replace(column, type="decimal", type_name="MONEY", is_reformatted=True)
        if isinstance(column_info["type"], postgresql.DOMAIN):
            is_json = isinstance(base_type, sa.JSON)
            return replace(column, is_json=is_json, is_array=isinstance(base_type, sa.ARRAY))
        return replace(column, is_reformatted=isinstance(base_type, postgresql.INET))

    def select_raw(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        # psycopg cannot decode money in a binary stream, and converts an interval's months to days.
        # DISTINCT would merge citext values that differ in letter case.
        value = table.c[column.name]
        if column.is_binary or (column.is_character and column.type_name != "CITEXT"):
            return value
        return sa.cast(value, sa.Text) if column.type == "text" or column.is_reformatted else value

    def select_text(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        value: SqlExpression = table.c[column.name]
        if column.is_reformatted and column.type_name == "INET":
            return sa.func.abbrev(value)  # A cast would append /32 to a host's address.
        if column.is_reformatted:
            value = sa.cast(value, sa.Numeric)  # Without the currency format of lc_monetary.
        return value if column.is_binary or column.is_character else sa.cast(value, sa.Text)

    def select_json(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        if column.is_array:
            return sa.cast(sa.func.to_json(table.c[column.name]), sa.Text)
        return self.select_text(column, table)

    def build_substring_position(
        self, column: ReflectedColumn, value: SqlExpression, substring: SqlExpression
    ) -> SqlExpression:
        text = sa.func.encode(value, "escape") if column.is_binary else value
        return sa.func.strpos(text, substring)

    def start_stream(
        self,
        connection: sa.Connection,
        statement: sa.Select[Any],
        first_row_count: int,
        cleanup: ExitStack,
    ) -> tuple[Sequence[Row], FetchRows]:
        if connection.dialect.driver != self.default_driver:
            return super().start_stream(connection, statement, first_row_count, cleanup)
        # psycopg's stream is twice as fast as the named cursor that SQLAlchemy would use.
        connection.begin()
        compiled = statement.compile(connection, compile_kwargs={"render_postcompile": True})
        cursor = get_driver_connection(connection).cursor()
        cursor.adapters.register_loader("text", psycopg.types.string.ByteaBinaryLoader)
        stream = cursor.stream(str(compiled), compiled.params, binary=True, size=_STREAM_CHUNK_ROWS)
        cleanup.callback(self.close_cursor, stream)
        return list(islice(stream, first_row_count)), lambda count: list(islice(stream, count))

    def pack_columns(
        self, table: TargetTable, columns: Sequence[StringArray]
    ) -> dict[str, StringArray]:
        type_names = [mapping.type_name for mapping in table.mappings]
        if (rows := encode_binary_rows(type_names, columns)) is not None:
            return {"row": rows}
        lines = join_csv_lines(columns, quoting=[QUOTE_IF_NEEDED] * len(columns))
        return {"line": lines, **select_unverified_values(table, columns)}

    def insert_rows(
        self, connection: sa.Connection, table: TargetTable, columns: Sequence[StringArray]
    ) -> None:
        # The statement has no parameters, so the driver does not unescape `%`.
        target = self.format_insert_target(connection, table).replace("%%", "%")
        is_binary = pa.types.is_binary(columns[0].type)
        statement = f"COPY {target} FROM STDIN (FORMAT {'binary' if is_binary else 'csv'})"
        data = get_value_bytes(columns[0])
        with get_driver_connection(connection).cursor() as cursor, cursor.copy(statement) as copy:
            for part in (FILE_HEADER, data, FILE_TRAILER) if is_binary else (data,):
                copy.write(part)
        verify_round_trips(connection, table, columns[1:])


def _get_result_type(
    connection: sa.Connection, oid: int, precision: int | None, scale: int | None
) -> SqlType:
    name = connection.scalar(sa.text("SELECT format_type(:oid, NULL)"), {"oid": oid})
    if name.endswith("[]"):
        return sa.ARRAY(sa.types.NULLTYPE)
    if name == "numeric":
        return sa.Numeric(precision, scale)
    if name == "timestamp with time zone":
        return sa.DateTime(timezone=True)
    type_classes: Mapping[str, type[SqlType]] = postgresql.base.ischema_names
    return type_classes.get(name, sa.types.NullType)()
