"""CSV, TSV, XLSX and Parquet files as sources."""

import gzip
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bix_studio.rules.loader import load_rule
from tests.support.generated_rules import generate_rule_file, read_named_tables, write_files
from tests.support.helpers import DELTA_FILTER, read_reject_rows, run_extract, write_rule

CLEAN_CSV = "id,name,zip,amount,day\n1,Zoë,01234,1234.50,2025-03-14\n2,,10115,-20.25,2025-04-03\n"
EXPECTED_ROWS = [
    {"id": "1", "name": "Zoë", "zip": "01234", "amount": "1234.50", "day": "2025-03-14"},
    {"id": "2", "name": None, "zip": "10115", "amount": "-20.25", "day": "2025-04-03"},
]
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";")
LAYOUT_VARIANTS = {
    "semicolons": SEMICOLON_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "title": f"Claims, March\n\n{CLEAN_CSV}",
    "export details": f"Exported by,Ann\nDate,2025-05-01\n\n{CLEAN_CSV}",
    "separator line": f"sep=;\n{SEMICOLON_CSV}",
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,,\n  \n"),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "space after separator": CLEAN_CSV.replace(",", ", "),
    "all quoted": "".join(f'"{line.replace(",", '","')}"\n' for line in CLEAN_CSV.splitlines()),
    "byte order mark": CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "total": f"{CLEAN_CSV}Total,,,1214.25,\n",
}


