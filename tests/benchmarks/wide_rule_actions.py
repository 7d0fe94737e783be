"""The GUI's actions on a rule that selects 5,000 properties."""

import json
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QCheckBox, QPushButton

from bix_studio.ui.dialogs.new_rule import NewRuleWizard
from bix_studio.ui.tabs.run_details import RunDetailsPane
from tests.benchmarks.stalls import measure_action
from tests.support.window_driver import find_action

CASE_COUNT = 20
CASES_BY_SHAPE = {
    "in 50 lists": {
        f"List{list_index}": [{f"Field{index}": "x" for index in range(100)}]
        for list_index in range(50)
    },
    "in one table": {f"Field{index}": "x" for index in range(5000)},
}
DIALOG_ACTIONS = (
    ("Edit", "Name and Source"),
    ("Edit", "Profiles"),
    ("Run", "Run with Options"),
    ("Run", "Trial Run"),
    ("Run", "Test Connectivity"),
    ("Run", "Find a Case"),
    ("Run", "Schedule"),
    ("Run", "Alerts"),
    ("Run", "All Runs"),
)


def measure_wide_rules(window, directory):
    """Yield each action's name and measurement, for each shape of source."""
    for shape, case in CASES_BY_SHAPE.items():
        source_file = directory / f"{shape.replace(' ', '_')}.jsonl"
        source_file.write_text(f"{json.dumps(case)}\n" * CASE_COUNT)
        for name, action in iter_actions(window, source_file):
            yield f"5,000 properties {shape}: {name}", measure_action(window, action)


def iter_actions(window, source_file):
    """Yield each action's name and function. The caller performs one before it takes the next."""
    yield "open the wizard", window.show_new_rule_wizard
    wizard = window.findChild(NewRuleWizard)
    yield "choose the source", partial(wizard.select_source, str(source_file))
    yield "create the rule", partial(click_dialog_button, "Create")
    rule_file = window.current_editor.document.rule.file
    yield "close it", get_trigger(window.menuBar(), "File", "Close Rule")
    yield "open it", partial(window.open_rule, rule_file)
    editor = window.current_editor
    assert len(editor.document.rule.definition.properties) >= 5000
    yield from iter_selection_actions(editor)
    yield from iter_bulk_edits(editor)
    yield from iter_page_actions(editor)
    yield "save", editor.save_rule
    for menu_name, text in DIALOG_ACTIONS:
        yield f"open {text}", get_trigger(window.menuBar(), menu_name, text)
        QApplication.activeModalWidget().reject()
    for text in ("Maximize Panels", "Sidebar"):
        for step in ("on", "off"):
            yield f"turn {text} {step}", get_trigger(window.menuBar(), "View", text)
    for theme in ("Dark", "Light"):
        yield f"switch to {theme}", partial(window.set_theme, theme)
    yield "close it again", get_trigger(window.menuBar(), "File", "Close Rule")


def iter_selection_actions(editor):
    tab = editor.definition_tab
    model = tab.tree.property_model
    path = list(model.root.iter_leaves())[-1].path

    def set_check_state(state):
        model.setData(model.get_index(path), state, Qt.ItemDataRole.CheckStateRole)

    yield "search with a text that all match", partial(tab.search_edit.setText, "F")
    yield "search", partial(tab.search_edit.setText, "Field1")
    yield "clear the search", tab.search_edit.clear
    yield "deselect one", partial(set_check_state, Qt.CheckState.Unchecked)
    yield "select it again", partial(set_check_state, Qt.CheckState.Checked)
    yield "undo", editor.document.undo_stack.undo
    yield "redo", editor.document.undo_stack.redo
    for text in ("Filter…", "Look Up…", "Add Calculated Column…"):
        yield f"open {text}", get_trigger(tab.actions_menu, text)
        QApplication.activeModalWidget().reject()
    yield "deselect all", get_trigger(tab.actions_menu, "Deselect All")
    yield "select all", get_trigger(tab.actions_menu, "Select All")


def iter_bulk_edits(editor):
    tab = editor.definition_tab
    get_action = partial(get_trigger, tab.actions_menu)
    yield "highlight all", tab.tree.selectAll
    yield "open the Actions menu", tab.actions_menu.aboutToShow.emit
    yield "mask all", get_action("Mask", "Redact")
    yield "undo that", editor.document.undo_stack.undo
    yield "retype all", get_action("Set Type", "JSON text")
    yield "open Rename Columns", get_action("Rename Columns")
    yield "preview the names", QApplication.activeModalWidget().findChild(QCheckBox).click
    yield "rename all", partial(click_dialog_button, "Rename")
    yield "open Order Columns", get_action("Order Columns")
    click_dialog_button("Move Down")
    yield "apply the order", partial(click_dialog_button, "Apply")
    yield "highlight none", tab.tree.clearSelection


def iter_page_actions(editor):
    get_view_action = partial(get_trigger, editor.window().menuBar(), "View")
    rows_view = editor.preview_panel.rows_view
    yield "show a case as a tree", partial(rows_view.selectRow, 0)
    yield "sort the preview", partial(rows_view.sort_rows, 0)
    yield "select the preview", rows_view.selectAll
    yield "copy it", rows_view.copy_selection
    rows_view.clearSelection()
    yield "show the file text", editor.preview_panel.toolbar.findChild(QCheckBox).click
    yield "show the rows", editor.preview_panel.toolbar.findChild(QCheckBox).click
    yield "show the DDL", get_view_action("DDL")
    for script_name in ("dictionary", "xsd"):
        yield f"show the {script_name}", partial(editor.ddl_panel.select_script, script_name)
    yield "show the preview", get_view_action("Preview")
    yield "show the filter", get_view_action("Filter Criteria")
    yield "add a condition", find_button(editor.filter_tab, "Add Condition").click
    yield "enter its property", partial(editor.filter_tab.condition_rows[0].enter_path, ".Field1")
    yield "remove it", editor.filter_tab.condition_rows[0].removed.emit
    yield "show the file specification", get_view_action("File Specification")
    yield "run", editor.start_run
    assert editor.run_controller.last_record.status == "succeeded"
    yield "show the history", get_view_action("Execution History")
    details_pane = editor.history_tab.findChild(RunDetailsPane)
    for index in range(details_pane.count()):
        yield (
            f"show the run's {details_pane.tabText(index)}",
            partial(details_pane.setCurrentIndex, index),
        )
    yield "show the definition", get_view_action("Definition")


def get_trigger(menu, *texts):
    return find_action(menu, *texts).trigger


def find_button(parent, text):
    buttons = parent.findChildren(QPushButton)
    return next(button for button in buttons if button.text().startswith(text))


def click_dialog_button(text):
    find_button(QApplication.activeModalWidget(), text).click()
