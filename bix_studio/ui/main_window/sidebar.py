"""The sidebar: open rules, saved connections, schedules and the run queue."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QItemSelectionModel, QPoint, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QIcon
from PySide6.QtWidgets import QApplication, QTreeWidget, QTreeWidgetItem

from bix_studio.databases.connections import SavedConnection
from bix_studio.rules.loader import RULE_FILE_SUFFIX
from bix_studio.state.queue import QueueEntry
from bix_studio.state.schedules import ScheduleRecord
from bix_studio.ui.editor.editor import RuleEditor
from bix_studio.ui.main_window.state_poller import StateSnapshot
from bix_studio.ui.theme import GREY, RED, get_icon, get_run_icon, get_status_icon
from bix_studio.ui.widgets.builders import escape_tooltip

_ROW_HEIGHT = 24
_HEADING_HEIGHT = 38  # Includes the gap below the previous section.


class SidebarItem(NamedTuple):
    """One row of the sidebar. A row without an action is a section heading."""

    text: str
    icon: QIcon
    tooltip: str = ""
    action: Callable[[], object] | None = None
    is_current: bool = False
    rule_file: Path | None = None


class Sidebar(QTreeWidget):
    """Lists the open rules and a `StateSnapshot`, and emits a signal when a row is activated."""

    rule_activated = Signal(object)  # The rule's file.
    connection_activated = Signal(object)  # A SavedConnection, or None to add one.
    schedule_activated = Signal(object)  # A ScheduleRecord, or None to add one.
    queue_activated = Signal()
    rule_menu_requested = Signal(QPoint)  # A screen position. It concerns `get_selected_files`.

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("sidebar")
        self.setAccessibleName("Rules, connections and schedules")
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setSelectionMode(self.SelectionMode.ExtendedSelection)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self._items: list[SidebarItem] = []
        self.itemClicked.connect(self._on_row_activated)
        self.itemActivated.connect(self._on_row_activated)

    def get_selected_files(self) -> list[Path]:
        """Return the files of the selected rules, in the order of their rows."""
        return [
            item.rule_file
            for index, item in enumerate(self._items)
            if item.rule_file and (row := self.topLevelItem(index)) and row.isSelected()
        ]

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        files = self.get_selected_files()
        if len(files) == 1:
            self.rule_activated.emit(files[0])
        if files:
            self.rule_menu_requested.emit(event.globalPos())

    def show_state(
        self,
        editors: Sequence[RuleEditor],
        current_editor: RuleEditor | None,
        snapshot: StateSnapshot,
    ) -> None:
        """Replace the rows with the rules of `editors` and the contents of `snapshot`."""
        selected_files = self.get_selected_files()
        rules = [
            self._create_rule_item(editor, text, snapshot, is_current=editor is current_editor)
            for editor, text in zip(editors, _get_distinct_names(editors), strict=True)
        ]
        connections = [*map(self._create_connection_item, snapshot.connections)]
        add_connection = partial(self.connection_activated.emit, None)
        connections.append(SidebarItem("Add a connection…", get_icon("plus"), "", add_connection))
        schedules = [*map(self._create_schedule_item, snapshot.schedules)]
        if current_editor:
            add_schedule = partial(self.schedule_activated.emit, None)
            schedules.append(SidebarItem("Schedule this rule…", get_icon("plus"), "", add_schedule))
        sections = {
            "RULES": rules,
            "CONNECTIONS": connections,
            "SCHEDULES": schedules,
            "QUEUE": [*map(self._create_queue_item, snapshot.queue)],
        }
        self._items = []
        for heading, items in sections.items():
            if items:
                self._items += [SidebarItem(heading, QIcon()), *items]
        self._update_rows(selected_files if len(selected_files) > 1 else [])

    def _create_rule_item(
        self, editor: RuleEditor, text: str, snapshot: StateSnapshot, *, is_current: bool
    ) -> SidebarItem:
        rule = editor.document.effective_rule
        icon = get_status_icon(None)
        tooltip = str(rule.file)
        if last_run := snapshot.last_runs.get(rule.identity):
            icon = get_run_icon(last_run)
            tooltip += f"\nLast run: {last_run.run_id} {last_run.status}, {last_run.time[:16]} UTC"
            if last_run.drift_summary:
                tooltip += f"\nDrift: {last_run.drift_summary}. See Execution History."
        if editor.run_controller.is_running:
            icon = get_status_icon("running")
        return SidebarItem(
            text=text,
            icon=icon,
            tooltip=tooltip,
            action=partial(self.rule_activated.emit, rule.file),
            is_current=is_current,
            rule_file=rule.file,
        )

    def _create_connection_item(self, connection: SavedConnection) -> SidebarItem:
        if connection.production:
            icon = get_icon("database-alert-outline", RED)
            tooltip = f"Production\n{connection.url}"
        else:
            icon = get_icon("database-outline")
            tooltip = connection.url
        action = partial(self.connection_activated.emit, connection)
        return SidebarItem(connection.name, icon, tooltip, action)

    def _create_schedule_item(self, record: ScheduleRecord) -> SidebarItem:
        schedule = record.schedule
        if schedule.paused:
            icon = get_icon("pause")
        elif record.last_status:
            icon = get_status_icon(record.last_status)
        else:
            icon = get_icon("calendar-clock")
        return SidebarItem(
            text=f"{schedule.name}, {schedule.description}",
            icon=icon,
            tooltip=record.last_message or f"Next run: {record.due_time}",
            action=partial(self.schedule_activated.emit, record),
        )

    def _create_queue_item(self, entry: QueueEntry) -> SidebarItem:
        return SidebarItem(
            text=f"{entry.run_id}, {'running' if entry.running else 'waiting'}",
            icon=get_status_icon("running") if entry.running else get_icon("timer-sand"),
            tooltip=f"{entry.memory} MiB, {entry.connections} connections",
            action=self.queue_activated.emit,
        )

    def _update_rows(self, selected_files: list[Path]) -> None:
        # Rows are reused, because this can run inside the click handler of one of them.
        with QSignalBlocker(self):
            while self.topLevelItemCount() > len(self._items):
                self.takeTopLevelItem(len(self._items))
            self.clearSelection()
            for index, item in enumerate(self._items):
                row = self.topLevelItem(index) or QTreeWidgetItem(self)
                self._update_row(row, item, is_first=index == 0)
                if item.is_current and not self.hasFocus():
                    self.setCurrentItem(row, 0, QItemSelectionModel.SelectionFlag.NoUpdate)
                row.setSelected(
                    item.rule_file in selected_files if selected_files else item.is_current
                )
        self.itemSelectionChanged.emit()

    def _update_row(self, row: QTreeWidgetItem, item: SidebarItem, *, is_first: bool) -> None:
        row.setText(0, item.text)
        row.setIcon(0, item.icon)
        row.setToolTip(0, escape_tooltip(item.tooltip))
        font = self.font()
        if item.action is None:
            font.setPixelSize(11)
            font.setBold(True)
            row.setData(0, Qt.ItemDataRole.ForegroundRole, QColor(GREY))
            row.setTextAlignment(0, Qt.AlignmentFlag.AlignBottom)
            row.setSizeHint(0, QSize(0, _ROW_HEIGHT if is_first else _HEADING_HEIGHT))
            row.setFlags(Qt.ItemFlag.NoItemFlags)
        else:
            row.setData(0, Qt.ItemDataRole.ForegroundRole, None)
            row.setTextAlignment(0, Qt.AlignmentFlag.AlignVCenter)
            row.setSizeHint(0, QSize(0, _ROW_HEIGHT))
            row.setFlags(Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable)
        row.setFont(0, font)

    def _on_row_activated(self, row: QTreeWidgetItem) -> None:
        item = self._items[self.indexOfTopLevelItem(row)]
        if len(self.selectedItems()) > 1:
            return
        # A double click emits both signals; the first may already have opened a dialog.
        if item.action and not QApplication.activeModalWidget():
            item.action()


def _get_distinct_names(editors: Sequence[RuleEditor]) -> list[str]:
    """Return each rule's name, with its file or directory name if another rule has that name."""
    rules = [editor.document.rule for editor in editors]
    name_counts = Counter(rule.name for rule in rules)
    file_name_counts = Counter((rule.name, rule.file.name) for rule in rules)
    names = []
    for editor, rule in zip(editors, rules, strict=True):
        if name_counts[rule.name] == 1:
            names.append(editor.display_name)
        elif file_name_counts[rule.name, rule.file.name] == 1:
            names.append(f"{editor.display_name} ({rule.file.name.removesuffix(RULE_FILE_SUFFIX)})")
        else:
            names.append(f"{editor.display_name} ({rule.file.parent.name})")
    return names
