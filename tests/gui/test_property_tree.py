"""The property tree's model contract, filter and view state."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from bix_studio.rules.property_path import parse_path
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn


def get_selected_paths(driver):
    return {selection.path for selection in driver.rule.definition.properties}


@pytest.mark.parametrize("search_text", ["", "amount", "no such property"])
def test_model_satisfies_qt_contract(driver, qtmodeltester, search_text):
    driver.type_text("Find a property", search_text)
    model = driver.property_tree.property_model

    with driver.qtbot.captureExceptions() as exceptions:
        qtmodeltester.check(model)
        model.set_filter("id", selected_only=True)

    assert exceptions == []


def test_selecting_property_does_not_reset_model(driver):
    with driver.qtbot.assertNotEmitted(driver.property_tree.property_model.modelReset):
        driver.toggle_property(".Priority")

    assert driver.get_property_check_state(".Priority") == Qt.CheckState.Checked


def test_deselecting_value_partially_checks_its_list(driver):
    driver.toggle_property(".LineItems().Taxes()")  # Selects its remaining values.
    assert driver.get_property_check_state(".LineItems().Taxes()") == Qt.CheckState.Checked

    driver.toggle_property(".LineItems().Taxes().Code")

    assert driver.get_property_check_state(".LineItems().Taxes()") == Qt.CheckState.PartiallyChecked


def test_checkbox_applies_to_all_highlighted_rows(driver):
    driver.highlight_property(".pyID")
    driver.qtbot.keyClick(driver.property_tree, Qt.Key.Key_A, Qt.KeyboardModifier.ControlModifier)

    index = driver.get_property_index(".pyID")
    index.model().setData(index, Qt.CheckState.Unchecked, Qt.ItemDataRole.CheckStateRole)
    driver.wait_until_idle()

    assert get_selected_paths(driver) == set()


def test_list_checkbox_skips_filtered_out_values(driver):
    driver.toggle_property(".LineItems().Taxes()")  # Selects its remaining values.
    paths_before = get_selected_paths(driver)
    driver.type_text("Find a property", "taxes().code")

    driver.toggle_property(".LineItems().Taxes()")

    assert paths_before - get_selected_paths(driver) == {".LineItems().Taxes().Code"}


def test_rediscovery_keeps_collapsed_row(driver):
    driver.property_tree.collapse(driver.get_property_index(".LineItems()"))

    driver.click_button("Rediscover")

    assert not driver.property_tree.isExpanded(driver.get_property_index(".LineItems()"))


def test_rediscovery_keeps_current_row(driver):
    driver.highlight_property(".Priority")

    driver.click_button("Rediscover")

    nodes = driver.property_tree.get_highlighted_nodes()
    assert [node.path for node in nodes] == [parse_path(".Priority")]


def test_rediscovery_keeps_scroll_position(driver):
    scroll_bar = driver.property_tree.verticalScrollBar()
    scroll_bar.setValue(5)

    driver.click_button("Rediscover")

    assert scroll_bar.value() == 5


@pytest.mark.parametrize("column", list(PropertyColumn))
def test_unselected_property_is_read_only(driver, column):
    tree = driver.property_tree

    driver.click_index(tree, driver.get_property_index(".Priority", column), double_click=True)

    assert tree.viewport().findChildren(QWidget) == []


def test_invalid_length_leaves_rule_unchanged(driver):
    original_rule = driver.rule

    with driver.qtbot.waitSignal(driver.editor.document.edit_rejected):
        driver.edit_cell(".pyID", PropertyColumn.LENGTH, "long")

    assert driver.rule == original_rule


def test_clearing_search_collapses_rows_that_it_expanded(driver):
    tree = driver.property_tree
    tree.collapse(driver.get_property_index(".LineItems()"))
    driver.type_text("Find a property", "SKU")
    assert tree.isExpanded(driver.get_property_index(".LineItems()"))

    driver.type_text("Find a property", "")

    assert not tree.isExpanded(driver.get_property_index(".LineItems()"))


def test_clear_button_ends_search(driver):
    driver.type_text("Find a property", "amount")

    driver.click_button("Clear")

    assert driver.is_property_visible(".Priority")


def test_space_key_selects_row_reached_by_keyboard(driver):
    driver.type_text("Find a property", "Priority")
    driver.qtbot.keyClick(driver.find_control("Find a property"), Qt.Key.Key_Return)
    assert driver.property_tree.currentIndex().flags() & Qt.ItemFlag.ItemIsUserCheckable

    driver.qtbot.keyClick(driver.property_tree, Qt.Key.Key_Space)
    driver.wait_until_idle()

    assert ".Priority" in get_selected_paths(driver)
