"""An edit of one setting must not change what the rule's other settings mean."""

import sqlite3
from contextlib import closing

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTreeWidget

from bix_studio.rules.loader import load_rule
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_actions import (
    choose_from_menu,
    get_preview_values,
    open_cell_menu,
    open_header_menu,
)
from tests.support.gui_sample import get_last_record
from tests.support.helpers import read_csv, read_output_keys, write_json_lines, write_rule


@pytest.fixture
def open_cases(open_window, tmp_path):
    """Return a function that opens a rule on `cases`, which get the keys K0, K1 and so on."""

    def open_rule(cases, properties, **settings):
        keyed_cases = [{"pzInsKey": f"K{index}", **case} for index, case in enumerate(cases)]
        source_file = write_json_lines(tmp_path / "cases.jsonl", keyed_cases)
        return open_window(write_rule(tmp_path, source_file, properties, **settings))

    return open_rule


def run_rule(driver):
    driver.wait_until_idle()
    driver.click_button("Run")
    return get_last_record(driver)


def read_main_table(driver):
    return read_csv(run_rule(driver).outputs[0].location)


def close_message(driver):
    text = driver.active_window.text()
    driver.active_window.reject()
    return text


@pytest.mark.parametrize(
    ("settings", "values", "bound"),
    [
        ({"type": "decimal"}, [9, 150], "100"),
        (
            {"type": "datetime"},
            ["20240102T100000.000 GMT", "20240113T100000.000 GMT"],
            "2024-01-10",
        ),
        ({"type": "date", "format": "%d.%m.%Y"}, ["22.12.2023", "13.01.2024"], "2024-01-10"),
    ],
)
@pytest.mark.parametrize("control", ["tree", "preview"])
def test_condition_keeps_type_of_deselected_property(open_cases, settings, values, bound, control):
    condition = {"property": ".v", "operator": "greater than", "value": bound}
    driver = open_cases(
        [{"v": value, "other": 1} for value in values],
        [{"path": ".v", **settings}, ".other"],
        filter={"conditions": [condition]},
    )

    if control == "tree":
        driver.toggle_property(".v")
    else:
        choose_from_menu(driver, open_header_menu(driver, "v"), "Remove Column")

    assert read_output_keys(run_rule(driver)) == ["K1"]
    assert [selected.path for selected in driver.rule.definition.properties] == [".other"]


def test_masked_property_stays_selected_under_get_all_properties(open_cases):
    driver = open_cases([{"ssn": "123"}], [{"path": ".ssn", "mask": "redact"}], all_properties=True)

    driver.toggle_property(".ssn")

    assert ".ssn stays selected" in close_message(driver)
    assert read_main_table(driver)[0]["ssn"] == "****"


def test_deselecting_all_keeps_mask_of_key(open_cases, monkeypatch):
    monkeypatch.setenv("MASK_KEY", "k" * 40)
    masked_key = {"path": ".pzInsKey", "mask": "hash"}
    driver = open_cases([{"a": 1}], [masked_key, ".a"], mask_key_env="MASK_KEY")

    driver.trigger_menu_action("Actions", "Deselect All")

    assert ".pzInsKey stays selected" in close_message(driver)
    (row,) = read_main_table(driver)
    assert len(row["pzInsKey"]) == 64
    assert "a" not in row


def test_page_keeps_mask_when_treated_as_group(open_cases):
    driver = open_cases([{"ids": {"ssn": "123"}}], [{"path": ".ids.ssn", "mask": "redact"}])
    driver.highlight_property(".ids")

    driver.trigger_menu_action("Actions", "Treat as a Group")

    (selected,) = driver.rule.definition.properties
    assert (selected.path, selected.mask) == (".ids{}", "redact")


def test_rename_to_existing_name_is_refused(open_cases):
    driver = open_cases([{"a": 1, "b": 2}], [".a", ".b"])

    driver.edit_cell(".b", PropertyColumn.MAP_TO, "A")

    assert "already has a column A" in close_message(driver)
    assert not driver.editor.document.is_modified


def test_formula_follows_renamed_column(open_cases):
    formula = {"column": "c", "expression": "upper(a)"}
    driver = open_cases([{"a": "x", "b": "y"}], [".a", ".b"], calculated_columns=[formula])

    driver.edit_cell(".a", PropertyColumn.MAP_TO, "first name")
    driver.edit_cell(".b", PropertyColumn.MAP_TO, "a")

    assert get_preview_values(driver, "c") == ["X"]


@pytest.mark.parametrize(
    ("settings", "stored_value"),
    [
        ({"length": 3, "on_error": "truncate"}, "abcdef"),
        ({"type": "integer", "on_error": "null"}, "x"),
    ],
)
def test_replaced_value_cannot_be_filtered_on(open_cases, settings, stored_value):
    driver = open_cases([{"v": stored_value}, {"v": "1"}], [{"path": ".v", **settings}])

    enabled_states = []
    for row in range(2):
        menu = open_cell_menu(driver, row, "v")
        enabled_states.append(menu.actions()[1].isEnabled())
        menu.close()

    assert enabled_states == [False, True]


