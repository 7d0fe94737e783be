"""The Preview panel: the first rows of each table, produced by the same code as a run."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QPoint, QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QSplitter, QStackedWidget, QWidget

from bix_studio.errors import BixError
from bix_studio.formatting import format_count, truncate_text
from bix_studio.messages import join_messages
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.remedies import Remedy, RemedyAction, reword_message
from bix_studio.ui.dialogs.base import get_remedy_actions, show_question
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.panels.preview.context_menu import PreviewMenu
from bix_studio.ui.panels.preview.detail_pane import DetailPane
from bix_studio.ui.panels.preview.rows_view import PreviewTableView
from bix_studio.ui.shaping.actions import ShapingActions
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh, TaskHandle
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_button,
    create_code_view,
    create_combo_box,
    create_hbox,
    create_label,
    create_search_edit,
    create_vbox,
    set_label_status,
    set_text_keeping_scroll,
    wrap_layout,
)
from bix_studio.ui.widgets.remedy_bar import RemedyBar
lazy from bix_studio.engine.design.case_lookup import resolve_case_keys
lazy from bix_studio.engine.design.column_profile import measure_preview_quality
lazy from bix_studio.engine.design.diagnostics import suggest_reject_remedies
lazy from bix_studio.engine.design.preview import Preview, preview_rule

if TYPE_CHECKING:
    from bix_studio.engine.design.column_profile import ColumnQuality

REFRESH_DELAY_MS = 100
MAX_CASES = 1000
MAX_VALUES = 200_000  # A rule with many columns gets fewer cases, to keep the GUI responsive.
MAX_ERROR_LENGTH = 800
MAX_FILE_TEXT_LENGTH = 100_000
MAX_FILE_LINE_LENGTH = 5000  # Qt lays out and paints a visible line as a whole.


class PreviewPanel(QWidget):
    """Shows one table as rows or as file text, beside the selected case or column."""

    preview_changed = Signal(object)  # The Preview, or None after an error.

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._shaping = ShapingActions(self, document)
        self.preview: Preview | None = None
        self._qualities: list[list[ColumnQuality]] = []

        self._table_combo = create_combo_box("Table")
        self._table_combo.setSizeAdjustPolicy(
            self._table_combo.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self._table_combo.setMinimumContentsLength(13)
        self._table_combo.setMinimumWidth(90)
        self._key_edit = create_search_edit("Case ID or key")
        self._key_edit.setFixedWidth(130)
        self._file_text_checkbox = QCheckBox("File text")
        self.rows_view = PreviewTableView("Preview")
        self.detail_pane = DetailPane(document)
        self._file_text_view = create_code_view("File text")
        self._message_label = create_label("", "muted", wrap=True)
        self._message_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._remedy_bar = RemedyBar()
        self._status_label = ElidedLabel()
        self._fix_button = create_button("Fix…", self._offer_reject_remedies, tone="link")
        self._fix_button.hide()

        self._rows_splitter = QSplitter(childrenCollapsible=False)
        self._rows_splitter.addWidget(self.rows_view)
        self._rows_splitter.addWidget(self.detail_pane)
        self._rows_splitter.setSizes([1400, 1000])
        self._message_page = wrap_layout(
            create_vbox(None, self._message_label, create_hbox(None, self._remedy_bar, None), None)
        )
        self._pages = QStackedWidget()
        for page in (self._message_page, self._rows_splitter, self._file_text_view):
            self._pages.addWidget(page)
        # The editor shows the toolbar beside the panel tabs.
        self.toolbar = wrap_layout(
            create_hbox(self._file_text_checkbox, self._key_edit, self._table_combo, spacing=6)
        )
        footer = create_hbox(self._status_label, self._fix_button, None, spacing=4)
        self.setLayout(create_vbox((self._pages, 1), footer, spacing=2))

        self._task = BackgroundTask(self, self._show_preview, self._show_error)
        self.debounced_refresh = DebouncedRefresh(self, self.refresh, REFRESH_DELAY_MS)
        self._connect_signals()

    def refresh(self) -> None:
        """Load the preview in the background, or show the rule's first validation issue."""
        if not self._document.is_validated:  # `validated` will request another refresh.
            return
        if issues := self._document.issues:
            self._task.cancel()
            issue = issues[0]
            self._show_error(BixError(issue.message, issue.suggestion))
            remedy = Remedy("Show Setting", RemedyAction.SHOW_SETTING, issue.field)
            self._remedy_bar.set_remedies([remedy])
            return
        self._status_label.set_status("Reading…", "muted")
        self._task.start(
            partial(_load_preview, self._document.effective_rule, self._key_edit.text().strip())
        )

    def _connect_signals(self) -> None:
        self._document.changed.connect(self._task.cancel)
        self._document.validated.connect(self.debounced_refresh.request_refresh)
        self._key_edit.textChanged.connect(self.debounced_refresh.request_refresh)
        self._table_combo.currentIndexChanged.connect(self._show_current_table)
        self._file_text_checkbox.toggled.connect(self._show_current_table)
        self.rows_view.selectionModel().selectionChanged.connect(self._on_selection_changed)
        self.detail_pane.close_requested.connect(self.rows_view.clearSelection)
        for view in (self.rows_view, self.detail_pane.child_rows_view):
            view.menu_requested.connect(partial(self._show_menu, view))

    def _show_message(self, text: str, tone: str = "muted") -> None:
        message = reword_message(text)
        set_label_status(self._message_label, truncate_text(message.text, MAX_ERROR_LENGTH), tone)
        self._remedy_bar.set_remedies(message.remedies)
        self._pages.setCurrentWidget(self._message_page)

    def _show_error(self, error: BixError) -> None:
        self.preview = None
        self._show_message(join_messages([error.message, error.hint], "\n"), "bad")
        if not self._remedy_bar.has_remedies:
            self._remedy_bar.set_remedies(
                [Remedy("Edit Source…", RemedyAction.SHOW_SETTING, "source")]
            )
        self._status_label.set_status("")
        self._fix_button.hide()
        self.detail_pane.hide()
        self.preview_changed.emit(None)

    def _show_preview(self, result: tuple[Preview, list[list[ColumnQuality]]]) -> None:
        preview, self._qualities = result
        self.preview = preview
        previous_name = self._table_combo.currentText()
        with QSignalBlocker(self._table_combo):
            self._table_combo.clear()
            self._table_combo.addItems([table.table.name for table in preview.tables])
            self._table_combo.setCurrentIndex(max(self._table_combo.findText(previous_name), 0))
        self._file_text_checkbox.setEnabled(get_output_format(self._document.rule).is_text)
        self._status_label.set_status(
            _format_status(preview), "bad" if preview.rejects else "muted"
        )
        self._fix_button.setVisible(bool(preview.rejects))
        self._show_current_table()
        self.preview_changed.emit(preview)

    def _show_current_table(self) -> None:
        preview = self.preview
        if preview is None:
            return
        main_table = preview.tables[0]
        table_index = self._table_combo.currentIndex()
        table = preview.tables[table_index]
        self.rows_view.set_rows(
            table, table.rows, ("key", "subscript", "value"), self._qualities[table_index]
        )
        self._on_selection_changed()
        if not main_table.rows:
            self._show_message(_describe_empty_preview(preview))
        elif self._file_text_checkbox.isChecked() and self._file_text_checkbox.isEnabled():
            # A format that writes all tables to one file has text only for the main table.
            text = truncate_text(table.text or main_table.text, MAX_FILE_TEXT_LENGTH)
            lines = (truncate_text(line, MAX_FILE_LINE_LENGTH) for line in text.split("\n"))
            set_text_keeping_scroll(self._file_text_view, "\n".join(lines))
            self._pages.setCurrentWidget(self._file_text_view)
        else:
            self._pages.setCurrentWidget(self._rows_splitter)

    def _on_selection_changed(self) -> None:
        view = self.rows_view
        if not (self.preview and view.selectionModel().hasSelection()):
            self.detail_pane.hide()
            return
        table = self.preview.tables[self._table_combo.currentIndex()]
        if (section := view.get_selected_section()) is not None:
            column = view.table_model.get_column(section)
            self.detail_pane.show_profile(self.preview, table.table.name, column.name)
            # Deferred until the pane has narrowed the view, which may cover the column.
            QTimer.singleShot(0, self, partial(view.scroll_to_section, section))
        else:
            row = view.get_selected_ranges()[0].top()
            case_index = table.case_indexes[view.table_model.get_unsorted_index(row)]
            self.detail_pane.show_case(self.preview, case_index)

    def _show_menu(self, view: PreviewTableView, position: QPoint, row: int, section: int) -> None:
        """Show the menu of a cell or, if `row` is -1, of a column header."""
        menu = PreviewMenu(self, self._document, view.table_model.get_column(section))
        menu.addAction("Copy", view.copy_selection)
        if row >= 0:
            menu.add_filter_actions(view.table_model.get_value(row, section))
        menu.addSeparator()
        menu.addAction("Sort Ascending", partial(view.sort_rows, section, descending=False))
        menu.addAction("Sort Descending", partial(view.sort_rows, section, descending=True))
        if view is self.rows_view:
            menu.addAction("Show Profile", partial(view.selectColumn, section))
        menu.addSeparator()
        menu.add_column_actions()
        menu.addSeparator()
        self._shaping.add_column_actions(menu, view.table_model.get_column(section))
        menu.popup(position)

    def _offer_reject_remedies(self) -> None:
        assert self.preview
        reject = self.preview.rejects[0]
        remedies = suggest_reject_remedies(self._document.rule, reject.property, reject.reason)
        text = f"{reject.key} would be rejected: {reject.format_cause()}."
        show_question(self, text, get_remedy_actions(self, remedies), reject_text="Close")


def _load_preview(
    rule: Rule, case_name: str, handle: TaskHandle
) -> tuple[Preview, list[list[ColumnQuality]]]:
    key = resolve_case_keys(rule, case_name, handle.check_cancelled)[0] if case_name else None
    max_cases = min(MAX_CASES, max(MAX_VALUES // (len(rule.definition.properties) or 1), 20))
    preview = preview_rule(
        rule, max_cases=max_cases, key=key, check_cancelled=handle.check_cancelled
    )
    return preview, measure_preview_quality(preview)


def _format_status(preview: Preview) -> str:
    status = format_count(preview.case_count + len(preview.rejects), "matching case")
    if not preview.is_complete:
        status = f"The first {status}"
    if not preview.rejects:
        return f"{status} · select a cell to see its case, or a column to see its profile"
    reject = preview.rejects[0]
    return (
        f"{status} · {len(preview.rejects):,} would be rejected,"
        f" such as {reject.key} for {reject.property}: {reject.reason}"
    )


def _describe_empty_preview(preview: Preview) -> str:
    if preview.rejects:
        return "Every matching case in the preview would be rejected."
    if preview.is_complete:
        return "No case matches."
    return f"None of the first {preview.scanned_count:,} cases matches."
