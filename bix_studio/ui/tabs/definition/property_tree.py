"""The property tree's view and cell editors."""

from functools import partial

from PySide6.QtCore import (
    QAbstractItemModel,
    QEvent,
    QItemSelectionModel,
    QSignalBlocker,
    Qt,
    QTimer,
)
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QComboBox,
    QLineEdit,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeView,
    QWidget,
)

from bix_studio.rules.property_path import CASE_PATH, PropertyPath
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from bix_studio.ui.tabs.definition.property_model import PropertyModel
from bix_studio.ui.tabs.definition.property_nodes import PropertyNode
from bix_studio.ui.widgets.builders import ModelIndex, add_widget_shortcut, create_combo_box
from bix_studio.ui.widgets.cell_text import set_cell_text
from bix_studio.ui.widgets.choices import TYPE_LABELS

AUTO_EXPAND_MAX_NODES = 300
_MUTED_COLUMNS = (PropertyColumn.FILL_RATE, PropertyColumn.EXAMPLE)
_COLUMN_WIDTHS = (195, 84, 130, 54, 46, 60)


class PropertyDelegate(QStyledItemDelegate):
    """Edits each cell that has an edit text: the Type column with a combo box, others as text."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        column = index.column()
        if column == PropertyColumn.NAME:
            super().initStyleOption(option, index)
        else:
            set_cell_text(option, index.data(), is_muted=column in _MUTED_COLUMNS)

    def createEditor(  # type: ignore[override]  # Qt accepts None for a read-only cell.
        self, parent: QWidget, option: QStyleOptionViewItem, index: ModelIndex
    ) -> QWidget | None:
        if not _is_editable(index):
            return None
        if index.column() != PropertyColumn.TYPE:
            return super().createEditor(parent, option, index)
        combo_box = create_combo_box("Type", TYPE_LABELS.items())
        combo_box.setParent(parent)
        combo_box.activated.connect(lambda: self.commitData.emit(combo_box))
        return combo_box

    def editorEvent(
        self,
        event: QEvent,
        model: QAbstractItemModel,
        option: QStyleOptionViewItem,
        index: ModelIndex,
    ) -> bool:
        assert isinstance(model, PropertyModel)
        model.make_checkable(index)
        return super().editorEvent(event, model, option, index)

    def setEditorData(self, editor: QWidget, index: ModelIndex) -> None:
        if isinstance(editor, QComboBox):
            editor.setCurrentIndex(editor.findData(index.data(Qt.ItemDataRole.EditRole)))
        elif isinstance(editor, QLineEdit) and not editor.isModified():  # Keeps typed text.
            super().setEditorData(editor, index)
            editor.selectAll()

    def setModelData(self, editor: QWidget, model: QAbstractItemModel, index: ModelIndex) -> None:
        if isinstance(editor, QComboBox):
            model.setData(index, editor.currentData())
        else:
            super().setModelData(editor, model, index)


class PropertyTree(QTreeView):
    """A checkable view of a `PropertyModel`.

    "Selected" means checked, and thus in the rule; "highlighted" means Qt's row selection.
    """

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self.setObjectName("definition.properties")
        self.setAccessibleName("Properties")
        self.setUniformRowHeights(True)
        self.setIndentation(16)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.property_model = PropertyModel(self, document)
        self.setModel(self.property_model)
        self.setItemDelegate(PropertyDelegate(self))
        for column, width in enumerate(_COLUMN_WIDTHS):
            self.setColumnWidth(column, width)

        # View state that is restored after a model reset.
        self._expanded_by_path: dict[PropertyPath, bool] = {}
        self._current_path = CASE_PATH
        self._scroll_position = 0
        self._typed_cell: tuple[PropertyColumn, str] | None = None  # An open editor's text.
        self._is_filtered = False

        add_widget_shortcut(self, "F2", lambda: self.edit_current_row(PropertyColumn.MAP_TO))
        # So that a screen reader announces the row as checkable.
        self.selectionModel().currentChanged.connect(self.property_model.make_checkable)
        self.expanded.connect(partial(self._save_expansion, True))
        self.collapsed.connect(partial(self._save_expansion, False))
        self.property_model.modelAboutToBeReset.connect(self._save_view_state)
        self.property_model.modelReset.connect(self._restore_view_state)
        self.property_model.check_requested.connect(self._on_check_requested)
        if not self.property_model.is_large:  # Otherwise it is filled after the first validation.
            self.property_model.refresh()

    def get_highlighted_nodes(self) -> list[PropertyNode]:
        """Return the nodes of the highlighted rows."""
        nodes: dict[PropertyNode, None] = {}
        for row_range in self.selectionModel().selection().toList():
            siblings = self.property_model.get_node(row_range.parent()).visible_children
            nodes |= dict.fromkeys(siblings[row_range.top() : row_range.bottom() + 1])
        return list(nodes)

    def highlight_path(self, path: PropertyPath) -> None:
        """Make `path` the current row and the only highlighted one, if it is visible."""
        index = self.property_model.get_index(path)
        if index.isValid():
            flag = self.selectionModel().SelectionFlag
            self.selectionModel().setCurrentIndex(index, flag.ClearAndSelect | flag.Rows)

    def edit_current_row(self, column: PropertyColumn) -> None:
        """Open the editor of `column` in the current row, if that cell is editable."""
        index = self.currentIndex().siblingAtColumn(column)
        if _is_editable(index):
            self.edit(index)

    def apply_filter(self, search_text: str, *, selected_only: bool) -> None:
        """Filter the rows, and expand all matches until the filter is cleared."""
        self._is_filtered = bool(search_text.strip()) or selected_only
        self.property_model.set_filter(search_text, selected_only=selected_only)
        self._expand_rows()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space:  # It toggles the row's checkbox from any column.
            index = self.currentIndex().siblingAtColumn(PropertyColumn.NAME)
            self.selectionModel().setCurrentIndex(index, QItemSelectionModel.SelectionFlag.NoUpdate)
        super().keyPressEvent(event)

    def _on_check_requested(self, node: PropertyNode, selected: bool) -> None:
        """Apply a checkbox click to all highlighted rows."""
        # Qt does not highlight a row whose checkbox is clicked, so F2 would edit another row.
        if node not in self.get_highlighted_nodes():
            self.highlight_path(node.path)
        leaves = [
            leaf
            for highlighted_node in self.get_highlighted_nodes()
            for leaf in highlighted_node.iter_visible_leaves()
        ]
        # Deferred, because the edit may reset the model while Qt still uses the clicked index.
        commands = self.property_model.commands
        QTimer.singleShot(0, self, lambda: commands.set_selected(leaves, selected))

    def _get_visible_parent_paths(self) -> list[PropertyPath]:
        nodes = self.property_model.nodes
        return [path for path, node in nodes.items() if node.visible_children and node.parent]

    def _save_expansion(self, is_expanded: bool, index: ModelIndex) -> None:
        self._expanded_by_path[self.property_model.get_node(index).path] = is_expanded

    def _expand_rows(self) -> None:
        expand_by_default = len(self.property_model.nodes) <= AUTO_EXPAND_MAX_NODES
        self.scheduleDelayedItemsLayout()  # Otherwise each expansion lays out the rows.
        for path in self._get_visible_parent_paths():
            node = self.property_model.nodes[path]
            is_unused_lookup = node.is_lookup and not node.selected_count
            is_expanded = self._expanded_by_path.get(
                path, expand_by_default and not is_unused_lookup
            )
            with QSignalBlocker(self):  # Only the user's own expansions are saved.
                index = self.property_model.get_index(path)
                self.setExpanded(index, is_expanded or self._is_filtered)

    def _save_view_state(self) -> None:
        self._current_path = self.property_model.get_node(self.currentIndex()).path
        self._scroll_position = self.verticalScrollBar().value()
        self._typed_cell = None
        for column in (PropertyColumn.MAP_TO, PropertyColumn.LENGTH):
            if editor := self._get_line_edit(column):
                self._typed_cell = (column, editor.text())

    def _get_line_edit(self, column: PropertyColumn) -> QLineEdit | None:
        editor = self.indexWidget(self.currentIndex().siblingAtColumn(column))
        return editor if isinstance(editor, QLineEdit) else None

    def _restore_view_state(self) -> None:
        self._expand_rows()
        self.highlight_path(self._current_path)
        if self._scroll_position:
            self.executeDelayedItemsLayout()  # Updates the scroll bar's range.
        self.verticalScrollBar().setValue(self._scroll_position)
        if self._typed_cell and self.currentIndex().isValid():
            column, text = self._typed_cell
            self.edit_current_row(column)
            if (editor := self._get_line_edit(column)) and editor.text() != text:
                editor.setText(text)
                editor.setModified(True)


def _is_editable(index: ModelIndex) -> bool:
    return index.data(Qt.ItemDataRole.EditRole) is not None