def test_condition_and_formula_follow_renamed_lookup(open_window, tmp_path):
    with closing(sqlite3.connect(tmp_path / "cases.db")) as database:
        database.executescript(
            """CREATE TABLE work (pzInsKey TEXT PRIMARY KEY, r TEXT);
            CREATE TABLE region (code TEXT PRIMARY KEY, label TEXT);
            INSERT INTO region VALUES ('EU', 'Europe'), ('US', 'America');
            INSERT INTO work VALUES ('K1', 'EU'), ('K2', 'US');"""
        )
    lookup = {"path": ".region", "table": "region", "on": {"code": "r"}}
    rule_file = write_rule(
        tmp_path,
        {"url": "sqlite:///cases.db", "table": "work", "lookups": [lookup]},
        [".region.label"],
        filter={"conditions": [{"property": ".region.label", "value": "America"}]},
        calculated_columns=[{"column": "c", "expression": "upper(region_label)"}],
    )
    driver = open_window(rule_file)
    driver.click_button("Change…")
    joins = driver.find_control("Child tables and lookups", QTreeWidget)
    driver.click_item(joins, joins.topLevelItem(0))
    driver.click_button("Edit…")

    driver.type_text("Page name", "billing")
    driver.click_button("OK")
    driver.click_button("Close")

    assert [row["c"] for row in read_main_table(driver)] == ["AMERICA"]


def test_remedy_keeps_edit_made_since_it_was_offered(open_cases):
    driver = open_cases([{"Amount": 1, "b": 2}], [".Amuont", ".b"])
    driver.select_tab("Problems")
    driver.toggle_property(".b")

    driver.click_button("Use .Amount")

    assert [selected.path for selected in driver.rule.definition.properties] == [".Amount"]


@pytest.fixture
def profile_driver(open_window, tmp_path):
    source_file = write_json_lines(tmp_path / "cases.jsonl", [{"pzInsKey": "K", "a": 1, "b": 2}])
    rule_file = write_rule(tmp_path, source_file, [".a", ".b"])
    with rule_file.open("a") as stream:
        stream.write("[profiles.test.definition]\ninclude_run_columns = false\n")
    driver = open_window(rule_file)
    driver.select_option("Profile", "test")
    return driver


def test_restore_under_profile_restores_all_but_overrides(profile_driver):
    driver = profile_driver
    original_rule = driver.rule
    run_rule(driver)
    driver.toggle_property(".b")
    driver.select_tab("Execution History")
    driver.select_tab("Changes")

    driver.click_button("Restore This Version")

    assert driver.rule == original_rule


def test_renamed_profile_stays_selected(profile_driver):
    profile_driver.trigger_menu_action(profile_driver.window.menuBar(), "Edit", "Profiles")

    profile_driver.type_text("Profile name", "staging")
    profile_driver.click_button("OK")

    assert profile_driver.editor.document.profile_name == "staging"


def test_one_rule_per_class_covers_cases_without_class(open_window, tmp_path):
    classes = ["A-Claim", "A-Order", None, ""]
    cases = [{"pzInsKey": f"K{index}", "pxObjClass": name} for index, name in enumerate(classes)]
    driver = open_window()
    wizard = driver.window.show_new_rule_wizard()
    wizard.select_source(str(write_json_lines(tmp_path / "cases.jsonl", cases)))
    driver.wait_until_idle()
    driver.click_button("One rule per class")

    driver.click_button("Create and Run")

    keys_by_rule = {
        editor.document.rule.name: read_output_keys(editor.run_controller.last_record)
        for editor in driver.window.editors[1:]
    }
    assert keys_by_rule == {"Claim": ["K0"], "Order": ["K1"], "Other classes": ["K2", "K3"]}


def choose_action(driver, path, *texts):
    driver.highlight_property(path)
    driver.trigger_menu_action("Actions", *texts)


def test_condition_follows_retyped_property(open_cases):
    condition = {"property": ".v", "value": "007"}
    driver = open_cases(
        [{"v": "7"}, {"v": "007"}], [(".v", "integer")], filter={"conditions": [condition]}
    )

    driver.edit_cell(".v", PropertyColumn.TYPE, "text")

    assert read_output_keys(run_rule(driver)) == ["K1"]


def test_condition_keeps_type_when_remedy_reads_property_as_text(open_cases):
    condition = {"property": ".v", "operator": "greater than", "value": "100"}
    cases = [{"v": 9}, {"v": 150}, {"v": "n/a"}]
    driver = open_cases(cases, [(".v", "integer")], filter={"conditions": [condition]})
    driver.click_button("Fix…")

    driver.click_button("Read as Text")

    assert read_output_keys(run_rule(driver)) == ["K1"]


