"""Commands for creating and checking a rule: sample, new, check, preview, ddl and freeze."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bix_studio.cli.common import (
    PATH_TYPE,
    add_run_options,
    escape_control_characters,
    load_rule_file,
    print_line,
    print_table,
    rule_argument,
    rule_file_argument,
)
from bix_studio.errors import UsageError
from bix_studio.formatting import format_count, truncate_text
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import format_path
from bix_studio.rules.run_options import RunOptions
from bix_studio.sources.discovery.personal_data import find_personal_data
lazy from bix_studio.cli.progress import open_progress_bar
lazy from bix_studio.databases.dialects import get_dialect
lazy from bix_studio.engine.design.connectivity import check_connectivity
lazy from bix_studio.engine.design.preview import preview_rule
lazy from bix_studio.engine.design.rule_generation import (
    create_blank_rule,
    describe_key,
    generate_rule,
    parse_source_location,
)
lazy from bix_studio.engine.design.schema_export import (
    export_schema,
    find_design_warnings,
    get_default_dialect,
    plan_target_changes,
    resolve_all_properties,
)
lazy from bix_studio.engine.design.target_migration import apply_lossless_changes
lazy from bix_studio.plan.tables import build_plan, pin_generated_names
lazy from bix_studio.rules.serializer import format_toml_value
lazy from bix_studio.rules.writer import save_rule
lazy from bix_studio.sample.rules import write_sample
lazy from bix_studio.sources.discovery.discover import DiscoveryResult

MAX_LISTED_CLASSES = 20
MAX_CELL_WIDTH = 80
MAX_PREVIEW_ROWS_PER_CASE = 5


@click.command("sample")
@click.argument("directory", metavar="DIR", type=PATH_TYPE)
@click.option(
    "--cases",
    "case_count",
    type=click.IntRange(0),
    default=2000,
    show_default=True,
    help="The number of cases to generate.",
)
def create_sample(directory: Path, case_count: int) -> None:
    """Write a sample case database and one rule for each output format."""
    rule_files = write_sample(directory, case_count)
    print_line(f"Wrote {case_count:,} sample claims to {directory / 'claims.db'}, and these rules:")
    for rule_file in rule_files:
        print_line(f"  {rule_file}")
    print_line(f"Try: bix run {rule_files[0]}")


@click.command("new")
@click.argument("source")
@rule_file_argument
@click.option("--table", help="The table or view; use schema.table outside the default schema.")
@click.option("--query", metavar="SQL", help="A SELECT statement to read in place of a table.")
@click.option("--class", "class_name", metavar="NAME", help="Extract only the cases of this class.")
@click.option(
    "--records", metavar="PATH", help="The path of the cases in a file, such as .releases()"
)
@click.option(
    "--key", multiple=True, metavar="NAME", help="The key; repeat the option for a composite key."
)
@click.option(
    "--document", metavar="COLUMN", help="The column that contains each case as JSON or XML."
)
@click.option("--encoding", help="The encoding of files that are not Unicode, such as cp1252.")
@click.option("--sheet", metavar="NAME", help="XLSX: the worksheet.")
@click.option(
    "--header-row",
    type=click.IntRange(0, 10_000),
    metavar="N",
    help="The number of the row of column names; 0 if there is none.",
)
@click.option(
    "--delimiter",
    callback=lambda context, option, text: "\t" if text in ("tab", "\\t") else text,
    help="CSV: the field separator, or tab.",
)
@click.option(
    "--decimal-separator", type=click.Choice([".", ","]), help="That of a file's numbers."
)
@click.option("--data-view", metavar="NAME", help="Pega: the data view that lists the cases.")
@click.option(
    "--data-view-parameter",
    "data_view_parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda context, option, items: _parse_parameters(items),
    help="Pega: a parameter of the data view. Repeat it for each one.",
)
@click.option("--oauth", is_flag=True, help="Pega: --user is an OAuth client ID.")
@click.option("--user", help="The user name.")
@click.option(
    "--password-env", metavar="NAME", help="The environment variable that contains the password."
)
@click.option("--scan-all", is_flag=True, help="Scan every case, even in a source over 2 GB.")
def create_rule(
    source: str,
    rule_file: Path,
    class_name: str | None,
    key: tuple[str, ...],
    scan_all: bool,
    **settings: Any,
) -> None:
    """Discover the properties of SOURCE and write a CSV rule that selects them all.

    SOURCE is a file, directory, glob pattern, SQLite file, database URL, Pega URL or the name of
    a saved connection.
    """
    if rule_file.exists():
        raise UsageError(f"{rule_file} exists already.", "Choose another name, or delete the file.")
    if key:
        settings["key"] = key if len(key) > 1 else key[0]
    source_settings = replace(parse_source_location(source, rule_file), **settings)
    rule = create_blank_rule(rule_file, source_settings)
    rule = replace(rule, definition=replace(rule.definition, class_=class_name))
    with open_progress_bar() as update_bar:
        rule, discovery = generate_rule(
            rule,
            key_is_given=bool(key),
            scan_all=scan_all,
            on_progress=lambda case_count, fraction_done: update_bar(
                "Scanning", fraction_done, f"{case_count:,} cases"
            ),
        )
    save_rule(rule)
    _print_new_rule(rule_file, rule, discovery)


def _parse_parameters(items: tuple[str, ...]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if not all(name and separator for name, separator, _ in pairs):
        raise click.BadParameter("Write it like Region=EMEA.")
    return {name.strip(): value for name, _, value in pairs}


def _print_new_rule(rule_file: Path, rule: Rule, discovery: DiscoveryResult) -> None:
    properties = format_count(len(rule.definition.properties), "property")
    tables = format_count(len(build_plan(rule).tables), "table")
    print_line(f"Wrote {rule_file}: {properties} in {tables}. Scanned {discovery.coverage}.")
    key_line = f"  Key: {describe_key(rule, discovery)}"
    if rule.source.document:
        key_line += f"  Document: {rule.source.document}"
    print_line(key_line)
    if layout := _describe_file_layout(rule):
        print_line(f"  {layout}")
    for class_name, case_count in discovery.class_counts.most_common(MAX_LISTED_CLASSES):
        if class_name:
            print_line(f"  {class_name}: {format_count(case_count, 'case')}")
    if paths := find_personal_data(discovery.iter_leaves()):
        listed_paths = truncate_text(", ".join(map(format_path, paths)), 300)
        print_line(f'  Likely personal data: {listed_paths}. Remove it, or add mask = "hash".')
    for warning in discovery.warnings:
        print_line(warning, err=True)
    if not discovery.is_complete:
        print_line(
            "Types cannot be inferred safely from a sample, so most properties are text."
            " --scan-all reads every case."
        )
    print_line(f"Try: bix run {rule_file}")


def _describe_file_layout(rule: Rule) -> str:
    """Return the inferred settings of a file source, as the rule file has them."""
    source = rule.source
    if source.header_row is None:
        if source.records in (None, ".", ".()"):
            return ""
        return f"The cases are read from {source.records}; --records selects another path."
    names = ("sheet", "header_row", "delimiter", "decimal_separator")
    settings = {name: value for name in names if (value := getattr(source, name)) is not None}
    return ", ".join(f"{name} = {format_toml_value(value)}" for name, value in settings.items())


@click.command("check")
@rule_argument
def check_rule(rule_file: Path) -> int:
    """Validate a rule, and test access to its source and its output."""
    rule = load_rule_file(rule_file)
    exit_code = 0
    for result in check_connectivity(rule):
        if result.error:
            print_line(f"{result.subject} failed: {result.message}", err=True)
            exit_code = max(exit_code, result.error.exit_code)
        else:
            print_line(f"{result.subject}: {result.message}")
    if exit_code == 0:
        for warning in find_design_warnings(rule):
            print_line(f"Warning: {warning}", err=True)
        print_line(f"{rule.name} is ready to run.")
    return exit_code


@click.command("preview")
@rule_argument
@click.option(
    "--limit",
    "case_count",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="The number of cases to show.",
)
@click.option("--key", help="Show only the case with this key.")
@click.option("--raw", is_flag=True, help="Show the text of the CSV or XML files.")
@click.option("--sql", is_flag=True, help="Also show the source query.")
@add_run_options("subclasses")
def print_preview(
    rule_file: Path, case_count: int, key: str | None, raw: bool, sql: bool, subclasses: bool
) -> None:
    """Print the first rows of each table, without writing output or changing state."""
    rule = load_rule_file(rule_file)
    preview = preview_rule(rule, RunOptions(subclasses=subclasses), case_count, key)
    if sql:
        print_line(f"{preview.query}\n")
    for table_preview in preview.tables:
        table = table_preview.table
        print_line(f"{table.name} ({format_count(len(table_preview.rows), 'row')})")
        if raw:
            print_line(table_preview.text.replace("\r\n", "\n"))
            continue
        rows = table_preview.rows[: case_count * MAX_PREVIEW_ROWS_PER_CASE]
        header = [column.name for column in table.columns]
        print_table(header, ([_format_cell(value) for value in row] for row in rows))
        print_line()
    for reject in preview.rejects:
        print_line(f"Would reject {reject.key}: {reject.format_cause()}.")
    if not preview.tables[0].rows and not preview.rejects:
        if preview.is_complete:
            print_line("No case matches.")
        else:
            print_line(f"None of the first {preview.scanned_count:,} cases matches.")
    for notice in preview.notices:
        print_line(notice, err=True)


def _format_cell(value: str | None) -> str:
    if value is None:
        return "(null)"
    return truncate_text(value, MAX_CELL_WIDTH) or '""'


@click.command("ddl")
@rule_argument
@click.option(
    "--dialect",
    "dialect_name",
    metavar="NAME",
    help="postgresql, mysql, mariadb, sqlite, mssql, oracle or db2. Default: the target's dialect,"
    " or postgresql without a target.",
)
@click.option(
    "--alter",
    is_flag=True,
    help="Print ALTER statements for the target or, without a target, relative to the last run.",
)
@click.option(
    "--apply",
    "should_apply",
    is_flag=True,
    help="With --alter: execute the statements that lose no data in the target.",
)
@click.option(
    "--since-last-run",
    is_flag=True,
    help="Print ALTER statements relative to the last run, even if the rule has a target.",
)
@click.option("--dictionary", is_flag=True, help="Print the data dictionary as CSV.")
@click.option("--xsd", is_flag=True, help="Print the XSD of the XML output.")
def print_ddl(
    rule_file: Path,
    dialect_name: str | None,
    alter: bool,
    should_apply: bool,
    since_last_run: bool,
    dictionary: bool,
    xsd: bool,
) -> None:
    """Print the CREATE script for the rule's tables. No connection or driver is required."""
    rule = load_rule_file(rule_file)
    if should_apply:
        if not alter or since_last_run or dictionary or xsd:
            raise UsageError("--apply executes only the script of --alter.", "Use --alter --apply.")
        _alter_target(resolve_all_properties(rule))
        return
    dialect = get_dialect(dialect_name) if dialect_name else get_default_dialect(rule)
    if xsd:
        export_type = "xsd"
    elif dictionary:
        export_type = "dictionary"
    elif since_last_run:
        export_type = "since"
    elif alter:
        export_type = "alter"
    else:
        export_type = "create"
    text = export_schema(export_type, resolve_all_properties(rule), dialect)
    if sys.stdout.isatty():  # A redirected script must have the exact names.
        text = escape_control_characters(text.replace("\r\n", "\n"), keep="\n")
    click.echo(text, nl=False, color=True)  # Without `color`, click strips escapes from names.


def _alter_target(rule: Rule) -> None:
    statements = apply_lossless_changes(rule)
    for statement in statements:
        print_line(f"{statement};")
    print_line(f"Applied {format_count(len(statements), 'statement')} to the target.", err=True)
    if remaining_changes := plan_target_changes(rule):
        steps = format_count(len(remaining_changes), "step")
        print_line(f"Not applied, as data could be lost: {steps}. See bix ddl --alter.", err=True)


@click.command("freeze")
@rule_file_argument
def freeze_properties(rule_file: Path) -> None:
    """Replace Get All Properties with an explicit property list, and save the rule."""
    rule = load_rule_file(rule_file)
    if not rule.definition.all_properties:
        raise UsageError(
            f"{rule.name} already has an explicit property list.",
            "Only a rule with all_properties = true can be frozen.",
        )
    rule = pin_generated_names(resolve_all_properties(rule))
    save_rule(rule)
    properties = format_count(len(rule.definition.properties), "property")
    print_line(f"{rule_file} now lists {properties}.")


COMMANDS = (create_sample, create_rule, check_rule, print_preview, print_ddl, freeze_properties)
