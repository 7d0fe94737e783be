"""Drives the main window with mouse and keyboard events, finding controls by their labels."""

from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QCheckBox,
    QComboBox,
    QLabel,
    QLineEdit,
    QMenu,
    QTabBar,
    QTreeView,
    QWidget,
)

from bix_studio.rules.property_path import parse_path
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import ROOT_INDEX

LEFT_BUTTON = Qt.MouseButton.LeftButton
CONTROL_MODIFIER = Qt.KeyboardModifier.ControlModifier
IDLE_TIMEOUT_MS = 60_000
MAX_DEBOUNCE_MS = 500  # Longer timers, such as autosave, do not count as pending work.
CHECKBOX_OFFSET = 9  # Pixels from a cell's left edge to its checkbox.
_INPUT_CLASSES = (QLineEdit, QComboBox, QAbstractButton, QAbstractSpinBox)


def _get_control_names(control):
    names = [control.objectName(), control.accessibleName()]
    if isinstance(control, QAbstractButton):
        names.append(control.text().replace("&", ""))
    return names


def find_action(menu, *texts):
    """Return the action of a menu or menu bar whose path has the prefixes `texts`."""
    for text in texts:
        if isinstance(menu, QMenu):
            menu.aboutToShow.emit()
        action = next(
            action for action in menu.actions() if action.text().replace("&", "").startswith(text)
        )
        assert action.isEnabled(), f"Action {text!r} is disabled."
        menu = action.menu()
    return action


