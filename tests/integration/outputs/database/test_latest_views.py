"""The views of each case's latest version, created by the DDL of an append target."""

import pytest

from tests.support.helpers import DELTA_FILTER, add_keys, run_extract, write_json_lines, write_rule


@pytest.fixture
def load_cases(tmp_path, db, run_cli):
    """A function that reconciles the target with `cases`, after running the DDL or altering it."""
    scripts = iter([("ddl",)])

    def load(cases, properties=({"path": ".v", "length": 5}, ".l().a")):
        source = write_json_lines(tmp_path / "in.jsonl", add_keys(cases))
        file = write_rule(
            tmp_path,
            source,
            properties,
            name="r",
            filter=DELTA_FILTER,
            output_format="database",
            files=db.settings,
        )
        db.execute_script(run_cli(*next(scripts, ("ddl", "--alter")), file).stdout)
        run_extract(file, reconcile=True)

    return load


def test_views_omit_old_versions_deleted_rows_and_removed_cases(load_cases, db):
    rows = [{"a": "x"}, {"a": "y"}]
    load_cases([{"v": "old", "l": rows}, {"v": "same", "l": rows[1:]}, {"v": "gone", "l": rows}])

    load_cases([{"v": "new", "l": []}, {"v": "same", "l": rows[1:]}])

    assert sorted(db.execute("SELECT pzInsKey, v FROM r_latest")) == [("K1", "new"), ("K2", "same")]
    assert db.execute("SELECT pzInsKey, a FROM r_l_latest") == [("K2", "y")]


def test_alter_script_recreates_views(load_cases, db):
    load_cases([{"v": "1"}])

    load_cases([{"v": "new", "w": "2"}], properties=[{"path": ".v", "length": 20}, ".w", ".l().a"])

    assert db.execute("SELECT v, w FROM r_latest") == [("new", "2")]
