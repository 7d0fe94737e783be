"""Lists the pages that a rule's lookups and its source's foreign keys add to the property tree."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import sqlalchemy as sa

from bix_studio.engine.endpoints import open_source
from bix_studio.engine.shaping import read_lookup_columns
from bix_studio.errors import BixError
from bix_studio.plan.tables import UniqueNameAllocator
from bix_studio.rules.edits import try_parse_path
from bix_studio.rules.model import Lookup, Rule, ValueType
from bix_studio.rules.property_path import PathSegment, PropertyPath, format_path, parse_path
from bix_studio.sources.discovery.inference import DiscoveredProperty
from bix_studio.sources.kind import require_valid_settings
from bix_studio.sources.sql.reflection import ReflectedTable, reflect_table
from bix_studio.sources.sql.source import SqlSource

MAX_LOOKUP_DEPTH = 3
MAX_FOREIGN_KEY_PAGES = 200


class LookupPage(NamedTuple):
    """A lookup, and the page with its columns."""

    lookup: Lookup
    page: DiscoveredProperty


def discover_lookup_pages(rule: Rule) -> list[LookupPage]:
    """Return the rule's readable lookups and one for each outgoing foreign key, parents first."""
    require_valid_settings(rule.source)
    pages: dict[PropertyPath, LookupPage] = {}
    with open_source(rule) as source:
        if isinstance(source, SqlSource):
            with source.database.open_inspector() as inspector:
                for page in _iter_foreign_key_pages(rule, source, inspector):
                    pages[page.page.path] = page
        for lookup in rule.source.lookups:
            path = try_parse_path(lookup.path)
            if path and (path not in pages or pages[path].lookup != lookup):
                with suppress(BixError):  # The preview reports the error.
                    column_types = read_lookup_columns(rule, source, lookup)
                    pages[path] = _build_page(lookup, column_types)
    return sorted(pages.values(), key=lambda page: len(page.page.path))


def list_lookup_columns(rule: Rule, lookup: Lookup) -> list[str]:
    """Return the column names of the table or file of `lookup`."""
    with open_source(rule) as source:
        return list(read_lookup_columns(rule, source, lookup))


def _build_page(lookup: Lookup, column_types: dict[str, ValueType]) -> LookupPage:
    path = parse_path(lookup.path)
    columns = tuple(
        DiscoveredProperty((*path, PathSegment(name)), value_type)
        for name, value_type in column_types.items()
    )
    return LookupPage(lookup, DiscoveredProperty(path, children=columns))


def _iter_foreign_key_pages(
    rule: Rule, source: SqlSource, inspector: sa.Inspector
) -> Iterator[LookupPage]:
    """Follow the foreign keys of the source's tables breadth-first, except those to a parent."""
    reflect = cache(partial(reflect_table, source.database.backend, inspector))
    parent_joins = {parse_path(child.path): set(child.on) for child in rule.source.lists}
    queue: list[tuple[PropertyPath, ReflectedTable, int]] = [
        (path, table, 0) for path, table in source.tables.items()
    ]
    for path, table, depth in queue:
        if depth == MAX_LOOKUP_DEPTH or len(queue) > MAX_FOREIGN_KEY_PAGES:
            break
        foreign_keys = []
        with suppress(sa.exc.NoSuchTableError):  # The source is a query.
            foreign_keys = inspector.get_foreign_keys(table.name, table.schema)
        list_names = (other[-1].name for other in parent_joins if other[:-1] == path)
        names = UniqueNameAllocator([*table.columns, *list_names])
        key_counts = Counter(key["referred_table"] for key in foreign_keys)
        for key in foreign_keys:
            columns = key["constrained_columns"]
            if set(columns) == parent_joins.get(path) or not key["referred_columns"]:
                continue
            name = key["referred_table"]
            try:
                referred_table = reflect(key["referred_schema"] or table.schema, name)
            except BixError:  # The user has no grant on that table.
                continue
            table_name = name
            if referred_table.schema not in (None, source.tables[()].schema):
                table_name = f"{referred_table.schema}.{name}"
            if key_counts[name] > 1 or name == table.name:
                name = re.sub(r"_id$|_ID$|Id$", "", columns[0])
            if names.is_used(name):
                name = f"{name}_row"
            page_path = (*path, PathSegment(names.allocate_name(name)))
            join = dict(zip(key["referred_columns"], columns, strict=True))
            yield _build_page(
                Lookup(path=format_path(page_path), table=table_name, on=join),
                {column.name: column.type for column in referred_table.columns.values()},
            )
            queue.append((page_path, referred_table, depth + 1))
