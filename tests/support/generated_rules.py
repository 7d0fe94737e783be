"""Generates a rule with `bix new`, runs it, and returns the tables that it wrote."""

from dataclasses import dataclass
from pathlib import Path

from bix_studio.rules.loader import load_rule
from tests.support.helpers import RUN_COLUMNS, read_csv, run_extract


@dataclass
class GeneratedRule:
    """A rule file, and everything that `bix new` printed for it."""

    file: Path
    output: str

    @property
    def source(self):
        return load_rule(self.file).source

    @property
    def properties(self):
        return {selected.path: selected for selected in load_rule(self.file).definition.properties}

    def run(self):
        """Run the rule, require that no case is rejected, and return its tables by path."""
        record = run_extract(self.file)
        assert record.rejected == 0
        return read_named_tables(record)


def generate_rule_file(run_cli, source, *arguments):
    """Run `bix new`, with the rule in a new directory beside `source`."""
    directory = source.with_name(f"{source.name}-rule")
    directory.mkdir()
    result = run_cli("new", source, directory / "r.bix.toml", *arguments)
    assert result.exit_code == 0, result.stderr
    return GeneratedRule(directory / "r.bix.toml", result.stdout + result.stderr)


def read_named_tables(record):
    """Return each table's rows as dicts, without the run columns and positional keys."""
    return {
        output.path: [
            {
                name: value
                for name, value in row.items()
                if name not in RUN_COLUMNS and not (name == "pzInsKey" and "#" in value)
            }
            for row in read_csv(output.location)
        ]
        for output in record.outputs
    }


def write_files(directory, contents_by_name):
    """Write each text or bytes value to a file in `directory`, and return `directory`."""
    for name, content in contents_by_name.items():
        file = directory / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory
