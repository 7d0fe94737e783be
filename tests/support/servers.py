"""Temporary servers on the loopback interface, and a proxy that injects network faults."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path

import pytest
import sqlalchemy as sa
from keyring.backend import KeyringBackend

DATABASE_PRODUCTS = ("sqlite", "postgresql", "mariadb")
USER = "analyst"
PASSWORD = "p@ss*!&;w0rd"
PASSWORD_ENV = "BIX_TEST_PASSWORD"
INSERT_BATCH_SIZE = 500
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


class MemoryKeyring(KeyringBackend):
    """A keyring backend that stores passwords in a dict."""

    priority = 0

    def __init__(self):
        self.secrets = {}

    def get_password(self, service, name):
        return self.secrets.get((service, name))

    def set_password(self, service, name, password):
        self.secrets[service, name] = password

    def delete_password(self, service, name):
        del self.secrets[service, name]


class DatabaseFixture:
    """Direct access to a test database. `settings` are the rule settings that address it."""

    def __init__(self, url, server=None):
        self.url = url
        self.server = server
        self.product = server.product if server else "sqlite"
        self.settings = {"url": url}
        engine_url = sa.make_url(url)
        if server:
            self.settings["password_env"] = PASSWORD_ENV
            engine_url = engine_url.set(drivername=server.driver, password=PASSWORD)
        self.engine = sa.create_engine(
            engine_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
        )

    def execute(self, *statements):
        """Execute `statements` and return the last connection's rows. Double quotes delimit names."""
        with self.engine.connect() as connection:
            if self.product == "mariadb":
                connection.exec_driver_sql("SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')")
            for statement in statements:
                result = connection.exec_driver_sql(
                    statement, execution_options={"no_parameters": True}
                )
            return [tuple(row) for row in result] if result.returns_rows else None

    def execute_script(self, text):
        """Execute a script with the server's command-line client, or with SQLite's parser."""
        if self.server:
            result = subprocess.run(
                self.server.get_client_command(self.engine.url.database),
                input=text.encode(),
                capture_output=True,
                env={
                    **os.environ,
                    "PGPASSWORD": PASSWORD,
                    "MYSQL_PWD": PASSWORD,
                    "PGCLIENTENCODING": "UTF8",
                },
            )
            assert result.returncode == 0, result.stderr.decode()
        else:
            with self.engine.connect() as connection:
                connection.connection.driver_connection.executescript(text)

    def insert_rows(self, table, rows):
        names = list(rows[0])
        values = [
            [sa.bindparam(None, row[name], type_=sa.types.NULLTYPE) for name in names]
            for row in rows
        ]
        clause = sa.table(table, *(sa.column(sa.quoted_name(name, False)) for name in names))
        with self.engine.connect() as connection:
            for batch in batched(values, INSERT_BATCH_SIZE, strict=False):
                parameters = [dict(zip(names, row, strict=True)) for row in batch]
                connection.execute(clause.insert().values(parameters))

    def count_rows(self, table):
        return self.execute(f"SELECT count(*) FROM {table}")[0][0]

    def create_work_table(self, document="TEXT"):
        """Create `pc_work` with a `document` column type, and return its source settings."""
        timestamp_type = "DATETIME(6)" if self.product == "mariadb" else "TIMESTAMP"
        document = "LONGTEXT" if (self.product, document) == ("mariadb", "TEXT") else document
        self.execute(
            "CREATE TABLE pc_work (pzInsKey VARCHAR(255) PRIMARY KEY, pxObjClass VARCHAR(96),"
            " pyStatusWork VARCHAR(32),"
            f" pxCreateDateTime {timestamp_type}, pxUpdateDateTime {timestamp_type}, pxCommitDateTime {timestamp_type},"
            f" pzPVStream {document})",
            "CREATE INDEX pc_work_commit ON pc_work (pxCommitDateTime)",
        )
        return {**self.settings, "table": "pc_work", "document": "pzPVStream"}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    """Return whether a server accepts connections on the loopback `port`."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def run_server_process(*command):
    """Run `command` without output, and kill it on exit."""
    arguments = [str(argument) for argument in command]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def find_program(name, *directories):
    """Return the path of a program in `directories` or on PATH, or skip the test."""
    path = shutil.which(name, path=os.pathsep.join([*directories, os.environ.get("PATH", "")]))
    return path or pytest.skip(f"{name} is not installed")


class DatabaseServer:
    """A context manager that initializes, starts and finally deletes a database server."""

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="bix-server-"))
        self.port = find_free_port()
        self.process = None
        try:
            self.initialize()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def get_url(self, database, port=None):
        return f"{self.scheme}://{USER}@127.0.0.1:{port or self.port}/{database}"

    @property
    def admin_database(self):
        return DatabaseFixture(self.get_url(self.admin_database_name), self)

    def start(self):
        self.process = subprocess.Popen(
            self.get_server_command(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **self.process_options,
        )
        for _ in range(300):
            with suppress(sa.exc.OperationalError):
                return self.admin_database.execute("SELECT 1")
            time.sleep(0.1)
        raise RuntimeError(f"The {self.scheme} server did not start within 30 s.")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def create_database(self):
        name = f"t{uuid.uuid4().hex[:12]}"
        self.admin_database.execute(f"CREATE DATABASE {name}")
        return DatabaseFixture(self.get_url(name), self)


class PostgreSqlServer(DatabaseServer):
    product = "postgresql"
    scheme = "postgresql"
    driver = "postgresql+psycopg"
    admin_database_name = "postgres"
    stop_signal = signal.SIGINT

    def initialize(self):
        self._bin_directories = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        initdb = find_program("initdb", *self._bin_directories)
        # PostgreSQL does not run as root.
        self.process_options = {"user": "nobody", "cwd": self.directory} if IS_ROOT else {}
        (self.directory / "password").write_text(PASSWORD)
        if IS_ROOT:
            shutil.chown(self.directory, "nobody")
        options = [
            "-U",
            USER,
            "-A",
            "scram-sha-256",
            f"--pwfile={self.directory / 'password'}",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        # A linguistic collation exposes code that depends on the server's defaults.
        options += ["--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        subprocess.run(
            [initdb, "-D", self.directory / "data", *options],
            check=True,
            capture_output=True,
            **self.process_options,
        )

    def get_server_command(self):
        settings = [
            "fsync=off",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "timezone=America/Los_Angeles",
        ]
        return [
            find_program("postgres", *self._bin_directories),
            "-D",
            self.directory / "data",
            "-p",
            str(self.port),
            *(f"--{setting}" for setting in settings),
        ]

    def get_client_command(self, database):
        return [
            find_program("psql", *self._bin_directories),
            "-qX",
            "-v",
            "ON_ERROR_STOP=1",
            self.get_url(database),
        ]

    def count_sleeping_queries(self):
        return self.admin_database.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        )[0][0]


class MariaDbServer(DatabaseServer):
    product = "mariadb"
    scheme = "mariadb"
    driver = "mysql+pymysql"
    admin_database_name = "mysql"
    stop_signal = signal.SIGTERM

    def initialize(self):
        self.process_options = {}
        self._options = [
            "--no-defaults",
            f"--datadir={self.directory / 'data'}",
            "--innodb-log-file-size=8M",
        ]
        if IS_ROOT:
            self._options.append("--user=root")
        subprocess.run(
            [find_program("mariadb-install-db"), *self._options, "--skip-test-db"],
            check=True,
            capture_output=True,
        )
        (self.directory / "init.sql").write_text(
            f"GRANT ALL ON *.* TO {USER}@'%' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        )

    def find_server_program(self):
        return find_program("mariadbd", "/usr/sbin")

    def find_client_program(self):
        return find_program("mariadb")

    def get_server_command(self):
        settings = [
            f"port={self.port}",
            "bind-address=127.0.0.1",
            f"socket={self.directory / 'socket'}",
            f"init-file={self.directory / 'init.sql'}",
            "skip-name-resolve",
            "innodb-flush-log-at-trx-commit=0",
            "character-set-server=utf8mb4",
            "default-time-zone=+09:00",
            "max-allowed-packet=128M",
        ]
        return [
            self.find_server_program(),
            *self._options,
            *(f"--{setting}" for setting in settings),
        ]

    def get_client_command(self, database):
        return [
            self.find_client_program(),
            "--no-defaults",
            "--default-character-set=utf8mb4",
            "-h",
            "127.0.0.1",
            "-P",
            str(self.port),
            "-u",
            USER,
            database,
        ]

    def count_sleeping_queries(self):
        return self.admin_database.execute(
            "SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'"
        )[0][0]


class MySqlServer(MariaDbServer):
    """Runs the MariaDB tests on MySQL, whose programs are in `bin_directory`."""

    scheme = "mysql"

    def __init__(self, bin_directory):
        self._bin_directory = Path(bin_directory)

    def initialize(self):
        self.process_options = {}
        self._options = ["--no-defaults", f"--datadir={self.directory / 'data'}"]
        if IS_ROOT:
            self._options.append("--user=root")
        subprocess.run(
            [self.find_server_program(), *self._options, "--initialize-insecure"],
            check=True,
            capture_output=True,
        )
        self._options += ["--mysqlx=OFF", "--skip-log-bin", "--innodb-doublewrite=OFF"]
        # As in MariaDB, zero dates and LOAD DATA LOCAL are allowed, and TLS is off.
        self._options.append("--local-infile=ON")
        self._options += ["--sql-mode=STRICT_TRANS_TABLES,ONLY_FULL_GROUP_BY", "--tls-version="]
        (self.directory / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS {USER}@'%' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER}@'%' WITH GRANT OPTION;\n"
        )

    def find_server_program(self):
        return self._bin_directory / "mysqld"

    def find_client_program(self):
        return self._bin_directory / "mysql"


class FaultInjectingProxy:
    """A TCP proxy in front of a test server that can close connections or drop their data."""

    def __init__(self, port):
        self._server_port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.drops_data = False
        self.refuses_connections = False
        self.disconnect_after_bytes = None  # Counts both directions.
        self.disconnect_count = 0
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.disconnect_all()

    def disconnect_all(self):
        sockets = self._sockets
        self._sockets = []
        for connection in sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket = self._listener.accept()[0]
                if self.refuses_connections:
                    client_socket.close()
                    continue
                server_socket = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client_socket, server_socket]
                for pair in ((client_socket, server_socket), (server_socket, client_socket)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward_data, args=pair, daemon=True).start()

    def _forward_data(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.disconnect_after_bytes is not None:
                    self.disconnect_after_bytes -= len(data)
                    if self.disconnect_after_bytes < 0:
                        self.disconnect_after_bytes = None
                        self.disconnect_count += 1
                        self.disconnect_all()
                        return
                if not self.drops_data:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
