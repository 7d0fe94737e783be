"""CSV output."""

import csv
from pathlib import Path

from tests.support.edge_values import CASES, EXPECTED_ROWS, PROPERTIES
from tests.support.helpers import (
    add_keys,
    read_csv,
    read_output_tables,
    read_reject_rows,
    write_json_lines,
    write_rule,
)
from tests.support.json_extract import extract_cases, read_main_file

UNSAFE_RUN_ID = '../a,"b"'
TYPED_PROPERTIES = [".a", (".d", "date"), (".t", "datetime")]
TYPED_CASE = {"a": "x;\r\ny\\", "d": "09000102", "t": "2025-07-01T12:00:00.1234567Z"}


def test_csv_round_trips_edge_values(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, options={"run_id": UNSAFE_RUN_ID})

    assert read_output_tables(record) == EXPECTED_ROWS


def test_csv_has_run_columns_on_every_row(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, options={"run_id": UNSAFE_RUN_ID})

    run_values = {
        (row["pxRunIdentifier"], row["pxExtractDateTime"])
        for output in record.outputs
        for row in read_csv(output.location)
    }
    assert run_values == {(UNSAFE_RUN_ID, record.time)}


def test_run_id_cannot_move_files_out_of_output_directory(tmp_path):
    record = extract_cases(tmp_path, CASES, PROPERTIES, options={"run_id": UNSAFE_RUN_ID})

    assert {Path(output.location).parent.name for output in record.outputs} == {"out"}


def test_csv_applies_format_options(tmp_path):
    record = extract_cases(
        tmp_path,
        add_keys([TYPED_CASE, {"a": "NULL"}, {"a": "é"}]),
        TYPED_PROPERTIES,
        delimiter=";",
        null_marker="NULL",
        encoding="cp1252",
        line_ending="lf",
        line_breaks="escape",
        date_format="%d.%m.%Y",
        time_zone="Europe/Paris",
    )

    assert [line.split(b";", 3)[-1] for line in read_main_file(record).split(b"\n")] == [
        b"a;d;t",
        b'"x;\\r\\ny\\\\";02.01.0900;2025-07-01T14:00:00.123456700+02:00',
        b'"NULL";NULL;NULL',
        b"\xe9;NULL;NULL",
        b"",
    ]
    assert "line breaks escaped" in record.notices[0]


def test_csv_rejects_value_outside_encoding(tmp_path):
    record = extract_cases(tmp_path, add_keys([{"a": "東"}, {"a": "é"}]), [".a"], encoding="cp1252")

    assert [row["value"] for row in read_reject_rows(record)] == ["東"]
    assert record.written == 1


def test_csv_column_name_outside_encoding_is_usage_error(tmp_path, run_cli):
    source = write_json_lines(tmp_path / "c.jsonl", add_keys([{"東": "x"}]))
    rule_file = write_rule(tmp_path, source, ['."東"'], files={"encoding": "cp1252"})

    result = run_cli("run", rule_file)

    assert result.exit_code == 2
    assert "Column name '東' cannot be written in encoding cp1252" in result.stderr


def test_csv_quotes_all_fields_in_utf16(tmp_path):
    record = extract_cases(
        tmp_path,
        add_keys([TYPED_CASE]),
        TYPED_PROPERTIES,
        quoting="all",
        encoding="utf-16",
        line_breaks="space",
        datetime_format="%H:%M",
    )

    assert read_main_file(record).decode("utf-16").endswith('"x; y\\","0900-01-02","12:00"\r\n')


def test_csv_writes_byte_order_mark(tmp_path):
    record = extract_cases(tmp_path, [], [".a"], byte_order_mark=True)

    assert read_main_file(record).startswith(b"\xef\xbb\xbfpzInsKey")


def test_spreadsheet_option_escapes_formulas_in_all_text(tmp_path):
    cases = [
        {"pzInsKey": "=key", "=h": text, "n": "-5", "g": {"@s": text}}
        for text in ("=1+1", "+1", "-1", "@x", "\t=1", " =1")
    ]
    properties = ['."=h"', (".n", "integer"), ".g{}"]

    record = extract_cases(
        tmp_path, cases, properties, options={"run_id": "=run"}, spreadsheet=True
    )

    cells = set()
    for output in record.outputs:
        with open(output.location, encoding="utf-8-sig", newline="") as stream:
            cells.update(cell for row in csv.reader(stream) for cell in row)
    assert {cell for cell in cells if cell.strip()[0] in "=+-@"} == {"-5"}
