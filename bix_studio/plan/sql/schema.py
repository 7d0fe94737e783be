"""The plan in one dialect: the tables of a target database, with their keys and indexes."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from bix_studio.errors import ValidationIssue
from bix_studio.plan.sql.dialects import ColumnConstraints, Dialect, RowSizeLimits
from bix_studio.plan.tables import (
    EXTRACT_TIME_COLUMN,
    RESERVED_TABLE_NAMES,
    Column,
    Plan,
    Table,
    UniqueNameAllocator,
)
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import CASE_PATH, PropertyPath
from bix_studio.rules.value_types import DataType

KEY_LENGTH = 255

_BYTES_PER_CHARACTER = 4
_LENGTH_PREFIX_BYTES = 2
_MAX_INLINE_TEXT_BYTES = 257  # Longer text is stored off the page, behind a pointer.
_POINTER_BYTES = 21
_LARGE_OBJECT_BYTES = 12  # Its part of the declared row size.

_NAME = DataType(length=KEY_LENGTH)
_COUNT = DataType("integer")
_TIMESTAMP = DataType("datetime")
_RUN_FIELDS = {"pyRuleId": DataType(length=64), "pxExtractIdentifier": _NAME}
SUMMARY_FIELDS = {
    **_RUN_FIELDS,
    "pxApplication": DataType(),
    "pyRuleName": DataType(),
    "pxTotalClassInstanceCount": _COUNT,
    "pxFailedClassInstanceCount": _COUNT,
    EXTRACT_TIME_COLUMN: _TIMESTAMP,
    "pxExtractEndDateTime": _TIMESTAMP,
    "pxElapsedTime": DataType("double"),
    "pyWindowStart": _NAME,
    "pyWatermark": _NAME,
    "pyOutputCount": _COUNT,
}
DETAIL_FIELDS = {
    "pxDestinationFile": DataType(),
    "pyArchive": DataType(),
    "pyTable": DataType(),
    "pyPath": DataType(),
    "pxTotalInsertsCount": _COUNT,
    "pxTotalInstanceCount": _COUNT,
    "pyFileSize": _COUNT,
    "pzCheckSum": DataType(length=64),
}
_EXTRACT_TIME_FIELDS = {
    "pyRuleId": _RUN_FIELDS["pyRuleId"],
    "pxRunIdentifier": _NAME,
    "pyLastUpdateTime": _TIMESTAMP,
    **{
        name: SUMMARY_FIELDS[name]
        for name in (
            "pyRuleName",
            "pxTotalClassInstanceCount",
            "pxFailedClassInstanceCount",
            "pyWatermark",
        )
    },
}


class PlannedColumn(NamedTuple):
    """A column of the plan, with its name and type in one dialect."""

    name: str
    sql_type: str
    constraints: ColumnConstraints
    column: Column


@dataclass(frozen=True)
class PlannedTable:
    """A table of the plan, with its name, columns and keys in one dialect."""

    name: str
    fields: tuple[PlannedColumn, ...]
    table: Table
    primary_key: tuple[str, ...] = ()
    parent: PlannedTable | None = None
    is_shared: bool = False  # Other rules write it too, so it may already exist.

    def get_column_names(self, *roles: str) -> list[str]:
        """Return the names of the columns that have one of `roles`."""
        return [field.name for field in self.fields if field.column.role in roles]


@dataclass(frozen=True)
class SqlPlan:
    """All tables that a rule can write to a target database."""

    dialect: Dialect
    schema: str | None
    data_tables: tuple[PlannedTable, ...]
    removed_table: PlannedTable
    extract_time_table: PlannedTable
    summary_table: PlannedTable
    details_table: PlannedTable

    def get_all_tables(self) -> list[PlannedTable]:
        """Return every table, whether or not the rule's settings use it."""
        return [
            *self.data_tables,
            self.removed_table,
            self.extract_time_table,
            self.summary_table,
            self.details_table,
        ]

    def get_required_tables(self, rule: Rule) -> list[PlannedTable]:
        """Return the tables that `rule` writes, in creation order."""
        tables = list(self.data_tables)
        if rule.filter_criteria.use_last_updated_time_as_start:
            tables.append(self.removed_table)
        return [*tables, self.extract_time_table, *self.get_manifest_tables(rule)]

    def get_manifest_tables(self, rule: Rule) -> list[PlannedTable]:
        """Return the manifest tables if `rule` writes its manifest to the database."""
        if rule.file_specification.manifest == "database":
            return [self.summary_table, self.details_table]
        return []

    def qualify_name(self, name: str) -> str:
        """Return the quoted table name, with the schema if there is one."""
        return ".".join(map(self.dialect.quote_identifier, filter(None, (self.schema, name))))


