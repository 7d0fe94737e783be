"""Every control has an accessible name and a tab stop, and every view fits a 1280x720 screen."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QHeaderView,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)

TABS = ("Definition", "Filter Criteria", "File Specification", "Execution History")
DIALOG_BUTTONS = ("Run with Options…", "Change…", "New Rule")
COMPOSITE_CLASSES = (QLineEdit, QComboBox, QAbstractSpinBox)
CONTROL_CLASSES = (*COMPOSITE_CLASSES, QAbstractItemView, QPlainTextEdit, QAbstractButton)


@pytest.fixture(params=[*TABS, *DIALOG_BUTTONS])
def view_driver(request, driver):
    """The driver of a rule with one condition, showing each tab and dialog in turn."""
    driver.select_tab("Filter Criteria")
    driver.click_button("Add Condition")
    driver.type_text("Property", ".pyID")
    driver.type_text("Value", "S-1")
    if request.param in TABS:
        driver.select_tab(request.param)
    else:
        driver.click_button(request.param)
    return driver


def is_control(widget):
    is_subcontrol = isinstance(widget, QHeaderView) or isinstance(
        widget.parent(), COMPOSITE_CLASSES
    )
    return isinstance(widget, CONTROL_CLASSES) and not is_subcontrol


def is_unnamed_control(widget):
    if not is_control(widget):
        return False
    has_text = isinstance(widget, QAbstractButton) and widget.text()
    return not (widget.accessibleName() or has_text)


def test_every_control_has_accessible_name(view_driver):
    widgets = view_driver.find_visible_widgets(QWidget)

    assert [widget for widget in widgets if is_unnamed_control(widget)] == []


def test_view_fits_smallest_screen(view_driver):
    assert view_driver.active_window.width() <= 1280
    assert view_driver.active_window.height() <= 720


def test_tab_key_reaches_every_control(view_driver):
    window = view_driver.active_window
    window.activateWindow()  # Offscreen, a closed completer remains the active window.
    view_driver.qtbot.waitUntil(lambda: QApplication.activeWindow() is window)
    controls = {
        widget
        for widget in view_driver.find_visible_widgets(QWidget)
        if is_control(widget)
        and widget.isEnabled()
        and widget.focusPolicy() & Qt.FocusPolicy.TabFocus
    }
    next(iter(controls)).setFocus()
    visited_controls = set()

    for _ in range(2 * len(controls)):
        view_driver.qtbot.keyClick(window.focusWidget(), Qt.Key.Key_Tab)
        visited_controls.add(window.focusWidget())

    assert controls - visited_controls == set()
