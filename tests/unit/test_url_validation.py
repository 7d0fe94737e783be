"""Ports, user parameters and schemes of URLs."""

import pytest

from bix_studio.databases.connections import Endpoint
from bix_studio.databases.dialects import get_dialect
from bix_studio.errors import UsageError
from bix_studio.plan.url_validation import contains_password, find_directory_error


@pytest.mark.parametrize("port", [1, 60000, 65535])
def test_sftp_port_in_range_is_accepted(port):
    assert find_directory_error(f"sftp://user@host:{port}/feed") is None


@pytest.mark.parametrize("port", [0, 65536])
def test_sftp_port_out_of_range_is_rejected(port):
    assert "port" in find_directory_error(f"sftp://host:{port}/feed").message


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://host:5432/db?user=a@b", False),
        ("postgresql://a:secret@host/db?user=a@b", True),
        ("postgresql://host:5432/db?user=a@b&password=secret", True),
    ],
)
def test_contains_password_ignores_at_sign_in_user_parameter(url, expected):
    assert contains_password(url) == expected


def test_engine_keeps_host_if_user_parameter_has_at_sign():
    endpoint = Endpoint("postgresql://host:5432/db?user=a@b")

    url = endpoint.backend.create_engine(endpoint, read_only=True, timeout=0).url

    assert (url.host, url.query["user"]) == ("host", "a@b")


def test_pega_is_not_database_scheme():
    with pytest.raises(UsageError):
        get_dialect("pega://host/prweb")
