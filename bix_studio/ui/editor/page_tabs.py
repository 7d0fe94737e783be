"""A tab widget whose pages are created on first use."""

from collections.abc import Callable, Mapping

from PySide6.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from bix_studio.ui.widgets.builders import create_vbox, wrap_layout


class PageTabs(QTabWidget):
    """Shows each page in a padded container, with an optional item count in its title.

    `page_getters` maps each title to a function that returns the page, and that calls `set_page`
    if it has to create it. The function is called when its tab is selected.
    """

    def __init__(self, page_getters: Mapping[str, Callable[[], QWidget]]) -> None:
        super().__init__()
        self._titles = list(page_getters)
        self._page_getters = list(page_getters.values())
        self._layouts: list[QVBoxLayout] = []
        for title in self._titles:
            layout = create_vbox()
            layout.setContentsMargins(4, 4, 4, 0)
            self._layouts.append(layout)
            self.addTab(wrap_layout(layout), title)
        self.currentChanged.connect(lambda index: self._page_getters[index]().show())

    def set_page(self, title: str, page: QWidget) -> None:
        """Put `page` in the tab `title`. Each later reparenting would restyle its controls."""
        self._layouts[self._titles.index(title)].addWidget(page)

    def has_page(self, page: QWidget) -> bool:
        """Return whether `page` is one of the pages."""
        return self._get_index(page) >= 0

    def is_current_page(self, page: QWidget) -> bool:
        """Return whether the tab of `page` is selected."""
        return self.currentIndex() == self._get_index(page)

    def show_page(self, page: QWidget) -> None:
        """Select the tab of `page`."""
        self.setCurrentIndex(self._get_index(page))

    def set_pages_visible(self, visible: bool) -> None:
        """Show or hide the current page. The tab bar stays visible."""
        stack = self.currentWidget().parentWidget()
        assert stack
        stack.setVisible(visible)

    def set_item_count(self, title: str, count: int) -> None:
        """Show `count` after `title`, unless it is 0."""
        self.setTabText(self._titles.index(title), f"{title} ({count})" if count else title)

    def _get_index(self, page: QWidget) -> int:
        container = page.parentWidget()
        return self.indexOf(container) if container else -1
