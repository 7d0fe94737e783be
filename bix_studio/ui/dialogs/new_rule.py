"""The New Rule wizard: select a source, then review the rule generated from it."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeyEvent
from PySide6.QtWidgets import QFileDialog, QLineEdit, QStackedWidget, QTreeWidgetItem, QWidget

from bix_studio.databases.connections import CONNECTION_TYPES, SavedConnection
from bix_studio.errors import BixError
from bix_studio.formatting import format_count
from bix_studio.messages import join_messages
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import SourceSettings
from bix_studio.sources.errors import FileLayoutError, SourceEncodingError
from bix_studio.state.connections import list_saved_connections
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.dialogs.connection import ConnectionDialog
from bix_studio.ui.dialogs.source import parse_view_parameters
from bix_studio.ui.model.rule_draft import (
    DRAFT_NAME,
    MAX_LISTED_CLASSES,
    RuleDraft,
    generate_draft,
    list_classes,
    may_have_other_cases,
)
from bix_studio.ui.tasks import BackgroundTask, TaskHandle
from bix_studio.ui.theme import get_icon
from bix_studio.ui.widgets.builders import (
    create_button,
    create_checkbox,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    resize_columns,
    set_choices,
    set_label_status,
    wrap_layout,
)
from bix_studio.ui.widgets.file_layout import FileLayoutControls
from bix_studio.ui.widgets.query_editor import QueryBox
lazy from bix_studio.engine.design.new_rules import generate_class_rules, save_new_rules
lazy from bix_studio.sources.discovery.discover import DiscoveryResult

DEFAULT_RULE_NAME = "Extract"
MAX_LISTED_COLUMNS = 40
_FALLBACK_ENCODINGS = ("cp1252", "iso-8859-1", "shift_jis", "gb18030")


def suggest_rule_name(location: str) -> str:
    """Return the stem of `location`, or DATASET for a data set export, CLASS_DATASET_TIME_GMT."""
    stem = Path(location).name.partition(".")[0]
    if export_match := re.fullmatch(r".+?_(?P<data_set>.+)_\d{8}T\d{6}_GMT", stem):
        return export_match["data_set"]
    return stem or DEFAULT_RULE_NAME


def get_dropped_paths(event: QDragEnterEvent | QDropEvent) -> list[Path]:
    """Return the local files and directories in a drag-and-drop event."""
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]


class NewRuleWizard(Dialog):
    """Generates a rule from a file, a directory or a saved connection, and saves it."""

    created = Signal(object, bool)  # The rule's file, and whether to run it now.
    connections_changed = Signal()

    def __init__(self, parent: QWidget, rules_directory: Path) -> None:
        super().__init__(parent, "New Rule", min_width=620)
        self.setAcceptDrops(True)
        self._location = ""
        self._draft = RuleDraft()
        self._connection_names: list[str] = []
        self._status_label = create_label("", "muted", wrap=True)
        self._scan_task = BackgroundTask(self, self._on_draft_generated, self._show_error)
        self._scan_task.status_changed.connect(self._status_label.setText)
        self._should_run = False
        self._create_task = BackgroundTask(self, self._on_rules_created, self._show_error)
        self._create_task.status_changed.connect(self._status_label.setText)
        self._source_page = self._create_source_page()
        self._review_page = self._create_review_page(rules_directory)
        self._pages = QStackedWidget()
        self._pages.setMinimumHeight(300)
        self.resize(640, 540)
        self._pages.addWidget(self._source_page)
        self._pages.addWidget(self._review_page)
        self._back_button = create_button("Back", partial(self._show_page, self._source_page))
        self._create_button = create_button(
            "Create", partial(self._create_rule, should_run=False), tone="primary"
        )
        self._run_button = create_button(
            "Create and Run", partial(self._create_rule, should_run=True), "play"
        )
        content = create_vbox((self._pages, 1), self._status_label)
        self.build_layout(content, self._create_button, self._back_button, self._run_button)
        self._show_page(self._source_page)
        self._connections_task = BackgroundTask(self, self._show_connections, self._show_error)
        self._connections_task.start(lambda handle: list_saved_connections())

    def select_source(self, location: str) -> None:
        """Scan `location`, a path or the name of a saved connection, and show the review page."""
        self._location = location
        self._name_edit.setText(suggest_rule_name(location))
        for combo in (self._table_combo, self._class_combo, self._encoding_combo):
            combo.clear()
            self._form.setRowVisible(combo, False)
        self._query_checkbox.setChecked(False)
        self._table_combo.setEnabled(True)
        for control in (self._query_checkbox, self._query_row):
            self._form.setRowVisible(control, False)
        self._parameters_edit.clear()
        self._form.setRowVisible(self._parameters_edit, False)
        self._file_layout.overrides.clear()
        self._show_file_settings(self._file_layout.show_settings(SourceSettings()))
        self._show_page(self._review_page)
        self._start_scan()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(get_dropped_paths(event)))

    def dropEvent(self, event: QDropEvent) -> None:
        self.select_source(str(get_dropped_paths(event)[0]))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Make Enter in the table or parameters box start a scan, instead of activating Create."""
        if isinstance(event, QKeyEvent) and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if event.type() == QEvent.Type.KeyPress:
                self._on_table_selected(self._table_combo.currentText())
            return True
        return False

    def _create_source_page(self) -> QWidget:
        drop_label = create_label(
            "Drop a file or directory here\n"
            "JSON, XML, CSV, XLSX, Parquet, a data set export or SQLite",
            "drop",
        )
        drop_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._connection_list = create_list_view(
            "Saved connections", ["Saved connection", "Product"]
        )
        self._connection_list.itemClicked.connect(self._on_connection_activated)
        self._connection_list.itemActivated.connect(self._on_connection_activated)
        buttons = create_hbox(
            create_button("Select File…", self._browse_for_source_file, "file-outline"),
            create_button("Select Directory…", self._browse_for_source_directory, "folder-outline"),
            create_button("New Connection…", self._show_connection_dialog, "database-plus-outline"),
        )
        title = create_label("Select the source", "title")
        return wrap_layout(
            create_vbox(title, (drop_label, 1), buttons, (self._connection_list, 1), spacing=12)
        )

    def _create_review_page(self, rules_directory: Path) -> QWidget:
        self._name_edit = QLineEdit()
        self._directory_edit = QLineEdit(str(rules_directory))
        self._table_combo = create_combo_box("", editable=True)
        self._table_combo.textActivated.connect(self._on_table_selected)
        self._table_combo.installEventFilter(self)
        self._query_checkbox = create_checkbox("Read from a query")
        self._query_checkbox.clicked.connect(self._on_query_toggled)
        self._query_box = QueryBox()
        self._query_box.committed.connect(self._start_scan)
        self._query_box.textChanged.connect(self._discard_draft)
        read_button = create_button("Read", self._start_scan)
        self._query_row = wrap_layout(
            create_hbox((self._query_box, 1), create_vbox(read_button, None))
        )
        self._parameters_edit = QLineEdit(placeholderText="Such as Region = EMEA, Year = 2025")
        self._parameters_edit.editingFinished.connect(self._scan_if_parameters_changed)
        self._parameters_edit.installEventFilter(self)
        self._class_combo = create_combo_box("")
        self._class_combo.activated.connect(self._start_scan)
        self._encoding_combo = create_combo_box("")
        self._encoding_combo.activated.connect(self._start_scan)
        self._file_layout = FileLayoutControls(self)
        self._file_layout.changed.connect(self._start_scan)
        self._per_class_checkbox = create_checkbox("One rule per class")
        self._per_class_checkbox.setToolTip("Each rule selects the properties of its own class.")
        browse_button = create_button("Directory…", self._browse_for_rules_directory)
        self._form = create_form(
            ("Table or view", self._table_combo),
            ("", self._query_checkbox),
            ("Query", self._query_row),
            ("Data view parameters", self._parameters_edit),
            ("Class", self._class_combo),
            ("", self._per_class_checkbox),
            ("Encoding", self._encoding_combo),
            *self._file_layout.rows.values(),
            ("Rule name", self._name_edit),
            ("Save in", wrap_layout(create_hbox((self._directory_edit, 1), browse_button))),
        )
        self._table_list = create_list_view("Suggested tables", ["Suggested table", "Columns"])
        title = create_label("Review the rule", "title")
        return wrap_layout(create_vbox(title, self._form, (self._table_list, 1), spacing=12))

    def _show_page(self, page: QWidget) -> None:
        self._scan_task.cancel()
        self._create_task.cancel()
        self._pages.setCurrentWidget(page)
        for button in (self._back_button, self._create_button, self._run_button):
            button.setVisible(page is self._review_page)
        set_label_status(self._status_label, "")

    def _browse_for_source_file(self) -> None:
        file_name, _ = QFileDialog.getOpenFileName(self, "Select a Source File")
        if file_name:
            self.select_source(file_name)

    def _browse_for_source_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Select a Source Directory"):
            self.select_source(directory)

    def _browse_for_rules_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Save the Rule In"):
            self._directory_edit.setText(directory)

    def _show_connection_dialog(self) -> None:
        dialog = ConnectionDialog(self, existing_names=self._connection_names)
        dialog.saved.connect(self.connections_changed)
        dialog.saved.connect(self.select_source)
        dialog.open()

    def _show_connections(self, connections: list[SavedConnection]) -> None:
        self._connection_list.setVisible(bool(connections))
        self._connection_names = [connection.name for connection in connections]
        for connection in connections:
            product_label = CONNECTION_TYPES[connection.product].label
            item = QTreeWidgetItem(self._connection_list, [connection.name, product_label])
            item.setIcon(0, get_icon("database-outline"))
        resize_columns(self._connection_list)

    def _on_connection_activated(self, item: QTreeWidgetItem) -> None:
        self.select_source(self._connection_names[self._connection_list.indexOfTopLevelItem(item)])

    def _on_table_selected(self, table_name: str) -> None:
        self._class_combo.clear()
        self._name_edit.setText(table_name)
        self._start_scan()

    def _on_query_toggled(self, uses_query: bool) -> None:
        self._form.setRowVisible(self._query_row, uses_query)
        self._table_combo.setEnabled(not uses_query)
        if uses_query:
            self._query_box.setFocus()
            self._discard_draft()
        else:
            self._start_scan()

    def _discard_draft(self) -> None:
        """Keep Create from saving a rule for the previous table or query."""
        self._scan_task.cancel()
        self._class_combo.clear()
        self._form.setRowVisible(self._class_combo, False)
        self._set_draft(RuleDraft(self._draft.table_names))
        set_label_status(self._status_label, "Enter the query, then click Read.")

    def _scan_if_parameters_changed(self) -> None:
        if self._parameters_edit.isModified():
            self._start_scan()

    def _start_scan(self) -> None:
        self._parameters_edit.setModified(False)
        query = self._query_box.query if self._query_checkbox.isChecked() else None
        generate = partial(
            generate_draft,
            location=self._location,
            directory=Path(self._directory_edit.text()),
            table=None if query else self._table_combo.currentText() or None,
            class_name=self._class_combo.currentData(),
            source_settings={
                "query": query,
                "encoding": self._encoding_combo.currentData(),
                "data_view_parameters": parse_view_parameters(self._parameters_edit.text()),
                **self._file_layout.overrides,
            },
        )
        self._set_draft(RuleDraft(self._draft.table_names))
        set_label_status(self._status_label, "Reading the source…")
        self._scan_task.start(generate)

    def _on_draft_generated(self, draft: RuleDraft) -> None:
        self._set_draft(draft)
        set_choices(self._table_combo, draft.table_names or [])
        self._form.setRowVisible(self._table_combo, draft.table_names is not None)
        self._form.setRowVisible(self._query_checkbox, bool(draft.table_names))
        if draft.rule and draft.discovery:
            source = draft.rule.source
            qualified_name = ".".join(filter(None, (source.schema, source.table, source.data_view)))
            self._table_combo.setEditText(qualified_name)
            self._show_file_settings(self._file_layout.show_settings(source))
            self._show_classes(draft.discovery, draft.rule.definition.class_)
            properties = format_count(len(draft.rule.definition.properties), "property")
            summary = (
                f"{properties} found in {draft.discovery.coverage}; the key is"
                f" {draft.key_description}. You can deselect and rename properties in the editor."
            )
            status = join_messages([summary, *draft.discovery.warnings], "\n")
        elif draft.table_names:
            status = "Select the table that contains the cases."
        else:
            self._form.setRowVisible(self._parameters_edit, True)
            status = "Type the name of the data view that lists the cases, and press Enter."
        set_label_status(self._status_label, status)

    def _show_file_settings(self, names: Collection[str]) -> None:
        for name, (_, control) in self._file_layout.rows.items():
            self._form.setRowVisible(control, name in names)

    def _show_classes(self, discovery: DiscoveryResult, selected_class: str | None) -> None:
        combo = self._class_combo
        combo.clear()
        combo.addItem(f"All classes ({format_count(discovery.class_counts.total(), 'case')})", None)
        for class_name, case_count in discovery.class_counts.most_common(MAX_LISTED_CLASSES):
            if class_name:
                combo.addItem(f"{class_name} ({format_count(case_count, 'case')})", class_name)
        combo.setCurrentIndex(max(combo.findData(selected_class), 0))
        self._form.setRowVisible(combo, combo.count() > 1)

    def _set_draft(self, draft: RuleDraft) -> None:
        self._draft = draft
        has_classes = len(list_classes(draft)) > 1
        self._form.setRowVisible(self._per_class_checkbox, has_classes)
        if draft.rule and not has_classes:
            self._per_class_checkbox.setChecked(False)
        self._table_list.clear()
        tables = build_plan(draft.rule).tables if draft.rule else ()
        for table in tables:
            name = table.name.removeprefix(f"{DRAFT_NAME}_") if table.path else "Root table"
            columns = table.get_columns_by_role("key", "subscript", "value")[:MAX_LISTED_COLUMNS]
            column_names = ", ".join(column.name for column in columns)
            QTreeWidgetItem(self._table_list, [name, column_names]).setIcon(0, get_icon("table"))
        resize_columns(self._table_list, max_width=220)
        for button in (self._create_button, self._run_button):
            button.setEnabled(draft.rule is not None)

    def _create_rule(self, *, should_run: bool) -> None:
        assert self._draft.rule
        name = self._name_edit.text().strip() or DEFAULT_RULE_NAME
        directory = Path(self._directory_edit.text()).expanduser().absolute()
        rule = self._draft.rule
        class_names = list_classes(self._draft) if self._per_class_checkbox.isChecked() else []
        has_other_cases = bool(class_names) and may_have_other_cases(self._draft)
        self._should_run = should_run

        def create_rules(handle: TaskHandle) -> list[Path]:
            rules = {name: rule}
            if class_names:
                rules = generate_class_rules(
                    rule, class_names, handle.check_cancelled, has_other_cases=has_other_cases
                )
            return save_new_rules(rules, directory)

        self._create_task.start(create_rules)

    def _on_rules_created(self, files: list[Path]) -> None:
        self.accept()
        for file in files:
            self.created.emit(file, self._should_run)

    def _show_error(self, error: BixError) -> None:
        if isinstance(error, SourceEncodingError) and not self._encoding_combo.count():
            self._encoding_combo.addItem("Unicode", None)
            for encoding in _FALLBACK_ENCODINGS:
                self._encoding_combo.addItem(encoding, encoding)
            self._form.setRowVisible(self._encoding_combo, True)
        elif isinstance(error, FileLayoutError):
            self._show_file_settings(self._file_layout.rows)
        set_label_status(self._status_label, str(error), "bad")
