"""The light and dark themes, and icons whose colors suit both."""

import json
import re
from functools import cache, partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontDatabase,
    QGuiApplication,
    QIcon,
    QPainter,
    QPalette,
    QPixmap,
)
from PySide6.QtWidgets import QApplication, QWidget
from shiboken6 import isValid

from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord
from bix_studio.ui.tasks import STEP_INTERVAL_MS

THEMES = ("System", "Light", "Dark")
GREY = "#7c8594"
BLUE = "#3b82f6"
GREEN = "#1f9d55"
AMBER = "#d97706"
RED = "#e5484d"

_RESTYLED_WIDGETS_PER_STEP = 100

# The keys are the variables of window.qss.
_LIGHT_COLORS = {
    "window": "#f3f4f6", "card": "#ffffff", "text": "#1b2130", "muted": "#5f6877",
    "line": "#d9dde4", "accent": "#2563eb", "selected": "#dbe7fe", "hover": "#eceff4",
    "bad": "#c62828", "note": "#fff6df", "link": "#1d56d8", "failure": "#fde7e7",
}  # fmt: skip
_DARK_COLORS = {
    "window": "#15181e", "card": "#1e222a", "text": "#e4e7ec", "muted": "#9aa3b2",
    "line": "#39404d", "accent": "#2f6fed", "selected": "#27406b", "hover": "#2a303b",
    "bad": "#ff8a8a", "note": "#3d3319", "link": "#86b1ff", "failure": "#4a2226",
}  # fmt: skip

_Role = QPalette.ColorRole
# The style sheet reads each color from its first role. Fusion ignores the last three roles.
_ROLES_BY_COLOR_NAME = {
    "window": (_Role.Window,),
    "card": (_Role.Base, _Role.Button, _Role.ToolTipBase),
    "text": (
        _Role.WindowText,
        _Role.Text,
        _Role.ButtonText,
        _Role.HighlightedText,
        _Role.ToolTipText,
    ),
    "muted": (_Role.PlaceholderText,),
    "line": (_Role.Mid,),
    "selected": (_Role.Highlight,),
    "hover": (_Role.AlternateBase,),
    "link": (_Role.Link,),
    "accent": (_Role.Accent,),
    "bad": (_Role.BrightText,),
    "note": (_Role.LinkVisited,),
    "failure": (_Role.Midlight,),
}
_STATUS_ICONS = {
    "running": ("progress-clock", BLUE),
    "succeeded": ("check-circle-outline", GREEN),
    "succeeded with rejects": ("alert-outline", AMBER),
    "failed": ("close-circle-outline", RED),
    "cancelled": ("stop-circle-outline", GREY),
    "purged": ("delete-outline", GREY),
}


def apply_theme(window: QWidget, name: str) -> None:
    """Apply theme `name`, one of `THEMES`, to `window` and the dialogs that it owns.

    The style sheet is set on `window`: with one on the application, Qt restyles a widget's
    subtree at every reparenting, and so once for each level of a page under construction.
    """
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    is_system_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    is_dark = name == "Dark" or (name == "System" and is_system_dark)
    colors = _DARK_COLORS if is_dark else _LIGHT_COLORS
    if app.style().name() != "fusion":
        app.setStyle("Fusion")
    # An explicit palette, because some platforms ignore QStyleHints.setColorScheme.
    app.setPalette(_build_palette(colors))
    if window.styleSheet():
        window.setUpdatesEnabled(False)
        _restyle_widgets(window, [window, *window.findChildren(QWidget)])
    else:
        window.setStyleSheet(_load_style_sheet())


def _load_style_sheet() -> str:
    """Return the style sheet, which takes its colors from the application's palette."""
    path = Path(str(files("bix_studio.resources").joinpath("window.qss")))
    references = {
        color_name: f"palette({re.sub(r'(?<=.)(?=[A-Z])', '-', roles[0].name).lower()})"
        for color_name, roles in _ROLES_BY_COLOR_NAME.items()
    }
    template = Template(path.read_text(encoding="utf-8"))
    return template.substitute(references, directory=path.parent.as_posix())


def _restyle_widgets(window: QWidget, widgets: list[QWidget]) -> None:
    """Apply the current palette to `widgets` in steps, then let `window` paint again.

    Setting another style sheet would restyle all of them in one step.
    """
    for widget in filter(isValid, widgets[:_RESTYLED_WIDGETS_PER_STEP]):
        restyle_widget(widget)
    next_step = partial(window.setUpdatesEnabled, True)
    if remaining := widgets[_RESTYLED_WIDGETS_PER_STEP:]:
        next_step = partial(_restyle_widgets, window, remaining)
    QTimer.singleShot(STEP_INTERVAL_MS, window, next_step)


def restyle_widget(widget: QWidget) -> None:
    """Apply the style sheet to `widget` again, after a change of its properties or the palette."""
    widget.style().unpolish(widget)
    widget.style().polish(widget)


@cache
def get_icon(name: str, color: str = GREY) -> QIcon:
    """Return the Material Design icon `name` in `color`."""
    font, code_points = _load_icon_font()
    glyph = chr(int(code_points[name], 16))
    icon = QIcon()
    for size in (16, 32, 48):
        pixmap = QPixmap(size, size)
        pixmap.fill(Qt.GlobalColor.transparent)
        font.setPixelSize(size * 7 // 8)
        with QPainter(pixmap) as painter:
            painter.setFont(font)
            painter.setPen(QColor(color))
            painter.drawText(pixmap.rect(), Qt.AlignmentFlag.AlignCenter, glyph)
        icon.addPixmap(pixmap)
        icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def get_status_icon(status: str | None) -> QIcon:
    """Return the icon of a run status; None gives the icon of a rule without runs."""
    name, color = _STATUS_ICONS.get(status or "", ("file-document-outline", GREY))
    return get_icon(name, color)


def get_run_icon(record: RunRecord) -> QIcon:
    """Return the icon of the run's status or, for a successful run with drift, that of drift."""
    if record.status in SUCCESS_STATUSES and record.drift_summary:
        return get_icon("table-alert", AMBER)
    return get_status_icon(record.status)


def _build_palette(colors: dict[str, str]) -> QPalette:
    palette = QPalette(QColor(colors["card"]), QColor(colors["window"]))
    for color_name, roles in _ROLES_BY_COLOR_NAME.items():
        for role in roles:
            palette.setColor(role, QColor(colors[color_name]))
    for role in _ROLES_BY_COLOR_NAME["text"]:
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(colors["muted"]))
    return palette


@cache
def _load_icon_font() -> tuple[QFont, dict[str, str]]:
    """Return QtAwesome's Material Design Icons font, and its hexadecimal code points by name.

    The files are read directly, because QtAwesome's API adds about 0.3 s to a 0.7 s startup.
    """
    spec = find_spec("qtawesome")
    assert spec
    assert spec.submodule_search_locations
    font_directory = Path(*spec.submodule_search_locations, "fonts")
    (font_path,) = font_directory.glob("materialdesignicons6*.ttf")
    (charmap_path,) = font_directory.glob("materialdesignicons6*.json")
    font_id = QFontDatabase.addApplicationFont(str(font_path))
    font = QFont(QFontDatabase.applicationFontFamilies(font_id))
    return font, json.loads(charmap_path.read_bytes())
