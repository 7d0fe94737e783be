"""The interface that hides the differences between database products."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, Protocol
from urllib.parse import quote, urlencode

lazy import sqlalchemy as sa
lazy from sqlalchemy.engine.interfaces import ReflectedColumn as ColumnInfo

from bix_studio.databases.errors import DriverErrorKind
from bix_studio.errors import BixError, UsageError
from bix_studio.plan.url_validation import escape_user_parameter
lazy from bix_studio.databases.columns import ReflectedColumn, derive_column, derive_constraints
lazy from bix_studio.databases.connections import Endpoint, SavedConnection
lazy from bix_studio.databases.database import Database
lazy from bix_studio.databases.expressions import SqlCondition, SqlExpression
lazy from bix_studio.databases.target_table import PARAMETER_PARSERS, ColumnMapping, TargetTable
lazy from bix_studio.plan.sql.dialects import ColumnConstraints, Dialect
lazy from bix_studio.rules.model import ValueType
lazy from bix_studio.transform.batch import StringArray

CONNECT_TIMEOUT_SECONDS = 10
MICROSECOND_DIGITS = 6
_MAX_ROWS_PER_INSERT = 1000  # The limit of SQL Server.
SERVER_FIELDS: tuple[str, ...] = ("host", "port", "user", "password", "password_env", "tls")

type DriverConnection = Any  # A DB-API connection; each driver has its own class.
type SqlType = sa.types.TypeEngine[Any]
type Row = tuple[Any, ...]
type FetchRows = Callable[[int], Sequence[Row]]  # Returns up to that many rows; none at the end.


class PackedRows(NamedTuple):
    """A whole result, with its last column apart from the others."""

    columns: list[Any]  # All but the last, as pyarrow string arrays.
    documents: Any  # The last column, as a pyarrow binary array.


class PackedQuery(Protocol):
    """A prepared query whose last column is a document."""

    def fetch_rows(
        self, connection: sa.Connection, parameters: Mapping[str, object]
    ) -> PackedRows | None:
        """Fetch the whole result at once, or return None if it must be streamed."""


class Backend:
    """The capabilities and behaviour of one database product. The defaults are portable SQL."""

    # Identification and the connection form
    name: str  # The URL scheme, and the `product` of a saved connection.
    label = ""
    aliases: tuple[str, ...] = ()  # Other URL schemes.
    default_port: int | None = None
    database_label = "Database"
    connection_fields: tuple[str, ...] = SERVER_FIELDS  # In addition to name and database.
    is_file_based = False

    # Driver and session
    has_packed_fetch = False  # Whether it implements `prepare_packed_query`.
    default_driver = ""  # SQLAlchemy's name for it; empty leaves the choice to SQLAlchemy.
    driver_package = ""  # The pip requirement.
    parameter_style: str | None = None  # A DB-API paramstyle in place of the driver's default.
    error_patterns: ClassVar[Mapping[DriverErrorKind, str]] = {}  # Extend the common patterns.
    data_error_pattern = ""  # Errors about one row that the driver's classes do not identify.
    cancels_on_cursor = False  # The cursor has `cancel`, and `cancel_query` is not called.
    identity_sql = ""  # A select list that identifies the server and the database.
    utc_now_sql = ""  # Empty means that the server uses this host's clock.
    max_parameter_count = 1000  # In one statement.

    # Reflection
    has_materialized_views = False
    schemas_are_databases = False
    system_schemas: tuple[str, ...] = ("information_schema", "sys")
    index_reflection_options: ClassVar[Mapping[str, bool]] = {}
    # Selects each column's name and digits of a second, where SQLAlchemy does not reflect them.
    fraction_digits_sql = ""

    # Predicate pushdown
    can_compare_lobs = True  # Whether `=` and ORDER BY accept a character large object.
    is_dynamically_typed = False  # Any column can store a value of any type.
    binary_collation = ""  # Orders text by code point.
    like_wildcards = "%_"
    accepts_aware_timestamps = True  # As parameters; otherwise they are passed as naive UTC.
    has_out_of_range_dates = False  # Zero dates or dates BC, which sort before all others.

    # Loading
    can_store_nul = True
    stores_empty_text_as_null = False
    advisory_lock_template = ""  # Takes a 32-bit lock ID. Empty if the product has no such lock.
    defers_constraints = False  # A first load creates its tables inside its own transaction.
    constraint_validation_sql = ""  # Runs before deferred constraints are added.
    quotes_all_identifiers = False  # Otherwise SQLAlchemy's lower-case names stay unquoted.
    has_load_constants = False  # Whether `insert_rows` supports `ColumnMapping.constant`.
    has_multi_row_insert = False  # Whether one INSERT of many rows is faster than executemany.
    parsed_parameter_types: tuple[ValueType, ...] = (  # The other types are bound as text.
        "integer",
        "boolean",
        "double",
        "decimal",
        "date",
        "time",
        "datetime",
    )

    def create_dialects(self) -> tuple[Dialect, ...]:
        """Create the product's DDL dialects. One of them has the backend's name."""
        return ()

    def detect_dialect_name(self, inspector: sa.Inspector) -> str:
        """Return the name of the dialect that the connected server needs."""
        return self.name

    def build_url(self, connection: SavedConnection) -> str:
        """Build the URL of a saved connection, without its password."""
        user = ""
        if connection.user and not connection.integrated_login:
            user = f"{quote(connection.user, safe='')}@"
        host = f"[{connection.host}]" if ":" in connection.host else connection.host
        is_named_instance = "\\" in host
        if connection.port or not is_named_instance:
            host += f":{connection.port or self.default_port}"
        options = self.get_url_options(connection)
        query = urlencode({name: value for name, value in options.items() if value})
        path = quote(self.get_url_path(connection), safe="")
        return f"{self.name}://{user}{host}/{path}?{query}".removesuffix("?")

    def get_url_path(self, connection: SavedConnection) -> str:
        """Return the unescaped path component of a saved connection's URL."""
        return connection.database

    def get_url_options(self, connection: SavedConnection) -> dict[str, str]:
        """Return the query parameters of a saved connection's URL. Empty values are omitted."""
        return {}

    def create_engine(self, endpoint: Endpoint, *, read_only: bool, timeout: int) -> sa.Engine:
        """Create an engine. `timeout` is the query timeout in seconds; 0 means none."""
        try:
            url = sa.make_url(escape_user_parameter(endpoint.url))
        except sa.exc.ArgumentError, ValueError:
            hint = "Write it like postgresql://user@host:5432/name."
            raise UsageError("The database URL cannot be parsed.", hint) from None
        if self.default_driver and "+" not in url.drivername:
            url = url.set(drivername=f"{self.name}+{self.default_driver}")
        url = url.set(username=endpoint.user or url.username, password=endpoint.password)
        connect_args: dict[str, object] = {}
        if url.drivername.endswith(f"+{self.default_driver}"):
            url, connect_args = self.configure_driver(url, timeout)
        try:
            engine = sa.create_engine(
                url,
                connect_args=connect_args,
                paramstyle=self.parameter_style,
                hide_parameters=True,
                max_overflow=-1,
            )
        except ImportError, sa.exc.NoSuchModuleError:
            raise self.create_missing_driver_error() from None
        sa.event.listen(
            engine, "connect", lambda connection, _: self.configure_connection(connection)
        )
        statements = self.get_session_statements(read_only=read_only)

        # In every transaction, because a connection pooler may switch sessions between them.
        @sa.event.listens_for(engine, "begin")
        def configure_session(connection: sa.Connection) -> None:
            cursor = connection.connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            cursor.close()

        return engine

    def configure_driver(self, url: sa.URL, timeout: int) -> tuple[sa.URL, dict[str, object]]:
        """Return the URL and the `connect` arguments for the default driver."""
        return url, {}

    def configure_connection(self, connection: DriverConnection) -> None:
        """Prepare a new driver connection."""

    def create_missing_driver_error(self) -> BixError:
        """Create the error that tells the user which package to install."""
        return BixError(
            f"The driver for {self.label} is not installed.",
            f'Install it with: pip install "{self.driver_package}"'
            f" (the {self.name} extra of BIX Studio).",
        )

    def get_session_statements(self, *, read_only: bool) -> list[str]:
        """Return the statements that start each transaction and override server defaults."""
        return []

    def cancel_query(self, engine: sa.Engine, connection: DriverConnection) -> None:
        """Cancel the statement that is running on `connection`. Called from another thread."""
        connection.cancel()

    def fetch_identity(self, database: Database) -> object:
        """Return a value that is equal for all addresses of one database."""
        if self.identity_sql:
            return tuple(database.fetch_all(sa.text(f"SELECT {self.identity_sql}"))[0])
        return database.endpoint.location

    def reflect_columns(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> list[ColumnInfo]:
        """Return SQLAlchemy's description of each column of a table."""
        columns = inspector.get_columns(table_name, schema)
        if self.fraction_digits_sql:
            self._add_fraction_digits(inspector, columns, table_name, schema)
        return columns

    def reflect_target_columns(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> list[ColumnInfo]:
        """Return `reflect_columns`, with types that have the limits of a load."""
        return self.reflect_columns(inspector, table_name, schema)

    def _add_fraction_digits(
        self, inspector: sa.Inspector, columns: list[ColumnInfo], table: str, schema: str | None
    ) -> None:
        """Set `precision` on the time and timestamp types of `columns`."""
        dialect = inspector.dialect
        names = {"table_name": table, "schema_name": schema or inspector.default_schema_name or ""}
        if dialect.requires_name_normalize:
            names = {key: dialect.denormalize_name(name) for key, name in names.items()}
        assert isinstance(inspector.bind, sa.Connection)
        rows = inspector.bind.execute(sa.text(self.fraction_digits_sql), names)
        digit_counts = {name.casefold(): digit_count for name, digit_count in rows}
        for column in columns:
            if isinstance(column["type"], sa.DateTime | sa.Time):
                vars(column["type"])["precision"] = digit_counts.get(column["name"].casefold())

    def reflect_query_columns(self, connection: sa.Connection, statement: str) -> list[ColumnInfo]:
        """Describe the result columns of `statement`, a SELECT that accepts a WHERE clause."""
        result = connection.exec_driver_sql(
            f"{statement} WHERE 1 = 0", execution_options={"no_parameters": True}
        )
        with result:
            sql_types = self.get_result_types(connection, result.cursor)
            return [
                {"name": name, "type": sql_type, "nullable": True, "default": None}
                for name, sql_type in zip(result.keys(), sql_types, strict=True)
            ]

    def get_result_types(self, connection: sa.Connection, cursor: Any) -> list[SqlType]:
        """Return the type of each column of `cursor`, whose type codes are Python classes."""
        return [
            derive_sql_type(type_code, precision, scale)
            for _, type_code, _, _, precision, scale, _ in cursor.description
        ]

    def list_partitions(self, inspector: sa.Inspector, schema: str | None) -> set[str]:
        """Return the names of the tables in `schema` that are partitions of another table."""
        return set()

    def is_transactional(
        self, inspector: sa.Inspector, table_name: str, schema: str | None
    ) -> bool:
        """Return whether changes to a table can be rolled back."""
        return True

    def describe_source_column(self, column_info: ColumnInfo) -> ReflectedColumn:
        """Return how a source column is read."""
        column = derive_column(column_info)
        if isinstance(column_info["type"], sa.Text) and not self.can_compare_lobs:
            return replace(column, is_character=False)
        return column

    def format_collation(self, column_info: ColumnInfo) -> str:
        """Return the COLLATE clause of a target column, or "" if it has the default collation."""
        collation = getattr(column_info["type"], "collation", None)
        return f"COLLATE {collation}" if collation else ""

    def format_column_attributes(self, column_info: ColumnInfo) -> str:
        """Return the other clauses of a target column that a change of its type would reset."""
        return ""

    def get_type_constraints(self, sql_type: sa.types.TypeEngine[Any]) -> ColumnConstraints:
        """Return the values that a target column of `sql_type` can store."""
        constraints = derive_constraints(sql_type)
        if constraints.type in ("datetime", "time"):  # Parameters have no more digits.
            return replace(constraints, scale=min(constraints.scale or 0, MICROSECOND_DIGITS))
        return constraints

    def select_raw(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        """Select a column as a driver value that matches its rows again as a parameter."""
        return table.c[column.name]

    def select_text(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        """Select a column so that the driver neither rounds nor rejects a value."""
        return self.select_raw(column, table)

    def select_json(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        """Select a column that contains pages or lists as JSON text."""
        return self.select_text(column, table)

    def select_document(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        """Select a document column in the form that is cheapest to transfer."""
        return self.select_text(column, table)

    def select_probe(self, column: ReflectedColumn, table: sa.FromClause) -> SqlExpression:
        """Select a column whose values may turn out to be documents."""
        select = self.select_document if column.is_binary else self.select_text
        return select(column, table)

    def build_substring_position(
        self, column: ReflectedColumn, value: SqlExpression, substring: SqlExpression
    ) -> SqlExpression | None:
        """Build the 1-based position of `substring` in `value`; None if it is unsupported."""
        return None

    def build_residual_condition(self, condition: SqlCondition) -> SqlCondition:
        """Build `condition` for a query that should use the index of another condition."""
        return condition

    def build_single_row_limit(self) -> int | sa.ColumnElement[int]:
        """Build the LIMIT of a query for one row in key order."""
        return 1

    def start_stream(
        self,
        connection: sa.Connection,
        statement: sa.Select[Any],
        first_row_count: int,
        cleanup: ExitStack,
    ) -> tuple[Sequence[Row], FetchRows]:
        """Execute `statement` unbuffered; return its first rows and a function that fetches more.

        `cleanup` is closed after the connection has been released. Text may arrive as bytes.
        """
        result = connection.execute(statement, execution_options={"stream_results": True})
        cleanup.callback(self.close_cursor, result.cursor)
        # The first fetch empties SQLAlchemy's buffer. Later ones use the faster driver cursor.
        first_rows = list(map(tuple, result.fetchmany(first_row_count)))
        return first_rows, lambda count: result.cursor.fetchmany(count) if result.cursor else ()

    def prepare_packed_query(
        self, connection: sa.Connection, statement: sa.Select[Any]
    ) -> PackedQuery:
        """Prepare `statement`, whose columns have labels. It requires `has_packed_fetch`."""
        raise NotImplementedError

    def finish_stream(self, connection: sa.Connection) -> None:
        """Undo what `start_stream` changed, before `connection` returns to the pool."""

    def close_cursor(self, cursor: Any) -> None:
        """Close a driver cursor, whose connection may already be closed."""
        with suppress(Exception):
            cursor.close()

    def acquire_load_lock(self, connection: sa.Connection, lock_id: int) -> None:
        """Wait for the advisory lock `lock_id`, and hold it at least until the transaction ends."""
        if self.advisory_lock_template:
            connection.exec_driver_sql(self.advisory_lock_template.format(lock_id))

    def format_datetimes(self, values: StringArray) -> StringArray:
        """Convert canonical UTC timestamps to the text that a timestamp column accepts."""
        return values

    def pack_columns(
        self, table: TargetTable, columns: Sequence[StringArray]
    ) -> dict[str, StringArray]:
        """Convert the text of the columns of `table` to the arrays that `insert_rows` takes."""
        return {str(index): values for index, values in enumerate(columns)}

    def insert_rows(
        self, connection: sa.Connection, table: TargetTable, columns: Sequence[StringArray]
    ) -> None:
        """Insert one or more rows. `columns` is the result of `pack_columns`."""
        column_count = len(columns)
        placeholder = {"qmark": "?", "format": "%s", "pyformat": "%s"}.get(
            connection.dialect.paramstyle, ":{}"
        )
        row_sql = f"({', '.join(placeholder.format(index + 1) for index in range(column_count))})"
        parameters: list[object] = [None] * (column_count * len(columns[0]))
        for index, (mapping, values) in enumerate(zip(table.mappings, columns, strict=True)):
            parameters[index::column_count] = self.to_parameters(mapping, values)
        step = column_count
        if self.has_multi_row_insert:
            step *= min(max(self.max_parameter_count // column_count, 1), _MAX_ROWS_PER_INSERT)
        parameter_sets = (
            tuple(parameters[start : start + step]) for start in range(0, len(parameters), step)
        )
        target = self.format_insert_target(connection, table)
        for parameter_count, group in groupby(parameter_sets, len):
            rows_sql = ", ".join([row_sql] * (parameter_count // column_count))
            connection.exec_driver_sql(f"INSERT INTO {target} VALUES {rows_sql}", list(group))

    def format_insert_target(self, connection: sa.Connection, table: TargetTable) -> str:
        """Format `schema.table (columns)`, with `%` doubled if the driver's paramstyle needs it."""
        names = [self.quote_name(connection, mapping.name) for mapping in table.mappings]
        return f"{self.format_table_name(connection, table)} ({', '.join(names)})"

    def format_table_name(self, connection: sa.Connection, table: TargetTable) -> str:
        """Format `schema.table` with `quote_name`."""
        parts = filter(None, (table.schema, table.name))
        return ".".join(self.quote_name(connection, part) for part in parts)

    def quote_name(self, connection: sa.Connection, name: str) -> str:
        """Quote an identifier, with `%` doubled if the driver's paramstyle needs it."""
        preparer = connection.dialect.identifier_preparer
        if self.quotes_all_identifiers:
            return preparer.quote_identifier(name)
        return preparer.quote(name)

    def to_parameters(self, mapping: ColumnMapping, values: StringArray) -> Iterable[object]:
        """Convert canonical text to the Python values that the driver binds exactly."""
        texts: list[str | None] = values.to_pylist()
        if mapping.constraints.type not in self.parsed_parameter_types:
            return texts
        parse = PARAMETER_PARSERS[mapping.constraints.type]
        return [None if text is None else parse(text) for text in texts]

    def collate_key_exactly(self, column: SqlExpression) -> SqlExpression | None:
        """Apply a collation that distinguishes "a" from "A"; None leaves the column's own."""
        return None


def derive_sql_type(
    value_class: type, precision: int | None = None, scale: int | None = None
) -> SqlType:
    """Return the generic type of a column whose values are instances of `value_class`."""
    sql_types: dict[type, SqlType] = {
        str: sa.Text(),
        bytes: sa.LargeBinary(),
        bytearray: sa.LargeBinary(),
        bool: sa.Boolean(),
        int: sa.Integer(),
        float: sa.Double(),
        Decimal: sa.Numeric(precision, scale),
        date: sa.Date(),
        time: sa.Time(),
        datetime: sa.DateTime(),
    }
    return sql_types.get(value_class, sa.types.NULLTYPE)
