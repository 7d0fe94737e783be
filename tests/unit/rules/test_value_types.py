from zoneinfo import ZoneInfo

import pytest

from bix_studio.errors import ConversionError
from bix_studio.rules.value_types import DataType, normalize_value


@pytest.mark.parametrize(
    ("data_type", "text", "expected"),
    [
        (DataType(), " 007 ", " 007 "),
        (DataType("integer"), "55487400.0", "55487400"),
        (DataType("integer"), "1" * 30, "1" * 30),
        (DataType("integer"), "-0", "0"),
        (DataType("integer"), "", None),
        (DataType("decimal"), "12345678901234567.890", "12345678901234567.890"),
        (DataType("decimal"), "1.5E-7", "0.00000015"),
        (DataType("decimal", scale=2), "5", "5.00"),
        (DataType("decimal", precision=4, scale=2), "-10.250", "-10.25"),
        (DataType("double"), "1E+300", "1E+300"),
        (DataType("boolean"), "TRUE", "true"),
        (DataType("date"), "99991231", "9999-12-31"),
        (DataType("date"), "2024-02-29 00:00:00", "2024-02-29"),
        (DataType("time"), "153025", "15:30:25"),
        (DataType("datetime"), "20240305T141500.250 GMT", "2024-03-05T14:15:00.250Z"),
        (DataType("datetime"), "20240701T090000.000 EDT", "2024-07-01T13:00:00.000Z"),
        (
            DataType("datetime"),
            "2024-03-05T14:15:00.1234568+05:30",
            "2024-03-05T08:45:00.123456800Z",
        ),
        (DataType("datetime"), "2024-07-01 09:00", "2024-07-01T07:00:00.000Z"),
        (DataType("datetime"), "1709648100250", "2024-03-05T14:15:00.250Z"),
    ],
)
def test_normalize_value_returns_output_format(data_type, text, expected):
    assert normalize_value(text, data_type, ZoneInfo("Europe/Paris")) == expected


INVALID_TEXTS = {
    DataType(length=2): ["abc"],
    DataType("integer"): ["1.5", "true", "1_000", "1,000", "٣", "1e9999"],
    DataType("decimal", scale=2): ["1.119"],
    DataType("decimal", precision=4, scale=2): ["100"],
    DataType("double"): ["NaN", "inf", "1e999"],
    DataType("boolean"): ["yes"],
    DataType("date"): ["0000-00-00", "20230229", "01/02/2024", "2024-01-01T10:00:00Z"],
    DataType("datetime"): ["15000-01-01", "infinity", "9999-12-31T23:00:00-05:00"],
    DataType("time"): ["250000"],
}


@pytest.mark.parametrize(
    ("data_type", "text"),
    [(data_type, text) for data_type, texts in INVALID_TEXTS.items() for text in texts],
)
def test_normalize_value_rejects_invalid_or_inexact_value(data_type, text):
    with pytest.raises(ConversionError):
        normalize_value(text, data_type)
