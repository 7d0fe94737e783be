"""The editors of a database source's query."""

from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtGui import QFocusEvent, QFontDatabase, QHideEvent
from PySide6.QtWidgets import QPlainTextEdit

from bix_studio.ui.model.document import RuleDocument

_HEIGHT = 72


class QueryBox(QPlainTextEdit):
    """A box for a query. It commits on losing the focus, so that no partial query is run."""

    committed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setPlaceholderText("A SELECT statement, in place of the table")
        self.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.setTabChangesFocus(True)
        self.setFixedHeight(_HEIGHT)

    @property
    def query(self) -> str | None:
        """The entered query, or None if it is blank."""
        return self.toPlainText().strip() or None

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self._commit_if_modified()

    def _commit_if_modified(self) -> None:
        if self.document().isModified():
            self.document().setModified(False)
            self.committed.emit()


class QueryEditor(QueryBox):
    """Edits `source.query` of a document."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self.setObjectName("source.query")
        self.committed.connect(self._set_query)
        document.changed.connect(self._show_query)
        self._show_query()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._commit_if_modified()

    def _show_query(self) -> None:
        query = self._document.rule.source.query or ""
        if not self.document().isModified() and query != self.toPlainText():
            self.setPlainText(query)

    def _set_query(self) -> None:
        source = self._document.rule.source
        table = None if self.query else source.table
        self._document.set_field("source", replace(source, query=self.query, table=table))
