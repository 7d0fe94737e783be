"""A non-modal notice above the tabs."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame

from bix_studio.formatting import truncate_text
from bix_studio.rules.remedies import reword_message
from bix_studio.ui.widgets.builders import (
    create_button,
    create_hbox,
    create_label,
    set_accessible_name,
    set_style_property,
)
from bix_studio.ui.widgets.remedy_bar import RemedyBar


class Banner(QFrame):
    """Shows a dismissible message with an optional action button. Initially hidden."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.message_label = create_label(wrap=True)
        self._action: Callable[[], object] = self.hide
        self._action_button = create_button("", self._trigger_action)
        self._remedy_bar = RemedyBar()
        self.setLayout(
            create_hbox(
                (self.message_label, 1),
                self._remedy_bar,
                self._action_button,
                set_accessible_name(create_button("", self.hide, "close", "link"), "Dismiss"),
                margin=6,
            )
        )
        self.hide()

    def show_message(
        self,
        text: str,
        action_text: str = "",
        action: Callable[[], object] | None = None,
        *,
        is_error: bool = False,
    ) -> None:
        """Show `text` and, if `action` is given, a button labeled `action_text` that calls it."""
        message = reword_message(text)
        self.message_label.setText(truncate_text(message.text, 500))
        self._remedy_bar.set_remedies(message.remedies)
        set_style_property(self, "tone", "bad" if is_error else "")
        self._action_button.setText(action_text)
        self._action_button.setVisible(action is not None)
        self._action = action or self.hide
        self.show()

    def _trigger_action(self) -> None:
        self.hide()
        self._action()
