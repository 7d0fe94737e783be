"""The source kind of a SQL database."""

from contextlib import closing
from dataclasses import replace
from typing import override

from bix_studio.databases.connections import Endpoint, SavedConnection, build_file_url
from bix_studio.formatting import format_count
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.kind import SourceContext, SourceKind, require_valid_settings
lazy from bix_studio.databases.database import Database
lazy from bix_studio.sources.sql.inference import infer_settings, infer_table, list_tables
lazy from bix_studio.sources.sql.source import SqlSource

SQLITE_URL_PREFIX = build_file_url("")


class SqlSourceKind(SourceKind):
    """Settings that have `url` or a saved database connection. This is the default kind."""

    setting_names = (
        "table",
        "query",
        "schema",
        "document",
        "query_timeout",
        "read_from_stream",
        "optional_columns",
        "lists",
    )
    counts_all_classes = True

    @override
    def matches(self, settings: SourceSettings, connection: SavedConnection | None) -> bool:
        return True

    @override
    def create_source(self, context: SourceContext) -> SqlSource:
        return SqlSource(context.rule.source, context.resolve_endpoint())

    @override
    def infer_settings(self, context: SourceContext, *, key_is_given: bool) -> SourceSettings:
        settings = context.rule.source
        require_valid_settings(settings, ignored_field="source.table")
        endpoint = context.resolve_endpoint()
        with closing(Database(endpoint, timeout=settings.query_timeout)) as database:
            if not settings.table and not settings.query:
                settings = replace(settings, table=infer_table(database))
            return infer_settings(database, settings, key_is_given=key_is_given)

    @override
    def list_tables(self, context: SourceContext) -> list[str]:
        with closing(Database(context.resolve_endpoint())) as database:
            return list_tables(database)

    @override
    def get_local_path(self, settings: SourceSettings) -> str | None:
        if settings.url and settings.url.startswith(SQLITE_URL_PREFIX):
            return settings.url.removeprefix(SQLITE_URL_PREFIX)
        return None

    @override
    def replace_local_path(self, settings: SourceSettings, path: str) -> SourceSettings:
        return replace(settings, url=SQLITE_URL_PREFIX + path)

    @override
    def check_connection(self, connection: SavedConnection, endpoint: Endpoint) -> str:
        with closing(Database(endpoint)) as database:
            table_count = len(list_tables(database))
        tables = format_count(table_count, "table or view is", "tables and views are")
        return f"Connected to {endpoint.backend.label}: {tables} visible."
