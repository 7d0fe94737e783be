"""Decoding documents into columns."""

import json
import random

import pytest

from bix_studio.rules.property_path import format_path, parse_path
from bix_studio.transform.batch import MAX_LIST_ROWS, CaseBatch, UnreadableDocument
from bix_studio.transform.decoding import decoder
from bix_studio.transform.decoding.decoder import NOT_A_SCALAR
from bix_studio.transform.decoding.documents import NOT_A_PAGE, NOT_UTF8
from bix_studio.transform.decoding.step_plan import MAX_UNSELECTED_NAMES
from bix_studio.transform.kernels.json_tokenizer import MAX_NESTING_DEPTH
from tests.support.json_reference import (
    compare_random_batch,
    decode_with_product,
    decode_with_reference,
    pack_at_page_edge,
    use_smallest_buffers,
)


def decode(documents, *paths, json_paths=()):
    batch = CaseBatch(len(documents), documents)
    all_paths = map(parse_path, [*paths, *json_paths])
    decoder.DocumentDecoder(all_paths, set(map(parse_path, json_paths))).decode_batch(batch)
    return batch


def get_values(batch, path):
    return batch.raw_values[parse_path(path)].to_pylist()


def get_issues(batch):
    return [(format_path(issue.path), issue.row, issue.reason) for issue in batch.issues]


def format_counts(counts):
    return {format_path(path): count for path, count in counts.items()}


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_decoder_equals_python_json_on_random_documents(first_seed):
    seeds = range(first_seed, first_seed + 100)

    assert sum(compare_random_batch(random.Random(seed)) for seed in seeds) > 1000


@pytest.mark.parametrize(("limit", "value"), [("SLICE_BYTES", 500), ("SLICE_CELLS", 60)])
def test_slice_boundaries_do_not_change_result(monkeypatch, limit, value):
    monkeypatch.setattr(decoder, limit, value)

    assert sum(compare_random_batch(random.Random(seed)) for seed in range(40)) > 400


def test_enlarging_buffers_does_not_change_result():
    with use_smallest_buffers():
        assert sum(compare_random_batch(random.Random(seed)) for seed in range(60)) > 600


def test_group_with_many_distinct_subscripts_keeps_each():
    groups = [{f"key{case}-{row}": row for row in range(700)} for case in range(3)]

    batch = decode([json.dumps({"g": group}) for group in groups], ".g{}")

    subscripts = batch.levels[parse_path(".g{}")].subscripts
    assert subscripts.to_pylist() == [name for group in groups for name in group]


def test_list_rows_are_numbered_within_each_parent():
    batch = decode([json.dumps({"l": [0] * length}) for length in (1001, 0, 12)], ".l()")

    level = batch.levels[parse_path(".l()")]
    assert level.subscripts.to_pylist() == list(map(str, [*range(1, 1002), *range(1, 13)]))
    assert level.case_indices.tolist() == [0] * 1001 + [2] * 12


@pytest.mark.parametrize("at_end", [True, False])
def test_every_prefix_of_document_is_read_inside_its_buffer(at_end):
    document = (
        r'{"a": [-1.5e+3, true, null, -Infinity, "é😀\ud83d\ude00\n"], "b": {"a": 1}}'.encode()
    )
    paths = [parse_path(".a()"), parse_path(".b.a")]

    for size in range(len(document) + 1):
        packed = pack_at_page_edge([document[:size]], at_end=at_end)
        expected = decode_with_reference(document[:size], paths, ())
        assert decode_with_product(packed, paths, ()) == [expected]


def test_utf8_validation_equals_python_codec():
    edges = b"\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    texts = [
        b"x" * (padding % 37) + bytes([first, second]) + rest
        for padding, first in enumerate(edges, 15)
        for second in edges
        for rest in (b"", b"\x80", b"\xbf\xbf", b"\x80x", b"\x80\x80\x80")
    ]

    batch = decode([b'{"a":"%s"}' % text for text in texts], ".a")

    decoded = [text.decode(errors="replace") for text in texts]
    assert get_values(batch, ".a") == [None if "\ufffd" in text else text for text in decoded]


@pytest.mark.parametrize(
    ("document", "expected_reason"),
    [
        (b'{"a": 01}', "not valid JSON: invalid character (byte 7)"),
        (b'{"a": 1.}', "not valid JSON: invalid number (byte 6)"),
        (b'{"a": -NaN}', "not valid JSON: invalid number (byte 6)"),
        (b'{"a": tru}', "not valid JSON: invalid character (byte 6)"),
        (b'{"a": 1,}', "not valid JSON: invalid character (byte 8)"),
        (b'{"z": "\t"}', "not valid JSON: invalid character (byte 7)"),
        (b'{"z": "\\ud800"}', "half of a \\u surrogate pair (byte 7)"),
        (b'{"a": 1} x', "not valid JSON: trailing characters (byte 9)"),
        (b'{"a": "x', "not valid JSON: it is cut short"),
        (b" ", "the document is empty"),
        (b"[1]", NOT_A_PAGE),
        (b'{"z": "\xe9"}', NOT_UTF8),
        ("{}".encode("utf-16"), NOT_UTF8),
        (b"PR6d\0\0", "Pega's binary stream"),
        (b"<a><b></a>", "not well-formed XML"),
        (5, "the document is a number"),
        (UnreadableDocument("HTTP 404"), "HTTP 404"),
    ],
)
def test_unreadable_document_is_one_issue_with_its_reason(document, expected_reason):
    batch = decode([b'{"a": "x"}', document, b'{"a": "z"}'], ".a")

    [(path, row, reason)] = get_issues(batch)
    assert (path, row) == (".", 1)
    assert expected_reason in reason
    assert get_values(batch, ".a") == ["x", None, "z"]


