"""The pane beside the preview's rows: a case's child rows or tree, or a column's profile."""

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.panels.preview.case_tree import CaseTree
from bix_studio.ui.panels.preview.profile_pane import ProfilePane
from bix_studio.ui.panels.preview.rows_view import PreviewTableView
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_combo_box,
    create_hbox,
    create_icon_button,
    create_vbox,
)
lazy from bix_studio.engine.design.preview import Preview


class DetailPane(QWidget):
    """Shows the details of what is selected in the preview. Initially hidden."""

    close_requested = Signal()

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._preview: Preview | None = None
        self._case_index = 0
        self._title_label = ElidedLabel(tone="strong")
        # The first item is the tree; each other has the index of its table in the preview.
        self._view_combo = create_combo_box("Case view")
        self.case_tree = CaseTree()
        self.child_rows_view = PreviewTableView("Child rows")
        self.profile_pane = ProfilePane(document)
        self._pages = QStackedWidget()
        for page in (self.case_tree, self.child_rows_view, self.profile_pane):
            self._pages.addWidget(page)
        close_button = create_icon_button("Hide details", self.close_requested.emit, "close")
        header = create_hbox((self._title_label, 1), (self._view_combo, 1), close_button, spacing=2)
        layout = create_vbox(header, (self._pages, 1), spacing=0)
        layout.setContentsMargins(8, 0, 0, 0)
        self.setLayout(layout)
        self._view_combo.currentIndexChanged.connect(self._show_case_view)
        self.hide()

    def show_case(self, preview: Preview, case_index: int) -> None:
        """Show the case at `case_index` as a tree or, if one was selected, as a child table."""
        self.profile_pane.cancel_scan()
        self._preview = preview
        self._case_index = case_index
        combo = self._view_combo
        previous_index = max(combo.currentIndex(), 0)
        with QSignalBlocker(combo):
            combo.clear()
            combo.addItem("Case as a tree")
            for child in preview.tables[1:]:
                combo.addItem(f"{child.table.name} ({child.case_indexes.count(case_index):,})")
            combo.setCurrentIndex(min(previous_index, combo.count() - 1))
        self._title_label.hide()
        combo.show()
        self._show_case_view()
        self.show()

    def show_profile(self, preview: Preview, table_name: str, column_name: str) -> None:
        """Show the profile of a column of `preview`."""
        self._title_label.set_status(column_name)
        self._title_label.show()
        self._view_combo.hide()
        self.profile_pane.set_column(preview, table_name, column_name)
        self._pages.setCurrentWidget(self.profile_pane)
        self.show()

    def hideEvent(self, event: QHideEvent) -> None:
        if self.isHidden():  # Not merely behind another tab.
            self.profile_pane.cancel_scan()

    def _show_case_view(self) -> None:
        assert self._preview
        if table_index := self._view_combo.currentIndex():
            child = self._preview.tables[table_index]
            rows = child.get_case_rows(self._case_index)
            self.child_rows_view.set_rows(child, rows, ("subscript", "value"))
            self._pages.setCurrentWidget(self.child_rows_view)
        else:
            self.case_tree.set_case(self._preview, self._case_index)
            self._pages.setCurrentWidget(self.case_tree)
