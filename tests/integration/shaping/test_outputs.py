"""Every output follows the shaped plan."""

import json

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from lxml import etree

from tests.support.helpers import DELTA_FILTER, run_extract
from tests.support.json_extract import read_main_file
from tests.support.shaping import compute_keyed_hash, read_table, shape_cases, write_shaping_rule

CASES = [{"tags": ["x", "y"], "a": [{"n": 1}, {"n": 2}]}, {"tags": ["z"]}]
PROPERTIES = [{"path": ".tags()", "aggregate": "join"}, ".tags(1)", (".a().n", "integer")]
CALCULATED = [{"table": ".a()", "column": "m", "expression": "n * 2", "type": "integer"}]
FLAT = {"flat_table": ".a()", "calculated_columns": CALCULATED, "key_columns": ["id"]}


@pytest.mark.parametrize("flat_table", [{}, {"flat_table": ".a()"}])
def test_xml_is_valid_against_its_schema(tmp_path, flat_table):
    settings = {"output_format": "xml", "calculated_columns": CALCULATED, **flat_table}
    shape_cases(tmp_path, CASES, PROPERTIES, **settings)

    document = etree.parse(next((tmp_path / "out").glob("*.xml")))
    etree.XMLSchema(file=str(next((tmp_path / "out").glob("*.xsd")))).assertValid(document)
    assert document.xpath("//m/text()") == ["2", "4"]
    assert document.xpath("//item[last()]/tags_1/text()") == ["z"]


def test_flat_parquet_keeps_parent_without_rows(tmp_path):
    record = shape_cases(tmp_path, CASES, PROPERTIES, output_format="parquet", **FLAT)

    assert pq.read_table(record.outputs[0].location).to_pydict() == {
        "id": ["K1", "K1", "K2"],
        "a_id": [1, 2, None],
        "tags": ["x, y", "x, y", "z"],
        "tags_1": ["x", "x", "z"],
        "n": [1, 2, None],
        "m": [2, 4, None],
    }


def test_flat_table_run_verifies(tmp_path, run_cli):
    rule_file = write_shaping_rule(tmp_path, CASES, PROPERTIES, **FLAT)
    record = run_extract(rule_file)

    assert record.written == 2
    assert run_cli("verify", next((tmp_path / "out").glob("manifest*"))).exit_code == 0


def test_flat_table_prefixes_repeated_column_name(tmp_path):
    record = shape_cases(tmp_path, [{"n": 1, "a": [{"n": 2}]}], [".a().n", ".n"], flat_table=".a()")

    with open(record.outputs[0].location, encoding="utf-8") as stream:
        assert stream.read().split() == ["pzInsKey,a_id,a_n,n", "K1,1,2,1"]


def test_flat_delta_sends_all_rows_of_only_changed_case(tmp_path):
    shape_cases(tmp_path, CASES, PROPERTIES, filter=DELTA_FILTER, **FLAT)
    changed_cases = [{**CASES[0], "a": [{"n": 1}, {"n": 30}]}, CASES[1]]

    record = shape_cases(tmp_path, changed_cases, PROPERTIES, filter=DELTA_FILTER, **FLAT)

    assert [(row[0], row[-1]) for row in read_table(record)] == [("K1", "2"), ("K1", "60")]


def test_data_dictionary_describes_shaped_columns(tmp_path, run_cli):
    rule_file = write_shaping_rule(tmp_path, CASES, PROPERTIES, **FLAT)

    lines = run_cli("ddl", rule_file, "--dictionary").stdout.splitlines()

    sources = [line.split(",")[2] for line in lines[1:]]
    assert sources == [".pzInsKey", ".a()", "join(.tags())", ".tags(1)", ".a().n", "n * 2"]


def test_replace_delta_of_flat_table_with_masked_key_tracks_source(tmp_path, db):
    condition = {"property": ".a().n", "operator": "less than", "value": 10}
    row_filter = {"path": ".a()", "conditions": [condition], "require_match": True}

    def load_cases(values_by_case, **options):
        rule_file = write_shaping_rule(
            tmp_path,
            [{"a": [{"n": value} for value in values]} for values in values_by_case],
            [{"path": ".pzInsKey", "mask": "hash"}, (".a().n", "integer"), ".a().b()"],
            name="flat",
            filter={**DELTA_FILTER, "row_filters": [row_filter]},
            files={**db.settings, "load": "replace", "create_tables": True},
            output_format="database",
            include_run_columns=True,
            flat_table=".a().b()",
            key_columns=["id"],
        )
        run_extract(rule_file, **options)

    load_cases([[1, 2, 3], [4], [5, 6]])
    load_cases([[1, 20], [40], [5, 6]], reconcile=True)

    with db.engine.connect() as connection:
        rows = connection.execute(sa.text("SELECT id, n FROM flat ORDER BY n")).all()
    expected = [("K1", 1), ("K3", 5), ("K3", 6)]
    assert rows == [(compute_keyed_hash(key), number) for key, number in expected]


@pytest.mark.parametrize("load", ["append", "replace"])
def test_flat_delta_to_database_is_consistent_with_target(tmp_path, create_database, load):
    database = create_database("sqlite")
    files = {**database.settings, "load": load, "create_tables": True}
    settings = {"output_format": "database", "include_run_columns": True, **FLAT}
    rule_file = write_shaping_rule(
        tmp_path, CASES, PROPERTIES, filter=DELTA_FILTER, files=files, **settings
    )
    run_extract(rule_file)
    assert run_extract(rule_file, reconcile=True).written == 0
    database.execute("DELETE FROM R WHERE n = 2")

    record = run_extract(rule_file)

    assert record.written == 1
    query = f"SELECT n FROM R WHERE pxRunIdentifier = '{record.run_id}' ORDER BY n"
    assert database.execute(query) == [(1,), (2,)]


@pytest.mark.parametrize(
    ("flat_table", "expected"),
    [
        ({}, {"tags": "x, y", "tags_1": "x", "a": [{"n": 1, "m": 2}, {"n": 2, "m": 4}]}),
        ({"flat_table": ".a()"}, {"a_id": 1, "tags": "x, y", "tags_1": "x", "n": 1, "m": 2}),
    ],
)
def test_json_lines_follow_plan(tmp_path, flat_table, expected):
    settings = {"calculated_columns": CALCULATED, "key_columns": ["id"], **flat_table}

    record = shape_cases(tmp_path, CASES, PROPERTIES, output_format="jsonl", **settings)

    assert json.loads(read_main_file(record).splitlines()[0]) == {"id": "K1", **expected}


def test_shaped_paths_are_not_reported_as_schema_changes(tmp_path, run_cli):
    properties = [*PROPERTIES, {"path": ".b()", "aggregate": "count"}]
    rule_file = write_shaping_rule(tmp_path, [{**CASES[0], "b": [{"c": 1}]}], properties, **FLAT)
    run_extract(rule_file)

    result = run_cli("run", rule_file, "--json")

    assert result.json["schema_changes"] == {"added": [], "missing": []}
    assert result.stderr == ""
