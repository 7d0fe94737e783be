"""Exports a rule's schema as a CREATE or ALTER script, an XSD or a data dictionary."""

import csv
import io
from collections.abc import Callable
from contextlib import closing

from bix_studio.databases.dialects import DEFAULT_DIALECT, get_dialect
from bix_studio.errors import UsageError, ValidationIssue
from bix_studio.messages import Message, name_setting
from bix_studio.plan.sql.ddl import (
    SchemaChange,
    build_create_script,
    build_data_dictionary,
    format_alter_script,
    list_schema_changes,
    recreate_views,
)
from bix_studio.plan.sql.dialects import Dialect
from bix_studio.plan.sql.renames import plan_renames
from bix_studio.plan.sql.schema import SqlPlan, build_sql_plan, find_oversized_tables
from bix_studio.plan.sql.views import build_latest_views
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.connections import get_saved_connection
lazy from bix_studio.databases.database import Database
lazy from bix_studio.engine.all_properties import expand_all_properties
lazy from bix_studio.engine.endpoints import compute_state_key, open_source, resolve_endpoint
lazy from bix_studio.engine.run.resources import load_executed_rule
lazy from bix_studio.outputs.database.reflection import TargetCatalog
lazy from bix_studio.outputs.formula_guard import escape_row_formulas
lazy from bix_studio.plan.xml.xsd import generate_xsd


def get_default_dialect(rule: Rule) -> Dialect:
    """Return the dialect of the rule's target database, or PostgreSQL if it has none."""
    spec = rule.file_specification
    if spec.connection:
        return get_dialect(get_saved_connection(spec.connection).product)
    return get_dialect(spec.url) if spec.url else DEFAULT_DIALECT


def resolve_all_properties(rule: Rule, check_cancelled: Callable[[], None] = lambda: None) -> Rule:
    """Return `rule` with Get All Properties expanded, which opens and scans the source."""
    if not rule.definition.all_properties:
        return rule
    with open_source(rule) as source:
        return expand_all_properties(
            rule, RunOptions(), source, on_progress=lambda *_: check_cancelled()
        )


def find_design_warnings(rule: Rule, dialect: Dialect | None = None) -> list[ValidationIssue]:
    """Return the database limits that the tables of a valid rule could exceed."""
    if not get_output_format(rule).is_database:
        return []
    return find_oversized_tables(_build_sql_plan(rule, dialect or get_default_dialect(rule)))


def _build_sql_plan(rule: Rule, dialect: Dialect) -> SqlPlan:
    return build_sql_plan(rule, build_plan(rule), dialect)


def export_schema(export_type: str, rule: Rule, dialect: Dialect) -> str:
    """Generate `export_type`: create, alter, since (the last run), dictionary or xsd."""
    match export_type:
        case "alter":
            return generate_alter_ddl(rule, dialect)
        case "since":
            return generate_alter_ddl(rule, dialect, against_last_run=True)
        case "dictionary":
            return generate_data_dictionary(rule, dialect)
        case "xsd":
            return generate_xml_schema(rule)
        case _:
            return generate_create_ddl(rule, dialect)


def generate_create_ddl(rule: Rule, dialect: Dialect) -> str:
    """Generate the script that creates every table that `rule` writes."""
    sql_plan = _build_sql_plan(rule, dialect)
    views = build_latest_views(rule, sql_plan)
    return build_create_script(sql_plan, sql_plan.get_required_tables(rule), views)


def generate_alter_ddl(rule: Rule, dialect: Dialect, *, against_last_run: bool = False) -> str:
    """Generate the script that migrates the target's tables to `rule`.

    With `against_last_run`, or without a target, it migrates the tables of the rule's last run.
    """
    if has_target(rule) and not against_last_run:
        return format_alter_script(plan_target_changes(rule))
    return format_alter_script(_plan_changes_since_last_run(rule, dialect))


def has_target(rule: Rule) -> bool:
    """Return whether `rule` names a target database."""
    return bool(rule.file_specification.url or rule.file_specification.connection)


def plan_target_changes(rule: Rule) -> list[SchemaChange]:
    """Return the steps that migrate the tables of the live target to `rule`."""
    spec = rule.file_specification
    with closing(Database(resolve_endpoint(rule, spec), read_only=False)) as database:
        catalog = TargetCatalog(database, rule, build_plan(rule))
        with database.open_inspector() as inspector:
            view_names = inspector.get_view_names(catalog.sql_plan.schema)
        previous_catalog = catalog
        if previous_rule := _find_last_loaded_rule(rule):
            previous_catalog = TargetCatalog(database, previous_rule, build_plan(previous_rule))
    if any(map(catalog.has_key_of_other_load_mode, catalog.sql_plan.data_tables)):
        raise UsageError(
            Message(
                t"The target's primary keys were not made for"
                t" {name_setting('file_specification.load')} = {spec.load}."
            ),
            "Restore the previous value of load, or load into new tables.",
        )
    existing_tables = previous_catalog.get_column_constraints() | catalog.get_column_constraints()
    renames = plan_renames(previous_catalog.sql_plan, catalog.sql_plan, existing_tables)
    tables = catalog.apply_target_names(catalog.sql_plan.get_required_tables(rule))
    orphaned_names = [name for name in catalog.orphaned_tables if name not in renames.old_names]
    changes = [
        *renames.changes,
        *list_schema_changes(catalog.sql_plan, tables, renames.tables, orphaned_names),
    ]
    return recreate_views(changes, build_latest_views(rule, catalog.sql_plan), view_names)


def _find_last_loaded_rule(rule: Rule) -> Rule | None:
    """Return `rule` as it last ran with the same source and target."""
    for subclasses in (False, True):
        state_key = compute_state_key(rule, RunOptions(subclasses=subclasses))
        if last_run := runs.find_last_unrestricted_run(rule.identity, state_key):
            return load_executed_rule(last_run)
    return None


def _plan_changes_since_last_run(rule: Rule, dialect: Dialect) -> list[SchemaChange]:
    last_run = runs.find_last_unrestricted_run(rule.identity)
    if not last_run:
        raise UsageError(
            "There is nothing to compare with: the rule has no target and has not run.",
            "Use the CREATE script.",
        )
    previous_rule = load_executed_rule(last_run)
    sql_plan = _build_sql_plan(rule, dialect)
    previous_plan = _build_sql_plan(previous_rule, dialect)
    existing_tables = {
        table.name: {field.name: field.constraints for field in table.fields}
        for table in previous_plan.get_required_tables(previous_rule)
    }
    renames = plan_renames(previous_plan, sql_plan, existing_tables)
    planned_names = {table.name for table in sql_plan.get_all_tables()}
    orphaned_names = [name for name in reversed(renames.tables) if name not in planned_names]
    tables = sql_plan.get_required_tables(rule)
    return [
        *renames.changes,
        *list_schema_changes(sql_plan, tables, renames.tables, orphaned_names),
    ]


def generate_data_dictionary(rule: Rule, dialect: Dialect) -> str:
    """Generate a CSV description of every output column."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for row in build_data_dictionary(_build_sql_plan(rule, dialect)):
        writer.writerow(escape_row_formulas(row))
    return buffer.getvalue()


def generate_xml_schema(rule: Rule) -> str:
    """Generate the XSD of the rule's XML output."""
    return generate_xsd(rule, build_plan(rule))
