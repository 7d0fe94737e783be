"""The Export State and Import State commands."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.loader import RULE_FILE_SUFFIX
from bix_studio.ui.dialogs.base import show_error, show_message, show_question
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
lazy from bix_studio.engine.history.state_transfer import (
    NewerStateError,
    export_state,
    import_state,
)

_FILE_FILTER = "State archives (*.bixstate);;All files (*)"


class StateTransfer(QObject):
    """Exports and imports the state of a document's rule, under its selected profile."""

    finished = Signal()

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        super().__init__(parent)
        self._widget = parent
        self._document = document
        self._imported_file = Path()
        self._task = BackgroundTask(self, self._on_succeeded, self._on_failed)

    def start_export(self) -> None:
        """Ask for a file, and write the state to it."""
        rule = self._document.effective_rule
        profile_name = self._document.profile_name
        parts = (rule.file.name.removesuffix(RULE_FILE_SUFFIX), profile_name, "bixstate")
        default_file = rule.file.with_name(".".join(filter(None, parts)))
        file_name, _ = QFileDialog.getSaveFileName(
            self._widget, "Export State", str(default_file), _FILE_FILTER
        )
        if file_name:
            self._task.start(lambda _handle: export_state(rule, profile_name, Path(file_name)))

    def start_import(self) -> None:
        """Ask for a file, and continue the feed whose state it contains."""
        directory = str(self._document.rule.file.parent)
        file_name, _ = QFileDialog.getOpenFileName(
            self._widget, "Import State", directory, _FILE_FILTER
        )
        if file_name:
            self._imported_file = Path(file_name)
            self._import_file(replace=False)

    def _import_file(self, *, replace: bool) -> None:
        document = self._document
        arguments = (document.effective_rule, document.profile_name, self._imported_file)
        self._task.start(lambda _handle: import_state(*arguments, replace=replace))

    def _on_succeeded(self, message: str) -> None:
        self.finished.emit()
        show_message(self._widget, message)

    def _on_failed(self, error: BixError) -> None:
        if isinstance(error, NewerStateError):
            actions = {"Discard It and Import": partial(self._import_file, replace=True)}
            show_question(self._widget, error.message, actions)
        else:
            show_error(self._widget, error)
