"""One case of the preview as a tree."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QTreeWidget, QTreeWidgetItem

from bix_studio.formatting import format_count
from bix_studio.plan.columns import Column
from bix_studio.rules.property_path import PropertyPath, get_table_path
from bix_studio.ui.panels.preview.rows_view import PreviewRow, format_cell
from bix_studio.ui.widgets.builders import resize_columns
lazy from bix_studio.engine.design.preview import Preview, PreviewTable

MAX_EXPANDED_VALUES = 400  # The values of the remaining rows are added when a row is expanded.
MAX_VALUES_PER_ITEM = 500  # The remaining values of a row are added below an item of their own.

type _PageItems = dict[PropertyPath, QTreeWidgetItem]  # By path below a row, whose own is ().


class CaseTree(QTreeWidget):
    """Shows the selected values of one case, nested in its pages and lists."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Case")
        self.setHeaderLabels(["Property", "Value"])
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self._child_factories: dict[QTreeWidgetItem, Callable[[], None]] = {}
        self._child_rows: dict[
            PropertyPath | None, list[tuple[PreviewTable, list[PreviewRow]]]
        ] = {}
        self._value_count = 0
        self.itemExpanded.connect(self._create_children)

    def set_case(self, preview: Preview, case_index: int) -> None:
        """Show the case at `case_index` of `preview`."""
        self._child_factories = {}
        self._child_rows = {}
        self._value_count = 0
        self.clear()
        for table in preview.tables[1:]:
            siblings = self._child_rows.setdefault(table.table.parent_path, [])
            siblings.append((table, table.get_case_rows(case_index)))
        main_table = preview.tables[0]
        rows = main_table.get_case_rows(case_index)
        if len(rows) == 1:
            self._add_row(self.invisibleRootItem(), main_table, rows[0])
        else:  # A flat table.
            self._add_rows(self.invisibleRootItem(), main_table, rows)
        resize_columns(self, max_width=220)

    def _add_rows(
        self, parent: QTreeWidgetItem, table: PreviewTable, rows: list[PreviewRow]
    ) -> None:
        for row in rows:
            item = QTreeWidgetItem(parent, [" / ".join(_get_subscripts(table, row)[-1:])])
            self._defer_children(item, partial(self._add_row, item, table, row))
            if self._value_count < MAX_EXPANDED_VALUES:
                self._create_children(item)
                item.setExpanded(True)

    def _defer_children(self, item: QTreeWidgetItem, create_children: Callable[[], None]) -> None:
        item.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
        self._child_factories[item] = create_children

    def _create_children(self, item: QTreeWidgetItem) -> None:
        if create_children := self._child_factories.pop(item, None):
            create_children()

    def _add_row(self, parent: QTreeWidgetItem, table: PreviewTable, row: PreviewRow) -> None:
        values = [
            (column, value)
            for column, value in zip(table.table.columns, row, strict=True)
            if column.role == "value" or (column.role == "key" and not table.table.path)
        ]
        page_items: _PageItems = {(): parent}
        self._add_values(page_items, values[:MAX_VALUES_PER_ITEM])
        for start in range(MAX_VALUES_PER_ITEM, len(values), MAX_VALUES_PER_ITEM):
            group = values[start : start + MAX_VALUES_PER_ITEM]
            texts = [
                f"{group[0][0].name} to {group[-1][0].name}",
                format_count(len(group), "value"),
            ]
            item = QTreeWidgetItem(parent, texts)
            self._defer_children(item, partial(self._add_values, {(): item}, group))
        subscripts = _get_subscripts(table, row)
        for child, case_rows in self._child_rows.get(table.table.path, ()):
            rows = [row for row in case_rows if _get_subscripts(child, row)[:-1] == subscripts]
            path = child.table.path[len(table.table.path) :]
            texts = [path[-1].label, format_count(len(rows), "row")]
            list_item = QTreeWidgetItem(_get_page_item(page_items, path[:-1]), texts)
            self._add_rows(list_item, child, rows)
            list_item.setExpanded(True)

    def _add_values(self, page_items: _PageItems, values: list[tuple[Column, str | None]]) -> None:
        for column, value in values:
            path = column.path[len(get_table_path(column.path)) :]
            name = path[-1].label if path else column.name
            QTreeWidgetItem(_get_page_item(page_items, path[:-1]), [name, format_cell(value)])
        self._value_count += len(values)


def _get_page_item(page_items: _PageItems, path: PropertyPath) -> QTreeWidgetItem:
    """Return the item of the page at `path`, adding it and its ancestors if they are missing."""
    if path not in page_items:
        page_items[path] = QTreeWidgetItem(_get_page_item(page_items, path[:-1]), [path[-1].label])
        page_items[path].setExpanded(True)
    return page_items[path]


def _get_subscripts(table: PreviewTable, row: PreviewRow) -> list[str]:
    pairs = zip(table.table.columns, row, strict=True)
    return [value or "" for column, value in pairs if column.role == "subscript"]
