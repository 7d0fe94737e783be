"""JSON Lines output, read back with the standard library."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.helpers import add_keys, run_extract, write_json_lines, write_rule


@pytest.fixture
def extract_cases(tmp_path):
    """Run a rule on `cases`, and return the parsed lines without the key."""

    def extract(cases, properties, **definition):
        source = write_json_lines(tmp_path / "in.jsonl", add_keys(cases))
        file = write_rule(
            tmp_path,
            source,
            properties,
            output_format="jsonl",
            include_run_columns=False,
            **definition,
        )
        (output,) = run_extract(file).outputs
        lines = Path(output.location).read_bytes().splitlines()
        objects = [json.loads(line, parse_float=Decimal) for line in lines]
        return [
            {name: value for name, value in item.items() if name != "pzInsKey"} for item in objects
        ]

    return extract


def test_pages_lists_and_groups_are_nested(extract_cases):
    cases = [
        {
            "P": {"a": "1", "L": [{"b": "x", "T": ["s", None]}, {"b": None, "T": []}]},
            "G": {'k"': {"c": "y"}},
            "V": {"m": 2},
        },
        {"P": {"a": None, "L": []}, "G": {}, "V": {}},
    ]

    assert (
        extract_cases(cases, [".P.a", ".P.L().b", ".P.L().T()", ".G{}.c", (".V{}", "integer")])
        == cases
    )


@pytest.mark.parametrize(
    ("value_type", "value", "expected"),
    [
        ("text", 'a\\"\n\x00\u2028é😀', 'a\\"\n\x00\u2028é😀'),
        ("text", "", ""),
        ("text", "007", "007"),
        ("integer", "007", 7),
        ("decimal", "12345678901234567890.123456789", Decimal("12345678901234567890.123456789")),
        ("double", "+.5", Decimal("0.5")),
        ("boolean", "1", True),
        ("datetime", "20250305T141500.000 GMT", "2025-03-05T14:15:00.000Z"),
        ("json", {"a": [1, "b"]}, {"a": [1, "b"]}),
        ("json", "[not JSON", "[not JSON"),
    ],
)
def test_value_has_json_type(extract_cases, value_type, value, expected):
    assert extract_cases([{"v": value}, {}], [(".v", value_type)]) == [{"v": expected}, {"v": None}]


def test_column_name_and_aggregate_are_members(extract_cases):
    properties = [
        {"path": ".a", "column": "renamed"},
        {"path": ".T()", "aggregate": "count", "column": "n"},
    ]

    assert extract_cases([{"a": "x", "T": [1, 2]}], properties) == [{"renamed": "x", "n": 2}]


def test_flat_table_has_line_for_each_row(extract_cases):
    lines = extract_cases(
        [{"a": "x", "L": [{"b": "1"}, {"b": "2"}]}], [".a", ".L().b"], flat_table=".L()"
    )

    assert lines == [{"L_id": 1, "a": "x", "b": "1"}, {"L_id": 2, "a": "x", "b": "2"}]


def test_run_without_cases_writes_empty_file(extract_cases):
    assert extract_cases([{"pxObjClass": "A"}], [".L().b"], class_="B") == []
