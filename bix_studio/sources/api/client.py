"""An HTTP client for Pega's DX API, with authentication, rate limiting and retries."""

import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

import httpx
import msgspec

from bix_studio.databases.connections import Endpoint
from bix_studio.errors import BixError, TransientError, UsageError
from bix_studio.formatting import truncate_text
from bix_studio.messages import Message, name_setting
from bix_studio.plan.url_validation import find_api_url_error, is_loopback_url
from bix_studio.sources.api.auth import AccessToken, ClientCredentialsAuth
from bix_studio.sources.api.rate_limit import RateLimiter
from bix_studio.sources.api.retry import (
    DEFAULT_THROTTLE_SECONDS,
    RetryableRequestError,
    create_retry_policy,
    parse_retry_after,
)
from bix_studio.transform.batch import MAX_CASE_BYTES

TOKEN_PATH = "/PRRestService/oauth2/v1/token"
CONNECT_TIMEOUT_SECONDS = 10
DEFAULT_TOKEN_LIFETIME_SECONDS = 3600
TIMEOUT_STATUSES = frozenset({408, 504, 599})  # Pega reports a data view's timeout as 599.

JsonObject = Mapping[str, object]


class _ErrorDetail(msgspec.Struct, rename="camel"):
    localized_value: str | None = None
    message: str | None = None


class _ErrorBody(_ErrorDetail):
    error_details: list[_ErrorDetail] | None = None  # DX API v2
    errors: list[_ErrorDetail] | None = None  # DX API v1


@dataclass(frozen=True)
class ApiResponse:
    """An HTTP status and body. A body is truncated soon after it exceeds MAX_CASE_BYTES."""

    status: int
    body: bytes

    def describe_error(self) -> str:
        """Return the status, with Pega's error messages if the body has any."""
        with suppress(ValueError, RecursionError):
            body = msgspec.json.decode(self.body, type=_ErrorBody)
            details = [body, *(body.error_details or body.errors or ())]
            messages = dict.fromkeys(detail.localized_value or detail.message for detail in details)
            if text := "; ".join(filter(None, messages)):
                return f"HTTP {self.status}, {truncate_text(text, 400)}"
        return f"HTTP {self.status}"


