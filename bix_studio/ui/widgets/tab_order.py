"""The Tab key's order, derived from the layouts.

Qt's own order is that of creation, which misplaces pages and rows that are created on demand.
"""

from collections.abc import Iterator, Sequence

from PySide6.QtCore import QObject, Qt
from PySide6.QtWidgets import QDialogButtonBox, QLayout, QScrollArea, QSplitter, QTabWidget, QWidget


def iter_tab_stops(widget: QWidget | None) -> Iterator[QWidget]:
    """Yield the visible controls at or below `widget`. A page follows its own tab bar."""
    if widget is None or not (widget.isVisible() and widget.isEnabled()):
        return
    if isinstance(widget, QTabWidget):
        for child in (widget.tabBar(), widget.currentWidget(), widget.cornerWidget()):
            yield from iter_tab_stops(child)
    elif isinstance(widget, QSplitter):
        for index in range(widget.count()):
            yield from iter_tab_stops(widget.widget(index))
    elif isinstance(widget, QScrollArea):
        yield from iter_tab_stops(widget.widget())
    elif widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not isinstance(
        widget, QDialogButtonBox
    ):
        yield widget
    elif layout := widget.layout():
        yield from _iter_layout_stops(layout, _get_children(widget, QWidget))


def move_focus(container: QWidget, *, forward: bool) -> bool:
    """Focus the next or previous control of `container`. Return False if none has the focus."""
    stops = list(iter_tab_stops(container))
    current = container.window().focusWidget()
    if current not in stops:
        return False
    target = stops[(stops.index(current) + (1 if forward else -1)) % len(stops)]
    target.setFocus(Qt.FocusReason.TabFocusReason if forward else Qt.FocusReason.BacktabFocusReason)
    for scroll_area in container.findChildren(QScrollArea):
        scroll_area.ensureWidgetVisible(target)
    return True


def _iter_layout_stops(layout: QLayout, widgets: Sequence[QWidget]) -> Iterator[QWidget]:
    """Yield the controls at or below those of `widgets` that `layout` arranges, in its order."""
    # Not `itemAt`: PySide keeps its result after Qt has deleted the item, and then mistakes the
    # next object at that address for it, which corrupts the heap.
    entries: list[QWidget | QLayout] = [*widgets, *_get_children(layout, QLayout)]
    for entry in sorted(entries, key=layout.indexOf):
        if layout.indexOf(entry) < 0:
            continue
        if isinstance(entry, QLayout):
            yield from _iter_layout_stops(entry, widgets)
        else:
            yield from iter_tab_stops(entry)


def _get_children[Child: QObject](parent: QObject, child_class: type[Child]) -> list[Child]:
    return [child for child in parent.children() if isinstance(child, child_class)]
