"""PostgreSQL's money, whose scale and notation depend on lc_monetary."""

import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.helpers import (
    add_keys,
    read_output_tables,
    run_extract,
    write_json_lines,
    write_rule,
)

LOCALE_SOURCE_DIRECTORY = Path("/usr/share/i18n/locales")
# For each locale, an amount with all its decimal places, and one with a place too many.
AMOUNTS = {
    "en_US": ("1234.56", "0.001"),
    "de_DE": ("1234.56", "0.001"),
    "is_IS": ("1234", "0.5"),
    "ar_KW": ("1234.567", "0.0001"),
}


class LocalizedServer(servers.PostgreSqlServer):
    """A server with its own compiled locales, since few hosts have these installed."""

    def initialize(self):
        localedef = servers.find_program("localedef")
        if not LOCALE_SOURCE_DIRECTORY.is_dir():
            pytest.skip("The locale sources are not installed")
        super().initialize()
        for name in AMOUNTS:
            command = [localedef, "-i", name, "-f", "UTF-8", self.directory / name]
            subprocess.run(command, check=True, capture_output=True)
        self.process_options["env"] = {"LOCPATH": str(self.directory)}


@pytest.fixture(scope="module")
def localized_server():
    with LocalizedServer() as server:
        yield server


@pytest.fixture(params=AMOUNTS)
def locale_name(request):
    return request.param


@pytest.fixture
def db(localized_server, locale_name):
    database = localized_server.create_database()
    name = database.engine.url.database
    database.execute(f"ALTER DATABASE {name} SET lc_monetary = '{locale_name}'")
    return database


@pytest.mark.parametrize("sql_type", ["money", "price"])
def test_load_stores_exact_amounts_and_rejects_others(db, tmp_path, locale_name, sql_type):
    exact_amount, inexact_amount = AMOUNTS[locale_name]
    amounts = [exact_amount, f"-{exact_amount}", "1200.00000", "100"]
    db.execute("CREATE DOMAIN price AS money", f"CREATE TABLE r (pzinskey TEXT, v {sql_type})")
    cases = add_keys({"v": amount} for amount in [*amounts, inexact_amount])
    source = write_json_lines(tmp_path / "c.jsonl", cases)

    run_extract(
        write_rule(
            tmp_path,
            source,
            [(".v", "decimal")],
            name="r",
            output_format="database",
            files=db.settings,
        )
    )

    rows = db.execute("SELECT v::numeric FROM r ORDER BY pzinskey")
    assert [amount for (amount,) in rows] == list(map(Decimal, amounts))


@pytest.mark.parametrize("sql_type", ["money", "price"])
def test_source_filters_and_writes_amounts(db, tmp_path, locale_name, sql_type):
    amount = AMOUNTS[locale_name][0]
    db.execute(
        "CREATE DOMAIN price AS money",
        f"CREATE TABLE t (id INT PRIMARY KEY, fee {sql_type})",
        f"INSERT INTO t VALUES (1, {amount}), (2, 99)",
    )
    source = {**db.settings, "table": "t", "key": "id"}
    case_filter = {"conditions": [{"property": ".fee", "operator": "greater than", "value": 100}]}

    record = run_extract(write_rule(tmp_path, source, [(".fee", "decimal")], filter=case_filter))

    assert read_output_tables(record)["."] == [("1", amount)]


@pytest.mark.parametrize("conditions", [[], [{"property": ".status", "value": "open"}]])
def test_source_reads_and_joins_on_money_key(db, tmp_path, conditions):
    db.execute(
        "CREATE TABLE t (id MONEY PRIMARY KEY, status TEXT)",
        "INSERT INTO t VALUES (-5, 'open'), (1234, 'open'), (1235, 'open')",
        "CREATE TABLE c AS SELECT * FROM t",
    )
    child = {"path": ".c()", "table": "c", "on": {"id": "id"}, "order_by": ["status"]}
    source = {**db.settings, "table": "t", "key": "id", "lists": [child]}
    rule_file = write_rule(tmp_path, source, [".c().status"], filter={"conditions": conditions})

    record = run_extract(rule_file, batch_size=2)

    expected_rows = db.execute("SELECT id::text, '1', status FROM c")
    assert read_output_tables(record)[".c()"] == sorted(expected_rows)
