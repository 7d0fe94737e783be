"""The preview's column header, with a quality bar and a sort button for each column."""

from collections.abc import Sequence

from PySide6.QtCore import QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter
from PySide6.QtWidgets import QHeaderView

from bix_studio.ui.theme import BLUE, GREEN, GREY, RED, get_icon
lazy from bix_studio.engine.design.column_profile import ColumnQuality

HEADER_HEIGHT = 27
BAR_HEIGHT = 3
SORT_BUTTON_WIDTH = 18
_PADDING = 4


class QualityHeader(QHeaderView):
    """Shows each column's valid, empty and rejected values as a green, grey and red bar."""

    sort_requested = Signal(int)  # The section whose sort button was clicked.

    def __init__(self) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.qualities: Sequence[ColumnQuality] = ()  # By section; empty to show no bars.
        self.sort_order: tuple[int, bool] | None = None  # The section, and whether descending.
        self.setSectionsClickable(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)

    def sizeHint(self) -> QSize:
        return QSize(0, HEADER_HEIGHT)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        x = int(event.position().x())
        section = self.logicalIndexAt(x)
        distance = self.sectionViewportPosition(section) + self.sectionSize(section) - x
        is_on_button = section >= 0 and _PADDING < distance <= SORT_BUTTON_WIDTH
        if is_on_button and event.button() == Qt.MouseButton.LeftButton:
            self.sort_requested.emit(section)
        else:
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self.cursor().shape() == Qt.CursorShape.SplitHCursor:
            super().mouseDoubleClickEvent(event)
        else:
            self.sort_requested.emit(self.logicalIndexAt(int(event.position().x())))

    def paintSection(self, painter: QPainter, rect: QRect, section: int) -> None:
        palette = self.palette()
        painter.fillRect(rect, palette.base())
        text_rect = rect.adjusted(_PADDING, 0, -SORT_BUTTON_WIDTH, -BAR_HEIGHT - 1)
        title = str(self.model().headerData(section, Qt.Orientation.Horizontal))
        title = self.fontMetrics().elidedText(title, Qt.TextElideMode.ElideRight, text_rect.width())
        painter.setPen(palette.text().color())
        painter.drawText(text_rect, Qt.AlignmentFlag.AlignVCenter, title)

        icon = get_icon("unfold-more-horizontal")
        if self.sort_order and self.sort_order[0] == section:
            icon = get_icon("arrow-down" if self.sort_order[1] else "arrow-up", BLUE)
        icon.paint(painter, text_rect.right() + 1, text_rect.center().y() - 6, 14, 14)

        bar = QRect(rect.left() + 2, rect.bottom() - BAR_HEIGHT, rect.width() - 4, BAR_HEIGHT)
        painter.fillRect(bar, palette.mid())
        if section < len(self.qualities):
            _paint_quality_bar(painter, bar, self.qualities[section])


def _paint_quality_bar(painter: QPainter, bar: QRect, quality: ColumnQuality) -> None:
    total = quality.valid_count + quality.empty_count + quality.rejected_count
    # Painted from the right, and each part at least 3 pixels wide, so that one reject is visible.
    right = bar.right() + 1
    for count, color in ((quality.rejected_count, RED), (quality.empty_count, GREY)):
        width = max(bar.width() * count // total, 3) if count else 0
        right -= width
        painter.fillRect(QRect(right, bar.top(), width, bar.height()), QColor(color))
    if quality.valid_count:
        width = max(right - bar.left(), 3)
        painter.fillRect(QRect(bar.left(), bar.top(), width, bar.height()), QColor(GREEN))
