"""The Run dialog, the run monitor, cancellation, and actions on past runs."""

import json
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QDesktopServices

from bix_studio.formatting import format_compact_number
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_sample import (
    add_condition,
    connect_to_sibling_database,
    get_last_record,
    get_preview_column_names,
    update_sample_cases,
)
from tests.support.helpers import read_csv, read_output_tables


@pytest.fixture
def open_cases(driver, sample_rule_file):
    """Filter the rule to open cases, and return those cases by key."""
    driver.toggle_property(".Priority")
    add_condition(driver, ".pyStatusWork", value="Open")
    with connect_to_sibling_database(sample_rule_file) as database:
        rows = database.execute(
            "SELECT pzInsKey, pzPVStream FROM pc_work WHERE pyStatusWork = 'Open'"
        ).fetchall()
    assert len(rows) > 5
    return {key: json.loads(document) for key, document in rows}


@pytest.fixture
def slow_run(driver):
    """Start a run of six chunks, a second apart, and wait for its first chunk."""
    driver.click_button("Run with Options…")
    driver.click_button("Chunks, workers and cluster")
    driver.type_text("batch_size", "10")
    driver.type_text("throttle", "10")
    driver.click_button("Run", wait=False)
    driver.qtbot.waitUntil(lambda: " of 6" in driver.get_visible_text(), timeout=30_000)


@pytest.fixture
def run_with_rejects(driver, sample_rule_file):
    """The record of a run that rejected three cases."""
    update_sample_cases(sample_rule_file, "TotalAmount", "n/a", where="rowid <= 3")
    return driver.run_rule()


def retry_rejects_as_text(driver):
    driver.edit_cell(".TotalAmount", PropertyColumn.TYPE, "Text")
    driver.select_tab("Execution History")
    driver.click_button("Retry Rejects")


def test_preview_shows_filtered_cases(driver, open_cases):
    assert f"{len(open_cases)} cases match" in driver.get_visible_text()
    assert "Priority" in get_preview_column_names(driver)
    assert driver.editor.preview_panel.rows_view.model().rowCount() == len(open_cases)


def test_run_writes_filtered_cases(driver, open_cases):
    record = driver.run_rule()

    priorities = {row["pzInsKey"]: row["Priority"] for row in read_csv(record.outputs[0].location)}
    assert priorities == {key: case["Priority"] for key, case in open_cases.items()}
    expected_line_count = sum(len(case["LineItems"]) for case in open_cases.values())
    assert len(read_output_tables(record)[".LineItems()"]) == expected_line_count


def test_monitor_shows_totals_of_finished_run(driver, open_cases):
    record = driver.run_rule()

    driver.click_button("Details")

    monitor = driver.editor.run_monitor
    assert monitor.title_label.text() == "Succeeded · Claims-1"
    assert monitor.progress_bar.value() == monitor.progress_bar.maximum()
    assert monitor.counter_labels["cases"].text() == str(len(open_cases))
    assert monitor.memory_chart.points[-1][1] > 2**20
    expected_rows = [[output.table, str(output.rows)] for output in record.outputs]
    assert driver.get_list_rows("Rows per table") == expected_rows


def test_run_with_worker_processes_writes_all_cases(driver):
    assert driver.run_rule(workers=2, batch_size=10).written == 60


def test_failure_to_open_directory_shows_its_path(driver, monkeypatch):
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: False)
    record = driver.run_rule()

    driver.click_button("Open Directory")

    assert record.directory in driver.get_visible_text()


def test_run_button_is_disabled_while_date_is_invalid(driver):
    driver.click_button("Run with Options…")
    driver.type_text("created_from", "soon")
    assert not driver.find_control("Run").isEnabled()

    driver.type_text("created_from", "2025-01-01")

    assert driver.find_control("Run").isEnabled()


def test_run_dialog_shows_equivalent_command_line(driver):
    driver.click_button("Run with Options…")

    driver.type_text("created_from", "2025-01-01")
    driver.type_text("limit", "5")

    command_line = driver.find_control("Command line").text()
    assert command_line.endswith("claims.bix.toml -d 2025-01-01 --limit 5")


def test_run_dialog_applies_limit(driver):
    assert driver.run_rule(created_from="2025-01-01", limit=5).written == 5


def test_closing_during_run_can_be_declined(driver, slow_run):
    driver.window.close()
    assert "is running" in driver.get_visible_text()

    driver.click_button("Keep Open", wait=False)

    assert driver.window.isVisible()
    assert driver.editor.run_controller.is_running


def test_closing_during_run_can_cancel_it(driver, slow_run):
    driver.window.close()

    driver.click_button("Cancel Run and Close")

    assert get_last_record(driver).status == "cancelled"
    assert not driver.window.isVisible()


def test_cancelled_run_publishes_no_output(driver, slow_run, tmp_path):
    driver.click_button("Cancel")

    assert get_last_record(driver).status == "cancelled"
    assert not list(tmp_path.glob("out/*"))


def test_cancelled_run_resumes_after_undoing_concurrent_edit(driver, slow_run):
    driver.toggle_property(".Priority")
    driver.click_button("Cancel")
    driver.press_key(Qt.Key.Key_Z)
    driver.select_tab("Execution History")

    driver.click_button("Resume")

    assert [row[:2] for row in driver.get_list_rows("Runs")] == [["Claims-1", "succeeded"]]
    assert get_last_record(driver).written == 60


def test_cancelled_run_resumes_from_monitor(driver, slow_run):
    driver.click_button("Cancel")

    driver.click_button("Resume")

    assert driver.editor.run_monitor.title_label.text() == "Succeeded · Claims-1"


def test_rate_after_resume_includes_time_of_earlier_attempt(driver, slow_run):
    driver.click_button("Cancel")
    cancelled = get_last_record(driver)

    driver.click_button("Resume")

    resumed = get_last_record(driver)
    rate_text = driver.editor.run_monitor.counter_labels["rate"].text()
    assert resumed.seconds > cancelled.seconds > 0
    assert rate_text == format_compact_number(60 / resumed.seconds)


def test_banner_links_to_rejects_grouped_by_cause(driver, run_with_rejects):
    driver.click_button("Show Rejects")

    first_cause = driver.get_list_rows("Rejects by cause")[0][0]
    assert first_cause.startswith("3 × .TotalAmount: not a number")


def test_retry_writes_rejected_cases_after_type_change(driver, run_with_rejects):
    retry_rejects_as_text(driver)

    assert get_last_record(driver).written == 3
    assert not driver.find_control("Retry Rejects").isEnabled()


def test_verify_confirms_output_of_retry(driver, run_with_rejects):
    retry_rejects_as_text(driver)

    driver.click_button("Verify")

    assert "matches its manifest" in driver.get_visible_text()


def test_purge_affects_only_selected_run(driver, run_with_rejects):
    retry_rejects_as_text(driver)

    for button_text in ("Purge…", "Purge", "OK"):
        driver.click_button(button_text)

    assert [row[1] for row in driver.get_list_rows("Runs")] == ["purged", "with rejects"]
    assert Path(run_with_rejects.manifest).exists()
