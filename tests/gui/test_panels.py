"""The Preview, DDL and Problems panels."""

import pytest
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QFileDialog, QPlainTextEdit, QTreeWidget

from tests.support.gui_sample import SAMPLE_KEY, get_last_record, get_preview_column_names


@pytest.fixture
def rows_view(driver):
    return driver.editor.preview_panel.rows_view


def test_preview_distinguishes_null_from_empty_text(driver, rows_view):
    driver.toggle_property(".pyDescription")
    driver.wait_until_idle()
    model = rows_view.model()

    cells = {
        model.index(row, column).data()
        for row in range(model.rowCount())
        for column in range(model.columnCount())
    }

    assert {"null", '""'} <= cells


def test_preview_scrolls_to_newly_selected_property(driver, rows_view):
    driver.toggle_property(".Priority")
    driver.wait_until_idle()

    cell = rows_view.model().index(0, get_preview_column_names(driver).index("Priority"))
    assert rows_view.viewport().rect().contains(rows_view.visualRect(cell))


def test_preview_shows_child_rows_of_case_found_by_key(driver, rows_view):
    driver.type_text("Case ID or key", SAMPLE_KEY)
    driver.wait_until_idle()
    assert rows_view.model().rowCount() == 1

    driver.click_index(rows_view, rows_view.model().index(0, 0))
    driver.select_option("Case view", "claims_parties")

    child_rows = driver.editor.preview_panel.detail_pane.child_rows_view.table_model.rows
    assert {row[0] for row in child_rows} == {SAMPLE_KEY}


def test_preview_shows_file_text_without_writing_output(driver, tmp_path):
    driver.click_button("File text")

    text = driver.find_control("File text", QPlainTextEdit).toPlainText()
    assert text.startswith("pzInsKey,pxRunIdentifier")
    assert not (tmp_path / "out").exists()


def test_ddl_follows_property_selection(driver):
    driver.toggle_property(".Priority")
    driver.toggle_property(".Tags()")

    driver.select_tab("DDL")

    ddl = driver.editor.ddl_panel.script_view.toPlainText()
    assert '"priority" BIGINT' in ddl
    assert "claims_tags" not in ddl


def test_ddl_is_copied_in_selected_dialect(driver):
    driver.select_tab("DDL")
    driver.select_option("Dialect", "SQL Server")

    driver.click_button("Copy")

    assert "[pyID] NVARCHAR(MAX)" in QGuiApplication.clipboard().text()


def test_data_dictionary_is_saved_to_selected_file(driver, monkeypatch, tmp_path):
    file = tmp_path / "dictionary.csv"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(file), ""))
    driver.select_tab("DDL")
    driver.select_option("Dialect", "SQL Server")
    driver.select_option("Script", "Data dictionary")

    driver.click_button("Save…")

    assert "claims,pyID,.pyID" in file.read_text()
    assert not (tmp_path / "out").exists()


def test_problem_that_blocks_run_links_to_its_field(driver):
    driver.select_tab("File Specification")
    driver.type_text("File name", "%q")
    driver.select_tab("Definition")
    driver.click_button("Run with Options…")
    assert get_last_record(driver) is None

    problem_list = driver.find_control("Problems", QTreeWidget)
    driver.click_item(problem_list, problem_list.topLevelItem(0))

    assert QApplication.focusWidget().objectName() == "file_specification.file_name"
