import sqlite3
from contextlib import closing

import pytest

from bix_studio.state.mask_key import ensure_mask_secret
from tests.support.helpers import (
    DELTA_FILTER,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)
from tests.support.shaping import (
    MASK_KEY_ENV,
    compute_keyed_hash,
    read_table,
    shape_cases,
    write_shaping_rule,
)

MASKED_KEY = {"path": ".pzInsKey", "mask": "hash"}


@pytest.mark.parametrize(
    ("mask", "value", "expected"),
    [
        ("hash", "é@example.org", compute_keyed_hash("é@example.org")),
        ("redact", "secret", "****"),
        ("last4", "4111 1111 1111 1234", "****1234"),
        ("last4", "1234", "****"),
        *((mask, None, None) for mask in ("hash", "redact", "last4")),
    ],
)
def test_mask_replaces_value(tmp_path, mask, value, expected):
    record = shape_cases(tmp_path, [{"a": value}], [{"path": ".a", "mask": mask}])

    assert read_table(record) == [("K1", expected)]


def test_masked_values_appear_in_no_output_message_or_state(tmp_path, run_cli, state_directory):
    cases = [
        {"pzInsKey": "HIDDEN1", "card": 41, "mail": "HIDDEN2", "items": [{"n": 1}]},
        {"pzInsKey": "HIDDEN3", "card": "HIDDEN4"},
        {"pzInsKey": "HIDDEN5", "mail": {"x": "HIDDEN6"}},
        {"pzInsKey": None, "mail": "HIDDEN7"},
        {"pzInsKey": "HIDDEN8", "mail": "HIDDEN9", "person": "HIDDEN10"},
        {"pzInsKey": "HIDDEN11", "mail": "other HIDDEN12"},
    ]
    properties = [
        MASKED_KEY,
        {"path": ".card", "type": "integer", "mask": "last4"},
        {"path": ".mail", "mask": "redact"},
        {"path": ".person.name", "mask": "redact"},
        ".items().n",
    ]
    conditions = [
        {"label": "A", "property": ".mail", "operator": "does not start with", "value": "other"},
        {"label": "B", "property": ".mail", "operator": "is null"},
    ]
    criteria = {**DELTA_FILTER, "logic": "A OR B", "conditions": conditions}
    rule_file = write_shaping_rule(tmp_path, cases, properties, filter=criteria)
    with (tmp_path / "c.jsonl").open("a") as stream:
        stream.write('{"pzInsKey": "HIDDEN13", "mail": HIDDEN14}\n')

    results = [
        run_cli("run", rule_file, "--json"),
        run_cli("retry", rule_file),
        run_cli("preview", rule_file),
        *(run_cli("explain", rule_file, key) for key in ("HIDDEN1", "HIDDEN3", "HIDDEN11")),
    ]

    assert results[0].json["rejected"] == 5
    assert "delivered" in results[3].stdout
    assert "excluded" in results[5].stdout
    assert not [result for result in results if "HIDDEN" in result.stdout + result.stderr]
    files = [*(tmp_path / "out").rglob("*"), *state_directory.rglob("*")]
    assert not [file for file in files if file.is_file() and b"HIDDEN" in file.read_bytes()]


def test_retry_finds_case_by_masked_key(tmp_path):
    properties = [MASKED_KEY, (".n", "integer")]
    rule_file = write_shaping_rule(tmp_path, [{"n": 1}, {"n": "x"}], properties)
    run_extract(rule_file)
    write_shaping_rule(tmp_path, [{"n": 1}, {"n": 2}], properties)

    assert read_table(run_extract(rule_file, "retry")) == [(compute_keyed_hash("K2"), "2")]


def test_masked_key_is_masked_in_copy_of_child_table(tmp_path):
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        database.executescript(
            "CREATE TABLE a (id TEXT PRIMARY KEY); CREATE TABLE b (a_id TEXT);"
            " INSERT INTO a VALUES ('x'); INSERT INTO b VALUES ('x')"
        )
    lists = [{"path": ".b()", "table": "b", "on": {"a_id": "id"}}]
    source = {"url": "sqlite:///s.db", "table": "a", "key": "id", "lists": lists}
    properties = [{"path": ".id", "mask": "hash"}, ".b().a_id"]

    record = run_extract(write_rule(tmp_path, source, properties, mask_key_env=MASK_KEY_ENV))

    assert read_table(record, ".b()")[0][-1] == compute_keyed_hash("x")


