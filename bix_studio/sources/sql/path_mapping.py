"""Maps property paths to the columns of a table and its child tables."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from bix_studio.databases.columns import ReflectedColumn
from bix_studio.rules.model import ChildList, Scalar
from bix_studio.rules.property_path import (
    CASE_PATH,
    PropertyPath,
    get_table_path,
)
from bix_studio.sources.base import ReadRequest
from bix_studio.sources.sql.child_tables import JoinPair, TableNode
from bix_studio.sources.sql.nested_columns import NestedColumn
from bix_studio.sources.sql.pega_catalog import has_pega_layout
from bix_studio.sources.sql.reflection import ReflectedTable


@dataclass(frozen=True)
class PathMapping:
    """The tables of a source and their settings, by the path of their rows."""

    tables: Mapping[PropertyPath, ReflectedTable]
    child_lists: Mapping[PropertyPath, ChildList]
    document_column: ReflectedColumn | None
    contains_documents: Callable[[ReflectedColumn], bool]  # Probes a column of the main table.

    def get_owner_path(self, path: PropertyPath) -> PropertyPath:
        """Return the path of the innermost child table that contains `path`, or CASE_PATH."""
        prefixes = (prefix for prefix in self.child_lists if path[: len(prefix)] == prefix)
        return max(prefixes, key=len, default=CASE_PATH)

    def find_column(self, path: PropertyPath) -> ReflectedColumn | None:
        """Return the column that stores `path`. The document column stores no property."""
        owner_path = self.get_owner_path(path)
        if len(path) != len(owner_path) + 1 or path[-1].mode:
            return None
        column = self.tables[owner_path].find_column(path[-1].name)
        return column if owner_path or column != self.document_column else None

    def find_nested_column(self, path: PropertyPath) -> ReflectedColumn | None:
        """Return the column whose JSON, XML or array contains `path`."""
        owner_path = self.get_owner_path(path)
        if path == owner_path or (len(path) == len(owner_path) + 1 and not path[-1].mode):
            return None
        column = self.tables[owner_path].find_column(path[len(owner_path)].name)
        return column if column and self.can_expand(owner_path, column) else None

    def can_expand(self, table_path: PropertyPath, column: ReflectedColumn) -> bool:
        """Return whether a path that starts with the name of `column` leads into that column."""
        has_document = not table_path and self.document_column is not None
        if (
            column.type != "text"
            or column.is_binary
            or (has_document and column == self.document_column)
        ):
            return False
        if column.is_json or column.is_array or not has_document:
            return True
        # An ordinary text column may have the name of one of the document's pages.
        return not has_pega_layout(self.tables[CASE_PATH]) and self.contains_documents(column)

    def _build_nested_columns(
        self, table_path: PropertyPath, request: ReadRequest
    ) -> tuple[NestedColumn, ...]:
        paths_by_name: dict[tuple[ReflectedColumn, str], list[PropertyPath]] = defaultdict(list)
        for path in dict.fromkeys(request.paths):
            if self.get_owner_path(path) == table_path and (
                column := self.find_nested_column(path)
            ):
                relative_path = path[len(table_path) :]
                paths_by_name[column, relative_path[0].name].append(relative_path)
        return tuple(
            NestedColumn(
                column,
                tuple(paths),
                frozenset(path for path in paths if table_path + path in request.json_paths),
            )
            for (column, _), paths in paths_by_name.items()
        )

    def build_node(self, table_path: PropertyPath, request: ReadRequest) -> TableNode:
        """Build the tree of the tables at and below `table_path` that have a requested path."""
        table = self.tables[table_path]
        own_columns = {
            path: column
            for path in request.paths
            if path[:-1] == table_path and (column := self.find_column(path))
        }
        children = tuple(
            self.build_node(child_path, request)
            for child_path in self.child_lists
            if get_table_path(child_path[:-1]) == table_path
            and any(path[: len(child_path)] == child_path for path in request.paths)
        )
        node = TableNode(
            path=table_path,
            table=table,
            columns=own_columns,
            children=children,
            nested_columns=self._build_nested_columns(table_path, request),
            json_paths=request.json_paths.intersection(own_columns),
        )
        if table_path == CASE_PATH:
            return node
        settings = self.child_lists[table_path]
        parent = self.tables[get_table_path(table_path[:-1])]
        join_pairs = tuple(
            JoinPair(table.require_column(child_name), parent.require_column(parent_name))
            for child_name, parent_name in settings.on.items()
        )
        # A total order gives the same subscripts in every run.
        tie_breakers = table.primary_key or [
            column.name
            for column in table.columns.values()
            if column.is_character or column.type != "text"
        ]
        order_by = map(table.require_column, (*settings.order_by, *tie_breakers))
        required_values = tuple(
            (table.require_column(name), _to_parameter(table.require_column(name), value))
            for name, value in settings.where.items()
        )
        return replace(
            node,
            join_pairs=join_pairs,
            order_by=tuple(dict.fromkeys(order_by)),
            required_values=required_values,
        )


def _to_parameter(column: ReflectedColumn, value: Scalar) -> object:
    """Convert a value of a child table's `where` to a parameter that every driver binds."""
    if column.type == "boolean" and str(value).casefold() in ("true", "false"):
        return str(value).casefold() == "true"
    return value if isinstance(value, bool | int) and column.type != "text" else str(value)
