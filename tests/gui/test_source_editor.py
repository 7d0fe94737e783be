"""Child tables and lookups are chosen from lists."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QLineEdit, QTreeWidget

from bix_studio.databases.connections import SavedConnection
from bix_studio.rules.model import ChildList, Definition, Lookup, Property, Rule, SourceSettings
from bix_studio.rules.writer import save_rule
from bix_studio.state.connections import save_connection
from bix_studio.ui.widgets.builders import get_item_texts
from tests.support.gui_actions import get_preview_values
from tests.support.helpers import write_rule

SCHEMA = """
CREATE TABLE region (code TEXT PRIMARY KEY, label TEXT);
CREATE TABLE invoice (id INTEGER PRIMARY KEY, region_code TEXT REFERENCES region (code));
CREATE TABLE line (number INTEGER, invoice_id INTEGER REFERENCES invoice (id), sku TEXT);
INSERT INTO region VALUES ('EU', 'Europe');
INSERT INTO invoice VALUES (1, 'EU');
INSERT INTO line VALUES (1, 1, 'K1');
"""


@pytest.fixture
def source_driver(open_window, tmp_path):
    """The driver of a rule on a table with foreign keys, showing the Name and Source dialog."""
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(SCHEMA)
    rule = Rule(
        name="Invoices",
        source=SourceSettings(url="sqlite:///shop.db", table="invoice", key="id"),
        definition=Definition(properties=(Property(path=".region_code"),)),
        file=tmp_path / "invoices.bix.toml",
    )
    save_rule(rule)
    driver = open_window(rule.file)
    driver.click_button("Change…")
    return driver


def add_join(driver, button_text, table_name):
    driver.click_button(button_text)
    driver.select_option("Table", table_name)


def test_child_table_join_is_suggested_from_foreign_key(source_driver):
    add_join(source_driver, "Add Child Table…", "line")
    column_combo = source_driver.find_control("Column of the table", QComboBox)
    assert get_item_texts(column_combo) == ["number", "invoice_id", "sku"]

    source_driver.click_button("OK")

    expected = ChildList(path=".line()", table="line", on={"invoice_id": "id"})
    assert source_driver.rule.source.lists == (expected,)


def test_lookup_join_is_suggested_from_foreign_key(source_driver):
    add_join(source_driver, "Add Lookup…", "region")

    source_driver.click_button("OK")

    expected = Lookup(path=".region", table="region", on={"code": "region_code"})
    assert source_driver.rule.source.lookups == (expected,)


def test_cancelled_join_changes_nothing(source_driver):
    add_join(source_driver, "Add Child Table…", "line")

    source_driver.click_button("Cancel")

    assert not source_driver.editor.document.is_modified


def test_added_join_can_be_undone_in_dialog(source_driver):
    source_driver.click_button("Add All Related")
    assert len(source_driver.get_list_rows("Child tables and lookups")) == 1

    source_driver.click_button("Undo")

    assert source_driver.rule.source.lists == ()


def test_sqlite_source_is_not_asked_for_user(source_driver):
    assert not source_driver.active_window.findChild(QLineEdit, "source.user").isVisible()


def test_closing_dialog_keeps_text_that_is_being_typed(driver):
    dialog = driver.editor.show_source_dialog()
    table_combo = driver.find_control("Table")
    dialog.activateWindow()
    table_combo.setFocus()
    driver.qtbot.waitUntil(table_combo.hasFocus)
    driver.qtbot.keyClick(table_combo, Qt.Key.Key_End)
    driver.qtbot.keyClicks(table_combo, "_2")

    dialog.close()

    assert driver.rule.source.table == "pc_work_2"


def test_saving_connection_refreshes_preview(open_window, tmp_path):
    for name in "ab":
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database:
            database.executescript(f"CREATE TABLE t (id, x); INSERT INTO t VALUES (1, '{name}')")
    connection = SavedConnection(name="src", product="sqlite", database=str(tmp_path / "a.db"))
    save_connection(connection, "")
    source = {"connection": "src", "table": "t", "key": "id"}
    driver = open_window(write_rule(tmp_path, source, [".x"]))
    driver.window.show_connection_dialog(connection)

    driver.type_text("Database", str(tmp_path / "b.db"))
    driver.click_button("Save")

    assert get_preview_values(driver, "x") == ["b"]


def test_changing_child_table_keeps_name_and_row_condition(source_driver):
    child = ChildList(path=".items()", table="region", on={"code": "id"}, where={"sku": "K1"})
    source_driver.editor.document.set_field("source.lists", (child,))
    joins = source_driver.find_control("Child tables and lookups", QTreeWidget)
    source_driver.click_item(joins, joins.topLevelItem(0))
    source_driver.click_button("Edit…")

    source_driver.type_text("Table", "line")
    source_driver.click_button("OK")

    expected = replace(child, table="line", on={"invoice_id": "id"})
    assert source_driver.rule.source.lists == (expected,)