class PegaClient:
    """A thread-safe client for one Pega system. Pickling keeps only its constructor arguments."""

    def __init__(
        self, endpoint: Endpoint, oauth: bool, requests_per_second: int, timeout_seconds: int
    ) -> None:
        if url_error := find_api_url_error(endpoint.url):
            raise UsageError(*url_error)
        self.address = endpoint.url.rstrip("/")
        self._arguments = (endpoint, oauth, requests_per_second, timeout_seconds)
        self._endpoint = endpoint
        self._timeout_seconds = timeout_seconds
        self._rate_limiter = RateLimiter(requests_per_second)
        self._oauth = ClientCredentialsAuth(self._fetch_access_token) if oauth else None

    def __reduce__(self) -> tuple[type[PegaClient], tuple[Endpoint, bool, int, int]]:
        return PegaClient, self._arguments

    @cached_property
    def _http(self) -> httpx.Client:
        # Redirects are not followed, so credentials reach only this host. Plain HTTP is allowed
        # only for loopback addresses, and bypasses any proxy.
        return httpx.Client(
            verify=ssl.create_default_context(),
            trust_env=not is_loopback_url(self.address),
            timeout=httpx.Timeout(self._timeout_seconds or None, connect=CONNECT_TIMEOUT_SECONDS),
            headers={"Accept": "application/json"},
            event_hooks={"request": [lambda _: self._rate_limiter.acquire()]},
        )

    def send_request(
        self, method: str, path: str, body: JsonObject | None = None, *, retry_timeouts: bool = True
    ) -> ApiResponse:
        """Send an authenticated request and return a 2xx response, or a 4xx but 401 and 429.

        Without `retry_timeouts`, a response with one of TIMEOUT_STATUSES is returned too.
        """
        request = self._http.build_request(method, self.address + path, json=body)
        response = self._send_with_retry(request, self._get_auth(), retry_timeouts)
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise self._create_login_error(response)
        return response

    def log_in(self) -> None:
        """Verify the credentials. Raises BixError if the system rejects them."""
        if self._oauth:
            self._oauth.get_access_token()
        else:
            self.send_request("GET", "/api/v1/authenticate")

    def interrupt(self) -> None:
        """Make waiting and future requests raise CancelledError. Called from another thread."""
        self._rate_limiter.cancel()

    def close(self) -> None:
        """Close the HTTP connections, if any were opened."""
        if "_http" in vars(self):
            self._http.close()

    def _get_auth(self) -> httpx.Auth | None:
        if self._oauth:
            return self._oauth
        if self._endpoint.user:
            return httpx.BasicAuth(self._endpoint.user, self._endpoint.password or "")
        return None

    def _fetch_access_token(self) -> AccessToken:
        form = {
            "grant_type": "client_credentials",
            "client_id": self._endpoint.user,
            "client_secret": self._endpoint.password,
        }
        request = self._http.build_request("POST", self.address + TOKEN_PATH, data=form)
        response = self._send_with_retry(request, auth=None)
        try:
            grant = msgspec.json.decode(response.body)
            return AccessToken(
                value=str(grant["access_token"]),
                lifetime_seconds=float(grant.get("expires_in", DEFAULT_TOKEN_LIFETIME_SECONDS)),
            )
        except ValueError, LookupError, TypeError:
            raise self._create_login_error(response) from None

    def _create_login_error(self, response: ApiResponse) -> BixError:
        credentials = "client ID and secret" if self._oauth else "user and password"
        return BixError(
            f"Login was refused by {self.address} (HTTP {response.status}).",
            f"Check the {credentials}.",
        )

    def _send_with_retry(
        self, request: httpx.Request, auth: httpx.Auth | None, retry_timeouts: bool = True
    ) -> ApiResponse:
        # The delay is applied through the rate limiter, so that every thread backs off.
        retry_policy = create_retry_policy(sleep=self._rate_limiter.pause)
        try:
            return retry_policy(self._send_once, request, auth, retry_timeouts)
        except RetryableRequestError as error:
            raise TransientError(
                f"The request to {self.address} failed: {error}.",
                "Check the address, the network and the system's health.",
            ) from None

    def _send_once(
        self, request: httpx.Request, auth: httpx.Auth | None, retry_timeouts: bool
    ) -> ApiResponse:
        try:
            response = self._http.send(request, auth=auth, stream=True)
            body = _read_bounded_body(response)
        except httpx.HTTPError as error:
            raise self._translate_transport_error(error) from None
        if retry_timeouts or response.status_code not in TIMEOUT_STATUSES:
            self._check_response(response, body)
        return ApiResponse(response.status_code, body)

    def _translate_transport_error(self, error: httpx.HTTPError) -> Exception:
        if isinstance(error, httpx.ReadTimeout):
            return BixError(
                f"{self.address} did not respond within the query timeout of"
                f" {self._timeout_seconds} s.",
                Message(t"Raise {name_setting('source.query_timeout', with_section=True)}."),
            )
        if _is_certificate_error(error):
            return BixError(
                f"TLS could not be set up with {self.address}: {error}.",
                "Add its certificate authority to this host's trust store.",
            )
        return RetryableRequestError(str(error) or type(error).__name__)

    def _check_response(self, response: httpx.Response, body: bytes) -> None:
        """Raise for a redirect, a login page, throttling or a server error."""
        if response.is_redirect:
            host = response.url.join(response.headers.get("Location", "")).host
            raise BixError(
                f"{self.address} redirected the request to {host}, perhaps to a login page.",
                "Credentials never follow a redirect. Give the system's own address,"
                " ending in /prweb.",
            )
        if response.is_success and body.lstrip().startswith(b"<"):
            raise BixError(
                f"{self.address} responded with an HTML page, probably a login page,"
                " instead of JSON.",
                "Ask for API access that does not go through single sign-on.",
            )
        is_throttled = response.status_code == HTTPStatus.TOO_MANY_REQUESTS
        if is_throttled or response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            throttle_seconds = parse_retry_after(response.headers.get("Retry-After", ""))
            if is_throttled and throttle_seconds is None:
                throttle_seconds = DEFAULT_THROTTLE_SECONDS
            reason = ApiResponse(response.status_code, body).describe_error()
            raise RetryableRequestError(reason, throttle_seconds)


def _read_bounded_body(response: httpx.Response) -> bytes:
    """Read the body until it exceeds MAX_CASE_BYTES, and close the response."""
    body = bytearray()
    with closing(response):
        for block in response.iter_bytes():
            body += block
            if len(body) > MAX_CASE_BYTES:
                break
    return bytes(body)


def _is_certificate_error(error: httpx.HTTPError) -> bool:
    """Match OpenSSL's reason codes, such as CERTIFICATE_VERIFY_FAILED, which httpx only quotes."""
    return "CERTIFICATE" in str(error)
