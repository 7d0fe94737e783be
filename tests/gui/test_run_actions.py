"""One-click runs, trial runs, running several rules, and what the monitor remembers."""

import shutil
import threading
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPlainTextEdit, QSpinBox

from bix_studio.engine.scheduler import run_schedule_if_due, save_schedule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.schedule import Schedule
from bix_studio.sample.rules import write_sample
from bix_studio.state.database import open_transaction
from bix_studio.state.runs import list_runs
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_actions import choose_from_menu, right_click
from tests.support.gui_sample import SAMPLE_KEY, get_last_record
from tests.support.window_driver import CONTROL_MODIFIER, LEFT_BUTTON


def get_sidebar_position(driver, text):
    sidebar = driver.window.sidebar
    (item,) = sidebar.findItems(text, Qt.MatchFlag.MatchExactly)
    return sidebar.visualItemRect(item).center()


def test_run_button_runs_to_destination_beside_it(driver, tmp_path):
    assert driver.editor.header.destination_label.text().endswith(str(Path(tmp_path.name, "out")))

    driver.click_button("Run")

    assert get_last_record(driver).written == 60


def test_cluster_options_are_folded_until_requested(driver):
    driver.click_button("Run with Options…")
    workers = driver.active_window.findChild(QSpinBox, "workers")
    assert not workers.isVisible()

    driver.click_button("Chunks, workers and cluster")

    assert workers.isVisible()


def test_trial_run_estimates_without_touching_destination(open_window, tmp_path):
    driver = open_window(write_sample(tmp_path, 1200)[2])

    driver.click_button("Trial Run")

    text = driver.get_visible_text()
    assert "The trial wrote 1,000 cases." in text
    assert "A full run would read 1,200 cases" in text
    assert not (tmp_path / "warehouse.db").exists()
    assert not (tmp_path / "out").exists()
    assert list_runs(driver.rule.identity) == []


def test_selected_rules_run_together(open_window, tmp_path):
    driver = open_window(*write_sample(tmp_path, 20)[:2])
    viewport = driver.window.sidebar.viewport()
    position = get_sidebar_position(driver, "Claims")
    driver.qtbot.mouseClick(viewport, LEFT_BUTTON, CONTROL_MODIFIER, position)

    driver.click_button("Run 2 Rules")

    records = [editor.run_controller.last_record for editor in driver.window.editors]
    assert [record.written for record in records] == [20, 20]


def test_context_menu_acts_on_clicked_rule(open_window, tmp_path):
    driver = open_window(*write_sample(tmp_path, 20)[:2])
    position = get_sidebar_position(driver, "Claims")

    menu = right_click(driver, driver.window.sidebar.viewport(), position)
    choose_from_menu(driver, menu, "Close")

    assert [editor.document.rule.name for editor in driver.window.editors] == ["Claims as XML"]


def test_rules_of_one_name_are_told_apart(open_window, sample_rule_file):
    copy = shutil.copy(sample_rule_file, sample_rule_file.with_name("copy.bix.toml"))

    driver = open_window(sample_rule_file, copy)

    rows = driver.get_list_rows("Rules, connections and schedules")
    assert rows[1:3] == [["Claims (claims)"], ["Claims (copy)"]]


def test_monitor_and_history_show_earlier_scheduled_run(open_window, sample_rule_file):
    save_schedule(Schedule(name="Nightly", rule_file=str(sample_rule_file), cron="0 2 * * *"))
    with open_transaction(write=True) as connection:
        connection.execute("UPDATE schedules SET due = '2020-01-01T00:00:00Z'")
    run_schedule_if_due("Nightly", threading.Event())

    driver = open_window(sample_rule_file)
    driver.select_tab("Execution History")

    assert driver.editor.run_monitor.title_label.text() == "Succeeded · Claims-1"
    assert "scheduled · 60 cases written" in driver.editor.run_monitor.time_label.text()
    assert "full · Schedule: Nightly" in driver.get_list_rows("Runs")[0]


def test_find_a_case_accepts_business_id(driver):
    driver.click_button("Run")
    driver.press_key(Qt.Key.Key_K)
    driver.type_text("Case ID or key", "S-1005")

    driver.click_button("Extract Only This Case")

    assert get_last_record(driver).flags.key_from == SAMPLE_KEY
    assert get_last_record(driver).written == 1


def test_rule_of_earlier_run_is_described_and_restored(driver, sample_rule_file):
    driver.click_button("Run")
    driver.edit_cell(".pyLabel", PropertyColumn.LENGTH, "22")
    driver.select_tab("Execution History")
    driver.select_tab("Changes")
    changes_view = driver.find_control("Changes since the run", QPlainTextEdit)
    assert "Property .pyLabel: Length changed from 64 to 22." in changes_view.toPlainText()

    driver.click_button("Restore This Version")

    assert driver.rule == load_rule(sample_rule_file)
