"""The statements that a SQL source sends."""

from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from bix_studio.engine.design.preview import preview_rule
from bix_studio.rules.loader import load_rule
from bix_studio.rules.run_options import RunOptions
from tests.support.helpers import DELTA_FILTER, run_extract, write_rule


@contextmanager
def listen_to_engines(event_name, listener):
    sa.event.listen(sa.Engine, event_name, listener)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, event_name, listener)


@pytest.mark.parametrize("product", ["oracle", "mssql", "db2"])
def test_queries_compile_for_products_without_test_server(product, create_database, tmp_path):
    if product == "db2":
        pytest.importorskip("ibm_db_sa")
    db = create_database("sqlite")
    source = {
        **db.create_work_table(),
        "key": ["pxObjClass", "pzInsKey"],
        "lists": [{"path": ".L()", "table": "l", "on": {"k": "pzInsKey"}}],
    }
    db.execute("CREATE TABLE l (k TEXT, v TEXT)")
    row = {"pxObjClass": "C", "pxCommitDateTime": "2025-01-01", "pzPVStream": "{}"}
    db.insert_rows("pc_work", [{"pzInsKey": key, **row} for key in "ab"])
    rule_file = write_rule(tmp_path, source, [".a", ".L().v"], class_="C", filter=DELTA_FILTER)
    statements = []

    def record_select(connection, statement, *_):
        if isinstance(statement, sa.Select):
            statements.append(statement)

    with listen_to_engines("before_execute", record_select):
        run_extract(rule_file, batch_size=1)
        run_extract(rule_file)

    dialect = sa.make_url(f"{product}://").get_dialect()()
    queries = [str(statement.compile(dialect=dialect)) for statement in statements]
    assert len(queries) > 8
    if product != "db2":
        assert not any(" LIMIT " in query for query in queries)


def test_sqlite_preview_of_one_class_does_not_sort_table(create_database, tmp_path):
    db = create_database("sqlite")
    source = db.create_work_table()
    db.insert_rows("pc_work", [{"pzInsKey": "K", "pxObjClass": "Claim", "pzPVStream": '{"a": 1}'}])
    rule = load_rule(write_rule(tmp_path, source, [".a"], class_="Claim"))
    plan_rows = []

    def record_plan(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT") and "ORDER BY pc_work" in statement:
            plan_rows.extend(cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    with listen_to_engines("before_cursor_execute", record_plan):
        preview = preview_rule(rule, RunOptions(), 10)

    assert len(preview.tables[0].rows) == 1
    assert plan_rows
    assert "TEMP B-TREE" not in str(plan_rows)


@pytest.mark.parametrize("properties", [[".a"], [".a", ".L().v"]])
@pytest.mark.parametrize("conditions", [[], [{"property": ".pzInsKey", "operator": "is not null"}]])
def test_sqlite_chunks_use_key_index_despite_class_index(
    create_database, tmp_path, properties, conditions
):
    db = create_database("sqlite")
    source = {
        **db.create_work_table(),
        "lists": [{"path": ".L()", "table": "l", "on": {"k": "pzInsKey"}}],
    }
    db.execute(
        "CREATE INDEX class_index ON pc_work (pxObjClass)", "CREATE TABLE l (k TEXT, v TEXT)"
    )
    row = {"pxObjClass": "Claim", "pzPVStream": '{"a": 1}'}
    db.insert_rows("pc_work", [{"pzInsKey": f"K{index}", **row} for index in range(60)])
    rule_file = write_rule(
        tmp_path, source, properties, class_="Claim", filter={"conditions": conditions}
    )
    plan_rows = []

    def record_plan(connection, cursor, statement, parameters, *_):
        is_chunk_query = statement.startswith("SELECT") and "IS NULL" not in statement
        if is_chunk_query and "pzPVStream" in statement:
            plan_rows.extend(cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    with listen_to_engines("before_cursor_execute", record_plan):
        record = run_extract(rule_file, batch_size=25)

    assert record.written == 60
    assert plan_rows
    assert "class_index" not in str(plan_rows)
