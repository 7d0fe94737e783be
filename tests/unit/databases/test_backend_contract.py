"""The backends that have no test server, on their real dialects and their drivers' types."""

from datetime import datetime
from decimal import Decimal

import ibm_db_dbi
import mssql_python
import oracledb
import pytest
import sqlalchemy as sa
import sqlglot
from mssql_python.connection_string_parser import _ConnectionStringParser
from mssql_python.exceptions import raise_exception
from sqlalchemy.dialects import oracle

from bix_studio.databases.backends.registry import BACKENDS
from bix_studio.databases.connections import Endpoint
from bix_studio.databases.dialects import DIALECTS
from bix_studio.databases.errors import DriverErrorKind, classify_driver_error, is_data_error
from bix_studio.databases.target_table import ColumnMapping, TargetTable
from bix_studio.engine.design.round_trip import TEST_VALUES
from bix_studio.outputs.column_limits import find_limit_violations
from bix_studio.outputs.database.encoder import format_values
from bix_studio.outputs.database.statements import delete_cases
from bix_studio.plan.sql.ddl import (
    build_create_script,
    build_create_statements,
    list_schema_changes,
)
from bix_studio.plan.sql.schema import build_sql_plan, find_oversized_tables
from bix_studio.plan.tables import Column, build_plan
from bix_studio.rules.model import Definition, Property, Rule
from bix_studio.rules.property_path import parse_path
from bix_studio.rules.value_types import DataType
from bix_studio.sources.base import ReadRequest
from bix_studio.sources.sql.child_tables import JoinPair, TableNode
from bix_studio.sources.sql.reader import SqlReader
from bix_studio.sources.sql.reflection import ReflectedTable, reflect_query
from bix_studio.transform.arrow_strings import to_string_array
from tests.support.recording_driver import open_recorded_database, reflect_type

PRODUCTS = ("oracle", "mssql", "db2")
# sqlglot has no Db2 dialect. Its default one is standard SQL.
PARSER_DIALECTS = {
    "oracle": "oracle",
    "mssql": "tsql",
    "db2": None,
    "mysql": "mysql",
    "mariadb": "mysql",
    "postgresql": "postgres",
    "sqlite": "sqlite",
}
ODBC_TYPE_CODES = (
    mssql_python.SQL_DECIMAL,
    mssql_python.SQL_TYPE_TIMESTAMP,
    mssql_python.SQL_WVARCHAR,
)
ALL_PROPERTIES = tuple(
    Property(
        path=f".rows().p{index}",
        type=data_type.type,
        length=data_type.length,
        precision=data_type.precision,
        scale=data_type.scale,
    )
    for index, data_type in enumerate(TEST_VALUES)
)


def plan_tables(dialect_name, properties=ALL_PROPERTIES):
    rule = Rule(name="R", definition=Definition(properties=tuple(properties)))
    return build_sql_plan(rule, build_plan(rule), DIALECTS[dialect_name])


def map_column(product, type_text, data_type, name="v", role="value"):
    constraints = BACKENDS[product].get_type_constraints(reflect_type(product, type_text))
    return ColumnMapping(Column(name, role, data_type), name, constraints)


def describe_column(product, sql_type, name="v"):
    return BACKENDS[product].describe_source_column(
        {"name": name, "type": sql_type, "nullable": True}
    )


def list_violations(mapping, *texts):
    violations = find_limit_violations(
        mapping.column, to_string_array(texts), mapping.constraints, "it"
    )
    return [violation.reason for violation in violations]


def insert_values(product, monkeypatch, data_type, texts):
    """Load `texts` into a column that our DDL declares, and return the recorded INSERT calls."""
    database, recorder = open_recorded_database(product, monkeypatch, read_only=False)
    mapping = map_column(product, DIALECTS[product].get_column_type(data_type)[0], data_type)
    values = format_values(database.backend, mapping, to_string_array(texts))
    with database.connect() as connection:
        database.backend.insert_rows(connection, TargetTable(None, "t", (mapping,)), [values])
    return [
        execution for execution in recorder.executions if execution.statement.startswith("INSERT")
    ]


