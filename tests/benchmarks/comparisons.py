"""Times BIX Studio against a baseline: another tool, or its own run from SQLite to CSV."""

import shutil
import subprocess
import sys
from functools import partial

from tests.benchmarks import output_digests as digests
from tests.benchmarks.case_generator import SHAPES
from tests.benchmarks.commands import (
    compute_time_ratio,
    create_bix_command,
    create_peer_command,
    measure_commands,
)
from tests.support import servers

COLUMNS = ("Work", "Seconds", "MiB", "Baseline", "Its seconds", "Its MiB", "Our speed", "Target")
SLOW_WORK_DIVISOR = 3  # Loads and XML sources use this fraction of the cases.
MIN_SHARED_TABLE_COUNT = 4  # Flatteners make columns of subscripts, so only lists are comparable.
_TSV_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


def format_row(description, command, baseline_name, baseline, target_speed=None):
    return (
        description,
        f"{command.median_seconds:.1f}",
        command.peak_mib,
        baseline_name,
        f"{baseline.median_seconds:.1f}",
        baseline.peak_mib,
        f"{compute_time_ratio(baseline, command):.2f}×",
        f"{target_speed:.2g}×" if target_speed else "",
    )


def measure_equal_outputs(workloads, command, baseline):
    actual, expected = measure_commands(workloads, command, baseline)
    assert expected, "The baseline wrote nothing."
    assert actual == expected, f"The outputs differ: {actual} and {expected}."


def measure_similar_outputs(workloads, command, baseline):
    actual, expected = measure_commands(workloads, command, baseline)
    shared_count = len(set(actual) & set(expected))
    assert shared_count >= MIN_SHARED_TABLE_COUNT, f"Row counts differ: {actual} and {expected}."


def measure_against_peer(workloads, rule_file, peer_name, get_digest=digests.hash_csv_tables):
    """Return the measured run, the peer's label and the measured peer."""
    command = create_bix_command("run", rule_file, get_digest=get_digest)
    peer = create_peer_command(peer_name, rule_file, get_digest=get_digest)
    measure_equal_outputs(workloads, command, peer)
    return command, {"duckdb": "DuckDB", "pandas": "pandas"}.get(peer_name, "lxml script"), peer


def measure_against_reading(workloads, rule_file, peer_name):
    """The peer only reads the source, and reports its case count."""
    command = create_bix_command("run", rule_file, get_digest=digests.count_written_cases)
    peer = create_peer_command(peer_name, rule_file, get_digest=digests.read_peer_count)
    measure_equal_outputs(workloads, command, peer)
    return command, f"Only {'fetching' if peer_name == 'fetch' else 'parsing'}", peer


def compare_claims(workloads):
    rule_file = workloads.write_sqlite_rule(workloads.large_case_count)
    description = f"SQLite to CSV, {workloads.large_case_count:,} cases"
    yield format_row(description, *measure_against_peer(workloads, rule_file, "duckdb"), 2)


def compare_shape(shape, workloads):
    description = SHAPES[shape]
    case_count = workloads.case_count
    if shape == "wide":
        case_count //= 10  # They have about as many values.
        description += f", {case_count:,} cases"
    rule_file = workloads.write_sqlite_rule(case_count, shape=shape)
    yield format_row(description, *measure_against_peer(workloads, rule_file, "duckdb"), 1.5)


def compare_json_lines(workloads):
    rule_file = workloads.write_file_rule("jsonl")
    yield format_row("From JSON Lines", *measure_against_peer(workloads, rule_file, "duckdb"), 1.5)


def compare_plain_columns(workloads):
    rule_file = workloads.write_plain_table_rule()
    yield format_row("17 plain columns", *measure_against_peer(workloads, rule_file, "pandas"), 2)


def compare_flattener(peer_name, target_speed, workloads):
    rule_file = workloads.write_sqlite_rule()
    command = create_bix_command("run", rule_file, get_digest=digests.count_csv_rows)
    peer = create_peer_command(peer_name, rule_file, get_digest=digests.count_csv_rows)
    measure_similar_outputs(workloads, command, peer)
    yield format_row("SQLite to CSV", command, peer_name, peer, target_speed)


