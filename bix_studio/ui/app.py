"""Start the Qt application, and report unhandled exceptions."""

import faulthandler
import gc
import signal
import sys
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from pathlib import Path
from traceback import format_exception
from types import TracebackType

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

from bix_studio.errors import BixError, to_user_error
from bix_studio.messages import Message
from bix_studio.process_setup import tune_for_gui
from bix_studio.state.database import get_state_directory
from bix_studio.transform.kernels.loader import start_loading_kernels
from bix_studio.ui.dialogs.base import show_error
from bix_studio.ui.main_window.window import MainWindow
from bix_studio.ui.model.autosave import save_recovery_copy

LOG_FILE_NAME = "window.log"


def run_app(rule_files: list[Path]) -> int:
    """Show the main window with `rule_files` open, and return the exit code when it closes."""
    # Ctrl+C may end the process immediately, because unsaved edits have a recovery copy.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    tune_for_gui()
    app = QApplication(sys.argv[:1])
    app.setApplicationName("BIX Studio")
    app.setDesktopFileName("bix-studio")
    app.setWindowIcon(QIcon(str(files("bix_studio.resources").joinpath("bix-studio.svg"))))
    try:
        crash_log = (get_state_directory() / LOG_FILE_NAME).open("a", encoding="utf-8")
    except OSError as error:
        print(f"Error: {to_user_error(error)}", file=sys.stderr)
        return 1
    with crash_log:
        faulthandler.enable(crash_log)
        app.applicationStateChanged.connect(collect_garbage_if_inactive)
        window = MainWindow()
        sys.excepthook = partial(report_unhandled_exception, window)
        window.restore_session(rule_files)
        window.show()
        start_loading_kernels()
        return app.exec()


def collect_garbage_if_inactive(state: Qt.ApplicationState) -> None:
    """Run the full collection that `tune_for_gui` postpones, once the user has left the window."""
    if state != Qt.ApplicationState.ApplicationActive:
        gc.collect()


def report_unhandled_exception(
    window: MainWindow,
    exception_type: type[BaseException],
    exception: BaseException,
    traceback: TracebackType | None,
) -> None:
    """Log the traceback, write a recovery copy of each modified rule, and show the error."""
    log_file = get_state_directory() / LOG_FILE_NAME
    details = "".join(format_exception(exception_type, exception, traceback))
    with log_file.open("a", encoding="utf-8") as stream:
        stream.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {details}")
    for editor in window.editors:
        if editor.document.is_modified:
            save_recovery_copy(editor.document.rule).result()
    if not isinstance(exception, Exception):
        exception = RuntimeError(exception)
    error = to_user_error(exception)
    hint = Message(t"{error.hint} Your edits are safe. The traceback is in {log_file}.")
    show_error(window, BixError(error.message, hint))