def assert_parses(product, statements):
    assert statements
    for statement in statements:
        # sqlglot knows neither Db2's size suffix nor numbered placeholders.
        statement = statement.replace("CLOB(256M)", "CLOB").replace("(:1)", "(:a)")
        assert sqlglot.parse_one(statement, dialect=PARSER_DIALECTS[product]).key != "command"


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("data_type", TEST_VALUES, ids=repr)
def test_declared_type_reflects_as_able_to_store_its_values(product, data_type):
    mapping = map_column(product, DIALECTS[product].get_column_type(data_type)[0], data_type)

    assert list_violations(mapping, *TEST_VALUES[data_type]) == []


@pytest.mark.parametrize("product", PRODUCTS)
def test_created_table_needs_no_alteration(product):
    sql_plan = plan_tables(product)
    table = sql_plan.data_tables[-1]
    columns = {
        field.name: map_column(
            product,
            field.sql_type.partition(" COLLATE")[0].replace(
                "INTEGER",
                "INT" if product == "mssql" else "SMALLINT" if product == "db2" else "NUMBER(38)",
            ),
            field.column.data_type,
        ).constraints
        for field in table.fields
    }

    assert list_schema_changes(sql_plan, [table], {table.name: columns}) == []


@pytest.mark.parametrize(
    ("product", "type_text", "value_type", "storable", "unstorable"),
    [
        ("oracle", "DATE", "datetime", "2025-01-01T10:00:01.000Z", "2025-01-01T10:00:01.250Z"),
        (
            "oracle",
            "TIMESTAMP(3)",
            "datetime",
            "2025-01-01T10:00:01.250Z",
            "2025-01-01T10:00:01.250100Z",
        ),
        ("oracle", "NUMBER(5, 2)", "decimal", "12.34", "12.345"),
        ("oracle", "NUMBER(3)", "integer", "999", "1000"),
        ("mssql", "DATETIME", "datetime", "2025-01-01T10:00:01.250Z", "2025-01-01T10:00:01.251Z"),
        (
            "mssql",
            "DATETIME2(0)",
            "datetime",
            "2025-01-01T10:00:01.000Z",
            "2025-01-01T10:00:01.250Z",
        ),
        (
            "mssql",
            "SMALLDATETIME",
            "datetime",
            "2025-01-01T10:11:00.000Z",
            "2025-01-01T10:00:01.000Z",
        ),
        ("mssql", "MONEY", "decimal", "12.3456", "12.34567"),
        ("mssql", "TINYINT", "integer", "255", "-1"),
        ("db2", "DECFLOAT(16)", "decimal", "12.34", "1.2345678901234567"),
        ("db2", "TIME(0)", "time", "10:00:01", "10:00:01.250"),
        ("db2", "VARCHAR(3)", "text", "abc", "ééé"),
    ],
)
def test_narrow_column_rejects_only_what_it_would_change(
    product, type_text, value_type, storable, unstorable
):
    mapping = map_column(product, type_text, DataType(value_type))

    assert list_violations(mapping, storable) == []
    assert list_violations(mapping, unstorable) != []


@pytest.mark.parametrize(
    ("product", "type_text", "expected"),
    [
        ("oracle", "NUMBER", ("decimal", None, None)),
        ("oracle", "NUMBER(18, 2)", ("decimal", 18, 2)),
        ("oracle", "NUMBER(18)", ("integer", None, None)),
        ("oracle", "NUMBER(38)", ("integer", 38, None)),
        ("mssql", "MONEY", ("decimal", 19, 4)),
        ("db2", "DECFLOAT(34)", ("decimal", None, None)),
    ],
)
def test_source_number_keeps_its_digits(product, type_text, expected):
    column = describe_column(product, reflect_type(product, type_text))

    assert (column.type, column.precision, column.scale) == expected


@pytest.mark.parametrize(
    ("product", "type_text"),
    [
        ("oracle", "CLOB"),
        ("oracle", "NCLOB"),
        ("mssql", "NTEXT"),
        ("mssql", "XML"),
        ("db2", "CLOB"),
        ("db2", "DBCLOB"),
        ("db2", "XML"),
    ],
)
def test_large_object_is_never_compared(product, type_text):
    assert not describe_column(product, reflect_type(product, type_text)).is_character


@pytest.mark.parametrize(
    ("product", "type_text"), [("oracle", "BINARY_FLOAT"), ("mssql", "REAL"), ("db2", "REAL")]
)
def test_single_precision_column_has_six_digits(product, type_text):
    assert map_column(product, type_text, DataType("double")).constraints.precision == 6


