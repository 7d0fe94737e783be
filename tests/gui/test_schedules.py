"""The Schedule and Resource Limits dialogs, and schedules that run while the GUI is open."""

import pytest

from tests.support.gui_sample import trigger_main_menu_action
from tests.support.scheduling import make_due

SCHEDULE_ROW = ["Claims, weekdays 14:30"]
RUN_TIMEOUT_MS = 60_000


@pytest.fixture
def dialog_driver(driver):
    """A driver on a new Schedule dialog, set to weekdays at 14:30."""
    trigger_main_menu_action(driver, "Run", "Schedule")
    driver.select_option("Repeat", "Weekdays")
    driver.type_text("At", "14:30")
    return driver


@pytest.fixture
def scheduled_driver(dialog_driver):
    """A driver whose rule has a saved schedule."""
    dialog_driver.click_button("Save")
    return dialog_driver


def get_schedule_item(driver):
    return driver.window.sidebar.topLevelItem(driver.get_list_rows("sidebar").index(SCHEDULE_ROW))


def test_invalid_cron_expression_shows_error(dialog_driver):
    dialog_driver.select_option("Repeat", "Cron expression")

    dialog_driver.type_text("Cron", "0 25 * * *")

    assert "not a valid cron expression" in dialog_driver.get_visible_text()


def test_invalid_time_of_day_prevents_saving(dialog_driver):
    dialog_driver.type_text("At", "25:00")

    dialog_driver.click_button("Save")

    assert "25:00 is not a time of day" in dialog_driver.get_visible_text()


def test_dialog_lists_next_five_runs(dialog_driver):
    assert dialog_driver.get_visible_text().count(" 14:30") == 5


def test_sidebar_click_opens_saved_schedule(scheduled_driver):
    scheduled_driver.click_item(
        scheduled_driver.window.sidebar, get_schedule_item(scheduled_driver)
    )

    assert scheduled_driver.find_control("At").text() == "14:30"


def test_due_schedule_runs_each_time_it_becomes_due(scheduled_driver, sample_rule_file):
    driver = scheduled_driver
    run_list = driver.editor.history_tab.run_list
    driver.select_tab("Execution History")

    make_due("Claims")

    driver.qtbot.waitUntil(
        lambda: run_list.isVisible() and driver.get_list_rows("Runs")[0][1] == "succeeded",
        timeout=RUN_TIMEOUT_MS,
    )

    sample_rule_file.with_name("claims.db").unlink()
    make_due("Claims")

    driver.qtbot.waitUntil(
        lambda: "Claims-2 failed" in get_schedule_item(driver).toolTip(0), timeout=RUN_TIMEOUT_MS
    )


def test_resource_limits_are_saved(driver):
    trigger_main_menu_action(driver, "Run", "Resource Limits")
    driver.type_text("Connections per source", "2")

    driver.click_button("Save")

    assert driver.window.state_poller.snapshot.limits.connections == 2
