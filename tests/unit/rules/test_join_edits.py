"""Editing a child table also updates what is read through it."""

from dataclasses import replace

from bix_studio.rules.join_edits import remove_join, replace_join
from bix_studio.rules.model import ChildList, Definition, Property, Rule, SourceSettings

LINES = ChildList(path=".line()", table="line", on={"a": "b"})
TAXES = ChildList(path=".line().tax()", table="tax", on={"c": "d"})
RULE = Rule(
    name="R",
    source=SourceSettings(lists=(LINES, TAXES)),
    definition=Definition(properties=(Property(path=".id"), Property(path=".line().tax().rate"))),
)


def test_renamed_child_table_takes_nested_paths_along():
    rule = replace_join(RULE, LINES, replace(LINES, path=".Items()"))

    assert [child.path for child in rule.source.lists] == [".Items()", ".Items().tax()"]
    assert rule.definition.properties[1].path == ".Items().tax().rate"


def test_removed_child_table_takes_nested_paths_along():
    rule = remove_join(RULE, LINES)

    assert rule.source.lists == ()
    assert rule.definition.properties == (Property(path=".id"),)
