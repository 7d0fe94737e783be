"""The dialog that turns a property of a list into one column of the enclosing table."""

from dataclasses import replace
from typing import get_args

from PySide6.QtWidgets import QLineEdit, QWidget

from bix_studio.plan.column_renaming import keep_column_names
from bix_studio.plan.selections import get_default_column_name
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.edits import change_property_type, try_parse_path
from bix_studio.rules.model import Aggregate, Property, Rule
from bix_studio.rules.property_path import (
    LIST,
    PropertyPath,
    format_path,
    get_source_path,
    get_table_path,
    parse_path,
)
from bix_studio.rules.shaping_edits import add_list_column, make_picked_path, replace_property
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.shaping.where_editor import WhereEditor
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_label,
    create_vbox,
    set_accessible_name,
    set_label_status,
)

_PICK = "pick"
_METHOD_LABELS = {
    "first": "First row",
    "last": "Last row",
    _PICK: "One row, by position or subscript",
    "join": "All values, joined",
    "count": "Count",
    "sum": "Sum",
    "min": "Minimum",
    "max": "Maximum",
}


class ListColumnDialog(Dialog):
    """Adds a picked row or an aggregate of `selected`; with `is_edit`, replaces `selected`."""

    def __init__(
        self, parent: QWidget, document: RuleDocument, selected: Property, *, is_edit: bool = False
    ) -> None:
        super().__init__(parent, "List into Column", min_width=520)
        self._document = document
        self._selected = selected
        self._is_edit = is_edit
        self._path = parse_path(selected.path)
        self._list_path = get_table_path(self._path)
        self._siblings = {
            _format_member(path[len(self._list_path) :]): leaf
            for path, leaf in document.get_discovered_leaves().items()
            if get_table_path(path) == get_source_path(self._list_path) != path
        }
        self._method_combo_box = create_combo_box("", _METHOD_LABELS.items())
        self._method_combo_box.setCurrentIndex(
            self._method_combo_box.findData(selected.aggregate or "first")
        )
        self._subscript_edit = QLineEdit("1" if self._list_path[-1].mode == LIST else "")
        self._separator_edit = QLineEdit(selected.separator)
        self._where_editor = WhereEditor(
            {name: leaf.examples for name, leaf in self._siblings.items()}, selected.where
        )
        self._name_edit = set_accessible_name(QLineEdit(selected.column or ""), "Column")
        self._form = create_form(
            ("Take", self._method_combo_box),
            ("Position or subscript", self._subscript_edit),
            ("Separator", self._separator_edit),
            ("Where", self._where_editor),
            ("Column", self._name_edit),
        )
        self._error_label = create_label("", "bad", wrap=True)
        self._apply_button = create_button("Apply", self._apply_column, tone="primary")
        content = create_vbox(
            create_label(selected.path, "muted"), self._form, self._error_label, None
        )
        self.build_layout(content, self._apply_button)
        for signal in (
            self._method_combo_box.currentIndexChanged,
            self._where_editor.changed,
            self._subscript_edit.textChanged,
            self._name_edit.textChanged,
        ):
            signal.connect(self._update_controls)
        self._update_controls()

    def _build_column(self) -> Property:
        method = self._method_combo_box.currentData()
        column = replace(self._selected, column=self._name_edit.text().strip() or None)
        if method == _PICK:
            picked_path = make_picked_path(self._list_path, self._subscript_edit.text().strip())
            path = format_path(picked_path + self._path[len(self._list_path) :])
            return replace(column, path=path, aggregate=None, where={})
        if method == "sum" and column.type == "text":
            column = change_property_type(column, "decimal")
        if method in ("join", "sum") and method != self._selected.aggregate:
            column = replace(column, length=None, precision=None)  # These limit one value.
        aggregate: Aggregate = next(name for name in get_args(Aggregate) if name == method)
        separator = self._separator_edit.text() if method == "join" else Property.separator
        return replace(
            column, aggregate=aggregate, separator=separator, where=self._where_editor.build_where()
        )

    def _build_rule(self) -> Rule:
        if self._is_edit:
            return replace_property(self._document.rule, self._selected, self._build_column())
        return add_list_column(self._document.rule, self._build_column())

    def _update_controls(self) -> None:
        method = self._method_combo_box.currentData()
        self._form.setRowVisible(self._subscript_edit, method == _PICK)
        self._form.setRowVisible(self._separator_edit, method == "join")
        self._form.setRowVisible(
            self._where_editor, method != _PICK and bool(self._siblings or self._selected.where)
        )
        try:
            error = self._find_error()
        except ValueError as where_error:
            error = str(where_error)
        set_label_status(self._error_label, error, "bad")
        self._apply_button.setEnabled(not error)

    def _find_error(self) -> str:
        column = self._build_column()
        path = try_parse_path(column.path)
        if not path or (self._method_combo_box.currentData() == _PICK and path == self._path):
            return "Enter a position from 1, or the subscript of a group's row."
        self._name_edit.setPlaceholderText(get_default_column_name(path, column.aggregate))
        known_messages = {issue.message for issue in self._document.issues}
        errors = (
            issue.description
            for issue in validate_rule(self._build_rule_keeping_names())
            if issue.message not in known_messages and issue.field != "definition.flat_table"
        )
        return next(errors, "")

    def _build_rule_keeping_names(self) -> Rule:
        rule = self._build_rule()
        return keep_column_names(self._document.rule, rule) if self._document.plan else rule

    def _apply_column(self) -> None:
        self._document.apply_edit(self._build_rule_keeping_names(), "Turn list into column")
        self.accept()


def _format_member(path: PropertyPath) -> str:
    """Return a key of `where`: a plain name, or a path that starts with a dot."""
    is_plain_name = len(path) == 1 and not path[0].name.startswith(".")
    return path[0].name if is_plain_name else format_path(path)