def compare_server_source(product, document_type, workloads):
    server = getattr(workloads, f"{product.lower()}_server")
    rule_file = workloads.write_server_source_rule(server, document_type)
    measurements = measure_against_reading(workloads, rule_file, "fetch")
    yield format_row(f"From {product} {document_type.lower()}", *measurements, 1 / 1.5)


def compare_xml_source(workloads):
    case_count = workloads.case_count // SLOW_WORK_DIVISOR
    rule_file = workloads.write_file_rule("xml", case_count)
    measurements = measure_against_reading(workloads, rule_file, "parse_xml")
    yield format_row(f"From clipboard XML, {case_count:,} cases", *measurements, 1 / 2)


def compare_xml_scripts(workloads):
    rule_file = workloads.write_file_rule("xml", workloads.case_count // SLOW_WORK_DIVISOR)
    measurements = measure_against_peer(workloads, rule_file, "from_xml")
    yield format_row("From clipboard XML", *measurements, 2)
    rule_file = workloads.write_rule(
        "to-xml", workloads.write_sqlite_rule(), definition__output_format="xml"
    )
    measurements = measure_against_peer(workloads, rule_file, "to_xml", digests.hash_xml_items)
    yield format_row("To XML", *measurements, 2)


def configure_load(command, database, ddl=None):
    """Make `command` start with an empty database, or one that has only the tables in `ddl`."""

    def recreate_database():
        name = database.engine.url.database
        database.server.admin_database.execute(f"DROP DATABASE {name}", f"CREATE DATABASE {name}")
        if ddl:
            database.execute_script(ddl)

    command.get_digest = lambda output_directory: digests.count_database_rows(database)
    if database.server:
        command.prepare = recreate_database
    return command


def export_tables(database, directory):
    """Write each table in key order, in the default text format of COPY and LOAD DATA."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for _, table_name in digests.list_data_tables(database):
        with (directory / table_name).open("w", encoding="utf-8", newline="") as stream:
            for row in database.execute(f"SELECT * FROM {table_name} ORDER BY 1, 2, 3"):
                fields = [r"\N" if v is None else str(v).translate(_TSV_ESCAPES) for v in row]
                print(*fields, sep="\t", file=stream)


def compare_bulk_loader(product, workloads, *, foreign_keys):
    """Both load tables from `bix ddl`. The bulk loader's input is already flattened."""
    case_count = workloads.case_count // SLOW_WORK_DIVISOR
    database = getattr(workloads, f"{product.lower()}_server").create_database()
    rule_file = workloads.write_load_rule(database, case_count, foreign_keys=foreign_keys)
    ddl_arguments = ["-m", "bix_studio", "ddl", rule_file, "--dialect", product.lower()]
    ddl = subprocess.check_output([sys.executable, *ddl_arguments], text=True)
    command = configure_load(create_bix_command("run", rule_file), database, ddl)
    command.execute(workloads.directory)
    export_tables(database, workloads.directory / "bulk")
    peer = configure_load(create_peer_command("bulk_load", rule_file), database, ddl)
    measure_equal_outputs(workloads, command, peer)
    description = f"To {product}, {case_count:,} cases{'' if foreign_keys else ', no foreign keys'}"
    yield format_row(description, command, "Bulk loader", peer, 1 / 1.1)


def compare_dlt_load(workloads):
    database = workloads.postgresql_server.create_database()
    rule_file = workloads.write_load_rule(database)
    command = configure_load(create_bix_command("run", rule_file), database)
    peer = configure_load(create_peer_command("dlt", rule_file), database)
    measure_similar_outputs(workloads, command, peer)
    yield format_row("To PostgreSQL, first load", command, "dlt", peer, 5)


def compare_discovery(workloads):
    rule_file = workloads.write_sqlite_rule()
    source_file = workloads.get_source_file(rule_file)
    scan = create_bix_command("new", source_file, "out/new.bix.toml", "--scan-all")
    baseline = create_bix_command("run", rule_file)
    measure_commands(workloads, scan, baseline)
    yield format_row("Full discovery scan", scan, "Ours to CSV", baseline, 1 / 1.5)


def compare_variants(workloads):
    """Work that has no peer, against the run from SQLite to CSV."""
    rule_file = workloads.write_sqlite_rule()
    parquet_rule = workloads.write_rule("parquet", rule_file, definition__output_format="parquet")
    delta_rule = workloads.write_rule(
        "delta", rule_file, filter_criteria__use_last_updated_time_as_start=True
    )
    database = servers.DatabaseFixture(f"sqlite:///{workloads.directory / 'out' / 'target.db'}")
    create_run = partial(create_bix_command, "run", get_digest=digests.count_csv_rows)
    commands = {
        "To Parquet": create_run(parquet_rule, get_digest=digests.count_parquet_rows),
        "One worker": create_run(rule_file, "--workers", 1),
        "Memory limit of 250 MiB": create_run(rule_file, "--memory-limit", 250),
        "First delta": create_run(delta_rule),
        "From a JSON array": create_run(workloads.write_file_rule("json")),
        "To SQLite": configure_load(create_run(workloads.write_load_rule(database)), database),
    }
    baseline = create_run(rule_file)
    expected, *row_counts = measure_commands(workloads, baseline, *commands.values())
    for (description, command), actual in zip(commands.items(), row_counts, strict=True):
        assert actual == expected, f"{description} wrote {actual} rows; expected {expected}."
        yield format_row(description, command, "Ours to CSV", baseline)


def compare_table_sources(workloads):
    create_run = partial(create_bix_command, "run", get_digest=digests.count_csv_rows)
    for extension, label in {"csv": "CSV", "parquet": "Parquet", "xlsx": "XLSX"}.items():
        row_count = workloads.case_count // (SLOW_WORK_DIVISOR if extension == "xlsx" else 1)
        command = create_run(workloads.write_table_file_rule(extension, row_count))
        baseline = create_run(workloads.write_table_file_rule("jsonl", row_count))
        expected, actual = measure_commands(workloads, baseline, command)
        assert actual == expected, f"{label} gave {actual} rows; expected {expected}."
        description = f"From {label}, {row_count:,} rows"
        yield format_row(description, command, "Ours from JSON Lines", baseline)


QUICK_BENCHMARKS = {
    "claims": compare_claims,
    **{f"shape-{shape}": partial(compare_shape, shape) for shape in SHAPES if shape != "pega"},
    "json-lines": compare_json_lines,
    "from-tables": compare_table_sources,
    "discovery": compare_discovery,
    "from-xml": compare_xml_source,
    "to-postgresql": partial(compare_bulk_loader, "PostgreSQL", foreign_keys=True),
    "to-postgresql-no-keys": partial(compare_bulk_loader, "PostgreSQL", foreign_keys=False),
    "to-mariadb": partial(compare_bulk_loader, "MariaDB", foreign_keys=True),
}
BENCHMARKS = {
    **QUICK_BENCHMARKS,
    "to-mariadb-no-keys": partial(compare_bulk_loader, "MariaDB", foreign_keys=False),
    "from-postgresql-text": partial(compare_server_source, "PostgreSQL", "TEXT"),
    "from-postgresql-jsonb": partial(compare_server_source, "PostgreSQL", "JSONB"),
    "from-mariadb": partial(compare_server_source, "MariaDB", "TEXT"),
    "plain-columns": compare_plain_columns,
    "xml-scripts": compare_xml_scripts,
    "variants": compare_variants,
    "flatterer": partial(compare_flattener, "flatterer", 6),
    "dlt-csv": partial(compare_flattener, "dlt", 15),
    "dlt-postgresql": compare_dlt_load,
}