def test_oracle_reads_zoned_timestamp_as_utc_text():
    column = describe_column("oracle", oracle.TIMESTAMP(timezone=True))

    expression = BACKENDS["oracle"].select_text(column, sa.table("t", sa.column("v")))

    assert (
        str(expression.compile(dialect=oracle.dialect()))
        == """to_char(sys_extract_utc(t.v), 'YYYY-MM-DD"T"HH24:MI:SS.FF9"Z"')"""
    )


@pytest.mark.parametrize(
    ("data_type", "text", "bind_type", "parameter"),
    [
        (
            DataType("datetime"),
            "2025-01-01T10:00:01.250Z",
            oracledb.DB_TYPE_TIMESTAMP,
            datetime(2025, 1, 1, 10, 0, 1, 250_000),
        ),
        (DataType("decimal"), "12.34", oracledb.DB_TYPE_NUMBER, Decimal("12.34")),
        (DataType("double"), "1e300", oracledb.DB_TYPE_BINARY_DOUBLE, 1e300),
        (DataType("text"), "日本語", oracledb.DB_TYPE_NVARCHAR, "日本語"),
        pytest.param(
            DataType("text"), "a" * 40_000, oracledb.DB_TYPE_NCLOB, "a" * 40_000, id="long"
        ),
    ],
)
def test_oracle_binds_exact_type(monkeypatch, data_type, text, bind_type, parameter):
    (execution,) = insert_values("oracle", monkeypatch, data_type, [text])

    assert execution.input_sizes == (bind_type,)
    assert execution.parameter_sets == [(parameter,)]


def test_sql_server_binds_time_with_its_fraction(monkeypatch):
    (execution,) = insert_values("mssql", monkeypatch, DataType("time"), ["10:00:01.250"])

    assert execution.parameter_sets == [("10:00:01.250",)]


@pytest.mark.parametrize("product", ["oracle", "db2"])
def test_load_is_one_array_insert(product, monkeypatch):
    executions = insert_values(product, monkeypatch, DataType("integer"), ["1"] * 2500)

    assert [len(execution.parameter_sets) for execution in executions] == [2500]


def test_sql_server_inserts_up_to_1000_rows_in_one_statement(monkeypatch):
    executions = insert_values("mssql", monkeypatch, DataType("integer"), ["1"] * 2500)

    assert [
        len(parameters) for execution in executions for parameters in execution.parameter_sets
    ] == [1000, 1000, 500]


def test_sql_server_cancels_on_cursor(monkeypatch):
    database, recorder = open_recorded_database("mssql", monkeypatch)

    with database.connect() as connection:
        cursor = connection.exec_driver_sql("SELECT 1").cursor
        database.interrupt()

    assert recorder.cancelled_cursors == [cursor]
    assert callable(mssql_python.Cursor.cancel)


def test_sql_server_driver_accepts_url_that_names_odbc_driver():
    url = "mssql://u@localhost:1433/d?driver=ODBC+Driver+18+for+SQL+Server&Encrypt=yes"
    engine = BACKENDS["mssql"].create_engine(
        Endpoint(url, secret="a;b}"), read_only=True, timeout=0
    )

    (connection_string,), _ = engine.dialect.create_connect_args(engine.url)

    assert _ConnectionStringParser(validate_keywords=True)._parse(connection_string) == {
        "server": "localhost,1433",
        "database": "d",
        "uid": "u",
        "pwd": "a;b}",
        "encrypt": "yes",
    }


def test_sql_server_binds_each_statement_separately(monkeypatch):
    executions = insert_values("mssql", monkeypatch, DataType(length=9), ["ascii", "é"] * 1000)

    assert [len(execution.parameter_sets) for execution in executions] == [1, 1]
    assert executions[0].statement.count("?") == 1000


def test_oracle_driver_cancels_on_connection():
    assert callable(oracledb.Connection.cancel)
    assert not BACKENDS["oracle"].cancels_on_cursor


def test_db2_passes_query_timeout_to_driver():
    engine = BACKENDS["db2"].create_engine(
        Endpoint("db2://localhost:50000/d"), read_only=True, timeout=30
    )

    (connection_string, *_), _ = engine.dialect.create_connect_args(engine.url)

    assert "QueryTimeout=31;" in connection_string


