"""Moving a path throughout a rule."""

import pytest

from bix_studio.rules.model import (
    CalculatedColumn,
    Condition,
    Definition,
    FilterCriteria,
    Property,
    RowFilter,
    Rule,
)
from bix_studio.rules.path_edits import move_path, move_paths
from bix_studio.rules.property_path import parse_path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (".A().B().x", ".A().C().x"),
        (".A(1).B(2).x", ".A(1).C(2).x"),
        (".A().B()", ".A().C()"),
        (".A().B2().x", ".A().B2().x"),
        (".A()", ".A()"),
        ("invalid", "invalid"),
    ],
)
def test_move_path_replaces_prefix(text, expected):
    assert move_path(text, parse_path(".A().B()"), parse_path(".A().C()")) == expected


def build_rule(list_path):
    conditions = (Condition(property=f"{list_path}.x", value="1"),)
    definition = Definition(
        properties=(Property(path=f"{list_path}.x"),),
        calculated_columns=(CalculatedColumn(table=list_path, column="y", expression="x"),),
        tables={list_path: "items"},
        flat_table=list_path,
    )
    row_filters = (RowFilter(path=list_path, conditions=conditions),)
    criteria = FilterCriteria(conditions=conditions, row_filters=row_filters)
    return Rule(name="R", definition=definition, filter_criteria=criteria)


def test_move_paths_updates_every_setting():
    moved = move_paths(build_rule(".Old()"), parse_path(".Old()"), parse_path(".New()"))

    assert moved == build_rule(".New()")
