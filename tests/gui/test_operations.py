"""Profiles, alerts, drift, state transfer and the system task in the window."""

import os
from pathlib import Path

import pytest
from PySide6.QtWidgets import QFileDialog

from bix_studio.engine.system_task import get_system_task
from bix_studio.rules.model import Condition
from bix_studio.state.schedules import list_schedule_records
from tests.support.alert_listener import URL_SECRET, listen_for_alerts
from tests.support.helpers import (
    DELTA_FILTER,
    add_keys,
    read_csv,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.service_managers import install_service_manager_stubs


@pytest.fixture
def write_cases(tmp_path):
    return lambda *cases: write_json_lines(tmp_path / "in.jsonl", add_keys(cases))


@pytest.fixture
def driver(open_window, tmp_path, write_cases):
    case = {"Amount": "1", "pxCommitDateTime": "2025-01-01T00:00:00Z"}
    return open_window(
        write_rule(tmp_path, write_cases(case), [(".Amount", "integer")], filter=DELTA_FILTER)
    )


def open_menu(driver, *texts):
    driver.trigger_menu_action(driver.window.menuBar(), *texts)


def run_rule(driver):
    driver.click_button("Run")
    return driver.editor.run_controller.last_record


@pytest.fixture
def production_driver(driver):
    """A driver with a saved profile that writes to `live`, selected in the header."""
    open_menu(driver, "Edit", "Profiles")
    driver.click_button("Add")
    driver.type_text("Output directory", "live")
    driver.click_button("OK")
    driver.click_button("Save")
    driver.select_option("Profile", "production")
    return driver


def test_selected_profile_has_own_destination_and_history(production_driver):
    record = run_rule(production_driver)
    production_driver.select_option("Profile", "No profile")

    assert Path(record.directory).name == "live"
    assert run_rule(production_driver).run_id == "R-1"


def test_production_profile_is_marked_after_reopening(production_driver):
    window = production_driver.window
    file = production_driver.rule.file
    window.editor_stack.close_rule(production_driver.editor)

    window.open_rule(file)
    production_driver.wait_until_idle()

    assert production_driver.find_control("Profile").property("production") is True


def test_schedule_uses_selected_profile(production_driver):
    open_menu(production_driver, "Run", "Schedule…")
    production_driver.click_button("Save")

    assert [record.schedule.flags.profile for record in list_schedule_records()] == ["production"]


def test_profile_url_with_password_is_refused(driver):
    open_menu(driver, "Edit", "Profiles")
    driver.click_button("Add")
    driver.type_text("Target URL", "postgresql://user:secret@127.0.0.1/db")

    driver.click_button("OK")

    assert "must not contain a password" in driver.get_visible_text()
    assert driver.rule.profiles == {}


def test_alert_url_is_tested_and_kept_out_of_rule(driver, keyring, monkeypatch, write_cases):
    with listen_for_alerts(monkeypatch) as listener:
        open_menu(driver, "Run", "Alerts")
        driver.type_text("Apprise URL", listener.url)
        driver.click_button("Send Test")
        driver.click_button("OK")
        driver.click_button("Save")
        write_cases({"Amount": "x"})
        run_rule(driver)

    assert [alert["title"] for alert in listener.alerts] == [
        "BIX Studio test alert",
        "R succeeded with rejects",
    ]
    assert URL_SECRET not in driver.rule.file.read_text()


def test_run_of_other_process_shows_desktop_notification(driver, qtbot, write_cases):
    write_cases({"Amount": "x"})

    with qtbot.waitSignal(driver.window.desktop_notifier.notified, timeout=60_000) as signal:
        run_extract(driver.rule.file)

    assert signal.args[0] == "R succeeded with rejects"


@pytest.mark.parametrize(
    ("cases", "button", "column", "expected"),
    [
        ([{"Total": "2"}], "Map to .Total", "Amount", ["2"]),
        ([{"Amount": "1"}, {"Total": "2"}], "Map to .Total", "Amount", ["1", "2"]),
        ([{"Amount": "1", "Page": {"a": "x"}}], "Add .Page", "Page_a", ["x"]),
    ],
)
def test_drift_button_updates_rule(driver, write_cases, cases, button, column, expected):
    run_rule(driver)
    write_cases(*cases)
    run_rule(driver)
    driver.click_button("Show Drift")

    driver.click_button(button)

    rows = read_csv(driver.run_rule(full_load=True).outputs[0].location)
    assert [row[column] for row in rows] == expected


def test_sidebar_shows_drift(driver, write_cases):
    run_rule(driver)
    write_cases({"Amount": "1", "New": "1"})

    run_rule(driver)

    assert "Drift: 1 new" in driver.window.sidebar.topLevelItem(1).toolTip(0)


def test_all_runs_opens_rule_of_run(driver, tmp_path):
    run_extract(write_rule(tmp_path, tmp_path / "in.jsonl", [".Amount"], name="Other"))
    open_menu(driver, "Run", "All Runs")

    driver.click_button("Open Rule")

    assert driver.rule.name == "Other"


def test_imported_state_replaces_later_runs_after_confirmation(driver, tmp_path, monkeypatch):
    for name in ("getSaveFileName", "getOpenFileName"):
        monkeypatch.setattr(QFileDialog, name, lambda *_: (str(tmp_path / "r.bixstate"), ""))
    run_rule(driver)
    open_menu(driver, "File", "Export State")
    driver.click_button("OK")
    run_rule(driver)

    open_menu(driver, "File", "Import State")
    driver.click_button("Discard It and Import")

    assert "Imported the state of R, with 1 run." in driver.get_visible_text()


def test_start_date_leaves_out_older_cases(driver):
    driver.select_tab("Filter Criteria")
    driver.click_button("Start From…")
    driver.type_text("Start from", "2025-06-01")
    driver.click_button("Set")

    assert run_rule(driver).written == 0


@pytest.mark.skipif(os.name != "posix", reason="the stand-ins are shell scripts")
def test_system_task_is_installed_and_removed(driver, tmp_path, monkeypatch):
    install_service_manager_stubs(tmp_path, monkeypatch)
    open_menu(driver, "Run", "Run When Closed")
    states = []

    for button in ("Install", "Remove"):
        driver.click_button(button)
        states.append(get_system_task().is_installed())

    assert states == [True, False]


def test_drift_mapping_is_refused_if_condition_would_miss_new_name(driver, write_cases):
    condition = Condition(label="A", property=".Amount", operator="is not null")
    run_rule(driver)
    write_cases({"Amount": "1"}, {"Total": "2"})
    run_rule(driver)
    driver.editor.document.set_field("filter_criteria.conditions", (condition,))
    rule = driver.rule
    driver.click_button("Show Drift")

    driver.click_button("Map to .Total")

    assert "would not test the cases that have .Total" in driver.active_window.text()
    assert driver.rule == rule
