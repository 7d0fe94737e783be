"""The formula guard for CSV files that are opened in a spreadsheet."""

import pytest

from bix_studio.outputs.formula_guard import escape_row_formulas


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@x", "\tx", " =1", "\xa0=1", "＝1"])
def test_formula_gets_apostrophe(text):
    assert escape_row_formulas([text]) == [f"'{text}"]


def test_other_text_is_unchanged():
    assert escape_row_formulas(["a=1", "", " x"]) == ["a=1", "", " x"]
