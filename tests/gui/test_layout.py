"""The window on small screens, and its use by keyboard."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QScrollArea

SCALED_LAPTOP_SIZE = (910, 460)  # A maximized window on 1366x768 at 150%.


def count_visible_rows(view):
    return view.viewport().height() // view.visualRect(view.model().index(0, 0)).height()


@pytest.fixture
def small_driver(driver):
    driver.window.resize(*SCALED_LAPTOP_SIZE)
    driver.wait_until_idle()
    return driver


def test_idle_monitor_leaves_whole_width_to_preview(driver):
    driver.click_button("Run")

    assert driver.editor.preview_panel.rows_view.width() > 0.9 * driver.editor.width()


def test_shortcut_maximizes_and_restores_panels(driver):
    rows_view = driver.editor.preview_panel.rows_view
    initial_height = rows_view.height()

    driver.press_key(Qt.Key.Key_M)
    assert rows_view.height() > 0.6 * driver.window.height()

    driver.press_key(Qt.Key.Key_M)
    assert rows_view.height() == initial_height


def test_small_window_shows_eight_properties(small_driver):
    assert small_driver.window.size().toTuple() == SCALED_LAPTOP_SIZE
    assert count_visible_rows(small_driver.property_tree) >= 8


def test_small_window_shows_eight_preview_rows_after_clicking_its_tab(small_driver):
    small_driver.select_tab("Preview")

    assert count_visible_rows(small_driver.editor.preview_panel.rows_view) >= 8


def test_dialogs_fit_small_screen(small_driver):
    heights = {}
    for button_text in ("Run with Options…", "Change…"):
        small_driver.click_button(button_text)
        heights[button_text] = small_driver.active_window.minimumSizeHint().height()
        small_driver.active_window.reject()

    assert max(heights.values()) <= SCALED_LAPTOP_SIZE[1], heights


@pytest.mark.parametrize("key", [Qt.Key.Key_Down, Qt.Key.Key_Return])
def test_key_moves_from_search_box_to_first_match(driver, key):
    driver.press_key(Qt.Key.Key_F)
    driver.qtbot.keyClicks(QApplication.focusWidget(), "Priority")

    driver.qtbot.keyClick(QApplication.focusWidget(), key)
    driver.qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Space)
    driver.wait_until_idle()

    assert driver.rule.definition.properties[-1].path == ".Priority"


def test_panel_shortcut_moves_focus_to_its_table(driver):
    driver.press_key(Qt.Key.Key_5)

    assert QApplication.focusWidget() is driver.editor.preview_panel.rows_view


def test_down_key_stays_in_focused_table(driver):
    driver.press_key(Qt.Key.Key_5)
    rows_view = driver.editor.preview_panel.rows_view
    driver.click_index(rows_view, rows_view.model().index(0, 0))

    driver.qtbot.keyClick(rows_view, Qt.Key.Key_Down)

    assert rows_view.currentIndex().row() == 1


def test_file_specification_fills_its_tab_when_first_shown(driver):
    driver.select_tab("File Specification")

    tab = driver.editor.file_specification_tab
    assert tab.findChild(QScrollArea).size() == tab.size()


def list_tab_stops(driver, first_control, count):
    """Press Tab `count` times from `first_control`, and return each focused control."""
    first_control.setFocus()
    controls = []
    for _ in range(count):
        driver.qtbot.keyClick(driver.window.focusWidget(), Qt.Key.Key_Tab)
        controls.append(driver.window.focusWidget())
    return controls


@pytest.mark.parametrize(
    ("title", "expected_name"), [("Definition", "Class"), ("Filter Criteria", "Logic")]
)
def test_tab_key_moves_from_tab_bar_into_its_page(driver, title, expected_name):
    driver.select_tab(title)

    (control,) = list_tab_stops(driver, driver.editor.tabs.tabBar(), 1)

    assert control.accessibleName() == expected_name


def test_tab_key_visits_tree_before_panels(driver):
    editor = driver.editor

    controls = list_tab_stops(driver, editor.tabs.tabBar(), 20)

    panel_bar_index = controls.index(editor.panels.tabBar())
    assert driver.property_tree in controls[:panel_bar_index]
    assert controls[panel_bar_index + 1] is editor.preview_panel.rows_view


def test_switched_theme_looks_like_initial_theme(open_window, sample_rule_file):
    driver = open_window(sample_rule_file)
    driver.trigger_menu_action(driver.window.menuBar(), "View", "Theme", "Dark")
    driver.qtbot.waitUntil(driver.window.updatesEnabled)
    driver.window.focusWidget().clearFocus()
    switched_image = driver.editor.grab().toImage()

    dark_driver = open_window(sample_rule_file)
    dark_driver.window.focusWidget().clearFocus()

    assert dark_driver.editor.grab().toImage() == switched_image
