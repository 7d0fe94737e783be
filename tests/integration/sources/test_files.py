"""Runs on file sources: layouts, archives, directories, keys and malformed files."""

import gzip
import io
import json
import zipfile
from contextlib import suppress

import pytest

from bix_studio.engine.design.rule_generation import generate_rule
from bix_studio.rules.loader import load_rule
from bix_studio.sources.errors import SourceEncodingError
from tests.support.helpers import (
    add_keys,
    read_output_keys,
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

CASES = add_keys([{"a": "Zoë", "l": [{"x": "1"}, {"x": "2"}]}, {"a": 'say "]}"\\', "l": []}])
JSON_LINES = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in CASES)
XML = (
    '<pagedata><pzInsKey>K1</pzInsKey><a>Zoë</a><l REPEATINGTYPE="PageList"><rowdata REPEATINGINDEX="2"><x>2</x></rowdata>'
    '<rowdata REPEATINGINDEX="1"><x>1</x></rowdata></l></pagedata>\n<pagedata><pzInsKey>K2</pzInsKey><a>say "]}"\\</a><l REPEATINGTYPE="PageList"/></pagedata>'
)
EXPECTED_TABLES = {
    ".": [("K1", "Zoë"), ("K2", 'say "]}"\\')],
    ".l()": [("K1", "1", "1"), ("K1", "2", "2")],
}


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


