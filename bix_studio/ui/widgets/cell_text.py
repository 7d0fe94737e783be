"""Fills the style option of a cell that shows only text.

A delegate that does so calls Python once for each cell that it paints. Qt's own would ask a Python
model for seven roles, and wait for the GIL each time.
"""

from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QStyleOptionViewItem

from bix_studio.ui.theme import GREY

_MUTED_COLOR = QColor(GREY)


def set_cell_text(option: QStyleOptionViewItem, text: str, *, is_muted: bool) -> None:
    """Make `option` show `text`, in grey if `is_muted`."""
    option.text = text
    option.features = QStyleOptionViewItem.ViewItemFeature.HasDisplay
    if is_muted:
        option.palette.setColor(QPalette.ColorRole.Text, _MUTED_COLOR)
