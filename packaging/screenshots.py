"""Regenerates the manual's images: xvfb-run -a python packaging/screenshots.py

With `--all DIRECTORY` it instead saves every tab, panel and dialog there, for review.
"""

import argparse
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from PySide6.QtCore import QTimer, QUrl
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QApplication, QCheckBox, QComboBox, QDialog, QLineEdit, QTabWidget

from bix_studio.engine.scheduler import save_schedule
from bix_studio.rules.edits import set_field
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import CalculatedColumn, ChildList, Condition, Property
from bix_studio.rules.property_path import parse_path
from bix_studio.sample.rules import DEFAULT_CASE_COUNT, write_sample
from bix_studio.ui.dialogs.join import JoinDialog
from bix_studio.ui.dialogs.manual import ManualDialog
from bix_studio.ui.dialogs.schedule import create_default_schedule
from bix_studio.ui.editor.editor import RuleEditor
from bix_studio.ui.main_window.window import MainWindow
from bix_studio.ui.operations.system_task_dialog import SystemTaskDialog
from bix_studio.ui.shaping.condition_dialog import ConditionDialog
from bix_studio.ui.shaping.formula_dialog import FormulaDialog
from bix_studio.ui.shaping.list_column_dialog import ListColumnDialog
from bix_studio.ui.shaping.lookup_dialog import LookupDialog
from bix_studio.ui.tabs.definition.property_cells import PropertyColumn
from bix_studio.ui.tasks import BackgroundTask

# Yields the name of each image once the window is in the state to capture.
type Scenes = Callable[[MainWindow, list[Path]], Iterator[str]]

IDLE_SECONDS = 0.4
MANUAL_SIZE = (1280, 760)
# The client area of a maximized window on a 1366x768 screen, at 100% and at 150% scaling.
REVIEW_SIZES = {"100": (1366, 700), "150": (910, 460)}
CONDITIONS = (
    Condition(label="A", property=".pyStatusWork", operator="starts with", value="Resolved"),
    Condition(label="B", property=".pyID", operator="greater than", value="S-1500", by_number=True),
    Condition(label="C", property=".pxCreateDateTime", value="Previous Year"),
)


def wait_until_idle(window: MainWindow) -> None:
    """Process events until no run, task or delay has been active for `IDLE_SECONDS`."""
    idle_since = time.monotonic()
    while time.monotonic() - idle_since < IDLE_SECONDS:
        QApplication.processEvents()
        time.sleep(0.005)
        is_running = any(editor.run_controller.is_running for editor in window.editors)
        is_loading = any(task.is_running for task in window.findChildren(BackgroundTask))
        timers = window.findChildren(QTimer)
        if (
            is_running
            or is_loading
            or any(timer.isSingleShot() and timer.isActive() for timer in timers)
        ):
            idle_since = time.monotonic()


def open_editor(window: MainWindow, file: Path) -> RuleEditor:
    """Open the rule in `file`, and wait for its preview."""
    window.open_rule(file)
    wait_until_idle(window)
    assert window.current_editor
    return window.current_editor


def select_preview_column(editor: RuleEditor, name: str) -> None:
    """Select the preview's column `name`, which shows its profile."""
    view = editor.preview_panel.rows_view
    view.selectColumn([column.name for _, column in view.table_model.columns].index(name))


def limit_label_length(editor: RuleEditor) -> None:
    """Make the sample's longest labels too long, so that their cases are rejected."""
    model = editor.definition_tab.tree.property_model
    model.setData(model.get_index(parse_path(".pyLabel"), PropertyColumn.LENGTH), "22")


def iter_manual_scenes(window: MainWindow, rule_files: list[Path]) -> Iterator[str]:
    """Show the steps of the tutorial."""
    editor = open_editor(window, rule_files[0])
    editor.start_run()
    yield "definition"
    editor.workspace.toggle_maximized(editor.panels)
    select_preview_column(editor, "TotalAmount")
    yield "preview"
    editor.workspace.toggle_maximized(editor.panels)
    editor.document.set_field("filter_criteria.conditions", CONDITIONS[:1])
    editor.show_page(editor.filter_tab)
    wait_until_idle(window)
    editor.preview_panel.rows_view.horizontalScrollBar().setValue(0)
    editor.preview_panel.rows_view.selectRow(2)
    yield "filter-criteria"
    limit_label_length(editor)
    editor.start_run()
    editor.show_page(editor.history_tab)
    editor.history_tab.show_rejects()
    yield "history"


