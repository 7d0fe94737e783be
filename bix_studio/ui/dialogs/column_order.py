"""The Column Order dialog."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QAbstractItemView, QListWidget, QWidget

from bix_studio.plan.tables import Plan
from bix_studio.rules.model import Property
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_vbox,
)


class ColumnOrderDialog(Dialog):
    """Reorders the value columns of each table in a plan."""

    order_accepted = Signal(object)  # The selected properties, in their new order.

    def __init__(self, parent: QWidget, plan: Plan) -> None:
        super().__init__(parent, "Column Order", min_width=440)
        # Each table's selections by column name, in their current order.
        self._selections_by_table: list[dict[str, Property]] = [
            {column.name: column.selection for column in table.columns if column.selection}
            for table in plan.tables
        ]
        self._table_index = 0
        table_combo = create_combo_box("", enumerate(table.name for table in plan.tables))
        self._column_list = QListWidget()
        self._column_list.setAccessibleName("Columns")
        self._column_list.setUniformItemSizes(True)
        self._column_list.setDragDropMode(QAbstractItemView.DragDropMode.InternalMove)
        self._column_list.setDefaultDropAction(Qt.DropAction.MoveAction)
        move_buttons = create_vbox(
            create_button("Move Up", lambda: self._move_current_column(-1), "arrow-up"),
            create_button("Move Down", lambda: self._move_current_column(1), "arrow-down"),
            None,
        )
        help_label = create_label(
            "Drag or use the buttons. Key and run columns come first, calculated ones last.",
            "muted",
        )
        content = create_vbox(
            create_form(("Table", table_combo)),
            (create_hbox((self._column_list, 1), move_buttons), 1),
            help_label,
        )
        self.build_layout(content, create_button("Apply", self._accept_order, tone="primary"))
        self._populate_list()
        table_combo.currentIndexChanged.connect(self._on_table_changed)

    def _populate_list(self) -> None:
        self._column_list.clear()
        self._column_list.addItems(list(self._selections_by_table[self._table_index]))
        self._column_list.setCurrentRow(0)

    def _store_list_order(self) -> None:
        model = self._column_list.model()
        names = (model.index(row, 0).data() for row in range(model.rowCount()))
        selections = self._selections_by_table[self._table_index]
        self._selections_by_table[self._table_index] = {name: selections[name] for name in names}

    def _on_table_changed(self, table_index: int) -> None:
        self._store_list_order()
        self._table_index = table_index
        self._populate_list()

    def _move_current_column(self, offset: int) -> None:
        old_row = self._column_list.currentRow()
        new_row = old_row + offset
        if old_row >= 0 and 0 <= new_row < self._column_list.count():
            self._column_list.insertItem(new_row, self._column_list.takeItem(old_row))
            self._column_list.setCurrentRow(new_row)

    def _accept_order(self) -> None:
        self._store_list_order()
        self.order_accepted.emit(
            [selected for table in self._selections_by_table for selected in table.values()]
        )
        self.accept()
