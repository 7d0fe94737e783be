"""`bix new` and a run lose no value of irregular XML and JSON."""

import json

import pytest

from tests.support.generated_rules import read_named_tables, write_files
from tests.support.helpers import DELTA_FILTER, run_extract, write_rule

XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
MIXED_TITLE = "<title>Vitamin B<sub>12</sub> in <i>E. coli</i><br/>part 2</title>"
MONGO_LINES = (
    '{"_id": {"$oid": "65a1"}, "made": {"$date": "2024-01-05T10:00:00.250Z"}, "qty": 3}\n'
    '{"_id": {"$oid": "65a2"}, "made": {"$date": {"$numberLong": "-86400000"}},'
    ' "qty": {"$numberLong": "9007199254740993"}}\n'
)


def format_entries(*contents, attributes=""):
    entries = "".join(f"<entry>{content}</entry>" for content in contents)
    return {"a.xml": f"<entries {attributes}>{entries}</entries>"}


def format_lines(*cases):
    return {"a.jsonl": "".join(json.dumps(case) + "\n" for case in cases)}


def test_inline_markup_stays_in_text(generate):
    files = format_entries(MIXED_TITLE, "<title>Plain</title>", "<title><i>Italic</i></title>")

    titles = [row["title"] for row in generate(files).run()["."]]

    assert titles == ["Vitamin B12 in E. coli\npart 2", "Plain", "Italic"]


def test_text_property_reads_element_with_markup_or_attribute(tmp_path):
    write_files(tmp_path, format_entries(MIXED_TITLE, '<title lang="en">Plain</title>'))

    tables = read_named_tables(run_extract(write_rule(tmp_path, "a.xml", [".title"])))

    assert tables["."] == [{"title": "Vitamin B12 in E. coli\npart 2"}, {"title": "Plain"}]


def test_optional_attribute_is_own_column(generate):
    rule = generate(format_entries('<who kind="guest">Ann</who>', "<who>Bo</who>"))

    assert rule.run()["."] == [
        {"who": "Ann", "who_@kind": "guest"},
        {"who": "Bo", "who_@kind": None},
    ]


def test_names_that_differ_by_namespace_are_separate_columns(generate, tmp_path):
    namespaces = 'xmlns:b="urn:billing" xmlns:s="urn:shipping"'
    contents = ("<b:city>A</b:city><s:city>B</s:city><b:zip>1</b:zip>", "<s:city>C</s:city>")
    rule = generate(format_entries(*contents, attributes=namespaces))
    swapped = format_entries("<b:city>D</b:city>", attributes='xmlns:b="urn:shipping"')
    write_files(tmp_path / "in", {"b.xml": swapped["a.xml"]})

    assert rule.run()["."] == [
        {"billing_city": "A", "shipping_city": "B", "zip": "1"},
        {"billing_city": None, "shipping_city": "C", "zip": None},
        {"billing_city": None, "shipping_city": "D", "zip": None},
    ]


def test_attributes_that_differ_by_namespace_are_separate_columns(generate):
    files = {"a.xml": '<rows xmlns:x="urn:ext"><row x:code="1" code="2"/></rows>'}

    assert generate(files).run()["."] == [{"@ext_code": "1", "@code": "2"}]


def test_prefix_selects_one_namespace(tmp_path):
    write_files(tmp_path, format_entries("<n>1</n><x:n>2</x:n>", attributes='xmlns:x="urn:x"'))

    tables = read_named_tables(run_extract(write_rule(tmp_path, "a.xml", [".n", ".x:n"])))

    assert tables["."] == [{"n": "1", "x:n": "2"}]


def test_xsi_type_is_column(generate):
    files = format_entries('<pay xsi:type="Card"><sum>1</sum></pay>', attributes=XSI)

    assert generate(files).run()["."] == [{"pay_@xsi:type": "Card", "pay_sum": "1"}]


def test_json_property_is_unchanged_by_xsi_type(tmp_path):
    write_files(tmp_path, format_entries('<p xsi:type="Card"><s>1</s></p>', attributes=XSI))

    tables = read_named_tables(run_extract(write_rule(tmp_path, "a.xml", [(".p", "json")])))

    assert tables["."] == [{"p": '{"s":"1"}'}]


def test_repeated_group_subscript_keeps_each_row(generate):
    rows = "".join(f'<rowdata REPEATINGINDEX="Owner"><n>{n}</n></rowdata>' for n in "ABC")
    rule = generate({"a.xml": f'<pagedata><P REPEATINGTYPE="PageGroup">{rows}</P></pagedata>'})

    assert [tuple(row.values()) for row in rule.run()[".P{}"]] == [
        ("Owner", "A"),
        ("Owner#2", "B"),
        ("Owner#3", "C"),
    ]