def iter_page_scenes(window: MainWindow, editor: RuleEditor) -> Iterator[str]:
    """Show each tab and panel."""
    editor.start_run()
    yield "definition"
    editor.show_page(editor.preview_panel)
    wait_until_idle(window)
    select_preview_column(editor, "TotalAmount")
    yield "profile"
    rule = set_field(editor.document.rule, "filter_criteria.conditions", CONDITIONS)
    rule = set_field(rule, "filter_criteria.use_last_updated_time_as_start", True)
    editor.document.apply_edit(set_field(rule, "filter_criteria.logic", "A AND (B OR C)"), "Filter")
    wait_until_idle(window)
    editor.preview_panel.rows_view.selectRow(2)
    editor.show_page(editor.filter_tab)
    yield "filter-criteria"
    editor.show_page(editor.sql_view)
    editor.workspace.set_run_details_visible(True)
    editor.show_page(editor.file_specification_tab)
    yield "file-specification"
    editor.workspace.set_run_details_visible(False)
    with closing(sqlite3.connect(rule.file.with_name("claims.db"))) as database, database:
        database.execute(
            "UPDATE pc_work SET pzPVStream = json_set(pzPVStream, '$.TotalAmount', 'n/a')"
            " WHERE rowid % 97 = 0"
        )
    editor.start_run()
    editor.ddl_panel.select_script("create")
    editor.show_page(editor.ddl_panel)
    editor.show_page(editor.history_tab)
    editor.history_tab.show_rejects()
    yield "history"
    limit_label_length(editor)
    details_pane = editor.history_tab.findChild(QTabWidget)
    assert details_pane
    details_pane.setCurrentIndex(details_pane.count() - 2)  # Changes.
    editor.banner.hide()
    editor.ddl_panel.select_script("dictionary")
    editor.show_page(editor.ddl_panel)
    yield "changes-and-dictionary"


def iter_dialog_scenes(window: MainWindow, editor: RuleEditor) -> Iterator[str]:
    """Show each dialog."""
    actions_menu = editor.definition_tab.actions_menu
    database_file = str(editor.document.rule.file.with_name("claims.db"))

    def open_tutorial() -> None:
        manual = ManualDialog(window)
        manual.browser.setSource(QUrl("tutorial.md"))
        manual.open()

    def find_case() -> None:
        dialog = editor.show_find_case_dialog()
        key_edit = dialog.findChild(QLineEdit)
        assert key_edit
        key_edit.setText("S-1042")
        dialog.find_case()

    def open_join_dialog() -> None:
        join = ChildList(path=".Notes()", table="pc_work", on={"pxInsIndexedKey": "pzInsKey"})
        JoinDialog(editor, editor.document, join).open()

    def open_rename_dialog() -> None:
        actions_menu.open_rename_columns_dialog()
        checkbox = QApplication.activeModalWidget().findChild(QCheckBox)
        assert checkbox
        checkbox.click()

    def open_query_wizard() -> None:
        wizard = window.show_new_rule_wizard()
        wizard.select_source(database_file)
        wait_until_idle(window)
        for checkbox in wizard.findChildren(QCheckBox):
            if "query" in checkbox.text():
                checkbox.click()

    def open_condition_dialog() -> None:
        dialog = ConditionDialog(editor, document, parse_path(".pxCreateDateTime"))
        dialog.open()
        for combo_box in dialog.findChildren(QComboBox):
            if combo_box.accessibleName() == "Value":
                combo_box.setEditText("Previous Year")

    document = editor.document
    aggregate = Property(
        path=".LineItems().UnitPrice",
        type="decimal",
        aggregate="sum",
        where={"SKU": "K00731", "Quantity": 2},
    )
    formula = CalculatedColumn(column="doubled", expression="TotalAmount * 2", type="decimal")
    document.set_field("definition.calculated_columns", (formula,))
    dialogs: dict[str, Callable[[], object]] = {
        "run": lambda: editor.show_run_dialog("workers"),
        "trial": editor.start_trial_run,
        "source": editor.show_source_dialog,
        "connection": window.show_connection_dialog,
        "wizard-source": window.show_new_rule_wizard,
        "wizard-review": lambda: window.show_new_rule_wizard().select_source(database_file),
        "join": open_join_dialog,
        "rename": open_rename_dialog,
        "order": actions_menu.open_column_order_dialog,
        "paths": actions_menu.open_add_paths_dialog,
        "rewind": editor.filter_tab.open_rewind_dialog,
        "connectivity": editor.start_connectivity_test,
        "schedule": lambda: window.show_schedule_dialog(window.state_poller.snapshot.schedules[0]),
        "limits": window.show_limits_dialog,
        "manual": open_tutorial,
        "find": find_case,
        "wizard-query": open_query_wizard,
        "condition": open_condition_dialog,
        "list-column": lambda: ListColumnDialog(editor, document, aggregate).open(),
        "formula": lambda: FormulaDialog(editor, document, (), formula).open(),
        "lookup": lambda: LookupDialog(editor, document, parse_path(".pyStatusWork")).open(),
        "profiles": editor.show_profiles_dialog,
        "alerts": editor.show_alerts_dialog,
        "all-runs": window.show_all_runs_dialog,
        "system-task": lambda: SystemTaskDialog(window).open(),
    }
    for name, open_dialog in dialogs.items():
        open_dialog()
        yield f"dialog-{name}"


