"""The New Rule wizard, and the connection and source dialogs."""

import json

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QPlainTextEdit

from bix_studio.ui.dialogs.new_rule import suggest_rule_name
from tests.support import servers
from tests.support.fake_pega import FakePegaServer
from tests.support.gui_sample import (
    get_last_record,
    get_preview_column_names,
    trigger_main_menu_action,
)
from tests.support.helpers import read_output_tables, write_json_lines
from tests.support.window_driver import LEFT_BUTTON


def open_wizard(driver, source_file):
    driver.window.show_new_rule_wizard().select_source(str(source_file))
    driver.wait_until_idle()


def open_connection_dialog_from_wizard(driver):
    driver.click_button("New Rule")
    driver.click_button("New Connection…")


def type_fields(driver, texts_by_label):
    for label, text in texts_by_label.items():
        driver.type_text(label, text)


@pytest.fixture
def postgresql_dialog_driver(driver, create_database, keyring):
    """A driver on a connection dialog that is complete except for the password."""
    database = create_database("postgresql")
    database.create_work_table()
    database.execute("CREATE TABLE other (id INT)")
    rows = [
        {"pzInsKey": str(index), "pxObjClass": name, "pzPVStream": json.dumps({name.lower(): 1})}
        for index, name in enumerate("ABABA")
    ]
    database.insert_rows("pc_work", rows)
    open_connection_dialog_from_wizard(driver)
    type_fields(
        driver,
        {
            "Name": "Live",
            "Host": "127.0.0.1",
            "Port": str(database.server.port),
            "Database": database.engine.url.database,
            "User": servers.USER,
        },
    )
    return driver


def test_dropped_file_is_extracted_with_one_click(driver, tmp_path):
    source_file = write_json_lines(tmp_path / "orders.ndjson", [{"id": 1, "tags": ["a", "b"]}])
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(source_file)])
    event = QDropEvent(
        QPointF(), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, Qt.KeyboardModifier.NoModifier
    )
    driver.window.dropEvent(event)
    driver.wait_until_idle()

    driver.click_button("Create and Run")

    assert driver.rule.name == "orders"
    tag_rows = read_output_tables(get_last_record(driver))[".tags()"]
    assert tag_rows == [("1", "1", "a"), ("1", "2", "b")]


@pytest.mark.parametrize(
    ("location", "expected_name"),
    [("in/orders.jsonl.gz", "orders"), (".hidden", "Extract")],
)
def test_suggested_rule_name_is_file_stem(location, expected_name):
    assert suggest_rule_name(location) == expected_name


def test_data_set_export_is_named_after_data_set(driver, tmp_path):
    file = tmp_path / "Data-Score_pyScores_20220323T101137_GMT.jsonl"
    open_wizard(driver, write_json_lines(file, [{"score": 1}, {"score": 1}]))

    driver.click_button("Create")

    assert driver.rule.name == "pyScores"


def test_wizard_reports_positional_key(driver, tmp_path):
    open_wizard(driver, write_json_lines(tmp_path / "scores.jsonl", [{"score": 1}, {"score": 1}]))

    expected_text = "1 property found in all 2 cases; the key is each case's file"
    assert expected_text in driver.get_visible_text()


def test_wizard_offers_encodings_after_encoding_error(driver, tmp_path):
    source_file = tmp_path / "names.jsonl"
    source_file.write_text('{"id": 1, "name": "Zoë"}\n', encoding="cp1252")
    open_wizard(driver, source_file)

    driver.select_option("Encoding", "cp1252")
    driver.click_button("Create")

    assert driver.rule.source.encoding == "cp1252"


def test_wizard_offers_no_encodings_after_other_error(driver, tmp_path):
    open_wizard(driver, tmp_path / "encoding.jsonl")

    assert "encoding.jsonl" in driver.get_visible_text()
    assert "Encoding" not in driver.get_visible_text().splitlines()


def test_connection_test_reports_login_result(postgresql_dialog_driver):
    driver = postgresql_dialog_driver
    driver.type_text("Password", "wrong")
    driver.click_button("Test")
    assert "Login was refused" in driver.get_visible_text()

    driver.type_text("Password", servers.PASSWORD)
    driver.click_button("Test")

    assert "2 tables" in driver.get_visible_text()


