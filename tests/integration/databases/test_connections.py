"""Sessions and saved connections, against real databases."""

import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa

from bix_studio.databases.connections import Endpoint
from bix_studio.databases.database import Database
from bix_studio.errors import BixError
from tests.support import servers
from tests.support.helpers import PROJECT_ROOT, write_rule
from tests.support.slow_queries import slow_view

PASSWORD_OPTION = ("--password-env", servers.PASSWORD_ENV)


@pytest.fixture(params=["postgresql", "mariadb"])
def server_db(request, create_database):
    db = create_database(request.param)
    db.create_work_table()
    return db


@pytest.fixture
def check_connection(server_db, run_cli):
    """Save the connection "Test" with extra options, and return the output of testing it."""

    def check(*options):
        added = run_cli(
            *("connection", "add", "Test"),
            *("--product", server_db.product.replace("mariadb", "mysql")),
            *("--host", "127.0.0.1", "--port", server_db.server.port),
            *("--database", server_db.engine.url.database, "--user", servers.USER),
            *options,
        )
        assert added.exit_code == 0
        result = run_cli("connection", "test", "test")
        output = result.stdout + result.stderr
        assert servers.PASSWORD not in output
        return output

    return check


@pytest.fixture
def password_prompt(monkeypatch):
    monkeypatch.setattr("click.termui.hidden_prompt_func", lambda prompt: servers.PASSWORD)


def test_query_timeout_error_names_setting(db, tmp_path, run_cli):
    result = run_cli("run", write_rule(tmp_path, {**slow_view(db), "query_timeout": 1}, [".v"]))

    assert result.exit_code == 1
    assert "query_timeout" in result.stderr
    assert "BIX/selectQueryTimeout" in result.stderr


def test_database_is_read_only_by_default(db):
    db.execute("CREATE TABLE t (id INT)")

    with (
        closing(Database(Endpoint(db.url, secret=servers.PASSWORD))) as database,
        pytest.raises(BixError, match=r"(?i)read.?only"),
    ):
        database.fetch_all(sa.text("INSERT INTO t VALUES (1)"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--user", "nobody"), "Login was refused"),
        (("--database", "absent"), "no such database"),
        (("--tls", "require"), "TLS"),
    ],
)
def test_connection_test_names_invalid_setting(check_connection, options, expected_message):
    assert expected_message in check_connection(*PASSWORD_OPTION, *options)


def test_connection_test_reports_network_failure(check_connection):
    output = check_connection(*PASSWORD_OPTION, "--port", servers.find_free_port())

    assert "network connection failed" in output


def test_connection_test_reports_missing_permission(server_db, check_connection):
    database_name = server_db.engine.url.database
    user = f"g{database_name}"
    if server_db.product == "postgresql":
        server_db.execute(
            f"CREATE USER {user} PASSWORD '{servers.PASSWORD}'",
            f"REVOKE CONNECT ON DATABASE {database_name} FROM PUBLIC",
        )
    else:
        server_db.execute(f"CREATE USER {user} IDENTIFIED BY '{servers.PASSWORD}'")

    assert "Permission was denied" in check_connection(*PASSWORD_OPTION, "--user", user)


@pytest.mark.usefixtures("password_prompt")
def test_prompted_password_is_stored_only_in_keyring(
    check_connection, run_cli, keyring, state_directory, tmp_path
):
    rule_file = tmp_path / "r.bix.toml"

    assert "1 table or" in check_connection("--ask-password")
    assert run_cli("new", "Test", rule_file).exit_code == 0
    assert run_cli("run", rule_file).exit_code == 0

    assert list(keyring.secrets.values()) == [servers.PASSWORD]
    for file in (*state_directory.rglob("*"), *tmp_path.rglob("*")):
        if file.is_file():
            assert servers.PASSWORD.encode() not in file.read_bytes()


@pytest.mark.usefixtures("password_prompt")
def test_connection_remove_deletes_password(check_connection, run_cli, keyring):
    check_connection("--ask-password")

    assert run_cli("connection", "remove", "Test").exit_code == 0
    assert not keyring.secrets


def test_backend_registry_imports_no_heavy_library():
    code = "import sys, bix_studio.databases.dialects, bix_studio.databases.connections; print(*sys.modules)"

    output = subprocess.check_output([sys.executable, "-c", code], cwd=PROJECT_ROOT, text=True)

    assert not {"sqlalchemy", "pyarrow", "numpy", "psycopg", "pymysql", "ssl"} & set(output.split())
