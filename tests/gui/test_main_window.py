"""Opening, duplicating and closing rules; menus; settings that persist between sessions."""

import pytest
from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QPalette
from PySide6.QtWidgets import QApplication, QFileDialog

from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import Definition, Property, Rule, SourceSettings
from bix_studio.rules.writer import save_rule
from bix_studio.sample.rules import write_sample
from bix_studio.ui.dialogs.manual import ManualDialog
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from bix_studio.ui.tabs.definition.property_model import MAX_SYNCHRONOUS_PATH_COUNT
from tests.support.gui_sample import get_last_record, trigger_main_menu_action
from tests.support.helpers import write_json_lines

NO_MODIFIER = Qt.KeyboardModifier.NoModifier


@pytest.fixture
def duplicate_rule(driver, sample_rule_file, monkeypatch):
    """Return a function that duplicates the current rule into a subdirectory."""
    file_name = str(sample_rule_file.parent / "sub" / "copy")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (file_name, ""))
    return lambda: driver.press_key(Qt.Key.Key_D)


@pytest.fixture
def edited_driver(driver):
    """A driver whose rule has an unsaved output directory."""
    driver.select_tab("File Specification")
    driver.type_text("Directory", "elsewhere")
    return driver


@pytest.fixture
def manual(driver):
    """The manual dialog, showing the tutorial."""
    driver.press_key(Qt.Key.Key_F1, NO_MODIFIER)
    dialog = driver.window.findChild(ManualDialog)
    dialog.browser.setSource(QUrl("tutorial.md"))
    return dialog


def test_first_start_opens_runnable_sample(open_window):
    driver = open_window()

    driver.press_key(Qt.Key.Key_F5, NO_MODIFIER)

    assert get_last_record(driver).status == "succeeded"
    assert get_last_record(driver).written == 2000


def test_undo_reverts_typed_text_in_one_step(edited_driver):
    edited_driver.press_key(Qt.Key.Key_Z)

    assert edited_driver.find_control("Directory").text() == "out"
    assert not edited_driver.editor.document.is_modified


def test_redo_restores_typed_text(edited_driver):
    edited_driver.press_key(Qt.Key.Key_Z)

    trigger_main_menu_action(edited_driver, "Edit", "Redo")

    assert edited_driver.rule.file_specification.directory == "elsewhere"


def test_cancelling_close_confirmation_keeps_window_open(edited_driver):
    edited_driver.window.close()
    edited_driver.click_button("Cancel")

    assert edited_driver.window.isVisible()


def test_saving_in_close_confirmation_saves_before_closing(edited_driver, sample_rule_file):
    edited_driver.window.close()
    edited_driver.click_button("Save")

    assert not edited_driver.window.isVisible()
    assert load_rule(sample_rule_file).file_specification.directory == "elsewhere"


def test_closing_last_rule_disables_editor_actions(edited_driver):
    edited_driver.press_key(Qt.Key.Key_W)
    edited_driver.click_button("Discard")

    assert edited_driver.window.undo_group.activeStack() is None
    with pytest.raises(AssertionError, match="disabled"):
        trigger_main_menu_action(edited_driver, "File", "Save")


def test_view_menu_selects_each_page(driver):
    editor = driver.editor
    pages = {
        "Execution History": editor.history_tab,
        "File Specification": editor.file_specification_tab,
        "Filter Criteria": editor.filter_tab,
        "Definition": editor.definition_tab,
        "Log": editor.log_view,
        "Problems": editor.problems_panel,
        "SQL": editor.sql_view,
        "DDL": editor.ddl_panel,
        "Preview": editor.preview_panel,
    }
    for menu_text, page in pages.items():
        trigger_main_menu_action(driver, "View", menu_text)

        assert page.isVisible(), menu_text


def test_duplicate_has_separate_identity(driver, duplicate_rule, sample_rule_file):
    driver.run_rule()

    duplicate_rule()

    assert driver.rule.id != load_rule(sample_rule_file).id
    assert driver.run_rule().run_id == "Claims copy-1"


def test_sidebar_click_switches_to_open_rule(driver, duplicate_rule):
    duplicate_rule()
    sidebar = driver.window.sidebar

    driver.click_item(sidebar, sidebar.topLevelItem(1))

    assert driver.rule.name == "Claims"


def test_sidebar_tooltip_shows_last_run(driver):
    driver.run_rule()

    assert "Claims-1 succeeded" in driver.window.sidebar.topLevelItem(1).toolTip(0)


def test_theme_persists_between_sessions(driver, open_window):
    trigger_main_menu_action(driver, "View", "Theme", "Dark")
    assert QApplication.palette().color(QPalette.ColorRole.Window).lightness() < 60

    driver.window.close()

    assert open_window().window.theme == "Dark"


def test_next_session_reopens_only_open_rules(
    driver, duplicate_rule, open_window, sample_rule_file
):
    duplicate_rule()
    driver.window.open_rule(sample_rule_file)
    driver.press_key(Qt.Key.Key_W)
    driver.window.close()

    editors = open_window().window.editors

    assert [editor.document.rule.name for editor in editors] == ["Claims copy"]


def test_recent_menu_opens_rule_of_previous_session(driver, open_window, sample_rule_file):
    driver.press_key(Qt.Key.Key_W)
    driver.window.close()
    next_driver = open_window()
    assert next_driver.editor is None

    trigger_main_menu_action(next_driver, "File", "Open Recent", str(sample_rule_file))

    assert next_driver.rule.name == "Claims"


def test_manual_scales_images_to_page_width(manual):
    browser = manual.browser

    assert "Run the sample" in browser.toPlainText()
    assert browser.image_width <= browser.document().idealWidth() <= browser.viewport().width()


def test_manual_reopens_at_same_page(driver, manual):
    manual.reject()

    driver.press_key(Qt.Key.Key_F1, NO_MODIFIER)

    assert manual.isVisible()
    assert manual.browser.source().fileName() == "tutorial.md"


def test_invalid_rule_file_does_not_block_next_one(driver, tmp_path):
    invalid_file = tmp_path / "invalid.bix.toml"
    invalid_file.write_text("name = ")

    driver.window.open_rule(invalid_file)
    driver.window.open_rule(write_sample(tmp_path / "other", 5)[1])
    driver.wait_until_idle()

    assert "invalid.bix.toml cannot be opened" in driver.get_visible_text()
    assert driver.rule.name == "Claims as XML"


def test_undo_restores_column_name_in_large_rule(open_window, tmp_path):
    paths = [f".field{index}" for index in range(MAX_SYNCHRONOUS_PATH_COUNT + 1)]
    source_file = write_json_lines(tmp_path / "wide.jsonl", [{path[1:]: "x" for path in paths}])
    rule = Rule(
        name="Wide",
        file=tmp_path / "wide.bix.toml",
        source=SourceSettings(path=source_file.name),
        definition=Definition(properties=tuple(Property(path=path) for path in paths)),
    )
    save_rule(rule)
    driver = open_window(rule.file)
    driver.edit_cell(".field0", PropertyColumn.MAP_TO, "first")
    assert driver.get_property_text(".field0", PropertyColumn.MAP_TO) == "first"

    driver.press_key(Qt.Key.Key_Z)

    assert driver.get_property_text(".field0", PropertyColumn.MAP_TO) == "field0"
