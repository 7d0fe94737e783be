"""Changes a property path in every setting of a rule that uses it."""

from dataclasses import replace

from bix_studio.rules.condition_edits import update_conditions
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import PropertyPath, format_path, get_source_path


def move_path(text: str, old_prefix: PropertyPath, new_prefix: PropertyPath) -> str:
    """Return `text` with `new_prefix` in place of `old_prefix`. A picked row stays picked."""
    path = try_parse_path(text) or ()
    prefix = path[: len(old_prefix)]
    if not old_prefix or old_prefix not in (prefix, get_source_path(prefix)):
        return text
    picked_rows = {
        (segment.name, segment.selector[0] + segment.selector[-1]): segment
        for segment in prefix[:-1]
        if segment.selector
    }
    *parents, last = new_prefix
    if prefix[-1].selector and last.mode:
        last = prefix[-1]._replace(name=last.name)
    parents = [picked_rows.get((segment.name, segment.mode), segment) for segment in parents]
    return format_path((*parents, last, *path[len(prefix) :]))


def move_paths(rule: Rule, old_prefix: PropertyPath, new_prefix: PropertyPath) -> Rule:
    """Apply `move_path` to the definition and the filter criteria."""

    def move_text(text: str) -> str:
        return move_path(text, old_prefix, new_prefix)

    rule = update_conditions(rule, lambda item: replace(item, property=move_text(item.property)))
    definition = rule.definition
    definition = replace(
        definition,
        properties=tuple(
            replace(item, path=move_text(item.path)) for item in definition.properties
        ),
        calculated_columns=tuple(
            replace(item, table=move_text(item.table)) for item in definition.calculated_columns
        ),
        tables={move_text(text): name for text, name in definition.tables.items()},
        flat_table=definition.flat_table and move_text(definition.flat_table),
    )
    criteria = rule.filter_criteria
    criteria = replace(
        criteria,
        watermark=move_text(criteria.watermark),
        row_filters=tuple(
            replace(item, path=move_text(item.path)) for item in criteria.row_filters
        ),
    )
    return replace(rule, definition=definition, filter_criteria=criteria)
