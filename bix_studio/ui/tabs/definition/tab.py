"""The Definition tab: class, output format, property tree and output tables."""

from functools import partial

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit, QSplitter, QWidget

from bix_studio.formatting import format_count
from bix_studio.messages import join_messages
from bix_studio.rules.shaping_edits import get_selection_source
from bix_studio.ui.dialogs.base import show_error
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.model.field_binder import FieldBinder, parse_field_index
from bix_studio.ui.tabs.definition.actions_menu import PropertyActionsMenu
from bix_studio.ui.tabs.definition.diagram import TableDiagram
from bix_studio.ui.tabs.definition.property_tree import PropertyTree
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.theme import get_icon
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    add_widget_shortcut,
    create_button,
    create_hbox,
    create_label,
    create_scroll_area,
    create_search_edit,
    create_vbox,
    escape_tooltip,
    set_accessible_name,
    set_choices,
    wrap_layout,
)
from bix_studio.ui.widgets.choices import FORMAT_LABELS
lazy from bix_studio.engine.design.schema_export import resolve_all_properties

MAX_LISTED_CLASSES = 200
MIN_WIDTH_WITH_DIAGRAM = 920
_SPLITTER_SIZES = [625, 415]


class DefinitionTab(QWidget):
    """Edits the rule's `definition` section."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._is_narrow = False
        binder = FieldBinder(self, document)
        self._class_combo_box = binder.create_editable_combo_box("definition.class_", "All classes")
        self._class_combo_box.setAccessibleName("Class")
        self.search_edit = create_search_edit("Find a property")
        self.search_edit.addAction(get_icon("magnify"), QLineEdit.ActionPosition.LeadingPosition)
        self._selected_only_checkbox = QCheckBox("Selected only")
        self.tree = PropertyTree(document)
        self.tree.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.diagram = TableDiagram()
        self.diagram.setObjectName("definition.tables")
        self.actions_menu = PropertyActionsMenu(self, document, self.tree)
        self._status_label = ElidedLabel()
        self._scan_button = create_button("Scan all", self._toggle_full_scan, tone="link")
        self._rediscover_button = create_button("Rediscover", document.start_discovery, tone="link")
        self._freeze_task = BackgroundTask(
            self, self.tree.property_model.commands.freeze_properties, partial(show_error, self)
        )

        status_bar = create_hbox(
            self._status_label, self._scan_button, self._rediscover_button, None, spacing=4
        )
        self.setLayout(
            create_vbox(
                self._create_header(binder), (self._create_splitter(), 1), status_bar, spacing=4
            )
        )

        self.search_edit.textChanged.connect(self._apply_filter)
        self.search_edit.returnPressed.connect(self._focus_first_match)
        add_widget_shortcut(self.search_edit, "Down", self._focus_first_match)
        self._selected_only_checkbox.toggled.connect(self._apply_filter)
        self.tree.property_model.counts_changed.connect(self._update_status)
        self.tree.customContextMenuRequested.connect(self._show_context_menu)
        self.diagram.table_activated.connect(self.actions_menu.open_rename_table_dialog)
        self.actions_menu.freeze_requested.connect(self._start_freeze)
        document.validated.connect(self._update_diagram)
        document.discovery_changed.connect(self._update_class_choices)
        document.discovery_task.status_changed.connect(self._status_label.set_status)

    def focus_field(self, field: str) -> None:
        """Focus the tree, and highlight the property that `field` refers to."""
        self.search_edit.clear()
        index = parse_field_index(field)
        if index is not None and field.startswith("definition.calculated_columns"):
            calculation = self._document.rule.definition.calculated_columns[index]
            self.actions_menu.shaping.edit_formula(calculation)
            return
        if index is not None:
            selection = self._document.rule.definition.properties[index]
            self.tree.highlight_path(get_selection_source(selection))
        self.tree.setFocus()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Collapse the diagram when the tab becomes too narrow for it and the tree."""
        is_narrow = self.width() < MIN_WIDTH_WITH_DIAGRAM
        if is_narrow != self._is_narrow:
            self._is_narrow = is_narrow
            self._splitter.setSizes([1, 0] if is_narrow else _SPLITTER_SIZES)

    def _create_header(self, binder: FieldBinder) -> QHBoxLayout:
        class_group_checkbox = binder.create_checkbox(
            "definition.class_group", "Class group", "Include all classes of the class group."
        )
        all_properties_checkbox = binder.create_checkbox(
            "definition.all_properties",
            "Get All Properties",
            "Each run scans the source and adds the unselected properties as text.",
        )
        format_combo_box = binder.create_combo_box("definition.output_format", FORMAT_LABELS)
        return create_hbox(
            create_label("Class", "muted"),
            (self._class_combo_box, 3),
            class_group_checkbox,
            all_properties_checkbox,
            None,
            create_label("Output format", "muted"),
            set_accessible_name(format_combo_box, "Output format"),
        )

    def _create_splitter(self) -> QSplitter:
        actions_button = create_button("Actions", icon_name="chevron-down")
        actions_button.setMenu(self.actions_menu)
        tree_layout = create_vbox(
            create_hbox((self.search_edit, 1), self._selected_only_checkbox, actions_button),
            (self.tree, 1),
            spacing=4,
        )
        diagram_layout = create_vbox(
            create_label("OUTPUT TABLES", "heading"),
            (create_scroll_area(create_vbox(self.diagram)), 1),
            spacing=6,
        )
        diagram_layout.setContentsMargins(6, 4, 0, 0)
        splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(wrap_layout(tree_layout))
        splitter.addWidget(wrap_layout(diagram_layout))
        splitter.setStretchFactor(0, 3)
        splitter.setStretchFactor(1, 2)
        splitter.setCollapsible(1, True)
        splitter.setSizes(_SPLITTER_SIZES)
        self._splitter = splitter
        return splitter

    def _apply_filter(self) -> None:
        self.tree.apply_filter(
            self.search_edit.text(), selected_only=self._selected_only_checkbox.isChecked()
        )

    def _focus_first_match(self) -> None:
        if leaf := next(self.tree.property_model.root.iter_visible_leaves(), None):
            self.tree.highlight_path(leaf.path)
            self.tree.setFocus()

    def _show_context_menu(self, position: QPoint) -> None:
        self.actions_menu.popup(self.tree.viewport().mapToGlobal(position))

    def _update_diagram(self) -> None:
        self.diagram.set_plan(self._document.plan)

    def _update_class_choices(self) -> None:
        if not (discovery := self._document.discovery):
            return
        most_common = discovery.class_counts.most_common(MAX_LISTED_CLASSES)
        case_counts = {name: count for name, count in most_common if name}
        set_choices(self._class_combo_box, list(case_counts))
        is_exact = discovery.has_exact_class_counts
        for index, case_count in enumerate(case_counts.values()):
            tooltip = format_count(case_count, "case" if is_exact else "sampled case")
            self._class_combo_box.setItemData(
                index, escape_tooltip(tooltip), Qt.ItemDataRole.ToolTipRole
            )

    def _update_status(self) -> None:
        is_scanning = self._document.discovery_task.is_running
        discovery = self._document.discovery
        self._scan_button.setText("Stop" if is_scanning else "Scan all")
        self._scan_button.setVisible(is_scanning or bool(discovery and not discovery.is_complete))
        self._rediscover_button.setVisible(not is_scanning)
        if is_scanning:
            self._status_label.set_status("Reading the source…", "muted")
        elif self._document.discovery_error:
            self._status_label.set_status(str(self._document.discovery_error), "bad")
        elif not discovery:
            self._status_label.set_status("The source has not been read.", "muted")
        else:
            root = self.tree.property_model.root
            parts = [
                f"{root.selected_count:,} of {format_count(root.leaf_count, 'property')} selected",
                f"Scanned {discovery.coverage}",
                *discovery.warnings,
            ]
            if paths := self.tree.property_model.find_unmasked_personal_data():
                parts.insert(1, f"{len(paths):,} with likely personal data")
            self._status_label.set_status(join_messages(parts, " · "), "muted")

    def _toggle_full_scan(self) -> None:
        if self._document.discovery_task.is_running:
            self._document.discovery_task.cancel()
            self._update_status()
        else:
            self._document.start_discovery(full_scan=True)

    def _start_freeze(self) -> None:
        rule = self._document.effective_rule
        self._status_label.set_status("Scanning all cases…", "muted")
        self._freeze_task.start(lambda _handle: resolve_all_properties(rule))
