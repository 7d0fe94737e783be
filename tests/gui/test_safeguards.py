"""Questions that protect a feed, and what the GUI shows about rejects and destinations."""

import shutil

import pytest
from PySide6.QtWidgets import QPlainTextEdit, QTreeWidget

from bix_studio.rules.loader import load_rule
from tests.support.gui_sample import enable_delta, get_last_record, trigger_main_menu_action
from tests.support.helpers import DELTA_FILTER, add_keys, run_extract, write_json_lines, write_rule


@pytest.fixture
def delta_rule_file(tmp_path):
    """A delta rule with an id that has delivered K1 and rejected K2."""
    cases = add_keys([{"n": 1}, {"n": {"Card": "4111"}}])
    source = write_json_lines(tmp_path / "cases.jsonl", cases)
    file = write_rule(tmp_path, source, [(".n", "integer")], filter=DELTA_FILTER)
    file.write_text('id = "shared"\n' + file.read_text())
    run_extract(file)
    return file


@pytest.mark.parametrize(
    ("button", "written_count"), [("Take Over", 0), ("Make It a Separate Rule", 1)]
)
def test_copied_rule_asks_before_running(open_window, delta_rule_file, button, written_count):
    driver = open_window(shutil.copy(delta_rule_file, delta_rule_file.with_name("copy.bix.toml")))
    assert driver.run_rule() is None

    driver.click_button(button)

    assert get_last_record(driver).written == written_count


@pytest.mark.parametrize(("button", "written_count"), [("Take Over", 0), ("Run Full Load", 1)])
def test_moved_source_asks_before_running(
    open_window, delta_rule_file, tmp_path, button, written_count
):
    (tmp_path / "cases.jsonl").rename(tmp_path / "moved.jsonl")
    delta_rule_file.write_text(delta_rule_file.read_text().replace("cases.jsonl", "moved.jsonl"))
    driver = open_window(delta_rule_file)
    assert driver.run_rule() is None

    driver.click_button(button)

    assert get_last_record(driver).written == written_count


def test_run_reports_open_rejects_of_earlier_runs(open_window, delta_rule_file):
    driver = open_window(delta_rule_file)

    driver.run_rule()

    assert "Rejected by earlier runs: 1 case." in driver.get_visible_text()


def test_history_shows_destination(open_window, delta_rule_file, tmp_path):
    driver = open_window(delta_rule_file)

    driver.select_tab("Execution History")

    assert driver.get_list_rows("Runs")[0][-1] == str(tmp_path / "out")


def test_rejected_value_is_read_from_source(open_window, delta_rule_file):
    driver = open_window(delta_rule_file)
    driver.select_tab("Execution History")
    driver.editor.history_tab.show_rejects()
    reject_list = driver.find_control("Rejects by cause", QTreeWidget)
    reject_list.setCurrentItem(reject_list.topLevelItem(0).child(0))

    driver.click_button("Show Source Value")

    assert "4111" in driver.find_control("Source value", QPlainTextEdit).toPlainText()


def test_scheduling_saves_modified_rule_first(driver, sample_rule_file):
    enable_delta(driver)
    trigger_main_menu_action(driver, "Run", "Schedule")

    driver.click_button("Save and Schedule")

    assert load_rule(sample_rule_file).filter_criteria.use_last_updated_time_as_start
    assert driver.active_window.windowTitle() == "Schedule"
