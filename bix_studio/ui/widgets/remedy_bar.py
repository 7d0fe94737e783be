"""A row of buttons that apply remedies."""

from collections.abc import Sequence

from PySide6.QtWidgets import QPushButton, QWidget

from bix_studio.rules.remedies import Remedy
from bix_studio.ui.dialogs.base import get_remedy_actions
from bix_studio.ui.widgets.builders import create_button, create_hbox


class RemedyBar(QWidget):
    """Shows one button for each remedy, and is hidden while there is none."""

    def __init__(self, tone: str = "") -> None:
        super().__init__()
        self._tone = tone
        self._buttons: list[QPushButton] = []
        self._layout = create_hbox(spacing=4)
        self.setLayout(self._layout)
        self.hide()

    @property
    def has_remedies(self) -> bool:
        """Whether any button is shown."""
        return bool(self._buttons)

    def set_remedies(self, remedies: Sequence[Remedy]) -> None:
        """Replace the buttons. The bar must already be inside the editor that applies them."""
        for button in self._buttons:
            button.hide()
            button.deleteLater()
        self._buttons = [
            create_button(text, action, tone=self._tone)
            for text, action in get_remedy_actions(self, remedies).items()
        ]
        for button in self._buttons:
            self._layout.addWidget(button)
        self.setVisible(bool(self._buttons))
