"""`bix new` saves the path of the cases, and a run reads every file at that path or fails."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bix_studio.engine.design.rule_generation import create_blank_rule, generate_rule
from bix_studio.rules.model import SourceSettings
from bix_studio.rules.writer import save_rule
from bix_studio.sources.files import inference, xml_splitter
from tests.support.generated_rules import read_named_tables, write_files
from tests.support.helpers import run_extract, write_rule

ORDER = "<order><no>{0}</no><who>W{0}</who></order>"
TWO_ORDERS = ORDER.format(1) + ORDER.format(2)
XML_FEED = {"a.xml": f"<orders>{TWO_ORDERS}</orders>"}
JSON_FEED = {"a.json": '{"orders": [{"no": 1, "who": "W1"}, {"no": 2, "who": "W2"}]}'}
LINES_FEED = {"a.jsonl": '{"no": 1, "who": "W1"}\n{"no": 2, "who": "W2"}\n'}
FITTING_FILES = [
    ("b.xml", f"<orders>{ORDER.format(3)}</orders>", ["3"]),
    ("b.xml", f'<orders day="tue">{ORDER.format(3)}</orders>', ["3"]),
    (
        "b.xml",
        f"<orders><note>resent</note>{ORDER.format(3)}{ORDER.format(4)}</orders>",
        ["3", "4"],
    ),
    ("b.xml", f"<export>{ORDER.format(3)}<trailer><count>1</count></trailer></export>", ["3"]),
    ("b.xml", ORDER.format(3), ["3"]),
    ("b.xml", '<orders day="wed"/>', []),
    ("b.xml", "<orders><note>none today</note></orders>", []),
    ("b.json", '{"note": "resent", "orders": [{"no": 3, "who": "W3"}]}', ["3"]),
    ("b.json", '{"orders": {"no": 3, "who": "W3"}}', ["3"]),
    ("b.json", '{"orders": []}', []),
    ("b.json", "[]", []),
]


def get_feed(file_name):
    return {".xml": XML_FEED, ".json": JSON_FEED, ".jsonl": LINES_FEED}[Path(file_name).suffix]


@pytest.mark.parametrize(
    ("text", "expected_records"),
    [
        ('{"a": 1}\n{"a": 2}\n', "."),
        ('[{"a": 1}]', ".()"),
        ('{"1000": {"a": 1}, "1001": {"a": 2}}', ".{}"),
        ('{"billing": {"city": "A"}, "shipping": {"city": "B"}}', "."),
        ('{"totalCount": 1, "nextPageToken": "x", "items": [{"a": 1}]}', ".items()"),
        ('{"took": 1, "hits": {"total": 1, "hits": [{"a": 1}]}}', ".hits.hits()"),
        ('{"count": 1, "results": [{"a": 1}]}', ".results()"),
        ('{"accountNumber": "7", "items": [{"a": 1}]}', "."),
        ('{"country": "FR", "discount": 5, "items": [{"a": 1}]}', "."),
        ('{"ID": "W 1", "caseTypeID": "C", "content": {"a": 1}}', ".content()"),
        (f'<orders day="mon">{ORDER.format(1)}</orders>', ".order()"),
        (f"<feed><title>T</title>{TWO_ORDERS}</feed>", ".order()"),
        (
            f"<export><header><day>1</day></header><orders>{ORDER.format(1)}</orders></export>",
            ".orders.order()",
        ),
        ('<rates><rate unit="USD">1.1</rate></rates>', ".rate()"),
        ("<rss><channel><title>T</title><item><a>1</a></item></channel></rss>", ".channel.item()"),
        ('<table><row a="1"/><row a="2"/></table>', ".row()"),
        ('<order id="1"><line><a>1</a></line><line><a>2</a></line></order>', "."),
        ("<order><no>1</no><line><a>1</a></line><line><a>2</a></line></order>", "."),
    ],
)
def test_new_saves_records_path(text, expected_records, generate):
    rule = generate({"part-0": text})

    assert rule.source.records == expected_records
    assert rule.run()["."]


def test_new_names_members_outside_cases(generate):
    rule = generate({"a.json": '{"meta": {"day": 1}, "count": 1, "items": [{"a": 1}]}'})

    assert "outside the cases: meta, count." in rule.output


def test_new_names_second_list_of_oversized_file(generate, monkeypatch):
    monkeypatch.setattr(inference, "MAX_CASE_BYTES", 100)
    content = {"images": [{"id": 1, "file": "x" * 200}], "labels": [{"id": 1}]}

    rule = generate({"a.json": json.dumps(content)})

    assert rule.source.records == ".images()"
    assert "outside the cases: labels." in rule.output


@pytest.mark.parametrize(("name", "text", "expected_numbers"), FITTING_FILES)
def test_generated_rule_reads_later_file(name, text, expected_numbers, generate, tmp_path):
    rule = generate(get_feed(name))
    write_files(tmp_path / "in", {name: text})

    assert [row["no"] for row in rule.run()["."]] == ["1", "2", *expected_numbers]


@pytest.mark.parametrize(("name", "text", "expected_numbers"), FITTING_FILES)
def test_rule_without_records_finds_level_of_its_paths(name, text, expected_numbers, tmp_path):
    write_files(tmp_path / "in", {**get_feed(name), name: text})

    tables = read_named_tables(run_extract(write_rule(tmp_path, "in", [".no", ".who"])))

    assert [row["no"] for row in tables["."]] == ["1", "2", *expected_numbers]


def test_rule_without_records_keeps_root_as_case(tmp_path):
    write_files(tmp_path / "in", XML_FEED)

    tables = read_named_tables(run_extract(write_rule(tmp_path, "in", [".order().no"])))

    assert tables == {".": [{}], ".order()": [{"order_id": n, "no": n} for n in "12"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.xml", f"<export><orders>{TWO_ORDERS}</orders></export>"),
        ("b.xml", "<invoices><invoice><sum>1</sum></invoice></invoices>"),
        ("b.xml", "<orders><Order><No>1</No></Order></orders>"),
        ("b.xml", "<orders><order><id>1</id></order></orders>"),
        ("b.xml", "<error><note>Unauthorized</note></error>"),
        ("b.json", '{"error": "Unauthorized"}'),
        ("b.json", '[{"no": 3, "who": "W3"}]'),
        ("b.json", '{"orders": [{"id": 3}]}'),
        ("b.jsonl", '{"theme": "dark"}\n{"theme": "light"}\n'),
    ],
)
def test_file_that_does_not_fit_fails_by_name(name, text, generate, tmp_path, run_cli):
    rule = generate(get_feed(name))
    write_files(tmp_path / "in", {name: text})

    result = run_cli("run", rule.file)

    assert result.exit_code == 1
    assert name in result.stderr


def test_cases_at_another_level_are_named_in_notice(generate, tmp_path):
    rule = generate(XML_FEED)
    write_files(
        tmp_path / "in", {"b.xml": f"<orders>{TWO_ORDERS}<late>{TWO_ORDERS}</late></orders>"}
    )

    assert run_extract(rule.file).notices == ["<late> is outside records, and was not read: b.xml."]


def test_large_xml_sibling_is_not_one_oversized_case(tmp_path, monkeypatch):
    monkeypatch.setattr(xml_splitter, "BLOCK_BYTES", 256)
    monkeypatch.setattr(xml_splitter, "MAX_CASE_BYTES", 2000)
    labels = "<label><text>x</text></label>" * 1000
    write_files(tmp_path, {"a.xml": f"<all><labels>{labels}</labels>{TWO_ORDERS}</all>"})

    record = run_extract(write_rule(tmp_path, {"path": "a.xml", "records": ".order()"}, [".no"]))

    assert record.written == 2


def format_xml_file(orders, has_sibling):
    elements = [
        f"<order><id>{order['id']}</id><who>{order['who']}</who>"
        + "".join(f"<line><sku>{line['sku']}</sku></line>" for line in order["line"])
        + "</order>"
        for order in orders
    ]
    if has_sibling:
        return f'<orders day="1"><note>resent</note>{"".join(elements)}</orders>'
    return f"<orders>{''.join(elements)}</orders>"


def format_json_file(orders, has_sibling):
    return json.dumps({"note": "resent", "orders": orders} if has_sibling else {"orders": orders})


def format_csv_file(orders, has_sibling):
    rows = "".join(f"{order['id']},{order['who']}\n" for order in orders)
    return f"Orders, resent\n\nid,who\n{rows}" if has_sibling else f"id,who\n{rows}"


def extract_generated_tables(directory, contents_by_name):
    write_files(directory / "in", contents_by_name)
    rule = create_blank_rule(directory / "r.bix.toml", SourceSettings(path="in"))
    rule, _ = generate_rule(rule, key_is_given=False, scan_all=True, on_progress=lambda *_: None)
    save_rule(rule)
    return read_named_tables(run_extract(rule.file))


@pytest.mark.parametrize(
    ("suffix", "format_file"),
    [("xml", format_xml_file), ("json", format_json_file), ("csv", format_csv_file)],
)
@settings(max_examples=12)
@given(
    line_counts=st.lists(st.integers(0, 3), min_size=1, max_size=5),
    boundaries=st.lists(st.integers(0, 5), max_size=4),
    sibling_flags=st.lists(st.booleans(), min_size=5, max_size=5),
)
def test_any_split_over_files_gives_same_tables(
    suffix, format_file, line_counts, boundaries, sibling_flags
):
    orders = [
        {"id": number, "who": f"W{number}", "line": [{"sku": f"S{i}"} for i in range(count)]}
        for number, count in enumerate(line_counts, 1)
    ]
    parts = [orders[start:end] for start, end in pairwise([0, *sorted(boundaries), None])]
    split_files = {
        f"{index}.{suffix}": format_file(part, sibling_flags[index])
        for index, part in enumerate(parts)
    }

    with tempfile.TemporaryDirectory() as name:
        whole_file = {f"all.{suffix}": format_file(orders, False)}
        expected = extract_generated_tables(Path(name, "whole"), whole_file)
        actual = extract_generated_tables(Path(name, "split"), split_files)

    assert [row["id"] for row in expected["."]] == [str(order["id"]) for order in orders]
    assert actual == expected
