"""Helpers for GUI tests that use the sample rule and its database."""

import sqlite3
from contextlib import closing

SAMPLE_KEY = "ACME-CLAIMS-WORK S-1005"


def connect_to_sibling_database(rule_file, file_name="claims.db"):
    """Open the SQLite file beside `rule_file`, in autocommit mode, as a context manager."""
    return closing(sqlite3.connect(rule_file.with_name(file_name), autocommit=True))


def update_sample_cases(rule_file, property_name, value, where):
    """Set a property in the sample cases that match the SQL condition `where`."""
    with connect_to_sibling_database(rule_file) as database:
        database.execute(
            "UPDATE pc_work SET pzPVStream = json_set(pzPVStream, ?, ?),"
            f" pxCommitDateTime = '2026-12-01 00:00:00' WHERE {where}",
            (f"$.{property_name}", value),
        )


def get_preview_column_names(driver):
    return [column.name for _, column in driver.editor.preview_panel.rows_view.table_model.columns]


def get_last_record(driver):
    return driver.editor.run_controller.last_record


def trigger_main_menu_action(driver, *texts):
    driver.trigger_menu_action(driver.window.menuBar(), *texts)


def add_condition(driver, path, operator=None, value=None):
    """Add a condition on the Filter Criteria tab."""
    driver.select_tab("Filter Criteria")
    driver.click_button("Add Condition")
    driver.type_text("Property", path)
    if operator:
        driver.select_option("Operator", operator)
    if value:
        driver.type_text("Value", value)
    driver.wait_until_idle()


def enable_delta(driver):
    driver.select_tab("Filter Criteria")
    driver.click_button("Use last updated time as start")


def trigger_property_action(driver, path, *texts):
    driver.highlight_property(path)
    driver.trigger_menu_action("Actions", *texts)
