"""Recovery copies, unhandled exceptions, and rule files that change on disk."""

import os

import pytest

from bix_studio.ui.app import report_unhandled_exception

CHANGED_ON_DISK = "changed on disk"


@pytest.fixture
def edited_driver(driver):
    driver.toggle_property(".Priority")
    return driver


def wait_for_recovery_copy(driver, state_directory):
    directory = state_directory / "recovery"
    driver.qtbot.waitUntil(lambda: any(directory.glob("*.json")))
    return next(directory.glob("*.json"))


def test_unhandled_exception_is_shown(driver):
    report_unhandled_exception(driver.window, KeyError, KeyError("oops"), None)

    assert "Your edits are safe" in driver.get_visible_text()


def test_unhandled_exception_is_logged(driver, state_directory):
    report_unhandled_exception(driver.window, KeyError, KeyError("oops"), None)

    assert "oops" in (state_directory / "window.log").read_text()


def test_edits_are_recovered_after_crash(edited_driver, open_window, monkeypatch):
    report_unhandled_exception(edited_driver.window, KeyError, KeyError("oops"), None)
    edited_driver.click_button("OK")
    monkeypatch.setattr("bix_studio.ui.model.autosave.is_process_alive", lambda process: False)

    next_driver = open_window()

    assert next_driver.rule == edited_driver.rule
    assert next_driver.editor.document.is_modified
    assert "recovered" in next_driver.get_visible_text()


def test_recovery_warns_of_newer_rule_file(
    edited_driver, open_window, state_directory, monkeypatch
):
    copy_file = wait_for_recovery_copy(edited_driver, state_directory)
    os.utime(copy_file, (0, 0))
    monkeypatch.setattr("bix_studio.ui.model.autosave.is_process_alive", lambda process: False)

    next_driver = open_window()

    assert "Saving would overwrite those changes" in next_driver.get_visible_text()


def test_edit_writes_recovery_copy(edited_driver, state_directory):
    assert ".Priority" in wait_for_recovery_copy(edited_driver, state_directory).read_text()


def test_save_deletes_recovery_copy(edited_driver, state_directory):
    recovery_directory = wait_for_recovery_copy(edited_driver, state_directory).parent

    edited_driver.click_button("Save")

    edited_driver.qtbot.waitUntil(lambda: not any(recovery_directory.iterdir()))


def test_own_save_is_not_reported_as_external_change(edited_driver):
    edited_driver.click_button("Save")
    edited_driver.qtbot.wait(100)

    assert CHANGED_ON_DISK not in edited_driver.get_visible_text()


def test_external_change_after_save_can_be_reloaded(edited_driver, sample_rule_file):
    edited_driver.click_button("Save")
    edited_driver.qtbot.wait(100)
    text = sample_rule_file.read_text()
    sample_rule_file.write_text(text.replace('name = "Claims"', 'name = "Renamed"'))
    edited_driver.qtbot.waitUntil(lambda: CHANGED_ON_DISK in edited_driver.get_visible_text())

    edited_driver.click_button("Reload")

    assert edited_driver.rule.name == "Renamed"
    assert not edited_driver.editor.document.is_modified
