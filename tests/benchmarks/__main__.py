"""Prints the tables of docs/performance.md: xvfb-run -a python -m tests.benchmarks"""

import argparse
import os
import sys
import tempfile
import traceback
from fnmatch import fnmatch
from pathlib import Path

from bix_studio.transform.kernels.loader import load_kernels
from tests.benchmarks import absolute_targets, comparisons, growth, window
from tests.benchmarks.commands import PEER_PYTHON_ENV
from tests.benchmarks.workloads import Workloads

TABLES = (comparisons, absolute_targets, growth, window)
DEFAULTS = {"cases": 300_000, "repeats": 3}
QUICK_DEFAULTS = {"cases": 100_000, "repeats": 1}


def parse_arguments():
    names = [name for table in TABLES for name in table.BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(names)}.")
    parser.add_argument("--quick", action="store_true", help="fewer rows, cases and rounds")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="names or patterns: 'shape-*'")
    parser.add_argument("--cases", type=int, help="the size of most inputs")
    parser.add_argument("--large-cases", type=int, default=1_000_000, help="of claims and delta")
    parser.add_argument("--repeats", type=int, help="timed rounds; 0 times the sampling round")
    parser.add_argument("--directory", type=Path, help="keep the generated inputs here")
    parser.add_argument("--peer-python", default=sys.executable, help="has requirements.txt")
    parser.set_defaults(**(QUICK_DEFAULTS if parser.parse_args().quick else DEFAULTS))
    arguments = parser.parse_args()
    for pattern in arguments.only or ():
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"--only {pattern} matches no benchmark.")
    return arguments


def select_benchmarks(table, arguments):
    if not arguments.only:
        return table.QUICK_BENCHMARKS if arguments.quick else table.BENCHMARKS
    return {
        name: benchmark
        for name, benchmark in table.BENCHMARKS.items()
        if any(fnmatch(name, pattern) for pattern in arguments.only)
    }


def print_row(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_table(table, arguments, directory):
    """Run the table's selected benchmarks, and return the names of those that failed."""
    benchmarks = select_benchmarks(table, arguments)
    if benchmarks:
        print()
        print_row(table.COLUMNS)
        print("|---" * len(table.COLUMNS) + "|")
    failed_names = []
    for name, benchmark in benchmarks.items():
        workloads = Workloads(directory, arguments.cases, arguments.large_cases, arguments.repeats)
        try:
            with workloads:
                for row in benchmark(workloads):
                    print_row(row)
        except Exception:
            traceback.print_exc()
            failed_names.append(name)
    return failed_names


def main():
    arguments = parse_arguments()
    os.environ[PEER_PYTHON_ENV] = arguments.peer_python
    load_kernels()  # Otherwise the first command would compile them.
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(arguments.directory or temporary_directory).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        failed_names = [
            name for table in TABLES for name in print_table(table, arguments, directory)
        ]
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
