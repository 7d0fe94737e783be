"""Child tables of SQL sources."""

from unittest.mock import Mock

import pytest

from bix_studio.rules.loader import load_rule
from bix_studio.sources.sql import child_tables
from tests.support.helpers import read_output_tables, run_extract, write_rule

PARTIES = ".pc_index_workparty()"
PHONES = ".pc_index_workparty().phones()"


@pytest.fixture
def rule_file(db, generate_rule):
    """The generated rule for 30 cases, with an index table, its child and an unrelated index."""
    db.create_work_table()
    db.execute(
        "CREATE TABLE pc_index_workparty (id INTEGER PRIMARY KEY,"
        " pxInsIndexedKey VARCHAR(255), pxIndexCount INTEGER, name VARCHAR(9))",
        "CREATE TABLE phones (party INTEGER, number VARCHAR(9),"
        " FOREIGN KEY (party) REFERENCES pc_index_workparty (id))",
        "CREATE TABLE pc_index_other (pxInsIndexedKey VARCHAR(255))",
    )
    cases = [{"pzInsKey": f"K{index}", "pzPVStream": '{"a": "1"}'} for index in range(30)]
    parties = [
        {
            "id": index,
            "pxInsIndexedKey": f"K{index // 2}",
            "pxIndexCount": 9 - index % 2,
            "name": f"p{index}",
        }
        for index in range(40)
    ]
    db.insert_rows("pc_work", cases)
    db.insert_rows("pc_index_workparty", parties)
    db.insert_rows("phones", [{"party": 2, "number": "02"}, {"party": 2, "number": "01"}])
    return generate_rule(db)


def test_new_infers_table_document_and_child_tables(rule_file):
    source = load_rule(rule_file).source

    assert source.table == "pc_work"
    assert source.document.lower() == "pzpvstream"
    assert [child.path for child in source.lists] == [PARTIES, PHONES]


def test_child_rows_have_deterministic_subscripts(rule_file):
    tables = read_output_tables(run_extract(rule_file, batch_size=10))

    parties = [(row[1], row[-1]) for row in tables[PARTIES] if row[0] == "K1"]
    assert parties == [("1", "p3"), ("2", "p2")]
    assert tables[PHONES] == [("K1", "2", "1", "01"), ("K1", "2", "2", "02")]


def test_child_table_takes_one_query_for_each_chunk(rule_file, monkeypatch):
    stream_rows = Mock(wraps=child_tables.stream_rows)
    monkeypatch.setattr(child_tables, "stream_rows", stream_rows)

    run_extract(rule_file, batch_size=10)

    # For each of two tables: the run's size estimate and three chunks, then the estimate and the
    # chunk of the search for empty properties.
    assert stream_rows.call_count == 2 * (4 + 2)


@pytest.mark.parametrize(
    ("column_type", "values"), [("FLOAT", (1.1, 1.1000001)), ("BIT(8)", (49, 200))]
)
def test_mariadb_joins_child_rows_by_float_or_bit(create_database, tmp_path, column_type, values):
    db = create_database("mariadb")
    db.execute(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, link {column_type})",
        "INSERT INTO t VALUES (1, {}), (2, {})".format(*values),
        "CREATE TABLE c AS SELECT link, id AS v FROM t",
    )
    lists = [{"path": ".c()", "table": "c", "on": {"link": "link"}}]
    source = {**db.settings, "table": "t", "key": "id", "lists": lists}

    tables = read_output_tables(run_extract(write_rule(tmp_path, source, [".c().v"])))

    assert tables[".c()"] == [("1", "1", "1"), ("2", "1", "2")]
