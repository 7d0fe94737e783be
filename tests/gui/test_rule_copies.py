"""Rules that the window derives from another rule or from a source's classes."""

from PySide6.QtWidgets import QFileDialog

from tests.support.gui_sample import get_last_record
from tests.support.helpers import add_keys, read_output_keys, write_json_lines, write_rule

PROFILE_TEXT = """
[profiles.test.source]
path = "other.jsonl"
[profiles.test.file_specification]
directory = "delivery"
"""


def test_copy_reads_profile_source_and_writes_own_directory(open_window, tmp_path, monkeypatch):
    write_json_lines(tmp_path / "cases.jsonl", [{"pzInsKey": "base", "a": 1}])
    write_json_lines(tmp_path / "other.jsonl", [{"pzInsKey": "other", "a": 1}])
    rule_file = write_rule(tmp_path, "cases.jsonl", [".a"])
    rule_file.write_text(rule_file.read_text() + PROFILE_TEXT)
    copy_file = tmp_path / "copies" / "copy.bix.toml"
    copy_file.parent.mkdir()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(copy_file), ""))
    driver = open_window(rule_file)

    driver.trigger_menu_action(driver.window.menuBar(), "File", "Duplicate")
    driver.select_option("Profile", "test")
    driver.click_button("Run")

    record = get_last_record(driver)
    assert read_output_keys(record) == ["other"]
    assert record.directory == str(copy_file.parent / "out" / "copy")


def test_classes_with_one_file_name_get_separate_rules(open_window, tmp_path):
    classes = ["Work-A/B", "Work-A_B"]
    cases = add_keys([{"pxObjClass": name} for name in classes])
    driver = open_window()
    wizard = driver.window.show_new_rule_wizard()
    wizard.select_source(str(write_json_lines(tmp_path / "cases.jsonl", cases)))
    driver.wait_until_idle()
    driver.click_button("One rule per class")

    driver.click_button("Create")

    editors = driver.window.editors[1:]
    assert [editor.document.rule.definition.class_ for editor in editors] == classes
