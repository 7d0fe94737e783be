"""The Problems panel: the rule's validation errors and warnings, with their remedies."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QTreeWidgetItem, QWidget

from bix_studio.errors import ValidationIssue
from bix_studio.rules.remedies import Remedy, RemedyAction, reword_message
from bix_studio.rules.setting_labels import describe_field
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.theme import AMBER, RED, get_icon
from bix_studio.ui.widgets.builders import (
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    escape_tooltip,
    resize_columns,
)
from bix_studio.ui.widgets.remedy_bar import RemedyBar
lazy from bix_studio.engine.design.diagnostics import find_unknown_paths
lazy from bix_studio.engine.design.schema_export import find_design_warnings

MAX_LISTED_ISSUES = 200

type _Warning = tuple[ValidationIssue, Remedy | None]


class ProblemsPanel(QWidget):
    """Lists a document's issues, with the remedies of the current one as buttons."""

    setting_requested = Signal(str)  # The field of the issue that was clicked or activated.
    count_changed = Signal(int)

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._issues: list[_Warning] = []
        self._issue_list = create_list_view("Problems", ["Setting", "Problem"])
        self._remedy_bar = RemedyBar()
        self._empty_label = create_label("The rule has no problems.", "muted")
        self._empty_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(
            create_vbox(
                (self._issue_list, 1),
                (self._empty_label, 1),
                create_hbox(self._remedy_bar, None),
                spacing=4,
            )
        )
        # An unreadable target or source is reported by the preview and by a run.
        self._warnings_task = BackgroundTask(self, self._show_issues, lambda error: None)
        self._issue_list.itemClicked.connect(self._on_item_activated)
        self._issue_list.itemActivated.connect(self._on_item_activated)
        self._issue_list.currentItemChanged.connect(self._show_remedies)
        document.validated.connect(self.refresh)
        document.discovery_changed.connect(self.refresh)

    def refresh(self) -> None:
        """List the rule's errors now, and its warnings once they have been found."""
        document = self._document
        rule = document.rule
        effective_rule = document.effective_rule
        discovery = None if document.discovery_task.is_running else document.discovery
        self._warnings_task.cancel()
        self._show_issues(warnings=[])
        if document.issues:
            return

        def find_warnings(handle: object) -> list[_Warning]:
            warnings: list[_Warning] = [*find_unknown_paths(rule, discovery)] if discovery else []
            return warnings + [(issue, None) for issue in find_design_warnings(effective_rule)]

        self._warnings_task.start(find_warnings)

    def _show_issues(self, warnings: list[_Warning]) -> None:
        errors = list(self._document.issues)
        if (error := self._document.discovery_error) and not errors:
            errors.append(ValidationIssue("source", error.message, error.hint))
        self._issue_list.clear()
        self._issues = [*((issue, None) for issue in errors), *warnings][:MAX_LISTED_ISSUES]
        for index, (issue, _) in enumerate(self._issues):
            text = reword_message(issue.description).text
            setting = describe_field(issue.field, self._document.rule)
            item = QTreeWidgetItem(self._issue_list, [setting, text])
            item.setToolTip(1, escape_tooltip(text))
            if index < len(errors):
                item.setIcon(0, get_icon("alert-circle-outline", RED))
            else:
                item.setIcon(0, get_icon("alert-outline", AMBER))
        resize_columns(self._issue_list, max_width=280)
        self._issue_list.setVisible(bool(self._issues))
        self._empty_label.setVisible(not self._issues)
        if first_item := self._issue_list.topLevelItem(0):
            self._issue_list.setCurrentItem(first_item)
        self._show_remedies(first_item)
        self.count_changed.emit(len(errors) + len(warnings))

    def _show_remedies(self, item: QTreeWidgetItem | None) -> None:
        if item is None:
            self._remedy_bar.set_remedies([])
            return
        issue, remedy = self._issues[self._issue_list.indexOfTopLevelItem(item)]
        remedies = [remedy] if remedy else list(reword_message(issue.suggestion).remedies)
        remedies.append(Remedy("Show Setting", RemedyAction.SHOW_SETTING, issue.field))
        self._remedy_bar.set_remedies(remedies)

    def _on_item_activated(self, item: QTreeWidgetItem) -> None:
        issue, _ = self._issues[self._issue_list.indexOfTopLevelItem(item)]
        self.setting_requested.emit(issue.field)
