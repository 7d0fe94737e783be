"""A request rate limiter that threads share and that can be cancelled."""

import threading
import time

from bix_studio.errors import CancelledError


class RateLimiter:
    """Spaces requests evenly at no more than `requests_per_second`."""

    def __init__(self, requests_per_second: int) -> None:
        self._interval_seconds = 1 / requests_per_second
        self._next_request_time = 0.0
        self._lock = threading.Lock()
        self._cancelled = threading.Event()

    def acquire(self) -> None:
        """Block until a request may be sent. Raises CancelledError after `cancel`."""
        while True:
            with self._lock:
                wait_seconds = self._next_request_time - time.monotonic()
                if wait_seconds <= 0:
                    self._next_request_time = time.monotonic() + self._interval_seconds
            if self._cancelled.wait(max(wait_seconds, 0)):
                raise CancelledError
            if wait_seconds <= 0:
                return

    def pause(self, seconds: float) -> None:
        """Delay the next request of every thread by at least `seconds`. Does not block."""
        with self._lock:
            self._next_request_time = max(self._next_request_time, time.monotonic() + seconds)

    def cancel(self) -> None:
        """Make every current and future `acquire` raise CancelledError."""
        self._cancelled.set()
