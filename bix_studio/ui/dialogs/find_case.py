"""The Find a Case dialog."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from bix_studio.errors import BixError
from bix_studio.messages import join_messages
from bix_studio.rules.model import Rule
from bix_studio.rules.remedies import reword_message
from bix_studio.rules.run_options import RunOptions
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.tasks import BackgroundTask, TaskHandle
from bix_studio.ui.widgets.builders import create_button, create_form, create_vbox
lazy from bix_studio.engine.design.case_lookup import resolve_case_keys
lazy from bix_studio.engine.history.explain import explain_case


class FindCaseDialog(Dialog):
    """Explains why a case, given by business ID or key, was delivered or left out."""

    extract_requested = Signal(object)  # RunOptions that select only the entered key.

    def __init__(self, parent: QWidget, rule: Rule) -> None:
        super().__init__(parent, "Find a Case", min_width=620)
        self._rule = rule
        self._key_edit = QLineEdit(placeholderText="For example, S-1042")
        self._result_view = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self._result_view.setAccessibleName("Result")
        self._result_view.setPlaceholderText(
            "Shows which run delivered or rejected the case, or which condition excludes it."
        )
        self._task = BackgroundTask(self, self._result_view.setPlainText, self._show_error)
        self._key_task = BackgroundTask(self, self._request_extract, self._show_error)
        self.build_layout(
            create_vbox(create_form(("Case ID or key", self._key_edit)), (self._result_view, 1)),
            create_button("Find", self.find_case, tone="primary"),
            create_button("Extract Only This Case", self._resolve_key),
            close_text="Close",
        )

    def find_case(self) -> None:
        """Look up the entered key in the background, then show the explanation."""
        rule = self._rule
        key = self._key_edit.text().strip()

        def load_explanation(handle: TaskHandle) -> str:
            lines = explain_case(rule, key, check_cancelled=handle.check_cancelled)
            return reword_message(join_messages(lines, "\n\n")).text

        self._result_view.setPlainText("Searching…")
        self._task.start(load_explanation)

    def _show_error(self, error: BixError) -> None:
        self._result_view.setPlainText(reword_message(str(error)).text)

    def _resolve_key(self) -> None:
        rule = self._rule
        if text := self._key_edit.text().strip():
            self._key_task.start(
                lambda handle: resolve_case_keys(rule, text, handle.check_cancelled)
            )

    def _request_extract(self, keys: list[str]) -> None:
        if len(keys) > 1:
            message = f"Several cases have this ID: {', '.join(keys)}."
            self._show_error(BixError(message, "Enter one of these keys."))
            return
        self.accept()
        self.extract_requested.emit(RunOptions(key_from=keys[0], key_to=keys[0]))
