"""The source kind of a file, a directory or a glob pattern."""

from collections.abc import Callable
from dataclasses import replace
from typing import override

from bix_studio.databases.connections import SavedConnection
from bix_studio.rules.model import Rule, SourceSettings
from bix_studio.sources.kind import SourceContext, SourceKind, require_valid_settings
lazy from bix_studio.sources.discovery.discover import DiscoveryResult
lazy from bix_studio.sources.files.inference import infer_file_settings
lazy from bix_studio.sources.files.refinement import refine_file_rule
lazy from bix_studio.sources.files.source import FileSource


class FileSourceKind(SourceKind):
    """Settings that have `path`."""

    setting_names = (
        "records",
        "encoding",
        "sheet",
        "header_row",
        "delimiter",
        "decimal_separator",
        "optional_columns",
    )
    uses_endpoint = False
    supports_watermark_window = False
    has_key_in_documents = True

    @override
    def matches(self, settings: SourceSettings, connection: SavedConnection | None) -> bool:
        return bool(settings.path)

    @override
    def create_source(self, context: SourceContext) -> FileSource:
        return FileSource(context.rule, context.list_output_directories)

    @override
    def infer_settings(self, context: SourceContext, *, key_is_given: bool) -> SourceSettings:
        require_valid_settings(context.rule.source)
        return infer_file_settings(context.rule)

    @override
    def refine_rule(
        self, rule: Rule, discovery: DiscoveryResult, check_cancelled: Callable[[], None]
    ) -> tuple[Rule, list[str]]:
        return refine_file_rule(rule, discovery, check_cancelled)

    @override
    def get_local_path(self, settings: SourceSettings) -> str | None:
        return settings.path

    @override
    def replace_local_path(self, settings: SourceSettings, path: str) -> SourceSettings:
        return replace(settings, path=path)
