"""The main window, which connects the editors, the sidebar, the menus and the dialogs."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QPoint, QSize, Qt
from PySide6.QtGui import (
    QCloseEvent,
    QDragEnterEvent,
    QDropEvent,
    QGuiApplication,
    QResizeEvent,
    QUndoGroup,
)
from PySide6.QtWidgets import QMainWindow, QMenu, QWidget

from bix_studio.databases.connections import SavedConnection
from bix_studio.state.runs import RunRecord
from bix_studio.state.schedules import ScheduleRecord
from bix_studio.ui.dialogs.base import show_error, show_question
from bix_studio.ui.dialogs.connection import ConnectionDialog
from bix_studio.ui.dialogs.new_rule import NewRuleWizard, get_dropped_paths
from bix_studio.ui.dialogs.resource_limits import ResourceLimitsDialog
from bix_studio.ui.dialogs.schedule import ScheduleDialog, create_default_schedule
from bix_studio.ui.editor.editor import RuleEditor
from bix_studio.ui.main_window.close_confirmation import confirm_close
from bix_studio.ui.main_window.editor_stack import EditorStack
from bix_studio.ui.main_window.menus import MainMenuBar, MenuCallbacks
from bix_studio.ui.main_window.rule_files import (
    get_default_rules_directory,
    select_rule_files,
)
from bix_studio.ui.main_window.schedule_runner import ScheduleRunner
from bix_studio.ui.main_window.settings import WindowSettings
from bix_studio.ui.main_window.sidebar import Sidebar
from bix_studio.ui.main_window.sidebar_pane import SidebarPane
from bix_studio.ui.main_window.state_poller import StatePoller, StateSnapshot
from bix_studio.ui.main_window.welcome_page import create_welcome_page
from bix_studio.ui.operations.all_runs_dialog import AllRunsDialog
from bix_studio.ui.operations.desktop_notifier import DesktopNotifier
from bix_studio.ui.theme import apply_theme
from bix_studio.ui.widgets.builders import (
    commit_focused_control,
    create_hbox,
    create_icon_button,
    wrap_layout,
)
from bix_studio.ui.widgets.tab_order import move_focus

DEFAULT_SIZE = QSize(1440, 860)
MIN_WIDTH_WITH_SIDEBAR = 1000


class MainWindow(QMainWindow):
    """Shows the sidebar beside the current editor, or beside a welcome page if none is open."""

    def __init__(self) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self._settings = WindowSettings(self)
        self.theme = self._settings.load_theme()
        apply_theme(self, self.theme)
        self.undo_group = QUndoGroup(self)
        self.state_poller = StatePoller(self)
        self.desktop_notifier = DesktopNotifier(self)
        self._schedule_runner = ScheduleRunner(self)
        self._is_close_confirmed = False
        self._is_narrow = False
        self.sidebar = Sidebar()
        self._sidebar_pane = SidebarPane(
            self.sidebar, self.show_new_rule_wizard, self.run_selected_rules
        )
        self.editor_stack = EditorStack(self._settings)
        welcome_page = create_welcome_page(
            show_new_rule_wizard=self.show_new_rule_wizard,
            show_open_dialog=self.show_open_dialog,
            open_sample=self.editor_stack.open_sample,
        )
        self.editor_stack.addWidget(welcome_page)
        self._central_widget = self._create_central_widget()
        self.setCentralWidget(self._central_widget)
        self._menu_bar = self._create_menu_bar()
        self.setMenuBar(self._menu_bar)
        self._connect_signals()
        # The available size includes the window's frame, which `resize` does not.
        self.resize((self.screen().availableSize() * 0.9).boundedTo(DEFAULT_SIZE))
        self._settings.restore_geometry(self)
        self._on_current_page_changed()

    @property
    def editors(self) -> list[RuleEditor]:
        """The editors of the open rules."""
        return self.editor_stack.editors

    @property
    def current_editor(self) -> RuleEditor | None:
        """The visible editor, or None on the welcome page."""
        return self.editor_stack.current_editor

    def restore_session(self, files: list[Path]) -> None:
        """Open the last session's rules and `files`, and start polling the state database."""
        self.editor_stack.restore_session(files)
        self.refresh_sidebar()

    def open_rule(self, file: Path) -> None:
        """Load the rule in `file` in the background, then show its editor or the error."""
        self.editor_stack.open_rule(file)

    def show_open_dialog(self) -> None:
        """Ask for rule files, and open them."""
        editor = self.current_editor
        for file in select_rule_files(self, editor.document.rule if editor else None):
            self.open_rule(file)

    def show_new_rule_wizard(self) -> NewRuleWizard:
        """Open and return the New Rule wizard."""
        wizard = NewRuleWizard(self, get_default_rules_directory())
        wizard.created.connect(self._on_rule_created)
        wizard.connections_changed.connect(self.refresh_sidebar)
        wizard.open()
        return wizard

    def show_connection_dialog(self, connection: SavedConnection | None = None) -> None:
        """Edit `connection`, or add a connection if it is None."""
        existing_names = [existing.name for existing in self.state_poller.snapshot.connections]
        dialog = ConnectionDialog(self, connection, existing_names)
        dialog.saved.connect(self._on_connection_saved)
        dialog.open()

    def show_schedule_dialog(self, record: ScheduleRecord | None = None) -> None:
        """Edit the schedule of `record`, or schedule the current rule if it is None."""
        commit_focused_control()
        editor = self.current_editor
        if record is None and editor and editor.document.is_modified:
            show_question(
                self,
                "The rule has unsaved changes, and a schedule runs the saved rule.",
                {"Save and Schedule": partial(self._save_and_schedule, editor)},
            )
            return
        if record:
            dialog = ScheduleDialog(
                self, record.schedule, is_new=False, last_message=record.last_message
            )
        elif self.current_editor:
            document = self.current_editor.document
            schedule = create_default_schedule(document.rule, document.profile_name)
            names = [existing.schedule.name for existing in self.state_poller.snapshot.schedules]
            dialog = ScheduleDialog(self, schedule, is_new=True, existing_names=names)
        else:
            return
        dialog.saved.connect(self.refresh_sidebar)
        dialog.open()

    def _save_and_schedule(self, editor: RuleEditor) -> None:
        editor.save_rule(self.show_schedule_dialog)

    def show_limits_dialog(self) -> None:
        """Edit the resource limits of the run queue."""
        dialog = ResourceLimitsDialog(self, self.state_poller.snapshot.limits)
        dialog.accepted.connect(self.refresh_sidebar)
        dialog.open()

    def show_all_runs_dialog(self) -> None:
        """List the runs of all rules."""
        dialog = AllRunsDialog(self)
        dialog.run_activated.connect(self._open_run_history)
        dialog.open()

    def set_theme(self, theme: str) -> None:
        """Apply and store `theme`, which is one of `THEMES`."""
        self.theme = theme
        self._settings.save_theme(theme)
        apply_theme(self, theme)

    def refresh_sidebar(self) -> None:
        """Poll the state database now; the sidebar is updated when the result arrives."""
        self.state_poller.refresh([editor.document.effective_rule for editor in self.editors])

    def run_selected_rules(self) -> None:
        """Run each rule that is selected in the sidebar. The queue limits how many run at once."""
        for editor in self._get_selected_editors():
            editor.start_run()
            if editor.document.issues:
                self.editor_stack.setCurrentWidget(editor)

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_narrow = self.width() < MIN_WIDTH_WITH_SIDEBAR
        if is_narrow != self._is_narrow:
            self._is_narrow = is_narrow
            self._sidebar_pane.setVisible(not is_narrow)

    def focusNextPrevChild(self, next: bool) -> bool:
        return move_focus(self._central_widget, forward=next) or super().focusNextPrevChild(next)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(get_dropped_paths(event)))

    def dropEvent(self, event: QDropEvent) -> None:
        path = get_dropped_paths(event)[0]
        if path.suffix == ".toml":
            self.open_rule(path)
        else:
            self.show_new_rule_wizard().select_source(str(path))

    def event(self, event: QEvent) -> bool:
        """Handle each event from Python, so that a repaint of the window keeps the GIL.

        Otherwise each widget's Python code would wait to take it from a background task.
        """
        return super().event(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        commit_focused_control()
        needs_confirmation = self._schedule_runner.running_names or any(
            editor.run_controller.is_running or editor.document.is_modified
            for editor in self.editors
        )
        if needs_confirmation and not self._is_close_confirmed:
            event.ignore()
            self._confirm_close()
            return
        editor = self.current_editor
        is_split = editor and editor.workspace.maximized is None
        self._settings.save_layout(self, [editor.workspace] if editor and is_split else [])
        self.state_poller.stop()
        self._schedule_runner.stop()
        self.editor_stack.stop_tasks()

    def _create_central_widget(self) -> QWidget:
        # So that the window can shrink until the sidebar hides.
        self.editor_stack.setMinimumWidth(600)
        layout = create_hbox(self._sidebar_pane, (self.editor_stack, 1), spacing=10)
        layout.setContentsMargins(8, 6, 8, 4)
        return wrap_layout(layout)

    def _get_selected_editors(self) -> list[RuleEditor]:
        files = self.sidebar.get_selected_files()
        return list(filter(None, map(self.editor_stack.find_editor, files)))

    def _show_rule_menu(self, position: QPoint) -> None:
        editors = self._get_selected_editors()
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        if len(editors) == 1:
            menu.addAction("Run", self.run_selected_rules)
            menu.addAction("Save", lambda: editors[0].save_rule())
            menu.addAction("Duplicate…", partial(self.editor_stack.duplicate_rule, editors[0]))
            menu.addAction("Schedule…", lambda: self.show_schedule_dialog())
            menu.addAction("Close", partial(self.editor_stack.close_rule, editors[0]))
        else:
            menu.addAction(f"Run {len(editors)} Rules", self.run_selected_rules)
        menu.popup(position)

    def _create_menu_bar(self) -> MainMenuBar:
        callbacks = MenuCallbacks(
            get_current_editor=lambda: self.current_editor,
            list_recent_files=self._settings.load_recent_files,
            open_rule=self.open_rule,
            open_sample=self.editor_stack.open_sample,
            duplicate_rule=self.editor_stack.duplicate_rule,
            close_rule=self.editor_stack.close_rule,
            show_new_rule_wizard=self.show_new_rule_wizard,
            show_open_dialog=self.show_open_dialog,
            show_connection_dialog=self.show_connection_dialog,
            show_schedule_dialog=self.show_schedule_dialog,
            show_limits_dialog=self.show_limits_dialog,
            show_all_runs_dialog=self.show_all_runs_dialog,
            set_theme=self.set_theme,
            run_selected_rules=self.run_selected_rules,
            toggle_sidebar=self._sidebar_pane.toggle_visibility,
            close_window=self.close,
        )
        return MainMenuBar(callbacks, self.undo_group, self.theme)

    def _connect_signals(self) -> None:
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._on_color_scheme_changed)
        self.state_poller.polled.connect(self._start_due_schedules)
        self.state_poller.polled.connect(self.desktop_notifier.show_new_alerts)
        self.state_poller.changed.connect(self._on_state_changed)
        self.state_poller.failed.connect(partial(show_error, self))
        self.sidebar.rule_activated.connect(self.open_rule)
        self.sidebar.connection_activated.connect(self.show_connection_dialog)
        self.sidebar.schedule_activated.connect(self.show_schedule_dialog)
        self.sidebar.rule_menu_requested.connect(self._show_rule_menu)
        self.sidebar.queue_activated.connect(self.show_limits_dialog)
        self.editor_stack.editor_added.connect(self._connect_editor)
        self.editor_stack.widgetRemoved.connect(self._on_current_page_changed)
        self.editor_stack.currentChanged.connect(self._on_current_page_changed)

    def _confirm_close(self) -> None:
        confirm_editors = partial(confirm_close, self, self.editors, self._on_close_confirmed)
        if schedule_names := self._schedule_runner.running_names:
            show_question(
                self,
                f"The schedule {', '.join(schedule_names)} is running."
                " A cancelled schedule stays due, and runs again later.",
                {"Cancel Run and Close": confirm_editors},
                reject_text="Keep Open",
            )
        else:
            confirm_editors()

    def _connect_editor(self, editor: RuleEditor) -> None:
        document = editor.document
        snapshot = self.state_poller.snapshot
        self.undo_group.addStack(document.undo_stack)
        sidebar_button = create_icon_button(
            "Sidebar", self._sidebar_pane.toggle_visibility, "dock-left"
        )
        editor.header.title_row.insertWidget(0, sidebar_button)
        editor.connection_requested.connect(self.show_connection_dialog)
        editor.status_changed.connect(self._update_sidebar_and_title)
        editor.run_controller.finished.connect(self.refresh_sidebar)
        editor.purged.connect(self.refresh_sidebar)
        document.set_connections(snapshot.connections)
        document.select_profile(self._settings.load_profile_name(document.rule.file))
        document.profile_changed.connect(partial(self._on_profile_changed, editor))
        editor.last_run_polled.emit(snapshot.last_runs.get(document.effective_rule.identity))
        self.refresh_sidebar()

    def _on_connection_saved(self, name: str) -> None:
        self.refresh_sidebar()
        for editor in self.editors:
            editor.document.reload_connection(name)

    def _start_due_schedules(self, snapshot: StateSnapshot) -> None:
        self._schedule_runner.start_schedules(snapshot.due_schedule_names)

    def _update_sidebar_and_title(self) -> None:
        editor = self.current_editor
        self.sidebar.show_state(self.editors, editor, self.state_poller.snapshot)
        self.setWindowTitle(f"{editor.display_name} – BIX Studio" if editor else "BIX Studio")

    def _on_profile_changed(self, editor: RuleEditor) -> None:
        self._settings.save_profile_name(editor.document.rule.file, editor.document.profile_name)
        self.refresh_sidebar()

    def _open_run_history(self, record: RunRecord) -> None:
        def show_history(editor: RuleEditor) -> None:
            editor.document.select_profile(record.flags.profile)
            editor.show_page(editor.history_tab)

        self.editor_stack.open_rule(Path(record.rule_file), show_history)

    def _on_close_confirmed(self) -> None:
        self._is_close_confirmed = True
        self.close()

    def _on_color_scheme_changed(self) -> None:
        apply_theme(self, self.theme)

    def _on_rule_created(self, file: Path, should_run: bool) -> None:
        self.editor_stack.open_rule(file, RuleEditor.start_run if should_run else None)

    def _on_current_page_changed(self) -> None:
        editor = self.current_editor
        if editor:
            self.undo_group.setActiveStack(editor.document.undo_stack)
        elif stack := self.undo_group.activeStack():
            self.undo_group.removeStack(stack)
        self._menu_bar.set_editor_actions_enabled(editor is not None)
        self._update_sidebar_and_title()

    def _on_state_changed(self) -> None:
        # Runs started by a schedule or from the command line must appear in the history too.
        last_runs = self.state_poller.snapshot.last_runs
        for editor in self.editors:
            last_run = last_runs.get(editor.document.effective_rule.identity)
            editor.last_run_polled.emit(last_run)
            editor.document.set_connections(self.state_poller.snapshot.connections)
        self._update_sidebar_and_title()
