"""The cases that conditions, the class and run options select."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from bix_studio.engine.design.preview import preview_rule
from bix_studio.errors import UsageError
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.helpers import (
    add_keys,
    read_output_keys,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)


def make_condition(path, operator, value=None, **settings):
    if value is not None:
        settings["value"] = value
    return {"property": path, "operator": operator, **settings}


@pytest.fixture
def write_filter_rule(tmp_path):
    """Write a rule over `cases`, whose keys are K1, K2 and so on. Labels are A, B and C."""

    def write(cases, *conditions, selected_path=".pzInsKey", **criteria):
        source = write_json_lines(tmp_path / "cases.jsonl", add_keys(cases))
        criteria["conditions"] = [
            {"label": label, **condition}
            for label, condition in zip("ABC", conditions, strict=False)
        ]
        return write_rule(tmp_path, source, [selected_path], filter=criteria)

    return write


def preview_keys(rule_file, **options):
    rows = preview_rule(load_rule(rule_file), RunOptions(**options), 1000).tables[0].rows
    return sorted(row[0] for row in rows)


ID_CASES = [{"id": text} for text in ("S-1", "S-1000", "S-200", "S-30", "C-5", "none")]


def test_ids_compare_alphabetically_by_default(write_filter_rule):
    rule_file = write_filter_rule(
        ID_CASES,
        make_condition(".id", "greater than or equal", "S-1"),
        make_condition(".id", "less than or equal", "S-200"),
    )
    assert preview_keys(rule_file) == ["K1", "K2", "K3"]


@pytest.mark.parametrize(
    ("operator", "value", "expected_keys"),
    [("less than or equal", "S-200", ["K1", "K3", "K4"]), ("less than", "30", ["K1", "K5"])],
    ids=["same prefix", "any prefix"],
)
def test_by_number_compares_trailing_number(write_filter_rule, operator, value, expected_keys):
    rule_file = write_filter_rule(ID_CASES, make_condition(".id", operator, value, by_number=True))
    assert preview_keys(rule_file) == expected_keys


@pytest.mark.parametrize(
    ("condition", "expected_keys"),
    [
        (make_condition(".s", "is equal", ["Open", "New"]), ["K1", "K2"]),
        (make_condition(".s", "is not equal", ["Open", "Closed"]), ["K2"]),
        (make_condition(".b", "is true"), ["K1"]),
        (make_condition(".b", "is false"), ["K2"]),
        (make_condition(".n", "greater than", 2**53), ["K1"]),
    ],
    ids=["in list", "not in list", "true", "false", "beyond float precision"],
)
def test_condition_selects_matching_cases(write_filter_rule, condition, expected_keys):
    cases = [
        {"s": "Open", "b": "true", "n": str(2**53 + 1)},
        {"s": "New", "b": False, "n": 2**53},
        {},
    ]
    assert preview_keys(write_filter_rule(cases, condition)) == expected_keys


LIST_CASES = [
    {"l": [{"x": "1", "y": "a"}, {"x": "2", "y": "b"}]},
    {"l": [{"x": "2", "y": "a"}]},
    {"l": []},
]


def test_each_list_condition_matches_any_row(write_filter_rule):
    rule_file = write_filter_rule(
        LIST_CASES,
        make_condition(".l().x", "is equal", "1"),
        make_condition(".l().y", "is equal", "b"),
    )
    assert preview_keys(rule_file) == ["K1"]


def test_negated_list_condition_matches_cases_without_matching_row(write_filter_rule):
    condition = make_condition(".l().x", "is equal", "1")
    assert preview_keys(write_filter_rule(LIST_CASES, condition, logic="NOT A")) == ["K2", "K3"]


@pytest.mark.parametrize(
    ("operator", "expected_keys"),
    [("is equal", ["K2", "K3"]), ("greater than", ["K4"]), ("less than", ["K1"])],
)
def test_relative_date_uses_filter_time_zone(write_filter_rule, operator, expected_keys):
    zone = ZoneInfo("Pacific/Kiritimati")
    midnight = datetime.combine(datetime.now(zone), time(), zone).astimezone(ZoneInfo("UTC"))
    cases = [
        {"t": (midnight + timedelta(seconds=offset)).isoformat()}
        for offset in (-86_401, -86_400, -1, 0)
    ]
    condition = make_condition(".t", operator, "Yesterday")
    assert preview_keys(write_filter_rule(cases, condition, time_zone=zone.key)) == expected_keys


def test_ambiguous_local_time_is_usage_error(write_filter_rule):
    rule_file = write_filter_rule([{}], time_zone="America/New_York")
    with pytest.raises(UsageError, match="clock change"):
        preview_keys(rule_file, created_from="20241103T013000.000")


def test_last_extraction_time_advances_after_run(write_filter_rule):
    rule_file = write_filter_rule(
        [{"t": "2020-01-01T00:00:00Z"}, {"t": "2999-01-01T00:00:00Z"}],
        make_condition(".t", "greater than or equal", "Last Extraction Time", type="datetime"),
        selected_path=".t",
    )
    assert read_output_keys(run_extract(rule_file)) == ["K1", "K2"]
    assert read_output_keys(run_extract(rule_file)) == ["K2"]


def test_invalid_filter_value_rejects_only_cases_that_depend_on_it(write_filter_rule):
    rule_file = write_filter_rule(
        [{"n": "x", "s": "a"}, {"n": "x", "s": "b"}, {"n": "x", "s": "c"}],
        make_condition(".n", "greater than", 1),
        make_condition(".s", "is equal", "a"),
        make_condition(".s", "is equal", "c"),
        logic="(A OR B) AND NOT C",
        selected_path=".s",
    )
    record = run_extract(rule_file)
    assert read_output_keys(record) == ["K1"]
    assert [(row["key"], row["property"]) for row in read_reject_rows(record)] == [("K2", ".n")]


@pytest.fixture
def extract_case_numbers(db, tmp_path):
    """Run a rule over a work table of cases 1 to 5; return the numbers of the extracted cases."""
    source = db.create_work_table()
    class_names = ["Acme-Claim", "Acme-Claim-Auto", "Acme-ClaimReview", "acme-claim", "Other"]
    rows = [
        {
            "pzInsKey": "ACME-CLAIM 5" if number == 5 else f"X {number}",
            "pxObjClass": class_name,
            "pyStatusWork": f"s{number}",
            "pxCreateDateTime": f"2025-01-0{number} 12:00:00",
            "pxUpdateDateTime": f"2025-02-0{number} 12:00:00",
            "pzPVStream": f'{{"a": "{number}"}}',
        }
        for number, class_name in enumerate(class_names, 1)
    ]
    db.insert_rows("pc_work", rows)

    def extract(settings, options):
        record = run_extract(write_rule(tmp_path, source, [".a"], **settings), **options)
        return sorted(int(key[-1]) for key in read_output_keys(record))

    return extract


@pytest.mark.parametrize(
    ("settings", "options", "expected_numbers"),
    [
        ({}, {}, [1]),
        ({}, {"subclasses": True}, [1, 2]),
        ({"class_group": True}, {}, [1, 2, 5]),
        ({"filter": {"skip_standard_filters": True}}, {}, [1, 2, 3, 4, 5]),
    ],
    ids=["exact class", "subclasses", "class group", "skip standard filters"],
)
def test_class_filter_selects_cases(extract_case_numbers, settings, options, expected_numbers):
    assert extract_case_numbers({"class_": "Acme-Claim", **settings}, options) == expected_numbers


@pytest.mark.parametrize(
    ("options", "expected_numbers"),
    [
        (
            {"created_from": "20250102T120000.000 GMT", "created_to": "2025-01-04T07:00:00-05:00"},
            [2, 3, 4],
        ),
        ({"updated_from": "20250203T070000.000 EST", "updated_to": "2025-02-04"}, [3, 4]),
        ({"key_from": "X 2", "key_to": "X 3"}, [2, 3]),
        ({"limit": 2, "batch_size": 1}, [1, 5]),
    ],
    ids=["created", "updated", "key range", "limit"],
)
def test_run_options_select_cases(extract_case_numbers, options, expected_numbers):
    assert extract_case_numbers({}, options) == expected_numbers


def test_or_combines_column_condition_with_document_condition(extract_case_numbers):
    conditions = [
        make_condition(".pyStatusWork", "is equal", "s1", label="A"),
        make_condition(".a", "is equal", "4", label="B"),
    ]
    settings = {"filter": {"conditions": conditions, "logic": "A OR B"}}
    assert extract_case_numbers(settings, {}) == [1, 4]
