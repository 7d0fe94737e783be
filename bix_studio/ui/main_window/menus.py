"""The menu bar and its keyboard shortcuts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PySide6.QtGui import QAction, QActionGroup, QKeySequence, QUndoGroup
from PySide6.QtWidgets import QMenu, QMenuBar, QWidget

from bix_studio import __version__
from bix_studio.ui.dialogs.base import show_message
from bix_studio.ui.dialogs.manual import show_manual
from bix_studio.ui.editor.editor import RuleEditor
from bix_studio.ui.operations.system_task_dialog import SystemTaskDialog
from bix_studio.ui.theme import THEMES

StandardKey = QKeySequence.StandardKey
type Command = Callable[[], object]
type EditorCommand = Callable[[RuleEditor], object]
type PageGetter = Callable[[RuleEditor], QWidget]

# Menu text, shortcut and target page.
_TAB_ITEMS: tuple[tuple[str, str, PageGetter], ...] = (
    ("&Definition", "Ctrl+1", lambda editor: editor.definition_tab),
    ("Filter &Criteria", "Ctrl+2", lambda editor: editor.filter_tab),
    ("&File Specification", "Ctrl+3", lambda editor: editor.file_specification_tab),
    ("Execution &History", "Ctrl+4", lambda editor: editor.history_tab),
)
_PANEL_ITEMS: tuple[tuple[str, str, PageGetter], ...] = (
    ("&Preview", "Ctrl+5", lambda editor: editor.preview_panel),
    ("DD&L", "Ctrl+6", lambda editor: editor.ddl_panel),
    ("S&QL", "Ctrl+7", lambda editor: editor.sql_view),
    ("Pro&blems", "Ctrl+8", lambda editor: editor.problems_panel),
    ("Lo&g", "Ctrl+9", lambda editor: editor.log_view),
)


@dataclass(frozen=True, kw_only=True)
class MenuCallbacks:
    """The operations of the main window that the menus invoke."""

    get_current_editor: Callable[[], RuleEditor | None]
    list_recent_files: Callable[[], list[Path]]
    open_rule: Callable[[Path], object]
    open_sample: Command
    duplicate_rule: EditorCommand
    close_rule: EditorCommand
    show_new_rule_wizard: Command
    show_open_dialog: Command
    show_connection_dialog: Command
    show_schedule_dialog: Command
    show_limits_dialog: Command
    show_all_runs_dialog: Command
    set_theme: Callable[[str], object]
    run_selected_rules: Command
    toggle_sidebar: Command
    close_window: Command


class MainMenuBar(QMenuBar):
    """The File, Edit, Run, View and Help menus."""

    def __init__(self, callbacks: MenuCallbacks, undo_group: QUndoGroup, theme: str) -> None:
        super().__init__()
        self._callbacks = callbacks
        self._editor_actions: list[QAction] = []
        self._add_file_menu()
        self._add_edit_menu(undo_group)
        self._add_run_menu()
        self._add_view_menu(theme)
        self._add_help_menu()

    def set_editor_actions_enabled(self, enabled: bool) -> None:
        """Enable or disable the actions that require an open rule."""
        for action in self._editor_actions:
            action.setEnabled(enabled)

    def _add_file_menu(self) -> None:
        callbacks = self._callbacks
        menu = self.addMenu("&File")
        _add_action(menu, "&New Rule…", callbacks.show_new_rule_wizard, StandardKey.New)
        _add_action(menu, "&Open…", callbacks.show_open_dialog, StandardKey.Open)
        self._recent_menu = menu.addMenu("Open &Recent")
        self._recent_menu.aboutToShow.connect(self._populate_recent_menu)
        _add_action(menu, "Open the Sam&ple", callbacks.open_sample)
        menu.addSeparator()
        self._add_editor_action(menu, "&Save", RuleEditor.save_rule, StandardKey.Save)
        self._add_editor_action(menu, "&Duplicate…", callbacks.duplicate_rule, "Ctrl+D")
        self._add_editor_action(menu, "&Close Rule", callbacks.close_rule, "Ctrl+W")
        menu.addSeparator()
        self._add_editor_action(
            menu, "&Export State…", lambda editor: editor.state_transfer.start_export(), ""
        )
        self._add_editor_action(
            menu, "&Import State…", lambda editor: editor.state_transfer.start_import(), ""
        )
        menu.addSeparator()
        _add_action(menu, "New Co&nnection…", callbacks.show_connection_dialog)
        menu.addSeparator()
        _add_action(menu, "&Quit", callbacks.close_window, "Ctrl+Q")

    def _add_edit_menu(self, undo_group: QUndoGroup) -> None:
        menu = self.addMenu("&Edit")
        undo_action = undo_group.createUndoAction(self)
        undo_action.setShortcuts(StandardKey.Undo)
        redo_action = undo_group.createRedoAction(self)
        redo_action.setShortcuts(StandardKey.Redo)
        menu.addActions([undo_action, redo_action])
        menu.addSeparator()
        self._add_editor_action(
            menu, "&Find a Property", RuleEditor.focus_property_search, StandardKey.Find
        )
        self._add_editor_action(menu, "Name and &Source…", RuleEditor.show_source_dialog, "Ctrl+E")
        self._add_editor_action(menu, "&Profiles…", RuleEditor.show_profiles_dialog, "")

    def _add_run_menu(self) -> None:
        menu = self.addMenu("&Run")
        self._add_editor_action(menu, "&Run", RuleEditor.start_run, "F5")
        self._add_editor_action(menu, "Run with &Options…", RuleEditor.show_run_dialog, "Ctrl+R")
        self._add_editor_action(menu, "Tr&ial Run", RuleEditor.start_trial_run, "Ctrl+F5")
        self._editor_actions.append(
            _add_action(
                menu, "Run S&elected Rules", self._callbacks.run_selected_rules, "Ctrl+Shift+R"
            )
        )
        self._add_editor_action(
            menu, "&Cancel", lambda editor: editor.run_controller.cancel(), "Shift+F5"
        )
        menu.addSeparator()
        self._add_editor_action(
            menu, "&Test Connectivity", RuleEditor.start_connectivity_test, "Ctrl+T"
        )
        self._add_editor_action(menu, "&Find a Case…", RuleEditor.show_find_case_dialog, "Ctrl+K")
        menu.addSeparator()
        schedule_action = _add_action(menu, "&Schedule…", self._callbacks.show_schedule_dialog)
        self._editor_actions.append(schedule_action)
        _add_action(menu, "Run &When Closed…", lambda: SystemTaskDialog(self.window()).open())
        self._add_editor_action(menu, "Alerts…", RuleEditor.show_alerts_dialog, "")
        _add_action(menu, "&All Runs…", self._callbacks.show_all_runs_dialog)
        _add_action(menu, "Resource &Limits…", self._callbacks.show_limits_dialog)

    def _add_view_menu(self, current_theme: str) -> None:
        menu = self.addMenu("&View")
        for items in (_TAB_ITEMS, _PANEL_ITEMS):
            for text, shortcut, get_page in items:
                self._add_editor_action(menu, text, partial(_show_page, get_page), shortcut)
            menu.addSeparator()
        self._add_editor_action(
            menu,
            "Maximize &Tabs",
            lambda editor: editor.workspace.toggle_maximized(editor.tabs),
            "Ctrl+Shift+M",
        )
        self._add_editor_action(
            menu,
            "&Maximize Panels",
            lambda editor: editor.workspace.toggle_maximized(editor.panels),
            "Ctrl+M",
        )
        _add_action(menu, "&Sidebar", self._callbacks.toggle_sidebar, "Ctrl+B")
        menu.addSeparator()
        theme_menu = menu.addMenu("Th&eme")
        theme_group = QActionGroup(self)
        for theme in THEMES:
            action = _add_action(theme_menu, theme, partial(self._callbacks.set_theme, theme))
            action.setCheckable(True)
            action.setChecked(theme == current_theme)
            theme_group.addAction(action)

    def _add_help_menu(self) -> None:
        menu = self.addMenu("&Help")
        about_text = (
            f"BIX Studio {__version__}\nExtracts nested cases to linked tables. Not a Pega product."
        )
        _add_action(menu, "&Manual", lambda: show_manual(self.window()), StandardKey.HelpContents)
        _add_action(menu, "&About", lambda: show_message(self.window(), about_text))

    def _add_editor_action(
        self, menu: QMenu, text: str, command: EditorCommand, shortcut: StandardKey | str
    ) -> None:
        def invoke_on_current_editor() -> None:
            if editor := self._callbacks.get_current_editor():
                command(editor)

        self._editor_actions.append(_add_action(menu, text, invoke_on_current_editor, shortcut))

    def _populate_recent_menu(self) -> None:
        menu = self._recent_menu
        menu.clear()
        for file in self._callbacks.list_recent_files():
            escaped_path = str(file).replace("&", "&&")  # A single & marks a mnemonic.
            menu.addAction(escaped_path, partial(self._callbacks.open_rule, file))
        if menu.isEmpty():
            menu.addAction("No recent rules").setEnabled(False)


def _add_action(
    menu: QMenu, text: str, command: Command, shortcut: StandardKey | str = ""
) -> QAction:
    action = menu.addAction(text, command)
    action.setShortcut(QKeySequence(shortcut))
    return action


def _show_page(get_page: PageGetter, editor: RuleEditor) -> None:
    editor.focus_page(get_page(editor))
