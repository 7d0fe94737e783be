"""`bix new` and a run reproduce the values of public data files."""

import csv
import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from bix_studio.plan.tables import build_plan
from bix_studio.rules.loader import load_rule
from tests.support.helpers import (
    PROJECT_ROOT,
    RUN_COLUMNS,
    get_shared_data_path,
    read_csv,
    run_extract,
)

DATA_DIRECTORY = PROJECT_ROOT.parent / "shared" / "data"
# Without the directory, the placeholder makes the test skip with a reason.
FILE_NAMES = sorted(
    file.relative_to(DATA_DIRECTORY).as_posix()
    for file in DATA_DIRECTORY.rglob("*")
    if file.suffix in (".json", ".jl", ".ndjson", ".xml", ".zip")
) or ["any file"]


def parse_clipboard_element(element):
    if mode := element.get("REPEATINGTYPE"):
        rows = {row.get("REPEATINGINDEX"): parse_clipboard_element(row) for row in element}
        return rows if mode.endswith("Group") else list(rows.values())
    return {child.tag: parse_clipboard_element(child) for child in element} or element.text or ""


def read_expected_cases(file):
    """Read the cases with the standard library only, keeping numbers as text."""
    if file.suffix == ".xml":
        return [parse_clipboard_element(ElementTree.parse(file).getroot())]
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            text = archive.read("data.json").decode()
    else:
        text = file.read_text(encoding="utf-8")
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    values = []
    for remainder in text.splitlines() if file.suffix in (".zip", ".ndjson") else [text]:
        while remainder := remainder.lstrip():
            value, end = decoder.raw_decode(remainder)
            values.append(value)
            remainder = remainder[end:]
    root = values[0] if len(values) == 1 else values
    if isinstance(root, list):
        return root
    content = root.get("cafe") or root.get("data") or root
    return content if isinstance(content, list) else [content.get("caseInfo", content)["content"]]


def iter_scalars(value, location=()):
    """Yield the location, as names and subscripts, and the text of each nonblank scalar."""
    if isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from iter_scalars(member, (*location, str(name)))
    elif value is not None and str(value).strip():
        yield location, json.dumps(value) if isinstance(value, bool) else value


def read_output_values(rule_file, record):
    """Return each output value and its type, by case index and location."""
    values = {}
    case_indexes = {}
    for table, output in zip(build_plan(load_rule(rule_file)).tables, record.outputs, strict=True):
        subscript_columns = table.get_columns_by_role("subscript")
        for row in read_csv(output.location):
            case_index = case_indexes.setdefault(row[table.columns[0].name], len(case_indexes))
            for column in table.get_columns_by_role("key", "value"):
                subscripts = (row[subscript.name] for subscript in subscript_columns)
                location = []
                for segment in column.path:
                    location.append(segment.name)
                    if segment.mode:
                        location.append(next(subscripts))
                values[case_index, tuple(location)] = (row[column.name], column.data_type.type)
    return values


def read_flatterer_rows(table_name):
    with get_shared_data_path(f"flatterer/expected/{table_name}.csv").open(newline="") as stream:
        return list(csv.DictReader(stream))


def omit_columns(row, *names):
    return {name: value for name, value in row.items() if name not in names}


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_generated_rule_extracts_every_value(file_name, tmp_path, run_cli):
    file = get_shared_data_path(file_name)
    rule = tmp_path / "r.bix.toml"
    cases = read_expected_cases(file)
    assert run_cli("new", file, rule).exit_code == 0

    record = run_extract(rule)

    assert (record.written, record.rejected) == (len(cases), 0)
    output_values = read_output_values(rule, record)
    for case_index, case in enumerate(cases):
        for location, expected in iter_scalars(case):
            actual, value_type = output_values[case_index, location]
            if value_type in ("date", "datetime"):
                expected_timestamp = datetime.fromisoformat(expected.replace(" GMT", "Z"))
                assert datetime.fromisoformat(actual) == expected_timestamp
            elif value_type == "decimal" and "e" in expected.lower():  # Written in plain digits.
                assert Decimal(actual) == Decimal(expected), location
            else:
                assert actual == expected, location


def test_flatterer_example_gives_its_expected_rows(tmp_path, run_cli):
    rule = tmp_path / "r.bix.toml"
    run_cli("new", get_shared_data_path("flatterer/basic.json"), rule)

    main_rows, *child_tables = (read_csv(output.location) for output in run_extract(rule).outputs)

    for row, expected in zip(main_rows, read_flatterer_rows("main"), strict=True):
        assert float(row["id"]) == float(expected["id"])
        assert omit_columns(row, "id", *RUN_COLUMNS) == omit_columns(expected, "id", "_link")
    for rows, table_name in zip(child_tables, ("developer", "platforms"), strict=True):
        assert [(row["id"], row["name"]) for row in rows] == [
            (main_rows[int(expected["_link_main"])]["id"], expected["name"])
            for expected in read_flatterer_rows(table_name)
        ]


def test_new_lists_chinook_tables_if_none_is_given(tmp_path, run_cli):
    file = get_shared_data_path("chinook/Chinook_Sqlite.sqlite")

    assert "Customer" in run_cli("new", file, tmp_path / "r.bix.toml").stderr


def test_chinook_gives_three_linked_tables(tmp_path, run_cli):
    file = get_shared_data_path("chinook/Chinook_Sqlite.sqlite")
    rule = tmp_path / "r.bix.toml"
    assert run_cli("new", file, rule, "--table", "customer").exit_code == 0

    outputs = run_extract(rule, batch_size=7).outputs

    customers, invoices, lines = (read_csv(output.location) for output in outputs)
    assert (len(customers), len(invoices), len(lines)) == (59, 412, 2240)
    invoice_ids = {(row["CustomerId"], row["Invoice_id"]): row["InvoiceId"] for row in invoices}
    for line in lines:  # A line's copy of its invoice's key is not selected, so it is joined in.
        line["InvoiceId"] = invoice_ids[line["CustomerId"], line["Invoice_id"]]
    assert_rows_equal_table(customers, file, "Customer")
    assert_rows_equal_table(invoices, file, "Invoice")
    assert_rows_equal_table(lines, file, "InvoiceLine")


def assert_rows_equal_table(rows, database_file, table_name):
    with closing(sqlite3.connect(f"{database_file.as_uri()}?mode=ro", uri=True)) as database:
        cursor = database.execute(f"SELECT * FROM {table_name} ORDER BY 1")
        names = [column[0] for column in cursor.description]
        expected = [[None if value is None else str(value) for value in row] for row in cursor]
    actual = [
        [row[name] and row[name].replace("T00:00:00.000Z", " 00:00:00") for name in names]
        for row in sorted(rows, key=lambda row: int(row[names[0]]))
    ]
    assert actual == expected
