"""The undo step of an open rule."""

from typing import TYPE_CHECKING

from PySide6.QtGui import QUndoCommand

from bix_studio.rules.model import Rule

if TYPE_CHECKING:
    from bix_studio.ui.model.document import RuleDocument


class EditCommand(QUndoCommand):
    """One undo step, which replaces the document's rule."""

    def __init__(
        self,
        document: RuleDocument,
        new_rule: Rule,
        *,
        description: str,
        origin: object,
        merge_key: str | None,
    ) -> None:
        super().__init__(description)
        self._document = document
        self._old_rule = document.rule
        self._new_rule = new_rule
        self._origin = origin
        self._merge_key = merge_key
        self._profile_name: str | None = None  # The selection before the last undo or redo.

    def id(self) -> int:
        return -1 if self._merge_key is None else 1  # Qt never merges commands with ID -1.

    def mergeWith(self, other: QUndoCommand) -> bool:
        if not isinstance(other, EditCommand) or other._merge_key != self._merge_key:
            return False
        self._new_rule = other._new_rule
        self.setObsolete(self._new_rule == self._old_rule)
        return True

    def redo(self) -> None:
        origin = self._origin
        self._origin = None  # On a later redo, the originating control must update too.
        self._replace_rule(self._new_rule, origin)

    def undo(self) -> None:
        self._replace_rule(self._old_rule, origin=None)

    def _replace_rule(self, rule: Rule, origin: object) -> None:
        """If this step renames the selected profile, select it under its other name."""
        profile_name = self._document.profile_name
        self._document.replace_rule(rule, origin)
        if self._document.profile_name != profile_name:
            self._document.select_profile(self._profile_name)
        self._profile_name = profile_name
