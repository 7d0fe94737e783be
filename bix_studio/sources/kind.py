"""The interface of a source kind: what can be done with `[source]` settings before reading."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from bix_studio.databases.connections import Endpoint, SavedConnection
from bix_studio.errors import RuleError
from bix_studio.plan.validation import validate_source
from bix_studio.rules.model import Rule, SourceSettings
lazy from bix_studio.sources.base import Source
lazy from bix_studio.sources.discovery.discover import DiscoveryResult


@dataclass(frozen=True)
class SourceContext:
    """A rule with the saved connection and the credentials of its source."""

    rule: Rule
    connection: SavedConnection | None
    resolve_endpoint: Callable[[], Endpoint]  # Deferred, because it may unlock the keyring.
    list_output_directories: Callable[[], Iterable[Path]] = tuple  # Those of earlier runs.


class SourceKind(ABC):
    """One kind of source. Implementations import their libraries lazily, to keep startup fast."""

    #: The settings that apply to this kind besides its address, login, key and time zone.
    setting_names: ClassVar[tuple[str, ...]]
    #: Whether the source is reached through an endpoint, which may need a password.
    uses_endpoint: ClassVar[bool] = True
    #: Whether a delta reads a window from the watermark, rather than the files that changed.
    supports_watermark_window: ClassVar[bool] = True
    #: Whether the key is a property of the documents, so that only a scan can find or verify it.
    has_key_in_documents: ClassVar[bool] = False
    #: Whether `Source.count_cases_by_class` covers every case, even after a sampled scan.
    counts_all_classes: ClassVar[bool] = False

    @abstractmethod
    def matches(self, settings: SourceSettings, connection: SavedConnection | None) -> bool:
        """Return whether `settings`, whose saved connection is `connection`, are of this kind."""

    @abstractmethod
    def create_source(self, context: SourceContext) -> Source:
        """Create the source. The caller closes it."""

    @abstractmethod
    def infer_settings(self, context: SourceContext, *, key_is_given: bool) -> SourceSettings:
        """Return the rule's source settings with the missing ones inferred from the source."""

    def refine_rule(
        self, rule: Rule, discovery: DiscoveryResult, check_cancelled: Callable[[], None]
    ) -> tuple[Rule, list[str]]:
        """Return a generated `rule` with what only this kind can infer, and warnings about it."""
        return rule, []

    def list_tables(self, context: SourceContext) -> list[str] | None:
        """Return the table names to choose from, or None if this kind needs no such name."""
        return None

    def get_local_path(self, settings: SourceSettings) -> str | None:
        """Return the path of the source on this host as `settings` give it, if it has one."""
        return None

    def replace_local_path(self, settings: SourceSettings, path: str) -> SourceSettings:
        """Return `settings` with the path that `get_local_path` returns replaced by `path`."""
        raise NotImplementedError

    def check_connection(self, connection: SavedConnection, endpoint: Endpoint) -> str:
        """Log in and describe the result. Required of a kind that matches saved connections."""
        raise NotImplementedError


def require_valid_settings(settings: SourceSettings, *, ignored_field: str = "") -> None:
    """Raise RuleError if `settings` have a validation issue outside `ignored_field`."""
    issues = [issue for issue in validate_source(settings) if issue.field != ignored_field]
    if issues:
        raise RuleError(issues)
