"""The arrangement of an editor's tabs, panels and run details."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSplitter, QWidget

from bix_studio.ui.editor.page_tabs import PageTabs
from bix_studio.ui.theme import get_icon
from bix_studio.ui.widgets.builders import (
    create_card,
    create_hbox,
    create_icon_button,
    create_vbox,
    wrap_layout,
)

MIN_SPLIT_HEIGHT = 600  # In a shorter window, neither half shows enough rows, so one is maximized.
_CARD_MARGIN = 4
_UNLIMITED_HEIGHT = 2**24 - 1  # QWIDGETSIZE_MAX


class Workspace(QSplitter):
    """Shows the tabs above the panels. Maximizing one reduces the other to its tab bar."""

    def __init__(
        self, tabs: PageTabs, panels: PageTabs, panel_toolbar: QWidget, run_details: QWidget
    ) -> None:
        super().__init__(Qt.Orientation.Vertical, handleWidth=6, childrenCollapsible=False)
        self.maximized: PageTabs | None = None
        self._tabs = tabs
        self._panels = panels
        self._is_short = False
        self._shows_run_details = False
        self._split_sizes = [1300, 1000]  # Relative.
        self._maximize_buttons = {
            half: create_icon_button(
                f"Maximize {name}", partial(self.toggle_maximized, half), "arrow-expand"
            )
            for half, name in ((tabs, "tabs"), (panels, "panels"))
        }
        tabs.setCornerWidget(wrap_layout(create_hbox(self._maximize_buttons[tabs])))
        self._toolbar_container = wrap_layout(create_hbox(panel_toolbar))
        panels.setCornerWidget(
            wrap_layout(
                create_hbox(self._toolbar_container, self._maximize_buttons[panels], spacing=4)
            )
        )
        self._details_card = create_card(create_vbox(run_details, margin=10))
        bottom_splitter = QSplitter(handleWidth=6, childrenCollapsible=False)
        bottom_splitter.addWidget(create_card(create_vbox(panels, margin=_CARD_MARGIN)))
        bottom_splitter.addWidget(self._details_card)
        bottom_splitter.setSizes([2500, 1500])
        self._details_card.hide()
        self._panes: dict[PageTabs, QWidget] = {
            tabs: create_card(create_vbox(tabs, margin=_CARD_MARGIN)),
            panels: wrap_layout(create_vbox(bottom_splitter)),  # A splitter resets its own limits.
        }
        for half, pane in self._panes.items():
            self.addWidget(pane)
            half.tabBarClicked.connect(lambda _index, half=half: self.reveal_half(half))
        self.setSizes(self._split_sizes)

    def reveal_half(self, half: PageTabs) -> None:
        """Make the pages of `half` visible if the other half is maximized."""
        if self.maximized not in (None, half):
            self._set_maximized(half if self._is_short else None)

    def toggle_maximized(self, half: PageTabs) -> None:
        """Maximize `half`, or restore both halves if it is maximized."""
        self._set_maximized(None if self.maximized is half else half)

    def set_run_details_visible(self, visible: bool) -> None:
        """Show or hide the run's counters and charts beside the panels."""
        self._shows_run_details = visible
        self._details_card.setVisible(visible and self.maximized is not self._tabs)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        # The window's height is used, so that showing a banner does not rearrange the halves.
        is_short = self.window().height() < MIN_SPLIT_HEIGHT
        if is_short != self._is_short:
            self._is_short = is_short
            self._set_maximized(self._tabs if is_short else None)

    def _set_maximized(self, maximized: PageTabs | None) -> None:
        if self.maximized is None and self.isVisible():
            self._split_sizes = self.sizes()
        self.maximized = maximized
        for half, pane in self._panes.items():
            is_collapsed = maximized not in (None, half)
            half.set_pages_visible(not is_collapsed)
            collapsed_height = half.tabBar().sizeHint().height() + 2 * _CARD_MARGIN + 2
            pane.setMinimumHeight(collapsed_height if is_collapsed else 0)
            pane.setMaximumHeight(collapsed_height if is_collapsed else _UNLIMITED_HEIGHT)
            icon_name = "arrow-collapse" if maximized is half else "arrow-expand"
            self._maximize_buttons[half].setIcon(get_icon(icon_name))
        self._toolbar_container.setVisible(maximized is not self._tabs)
        self.set_run_details_visible(self._shows_run_details)
        self.setSizes(self._split_sizes)
