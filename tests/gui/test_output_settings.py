"""The File Specification tab and the connectivity test."""

import pytest
from PySide6.QtWidgets import QFileDialog


@pytest.fixture(autouse=True)
def file_specification_tab(driver):
    driver.select_tab("File Specification")


def test_file_name_template_shows_example(driver):
    driver.type_text("File name", "%r_%s_%n")
    driver.wait_until_idle()

    assert "Claims_7_claims.csv" in driver.get_visible_text()


def test_selected_directory_is_stored_relative_to_rule(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "finance"))

    driver.click_button("Directory…")

    assert driver.rule.file_specification.directory == "finance"


def test_output_format_determines_visible_options(driver):
    driver.select_option("Output format", "XML")

    assert "Delimiter" not in driver.get_visible_text()
    assert "Control characters" in driver.get_visible_text()


def test_connectivity_test_reports_writable_directory(driver):
    driver.click_button("Test Connectivity")

    assert "can be written" in driver.get_visible_text()


def test_run_uses_unsaved_output_settings(driver, tmp_path):
    driver.type_text("File name", "%r_%s_%n")
    driver.type_text("Directory", "finance")
    driver.select_option("Output format", "XML")

    driver.run_rule()

    assert (tmp_path / "finance" / "Claims_1_claims.xml").exists()
