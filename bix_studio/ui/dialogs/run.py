"""The Run with Options dialog: the run options, and the equivalent command line."""

import os
import shlex
import subprocess

from PySide6.QtCore import Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLineEdit, QWidget

from bix_studio.errors import UsageError
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import build_date_option_filters
from bix_studio.rules.logic import And, iter_leaves
from bix_studio.rules.model import Rule
from bix_studio.rules.remedies import reword_message
from bix_studio.rules.run_options import RunOptions
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.widgets.builders import (
    create_button,
    create_hbox,
    create_label,
    create_scroll_area,
    create_vbox,
    set_label_status,
)
from bix_studio.ui.widgets.run_options_form import RunOptionsForm


def format_command_line(rule: Rule, options: RunOptions) -> str:
    """Return the `bix run` command for `rule` and `options`, quoted for this platform's shell."""
    arguments = ["bix", "run", str(rule.file), *options.to_arguments()]
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


class RunDialog(Dialog):
    """Collects and validates the options of one run."""

    run_requested = Signal(object)  # The RunOptions.

    def __init__(
        self, parent: QWidget, rule: Rule, profile_name: str | None, *, is_modified: bool
    ) -> None:
        super().__init__(
            parent,
            " ".join(filter(None, ("Run", rule.name, profile_name and f"({profile_name})"))),
            min_width=780,
        )
        self.resize(780, 500)
        self._rule = rule
        self._is_modified = is_modified
        self._is_delta = rule.filter_criteria.use_last_updated_time_as_start
        self.options_form = RunOptionsForm(
            RunOptions(profile=profile_name), is_delta=self._is_delta
        )
        self._status_label = create_label("", "muted", wrap=True)
        self._command_edit = QLineEdit(readOnly=True)
        self._command_edit.setAccessibleName("Command line")
        self._run_button = create_button("Run", self._request_run, "play", "primary")
        copy_button = create_button("Copy", self._copy_command, "content-copy")
        content = create_vbox(
            (create_scroll_area(create_vbox(self.options_form)), 1),
            create_hbox(
                create_label("Command line", "muted"), (self._command_edit, 1), copy_button
            ),
            self._status_label,
        )
        self.build_layout(content, self._run_button)
        self.options_form.changed.connect(self._on_options_changed)
        self._on_options_changed()

    def _on_options_changed(self) -> None:
        options = self.options_form.options
        self._command_edit.setText(format_command_line(self._rule, options))
        try:
            description = self._describe_options(options)
        except UsageError as error:
            set_label_status(self._status_label, str(error), "bad")
            self._run_button.setEnabled(False)
        else:
            set_label_status(self._status_label, description)
            self._run_button.setEnabled(True)

    def _describe_options(self, options: RunOptions) -> str:
        """Return notes on the effect of `options`. Raises UsageError for an invalid date."""
        lines = []
        if self._is_modified:
            lines.append("The command reads the saved rule, so save your edits before you use it.")
        if options.is_partial and self._is_delta:
            lines.append("A partial run neither reads nor advances the watermark.")
        date_filters = And(tuple(build_date_option_filters(self._rule, options, FilterContext())))
        for predicate in iter_leaves(date_filters):
            lines.append(f"{reword_message(predicate.label).text}: {predicate.intervals[0]}.")
        if lines:
            return "\n".join(lines)
        time_zone = self._rule.filter_time_zone
        return f"Bounds are inclusive. Dates without a time zone are in {time_zone}."

    def _copy_command(self) -> None:
        QGuiApplication.clipboard().setText(self._command_edit.text())

    def _request_run(self) -> None:
        self.run_requested.emit(self.options_form.options)
        self.accept()
