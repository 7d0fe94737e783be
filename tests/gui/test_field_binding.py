"""Every field of the rule model can be edited through a control."""

import dataclasses
from typing import Literal, get_args, get_origin, get_type_hints

from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QCheckBox,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)

from bix_studio.rules import model
from bix_studio.rules.edits import get_field
from bix_studio.rules.loader import load_rule
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from tests.support.gui_sample import trigger_property_action

SECTION_CLASSES = {
    "source": model.SourceSettings,
    "definition": model.Definition,
    "filter_criteria": model.FilterCriteria,
    "file_specification": model.FileSpecification,
}
COLLECTION_FIELDS = {
    "source.lists",
    "source.data_view_parameters",
    "definition.properties",
    "definition.tables",
    "definition.key_columns",
    "definition.calculated_columns",
    "filter_criteria.row_filters",
    "source.lookups",
    "filter_criteria.conditions",
}
SCALAR_FIELDS = {
    "name",
    *(
        f"{section}.{field.name}"
        for section, section_class in SECTION_CLASSES.items()
        for field in dataclasses.fields(section_class)
    ),
} - COLLECTION_FIELDS


def get_control_value(control):
    if isinstance(control, QCheckBox):
        return control.isChecked()
    if isinstance(control, QComboBox):
        return control.currentText() if control.isEditable() else control.currentData()
    if isinstance(control, QPlainTextEdit):
        return control.toPlainText()
    return control.value() if isinstance(control, QAbstractSpinBox) else control.text()


def make_different_value(field, old_value):
    section, _, name = field.rpartition(".")
    annotation = get_type_hints(SECTION_CLASSES.get(section, model.Rule))[name]
    for member in (annotation, *get_args(annotation)):
        if get_origin(member) is Literal:
            return next(value for value in reversed(get_args(member)) if value != old_value)
    if annotation is bool:
        return not old_value
    if int in (annotation, *get_args(annotation)):
        return 7
    if name.endswith("_env"):
        return "X_SECRET"
    return "sqlite:///x" if name == "url" else "x"


def iter_form_states(driver):
    """Show every combination of visible controls in turn, yielding after each."""
    for tab in ("Definition", "Filter Criteria"):
        driver.select_tab(tab)
        yield
    driver.click_button("Use last updated time as start")
    yield
    driver.select_tab("File Specification")
    for output_format in ("CSV", "XML", "Database"):
        driver.select_option("Output format", output_format)
        yield
    driver.type_text("Directory", "sftp://127.0.0.1:1/feed")
    yield
    driver.click_button("Change…")
    source_kinds = driver.find_control("Read from")
    for index in range(source_kinds.count()):
        driver.select_option("Read from", source_kinds.itemText(index))
        yield


def assert_control_round_trips(driver, control):
    """Check that an edit reaches the rule and its file, and that undo and redo update `control`."""
    field = control.objectName()
    undo_stack = driver.editor.document.undo_stack
    original_rule = driver.rule
    value = make_different_value(field, get_field(original_rule, field))

    driver.set_control_value(control, value)
    is_name_list = isinstance(get_field(original_rule, field), tuple)
    assert get_field(driver.rule, field) == ((value,) if is_name_list else value), field
    undo_stack.undo()
    assert driver.rule == original_rule, field
    displayed_value = str(value) if isinstance(control, QLineEdit) else value
    assert get_control_value(control) != displayed_value, field
    undo_stack.redo()
    assert get_control_value(control) == displayed_value, field
    driver.editor.save_rule()
    driver.qtbot.waitUntil(undo_stack.isClean)
    assert load_rule(driver.rule.file) == driver.rule, field
    undo_stack.undo()


def assert_covers_all_fields(*instances):
    """Fail if the dataclass has a field that no instance sets, such as a newly added one."""
    for field in dataclasses.fields(instances[0]):
        assert any(getattr(item, field.name) != field.default for item in instances), field.name


def save_and_load(driver):
    driver.click_button("Save")
    return load_rule(driver.rule.file)


