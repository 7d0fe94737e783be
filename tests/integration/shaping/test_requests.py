"""Whole requests of an analyst, through the command line."""

import json
from decimal import Decimal

import openpyxl
import pytest

from bix_studio.rules.loader import load_rule
from tests.support.helpers import get_shared_data_path, read_csv, write_rule

LINES = ".Invoice().InvoiceLine()"


@pytest.fixture
def chinook_source():
    return {
        "url": f"sqlite:///{get_shared_data_path('chinook/Chinook_Sqlite.sqlite')}",
        "table": "Customer",
        "key": "CustomerId",
        "lists": [
            {"path": ".Invoice()", "table": "Invoice", "on": {"CustomerId": "CustomerId"}},
            {"path": LINES, "table": "InvoiceLine", "on": {"InvoiceId": "InvoiceId"}},
        ],
        "lookups": [
            {"path": f"{LINES}.Track", "table": "Track", "on": {"TrackId": "TrackId"}},
            {"path": f"{LINES}.Track.Album", "table": "Album", "on": {"AlbumId": "AlbumId"}},
        ],
    }


def build_year_filter(year):
    condition = {
        "property": ".Invoice().InvoiceDate",
        "operator": "is between",
        "value": [f"{year}-01-01", f"{year}-12-31"],
    }
    return {
        "row_filters": [{"path": ".Invoice()", "conditions": [condition], "require_match": True}]
    }


def test_row_filter_delivers_only_invoices_of_year(tmp_path, run_cli, chinook_source):
    rule_file = write_rule(
        tmp_path, chinook_source, [".Invoice().Total"], filter=build_year_filter(2025)
    )

    assert run_cli("run", rule_file).exit_code == 0
    assert len(read_csv(next((tmp_path / "out").glob("R_Invoice_*.csv")))) == 80


def test_invoice_lines_of_year_become_one_sheet(tmp_path, run_cli, chinook_source, monkeypatch):
    monkeypatch.setenv("MASK_KEY", "secret")
    amount = {"column": "amount", "expression": "Quantity * UnitPrice", "type": "decimal"}
    rule_file = write_rule(
        tmp_path,
        chinook_source,
        [
            {"path": ".Email", "mask": "hash"},
            (".Invoice().InvoiceDate", "datetime"),
            (f"{LINES}.Quantity", "integer"),
            (f"{LINES}.UnitPrice", "decimal"),
            f"{LINES}.Track.Name",
            f"{LINES}.Track.Album.Title",
        ],
        filter=build_year_filter(2025),
        output_format="xlsx",
        flat_table=LINES,
        key_columns=["customer_id"],
        include_run_columns=False,
        mask_key_env="MASK_KEY",
        calculated_columns=[{"table": LINES, "scale": 2, **amount}],
    )

    result = run_cli("run", rule_file, "--json")

    assert result.exit_code == 0, result.stderr
    (sheet,) = openpyxl.load_workbook(next((tmp_path / "out").glob("*.xlsx")))
    header, *rows = sheet.values
    assert header == (
        *("customer_id", "Invoice_id", "InvoiceLine_id", "Email", "InvoiceDate", "Quantity"),
        *("UnitPrice", "Track_Name", "Track_Album_Title", "amount"),
    )
    assert len(rows) == 442
    assert sum(Decimal(str(row[-1])) for row in rows) == Decimal("450.58")
    assert all(None not in row for row in rows)
    assert not any("@" in row[3] for row in rows)
    assert result.json["written"] == len({row[0] for row in rows})


def test_count_of_child_table_needs_no_other_property(tmp_path, run_cli, chinook_source):
    rule_file = write_rule(tmp_path, chinook_source, [{"path": ".Invoice()", "aggregate": "count"}])

    run_cli("run", rule_file)

    rows = read_csv(next((tmp_path / "out").glob("R_R-*[0-9].csv")))
    assert sum(int(row["Invoice_count"]) for row in rows) == 412


def test_fhir_patients_become_one_table(tmp_path, run_cli):
    file = get_shared_data_path("synthea-fhir/Patient.000.ndjson")
    properties = [
        {
            "path": ".telecom().value",
            "aggregate": "first",
            "where": {"system": "phone"},
            "column": "phone",
        },
        {"path": ".address(1).city", "column": "city"},
        {"path": ".name(1).given()", "aggregate": "join", "separator": " ", "column": "given"},
    ]
    rule_file = write_rule(
        tmp_path,
        {"path": str(file), "key": "id"},
        properties,
        files={"manifest": "none"},
        include_run_columns=False,
    )

    assert run_cli("run", rule_file).exit_code == 0
    (output_file,) = (tmp_path / "out").iterdir()
    assert read_csv(output_file) == [
        {
            "id": patient["id"],
            "phone": next(row["value"] for row in patient["telecom"] if row["system"] == "phone"),
            "city": patient["address"][0]["city"],
            "given": " ".join(patient["name"][0]["given"]),
        }
        for patient in map(json.loads, file.read_text(encoding="utf-8").splitlines())
    ]


@pytest.fixture
def new_chinook_rule(tmp_path, run_cli):
    database_file = get_shared_data_path("chinook/Chinook_Sqlite.sqlite")
    return run_cli("new", database_file, tmp_path / "r.bix.toml", "--table", "Customer")


def test_new_rule_omits_copy_of_parent_key(tmp_path, new_chinook_rule):
    paths = {selected.path for selected in load_rule(tmp_path / "r.bix.toml").definition.properties}

    assert ".Invoice().InvoiceId" in paths
    assert not paths & {".Invoice().CustomerId", f"{LINES}.InvoiceId"}


def test_new_rule_points_out_personal_data(new_chinook_rule):
    assert "Likely personal data: .Phone, .Fax, .Email" in new_chinook_rule.stdout
