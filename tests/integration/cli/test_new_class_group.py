"""`bix new --class` with a class, or with a class group."""

import pytest

from bix_studio.rules.loader import load_rule
from tests.support.helpers import run_extract, write_json_lines

CASES = [
    {"pzInsKey": "ACME-WORK C-1", "pxObjClass": "Acme-Work-Claim"},
    {"pzInsKey": "ACME-WORK C-2", "pxObjClass": "Acme-Work-Task"},
    {"pzInsKey": "ACME-WORK C-3", "pxObjClass": "Framework-Claim"},
    {"pzInsKey": "OTHER-WORK C-4", "pxObjClass": "Other-Work"},
]


@pytest.mark.parametrize(
    ("class_name", "is_group", "case_count"),
    [("Acme-Work", True, 3), ("Acme-Work-Claim", False, 1), ("Other-Work", False, 1)],
)
def test_new_rule_extracts_cases_that_were_scanned(
    run_cli, tmp_path, class_name, is_group, case_count
):
    rule_file = tmp_path / "r.bix.toml"
    source = write_json_lines(tmp_path / "cases.jsonl", CASES)

    run_cli("new", source, rule_file, "--class", class_name)

    assert load_rule(rule_file).definition.class_group is is_group
    assert run_extract(rule_file).written == case_count
