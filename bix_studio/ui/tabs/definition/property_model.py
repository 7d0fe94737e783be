"""The item model of the property tree."""

from PySide6.QtCore import QModelIndex, QObject, QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtGui import QStandardItemModel

from bix_studio.errors import BixError
from bix_studio.plan.tables import Plan
from bix_studio.rules.property_path import PropertyPath
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tabs.definition.property_cells import (
    PropertyColumn,
    format_tooltip,
    get_check_state,
    get_display_text,
    get_edit_text,
    get_node_icon,
)
from bix_studio.ui.tabs.definition.property_commands import (
    MAX_SYNCHRONOUS_PATH_COUNT,
    PropertyCommands,
)
from bix_studio.ui.tabs.definition.property_nodes import (
    PropertyNode,
    Selections,
    assign_output_names,
    assign_rows,
    assign_selections,
    build_nodes,
    find_matching_nodes,
    group_selections,
)
from bix_studio.ui.tasks import STEP_INTERVAL_MS, BackgroundTask
from bix_studio.ui.widgets.builders import ROOT_INDEX, ModelIndex
from bix_studio.ui.widgets.choices import TYPE_LABELS

Role = Qt.ItemDataRole

type _Tree = tuple[dict[PropertyPath, PropertyNode], set[PropertyPath], Selections]


_HEADERS = ("Property", "Type", "Map to", "Length", "Filled", "Example")
_CHECKABLE_FLAGS = (
    Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable | Qt.ItemFlag.ItemIsUserCheckable
)
_FLAGS_ROLE = Role.StandardItemFlagsRole
_NODE_ID_ROLE = Role.UserRole  # Set for each row that has children.


