import openpyxl
import pytest

from tests.support.helpers import add_keys
from tests.support.json_extract import extract_cases


def write_workbook(directory, cases, properties):
    record = extract_cases(directory, add_keys(cases), properties, output_format="xlsx")
    return openpyxl.load_workbook(record.outputs[0].location)


@pytest.fixture
def sheet(tmp_path):
    cases = [{"a": "x" * 30, "b": "y" * 500}, {"a": "short"}]
    return write_workbook(tmp_path, cases, [".a", ".b"]).active


def test_header_is_bold(sheet):
    assert all(cell.font.bold for cell in sheet[1])


def test_header_is_frozen(sheet):
    assert sheet.freeze_panes == "A2"


def test_autofilter_covers_every_row(sheet):
    assert sheet.auto_filter.ref == "A1:E3"


def test_column_width_fits_longest_value_up_to_limit(sheet):
    assert [int(sheet.column_dimensions[letter].width) for letter in "DE"] == [32, 60]


@pytest.mark.parametrize(
    ("settings", "value", "expected_format"),
    [
        ({"type": "datetime"}, "2025-03-05 00:00:00", "yyyy-mm-dd"),
        ({"type": "datetime"}, "2025-03-05 14:15:00", "yyyy-mm-dd hh:mm:ss"),
        ({"type": "datetime"}, "2025-03-05 00:00:00.250", "yyyy-mm-dd hh:mm:ss.000"),
        ({"type": "decimal", "scale": 3}, "1.5", "0.000"),
    ],
)
def test_number_format_shows_significant_parts(tmp_path, settings, value, expected_format):
    sheet = write_workbook(tmp_path, [{"a": value}], [{"path": ".a", **settings}]).active

    assert sheet["D2"].number_format == expected_format


def test_long_sheet_name_loses_only_ancestors(tmp_path):
    path = ".CustomerInvoiceHeaders().CustomerInvoiceLines().a"

    workbook = write_workbook(tmp_path, [{}], [path])

    assert workbook.sheetnames == ["R", "R_CustomerInvoiceHeaders", "CustomerInvoiceLines"]
