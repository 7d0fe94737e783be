"""Get All Properties adds columns, and does not change what the rule's other settings mean."""

import pytest

from bix_studio.plan.validation import validate_rule
from bix_studio.rules.diff import describe_rule_changes
from bix_studio.rules.loader import load_rule, parse_rule
from bix_studio.state.runs import load_rule_text
from tests.support.helpers import (
    read_csv,
    read_output_keys,
    run_extract,
    write_json_lines,
    write_rule,
)

DATE_CONDITION = {
    "property": ".day",
    "operator": "greater than",
    "value": "2024-01-10",
    "type": "date",
    "format": "%d.%m.%Y",
}


@pytest.fixture
def source_file(tmp_path):
    cases = [
        {"pzInsKey": "K1", "v": 9, "day": "22.12.2023"},
        {"pzInsKey": "K2", "v": 150, "day": "13.01.2024"},
    ]
    return write_json_lines(tmp_path / "cases.jsonl", cases)


def test_number_condition_compares_numbers(tmp_path, source_file):
    criteria = {"conditions": [{"property": ".v", "operator": "greater than", "value": 100}]}
    rule_file = write_rule(tmp_path, source_file, [], all_properties=True, filter=criteria)

    record = run_extract(rule_file)

    assert read_output_keys(record) == ["K2"]
    executed_rule = parse_rule(load_rule_text(record), rule_file)
    assert describe_rule_changes(executed_rule, load_rule(rule_file)) == []


def test_condition_compares_as_its_column(db, tmp_path):
    db.execute("CREATE TABLE item (id VARCHAR(10) PRIMARY KEY, v INTEGER)")
    db.insert_rows("item", [{"id": "K1", "v": 9}, {"id": "K2", "v": 150}])
    criteria = {"conditions": [{"property": ".v", "operator": "greater than", "value": "100"}]}
    source = {**db.settings, "table": "item", "key": "id"}

    record = run_extract(write_rule(tmp_path, source, [], all_properties=True, filter=criteria))

    assert read_output_keys(record) == ["K2"]


def test_added_property_is_read_in_format_of_its_condition(tmp_path, source_file):
    criteria = {"conditions": [DATE_CONDITION]}
    rule_file = write_rule(tmp_path, source_file, [], all_properties=True, filter=criteria)

    rows = read_csv(run_extract(rule_file).outputs[0].location)

    assert [row["day"] for row in rows] == ["2024-01-13"]


def test_condition_format_must_be_that_of_selected_property(tmp_path, source_file):
    rule_file = write_rule(tmp_path, source_file, [".day"], filter={"conditions": [DATE_CONDITION]})

    (issue,) = validate_rule(load_rule(rule_file))

    assert issue.field == "filter_criteria.conditions[0].format"


def test_conditions_on_one_path_must_have_one_format(tmp_path, source_file):
    conditions = [DATE_CONDITION, DATE_CONDITION | {"format": "%m.%d.%Y"}]
    rule_file = write_rule(tmp_path, source_file, [".v"], filter={"conditions": conditions})

    (issue,) = validate_rule(load_rule(rule_file))

    assert "%d.%m.%Y and %m.%d.%Y" in issue.message


def test_calculated_column_keeps_its_name(tmp_path, source_file):
    formula = {"column": "v", "expression": "left(day, 2)"}
    rule_file = write_rule(
        tmp_path, source_file, [".day"], all_properties=True, calculated_columns=[formula]
    )

    rows = read_csv(run_extract(rule_file).outputs[0].location)

    assert [(row["v"], row["v_2"]) for row in rows] == [("22", "9"), ("13", "150")]
