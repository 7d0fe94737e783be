"""Document columns of SQL sources."""

import json

import pytest

from bix_studio.engine.design.rule_generation import discover_rule_properties
from bix_studio.rules.loader import load_rule
from bix_studio.sources import batching
from bix_studio.sources.sql import streaming
from tests.support import servers
from tests.support.helpers import read_output_tables, read_reject_rows, run_extract, write_rule

JSON_DOCUMENT = '{"a": "Zoë 😀", "n": 12345678901234567.890, "l": [{"x": 1}]}'
XML_DOCUMENT = '<pagedata><a>Zoë 😀</a><n>12345678901234567.890</n><l REPEATINGTYPE="PageList"><rowdata REPEATINGINDEX="1"><x>1</x></rowdata></l></pagedata>'
TEXT_DOCUMENTS = [JSON_DOCUMENT, XML_DOCUMENT]
BINARY_DOCUMENTS = [document.encode() for document in TEXT_DOCUMENTS]


@pytest.mark.parametrize(
    ("product", "column_type", "documents"),
    [
        pytest.param(product, column_type, documents, id=f"{product}-{column_type}")
        for product, column_type, documents in [
            ("sqlite", "TEXT", TEXT_DOCUMENTS),
            ("sqlite", "BLOB", BINARY_DOCUMENTS),
            ("sqlite", "JSON", [JSON_DOCUMENT]),
            ("postgresql", "TEXT", TEXT_DOCUMENTS),
            ("postgresql", "BYTEA", BINARY_DOCUMENTS),
            ("postgresql", "JSON", [JSON_DOCUMENT]),
            ("postgresql", "JSONB", [JSON_DOCUMENT]),
            ("postgresql", "XML", [XML_DOCUMENT]),
            ("mariadb", "TEXT", TEXT_DOCUMENTS),
            ("mariadb", "LONGBLOB", BINARY_DOCUMENTS),
            ("mariadb", "JSON", [JSON_DOCUMENT]),
        ]
    ],
)
def test_source_reads_document_from_any_column_type(
    product, column_type, documents, create_database, tmp_path
):
    db = create_database(product)
    source = db.create_work_table(column_type)
    documents_by_key = {f"K{index}": document for index, document in enumerate(documents)}
    db.insert_rows(
        "pc_work",
        [{"pzInsKey": key, "pzPVStream": document} for key, document in documents_by_key.items()],
    )

    record = run_extract(write_rule(tmp_path, source, [".a", (".n", "decimal"), ".l().x"]))

    assert read_output_tables(record) == {
        ".": [(key, "Zoë 😀", "12345678901234567.890") for key in documents_by_key],
        ".l()": [(key, "1", "1") for key in documents_by_key],
    }


@pytest.fixture
def status_source(db):
    """A work table whose status column is a truncated copy of the documents' property."""
    source = db.create_work_table()
    documents = ['{"pyStatusWork": "complete"}', "{}", None, '{"pyStatusWork": invalid']
    db.insert_rows(
        "pc_work",
        [
            {"pzInsKey": f"K{index}", "pyStatusWork": "com", "pzPVStream": document}
            for index, document in enumerate(documents)
        ],
    )
    return source


def test_output_prefers_document_while_filter_uses_column(status_source, tmp_path):
    criteria = {"conditions": [{"property": ".pyStatusWork", "value": "com"}]}

    record = run_extract(write_rule(tmp_path, status_source, [".pyStatusWork"], filter=criteria))

    assert read_output_tables(record)["."] == [("K0", "complete"), ("K1", "com"), ("K2", "com")]
    assert record.rejected == 1


def test_invalid_document_without_selected_name_is_not_parsed(status_source, tmp_path):
    assert run_extract(write_rule(tmp_path, status_source, [".pxCommitDateTime"])).written == 4