def create_sql_server_error(sqlstate, number):
    with pytest.raises(mssql_python.Error) as raised:
        raise_exception(sqlstate, "[Microsoft][ODBC][SQL Server]Failed.", native_error=number)
    return raised.value


def create_db2_error(message):
    return ibm_db_dbi._get_exception(Exception(f"[IBM][CLI Driver][DB2/LINUXX8664] {message}"))


@pytest.mark.parametrize(
    ("product", "error", "expected_kind"),
    [
        (
            "oracle",
            oracledb.DatabaseError("ORA-01536: space quota exceeded"),
            DriverErrorKind.STORAGE,
        ),
        ("oracle", oracledb.DatabaseError("ORA-01950: no privileges"), DriverErrorKind.PERMISSION),
        ("oracle", oracledb.DatabaseError("ORA-30036: unable to extend"), DriverErrorKind.STORAGE),
        (
            "oracle",
            oracledb.DatabaseError("ORA-00942: no such table"),
            DriverErrorKind.MISSING_OBJECT,
        ),
        ("oracle", oracledb.DatabaseError("ORA-01688: unable to extend"), DriverErrorKind.STORAGE),
        ("oracle", oracledb.DatabaseError("ORA-28000: locked"), DriverErrorKind.LOGIN),
        ("mssql", create_sql_server_error("42000", 40613), DriverErrorKind.NETWORK),
        ("db2", create_db2_error("SQL30061N SQLSTATE=08004"), DriverErrorKind.MISSING_DATABASE),
        ("db2", create_db2_error("SQL0101N Too complex. SQLSTATE=54001"), None),
        ("oracle", oracledb.DatabaseError("ORA-00600: internal error"), None),
        (
            "mssql",
            create_sql_server_error("40001", 1205),
            DriverErrorKind.LOCK_CONFLICT,
        ),
        (
            "mssql",
            create_sql_server_error("42000", 9002),
            DriverErrorKind.STORAGE,
        ),
        (
            "db2",
            create_db2_error("SQL0911N Rolled back. SQLSTATE=40001"),
            DriverErrorKind.LOCK_CONFLICT,
        ),
        (
            "db2",
            create_db2_error("SQL0964C The log is full. SQLSTATE=57011"),
            DriverErrorKind.STORAGE,
        ),
    ],
)
def test_server_fault_rejects_no_case(product, error, expected_kind):
    endpoint = Endpoint(f"{product}://localhost/d")

    assert not is_data_error(error, endpoint)
    assert classify_driver_error(error, endpoint) is expected_kind


@pytest.mark.parametrize(
    ("product", "error"),
    [
        ("oracle", oracledb.IntegrityError("ORA-00001: unique constraint (certificate_key)")),
        ("oracle", oracledb.DatabaseError("ORA-12899: value too large for column")),
        ("oracle", oracledb.DatabaseError("ORA-20001: refused by a trigger")),
        ("mssql", create_sql_server_error("42000", 2628)),
        ("mssql", create_sql_server_error("23000", 2627)),
        ("mssql", create_sql_server_error("42000", 50000)),
        ("db2", create_db2_error("SQL0803N Duplicate values. SQLSTATE=23505")),
        ("db2", ibm_db_dbi.Error("Error 1: SQL0302N Too large. SQLSTATE=22001")),
    ],
)
def test_error_about_row_is_data_error(product, error):
    assert is_data_error(error, Endpoint(f"{product}://localhost/d"))


@pytest.mark.parametrize("dialect_name", DIALECTS)
def test_create_statements_parse(dialect_name):
    sql_plan = plan_tables(dialect_name)

    statements = [
        statement.partition("IS NULL\n")[2] or statement  # Without SQL Server's IF.
        for table in sql_plan.get_all_tables()
        for statement in build_create_statements(sql_plan, table)
    ]

    # sqlglot does not know MySQL's invisible columns.
    assert_parses(dialect_name, [statement.replace(" INVISIBLE", "") for statement in statements])


