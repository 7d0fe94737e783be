import openpyxl
import pytest
import sqlalchemy as sa

from bix_studio.engine.design.lookup_pages import discover_lookup_pages
from bix_studio.rules.loader import load_rule
from tests.support.helpers import run_extract, write_rule
from tests.support.shaping import read_table, shape_cases, write_shaping_rule

CASES = [{"code": "N"}, {"code": "unknown"}, {}, {"code": 7}]
EXPECTED_ROWS = [("K1", "Nörth"), ("K2", None), ("K3", None), ("K4", "Seven")]


def build_lookups(file="r.csv"):
    return [{"path": ".region", "file": file, "on": {"id": "code"}}]


@pytest.mark.parametrize(
    "text", ["id,name\nN,Nörth\n7,Seven\n,Blank\n", "\ufeffID;Name\r\nN;Nörth\r\n7;Seven\r\n"]
)
def test_csv_lookup_gives_null_without_match(tmp_path, text):
    (tmp_path / "r.csv").write_text(text, encoding="utf-8", newline="")

    record = shape_cases(tmp_path, CASES, [".region.name"], lookups=build_lookups())

    assert read_table(record) == EXPECTED_ROWS


def test_xlsx_lookup_matches_numeric_cell(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("id", "name"), ("N", "Nörth"), (7, "Seven")]:
        workbook.active.append(row)
    workbook.save(tmp_path / "r.xlsx")

    record = shape_cases(tmp_path, CASES, [".region.name"], lookups=build_lookups("r.xlsx"))

    assert read_table(record) == EXPECTED_ROWS


def test_case_condition_may_test_lookup_column(tmp_path):
    (tmp_path / "r.csv").write_text("id,name\nN,North\n7,Seven\n")
    criteria = {"conditions": [{"property": ".region.name", "value": "Seven"}]}

    record = shape_cases(tmp_path, CASES, [".code"], lookups=build_lookups(), filter=criteria)

    assert read_table(record) == [("K4", "7")]


@pytest.mark.parametrize(
    ("text", "properties", "expected_message"),
    [
        ("id,name\nN,a\nN,b\n", [], "ambiguous: case K1 matches several rows of r.csv by id."),
        ("id,name\nN,a\nN,b\n", [{"path": ".code", "mask": "redact"}], "ambiguous: case K1 "),
        ("id,nome\nN,a\n", [], "has no column name"),
        (None, [], "Cannot open the lookup file"),
    ],
)
def test_unusable_lookup_fails_run(tmp_path, run_cli, text, properties, expected_message):
    if text:
        (tmp_path / "r.csv").write_text(text)
    properties = [".region.name", *properties]

    result = run_cli(
        "run", write_shaping_rule(tmp_path, CASES, properties, lookups=build_lookups())
    )

    assert result.exit_code in (1, 2)
    assert expected_message in " ".join(result.stderr.split())


def write_table_rule(directory, db, **settings):
    db.execute(
        "CREATE TABLE price (sku VARCHAR(9), size NUMERIC(5, 2), amount INT, PRIMARY KEY (sku, size))",
        "CREATE TABLE sale (id INT PRIMARY KEY, sku VARCHAR(9), size NUMERIC(5, 2),"
        " FOREIGN KEY (sku, size) REFERENCES price (sku, size))",
        "INSERT INTO price VALUES ('a', 1, 10), ('a', 2.5, 20), ('b', 1, 30)",
        "INSERT INTO sale VALUES (1, 'a', 2.5), (2, 'b', 1), (3, NULL, 1), (4, 'a', 1)",
    )
    source = {**db.settings, "table": "sale", "key": "id", **settings}
    return write_rule(directory, source, [".price.amount"], include_run_columns=False)


PRICE_LOOKUP = {"path": ".price", "table": "price", "on": {"sku": "sku", "size": "size"}}


