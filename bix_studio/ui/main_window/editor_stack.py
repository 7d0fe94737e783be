"""The open rules: loading, recovery, duplication and closing of their editors."""

from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QStackedWidget

from bix_studio.errors import BixError, to_user_error
from bix_studio.messages import Message
from bix_studio.rules.loader import RULE_FILE_SUFFIX, load_rule
from bix_studio.rules.model import Rule
from bix_studio.state.database import get_state_directory
from bix_studio.ui.dialogs.base import show_error
from bix_studio.ui.editor.editor import RuleEditor
from bix_studio.ui.main_window.close_confirmation import confirm_close
from bix_studio.ui.main_window.rule_files import save_rule_copy, select_copy_file
from bix_studio.ui.main_window.settings import WindowSettings
from bix_studio.ui.model.autosave import is_recovery_copy_outdated, iter_recoverable_rules
from bix_studio.ui.model.revision import RuleRevision
from bix_studio.ui.tasks import STEP_INTERVAL_MS, BackgroundTask
from bix_studio.ui.widgets.builders import commit_focused_control
lazy from bix_studio.sample.rules import write_sample

type EditorCallback = Callable[[RuleEditor], object]


class EditorStack(QStackedWidget):
    """Shows the current editor, or the page that was added first if no rule is open."""

    editor_added = Signal(object)  # The RuleEditor.

    def __init__(self, settings: WindowSettings) -> None:
        super().__init__()
        self.editors: list[RuleEditor] = []
        self._settings = settings
        # The first one is being loaded.
        self._pending_loads: deque[tuple[Callable[[], Rule], EditorCallback | None]] = deque()
        self._load_task = BackgroundTask(self, self._on_rule_loaded, self._on_load_failed)
        # Each step takes tens of milliseconds, so the event loop runs between them.
        self._opening_steps: deque[Callable[[], object]] = deque()
        self._step_timer = QTimer(self, singleShot=True, interval=STEP_INTERVAL_MS)
        self._step_timer.timeout.connect(self._run_next_step)

    @property
    def current_editor(self) -> RuleEditor | None:
        """The visible editor, or None if no rule is open."""
        page = self.currentWidget()
        return page if isinstance(page, RuleEditor) else None

    def find_editor(self, file: Path) -> RuleEditor | None:
        """Return the editor of the resolved path `file`, if it is open."""
        return next((editor for editor in self.editors if editor.document.rule.file == file), None)

    def restore_session(self, files: list[Path]) -> None:
        """Open the last session's rules, any recovered edits, and `files`, without deferring.

        At the first start, the sample is opened if there is nothing else to open.
        """
        is_first_start = self._settings.is_first_start
        for file in self._settings.load_open_files():
            if file.exists():
                self._open_now(partial(_load_rule_file, file))
        for rule in iter_recoverable_rules():
            self._recover_rule(rule)
        for file in files:
            self._open_now(partial(_load_rule_file, file))
        if is_first_start and not files and not self.editors:
            self._open_now(_load_sample)

    def open_rule(self, file: Path, on_opened: EditorCallback | None = None) -> None:
        """Load `file` in the background unless it is open, show it, and call `on_opened`."""
        if editor := self.find_editor(file.resolve()):
            self._show_editor(editor, on_opened)
        else:
            self._enqueue_load(partial(_load_rule_file, file), on_opened)

    def open_sample(self) -> None:
        """Open the sample rule, generating it and its database if they do not exist."""
        self._enqueue_load(_load_sample, on_opened=None)

    def duplicate_rule(self, editor: RuleEditor) -> None:
        """Save and open a copy of the rule with a new ID, and so a new history and watermark."""
        commit_focused_control()
        rule = editor.document.rule
        file = select_copy_file(self, rule)
        if file is None:
            return
        if self.find_editor(file):
            error = BixError(f"{file.name} is open.", "Choose another file name for the copy.")
            show_error(self, error)
            return

        def save_and_load() -> Rule:
            save_rule_copy(rule, file)
            return _load_rule_file(file)

        self._enqueue_load(save_and_load, on_opened=None)

    def close_rule(self, editor: RuleEditor) -> None:
        """Close `editor`, after confirmation if it has an active run or unsaved edits."""
        commit_focused_control()
        confirm_close(self, [editor], partial(self._remove_editor, editor))

    def stop_tasks(self) -> None:
        """Cancel the pending loads and the background tasks of every editor."""
        self._load_task.cancel()
        self._step_timer.stop()
        self._opening_steps.clear()
        self._pending_loads.clear()
        for editor in self.editors:
            editor.stop_tasks()

    def _open_now(self, load: Callable[[], Rule]) -> RuleEditor | None:
        try:
            revision = RuleRevision(load())
        except (BixError, OSError) as error:
            show_error(self, to_user_error(error))
            return None
        editor = self.find_editor(revision.rule.file) or self._create_editor_now(revision)
        self._show_editor(editor, on_opened=None)
        return editor

    def _enqueue_load(self, load: Callable[[], Rule], on_opened: EditorCallback | None) -> None:
        self._pending_loads.append((load, on_opened))
        if len(self._pending_loads) == 1:
            self._start_next_load()

    def _start_next_load(self) -> None:
        if not self._pending_loads:
            return
        load, _ = self._pending_loads[0]

        def load_revision(_handle: object) -> RuleRevision:
            revision = RuleRevision(load())
            revision.validate()
            return revision

        self._load_task.start(load_revision)

    def _on_rule_loaded(self, revision: RuleRevision) -> None:
        _, on_opened = self._pending_loads[0]
        if editor := self.find_editor(revision.rule.file):
            self._finish_load()
            self._show_editor(editor, on_opened)
            return
        editor = RuleEditor(self, revision)
        self._opening_steps += (
            editor.attach_pages,
            partial(self._add_editor, editor),
            partial(self._show_editor, editor, on_opened),
            self._finish_load,
        )
        self._step_timer.start()

    def _run_next_step(self) -> None:
        step = self._opening_steps.popleft()
        if self._opening_steps:
            self._step_timer.start()
        step()

    def _finish_load(self) -> None:
        self._pending_loads.popleft()
        self._start_next_load()

    def _on_load_failed(self, error: BixError) -> None:
        self._finish_load()
        show_error(self, error)

    def _show_editor(self, editor: RuleEditor, on_opened: EditorCallback | None) -> None:
        self.setCurrentWidget(editor)
        self._settings.add_recent_file(editor.document.rule.file)
        if on_opened:
            on_opened(editor)

    def _recover_rule(self, rule: Rule) -> None:
        editor = self._open_now(partial(_load_rule_file, rule.file)) if rule.file.exists() else None
        if editor is None:
            editor = self._create_editor_now(RuleRevision(Rule(name=rule.name, file=rule.file)))
            self.setCurrentWidget(editor)
        editor.document.push_rule(rule, "Recover unsaved edits")
        if is_recovery_copy_outdated(rule.file):
            editor.banner.show_message(
                f"Unsaved edits were recovered, but {rule.file.name} has changed since."
                " Saving would overwrite those changes; undo to see them.",
                is_error=True,
            )
        else:
            editor.banner.show_message("Unsaved edits were recovered. Save to keep them, or undo.")

    def _create_editor_now(self, revision: RuleRevision) -> RuleEditor:
        editor = RuleEditor(self, revision)
        editor.attach_pages()
        self._add_editor(editor)
        return editor

    def _add_editor(self, editor: RuleEditor) -> None:
        self.editors.append(editor)
        self._settings.restore_splitters([editor.workspace])
        self.addWidget(editor)
        self._save_open_files()
        self.editor_added.emit(editor)

    def _remove_editor(self, editor: RuleEditor) -> None:
        editor.stop_tasks()
        self.editors.remove(editor)
        self.removeWidget(editor)
        QTimer.singleShot(STEP_INTERVAL_MS, editor, editor.deleteLater)  # After the repaint.
        if self.editors:
            self.setCurrentWidget(self.editors[-1])
        self._save_open_files()

    def _save_open_files(self) -> None:
        self._settings.save_open_files(editor.document.rule.file for editor in self.editors)


def _load_rule_file(file: Path) -> Rule:
    try:
        return load_rule(file.resolve())
    except BixError as error:
        raise BixError(
            Message(t"{file.name} cannot be opened. {error.message}"), error.hint
        ) from None


def _load_sample() -> Rule:
    file = get_state_directory("sample") / f"claims{RULE_FILE_SUFFIX}"
    return _load_rule_file(file if file.exists() else write_sample(file.parent)[0])
