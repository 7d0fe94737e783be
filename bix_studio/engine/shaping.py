"""Prepares a rule's shaping for a read: the mask key, the lookup tables and the paths to read."""

import re
from collections.abc import Iterable, Sequence

from bix_studio.errors import UsageError
from bix_studio.plan.lookups import PlannedLookup
from bix_studio.plan.tables import Plan, build_plan
from bix_studio.rules.model import Lookup, Rule, ValueType
from bix_studio.rules.property_path import PathSegment, PropertyPath, parse_path
from bix_studio.sources.base import Source
from bix_studio.state.mask_key import load_mask_secret
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.flatten import join_key_parts, split_key
from bix_studio.transform.shaping.lookups import LookupJoin, LookupTable
from bix_studio.transform.shaping.masking import MaskKey, mask_values
lazy from bix_studio.sources.lookups.file import load_file_lookup_table, read_lookup_header
lazy from bix_studio.sources.lookups.sql import create_sql_lookup_table, reflect_lookup_table
lazy from bix_studio.sources.sql.source import SqlSource


def resolve_mask_key(rule: Rule, plan: Plan) -> MaskKey:
    """Return the key of the rule's keyed hashes. Raises UsageError if one is needed but missing."""
    if not plan.uses_keyed_hash:
        return MaskKey()
    variable = rule.definition.mask_key_env
    mask_key = MaskKey(variable) if variable else MaskKey(secret=load_mask_secret() or "")
    mask_key.read_secret()
    return mask_key


def get_output_key(rule: Rule, key: str) -> str:
    """Return a key as the output has it, given it in that form or as the source has it."""
    plan = build_plan(rule)
    columns = plan.main_table.get_columns_by_role("key")
    parts = split_key(key, len(columns))
    if not plan.has_masked_key or len(parts) != len(columns):
        return key
    mask_key = resolve_mask_key(rule, plan)
    arrays = []
    for column, part in zip(columns, parts, strict=True):
        values = to_string_array([part])
        if column.mask and not re.fullmatch("[0-9a-f]{64}", part):
            values = mask_values(values, column.mask, mask_key)
        arrays.append(values)
    return str(join_key_parts(arrays)[0].as_py())


def open_lookups(
    rule: Rule,
    source: Source,
    lookups: Iterable[PlannedLookup],
    number_paths: Sequence[PropertyPath],
) -> tuple[LookupJoin, ...]:
    """Open the table or file of each lookup. Raises UsageError if it lacks a column."""
    return tuple(
        LookupJoin(lookup, _open_lookup_table(rule, source, lookup, number_paths))
        for lookup in lookups
    )


def resolve_counted_lists(
    rule: Rule, plan: Plan, paths: Sequence[PropertyPath]
) -> list[PropertyPath]:
    """Return `paths` without the lists that are only counted, if a source can count otherwise.

    Any value in a list yields its rows, and every row of a child table has its join column.
    """
    if not plan.counted_lists:
        return list(paths)
    parent_paths = {path[:depth] for path in paths for depth in range(len(path))}
    join_paths = {
        (list_path := parse_path(child.path)): (*list_path, PathSegment(next(iter(child.on))))
        for child in rule.source.lists
    }
    return [
        join_paths.get(path, path) if path in plan.counted_lists else path
        for path in paths
        if path not in plan.counted_lists or path not in parent_paths
    ]


def read_lookup_columns(rule: Rule, source: Source, lookup: Lookup) -> dict[str, ValueType]:
    """Return the type of each column of the table or file of `lookup`."""
    if lookup.file:
        return dict.fromkeys(read_lookup_header(rule.resolve_path(lookup.file)), "text")
    table = reflect_lookup_table(_require_database(source, lookup), lookup)
    return {column.name: column.type for column in table.columns.values()}


def _open_lookup_table(
    rule: Rule, source: Source, lookup: PlannedLookup, number_paths: Sequence[PropertyPath]
) -> LookupTable:
    if lookup.settings.file:
        number_columns = {path[-1].name for path in number_paths if path[:-1] == lookup.path}
        file = rule.resolve_path(lookup.settings.file)
        return load_file_lookup_table(file, lookup, number_columns)
    return create_sql_lookup_table(_require_database(source, lookup.settings), lookup)


def _require_database(source: Source, lookup: Lookup) -> SqlSource:
    if not isinstance(source, SqlSource):
        raise UsageError(
            f"{lookup.table} is not a .csv, .tsv or .xlsx file, and the source has no tables.",
            "Export the table to a file.",
        )
    return source
