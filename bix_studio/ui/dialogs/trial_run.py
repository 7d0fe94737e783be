"""The Trial Run dialog."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QProgressBar, QTreeWidgetItem, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.remedies import Remedy, reword_message
from bix_studio.ui.dialogs.base import Dialog, open_directory
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    resize_columns,
    set_label_status,
)
from bix_studio.ui.widgets.remedy_bar import RemedyBar
lazy from bix_studio.engine.design.diagnostics import suggest_reject_remedies
lazy from bix_studio.engine.design.trial_run import TrialResult, run_trial


class TrialRunDialog(Dialog):
    """Runs a trial when it opens, and shows its outputs and the estimate for a full run."""

    run_requested = Signal()
    remedy_requested = Signal(object)  # A Remedy for the trial's error or rejects.

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        rule = document.effective_rule
        super().__init__(parent, f"Trial Run of {rule.name}", min_width=560)
        self.resize(560, 420)
        self._document = document
        self.result_directory = ""
        self._remedy_bar = RemedyBar()
        self._summary_label = create_label("Extracting the first 1,000 cases…", "strong", wrap=True)
        self._estimate_label = create_label(wrap=True)
        self._progress_bar = QProgressBar(maximum=0, textVisible=False)
        self._progress_bar.setAccessibleName("Progress")
        self._output_list = create_list_view("Trial outputs", ["Table", "Rows", "Written to"])
        note = create_label(
            "A trial writes to its own directory. The destination, the history and the watermark"
            " do not change.",
            "muted",
            wrap=True,
        )
        self._open_button = create_button(
            "Open Directory",
            lambda: open_directory(self, self.result_directory),
            "folder-open-outline",
        )
        self._open_button.setEnabled(False)
        content = create_vbox(
            self._summary_label,
            create_hbox(self._remedy_bar, None),
            self._progress_bar,
            self._estimate_label,
            (self._output_list, 1),
            note,
        )
        run_button = create_button("Run All Cases", self._request_run, "play")
        self.build_layout(content, None, self._open_button, run_button, close_text="Close")
        self._task = BackgroundTask(self, self._show_result, self._show_error)
        self._task.start(lambda handle: run_trial(rule, handle.cancel_event))

    def apply_remedy(self, remedy: Remedy) -> None:
        """Close the dialog, whose results the remedy outdates, and pass `remedy` on."""
        self.reject()
        self.remedy_requested.emit(remedy)

    def _show_result(self, result: TrialResult) -> None:
        self.result_directory = result.record.directory
        self._progress_bar.hide()
        self._summary_label.setText(result.describe_trial())
        self._estimate_label.setText(result.describe_estimate())
        self._open_button.setEnabled(True)
        if result.main_reject_cause:
            path, reason, _ = result.main_reject_cause
            self._remedy_bar.set_remedies(
                suggest_reject_remedies(self._document.rule, path, reason)
            )
        for output in result.record.outputs:
            texts = [output.table, f"{output.rows:,}", Path(output.location).name]
            QTreeWidgetItem(self._output_list, texts)
        resize_columns(self._output_list)

    def _show_error(self, error: BixError) -> None:
        self._progress_bar.hide()
        set_label_status(self._summary_label, str(error), "bad")
        self._remedy_bar.set_remedies(reword_message(str(error)).remedies)

    def _request_run(self) -> None:
        self.accept()
        self.run_requested.emit()
