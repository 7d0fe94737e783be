"""Saved connections, and the endpoints that they and a rule's URLs resolve to."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.backends.registry import (
    BACKENDS,
    DEFAULT_BACKEND,
    FILE_BACKEND,
    get_backend,
)
from bix_studio.errors import BixError
from bix_studio.rules.secret_variables import format_variable

TlsMode = Literal["default", "off", "require", "verify"]

_API_CONNECTION_TYPE = "pega"
_LOCATION_PARAMETERS = ("host=", "port=", "service_name=")


class ConnectionType(NamedTuple):
    """The form of one type of saved connection: a database product, or the DX API."""

    label: str
    port: int | None  # The default.
    database_label: str
    fields: tuple[str, ...]  # In addition to name and database.
    is_file: bool = False  # `database` is a file path.
    is_api: bool = False  # `database` is the URL of a Pega system.


CONNECTION_TYPES = {
    name: ConnectionType(
        label=backend.label,
        port=backend.default_port,
        database_label=backend.database_label,
        fields=backend.connection_fields,
        is_file=backend.is_file_based,
    )
    for name, backend in BACKENDS.items()
} | {
    _API_CONNECTION_TYPE: ConnectionType(
        label="Pega DX API",
        port=None,
        database_label="Address",
        fields=("oauth", "user", "password", "password_env"),
        is_api=True,
    )
}


@dataclass(frozen=True, kw_only=True)
class SavedConnection:
    """A named connection, stored by field name. The password is in the keyring or a variable."""

    name: str
    product: str = DEFAULT_BACKEND.name  # A key of CONNECTION_TYPES.
    host: str = ""
    port: int | None = None
    database: str = ""
    user: str = ""
    password_env: str = ""
    tls: TlsMode = "default"
    ca_file: str = ""
    integrated_login: bool = False
    oauth: bool = False  # The user is a client ID, and the password is its secret.
    production: bool = False  # Affects only the display.
    in_keyring: bool = False

    @property
    def is_api(self) -> bool:
        """Whether this connects to the DX API of a Pega system and not to a database."""
        return CONNECTION_TYPES[self.product].is_api

    @property
    def requires_tls(self) -> bool:
        """Whether an unencrypted connection is unacceptable."""
        return self.tls in ("require", "verify")

    @property
    def url(self) -> str:
        """The URL, without the password."""
        return self.database if self.is_api else BACKENDS[self.product].build_url(self)


def read_password(variable: str) -> str:
    """Return the value of the environment variable that stores a password."""
    if variable not in os.environ:
        raise BixError(
            f"The password's {format_variable(variable, 'password_env')} is not set.",
            "Set it, or name another variable.",
        )
    return os.environ[variable]


def build_file_url(path: str | Path) -> str:
    """Build the URL of the database in the file `path`."""
    return FILE_BACKEND.build_file_url(path)


def get_database_file(url: str) -> str | None:
    """Return the file path in the URL of a file-based database; None for any other URL."""
    return url.partition(":///")[2] if get_backend(url).is_file_based else None


@dataclass(frozen=True)
class Endpoint:
    """A URL and its credentials. The password is separate, so that it is never printed."""

    url: str
    user: str | None = None
    secret: str | None = field(default=None, repr=False)  # From the keyring or a prompt.
    password_env: str | None = None  # Read on use, so that cluster tasks contain no password.

    @property
    def password(self) -> str | None:
        """The value of `password_env` if that is set, otherwise `secret`."""
        return read_password(self.password_env) if self.password_env else self.secret

    @property
    def backend(self) -> Backend:
        """The backend for the URL's scheme."""
        return get_backend(self.url)

    @property
    def file(self) -> str | None:
        """The path of a file-based database; None for a server."""
        return get_database_file(self.url)

    @property
    def location(self) -> str:
        """The address of the data, independent of the user, the driver and the scheme alias."""
        if self.file:
            return self.file
        address, _, query = self.url.partition("://")[2].partition("?")
        parameters = [part for part in query.split("&") if part.startswith(_LOCATION_PARAMETERS)]
        return "&".join([f"{self.backend.name}://{address.rpartition('@')[2]}", *parameters])
