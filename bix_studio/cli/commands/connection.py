"""`bix connection`: commands for saved connections."""

from pathlib import Path
from typing import Any, get_args

import click

from bix_studio.cli.common import print_line, print_table
from bix_studio.databases.connections import CONNECTION_TYPES, SavedConnection, TlsMode
from bix_studio.errors import BixError
lazy from bix_studio.engine.design.connectivity import check_connection, check_round_trip
lazy from bix_studio.state.connections import (
    get_saved_connection,
    list_saved_connections,
    remove_connection,
    save_connection,
)


@click.group("connection")
def connection_group() -> None:
    """Manage saved connections.

    Passwords are stored in the system keyring or read from an environment variable.
    """


@connection_group.command("add")
@click.argument("name")
@click.option(
    "--product",
    type=click.Choice(list(CONNECTION_TYPES)),
    required=True,
    help="Use mysql for MariaDB.",
)
@click.option("--host", default="localhost", show_default=True, help="The server's host name.")
@click.option(
    "--port", type=click.IntRange(1, 65_535), help="Default: the product's standard port."
)
@click.option(
    "--database",
    required=True,
    help="The database name, Oracle service name, SQLite file or Pega URL.",
)
@click.option("--user", default="", help="The user name.")
@click.option(
    "--ask-password", is_flag=True, help="Prompt for the password and store it in the keyring."
)
@click.option(
    "--password-env",
    default="",
    metavar="NAME",
    help="The environment variable that contains the password.",
)
@click.option(
    "--tls",
    type=click.Choice(get_args(TlsMode)),
    default="default",
    help="The TLS mode; verify also checks the server's certificate.",
)
@click.option("--ca-file", default="", help="The CA certificate file for --tls verify.")
@click.option("--integrated-login", is_flag=True, help="SQL Server: log in as the Windows user.")
@click.option("--oauth", is_flag=True, help="Pega: --user is an OAuth client ID.")
@click.option("--production", is_flag=True, help="Highlight the connection in the application.")
def add_connection(ask_password: bool, **settings: Any) -> None:
    """Save a connection, replacing any with the same NAME."""
    if CONNECTION_TYPES[settings["product"]].is_file:
        settings["database"] = str(Path(settings["database"]).resolve())
    password = click.prompt("Password", hide_input=True, err=True) if ask_password else None
    connection = save_connection(SavedConnection(**settings), password)
    print_line(f"Saved {connection.name}: {connection.url}")


@connection_group.command("list")
def list_connections() -> None:
    """List the saved connections."""
    rows = [
        (connection.name, connection.url, _describe_password_store(connection))
        for connection in list_saved_connections()
    ]
    print_table(("Name", "Address", "Password"), rows, "There is no saved connection.")


def _describe_password_store(connection: SavedConnection) -> str:
    if connection.password_env:
        return f"${connection.password_env}"
    return "keyring" if connection.in_keyring else ""


@connection_group.command("test")
@click.argument("name")
@click.option(
    "--round-trip",
    is_flag=True,
    help="Also write values of every type to temporary tables, and read them back.",
)
def test_connection(name: str, round_trip: bool) -> None:
    """Connect, and report any network, login, permission or driver error."""
    connection = get_saved_connection(name)
    print_line(check_connection(connection))
    if round_trip:
        result = check_round_trip(connection)
        print_line(str(result))
        if result.differences:
            raise BixError(
                f"{connection.name} does not return every value unchanged.",
                "Give such properties another type.",
            )


@connection_group.command("remove")
@click.argument("name")
def delete_connection(name: str) -> None:
    """Delete a saved connection and its stored password."""
    remove_connection(name)
    print_line(f"Removed {name}.")


COMMANDS = (connection_group,)
