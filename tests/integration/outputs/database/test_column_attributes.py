"""Widening a target column keeps what its owner has declared."""

import pytest
import sqlalchemy as sa

from tests.support.helpers import run_extract, write_json_lines, write_rule

STATEMENTS = {
    "postgresql": [
        'ALTER TABLE r ALTER name TYPE varchar(10) COLLATE "POSIX"',
        "ALTER TABLE r ALTER name SET NOT NULL, ALTER name SET DEFAULT 'it''s'",
    ],
    "mariadb": [
        r"ALTER TABLE r MODIFY name varchar(10) CHARACTER SET latin1 COLLATE latin1_bin NOT NULL"
        r" DEFAULT 'it''s' COMMENT 'owner''s \\ note'"
    ],
}


def write_rule_file(database, directory, length):
    source_file = write_json_lines(directory / "cases.jsonl", [{"pzInsKey": "K", "name": "Ann"}])
    target = {**database.settings, "create_tables": True}
    properties = [{"path": ".name", "length": length}]
    return write_rule(
        directory, source_file, properties, name="r", output_format="database", files=target
    )


def describe_column(database):
    columns = sa.inspect(database.engine).get_columns("r")
    (column,) = (column for column in columns if column["name"] == "name")
    sql_type = column["type"]
    return (
        sql_type.length,
        sql_type.collation,
        column["nullable"],
        column["default"],
        column["comment"],
    )


@pytest.mark.server
@pytest.mark.parametrize("product", list(STATEMENTS))
def test_widened_column_keeps_its_attributes(create_database, tmp_path, run_cli, product):
    database = create_database(product)
    run_extract(write_rule_file(database, tmp_path, 10))
    database.execute(*STATEMENTS[product])
    _, *attributes = describe_column(database)

    result = run_cli("ddl", write_rule_file(database, tmp_path, 40), "--alter", "--apply")

    assert result.exit_code == 0
    assert describe_column(database) == (40, *attributes)


@pytest.mark.server
@pytest.mark.parametrize(
    "clause", ["DEFAULT (concat('a', '%)'))", "CHECK (name <> 'x')", "INVISIBLE"]
)
def test_mariadb_column_definition_changes_only_in_length(
    create_database, tmp_path, run_cli, clause
):
    database = create_database("mariadb")
    run_extract(write_rule_file(database, tmp_path, 10))
    database.execute(f"ALTER TABLE r MODIFY name varchar(10) {clause}")
    ((_, table_sql),) = database.execute("SHOW CREATE TABLE r")

    run_cli("ddl", write_rule_file(database, tmp_path, 40), "--alter", "--apply")

    ((_, new_table_sql),) = database.execute("SHOW CREATE TABLE r")
    assert new_table_sql == table_sql.replace("varchar(10)", "varchar(40)")
