"""Every file of a source is read or named as skipped, and a rule never reads its own output."""

import bz2
import io
import lzma
import zipfile
from compression import zstd

import pytest

from tests.support.generated_rules import read_named_tables, write_files
from tests.support.helpers import run_extract, write_rule

LINE = '{"a": "北京"}\n'
XML = "<all><item><a>北京</a></item></all>"


def create_zip(*members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return buffer.getvalue()


def read_values(rule_file):
    return [row["a"] for row in read_named_tables(run_extract(rule_file))["."]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.txt", LINE.encode("utf-16")),
        ("b.txt", XML),
        ("b.txt", XML.encode("utf-16")),
        ("b.jsonl.bz2", bz2.compress(LINE.encode())),
        ("b.jsonl.xz", lzma.compress(LINE.encode())),
        ("b.jsonl.zst", zstd.compress(LINE.encode())),
        ("b.zip", create_zip(("inner.zip", create_zip(("c.jsonl", LINE))))),
        ("b.xml", f'<?xml version="1.0" encoding="utf-16"?>{XML}'),
        ("b.xml", f'<?xml version="1.0" encoding="GBK"?>{XML}'.encode("gbk")),
    ],
    ids=lambda value: value if str(value).startswith("b.") else "",
)
def test_directory_source_reads_file(name, content, tmp_path):
    write_files(tmp_path / "in", {"a.jsonl": '{"a": "1"}', name: content})

    assert read_values(write_rule(tmp_path, "in", [".a"])) == ["1", "北京"]


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "big5", "euc_kr"])
def test_new_reads_multibyte_encoding(encoding, generate):
    rule = generate({"a.jsonl": LINE.encode(encoding)}, "--encoding", encoding)

    assert rule.run()["."] == [{"a": "北京"}]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_zip_members_with_same_name_are_both_read(tmp_path):
    write_files(tmp_path, {"a.zip": create_zip(("c.json", '{"a": 1}'), ("c.json", '{"a": 2}'))})

    assert read_values(write_rule(tmp_path, "a.zip", [".a"])) == ["1", "2"]


def test_skipped_files_are_named_in_notice(tmp_path):
    archive = create_zip(("c.jsonl", LINE), ("notes.pdf", "x"))
    write_files(tmp_path / "in", {".old.json": LINE, "a.zip": archive, "b.csv": "a\n1\n"})

    (notice,) = run_extract(write_rule(tmp_path, "in", [".a"])).notices

    assert notice.endswith(": .old.json, b.csv, a.zip/notes.pdf.")


def test_new_prefers_tables_to_smaller_sidecar_document(generate):
    rule = generate({"a.csv": "a,b\n1,2\n3,4\n", "meta.json": '{"n": 2}'})

    assert len(rule.run()["."]) == 2
    assert "meta.json" in rule.output


@pytest.mark.parametrize("output_format", ["xml", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize("file_name", ["%n_%i", "%n"])
@pytest.mark.parametrize("path", ["in", "in/*"])
def test_rule_skips_own_output_in_source_directory(output_format, file_name, path, tmp_path):
    write_files(tmp_path / "in", {"R_2024.csv": "a,b\n1,2\n3,4\n"})
    files = {"directory": "in", "file_name": file_name, "overwrite": True}
    source = {"path": path, "delimiter": ","}
    rule = write_rule(tmp_path, source, [".a"], output_format=output_format, files=files)
    run_extract(rule)

    record = run_extract(rule)

    assert (record.written, record.notices) == (2, [])


def test_rule_skips_own_output_in_directory_of_earlier_run(tmp_path):
    write_files(tmp_path / "in", {"a.xml": XML})
    rule = write_rule(tmp_path, "in", [".a"], output_format="xml")
    run_extract(rule, directory=str(tmp_path / "in"), run_id="monday")

    assert run_extract(rule).written == 1


def test_check_fails_for_misspelt_path(tmp_path, run_cli):
    write_files(tmp_path, {"a.jsonl": '{"id": 1, "Customer": {"Name": "A"}}'})

    result = run_cli("check", write_rule(tmp_path, "a.jsonl", [".id", ".Customer.Nmae"]))

    assert result.exit_code == 2
    assert ".Customer.Nmae is not in the one case. Did you mean Name?" in result.stderr


def test_check_names_absent_path_without_failing(tmp_path, run_cli):
    write_files(tmp_path, {"a.jsonl": '{"id": 1, "Address1": "A"}'})

    result = run_cli("check", write_rule(tmp_path, "a.jsonl", [".id", ".Address2"]))

    assert result.exit_code == 0
    assert ".Address2 is not in" in result.stdout
