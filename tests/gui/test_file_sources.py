"""The wizard and the editor's controls for file sources."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QMenu

from bix_studio.rules.property_path import parse_path
from bix_studio.ui.shaping.actions import ShapingActions
from tests.support.generated_rules import read_named_tables, write_files
from tests.support.gui_sample import get_last_record


def open_wizard(driver, directory, name, content):
    write_files(directory, {name: content})
    driver.window.show_new_rule_wizard().select_source(str(directory / name))
    driver.wait_until_idle()


def create_and_run(driver):
    driver.click_button("Create and Run")
    return read_named_tables(get_last_record(driver))["."]


def test_wizard_saves_detected_csv_layout(driver, tmp_path):
    open_wizard(driver, tmp_path, "a.csv", "Claims\n\nid;sum;day\n1;1.234,5;14.03.2025\n")

    assert driver.find_control("Header row").text() == "3"
    assert driver.find_control("Delimiter").currentText() == "Semicolon"
    assert create_and_run(driver) == [{"id": "1", "sum": "1234.5", "day": "2025-03-14"}]


def test_wizard_resolves_ambiguous_number_with_selected_separator(driver, tmp_path):
    open_wizard(driver, tmp_path, "a.csv", 'id,sum\n1,"1,234"\n')
    assert "decimal separator is not certain" in driver.get_visible_text()

    driver.select_option("Decimal separator", "Point (1,234.5)")

    assert create_and_run(driver) == [{"id": "1", "sum": "1234"}]


def test_wizard_offers_header_row_after_layout_error(driver, tmp_path):
    open_wizard(driver, tmp_path, "a.csv", "Ann,12\n")

    driver.type_text("Header row", "0")
    driver.qtbot.keyClick(driver.find_control("Header row"), Qt.Key.Key_Return)
    driver.wait_until_idle()

    assert create_and_run(driver) == [{"column_1": "Ann", "column_2": "12"}]


def test_wizard_names_what_records_path_leaves_out(driver, tmp_path):
    xml = "<orders><note>resent</note><order><no>1</no></order></orders>"

    open_wizard(driver, tmp_path, "a.xml", xml)

    assert driver.find_control("Path to cases").text() == ".order()"
    assert "outside the cases: note" in driver.get_visible_text()


@pytest.mark.parametrize(
    ("content", "expected_rows"),
    [
        (
            '{"7": {"a": 1}, "8": {"a": 2}}',
            [{"pzInsKey": "7", "a": "1"}, {"pzInsKey": "8", "a": "2"}],
        ),
        ('[["name", "state"], ["A", "01"]]', [{"name": "A", "state": "01"}]),
        ('{"id": 1, "m": "{\\"level\\": 2}"}', [{"id": "1", "m_level": "2"}]),
        (
            '<es><e><w k="g">A</w></e><e><w>B</w></e></es>',
            [{"w": "A", "w_@k": "g"}, {"w": "B", "w_@k": None}],
        ),
    ],
)
def test_wizard_reads_irregular_documents(content, expected_rows, driver, tmp_path):
    open_wizard(driver, tmp_path, "part-0", content)

    assert create_and_run(driver) == expected_rows


def test_source_dialog_sets_tab_delimiter(driver, tmp_path):
    open_wizard(driver, tmp_path, "a.csv", "id,v\n1,2\n")
    driver.click_button("Create")
    driver.click_button("Change…")

    driver.select_option("Delimiter", "Tab")

    assert driver.rule.source.delimiter == "\t"


def test_date_format_action_sets_format_and_type(driver, tmp_path):
    open_wizard(driver, tmp_path, "a.csv", "id,day\n1,03/04/2025\n")
    driver.click_button("Create")
    actions = ShapingActions(driver.window, driver.editor.document)
    menu = QMenu(driver.window)
    actions.add_mask_actions(menu, [parse_path(".day")])

    next(action for action in menu.actions() if action.text() == "Date Format…").trigger()
    dialog = driver.window.findChild(QInputDialog)
    dialog.setTextValue("%m/%d/%Y")
    dialog.accept()

    selected = driver.rule.definition.properties[-1]
    assert (selected.type, selected.format) == ("date", "%m/%d/%Y")
