"""Renaming many columns at once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bix_studio.errors import UsageError
from bix_studio.plan.column_renaming import (
    ColumnRenaming,
    plan_renames,
    rename_columns,
    to_snake_case,
)
from bix_studio.plan.expressions import rename_inputs
from bix_studio.plan.tables import build_plan
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.model import CalculatedColumn, Definition, Property, Rule, SourceSettings


@pytest.mark.parametrize(
    ("name", "expected"),
    [("pxURLPath", "px_url_path"), ("Unit Price", "unit_price"), ("A_Line2Total", "a_line2_total")],
)
def test_snake_case_splits_words(name, expected):
    assert to_snake_case(name) == expected


def test_colliding_names_get_suffix():
    properties = tuple(Property(path=path) for path in (".pyID", ".ID", ".pxID"))
    rule = Rule(name="R", definition=Definition(properties=properties))

    renamed = rename_columns(rule, plan_renames(rule, ColumnRenaming(prefixes=("py", "px"))))

    assert [column.name for column in build_plan(renamed).value_columns] == ["ID_2", "ID", "ID_3"]


@pytest.mark.parametrize(
    ("expression", "new_name", "expected"),
    [
        ("concat('é a', A,  \"a\") || ab", "x", "concat('é a', x,  x) || ab"),
        ("a BETWEEN a AND 2", "from", '"from" BETWEEN "from" AND 2'),
        (
            "CASE a WHEN 1 THEN 1 WHEN 2 THEN 2 END",
            "null",
            'CASE "null" WHEN 1 THEN 1 WHEN 2 THEN 2 END',
        ),
        ("upper((a))", 'x "y"', 'upper(("x ""y"""))'),
        ("a +", "x", "a +"),
    ],
)
def test_expression_inputs_are_renamed(expression, new_name, expected):
    assert rename_inputs(expression, {"a": new_name}) == expected


def build_rule(paths, flat_table):
    formula = CalculatedColumn(column="pyCopy", expression="ID")
    definition = Definition(
        properties=tuple(Property(path=path) for path in (".ID", ".L().Last", *paths)),
        calculated_columns=(formula,),
        flat_table=flat_table,
    )
    return Rule(name="R", source=SourceSettings(path="cases.jsonl"), definition=definition)


def list_column_names(rule):
    return [column.name for table in build_plan(rule).tables for column in table.columns]


RULES = st.builds(
    build_rule,
    st.lists(
        st.sampled_from(
            [".pyID", ".id", ".InsKey", ".Copy", ".L().ID", ".L().pyID", ".L_ID", ".L().InsKey"]
        ),
        unique=True,
    ),
    st.sampled_from([None, ".L()"]),
)


@given(RULES, st.sampled_from([("py",), ("py", "pz"), ("I",), ("L_",)]), st.booleans())
def test_bulk_rename_gives_exactly_the_planned_names(rule, prefixes, snake_case):
    renames = plan_renames(rule, ColumnRenaming(prefixes=prefixes, snake_case=snake_case))

    renamed = rename_columns(rule, renames)

    columns = [column for table in build_plan(rule).tables for column in table.columns]
    assert list_column_names(renamed) == [dict(renames).get(item, item.name) for item in columns]
    assert validate_rule(renamed) == []
    (formula,) = renamed.definition.calculated_columns
    assert formula.expression == build_plan(renamed).value_columns[0].name


@pytest.mark.parametrize("name", ["ID", "id", "pzInsKey", "pyCopy", "pxRunIdentifier"])
def test_name_in_use_is_refused(name):
    rule = build_rule([".Other"], flat_table=None)

    with pytest.raises(UsageError, match="already has a column"):
        rename_columns(rule, [(build_plan(rule).value_columns[1], name)])
