"""Binary, untyped and boolean columns as values, documents and join columns."""

import pytest

from tests.support.helpers import read_output_tables, run_extract, write_rule


@pytest.fixture
def database(create_database):
    return create_database("sqlite")


@pytest.mark.parametrize(
    "source", [{"table": "item"}, {"table": "item_view"}, {"query": "SELECT * FROM item"}]
)
def test_untyped_columns_are_read_as_stored(database, tmp_path, source):
    database.execute(
        "CREATE TABLE item (id PRIMARY KEY, name, quantity, image BLOB)",
        "INSERT INTO item VALUES ('a', 'Zoë', 7, x'00ff'), ('b', NULL, NULL, 'text')",
        "CREATE VIEW item_view AS SELECT * FROM item",
    )
    settings = {**database.settings, **source, "key": "id"}
    rule_file = write_rule(tmp_path, settings, [".name", ".quantity", ".image"])

    tables = read_output_tables(run_extract(rule_file, batch_size=1))

    assert tables["."] == [("a", "Zoë", "7", "00ff"), ("b", None, None, "text")]


def test_new_finds_document_in_blob_column(database, tmp_path, run_cli):
    database.execute(
        "CREATE TABLE item (id TEXT PRIMARY KEY, body BLOB)",
        """INSERT INTO item VALUES ('a', CAST('{"name": "Ann"}' AS BLOB))""",
    )
    rule_file = tmp_path / "item.bix.toml"

    run_cli("new", database.url, rule_file)

    assert read_output_tables(run_extract(rule_file))["."] == [("a", "Ann")]


def test_binary_stream_is_recognized(database, tmp_path, run_cli):
    database.execute(
        "CREATE TABLE pc_work (pzInsKey TEXT PRIMARY KEY, pzPVStream BLOB)",
        "INSERT INTO pc_work VALUES ('C-1', x'5052376400')",
    )

    result = run_cli("new", database.url, tmp_path / "work.bix.toml")

    assert "binary" in result.stderr


@pytest.mark.parametrize(("value", "expected"), [("true", "1"), ("False", "2"), (True, "1")])
def test_child_table_is_filtered_by_boolean_column(db, tmp_path, value, expected):
    db.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY)",
        "CREATE TABLE child (id INTEGER PRIMARY KEY, parent_id INTEGER, active BOOLEAN)",
        "INSERT INTO parent VALUES (1)",
        "INSERT INTO child VALUES (1, 1, TRUE), (2, 1, FALSE)",
    )
    child = {
        "path": ".c()",
        "table": "child",
        "on": {"parent_id": "id"},
        "where": {"active": value},
    }
    settings = {**db.settings, "table": "parent", "key": "id", "lists": [child]}

    tables = read_output_tables(run_extract(write_rule(tmp_path, settings, [".c().id"])))

    assert [row[-1] for row in tables[".c()"]] == [expected]


def test_late_blob_in_view_is_hexadecimal(database, tmp_path):
    database.execute(
        "CREATE TABLE item (id INTEGER, v BLOB)", "CREATE VIEW late AS SELECT * FROM item"
    )
    database.insert_rows("item", [{"id": index, "v": "text"} for index in range(150)])
    database.execute("INSERT INTO item VALUES (150, x'6162')")
    settings = {**database.settings, "table": "late", "key": "id"}

    rows = read_output_tables(run_extract(write_rule(tmp_path, settings, [".v"])))["."]

    assert (dict(rows)["149"], dict(rows)["150"]) == ("text", "6162")


def test_lookup_joins_on_binary_column(db, tmp_path):
    is_postgresql = db.product == "postgresql"
    sql_type = {"postgresql": "bytea", "sqlite": "BLOB"}.get(db.product, "VARBINARY(8)")
    literal = r"'\x00ff'" if is_postgresql else "x'00ff'"
    db.execute(
        f"CREATE TABLE item (id INTEGER PRIMARY KEY, code {sql_type})",
        f"CREATE TABLE kind (code {sql_type}, label VARCHAR(9))",
        f"INSERT INTO item VALUES (1, {literal})",
        f"INSERT INTO kind VALUES ({literal}, 'found')",
    )
    lookup = {"path": ".kind", "table": "kind", "on": {"code": "code"}}
    settings = {**db.settings, "table": "item", "key": "id", "lookups": [lookup]}

    tables = read_output_tables(run_extract(write_rule(tmp_path, settings, [".kind.label"])))

    assert tables["."] == [("1", "found")]