@pytest.mark.parametrize(
    ("depth", "issue_count"), [(MAX_NESTING_DEPTH, 0), (MAX_NESTING_DEPTH + 1, 1)]
)
def test_nesting_limit(depth, issue_count):
    document = '{"z": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert len(decode([document], ".a").issues) == issue_count


def test_list_beyond_row_limit_is_issue():
    batch = decode([json.dumps({"l": [0] * (MAX_LIST_ROWS + 1)}), '{"l": [7]}'], ".l()")

    assert get_issues(batch) == [(".l()", 0, "more than 1,000,000 rows in one list or group")]
    assert get_values(batch, ".l()") == ["7"]


def test_invalid_utf8_names_its_path_and_keeps_other_values():
    batch = decode([b'{"id": 1, "a": "caf\xe9"}'], ".id", ".a")

    assert get_issues(batch)[0] == (".a", 0, NOT_UTF8)
    assert get_values(batch, ".id") == ["1"]


def test_issues_quote_no_data():
    documents = ['{"a": {"card": 4111}, "p": ["4111"], "g": "4111"}', '{"card": 4111']

    batch = decode(documents, ".a", ".p.b", ".g{}")

    assert get_issues(batch)[:3] == [
        (".a", 0, NOT_A_SCALAR),
        (".p", 0, "not a page"),
        (".g{}", 0, "not a group"),
    ]
    assert "4111" not in repr(batch.issues)


@pytest.mark.parametrize(
    ("document", "path", "expected"),
    [
        ('\ufeff{"a": 1.10}', ".a", ["1.10"]),
        (None, ".a", [None]),
        ('{"a": 1, "\\u0061": 2}', ".a", ["2"]),
        ('{"l": [1, 2], "l": [3]}', ".l()", ["3"]),
        ('{"g": {"x": 1, "y": 2, "x": 3}}', ".g{}", ["3", "2"]),
        ('{"l": [NaN, Infinity, -Infinity]}', ".l()", ["NaN", "Infinity", "-Infinity"]),
        ('{"phone": "555"}', ".phone()", ["555"]),
        ('{"phone": "[home] 555"}', ".phone()", ["[home] 555"]),
        ('{"address": {"city": "A"}}', ".address().city", ["A"]),
        ('{"address": ""}', ".address().city", []),
        ('{"who": "Bo"}', ".who.#text", ["Bo"]),
        ('{"who": "{}"}', ".who.#text", ["{}"]),
        ('{"m": "{\\"items\\": [{\\"s\\": \\"a\\"}]}"}', ".m.items().s", ["a"]),
        ('{"_id": {"$oid": "65a0"}}', "._id", ["65a0"]),
        ('{"_id": {"$oid": "65a0"}}', "._id.$oid", ["65a0"]),
        ('{"n": {"$numberLong": "9007199254740993"}}', ".n", ["9007199254740993"]),
        ('{"d": {"$date": "2024-01-06T10:00:00Z"}}', ".d", ["2024-01-06T10:00:00Z"]),
        ('{"d": {"$date": {"$numberLong": "-86400000"}}}', ".d", ["1969-12-31T00:00:00.000Z"]),
        ('["Aland", "1200"]', ".2", ["1200"]),
        ('{"rows": [["a", "b"], ["c"]]}', ".rows().2", ["b", None]),
        ('<e><who kind="guest">Ann</who><who>Bo</who></e>', ".who().#text", ["Ann", "Bo"]),
        ("<e><l><other>1</other></l></e>", ".l().a", [None]),
        ("<e><g><x><a>1</a></x><y><a>2</a></y></g></e>", ".g{}.a", ["1", "2"]),
    ],
)
def test_document_gives_values(document, path, expected):
    batch = decode([document], path)

    assert get_values(batch, path) == expected
    assert batch.issues == []


def test_json_path_gives_minified_text():
    batch = decode(['{"j": {"a" : [1.0,\n "x \\" y"]}}', '{"j": "text"}'], json_paths=[".j"])

    assert get_values(batch, ".j") == ['{"a":[1.0,"x \\" y"]}', "text"]


def test_selected_members_are_found_after_too_many_unselected_names():
    page = {f"other{number}": 0 for number in range(MAX_UNSELECTED_NAMES + 10)} | {"é": "x"}

    batch = decode([json.dumps(page)], ".é")

    assert get_values(batch, ".é") == ["x"]
    assert len(batch.path_usage.unselected_counts) == MAX_UNSELECTED_NAMES


@pytest.mark.parametrize(
    "documents",
    [
        ['{"a": 1, "new": {"x": 1}, "l": [{"b": 1, "c": 2}, {"c": 3}]}', '{"a": null}'],
        ["<e><a/><new><x/></new><l><b/><c/></l><l><c/></l></e>", "<e><a/></e>"],
    ],
    ids=["JSON", "XML"],
)
def test_path_usage_counts_selected_and_unselected_members(documents):
    usage = decode(documents, ".a", ".missing", ".l().b").path_usage

    assert format_counts(usage.selected_counts) == {".a": 2, ".l()": 1, ".l().b": 1}
    assert format_counts(usage.unselected_counts) == {".new": 1, ".l().c": 2}
