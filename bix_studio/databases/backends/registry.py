"""The supported database products, and the lookup from a URL to its backend."""

import re

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.backends.db2 import Db2Backend
from bix_studio.databases.backends.mssql import SqlServerBackend
from bix_studio.databases.backends.mysql import MySqlBackend
from bix_studio.databases.backends.oracle import OracleBackend
from bix_studio.databases.backends.postgresql import PostgreSqlBackend
from bix_studio.databases.backends.sqlite import SqliteBackend
from bix_studio.errors import BixError, UsageError

DEFAULT_BACKEND: Backend = PostgreSqlBackend()
FILE_BACKEND: SqliteBackend = SqliteBackend()  # Opens a database that is given as a file path.

BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (
        DEFAULT_BACKEND,
        MySqlBackend(),
        FILE_BACKEND,
        OracleBackend(),
        SqlServerBackend(),
        Db2Backend(),
    )
}

_ALIASES = {alias: backend.name for backend in BACKENDS.values() for alias in backend.aliases}


class GenericBackend(Backend):
    """Standard SQL for an unregistered URL scheme, which a SQLAlchemy plugin may provide."""

    def __init__(self, scheme: str) -> None:
        self.name = scheme

    def create_missing_driver_error(self) -> BixError:
        return UsageError(
            f"The URL scheme {self.name} is not a supported database product.",
            f"Start the URL with one of {', '.join(BACKENDS)}.",
        )


def get_scheme(url: str) -> str:
    """Return the scheme of `url` without its `+driver` suffix."""
    return re.split("[+:]", url, maxsplit=1)[0]


def get_backend(url: str) -> Backend:
    """Return the backend for a URL, a product name or an alias."""
    scheme = get_scheme(url)
    return BACKENDS.get(_ALIASES.get(scheme, scheme)) or GenericBackend(scheme)
