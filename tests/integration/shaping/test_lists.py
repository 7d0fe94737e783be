"""Row filters, picked rows and aggregates."""

import pytest

from tests.support.helpers import read_reject_rows, run_extract, write_rule
from tests.support.shaping import read_table, shape_cases, write_shaping_rule


def build_row_filter(require_match=False, **condition):
    condition = {"property": ".a().n", "operator": "greater than", "value": 1, **condition}
    row_filter = {"path": ".a()", "conditions": [condition], "require_match": require_match}
    return {"row_filters": [row_filter]}


@pytest.mark.parametrize(
    ("settings", "values", "expected"),
    [
        ({"aggregate": "sum"}, ["0.1", "0.20", None], "0.30"),
        ({"aggregate": "sum"}, ["0.00000001", "-0.00000001"], "0.00000000"),
        ({"aggregate": "sum"}, ["9" * 80, "1"], "1" + "0" * 80),
        ({"aggregate": "sum", "type": "double"}, ["1e-1", "2e-1"], "0.3"),
        ({"aggregate": "sum"}, [], None),
        ({"aggregate": "count"}, [], "0"),
        ({"aggregate": "count"}, ["a", None], "2"),
        ({"aggregate": "max", "type": "integer"}, [9, 10], "10"),
        ({"aggregate": "min", "type": "integer"}, [10**20 + 1, 10**20], str(10**20)),
        ({"aggregate": "max", "type": "date"}, ["20250102", "2024-12-31"], "2025-01-02"),
        ({"aggregate": "join"}, ["a", None, "b"], "a, b"),
        ({"aggregate": "join", "length": 3, "on_error": "truncate"}, ["a", "b"], "a, "),
        ({"aggregate": "first", "type": "integer"}, [1, "invalid"], "1"),
        ({"aggregate": "last"}, ["a", "b"], "b"),
    ],
)
def test_aggregate_of_value_list(tmp_path, settings, values, expected):
    record = shape_cases(tmp_path, [{"a": values}], [{"path": ".a()", **settings}])

    assert read_table(record) == [("K1", expected)]


def test_count_of_page_list_counts_rows(tmp_path):
    properties = [{"path": ".a()", "aggregate": "count"}]

    assert read_table(shape_cases(tmp_path, [{"a": [{}, {"n": 1}]}], properties)) == [("K1", "2")]


def test_list_below_picked_row_is_child_table(tmp_path):
    cases = [{"g": {"A": {"l": ["x"]}, "B": {"l": ["y", "z"]}}}, {}, {"g": {"B": {"l": ["w"]}}}]

    record = shape_cases(tmp_path, cases, [".g{B}.l()"])

    assert read_table(record, ".g{B}.l()") == [("K1", "1", "y"), ("K1", "2", "z"), ("K3", "1", "w")]


def test_only_invalid_value_of_picked_row_rejects_case(tmp_path):
    cases = [{"a": [{"n": 1}, {"n": {}}]}, {"a": [{"n": {"x": 1}}]}]

    record = shape_cases(tmp_path, cases, [".a(1).n"])

    assert [row["key"] for row in read_reject_rows(record)] == ["K2"]


def test_case_condition_may_pick_row(tmp_path):
    cases = [{"a": ["x", "y"]}, {"a": ["y", "x"]}]
    criteria = {"conditions": [{"property": ".a(1)", "value": "y"}]}

    assert read_table(shape_cases(tmp_path, cases, [".a(2)"], filter=criteria)) == [("K2", "x")]


def test_row_filter_rejects_case_whose_row_cannot_be_tested(tmp_path):
    cases = [{"a": [{"n": 0}, {"n": "x"}]}, {"a": [{"n": 0}]}]

    record = shape_cases(tmp_path, cases, [".a().m"], filter=build_row_filter(require_match=True))

    assert [(row["key"], row["row"]) for row in read_reject_rows(record)] == [("K1", "2")]


def test_is_between_includes_whole_last_day(tmp_path):
    days = ["2024-12-31 23:59:59", "2025-01-01", "2025-12-31 23:59:59", "2026-01-01"]
    criteria = build_row_filter(operator="is between", value=["2025-01-01", "2025-12-31"])

    record = shape_cases(
        tmp_path, [{"a": [{"n": day} for day in days]}], [".a().n"], filter=criteria
    )

    assert [row[1] for row in read_table(record, ".a()")] == ["2", "3"]


