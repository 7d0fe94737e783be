"""The whole shaping order, compared with a plain implementation that handles one case at a time."""

import json
import sqlite3
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.helpers import read_reject_rows, run_extract, write_rule
from tests.support.shaping import MASK_KEY_ENV, compute_keyed_hash, read_table

LINES = ".orders().lines()"
PRODUCT_NAMES = {1: "pen", 2: "ink", 3: None}
INVALID = "n/a"

prices = st.sampled_from(["1", "0.10", "-2.5", "10", "9.999", "12345678901234567890.01", None])
lines = st.fixed_dictionaries(
    {
        "product": st.sampled_from([1, 2, 3, 4, None]),
        "quantity": st.sampled_from([0, 1, 2, 2, 3, 10, None, INVALID]),
        "price": prices,
    }
)
orders = st.fixed_dictionaries(
    {"year": st.sampled_from([2023, 2024, 2025, None]), "lines": st.lists(lines, max_size=3)}
)
phones = st.fixed_dictionaries(
    {"use": st.sampled_from(["home", "work"]), "number": st.sampled_from(["12", "555-0199", None])}
)
cases = st.fixed_dictionaries(
    {
        "region": st.sampled_from(["EU", "EU", "EU", "US", None]),
        "orders": st.lists(orders, max_size=3),
        "phones": st.lists(phones, max_size=3),
    }
)
rule_options = st.fixed_dictionaries(
    {
        name: st.booleans()
        for name in ("flat", "masks_key", "requires_order", "requires_line", "nulls_invalid")
    }
)


def write_source(file, documents):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("CREATE TABLE cases (id INTEGER PRIMARY KEY, document TEXT)")
        database.executemany(
            "INSERT INTO cases VALUES (?, ?)", enumerate(map(json.dumps, documents))
        )
        database.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT)")
        database.executemany("INSERT INTO products VALUES (?, ?)", PRODUCT_NAMES.items())


def write_reference_rule(directory, options):
    source = {
        "url": f"sqlite:///{directory / 'source.db'}",
        "table": "cases",
        "key": "id",
        "document": "document",
        "lookups": [{"path": f"{LINES}.item", "table": "products", "on": {"id": "product"}}],
    }
    price = {"path": f"{LINES}.price", "type": "decimal"}
    on_error = "null" if options["nulls_invalid"] else "reject"
    properties = [
        {"path": ".id", **({"mask": "hash"} if options["masks_key"] else {})},
        {"path": ".phones().number", "aggregate": "join", "separator": "|", "mask": "last4"},
        {"path": ".phones().use", "aggregate": "last", "where": {"number": "12"}},
        ".phones(2).use",
        {"path": ".orders()", "aggregate": "count"},
        {"path": ".orders(2).year", "type": "integer"},
        {**price, "aggregate": "sum"},
        {**price, "aggregate": "max"},
        f"{LINES}.item.name",
        {"path": f"{LINES}.quantity", "type": "integer", "on_error": on_error},
        price,
    ]
    row_filters = [
        {
            "path": LINES,
            "logic": "A OR B",
            "conditions": [
                {"label": "A", "property": f"{LINES}.item.name", "value": "pen"},
                {"label": "B", "property": f"{LINES}.price", "operator": "less than", "value": 10},
            ],
            "require_match": options["requires_line"],
        },
        {
            "path": ".orders()",
            "conditions": [
                {"property": ".orders().year", "operator": "is between", "value": [2024, 2025]}
            ],
            "require_match": options["requires_order"],
        },
    ]
    return write_rule(
        directory,
        source,
        properties,
        filter={"conditions": [{"property": ".region", "value": "EU"}], "row_filters": row_filters},
        include_run_columns=False,
        mask_key_env=MASK_KEY_ENV,
        calculated_columns=[
            {
                "table": LINES,
                "column": "amount",
                "expression": "quantity * price",
                "type": "decimal",
            }
        ],
        **({"flat_table": LINES} if options["flat"] else {}),
    )


def to_text(value):
    return None if value is None else str(value)


def shape_line(line):
    quantity = None if line["quantity"] == INVALID else line["quantity"]
    amount = None
    if quantity is not None and line["price"] is not None:
        amount = quantity * Decimal(line["price"]) + 0  # Adding 0 removes the sign of zero.
    return PRODUCT_NAMES.get(line["product"]), to_text(quantity), line["price"], to_text(amount)


def shape_order(kept_lines):
    numbers = [Decimal(line["price"]) for line in kept_lines if line["price"] is not None]
    return (str(sum(numbers)), str(max(numbers))) if numbers else (None, None)


def shape_case(case, kept_orders):
    numbers = [phone["number"] for phone in case["phones"] if phone["number"] is not None]
    masked_numbers = ["****" + (number[-4:] if len(number) > 4 else "") for number in numbers]
    uses = [phone["use"] for phone in case["phones"] if phone["number"] == "12"]
    return (
        "|".join(masked_numbers) or None,
        uses[-1] if uses else None,
        case["phones"][1]["use"] if len(case["phones"]) > 1 else None,
        str(len(kept_orders)),
        str(case["orders"][1]["year"]) if "2" in kept_orders else None,
    )


def filter_orders(case):
    """Return the remaining lines of each remaining order, both by original subscript."""
    return {
        str(order_number): {
            str(line_number): line
            for line_number, line in enumerate(order["lines"], 1)
            if line["product"] == 1 or (line["price"] is not None and Decimal(line["price"]) < 10)
        }
        for order_number, order in enumerate(case["orders"], 1)
        if order["year"] in (2024, 2025)
    }


def shape_reference(documents, options):
    """Return the expected rows by table path, and the keys of the rejected cases."""
    tables = {".": [], ".orders()": [], LINES: []}
    flat_rows = []
    rejected_keys = []
    for index, case in enumerate(documents):
        key = compute_keyed_hash(str(index)) if options["masks_key"] else str(index)
        kept_orders = filter_orders(case)
        all_lines = [line for kept_lines in kept_orders.values() for line in kept_lines.values()]
        lacks_order = options["requires_order"] and not kept_orders
        if case["region"] != "EU" or lacks_order or (options["requires_line"] and not all_lines):
            continue
        if not options["nulls_invalid"] and any(line["quantity"] == INVALID for line in all_lines):
            rejected_keys.append(key)
            continue
        case_values = shape_case(case, kept_orders)
        tables["."].append((key, *case_values))
        if not kept_orders:
            flat_rows.append((key, None, None, *case_values, *[None] * 6))
        for order_id, kept_lines in kept_orders.items():
            order_values = shape_order(kept_lines.values())
            tables[".orders()"].append((key, order_id, *order_values))
            if not kept_lines:
                flat_rows.append((key, order_id, None, *case_values, *order_values, *[None] * 4))
            for line_id, line in kept_lines.items():
                identity = (key, order_id, line_id)
                tables[LINES].append((*identity, *shape_line(line)))
                flat_rows.append((*identity, *case_values, *order_values, *shape_line(line)))
    return ({".": flat_rows} if options["flat"] else tables), rejected_keys


@settings(max_examples=60)
@given(st.lists(cases, min_size=3, max_size=8), rule_options, st.integers(1, 9))
def test_shaping_equals_reference_at_any_chunk_size(documents, options, chunk_size):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_source(directory / "source.db", documents)

        record = run_extract(write_reference_rule(directory, options), batch_size=chunk_size)

        expected_tables, expected_rejects = shape_reference(documents, options)
        assert {path: read_table(record, path) for path in expected_tables} == expected_tables
        assert [row["key"] for row in read_reject_rows(record)] == expected_rejects
