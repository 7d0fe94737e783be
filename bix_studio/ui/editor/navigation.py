"""Leads from a problem, a remedy or a run's outcome to the part of an editor that resolves it."""

from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QScrollArea, QWidget

from bix_studio.formatting import format_count
from bix_studio.messages import join_messages
from bix_studio.rules.remedies import Remedy, RemedyAction
from bix_studio.rules.run_options import RunOptions
from bix_studio.state.runs import RunRecord

if TYPE_CHECKING:
    from bix_studio.ui.editor.editor import RuleEditor

# Settings of the definition whose controls are on the File Specification tab.
_OUTPUT_SHAPE_FIELDS = (
    "definition.key_columns",
    "definition.include_run_columns",
    "definition.flat_table",
    "definition.fail_on_schema_change",
)


def apply_remedy(editor: RuleEditor, remedy: Remedy) -> None:
    """Perform the action of `remedy` in `editor`."""
    match remedy.action, remedy.value:
        case RemedyAction.SET_SETTING, value:
            editor.banner.hide()
            editor.document.set_field(remedy.field, value)
            reveal_setting(editor, remedy.field)
        case RemedyAction.EDIT_RULE, edit if callable(edit):
            editor.document.apply_edit(edit(editor.document.rule), remedy.label)
        case RemedyAction.SHOW_SETTING, _:
            reveal_setting(editor, remedy.field)
        case RemedyAction.SHOW_RUN_OPTION, _:
            editor.show_run_dialog(remedy.field)
        case RemedyAction.RUN_WITH_FLAG, _:
            flags: dict[str, Any] = {remedy.field: True}
            editor.start_run(RunOptions(**flags))
        case RemedyAction.SHOW_SCRIPT, _:
            editor.ddl_panel.select_script(remedy.field)
            editor.show_page(editor.ddl_panel)
        case RemedyAction.ADD_CONNECTION, _:
            editor.connection_requested.emit()


def reveal_setting(editor: RuleEditor, field: str) -> None:
    """Show and focus the control that edits `field`, such as `definition.properties[2].type`."""
    section = field.partition(".")[0]
    if section == "profiles":
        editor.show_profiles_dialog()
    elif section == "notifications":
        editor.show_alerts_dialog()
    elif section in ("name", "source") and not field.startswith("source.lookups"):
        _focus_field_control(editor.show_source_dialog(), field)
    elif section == "file_specification" or field in _OUTPUT_SHAPE_FIELDS:
        editor.show_page(editor.file_specification_tab)
        _focus_field_control(editor, field)
    elif section == "filter_criteria":
        editor.show_page(editor.filter_tab)
        if field.startswith(("filter_criteria.conditions", "filter_criteria.row_filters")):
            editor.filter_tab.focus_field(field)
        else:
            _focus_field_control(editor, field)
    else:
        editor.show_page(editor.definition_tab)
        if field.startswith(("definition.properties", "definition.calculated_columns")):
            editor.definition_tab.focus_field(field)
        else:
            _focus_field_control(editor, field)


def show_run_outcome(editor: RuleEditor, record: RunRecord) -> None:
    """Show the drift, error, rejects or notices of a finished run, with the next step."""
    banner = editor.banner
    if record.schema_changes:
        banner.show_message(
            record.error_message or record.schema_changes.describe(),
            "Show Drift",
            lambda: editor.show_page(editor.history_tab),
            is_error=record.error is not None,
        )
    elif record.error:
        resume = partial(editor.start_run, RunOptions(), "resume")
        banner.show_message(
            record.error_message, "Resume", resume if record.resumable else None, is_error=True
        )
    elif record.rejected and record.status != "cancelled":
        banner.show_message(
            f"Rejected: {record.rejected:,} of {format_count(record.read, 'case')}.",
            "Show Rejects",
            partial(_show_rejects, editor),
        )
    elif record.open_reject_count and not record.notices and record.status != "cancelled":
        banner.show_message(
            f"Rejected by earlier runs: {format_count(record.open_reject_count, 'case')}.",
            "Retry Rejects",
            partial(editor.start_run, RunOptions(), "retry"),
        )
    elif record.notices:
        banner.show_message(join_messages(map(record.restore_message, record.notices)))


def _show_rejects(editor: RuleEditor) -> None:
    editor.show_page(editor.history_tab)
    editor.history_tab.show_rejects()


def _focus_field_control(container: QWidget, field: str) -> None:
    """Focus the control in `container` that is bound to `field`, and scroll it into view."""
    if control := container.findChild(QWidget, field.partition("[")[0]):
        control.setFocus()
        for scroll_area in container.findChildren(QScrollArea):
            scroll_area.ensureWidgetVisible(control)
