from dataclasses import fields
from datetime import date

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from bix_studio.errors import RuleError, UsageError
from bix_studio.plan.validation import validate_rule
from bix_studio.rules import model
from bix_studio.rules.loader import load_rule, parse_rule
from tests.support.rule_samples import COMMENTED_RULE_TEXT, RULE_FILE

INVALID_RULE_TEXT = """
format = 1
name = "x"
[source]
url = "postgresql://me:hunter2@db/claims"
tabel = "t"
time_zone = "Mars/Olympus"
[definition]
properties = [{ path = ".a", type = "decimel" }, { path = "b" }, { path = ".a().c", scale = 2 }]
[filter_criteria]
logic = "A AND C"
conditions = [
  { label = "A", property = ".n", operator = "equal", value = "x" },
  { label = "B", property = ".d", type = "date", value = "Yesturday" },
]
[file_specification]
file_name = "%q"
"""


def collect_issues(text):
    with pytest.raises(RuleError) as exception_info:
        parse_rule(text, RULE_FILE, validate_rule)
    return exception_info.value.issues


@pytest.mark.parametrize(
    ("field", "expected_text"),
    [
        ("source.tabel", "Did you mean table"),
        ("source.url", "must not contain a password"),
        ("source.time_zone", "'Mars/Olympus' is not a time zone"),
        ("definition.properties[0].type", "'decimal'"),
        ("definition.properties[1].path", "starts with a dot"),
        ("definition.properties[2].path", "disagree"),
        ("definition.properties[2].scale", "has no scale"),
        ("filter_criteria.conditions[0].operator", "is equal"),
        ("filter_criteria.conditions[1].value", "Did you mean Yesterday"),
        ("filter_criteria.logic", "No condition is labelled C"),
        ("file_specification.file_name", "%q is not a wildcard"),
    ],
)
def test_parse_rule_reports_every_issue_at_its_field(field, expected_text):
    issues = collect_issues(INVALID_RULE_TEXT)
    assert expected_text in "\n".join(str(issue) for issue in issues if issue.field == field)


def test_parse_rule_omits_password_from_issues():
    assert "hunter2" not in str(collect_issues(INVALID_RULE_TEXT))


def test_parse_rule_reports_only_the_version_of_a_newer_format():
    (issue,) = collect_issues('format = 2\nnew_setting = "x"')
    assert issue.field == "format"
    assert "newer BIX Studio" in issue.message


def test_load_rule_accepts_byte_order_mark(tmp_path):
    file = tmp_path / RULE_FILE
    file.write_text(COMMENTED_RULE_TEXT, encoding="utf-8-sig")
    assert load_rule(file).name == "Claims"


def test_load_rule_rejects_utf16(tmp_path):
    file = tmp_path / RULE_FILE
    file.write_text(COMMENTED_RULE_TEXT, encoding="utf-16")
    with pytest.raises(UsageError, match="UTF-8"):
        load_rule(file)


def list_toml_keys(section_class):
    return [model.get_toml_key(field.name) for field in fields(section_class)]


ALL_TOML_KEYS = sorted(
    {key for section in model.Section.__subclasses__() for key in list_toml_keys(section)}
)
STRINGS = [".a", ".a()", "", "csv", "date", "less than", "A", "\0", "~no-user/x", "sqlite:///x"]
toml_scalars = st.sampled_from([*STRINGS, 0, -1, 2**62, 1.5, float("nan"), True, date(2024, 1, 1)])
toml_values = st.recursive(
    toml_scalars,
    lambda values: (
        st.lists(values, max_size=2)
        | st.dictionaries(st.sampled_from(ALL_TOML_KEYS), values, max_size=3)
    ),
    max_leaves=5,
)


def build_valid_tables():
    """Return the nested TOML tables of a valid rule, by section class."""
    child_list = {"path": ".L()", "table": "t", "on": {"a": "b"}}
    selected = {"path": ".a"}
    condition = {"property": ".a", "value": "1"}
    rule = {
        "format": 1,
        "name": "r",
        "source": {"url": "sqlite:///x", "table": "t", "lists": [child_list]},
        "definition": {"properties": [selected]},
        "filter_criteria": {"conditions": [condition]},
        "file_specification": {},
    }
    return {
        model.Rule: rule,
        model.ChildList: child_list,
        model.Property: selected,
        model.Condition: condition,
        model.SourceSettings: rule["source"],
        model.Definition: rule["definition"],
        model.FilterCriteria: rule["filter_criteria"],
        model.FileSpecification: rule["file_specification"],
    }


@settings(max_examples=500)
@given(st.data())
def test_parse_rule_returns_valid_rule_or_raises_rule_error(data):
    tables = build_valid_tables()
    for section_class in data.draw(st.lists(st.sampled_from(list(tables)), min_size=1, max_size=3)):
        key = data.draw(st.sampled_from(list_toml_keys(section_class)))
        tables[section_class][key] = data.draw(toml_scalars | toml_values)
    try:
        rule = parse_rule(tomlkit.dumps(tables[model.Rule]), RULE_FILE, validate_rule)
    except RuleError as error:
        assert error.issues
        assert all(issue.message for issue in error.issues)
    else:
        assert validate_rule(rule) == []