class WindowDriver:
    """Operates one `MainWindow` and its modal dialogs."""

    def __init__(self, qtbot, window):
        self.qtbot = qtbot
        self.window = window

    @property
    def editor(self):
        return self.window.current_editor

    @property
    def rule(self):
        return self.editor.document.rule

    @property
    def active_window(self):
        return QApplication.activeModalWidget() or self.window

    @property
    def property_tree(self):
        return self.editor.definition_tab.tree

    def wait_until_idle(self):
        """Wait until no debounce timer, background task or run is active."""
        QApplication.processEvents()
        self.qtbot.waitUntil(self._is_idle, timeout=IDLE_TIMEOUT_MS)

    def _is_idle(self):
        is_debouncing = any(
            timer.isActive() and timer.isSingleShot() and timer.interval() < MAX_DEBOUNCE_MS
            for timer in self.window.findChildren(QTimer)
        )
        return not (
            is_debouncing
            or any(task.is_running for task in self.window.findChildren(BackgroundTask))
            or any(editor.run_controller.is_running for editor in self.window.editors)
        )

    def find_visible_widgets(self, widget_class):
        widgets = self.active_window.findChildren(widget_class)
        return [widget for widget in widgets if widget.isVisible()]

    def find_control(self, name, widget_class=None):
        """Return the last visible control whose object name, accessible name or text is `name`."""
        controls = [
            widget
            for widget in self.find_visible_widgets(widget_class or QWidget)
            if isinstance(widget, widget_class or _INPUT_CLASSES)
            and name in _get_control_names(widget)
            and not isinstance(widget.parent(), QComboBox | QAbstractSpinBox)
        ]
        assert controls, f"No visible control is named {name!r}."
        return controls[-1]

    def get_visible_text(self):
        """Return the text of all visible labels."""
        return "\n".join(label.text() for label in self.find_visible_widgets(QLabel))

    def get_list_rows(self, name):
        """Return the cell texts of the top-level rows of list `name`."""
        model = self.find_control(name, QTreeView).model()
        columns = range(model.columnCount(ROOT_INDEX))
        return [
            [model.index(row, column).data() or "" for column in columns]
            for row in range(model.rowCount())
        ]

    def click_button(self, name, *, wait=True):
        button = self.find_control(name, QAbstractButton)
        assert button.isEnabled(), f"Button {name!r} is disabled."
        self.qtbot.mouseClick(button, LEFT_BUTTON, pos=QPoint(8, button.height() // 2))
        if wait:
            self.wait_until_idle()

    def type_text(self, control_or_name, text):
        """Replace a control's text, then remove the focus so that editing finishes."""
        control = control_or_name
        if isinstance(control_or_name, str):
            control = self.find_control(control_or_name)
        control.window().activateWindow()
        control.setFocus()
        self.qtbot.keyClick(control, Qt.Key.Key_A, CONTROL_MODIFIER)
        self.qtbot.keyClick(control, Qt.Key.Key_Delete)
        self.qtbot.keyClicks(control, text)
        if popup := QApplication.activePopupWidget():
            popup.hide()
        self.qtbot.waitUntil(control.hasFocus)
        control.clearFocus()

    def select_option(self, name, text):
        """Select the first item of combo box `name` that starts with `text`."""
        combo_box = self.find_control(name, QComboBox)
        target_index = combo_box.findText(text, Qt.MatchFlag.MatchStartsWith)
        assert target_index >= 0, f"Combo box {name!r} has no item {text!r}."
        while (index := combo_box.currentIndex()) != target_index:
            key = Qt.Key.Key_Down if index < target_index else Qt.Key.Key_Up
            self.qtbot.keyClick(combo_box, key)
            assert combo_box.currentIndex() != index, f"Combo box {name!r} ignored {key.name}."
        self.wait_until_idle()

    def select_tab(self, text):
        """Click the first visible tab whose title starts with `text`."""
        for tab_bar in self.find_visible_widgets(QTabBar):
            for index in range(tab_bar.count()):
                if tab_bar.tabText(index).startswith(text):
                    self.qtbot.mouseClick(tab_bar, LEFT_BUTTON, pos=tab_bar.tabRect(index).center())
                    self.wait_until_idle()
                    return
        raise AssertionError(f"No visible tab starts with {text!r}.")

    def press_key(self, key, modifier=CONTROL_MODIFIER):
        self.window.activateWindow()
        self.qtbot.waitUntil(self.window.isActiveWindow)
        self.qtbot.keyClick(self.window, key, modifier)
        self.wait_until_idle()

    def trigger_menu_action(self, owner, *texts):
        """Trigger the action at the path `texts`. `owner` is a menu, menu bar or button name."""
        menu = self.find_control(owner, QAbstractButton).menu() if isinstance(owner, str) else owner
        find_action(menu, *texts).trigger()
        self.wait_until_idle()

    def click_index(self, view, index, x=None, *, double_click=False):
        """Click the center of a cell, or `x` pixels from its left edge."""
        assert index.isValid(), "The row does not exist or is filtered out."
        view.scrollTo(index)
        rect = view.visualRect(index)
        point = rect.center() if x is None else QPoint(rect.left() + x, rect.center().y())
        self.qtbot.mouseClick(view.viewport(), LEFT_BUTTON, pos=point)
        if double_click:
            self.qtbot.mouseDClick(view.viewport(), LEFT_BUTTON, pos=point)

    def click_item(self, view, item, column=0, x=None, *, double_click=False):
        """Click a cell of a QTreeWidget."""
        self.click_index(view, view.indexFromItem(item, column), x, double_click=double_click)

    def get_property_index(self, path, column=PropertyColumn.NAME):
        return self.property_tree.property_model.get_index(parse_path(path), column)

    def is_property_visible(self, path):
        """Return whether `path`, which must be in the tree, matches the tree's filter."""
        assert parse_path(path) in self.property_tree.property_model.nodes
        return self.get_property_index(path).isValid()

    def get_property_text(self, path, column):
        return self.get_property_index(path, column).data()

    def get_property_tooltip(self, path):
        return self.get_property_index(path).data(Qt.ItemDataRole.ToolTipRole)

    def get_property_check_state(self, path):
        return Qt.CheckState(self.get_property_index(path).data(Qt.ItemDataRole.CheckStateRole))

    def toggle_property(self, path):
        self.click_index(self.property_tree, self.get_property_index(path), x=CHECKBOX_OFFSET)
        QApplication.processEvents()

    def highlight_property(self, path):
        self.click_index(self.property_tree, self.get_property_index(path, PropertyColumn.EXAMPLE))

    def edit_cell(self, path, column, text):
        """Double-click a cell of the property tree, type `text` and press Return."""
        tree = self.property_tree
        self.click_index(tree, self.get_property_index(path, column), double_click=True)
        cell_editor = [
            widget
            for widget in tree.viewport().children()
            if isinstance(widget, QLineEdit | QComboBox) and widget.isVisible()
        ][-1]
        if isinstance(cell_editor, QLineEdit):
            cell_editor.selectAll()
        self.qtbot.keyClicks(cell_editor, text)
        self.qtbot.keyClick(cell_editor, Qt.Key.Key_Return)
        self.wait_until_idle()

    def set_control_value(self, control, value):
        """Enter `value` in a bound control. A checkbox is toggled, regardless of `value`."""
        if isinstance(control, QCheckBox):
            self.click_button(control.objectName(), wait=False)
        elif isinstance(control, QComboBox) and not control.isEditable():
            self.select_option(control.objectName(), control.itemText(control.findData(value)))
        else:
            self.type_text(control, str(value))

    def run_rule(self, **options):
        """Run the rule through the Run dialog with `options`, and return the run's record."""
        self.click_button("Run with Options…")
        self.click_button("Chunks, workers and cluster")
        for name, value in options.items():
            self.set_control_value(self.find_control(name), value)
        self.click_button("Run")
        return self.editor.run_controller.last_record
