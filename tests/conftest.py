"""Fixtures and hooks for all tests."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.helpers import CliResult, assert_no_crash
from tests.support.server_detection import requires_server

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

# MySQL has no INET6 type, and itself rounds the numbers in a JSON column.
MARIADB_ONLY_TESTS = (
    "test_mariadb_inet6_and_latin1_values_are_text",
    "test_source_reads_document_from_any_column_type[mariadb-JSON]",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "server: needs PostgreSQL, MariaDB, SFTP, S3 or Dask; applied automatically"
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects tests.
def pytest_collection_modifyitems(items):
    if os.environ.get("BIX_TEST_MYSQL"):
        items[:] = [item for item in items if item.name not in MARIADB_ONLY_TESTS]
    for item in items:
        if requires_server(item):
            item.add_marker(pytest.mark.server)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fail a skipped test in CI, where every server and data file must be present."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Tests may not be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Isolate each test from the user's state database and keyring."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("BIX_STUDIO_HOME", str(directory))
    monkeypatch.setenv(servers.PASSWORD_ENV, servers.PASSWORD)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    return directory


@pytest.fixture
def run_cli(capsys):
    """A function that runs a `bix` command in this process."""
    from bix_studio.cli.app import run_command

    def run(*arguments):
        exit_code = run_command(list(map(str, arguments)))
        result = CliResult(exit_code, *capsys.readouterr())
        assert_no_crash(result.stderr)
        return result

    return run


@pytest.fixture
def keyring():
    """An in-memory keyring."""
    import keyring

    previous_backend = keyring.get_keyring()
    backend = servers.MemoryKeyring()
    keyring.set_keyring(backend)
    yield backend
    keyring.set_keyring(previous_backend)


@pytest.fixture(scope="session")
def postgresql_server():
    with servers.PostgreSqlServer() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    """MariaDB, or MySQL if BIX_TEST_MYSQL names the directory of its programs."""
    mysql_directory = os.environ.get("BIX_TEST_MYSQL")
    with (
        servers.MySqlServer(mysql_directory)
        if mysql_directory
        else servers.MariaDbServer() as server
    ):
        yield server


@pytest.fixture
def create_database(request, tmp_path):
    """A function that creates an empty database of the given product."""
    databases = []

    def create(product):
        if product == "sqlite":
            databases.append(
                servers.DatabaseFixture(f"sqlite:///{tmp_path / f'db{len(databases)}.sqlite'}")
            )
        else:
            databases.append(request.getfixturevalue(f"{product}_server").create_database())
        return databases[-1]

    yield create
    for database in databases:
        database.engine.dispose()


@pytest.fixture(params=servers.DATABASE_PRODUCTS)
def db(request, create_database):
    """An empty database of each product."""
    return create_database(request.param)
