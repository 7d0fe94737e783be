"""Runs a rule over a few cases in a JSON Lines file."""

from pathlib import Path

from tests.support.helpers import run_extract, write_json_lines, write_rule


def extract_cases(directory, cases, properties, output_format="csv", options=None, **files):
    """Write `cases` and the rule R to `directory`, run it, and return the run record."""
    source = write_json_lines(directory / "c.jsonl", cases)
    rule_file = write_rule(directory, source, properties, output_format=output_format, files=files)
    return run_extract(rule_file, **options or {})


def read_main_file(record):
    """Return the bytes of a run's first output file."""
    return Path(record.outputs[0].location).read_bytes()