def build_sql_plan(rule: Rule, plan: Plan, dialect: Dialect) -> SqlPlan:
    """Assign the names, types and keys of `dialect` to the tables of `plan`."""
    table_names = UniqueNameAllocator()
    key_lengths = _compute_key_lengths(plan, dialect)

    def build_table(
        table: Table, key_roles: tuple[str, ...], parent: PlannedTable | None = None
    ) -> PlannedTable:
        column_names = UniqueNameAllocator()
        fields = []
        for column in table.columns:
            name = column_names.allocate_name(dialect.normalize_identifier(column.name))
            sql_type, constraints = _get_declared_type(
                dialect, column.role, column.data_type, key_lengths.get(column.role)
            )
            if table.flat_path and column.role == "subscript":  # A parent may have no rows.
                constraints = replace(constraints, nullable=True)
            fields.append(PlannedColumn(name, sql_type, constraints, column))
        return PlannedTable(
            name=table_names.allocate_name(dialect.normalize_identifier(table.name)),
            fields=tuple(fields),
            table=table,
            primary_key=tuple(
                field.name for role in key_roles for field in fields if field.column.role == role
            ),
            parent=parent,
        )

    def build_shared_table(name: str, data_types: dict[str, DataType]) -> PlannedTable:
        columns = tuple(
            Column(column_name, "value", data_type) for column_name, data_type in data_types.items()
        )
        return replace(build_table(Table(CASE_PATH, name, columns), ()), is_shared=True)

    # The shared tables come first, so that they keep their names.
    shared_fields = (_EXTRACT_TIME_FIELDS, SUMMARY_FIELDS, _RUN_FIELDS | DETAIL_FIELDS)
    extract_time_table, summary_table, details_table = map(
        build_shared_table, RESERVED_TABLE_NAMES, shared_fields, strict=True
    )
    # The run precedes the subscripts, so that a child's key starts with its parent's.
    is_append = rule.file_specification.load == "append"
    key_roles = ("key", "run", "subscript") if is_append else ("key", "subscript")
    has_foreign_keys = rule.file_specification.foreign_keys
    data_tables: dict[PropertyPath | None, PlannedTable] = {}
    for table in plan.tables:
        parent = data_tables.get(table.parent_path) if has_foreign_keys else None
        data_tables[table.path] = build_table(table, () if table.flat_path else key_roles, parent)
    schema = rule.file_specification.schema
    return SqlPlan(
        dialect=dialect,
        schema=schema and dialect.normalize_identifier(schema),
        data_tables=tuple(data_tables.values()),
        removed_table=build_table(plan.removed_table, ("key", "run")),
        extract_time_table=extract_time_table,
        summary_table=summary_table,
        details_table=details_table,
    )


def _compute_key_lengths(plan: Plan, dialect: Dialect) -> dict[str, int]:
    """Return the length of the text columns in a primary key, by role.

    Where the size of a key is limited, the columns of the deepest key share that limit.
    """
    lengths = dict.fromkeys(("key", "run", "subscript"), KEY_LENGTH)
    if dialect.row_size_limits is None:
        return lengths
    key_count = len(plan.main_table.get_columns_by_role("key"))
    subscript_lists = [table.get_columns_by_role("subscript") for table in plan.tables]
    text_subscript_count = max(
        sum(column.data_type.type == "text" for column in subscripts)
        for subscripts in subscript_lists
    )
    max_depth = max(map(len, subscript_lists))
    available_length = dialect.row_size_limits.key_bytes // _BYTES_PER_CHARACTER - max_depth
    other_count = 1 + text_subscript_count  # The run identifier and the text subscripts.
    if (key_count + other_count) * KEY_LENGTH > available_length:
        lengths["key"] = min(KEY_LENGTH, available_length // 2 // key_count)
        remaining_length = available_length - key_count * lengths["key"]
        for role in ("run", "subscript"):
            lengths[role] = min(KEY_LENGTH, remaining_length // other_count)
    return lengths


@lru_cache(1024)
def _get_declared_type(
    dialect: Dialect, role: str, data_type: DataType, key_length: int | None
) -> tuple[str, ColumnConstraints]:
    sql_type, constraints = dialect.get_column_type(data_type)
    is_text = constraints.type == "text" or (role == "key" and not dialect.has_typed_keys)
    if key_length is not None and is_text:
        sql_type, constraints = dialect.get_column_type(DataType(length=key_length))
        sql_type += dialect.key_collation
    elif role == "subscript":
        sql_type = "INTEGER"
    return sql_type, replace(constraints, nullable=role == "value")


def find_oversized_tables(sql_plan: SqlPlan) -> list[ValidationIssue]:
    """Return an issue for each table that exceeds the dialect's column count or row size."""
    dialect = sql_plan.dialect
    issues = []
    for table in sql_plan.data_tables:
        column_count = len(table.fields)
        if column_count > dialect.max_columns:
            reason = f"{column_count:,} columns, and {dialect.label} allows {dialect.max_columns:,}"
        elif dialect.row_size_limits and _exceeds_row_size(table, dialect.row_size_limits):
            reason = f"rows that are too wide for {dialect.label}"
        else:
            continue
        hint = "Select fewer properties, or turn a page whose names are data into a group."
        issues.append(ValidationIssue("definition.properties", f"{table.name} has {reason}.", hint))
    return issues


def _exceeds_row_size(table: PlannedTable, limits: RowSizeLimits) -> bool:
    """Estimate the declared and the inline size of a row, and compare them with `limits`."""
    row_bytes = 0
    page_bytes = 0
    for field in table.fields:
        constraints = field.constraints
        if constraints.type != "text":
            declared_bytes = (constraints.precision or 16) // 2  # Two digits in a byte, or 8 bytes.
        elif constraints.length:
            declared_bytes = _BYTES_PER_CHARACTER * constraints.length + _LENGTH_PREFIX_BYTES
        else:
            declared_bytes = _LARGE_OBJECT_BYTES
        row_bytes += declared_bytes
        is_large_object = constraints.type == "text" and not constraints.length
        if not is_large_object and declared_bytes <= _MAX_INLINE_TEXT_BYTES:
            page_bytes += declared_bytes
        else:
            page_bytes += _POINTER_BYTES
    return row_bytes > limits.row_bytes or page_bytes > limits.page_bytes
