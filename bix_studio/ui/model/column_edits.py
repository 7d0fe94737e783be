"""Undoable edits of output columns, which the property tree and the preview both offer."""

from collections.abc import Callable

from bix_studio.errors import BixError
from bix_studio.plan.column_renaming import rename_columns
from bix_studio.plan.columns import Column
from bix_studio.plan.property_removal import remove_properties
from bix_studio.rules.model import Property
from bix_studio.ui.model.document import RuleDocument


def rename_column(document: RuleDocument, column: Column, name: str) -> None:
    """Rename `column`, unless `name` is in use. An empty `name` restores the default."""
    try:
        rule = rename_columns(document.rule, [(column, name.strip())])
    except BixError as error:
        document.edit_rejected.emit(error)
    else:
        document.apply_edit(rule, "Rename column")


def remove_selections(
    document: RuleDocument, should_remove: Callable[[Property], bool], description: str
) -> None:
    """Remove the selections that `should_remove` accepts, and report any that must stay."""
    rule = document.rule
    pinned_rule = document.pin_names(rule)
    if pinned_rule is rule:
        rule, retained = remove_properties(rule, should_remove)
    else:  # `should_remove` knows the selections without their pinned names.
        originals = dict(
            zip(pinned_rule.definition.properties, rule.definition.properties, strict=True)
        )
        rule, retained = remove_properties(
            pinned_rule, lambda pinned: should_remove(originals[pinned])
        )
    document.apply_edit(rule, description)
    if retained:
        document.edit_rejected.emit(
            BixError(
                f"{retained[0].path} stays selected, because Get All Properties, the key or a join"
                " would write its values without their mask.",
                "To write them unmasked, choose Mask > No Mask first.",
            )
        )
