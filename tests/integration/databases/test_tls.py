"""What a driver sends first to a loopback listener when TLS is required."""

import socketserver
import struct
import threading

import pytest

TLS_HANDSHAKE = b"\x16\x03"
POSTGRESQL_SSL_REQUEST = bytes.fromhex("0000000804d2162f")


@pytest.fixture
def listener():
    """A loopback port, and the first bytes of each connection to it."""
    messages = []

    def record_message(client, *_):
        messages.append(client.recv(256))

    with socketserver.TCPServer(("127.0.0.1", 0), record_message) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server.server_address[1], messages
        server.shutdown()
        thread.join()


@pytest.fixture
def connect_to_listener(run_cli, listener, monkeypatch):
    """A function that tests a connection to the listener, and returns the command's result."""
    monkeypatch.setenv("DB_PASSWORD", "secret")
    address = ("--host", "127.0.0.1", "--port", listener[0], "--database", "d")
    login = ("--user", "u", "--password-env", "DB_PASSWORD")

    def connect(product, tls_mode):
        run_cli("connection", "add", "c", "--product", product, *address, *login, "--tls", tls_mode)
        return run_cli("connection", "test", "c")

    return connect


def read_tds_encryption_option(prelogin_packet):
    """Return the ENCRYPTION option of a TDS PRELOGIN packet."""
    payload = prelogin_packet[8:]
    options = struct.iter_unpack(">BHH", payload[: payload.index(0xFF)])
    return next(payload[offset] for token, offset, _ in options if token == 1)


@pytest.mark.parametrize("tls_mode", ["require", "verify"])
@pytest.mark.parametrize(
    ("product", "expected_start"),
    [("oracle", TLS_HANDSHAKE), ("db2", TLS_HANDSHAKE), ("postgresql", POSTGRESQL_SSL_REQUEST)],
)
def test_required_tls_sends_nothing_in_clear(
    connect_to_listener, listener, product, expected_start, tls_mode
):
    connect_to_listener(product, tls_mode)

    assert {message[: len(expected_start)] for message in listener[1]} == {expected_start}


@pytest.mark.parametrize(("tls_mode", "expected"), [("off", 0), ("require", 1), ("verify", 1)])
def test_sql_server_requests_encryption(connect_to_listener, listener, tls_mode, expected):
    connect_to_listener("mssql", tls_mode)

    assert set(map(read_tds_encryption_option, listener[1])) == {expected}


def test_sql_server_reports_dropped_connection(connect_to_listener):
    assert "The network connection failed" in connect_to_listener("mssql", "require").stderr


def test_sql_server_reports_unknown_url_parameter(run_cli, listener, tmp_path):
    url = f"mssql://u@127.0.0.1:{listener[0]}/d?unknown=1"

    result = run_cli("new", url, tmp_path / "r.bix.toml")

    assert result.exit_code == 2
    assert "mssql-python does not accept" in " ".join(result.stderr.split())
