"""Conditions, logic and the match count on the Filter Criteria tab."""

import pytest

from bix_studio.sample.rules import write_sample
from tests.support.gui_sample import add_condition

TEXT_CONDITION = (".pyID", "less than", "S-1010")
DATE_CONDITION = (".pxCreateDateTime", "greater than or equal", "Previous Quarter")
NUMBER_CONDITION = (".Priority", "is equal", "50, 80")


@pytest.mark.parametrize(
    ("condition", "expected_hint"),
    [
        (TEXT_CONDITION, "compares alphabetically"),
        (DATE_CONDITION, "Matches from 20"),
        (NUMBER_CONDITION, "not a number"),
    ],
)
def test_condition_shows_hint_for_its_value(driver, condition, expected_hint):
    add_condition(driver, *condition)

    assert expected_hint in driver.get_visible_text()


def test_list_option_splits_value_at_commas(driver):
    add_condition(driver, *NUMBER_CONDITION)

    driver.trigger_menu_action("Options", "Comma-Separated List")

    [condition] = driver.rule.filter_criteria.conditions
    assert condition.value == ("50", "80")
    assert condition.type == "integer"


def test_numeric_property_offers_no_text_operator(driver):
    add_condition(driver, *NUMBER_CONDITION)

    assert driver.find_control("Operator").findText("contains") == -1


def test_incomplete_logic_shows_syntax_error(driver):
    add_condition(driver, *TEXT_CONDITION)
    add_condition(driver, *DATE_CONDITION)

    driver.type_text("Logic", "A AND (B OR")
    driver.wait_until_idle()

    assert "Expected a label" in driver.get_visible_text()


def test_removing_condition_removes_its_label_from_logic(driver):
    for condition in (TEXT_CONDITION, DATE_CONDITION, NUMBER_CONDITION):
        add_condition(driver, *condition)
    driver.type_text("Logic", "A AND (NOT B OR C)")

    driver.click_button("Remove condition")

    assert driver.rule.filter_criteria.logic == "A AND NOT B"
    assert "9 cases match" in driver.get_visible_text()


def test_sql_panel_shows_pushed_down_condition(driver):
    add_condition(driver, *TEXT_CONDITION)

    driver.select_tab("SQL")

    assert "S-1010" in driver.editor.sql_view.toPlainText()


def test_count_exactly_replaces_sampled_count(open_window, tmp_path):
    driver = open_window(write_sample(tmp_path, 4000)[0])
    add_condition(driver, ".Priority", "is not null")
    assert "in a sample of" in driver.get_visible_text()

    driver.click_button("Count exactly")

    assert "4,000 cases match" in driver.get_visible_text()
    assert "in a sample" not in driver.get_visible_text()
