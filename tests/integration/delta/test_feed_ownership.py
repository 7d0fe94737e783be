"""Deltas after a change of the target's address, the source query or the profile."""

import pytest

from tests.support.helpers import DELTA_FILTER, run_extract, write_rule

PROFILES = """
[profiles.narrow.definition]
properties = [{ path = ".l()" }]

[profiles.wide.filter_criteria]
overlap_minutes = 120
"""


@pytest.fixture
def readdressed_warehouse(create_warehouse, create_database):
    """An append feed whose PostgreSQL target has had another host name since its first run."""
    warehouse = create_warehouse(create_database("postgresql"), load="append")
    warehouse.run()
    warehouse.target.settings["url"] = warehouse.target.url.replace("127.0.0.1", "localhost")
    warehouse.write_rule()
    warehouse.upsert_case("A", "2")
    return warehouse


def test_changed_target_address_stops_before_sending_again(readdressed_warehouse, run_cli):
    result = run_cli("run", readdressed_warehouse.rule_file)

    assert result.exit_code == 2
    assert "at the address postgresql://" in result.stderr
    assert readdressed_warehouse.target.count_rows("r") == 3


def test_take_over_at_changed_target_address_sends_only_changes(readdressed_warehouse):
    assert readdressed_warehouse.run(take_over=True).written == 1


def test_new_target_receives_every_case(warehouse, create_database):
    warehouse.run()
    warehouse.target = create_database("sqlite")
    warehouse.write_rule()

    assert warehouse.run().written == 3


def test_take_over_with_wider_query_delivers_older_cases(warehouse, tmp_path):
    def write_query_rule(query):
        source = {**warehouse.source.settings, "query": query, "key": "pzInsKey"}
        return write_rule(tmp_path, source, [".pyStatusWork"], filter=DELTA_FILTER)

    run_extract(write_query_rule("SELECT * FROM pc_work WHERE pzInsKey > 'A'"))

    assert run_extract(write_query_rule("SELECT * FROM pc_work"), take_over=True).written == 1


def test_second_profile_on_replace_table_is_refused(warehouse, run_cli):
    warehouse.rule_file.write_text(warehouse.rule_file.read_text() + PROFILES)
    run_cli("run", warehouse.rule_file, "--profile", "wide")

    result = run_cli("run", warehouse.rule_file, "--profile", "narrow")

    assert result.exit_code == 2
    assert warehouse.read_values() == [("A", "1"), ("B", "1"), ("C", "1")]
