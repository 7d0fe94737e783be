"""A product's real SQLAlchemy dialect over a connection that records statements, with no server."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from bix_studio.databases.connections import Endpoint, SavedConnection
from bix_studio.databases.database import Database


class Execution(NamedTuple):
    statement: str
    parameter_sets: list
    input_sizes: tuple


@dataclass(eq=False)
class RecordingConnection:
    """A DB-API connection whose queries return no rows, except for a count of 0."""

    executions: list = field(default_factory=list)
    cancelled_cursors: list = field(default_factory=list)
    result_description: list | None = None  # Of a `SELECT *`.
    outputtypehandler = None

    def cursor(self):
        return RecordingCursor(self)

    def commit(self):
        pass

    def rollback(self):
        pass

    def close(self):
        pass


class RecordingCursor:
    rowcount = 0
    description = None

    def __init__(self, connection):
        self.connection = connection
        self._input_sizes = ()
        self._rows = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def setinputsizes(self, *sizes, **_):
        self._input_sizes = sizes

    def execute(self, statement, parameters=()):
        self.executemany(statement, [parameters])
        if statement.startswith("SELECT *"):
            self.description = self.connection.result_description
        elif statement.startswith("SELECT"):
            self.description = [("c", None, None, None, None, None, None)]
            self._rows = [(0,)] if statement.startswith("SELECT count(*)") else []

    def executemany(self, statement, parameter_sets):
        self.connection.executions.append(Execution(statement, parameter_sets, self._input_sizes))

    def fetchall(self):
        return self._rows

    def fetchmany(self, size=None):
        return []

    def cancel(self):
        self.connection.cancelled_cursors.append(self)

    def close(self):
        pass


def open_recorded_database(product, monkeypatch, *, read_only=True):
    """Return a Database of `product`, and the connection that records what it executes."""
    connection = RecordingConnection()
    create_engine = partial(sa.create_engine, creator=lambda: connection, _initialize=False)
    monkeypatch.setattr(sa, "create_engine", create_engine)
    saved = SavedConnection(name="c", product=product, host="localhost", database="d")
    database = Database(Endpoint(saved.url), read_only=read_only)
    # What a server of a supported version reports on the first connection.
    database.engine.dialect._supports_offset_fetch = True
    return database, connection


def reflect_type(product, type_text):
    """Return the SQLAlchemy type that the product's dialect reflects for a declared type."""
    name, arguments = re.fullmatch(r"([\w ]+)(?:\((.*)\))?", type_text).groups()
    sizes = list(map(int, re.findall(r"\b\d+\b", arguments or "")))
    dialect = sa.make_url(f"{product}://").get_dialect()
    type_class = dialect.ischema_names[name.lower() if product == "mssql" else name]
    if issubclass(type_class, sa.DateTime | sa.Time):  # As `Backend.reflect_columns` completes it.
        sql_type = type_class()
        sql_type.precision = sizes[0] if sizes else None
        return sql_type
    if name == "NUMBER" and len(sizes) == 1:
        sizes.append(0)
    return type_class(*sizes)