def iter_review_scenes(window: MainWindow, rule_files: list[Path]) -> Iterator[str]:
    """Show every tab, panel and dialog."""
    yield "welcome"
    save_schedule(create_default_schedule(load_rule(rule_files[0]), profile_name=None))
    database_editor = open_editor(window, rule_files[2])
    editor = open_editor(window, rule_files[0])
    yield from iter_page_scenes(window, editor)
    yield from iter_dialog_scenes(window, editor)

    editor = open_editor(window, database_editor.document.rule.file)
    editor.start_run()
    wait_until_idle(window)
    properties = (*editor.document.rule.definition.properties, Property(path=".Priorty"))
    editor.document.set_field("definition.properties", properties)
    editor.show_page(editor.file_specification_tab)
    editor.show_page(editor.problems_panel)
    yield "problems"
    editor.ddl_panel.select_script("alter")
    editor.show_page(editor.ddl_panel)
    yield "alter"
    editor.start_run()
    yield "failure"


def capture_scenes(scenes: Scenes, theme: str, size: tuple[int, int], directory: Path) -> None:
    """Save an image of each of `scenes` in `directory`, using a temporary state directory."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as state_directory:
        os.environ["BIX_STUDIO_HOME"] = state_directory
        window = MainWindow()
        window.set_theme(theme)
        window.resize(*size)
        window.show()
        rule_files = write_sample(Path(state_directory, "sample"), DEFAULT_CASE_COUNT)
        for name in scenes(window, rule_files):
            wait_until_idle(window)
            dialog = QApplication.activeModalWidget()
            (dialog or window).grab().save(str(directory / f"{name}.png"))
            if isinstance(dialog, QDialog):
                dialog.reject()
        for editor in window.editors:
            editor.document.undo_stack.setClean()
        window.close()


def main() -> None:
    """Capture the manual's images, or those for review."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="DIRECTORY", dest="review_directory")
    parser.add_argument("--theme", choices=["Light", "Dark"], default="Light")
    parser.add_argument("--scale", choices=list(REVIEW_SIZES), default="100")
    arguments = parser.parse_args()
    os.environ["QT_SCALE_FACTOR"] = str(int(arguments.scale) / 100)
    app = QApplication([])
    app.setFont(QFont("Inter", 9))
    if arguments.review_directory:
        size = REVIEW_SIZES[arguments.scale]
        capture_scenes(iter_review_scenes, arguments.theme, size, arguments.review_directory)
    else:
        image_directory = Path(__file__).parent.parent / "docs" / "images"
        capture_scenes(iter_manual_scenes, "Light", MANUAL_SIZE, image_directory)


if __name__ == "__main__":
    main()
