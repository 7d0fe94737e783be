"""The dialog that adds or edits a child table or a lookup of the source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QLineEdit, QWidget

from bix_studio.errors import BixError
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import ChildList, Lookup, Rule
from bix_studio.rules.property_path import LIST, PathSegment, PropertyPath, format_path, starts_with
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.shaping.where_editor import WhereEditor
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_vbox,
    set_choices,
    set_label_status,
    wrap_layout,
)
lazy from bix_studio.engine.design.lookup_pages import list_lookup_columns
lazy from bix_studio.engine.design.rule_generation import infer_source_settings, list_source_tables
lazy from bix_studio.sources.location import to_relative_path

type Join = ChildList | Lookup

_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx")


class _Catalog(NamedTuple):
    table_names: list[str]
    suggestions: Sequence[Join]  # From foreign keys.


def split_names(text: str) -> tuple[str, ...]:
    """Split comma-separated `text`, dropping surrounding whitespace and empty items."""
    return tuple(name.strip() for name in text.split(",") if name.strip())


def suggest_child_lists(rule: Rule) -> tuple[ChildList, ...]:
    """Return the child tables that foreign keys and Declare Index tables imply."""
    rule_without_lists = replace(rule, source=replace(rule.source, lists=()))
    return infer_source_settings(rule_without_lists, key_is_given=True).source.lists


class JoinDialog(Dialog):
    """Selects a table and its join columns from lists. Nothing changes until it is accepted."""

    join_accepted = Signal(object)  # The ChildList or Lookup.

    def __init__(self, parent: QWidget, document: RuleDocument, join: Join) -> None:
        """Edit `join`, which is new if its path is empty."""
        self._is_lookup = isinstance(join, Lookup)
        super().__init__(parent, "Lookup" if self._is_lookup else "Child Table", min_width=540)
        self._document = document
        self._original = join
        self._suggestions: Sequence[Join] = ()
        self._columns: list[str] = []
        self._parent_columns: list[str] = []
        self._join_rows: list[tuple[QComboBox, QComboBox]] = []
        self._parent_paths = self._list_parent_paths()
        self._create_controls()
        self._show_join(join)
        self._loaded_inputs = (self._table_name, self._parent_path)

        self._catalog_task = BackgroundTask(self, self._show_catalog, self._show_error)
        self._columns_task = BackgroundTask(self, self._show_columns, self._show_error)
        rule = document.rule
        lookups = (
            [page.lookup for page in document.lookup_catalog.pages] if self._is_lookup else None
        )
        self._catalog_task.start(lambda _handle: _load_catalog(rule, lookups))
        self._load_columns()
        table_edit = self._table_combo.lineEdit()
        assert table_edit
        table_edit.editingFinished.connect(self._on_table_changed)
        self._table_combo.activated.connect(self._on_table_changed)
        self._parent_combo.activated.connect(self._on_table_changed)
        self._table_combo.setFocus()

    @property
    def _table_name(self) -> str:
        return self._table_combo.currentText().strip()

    @property
    def _parent_path(self) -> PropertyPath:
        return self._parent_paths[self._parent_combo.currentIndex()]

    def _list_parent_paths(self) -> list[PropertyPath]:
        source = self._document.rule.source
        joins: list[Join] = [*source.lists, *(source.lookups if self._is_lookup else ())]
        paths = [try_parse_path(join.path) or () for join in joins if join != self._original]
        if self._is_lookup:
            paths += [path[:-1] for path in self._document.get_discovered_leaves()]
        own_path = try_parse_path(self._original.path) or ()
        paths = [path for path in paths if not (own_path and starts_with(path, own_path))]
        return list(dict.fromkeys([(), own_path[:-1], *paths]))

    def _create_controls(self) -> None:
        self._table_combo = create_combo_box("Table", editable=True)
        file_button = create_button("File…", self._browse_for_file)
        self._parent_combo = create_combo_box(
            "", [(None, format_path(path) if path else "The case") for path in self._parent_paths]
        )
        self._name_edit = QLineEdit()
        self._join_layout = create_vbox(spacing=4)
        add_button = create_button("Add a column", self._add_join_row, tone="link")
        self._order_combo = create_combo_box("", editable=True)
        self._order_combo.setToolTip("Separate several columns with commas.")
        self._where_editor = WhereEditor({}, {})
        form = create_form(
            ("", wrap_layout(create_hbox((self._table_combo, 1), file_button))),
            ("Belongs to", self._parent_combo),
            (
                "Join",
                wrap_layout(
                    create_vbox(self._join_layout, create_hbox(add_button, None), spacing=0)
                ),
            ),
            ("Page name" if self._is_lookup else "List name", self._name_edit),
            ("Order by", self._order_combo),
            ("Only rows where", self._where_editor),
        )
        table_label = create_label("Table or file" if self._is_lookup else "Table")
        form.setWidget(0, form.ItemRole.LabelRole, table_label)
        file_button.setVisible(self._is_lookup)
        for control in (self._order_combo, self._where_editor):
            form.setRowVisible(control, not self._is_lookup)
        self._status_label = create_label("", "muted", wrap=True)
        self.build_layout(
            create_vbox(form, self._status_label, None),
            create_button("OK", self._accept_join, tone="primary"),
        )

    def _show_join(self, join: Join) -> None:
        path = try_parse_path(join.path) or ()
        self._parent_combo.setCurrentIndex(self._parent_paths.index(path[:-1]))
        self._name_edit.setText(path[-1].name if path else "")
        if isinstance(join, ChildList):
            self._table_combo.setEditText(join.table)
            self._order_combo.setEditText(", ".join(join.order_by))
            if join.where:  # A suggestion without tests keeps those that the user has entered.
                self._where_editor.set_where(join.where)
        else:
            self._table_combo.setEditText(join.table or join.file or "")
        pairs = list(join.on.items())
        while len(self._join_rows) < max(len(pairs), 1):
            self._add_join_row()
        for index, combos in enumerate(self._join_rows):
            texts = pairs[index] if index < len(pairs) else ("", "")
            for combo, text in zip(combos, texts, strict=True):
                combo.setEditText(text)

    def _add_join_row(self) -> None:
        column_combo = create_combo_box("Column of the table", editable=True)
        parent_combo = create_combo_box("Column of the parent", editable=True)
        self._join_layout.addLayout(create_hbox(column_combo, create_label("="), parent_combo))
        previous = self._join_rows[-1][1] if self._join_rows else self._parent_combo
        self.setTabOrder(previous, column_combo)
        self.setTabOrder(column_combo, parent_combo)
        self._join_rows.append((column_combo, parent_combo))
        self._update_choices()
        column_combo.setFocus()

    def _update_choices(self) -> None:
        set_choices(self._order_combo, self._columns)
        self._where_editor.add_names(self._columns)
        for column_combo, parent_combo in self._join_rows:
            set_choices(column_combo, self._columns)
            set_choices(parent_combo, self._parent_columns)

    def _show_catalog(self, catalog: _Catalog) -> None:
        self._suggestions = catalog.suggestions
        related_names = [join.table for join in catalog.suggestions if join.table]
        set_choices(self._table_combo, list(dict.fromkeys([*related_names, *catalog.table_names])))

    def _browse_for_file(self) -> None:
        rule_file = self._document.rule.file
        name_filter = f"Tables ({' '.join(f'*{suffix}' for suffix in _FILE_SUFFIXES)})"
        file, _ = QFileDialog.getOpenFileName(
            self, "Select a File", str(rule_file.parent), name_filter
        )
        if file:
            self._table_combo.setEditText(to_relative_path(Path(file), rule_file))
            self._on_table_changed()

    def _on_table_changed(self) -> None:
        """Fill in the join of the selected table's foreign key, if any, and list the columns."""
        previous_name, previous_parent = self._loaded_inputs
        if (self._table_name, self._parent_path) == self._loaded_inputs:
            return
        set_label_status(self._status_label, "")
        is_new_parent = self._parent_path != previous_parent
        candidates = {
            (try_parse_path(join.path) or ())[:-1]: join
            for join in reversed(self._suggestions)
            if join.table == self._table_name
        }
        parent_paths = [self._parent_path, *([] if is_new_parent else self._parent_paths)]
        if suggestion := next(
            (candidates[path] for path in parent_paths if path in candidates), None
        ):
            name = self._name_edit.text()
            self._show_join(suggestion)
            if self._original.path:  # Properties and conditions use its name.
                self._name_edit.setText(name)
            set_label_status(self._status_label, "The join was suggested from a foreign key.")
        elif self._name_edit.text() in ("", Path(previous_name).stem):
            self._name_edit.setText(Path(self._table_name).stem)
        self._loaded_inputs = (self._table_name, self._parent_path)
        self._load_columns()

    def _load_columns(self) -> None:
        rule = self._document.rule
        lookup = self._locate_table(Lookup(path="", on={})) if self._table_name else None
        parent_path = self._parent_path
        tables = {try_parse_path(child.path): child.table for child in rule.source.lists}
        parent_table = tables.get(parent_path) if parent_path else rule.source.table
        leaves = self._document.get_discovered_leaves()
        property_names = [path[-1].name for path in leaves if path[:-1] == parent_path]
        # A lookup joins on any property, and a child table only on a column.
        joins_on_column = not self._is_lookup and parent_table

        def list_columns(_handle: object) -> tuple[list[str], list[str]]:
            columns = list_lookup_columns(rule, lookup) if lookup else []
            if joins_on_column:
                return columns, list_lookup_columns(
                    rule, Lookup(path="", table=parent_table, on={})
                )
            return columns, property_names

        self._columns_task.start(list_columns)

    def _show_columns(self, result: tuple[list[str], list[str]]) -> None:
        self._columns, self._parent_columns = result
        self._update_choices()

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")

    def _locate_table(self, lookup: Lookup) -> Lookup:
        if self._table_name.lower().endswith(_FILE_SUFFIXES):
            return replace(lookup, table=None, file=self._table_name)
        return replace(lookup, table=self._table_name, file=None)

    def _accept_join(self) -> None:
        self._on_table_changed()
        try:
            join = self._build_join()
        except BixError as error:
            self._show_error(error)
        else:
            self.join_accepted.emit(join)
            self.accept()

    def _build_join(self) -> Join:
        name = self._name_edit.text().strip()
        pairs = [
            (column_combo.currentText().strip(), parent_combo.currentText().strip())
            for column_combo, parent_combo in self._join_rows
        ]
        join_columns = dict(filter(any, pairs))
        if not self._table_name:
            raise BixError("Select a table.")
        if not join_columns or not all([*join_columns, *join_columns.values()]):
            raise BixError("Select a column on each side of the join.")
        if not name:
            raise BixError("Enter a name.")
        path = format_path((*self._parent_path, PathSegment(name, "" if self._is_lookup else LIST)))
        source = self._document.rule.source
        others: list[Join] = [*source.lists, *source.lookups]
        if path != self._original.path and any(other.path == path for other in others):
            raise BixError(f"{path} already exists.", "Enter another name.")
        if isinstance(self._original, Lookup):
            return self._locate_table(replace(self._original, path=path, on=join_columns))
        try:
            where = self._where_editor.build_where()
        except ValueError as error:
            raise BixError(str(error)) from None
        return replace(
            self._original,
            path=path,
            table=self._table_name,
            on=join_columns,
            order_by=split_names(self._order_combo.currentText()),
            where=where,
        )


def format_pairs(pairs: Mapping[str, object]) -> str:
    """Format `pairs` as "a = b, c = d"."""
    return ", ".join(f"{name} = {value}" for name, value in pairs.items())


def _load_catalog(rule: Rule, lookups: list[Lookup] | None) -> _Catalog:
    """Return the tables, with `lookups` as suggestions or, if that is None, the child tables."""
    table_names = list_source_tables(rule) or []
    if lookups is not None:
        return _Catalog(table_names, lookups)
    return _Catalog(table_names, suggest_child_lists(rule))
