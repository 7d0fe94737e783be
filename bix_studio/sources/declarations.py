"""What a source's own metadata says about its properties, as opposed to what a scan finds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from bix_studio.rules.property_path import PathSegment, PropertyPath
from bix_studio.rules.value_types import DataType


@dataclass(frozen=True)
class PropertyDeclaration:
    """A column, or a property that only a catalog lists."""

    data_type: DataType = field(default_factory=DataType)
    is_column: bool = True
    can_expand: bool = False  # A path may lead into the column's JSON, XML or array.
    is_page: bool = False
    access: str = ""  # How the property can be read, if the document cannot.
    members: Mapping[PathSegment, PropertyDeclaration] = field(default_factory=dict)  # Of a page.


type Declarations = Mapping[PropertyPath, PropertyDeclaration]


def apply_known_paths(
    declarations: Declarations, known_paths: Iterable[PropertyPath]
) -> Declarations:
    """Keep the letter case that `known_paths` use, and expand no column that is one of them."""
    leaves = set(known_paths)
    names = {
        (path[:depth], segment.name.casefold()): segment.name
        for path in leaves
        for depth, segment in enumerate(path)
    }
    adapted = {}
    for path, declaration in declarations.items():
        name = names.get((path[:-1], path[-1].name.casefold()), path[-1].name)
        known_path = (*path[:-1], path[-1]._replace(name=name))
        can_expand = declaration.can_expand and known_path not in leaves
        adapted[known_path] = replace(declaration, can_expand=can_expand)
    return adapted
