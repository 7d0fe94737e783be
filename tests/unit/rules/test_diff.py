"""Differences between versions of a rule are described in sentences."""

import pytest

from bix_studio.rules.diff import describe_rule_changes, restore_rule
from bix_studio.rules.edits import set_field
from bix_studio.rules.model import Condition, Definition, Property, Rule

FIRST = Property(path=".a")
SECOND = Property(path=".b")
RULE = Rule(name="R", id="1", definition=Definition(properties=(FIRST, SECOND)))


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("name", "S", "Name changed from “R” to “S”."),
        ("file_specification.zip", True, "File Specification: Zip was turned on."),
        ("source.table", "t", "Source: Table was set to “t”."),
        ("definition.properties", (FIRST,), "Property .b was removed."),
        ("definition.properties", (SECOND, FIRST), "The order of the properties changed."),
        ("definition.tables", {".": "t"}, "Definition: Table names for . was set to “t”."),
        (
            "filter_criteria.conditions",
            (Condition(label="A", property=".a", value="x"),),
            "Condition A was added: .a is equal “x”.",
        ),
    ],
)
def test_one_change_gives_one_sentence(field, value, expected):
    assert describe_rule_changes(RULE, set_field(RULE, field, value)) == [expected]


def test_expansion_of_all_properties_is_no_change():
    current = Rule(name="R", definition=Definition(all_properties=True, properties=(FIRST,)))

    assert describe_rule_changes(RULE, current) == []


def test_restored_rule_keeps_current_identity():
    assert restore_rule(Rule(name="New", id="2"), RULE).id == "2"
