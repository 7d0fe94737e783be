"""The source kind of a Pega system's DX API."""

from contextlib import closing
from dataclasses import replace
from typing import override

from bix_studio.databases.connections import Endpoint, SavedConnection
from bix_studio.errors import UsageError
from bix_studio.messages import Message, name_source_option
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.kind import SourceContext, SourceKind
lazy from bix_studio.sources.api.client import PegaClient
lazy from bix_studio.sources.api.source import ApiSource


class ApiSourceKind(SourceKind):
    """Settings that have `api`, or a saved connection to a Pega system."""

    setting_names = (
        "data_view",
        "data_view_parameters",
        "concurrency",
        "requests_per_second",
        "query_timeout",
    )

    @override
    def matches(self, settings: SourceSettings, connection: SavedConnection | None) -> bool:
        return bool(settings.api) or (connection is not None and connection.is_api)

    @override
    def create_source(self, context: SourceContext) -> ApiSource:
        settings = context.rule.source
        oauth = context.connection.oauth if context.connection else settings.oauth
        return ApiSource(settings, context.resolve_endpoint(), oauth)

    @override
    def infer_settings(self, context: SourceContext, *, key_is_given: bool) -> SourceSettings:
        settings = context.rule.source
        # The New Rule wizard has one field for a table or a data view.
        data_view = settings.data_view or settings.table
        if not data_view:
            raise UsageError(
                "Name the data view that lists the cases.",
                Message(t"Use {name_source_option('--data-view')}, such as D_ClaimList."),
            )
        return replace(settings, table=None, data_view=data_view)

    @override
    def list_tables(self, context: SourceContext) -> list[str]:
        return []  # The API cannot list data views, so the user types a name.

    @override
    def check_connection(self, connection: SavedConnection, endpoint: Endpoint) -> str:
        client = PegaClient(endpoint, connection.oauth, requests_per_second=5, timeout_seconds=30)
        with closing(client):
            client.log_in()
        return f"Logged in to {client.address}."