def test_every_scalar_field_round_trips(driver):
    remaining_fields = set(SCALAR_FIELDS)
    for _ in iter_form_states(driver):
        for control in driver.find_visible_widgets(QWidget):
            if control.objectName() in remaining_fields:
                remaining_fields.remove(control.objectName())
                assert_control_round_trips(driver, control)

    assert remaining_fields == set()


def test_data_view_parameters_round_trip(driver):
    driver.click_button("Change…")
    driver.select_option("Read from", "Pega DX API")
    driver.type_text("Data view parameters", "City = Paris, France, Year=2025")
    driver.click_button("Close")

    parameters = save_and_load(driver).source.data_view_parameters
    assert parameters == {"City": "Paris, France", "Year": "2025"}


def test_every_property_field_round_trips(driver):
    driver.toggle_property(".Priority")
    driver.edit_cell(".Priority", PropertyColumn.TYPE, "Decimal")
    driver.edit_cell(".Priority", PropertyColumn.MAP_TO, "p")
    driver.edit_cell(".Priority", PropertyColumn.LENGTH, "5, 1")
    driver.edit_cell(".pyID", PropertyColumn.LENGTH, "12")
    trigger_property_action(driver, ".LossDate", "Date Format")
    driver.type_text(driver.find_visible_widgets(QLineEdit)[0], "%d/%m/%Y")
    driver.click_button("OK")
    trigger_property_action(driver, ".pyID", "On Error", "Truncate")
    trigger_property_action(driver, ".pyID", "Mask", "Redact")
    trigger_property_action(driver, ".LineItems().Description", "List into Column")
    driver.select_option("Take", "All values")
    driver.type_text("Separator", "|")
    driver.select_option("Where property", "Quantity")
    driver.type_text("Where value", "1")
    driver.click_button("Apply")

    properties = save_and_load(driver).definition.properties

    assert properties[-1] == model.Property(
        path=".Priority", type="decimal", column="p", precision=5, scale=1
    )
    assert properties[0].length == 12
    assert_covers_all_fields(*properties)


def test_table_name_round_trips(driver):
    driver.trigger_menu_action("Actions", "Rename Table", "claims_tags")
    driver.type_text(driver.find_visible_widgets(QLineEdit)[0], "labels")
    driver.click_button("OK")

    assert save_and_load(driver).definition.tables[".Tags()"] == "labels"


def test_every_condition_field_round_trips(driver):
    driver.select_tab("Filter Criteria")
    driver.click_button("Add Condition")
    driver.type_text("Label", "Z")
    driver.type_text("Property", ".pyID")
    driver.select_option("Operator", "less than")
    driver.type_text("Value", "S-9")
    driver.select_option("Compare as", "Date")
    driver.trigger_menu_action("Options", "Date Format")
    driver.click_button("OK")
    driver.trigger_menu_action("Options", "Ignore Case")
    driver.trigger_menu_action("Options", "Compare by")

    expected = model.Condition(
        label="Z",
        property=".pyID",
        operator="less than",
        value="S-9",
        type="date",
        format="%d/%m/%Y",
        ignore_case=True,
        by_number=True,
    )
    assert save_and_load(driver).filter_criteria.conditions == (expected,)
    assert_covers_all_fields(expected)


def test_every_child_table_field_round_trips(driver):
    driver.click_button("Change…")
    driver.click_button("Add Child Table…")
    for name, text in {
        "Table": "pc_work",
        "Column of the table": "a",
        "Column of the parent": "b",
        "List name": "Kids",
        "Order by": "n, m",
    }.items():
        driver.type_text(name, text)
    driver.wait_until_idle()
    driver.select_option("Where property", "pyID")
    driver.type_text("Where value", "x, y = 'z'")
    driver.click_button("Add a column")
    driver.type_text("Column of the table", "c")
    driver.type_text("Column of the parent", "d")
    driver.click_button("OK")
    driver.click_button("Close")

    expected = model.ChildList(
        path=".Kids()",
        table="pc_work",
        on={"a": "b", "c": "d"},
        order_by=("n", "m"),
        where={"pyID": "x, y = 'z'"},
    )
    assert save_and_load(driver).source.lists == (expected,)
    assert_covers_all_fields(expected)
