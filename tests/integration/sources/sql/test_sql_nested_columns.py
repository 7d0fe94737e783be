"""Paths that lead into JSON columns, arrays and text columns."""

import pytest

from bix_studio.rules.loader import load_rule
from tests.support.helpers import read_output_tables, read_reject_rows, run_extract, write_rule


def create_table(db, definitions, *rows):
    json_type = {"postgresql": "JSONB", "mariadb": "JSON", "sqlite": "TEXT"}[db.product]
    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {definitions.format(json=json_type)})")
    db.execute(*(f"INSERT INTO t VALUES ({row})" for row in rows))
    return {**db.settings, "table": "t", "key": "id"}


def get_selected_paths(rule_file):
    return [selected.path for selected in load_rule(rule_file).definition.properties]


def test_new_expands_json_list_to_child_table(db, generate_rule):
    products = """1, 'Ash', '[{"q": 2, "sku": "a"}, {"q": 1, "sku": "b"}]'"""
    create_table(db, "who TEXT, products {json}", products, "2, 'Elm', '[]'", "3, 'Oak', 'null'")

    tables = read_output_tables(run_extract(generate_rule(db)))

    assert tables == {
        ".": [("1", "Ash"), ("2", "Elm"), ("3", "Oak")],
        ".products()": [("1", "1", "2", "a"), ("1", "2", "1", "b")],
    }


def test_new_expands_every_json_column(db, generate_rule):
    rows = ("""1, '{"city": "Aton"}', '{"city": "Bton"}'""", """2, '{"city": "Cton"}', NULL""")
    create_table(db, "billing {json}, shipping {json}", *rows)

    rule_file = generate_rule(db)

    assert get_selected_paths(rule_file) == [".id", ".billing.city", ".shipping.city"]
    assert read_output_tables(run_extract(rule_file))["."] == [
        ("1", "Aton", "Bton"),
        ("2", "Cton", None),
    ]


def test_later_json_member_does_not_hide_column(db, generate_rule):
    create_table(db, "status TEXT, meta {json}", """1, 'open', '{"colour": "red"}'""")
    rule_file = generate_rule(db)
    db.execute("""INSERT INTO t VALUES (3, 'paid', '{"colour": "green", "status": "draft"}')""")

    assert read_output_tables(run_extract(rule_file))["."] == [
        ("1", "open", "red"),
        ("3", "paid", "green"),
    ]


@pytest.mark.parametrize("value", ["'[]'", "'[draft] note'", "'<none>'", "NULL"])
def test_new_keeps_column_without_nested_values(create_database, generate_rule, value):
    db = create_database("sqlite")
    create_table(db, "a TEXT, b TEXT", f"1, 'x', {value}")

    assert get_selected_paths(generate_rule(db)) == [".id", ".a", ".b"]


def test_new_expands_xml_column(create_database, generate_rule):
    db = create_database("sqlite")
    create_table(db, "a TEXT, b TEXT", "1, 'x', '<page><city>Aton</city></page>'")

    assert read_output_tables(run_extract(generate_rule(db)))["."] == [("1", "x", "Aton")]


def test_new_expands_arrays(create_database, generate_rule):
    db = create_database("postgresql")
    create_table(db, "tags TEXT[], fees NUMERIC[]", """1, '{a,"b,c"}', '{1.10}'""", "2, NULL, '{}'")

    tables = read_output_tables(run_extract(generate_rule(db)))

    assert tables[".tags()"] == [("1", "1", "a"), ("1", "2", "b,c")]
    assert tables[".fees()"] == [("1", "1", "1.10")]


def test_whole_array_keeps_its_literal(create_database, tmp_path):
    source = create_table(create_database("postgresql"), "tags TEXT[]", "1, '{a,b}'")

    assert read_output_tables(run_extract(write_rule(tmp_path, source, [".tags"])))["."] == [
        ("1", "{a,b}")
    ]


def test_path_leads_into_column_beside_document(db, tmp_path):
    source = create_table(db, "body {json}, meta {json}", """1, '{"a": 1}', '{"b": 2}'""")
    rule_file = write_rule(tmp_path, {**source, "document": "body"}, [".a", ".meta.b"])

    assert read_output_tables(run_extract(rule_file))["."] == [("1", "1", "2")]


def test_page_of_document_may_have_name_of_text_column(db, tmp_path):
    source = create_table(db, "who TEXT, body {json}", """1, 'Ash', '{"who": {"age": 7}}'""")
    rule_file = write_rule(tmp_path, {**source, "document": "body"}, [".who.age"])

    assert read_output_tables(run_extract(rule_file))["."] == [("1", "7")]


def test_invalid_json_rejects_only_its_case(create_database, tmp_path):
    source = create_table(
        create_database("sqlite"), "meta TEXT", """1, '{"a": 1}'""", """2, '{"a": '"""
    )

    record = run_extract(write_rule(tmp_path, source, [".meta.a"]))

    assert read_output_tables(record)["."] == [("1", "1")]
    assert [row["key"] for row in read_reject_rows(record)] == ["2"]


def test_filter_tests_nested_value(db, tmp_path):
    source = create_table(db, "meta {json}", """1, '{"a": "x"}'""", """2, '{"a": "y"}'""")
    case_filter = {"conditions": [{"property": ".meta.a", "value": "y"}]}

    record = run_extract(write_rule(tmp_path, source, [".meta.a"], filter=case_filter))

    assert read_output_tables(record)["."] == [("2", "y")]


def test_new_expands_json_column_of_child_table(db, generate_rule):
    create_table(db, "who TEXT", "1, 'Ash'", "2, 'Elm'")
    db.execute(
        "CREATE TABLE line (n INT PRIMARY KEY, t_id INT, taxes TEXT, FOREIGN KEY (t_id) REFERENCES t (id))",
        """INSERT INTO line VALUES (1, 2, '[]'), (2, 2, '[{"rate": 5}, {"rate": 7}]')""",
    )

    tables = read_output_tables(run_extract(generate_rule(db, "--table", "t")))

    assert tables[".line().taxes()"] == [("2", "2", "1", "5"), ("2", "2", "2", "7")]


def test_all_properties_keeps_column_that_last_run_wrote_whole(create_database, tmp_path):
    source = create_table(create_database("sqlite"), "meta TEXT", """1, '{"a": 1}'""")
    run_extract(write_rule(tmp_path, source, [".meta"]))

    record = run_extract(write_rule(tmp_path, source, [], all_properties=True))

    assert read_output_tables(record)["."] == [("1", '{"a": 1}')]


def test_nested_list_can_be_counted_or_kept_as_json(create_database, tmp_path):
    source = create_table(
        create_database("sqlite"),
        "items TEXT, meta TEXT",
        """1, '[{"a": 1}, {}]', '{"b": {"c":1.10}}'""",
    )
    properties = [{"path": ".items()", "aggregate": "count"}, (".meta.b", "json")]

    assert read_output_tables(run_extract(write_rule(tmp_path, source, properties)))["."] == [
        ("1", "2", '{"c":1.10}')
    ]
