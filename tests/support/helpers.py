"""Helpers that write rules and sources, run extracts, and read outputs with independent code."""

import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomlkit

from bix_studio.engine.run.supervisor import run_rule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions

PROJECT_ROOT = Path(__file__).parents[2]
RUN_COLUMNS = ("pxRunIdentifier", "pxExtractDateTime")
DELTA_FILTER = {"use_last_updated_time_as_start": True}

_CSV_FIELD = re.compile(r'(?:"((?:[^"]+|"")*+)"|([^",\r\n]*))(,|\r\n)')


@dataclass
class CliResult:
    """The exit code and output of one `bix` command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def json(self):
        (line,) = self.json_lines
        return line


def get_shared_data_path(name):
    """Return the path of a public data file, or skip the test if it is absent."""
    path = PROJECT_ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return path


def _to_property_table(entry):
    if isinstance(entry, dict):
        return entry
    if isinstance(entry, str):
        return {"path": entry}
    return dict(zip(("path", "type"), entry, strict=False))


def write_rule(directory, source, properties, *, name="R", filter=None, files=None, **definition):
    """Write a rule file and return its path.

    Each of `properties` is a path, a (path, type) pair or a dict of settings. `filter` and `files`
    are the filter_criteria and file_specification sections.
    """
    data = {
        "format": 1,
        "name": name,
        "source": source if isinstance(source, dict) else {"path": str(source)},
        "definition": {
            "properties": [_to_property_table(entry) for entry in properties],
            **{key.rstrip("_"): value for key, value in definition.items()},
        },
        "filter_criteria": filter or {},
        "file_specification": files or {},
    }
    file = directory / f"{re.sub(r'[^A-Za-z0-9]', '_', name)}.bix.toml"
    file.write_text(tomlkit.dumps(data), encoding="utf-8")
    return file


def write_json_lines(file, cases):
    """Write one line for each case. A `str` or `bytes` case is written unchanged."""
    with file.open("wb") as stream:
        for case in cases:
            line = case if isinstance(case, (str, bytes)) else json.dumps(case)
            stream.write(line if isinstance(line, bytes) else line.encode())
            stream.write(b"\n")
    return file


def add_keys(cases):
    """Return `cases` with the keys K1, K2 and so on."""
    return [{"pzInsKey": f"K{number}", **case} for number, case in enumerate(cases, 1)]


def run_extract(file, action="run", **options):
    """Run a rule file in this process, require success, and return the run record."""
    record = run_rule(load_rule(file), RunOptions(**options), action)
    assert record.error is None, record.error
    assert record.read == record.written + record.unchanged + record.rejected
    return record


def read_csv(file):
    """Parse strict RFC 4180 to dicts, with None for an empty field and "" for two quotes."""
    text = Path(file).read_bytes().decode("utf-8-sig")
    rows = []
    row = []
    position = 0
    while position < len(text):
        match = _CSV_FIELD.match(text, position)
        assert match, f"not RFC 4180 at {text[position : position + 40]!r}"
        quoted_text, plain_text, separator = match.groups()
        if quoted_text is None:
            row.append(plain_text or None)
        else:
            row.append(quoted_text.replace('""', '"'))
        if separator != ",":
            rows.append(row)
            row = []
        position = match.end()
    return [dict(zip(rows[0], values, strict=True)) for values in rows[1:]]


def read_output_tables(record):
    """Return each CSV table's rows as sorted tuples without the run columns, by path."""
    rows_by_path = {}
    for output in record.outputs:
        rows = read_csv(output.location)
        assert len(rows) == output.rows
        rows_by_path.setdefault(output.path, []).extend(
            tuple(value for name, value in row.items() if name not in RUN_COLUMNS) for row in rows
        )
    return {path: sorted(rows, key=repr) for path, rows in rows_by_path.items()}


def read_output_keys(record):
    """Return the sorted keys of the main CSV table."""
    return sorted(row[0] for row in read_output_tables(record)["."])


def read_reject_rows(record):
    """Return the rows of the rejects file, or an empty list if there is none."""
    return read_csv(record.rejects) if record.rejects else []


def list_file_names(directory):
    """Return the sorted names of the entries in `directory`."""
    return sorted(path.name for path in Path(directory).iterdir())


def assert_no_crash(stderr):
    """Require that a command reported no unhandled exception."""
    assert "Traceback" not in stderr, stderr
    assert "Unexpected" not in stderr, stderr


def start_cli_process(*arguments, prelude="", **options):
    """Start `bix` in a subprocess that first executes the Python code in `prelude`."""
    code = f"{prelude}\nfrom bix_studio.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=PROJECT_ROOT,
        **options,
    )


def wait_for_exit(process, timeout=120):
    """Wait for a process from `start_cli_process`, and return its result."""
    stdout, stderr = process.communicate(timeout=timeout)
    assert_no_crash(stderr)
    return CliResult(process.returncode, stdout, stderr)


def wait_until(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {timeout} s"
        time.sleep(0.02)
    return value
