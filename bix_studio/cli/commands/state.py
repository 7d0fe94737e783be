"""Commands that move a rule's state: state export and state import."""

from pathlib import Path

import click

from bix_studio.cli.common import (
    PATH_TYPE,
    get_profile_name,
    load_rule_file,
    print_line,
    rule_argument,
)
lazy from bix_studio.engine.history.state_transfer import export_state, import_state


@click.group("state")
def state_group() -> None:
    """Back up a rule's history and delta state, or move it to another host, path or source."""


@state_group.command("export")
@rule_argument
@click.argument("file", type=PATH_TYPE)
def export_rule_state(rule_file: Path, file: Path) -> None:
    """Write the rule's history, rejects and delta state to FILE."""
    print_line(export_state(load_rule_file(rule_file), get_profile_name(), file))


@state_group.command("import")
@rule_argument
@click.argument("file", type=PATH_TYPE)
@click.option("--replace", is_flag=True, help="Discard this host's runs that FILE lacks.")
def import_rule_state(rule_file: Path, file: Path, replace: bool) -> None:
    """Continue the feed in FILE, with the rule's present source and destination."""
    print_line(import_state(load_rule_file(rule_file), get_profile_name(), file, replace=replace))


COMMANDS = (state_group,)
