"""Delta runs into a database: the watermark, Find a Case, rewinding and back-filling."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPlainTextEdit

from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.gui_sample import (
    SAMPLE_KEY,
    connect_to_sibling_database,
    enable_delta,
    get_last_record,
    update_sample_cases,
)


@pytest.fixture
def delta_driver(driver):
    """A driver whose rule has completed its first delta run into `warehouse.db`."""
    driver.select_tab("File Specification")
    driver.select_option("Output format", "Database")
    driver.type_text("file_specification.url", "sqlite:///warehouse.db")
    driver.select_option("Load", "Replace")
    driver.click_button("Create missing tables")
    enable_delta(driver)
    assert driver.run_rule().written == 60
    return driver


@pytest.fixture
def run_after_update(delta_driver, sample_rule_file):
    """The record of the second run, after one case was updated."""
    update_sample_cases(sample_rule_file, "pyLabel", "Edited", where=f"pzInsKey = '{SAMPLE_KEY}'")
    return delta_driver.run_rule()


def find_sample_case(driver):
    driver.press_key(Qt.Key.Key_K)
    driver.type_text("Case ID or key", SAMPLE_KEY)
    driver.click_button("Find")


def test_delta_without_changes_writes_nothing(delta_driver):
    assert delta_driver.run_rule().written == 0
    assert "The watermark is 2026" in delta_driver.get_visible_text()


def test_delta_writes_only_updated_case(run_after_update):
    assert run_after_update.written == 1


def test_find_case_names_run_that_delivered_it(delta_driver, run_after_update):
    find_sample_case(delta_driver)

    assert "Run Claims-2" in delta_driver.find_control("Result", QPlainTextEdit).toPlainText()


def test_find_case_extracts_only_that_case(delta_driver):
    find_sample_case(delta_driver)

    delta_driver.click_button("Extract Only This Case")

    assert get_last_record(delta_driver).written == 1


def test_rewind_delivers_updated_case_again(delta_driver, run_after_update):
    delta_driver.click_button("Rewind…")
    delta_driver.type_text("Rewind to", "2026-11-30")
    delta_driver.click_button("Rewind")

    assert delta_driver.run_rule().written == 1


def test_back_fill_populates_column_added_by_alter_script(delta_driver, sample_rule_file):
    delta_driver.select_tab("Definition")
    delta_driver.toggle_property(".Priority")
    delta_driver.select_tab("DDL")
    delta_driver.select_option("Script", "ALTER the live")
    with connect_to_sibling_database(sample_rule_file, "warehouse.db") as database:
        database.executescript(delta_driver.editor.ddl_panel.script_view.toPlainText())
        delta_driver.select_tab("Filter Criteria")

        delta_driver.click_button("Back-fill")

        counts = database.execute("SELECT count(*), count(Priority) FROM claims").fetchone()
    assert counts == (60, 60)


def test_saving_delta_settings_preserves_comments(delta_driver, sample_rule_file):
    first_line = sample_rule_file.read_text().splitlines()[0]
    assert first_line.startswith("# ")

    delta_driver.press_key(Qt.Key.Key_S)

    assert load_rule(sample_rule_file) == delta_driver.rule
    assert first_line in sample_rule_file.read_text()


def test_lost_state_requires_confirmation_of_full_load(driver, state_directory):
    enable_delta(driver)
    driver.run_rule()
    (state_directory / "state.db").unlink()
    assert driver.run_rule() is None

    driver.click_button("Run Full Load")

    assert get_last_record(driver).written == 60


def test_mass_removal_requires_confirmation_that_shows_the_count(delta_driver, sample_rule_file):
    with connect_to_sibling_database(sample_rule_file, "claims.db") as database:
        database.execute("DELETE FROM pc_work WHERE rowid > 20")
    delta_driver.editor.start_run(RunOptions(reconcile=True))
    delta_driver.wait_until_idle()
    assert "remove 40 of the 60" in delta_driver.get_visible_text()

    delta_driver.click_button("Remove the Cases")

    assert get_last_record(delta_driver).removed == 40
