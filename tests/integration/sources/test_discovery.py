"""Scanning a source for its properties."""

import json
import sqlite3
from contextlib import closing

import pytest

from bix_studio.engine.design.rule_generation import apply_discovery, discover_rule_properties
from bix_studio.engine.execution import parallel_scan
from bix_studio.errors import CancelledError
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import Rule, SourceSettings
from bix_studio.rules.property_path import format_path, parse_path
from bix_studio.sources.discovery import discover
from tests.support.helpers import (
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)

VARIED_CASES = [
    {
        "zip": "02134",
        "n": 1,
        "d": "1.10",
        "b": "true",
        "LossDate": "20240229",
        "Count": "20240229",
        "t": "20240305T141500.250 GMT",
        "local": "2024-03-05T14:15:00-05:00",
        "pxObjClass": "A",
        "Party": {"Owner": {"pxSubscript": "Owner", "v": 1}},
        "ByDay": {"2024-01-01": 3},
        "Page": {"v": 1},
        "Tags": ["x"],
        "Mixed": "x",
        "Grid": [[1]],
    },
    {"n": "2", "Mixed": {"v": 1}, "pxObjClass": "B", "zip": "12345678"},
]


@pytest.fixture
def scan_cases(tmp_path):
    def run_scan(cases, **options):
        source = write_json_lines(tmp_path / "c.jsonl", cases)
        return discover_rule_properties(load_rule(write_rule(tmp_path, source, [".x"])), **options)

    return run_scan


def index_leaves(discovery):
    return {format_path(leaf.path): leaf for leaf in discovery.iter_leaves()}


def test_parallel_scan_equals_inline_scan(scan_cases, monkeypatch):
    deep_value = "x"
    for _ in range(120):
        deep_value = {"d": [deep_value]}
    cases = [
        {
            "id": index,
            "key": index % 45,
            "n": "x" if index == 44 else str(index),
            f"late{index // 20}": [{"a": index}] * index,
        }
        for index in range(50)
    ]
    cases += [{"id": 50, "key": 50, "deep": deep_value}, "{broken"]
    inline_result = scan_cases(cases)
    monkeypatch.setattr(discover, "SAMPLE_SIZE", 7)
    monkeypatch.setattr(
        "bix_studio.engine.design.rule_generation.create_parallel_scan_executor",
        lambda: parallel_scan.create_parallel_scan_executor(lambda byte_count: 2),
    )

    parallel_result = scan_cases(cases)

    assert parallel_result.build_tree() == inline_result.build_tree()
    assert parallel_result.key_candidates == inline_result.key_candidates == ["id"]
    assert parallel_result.scanned_count == 52
    assert parallel_result.unreadable_counts.total() == 1


def test_scan_infers_types_of_each_mode(scan_cases):
    leaves = index_leaves(scan_cases(VARIED_CASES))

    assert {path: leaf.type for path, leaf in leaves.items() if leaf.type != "text"} == {
        ".local": "datetime",
        ".n": "integer",
        ".d": "decimal",
        ".b": "boolean",
        ".LossDate": "date",
        ".Count": "integer",
        ".t": "datetime",
        ".Party{}.v": "integer",
        ".ByDay{}": "integer",
        ".Page.v": "integer",
        ".Mixed": "json",
        ".Grid()": "json",
    }


def test_scan_reports_value_statistics(scan_cases):
    leaves = index_leaves(scan_cases(VARIED_CASES))

    assert leaves[".d"].fill_rate == 0.5
    assert leaves[".zip"].max_length == 8
    assert leaves[".zip"].examples == ("02134", "12345678")


def test_scan_counts_cases_by_class(scan_cases):
    discovery = scan_cases(VARIED_CASES)

    assert discovery.class_counts == {"A": 1, "B": 1}
    assert discovery.coverage == "all 2 cases"


def test_mode_override_makes_page_a_group(scan_cases):
    leaves = scan_cases(VARIED_CASES).iter_leaves({("Page",): True})

    assert parse_path(".Page{}") in {leaf.path for leaf in leaves}


def test_sampled_scan_adds_properties_from_whole_file_as_text(scan_cases, tmp_path):
    cases = [{"n": str(index)} for index in range(10_000)]
    for case in cases[9001:]:
        case["late"] = "x"
    cases.append({"n": "n/a"})

    discovery = scan_cases(cases, full_scan_max_bytes=0)

    assert not discovery.is_complete
    assert "sample of 2,000" in discovery.coverage
    rule = apply_discovery(load_rule(tmp_path / "R.bix.toml"), discovery)
    selected = {(selected.path, selected.type) for selected in rule.definition.properties}
    assert selected >= {(".n", "text"), (".late", "text")}


def test_progress_callback_can_cancel_scan(scan_cases):
    def cancel_scan(scanned_count, fraction_done):
        raise CancelledError

    with pytest.raises(CancelledError):
        scan_cases([{}], on_progress=cancel_scan)


def test_inconsistent_structure_gives_rule_without_rejects(tmp_path, run_cli):
    deep_page = json.loads('{"d":' * 150 + "1" + "}" * 150)
    cases = [
        {"": 1, "a b": [], "v": [1, {"w": 2}], "p": "", "e": {}, **deep_page},
        {"a b": [[], [1]], "p": {"q": None}, "ID": 1, "id": 1, "e": "text"},
    ]
    rule = tmp_path / "r.bix.toml"
    run_cli("new", write_json_lines(tmp_path / "c.jsonl", cases), rule)

    record = run_extract(rule)

    assert (record.written, record.rejected) == (2, 0)
    assert [row[-1] for row in read_output_tables(record)[".v()"]] == ["1", '{"w":2}']


@pytest.mark.parametrize(("max_case_count", "is_counted"), [(4999, False), (5000, True)])
def test_class_scan_is_skipped_for_larger_table(tmp_path, max_case_count, is_counted):
    with closing(sqlite3.connect(tmp_path / "cases.db")) as database, database:
        database.execute("CREATE TABLE work (pzInsKey TEXT PRIMARY KEY, pxObjClass TEXT)")
        rows = [(f"{index:04}", "Rare" if index == 200 else "Common") for index in range(5000)]
        database.executemany("INSERT INTO work VALUES (?, ?)", rows)
    source = SourceSettings(url="sqlite:///cases.db", table="work")
    rule = Rule(name="Work", source=source, file=tmp_path / "work.bix.toml")

    discovery = discover_rule_properties(
        rule, full_scan_max_bytes=0, max_class_scan_cases=max_case_count
    )

    assert ("Rare" in discovery.class_counts) is is_counted
    assert (discovery.class_counts.total() == 5000) is is_counted
