"""Factories for layouts and controls.

Labels and tooltips never interpret their text as HTML. A `tone` is a style property that
window.qss matches, such as "muted", "bad" or "link".
"""

import html
from collections.abc import Callable, Iterable, Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QFontDatabase, QKeySequence, QPainter, QPaintEvent, QShortcut
from PySide6.QtWidgets import (
    QApplication,
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QFormLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSpinBox,
    QTreeWidget,
    QVBoxLayout,
    QWidget,
)

from bix_studio.rules.remedies import reword_message
from bix_studio.ui.theme import GREY, get_icon, restyle_widget

type LayoutItem = QWidget | QLayout | None  # None adds stretchable space.
type StretchItem = LayoutItem | tuple[QWidget | QLayout, int]  # With a stretch factor.
type ModelIndex = QModelIndex | QPersistentModelIndex

ROOT_INDEX = QModelIndex()
PATH_ROLE = Qt.ItemDataRole.UserRole


def set_accessible_name[Widget: QWidget](widget: Widget, name: str) -> Widget:
    """Set the accessible name of `widget`, and return `widget`."""
    widget.setAccessibleName(name)
    return widget


def create_label(text: str = "", tone: str = "", *, wrap: bool = False) -> QLabel:
    """Return a plain-text label."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    label.setProperty("tone", tone)
    return label


class ElidedLabel(QLabel):
    """A single-line label that elides its text instead of widening the window."""

    def __init__(self, text: str = "", tone: str = "muted") -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText)
        self.setProperty("tone", tone)

    def set_status(self, text: str, tone: str | None = None) -> None:
        """Show `text` on one line and in full as a tooltip. None keeps the current tone."""
        text = reword_message(text).text
        self.setText(" ".join(text.split("\n")))
        self.setToolTip(escape_tooltip(text))
        if tone:
            set_style_property(self, "tone", tone)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)


def escape_tooltip(text: str) -> str:
    """Return HTML that shows `text` literally, since Qt renders tooltips as rich text."""
    return text and f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>"


def set_style_property(widget: QWidget, name: str, value: object) -> None:
    """Set a dynamic property, and reapply the style sheet if its value changed."""
    if widget.property(name) != value:
        widget.setProperty(name, value)
        restyle_widget(widget)


def create_button(
    text: str, on_click: Callable[[], object] | None = None, icon_name: str = "", tone: str = ""
) -> QPushButton:
    """Return a push button that calls `on_click` without arguments."""
    button = QPushButton(text, autoDefault=False)
    button.setProperty("tone", tone)
    if icon_name:
        button.setIcon(get_icon(icon_name, "white" if tone == "primary" else GREY))
    if on_click:
        button.clicked.connect(lambda: on_click())
    return button


def create_icon_button(name: str, on_click: Callable[[], object], icon_name: str) -> QPushButton:
    """Return a borderless button without text, with `name` as its tooltip and accessible name."""
    button = set_accessible_name(create_button("", on_click, icon_name, "link"), name)
    button.setToolTip(name)
    return button


def add_widget_shortcut(widget: QWidget, keys: str, on_activated: Callable[[], object]) -> None:
    """Call `on_activated` when `keys` are pressed while `widget` itself has the focus."""
    shortcut = QShortcut(QKeySequence(keys), widget, on_activated)
    # PySide ignores the constructor's `context`, which would leave the shortcut window-wide.
    shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)


def create_search_edit(name: str) -> QLineEdit:
    """Return a line edit with `name` as its placeholder, and a button that clears it."""
    line_edit = set_accessible_name(QLineEdit(placeholderText=name), name)
    # Not Qt's own clear button, whose icon takes 50 ms to load.
    action = line_edit.addAction(get_icon("close"), QLineEdit.ActionPosition.TrailingPosition)
    action.setText("Clear")
    action.setVisible(False)
    action.triggered.connect(line_edit.clear)
    line_edit.textChanged.connect(lambda text: action.setVisible(bool(text)))
    return line_edit


def commit_focused_control() -> None:
    """Apply text that is still being typed: a shortcut, unlike a click, does not move the focus."""
    if popup := QApplication.activePopupWidget():
        popup.hide()  # An open completer would discard the focus event.
    if control := QApplication.focusWidget():
        control.clearFocus()
        control.setFocus()


def create_checkbox(text: str, checked: bool = False) -> QCheckBox:
    """Return a checkbox in the given state."""
    checkbox = QCheckBox(text)
    checkbox.setChecked(checked)
    return checkbox


def create_spin_box(
    maximum: int, zero_text: str = "", value: int = 0, suffix: str = ""
) -> QSpinBox:
    """Return a spin box for 0 to `maximum` that shows `zero_text` instead of 0."""
    spin_box = QSpinBox(maximum=maximum, suffix=suffix)
    spin_box.setSpecialValueText(zero_text)
    spin_box.setValue(min(value, maximum))
    return spin_box


def set_label_status(label: QLabel, text: str, tone: str = "muted") -> None:
    """Set the text and tone of `label`."""
    label.setText(reword_message(text).text)
    set_style_property(label, "tone", tone)


def create_combo_box(
    name: str, choices: Iterable[tuple[object, str]] = (), *, editable: bool = False
) -> QComboBox:
    """Return a combo box with accessible name `name` and (value, label) `choices`."""
    combo_box = set_accessible_name(QComboBox(editable=editable), name)
    combo_box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
    if editable:
        combo_box.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        combo_box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        if completer := combo_box.completer():  # Inline completion would extend the typed text.
            completer.setCompletionMode(completer.CompletionMode.PopupCompletion)
            completer.setFilterMode(Qt.MatchFlag.MatchContains)
    for value, text in choices:
        combo_box.addItem(text, value)
    return combo_box


def get_item_texts(combo_box: QComboBox) -> list[str]:
    """Return the labels of all items of `combo_box`."""
    return [combo_box.itemText(index) for index in range(combo_box.count())]


def set_choices(combo_box: QComboBox, texts: Sequence[str]) -> None:
    """Replace the items of an editable `combo_box`, keeping its entered text."""
    if list(texts) == get_item_texts(combo_box):
        return
    entered_text = combo_box.currentText()
    with QSignalBlocker(combo_box):
        combo_box.clear()
        combo_box.addItems(list(texts))
        combo_box.setCurrentIndex(-1)
        combo_box.setEditText(entered_text)


def _populate_box[Box: QBoxLayout](
    layout: Box, items: Iterable[StretchItem], margin: int, spacing: int
) -> Box:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for entry in items:
        item, stretch = entry if isinstance(entry, tuple) else (entry, 0)
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QWidget):
            layout.addWidget(item, stretch)
        else:
            layout.addLayout(item, stretch)
    return layout


def create_hbox(*items: StretchItem, margin: int = 0, spacing: int = 8) -> QHBoxLayout:
    """Return a horizontal layout of `items`."""
    return _populate_box(QHBoxLayout(), items, margin, spacing)


def create_vbox(*items: StretchItem, margin: int = 0, spacing: int = 8) -> QVBoxLayout:
    """Return a vertical layout of `items`."""
    return _populate_box(QVBoxLayout(), items, margin, spacing)


def wrap_layout(layout: QLayout) -> QWidget:
    """Return a widget that contains `layout`."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def create_card(layout: QLayout) -> QFrame:
    """Return a bordered frame that contains `layout`."""
    frame = QFrame()
    frame.setObjectName("card")
    frame.setLayout(layout)
    return frame


