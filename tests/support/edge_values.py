"""Edge-case property names and values, and the rows that every output format must produce."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

from tests.support.helpers import add_keys

LONG_NAME_PREFIX = "x" * 70
EDGE_CASE_NAMES = [
    "Order",
    "user",
    "%avg",
    "a:b",
    'a"b',
    "a`b]",
    "2nd",
    "birth date ",
    "",
    "ID",
    "id",
    "xmin",
    f"{LONG_NAME_PREFIX}a",
    f"{LONG_NAME_PREFIX}b",
    "größe",
    "_x0041_",
    "=1+1",
    "😀",
]
EDGE_CASE_TEXTS = [
    "Zoë 東京 😀",
    "",
    " ",
    "NULL",
    "\\N",
    "\\.",
    "a\n\\.\nb",
    'a,"b"\r\nc\rd\t',
    "<a>&amp;]]>",
    "=cmd|' /C calc'!A0",
    "'); DROP TABLE t; --",
    "%s ?",
    "007",
    "<r>x</r>",
    "_x000D_",
    None,
]
TYPED_VALUES = {
    "integer": ["-9223372036854775808", "0", None],
    "decimal": ["12345678901234567.89", "0.05295623081989285", "-10.25"],
    "double": ["0.30000000000000004", "-1e+300", None],
    "boolean": ["true", "false", None],
    "date": ["9999-12-31", "1900-01-01", "2024-02-29"],
    "datetime": ["2025-03-30T01:30:00.123456Z", "1969-12-31T23:59:59.999Z", None],
    "time": ["23:59:59.120", "00:00:00", None],
}
CASES = add_keys(
    {
        **dict.fromkeys(EDGE_CASE_NAMES, text),
        **{value_type: values[index % 3] for value_type, values in TYPED_VALUES.items()},
        "Group": {"k": {"Select": [text, "x"]}, "K": {}, f"'\"<{text}>": {"Select": []}},
    }
    for index, text in enumerate(EDGE_CASE_TEXTS)
)
CASES[1]["pzInsKey"] = "k1"  # differs from another key only in letter case
PROPERTIES = [
    *('."' + name.replace('"', '\\"') + '"' for name in EDGE_CASE_NAMES),
    *((f".{value_type}", value_type) for value_type in TYPED_VALUES),
    ".Group{}.Select()",
]
EXPECTED_ROWS = {
    ".": [
        (case["pzInsKey"], *(case[name] for name in (*EDGE_CASE_NAMES, *TYPED_VALUES)))
        for case in CASES
    ],
    ".Group{}": [(case["pzInsKey"], name) for case in CASES for name in case["Group"]],
    ".Group{}.Select()": [
        (case["pzInsKey"], "k", str(subscript), text)
        for case in CASES
        for subscript, text in enumerate(case["Group"]["k"]["Select"], 1)
    ],
}
EXPECTED_ROWS = {path: sorted(rows, key=repr) for path, rows in EXPECTED_ROWS.items()}


def is_same_value(actual, expected, value_type):
    """Return whether `actual`, in whichever type a driver chose, equals the text `expected`."""
    if None in (actual, expected) or value_type == "text":
        return actual == expected
    if value_type == "boolean":
        return bool(actual) == (expected == "true")
    if value_type in ("integer", "decimal", "double"):
        return Decimal(str(actual)) == Decimal(expected)
    if value_type == "datetime":
        timestamp = datetime.fromisoformat(str(actual))
        if timestamp.tzinfo is None:
            timestamp = timestamp.replace(tzinfo=UTC)
        return timestamp == datetime.fromisoformat(expected)
    if value_type == "date":
        return date.fromisoformat(str(actual)[:10]) == date.fromisoformat(expected)
    if isinstance(actual, timedelta):  # PyMySQL's type for TIME.
        return (datetime.min + actual).time() == time.fromisoformat(expected)
    return time.fromisoformat(str(actual)) == time.fromisoformat(expected)


def assert_rows_round_trip(path, rows):
    """Compare `rows`, which have the two run columns after the keys, with `EXPECTED_ROWS`."""
    key_length = 1 + path.count("{}") + path.count("()")
    values_by_key = {tuple(map(str, row[:key_length])): row[key_length + 2 :] for row in rows}
    assert set(values_by_key) == {row[:key_length] for row in EXPECTED_ROWS[path]}
    value_types = ["text"] * len(EDGE_CASE_NAMES) + list(TYPED_VALUES)
    for expected_row in EXPECTED_ROWS[path]:
        actual_values = values_by_key[expected_row[:key_length]]
        for actual, expected, value_type in zip(
            actual_values, expected_row[key_length:], value_types, strict=False
        ):
            assert is_same_value(actual, expected, value_type), (actual, expected, value_type)
