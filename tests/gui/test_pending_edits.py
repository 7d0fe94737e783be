"""Text that is still being typed, and the keyboard's row, survive whatever else happens."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QComboBox

from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_sample import get_last_record
from tests.support.helpers import add_keys, write_json_lines, write_rule
from tests.support.window_driver import find_action


def press_keys(driver, *keys):
    for key in keys:
        driver.qtbot.keyClick(QApplication.focusWidget(), key)
        driver.wait_until_idle()


def start_typing_name(driver, text):
    driver.highlight_property(".pyID")
    driver.property_tree.setFocus()
    press_keys(driver, Qt.Key.Key_F2)
    driver.qtbot.keyClicks(QApplication.focusWidget(), text)


def get_selected_paths(driver):
    return [selected.path for selected in driver.rule.definition.properties]


def test_run_uses_class_whose_completer_is_open(open_window, tmp_path):
    cases = add_keys([{"pxObjClass": name} for name in ("Claim", "Claim-Auto", "Order")])
    source_file = write_json_lines(tmp_path / "cases.jsonl", cases)
    driver = open_window(write_rule(tmp_path, source_file, [".pxObjClass"]))
    class_combo = driver.find_control("Class", QComboBox)
    class_combo.setFocus()
    driver.qtbot.keyClicks(class_combo, "Claim")
    driver.qtbot.waitUntil(lambda: QApplication.activePopupWidget() is not None)

    driver.trigger_menu_action(driver.window.menuBar(), "Run", "Run")

    assert get_last_record(driver).written == 1


@pytest.mark.parametrize("action_text", ["Close Rule", "Quit"])
def test_closing_asks_about_typed_text(driver, action_text):
    start_typing_name(driver, "case_id")

    find_action(driver.window.menuBar(), "File", action_text).trigger()

    assert "has unsaved edits" in driver.active_window.text()


@pytest.mark.parametrize("event", ["scan", "edit"])
def test_cell_editor_keeps_text_while_tree_is_updated(driver, event):
    start_typing_name(driver, "case")

    if event == "scan":
        driver.editor.document.start_discovery()
    else:
        tree_model = driver.property_tree.property_model
        tree_model.commands.set_type([tree_model.root], "text")
        tree_model.commands.set_text_length(tree_model.root.iter_leaves(), "99")
    driver.wait_until_idle()
    driver.qtbot.keyClicks(QApplication.focusWidget(), "_id")
    press_keys(driver, Qt.Key.Key_Return)

    assert driver.get_property_text(".pyID", PropertyColumn.MAP_TO) == "case_id"


def test_space_deselects_successive_rows_of_selected_only(driver):
    paths = get_selected_paths(driver)
    driver.click_button("Selected only")
    driver.highlight_property(paths[1])  # Clicks the Example column.
    driver.property_tree.setFocus()

    press_keys(driver, Qt.Key.Key_Space, Qt.Key.Key_Down, Qt.Key.Key_Space)

    assert get_selected_paths(driver) == [paths[0], *paths[3:]]
