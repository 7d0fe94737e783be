"""Rules with more properties than the window handles in one step."""

import csv
import gc
import io
import json
import weakref

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QTreeWidget

from bix_studio.rules.property_path import parse_path
from bix_studio.ui.app import collect_garbage_if_inactive
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn

PROPERTY_COUNT = 1200
LAST_PATH = f".Field{PROPERTY_COUNT - 1}"


@pytest.fixture
def wide_driver(open_window, run_cli, tmp_path):
    values = {f"Field{index}": f"v{index}" for index in range(PROPERTY_COUNT)}
    source_file = tmp_path / "wide.jsonl"
    source_file.write_text("".join(f"{json.dumps({'id': key} | values)}\n" for key in "ab"))
    rule_file = tmp_path / "wide.bix.toml"
    assert run_cli("new", source_file, rule_file).exit_code == 0
    return open_window(rule_file)


def test_tree_shows_deselection_and_its_undo(wide_driver):
    wide_driver.toggle_property(LAST_PATH)
    wide_driver.wait_until_idle()
    assert wide_driver.get_property_check_state(LAST_PATH) == Qt.CheckState.Unchecked
    assert wide_driver.get_property_text(LAST_PATH, PropertyColumn.MAP_TO) == ""

    wide_driver.press_key(Qt.Key.Key_Z)

    assert wide_driver.get_property_check_state(LAST_PATH) == Qt.CheckState.Checked
    assert wide_driver.get_property_text(LAST_PATH, PropertyColumn.MAP_TO) == LAST_PATH[1:]


def test_generated_name_survives_deselection_of_its_namesake(wide_driver):
    commands = wide_driver.property_tree.property_model.commands
    commands.select_paths([(parse_path(".field0"), "text")])
    wide_driver.wait_until_idle()

    wide_driver.toggle_property(".Field0")
    wide_driver.wait_until_idle()

    assert wide_driver.get_property_text(".field0", PropertyColumn.MAP_TO) == "field0_2"


def test_mask_applies_to_all_rows_of_search(wide_driver):
    wide_driver.type_text("Find a property", "Field")
    wide_driver.qtbot.keyClick(
        wide_driver.property_tree, Qt.Key.Key_A, Qt.KeyboardModifier.ControlModifier
    )

    wide_driver.trigger_menu_action("Actions", "Mask", "Redact")

    properties = wide_driver.rule.definition.properties
    assert [selected.mask for selected in properties].count("redact") == PROPERTY_COUNT
    assert wide_driver.get_property_text(LAST_PATH, PropertyColumn.EXAMPLE) == "masked (redact)"


def test_case_tree_shows_last_value_when_its_group_is_expanded(wide_driver):
    rows_view = wide_driver.editor.preview_panel.rows_view
    wide_driver.click_index(rows_view, rows_view.model().index(0, 0))
    tree = wide_driver.find_control("Case", QTreeWidget)
    group = tree.topLevelItem(tree.topLevelItemCount() - 1)
    tree.setCurrentItem(group)

    wide_driver.qtbot.keyClick(tree, Qt.Key.Key_Right)

    assert (group.text(0), group.text(1)) == ("Field999 to Field1199", "201 values")
    assert group.childCount() == 201
    assert group.child(200).text(1) == "v1199"


def test_copy_includes_every_column(wide_driver):
    rows_view = wide_driver.editor.preview_panel.rows_view

    for key in (Qt.Key.Key_A, Qt.Key.Key_C):
        wide_driver.qtbot.keyClick(rows_view, key, Qt.KeyboardModifier.ControlModifier)

    text = QGuiApplication.clipboard().text()
    rows = list(csv.DictReader(io.StringIO(text), delimiter="\t"))
    assert [(row["id"], row["Field1199"]) for row in rows] == [("a", "v1199"), ("b", "v1199")]


def test_old_reference_cycle_is_collected_when_application_is_inactive():
    class Node:
        pass

    node = Node()
    node.parent = node
    reference = weakref.ref(node)
    gc.collect()
    del node

    collect_garbage_if_inactive(Qt.ApplicationState.ApplicationInactive)

    assert reference() is None
