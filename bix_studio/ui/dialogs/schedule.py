"""The Schedule dialog."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

from PySide6.QtCore import QTimeZone, Signal
from PySide6.QtWidgets import QLineEdit, QTabWidget, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.schedule import (
    RECURRENCE_PRESETS,
    Schedule,
    build_cron_expression,
    match_recurrence_preset,
    preset_uses_time,
)
from bix_studio.state.schedules import remove_schedule
from bix_studio.ui.dialogs.base import Dialog, show_question
from bix_studio.ui.operations.system_task_dialog import SystemTaskDialog
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_button,
    create_checkbox,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_vbox,
    set_label_status,
    wrap_layout,
)
from bix_studio.ui.widgets.choices import list_time_zones
from bix_studio.ui.widgets.run_options_form import RunOptionsForm
lazy from bix_studio.engine.scheduler import save_schedule

NEXT_RUN_COUNT = 5


def create_default_schedule(rule: Rule, profile_name: str | None) -> Schedule:
    """Return a schedule that runs `rule` daily at 02:00 in the system time zone."""
    system_zone = bytes(QTimeZone.systemTimeZoneId().data()).decode()
    return Schedule(
        name=f"{rule.name} {profile_name}" if profile_name else rule.name,
        flags=RunOptions(profile=profile_name),
        rule_file=str(rule.file),
        cron="0 2 * * *",
        time_zone=system_zone if system_zone in list_time_zones() else "UTC",
    )


class ScheduleDialog(Dialog):
    """Adds, edits or removes a schedule, and shows its next run times."""

    saved = Signal()  # Also emitted after removal.

    def __init__(
        self,
        parent: QWidget,
        schedule: Schedule,
        *,
        is_new: bool,
        existing_names: Iterable[str] = (),
        last_message: str | None = None,
    ) -> None:
        """Edit `schedule`, which may not be saved under one of `existing_names`."""
        super().__init__(parent, "Schedule", min_width=760)
        self._rule_file = schedule.rule_file
        self._profile_name = schedule.flags.profile
        self._existing_names = {name.casefold() for name in existing_names}
        preset, time_of_day = match_recurrence_preset(schedule.cron)
        self._name_edit = QLineEdit(schedule.name)
        self._name_edit.setEnabled(is_new)
        preset_choices = [(name, name.capitalize()) for name in RECURRENCE_PRESETS]
        self._preset_combo = create_combo_box("", [*preset_choices, ("", "Cron expression")])
        self._preset_combo.setCurrentIndex(self._preset_combo.findData(preset or ""))
        self._time_edit = QLineEdit(time_of_day, placeholderText="14:30")
        self._cron_edit = QLineEdit(schedule.cron, placeholderText="minute hour day month weekday")
        self._time_zone_combo = create_combo_box(
            "", [(None, name) for name in list_time_zones()], editable=True
        )
        self._time_zone_combo.setEditText(schedule.time_zone)
        self._paused_checkbox = create_checkbox("Paused", schedule.paused)
        self._next_runs_label = create_label(wrap=True)
        self._options_form = RunOptionsForm(
            schedule.flags, is_delta=True, excluded_options=("run_id", "skip_existing")
        )
        status = f"Last run: {last_message}" if last_message else ""
        self._status_label = create_label(status, "muted", wrap=True)
        self._save_task = BackgroundTask(self, self._on_saved, self._show_error)

        tabs = QTabWidget()
        tabs.addTab(self._create_recurrence_page(), "Recurrence")
        tabs.addTab(wrap_layout(create_vbox(self._options_form, margin=8)), "Options")
        extra_buttons = [] if is_new else [create_button("Remove…", self._confirm_removal)]
        self.build_layout(
            create_vbox(tabs, self._status_label),
            create_button("Save", self._save_schedule, tone="primary"),
            *extra_buttons,
        )
        self._preset_combo.currentIndexChanged.connect(self._on_recurrence_changed)
        self._time_edit.textEdited.connect(self._on_recurrence_changed)
        self._cron_edit.textEdited.connect(self._on_recurrence_changed)
        self._time_zone_combo.editTextChanged.connect(self._on_recurrence_changed)
        self._on_recurrence_changed()

    @property
    def _preset_uses_time(self) -> bool:
        return preset_uses_time(self._preset_combo.currentData())

    def _create_recurrence_page(self) -> QWidget:
        rule_label = ElidedLabel()
        rule_label.set_status(self._rule_file)
        self._form = create_form(
            ("Name", self._name_edit),
            ("Rule", rule_label),
            *([("Profile", create_label(self._profile_name))] if self._profile_name else []),
            ("Repeat", self._preset_combo),
            ("At", self._time_edit),
            ("Cron", self._cron_edit),
            ("Time zone", self._time_zone_combo),
            ("", self._paused_checkbox),
        )
        help_label = create_label(
            "The saved rule runs while this window is open or the scheduler service is running."
            " A missed run is caught up once.",
            "muted",
            wrap=True,
        )
        task_button = create_button(
            "Run When Closed…", lambda: SystemTaskDialog(self).open(), tone="link"
        )
        next_runs = create_vbox(
            create_label("NEXT RUNS", "heading"),
            self._next_runs_label,
            help_label,
            create_hbox(task_button, None),
            None,
        )
        return wrap_layout(
            create_hbox((create_vbox(self._form, None), 3), (next_runs, 2), margin=8, spacing=24)
        )

    def _build_schedule(self) -> Schedule:
        """Return the schedule in the form. Raises UsageError for an invalid time of day."""
        if preset := self._preset_combo.currentData():
            time_of_day = self._time_edit.text().strip() if self._preset_uses_time else "00:00"
            cron = build_cron_expression(preset, time_of_day)
        else:
            cron = self._cron_edit.text().strip()
        return Schedule(
            name=self._name_edit.text().strip(),
            rule_file=self._rule_file,
            cron=cron,
            time_zone=self._time_zone_combo.currentText().strip(),
            flags=self._options_form.options,
            paused=self._paused_checkbox.isChecked(),
        )

    def _on_recurrence_changed(self) -> None:
        preset = self._preset_combo.currentData()
        self._form.setRowVisible(self._time_edit, self._preset_uses_time)
        self._form.setRowVisible(self._cron_edit, not preset)
        try:
            schedule = self._build_schedule()
            if preset:
                self._cron_edit.setText(schedule.cron)
            next_times = schedule.get_next_times(datetime.now(UTC), NEXT_RUN_COUNT)
        except BixError as error:
            set_label_status(self._next_runs_label, str(error), "bad")
        else:
            text = "\n".join(f"{time:%a %Y-%m-%d %H:%M}" for time in next_times)
            set_label_status(self._next_runs_label, text, tone="")

    def _save_schedule(self) -> None:
        try:
            schedule = self._build_schedule()
            if schedule.name.casefold() in self._existing_names:
                raise BixError(
                    f"A schedule named {schedule.name} already exists.", "Choose another name."
                )
        except BixError as error:
            self._show_error(error)
        else:
            self._save_task.start(lambda handle: save_schedule(schedule))

    def _confirm_removal(self) -> None:
        name = self._name_edit.text()
        show_question(
            self,
            f"Remove the schedule {name}? Its runs stay in the history.",
            {"Remove": partial(self._save_task.start, lambda handle: remove_schedule(name))},
        )

    def _on_saved(self, result: object) -> None:
        self.saved.emit()
        self.accept()

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")
