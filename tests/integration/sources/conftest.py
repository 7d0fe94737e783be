"""Fixtures for the tests of sources."""

import pytest

from tests.support.generated_rules import generate_rule_file, write_files


@pytest.fixture
def generate(tmp_path, run_cli):
    """A function that writes files to `tmp_path / "in"`, and runs `bix new` on that directory."""

    def generate_from_files(contents_by_name, *arguments):
        directory = write_files(tmp_path / "in", contents_by_name)
        return generate_rule_file(run_cli, directory, *arguments)

    return generate_from_files