LAYOUTS = {
    "lines": (JSON_LINES.encode(), {}),
    "windows lines": (("\r\n" + JSON_LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig"), {}),
    "no last line end": (JSON_LINES.strip().encode(), {}),
    "utf-16": (JSON_LINES.encode("utf-16"), {}),
    "cp1252": (JSON_LINES.encode("cp1252"), {"encoding": "cp1252"}),
    "array": (json.dumps(CASES, indent=2).encode(), {}),
    "one after another": ("".join(json.dumps(case, indent=1) for case in CASES).encode(), {}),
    "on one line": ("".join(map(json.dumps, CASES)).encode(), {}),
    "gzip": (gzip.compress(JSON_LINES.encode()), {}),
    "zip": (create_zip({"data.json": JSON_LINES}), {}),
    "wrapper": (
        json.dumps({"skip": [{"r": 1}], "in": {"r": CASES}, "n": 2}).encode(),
        {"records": ".in.r()"},
    ),
    "group wrapper": (json.dumps({"r": dict(enumerate(CASES))}).encode(), {"records": ".r{}"}),
    "data view": (json.dumps({"data": CASES, "hasMoreResults": False}).encode(), {}),
    "DX v1": (
        "".join(
            json.dumps({"ID": "x", "caseTypeID": "C", "content": case}) + "\n" for case in CASES
        ).encode(),
        {},
    ),
    "clipboard": (f"<all>{XML}</all>".encode(), {}),
    "latin clipboard": (
        f'<?xml version="1.0" encoding="ISO-8859-1"?><all>{XML}</all>'.encode("latin-1"),
        {},
    ),
    "utf-16 clipboard": (
        f'<?xml version="1.0" encoding="UTF-16"?><all>{XML}</all>'.encode("utf-16"),
        {},
    ),
    "XML wrapper": (f"<all><n>2</n><r>{XML}</r></all>".encode(), {"records": ".r.pagedata()"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_same_tables(layout, tmp_path):
    data, settings = LAYOUTS[layout]
    (tmp_path / "cases").write_bytes(data)
    rule = write_rule(tmp_path, {"path": "cases", **settings}, [".a", ".l().x"])

    assert read_output_tables(run_extract(rule)) == EXPECTED_TABLES
    assert read_output_tables(run_extract(rule, batch_size=1)) == EXPECTED_TABLES


@pytest.mark.parametrize(
    ("text", "case_count", "expected_value"),
    [
        ('{"id": "O-1", "who": "Ann", "rows": [{"sku": "a"}, {"sku": "b"}]}', 1, "Ann"),
        ('{"results": [{"id": 1}, {"id": "b"}], "hasMoreResults": false}', 2, "b"),
        ('{"id": "a", "hasMoreResults": false}\n{"id": "b"}', 2, "b"),
        ('{"id": "a"}\n{\n "id": "b"\n}\n', 2, "b"),
        ('{"id": "a"}\r{"id": "b"}\r', 2, "b"),
        ('{"id": "a"},\n{"id": "b"}\n', 2, "b"),
        (
            "<!-- <!ENTITY"
            " --><all><o><l><s>a</s></l></o><o><l><s>b</s></l><l><s>c</s></l></o></all>",
            2,
            "a",
        ),
    ],
)
def test_new_detects_cases_in_irregular_layout(text, case_count, expected_value, tmp_path, run_cli):
    (tmp_path / "c").write_bytes(text.encode())
    rule = tmp_path / "r.bix.toml"
    assert run_cli("new", tmp_path / "c", rule).exit_code == 0

    record = run_extract(rule)

    assert (record.written, record.rejected) == (case_count, 0)
    cells = {cell for rows in read_output_tables(record).values() for row in rows for cell in row}
    assert expected_value in cells


@pytest.mark.parametrize(
    ("name", "text", "expected_key"),
    [
        ("c.jsonl", '{"a": "1"}\n', "each case's file"),
        ("c.xml", '<r><item id="K"><a>1</a></item></r>', "pzInsKey"),
    ],
)
def test_new_describes_key(name, text, expected_key, tmp_path, run_cli):
    (tmp_path / name).write_text(text)

    result = run_cli("new", tmp_path / name, tmp_path / "r.bix.toml")

    assert f"Key: {expected_key}" in result.stdout


@pytest.mark.parametrize(
    "data",
    [
        JSON_LINES.encode("cp1252"),
        f"<all>{XML}</all>".encode("cp1252"),
        JSON_LINES.replace("ë", "\udc00").encode("utf-16", "surrogatepass"),
    ],
    ids=["JSON", "XML", "UTF-16"],
)
def test_generate_rule_raises_encoding_error(data, tmp_path):
    (tmp_path / "cases").write_bytes(data)
    rule = load_rule(write_rule(tmp_path, "cases", [".a"]))

    with pytest.raises(SourceEncodingError):
        generate_rule(rule, key_is_given=False, scan_all=True, on_progress=lambda *_: None)


def test_malformed_line_is_one_reject_keyed_by_position(tmp_path):
    lines = ['{"a": "cut', {"a": "1"}, "", b'{"a": "Zo\xeb"}', "[1]", {"a": "2"}]
    source = write_json_lines(tmp_path / "c.jsonl", lines)

    record = run_extract(write_rule(tmp_path, source, [".a"]), batch_size=2)

    assert read_output_tables(record)["."] == [("c.jsonl#2", "1"), ("c.jsonl#5", "2")]
    assert [(reject["key"], reject["reason"][:9]) for reject in read_reject_rows(record)] == [
        ("c.jsonl#1", "not valid"),
        ("c.jsonl#3", "not UTF-8"),
        ("c.jsonl#4", "a case mu"),
    ]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (json.dumps(CASES).encode()[:-9], "truncated"),
        (gzip.compress(JSON_LINES.encode())[:-9], "ended before"),
        (b"id,name\n1,x\n", "expected a JSON object"),
        (b"<pagedata><a>1</pagedata>", "not well-formed"),
        (create_zip({"a.pdf": "x"}), "contains no JSON"),
        (b"[" * 10**6, "nests"),
        (
            b'<!DOCTYPE p [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;&a;">]><pagedata><a>&b;</a></pagedata>',
            "entities",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_file_fails_without_output(data, expected_message, tmp_path, run_cli):
    (tmp_path / "cases").write_bytes(data)

    result = run_cli("run", write_rule(tmp_path, "cases", [".a"]))

    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert "cases" in result.stderr
    assert not list(tmp_path.glob("out/**/*.*"))


def test_wrapper_without_records_path_is_one_reject(tmp_path):
    write_json_lines(tmp_path / "w.jsonl", [{"r": {"C-1": {"a": 1}}}, {"R": {}}])

    record = run_extract(write_rule(tmp_path, {"path": "w.jsonl", "records": ".r{}"}, [".a"]))

    assert read_output_keys(record) == ["C-1"]
    assert "has no .r{}" in read_reject_rows(record)[0]["reason"]


@pytest.fixture
def input_directory(tmp_path):
    directory = tmp_path / "in"
    (directory / "nested").mkdir(parents=True)
    (directory / "notes.txt").write_text("Exported on Monday")
    for name in ("a.jsonl", "nested/part-0000"):
        write_json_lines(directory / name, [{"a": name}])
    return directory


def test_pattern_reads_only_matching_files(input_directory, tmp_path):
    record = run_extract(write_rule(tmp_path, "in/*.jsonl", [".a"]))

    assert read_output_keys(record) == ["a.jsonl#1"]


def test_directory_source_excludes_own_output(input_directory, tmp_path):
    rule = write_rule(tmp_path, "in", [".a"], output_format="xml", files={"directory": "in/out"})

    assert run_extract(rule).written == 2
    assert run_extract(rule).written == 2


def test_directory_source_reads_each_data_file_once(tmp_path):
    directory = tmp_path / "in"
    directory.mkdir()
    write_json_lines(directory / "part-0000", [{"a": 1}])
    members = {"b.jsonl.gz": gzip.compress(b'{"a": 2}'), "c.txt": '{"a": 3}'}
    (directory / "e.zip").write_bytes(create_zip(members))
    (directory / "README.txt").write_text("[Read] me")
    with suppress(OSError):  # Windows requires a privilege for symbolic links.
        (directory / "cycle").symlink_to(".")

    assert run_extract(write_rule(tmp_path, "in", [".a"])).written == 3


def test_data_set_export_takes_class_from_manifest(tmp_path):
    members = {"data.json": JSON_LINES, "META-INF/MANIFEST.mf": "dataset class: Data-X\r\n"}
    (tmp_path / "e.zip").write_bytes(create_zip(members))

    matching_run = run_extract(write_rule(tmp_path, "e.zip", [".a"], class_="Data-X"))
    other_class_run = run_extract(write_rule(tmp_path, "e.zip", [".a"], class_="Data-Y"))

    assert matching_run.written == 2
    assert other_class_run.written == 0
    assert "Did you mean Data-X" in other_class_run.notices[0]


def test_class_filter_excludes_export_with_other_properties(tmp_path):
    (tmp_path / "in").mkdir()
    for class_name, data in (("Data-X", JSON_LINES), ("Data-Y", '{"other": 1}')):
        members = {"data.json": data, "META-INF/MANIFEST.mf": f"dataset class: {class_name}\r\n"}
        (tmp_path / "in" / f"{class_name}.zip").write_bytes(create_zip(members))

    assert run_extract(write_rule(tmp_path, "in", [".a"], class_="Data-X")).written == 2


def test_array_that_starts_with_null_keeps_its_cases(tmp_path):
    (tmp_path / "c.json").write_text('[null, {"a": 1}, {"a": 2}]')

    record = run_extract(write_rule(tmp_path, {"path": "c.json", "records": "."}, [".a"]))

    assert (record.written, record.rejected) == (2, 1)


def test_duplicate_keys_are_written_with_notice(tmp_path):
    cases = [{"pzInsKey": key, "a": str(index)} for index, key in enumerate("ABA")]
    source = write_json_lines(tmp_path / "c.jsonl", cases)

    record = run_extract(write_rule(tmp_path, source, [".a"]), batch_size=1)

    assert record.written == 3
    assert "such as A" in record.notices[0]


def test_unknown_property_notice_suggests_name(tmp_path):
    source = write_json_lines(tmp_path / "c.jsonl", [{"Priority": "1"}])

    record = run_extract(write_rule(tmp_path, source, [".Priorty"]))

    assert record.notices == [
        ".Priorty has no value in any case of this run. Did you mean .Priority?"
    ]


def test_misspelt_key_fails_with_suggestion(tmp_path, run_cli):
    write_json_lines(tmp_path / "c.jsonl", [{"id": 1}])

    result = run_cli("run", write_rule(tmp_path, {"path": "c.jsonl", "key": "ID"}, [".id"]))

    assert result.exit_code == 1
    assert "Did you mean id?" in " ".join(result.stderr.split())


@pytest.fixture
def composite_key_rule(tmp_path):
    keys = ((1, 5), (2, 9), (2, 10), (10, 1), ("A", 1))
    write_json_lines(tmp_path / "c.jsonl", [{"k": first, "n": second} for first, second in keys])
    return write_rule(tmp_path, {"path": "c.jsonl", "key": ["k", "n"]}, [".n"])


def test_key_range_compares_composite_keys_numerically(composite_key_rule):
    record = run_extract(composite_key_rule, key_from="1!5", key_to="2!9")

    assert read_output_tables(record)["."] == [("1", "5"), ("2", "9")]


def test_key_range_accepts_key_prefix(composite_key_rule):
    assert read_output_keys(run_extract(composite_key_rule, key_from="2")) == ["10", "2", "2"]


def test_key_range_applies_to_position_keys(tmp_path):
    source = write_json_lines(tmp_path / "c.jsonl", [{"n": 1}] * 5)

    record = run_extract(write_rule(tmp_path, source, [".n"]), key_from="c.jsonl#5")

    assert read_output_keys(record) == ["c.jsonl#5"]
