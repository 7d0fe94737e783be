"""Shaping a rule from the property tree's menu and the Filter Criteria tab."""

from decimal import Decimal

import openpyxl
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication

from bix_studio.rules.edits import replace_properties
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import CalculatedColumn, Lookup, Property
from bix_studio.rules.writer import save_rule
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_sample import trigger_property_action
from tests.support.helpers import add_keys, get_shared_data_path, write_json_lines, write_rule

LINES = ".Invoice().InvoiceLine()"
CASES = [
    {
        "email": "ann@example.org",
        "region": "N",
        "address": [{"city": "Oslo"}],
        "items": [{"name": "pen", "price": 1.5}, {"name": "ink", "price": 4}],
    }
]
PROPERTIES = [
    ".pzInsKey",
    ".email",
    ".address().city",
    ".items().name",
    (".items().price", "decimal"),
]


@pytest.fixture
def driver(open_window, tmp_path):
    source_file = write_json_lines(tmp_path / "c.jsonl", add_keys(CASES))
    return open_window(write_rule(tmp_path, source_file, PROPERTIES))


def get_value_column_names(driver):
    tables = driver.editor.document.plan.tables
    return [[column.name for column in table.get_columns_by_role("value")] for table in tables]


def test_chinook_request_is_built_by_clicks(driver, keyring):
    database_file = get_shared_data_path("chinook/Chinook_Sqlite.sqlite")
    driver.window.show_new_rule_wizard().select_source(str(database_file))
    driver.wait_until_idle()
    driver.type_text("Table or view", "Customer")
    driver.wait_until_idle()
    driver.click_button("Create")
    driver.trigger_menu_action("Actions", "Hash All Likely Personal Data")
    for path in (".FirstName", ".LastName", ".Address"):
        driver.toggle_property(path)
    driver.toggle_property(f"{LINES}.Track.Name")
    trigger_property_action(driver, ".Invoice().InvoiceDate", "Filter")
    driver.select_option("Operator", "is between")
    driver.type_text("Value", "2025-01-01")
    driver.type_text("Upper value", "2025-12-31")
    driver.click_button("Leave out cases that have no matching row")
    driver.click_button("Add Filter")
    trigger_property_action(driver, LINES, "One Flat Table")
    trigger_property_action(driver, LINES, "Add Calculated Column")
    driver.type_text("Expression", "Quantity * UnitPrice")
    driver.click_button("Apply")
    driver.select_option("Output format", "Excel")

    record = driver.run_rule()

    (sheet,) = openpyxl.load_workbook(record.outputs[0].location)
    header, *values = sheet.values
    rows = [dict(zip(header, row, strict=True)) for row in values]
    assert len(rows) == 442
    assert sum(Decimal(str(row["amount"])) for row in rows) == Decimal("450.58")
    assert all(row["Track_Name"] for row in rows)
    assert {len(row["Email"]) for row in rows} == {64}
    assert "LastName" not in header


@pytest.mark.parametrize(
    ("path", "action", "expected_names"),
    [
        (".address()", "Use Columns Instead", [["email", "address_1_city"], ["name", "price"]]),
        (".items()", "Count Rows", [["email", "items_count"], ["city"], ["name", "price"]]),
        (".items()", "One Flat Table", [["email", "name", "price"]]),
    ],
)
def test_list_action_is_one_undo_step(driver, path, action, expected_names):
    original_rule = driver.rule

    trigger_property_action(driver, path, action)

    assert get_value_column_names(driver) == expected_names
    driver.editor.document.undo_stack.undo()
    assert driver.rule == original_rule


def test_picked_row_can_become_table_again(driver):
    original_rule = driver.rule
    trigger_property_action(driver, ".address()", "Use Columns Instead")

    trigger_property_action(driver, ".address()", "All Rows as a Table")

    assert driver.rule == original_rule


def test_list_column_replaces_plain_selection(driver):
    trigger_property_action(driver, ".items().price", "List into Column")
    driver.select_option("Take", "Sum")

    driver.click_button("Apply")

    assert get_value_column_names(driver) == [["email", "items_price_sum"], ["city"], ["name"]]
    assert driver.get_property_text(".items().price", PropertyColumn.EXAMPLE) == "sum"


def test_aggregate_takes_several_where_tests(driver):
    trigger_property_action(driver, ".items().price", "List into Column")
    driver.select_option("Where property", "name")
    driver.type_text("Where value", "pen")
    driver.click_button("Add Condition")
    driver.select_option("Where property", "price")
    driver.type_text("Where value", "1.5")

    driver.click_button("Apply")

    assert driver.rule.definition.properties[-1].where == {"name": "pen", "price": "1.5"}


