"""Conditions on dates that a text column stores in a format of its own."""

from datetime import date

import pytest

from tests.support.helpers import read_output_keys, run_extract, write_rule

DATES = {"K1": date(2024, 1, 12), "K2": date(2024, 6, 2), "K3": date(2024, 11, 1)}


@pytest.mark.parametrize("text_format", ["%d/%m/%Y", "%Y-%d-%m", "%Y%d%m"])
@pytest.mark.parametrize("owner", ["property", "condition"])
def test_condition_reads_stored_format(db, tmp_path, text_format, owner):
    db.execute("CREATE TABLE visit (id VARCHAR(10) PRIMARY KEY, day VARCHAR(20))")
    rows = [{"id": key, "day": day.strftime(text_format)} for key, day in DATES.items()]
    db.insert_rows("visit", rows)
    settings = {"type": "date", "format": text_format}
    condition = {"property": ".day", "operator": "greater than", "value": "2024-05-01"}
    rule_file = write_rule(
        tmp_path,
        {**db.settings, "table": "visit", "key": "id"},
        [{"path": ".day", **settings} if owner == "property" else ".id"],
        filter={"conditions": [condition if owner == "property" else condition | settings]},
    )

    assert read_output_keys(run_extract(rule_file)) == ["K2", "K3"]
