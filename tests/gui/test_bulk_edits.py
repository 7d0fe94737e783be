"""Renaming many columns, setting many lengths, and creating several rules at once."""

import json

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit

from tests.support.gui_sample import get_preview_column_names


def test_columns_are_renamed_in_one_undo_step(driver):
    original_names = get_preview_column_names(driver)
    driver.trigger_menu_action("Actions", "Rename Columns")
    driver.type_text("Remove prefix", "py, pz")
    driver.type_text("Replace", "Total")
    driver.type_text("Replace with", "Gross")
    driver.click_button("Convert to snake_case")

    driver.click_button("Rename")

    expected_names = ["ins_key", "id", "status_work", "created_at", "label", "gross_amount"]
    assert get_preview_column_names(driver)[:6] == expected_names
    driver.press_key(Qt.Key.Key_Z)
    assert get_preview_column_names(driver) == original_names


def test_length_is_set_for_highlighted_text_columns_only(driver):
    driver.property_tree.setFocus()
    driver.qtbot.keyClick(driver.property_tree, Qt.Key.Key_A, Qt.KeyboardModifier.ControlModifier)
    driver.trigger_menu_action("Actions", "Set Length")
    driver.type_text(driver.active_window.findChild(QLineEdit), "80")

    driver.click_button("OK")

    properties = driver.rule.definition.properties
    assert {item.length for item in properties if item.type == "text"} == {80}
    assert {item.precision for item in properties if item.path == ".TotalAmount"} == {14}


def test_wizard_creates_one_rule_per_class_with_own_directory(driver, tmp_path):
    cases = [
        {"pzInsKey": "A C-1", "pxObjClass": "Acme-Work-Claim", "Amount": 1},
        {"pzInsKey": "A C-2", "pxObjClass": "Acme-Work-Claim", "Amount": 2},
        {"pzInsKey": "A P-1", "pxObjClass": "Acme-Work-Policy", "Holder": "x"},
    ]
    source_file = tmp_path / "cases.jsonl"
    source_file.write_text("\n".join(map(json.dumps, cases)))
    driver.window.show_new_rule_wizard().select_source(str(source_file))
    driver.wait_until_idle()
    driver.click_button("One rule per class")

    driver.click_button("Create and Run")

    claim, policy = driver.window.editors[1:]
    assert [editor.run_controller.last_record.written for editor in (claim, policy)] == [2, 1]
    assert policy.document.rule.file_specification.directory == "out/Policy"
    assert ".Amount" not in [item.path for item in policy.document.rule.definition.properties]
