"""The editor of one rule: header, tabs, panels and run monitor."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QWidget,
)

from bix_studio.errors import BixError
from bix_studio.messages import Message, join_messages
from bix_studio.rules.remedies import Remedy, reword_message
from bix_studio.rules.run_options import RunOptions
from bix_studio.state.runs import RunRecord
from bix_studio.ui.dialogs.base import show_error, show_message, show_question
from bix_studio.ui.dialogs.find_case import FindCaseDialog
from bix_studio.ui.dialogs.run import RunDialog
from bix_studio.ui.dialogs.source import SourceDialog
from bix_studio.ui.dialogs.trial_run import TrialRunDialog
from bix_studio.ui.editor.header import EditorHeader
from bix_studio.ui.editor.navigation import apply_remedy, reveal_setting, show_run_outcome
from bix_studio.ui.editor.page_tabs import PageTabs
from bix_studio.ui.editor.run_controller import RunController
from bix_studio.ui.editor.workspace import Workspace
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.model.revision import RuleRevision
from bix_studio.ui.operations.alerts_dialog import AlertsDialog
from bix_studio.ui.operations.profiles import ProfilesDialog, ProfileSelector
from bix_studio.ui.operations.state_transfer import StateTransfer
from bix_studio.ui.panels.ddl import DdlPanel, SqlHighlighter
from bix_studio.ui.panels.preview.panel import PreviewPanel
from bix_studio.ui.panels.problems import ProblemsPanel
from bix_studio.ui.panels.run_monitor import RunMonitor
from bix_studio.ui.tabs.definition.tab import DefinitionTab
from bix_studio.ui.tabs.file_specification import FileSpecificationTab
from bix_studio.ui.tabs.filter_criteria.tab import FilterCriteriaTab
from bix_studio.ui.tabs.history import HistoryTab
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh
from bix_studio.ui.widgets.banner import Banner
from bix_studio.ui.widgets.builders import (
    commit_focused_control,
    create_code_view,
    create_vbox,
    set_text_keeping_scroll,
)
from bix_studio.ui.widgets.tab_order import iter_tab_stops
lazy from bix_studio.engine.design.connectivity import ConnectivityResult, check_connectivity
lazy from bix_studio.engine.design.preview import Preview
lazy from bix_studio.engine.run.supervisor import RunAction

_TEST_BUTTON_TEXT = "Test Connectivity"
_BLOCKED_MESSAGE = "The rule cannot run until its problems are fixed. Select one to go to it."
_QUERY_COMMENT = "-- The query is a prefilter. The complete filter is applied to each case read.\n"


class RuleEditor(QWidget):
    """Composes the widgets that edit, preview and run one `RuleDocument`."""

    status_changed = Signal()  # The name, the modified flag or the run state has changed.
    history_changed = Signal()  # A run was started, finished or purged, or the profile changed.
    last_run_polled = Signal(object)  # The latest RunRecord in the history, or None.
    purged = Signal()
    connection_requested = Signal()  # A remedy asks for the New Connection dialog.

    def __init__(self, parent: QWidget, revision: RuleRevision) -> None:
        super().__init__(parent)
        self.document = RuleDocument(self, revision)
        self.definition_tab = DefinitionTab(self.document)
        self.tabs = PageTabs(
            {
                "Definition": lambda: self.definition_tab,
                "Filter Criteria": lambda: self.filter_tab,
                "File Specification": lambda: self.file_specification_tab,
                "Execution History": lambda: self.history_tab,
            }
        )

        self.preview_panel = PreviewPanel(self.document)
        self.problems_panel = ProblemsPanel(self.document)
        self.sql_view = create_code_view("SQL", "File sources are read without a query.")
        self.log_view = create_code_view("Log", "Runs started in this window are logged here.")
        for view in (self.sql_view, self.log_view):
            view.setLineWrapMode(view.LineWrapMode.WidgetWidth)
        SqlHighlighter(self.sql_view.document())
        self.panels = PageTabs(
            {
                "Preview": lambda: self.preview_panel,
                "DDL": lambda: self.ddl_panel,
                "SQL": lambda: self.sql_view,
                "Problems": lambda: self.problems_panel,
                "Log": lambda: self.log_view,
            }
        )

        self.banner = Banner()
        self.run_monitor = RunMonitor()
        self.run_controller = RunController(self.run_monitor, self.log_view)
        self.header = EditorHeader(ProfileSelector(self.document))
        self.state_transfer = StateTransfer(self, self.document)
        self.workspace = Workspace(
            self.tabs, self.panels, self.preview_panel.toolbar, self.run_monitor.details
        )
        self.setLayout(
            create_vbox(self.header, self.banner, (self.workspace, 1), self.run_monitor, spacing=4)
        )

        self._connectivity_task = BackgroundTask(
            self, self._on_connectivity_tested, self._on_connectivity_test_failed
        )
        self._connect_signals()
        self._on_rule_changed()

    @cached_property
    def filter_tab(self) -> FilterCriteriaTab:
        """The Filter Criteria tab, created on first use."""
        tab = FilterCriteriaTab(self.document)
        tab.run_requested.connect(self.start_run)
        self.history_changed.connect(tab.debounced_refresh.request_refresh)
        self.tabs.set_page("Filter Criteria", tab)
        return tab

    @cached_property
    def file_specification_tab(self) -> FileSpecificationTab:
        """The File Specification tab, created on first use."""
        tab = FileSpecificationTab(self.document)
        self.tabs.set_page("File Specification", tab)
        return tab

    @cached_property
    def history_tab(self) -> HistoryTab:
        """The Execution History tab, created on first use."""
        tab = HistoryTab(self.document)
        tab.action_requested.connect(partial(self.start_run, RunOptions()))
        tab.find_requested.connect(self.show_find_case_dialog)
        tab.purged.connect(self._on_run_state_changed)
        tab.purged.connect(self.purged)
        self.history_changed.connect(tab.debounced_refresh.request_refresh)
        self.last_run_polled.connect(tab.refresh_if_stale)
        self.tabs.set_page("Execution History", tab)
        return tab

    @cached_property
    def ddl_panel(self) -> DdlPanel:
        """The DDL panel, created on first use."""
        panel = DdlPanel(self.document)
        panel.target_altered.connect(self.banner.show_message)
        self.history_changed.connect(panel.debounced_refresh.request_refresh)
        self.panels.set_page("DDL", panel)
        return panel

    @property
    def display_name(self) -> str:
        """The rule's name, followed by a bullet if it has unsaved edits."""
        name = self.document.rule.name
        return f"{name} •" if self.document.is_modified else name

    def attach_pages(self) -> None:
        """Put the initial pages in their tabs. This styles each control, so it is slow."""
        self.tabs.set_page("Definition", self.definition_tab)
        self.panels.set_page("Preview", self.preview_panel)
        self.panels.set_page("SQL", self.sql_view)
        self.panels.set_page("Problems", self.problems_panel)
        self.panels.set_page("Log", self.log_view)

    def showEvent(self, event: QShowEvent) -> None:
        # Not earlier: background work would compete for the GIL with building the editor.
        if not self.document.is_validated:
            self.document.schedule_validation()

    def save_rule(self, on_saved: Callable[[], object] = lambda: None) -> None:
        """Save the rule in the background, then call `on_saved`, or else show the error."""
        commit_focused_control()
        self.document.start_save(on_saved)

    def start_run(self, options: RunOptions = RunOptions(), action: RunAction = "run") -> None:
        """Run the rule as currently edited, unless it is invalid or already running."""
        if self._check_can_run():
            self.banner.hide()
            options = replace(options, profile=self.document.profile_name)
            self.run_controller.start(self.document.effective_rule, options, action)

    def start_connectivity_test(self) -> None:
        """Test the source and the output in the background, then show the results."""
        commit_focused_control()
        rule = self.document.effective_rule
        self.header.test_button.setText("Testing…")
        self._connectivity_task.start(lambda handle: check_connectivity(rule))

    def show_run_dialog(self, focused_option: str = "") -> None:
        """Open the Run with Options dialog, unless the rule is invalid or already running."""
        if self._check_can_run():
            dialog = RunDialog(
                self,
                self.document.effective_rule,
                self.document.profile_name,
                is_modified=self.document.is_modified,
            )
            dialog.run_requested.connect(self.start_run)
            dialog.open()
            dialog.options_form.focus_option(focused_option)

    def start_trial_run(self) -> None:
        """Open the Trial Run dialog, unless the rule is invalid or already running."""
        if self._check_can_run():
            dialog = TrialRunDialog(self, self.document)
            dialog.remedy_requested.connect(self.apply_remedy)
            dialog.run_requested.connect(self.start_run)
            dialog.open()

    def show_source_dialog(self) -> SourceDialog:
        """Open and return the Name and Source dialog."""
        dialog = SourceDialog(self, self.document)
        dialog.open()
        return dialog

    def show_find_case_dialog(self) -> FindCaseDialog:
        """Open and return the Find a Case dialog."""
        dialog = FindCaseDialog(self, self.document.effective_rule)
        dialog.extract_requested.connect(self.start_run)
        dialog.open()
        return dialog

    def show_profiles_dialog(self) -> None:
        """Open the Profiles dialog."""
        ProfilesDialog(self, self.document).open()

    def show_alerts_dialog(self) -> None:
        """Open the Alerts dialog."""
        AlertsDialog(self, self.document).open()

    def show_page(self, page: QWidget) -> None:
        """Select the tab or panel that contains `page`."""
        tab_widget = self.tabs if self.tabs.has_page(page) else self.panels
        self.workspace.reveal_half(tab_widget)
        tab_widget.show_page(page)

    def focus_page(self, page: QWidget) -> None:
        """Show `page`, and move the keyboard focus to its first list or other control."""
        self.show_page(page)
        stops = list(iter_tab_stops(page))
        views = [stop for stop in stops if isinstance(stop, QAbstractItemView)]
        if stops:
            (views or stops)[0].setFocus()

    def apply_remedy(self, remedy: Remedy) -> None:
        """Perform the action of a remedy that a message, problem or reject offered."""
        apply_remedy(self, remedy)

    def focus_property_search(self) -> None:
        """Move the keyboard focus to the search box of the Definition tab."""
        self.show_page(self.definition_tab)
        self.definition_tab.search_edit.setFocus()

    def stop_tasks(self) -> None:
        """Close the document and cancel every background task of this editor."""
        self.document.close()
        for task in self.findChildren(BackgroundTask):
            task.cancel()

    def _connect_signals(self) -> None:
        self.run_controller.new_id_requested.connect(self._assign_new_id)
        document = self.document
        document.changed.connect(self._on_rule_changed)
        document.validated.connect(self._hide_resolved_banner)
        document.undo_stack.cleanChanged.connect(self.status_changed)
        document.edit_rejected.connect(partial(show_error, self))
        document.changed_on_disk.connect(self._on_changed_on_disk)
        document.profile_changed.connect(self._on_profile_changed)
        self.state_transfer.finished.connect(self._on_run_state_changed)
        document.saved.connect(self.banner.hide)
        # The query comes from the preview, which must therefore also refresh behind the SQL panel.
        sql_refresh = DebouncedRefresh(self.sql_view, self.preview_panel.refresh, delay_ms=0)
        document.validated.connect(sql_refresh.request_refresh)
        self.preview_panel.preview_changed.connect(self._show_query)
        self.panels.currentChanged.connect(self._on_current_panel_changed)
        self.problems_panel.count_changed.connect(partial(self.panels.set_item_count, "Problems"))
        self.last_run_polled.connect(self.run_controller.show_last_run)
        self.header.source_requested.connect(self.show_source_dialog)
        self.header.save_requested.connect(self.save_rule)
        self.header.run_requested.connect(self.start_run)
        self.header.run_options_requested.connect(self.show_run_dialog)
        self.header.trial_requested.connect(self.start_trial_run)
        self.header.connectivity_test_requested.connect(self.start_connectivity_test)
        self.run_monitor.details_toggled.connect(self.workspace.set_run_details_visible)
        self.run_monitor.details_clicked.connect(partial(self.workspace.reveal_half, self.panels))
        self.run_monitor.resume_requested.connect(partial(self.start_run, RunOptions(), "resume"))
        self.problems_panel.setting_requested.connect(partial(reveal_setting, self))
        self.run_controller.start_failed.connect(self._show_start_error)
        self.run_controller.started.connect(self._on_run_state_changed)
        self.run_controller.finished.connect(self._on_run_finished)

    def _check_can_run(self) -> bool:
        """Return whether a run can start. If the rule is invalid, show its issues."""
        commit_focused_control()
        if self.document.issues:
            self.problems_panel.refresh()
            self.show_page(self.problems_panel)
            self.banner.show_message(_BLOCKED_MESSAGE, is_error=True)
            return False
        return not self.run_controller.is_running

    def _hide_resolved_banner(self) -> None:
        if not self.document.issues and self.banner.message_label.text() == _BLOCKED_MESSAGE:
            self.banner.hide()

    def _show_query(self, preview: Preview | None) -> None:
        text = _QUERY_COMMENT + preview.query if preview and preview.query else ""
        set_text_keeping_scroll(self.sql_view, text)

    def _reload_rule(self) -> None:
        try:
            self.document.reload_rule()
        except BixError as error:
            show_error(self, error)

    def _on_rule_changed(self) -> None:
        rule = self.document.effective_rule
        self.header.show_rule(rule)
        criteria = rule.filter_criteria
        row_condition_count = sum(len(item.conditions) for item in criteria.row_filters)
        self.tabs.set_item_count("Filter Criteria", len(criteria.conditions) + row_condition_count)
        self.status_changed.emit()

    def _on_profile_changed(self) -> None:
        self.banner.hide()  # Its button would act on the other profile.
        self.run_controller.clear_last_run()
        self._on_run_state_changed()

    def _on_current_panel_changed(self) -> None:
        self.preview_panel.toolbar.setVisible(self.panels.is_current_page(self.preview_panel))

    def _on_changed_on_disk(self) -> None:
        file_name = self.document.rule.file.name
        self.banner.show_message(
            f"{file_name} has changed on disk. Saving would overwrite those changes.",
            "Reload",
            self._reload_rule,
        )

    def _on_connectivity_tested(self, results: list[ConnectivityResult]) -> None:
        self.header.test_button.setText(_TEST_BUTTON_TEXT)
        text = join_messages(
            (Message(t"{result.subject}: {result.message}") for result in results), "\n\n"
        )
        show_message(self, text, success=not any(result.error for result in results))

    def _on_connectivity_test_failed(self, error: BixError) -> None:
        self.header.test_button.setText(_TEST_BUTTON_TEXT)
        show_error(self, error)

    def _on_run_state_changed(self) -> None:
        self.header.set_running(self.run_controller.is_running)
        self.history_changed.emit()
        self.status_changed.emit()

    def _show_start_error(self, error: BixError) -> None:
        if self.document.discovery_error and not reword_message(str(error)).remedies:
            text = join_messages([error.message, error.hint], "\n\n")
            show_question(self, text, {"Edit Source…": self.show_source_dialog}, "Close")
        else:
            show_error(self, error)

    def _assign_new_id(self) -> None:
        self.document.apply_edit(replace(self.document.rule, id=uuid.uuid4().hex), "Separate rule")
        self.save_rule(lambda: self.start_run())

    def _on_run_finished(self, record: RunRecord | None) -> None:
        self._on_run_state_changed()
        if record:
            show_run_outcome(self, record)
