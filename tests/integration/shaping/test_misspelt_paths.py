"""A run stops if its result depends on a property that the source does not have."""

import pytest

from bix_studio.engine.run import path_check
from bix_studio.engine.run.path_check import MIN_CASES_FOR_UNKNOWN_NAME
from tests.support.helpers import DELTA_FILTER, run_extract, write_json_lines, write_rule
from tests.support.shaping import write_shaping_rule
from tests.support.warehouse import Warehouse

CASE = {"region": "N", "discount": 1, "a": [{"amount": 2, "system": "phone"}]}


def build_row_filter(path):
    return {"row_filters": [{"path": ".a()", "conditions": [{"property": path, "value": "2"}]}]}


MISSPELT_SETTINGS = {
    "row filter": ("amount", [".a().system"], {"filter": build_row_filter(".a().amuont")}),
    "row filter on selection": (
        "amount",
        [".a().amount"],
        {"filter": build_row_filter(".a().Amount")},
    ),
    "condition": (
        "region",
        [".region"],
        {"filter": {"conditions": [{"property": ".regoin", "operator": "is null"}]}},
    ),
    "lookup": (
        "region",
        [".r.name"],
        {"lookups": [{"path": ".r", "file": "r.csv", "on": {"code": "regon"}}]},
    ),
    "where": (
        "system",
        [{"path": ".a().amount", "aggregate": "first", "where": {"sytem": "phone"}}],
        {},
    ),
    "aggregate": ("amount", [{"path": ".a().amont", "aggregate": "count"}], {}),
    "formula": (
        "discount",
        [(".discont", "integer")],
        {"calculated_columns": [{"column": "c", "expression": "coalesce(discont, 0)"}]},
    ),
    "watermark": ("region", [".region"], {"filter": {**DELTA_FILTER, "watermark": ".regin"}}),
}


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("setting", MISSPELT_SETTINGS)
def test_misspelt_property_fails_with_suggestion(tmp_path, run_cli, command, setting):
    expected_name, properties, settings = MISSPELT_SETTINGS[setting]
    (tmp_path / "r.csv").write_text("code,name\nN,North\n")

    result = run_cli(command, write_shaping_rule(tmp_path, [CASE], properties, **settings))

    assert result.exit_code != 0
    assert f"Did you mean {expected_name}?" in " ".join((result.stdout + result.stderr).split())
    assert not list(tmp_path.glob("out/*.csv"))


def test_misspelt_document_property_fails_when_no_case_matches(tmp_path, create_database, run_cli):
    warehouse = Warehouse(tmp_path, create_database("sqlite"), create_database("sqlite"))
    warehouse.upsert_case("A", "1")

    result = run_cli("run", warehouse.write_rule(conditions=[{"property": ".V", "value": "1"}]))

    assert result.exit_code == 1
    assert "Did you mean v?" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("case_count", "expected_exit_code"), [(3, 0), (MIN_CASES_FOR_UNKNOWN_NAME, 1)]
)
def test_unknown_property_fails_only_if_many_cases_lack_it(
    tmp_path, run_cli, case_count, expected_exit_code
):
    criteria = build_row_filter(".a().price")
    rule_file = write_shaping_rule(tmp_path, [CASE] * case_count, [".a().amount"], filter=criteria)

    assert run_cli("run", rule_file).exit_code == expected_exit_code


def test_optional_property_may_be_absent(tmp_path):
    file = write_json_lines(tmp_path / "c.jsonl", [CASE])
    source = {"path": str(file), "optional_columns": [".a().amounts"]}
    criteria = build_row_filter(".a().amounts")

    assert run_extract(write_rule(tmp_path, source, [".a().amount"], filter=criteria)).written == 1


def test_delta_accepts_absent_property_that_earlier_run_saw(tmp_path):
    file = write_json_lines(tmp_path / "c.jsonl", [{"pzInsKey": "A", "paid": 1, "said": 1}])
    criteria = {**DELTA_FILTER, "conditions": [{"property": ".paid", "operator": "is null"}]}
    rule_file = write_rule(tmp_path, file, [".said"], filter=criteria)
    run_extract(rule_file)
    write_json_lines(file, [{"pzInsKey": "B", "said": 2}])

    assert run_extract(rule_file).written == 1


def test_partial_run_accepts_property_of_unread_case(tmp_path):
    criteria = {"conditions": [{"property": ".paid", "operator": "is null"}]}
    rule_file = write_shaping_rule(tmp_path, [{"said": 1}, {"paid": 1}], [".said"], filter=criteria)

    assert run_extract(rule_file, limit=1, batch_size=1).written == 1


def test_run_accepts_property_of_case_that_column_condition_skips(
    tmp_path, create_database, monkeypatch
):
    monkeypatch.setattr(path_check, "FULL_SCAN_MAX_BYTES", 0)
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, status TEXT, body TEXT)",
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 6000)"
        """ INSERT INTO t SELECT i, 'open', '{"amount": 1}' FROM n""",
        """UPDATE t SET status = 'closed', body = '{"refund": 1}' WHERE id = 3333""",
    )
    source = {**db.settings, "table": "t", "key": "id", "document": "body"}
    conditions = [
        {"property": ".Status", "value": "open"},
        {"property": ".refund", "operator": "is null"},
    ]
    rule_file = write_rule(tmp_path, source, [".amount"], filter={"conditions": conditions})

    assert run_extract(rule_file).written == 5999