def test_value_that_is_sometimes_list_is_child_table(generate):
    files = format_lines(
        {"id": 1, "phone": "555-01", "addr": {"city": "A"}},
        {"id": 2, "phone": ["555-02", "555-03"], "addr": [{"city": "B"}, {"city": "C"}]},
        {"id": 3, "phone": None, "addr": ""},
    )

    tables = generate(files).run()

    assert [row["phone"] for row in tables[".phone()"]] == ["555-01", "555-02", "555-03"]
    assert [row["city"] for row in tables[".addr()"]] == ["A", "B", "C"]


def test_json_in_string_is_expanded(generate):
    message = json.dumps({"level": "INFO", "items": [{"s": "a"}]})

    tables = generate(format_lines({"id": 1, "message": message}, {"id": 2, "message": ""})).run()

    assert [row["message_level"] for row in tables["."]] == ["INFO", None]
    assert [row["s"] for row in tables[".message.items()"]] == ["a"]


def test_string_that_is_only_sometimes_json_stays_text(generate):
    rule = generate(format_lines({"m": '{"a": 1}'}, {"m": "[warn] disk"}))

    assert rule.run()["."] == [{"m": '{"a": 1}'}, {"m": "[warn] disk"}]


def test_all_properties_keeps_shape_of_last_run(tmp_path):
    write_files(tmp_path / "in", format_lines({"pzInsKey": "K1", "m": "text"}))
    rule = write_rule(tmp_path, "in", [], all_properties=True, filter=DELTA_FILTER)
    run_extract(rule)
    write_files(tmp_path / "in", format_lines({"pzInsKey": "K1", "m": '{"a": 1}'}))

    assert read_named_tables(run_extract(rule))["."] == [{"pzInsKey": "K1", "m": '{"a": 1}'}]


def test_records_keyed_by_id_are_cases(generate):
    members = {
        f"-Nq00{number}xYzAbCdEfGhIjK": {
            "name": "M",
            "loans": {f"-Nr00{number}0aaaaaaaaaaaaa": {"days": 7}},
        }
        for number in range(2)
    }

    tables = generate({"a.json": json.dumps({"members": members})}).run()

    assert [row["pzInsKey"] for row in tables["."]] == list(members)
    assert [row["days"] for row in tables[".loans{}"]] == ["7", "7"]


@pytest.mark.parametrize(
    "content",
    [
        [["name", "state"], ["Aland", "01"]],
        {"columns": ["name", "state"], "index": [0], "data": [["Aland", "01"]]},
        {
            "meta": {"view": {"columns": [{"name": "name"}, {"name": "state"}]}},
            "data": [["Aland", "01"]],
        },
    ],
)
def test_rows_as_arrays_have_named_columns(content, generate):
    assert generate({"a.json": json.dumps(content)}).run()["."] == [
        {"name": "Aland", "state": "01"}
    ]


def test_lines_that_are_arrays_are_cases(generate):
    rule = generate({"a.jsonl": '["name", "age"]\n["Ann", 7]\n["Bo", 8]\n'})

    assert rule.run()["."] == [{"name": "Ann", "age": "7"}, {"name": "Bo", "age": "8"}]


def test_rows_as_arrays_without_header_have_positions(generate):
    rule = generate({"a.json": '[[1, "a"], [2, NaN]]'})

    assert rule.run()["."] == [{"1": "1", "2": "a"}, {"1": "2", "2": "NaN"}]


@pytest.mark.parametrize("arguments", [(), ("--key", "_id"), ("--key", "_id.$oid")])
def test_mongodb_wrappers_are_values(arguments, generate):
    assert generate({"a.json": MONGO_LINES}, *arguments).run()["."] == [
        {"_id": "65a1", "made": "2024-01-05T10:00:00.250Z", "qty": "3"},
        {"_id": "65a2", "made": "1969-12-31T00:00:00.000Z", "qty": "9007199254740993"},
    ]


def test_nested_property_can_be_key(generate):
    rule = generate(format_lines({"head": {"no": "A"}}, {"head": {"no": "B"}}), "--key", "head.no")

    record = run_extract(rule.file)

    assert [row["head.no"] for row in read_named_tables(record)["."]] == ["A", "B"]
    assert record.notices == []


def test_nan_and_infinity_keep_their_text(generate):
    rule = generate({"a.jsonl": '{"v": NaN}\n{"v": 1.5}\n{"v": -Infinity}\n'})

    assert [row["v"] for row in rule.run()["."]] == ["NaN", "1.5", "-Infinity"]
