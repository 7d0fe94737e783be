"""Random filters select the same cases from every source, whatever its collation."""

import operator
import random
from datetime import datetime
from decimal import Decimal

import pytest

from bix_studio.engine.design.match_count import count_matching_cases
from bix_studio.engine.design.preview import preview_rule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.helpers import write_json_lines, write_rule
from tests.support.servers import DATABASE_PRODUCTS

STRINGS = ["", "a", "A", "a ", "ab", "a%", "a_", "a/b", "B", "é", "S-1000", "S-200", "it's", "😀"]
DECIMALS = ["-1.5", "0", "0.5", "2", "10", "10.01"]
TIMESTAMPS = [
    "2024-12-31 23:59:59.999",
    "2025-01-01 00:00:00",
    "2025-01-01 00:00:00.000001",
    "2025-03-30 01:30:00",
    "2026-06-01 12:00:00",
]
COLUMN_VALUES = {"t": STRINGS, "d": DECIMALS, "n": ["-2", "0", "2", "10"], "m": TIMESTAMPS}
COLUMN_TYPES = {"t": "text", "d": "decimal", "n": "integer", "m": "datetime"}
PARSERS = {"text": str, "decimal": Decimal, "integer": Decimal, "datetime": datetime.fromisoformat}
COMPARISONS = {
    "is equal": operator.eq,
    "is not equal": operator.ne,
    "greater than": operator.gt,
    "greater than or equal": operator.ge,
    "less than": operator.lt,
    "less than or equal": operator.le,
}
TEXT_COMPARISONS = {
    **COMPARISONS,
    "starts with": str.startswith,
    "does not start with": lambda text, prefix: not text.startswith(prefix),
    "ends with": str.endswith,
    "does not end with": lambda text, suffix: not text.endswith(suffix),
    "contains": operator.contains,
    "does not contain": lambda text, substring: substring not in text,
}
# Three-valued logic: each operand is True, False or None.
LOGIC_FUNCTIONS = {
    "A": lambda a, b: a is True,
    "NOT A": lambda a, b: a is False,
    "A OR B": lambda a, b: True in (a, b),
    "A AND NOT B": lambda a, b: (a, b) == (True, False),
    "NOT (A AND B)": lambda a, b: False in (a, b),
}


def generate_condition(rng, label):
    column = rng.choice("ttdnm")
    value_type = COLUMN_TYPES[column]
    comparisons = TEXT_COMPARISONS if value_type == "text" else COMPARISONS
    return {
        "label": label,
        "property": f".{column}",
        "operator": rng.choice([*comparisons, "is null", "is not null"]),
        "value": rng.choice(DECIMALS if value_type == "integer" else COLUMN_VALUES[column]),
        "type": value_type,
        "ignore_case": value_type == "text" and rng.random() < 0.2,
    }


def evaluate_condition(condition, row):
    value = row[condition["property"].removeprefix(".")]
    if condition["operator"] == "is null":
        return value is None
    if condition["operator"] == "is not null":
        return value is not None
    if value is None:
        return None
    parse = str.lower if condition["ignore_case"] else PARSERS[condition["type"]]
    return TEXT_COMPARISONS[condition["operator"]](parse(value), parse(condition["value"]))


def create_source_table(database, product, rows):
    text_type = "VARCHAR(20) COLLATE NOCASE" if product == "sqlite" else "VARCHAR(20)"
    timestamp_type = "DATETIME(6)" if product == "mariadb" else "TIMESTAMP"
    database.execute(
        f"CREATE TABLE w (pzInsKey VARCHAR(9) PRIMARY KEY, t {text_type}, d DECIMAL(9, 2),"
        f" n INTEGER, m {timestamp_type})"
    )
    database.insert_rows("w", rows)
    return {**database.settings, "table": "w"}


@pytest.mark.parametrize("product", ["file", *DATABASE_PRODUCTS])
def test_random_filters_match_python_evaluation(product, create_database, tmp_path):
    rng = random.Random(5)
    rows = [
        {"pzInsKey": f"K{index}"}
        | {column: rng.choice([None, *values]) for column, values in COLUMN_VALUES.items()}
        for index in range(120)
    ]
    if product == "file":
        source = write_json_lines(tmp_path / "cases.jsonl", rows)
    else:
        source = create_source_table(create_database(product), product, rows)
    for _ in range(90):
        conditions = [generate_condition(rng, "A"), generate_condition(rng, "B")]
        logic, combine = rng.choice(list(LOGIC_FUNCTIONS.items()))
        criteria = {"logic": logic, "conditions": conditions if "B" in logic else conditions[:1]}
        rule = load_rule(write_rule(tmp_path, source, [".n"], filter=criteria))
        expected_keys = sorted(
            row["pzInsKey"]
            for row in rows
            if combine(*(evaluate_condition(condition, row) for condition in conditions))
        )
        preview_rows = preview_rule(rule, RunOptions(), 1000).tables[0].rows
        assert sorted(row[0] for row in preview_rows) == expected_keys, criteria
    assert count_matching_cases(rule, exact=True).match_count == len(expected_keys)
