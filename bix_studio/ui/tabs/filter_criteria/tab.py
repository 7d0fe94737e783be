"""The Filter Criteria tab: conditions, logic, match count and delta settings."""

from functools import partial

from PySide6.QtCore import QStringListModel, Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from bix_studio.messages import join_messages
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.rules.property_path import PropertyPath, format_path, get_table_path
from bix_studio.rules.run_options import RunOptions
from bix_studio.ui.dialogs.rewind import RewindDialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.model.field_binder import FieldBinder, parse_field_index
from bix_studio.ui.tabs.filter_criteria.condition_list import ConditionList, RowFilterSection
from bix_studio.ui.tabs.filter_criteria.condition_row import ConditionRow
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_button,
    create_form,
    create_hbox,
    create_label,
    create_scroll_area,
    create_vbox,
    set_choices,
    set_label_status,
    wrap_layout,
)
from bix_studio.ui.widgets.choices import list_time_zones
lazy from bix_studio.engine.design.match_count import MatchCount, count_matching_cases
lazy from bix_studio.engine.history.watermarks import DeltaStatus, get_delta_status
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty

REFRESH_DELAY_MS = 100
MAX_OVERLAP_MINUTES = 10 * 365 * 24 * 60


class FilterCriteriaTab(QWidget):
    """Edits the rule's `filter_criteria` section."""

    run_requested = Signal(object)  # RunOptions

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._row_filter_sections: list[RowFilterSection] = []
        self._discovered: dict[PropertyPath, DiscoveredProperty] = {}
        self._last_extraction_time: str | None = None
        self._path_completions = QStringListModel(self)
        binder = FieldBinder(self, document)

        self._case_conditions = ConditionList(document, None, self._path_completions)
        self._case_conditions.moved_to_rows.connect(self._focus_last_row_condition)
        self._sections_layout = create_vbox(spacing=6)
        self._empty_label = create_label(
            "There are no conditions, so every case of the class is extracted.", "muted"
        )
        self._logic_issue_label = ElidedLabel(tone="bad")
        self._count_label = ElidedLabel()
        self._exact_count_button = create_button(
            "Count exactly", partial(self._start_count, exact=True), tone="link"
        )
        self._watermark_combo_box = binder.create_editable_combo_box(
            "filter_criteria.watermark",
            parse=str.strip,
            tooltip="pxCommitDateTime changes on every write;"
            " pxUpdateDateTime does not change on background saves.",
        )
        self._delta_status_label = create_label("", "muted", wrap=True)
        self._has_delta_run = False
        self._rewind_button = create_button("Rewind…", self.open_rewind_dialog)
        self._backfill_button = create_button(
            "Back-fill", lambda: self.run_requested.emit(RunOptions(reconcile=True))
        )
        self._delta_settings = self._create_delta_settings(binder)
        self.setLayout(
            create_hbox(
                (self._create_conditions_layout(binder), 1),
                self._create_side_panel(binder),
                spacing=16,
            )
        )

        self._count_task = BackgroundTask(
            self, self._show_count, lambda error: self._count_label.set_status(str(error), "bad")
        )
        self._delta_status_task = BackgroundTask(
            self,
            self._show_delta_status,
            lambda error: set_label_status(self._delta_status_label, str(error)),
        )
        self.debounced_refresh = DebouncedRefresh(self, self._refresh, REFRESH_DELAY_MS)
        document.changed.connect(self._count_task.cancel)
        document.validated.connect(self.debounced_refresh.request_refresh)
        document.changed.connect(self._update_rows)
        document.validated.connect(self._update_logic_issues)
        discovery_refresh = DebouncedRefresh(self, self._update_discovered_properties, delay_ms=0)
        document.discovery_changed.connect(discovery_refresh.request_refresh)
        document.lookup_catalog.changed.connect(discovery_refresh.request_refresh)
        self._update_rows(origin=None)
        self._update_logic_issues()
        binder.update_issues()

    @property
    def condition_rows(self) -> list[ConditionRow]:
        """The editors of the conditions on cases."""
        return self._case_conditions.rows

    def focus_field(self, field: str) -> None:
        """Focus the condition that `field` refers to."""
        rows = self.condition_rows
        prefix, _, suffix = field.partition(".conditions")
        if (filter_index := parse_field_index(prefix)) is not None:
            rows = self._row_filter_sections[filter_index].conditions.rows
        if rows:
            rows[parse_field_index(suffix) or 0].path_edit.setFocus()

    def open_rewind_dialog(self) -> None:
        """Ask for a time to rewind the watermark to."""
        dialog = RewindDialog(self, self._document.effective_rule, has_run=self._has_delta_run)
        dialog.rewound.connect(self.debounced_refresh.request_refresh)
        dialog.open()

    def _create_conditions_layout(self, binder: FieldBinder) -> QVBoxLayout:
        logic_edit = binder.create_line_edit(
            "filter_criteria.logic", "All conditions. Or an expression: A AND (B OR NOT C)", str
        )
        logic_edit.setAccessibleName("Logic")
        add_button = create_button("Add Condition", self._case_conditions.add_condition, "plus")
        scroll_area = create_scroll_area(
            create_vbox(
                self._empty_label,
                self._case_conditions,
                create_hbox(add_button, None),
                self._sections_layout,
                None,
            )
        )
        scroll_area.setObjectName("filter_criteria.conditions")
        return create_vbox(
            create_hbox(create_label("Conditions to apply", "muted"), (logic_edit, 1)),
            self._logic_issue_label,
            (scroll_area, 1),
            create_hbox(self._count_label, self._exact_count_button, None, spacing=4),
            spacing=6,
        )

    def _create_delta_settings(self, binder: FieldBinder) -> QWidget:
        overlap_spin_box = binder.create_spin_box(
            "filter_criteria.overlap_minutes",
            MAX_OVERLAP_MINUTES,
            " min",
            tooltip="This period is read again to include late commits. No case is written twice.",
        )
        form = create_form(("Watermark", self._watermark_combo_box), ("Overlap", overlap_spin_box))
        buttons = create_hbox(self._rewind_button, self._backfill_button, None)
        return wrap_layout(create_vbox(form, self._delta_status_label, buttons, spacing=6))

    def _create_side_panel(self, binder: FieldBinder) -> QWidget:
        time_zone_combo_box = binder.create_editable_combo_box(
            "filter_criteria.time_zone",
            "Source time zone",
            choices=list_time_zones(),
            tooltip="Applies to relative dates such as Today, and to dates without an offset.",
        )
        skip_checkbox = binder.create_checkbox(
            "filter_criteria.skip_standard_filters",
            "Skip standard filters",
            "Do not filter by class.",
        )
        delta_checkbox = binder.create_checkbox(
            "filter_criteria.use_last_updated_time_as_start",
            "Use last updated time as start",
            "Each run writes only new and changed cases.",
        )
        form = create_form(("Time zone", time_zone_combo_box))
        panel = create_scroll_area(
            create_vbox(form, skip_checkbox, delta_checkbox, self._delta_settings, None)
        )
        panel.setFixedWidth(262)
        return panel

    def _update_rows(self, origin: object) -> None:
        rule = self._document.rule
        criteria = rule.filter_criteria
        self._set_section_count(len(criteria.row_filters))
        column_types = {
            path[0].name.casefold(): discovered.type
            for path, discovered in self._discovered.items()
            if discovered.from_column and len(path) == 1
        }
        context = FilterContext(
            last_extraction=self._last_extraction_time, column_types=column_types
        )
        self._case_conditions.update_rows(self._discovered, context, origin)
        for section in self._row_filter_sections:
            section.update_settings()
            section.conditions.update_rows(self._discovered, context, origin)
        self._empty_label.setVisible(not criteria.conditions and not criteria.row_filters)
        self._delta_settings.setVisible(rule.filter_criteria.use_last_updated_time_as_start)

    def _set_section_count(self, section_count: int) -> None:
        while len(self._row_filter_sections) > section_count:
            section = self._row_filter_sections.pop()
            for row in section.conditions.rows:
                row.blockSignals(True)  # Hiding a row finishes the editing of its path.
            section.hide()
            section.deleteLater()
        for index in range(len(self._row_filter_sections), section_count):
            section = RowFilterSection(self._document, index, self._path_completions)
            self._sections_layout.addWidget(section)
            self._row_filter_sections.append(section)

    def _focus_last_row_condition(self, index: int) -> None:
        section = self._row_filter_sections[index]
        section.show()  # A new widget is otherwise shown only by the event loop.
        section.conditions.rows[-1].focus_operator()

    def _update_logic_issues(self) -> None:
        messages = [
            issue.description
            for issue in self._document.issues
            if issue.field.endswith((".logic", ".label"))
        ]
        self._logic_issue_label.set_status(join_messages(messages))
        self._logic_issue_label.setVisible(bool(messages))

    def _update_discovered_properties(self) -> None:
        document = self._document
        if not document.discovery or document.discovery_task.is_running:
            return
        self._discovered = document.get_discovered_leaves()
        self._path_completions.setStringList([format_path(path) for path in self._discovered])
        watermark_paths = [
            format_path(path)
            for path, leaf in self._discovered.items()
            if leaf.type == "datetime" and not get_table_path(path) and leaf.fill_rate
        ]
        set_choices(self._watermark_combo_box, watermark_paths)
        self._update_rows(origin=None)

    def _refresh(self) -> None:
        if not self._document.is_validated:  # `validated` will request another refresh.
            return
        rule = self._document.effective_rule
        self._delta_status_task.start(lambda _handle: get_delta_status(rule, RunOptions()))
        self._start_count(exact=False)

    def _start_count(self, *, exact: bool) -> None:
        self._exact_count_button.hide()
        if self._document.issues:
            self._count_task.cancel()
            self._count_label.set_status(
                "Fix the rule's problems to count matching cases.", "muted"
            )
            return
        rule = self._document.effective_rule
        self._count_label.set_status("Counting…", "muted")
        self._count_task.start(
            lambda handle: count_matching_cases(
                rule, exact=exact, check_cancelled=handle.check_cancelled
            )
        )

    def _show_count(self, count: MatchCount) -> None:
        self._count_label.set_status(str(count), "muted")
        self._exact_count_button.setVisible(not count.is_exact)

    def _show_delta_status(self, status: DeltaStatus) -> None:
        text = str(status)
        if status.backfill_reason:
            text += f" {status.backfill_reason}: a back-fill writes the unchanged cases."
        self._delta_status_label.setText(text)
        self._has_delta_run = status.last_extraction_time is not None and status.has_run
        self._rewind_button.setText("Rewind…" if self._has_delta_run else "Start From…")
        self._backfill_button.setVisible(bool(status.backfill_reason))
        if status.last_extraction_time != self._last_extraction_time:
            self._last_extraction_time = status.last_extraction_time
            self._update_rows(origin=None)
