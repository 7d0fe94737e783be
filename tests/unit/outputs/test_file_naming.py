"""Example file names for each output format."""

import pytest

from bix_studio.outputs.storage.file_naming import get_example_file_names
from bix_studio.plan.tables import build_plan
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.loader import load_rule
from tests.support.helpers import write_rule

RUN_METADATA = RunMetadata("R-7", "2025-03-05T14:15:00.250Z", 7)


@pytest.mark.parametrize(
    ("output_format", "files", "expected_names"),
    [
        ("csv", {}, ["R_R-7.csv", "R_l_R-7.csv"]),
        ("parquet", {"split_rows": 5}, ["R_R-7_001.parquet", "R_l_R-7_001.parquet"]),
        ("xml", {"split_rows": 5}, ["R_R-7_001.xml"]),
        ("xlsx", {"split_rows": 5}, ["R_R-7.xlsx"]),
        ("database", {"url": "sqlite:///w.db"}, ["manifest_R-7.csv"]),
    ],
)
def test_example_names_follow_format_capabilities(tmp_path, output_format, files, expected_names):
    rule_file = write_rule(tmp_path, "c.jsonl", [".l()"], output_format=output_format, files=files)
    rule = load_rule(rule_file)

    assert get_example_file_names(rule, build_plan(rule), RUN_METADATA) == expected_names