def test_delta_skips_old_file_version_of_masked_key(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (1, 2):
        write_json_lines(tmp_path / "in" / f"{number}.jsonl", [{"pzInsKey": "K", "n": number}])
    rule_file = write_rule(
        tmp_path,
        tmp_path / "in",
        [MASKED_KEY, ".n"],
        filter=DELTA_FILTER,
        mask_key_env=MASK_KEY_ENV,
        include_run_columns=False,
    )

    assert read_table(run_extract(rule_file)) == [(compute_keyed_hash("K"), "2")]


def test_removed_list_has_masked_key(tmp_path):
    run_extract(write_shaping_rule(tmp_path, [{}, {}], [MASKED_KEY], filter=DELTA_FILTER))
    rule_file = write_shaping_rule(tmp_path, [{}], [MASKED_KEY], filter=DELTA_FILTER)

    record = run_extract(rule_file, reconcile=True)

    assert read_table(record, "removed") == [(compute_keyed_hash("K2"),)]


def test_delta_refuses_changed_secret_of_masked_key(tmp_path, run_cli, monkeypatch):
    rule_file = write_shaping_rule(tmp_path, [{}], [MASKED_KEY], filter=DELTA_FILTER)
    run_extract(rule_file)
    monkeypatch.setenv(MASK_KEY_ENV, "another secret")

    result = run_cli("run", rule_file)

    assert result.exit_code == 2
    assert "--reconcile" in result.stderr


def test_reconcile_replaces_cases_after_secret_of_masked_key_changed(tmp_path, monkeypatch):
    rule_file = write_shaping_rule(tmp_path, [{}], [MASKED_KEY], filter=DELTA_FILTER)
    run_extract(rule_file)
    assert run_extract(rule_file).written == 0
    monkeypatch.setenv(MASK_KEY_ENV, "another secret")

    record = run_extract(rule_file, reconcile=True, allow_removals=True)

    assert record.written == 1
    assert read_table(record, "removed") == [(compute_keyed_hash("K1"),)]
    assert run_extract(rule_file).written == 0


def test_missing_secret_stops_run(tmp_path, run_cli, monkeypatch):
    monkeypatch.delenv(MASK_KEY_ENV)

    result = run_cli("run", write_shaping_rule(tmp_path, [{}], [MASKED_KEY]))

    assert result.exit_code == 2
    assert MASK_KEY_ENV in result.stderr


def test_keyring_secret_is_stable_across_runs(tmp_path, keyring):
    hashes = []
    for _ in range(2):
        ensure_mask_secret()
        hashes += read_table(shape_cases(tmp_path, [{}], [MASKED_KEY], mask_key_env=""))

    assert hashes[0] == hashes[1] != ("K1",)


def test_on_error_alters_values_instead_of_rejecting(tmp_path):
    cases = [{"n": "x", "s": "abcdé"}, {"n": {"page": 1}, "s": "ab"}]
    properties = [
        {"path": ".n", "type": "integer", "on_error": "null"},
        {"path": ".s", "length": 3, "on_error": "truncate"},
    ]

    record = shape_cases(tmp_path, cases, properties)

    assert read_table(record) == [("K1", None, "abc"), ("K2", None, "ab")]
    assert read_reject_rows(record) == []


def test_on_error_counts_only_delivered_values(tmp_path, run_cli):
    cases = [{"n": "x"}, {"n": "y"}, {"n": "z", "other": "invalid"}]
    properties = [{"path": ".n", "type": "integer", "on_error": "null"}, (".other", "integer")]

    result = run_cli("run", write_shaping_rule(tmp_path, cases, properties))

    assert "2 values of n were invalid and set to null" in result.stdout + result.stderr


@pytest.mark.parametrize("masked_path", [".a().n", ".a(1).n"])
def test_reject_of_sum_omits_masked_summand(tmp_path, masked_path):
    properties = [
        {"path": masked_path, "mask": "redact"},
        {"path": ".a().n", "aggregate": "sum", "type": "decimal", "column": "total"},
    ]

    record = shape_cases(tmp_path, [{"a": [{"n": "4111 x"}]}], properties)

    assert [row["value"] for row in read_reject_rows(record)] == ["****"]
