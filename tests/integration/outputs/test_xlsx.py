"""XLSX output."""

import re
from contextlib import closing

import openpyxl

from bix_studio.outputs.formats import xlsx
from tests.support.edge_values import CASES, PROPERTIES, assert_rows_round_trip
from tests.support.helpers import add_keys, read_reject_rows, write_json_lines, write_rule
from tests.support.json_extract import extract_cases


def decode_excel_escapes(value):
    """openpyxl leaves `_xHHHH_` escapes in inline strings."""
    if not isinstance(value, str):
        return value
    return re.sub("_x([0-9A-F]{4})_", lambda match: chr(int(match[1], 16)), value)


def test_xlsx_round_trips_edge_values(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, "xlsx")

    workbook = openpyxl.load_workbook(record.outputs[0].location)
    for output, sheet in zip(record.outputs, workbook, strict=True):
        rows = sheet.iter_rows(min_row=2, values_only=True)
        assert_rows_round_trip(output.path, [tuple(map(decode_excel_escapes, row)) for row in rows])


def test_xlsx_contains_no_formula(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, "xlsx")

    workbook = openpyxl.load_workbook(record.outputs[0].location)
    assert "f" not in {cell.data_type for sheet in workbook for row in sheet for cell in row}


def test_xlsx_rejects_text_longer_than_a_cell(tmp_path):
    record = extract_cases(tmp_path, add_keys([{"a": "x" * 32_768}, {}]), [".a"], "xlsx")

    [reject] = read_reject_rows(record)
    assert "Excel cell" in reject["reason"]


def test_xlsx_split_rows_continues_on_new_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 2)

    record = extract_cases(tmp_path, add_keys([{}, {}, {}]), [".a"], "xlsx", split_rows=2)

    assert [output.rows for output in record.outputs] == [2, 1]


def test_xlsx_fails_above_row_limit(tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 2)
    source = write_json_lines(tmp_path / "c.jsonl", add_keys([{}, {}, {}]))

    result = run_cli("run", write_rule(tmp_path, source, [".a"], output_format="xlsx"))

    assert result.exit_code == 1
    assert "split_rows" in result.stderr


def test_xlsx_keeps_text_that_resembles_an_escape(tmp_path):
    texts = ["_x0041_", "_x0041_x0042_", "_x0041\x01", "a\rb", "\uffff", " <&> "]

    record = extract_cases(tmp_path, add_keys([{"a": text} for text in texts]), [".a"], "xlsx")

    sheet = openpyxl.load_workbook(record.outputs[0].location).active
    rows = sheet.iter_rows(min_row=2, values_only=True)
    assert [decode_excel_escapes(row[-1]) for row in rows] == texts


def test_xlsx_declares_dimension_of_all_rows(tmp_path):
    record = extract_cases(tmp_path, add_keys([{"a": "x"}] * 3), [".a"], "xlsx")

    with closing(openpyxl.load_workbook(record.outputs[0].location, read_only=True)) as workbook:
        assert workbook.active.calculate_dimension() == "A1:D4"


def test_xlsx_numbers_rows_and_fits_widths_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_FORMATTED_CELLS", 1)
    texts = ["x" * 30, *map(str, range(2100))]

    record = extract_cases(tmp_path, add_keys([{"a": text} for text in texts]), [".a"], "xlsx")

    sheet = openpyxl.load_workbook(record.outputs[0].location).active
    assert [cell.value for cell in sheet["D"]] == ["a", *texts]
    assert int(sheet.column_dimensions["D"].width) == 32
