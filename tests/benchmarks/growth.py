"""Measures how time and memory grow when one dimension of the input is ten times as large."""

from bix_studio.rules.model import Property
from tests.benchmarks.commands import (
    Command,
    compute_time_ratio,
    create_bix_command,
    measure_commands,
)

COLUMNS = ("Work", "Size", "Seconds", "MiB", "Larger size", "Seconds", "MiB", "Time", "Memory")
# Copies the first run's row, since a thousand real runs would take too long.
_COPY_RUNS_SCRIPT = """
import sys
from bix_studio.state import runs
record = runs.get_run(1)
for _ in range(int(sys.argv[1]) - 1):
    runs.insert_run(record.spec, record.process, runs.load_rule_text(record))
"""


def measure_row(workloads, description, size_template, small_size, create_command):
    """Measure `create_command(size)` at `small_size` and at ten times that."""
    small_command = create_command(small_size)
    large_command = create_command(10 * small_size)
    measure_commands(workloads, small_command, large_command)
    cells = [description]
    for size, command in ((small_size, small_command), (10 * small_size, large_command)):
        cells += [size_template.format(size), f"{command.median_seconds:.2f}", command.peak_mib]
    time_ratio = compute_time_ratio(large_command, small_command)
    return *cells, f"{time_ratio:.1f}×", f"{large_command.peak_mib / small_command.peak_mib:.2f}×"


def create_discovery_command(workloads, case_count, *options):
    source_file = workloads.get_source_file(workloads.write_sqlite_rule(case_count))
    return create_bix_command("new", source_file, "out/new.bix.toml", *options)


def measure_case_count(workloads):
    factories = {
        "Run to CSV": lambda size: create_bix_command("run", workloads.write_sqlite_rule(size)),
        "Preview": lambda size: create_bix_command("preview", workloads.write_sqlite_rule(size)),
        "Discovery in full": lambda size: create_discovery_command(workloads, size, "--scan-all"),
    }
    for description, factory in factories.items():
        case_count = workloads.large_case_count // 10
        yield measure_row(workloads, description, "{:,} cases", case_count, factory)


def measure_case_size(workloads):
    case_count = workloads.case_count // 3

    def create_command(kilobytes):
        return create_bix_command("run", workloads.write_sqlite_rule(case_count, kilobytes))

    yield measure_row(workloads, f"Run of {case_count:,}", "{} KB a case", 5, create_command)


def measure_list_length(workloads):
    for label, path in (("a list", ".Inside().Code"), ("a child table", ".Child().Code")):

        def create_command(row_count, path=path):
            return create_bix_command("run", workloads.write_long_list_rule(row_count, path))

        description = f"Run of {workloads.case_count // 100:,} with {label}"
        yield measure_row(workloads, description, "{:,} rows a case", 300, create_command)


def measure_maintenance(workloads):
    def create_command_after_run(rule_file, *arguments):
        run_command = create_bix_command("run", rule_file, "-k", "first")
        return create_bix_command(
            *arguments, prepare=lambda: run_command.execute(workloads.directory)
        )

    def create_verify_command(case_count):
        rule_file = workloads.write_sqlite_rule(case_count)
        return create_command_after_run(rule_file, "verify", "out/manifest_Claims_first.csv")

    def create_purge_command(case_count):
        rule_file = workloads.write_sqlite_rule(case_count)
        return create_command_after_run(rule_file, "purge", rule_file, "first", "--yes")

    def create_ddl_command(column_count):
        paths = [f".List{index // 100}().Field{index}" for index in range(column_count)]
        properties = tuple(Property(path=path) for path in paths)
        rule_file = workloads.write_rule(f"ddl-{column_count}", definition__properties=properties)
        return create_bix_command("ddl", rule_file)

    def create_history_command(run_count):
        rule_file = workloads.write_sqlite_rule(case_count)

        def insert_runs():
            create_bix_command("run", rule_file, "--limit", 1).execute(workloads.directory)
            copy_command = Command(["-c", _COPY_RUNS_SCRIPT, run_count], keeps_state=True)
            copy_command.execute(workloads.directory)

        return create_bix_command("history", rule_file, prepare=insert_runs)

    case_count = workloads.large_case_count // 100
    yield measure_row(workloads, "Verify", "{:,} cases", case_count, create_verify_command)
    yield measure_row(workloads, "Purge", "{:,} cases", case_count, create_purge_command)
    yield measure_row(workloads, "DDL", "{:,} columns", 500, create_ddl_command)
    yield measure_row(workloads, "History", "{:,} runs", 100, create_history_command)


QUICK_BENCHMARKS = {}
BENCHMARKS = {
    "growth-cases": measure_case_count,
    "growth-case-size": measure_case_size,
    "growth-lists": measure_list_length,
    "growth-maintenance": measure_maintenance,
}