def test_table_lookup_joins_on_several_columns(tmp_path, db):
    record = run_extract(write_table_rule(tmp_path, db, lookups=[PRICE_LOOKUP]))

    assert read_table(record) == [("1", "20"), ("2", "30"), ("3", None), ("4", "10")]


def test_table_lookup_runs_one_query_for_each_chunk(tmp_path, create_database):
    rule_file = write_table_rule(tmp_path, create_database("sqlite"), lookups=[PRICE_LOOKUP])
    statements = []

    def trace_statements(driver_connection, _record):
        driver_connection.set_trace_callback(statements.append)

    sa.event.listen(sa.pool.Pool, "connect", trace_statements)
    try:
        run_extract(rule_file, batch_size=2)
    finally:
        sa.event.remove(sa.pool.Pool, "connect", trace_statements)

    assert sum("price.sku IN" in statement for statement in statements) == 2


def test_foreign_key_is_offered_as_page(tmp_path, db):
    ((lookup, page),) = discover_lookup_pages(load_rule(write_table_rule(tmp_path, db)))

    assert (lookup.path, lookup.table, lookup.on) == tuple(PRICE_LOOKUP.values())
    assert [column.path[-1].name for column in page.children] == ["sku", "size", "amount"]


def test_table_lookup_works_in_worker_processes(tmp_path, create_database):
    rule_file = write_table_rule(tmp_path, create_database("sqlite"), lookups=[PRICE_LOOKUP])

    record = run_extract(rule_file, workers=2, batch_size=1)

    assert [amount for _, amount in read_table(record)] == ["20", "30", None, "10"]


@pytest.mark.parametrize(
    "content", ["code;rate\nN;1.250\nS;2,5\n", 'code,rate\nN,"1,250"\nS,2.5\n']
)
def test_file_lookup_reads_localized_numbers(tmp_path, content):
    (tmp_path / "r.csv").write_text(content)
    lookups = [{"path": ".Region", "file": "r.csv", "on": {"code": "code"}}]
    cases = [{"code": "N"}, {"code": "S"}]

    record = shape_cases(tmp_path, cases, [(".Region.rate", "decimal")], lookups=lookups)

    assert read_table(record) == [("K1", "1250"), ("K2", "2.5")]


def write_rate_rule(directory, file_name, **settings):
    lookups = [{"path": ".Region", "file": file_name, "on": {"code": "code"}, **settings}]
    properties = [(".Region.rate", "decimal")]
    return write_shaping_rule(directory, [{"code": "N"}], properties, lookups=lookups)


@pytest.mark.parametrize(
    "content",
    ["code,rate\nN,1.250\n", "code;rate\nN;1,250\n", "code;rate\nN;1.250\nS;2,5\nW;2.5\n"],
)
def test_file_lookup_refuses_ambiguous_numbers(tmp_path, run_cli, content):
    (tmp_path / "r.csv").write_text(content)

    result = run_cli("run", write_rate_rule(tmp_path, "r.csv"))

    assert "Set decimal_separator" in " ".join(result.stderr.split())


@pytest.mark.parametrize(("separator", "expected"), [(".", "1.250"), (",", "1250")])
def test_file_lookup_applies_decimal_separator(tmp_path, separator, expected):
    (tmp_path / "r.csv").write_text("code,rate\nN,1.250\n")

    record = run_extract(write_rate_rule(tmp_path, "r.csv", decimal_separator=separator))

    assert read_table(record) == [("K1", expected)]


def test_file_lookup_refuses_point_with_decimal_comma(tmp_path, run_cli):
    (tmp_path / "r.csv").write_text("code,rate\nN,1.25\n")

    result = run_cli("run", write_rate_rule(tmp_path, "r.csv", decimal_separator=","))

    assert "has a decimal point" in " ".join(result.stderr.split())


def test_workbook_number_cell_is_not_ambiguous(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["code", "rate"])
    workbook.active.append(["N", 1.125])
    workbook.save(tmp_path / "r.xlsx")

    assert read_table(run_extract(write_rate_rule(tmp_path, "r.xlsx"))) == [("K1", "1.125")]