def test_renaming_one_of_two_equal_names_keeps_the_other(open_cases):
    properties = [{"path": ".a", "column": "q"}, {"path": ".b", "column": "q"}]
    driver = open_cases([{"a": 1, "b": 2}], properties)

    driver.edit_cell(".a", PropertyColumn.MAP_TO, "p")

    assert [selected.column for selected in driver.rule.definition.properties] == ["p", "q"]


def test_reloading_does_not_adapt_conditions(open_cases, tmp_path):
    criteria = {"conditions": [{"property": ".v", "value": "1"}]}
    driver = open_cases([{"v": 1, "w": 2}], [(".v", "integer")], filter=criteria)
    rule_file = write_rule(tmp_path, tmp_path / "cases.jsonl", [".w"], filter=criteria)

    driver.editor.document.reload_rule()

    assert driver.rule == load_rule(rule_file)


def test_page_mask_covers_values_of_get_all_properties(open_cases):
    driver = open_cases([{"p": {"name": "Ann", "ssn": "123"}}], [".p.name"], all_properties=True)

    choose_action(driver, ".p", "Mask", "Redact")

    (row,) = read_main_table(driver)
    assert (row["p_name"], row["p_ssn"]) == ("****", "****")


def test_group_gets_strictest_mask_of_its_page(open_cases):
    properties = [{"path": ".p.card", "mask": "last4"}, {"path": ".p.pin", "mask": "redact"}]
    driver = open_cases([{"p": {"card": "12345678", "pin": "98765"}}], properties)

    choose_action(driver, ".p", "Treat as a Group")

    assert [selected.mask for selected in driver.rule.definition.properties] == ["redact"]


def test_list_column_cannot_take_existing_name(open_cases):
    driver = open_cases([{"name": "case", "L": [{"x": "row"}]}], [".L().x", ".name"])
    choose_action(driver, ".L().x", "List into Column")

    driver.type_text("Column", "name")

    assert "already used" in driver.get_visible_text()
    assert not driver.find_control("Apply").isEnabled()


def test_picked_row_does_not_displace_column(open_cases):
    driver = open_cases([{"L_1_x": "case", "L": [{"x": "row"}]}], [".L().x", ".L_1_x"])

    choose_action(driver, ".L()", "Use Columns")

    assert get_preview_values(driver, "L_1_x") == ["case"]


def test_key_column_names_follow_reordered_key(open_window, tmp_path):
    write_json_lines(tmp_path / "cases.jsonl", [{"o": "ORDER1", "n": "LINE7", "a": 1}])
    source = {"path": "cases.jsonl", "key": ["o", "n"]}
    driver = open_window(write_rule(tmp_path, source, [".a"], key_columns=["order_id", "line_no"]))
    driver.click_button("Change…")

    driver.type_text("source.key", "n, o")
    driver.click_button("Close")

    (row,) = read_main_table(driver)
    assert (row["order_id"], row["line_no"]) == ("ORDER1", "LINE7")


def test_negated_condition_is_not_moved_to_rows(open_cases):
    conditions = [{"label": "A", "property": ".L().x", "value": "1"}]
    driver = open_cases(
        [{"L": [{"x": "1"}]}], [".L().x"], filter={"conditions": conditions, "logic": "NOT A"}
    )
    driver.select_tab("Filter Criteria")

    driver.qtbot.keyClick(driver.find_control("Keep"), Qt.Key.Key_Up)

    assert "cannot be moved" in close_message(driver)
    assert not driver.editor.document.is_modified
    assert driver.find_control("Keep").currentText().startswith("Keep whole cases")


def test_typing_path_through_another_property_keeps_operator(open_cases):
    condition = {"property": ".total", "operator": "greater than", "value": "100"}
    cases = [{"total": 1, "paid": True, "paid_amount": amount} for amount in (9, 150)]
    driver = open_cases(cases, [(".total", "integer")], filter={"conditions": [condition]})
    driver.select_tab("Filter Criteria")

    driver.type_text("Property", ".paid_amount")

    assert read_output_keys(run_rule(driver)) == ["K1"]


def test_undoing_profile_rename_keeps_it_selected(profile_driver):
    profile_driver.trigger_menu_action(profile_driver.window.menuBar(), "Edit", "Profiles")
    profile_driver.type_text("Profile name", "staging")
    profile_driver.click_button("OK")

    profile_driver.press_key(Qt.Key.Key_Z)

    assert profile_driver.editor.document.profile_name == "test"


def test_formula_follows_renamed_formula(open_cases):
    formulas = [
        {"column": "b", "expression": "upper(a)"},
        {"column": "c", "expression": "b || '!'"},
    ]
    driver = open_cases([{"a": "x"}], [".a"], calculated_columns=formulas)
    choose_from_menu(driver, open_header_menu(driver, "b"), "Edit Formula")

    driver.type_text("Column", "upper_a")
    driver.click_button("Apply")

    assert get_preview_values(driver, "c") == ["X!"]