class PropertyModel(QStandardItemModel):
    """Presents a document's discovered and selected properties, filtered by a search text.

    The base class holds only the visible rows' structure, so that a view can lay out thousands of
    them without calling Python. A cell is read-only if its edit text is None.
    The model is reset only when its visible rows change; other edits emit `dataChanged`.
    """

    counts_changed = Signal()
    check_requested = Signal(object, bool)  # The node, and whether to select it.

    def __init__(self, parent: QObject, document: RuleDocument) -> None:
        super().__init__(parent)
        self.setHorizontalHeaderLabels(_HEADERS)
        self._document = document
        self.commands = PropertyCommands(document)
        self.nodes = build_nodes((), ())
        self._nodes_by_id = list(self.nodes.values())
        self._discovered_paths: set[PropertyPath] = set()
        self._structure_key: object = None
        self._named_plan: Plan | None = None  # The plan whose names the nodes have.
        self._search_text = ""
        self._build_task = BackgroundTask(self, self._install_tree, document.edit_rejected.emit)
        self._selected_only = False
        self._refresh_timer = QTimer(self, singleShot=True, interval=STEP_INTERVAL_MS)
        self._refresh_timer.timeout.connect(self.refresh)
        document.changed.connect(self._on_rule_changed)
        document.validated.connect(self._on_validated)
        document.discovery_changed.connect(self._on_discovery_changed)
        document.lookup_catalog.changed.connect(self.refresh)

    @property
    def root(self) -> PropertyNode:
        """The invisible node that represents the case."""
        return self._nodes_by_id[0]

    @property
    def is_large(self) -> bool:
        """Whether the nodes are built in the background."""
        document = self._document
        path_count = max(len(document.rule.definition.properties), document.scanned_leaf_count)
        return path_count > MAX_SYNCHRONOUS_PATH_COUNT

    def get_node(self, index: ModelIndex) -> PropertyNode:
        """Return the node at `index`, or the root if `index` is invalid."""
        if not index.isValid():
            return self.root
        parent = self._nodes_by_id[super().data(index.parent(), _NODE_ID_ROLE) or 0]
        return parent.visible_children[index.row()]

    def make_checkable(self, index: ModelIndex) -> None:
        """Let the user check the row of `index`. Doing so for every row at once would be slow."""
        if index.isValid():
            with QSignalBlocker(self):
                name_index = index.sibling(index.row(), PropertyColumn.NAME)
                super().setData(name_index, _CHECKABLE_FLAGS.value, _FLAGS_ROLE)

    def get_index(self, path: PropertyPath, column: int = PropertyColumn.NAME) -> QModelIndex:
        """Return the index of `path`; it is invalid if the path is unknown or filtered out."""
        node = self.nodes.get(path)
        if node is None or node.row is None or node.parent is None:
            return QModelIndex()
        return self.index(node.row, column, self.get_index(node.parent.path))

    def set_filter(self, search_text: str, *, selected_only: bool) -> None:
        """Show only values whose path contains `search_text`, ignoring case."""
        self._search_text = search_text.strip().casefold()
        self._selected_only = selected_only
        self._show_nodes(self._find_matching_nodes())

    def find_unmasked_personal_data(self) -> list[PropertyPath]:
        """Return the written values that probably hold personal data, and have no mask."""
        writes_all = self._document.rule.definition.all_properties
        return [
            node.path
            for node in self._nodes_by_id
            if node.personal_data and (not node.selection.mask if node.selection else writes_all)
        ]

    def toggle_group_mode(self, node: PropertyNode) -> None:
        """Convert a page to a group, or a group to a page."""
        self.commands.toggle_group_mode(node)
        self.refresh()  # The rule is unchanged if nothing below `node` is selected.

    def refresh(self) -> None:
        """Update the nodes from the document's rule and discovery result."""
        # Without a key the nodes are rebuilt, which for a large rule is done in the background.
        selections = group_selections(self._document.rule) if self._structure_key else {}
        if self._get_structure_key(selections) != self._structure_key:
            self._rebuild_nodes()
        else:
            self._emit_data_changed(assign_selections(self._nodes_by_id, selections))
            if not self.is_large:  # Otherwise the plan is built in the background, by validation.
                self._update_output_names()
            if self._selected_only:  # A deselected row stays, so that the keyboard keeps its row.
                self._show_nodes(self._find_matching_nodes() | self._get_visible_nodes())
        self.counts_changed.emit()

    def _on_rule_changed(self) -> None:
        if self.is_large and self._structure_key:
            self._refresh_timer.start()
        else:
            self.refresh()

    def _on_discovery_changed(self) -> None:
        if self._document.discovery_task.is_running:  # A scan has started: only the status changes.
            self.counts_changed.emit()
        else:
            self.refresh()

    def _get_structure_key(self, selections: Selections) -> object:
        """Return a value that changes whenever the nodes must be rebuilt."""
        return (
            self._document.discovery_count,
            self._document.lookup_catalog.pages,
            dict(self.commands.user_mode_overrides),
            selections.keys() - self._discovered_paths,
        )

    def _rebuild_nodes(self) -> None:
        discovery = self._document.discovery
        revision = self._document.revision
        get_overrides = self.commands.get_mode_overrides
        lookup_pages = [page for _, page in self._document.lookup_catalog.pages]

        def build_tree(_handle: object = None) -> _Tree:
            tree = discovery.build_tree(get_overrides(revision.rule)) if discovery else ()
            selections = group_selections(revision.rule)
            nodes = build_nodes(tree, selections, lookup_pages)
            assign_selections(nodes.values(), selections)
            assign_output_names(nodes.values(), revision.plan)
            return nodes, {path for path, node in nodes.items() if node.discovered}, selections

        if self.is_large:
            self._structure_key = None  # Any edit before the result arrives restarts the task.
            self._build_task.start(build_tree)
        else:
            self._build_task.cancel()
            self._install_tree(build_tree())

    def _install_tree(self, tree: _Tree) -> None:
        self.beginResetModel()
        self.nodes, self._discovered_paths, selections = tree
        self._nodes_by_id = list(self.nodes.values())
        self._named_plan = self._document.plan
        self._structure_key = self._get_structure_key(selections)
        self._replace_rows(self._find_matching_nodes())
        self.endResetModel()
        self.counts_changed.emit()

    def _update_output_names(self) -> None:
        self._named_plan = self._document.plan
        self._emit_data_changed(assign_output_names(self._nodes_by_id, self._named_plan))

    def _on_validated(self) -> None:
        if self._build_task.is_running:
            return
        if self._structure_key is None:  # A large rule has just been opened.
            self.refresh()
        elif self.is_large and self._document.plan is not self._named_plan:
            self._update_output_names()

    def _emit_data_changed(self, nodes: list[PropertyNode]) -> None:
        """Emit one `dataChanged` range for each parent of `nodes`."""
        rows_by_parent: dict[PropertyPath, list[int]] = {}
        for node in nodes:
            if node.parent and node.row is not None:
                rows_by_parent.setdefault(node.parent.path, []).append(node.row)
        for parent_path, rows in rows_by_parent.items():
            parent = self.get_index(parent_path)
            self.dataChanged.emit(
                self.index(min(rows), PropertyColumn.NAME, parent),
                self.index(max(rows), PropertyColumn.EXAMPLE, parent),
            )

    def _find_matching_nodes(self) -> set[PropertyNode]:
        if not (self._search_text or self._selected_only):
            return set(self._nodes_by_id[1:])
        return find_matching_nodes(self.root, self._search_text, selected_only=self._selected_only)

    def _get_visible_nodes(self) -> set[PropertyNode]:
        return {node for node in self._nodes_by_id if node.row is not None}

    def _show_nodes(self, nodes: set[PropertyNode]) -> None:
        if nodes != self._get_visible_nodes():
            self.beginResetModel()
            self._replace_rows(nodes)
            self.endResetModel()

    def _replace_rows(self, visible_nodes: set[PropertyNode]) -> None:
        """Show only `visible_nodes`. Call this during a model reset."""
        assign_rows(self._nodes_by_id, visible_nodes)
        with QSignalBlocker(self):
            self.setRowCount(0)
            self._add_rows(self.root, ROOT_INDEX)

    def _add_rows(self, parent: PropertyNode, parent_index: QModelIndex) -> None:
        if parent_index.isValid():
            self.insertColumns(0, len(_HEADERS), parent_index)
        self.insertRows(0, len(parent.visible_children), parent_index)
        for row, node in enumerate(parent.visible_children):
            if node.visible_children:
                index = self.index(row, PropertyColumn.NAME, parent_index)
                super().setData(index, node.node_id, _NODE_ID_ROLE)
                self._add_rows(node, index)

    def data(self, index: ModelIndex, role: int = Role.DisplayRole) -> object:
        # A repaint asks for seven roles of each cell, so the node is looked up only when needed.
        match role, index.column():
            case Role.DisplayRole, column if column >= 0:
                is_scanned = bool(self._document.discovery)
                return get_display_text(self.get_node(index), column, is_scanned=is_scanned)
            case Role.EditRole, column if column >= 0:
                return get_edit_text(self.get_node(index), column)
            case Role.CheckStateRole, PropertyColumn.NAME:
                return get_check_state(self.get_node(index))
            case Role.DecorationRole, PropertyColumn.NAME:
                return get_node_icon(self.get_node(index))
            case Role.ToolTipRole, PropertyColumn.NAME:
                return format_tooltip(self.get_node(index))
        return None

    def setData(self, index: ModelIndex, value: object, role: int = Role.EditRole) -> bool:
        if not index.isValid():
            return False
        node = self.get_node(index)
        if role == Role.CheckStateRole:
            self.check_requested.emit(node, Qt.CheckState(value) == Qt.CheckState.Checked)
            return True
        text = str(value)
        if role != Role.EditRole or get_edit_text(node, index.column()) in (None, text):
            return False
        try:
            self._apply_edit_text(node, index.column(), text)
        except ValueError as error:
            self._document.edit_rejected.emit(BixError(str(error)))
            return False
        return True

    def _apply_edit_text(self, node: PropertyNode, column: int, text: str) -> None:
        if column == PropertyColumn.TYPE:
            self.commands.set_type([node], next(name for name in TYPE_LABELS if name == text))
        elif column == PropertyColumn.LENGTH:
            self.commands.set_type_limits(node, text)
        elif node.children and (node.selected_count or not node.selection):
            self.commands.rename_table(node.path, text)
        else:
            self.commands.rename_column(node, text)
