"""Unselected values, passwords and hostile text in rejects, messages and the state."""

import sys

import pytest

from bix_studio.errors import UsageError
from bix_studio.rules.edits import set_field
from bix_studio.rules.loader import load_rule
from bix_studio.rules.writer import save_rule
from tests.support.helpers import (
    DELTA_FILTER,
    add_keys,
    read_reject_rows,
    run_extract,
    write_json_lines,
    write_rule,
)

CARD = "4111-1111-1111-1111"
SECRET = "hunter2"
CARD_FILTER = {
    "conditions": [
        {
            "label": "A",
            "property": ".Card",
            "operator": "greater than",
            "value": "0",
            "type": "integer",
        }
    ]
}


def read_all_files(*directories):
    files = [file for directory in directories for file in directory.rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("case", "case_filter"),
    [
        ({"pzInsKey": "K", "Items": {"SKU": {"Card": CARD}}}, {}),
        ({"pzInsKey": "K", "Items": [{"SKU": {"Card": CARD}}]}, {}),
        (f'{{"Card": "{CARD}", "pzInsKey": ', {}),
        ({"pzInsKey": "K", "Card": CARD}, CARD_FILTER),
        ({"Card": CARD}, {**CARD_FILTER, **DELTA_FILTER}),
    ],
    ids=["page for list", "page for scalar", "broken document", "filter input", "no key"],
)
def test_reject_omits_unselected_value(tmp_path, state_directory, run_cli, case, case_filter):
    source = write_json_lines(tmp_path / "cases.jsonl", [{"pzInsKey": "A"}, case])
    rule_file = write_rule(tmp_path, source, [".Items().SKU"], filter=case_filter)

    result = run_cli("run", rule_file)
    stopped_result = run_cli("run", rule_file, "-f", "--full-load")

    assert result.exit_code == 3
    assert CARD.encode() not in read_all_files(tmp_path / "out", state_directory)
    assert CARD not in stopped_result.stderr


def test_rejects_file_escapes_formulas(tmp_path):
    source = write_json_lines(tmp_path / "cases.jsonl", [{"pzInsKey": "=1+1", "n": "@SUM(A1)"}])

    (reject,) = read_reject_rows(run_extract(write_rule(tmp_path, source, [(".n", "integer")])))

    assert (reject["key"], reject["value"]) == ("'=1+1", "'@SUM(A1)")


@pytest.mark.parametrize(
    "location",
    [
        f"host=127.0.0.1 user=me password={SECRET}",
        f"postgresql:/me:{SECRET}@127.0.0.1/db",
        f"postgresql:/me:{SECRET}@127.0.0.1/db?sslmode=require",
        f"Server=127.0.0.1;Uid=me;Pwd={SECRET}",
        f"me/{SECRET}@127.0.0.1",
    ],
)
def test_new_does_not_echo_password(run_cli, tmp_path, location):
    result = run_cli("new", location, tmp_path / "r.bix.toml")

    assert result.exit_code == 2
    assert SECRET not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "arguments", [("--password-env", SECRET), ("--host", f"me:{SECRET}@127.0.0.1")], ids=str
)
def test_connection_with_misplaced_password_is_not_saved(run_cli, state_directory, arguments):
    result = run_cli(
        "connection", "add", "c", "--product", "postgresql", "--database", "d", *arguments
    )

    assert result.exit_code == 2
    assert SECRET.encode() not in read_all_files(state_directory) + result.stderr.encode()


@pytest.mark.parametrize("options", [(), ("--dictionary",)], ids=str)
@pytest.mark.parametrize("is_terminal", [True, False])
def test_ddl_escapes_control_characters_only_on_terminal(
    run_cli, tmp_path, monkeypatch, options, is_terminal
):
    source = write_json_lines(tmp_path / "cases.jsonl", add_keys([{"a\x1b[2J": 1}]))
    run_cli("new", source, tmp_path / "r.bix.toml")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)

    result = run_cli("ddl", tmp_path / "r.bix.toml", *options)

    assert ("\x1b" in result.stdout) is not is_terminal


UPPER_CASE_SECRETS = ["HUNTER2", "SUMMER_2026", "PASSWORD123"]


@pytest.mark.parametrize("secret", UPPER_CASE_SECRETS)
def test_upper_case_password_is_not_saved_in_connection(run_cli, state_directory, secret):
    options = ("--product", "postgresql", "--database", "d", "--password-env", secret)

    result = run_cli("connection", "add", "c", *options)

    assert result.exit_code == 2
    assert secret.encode() not in read_all_files(state_directory) + result.stderr.encode()


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("secret", UPPER_CASE_SECRETS)
def test_upper_case_password_in_rule_is_not_repeated(
    run_cli, tmp_path, state_directory, command, secret
):
    source = {"url": "postgresql://me@127.0.0.1/d", "table": "t", "password_env": secret}

    result = run_cli(command, write_rule(tmp_path, source, [".a"]))

    assert result.exit_code != 0
    assert secret not in result.stdout + result.stderr
    assert secret.encode() not in read_all_files(state_directory)


@pytest.mark.parametrize(
    "field", ["source.password_env", "definition.mask_key_env", "notifications.url_env"]
)
def test_save_rule_refuses_new_secret(tmp_path, field):
    file = write_rule(tmp_path, "c.jsonl", [".a"], name="HUNTER2")

    with pytest.raises(UsageError, match=field):
        save_rule(set_field(load_rule(file), field, "HUNTER2"))

    assert file.read_text().count("HUNTER2") == 1


@pytest.mark.parametrize("name", ["UNSET_PASSWORD", "PATH", "IN_THE_FILE"])
def test_save_rule_accepts_variable_name(tmp_path, name):
    file = write_rule(tmp_path, "c.jsonl", [".a"], mask_key_env="IN_THE_FILE")

    save_rule(set_field(load_rule(file), "definition.mask_key_env", name))

    assert load_rule(file).definition.mask_key_env == name