@pytest.mark.parametrize("product", PRODUCTS)
def test_load_statements_parse(product, monkeypatch):
    database, recorder = open_recorded_database(product, monkeypatch, read_only=False)
    type_text = DIALECTS[product].get_column_type(DataType(length=9))[0]
    mappings = tuple(map_column(product, type_text, DataType(), name, "key") for name in "ab")
    keys = to_string_array(["x", "y"])

    with database.connect() as connection:
        for table in (TargetTable("s", "t", mappings), TargetTable(None, "t", mappings[:1])):
            delete_cases(connection, database.backend, table, [keys] * len(table.mappings))
        database.backend.insert_rows(connection, table, [keys])

    assert_parses(
        product,
        [
            execution.statement
            for execution in recorder.executions
            if "SESSION" not in execution.statement
        ],
    )


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("query", [None, "SELECT * FROM claim WHERE region LIKE 'E:%'"])
def test_source_statements_parse(product, query, monkeypatch):
    database, recorder = open_recorded_database(product, monkeypatch)
    type_texts = {"id": DataType(length=9), "changed": DataType("datetime"), "body": DataType()}
    columns = {
        name: describe_column(
            product, reflect_type(product, DIALECTS[product].get_column_type(data_type)[0]), name
        )
        for name, data_type in type_texts.items()
    }
    table = ReflectedTable(None, "claim", columns, (), (), frozenset(), query)
    child = TableNode(
        path=parse_path(".notes()"),
        table=ReflectedTable(None, "note", columns, (), (), frozenset()),
        columns={parse_path(".notes().body"): columns["body"]},
        join_pairs=(JoinPair(columns["id"], columns["id"]),),
        order_by=(columns["changed"],),
        required_values=((columns["id"], "a"),),
    )
    root = TableNode((), table, {parse_path(".changed"): columns["changed"]})
    reader = SqlReader(
        database,
        root,
        (columns["id"], columns["changed"]),
        ReadRequest((), key_from="a"),
        columns["body"],
    )

    for chunk in reader.iter_chunks(reader.estimate_size(), 100):
        list(reader.read_chunk(chunk))
    database.fetch_all(child.build_child_query(table, [("a",), ("b",)], database.backend))

    queries = [
        execution.statement
        for execution in recorder.executions
        if execution.statement.startswith("SELECT")
    ]
    assert len(queries) == 6
    assert_parses(product, queries)


@pytest.mark.parametrize(
    ("product", "type_codes"),
    [
        (
            "oracle",
            (oracledb.DB_TYPE_NUMBER, oracledb.DB_TYPE_TIMESTAMP_TZ, oracledb.DB_TYPE_VARCHAR),
        ),
        ("mssql", [mssql_python.Cursor._map_data_type(None, code) for code in ODBC_TYPE_CODES]),
        ("db2", (ibm_db_dbi.DECIMAL, ibm_db_dbi.DATETIME, ibm_db_dbi.STRING)),
    ],
)
def test_query_columns_have_types_of_driver_description(product, type_codes, monkeypatch):
    database, recorder = open_recorded_database(product, monkeypatch)
    recorder.result_description = [
        (name, type_code, None, 12, 12, 2, True)
        for name, type_code in zip("ABC", type_codes, strict=True)
    ]

    with database.open_inspector() as inspector:
        table = reflect_query(database.backend, inspector, None, "SELECT a, b, c FROM t")

    assert [
        (column.type, column.scale, column.is_character) for column in table.columns.values()
    ] == [
        ("decimal", 2, False),
        ("datetime", None, False),
        ("text", None, True),
    ]


def test_db2_key_fits_default_page():
    table = plan_tables("db2", [Property(path=".a{}.b().c")]).data_tables[-1]

    sql_types = [field.sql_type for field in table.fields if field.name in table.primary_key]

    assert sum(getattr(reflect_type("db2", text), "length", 2) + 2 for text in sql_types) <= 1024


def test_db2_script_names_table_that_needs_larger_pages():
    sql_plan = plan_tables(
        "db2", [Property(path=f".p{index}", type="integer") for index in range(600)]
    )

    assert "over 500 columns" in build_create_script(sql_plan, sql_plan.data_tables)


def test_row_size_includes_fixed_width_columns():
    texts = [Property(path=f".t{index}", length=3900) for index in range(4)]
    numbers = [Property(path=f".n{index}", type="integer") for index in range(200)]

    assert not find_oversized_tables(plan_tables("mysql", texts))
    assert find_oversized_tables(plan_tables("mysql", texts + numbers))
