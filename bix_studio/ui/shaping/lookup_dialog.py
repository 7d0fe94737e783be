"""The dialog that looks a property up in a file or a table."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.model import Lookup
from bix_studio.rules.property_path import PathSegment, PropertyPath, format_path
from bix_studio.rules.shaping_edits import add_lookups
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_vbox,
    set_accessible_name,
    set_label_status,
    wrap_layout,
)
from bix_studio.ui.widgets.file_layout import DECIMAL_SEPARATOR_CHOICES
lazy from bix_studio.engine.design.lookup_pages import list_lookup_columns
lazy from bix_studio.sources.location import to_relative_path

_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx")


class LookupDialog(Dialog):
    """Adds a lookup that joins on the property at `path`. Its columns then appear in the tree."""

    def __init__(self, parent: QWidget, document: RuleDocument, path: PropertyPath) -> None:
        super().__init__(parent, "Look Up", min_width=560)
        self._document = document
        self._path = path
        self._location_edit = QLineEdit(placeholderText="regions.csv, or a table of the source")
        set_accessible_name(self._location_edit, "File or table")
        browse_button = create_button("File…", self._browse_file)
        self._column_combo_box = create_combo_box("")
        self._name_edit = QLineEdit()
        self._separator_combo_box = create_combo_box(
            "", [(None, "As the file's numbers show"), *DECIMAL_SEPARATOR_CHOICES[1:]]
        )
        self._status_label = create_label("", "muted", wrap=True)
        form = create_form(
            ("Look in", wrap_layout(create_hbox((self._location_edit, 1), browse_button))),
            ("Matching column", self._column_combo_box),
            ("Page name", self._name_edit),
            ("Decimal separator", self._separator_combo_box),
        )
        text = f"The row whose column equals {format_path(path)} becomes a page in the tree."
        self._add_button = create_button("Add Lookup", self._add_lookup, tone="primary")
        content = create_vbox(
            create_label(text, "muted", wrap=True), form, self._status_label, None
        )
        self.build_layout(content, self._add_button)
        self._add_button.setEnabled(False)
        self._columns_task = BackgroundTask(self, self._show_columns, self._show_error)
        self.finished.connect(self._columns_task.cancel)
        self._location_edit.textEdited.connect(lambda: self._add_button.setEnabled(False))
        self._location_edit.editingFinished.connect(self._on_location_entered)

    def _build_lookup(self) -> Lookup:
        location = self._location_edit.text().strip()
        name = self._name_edit.text().strip() or self._name_edit.placeholderText()
        lookup = Lookup(
            path=format_path((*self._path[:-1], PathSegment(name))),
            on={self._column_combo_box.currentText(): self._path[-1].name},
        )
        if location.lower().endswith(_FILE_SUFFIXES):
            separator = self._separator_combo_box.currentData()
            return replace(lookup, file=location, decimal_separator=separator)
        return replace(lookup, table=location)

    def _browse_file(self) -> None:
        rule = self._document.rule
        name_filter = f"Tables ({' '.join(f'*{suffix}' for suffix in _FILE_SUFFIXES)})"
        file, _ = QFileDialog.getOpenFileName(
            self, "Select a file", str(rule.file.parent), name_filter
        )
        if file:
            self._location_edit.setText(to_relative_path(Path(file), rule.file))
            self._load_columns()

    def _on_location_entered(self) -> None:
        if self._location_edit.isModified():
            self._location_edit.setModified(False)
            self._load_columns()

    def _load_columns(self) -> None:
        rule = self._document.rule
        lookup = self._build_lookup()
        self._name_edit.setPlaceholderText(
            Path(lookup.file).stem if lookup.file else lookup.table or ""
        )
        self._separator_combo_box.setEnabled(bool(lookup.file))
        set_label_status(self._status_label, "Reading the columns…")
        self._columns_task.start(lambda _handle: list_lookup_columns(rule, lookup))

    def _show_columns(self, names: list[str]) -> None:
        self._column_combo_box.clear()
        self._column_combo_box.addItems(names)
        for index, name in enumerate(names):
            if name.casefold() == self._path[-1].name.casefold():
                self._column_combo_box.setCurrentIndex(index)
        set_label_status(self._status_label, "")
        self._add_button.setEnabled(bool(names))

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")

    def _add_lookup(self) -> None:
        lookup = self._build_lookup()
        used_paths = {
            format_path(path[:depth])
            for path in self._document.get_discovered_leaves()
            for depth in range(1, len(path) + 1)
        }
        if lookup.path in used_paths:
            self._show_error(BixError(f"{lookup.path} already exists.", "Enter another page name."))
            return
        self._document.apply_edit(add_lookups(self._document.rule, [lookup]), "Add lookup")
        self.accept()