def test_explain_names_row_filter_that_excludes_case(tmp_path, run_cli):
    criteria = build_row_filter(require_match=True)
    rule_file = write_shaping_rule(tmp_path, [{"a": [{"n": 1}]}], [".a().n"], filter=criteria)

    assert "row filter of .a()" in run_cli("explain", rule_file, "K1").stdout


@pytest.mark.parametrize(
    ("properties", "settings", "expected_message"),
    [
        ([{"path": ".a", "aggregate": "sum"}], {}, "not in a list"),
        ([{"path": ".a().n", "where": {"m": 1}}], {}, "this property has none"),
        ([{"path": ".a()", "aggregate": "sum", "type": "date"}], {}, "cannot be summed"),
        ([{"path": ".a()", "aggregate": "sum", "mask": "hash"}], {}, "cannot be summed"),
        ([{"path": ".a", "on_error": "truncate"}], {}, "Only text with a length"),
        ([{"path": ".pzInsKey", "mask": "last4"}], {}, "different cases the same"),
        ([".a(1).n", ".a.n"], {}, "disagree on the mode"),
        ([".a()", ".b()"], {"flat_table": ".a()"}, "cannot also contain the rows of .b()"),
        ([".a()"], {"flat_table": ".b()"}, "not a list or group with a selected property"),
        ([".a"], {"key_columns": ["x", "y"]}, "has 2 names"),
        ([".a"], {"output_format": "database"}, "requires the run columns"),
        ([".b"], {"filter": build_row_filter(property=".b")}, "not in the rows of .a()"),
        ([".b"], {"filter": build_row_filter(operator="is between")}, "requires two values"),
        ([".b"], {"filter": build_row_filter(operator="is between", value=[2, 1])}, "lower value"),
        ([".a.n"], {"lookups": [{"path": ".a", "on": {"x": "y"}}]}, "either table or file"),
        ([".a.n"], {"lookups": [{"path": ".a", "file": "f", "on": {"x": "a"}}]}, "own join"),
    ],
)
def test_check_names_invalid_setting(tmp_path, run_cli, properties, settings, expected_message):
    result = run_cli("check", write_shaping_rule(tmp_path, [{}], properties, **settings))

    assert result.exit_code == 2
    assert expected_message in " ".join(result.stderr.split())


LIST_COLUMNS = [
    {"path": ".a()", "aggregate": "count"},
    {"path": ".b().n", "aggregate": "sum"},
    ".b(2).n",
]


def test_lists_of_json_columns_become_columns(tmp_path, create_database):
    database = create_database("sqlite")
    database.execute(
        "CREATE TABLE t (id TEXT PRIMARY KEY, a JSON, b JSON)",
        """INSERT INTO t VALUES ('K', '[{"x": 1}, {}]', '[{"n": 1}, {"n": 2}]')""",
    )
    source = {**database.settings, "table": "t", "key": "id"}

    record = run_extract(write_rule(tmp_path, source, LIST_COLUMNS, include_run_columns=False))

    assert read_table(record) == [("K", "2", "3", "2")]


def test_lists_of_xml_become_columns(tmp_path):
    file = tmp_path / "c.xml"
    file.write_text(
        "<cases><case><pzInsKey>K</pzInsKey><a><x>1</x></a><a><x>2</x></a>"
        "<b><n>1</n></b><b><n>2</n></b></case></cases>"
    )
    source = {"path": str(file), "records": ".case()"}

    record = run_extract(write_rule(tmp_path, source, LIST_COLUMNS, include_run_columns=False))

    assert read_table(record) == [("K", "2", "3", "2")]


def test_extremes_of_untyped_numbers_are_numeric(tmp_path):
    cases = [{"n": [9, 10, -2.5]}, {"n": ["9", "10", "x"]}]
    properties = [{"path": ".n()", "aggregate": aggregate} for aggregate in ("min", "max")]

    record = shape_cases(tmp_path, cases, properties)

    assert read_table(record) == [("K1", "-2.5", "10"), ("K2", "10", "x")]


def test_row_filter_uses_decimal_separator(tmp_path):
    file = tmp_path / "c.jsonl"
    file.write_text('{"pzInsKey": "K1", "a": [{"n": "1.000"}, {"n": "0,5"}]}')
    source = {"path": str(file), "decimal_separator": ","}
    properties = [{"path": ".a()", "aggregate": "count"}]
    rule_file = write_rule(
        tmp_path, source, properties, filter=build_row_filter(), include_run_columns=False
    )

    assert read_table(run_extract(rule_file)) == [("K1", "1")]
