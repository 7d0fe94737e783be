"""A Pega work table whose documents are binary streams, on PostgreSQL, which folds names."""

import pytest

from bix_studio.engine.design.rule_generation import discover_rule_properties
from bix_studio.rules.loader import load_rule
from bix_studio.rules.property_path import format_path
from bix_studio.sources.sql import pega_catalog
from bix_studio.sources.sql.declarations import COLLECTION_ACCESS, STREAM_ACCESS
from tests.support.helpers import read_output_tables, run_extract, write_rule

PROPERTIES = [
    ("Acme-Work", "LossDate", "String", "Text", None),
    ("Acme-Work-Claim", "LossDate", "String", "Date", None),
    ("Acme-Work", "Notes", "String", "Text", 200),
    ("Acme-Work-Claim", "Items", "PageList", None, None),
    ("Work-", "pyWorkParty", "PageGroup", None, None),
    ("Acme-Work-Other", "Unrelated", "String", "Text", None),
]


@pytest.fixture
def pega(create_database):
    db = create_database("postgresql")
    db.execute(
        "CREATE TABLE pc_work (pzInsKey VARCHAR(255) PRIMARY KEY, pxObjClass VARCHAR(96),"
        " pyStatusWork VARCHAR(32), LossDate VARCHAR(8), pzPVStream BYTEA)",
        "INSERT INTO pc_work SELECT 'C-' || n, 'Acme-Work-Claim', 'Open', '20250105', 'PR7d\\000\\001' FROM generate_series(1, 2) n",
        "CREATE FUNCTION pr_read_from_stream(reference TEXT, key TEXT, stream BYTEA) RETURNS TEXT"
        " RETURN key || reference",
    )
    return db


@pytest.fixture
def source(pega):
    return {
        **pega.settings,
        "table": "pc_work",
        "document": "pzPVStream",
        "read_from_stream": "pr_read_from_stream",
    }


def add_catalog(db):
    names = ("pyClassName", "pyPropertyName", "pyPropertyMode", "pyStringType", "pyMaxLength")
    db.execute(
        "CREATE SCHEMA rules",
        f"CREATE TABLE pr4_rule_property ({' TEXT, '.join(names)} NUMERIC(18))",
    )
    db.insert_rows("pr4_rule_property", [dict(zip(names, row, strict=True)) for row in PROPERTIES])
    db.execute("ALTER TABLE pr4_rule_property SET SCHEMA rules")


def get_selections(rule_file):
    return [
        (selected.path, selected.type) for selected in load_rule(rule_file).definition.properties
    ]


def test_new_restores_case_of_standard_names(pega, generate_rule):
    paths = [path for path, _ in get_selections(generate_rule(pega))]

    assert paths == [".pzInsKey", ".pxObjClass", ".pyStatusWork", ".lossdate"]


def test_new_takes_name_and_type_from_catalog(pega, generate_rule):
    add_catalog(pega)

    rule_file = generate_rule(pega)

    assert get_selections(rule_file)[3:] == [(".LossDate", "date")]
    assert read_output_tables(run_extract(rule_file))["."][0] == (
        "C-1",
        "Acme-Work-Claim",
        "Open",
        "2025-01-05",
    )


def test_tree_lists_own_and_inherited_properties(pega, generate_rule):
    add_catalog(pega)

    tree = discover_rule_properties(load_rule(generate_rule(pega))).build_tree()

    assert [
        (format_path(node.path), node.mode, node.max_length)
        for node in tree
        if not node.from_column
    ] == [
        (".Items()", "Page List", 0),
        (".Notes", "Single Value", 200),
        (".pyWorkParty{}", "Page Group", 0),
    ]
    assert all(node.access for node in tree)


def test_tree_keeps_folded_name_that_rule_selects(source, tmp_path):
    rule = load_rule(write_rule(tmp_path, source, [".pystatuswork"]))

    paths = [format_path(node.path) for node in discover_rule_properties(rule).build_tree()]

    assert ".pystatuswork" in paths
    assert ".pyStatusWork" not in paths


def test_stream_function_reads_picked_rows(source, tmp_path):
    paths = [
        ".Items(2).SKU",
        ".Items(1).Taxes(3).Rate",
        ".Items(1).SKU",
        ".pyWorkParty{Owner}.Name",
        ".Plain",
    ]

    rows = read_output_tables(run_extract(write_rule(tmp_path, source, paths)))["."]

    references = [path.replace("{Owner}", "(Owner)") for path in paths]
    assert rows == [(key, *(key + reference for reference in references)) for key in ("C-1", "C-2")]


def test_stream_function_refuses_whole_list(source, tmp_path, run_cli):
    result = run_cli("run", write_rule(tmp_path, source, [".Items(1).SKU", ".Items().SKU"]))

    assert result.exit_code == 2
    assert ".Items().SKU" in result.stderr


def test_new_splits_index_table_by_purpose(pega, generate_rule):
    pega.execute(
        "CREATE TABLE pr_index (pxInsIndexedKey VARCHAR(255), pxIndexCount INT, pxIndexPurpose VARCHAR(64))",
        "INSERT INTO pr_index VALUES ('C-1', 1, 'Party'), ('C-1', 1, 'Tag'), ('C-1', 2, 'Tag')",
    )

    tables = read_output_tables(run_extract(generate_rule(pega)))

    assert tables[".Party()"] == [("C-1", "1", "1", "Party")]
    assert tables[".Tag()"] == [("C-1", "1", "1", "Tag"), ("C-1", "2", "2", "Tag")]


@pytest.fixture
def pega_with_page_classes(pega):
    add_catalog(pega)
    pega.execute(
        "ALTER TABLE rules.pr4_rule_property ADD pyPageClass TEXT",
        "UPDATE rules.pr4_rule_property SET pyPageClass = 'Acme-Data-Item' WHERE pyPropertyName = 'Items'",
        """INSERT INTO rules.pr4_rule_property VALUES
           ('Acme-Work', 'Main', 'Page', NULL, NULL, 'Acme-Data-Item'),
           ('Acme-Data', 'Price', 'String', 'Decimal', NULL, NULL),
           ('Acme-Data-Item', 'Part', 'Page', NULL, NULL, 'Acme-Data-Item')""",
    )
    return pega


def list_catalog_leaves(rule_file):
    tree = discover_rule_properties(load_rule(rule_file)).build_tree()
    return {format_path(leaf.path): leaf for node in tree for leaf in node.iter_leaves()}


def test_tree_follows_page_classes_to_limited_depth(pega_with_page_classes, generate_rule):
    leaves = list_catalog_leaves(generate_rule(pega_with_page_classes))

    assert [(path, leaf.type) for path, leaf in leaves.items() if path.startswith(".Main")] == [
        (".Main.Part.Part.Part", "text"),
        (".Main.Part.Part.Price", "decimal"),
        (".Main.Part.Price", "decimal"),
        (".Main.Price", "decimal"),
    ]
    assert leaves[".Main.Price"].access == STREAM_ACCESS
    assert leaves[".Items().Price"].access == COLLECTION_ACCESS


def test_tree_omits_page_level_beyond_member_limit(
    pega_with_page_classes, generate_rule, monkeypatch
):
    monkeypatch.setattr(pega_catalog, "MAX_MEMBER_COUNT", 5)

    leaves = list_catalog_leaves(generate_rule(pega_with_page_classes))

    assert [path for path in leaves if path.startswith(".Main")] == [".Main.Part", ".Main.Price"]