def test_wizard_creates_rule_for_class_of_new_connection(postgresql_dialog_driver):
    driver = postgresql_dialog_driver
    driver.type_text("Password", servers.PASSWORD)
    driver.click_button("Save")
    assert driver.find_control("Table or view").currentText() == "pc_work"

    driver.select_option("Class", "B (2 cases)")
    driver.click_button("Create")

    assert driver.rule.source.connection == "Live"
    assert driver.rule.definition.class_ == "B"
    assert "b" in get_preview_column_names(driver)
    assert "a" not in get_preview_column_names(driver)
    assert ["Live"] in driver.get_list_rows("sidebar")
    assert servers.PASSWORD not in driver.rule.file.read_text()


def test_wizard_creates_rule_for_dx_api(driver, keyring):
    with FakePegaServer([{"pzInsKey": "W S-1", "Tags": ["a"], "Region": "EMEA"}]) as server:
        server.parameter_names = ["Region"]
        open_connection_dialog_from_wizard(driver)
        driver.select_option("Product", "Pega")
        type_fields(
            driver,
            {
                "Name": "Cloud",
                "Database": server.address,
                "User": servers.USER,
                "Password": servers.PASSWORD,
            },
        )
        driver.click_button("OAuth 2 (the user and password are a client ID and secret)")
        driver.click_button("Test")
        assert "Logged in" in driver.get_visible_text()
        driver.click_button("Save")
        driver.type_text("Data view parameters", "Region = EMEA")
        driver.type_text("Table or view", "D_List")
        driver.qtbot.keyClick(driver.find_control("Table or view"), Qt.Key.Key_Return)
        driver.wait_until_idle()
        assert "properties found" in driver.get_visible_text()

        driver.click_button("Create and Run")

        record = get_last_record(driver)
        assert read_output_tables(record).get(".Tags()") == [("W S-1", "1", "a")], record.error
        driver.click_button("Change…")
        assert "Concurrent requests" in driver.get_visible_text()


def test_connection_dialog_labels_database_field_by_product(driver):
    trigger_main_menu_action(driver, "File", "New Connection")

    driver.select_option("Product", "Oracle")

    assert "Service name" in driver.get_visible_text()


def test_integrated_login_replaces_password(driver):
    trigger_main_menu_action(driver, "File", "New Connection")
    driver.select_option("Product", "SQL Server")

    driver.click_button("Log in as the Windows user")

    assert "Password" not in driver.get_visible_text()
    assert "Trusted_Connection=yes" in driver.active_window.connection.url


def test_source_dialog_rejects_password_in_url(driver):
    driver.click_button("Change…")

    driver.type_text("URL", "postgresql://me:hunter2@127.0.0.1:1/x")

    assert "must not contain a password" in driver.get_visible_text()
    assert driver.rule.source.url == "sqlite:///claims.db"


def test_source_dialog_clears_settings_of_previous_source_kind(driver):
    driver.click_button("Change…")

    driver.select_option("Read from", "Files")

    assert driver.rule.source.url is None
    assert driver.rule.source.table is None
    assert "Path to cases" in driver.get_visible_text()
    assert "Document column" not in driver.get_visible_text()


@pytest.fixture
def query_driver(driver, sample_rule_file):
    """A driver on the wizard for the sample database, with the query box shown."""
    open_wizard(driver, sample_rule_file.with_name("claims.db"))
    driver.click_button("Read from a query")
    return driver


def test_wizard_creates_rule_from_query(query_driver):
    driver = query_driver
    query = "SELECT pzInsKey, pyID AS case_id FROM pc_work LIMIT 7"
    driver.type_text(driver.find_control("Query", QPlainTextEdit), query)
    driver.click_button("Read")

    driver.click_button("Create and Run")

    assert (driver.rule.source.query, driver.rule.source.table) == (query, None)
    assert get_last_record(driver).written == 7


def test_wizard_cannot_create_rule_from_invalid_query(query_driver):
    driver = query_driver
    driver.type_text(driver.find_control("Query", QPlainTextEdit), "SELECT * FROM absent")

    driver.click_button("Read")

    assert "absent" in driver.get_visible_text()
    assert not driver.find_control("Create").isEnabled()