def create_scroll_area(layout: QLayout) -> QScrollArea:
    """Return a scroll area that contains `layout`."""
    area = QScrollArea(widgetResizable=True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    content = wrap_layout(layout)
    content.setObjectName("scrolled")
    area.setWidget(content)
    return area


def create_form(*rows: tuple[str, QWidget]) -> QFormLayout:
    """Return a form of (caption, widget) `rows`. Captions become accessible names."""
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(6)
    layout.setHorizontalSpacing(10)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for caption, widget in rows:
        layout.addRow(caption, widget)
        for control in (widget, *widget.findChildren(QWidget)):
            if caption and not control.accessibleName() and not isinstance(control, QPushButton):
                control.setAccessibleName(caption)
    return layout


def create_list_view(name: str, headers: Sequence[str]) -> QTreeWidget:
    """Return a flat, multi-column list with accessible name `name`."""
    view = set_accessible_name(QTreeWidget(), name)
    view.setHeaderLabels(list(headers))
    view.setRootIsDecorated(False)
    view.setUniformRowHeights(True)
    view.setAllColumnsShowFocus(True)
    return view


def resize_columns(view: QTreeWidget, max_width: int = 320) -> None:
    """Resize all columns but the last to their contents, up to `max_width` pixels."""
    for index in range(view.columnCount() - 1):
        view.resizeColumnToContents(index)
        view.setColumnWidth(index, min(view.columnWidth(index) + 10, max_width))


def create_code_view(name: str, placeholder: str = "") -> QPlainTextEdit:
    """Return a read-only, monospaced text view with accessible name `name`."""
    view = set_accessible_name(QPlainTextEdit(readOnly=True, placeholderText=placeholder), name)
    view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    view.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
    view.setTabChangesFocus(True)
    return view


def set_text_keeping_scroll(view: QPlainTextEdit, text: str) -> None:
    """Replace the text of `view`, keeping its vertical scroll position."""
    position = view.verticalScrollBar().value()
    view.setPlainText(text)
    view.verticalScrollBar().setValue(position)
