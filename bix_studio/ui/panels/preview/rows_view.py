"""The table of preview rows, which distinguishes null from empty text."""

import csv
import io
from collections.abc import Sequence

from PySide6.QtCore import (
    QItemSelection,
    QItemSelectionModel,
    QItemSelectionRange,
    QObject,
    QPoint,
    QSignalBlocker,
    Qt,
    Signal,
)
from PySide6.QtGui import (
    QContextMenuEvent,
    QGuiApplication,
    QKeyEvent,
    QKeySequence,
    QStandardItemModel,
)
from PySide6.QtWidgets import (
    QAbstractItemView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from bix_studio.formatting import truncate_text
from bix_studio.plan.tables import Column
from bix_studio.rules.value_types import NUMERIC_TYPES, get_sort_key_function
from bix_studio.ui.panels.preview.quality_header import SORT_BUTTON_WIDTH, QualityHeader
from bix_studio.ui.widgets.builders import ModelIndex, escape_tooltip
from bix_studio.ui.widgets.cell_text import set_cell_text
lazy from bix_studio.engine.design.column_profile import ColumnQuality
lazy from bix_studio.engine.design.preview import PreviewTable

Role = Qt.ItemDataRole
type PreviewRow = tuple[str | None, ...]
type PreviewRows = Sequence[PreviewRow]

MAX_AUTO_SIZED_COLUMNS = 200
MAX_MEASURED_ROWS = 20
MAX_COLUMN_WIDTH = 280
_NUMBER_ALIGNMENT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class PreviewTableModel(QStandardItemModel):
    """A model of a subset of a preview table's columns.

    The base class holds only the dimensions, which a view reads many times for each cell.
    """

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.columns: list[tuple[int, Column]] = []  # Each with its index in a row.
        self.rows: PreviewRows = ()
        self.qualities: Sequence[ColumnQuality] = ()  # By section.
        self._row_order: Sequence[int] = ()  # For each displayed row, its index in `rows`.

    def set_rows(self, columns: list[tuple[int, Column]], rows: PreviewRows) -> None:
        """Replace the columns and rows."""
        self.beginResetModel()
        self.columns = columns
        self.rows = rows
        self._row_order = range(len(rows))
        with QSignalBlocker(self):
            self.setRowCount(0)
            self.setColumnCount(len(columns))
            self.setRowCount(len(rows))
        self.endResetModel()

    def sort_rows(self, section: int | None, *, descending: bool = False) -> None:
        """Sort by the values of `section`, with nulls last. None restores the source's order."""
        self.beginResetModel()
        self._row_order = range(len(self.rows))
        if section is not None:
            value_index, column = self.columns[section]
            values = [row[value_index] for row in self.rows]
            get_key = get_sort_key_function(column.data_type)
            keys = {
                index: get_key(value) for index, value in enumerate(values) if value is not None
            }
            self._row_order = [
                *sorted(keys, key=keys.__getitem__, reverse=descending),
                *(index for index, value in enumerate(values) if value is None),
            ]
        self.endResetModel()

    def get_column(self, section: int) -> Column:
        """Return the column that is displayed at `section`."""
        return self.columns[section][1]

    def get_unsorted_index(self, row: int) -> int:
        """Return the index in `rows` of the displayed `row`."""
        return self._row_order[row]

    def get_value(self, row: int, section: int) -> str | None:
        """Return the value of a displayed cell."""
        return self.rows[self._row_order[row]][self.columns[section][0]]

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole
    ) -> str | None:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.columns):
            return None
        column = self.get_column(section)
        if role == Role.ToolTipRole:
            quality = str(self.qualities[section]) if self.qualities else ""
            lines = (column.name, column.describe_source(), quality)
            return escape_tooltip("\n".join(filter(None, lines)))
        return column.name if role == Role.DisplayRole else None

    def data(self, index: ModelIndex, role: int = Role.DisplayRole) -> object:
        if role == Role.DisplayRole:
            return format_cell(self.get_value(index.row(), index.column()))
        if role == Role.ToolTipRole:
            value = self.get_value(index.row(), index.column())
            tooltip = "Null" if value is None else truncate_text(value, 2000) or "Empty text"
            return escape_tooltip(tooltip)
        return None


