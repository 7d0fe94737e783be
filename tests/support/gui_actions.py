"""Mouse and keyboard actions on context menus and on the preview."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtWidgets import QApplication

from tests.support.gui_sample import get_preview_column_names


def right_click(driver, widget, position):
    """Send the events of a right click, and return the menu that opens."""
    driver.qtbot.mouseClick(widget, Qt.MouseButton.RightButton, pos=position)
    event = QContextMenuEvent(
        QContextMenuEvent.Reason.Mouse, position, widget.mapToGlobal(position)
    )
    QApplication.sendEvent(widget, event)
    return QApplication.activePopupWidget()


def choose_from_menu(driver, menu, *texts):
    """Close the popup `menu`, and trigger its action at the path `texts`."""
    menu.hide()
    driver.trigger_menu_action(menu, *texts)


def get_header_position(driver, column_name, *, on_sort_button=False):
    """Scroll to a preview column, and return a position in its header."""
    view = driver.editor.preview_panel.rows_view
    section = get_preview_column_names(driver).index(column_name)
    view.scrollTo(view.model().index(0, section))
    header = view.horizontalHeader()
    offset = header.sectionSize(section) - 10 if on_sort_button else 10
    return QPoint(header.sectionViewportPosition(section) + offset, 10)


def click_header(driver, column_name, *, on_sort_button=False):
    position = get_header_position(driver, column_name, on_sort_button=on_sort_button)
    header = driver.editor.preview_panel.rows_view.horizontalHeader()
    driver.qtbot.mouseClick(header.viewport(), Qt.MouseButton.LeftButton, pos=position)
    driver.wait_until_idle()


def open_header_menu(driver, column_name):
    header = driver.editor.preview_panel.rows_view.horizontalHeader()
    return right_click(driver, header.viewport(), get_header_position(driver, column_name))


def open_cell_menu(driver, row, column_name):
    view = driver.editor.preview_panel.rows_view
    index = view.model().index(row, get_preview_column_names(driver).index(column_name))
    view.scrollTo(index)
    return right_click(driver, view.viewport(), view.visualRect(index).center())


def get_preview_values(driver, column_name):
    """Return the values of a preview column, in the order of display."""
    model = driver.editor.preview_panel.rows_view.table_model
    section = get_preview_column_names(driver).index(column_name)
    return [model.get_value(row, section) for row in range(model.rowCount())]
