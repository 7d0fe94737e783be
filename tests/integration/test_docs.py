"""The manual's links, commands and rules must match the product."""

import json
import re
import runpy
import shlex
import tomllib
from dataclasses import fields

import click
import jsonschema
import pytest

from bix_studio.cli.app import bix
from bix_studio.plan.validation import validate_rule
from bix_studio.rules import model
from bix_studio.rules.loader import parse_rule
from bix_studio.sample.rules import write_sample
from tests.support.helpers import PROJECT_ROOT, write_json_lines

PAGES = [
    PROJECT_ROOT / "README.md",
    PROJECT_ROOT / "CHANGELOG.md",
    *sorted((PROJECT_ROOT / "docs").glob("*.md")),
]
SCHEMA = (PROJECT_ROOT / "docs" / "rule.schema.json").read_text(encoding="utf-8")
for_each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(PROJECT_ROOT))
)


def find_code_blocks(page, language=r"\w*"):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```$", page.read_text(encoding="utf-8"))


def find_commands(page):
    text = "\n".join(find_code_blocks(page)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^ *bix ([^>|\n]+)", text)]


def list_long_flags(command):
    flags = {flag for option in command.params for flag in option.opts if flag.startswith("--")}
    return flags.union(*map(list_long_flags, getattr(command, "commands", {}).values()))


def test_command_reference_names_every_flag():
    reference = (PROJECT_ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert set(re.findall(r"--\w[\w-]*", reference)) == list_long_flags(bix) | {"--help"}


@for_each_page
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@for_each_page
def test_documented_flags_exist(page):
    for arguments in find_commands(page):
        command = bix
        while isinstance(command, click.Group) and not arguments[0].startswith("-"):
            command = command.commands[arguments.pop(0)]
        known_flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert {argument for argument in arguments if argument.startswith("-")} <= known_flags, (
            arguments
        )


@pytest.mark.parametrize("page", list(filter(find_commands, PAGES)), ids=lambda page: page.name)
def test_documented_commands_succeed(page, run_cli, keyring, tmp_path, monkeypatch):
    """The two commands that would connect to a fictional host are not run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(click, "prompt", lambda *_, **__: "a password")
    write_sample(tmp_path, 50)
    write_json_lines(tmp_path / "orders.jsonl", [{"id": 1, "lines": [{"sku": "A"}]}])
    for arguments in find_commands(page):
        if arguments[:2] != ["connection", "test"] and "--cluster" not in arguments:
            result = run_cli(*arguments)
            assert result.exit_code == 0, (arguments, result.stderr)


def test_documented_rules_are_valid(tmp_path):
    texts = [file.read_text(encoding="utf-8") for file in write_sample(tmp_path, 1)]
    texts += [text for page in PAGES for text in find_code_blocks(page, "toml")]
    schema = json.loads(SCHEMA)
    for text in texts:
        data = json.loads(json.dumps(tomllib.loads(text), default=str))
        jsonschema.validate(data, {**schema, "required": []})
        if "format" in data:
            assert validate_rule(parse_rule(text, tmp_path / "r.bix.toml")) == []


def test_published_rule_schema_is_current():
    script = runpy.run_path(str(PROJECT_ROOT / "packaging" / "rule_schema.py"))
    assert script["generate_schema_text"]() == SCHEMA


def test_rule_reference_names_every_setting():
    reference = (PROJECT_ROOT / "docs" / "rule-file.md").read_text(encoding="utf-8")
    keys = {
        model.get_toml_key(field.name)
        for section in model.Section.__subclasses__()
        for field in fields(section)
    }
    assert {key for key in keys - {"file"} if not re.search(rf"\b{key}\b", reference)} == set()
