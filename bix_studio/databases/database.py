"""Connections to one database, with error translation, a query timeout and cancellation."""

import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from bix_studio.databases.backends.base import DriverConnection
from bix_studio.databases.connections import Endpoint
from bix_studio.databases.errors import translate_driver_error
from bix_studio.databases.expressions import get_driver_connection
from bix_studio.errors import BixError, CancelledError, UsageError
from bix_studio.formatting import suggest_names
from bix_studio.interruption import register_interrupt
from bix_studio.messages import Message, name_setting

_WATCHDOG_INTERVAL_SECONDS = 0.2
_MAX_LISTED_NAMES = 20


class Database:
    """A connection pool. It pickles as its settings, so each worker opens its own connections.

    `timeout` is the query timeout in seconds; 0 means none.
    """

    def __init__(self, endpoint: Endpoint, read_only: bool = True, timeout: int = 0) -> None:
        self.endpoint = endpoint
        self.backend = endpoint.backend
        self._read_only = read_only
        self._timeout = timeout
        self._deadlines: dict[DriverConnection, float | None] = {}  # Of the connections in use.
        self._timed_out_connections: set[DriverConnection] = set()
        self._cursors: dict[DriverConnection, Any] = {}  # The last one of each connection in use.
        self._is_interrupted = False
        self._watchdog_lock = threading.Lock()  # Held while the watchdog thread runs.
        if read_only:
            register_interrupt(self.interrupt)

    def __reduce__(self) -> tuple[type[Database], tuple[Endpoint, bool, int]]:
        return Database, (self.endpoint, self._read_only, self._timeout)

    @cached_property
    def engine(self) -> sa.Engine:
        """The SQLAlchemy engine, created on first use."""
        engine = self.backend.create_engine(
            self.endpoint, read_only=self._read_only, timeout=self._timeout
        )
        if self.backend.cancels_on_cursor:
            sa.event.listen(engine, "before_cursor_execute", self._record_cursor)
        return engine

    @property
    def driver_error_types(self) -> tuple[type[Exception], ...]:
        """The base classes of SQLAlchemy's and the driver's exceptions."""
        return sa.exc.SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Yield a connection that `interrupt` can cancel, and translate its driver errors."""
        if self._is_interrupted:
            raise CancelledError
        error_types = self.driver_error_types
        driver_connection = None
        try:
            with self.engine.connect() as connection:
                driver_connection = get_driver_connection(connection)
                self._deadlines[driver_connection] = None
                try:
                    yield connection
                except BaseException:
                    connection.invalidate()  # Otherwise a partly read result is read to its end.
                    raise
        except error_types as error:
            if self._is_interrupted:
                raise CancelledError from None
            if driver_connection in self._timed_out_connections:
                raise BixError(
                    f"A query ran for longer than the query timeout of {self._timeout} s.",
                    Message(
                        t"Index the key and the filtered columns, or raise"
                        t" {name_setting('source.query_timeout', with_section=True)}"
                        t" (BIX/selectQueryTimeout in BIX)."
                    ),
                ) from None
            raise translate_driver_error(error, self.endpoint) from None
        finally:
            self._deadlines.pop(driver_connection, None)
            self._cursors.pop(driver_connection, None)

    @contextmanager
    def enforce_timeout(self, connection: sa.Connection) -> Iterator[None]:
        """Cancel the statement on `connection` if the block exceeds the query timeout."""
        driver_connection = get_driver_connection(connection)
        if self._timeout:
            self._deadlines[driver_connection] = time.monotonic() + self._timeout
            if self._watchdog_lock.acquire(blocking=False):
                threading.Thread(target=self._run_watchdog, daemon=True).start()
        try:
            yield
        finally:
            self._deadlines[driver_connection] = None

    def fetch_all(self, statement: sa.Executable) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        """Execute `statement` within the query timeout and return all of its rows."""
        with self.connect() as connection, self.enforce_timeout(connection):
            return connection.execute(statement).all()

    @contextmanager
    def open_inspector(self) -> Iterator[sa.Inspector]:
        """Yield a schema inspector. The query timeout applies to the whole block."""
        with (
            self.connect() as connection,
            self.enforce_timeout(connection),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", sa.exc.SAWarning)  # About unrecognized column types.
            yield sa.inspect(connection)

    def fetch_identity(self) -> object:
        """Return a value that is equal for two addresses of one database, such as two hosts."""
        return self.backend.fetch_identity(self)

    def interrupt(self) -> None:
        """Cancel all running and future queries. Thread-safe; may block on a dead network."""
        self._is_interrupted = True
        for driver_connection in list(self._deadlines):
            self._cancel_query(driver_connection)

    def close(self) -> None:
        """Close the pooled connections."""
        if "engine" in vars(self):
            self.engine.dispose()

    def _record_cursor(self, connection: sa.Connection, cursor: Any, *_: object) -> None:
        self._cursors[get_driver_connection(connection)] = cursor

    def _cancel_query(self, driver_connection: DriverConnection) -> None:
        with suppress(Exception):  # The query may have ended, or the server may be unreachable.
            if self.backend.cancels_on_cursor:
                self._cursors[driver_connection].cancel()
            else:
                self.backend.cancel_query(self.engine, driver_connection)

    def _run_watchdog(self) -> None:
        """Cancel queries that are past their deadline, while any connection is in use."""
        while self._deadlines:
            for driver_connection, deadline in list(self._deadlines.items()):
                if deadline and deadline < time.monotonic():
                    self._timed_out_connections.add(driver_connection)
                    self._cancel_query(driver_connection)
            time.sleep(_WATCHDOG_INTERVAL_SECONDS)
        self._watchdog_lock.release()
        # A query may have started between the last check and the release.
        if self._deadlines and self._watchdog_lock.acquire(blocking=False):
            self._run_watchdog()


def find_name(name: str, candidates: Sequence[str]) -> str | None:
    """Return the candidate that equals `name`, or else the first that does in any letter case."""
    if name in candidates:
        return name
    return next((other for other in candidates if other.casefold() == name.casefold()), None)


def require_name(name: str, candidates: Sequence[str], *, object_type: str, owner: str) -> str:
    """Return `find_name(name, candidates)`, or raise "`owner` has no `object_type` `name`"."""
    if (match := find_name(name, candidates)) is not None:
        return match
    listed_names = list(candidates[:_MAX_LISTED_NAMES])
    if len(candidates) > _MAX_LISTED_NAMES:
        listed_names.append("…")
    hint = suggest_names(name, candidates) or f"It has {', '.join(listed_names) or 'none'}."
    raise UsageError(f"{owner} has no {object_type} {name}.", hint)
