"""Sorting, copying, profiling and editing through the preview."""

from collections import Counter
from decimal import Decimal

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLineEdit, QTreeWidget

from bix_studio.sample.rules import write_sample
from tests.support.gui_actions import (
    choose_from_menu,
    click_header,
    get_preview_values,
    open_cell_menu,
    open_header_menu,
)
from tests.support.gui_sample import SAMPLE_KEY, get_preview_column_names, update_sample_cases
from tests.support.helpers import add_keys, write_json_lines, write_rule
from tests.support.window_driver import CONTROL_MODIFIER


@pytest.fixture
def rows_view(driver):
    return driver.editor.preview_panel.rows_view


def get_selection(driver, path):
    return next(item for item in driver.rule.definition.properties if item.path == path)


def test_sort_button_sorts_numbers_by_value_with_nulls_last(driver):
    values = get_preview_values(driver, "TotalAmount")
    numbers = sorted(filter(None, values), key=Decimal)
    nulls = [value for value in values if value is None]

    click_header(driver, "TotalAmount", on_sort_button=True)
    assert get_preview_values(driver, "TotalAmount") == numbers + nulls

    click_header(driver, "TotalAmount", on_sort_button=True)
    assert get_preview_values(driver, "TotalAmount") == numbers[::-1] + nulls


def test_keyboard_copies_column_with_its_name(driver, rows_view):
    driver.click_index(rows_view, rows_view.model().index(0, 1))

    driver.qtbot.keyClick(rows_view, Qt.Key.Key_Space, CONTROL_MODIFIER)
    driver.qtbot.keyClick(rows_view, Qt.Key.Key_C, CONTROL_MODIFIER)

    expected_lines = ["pyID", *get_preview_values(driver, "pyID")]
    assert QGuiApplication.clipboard().text().splitlines() == expected_lines


def test_header_counts_valid_empty_and_rejected_values(open_window, sample_rule_file):
    update_sample_cases(sample_rule_file, "TotalAmount", "n/a", where="rowid <= 3")
    driver = open_window(sample_rule_file)

    section = get_preview_column_names(driver).index("TotalAmount")
    quality = driver.editor.preview_panel.rows_view.quality_header.qualities[section]

    null_count = get_preview_values(driver, "TotalAmount").count(None)
    assert str(quality) == f"{57 - null_count} valid, {null_count} empty, 3 would be rejected"


def test_selecting_column_shows_its_frequent_values(driver):
    click_header(driver, "pyStatusWork")

    shown = {value: int(count) for value, count in driver.get_list_rows("Most frequent values")}
    assert shown == Counter(get_preview_values(driver, "pyStatusWork"))


def test_profile_extends_from_sample_to_whole_source(open_window, tmp_path):
    driver = open_window(write_sample(tmp_path, 1100)[0])
    click_header(driver, "pyID")
    assert "Sample: the first 1,000 matching cases\n1,000 distinct" in driver.get_visible_text()

    driver.click_button("Scan whole source")

    assert "Whole source: 1,100 matching cases\n1,100 distinct" in driver.get_visible_text()


def test_cell_menu_keeps_only_that_value(driver):
    statuses = get_preview_values(driver, "pyStatusWork")

    choose_from_menu(driver, open_cell_menu(driver, 0, "pyStatusWork"), "Keep Only")

    expected = [status for status in statuses if status == statuses[0]]
    assert get_preview_values(driver, "pyStatusWork") == expected


def test_cell_menu_excludes_value_but_keeps_nulls(driver):
    amounts = get_preview_values(driver, "TotalAmount")
    assert None in amounts

    choose_from_menu(driver, open_cell_menu(driver, 0, "TotalAmount"), "Exclude")

    assert get_preview_values(driver, "TotalAmount") == amounts[1:]


def test_header_menu_renames_column(driver):
    choose_from_menu(driver, open_header_menu(driver, "pyID"), "Rename")
    driver.type_text(driver.active_window.findChild(QLineEdit), "claim_id")
    driver.click_button("OK")

    assert get_preview_column_names(driver)[1] == "claim_id"


def test_header_menu_changes_type_masks_and_removes(driver):
    choose_from_menu(driver, open_header_menu(driver, "TotalAmount"), "Set Type", "Text")
    assert get_selection(driver, ".TotalAmount").type == "text"

    choose_from_menu(driver, open_header_menu(driver, "pyLabel"), "Mask", "Redact")
    assert get_selection(driver, ".pyLabel").mask == "redact"

    choose_from_menu(driver, open_header_menu(driver, "pyLabel"), "Remove")
    assert "pyLabel" not in get_preview_column_names(driver)


def test_case_found_by_business_id_is_shown_as_tree(driver, rows_view):
    driver.type_text("Case ID or key", "S-1005")
    driver.wait_until_idle()

    driver.click_index(rows_view, rows_view.model().index(0, 0))

    tree = driver.find_control("Case", QTreeWidget)
    assert driver.get_list_rows("Case")[0] == ["pzInsKey", SAMPLE_KEY]
    (line_items,) = tree.findItems("LineItems", Qt.MatchFlag.MatchExactly)
    assert line_items.childCount() == len(driver.editor.preview_panel.preview.tables[1].rows)


@pytest.mark.parametrize(
    ("value_type", "values"),
    [
        ("integer", ["-9007199254740993", "-9007199254740992"]),
        ("datetime", ["2025-01-01T00:00:00.000Z", "2025-01-01T00:00:00.000001Z"]),
    ],
)
def test_profile_range_is_exact(open_window, tmp_path, value_type, values):
    source_file = write_json_lines(tmp_path / "v.jsonl", add_keys([{"v": text} for text in values]))
    driver = open_window(write_rule(tmp_path, source_file, [(".v", value_type)]))

    click_header(driver, "v")

    assert f"From {values[0]} to {values[1]}" in driver.get_visible_text()


def test_profile_of_one_case_does_not_claim_whole_source(driver):
    driver.type_text("Case ID or key", "S-1005")
    driver.wait_until_idle()
    driver.select_option("Table", "claims_parties")

    click_header(driver, "pyFullName")

    assert "Sample: " in driver.get_visible_text()
