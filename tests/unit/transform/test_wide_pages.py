import json

import pytest

from bix_studio.rules.property_path import parse_path
from bix_studio.transform.batch import CaseBatch
from bix_studio.transform.decoding.decoder import DocumentDecoder


@pytest.mark.parametrize("reorder", [list, reversed], ids=["selection order", "reverse order"])
def test_wide_page_is_decoded_in_any_member_order(reorder):
    names = [f"n{index}" for index in range(300)]
    page = {name: name for name in names} | {"p": {"a": 1.10}, "l": [{"a": "x"}, {}]}
    rows = [dict(reorder(page.items())), None, {"p": "text", "n7": True}]
    expected = {name: [name, None, None] for name in names}
    expected |= {"n7": ["n7", None, "true"], "p.a": ["1.1", None, None], "l().a": ["x", None]}
    paths = {name: parse_path(f".w().{name}") for name in expected}
    batch = CaseBatch(1, [json.dumps({"w": rows})])

    DocumentDecoder(paths.values()).decode_batch(batch)

    assert {name: batch.raw_values[path].to_pylist() for name, path in paths.items()} == expected
    assert [(issue.row, issue.reason) for issue in batch.issues] == [(2, "not a page")]
