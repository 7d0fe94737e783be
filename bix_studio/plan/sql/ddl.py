"""CREATE and ALTER scripts, and the data dictionary."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bix_studio.plan.sql.dialects import ColumnConstraints, Dialect
from bix_studio.plan.sql.schema import PlannedColumn, PlannedTable, SqlPlan, find_oversized_tables
from bix_studio.plan.sql.views import PlannedView
from bix_studio.rules.value_types import NUMERIC_TYPES

# Constraints by table name, then by column name.
type ExistingTables = Mapping[str, Mapping[str, ColumnConstraints]]

# Pairs of a value type and a column type that stores all its values, where a product lacks it.
_STAND_IN_TYPES = (("boolean", "integer"), ("boolean", "decimal"), ("date", "datetime"))


class SchemaChange(NamedTuple):
    """One step of an ALTER script. Only a lossless one is executed without being edited."""

    statement: str
    is_lossless: bool


def build_create_script(
    sql_plan: SqlPlan, tables: Iterable[PlannedTable], views: Iterable[PlannedView] = ()
) -> str:
    """Build the script that creates `tables` and `views`, after comments with size warnings."""
    sections = [
        _format_comment(f"{issue.message} {issue.suggestion}")
        for issue in find_oversized_tables(sql_plan)
    ]
    dialect = sql_plan.dialect
    sections += [
        _format_comment(
            f"{table.name} has over {dialect.max_columns_by_default} columns, so it needs a table"
            f" space with larger pages than {dialect.label}'s default."
        )
        for table in sql_plan.data_tables
        if len(table.fields) > (dialect.max_columns_by_default or len(table.fields))
    ]
    sections += [_format_script(build_create_statements(sql_plan, table)) for table in tables]
    sections += [_format_script([view.create_statement]) for view in views]
    return "\n\n".join(sections) + "\n"


def build_create_statements(
    sql_plan: SqlPlan, table: PlannedTable, *, defer_constraints: bool = False
) -> list[str]:
    """Build the statements that create a table and its index.

    `defer_constraints` omits what `build_constraint_statements` adds.
    """
    dialect = sql_plan.dialect
    definitions = []
    for field in table.fields:
        definition = _format_column(dialect, field)
        definitions.append(definition if field.constraints.nullable else f"{definition} NOT NULL")
    if table.primary_key:
        definitions.append(f"PRIMARY KEY {_format_name_list(dialect, table.primary_key)}")
    elif dialect.surrogate_key:
        definitions.append(dialect.surrogate_key)
    if not defer_constraints:
        definitions += _iter_foreign_keys(sql_plan, table)
    name = sql_plan.qualify_name(table.name)
    command = "CREATE TABLE"
    if table.is_shared and dialect.has_if_not_exists:
        command += " IF NOT EXISTS"
    elif table.is_shared:
        command = dialect.create_guard_template.format(name.replace("'", "''")) + command
    body = ",\n  ".join(definitions)
    statements = [f"{command} {name} (\n  {body}\n){dialect.table_options}"]
    if not defer_constraints:
        statements += _iter_index_statements(sql_plan, table)
    return statements


def build_constraint_statements(sql_plan: SqlPlan, table: PlannedTable) -> list[str]:
    """Build the statements that add the foreign key and the index to an existing table."""
    name = sql_plan.qualify_name(table.name)
    statements = [f"ALTER TABLE {name} ADD {key}" for key in _iter_foreign_keys(sql_plan, table)]
    return [*statements, *_iter_index_statements(sql_plan, table)]


def get_foreign_key_name(dialect: Dialect, table_name: str) -> str:
    """Return the name of the foreign key from a child table to its parent."""
    return dialect.normalize_identifier(f"fk_{table_name}")


def list_schema_changes(
    sql_plan: SqlPlan,
    tables: Iterable[PlannedTable],
    existing: ExistingTables,
    dropped: Iterable[str] = (),
) -> list[SchemaChange]:
    """Return the steps that turn `existing` into `tables` and drop the tables `dropped`."""
    changes = [
        SchemaChange(f"DROP TABLE {sql_plan.qualify_name(name)}", is_lossless=False)
        for name in dropped
    ]
    for table in tables:
        if table.name in existing:
            changes += _iter_column_changes(sql_plan, table, existing[table.name])
        else:
            statements = build_create_statements(sql_plan, table)
            changes += [SchemaChange(statement, is_lossless=True) for statement in statements]
    return changes


def recreate_views(
    changes: Sequence[SchemaChange], views: Sequence[PlannedView], existing_names: Iterable[str]
) -> list[SchemaChange]:
    """Enclose the lossless steps, and also the others, in steps that drop and create `views`.

    A view fixes its columns when it is created, and can block changes to them. A target that has
    none of `views` among `existing_names` gets none.
    """
    folded_names = {name.casefold() for name in existing_names}
    existing_views = [view for view in views if view.name.casefold() in folded_names]
    if not existing_views:
        return list(changes)
    steps: list[SchemaChange] = []
    for is_lossless in (True, False):
        statements = [change.statement for change in changes if change.is_lossless is is_lossless]
        if statements:
            statements[:0] = [view.drop_statement for view in reversed(existing_views)]
            statements += [view.create_statement for view in views]
            steps += [SchemaChange(statement, is_lossless) for statement in statements]
            existing_views = list(views)
    return steps


def format_alter_script(changes: Sequence[SchemaChange]) -> str:
    """Format `changes` as a script, with the statements that could lose data commented out."""
    lossless_statements = [change.statement for change in changes if change.is_lossless]
    lossy_statements = [change.statement for change in changes if not change.is_lossless]
    summary = "." if lossy_statements else ": the tables can store what the rule writes."
    sections = [_format_script(lossless_statements) or f"-- Nothing needs adding{summary}"]
    if lossy_statements:
        warning = "These steps can lose data. Uncomment those that you want."
        sections.append(_format_comment(f"{warning}\n{_format_script(lossy_statements)}"))
    return "\n\n".join(sections) + "\n"


def can_store(available: ColumnConstraints, required: ColumnConstraints) -> bool:
    """Return whether a column with `available` can store every value that `required` allows."""
    if available.type in NUMERIC_TYPES and "double" not in (available.type, required.type):
        available = _convert_range_to_precision(available)
        required = _convert_range_to_precision(required)
    return (
        available.type == required.type
        and _is_within_limit(required.length, available.length)
        and _is_within_limit(required.scale, available.scale)
        and _is_within_limit(_count_integer_digits(required), _count_integer_digits(available))
    )


def build_data_dictionary(sql_plan: SqlPlan) -> list[tuple[str, ...]]:
    """Build a header row, then one row for each column with its property and types."""
    rows: list[tuple[str, ...]] = [("table", "column", "property", "role", "type", "sql_type")]
    for table in sql_plan.data_tables:
        for field in table.fields:
            column = field.column
            path = column.describe_source()
            rows.append(
                (table.name, field.name, path, column.role, column.data_type.type, field.sql_type)
            )
    return rows


def _iter_foreign_keys(sql_plan: SqlPlan, table: PlannedTable) -> Iterator[str]:
    dialect = sql_plan.dialect
    if parent := table.parent:
        name = dialect.quote_identifier(get_foreign_key_name(dialect, table.name))
        if dialect.qualifies_references:
            parent_name = sql_plan.qualify_name(parent.name)
        else:
            parent_name = dialect.quote_identifier(parent.name)
        yield (
            f"CONSTRAINT {name} FOREIGN KEY {_format_name_list(dialect, table.primary_key[:-1])}"
            f"\n    REFERENCES {parent_name} {_format_name_list(dialect, parent.primary_key)}"
        )


def _iter_index_statements(sql_plan: SqlPlan, table: PlannedTable) -> Iterator[str]:
    dialect = sql_plan.dialect
    if run_columns := table.get_column_names("run"):
        name = dialect.quote_identifier(dialect.normalize_identifier(f"ix_{table.name}"))
        columns = _format_name_list(dialect, run_columns)
        yield f"CREATE INDEX {name} ON {sql_plan.qualify_name(table.name)} {columns}"
    if table.table.flat_path:  # It has no primary key, and a replace load deletes by key.
        name = dialect.quote_identifier(dialect.normalize_identifier(f"kx_{table.name}"))
        columns = _format_name_list(dialect, table.get_column_names("key"))
        yield f"CREATE INDEX {name} ON {sql_plan.qualify_name(table.name)} {columns}"


def _iter_column_changes(
    sql_plan: SqlPlan, table: PlannedTable, existing_columns: Mapping[str, ColumnConstraints]
) -> Iterator[SchemaChange]:
    dialect = sql_plan.dialect
    command = f"ALTER TABLE {sql_plan.qualify_name(table.name)}"
    unmatched_names = {name.casefold(): name for name in existing_columns}
    for field in table.fields:
        name = unmatched_names.pop(field.name.casefold(), None)
        if name is None:
            action = dialect.add_column_template.format(_format_column(dialect, field))
            yield SchemaChange(f"{command} {action}", is_lossless=True)
            continue
        existing = existing_columns[name]
        if (
            table.is_shared
            or field.column.role != "value"
            or can_store(existing, field.constraints)
            or (field.constraints.type, existing.type) in _STAND_IN_TYPES
        ):
            continue
        if template := dialect.alter_column_template:
            collation_sql = existing.collation_sql if field.constraints.type == "text" else ""
            definition = " ".join(
                filter(None, (field.sql_type, collation_sql, existing.attributes_sql))
            )
            action = template.format(dialect.quote_identifier(name), definition)
            yield SchemaChange(f"{command} {action}", can_store(field.constraints, existing))
        else:
            instruction = f"rebuild {table.name} with {name} as {field.sql_type}"
            yield SchemaChange(
                f"{dialect.label} cannot change a type: {instruction}", is_lossless=False
            )
    if not table.is_shared:
        for name in unmatched_names.values():
            action = f"DROP COLUMN {dialect.quote_identifier(name)}"
            yield SchemaChange(f"{command} {action}", is_lossless=False)


def _is_within_limit(size: int | None, limit: int | None) -> bool:
    """Compare two sizes, of which None is unlimited."""
    return limit is None or (size is not None and size <= limit)


def _convert_range_to_precision(constraints: ColumnConstraints) -> ColumnConstraints:
    """Express an integer column as a decimal one, so that the two can be compared."""
    if not constraints.value_range:
        return constraints
    precision = len(str(constraints.value_range[1]))
    return replace(constraints, type="decimal", precision=precision, scale=0)


def _count_integer_digits(constraints: ColumnConstraints) -> int | None:
    return constraints.precision and constraints.precision - (constraints.scale or 0)


def _format_column(dialect: Dialect, field: PlannedColumn) -> str:
    return f"{dialect.quote_identifier(field.name)} {field.sql_type}"


def _format_name_list(dialect: Dialect, names: Iterable[str]) -> str:
    return f"({', '.join(map(dialect.quote_identifier, names))})"


def _format_script(statements: Iterable[str]) -> str:
    return "\n".join(f"{statement};" for statement in statements)


def _format_comment(text: str) -> str:
    """Comment out every line, because an identifier may contain a line break."""
    return "\n".join(f"-- {line}" for line in text.splitlines())
