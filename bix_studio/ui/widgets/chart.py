"""A small area or bar chart."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QSizePolicy, QWidget

from bix_studio.formatting import format_compact_number

MAX_POINTS = 400
MIN_BAR_SLOTS = 20
BAR_WIDTH_RATIO = 0.7


class Chart(QWidget):
    """A filled line, or bars if `bars` is set, under a caption and the value at the top."""

    def __init__(
        self,
        caption: str,
        color: str,
        *,
        bars: bool = False,
        min_bar_slots: int = MIN_BAR_SLOTS,
        format_value: Callable[[float], str] = format_compact_number,
    ) -> None:
        super().__init__()
        self.setAccessibleName(caption)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.caption = caption
        self.points: Sequence[tuple[float, float]] = ()
        self._color = QColor(color)
        self._is_bar_chart = bars
        self.x_labels: tuple[str, str] | None = None  # Shown below the left and right ends.
        self._limit = 0.0
        self._min_bar_slots = min_bar_slots
        self._format_value = format_value

    @property
    def scale_text(self) -> str:
        """The value at the top of the chart, whose baseline is 0."""
        max_y = max([self._limit, *(y for _, y in self.points)])
        return self._format_value(max_y) if self.points else ""

    def set_points(self, points: Sequence[tuple[float, float]], limit: float = 0) -> None:
        """Show `points`, sorted by x. A nonzero `limit` is drawn as a dashed line."""
        step = len(points) // MAX_POINTS + 1
        self.points = points[::-step][::-1]  # Downsampled from the end, to keep the last point.
        self._limit = limit
        self.update()

    def minimumSizeHint(self) -> QSize:
        return QSize(80, 34)

    def paintEvent(self, event: QPaintEvent) -> None:
        muted_color = self.palette().placeholderText().color()
        font = self.font()
        font.setPixelSize(11)
        area = QRectF(self.rect()).adjusted(1, 17, -1, -16 if self.x_labels else -1)
        last_x = self.points[-1][0] if self.points else 0
        max_x = max(last_x + 1, self._min_bar_slots) if self._is_bar_chart else max(last_x, 0.001)
        max_y = max([self._limit, *(y for _, y in self.points)]) or 1

        def to_pixel(x: float, y: float) -> QPointF:
            return QPointF(
                area.left() + area.width() * x / max_x, area.bottom() - area.height() * y / max_y
            )

        pixels = [to_pixel(x, y) for x, y in self.points]
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(font)
            painter.setPen(muted_color)
            self._draw_labels(painter)
            painter.setPen(QPen(self.palette().mid().color(), 1, Qt.PenStyle.DotLine))
            painter.drawLine(area.topLeft(), area.topRight())
            if self._limit:
                painter.setPen(QPen(muted_color, 1, Qt.PenStyle.DashLine))
                painter.drawLine(to_pixel(0, self._limit), to_pixel(max_x, self._limit))
            painter.setPen(self.palette().mid().color())
            painter.drawLine(area.bottomLeft(), area.bottomRight())
            if self._is_bar_chart:
                bar_width = area.width() / max_x * BAR_WIDTH_RATIO
                for pixel in pixels:
                    top = pixel.y() - 1
                    bar = QRectF(pixel.x(), top, bar_width, area.bottom() - top)
                    painter.fillRect(bar, self._color)
            elif pixels:
                self._draw_filled_line(painter, pixels, baseline=area.bottom())

    def _draw_labels(self, painter: QPainter) -> None:
        flag = Qt.AlignmentFlag
        painter.drawText(self.rect(), flag.AlignTop, self.caption)
        painter.drawText(self.rect(), flag.AlignTop | flag.AlignRight, self.scale_text)
        for label, side in zip(
            self.x_labels or (), (flag.AlignLeft, flag.AlignRight), strict=False
        ):
            max_width = self.width() // 2 - 4
            text = painter.fontMetrics().elidedText(label, Qt.TextElideMode.ElideRight, max_width)
            painter.drawText(self.rect(), flag.AlignBottom | side, text)

    def _draw_filled_line(self, painter: QPainter, pixels: list[QPointF], baseline: float) -> None:
        fill_color = QColor(self._color)
        fill_color.setAlpha(36)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(fill_color)
        outline = [QPointF(pixels[0].x(), baseline), *pixels, QPointF(pixels[-1].x(), baseline)]
        painter.drawPolygon(QPolygonF(outline))
        painter.setPen(QPen(self._color, 1.5))
        painter.drawPolyline(QPolygonF(pixels))
