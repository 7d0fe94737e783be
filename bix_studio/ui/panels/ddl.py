"""The DDL panel: scripts and schemas generated from the rule."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor, QGuiApplication, QSyntaxHighlighter
from PySide6.QtWidgets import QFileDialog, QWidget

from bix_studio.databases.dialects import DIALECTS
from bix_studio.errors import BixError, to_user_error
from bix_studio.formatting import format_count
from bix_studio.messages import join_messages
from bix_studio.plan.sql.dialects import Dialect
from bix_studio.plan.tables import build_plan
from bix_studio.rules.file_names import sanitize_file_name
from bix_studio.rules.model import Rule
from bix_studio.rules.remedies import reword_message
from bix_studio.ui.dialogs.base import show_error, show_question
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh, TaskHandle
from bix_studio.ui.theme import AMBER, BLUE, GREY
from bix_studio.ui.widgets.builders import (
    create_button,
    create_code_view,
    create_combo_box,
    create_hbox,
    create_vbox,
    set_text_keeping_scroll,
)
from bix_studio.ui.widgets.text_table import TextTableView
lazy from bix_studio.engine.design import schema_export
lazy from bix_studio.engine.design.target_migration import apply_lossless_changes
lazy from bix_studio.plan.sql.ddl import build_data_dictionary, format_alter_script
lazy from bix_studio.plan.sql.schema import build_sql_plan

MAX_HIGHLIGHTED_LINES = 1500  # Highlighting runs in Python, in the GUI thread.


class _ScriptType(NamedTuple):
    label: str
    file_suffix: str


class _Script(NamedTuple):
    text: str
    safe_statements: Sequence[str] = ()  # Those of an ALTER script for the live target.
    dictionary_rows: Sequence[Sequence[str]] = ()


_DICTIONARY_HEADERS = ("Table", "Column", "Property", "Role", "Type", "SQL type")
_SCRIPT_TYPES = {
    "create": _ScriptType("CREATE script", ".sql"),
    "alter": _ScriptType("ALTER the live target", ".sql"),
    "since": _ScriptType("ALTER since the last run", ".sql"),
    "dictionary": _ScriptType("Data dictionary", ".csv"),
    "xsd": _ScriptType("XML schema", ".xsd"),
}
# Quoted identifiers match first and in no group, so that their contents stay plain.
_TOKEN_PATTERN = re.compile(
    r'"[^"]*"|`[^`]*`|\[[^\]]*\]'
    r"|(?P<comment>--.*)|\b(?P<keyword>[A-Z][A-Z_\d]+)\b|\b(?P<number>\d+)\b"
)
_TOKEN_COLORS = {"comment": GREY, "keyword": BLUE, "number": AMBER}


class SqlHighlighter(QSyntaxHighlighter):
    """Colors comments, upper-case keywords and numbers."""

    def highlightBlock(self, text: str) -> None:
        for token in _TOKEN_PATTERN.finditer(text):
            if token.lastgroup:
                self.setFormat(token.start(), len(token[0]), QColor(_TOKEN_COLORS[token.lastgroup]))


class DdlPanel(QWidget):
    """Shows the selected script in the selected dialect, and regenerates it after each edit."""

    target_altered = Signal(str)  # A message for the user.

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._script_combo = create_combo_box(
            "Script", [(name, script_type.label) for name, script_type in _SCRIPT_TYPES.items()]
        )
        dialect_choices = [(name, dialect.label) for name, dialect in DIALECTS.items()]
        self._dialect_combo = create_combo_box(
            "Dialect", [(None, "Automatic dialect"), *dialect_choices]
        )
        self._dialect_combo.setToolTip(
            "Automatic uses the dialect of the target database, or PostgreSQL if there is none."
        )
        self.script_view = create_code_view("DDL")
        self._highlighter = SqlHighlighter(self)
        self._export_buttons = (
            create_button("Copy", self._copy_script, "content-copy"),
            create_button("Save…", self._save_script, "content-save-outline"),
        )
        self._apply_button = create_button(
            "Apply Safe Steps…", self._confirm_apply, "database-edit-outline"
        )
        self._apply_button.hide()
        self.dictionary_view = TextTableView("Data dictionary")
        self.dictionary_view.hide()
        self._script_text = ""
        self._safe_statements: Sequence[str] = ()
        toolbar = create_hbox(
            self._script_combo, self._dialect_combo, self._apply_button, None, *self._export_buttons
        )
        self.setLayout(
            create_vbox(toolbar, (self.script_view, 1), (self.dictionary_view, 1), spacing=4)
        )

        self._task = BackgroundTask(self, self._show_script, self._show_error)
        self._apply_task = BackgroundTask(self, self._on_applied, self._on_apply_failed)
        self.debounced_refresh = DebouncedRefresh(self, self._refresh, 0, refresh_on_show=True)
        app = QGuiApplication.instance()
        assert isinstance(app, QGuiApplication)
        app.applicationStateChanged.connect(self._on_application_state_changed)
        document.changed.connect(self.debounced_refresh.request_refresh)
        self._script_combo.currentIndexChanged.connect(self.debounced_refresh.request_refresh)
        self._dialect_combo.currentIndexChanged.connect(self.debounced_refresh.request_refresh)

    def select_script(self, script_name: str) -> None:
        """Show the script `script_name`, such as "alter", and generate it again."""
        self._script_combo.setCurrentIndex(self._script_combo.findData(script_name))
        self.debounced_refresh.request_refresh()

    def _refresh(self) -> None:
        revision = self._document.revision
        rule = revision.effective_rule
        script_name = self._script_combo.currentData()
        selected_dialect = DIALECTS.get(self._dialect_combo.currentData())

        def generate_script(handle: TaskHandle) -> _Script:
            if not revision.plan:
                raise BixError("A property path is invalid.", "See the Problems panel.")
            dialect = selected_dialect or schema_export.get_default_dialect(rule)
            resolved_rule = schema_export.resolve_all_properties(rule, handle.check_cancelled)
            return _generate_script(script_name, resolved_rule, dialect)

        self._task.start(generate_script)

    def _on_application_state_changed(self, state: Qt.ApplicationState) -> None:
        """Compare with the target again, since the user may have altered it in another program."""
        is_active = state == Qt.ApplicationState.ApplicationActive
        if is_active and self._script_combo.currentData() == "alter":
            self.debounced_refresh.request_refresh()

    def _show_script(self, script: _Script, *, can_export: bool = True) -> None:
        self._script_text = script.text
        self._safe_statements = script.safe_statements
        self._apply_button.setVisible(bool(script.safe_statements))
        self.script_view.setVisible(not script.dictionary_rows)
        self.dictionary_view.setVisible(bool(script.dictionary_rows))
        for button in self._export_buttons:
            button.setEnabled(can_export)
        if script.dictionary_rows:
            self.dictionary_view.set_rows(_DICTIONARY_HEADERS, script.dictionary_rows)
            return
        should_highlight = script.text.count("\n") < MAX_HIGHLIGHTED_LINES
        highlighted_document = self.script_view.document() if should_highlight else None
        if self._highlighter.document() is not highlighted_document:
            self._highlighter.setDocument(highlighted_document)
        set_text_keeping_scroll(self.script_view, script.text)

    def _confirm_apply(self) -> None:
        rule = self._document.effective_rule
        statements = self._safe_statements

        def apply_statements(handle: TaskHandle) -> list[str]:
            resolved_rule = schema_export.resolve_all_properties(rule, handle.check_cancelled)
            return apply_lossless_changes(resolved_rule, statements)

        target = rule.file_specification.connection or rule.file_specification.url
        show_question(
            self,
            f"Apply {format_count(len(statements), 'statement')} to {target}?"
            " Steps that could lose data are not applied.",
            {"Apply": partial(self._apply_task.start, apply_statements)},
        )

    def _on_applied(self, statements: list[str]) -> None:
        self.debounced_refresh.request_refresh()
        self.target_altered.emit(
            f"Applied {format_count(len(statements), 'statement')} to the target."
        )

    def _on_apply_failed(self, error: BixError) -> None:
        self.debounced_refresh.request_refresh()
        show_error(self, error)

    def _show_error(self, error: BixError) -> None:
        lines = reword_message(join_messages([error.message, error.hint], "\n")).text.splitlines()
        self._show_script(_Script("\n".join(f"-- {line}" for line in lines)), can_export=False)

    def _copy_script(self) -> None:
        QGuiApplication.clipboard().setText(self._script_text)

    def _save_script(self) -> None:
        rule = self._document.rule
        suffix = _SCRIPT_TYPES[self._script_combo.currentData()].file_suffix
        default_file = rule.file.with_name(sanitize_file_name(rule.name) + suffix)
        file_name, _ = QFileDialog.getSaveFileName(self, "Save Script", str(default_file))
        if not file_name:
            return
        try:
            Path(file_name).write_text(self._script_text, encoding="utf-8")
        except OSError as error:
            show_error(self, to_user_error(error))


def _generate_script(script_name: str, rule: Rule, dialect: Dialect) -> _Script:
    if script_name == "alter" and schema_export.has_target(rule):
        changes = schema_export.plan_target_changes(rule)
        statements = [change.statement for change in changes if change.is_lossless]
        return _Script(format_alter_script(changes), safe_statements=statements)
    text = schema_export.export_schema(script_name, rule, dialect)
    if script_name == "dictionary":
        rows = build_data_dictionary(build_sql_plan(rule, build_plan(rule), dialect))
        return _Script(text, dictionary_rows=rows[1:])
    return _Script(text)
