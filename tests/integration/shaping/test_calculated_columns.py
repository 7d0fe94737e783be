import pytest

from tests.support.helpers import read_reject_rows
from tests.support.shaping import compute_keyed_hash, read_table, shape_cases, write_shaping_rule

PROPERTIES = [(".a", "decimal"), (".b", "decimal"), (".day", "date"), ".name"]


def calculate(directory, cases, expression, properties=PROPERTIES, **settings):
    column = {"column": "result", "expression": expression, **settings}
    return shape_cases(directory, cases, properties, calculated_columns=[column])


@pytest.mark.parametrize(
    ("expression", "settings", "expected"),
    [
        ("a * b", {"type": "decimal"}, "0.03"),
        ("a * b", {"type": "decimal", "scale": 4}, "0.0300"),
        ("a / b", {"type": "decimal"}, "3"),
        ("round(b / a, 2)", {"type": "decimal", "scale": 2}, "0.33"),
        ("round(a * 6.7 / 2, 2)", {"type": "decimal"}, "1.01"),
        ("round(-a * 6.7 / 2, 2)", {"type": "decimal"}, "-1.01"),
        ("round_even(a * 6.7 / 2, 2)", {"type": "decimal"}, "1"),
        ("round(a * 12500 / 3, -2)", {"type": "integer"}, "1300"),
        ("floor(a / b)", {"type": "integer"}, "3"),
        ("a / b >= 3", {"type": "boolean"}, "true"),
        ("a / b BETWEEN 3 AND 4", {"type": "boolean"}, "true"),
        ("trunc(a / b)", {"type": "integer"}, "3"),
        ("ceil(a * 7 / 0.3)", {"type": "integer"}, "7"),
        ("CAST(a * 6.7 / 2 AS DECIMAL(9, 2))", {"type": "decimal"}, "1.01"),
        ("CAST(a / 30000 AS DECIMAL(38, 20))", {"type": "decimal"}, "0.00001" + "0" * 15),
        ("CAST(a / 0.12 AS INTEGER)", {"type": "integer"}, "3"),
        ("CAST(a / nullif(b, b) AS INTEGER)", {"type": "integer"}, None),
        ("round(a / nullif(b, b), 2)", {"type": "decimal"}, None),
        ("CASE WHEN a > b THEN a * b * b ELSE a END", {"type": "decimal"}, "0.003"),
        ("coalesce(NULL, 1.555, a)", {"type": "decimal"}, "1.555"),
        ("greatest(a * b, -a)", {"type": "decimal"}, "0.03"),
        ("upper(name) || '!' -- shout", {}, "ANN!"),
        ("name LIKE 'a%' AND a BETWEEN 0 AND 1", {"type": "boolean"}, "true"),
        ("day + INTERVAL 1 MONTH", {"type": "date"}, "2025-02-28"),
        ("year(day)", {"type": "integer"}, "2025"),
        ("'constant'", {}, "constant"),
        ("nullif(name, 'ann')", {}, None),
        ("''", {}, ""),
    ],
)
def test_expression_gives_exact_result(tmp_path, expression, settings, expected):
    case = {"a": "0.3", "b": "0.1", "day": "2025-01-31", "name": "ann"}

    record = calculate(tmp_path, [case], expression, **settings)

    assert read_table(record)[0][-1] == expected


@pytest.mark.parametrize(
    ("expression", "settings", "a", "b"),
    [
        ("a / b", {}, "1", "3"),
        ("a / b", {}, "1", "0"),
        ("a / b", {"scale": 2}, "12345678901234567.89", "1"),
        ("a / b - 100000000000000000", {}, "100000000000000001", "1"),
        ("a * b", {"scale": 2}, "0.25", "0.25"),
        ("a * b", {}, "9" * 30, "9" * 30),
        ("a + b", {}, "9" * 50, "1"),
        ("a + b", {}, "0." + "1" * 50, "1"),
        ("CAST(a / b AS DECIMAL(38, 10))", {}, "123456789012345678.123456789", "3"),
        ("CAST(a / b AS HUGEINT)", {}, "9223372036854775807", "1"),
        ("CAST(a AS TINYINT)", {}, "1000", "1"),
    ],
)
def test_failed_or_inexact_result_rejects_only_its_case(tmp_path, expression, settings, a, b):
    cases = [{}, {"a": a, "b": b}, {}]

    record = calculate(tmp_path, cases, expression, type="decimal", **settings)

    assert [row["key"] for row in read_reject_rows(record)] == ["K2"]


def test_expression_sees_masked_value(tmp_path):
    properties = [{"path": ".name", "mask": "hash"}]

    record = calculate(tmp_path, [{"name": "ann"}], "left(name, 3)", properties)

    assert read_table(record)[0][-1] == compute_keyed_hash("ann")[:3]


def test_expression_may_use_earlier_calculated_column(tmp_path):
    columns = [
        {"column": "double a", "expression": "a * 2", "type": "decimal"},
        {"column": "result", "expression": '"double a" + 1', "type": "integer"},
    ]

    record = shape_cases(tmp_path, [{"a": 4}], [(".a", "integer")], calculated_columns=columns)

    assert read_table(record) == [("K1", "4", "8", "9")]


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("now()", "not available"),
        ("current_date", "clock"),
        ("age(day)", "not available"),
        ("random()", "not available"),
        ("getenv('HOME')", "not available"),
        ("sum(a)", "not available"),
        ("row_number() OVER ()", "one row"),
        ("(SELECT content FROM read_text('c.jsonl'))", "one row"),
        ("a FROM 'c.jsonl'", "one expression"),
        ("a; SELECT 1", "one expression"),
        ("a, b", "one expression"),
        ("a UNION SELECT 1", "one expression"),
        ("a b", "operator is missing"),
        ("a +", "syntax error"),
        ("nmae", "Did you mean name"),
        ("name * 2", "No function matches"),
        ("", "empty"),
        ("-- nothing", "expression"),
        ("(" * 2000 + "a" + ")" * 2000 + " +", "expression"),
        ("a" + " + a" * 2000, "expression"),
    ],
)
def test_check_refuses_expression(tmp_path, run_cli, expression, expected_message):
    column = {"column": "result", "expression": expression}
    rule_file = write_shaping_rule(tmp_path, [{}], PROPERTIES, calculated_columns=[column])

    result = run_cli("check", rule_file)

    assert result.exit_code == 2
    assert expected_message in " ".join(result.stderr.split())


def test_division_by_zero_rejects_case_of_text_column(tmp_path):
    record = calculate(tmp_path, [{"a": 1, "b": 2}, {"a": 0, "b": 0}], "a / b")

    assert [row["key"] for row in read_reject_rows(record)] == ["K2"]
