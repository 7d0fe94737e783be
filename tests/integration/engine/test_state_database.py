"""Permissions, migrations and concurrent use of the state database."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest

from bix_studio.sample.rules import write_sample
from bix_studio.state import database
from tests.support.helpers import (
    DELTA_FILTER,
    run_extract,
    start_cli_process,
    wait_for_exit,
    write_json_lines,
    write_rule,
)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no permission bits")
def test_state_is_accessible_only_to_owner(tmp_path, monkeypatch):
    directory = tmp_path / "new"
    monkeypatch.setenv("BIX_STUDIO_HOME", str(directory))
    run_extract(write_sample(tmp_path, 1)[0])

    paths = [directory, directory / "staging", directory / "state.db"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


def test_appended_migration_is_applied(tmp_path, state_directory, run_cli, monkeypatch):
    rule_file = write_sample(tmp_path, 1)[0]
    run_extract(rule_file)
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "CREATE TABLE later (x);"))

    assert run_cli("history", rule_file, "--json").json["run_id"] == "Claims-1"
    with closing(sqlite3.connect(state_directory / "state.db")) as connection:
        assert connection.execute("SELECT count(*) FROM later").fetchone() == (0,)


def test_newer_schema_version_is_an_error(tmp_path, run_cli, monkeypatch):
    rule_file = write_sample(tmp_path, 1)[0]
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "CREATE TABLE later (x);"))
        run_extract(rule_file)

    assert "newer BIX Studio" in run_cli("history", rule_file).stderr


def test_concurrent_processes_share_state_database(tmp_path):
    cases = [{"pzInsKey": str(index)} for index in range(500)]
    source = write_json_lines(tmp_path / "c.jsonl", cases)
    rule_files = [
        write_rule(tmp_path, source, [".pzInsKey"], name=f"r{index}", filter=DELTA_FILTER)
        for index in range(4)
    ]

    processes = [start_cli_process("run", file, file, "--json") for file in rule_files]
    results = [wait_for_exit(process) for process in processes]

    assert [[line["written"] for line in result.json_lines] for result in results] == [[500, 0]] * 4
