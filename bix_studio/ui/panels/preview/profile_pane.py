"""The profile of the preview's selected column."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidgetItem, QWidget

from bix_studio.errors import BixError
from bix_studio.formatting import truncate_text
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask, TaskHandle
from bix_studio.ui.theme import BLUE
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_button,
    create_hbox,
    create_list_view,
    create_vbox,
    escape_tooltip,
)
from bix_studio.ui.widgets.chart import Chart
lazy from bix_studio.engine.design.column_profile import (
    ColumnProfile,
    profile_preview_column,
    profile_source_column,
)
lazy from bix_studio.engine.design.preview import Preview

_SCAN_TEXT = "Scan whole source"


class ProfilePane(QWidget):
    """Shows a column's counts, range, histogram and most frequent values."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._table_name = ""
        self._column_name = ""
        self._profile: ColumnProfile | None = None
        self._coverage_label = ElidedLabel()
        self._scan_button = create_button(_SCAN_TEXT, self._toggle_source_scan, tone="link")
        self._counts_label = ElidedLabel(tone="")
        self._range_label = ElidedLabel(tone="")
        self.histogram = Chart("Distribution", BLUE, bars=True, min_bar_slots=1)
        self._value_list = create_list_view("Most frequent values", ["Most frequent", "Count"])
        self._value_list.setMinimumSize(100, 20)
        header = self._value_list.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.histogram.setMaximumHeight(180)
        self.setLayout(
            create_vbox(
                create_hbox((self._coverage_label, 1), self._scan_button),
                self._counts_label,
                self._range_label,
                (
                    create_hbox((self._value_list, 1), (create_vbox((self.histogram, 9), None), 1)),
                    1,
                ),
                spacing=2,
            )
        )
        self._task = BackgroundTask(self, self._show_profile, self._show_error)
        self._task.status_changed.connect(self._coverage_label.set_status)

    def set_column(self, preview: Preview, table_name: str, column_name: str) -> None:
        """Profile a column in the rows of `preview`."""
        self._table_name = table_name
        self._column_name = column_name
        self._scan_button.hide()
        self._task.start(lambda handle: profile_preview_column(preview, table_name, column_name))

    def cancel_scan(self) -> None:
        """Stop profiling, and show the last complete profile."""
        self._task.cancel()
        if self._profile:
            self._show_profile(self._profile)

    def _toggle_source_scan(self) -> None:
        if self._task.is_running:
            self.cancel_scan()
            return
        rule = self._document.effective_rule
        table_name = self._table_name
        column_name = self._column_name

        def scan_source(handle: TaskHandle) -> ColumnProfile:
            return profile_source_column(
                rule,
                table_name,
                column_name,
                lambda case_count: handle.check_cancelled(f"Scanning: {case_count:,} cases…"),
            )

        self._scan_button.setText("Stop")
        self._coverage_label.set_status("Scanning…", "muted")
        self._task.start(scan_source)

    def _show_profile(self, profile: ColumnProfile) -> None:
        self._profile = profile
        self._coverage_label.set_status(profile.coverage, "muted")
        self._scan_button.setText(_SCAN_TEXT)
        self._scan_button.setVisible(not profile.is_complete)
        self._counts_label.set_status(f"{profile.distinct_count:,} distinct · {profile.quality}")
        bounds = [truncate_text(value, 40) for value in profile.value_range or ()]
        self._range_label.set_status(f"From {' to '.join(bounds)}" if bounds else "No values")
        self.histogram.x_labels = profile.histogram_range
        self.histogram.set_points(list(enumerate(profile.histogram)))
        self._value_list.clear()
        for value, count in profile.frequent_values:
            text = " ".join(truncate_text(value).split())
            item = QTreeWidgetItem(self._value_list, [text, f"{count:,}"])
            item.setToolTip(0, escape_tooltip(text))
            item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)

    def _show_error(self, error: BixError) -> None:
        self._scan_button.setText(_SCAN_TEXT)
        self._coverage_label.set_status(str(error), "bad")
