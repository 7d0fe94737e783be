"""Problems, rejects and errors lead to the setting or action that fixes them."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QLineEdit, QPlainTextEdit, QTableView

from bix_studio.engine.run.supervisor import run_rule
from bix_studio.rules.edits import set_field
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.writer import save_rule
from bix_studio.sample.rules import write_sample
from bix_studio.ui.widgets.builders import get_item_texts
from tests.support.gui_sample import (
    add_condition,
    connect_to_sibling_database,
    get_last_record,
    trigger_main_menu_action,
    update_sample_cases,
)
from tests.support.helpers import write_rule


@pytest.fixture
def database_driver(open_window, tmp_path):
    """The driver of the sample rule that loads a SQLite target."""
    return open_window(write_sample(tmp_path, 20)[2])


def list_target_columns(driver):
    with connect_to_sibling_database(driver.rule.file, "warehouse.db") as database:
        return [row[1] for row in database.execute("PRAGMA table_info(claims)")]


def test_misspelt_path_is_listed_with_its_correction(driver):
    add_condition(driver, ".pyStatusWrok", value="Open")
    driver.select_tab("Problems (1)")
    assert driver.get_list_rows("Problems")[0][0] == "Condition A, property"

    driver.click_button("Use .pyStatusWork")

    assert driver.rule.filter_criteria.conditions[0].property == ".pyStatusWork"
    assert "The rule has no problems." in driver.get_visible_text()


def test_blocked_run_banner_disappears_with_last_problem(driver):
    driver.select_tab("File Specification")
    driver.type_text("File name", "%q")
    driver.click_button("Run")
    assert driver.editor.banner.property("tone") == "bad"
    assert driver.editor.banner.isVisible()

    driver.press_key(Qt.Key.Key_Z)

    assert not driver.editor.banner.isVisible()


def test_reject_group_offers_type_change(driver, sample_rule_file):
    update_sample_cases(sample_rule_file, "TotalAmount", "n/a", where="rowid <= 3")
    driver.click_button("Run")
    driver.click_button("Show Rejects")

    driver.click_button("Read as Text")
    driver.click_button("Retry Rejects")

    assert get_last_record(driver).written == 3


def test_trial_run_names_reject_cause_and_offers_type_change(driver, sample_rule_file):
    update_sample_cases(sample_rule_file, "TotalAmount", "n/a", where="rowid <= 3")
    driver.click_button("Trial Run")
    assert "rejected 3, most often for .TotalAmount: not a number" in driver.get_visible_text()

    driver.click_button("Read as Text")
    driver.click_button("Trial Run")

    assert "The trial wrote 60 cases." in driver.get_visible_text()


def test_missing_target_tables_error_offers_setting(open_window, tmp_path):
    rule_file = write_sample(tmp_path, 20)[2]
    save_rule(set_field(load_rule(rule_file), "file_specification.create_tables", False))
    driver = open_window(rule_file)
    driver.click_button("Run")
    assert "create_tables" not in driver.get_visible_text()

    driver.click_button("Turn On “Create missing tables”")
    driver.click_button("Run")

    assert get_last_record(driver).written == 20


def test_target_is_altered_from_run_error(database_driver):
    driver = database_driver
    driver.click_button("Run")
    driver.toggle_property(".Priority")
    driver.toggle_property(".IsFraud")
    driver.click_button("Run")
    assert "bix ddl" not in driver.get_visible_text()
    driver.click_button("Review Target Changes")
    driver.click_button("Apply Safe Steps…")
    assert "Priority" not in list_target_columns(driver)

    driver.click_button("Apply")

    assert {"Priority", "IsFraud"} <= set(list_target_columns(driver))
    assert "ADD COLUMN" not in driver.editor.ddl_panel.script_view.toPlainText()


def test_data_dictionary_is_a_table(driver):
    driver.select_tab("DDL")

    driver.select_option("Script", "Data dictionary")

    model = driver.find_control("Data dictionary", QTableView).model()
    assert [model.index(0, column).data() for column in range(3)] == [
        "claims",
        "pzinskey",
        ".pzInsKey",
    ]


def test_sqlite_target_is_not_asked_for_user(database_driver):
    database_driver.select_tab("File Specification")

    user_edit = database_driver.editor.findChild(QLineEdit, "file_specification.user")
    assert not user_edit.isVisible()


def test_new_connection_appears_in_open_tab(database_driver, tmp_path):
    driver = database_driver
    driver.select_tab("File Specification")
    trigger_main_menu_action(driver, "File", "New Connection")
    driver.type_text("Name", "Mart")
    driver.select_option("Product", "SQLite")
    driver.type_text(driver.find_control("Database", QLineEdit), str(tmp_path / "claims.db"))

    driver.click_button("Save")

    combo_box = driver.find_control("file_specification.connection", QComboBox)
    assert get_item_texts(combo_box) == ["Mart"]


def test_stored_run_is_shown_in_gui_terms(open_window, tmp_path):
    rule_file = write_sample(tmp_path, 20)[0]
    update_sample_cases(rule_file, "TotalAmount", "n/a", where="rowid = 1")
    record = run_rule(load_rule(rule_file), RunOptions(fail_fast=True))
    assert record.error.endswith("run without -f.")

    driver = open_window(rule_file)
    driver.select_tab("Execution History")

    log_text = driver.find_control("Log", QPlainTextEdit).toPlainText()
    assert "run without “Stop at the first reject”." in log_text
    assert " -f" not in log_text


def test_missing_source_table_leads_to_source_dialog(open_window, sample_rule_file):
    save_rule(set_field(load_rule(sample_rule_file), "source.table", "absent"))
    driver = open_window(sample_rule_file)
    driver.select_tab("Problems")
    assert "no table or view absent" in driver.get_list_rows("Problems")[0][1]
    driver.click_button("Run")

    driver.click_button("Edit Source…")

    assert driver.find_control("source.table").currentText() == "absent"


def test_trial_run_error_offers_setting(open_window, tmp_path):
    source_file = tmp_path / "cases.csv"
    source_file.write_bytes(b"id,name\n1,\xe9\n")
    driver = open_window(write_rule(tmp_path, {"path": "cases.csv", "key": "id"}, [".name"]))
    driver.click_button("Trial Run")
    assert "[source]" not in driver.get_visible_text()

    driver.click_button("Edit Encoding")

    assert driver.find_control("source.encoding").isVisible()
