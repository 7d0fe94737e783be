"""The backend registry, URLs and driver errors, without a server."""

import sys

import msgspec
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, mysql, oracle, postgresql

from bix_studio.databases.backends.registry import BACKENDS, get_backend
from bix_studio.databases.backends.sqlite import normalize_sqlite_uri
from bix_studio.databases.connections import Endpoint, SavedConnection
from bix_studio.databases.dialects import get_dialect
from bix_studio.databases.errors import DriverErrorKind, classify_driver_error
from bix_studio.errors import BixError, UsageError


@pytest.mark.parametrize(
    ("url", "backend_name", "dialect_name"),
    [
        ("postgres://h/d", "postgresql", "postgresql"),
        ("postgresql+psycopg://h/d", "postgresql", "postgresql"),
        ("mariadb://h/d", "mysql", "mariadb"),
        ("sqlserver://h/d", "mssql", "mssql"),
        ("ibm_db_sa://h/d", "db2", "db2"),
        ("sqlite:///a.db", "sqlite", "sqlite"),
    ],
)
def test_alias_selects_backend_and_dialect(url, backend_name, dialect_name):
    assert get_backend(url) is BACKENDS[backend_name]
    assert get_dialect(url).name == dialect_name


@pytest.mark.parametrize("name", BACKENDS)
def test_backend_has_dialect_of_its_name(name):
    assert get_dialect(name).name == name


def test_get_dialect_rejects_unknown_name():
    with pytest.raises(UsageError, match="no dialect postgress"):
        get_dialect("postgress")


def test_unknown_scheme_lists_only_database_products():
    with pytest.raises(UsageError, match="not a supported database product") as raised:
        get_backend("pega").create_engine(Endpoint("pega://h/d"), read_only=True, timeout=0)

    assert "postgresql" in raised.value.hint
    assert "pega" not in raised.value.hint


def test_stored_api_connection_opens():
    stored = '{"name": "c", "product": "pega", "database": "https://host/prweb"}'

    connection = msgspec.json.decode(stored, type=SavedConnection)

    assert connection.is_api
    assert connection.url == "https://host/prweb"


@pytest.mark.parametrize(
    ("product", "expected_url"),
    [
        ("postgresql", "postgresql://u@h:5432/d?sslmode=verify-full&sslrootcert=system"),
        ("mysql", "mysql://u@h:3306/d?tls=verify"),
        ("sqlite", "sqlite:///d"),
        ("oracle", "oracle://u@h:1521/?service_name=d&protocol=tcps"),
        ("mssql", "mssql://u@h:1433/d?Encrypt=yes"),
        ("db2", "db2://u@h:50000/d?SECURITY=SSL"),
    ],
)
def test_saved_connection_builds_product_url(product, expected_url):
    connection = SavedConnection(
        name="c", product=product, host="h", database="d", user="u", tls="verify"
    )

    assert connection.url == expected_url


@pytest.mark.parametrize(
    ("product", "package"),
    [("oracle", "oracledb"), ("mssql", "mssql-python"), ("db2", "ibm-db-sa")],
)
def test_missing_driver_error_names_package(product, package, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "ibm_db_dbi" if product == "db2" else package.replace("-", "_"), None
    )
    backend = BACKENDS[product]
    endpoint = Endpoint(SavedConnection(name="c", product=product, host="h", database="d").url)

    with pytest.raises(BixError, match=f"{backend.label} is not installed.*{package}"):
        backend.create_engine(endpoint, read_only=True, timeout=0)


@pytest.mark.parametrize(
    ("product", "message", "expected_kind"),
    [
        ("oracle", "ORA-01017: invalid credential", DriverErrorKind.LOGIN),
        ("mssql", "('08S01', 'Communication link failure')", DriverErrorKind.NETWORK),
        ("db2", "SQL0551N no privilege", DriverErrorKind.PERMISSION),
        ("sqlite", "database is locked", DriverErrorKind.LOCK_CONFLICT),
        ("mysql", "(1062, 'Duplicate entry')", None),
    ],
)
def test_classify_driver_error_uses_backend_patterns(product, message, expected_kind):
    assert classify_driver_error(Exception(message), Endpoint(f"{product}://h/d")) is expected_kind


@pytest.mark.parametrize(
    ("sql_type", "expected"),
    [
        *((sql_type, True) for sql_type in (sa.BLOB, postgresql.BYTEA, oracle.RAW)),
        *((sql_type, True) for sql_type in (mysql.LONGBLOB, mssql.VARBINARY, mssql.ROWVERSION)),
        *((sql_type, False) for sql_type in (sa.Text, sa.JSON, mysql.BIT, sa.types.NullType)),
    ],
)
def test_describe_source_column_detects_binary_types(sql_type, expected):
    column_info = {"name": "c", "type": sql_type(), "nullable": True}

    assert BACKENDS["oracle"].describe_source_column(column_info).is_binary is expected


@pytest.mark.parametrize(
    ("uri", "expected_uri"),
    [
        ("file://server/share/a.db", "file:////server/share/a.db"),
        ("file:///C:/a.db", "file:///C:/a.db"),
    ],
)
def test_normalize_sqlite_uri_moves_share_host_into_path(uri, expected_uri):
    assert normalize_sqlite_uri(uri) == expected_uri
