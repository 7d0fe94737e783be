"""The names and types of Pega's properties: standard ones, and those in `pr4_rule_property`."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

import sqlalchemy as sa

from bix_studio.databases.database import Database
from bix_studio.databases.expressions import build_in_clause
from bix_studio.errors import BixError, CancelledError
from bix_studio.rules.model import ValueType
from bix_studio.rules.property_path import GROUP, LIST, PathSegment
from bix_studio.rules.value_types import DataType
from bix_studio.sources.sql.reflection import ReflectedTable, reflect_table

PROPERTY_TABLE = "pr4_rule_property"
MAX_PAGE_DEPTH = 3
MAX_MEMBER_COUNT = 20_000  # Pages are followed one level deeper only within this total.

_LAYOUT_COLUMNS = ("pzInsKey", "pxObjClass", "pzPVStream")
_PROPERTY_COLUMNS = (
    "pyClassName",
    "pyPropertyName",
    "pyPropertyMode",
    "pyStringType",
    "pyMaxLength",
)
_PAGE_CLASS_COLUMN = "pyPageClass"  # Not every installation exposes it.
_CLASSES_PER_QUERY = 500
# The directed parents of a case type. A class's own parent is stored only in its binary stream.
_BASE_CLASSES = ("Work-Cover-", "Work-Object-", "Work-", "@baseclass")
_VALUE_TYPES: dict[str, ValueType] = {
    "integer": "integer",
    "decimal": "decimal",
    "double": "double",
    "truefalse": "boolean",
    "date": "date",
    "datetime": "datetime",
    "timeofday": "time",
}
# The columns of the standard work and index tables.
_STANDARD_NAMES = """
    pzInsKey pxObjClass pxInsName pyID pyLabel pyDescription pxApplication pxApplicationVersion
    pyEventID pzPVStream pxCreateDateTime pxCreateOperator pxCreateOpName pxCreateSystemID
    pxUpdateDateTime pxUpdateOperator pxUpdateOpName pxUpdateSystemID pxSaveDateTime
    pxCommitDateTime pxCoverInsKey pxCoveredCount pxCoveredCountOpen pxCoveredCountUnsatisfied
    pyStatusWork pxCurrentStage pxCurrentStageLabel pxUrgencyWork pxFlowCount pyAgeFromDate
    pyReopenCount pyReopenTimestamp pySLAName pySLAGoal pySLADeadline pyElapsedPastGoal
    pyElapsedPastDeadline pyElapsedStatusNew pyElapsedStatusOpen pyElapsedStatusPending
    pyEffortActual pyEffortEstimate pyEffortEstimateTimestamp pyResolutionCost pyOrigOrg
    pyOrigDivision pyOrigOrgUnit pyOrigUserID pyOrigUserDivision pyOrigUserWorkgroup pyOwnerOrg
    pyOwnerDivision pyOwnerOrgUnit pyResolvedTimestamp pyResolvedTime pyResolvedUserID
    pyResolvedUserWorkgroup pyResolvedOrg pyResolvedDivision pyResolvedOrgUnit pxInsIndexedKey
    pxInsIndexedClass pxIndexCount pxIndexPurpose pxPartyRole pyWorkPartyUri pyFullName
