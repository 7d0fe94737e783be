"""Declares the properties of a SQL source, from its columns and from Pega's catalog."""

from collections.abc import Mapping
from dataclasses import replace

from bix_studio.databases.columns import ReflectedColumn
from bix_studio.rules.property_path import PropertyPath
from bix_studio.rules.value_types import DataType
from bix_studio.sources.declarations import PropertyDeclaration
from bix_studio.sources.sql.pega_catalog import STANDARD_NAMES, CatalogProperty

COLUMN_ACCESS = "Read from its column"
STREAM_ACCESS = "Needs the stream function"
PAGE_ACCESS = "Needs the stream function: add the paths of its values"
COLLECTION_ACCESS = "Needs a Declare Index table, or picked rows and the stream function"

type Catalog = Mapping[str, CatalogProperty]


def restore_name(column: ReflectedColumn, catalog: Catalog) -> str:
    """Return the name of the Pega property whose column's letter case the database has folded."""
    folded_name = column.name.casefold()
    if folded_name in catalog:
        return catalog[folded_name].segment.name
    return STANDARD_NAMES.get(folded_name, column.name)


def declare_column(column: ReflectedColumn, catalog: Catalog) -> PropertyDeclaration:
    """Declare `column`. Pega stores some dates, numbers and flags in character columns."""
    data_type = DataType(column.type, precision=column.precision, scale=column.scale)
    listed = catalog.get(column.name.casefold())
    if listed and column.is_character and not listed.segment.mode:
        data_type = replace(listed.data_type, length=None)
    return PropertyDeclaration(data_type)


def declare_stream_properties(catalog: Catalog) -> dict[PropertyPath, PropertyDeclaration]:
    """Declare the properties in `catalog`, none of which has a column."""
    return {(listed.segment,): _declare_property(listed) for listed in catalog.values()}


def _declare_property(listed: CatalogProperty, *, is_in_list: bool = False) -> PropertyDeclaration:
    is_in_list = is_in_list or bool(listed.segment.mode)
    access = PAGE_ACCESS if listed.is_page and not listed.members else STREAM_ACCESS
    return PropertyDeclaration(
        listed.data_type,
        is_column=False,
        is_page=listed.is_page,
        access=COLLECTION_ACCESS if is_in_list else access,
        members={
            member.segment: _declare_property(member, is_in_list=is_in_list)
            for member in listed.members
        },
    )
