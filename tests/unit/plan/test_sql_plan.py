import re

import pytest

from bix_studio.databases.dialects import DIALECTS
from bix_studio.plan.sql.ddl import build_create_script
from bix_studio.plan.sql.schema import build_sql_plan, find_oversized_tables
from bix_studio.plan.tables import build_plan
from tests.support.rule_samples import make_rule

RULE = make_rule(".Order", f".{'é' * 200}a", f".{'é' * 200}b", ".L().G{}.v", value_type="decimal")


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return DIALECTS[request.param]


@pytest.fixture
def sql_plan(dialect):
    return build_sql_plan(RULE, build_plan(RULE), dialect)


@pytest.fixture
def create_script(sql_plan):
    return build_create_script(sql_plan, sql_plan.get_required_tables(RULE))


def test_truncated_column_names_are_unique(sql_plan):
    names = [field.name for field in sql_plan.data_tables[0].fields]
    assert len(set(names)) == len(names)


def test_column_names_fit_identifier_limit(sql_plan, dialect):
    lengths = [len(field.name.encode()) for field in sql_plan.data_tables[0].fields]
    assert max(lengths) <= dialect.max_identifier_bytes


def test_nested_table_primary_key_includes_every_subscript(sql_plan):
    names = [name.lower() for name in sql_plan.data_tables[2].primary_key]
    assert names == ["pzinskey", "pxrunidentifier", "l_id", "g_id"]


def test_create_script_declares_key_constraints(create_script):
    assert create_script.count("PRIMARY KEY (") == 3
    assert create_script.count("FOREIGN KEY") == 2


def test_create_script_includes_extract_time_table(create_script):
    assert "pr_extract_time" in create_script.lower()


def test_create_script_has_no_decimal_with_implicit_zero_scale(create_script):
    assert not re.search(r"DECIMAL[^(]", create_script)


@pytest.mark.parametrize(
    ("dialect_name", "column_count", "is_oversized"),
    [
        ("postgresql", 1597, False),
        ("postgresql", 1598, True),
        ("mariadb", 300, False),
        ("mariadb", 400, True),
    ],
)
def test_find_oversized_tables_applies_dialect_limit(dialect_name, column_count, is_oversized):
    rule = make_rule(*(f".p{index}" for index in range(column_count)))
    sql_plan = build_sql_plan(rule, build_plan(rule), DIALECTS[dialect_name])
    assert bool(find_oversized_tables(sql_plan)) == is_oversized
