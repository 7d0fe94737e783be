"""The retry policy for transient HTTP failures and throttling."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import tenacity

RETRY_DELAYS_SECONDS = (0.5, 1, 2)
DEFAULT_THROTTLE_SECONDS = 1  # For a 429 without Retry-After.
MAX_THROTTLE_SECONDS = 600
MAX_THROTTLE_COUNT = 20


class RetryableRequestError(Exception):
    """A request failed in a way that a retry may resolve."""

    def __init__(self, reason: str, throttle_seconds: float | None = None) -> None:
        super().__init__(reason)
        self.throttle_seconds = throttle_seconds  # Set if the server asked for a delay.


class _RetryDelays:
    """A tenacity wait strategy that limits failures and throttling separately."""

    def __init__(self) -> None:
        self._failure_delays = iter(RETRY_DELAYS_SECONDS)
        self._throttle_count = 0

    def __call__(self, state: tenacity.RetryCallState) -> float:
        """Return the delay before the next attempt, or infinity if there must be none."""
        error = state.outcome.exception() if state.outcome else None
        if not isinstance(error, RetryableRequestError) or error.throttle_seconds is None:
            return next(self._failure_delays, math.inf)
        self._throttle_count += 1
        return error.throttle_seconds if self._throttle_count <= MAX_THROTTLE_COUNT else math.inf


def create_retry_policy(sleep: Callable[[float], None]) -> tenacity.Retrying:
    """Create the policy for one request. It reraises the last RetryableRequestError."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(RetryableRequestError),
        wait=_RetryDelays(),
        stop=lambda state: state.upcoming_sleep > MAX_THROTTLE_SECONDS,
        sleep=sleep,
        reraise=True,
    )


def parse_retry_after(header: str) -> float | None:
    """Return the seconds that a Retry-After header asks for, or None if it is empty or invalid."""
    try:
        if header.isdecimal():
            return float(header)
        return max((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds(), 0)
    except ValueError, TypeError:
        return None
