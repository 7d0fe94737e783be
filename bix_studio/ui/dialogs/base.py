"""The dialog base class and message boxes.

A message can contain source data, so it is always shown as plain text, never as markup.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

from PySide6.QtCore import QObject, QSize, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QShowEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QDialog,
    QDialogButtonBox,
    QInputDialog,
    QLayout,
    QMessageBox,
    QPushButton,
    QWidget,
)

from bix_studio.errors import BixError
from bix_studio.formatting import truncate_text
from bix_studio.messages import join_messages
from bix_studio.outputs.storage.base import is_remote
from bix_studio.rules.remedies import Remedy, reword_message
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    commit_focused_control,
    create_button,
    create_hbox,
    create_vbox,
)
from bix_studio.ui.widgets.tab_order import move_focus

MAX_MESSAGE_LENGTH = 2000
MAX_REMEDY_COUNT = 3
_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p")


@runtime_checkable
class RemedyHandler(Protocol):
    """A widget that applies the remedies that its descendants offer."""

    def apply_remedy(self, remedy: Remedy) -> None:
        """Perform the action of `remedy`."""


def get_remedy_actions(
    widget: QObject | None, remedies: Iterable[Remedy]
) -> dict[str, Callable[[], object]]:
    """Return a callback by button text for each remedy; none if `widget` is outside an editor."""
    while widget and not isinstance(widget, RemedyHandler):
        widget = widget.parent()
    if not isinstance(widget, RemedyHandler):
        return {}
    return {
        remedy.label.replace("&", "&&"): partial(widget.apply_remedy, remedy)
        for remedy in list(remedies)[:MAX_REMEDY_COUNT]
    }


def _create_message_box(parent: QWidget, icon: QMessageBox.Icon, text: str) -> QMessageBox:
    text = truncate_text(reword_message(text).text, MAX_MESSAGE_LENGTH)
    box = QMessageBox(icon, "BIX Studio", text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return box


def show_message(parent: QWidget, text: str, *, success: bool = True) -> None:
    """Show `text` as information, or as a warning if `success` is false, with its remedies."""
    icon = QMessageBox.Icon.Information if success else QMessageBox.Icon.Warning
    if actions := get_remedy_actions(parent, reword_message(text).remedies):
        show_question(parent, text, actions, reject_text="Close", icon=icon)
    else:
        _create_message_box(parent, icon, text).open()


def show_error(parent: QWidget, error: BixError) -> None:
    """Show the message and the hint of `error`."""
    show_message(parent, join_messages([error.message, error.hint], "\n\n"), success=False)


def show_question(
    parent: QWidget,
    text: str,
    actions: Mapping[str, Callable[[], object]],
    reject_text: str = "Cancel",
    icon: QMessageBox.Icon = QMessageBox.Icon.Question,
) -> None:
    """Show `text` with a button for each of `actions`, and call the action that is clicked.

    Enter and Escape both select the `reject_text` button, which calls nothing.
    """
    box = _create_message_box(parent, icon, text)
    actions_by_button: dict[QAbstractButton, Callable[[], object]] = {
        box.addButton(button_text, QMessageBox.ButtonRole.AcceptRole): action
        for button_text, action in actions.items()
    }

    def call_selected_action() -> None:
        if action := actions_by_button.get(box.clickedButton()):
            action()

    box.setDefaultButton(box.addButton(reject_text, QMessageBox.ButtonRole.RejectRole))
    box.finished.connect(call_selected_action)
    box.open()


def ask_for_text(
    parent: QWidget,
    title: str,
    label: str,
    text: str,
    on_accepted: Callable[[str], object],
    choices: Sequence[str] = (),
) -> None:
    """Let the user edit `text` or take one of `choices`, and call `on_accepted` with the result."""
    dialog = QInputDialog(parent)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setWindowTitle(title)
    dialog.setLabelText(label)
    if choices:
        dialog.setComboBoxItems(choices)
        dialog.setComboBoxEditable(True)
    dialog.setTextValue(text)
    dialog.textValueSelected.connect(on_accepted)
    dialog.open()


def ask_for_date_format(
    parent: QWidget, text_format: str | None, on_accepted: Callable[[str], object]
) -> None:
    """Let the user edit the format in which the source writes a date."""
    label = "How the source writes it. %d is the day, %m the month, %Y the year:"
    text = text_format or _DATE_FORMATS[0]
    ask_for_text(parent, "Date Format", label, text, on_accepted, _DATE_FORMATS)


def open_directory(parent: QWidget, directory: str) -> None:
    """Open `directory` in the file manager, or show its location if there is none."""
    url = QUrl(directory) if is_remote(directory) else QUrl.fromLocalFile(directory)
    if not QDesktopServices.openUrl(url):
        message = f"No file manager is available. The files are in {directory}"
        show_message(parent, message, success=False)


class Dialog(QDialog):
    """A dialog with the standard button row, which is deleted when it closes."""

    def __init__(self, parent: QWidget, title: str, min_width: int) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setMinimumWidth(min_width)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)

    def done(self, result: int) -> None:
        if self.isActiveWindow():
            commit_focused_control()
        for task in self.findChildren(BackgroundTask):
            task.cancel()
        super().done(result)

    def focusNextPrevChild(self, next: bool) -> bool:
        return move_focus(self, forward=next) or super().focusNextPrevChild(next)

    def showEvent(self, event: QShowEvent) -> None:
        frame = QSize(20, 40)  # An allowance for the title bar and borders.
        self.resize(self.size().boundedTo(self.screen().availableSize() - frame))
        super().showEvent(event)

    def build_layout(
        self,
        content: QLayout,
        default_button: QPushButton | None,
        *extra_buttons: QWidget,
        close_text: str = "Cancel",
    ) -> None:
        """Put `content` above the buttons, with `extra_buttons` on the left.

        Enter activates `default_button`.
        """
        button_box = QDialogButtonBox()
        close_button = create_button(close_text, self.reject)
        button_box.addButton(close_button, QDialogButtonBox.ButtonRole.RejectRole)
        if default_button:
            button_box.addButton(default_button, QDialogButtonBox.ButtonRole.AcceptRole)
        button_row = create_hbox(*extra_buttons, None, button_box)
        self.setLayout(create_vbox((content, 1), button_row, margin=16, spacing=14))
        if default_button:  # Takes effect only once the button is a child of the dialog.
            default_button.setDefault(True)