"""
STANDARD_NAMES = {name.casefold(): name for name in _STANDARD_NAMES.split()}


class CatalogProperty(NamedTuple):
    """One property of a class. A page has the `members` of its own class, if that is known."""

    segment: PathSegment
    data_type: DataType
    is_page: bool
    page_class: str = ""
    members: tuple[CatalogProperty, ...] = ()


type _Properties = dict[str, CatalogProperty]  # By case-folded name.


def has_pega_layout(table: ReflectedTable) -> bool:
    """Return whether `table` has one of the columns that identify a Pega table."""
    return any(map(table.find_column, _LAYOUT_COLUMNS))


def load_properties(database: Database, class_names: Iterable[str]) -> dict[str, CatalogProperty]:
    """Return the own and inherited properties of the classes, by case-folded name.

    The result is empty if no schema has a readable `pr4_rule_property`.
    """
    ancestors = [*_list_pattern_ancestors(class_names), *_BASE_CLASSES]
    with database.open_inspector() as inspector:
        schemas = dict.fromkeys([inspector.default_schema_name, *inspector.get_schema_names()])
        if database.backend.schemas_are_databases:  # The others belong to other systems.
            schemas = {inspector.default_schema_name: None}
    for schema in schemas:
        try:
            return _CatalogReader(database, schema).read_properties(ancestors)
        except CancelledError:
            raise
        except BixError:  # The table is absent, or the user may not read it.
            continue
    return {}


def _list_pattern_ancestors(class_names: Iterable[str]) -> list[str]:
    """Return the classes and their name prefixes but _BASE_CLASSES, the most specific first."""
    prefixes = set()
    for name in class_names:
        prefixes.add(name)
        for index, character in enumerate(name):
            if character == "-":
                prefixes |= {name[:index], name[: index + 1]}
    return sorted(prefixes.difference(_BASE_CLASSES), key=lambda name: (-len(name), name))


class _CatalogReader:
    """Reads the `pr4_rule_property` of one schema, with one query for each level of pages."""

    def __init__(self, database: Database, schema: str | None) -> None:
        self._database = database
        with database.open_inspector() as inspector:
            self._table = reflect_table(database.backend, inspector, schema, PROPERTY_TABLE)
        self._own_properties: dict[str, _Properties] = {}  # By case-folded class name.

    def read_properties(self, ancestors: list[str]) -> _Properties:
        """Return the properties of `ancestors`, with the members of their pages."""
        self._load_classes(ancestors)
        properties = self._merge_classes(ancestors)
        members_by_class: dict[str, list[CatalogProperty]] = {}
        class_counts = Counter(listed.page_class for listed in properties.values())
        depth = 0
        member_count = 0
        while depth < MAX_PAGE_DEPTH:
            del class_counts[""]
            self._load_classes(_list_pattern_ancestors(class_counts))
            next_counts = Counter[str]()
            for name, page_count in class_counts.items():
                members = self._merge_classes(_list_pattern_ancestors([name])).values()
                members_by_class[name] = list(members)
                for member in members:
                    next_counts[member.page_class] += page_count
            member_count += next_counts.total()
            if member_count > MAX_MEMBER_COUNT:
                break
            class_counts = next_counts
            depth += 1
        return {
            name: _add_members(listed, members_by_class, depth)
            for name, listed in properties.items()
        }

    def _merge_classes(self, ancestors: list[str]) -> _Properties:
        properties: _Properties = {}
        for name in reversed(ancestors):
            properties |= self._own_properties[name.casefold()]
        return dict(sorted(properties.items()))

    def _load_classes(self, class_names: list[str]) -> None:
        new_names = [name for name in class_names if name.casefold() not in self._own_properties]
        self._own_properties |= {name.casefold(): {} for name in new_names}
        for names in batched(new_names, _CLASSES_PER_QUERY, strict=False):
            for class_name, name, mode, *details in self._database.fetch_all(
                self._build_query(list(names))
            ):
                if name and mode and not mode.startswith("Java"):  # A qualifier rule has no mode.
                    own_properties = self._own_properties.setdefault(class_name.casefold(), {})
                    own_properties[name.casefold()] = _parse_property(name, mode, *details)

    def _build_query(self, class_names: list[str]) -> sa.Executable:
        table = self._table
        clause = table.build_clause()
        columns = [clause.c[table.require_column(name).name] for name in _PROPERTY_COLUMNS]
        if page_class := table.find_column(_PAGE_CLASS_COLUMN):
            columns.append(clause.c[page_class.name])
        statement = sa.select(*columns).where(build_in_clause(columns[0], class_names))
        # A key ends with its creation time, so newer versions follow.
        key = table.find_column("pzInsKey")
        return statement.order_by(clause.c[key.name]) if key else statement


def _add_members(
    listed: CatalogProperty, members_by_class: dict[str, list[CatalogProperty]], depth: int
) -> CatalogProperty:
    if not depth or not listed.page_class:
        return listed
    members = members_by_class[listed.page_class]
    return listed._replace(
        members=tuple(_add_members(member, members_by_class, depth - 1) for member in members)
    )


def _parse_property(
    name: str, mode: str, string_type: str | None, max_length: object, page_class: str | None = None
) -> CatalogProperty:
    collection_mode = ""
    if mode.endswith("List"):
        collection_mode = LIST
    elif mode.endswith("Group"):
        collection_mode = GROUP
    value_type = _VALUE_TYPES.get((string_type or "").replace(" ", "").casefold(), "text")
    length = None
    with suppress(ValueError):
        length = int(float(str(max_length))) or None
    data_type = DataType(value_type, length if value_type == "text" else None)
    is_page = mode.startswith("Page")
    page_class = page_class if is_page and page_class else ""
    return CatalogProperty(PathSegment(name, collection_mode), data_type, is_page, page_class)