class PreviewCellDelegate(QStyledItemDelegate):
    """Aligns numbers to the right, and shows null and empty text in grey italics."""

    def __init__(self, model: PreviewTableModel) -> None:
        super().__init__(model)
        self._model = model

    def initStyleOption(self, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        section = index.column()
        value = self._model.get_value(index.row(), section)
        set_cell_text(option, format_cell(value), is_muted=not value)
        if not value:
            option.font.setItalic(True)
        if self._model.get_column(section).data_type.type in NUMERIC_TYPES:
            option.displayAlignment = _NUMBER_ALIGNMENT


class PreviewTableView(QTableView):
    """A view of a `PreviewTableModel`, with accessible name `name`."""

    menu_requested = Signal(QPoint, int, int)  # Screen position, row (-1 for the header), section.

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.table_model = PreviewTableModel(self)
        self.setModel(self.table_model)
        self.setItemDelegate(PreviewCellDelegate(self.table_model))
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        self.quality_header = QualityHeader()
        self.setHorizontalHeader(self.quality_header)
        self.quality_header.sort_requested.connect(self._cycle_sort_order)
        self.quality_header.customContextMenuRequested.connect(self._request_header_menu)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ContiguousSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)

    def set_rows(
        self,
        table: PreviewTable,
        rows: PreviewRows,
        roles: tuple[str, ...],
        qualities: Sequence[ColumnQuality] = (),
    ) -> None:
        """Show `rows` in the columns of `table` that have one of `roles`.

        If exactly one column was added since the last call, scroll to it.
        """
        columns = [
            (value_index, column)
            for value_index, column in enumerate(table.table.columns)
            if column.role in roles
        ]
        previous_paths = {column.path for _, column in self.table_model.columns}
        added_sections = [
            section
            for section, (_, column) in enumerate(columns)
            if column.path not in previous_paths
        ]
        sort_order = self.quality_header.sort_order
        sorted_column = sort_order and self.table_model.get_column(sort_order[0])
        self.quality_header.sort_order = None
        self.table_model.qualities = [qualities[index] for index, _ in columns if qualities]
        self.quality_header.qualities = self.table_model.qualities
        self.table_model.set_rows(columns, rows)
        for section, (_, column) in enumerate(columns):
            if sort_order and column == sorted_column:
                self.sort_rows(section, descending=sort_order[1])
        self._resize_columns()
        if len(added_sections) == 1 and len(columns) > len(previous_paths) > 0:
            self.updateGeometries()
            self.scrollTo(self.table_model.index(0, added_sections[0]))

    def sort_rows(self, section: int | None, *, descending: bool = False) -> None:
        """Sort the rows by `section`; None restores the source's order."""
        self.clearSelection()
        self.quality_header.sort_order = None if section is None else (section, descending)
        self.table_model.sort_rows(section, descending=descending)

    def get_selected_ranges(self) -> list[QItemSelectionRange]:
        """Return copies of the selected ranges.

        `QItemSelection.first` would return a pointer into a selection that is freed at once.
        """
        return self.selectionModel().selection().toList()

    def get_selected_section(self) -> int | None:
        """Return the selected column, if exactly one whole column of several rows is selected."""
        ranges = self.get_selected_ranges()
        row_count = len(self.table_model.rows)
        if len(ranges) == 1 and ranges[0].width() == 1 and ranges[0].height() == row_count > 1:
            return int(ranges[0].left())
        return None

    def scroll_to_section(self, section: int) -> None:
        """Scroll horizontally until the column at `section` is visible."""
        self.scrollTo(self.table_model.index(max(self.rowAt(0), 0), section))

    def copy_selection(self) -> None:
        """Copy the selected cells, tab-separated. Whole columns include their names."""
        ranges = self.get_selected_ranges()
        if not ranges:
            return
        model = self.table_model
        cells = ranges[0]
        sections = range(cells.left(), cells.right() + 1)
        value_indices = [model.columns[section][0] for section in sections]
        rows = [
            list(map(model.rows[model.get_unsorted_index(row)].__getitem__, value_indices))
            for row in range(cells.top(), cells.bottom() + 1)
        ]
        if len(rows) == len(sections) == 1:
            QGuiApplication.clipboard().setText(rows[0][0] or "")
            return
        if len(rows) == len(model.rows):
            rows.insert(0, [model.get_column(section).name for section in sections])
        buffer = io.StringIO()
        csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(rows)
        QGuiApplication.clipboard().setText(buffer.getvalue())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_control_space = (
            event.key() == Qt.Key.Key_Space
            and event.modifiers() == Qt.KeyboardModifier.ControlModifier
        )
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy_selection()
        elif is_control_space:
            section = max(self.currentIndex().column(), 0)
            last_cell = self.table_model.index(len(self.table_model.rows) - 1, section)
            self.selectionModel().select(
                QItemSelection(self.table_model.index(0, section), last_cell),
                QItemSelectionModel.SelectionFlag.ClearAndSelect,
            )
        elif event.key() == Qt.Key.Key_Escape:
            self.clearSelection()
        else:
            super().keyPressEvent(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        index = self.indexAt(event.pos())
        if event.reason() == QContextMenuEvent.Reason.Keyboard:
            index = self.currentIndex()
        if index.isValid():
            position = self.viewport().mapToGlobal(self.visualRect(index).center())
            self.menu_requested.emit(position, index.row(), index.column())

    def _request_header_menu(self, position: QPoint) -> None:
        if (section := self.quality_header.logicalIndexAt(position)) >= 0:
            self.selectColumn(section)
            self.menu_requested.emit(self.quality_header.mapToGlobal(position), -1, section)

    def _cycle_sort_order(self, section: int) -> None:
        """Sort ascending, then descending, then in the source's order."""
        sort_order = self.quality_header.sort_order
        if section < 0 or sort_order == (section, True):
            self.sort_rows(None)
        else:
            self.sort_rows(section, descending=sort_order == (section, False))

    def _resize_columns(self) -> None:
        measured_rows = self.table_model.rows[:MAX_MEASURED_ROWS]
        columns = self.table_model.columns[:MAX_AUTO_SIZED_COLUMNS]
        for section, (value_index, column) in enumerate(columns):
            texts = [(row[value_index] or "null")[:60] for row in measured_rows]
            metrics = self.fontMetrics()
            width = max(
                metrics.horizontalAdvance(max(texts, key=len, default="")) + 22,
                metrics.horizontalAdvance(column.name) + SORT_BUTTON_WIDTH + 8,
            )
            self.setColumnWidth(section, min(width, MAX_COLUMN_WIDTH))


def format_cell(value: str | None) -> str:
    """Return `value` on one line, distinguishing null from empty text."""
    if value is None:
        return "null"
    return truncate_text(value, 200).replace("\r", "").replace("\n", "↵") or '""'
