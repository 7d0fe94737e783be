"""Adds columns to a database target for the properties that Get All Properties discovers."""

from contextlib import closing

from bix_studio.engine.endpoints import resolve_endpoint
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
lazy from bix_studio.databases.database import Database
lazy from bix_studio.databases.expressions import execute_statements
lazy from bix_studio.outputs.database.reflection import TargetCatalog


def extends_target(rule: Rule) -> bool:
    """Return whether a run of the unexpanded `rule` adds the columns that its target lacks."""
    return (
        rule.definition.all_properties
        and rule.file_specification.create_tables
        and get_output_format(rule).is_database
    )


def add_missing_columns(rule: Rule) -> list[str]:
    """Add the value columns of the expanded `rule` to the existing tables. Return notices."""
    endpoint = resolve_endpoint(rule, rule.file_specification)
    with closing(Database(endpoint, read_only=False)) as database:
        catalog = TargetCatalog(database, rule, build_plan(rule))
        dialect = catalog.sql_plan.dialect
        statements = {}
        for planned in catalog.sql_plan.data_tables:
            table = catalog.get_target_table(planned)
            existing_columns = {mapping.column for mapping in table.mappings}
            command = f"ALTER TABLE {catalog.sql_plan.qualify_name(table.name)}"
            for field in planned.fields:
                if field.column.role == "value" and field.column not in existing_columns:
                    definition = f"{dialect.quote_identifier(field.name)} {field.sql_type}"
                    action = dialect.add_column_template.format(definition)
                    statements[f"{table.name}.{field.name}"] = f"{command} {action}"
        if statements:
            with database.connect() as connection, connection.begin():
                execute_statements(connection, *statements.values())
    return [f"The column {name} was added to the target." for name in statements]