def test_documents_keep_their_keys_across_fetches_and_batches(db, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_CASES", 20)
    monkeypatch.setattr(streaming, "DOCUMENT_FETCH_LIMITS", streaming.FetchLimits(7, 2**19))
    invalid_documents = {0: "{", 24: "[]", 25: '{"l": [1,]}', 60: '{"l": [[]]}', 99: ""}
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, d TEXT)")
    db.insert_rows(
        "t",
        [
            {"id": key, "d": invalid_documents.get(key, json.dumps({"l": [key]}))}
            for key in range(100)
        ],
    )
    source = {**db.settings, "table": "t", "key": "id", "document": "d"}
    rule_file = write_rule(tmp_path, source, [".l()"])

    first_run = run_extract(rule_file)
    retry_run = run_extract(rule_file, "retry")

    assert set(read_output_tables(first_run)[".l()"]) == {
        (str(key), "1", str(key)) for key in range(100) if key not in invalid_documents
    }
    for record in (first_run, retry_run):
        assert sorted(int(row["key"]) for row in read_reject_rows(record)) == list(
            invalid_documents
        )


def test_discovery_samples_both_ends_and_every_class(db, tmp_path):
    source = db.create_work_table()
    property_names = {0: "old", 1777: "rare", 5999: "new"}
    rows = [
        {
            "pzInsKey": f"K{index:05}",
            "pxObjClass": "Rare" if index == 1777 else "Usual",
            "pzPVStream": json.dumps({property_names.get(index, "x"): 1}),
        }
        for index in range(6000)
    ]
    db.insert_rows("pc_work", rows)
    rule = load_rule(write_rule(tmp_path, source, [".x"]))

    discovery = discover_rule_properties(rule, full_scan_max_bytes=0)

    assert {"old", "rare", "new"} <= {node.path[0].name for node in discovery.build_tree()}
    assert discovery.class_counts == {"Usual": 5999, "Rare": 1}
    assert discovery.coverage.endswith("of 6,000 cases")


def test_json_column_that_contradicts_other_columns_is_not_the_document(
    create_database, generate_rule
):
    db = create_database("sqlite")
    db.execute(
        "CREATE TABLE u (id INTEGER PRIMARY KEY, name TEXT, more TEXT)",
        """INSERT INTO u VALUES (1, 'Alice', '{"name": "dark"}')""",
    )

    record = run_extract(generate_rule(db))

    assert read_output_tables(record)["."] == [("1", "Alice", "dark")]


class TestBinaryStream:
    @pytest.fixture
    def db(self, create_database):
        return create_database("postgresql")

    @pytest.fixture
    def source(self, db):
        source = db.create_work_table("BYTEA")
        row = {"pzInsKey": "K1", "pyStatusWork": "Open", "pzPVStream": b"PR7d\0\1\xff"}
        db.insert_rows("pc_work", [row])
        return source

    @pytest.fixture
    def function_rule_file(self, source, tmp_path):
        settings = {**source, "read_from_stream": "public.pr_read_from_stream"}
        return write_rule(tmp_path, settings, [".Customer.Name"])

    def test_exposed_column_is_readable(self, source, tmp_path):
        record = run_extract(write_rule(tmp_path, source, [".pyStatusWork"]))

        assert read_output_tables(record)["."] == [("K1", "Open")]

    def test_embedded_property_is_rule_error(self, source, tmp_path, run_cli):
        result = run_cli("run", write_rule(tmp_path, source, [".Customer.Name"]))

        assert result.exit_code == 2
        assert "Declare Index" in result.stderr

    @pytest.mark.usefixtures("source")
    def test_new_reports_binary_format(self, db, tmp_path, run_cli):
        rule_file = tmp_path / "n.bix.toml"

        result = run_cli("new", db.url, rule_file, "--password-env", servers.PASSWORD_ENV)

        assert "binary" in result.stderr

    def test_missing_function_is_reported(self, function_rule_file, run_cli):
        assert "failed on one row" in run_cli("run", function_rule_file).stderr

    def test_function_reads_embedded_property(self, db, function_rule_file):
        db.execute(
            "CREATE FUNCTION pr_read_from_stream(text, text, bytea) RETURNS text"
            " AS 'SELECT $1 || $2 || length($3)' LANGUAGE sql"
        )

        record = run_extract(function_rule_file)

        assert read_output_tables(record)["."] == [("K1", ".Customer.NameK17")]
