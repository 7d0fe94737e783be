"""Saved connections. Their passwords are stored only in the system keyring."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec
lazy import keyring

from bix_studio.databases.connections import SavedConnection
from bix_studio.errors import BixError, UsageError
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, Reference, name_setting
from bix_studio.plan.url_validation import (
    contains_password,
    find_api_url_error,
)
from bix_studio.rules.secret_variables import (
    VARIABLE_NAME_HINT,
    describe_suspect_setting,
    is_variable_name,
)
from bix_studio.state.database import open_transaction
from bix_studio.state.keyring_errors import get_keyring_error_types

KEYRING_SERVICE_NAME = "BIX Studio"


def list_saved_connections() -> list[SavedConnection]:
    """Return all saved connections, ordered by name."""
    with open_transaction() as database:
        rows = database.execute("SELECT settings FROM connections ORDER BY name").fetchall()
    return [msgspec.json.decode(settings, type=SavedConnection) for (settings,) in rows]


def get_saved_connection(name: str) -> SavedConnection:
    """Return the connection called `name`, ignoring case. Raise UsageError if there is none."""
    connections = list_saved_connections()
    for connection in connections:
        if connection.name.casefold() == name.casefold():
            return connection
    suggestion = suggest_names(name, (connection.name for connection in connections))
    raise UsageError(
        f"There is no saved connection {name}.",
        suggestion
        or Message(
            t"Add it {Reference('with: bix connection add', 'as a new connection', 'connection')}"
        ),
    )


def save_connection(connection: SavedConnection, password: str | None = None) -> SavedConnection:
    """Insert or replace `connection`, store `password` in the keyring, and return it as saved."""
    if not connection.name.strip():
        raise UsageError("The connection name is empty.", "Enter a name.")
    if connection.is_api and (url_error := find_api_url_error(connection.database)):
        raise UsageError(*url_error)
    if connection.password_env and not is_variable_name(connection.password_env):
        raise UsageError(describe_suspect_setting("password_env"), VARIABLE_NAME_HINT)
    if "@" in connection.host or any(
        map(contains_password, (connection.host, connection.database))
    ):
        raise UsageError(
            "The host or the database name contains a login.",
            "Enter the host, database, user and password separately.",
        )
    if password:
        with _translate_keyring_errors():
            keyring.set_password(KEYRING_SERVICE_NAME, connection.name.casefold(), password)
        connection = replace(connection, in_keyring=True)
    settings = msgspec.json.encode(connection).decode()
    with open_transaction(write=True) as database:
        database.execute(
            "INSERT OR REPLACE INTO connections VALUES (?, ?)", [connection.name, settings]
        )
    return connection


def remove_connection(name: str) -> None:
    """Delete the connection called `name` and its keyring password."""
    connection = get_saved_connection(name)
    if get_keyring_password(connection) is not None:
        with _translate_keyring_errors():
            keyring.delete_password(KEYRING_SERVICE_NAME, connection.name.casefold())
    with open_transaction(write=True) as database:
        database.execute("DELETE FROM connections WHERE name = ?", [connection.name])


def get_keyring_password(connection: SavedConnection) -> str | None:
    """Return the password of `connection` from the keyring, or None if it has none there."""
    if not connection.in_keyring:
        return None
    with _translate_keyring_errors():
        return keyring.get_password(KEYRING_SERVICE_NAME, connection.name.casefold())


@contextmanager
def _translate_keyring_errors() -> Iterator[None]:
    try:
        yield
    except get_keyring_error_types() as error:
        raise BixError(
            f"The system keyring cannot be used ({type(error).__name__}).",
            Message(
                t"Put the password in an environment variable, and set"
                t" {name_setting('source.password_env')} to its name."
            ),
        ) from None
