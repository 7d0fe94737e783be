"""Applying, validating and saving a rule's profiles."""

from dataclasses import replace
from pathlib import Path

import pytest

from bix_studio.errors import UsageError
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.loader import parse_rule
from bix_studio.rules.profiles import apply_profile, is_production_profile
from bix_studio.rules.serializer import serialize_rule
from bix_studio.rules.writer import update_rule_text

RULE_TEXT = """format = 1
name = "R"
id = "abc"
[source]
url = "postgresql://test/pega"
user = "tester"
password_env = "TEST_PASSWORD"
table = "pc_work"
[definition]
properties = [{ path = ".pyID" }]
[profiles.production.source]
connection = "pega-prod"  # Read replica.
[profiles.production.file_specification]
directory = "live"
"""


def parse(text=RULE_TEXT):
    return parse_rule(text, Path("r.bix.toml"))


def test_profile_connection_replaces_url_and_login():
    source = apply_profile(parse(), "production").source

    assert (source.connection, source.url, source.user, source.password_env, source.table) == (
        "pega-prod",
        None,
        None,
        None,
        "pc_work",
    )


def test_only_profile_changes_identity():
    identities = [apply_profile(parse(), name).identity for name in (None, "production")]

    assert identities == ["abc", "abc@production"]


def test_applied_profile_survives_serialization():
    rule = apply_profile(parse(), "production")

    assert parse(serialize_rule(rule)) == rule


def test_profiles_survive_serialization():
    assert parse(serialize_rule(parse())) == parse()


def test_editing_rule_keeps_profile_text():
    text = update_rule_text(replace(parse(), name="S"), RULE_TEXT)

    assert text == RULE_TEXT.replace('"R"', '"S"')


def test_unknown_profile_suggests_name():
    with pytest.raises(UsageError, match="production"):
        apply_profile(parse(), "prodution")


@pytest.mark.parametrize(
    ("line", "expected_field"),
    [("directry = 'x'", "directry"), ("time_zone = 'Mars'", "time_zone"), ("zip = 3", "zip")],
)
def test_invalid_override_is_reported_under_profile(line, expected_field):
    issues = validate_rule(parse(RULE_TEXT + line))

    assert [issue.field for issue in issues] == [
        f"profiles.production.file_specification.{expected_field}"
    ]


def test_unknown_section_is_error():
    with pytest.raises(UsageError, match=r"profiles\.production\.sorce"):
        parse(RULE_TEXT + "[profiles.production.sorce]\ntable = 'x'")


def test_alert_url_in_place_of_variable_is_not_echoed():
    (issue,) = validate_rule(parse(RULE_TEXT + "[notifications]\nurl_env = 'json://u:s3cr3t@h'"))

    assert "s3cr3t" not in str(issue)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("production", True), ("EU-prod", True), ("pre-prod", False), ("test", False), (None, False)],
)
def test_is_production_profile(name, expected):
    assert is_production_profile(name) is expected
