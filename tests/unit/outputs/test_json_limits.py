"""The JSON texts that a binary JSON column would alter."""

import pytest

from bix_studio.outputs.json_limits import find_lossy_json
from bix_studio.transform.arrow_strings import to_string_array


def list_reasons(text, number_type):
    return [reason for _, reason in find_lossy_json(to_string_array([None, text]), number_type)]


@pytest.mark.parametrize("text", ["0.1", "1.50", "1e2", str(2**64 - 1), '[{"a":1},{"a":2}]', "{"])
def test_find_lossy_json_accepts_exact_or_invalid_text(text):
    assert list_reasons(text, "double") == []


@pytest.mark.parametrize(
    "text", ["0.12345678901234567890", str(2**64 + 1), "1e-400", "1e" + "9" * 30, "1" * 5000]
)
def test_find_lossy_json_finds_rounded_number_only_for_doubles(text):
    assert list_reasons(text, "double") == ["JSON with a number that a double would round"]
    assert list_reasons(text, "decimal") == []


def test_find_lossy_json_finds_repeated_member_name():
    assert list_reasons('[{"a":1,"a":2}]', "decimal") == ["JSON with a repeated member name"]
