"""Sends requests to one data view, and adapts them to what the Pega system supports."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from urllib.parse import quote

import msgspec

from bix_studio.errors import BixError, TransientError, UsageError
from bix_studio.messages import Message, name_setting
from bix_studio.rules.logic import And
from bix_studio.sources.api.client import TIMEOUT_STATUSES, ApiResponse, JsonObject, PegaClient
from bix_studio.sources.api.query import ViewFilter, build_comparison, build_query

DATA_VIEWS_PATH = "/api/application/v2/data_views"
MAX_PAGE_SIZE = 5000  # Pega's limit.
MIN_PAGE_SIZE = 50  # Timeouts reduce the page size no further.

ViewRow = dict[str, msgspec.Raw]


class ViewPage(msgspec.Struct, rename="camel"):
    """The response to a data view query."""

    data: list[ViewRow] | None = None
    has_more_results: bool | None = None
    fetch_date_time: str | None = None


class _MetadataField(msgspec.Struct):
    name: str = msgspec.field(default="", name="fieldID")


class _MetadataParameter(msgspec.Struct):
    name: str = ""


class ViewMetadata(msgspec.Struct, rename="camel"):
    """The response of `/metadata`. Its schema is not published, so every member is optional.

    Pega's SDKs read `isQueryable`, `fields` and `fieldID`. No public client reads the parameters.
    """

    is_queryable: bool | None = None
    fields: tuple[_MetadataField, ...] = ()
    parameters: object = None

    def get_parameter_names(self) -> list[str]:
        """Return the names of the view's parameters; none if they have an unexpected form."""
        try:
            parameters = msgspec.convert(self.parameters, list[_MetadataParameter])
        except msgspec.ValidationError:
            return []
        return [parameter.name for parameter in parameters if parameter.name]


class QueryRejectedError(BixError):
    """The Pega system rejected a data view query."""


class ViewTimeoutError(TransientError):
    """A data view query exceeded the Pega system's own timeout."""


@dataclass
class DataView:
    """A queryable list data view whose rows are identified by `key_field`."""

    client: PegaClient
    name: str
    key_field: str
    parameters: Mapping[str, object]
    max_page_size: int = MAX_PAGE_SIZE  # Reduced for all later queries after a timeout.
    supports_extended_timeout: bool | None = None  # None until a query has succeeded.

    @cached_property
    def metadata(self) -> ViewMetadata:
        """The view's fields and parameters; empty if the system does not provide them."""
        with suppress(ValueError, TransientError):
            response = self.client.send_request("GET", f"{self._path}/metadata")
            if response.status == HTTPStatus.OK:
                return msgspec.json.decode(response.body, type=ViewMetadata)
        return ViewMetadata()

    @cached_property
    def supports_key_comparison(self) -> bool:
        """Whether GTE on the key selects rows in sort order. It is documented only for numbers."""
        keys = self.fetch_keys(And(), 2)
        if not keys:
            return False
        try:
            return (
                self.fetch_keys(build_comparison(self.key_field, "GTE", keys[-1]), 1) == keys[-1:]
            )
        except QueryRejectedError, TransientError:
            return False

    def fetch_first_page(self, page_size: int) -> ViewPage:
        """Fetch `page_size` rows with the view's default fields and order."""
        return self.fetch_page(None, page_size)

    def fetch_keys(self, view_filter: ViewFilter, count: int) -> list[str]:
        """Fetch the first `count` keys that match `view_filter`."""
        query = build_query([self.key_field], view_filter, sort_field=self.key_field)
        return [self.get_key(row) for row in self.fetch_page(query, count).data or ()]

    def fetch_page(self, query: JsonObject | None, page_size: int, number: int = 1) -> ViewPage:
        """Fetch page `number` of `query`. Raises QueryRejectedError if the view rejects it."""
        body = self.build_request_body(query, page_size, number)
        try:
            page = self._post(body)
        except QueryRejectedError:
            if self.supports_extended_timeout is not None:
                raise
            # The option applies only to a view whose source is a report definition.
            del body["useExtendedTimeout"]
            page = self._post(body)
        self.supports_extended_timeout = "useExtendedTimeout" in body
        return page

    def build_request_body(
        self, query: JsonObject | None, page_size: int, number: int = 1
    ) -> dict[str, object]:
        """Return the request body for page `number` of `query`."""
        body: dict[str, object] = {"paging": {"pageNumber": number, "pageSize": page_size}}
        if query:
            body["query"] = query
        if self.parameters:
            body["dataViewParameters"] = msgspec.to_builtins(self.parameters)
        if self.supports_extended_timeout is not False:
            body["useExtendedTimeout"] = True
        return body

    def get_key(self, row: ViewRow) -> str:
        """Return the key of `row` as text. Raises BixError if it has none."""
        key = msgspec.json.decode(row.get(self.key_field, b"null"))
        if key is None:
            raise self.create_paging_error("a row has no key")
        return str(key)

    def create_paging_error(self, reason: str) -> BixError:
        """Return the error for a view whose rows cannot be listed completely."""
        return BixError(
            f"The data view {self.name} cannot be paged by {self.key_field}: {reason}.",
            "It must be queryable, and every row needs a unique key.",
        )

    @property
    def _path(self) -> str:
        return f"{DATA_VIEWS_PATH}/{quote(self.name, safe='')}"

    def _post(self, body: JsonObject) -> ViewPage:
        response = self.client.send_request("POST", self._path, body, retry_timeouts=False)
        if response.status != HTTPStatus.OK:
            raise self._translate_error(response)
        try:
            return msgspec.json.decode(response.body, type=ViewPage)
        except ValueError:
            raise BixError(
                f"The response of {self.name} is not a list of cases.", "Use a list data view."
            ) from None

    def _translate_error(self, response: ApiResponse) -> BixError:
        detail = response.describe_error()
        if response.status == HTTPStatus.NOT_FOUND:
            return UsageError(
                f"{self.client.address} has no data view {self.name} ({detail}).",
                "Check its name, and that the address ends in /prweb.",
            )
        if response.status == HTTPStatus.FORBIDDEN:
            return BixError(
                f"Permission was denied for the data view {self.name} ({detail}).",
                "Ask a Pega administrator for access.",
            )
        if response.status in TIMEOUT_STATUSES:
            return ViewTimeoutError(
                f"The data view {self.name} timed out ({detail}).",
                f"Ask a Pega administrator to index {self.key_field} and the filter's fields.",
            )
        return QueryRejectedError(
            f"The data view {self.name} rejected the query ({detail}).", self._suggest_remedy()
        )

    def _suggest_remedy(self) -> str:
        if self.metadata.is_queryable is False:
            return "The view is not queryable. Ask a Pega administrator to allow querying it."
        names = self.metadata.get_parameter_names()
        if names and set(names) != set(self.parameters):
            return Message(
                t"Its parameters are {', '.join(names)}. Set them in"
                t" {name_setting('source.data_view_parameters')}."
            )
        return f"It must be queryable, and able to sort by {self.key_field}."
