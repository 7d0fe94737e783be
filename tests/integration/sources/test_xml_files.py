"""Runs on XML files: locating the cases, and malformed or unsafe content."""

import pytest

from tests.support.helpers import (
    read_output_tables,
    read_reject_rows,
    run_extract,
    write_rule,
)

# Longer than the splitter's first block, with one line feed per case.
VALID_CASES = f"<item>\n<a>{'x' * 1000}</a></item>" * 300
MIXED_ROWDATA_TEMPLATES = ["<n/>{0}{0}", "{0}<n/>{0}", "{0}{0}<n/>"]


def write_xml_rule(directory, xml, **settings):
    (directory / "c.xml").write_text(xml)
    return write_rule(directory, {"path": "c.xml", **settings}, [".a"])


def read_last_column(record):
    return [row[-1] for row in read_output_tables(record)["."]]


def format_mixed_rowdata(template):
    return f"<r><L>{template.format('<rowdata><a>1</a></rowdata>')}</L></r>"


def test_malformed_case_is_one_reject(tmp_path):
    xml = f"<all>{VALID_CASES}<item><a>R&D</a></item>{VALID_CASES}</all>"

    record = run_extract(write_xml_rule(tmp_path, xml))

    assert record.written == 600
    assert [reject["key"] for reject in read_reject_rows(record)] == ["c.xml#301"]


def test_malformed_root_error_names_line(tmp_path, run_cli):
    rule = write_xml_rule(tmp_path, f"<all>{VALID_CASES}</every>")

    assert "line 301" in run_cli("run", rule).stderr


@pytest.mark.parametrize(
    "malformed_case",
    [
        "<item><a><!-- </a></item><item/><item><a><!-- b --></a></item>",
        "<item><a><item></item></item>",
    ],
)
def test_malformed_case_that_absorbs_others_fails_run(malformed_case, tmp_path, run_cli):
    rule = write_xml_rule(tmp_path, f"<all>{VALID_CASES}{malformed_case}</all>")

    result = run_cli("run", rule)

    assert result.exit_code == 1
    assert "not well-formed" in result.stderr


def test_other_element_after_cases_fails_run(tmp_path, run_cli):
    xml = f"<all>{'<item><a>1</a></item>' * 20_000}<case><a>2</a></case></all>"

    assert "<case> beside" in run_cli("run", write_xml_rule(tmp_path, xml)).stderr


@pytest.mark.parametrize(
    "content",
    [
        "<L><rowdata><a>1</a></rowdata><rowdata><a>2</a></rowdata></L>",
        "<L><!-- rows --><rowdata><a>1</a></rowdata></L><L><a>2</a></L>",
        '<L><a>1</a><m REPEATINGTYPE="PageList"><rowdata/></m></L><L><a>2</a></L>',
        "<L><rowdata><m><rowdata/><rowdata>x</rowdata></m><a>1</a></rowdata></L><L><a>2</a></L>",
        '<L><rowdata REPEATINGTYPE="PageList"><rowdata/></rowdata><a>1</a></L><L><a>2</a></L>',
        '<L REPEATINGTYPE="PageList"><rowdata><a>1</a></rowdata></L><L><a>2</a></L>',
    ],
)
def test_records_path_selects_repeated_elements_or_rowdata(content, tmp_path):
    rule = write_xml_rule(tmp_path, f"<r>{content}</r>", records=".L()")

    assert read_last_column(run_extract(rule)) == ["1", "2"]


@pytest.mark.parametrize("template", MIXED_ROWDATA_TEMPLATES)
def test_rowdata_beside_other_elements_is_ambiguous(template, tmp_path, run_cli):
    rule = write_xml_rule(tmp_path, format_mixed_rowdata(template), records=".L()")

    result = run_cli("run", rule)

    assert result.exit_code == 1
    assert "end records with .rowdata()" in result.stderr


@pytest.mark.parametrize("template", MIXED_ROWDATA_TEMPLATES)
def test_explicit_rowdata_path_skips_other_elements(template, tmp_path):
    rule = write_xml_rule(tmp_path, format_mixed_rowdata(template), records=".L.rowdata()")

    assert read_last_column(run_extract(rule)) == ["1", "1"]


def test_external_entity_is_not_resolved(tmp_path, run_cli):
    secret_file = tmp_path / "secret.txt"
    secret_file.write_text("the-secret")
    doctype = f'<!DOCTYPE pagedata [<!ENTITY e SYSTEM "{secret_file.as_uri()}">]>'
    rule = write_xml_rule(tmp_path, f"{doctype}<pagedata><a>&e;</a></pagedata>")

    result = run_cli("preview", rule)

    assert result.exit_code == 1
    assert "the-secret" not in result.stdout + result.stderr
