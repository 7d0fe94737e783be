"""A source's query, the properties of a binary stream, and a connection's round trip."""

import pytest
from PySide6.QtWidgets import QPlainTextEdit

from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_sample import trigger_main_menu_action
from tests.support.helpers import write_rule


@pytest.fixture
def work_driver(open_window, create_database, tmp_path):
    """The driver of a rule on a Pega table whose document is binary."""
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE pc_work (pzInsKey TEXT PRIMARY KEY, pxObjClass TEXT, fee NUMERIC(9, 2), pzPVStream BLOB)",
        "INSERT INTO pc_work VALUES ('C-1', 'Acme-Work', 1.5, x'5052376400')",
        "CREATE TABLE pr4_rule_property (pyClassName, pyPropertyName, pyPropertyMode, pyStringType, pyMaxLength)",
        "INSERT INTO pr4_rule_property VALUES ('Acme-Work', 'Items', 'PageList', NULL, NULL), ('Work-', 'Notes', 'String', 'Text', 200)",
    )
    source = {**db.settings, "table": "pc_work", "document": "pzPVStream"}
    return open_window(write_rule(tmp_path, source, [".pzInsKey"]))


def test_query_replaces_table(work_driver):
    query = "SELECT pzInsKey, pzPVStream, 7 AS seven FROM pc_work"
    work_driver.click_button("Change…")

    work_driver.type_text(work_driver.find_control("Query", QPlainTextEdit), query)
    work_driver.click_button("Close")

    assert (work_driver.rule.source.table, work_driver.rule.source.query) == (None, query)
    assert work_driver.is_property_visible(".seven")


def test_tree_says_how_stream_property_is_reached(work_driver):
    assert "stream function" in work_driver.get_property_text(".Notes", PropertyColumn.EXAMPLE)
    assert "Declare Index" in work_driver.get_property_text(".Items()", PropertyColumn.EXAMPLE)
    assert "Maximum length: 200" in work_driver.get_property_tooltip(".Notes")


def test_selected_column_has_declared_size(work_driver):
    work_driver.toggle_property(".fee")

    selected = work_driver.rule.definition.properties[-1]
    assert (selected.precision, selected.scale) == (9, 2)


def test_round_trip_button_shows_result(driver, tmp_path):
    (tmp_path / "target.db").touch()
    trigger_main_menu_action(driver, "File", "New Connection")
    driver.select_option("Product", "SQLite")
    driver.active_window._database_edit.setText(str(tmp_path / "target.db"))

    driver.click_button("Round Trip")

    assert "values were read back unchanged" in driver.get_visible_text()
