"""Fixtures that open the main window."""

import gc

import pytest
import shiboken6
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication, QSpacerItem, QWidgetItem

from bix_studio.sample.rules import write_sample
from bix_studio.ui.main_window.window import MainWindow
from tests.support.window_driver import WindowDriver


def list_wrapped_layout_items():
    """Return the class names of the layout items that Python has seen, as from `itemAt`."""
    wrappers = shiboken6.getAllValidWrappers()
    return [type(item).__name__ for item in wrappers if isinstance(item, QWidgetItem | QSpacerItem)]


@pytest.fixture
def open_window(qtbot):
    """Return a function that opens a window on rule files, and returns its driver."""
    windows = []

    def create_driver(*rule_files):
        window = MainWindow()
        windows.append(window)
        window.restore_session(list(rule_files))
        window.resize(1280, 720)
        window.show()
        window.activateWindow()
        driver = WindowDriver(qtbot, window)
        driver.wait_until_idle()
        return driver

    yield create_driver
    layout_items = list_wrapped_layout_items()
    for window in windows:
        for editor in window.editors:
            editor.run_controller.cancel()
            qtbot.waitUntil(
                lambda editor=editor: not editor.run_controller.is_running, timeout=30_000
            )
            editor.document.undo_stack.setClean()
        while dialog := QApplication.activeModalWidget():
            dialog.reject()
        window.close()
        window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()
    assert not layout_items, "PySide keeps these after Qt deletes them, which corrupts the heap."


@pytest.fixture
def sample_rule_file(tmp_path):
    """The first sample rule, on a database of 60 cases."""
    return write_sample(tmp_path, 60)[0]


@pytest.fixture
def driver(open_window, sample_rule_file):
    """The driver of a window that shows the sample rule."""
    return open_window(sample_rule_file)
