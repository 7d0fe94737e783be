"""A diagram of the output tables and the keys that join them."""

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QFont,
    QFontMetrics,
    QMouseEvent,
    QPainter,
    QPainterPath,
    QPaintEvent,
    QPen,
)
from PySide6.QtWidgets import QWidget

from bix_studio.plan.tables import Plan, Table
from bix_studio.rules.property_path import PropertyPath
from bix_studio.ui.theme import AMBER, get_icon

# Dimensions in pixels.
LINE_HEIGHT = 14
PADDING = 5
HORIZONTAL_GAP = 18
VERTICAL_GAP = 5
MAX_BOX_WIDTH = 210
KEY_INDENT = 14


class TableDiagram(QWidget):
    """Draws one box for each table, in one column for each nesting depth."""

    table_activated = Signal(object)  # The path of the double-clicked table.

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Output tables")
        self.setToolTip(
            "Each table's key columns and number of other columns. Double-click to rename a table."
        )
        font = self.font()
        font.setPixelSize(11)
        self.setFont(font)
        self._plan: Plan | None = None
        self._bold_font = QFont(font)
        self._bold_font.setBold(True)
        self.table_boxes: dict[PropertyPath, tuple[Table, QRectF]] = {}
        self._connectors = QPainterPath()

    def set_plan(self, plan: Plan | None) -> None:
        """Lay out the tables of `plan`; None clears the diagram."""
        if plan is self._plan:
            return
        self._plan = plan
        tables = plan.tables if plan else ()
        width_by_depth: dict[int, int] = {}
        children_by_path: dict[PropertyPath | None, list[Table]] = {}
        for table in tables:
            depth = _get_depth(table)
            width_by_depth[depth] = max(width_by_depth.get(depth, 0), self._measure_box(table))
            children_by_path.setdefault(table.parent_path, []).append(table)
        next_top_by_depth: dict[int, float] = {}
        self.table_boxes = {}
        self._connectors = QPainterPath()

        def add_box(table: Table, left: float, parent_top: float) -> None:
            # Aligned with its parent where possible, which keeps a deep plan compact.
            depth = _get_depth(table)
            top = max(parent_top, next_top_by_depth.get(depth, 1))
            height = 2 * PADDING + LINE_HEIGHT * (1 + len(table.key_column_names))
            box = QRectF(left, top, width_by_depth[depth], height)
            self.table_boxes[table.path] = (table, box)
            next_top_by_depth[depth] = box.bottom() + VERTICAL_GAP
            for child in children_by_path.get(table.path, ()):
                add_box(child, box.right() + HORIZONTAL_GAP, top)
                self._connectors.addPath(_build_connector(box, self.table_boxes[child.path][1]))

        if tables:
            add_box(tables[0], left=1, parent_top=1)
        boxes = [box for _, box in self.table_boxes.values()]
        self.setMinimumSize(
            int(max((box.right() for box in boxes), default=0)) + 2,
            int(max((box.bottom() for box in boxes), default=0)) + 2,
        )
        self.setAccessibleDescription(", ".join(table.name for table in tables))
        self.update()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        for path, (_, box) in self.table_boxes.items():
            if box.contains(event.position()):
                self.table_activated.emit(path)
                return

    def paintEvent(self, event: QPaintEvent) -> None:
        connector_pen = QPen(self.palette().placeholderText().color(), 1)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.strokePath(self._connectors, connector_pen)
            for table, box in self.table_boxes.values():
                if box.intersects(event.rect().toRectF()):
                    self._draw_table(painter, table, box)

    def _draw_table(self, painter: QPainter, table: Table, box: QRectF) -> None:
        palette = self.palette()
        painter.setPen(palette.mid().color())
        painter.setBrush(palette.window())
        painter.drawRoundedRect(box, 5, 5)
        line = box.adjusted(PADDING, PADDING, -PADDING, 0)
        line.setHeight(LINE_HEIGHT)
        painter.setPen(palette.text().color())
        _draw_elided_text(painter, line, table.name, self._bold_font)
        key_names = table.key_column_names
        for name in key_names:
            # The last line also contains the column count.
            right_margin = self._measure_column_count(table) if name == key_names[-1] else 0
            line.translate(0, LINE_HEIGHT)
            get_icon("key", AMBER).paint(painter, int(line.left()), int(line.top()) + 2, 11, 11)
            text_rect = line.adjusted(KEY_INDENT, 0, -right_margin, 0)
            _draw_elided_text(painter, text_rect, name, self.font())
        painter.setPen(palette.placeholderText().color())
        alignment = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        painter.drawText(line, alignment, _format_column_count(table))

    def _measure_box(self, table: Table) -> int:
        metrics = self.fontMetrics()
        line_widths = [
            QFontMetrics(self._bold_font).horizontalAdvance(table.name),
            *(KEY_INDENT + metrics.horizontalAdvance(name) for name in table.key_column_names),
        ]
        line_widths[-1] += self._measure_column_count(table)
        return min(max(line_widths) + 2 * PADDING + 2, MAX_BOX_WIDTH)

    def _measure_column_count(self, table: Table) -> int:
        return 8 + self.fontMetrics().horizontalAdvance(_format_column_count(table))


def _get_depth(table: Table) -> int:
    return len(table.get_columns_by_role("subscript"))


def _format_column_count(table: Table) -> str:
    return f"+{table.value_column_count:,}"


def _draw_elided_text(painter: QPainter, rect: QRectF, text: str, font: QFont) -> None:
    painter.setFont(font)
    elided = QFontMetrics(font).elidedText(text, Qt.TextElideMode.ElideMiddle, int(rect.width()))
    painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, elided)


def _build_connector(parent_box: QRectF, child_box: QRectF) -> QPainterPath:
    """Return a one-to-many connector in crow's foot notation."""
    start = QPointF(parent_box.right(), parent_box.top() + PADDING + LINE_HEIGHT / 2)
    end = QPointF(child_box.left(), child_box.top() + PADDING + LINE_HEIGHT / 2)
    middle_x = start.x() + HORIZONTAL_GAP / 2 - 2
    path = QPainterPath(start)
    for point in (QPointF(middle_x, start.y()), QPointF(middle_x, end.y()), end):
        path.lineTo(point)
    path.moveTo(end + QPointF(0, -4))
    path.lineTo(end + QPointF(-7, 0))
    path.lineTo(end + QPointF(0, 4))
    return path
