"""XML output and its XSD."""

import pytest
from lxml import etree

from bix_studio.rules.loader import load_rule
from tests.support.edge_values import CASES, EXPECTED_ROWS, PROPERTIES
from tests.support.helpers import (
    add_keys,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.json_extract import extract_cases

UNSAFE_RUN_ID = 'a<"&\n'
CASES_WITH_ILLEGAL_CHARACTERS = add_keys([{"a": "1"}, {"a": "x\x1ay"}, {"a": "\uffff"}, {"a": "4"}])


def parse_valid_xml(record):
    document = etree.parse(record.outputs[0].location)
    etree.XMLSchema(etree.parse(record.schema)).assertValid(document)
    return document.getroot()


@pytest.fixture
def edge_value_run(tmp_path):
    return extract_cases(tmp_path, CASES, PROPERTIES, "xml", options={"run_id": UNSAFE_RUN_ID})


@pytest.fixture
def all_properties_rule(tmp_path):
    cases = [
        {"pxObjClass": "A-B", "n": "1" * 40, "p": {"x": "1"}},
        {"pxObjClass": "A-B-C", "only": ["v"]},
        {"pxObjClass": "Z", "other": 1},
    ]
    source = write_json_lines(tmp_path / "c.jsonl", add_keys(cases))
    return write_rule(
        tmp_path,
        source,
        [(".n", "integer")],
        class_="A-B",
        output_format="xml",
        all_properties=True,
    )


def test_xml_nests_edge_values_as_its_schema_declares(edge_value_run):
    root = parse_valid_xml(edge_value_run)

    assert root.tag == "Cases"
    assert root[0].get("id") == "K1"
    assert root[0].get("pxRunIdentifier") == UNSAFE_RUN_ID
    path = "Group/rowdata[@REPEATINGINDEX='k']/Select/rowdata[@REPEATINGINDEX='2']"
    assert root[0].find(path).text == "x"


def test_xml_output_as_source_gives_same_tables(edge_value_run, tmp_path):
    rule_file = write_rule(tmp_path, edge_value_run.outputs[0].location, PROPERTIES, name="Again")

    assert read_output_tables(run_extract(rule_file)) == EXPECTED_ROWS


def test_new_creates_runnable_rule_from_xml_output(edge_value_run, tmp_path, run_cli):
    rule_file = tmp_path / "n.bix.toml"

    assert run_cli("new", edge_value_run.outputs[0].location, rule_file).exit_code == 0
    assert run_cli("run", rule_file).exit_code == 0


def test_xml_of_subclasses_has_one_root(all_properties_rule):
    root = parse_valid_xml(run_extract(all_properties_rule, subclasses=True))

    assert root.tag == "A-B"
    assert [[child.tag for child in item] for item in root] == [
        ["pzInsKey", "n", "pxObjClass", "p"],
        ["pzInsKey", "pxObjClass", "only"],
    ]


@pytest.mark.parametrize(("flags", "expected_text"), [([], '"p_x"'), (["--xsd"], 'name="p"')])
def test_ddl_expands_all_properties(all_properties_rule, run_cli, flags, expected_text):
    assert expected_text in run_cli("ddl", all_properties_rule, *flags).stdout


def test_freeze_saves_explicit_property_list(all_properties_rule, run_cli):
    assert run_cli("freeze", all_properties_rule).exit_code == 0

    definition = load_rule(all_properties_rule).definition
    assert not definition.all_properties
    paths = [selected.path for selected in definition.properties]
    assert paths == [".n", ".pzInsKey", ".pxObjClass", ".p.x"]


def test_xml_rejects_illegal_characters_by_default(tmp_path):
    record = extract_cases(tmp_path, CASES_WITH_ILLEGAL_CHARACTERS, [".a"], "xml")

    assert [item.findtext("a") for item in parse_valid_xml(record)] == ["1", "4"]
    assert record.rejected == 2


def test_xml_counts_replaced_illegal_characters(tmp_path):
    record = extract_cases(
        tmp_path, CASES_WITH_ILLEGAL_CHARACTERS, [".a"], "xml", illegal_characters="replace"
    )

    assert parse_valid_xml(record)[1].findtext("a") == "x\ufffdy"
    assert record.notices[0].startswith("2 values")


def test_xml_keeps_order_of_sparse_properties(tmp_path):
    names = [f"p{index}" for index in range(20)]
    cases = [{"p17": "<last>", "p2": ""}, {}, {"p0": "a&b"}, {"p9": "x"}, {}]

    record = extract_cases(tmp_path, add_keys(cases), [f".{name}" for name in names], "xml")

    items = etree.parse(record.outputs[0].location).getroot()
    assert [[(child.tag, child.text) for child in item] for item in items] == [
        [("p2", None), ("p17", "<last>")],
        [],
        [("p0", "a&b")],
        [("p9", "x")],
        [],
    ]


@pytest.mark.parametrize(
    ("name", "expected"), [("case id", "case_x0020_id"), ("xmlns", "_x0078_mlns")]
)
def test_key_columns_renames_key_attribute(tmp_path, name, expected):
    source = write_json_lines(tmp_path / "c.jsonl", add_keys([{"a": "1"}]))
    rule_file = write_rule(tmp_path, source, [".a"], output_format="xml", key_columns=[name])

    (item,) = parse_valid_xml(run_extract(rule_file))

    assert (item.get(expected), item.get("id")) == ("K1", None)


def test_key_columns_renames_elements_of_compound_key(tmp_path):
    file = write_json_lines(tmp_path / "c.jsonl", [{"a": "1", "b": "2", "c": "3"}])
    source = {"path": str(file), "key": ["a", "b"]}
    rule_file = write_rule(tmp_path, source, [".c"], output_format="xml", key_columns=["x", "y"])

    (item,) = parse_valid_xml(run_extract(rule_file))

    assert [element.tag for element in item] == ["x", "y", "c"]
