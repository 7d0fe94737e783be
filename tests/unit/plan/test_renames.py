"""RENAME statements in each dialect."""

import pytest

from bix_studio.databases.dialects import get_dialect
from bix_studio.plan.sql.renames import plan_renames
from bix_studio.plan.sql.schema import build_sql_plan
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import Definition, FileSpecification, Property, Rule


def build_rename_statements(dialect_name):
    previous_plan, sql_plan = (
        build_sql_plan(rule, build_plan(rule), get_dialect(dialect_name))
        for name, column in (("t", "a"), ("u", "it's"))
        for rule in [
            Rule(
                name=name,
                definition=Definition(properties=(Property(path=".a", column=column),)),
                file_specification=FileSpecification(schema="s"),
            )
        ]
    )
    (table,) = previous_plan.data_tables
    existing = {table.name: {field.name: field.constraints for field in table.fields}}
    return [change.statement for change in plan_renames(previous_plan, sql_plan, existing).changes]


@pytest.mark.parametrize(
    ("dialect_name", "expected_statements"),
    [
        (
            "mssql",
            [
                "EXEC sp_rename N'[s].[t]', N'u'",
                "EXEC sp_rename N'[s].[u].[a]', N'it''s', N'COLUMN'",
            ],
        ),
        (
            "mysql",
            ["RENAME TABLE `s`.`t` TO `s`.`u`", "ALTER TABLE `s`.`u` RENAME COLUMN `a` TO `it's`"],
        ),
        (
            "db2",
            ['RENAME TABLE "S"."T" TO "U"', 'ALTER TABLE "S"."U" RENAME COLUMN "A" TO "it\'s"'],
        ),
    ],
)
def test_renames_use_the_dialects_syntax(dialect_name, expected_statements):
    assert build_rename_statements(dialect_name) == expected_statements
