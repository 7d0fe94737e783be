"""The API client's retry policy."""

import pytest

from bix_studio.sources.api.retry import (
    MAX_THROTTLE_COUNT,
    MAX_THROTTLE_SECONDS,
    RETRY_DELAYS_SECONDS,
    RetryableRequestError,
    create_retry_policy,
    parse_retry_after,
)


@pytest.mark.parametrize(
    ("throttle_seconds", "expected_delays"),
    [
        (None, list(RETRY_DELAYS_SECONDS)),
        (7, [7] * MAX_THROTTLE_COUNT),
        (MAX_THROTTLE_SECONDS + 1, []),
    ],
)
def test_retry_policy_reraises_after_last_delay(throttle_seconds, expected_delays):
    def fail_request():
        raise RetryableRequestError("HTTP 503", throttle_seconds)

    delays = []

    with pytest.raises(RetryableRequestError, match="HTTP 503"):
        create_retry_policy(sleep=delays.append)(fail_request)

    assert delays == expected_delays


@pytest.mark.parametrize(
    ("header", "expected_seconds"),
    [("12", 12), ("Thu, 01 Jan 2015 00:00:00 GMT", 0), ("", None), ("soon", None)],
)
def test_parse_retry_after(header, expected_seconds):
    assert parse_retry_after(header) == expected_seconds
