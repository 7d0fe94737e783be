"""The list of a source's child tables and lookups."""

from functools import partial

from PySide6.QtWidgets import QTreeWidgetItem, QWidget

from bix_studio.errors import BixError
from bix_studio.plan.column_renaming import update_formula_inputs
from bix_studio.rules.join_edits import remove_join, replace_join
from bix_studio.rules.model import ChildList, Lookup
from bix_studio.ui.dialogs.base import show_error
from bix_studio.ui.dialogs.join import Join, JoinDialog, format_pairs, suggest_child_lists
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.theme import BLUE, get_icon
from bix_studio.ui.widgets.builders import (
    add_widget_shortcut,
    create_button,
    create_hbox,
    create_label,
    create_list_view,
    create_vbox,
    resize_columns,
)


class JoinsEditor(QWidget):
    """Lists `source.lists` and `source.lookups`, and edits each in a `JoinDialog`."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._view = create_list_view("Child tables and lookups", ["Name", "Table", "Join"])
        self._view.setObjectName("source.lists")
        self._view.setMinimumHeight(80)
        self._suggestion_task = BackgroundTask(
            self, self._add_suggested_lists, partial(show_error, self)
        )
        new_child_list = ChildList(path="", table="", on={})
        self._child_table_buttons = (
            create_button(
                "Add Child Table…", partial(self._edit_join, new_child_list), tone="link"
            ),
            create_button("Add All Related", self._start_suggestion, tone="link"),
        )
        add_lookup = partial(self._edit_join, Lookup(path="", on={}))
        self._row_buttons = (
            create_button("Edit…", self._edit_current_join, tone="link"),
            create_button("Remove", self._remove_current_join, tone="link"),
        )
        buttons = create_hbox(
            *self._child_table_buttons,
            create_button("Add Lookup…", add_lookup, tone="link"),
            None,
            *self._row_buttons,
            spacing=2,
        )
        heading = create_label("CHILD TABLES AND LOOKUPS", "heading")
        self.setLayout(create_vbox(heading, (self._view, 1), buttons, spacing=4))

        add_widget_shortcut(self._view, "Del", self._remove_current_join)
        self._view.itemActivated.connect(self._edit_current_join)
        self._view.currentItemChanged.connect(self._update_buttons)
        document.changed.connect(self._update_rows)
        self._update_rows()

    def set_child_tables_supported(self, is_supported: bool) -> None:
        """Show or hide the buttons that add child tables, which only a database has."""
        for button in self._child_table_buttons:
            button.setVisible(is_supported)

    def _list_joins(self) -> list[Join]:
        source = self._document.rule.source
        return [*source.lists, *source.lookups]

    def _get_current_join(self) -> Join | None:
        row = self._view.currentIndex().row()
        return self._list_joins()[row] if row >= 0 else None

    def _update_rows(self) -> None:
        self._view.clear()
        for join in self._list_joins():
            is_lookup = isinstance(join, Lookup)
            location = join.file if isinstance(join, Lookup) and join.file else join.table
            item = QTreeWidgetItem(self._view, [join.path, location or "", format_pairs(join.on)])
            item.setIcon(0, get_icon("table-search" if is_lookup else "format-list-numbered", BLUE))
        resize_columns(self._view, max_width=220)
        self._update_buttons()

    def _update_buttons(self) -> None:
        for button in self._row_buttons:
            button.setEnabled(self._view.currentIndex().isValid())

    def _edit_current_join(self) -> None:
        if join := self._get_current_join():
            self._edit_join(join)

    def _edit_join(self, join: Join) -> None:
        dialog = JoinDialog(self, self._document, join)
        dialog.join_accepted.connect(partial(self._replace_join, join))
        dialog.open()

    def _replace_join(self, old: Join, new: Join) -> None:
        rule = replace_join(self._document.rule, old, new)
        if self._document.plan:  # The default names of its columns contain the join's name.
            rule = update_formula_inputs(self._document.rule, rule)
        self._document.apply_edit(rule, "Change join")
        if item := self._view.topLevelItem(self._list_joins().index(new)):
            self._view.setCurrentItem(item)

    def _remove_current_join(self) -> None:
        if join := self._get_current_join():
            self._document.apply_edit(remove_join(self._document.rule, join), "Remove join")

    def _start_suggestion(self) -> None:
        rule = self._document.rule
        self._suggestion_task.start(lambda handle: suggest_child_lists(rule))

    def _add_suggested_lists(self, suggestions: tuple[ChildList, ...]) -> None:
        source = self._document.rule.source
        listed_tables = {child.table for child in source.lists}
        if new_lists := [child for child in suggestions if child.table not in listed_tables]:
            self._document.set_field("source.lists", (*source.lists, *new_lists))
        else:
            message = (
                f"No other table references {source.table or 'the query'}"
                " by a foreign key or as a Declare Index."
            )
            show_error(self, BixError(message, "Use Add Child Table to select the join columns."))