def replace_all(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


NOTATION_VARIANTS = {
    "decimal comma": SEMICOLON_CSV.replace(".", ","),
    "thousands points": replace_all(SEMICOLON_CSV, {".": ",", "1234,": "1.234,"}),
    "thousands commas": replace_all(CLEAN_CSV, {"1234.50": '"1,234.50"', "-20.25": "(20.25)"}),
    "day first": replace_all(CLEAN_CSV, {"2025-03-14": "14/03/2025", "2025-04-03": "03/04/2025"}),
    "month first": replace_all(CLEAN_CSV, {"2025-03-14": "3/14/2025", "2025-04-03": "4/3/2025"}),
    "month name": replace_all(CLEAN_CSV, {"2025-03-14": "14 Mar 2025", "2025-04-03": "3 Apr 2025"}),
}


def create_workbook(rows_by_sheet, number_formats=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_sheet.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
        for cell, number_format in dict(number_formats).items():
            worksheet[cell].number_format = number_format
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def create_parquet(columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("variant", LAYOUT_VARIANTS | NOTATION_VARIANTS)
def test_new_reads_csv_variant_as_clean_file(variant, generate):
    rule = generate({"a.csv": (LAYOUT_VARIANTS | NOTATION_VARIANTS)[variant]})

    assert rule.run()["."] == EXPECTED_ROWS
    assert rule.properties[".amount"].type == "decimal"
    assert rule.properties[".day"].type == "date"


@pytest.mark.parametrize("variant", LAYOUT_VARIANTS)
def test_existing_rule_finds_its_columns_in_csv_variant(variant, generate, tmp_path):
    rule = generate({"a.csv": CLEAN_CSV})
    write_files(tmp_path / "in", {"b.csv": LAYOUT_VARIANTS[variant]})

    assert rule.run()["."] == EXPECTED_ROWS * 2


def test_new_saves_csv_layout(generate):
    source = generate({"a.csv": "Claims\n\n" + NOTATION_VARIANTS["decimal comma"]}).source

    assert (source.header_row, source.delimiter, source.decimal_separator) == (3, ";", ",")


def test_new_reads_delimited_file_with_other_suffix(tmp_path, run_cli):
    write_files(tmp_path, {"a.txt": CLEAN_CSV.replace(",", "|")})

    assert generate_rule_file(run_cli, tmp_path / "a.txt").run()["."] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("value", "expected_setting"),
    [
        ("03/04/2025", '"%d/%m/%Y" or "%m/%d/%Y"'),
        ("14/03/25", "%y"),
        ("1,234", "decimal_separator"),
    ],
)
def test_ambiguous_column_stays_text_with_warning(value, expected_setting, generate):
    rule = generate({"a.csv": f'id,v\n1,"{value}"\n'})

    assert rule.run()["."] == [{"id": "1", "v": value}]
    assert expected_setting in rule.output


def test_format_applies_to_filter(tmp_path):
    write_files(tmp_path, {"a.csv": "id,day\n1,03/04/2025\n2,04/03/2025\n3,2025-04-05\n"})
    properties = [".id", {"path": ".day", "type": "date", "format": "%d/%m/%Y"}]
    criteria = {
        "conditions": [{"property": ".day", "operator": "greater than", "value": "2025-04-01"}]
    }

    record = run_extract(write_rule(tmp_path, "a.csv", properties, filter=criteria))

    assert [row["day"] for row in read_named_tables(record)["."]] == ["2025-04-03", "2025-04-05"]


@pytest.mark.parametrize(
    ("settings", "selected", "value", "expected_reason"),
    [
        ({}, {"type": "date", "format": "%d/%m/%Y"}, "31/02/2025", "set format"),
        ({}, {"type": "decimal"}, "12,5", "set the decimal separator"),
        ({"decimal_separator": ","}, {"type": "decimal"}, "12.5", "decimal separator"),
    ],
)
def test_value_in_other_notation_is_rejected(settings, selected, value, expected_reason, tmp_path):
    write_files(tmp_path, {"a.csv": f"id;v\n1;{value}\n"})
    rule = write_rule(tmp_path, {"path": "a.csv", **settings}, [".id", {"path": ".v", **selected}])

    (reject,) = read_reject_rows(run_extract(rule))

    assert expected_reason in reject["reason"]


@pytest.mark.parametrize(
    "selected",
    [
        {"format": "%d/%m/%Y"},
        {"type": "date", "format": "dd/MM/yyyy"},
        {"type": "date", "format": "%d/%M/%Y"},
    ],
)
def test_invalid_format_is_rule_error(selected, tmp_path, run_cli):
    result = run_cli("check", write_rule(tmp_path, "a.csv", [{"path": ".v", **selected}]))

    assert result.exit_code == 2
    assert "properties[0].format" in result.stderr


@pytest.mark.parametrize("bad_row", ["2,Smith, Jo,x", "2", '2,"5" disk,x'])
def test_malformed_row_is_one_reject(bad_row, tmp_path):
    write_files(tmp_path, {"a.csv": f'id,name,v\n1,"two\nlines",x\n{bad_row}\n3,C,x\n'})

    record = run_extract(write_rule(tmp_path, "a.csv", [".id", ".name"]))

    assert [row["name"] for row in read_named_tables(record)["."]] == ["two\nlines", "C"]
    assert [reject["key"] for reject in read_reject_rows(record)] == ["a.csv#2"]


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("b.csv", CLEAN_CSV + '3,"open,1,1,\n4,D,1,1,\n', "line 4 does not end with a quote"),
        ("b.csv", CLEAN_CSV.replace("amount", "amont"), "no column amount. Did you mean amont?"),
        ("b.csv", "x,y\n1,2\n", "none of the rule's columns"),
        ("b.csv", CLEAN_CSV.encode("cp1252"), "Set encoding"),
        ("b.xlsx", "not a workbook", "not in XLSX format"),
        ("b.parquet", create_parquet({"id": [1]})[:-9], "Parquet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_table_that_does_not_fit_fails_by_name(
    name, content, expected_message, generate, tmp_path, run_cli
):
    rule = generate({"a.csv": CLEAN_CSV})
    write_files(tmp_path / "in", {name: content})

    result = run_cli("run", rule.file)

    assert result.exit_code == 1
    assert name in result.stderr
    assert expected_message in result.stderr


def test_new_saves_columns_that_some_files_lack(generate):
    rule = generate({"a.csv": "id,a\n1,x\n", "b.csv": "A,ID,b\ny,2,z\n"})

    assert rule.source.optional_columns == ("b",)
    assert rule.run()["."] == [{"id": "1", "a": "x", "b": None}, {"id": "2", "a": "y", "b": "z"}]


def test_new_refuses_file_without_header(tmp_path, run_cli):
    write_files(tmp_path, {"a.csv": "Ann,12\nBo,13\n"})

    assert "header_row" in run_cli("new", tmp_path / "a.csv", tmp_path / "r.bix.toml").stderr


def test_header_row_zero_numbers_columns(generate):
    rule = generate({"a.csv": "Ann,12\n"}, "--header-row", "0")

    assert rule.run()["."] == [{"column_1": "Ann", "column_2": "12"}]


def test_unnamed_and_repeated_columns_get_names(generate):
    rule = generate({"a.csv": ",a,a\n0,x,y\n"})

    assert rule.run()["."] == [{"column_1": "0", "a": "x", "a_2": "y"}]


def test_header_with_unnamed_column_precedes_fuller_text_row(generate):
    rule = generate({"a.csv": "name,,city\nAnn,x,Paris\nBo,y,Rome\n"})

    assert [row["name"] for row in rule.run()["."]] == ["Ann", "Bo"]


def test_new_says_that_title_is_left_out(generate):
    assert "the rows above the header" in generate({"a.csv": LAYOUT_VARIANTS["title"]}).output


def test_new_selects_columns_of_file_without_rows(generate):
    assert list(generate({"a.csv": "id,name\n"}).properties) == [".id", ".name"]


def test_delta_reads_changed_rows_of_new_file(tmp_path):
    write_files(tmp_path / "in", {"a.csv": "id,v\n1,a\n2,b\n"})
    rule = write_rule(tmp_path, {"path": "in/*.csv", "key": "id"}, [".v"], filter=DELTA_FILTER)
    run_extract(rule)
    write_files(tmp_path / "in", {"b.csv": "id,v\n1,a\n2,c\n"})

    assert read_named_tables(run_extract(rule))["."] == [{"id": "2", "v": "c"}]


def test_new_reads_workbook_cells_by_their_types(generate):
    rows = [
        ["Claims"],
        [],
        [None, "zip", "amount", "day", "updated", "open", "at"],
        [None, 501, 0.00001, date(2025, 3, 14), datetime(2025, 3, 14, 10, 15), True, time(9)],
    ]
    workbook = create_workbook({"Notes": [["Read me"]], "Data": rows}, {"B4": "00000"})

    rule = generate({"a.xlsx": workbook})

    assert (rule.source.sheet, rule.source.header_row) == ("Data", 3)
    assert "sheet Notes" in rule.output
    assert [list(row.values()) for row in rule.run()["."]] == [
        ["00501", "0.00001", "2025-03-14", "2025-03-14T10:15:00.000Z", "true", "09:00:00"]
    ]


def test_workbook_with_renamed_sheet_is_read(generate, tmp_path):
    rule = generate({"a.xlsx": create_workbook({"Jan": [["id", "v"], [1, "a"]]})})
    write_files(tmp_path / "in", {"b.xlsx": create_workbook({"Feb": [["id", "v"], [2, "b"]]})})

    assert [row["v"] for row in rule.run()["."]] == ["a", "b"]


def test_unread_sheet_with_same_columns_is_named_in_notice(generate, tmp_path):
    rows = [["id", "v"], [1, "a"]]
    rule = generate({"a.xlsx": create_workbook({"Part 1": rows, "Part 2": rows})})

    assert "Part 2" in run_extract(rule.file).notices[0]


def test_formula_without_result_fails_run(tmp_path, run_cli):
    write_files(tmp_path, {"a.xlsx": create_workbook({"S": [["id", "v"], [1, "=A2*2"]]})})

    assert (
        "S!B2 has no stored result" in run_cli("run", write_rule(tmp_path, "a.xlsx", [".v"])).stderr
    )


def test_parquet_keeps_declared_types_and_nesting(generate):
    columns = {
        "id": pa.array([2**64 - 1], pa.uint64()),
        "code": pa.array(["12"]).dictionary_encode(),
        "amount": pa.array([Decimal("0.00000001")], pa.decimal128(18, 8)),
        "at": pa.array([datetime(2025, 3, 14, 10, tzinfo=UTC)], pa.timestamp("ns", "Europe/Paris")),
        "ratio": pa.array([float("nan")]),
        "tags": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "lines": [[{"day": date(2025, 3, 14)}]],
    }

    rule = generate({"part-0": create_parquet(columns), "_SUCCESS": ""})

    tables = rule.run()
    assert [list(row.values()) for row in tables["."]] == [
        [str(2**64 - 1), "12", "0.00000001", "2025-03-14T10:00:00.000Z", "nan", "1"]
    ]
    assert tables[".lines()"][0]["day"] == "2025-03-14"
    assert (rule.properties[".amount"].precision, rule.properties[".amount"].scale) == (18, 8)
    assert rule.properties[".code"].type == "text"


@pytest.mark.parametrize(
    ("first_content", "second_content"),
    [
        ("id;v\n1;1,5\n2;2.000\n", "id,v\n3,1.250\n4,7\n"),
        ('id,v\n1,1.5\n2,"2,000"\n', "id;v\n3;1,250\n4;7\n"),
    ],
)
def test_ambiguous_number_with_other_delimiter_is_rejected(
    first_content, second_content, generate, tmp_path
):
    rule = generate({"a.csv": first_content})
    write_files(tmp_path / "in", {"b.csv": second_content})

    record = run_extract(rule.file)

    assert [row["v"] for row in read_named_tables(record)["."]] == ["1.5", "2000", "7"]
    assert "the number in v is ambiguous" in read_reject_rows(record)[0]["reason"]


def test_new_does_not_take_indented_title_as_header(tmp_path, run_cli):
    rows = [[None, "Sales"], [], [None, "id", "name", date(2025, 1, 1)], [None, 1, "Ann", 3]]
    write_files(tmp_path, {"a.xlsx": create_workbook({"Sheet": rows})})

    result = run_cli("new", tmp_path / "a.xlsx", tmp_path / "r.bix.toml")

    assert "set header_row" in result.stderr


def test_new_keeps_ambiguous_numbers_of_semicolon_file_as_text(tmp_path, run_cli):
    (tmp_path / "in.csv").write_text("id;amount\na;1.250\nb;12.500\n")

    result = run_cli("new", tmp_path / "in.csv", tmp_path / "r.bix.toml")

    assert "decimal separator is not certain" in " ".join((result.stdout + result.stderr).split())
    assert load_rule(tmp_path / "r.bix.toml").definition.properties[-1].type == "text"
