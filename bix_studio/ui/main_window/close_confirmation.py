"""Ask about active runs and unsaved edits before editors are closed."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from bix_studio.ui.dialogs.base import show_question
from bix_studio.ui.editor.editor import RuleEditor

type Callback = Callable[[], object]


def confirm_close(parent: QWidget, editors: Sequence[RuleEditor], on_confirmed: Callback) -> None:
    """Ask about each of `editors` in turn, and call `on_confirmed` unless the user declines."""
    if not editors:
        on_confirmed()
        return
    editor = editors[0]
    confirm_remaining = partial(confirm_close, parent, editors[1:], on_confirmed)
    if editor.run_controller.is_running:
        # The editor is checked again after its run, since it may also have unsaved edits.
        _confirm_active_run(parent, editor, partial(confirm_close, parent, editors, on_confirmed))
    elif editor.document.is_modified:
        _confirm_unsaved_edits(parent, editor, confirm_remaining)
    else:
        confirm_remaining()


def _confirm_active_run(parent: QWidget, editor: RuleEditor, on_finished: Callback) -> None:
    controller = editor.run_controller

    def wait_for_run() -> None:
        if controller.is_running:
            controller.finished.connect(
                lambda: on_finished(), Qt.ConnectionType.SingleShotConnection
            )
        else:  # The run finished while the question was open.
            on_finished()

    def cancel_run() -> None:
        controller.cancel()
        wait_for_run()

    show_question(
        parent,
        f"{editor.document.rule.name} is running."
        " A cancelled run publishes no output, and can be resumed.",
        {"Cancel Run and Close": cancel_run, "Close When Finished": wait_for_run},
        reject_text="Keep Open",
    )


def _confirm_unsaved_edits(parent: QWidget, editor: RuleEditor, on_confirmed: Callback) -> None:
    show_question(
        parent,
        f"{editor.document.rule.name} has unsaved edits.",
        {"Save": partial(editor.save_rule, on_confirmed), "Discard": on_confirmed},
    )
