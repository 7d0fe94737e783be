"""Edits of a source's child tables and lookups, which also update what is read through them."""

from dataclasses import replace

from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import ChildList, Lookup, Rule
from bix_studio.rules.path_edits import move_path, move_paths
from bix_studio.rules.property_path import starts_with
from bix_studio.rules.shaping_edits import remove_lookup


def replace_join(rule: Rule, old: ChildList | Lookup, new: ChildList | Lookup) -> Rule:
    """Replace `old` with `new`, or append `new` if the rule does not have `old`.

    If the path changes, the nested joins and every setting that reads through it move with it.
    """
    old_path = try_parse_path(old.path) or ()
    new_path = try_parse_path(new.path) or old_path

    joins: list[ChildList | Lookup] = [*rule.source.lists, *rule.source.lookups]
    if old not in joins:
        joins.append(old)
    joins = [
        new if join == old else replace(join, path=move_path(join.path, old_path, new_path))
        for join in joins
    ]
    source = replace(
        rule.source,
        lists=tuple(join for join in joins if isinstance(join, ChildList)),
        lookups=tuple(join for join in joins if isinstance(join, Lookup)),
    )
    return move_paths(replace(rule, source=source), old_path, new_path)


def remove_join(rule: Rule, join: ChildList | Lookup) -> Rule:
    """Remove `join`, the joins nested in it, and the properties that are read through it."""
    path = try_parse_path(join.path)
    if path:
        rule = remove_lookup(rule, path)
    lists = tuple(
        child
        for child in rule.source.lists
        if child != join and not (path and starts_with(try_parse_path(child.path) or (), path))
    )
    lookups = tuple(lookup for lookup in rule.source.lookups if lookup != join)
    return replace(rule, source=replace(rule.source, lists=lists, lookups=lookups))
