"""Publication when other processes delete or create things at the destination during a run."""

import shutil
from pathlib import Path

import pytest

from bix_studio.engine.run.collector import ResultCollector
from bix_studio.engine.run.lifecycle import RunLifecycle
from bix_studio.outputs.database.writer import DatabaseWriter
from bix_studio.outputs.storage.local import LocalStorage
from tests.support.fault_injection import call_before
from tests.support.helpers import (
    DELTA_FILTER,
    add_keys,
    list_file_names,
    run_extract,
    write_json_lines,
    write_rule,
)


@pytest.fixture
def source(tmp_path):
    return write_json_lines(tmp_path / "cases.jsonl", add_keys([{"v": "a", "l": ["b"]}] * 3))


@pytest.fixture
def write_namesake_rules(tmp_path, source):
    """A function that writes two rules of one name with one destination."""

    def write(files, **definition):
        rule_files = []
        for name in ("first", "second"):
            (tmp_path / name).mkdir()
            rule_files.append(
                write_rule(tmp_path / name, source, [".v"], files=files, **definition)
            )
        return rule_files

    return write


@pytest.mark.parametrize("output_format", ["csv", "xml", "parquet", "xlsx"])
@pytest.mark.parametrize(
    "method", [(ResultCollector, "flush_state"), (RunLifecycle, "mark_publishing")], ids=str
)
def test_deleted_output_directory_fails_run_and_keeps_watermark(
    tmp_path, source, run_cli, monkeypatch, output_format, method
):
    rule_file = write_rule(
        tmp_path, source, [".v"], output_format=output_format, filter=DELTA_FILTER
    )
    call_before(monkeypatch, *method, lambda: shutil.rmtree(tmp_path / "out"))

    result = run_cli("run", rule_file)

    assert result.exit_code == 1
    assert list(tmp_path.glob("out/*")) == []
    assert run_extract(rule_file).written == 3


def test_file_created_during_publication_is_not_replaced(tmp_path, source, run_cli, monkeypatch):
    rule_file = write_rule(tmp_path, source, [".v", ".l()"], files={"file_name": "%n"})
    foreign_file = tmp_path / "out" / "R_l.csv"
    call_before(monkeypatch, RunLifecycle, "mark_publishing", lambda: foreign_file.write_text("x"))

    result = run_cli("run", rule_file)

    assert result.exit_code == 1
    assert list_file_names(tmp_path / "out") == ["R_l.csv"]
    assert foreign_file.read_text() == "x"


@pytest.mark.parametrize(("new_name", "expected_text"), [("taken", "old"), ("free", "new")])
def test_move_exclusive_works_without_hard_links(tmp_path, monkeypatch, new_name, expected_text):
    def fail_link(*arguments):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", fail_link)
    (tmp_path / "taken").write_text("old")
    (tmp_path / "staged").write_text("new")

    LocalStorage(str(tmp_path)).move_exclusive("staged", new_name)

    assert (tmp_path / new_name).read_text() == expected_text


def test_concurrent_rules_of_one_name_get_different_run_identifiers(
    tmp_path, write_namesake_rules, monkeypatch
):
    first, second = write_namesake_rules({"directory": str(tmp_path / "out")})
    records = []
    call_before(
        monkeypatch, RunLifecycle, "mark_prepared", lambda: records.append(run_extract(second))
    )

    records.append(run_extract(first))

    assert [record.run_id for record in records] == ["R-2", "R-1"]


def test_load_fails_if_another_host_took_its_run_identifier(
    tmp_path, db, write_namesake_rules, run_cli, monkeypatch
):
    first, second = write_namesake_rules(
        {**db.settings, "create_tables": True}, output_format="database"
    )
    run_extract(first)

    def run_on_other_host():
        with monkeypatch.context() as patch:
            patch.setenv("BIX_STUDIO_HOME", str(tmp_path / "other-home"))
            run_extract(second)

    call_before(monkeypatch, DatabaseWriter, "open", run_on_other_host)

    result = run_cli("run", first)

    assert "Another rule loaded a run called R-2" in result.stderr
    assert run_extract(first).run_id == "R-3"
