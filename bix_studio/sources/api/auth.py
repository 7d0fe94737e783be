"""OAuth 2 client credentials authentication for httpx."""

import threading
import time
from collections.abc import Callable, Generator
from http import HTTPStatus
from typing import NamedTuple, override

import httpx

TOKEN_REFRESH_FRACTION = 0.9  # A token is refreshed after this fraction of its lifetime.


class AccessToken(NamedTuple):
    """A bearer token and the number of seconds for which it is valid."""

    value: str
    lifetime_seconds: float


class ClientCredentialsAuth(httpx.Auth):
    """Sends a bearer token, and refreshes it before it expires or after a 401. Thread-safe."""

    def __init__(self, fetch_token: Callable[[], AccessToken]) -> None:
        self._fetch_token = fetch_token
        self._lock = threading.Lock()
        self._token = ""
        self._refresh_time = 0.0

    def get_access_token(self, rejected_token: str = "") -> str:
        """Return the cached token, or a new one if it is absent, stale or `rejected_token`."""
        with self._lock:
            if self._token == rejected_token or time.monotonic() > self._refresh_time:
                self._token, lifetime_seconds = self._fetch_token()
                self._refresh_time = time.monotonic() + TOKEN_REFRESH_FRACTION * lifetime_seconds
            return self._token

    @override
    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        token = self.get_access_token()
        request.headers["Authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            _discard_body(response)
            request.headers["Authorization"] = f"Bearer {self.get_access_token(token)}"
            yield request


def _discard_body(response: httpx.Response) -> None:
    """Drop the body unread. httpx would otherwise load it, whatever its size, before resending."""
    if isinstance(response.stream, httpx.SyncByteStream):
        response.stream.close()
    response.stream = httpx.ByteStream(b"")
