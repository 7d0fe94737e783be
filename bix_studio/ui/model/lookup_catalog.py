"""The lookup pages that a document's property tree offers."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from bix_studio.rules.model import Rule, SourceSettings
from bix_studio.rules.shaping_edits import add_required_lookups
from bix_studio.ui.tasks import BackgroundTask
lazy from bix_studio.engine.design.lookup_pages import discover_lookup_pages

if TYPE_CHECKING:
    from bix_studio.engine.design.lookup_pages import LookupPage


class LookupCatalog(QObject):
    """Loads the pages of a rule's lookups and foreign keys in the background."""

    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.pages: list[LookupPage] = []
        self._source: SourceSettings | None = None
        # The scan of the source reports the same errors.
        self._task = BackgroundTask(self, self._set_pages, lambda _error: self._set_pages([]))

    def refresh(self, rule: Rule) -> None:
        """Load the pages again if the rule's source or its lookups have changed."""
        if rule.source != self._source:
            self._source = rule.source
            self._task.start(lambda _handle: discover_lookup_pages(rule))

    def complete_rule(self, rule: Rule) -> Rule:
        """Return `rule` with the lookup of each foreign key that one of its paths goes through."""
        lookups = [page.lookup for page in self.pages]
        return add_required_lookups(rule, lookups) if lookups else rule

    def _set_pages(self, pages: list[LookupPage]) -> None:
        if pages != self.pages:
            self.pages = pages
            self.changed.emit()
