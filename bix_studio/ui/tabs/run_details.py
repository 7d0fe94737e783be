"""The details of one run in the Execution History tab."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QHeaderView, QTabWidget, QTreeWidgetItem

from bix_studio.formatting import truncate_text
from bix_studio.rules.diff import describe_rule_changes, restore_rule
from bix_studio.rules.loader import parse_rule
from bix_studio.rules.model import Rule
from bix_studio.rules.remedies import reword_message
from bix_studio.state.rejects import count_rejects_by_cause, load_rejects
from bix_studio.state.runs import RunRecord, load_log, load_rule_text
from bix_studio.ui.dialogs.base import Dialog, show_error
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.operations.drift_pane import DriftPane
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh
from bix_studio.ui.widgets.builders import (
    create_button,
    create_code_view,
    create_hbox,
    create_list_view,
    create_vbox,
    escape_tooltip,
    resize_columns,
    wrap_layout,
)
from bix_studio.ui.widgets.remedy_bar import RemedyBar
lazy from bix_studio.engine.design.diagnostics import suggest_reject_remedies
lazy from bix_studio.engine.history.reject_values import read_rejected_value

MAX_REJECTS = 500
MAX_LISTED_CHANGES = 500
MAX_VALUE_LENGTH = 100_000

type _Cause = tuple[str, str]  # A property path and a reason.


class _RunDetails(NamedTuple):
    run_id: str
    log_text: str
    rule_text: str
    rule: Rule
    reject_counts: dict[_Cause, int]
    rejects: dict[_Cause, list[tuple[str, str]]]  # Keys and values.


class RunDetailsPane(QTabWidget):
    """Shows the log, outputs, rejects and rule of one run, and how the rule has changed since."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._profile_name: str | None = None
        self._details: _RunDetails | None = None
        self._log_view = create_code_view("Log")
        self._output_list = create_list_view("Outputs", ["Rows", "Output"])
        self._reject_list = create_list_view("Rejects by cause", ["Cause / key", "Value"])
        self._reject_list.setRootIsDecorated(True)
        self._reject_list.setIndentation(12)
        self._reject_list.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self._remedy_bar = RemedyBar(tone="link")
        self._value_button = create_button(
            "Show Source Value", self._read_source_value, "eye-outline"
        )
        self._value_button.setEnabled(False)
        reject_actions = create_hbox(self._remedy_bar, None, self._value_button)
        self._rejects_page = wrap_layout(
            create_vbox((self._reject_list, 1), reject_actions, spacing=2)
        )
        self._changes_view = create_code_view("Changes since the run")
        self._changes_view.setFont(self.font())
        for view in (self._log_view, self._changes_view):
            view.setLineWrapMode(view.LineWrapMode.WidgetWidth)
        self._restore_button = create_button("Restore This Version", self._restore_rule, "history")
        changes_page = wrap_layout(
            create_vbox((self._changes_view, 1), create_hbox(self._restore_button, None), spacing=2)
        )
        self._rule_view = create_code_view("Rule at run time")
        self.addTab(self._log_view, "Log")
        self.addTab(self._output_list, "Outputs")
        self.addTab(self._rejects_page, "Rejects")
        self._drift_pane = DriftPane(document)
        self.addTab(self._drift_pane, "Drift")
        self.addTab(changes_page, "Changes")
        self.addTab(self._rule_view, "Rule")

        self._load_task = BackgroundTask(self, self._show_details, partial(show_error, self))
        self._value_task = BackgroundTask(self, self._show_source_value, partial(show_error, self))
        self._changes_refresh = DebouncedRefresh(changes_page, self._show_changes, delay_ms=0)
        self._rule_refresh = DebouncedRefresh(self._rule_view, self._show_rule_text, delay_ms=0)
        self._remedy_refresh = DebouncedRefresh(self._rejects_page, self._show_remedies, delay_ms=0)
        document.changed.connect(self._changes_refresh.request_refresh)
        document.changed.connect(self._remedy_refresh.request_refresh)
        self._reject_list.currentItemChanged.connect(self._remedy_refresh.request_refresh)
        self._reject_list.currentItemChanged.connect(self._update_value_button)

    def set_run(self, record: RunRecord) -> None:
        """Show the outputs of `record`, and start loading its other details."""
        self._profile_name = record.flags.profile
        self._drift_pane.set_run(record)
        self.setTabVisible(self.indexOf(self._drift_pane), bool(record.drift_summary))
        if record.drift_summary:
            self.setCurrentWidget(self._drift_pane)
        self._output_list.clear()
        for output in record.outputs:
            texts = [f"{output.rows:,}", Path(output.location).name]
            item = QTreeWidgetItem(self._output_list, texts)
            item.setToolTip(1, escape_tooltip(output.location))
        resize_columns(self._output_list)
        self._load_task.start(lambda _handle: _load_details(record))

    def show_rejects(self) -> None:
        """Switch to the rejects."""
        self.setCurrentWidget(self._rejects_page)

    def _show_details(self, details: _RunDetails) -> None:
        self._details = details
        self._log_view.setPlainText(details.log_text)
        for refresh in (self._changes_refresh, self._rule_refresh, self._remedy_refresh):
            refresh.request_refresh()
        self._reject_list.clear()
        for (path, reason), count in details.reject_counts.items():
            text = f"{count:,} × {path}: {reason}"
            cause_item = QTreeWidgetItem(self._reject_list, [text])
            cause_item.setFirstColumnSpanned(True)
            cause_item.setToolTip(0, escape_tooltip(text))
            for key, value in details.rejects.get((path, reason), ()):
                item = QTreeWidgetItem(cause_item, [key, " ".join(truncate_text(value).split())])
                item.setToolTip(1, escape_tooltip(value))
        self._reject_list.expandAll()  # Column widths are measured on expanded rows only.
        resize_columns(self._reject_list, max_width=240)
        if len(details.reject_counts) > 1:
            self._reject_list.collapseAll()
        reject_count = sum(details.reject_counts.values())
        title = f"Rejects ({reject_count:,})" if reject_count else "Rejects"
        self.setTabText(self.indexOf(self._rejects_page), title)

    def _show_remedies(self) -> None:
        """Offer the remedies of the current cause, or else of the first."""
        remedies = []
        if self._details and self._details.reject_counts:
            index = self._reject_list.currentIndex()
            row = index.parent().row() if index.parent().isValid() else max(index.row(), 0)
            path, reason = list(self._details.reject_counts)[row]
            remedies = suggest_reject_remedies(self._document.rule, path, reason)
        self._remedy_bar.set_remedies(remedies)

    def _update_value_button(self) -> None:
        self._value_button.setEnabled(self._reject_list.currentIndex().parent().isValid())

    def _read_source_value(self) -> None:
        index = self._reject_list.currentIndex()
        if self._details and index.parent().isValid():
            cause = list(self._details.reject_counts)[index.parent().row()]
            key, _ = self._details.rejects[cause][index.row()]
            rule = self._details.rule
            self._value_task.start(lambda _handle: read_rejected_value(rule, key, path=cause[0]))

    def _show_source_value(self, text: str) -> None:
        view = create_code_view("Source value")
        view.setLineWrapMode(view.LineWrapMode.WidgetWidth)
        view.setPlainText(truncate_text(text, MAX_VALUE_LENGTH))
        dialog = Dialog(self, "Source Value", min_width=640)
        dialog.build_layout(create_vbox(view), None, close_text="Close")
        dialog.open()

    def _show_rule_text(self) -> None:
        self._rule_view.setPlainText(self._details.rule_text if self._details else "")

    def _show_changes(self) -> None:
        if self._details is None:
            return
        changes = describe_rule_changes(self._details.rule, self._document.effective_rule)
        lines = [f"• {change}" for change in changes[:MAX_LISTED_CHANGES]]
        if omitted_count := len(changes) - len(lines):
            lines.append(f"{omitted_count:,} more changes are not listed.")
        heading = f"Since {self._details.run_id}:"
        self._changes_view.setPlainText("\n".join([heading, *(lines or ["Nothing has changed."])]))
        self._restore_button.setEnabled(bool(changes))

    def _restore_rule(self) -> None:
        assert self._details
        rule = restore_rule(self._document.rule, self._details.rule, self._profile_name)
        self._document.push_rule(rule, f"Restore {self._details.run_id}")


def _load_details(record: RunRecord) -> _RunDetails:
    rejects: dict[_Cause, list[tuple[str, str]]] = {}
    for key, path, value, reason, _ in load_rejects(record, limit=MAX_REJECTS):
        rejects.setdefault((path, reason), []).append((key, value))
    rule_text = load_rule_text(record)
    log_lines = (
        f"{time[11:19]}  {reword_message(record.restore_message(text)).text}"
        for time, text in load_log(record)
    )
    return _RunDetails(
        run_id=record.run_id,
        log_text="\n".join(log_lines),
        rule_text=rule_text,
        rule=parse_rule(rule_text, Path(record.rule_file)),
        reject_counts={
            (path, reason): count for path, reason, count in count_rejects_by_cause(record)
        },
        rejects=rejects,
    )
