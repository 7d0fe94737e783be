"""Work whose target is a number of seconds or MiB instead of a ratio."""

import json
import shutil
from contextlib import closing
from functools import partial
from sqlite3 import connect

from tests.benchmarks.commands import create_bix_command, measure_commands
from tests.benchmarks.output_digests import count_written_cases
from tests.benchmarks.shaping import measure_shaping

COLUMNS = ("Work", "Seconds", "MiB", "Target")
XLSX_CASE_COUNT = 10_000
SPARSE_CASE_COUNT = 100_000
CHANGED_CASE_COUNT = 100


def measure_row(workloads, description, command, expected_case_count, target):
    command.get_digest = count_written_cases
    [case_count] = measure_commands(workloads, command)
    assert case_count == expected_case_count, f"{description} wrote {case_count} cases."
    return description, f"{command.median_seconds:.2f}", command.peak_mib, target


def measure_xlsx(workloads):
    rule_file = workloads.write_rule(
        "xlsx", workloads.write_sqlite_rule(XLSX_CASE_COUNT), definition__output_format="xlsx"
    )
    command = create_bix_command("run", rule_file)
    description = f"To XLSX, {XLSX_CASE_COUNT:,} cases"
    yield measure_row(workloads, description, command, XLSX_CASE_COUNT, "2.3 s")


def measure_sparse_columns(format_label, workloads):
    rule_file = workloads.write_rule(
        "sparse-output",
        workloads.write_sparse_rule(SPARSE_CASE_COUNT),
        definition__output_format=format_label.lower(),
    )
    command = create_bix_command("run", rule_file)
    description = f"2,000 sparse columns to {format_label}, {SPARSE_CASE_COUNT:,} cases"
    yield measure_row(workloads, description, command, SPARSE_CASE_COUNT, "9 s, 500 MiB")


def measure_large_case(workloads):
    command = create_bix_command("run", workloads.write_large_case_rule())
    yield measure_row(workloads, "One case of 48 MB", command, 1, "600 MiB")


def measure_sample_rule(workloads):
    shutil.rmtree(workloads.directory / "sample", ignore_errors=True)
    create_bix_command("sample", "sample").execute(workloads.directory)
    command = create_bix_command("run", "sample/claims.bix.toml", "-P", workloads.directory / "out")
    yield measure_row(workloads, "The sample rule", command, 2000, "1.5 s")


def measure_delta(workloads):
    case_count = workloads.large_case_count
    rule_file = workloads.write_rule(
        "delta",
        workloads.write_sqlite_rule(case_count),
        filter_criteria__use_last_updated_time_as_start=True,
    )
    row_ids = json.dumps(list(range(1, case_count, case_count // CHANGED_CASE_COUNT)))

    def update_cases(commit_time_sql="datetime('now')"):
        with closing(connect(workloads.get_source_file(rule_file))) as database, database:
            database.execute(
                f"UPDATE pc_work SET pxCommitDateTime = {commit_time_sql},"
                " pzPVStream = json_set(pzPVStream, '$.Attr00', hex(randomblob(6)))"
                " WHERE rowid IN (SELECT value FROM json_each(?))",
                [row_ids],
            )

    update_cases("pxUpdateDateTime")  # An earlier benchmark run has changed these timestamps.
    create_bix_command("run", rule_file).execute(workloads.directory)
    command = create_bix_command("run", rule_file, prepare=update_cases, keeps_state=True)
    description = f"A delta of {CHANGED_CASE_COUNT} in {case_count:,} cases"
    yield measure_row(workloads, description, command, CHANGED_CASE_COUNT, "1.5 s")


QUICK_BENCHMARKS = {
    "to-xlsx": measure_xlsx,
    "sparse-xml": partial(measure_sparse_columns, "XML"),
    "sparse-parquet": partial(measure_sparse_columns, "Parquet"),
    "large-case": measure_large_case,
    "sample": measure_sample_rule,
    "delta": measure_delta,
    "shaping": measure_shaping,
}
BENCHMARKS = QUICK_BENCHMARKS