def test_second_where_test_can_be_removed(open_window, tmp_path):
    source_file = write_json_lines(tmp_path / "c.jsonl", add_keys(CASES))
    rule = load_rule(write_rule(tmp_path, source_file, PROPERTIES))
    where = {"price": 4, "name": "ink"}
    selected = Property(path=".items().name", aggregate="first", column="item", where=where)
    save_rule(replace_properties(rule, [selected]))
    driver = open_window(rule.file)
    trigger_property_action(driver, ".items().name", "Column item", "Edit")

    driver.click_button("Remove condition")
    driver.click_button("Apply")

    assert driver.rule.definition.properties[0].where == {"price": 4}


def test_preview_menu_offers_shaping_actions(driver):
    view = driver.editor.preview_panel.rows_view
    section = [column.name for _, column in view.table_model.columns].index("email")
    view.menu_requested.emit(QPoint(), -1, section)

    driver.trigger_menu_action(QApplication.activePopupWidget(), "Mask", "Redact")
    QApplication.activePopupWidget().close()

    assert driver.rule.definition.properties[1].mask == "redact"


def test_tree_points_out_personal_data(driver):
    assert "e-mail address" in driver.get_property_tooltip(".email")


def test_keyed_hash_without_keyring_masks_and_names_remedy(driver):
    trigger_property_action(driver, ".email", "Mask", "Keyed Hash")

    assert driver.rule.definition.properties[1].mask == "hash"
    assert "Mask key variable" in driver.get_visible_text()


def test_mapping_key_renames_it_in_every_table(driver):
    driver.edit_cell(".pzInsKey", PropertyColumn.MAP_TO, "id")

    assert {table.columns[0].name for table in driver.editor.document.plan.tables} == {"id"}


def test_formula_editor_shows_error_while_typing(driver):
    trigger_property_action(driver, ".items()", "Add Calculated Column")

    driver.type_text("Expression", "prise * 2")

    assert "Did you mean price?" in driver.get_visible_text()
    assert not driver.find_control("Apply").isEnabled()


def test_formula_editor_shows_case_that_formula_rejects(driver):
    trigger_property_action(driver, ".items()", "Add Calculated Column")

    driver.type_text("Expression", "CAST(name AS INTEGER)")
    driver.wait_until_idle()

    assert "would be rejected" in driver.get_visible_text()


def test_formula_editor_completes_column_name(driver):
    trigger_property_action(driver, ".items()", "Add Calculated Column")
    expression_edit = driver.find_control("Expression")
    driver.qtbot.keyClicks(expression_edit, "2 * pric")

    for key in (Qt.Key.Key_Down, Qt.Key.Key_Return):
        driver.qtbot.keyClick(expression_edit.name_completer.popup(), key)

    assert expression_edit.text() == "2 * price"


def test_formula_editor_previews_result(driver):
    trigger_property_action(driver, ".items()", "Add Calculated Column")

    driver.type_text("Expression", "price * 2")
    driver.wait_until_idle()

    assert driver.get_list_rows("Result") == [["1.5", "3.0"], ["4", "8"]]


def test_calculated_column_is_saved_with_inferred_type(driver):
    trigger_property_action(driver, ".items()", "Add Calculated Column")
    driver.type_text("Expression", "price > 2")
    driver.type_text("Column", "is_expensive")
    driver.click_button("Apply")

    driver.click_button("Save")

    assert load_rule(driver.rule.file).definition.calculated_columns == (
        CalculatedColumn(
            table=".items()", column="is_expensive", expression="price > 2", type="boolean"
        ),
    )


def add_list_condition(driver):
    driver.select_tab("Filter Criteria")
    driver.click_button("Add Condition")
    driver.type_text("Property", ".items().name")
    driver.wait_until_idle()
    driver.type_text("Value", "pen")


def test_new_condition_on_list_filters_rows(driver):
    add_list_condition(driver)

    driver.click_button("Save")

    criteria = load_rule(driver.rule.file).filter_criteria
    assert criteria.conditions == ()
    assert [
        (row_filter.path, row_filter.conditions[0].value) for row_filter in criteria.row_filters
    ] == [(".items()", "pen")]


def test_condition_on_list_can_keep_whole_cases(driver):
    add_list_condition(driver)

    driver.find_control("Keep").setCurrentText("Keep whole cases that have a matching row")

    assert driver.rule.filter_criteria.row_filters == ()
    assert driver.rule.filter_criteria.conditions[0].value == "pen"


def test_file_lookup_appears_as_page(driver, tmp_path):
    (tmp_path / "regions.csv").write_text("region,label\nN,North\n")
    trigger_property_action(driver, ".region", "Look Up")
    driver.type_text("File or table", "regions.csv")
    driver.wait_until_idle()
    driver.click_button("Add Lookup")

    driver.toggle_property(".regions.label")

    lookup = Lookup(path=".regions", file="regions.csv", on={"region": "region"})
    driver.click_button("Save")
    assert load_rule(driver.rule.file).source.lookups == (lookup,)
    assert "regions_label" in get_value_column_names(driver)[0]
