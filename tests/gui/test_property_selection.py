"""Selecting, naming, typing and ordering properties on the Definition tab."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit

from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_sample import get_preview_column_names, trigger_property_action
from tests.support.helpers import write_json_lines, write_rule

GROUP_ROWS = [("a", "Text"), ("g", "Text Group")]


@pytest.fixture
def open_rule_for_case(open_window, tmp_path):
    """Return a function that opens a rule with the given paths on a file of one case."""

    def open_rule(case, paths):
        source_file = write_json_lines(tmp_path / "cases.jsonl", [case])
        return open_window(write_rule(tmp_path, source_file, paths))

    return open_rule


def get_selected_properties(driver):
    return {selected.path: selected for selected in driver.rule.definition.properties}


def get_top_level_rows(driver):
    """Return the name and the type of each top-level row of the property tree."""
    model = driver.property_tree.model()
    return [
        (model.index(row, PropertyColumn.NAME).data(), model.index(row, PropertyColumn.TYPE).data())
        for row in range(model.rowCount())
    ]


def test_select_all_shown_selects_only_search_matches(driver):
    original_count = len(get_selected_properties(driver))
    driver.type_text("Find a property", "objclass")

    driver.trigger_menu_action("Actions", "Select All Shown")

    assert len(get_selected_properties(driver)) == original_count + 6
    assert not driver.is_property_visible(".pyID")


def test_selected_only_hides_unselected_properties(driver):
    driver.click_button("Selected only")

    assert not driver.is_property_visible(".Priority")


def test_selecting_page_selects_its_descendants(driver):
    driver.toggle_property(".Customer")

    assert ".Customer.Address.Street" in get_selected_properties(driver)


def test_add_paths_accepts_discovered_or_unknown_paths(driver):
    driver.trigger_menu_action("Actions", "Add Paths")
    driver.find_control("Paths", QPlainTextEdit).setPlainText("pxUpdateDateTime\n.NotYet.Known\n")

    driver.click_button("Select")

    assert get_selected_properties(driver)[".pxUpdateDateTime"].type == "datetime"
    assert driver.get_property_text(".NotYet.Known", PropertyColumn.EXAMPLE) == "Not found in scan"


def test_length_cell_sets_decimal_scale(driver):
    driver.edit_cell(".TotalAmount", PropertyColumn.LENGTH, "20, 4")

    assert get_selected_properties(driver)[".TotalAmount"].scale == 4


def test_setting_text_type_on_list_clears_scale_of_descendants(driver):
    trigger_property_action(driver, ".LineItems().Taxes()", "Set Type", "Text")

    assert get_selected_properties(driver)[".LineItems().Taxes().Amount"].scale is None


def test_mapping_list_renames_table_in_diagram(driver):
    driver.edit_cell(".LineItems()", PropertyColumn.MAP_TO, "lines")

    assert driver.editor.definition_tab.diagram.accessibleDescription().startswith("claims, lines")


def test_column_order_dialog_moves_renamed_column(driver):
    driver.edit_cell(".pyID", PropertyColumn.MAP_TO, "case_id")
    driver.trigger_menu_action("Actions", "Order Columns")

    driver.click_button("Move Down")
    driver.click_button("Apply")

    assert get_preview_column_names(driver)[1:3] == ["pyStatusWork", "case_id"]


def test_treating_group_as_page_selects_its_members(driver):
    trigger_property_action(driver, ".Scores{}", "Treat as a Page")

    assert ".Scores.Risk" in get_selected_properties(driver)
    assert ".Scores{}" not in get_selected_properties(driver)


def test_rediscovery_preserves_page_treated_as_group(driver):
    driver.toggle_property(".Customer")
    trigger_property_action(driver, ".Customer.Address", "Treat as a Group")
    edited_rule = driver.rule

    driver.click_button("Rediscover")

    assert ".Customer.Address{}" in get_selected_properties(driver)
    assert driver.rule == edited_rule
    assert not driver.editor.document.issues


def test_undoing_all_edits_restores_original_selection(driver):
    original_rule = driver.rule
    driver.toggle_property(".Customer")
    driver.edit_cell(".pyID", PropertyColumn.MAP_TO, "case_id")
    trigger_property_action(driver, ".LineItems().Taxes()", "Set Type", "Text")
    trigger_property_action(driver, ".Scores{}", "Treat as a Page")
    trigger_property_action(driver, ".Customer.Address", "Treat as a Group")
    driver.click_button("Rediscover")
    driver.click_button("Selected only")

    while driver.editor.document.is_modified:
        driver.press_key(Qt.Key.Key_Z)

    assert driver.rule == original_rule
    assert driver.get_property_check_state(".Scores{}") == Qt.CheckState.Checked


def test_f2_renames_last_selected_property(driver):
    tree = driver.property_tree
    driver.highlight_property(".pyLabel")
    driver.toggle_property(".Priority")
    driver.wait_until_idle()

    driver.qtbot.keyClick(tree, Qt.Key.Key_F2)
    cell_editor = tree.findChild(QLineEdit)
    driver.qtbot.keyClicks(cell_editor, "rank")
    driver.qtbot.keyClick(cell_editor, Qt.Key.Key_Return)
    driver.wait_until_idle()

    assert {"rank", "pyLabel"} <= set(get_preview_column_names(driver))


def test_freeze_replaces_get_all_properties_with_explicit_selection(driver):
    driver.click_button("Get All Properties")

    driver.trigger_menu_action("Actions", "Freeze")

    assert not driver.rule.definition.all_properties
    assert "35 of 35" in driver.get_visible_text()


def test_selection_is_shown_while_source_is_missing(open_window, tmp_path):
    driver = open_window(write_rule(tmp_path, "absent.jsonl", [".a"], name="<b>R</b>"))

    assert "matches no file" in driver.get_visible_text()
    assert driver.get_property_check_state(".a") == Qt.CheckState.Checked


def test_markup_in_rediscovered_property_name_is_escaped(open_window, tmp_path):
    driver = open_window(write_rule(tmp_path, "absent.jsonl", [".a"]))
    write_json_lines(tmp_path / "absent.jsonl", [{"a": "1", "<img src=x>": "2"}])

    driver.click_button("Rediscover")

    assert "&lt;img" in driver.get_property_tooltip('."<img src=x>"')


def test_deselecting_undiscovered_property_removes_its_row(open_rule_for_case):
    driver = open_rule_for_case({"a": "1"}, [".a", ".missing"])
    for _ in range(20):  # Deleting a row too early crashes Qt only intermittently.
        driver.toggle_property(".missing")

        assert get_top_level_rows(driver) == [("a", "Text")]
        driver.editor.document.undo_stack.undo()


def test_deselected_group_keeps_its_mode_when_tree_is_rebuilt(open_rule_for_case):
    driver = open_rule_for_case({"a": "1", "g": {"x": "p", "y": "q"}}, [".a", ".g{}", ".missing"])

    driver.toggle_property(".g{}")
    driver.toggle_property(".missing")

    assert get_top_level_rows(driver) == GROUP_ROWS


def test_deselecting_path_with_wrong_mode_restores_discovered_mode(open_rule_for_case):
    driver = open_rule_for_case({"a": "1", "g": {"1001": "p", "1002": "q"}}, [".a", ".g()"])

    driver.toggle_property(".g()")

    assert get_top_level_rows(driver) == GROUP_ROWS


def test_f2_on_key_renames_it_without_adding_column(driver):
    tree = driver.property_tree
    _, *other_names = get_preview_column_names(driver)
    driver.highlight_property(".pzInsKey")

    driver.qtbot.keyClick(tree, Qt.Key.Key_F2)
    cell_editor = tree.findChild(QLineEdit)
    driver.qtbot.keyClicks(cell_editor, "claim_key")
    driver.qtbot.keyClick(cell_editor, Qt.Key.Key_Return)
    driver.wait_until_idle()

    assert get_preview_column_names(driver) == ["claim_key", *other_names]
