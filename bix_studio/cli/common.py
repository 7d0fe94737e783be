"""Shared parts of the commands: rule loading, run options and console output."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

import click
lazy from rich.box import Box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import MAX_WORKERS, OPTION_SPECS
lazy from bix_studio.plan.validation import validate_rule
lazy from bix_studio.rules.profiles import load_profile

EXIT_CANCELLED = 130
MAX_OPTION_NUMBER = 2**40
PATH_TYPE = click.Path(path_type=Path, readable=False)

_UNLIMITED_WIDTH = 2**30  # Rows are never wrapped or truncated, so that scripts can search them.
_HEADER_RULE_BOX = "    \n    \n -  \n    \n    \n    \n    \n    \n"  # In `rich.box` notation.

_PROFILE_KEY = "bix_studio.profile"

rule_file_argument = click.argument("rule_file", metavar="RULE", type=PATH_TYPE)
profile_option = click.option(
    "--profile",
    metavar="NAME",
    help="Apply this profile of the rule. Each profile has its own history and state.",
    expose_value=False,
    callback=lambda context, _, name: context.meta.update({_PROFILE_KEY: name}),
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON line for each run."
)


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether `stream` is a terminal. On Windows, `isatty` is true for NUL as well."""
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        raw_stream = getattr(stream.buffer, "raw", stream.buffer)
        return type(raw_stream).__name__ == "_WindowsConsoleIO"
    return True


def rule_argument[Command: Callable[..., object]](command: Command) -> Command:
    """Add the RULE argument, and the `--profile` option that `load_rule_file` applies."""
    return rule_file_argument(profile_option(command))


def get_profile_name() -> str | None:
    """Return the value of the current command's `--profile` option."""
    profile_name: str | None = click.get_current_context().meta.get(_PROFILE_KEY)
    return profile_name


def load_rule_file(file: Path, *, validate: bool = True) -> Rule:
    """Load a rule under any `--profile`. Without `validate`, only syntax and types are checked."""
    return load_profile(file, get_profile_name(), validate_rule if validate else None)


def add_run_options[Command: Callable[..., object]](*names: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the `RunOptions` fields in `names`, or all of them."""

    def decorate(command: Command) -> Command:
        for name in reversed(names or OPTION_SPECS):
            spec = OPTION_SPECS[name]
            if spec.is_flag:
                option = click.option(*spec.names, name, help=spec.help, is_flag=True)
            elif spec.value_kind == "number":
                bounds = click.IntRange(1, MAX_WORKERS if name == "workers" else MAX_OPTION_NUMBER)
                option = click.option(*spec.names, name, help=spec.help, metavar="N", type=bounds)
            else:
                metavar = spec.value_kind.upper()
                option = click.option(*spec.names, name, help=spec.help, metavar=metavar, type=str)
            command = option(command)
        return command

    return decorate


def escape_control_characters(text: str, keep: str = "") -> str:
    """Escape the control characters not in `keep`, so that data cannot control the terminal."""
    return re.sub(
        "[\0-\x1f\x7f-\x9f]",
        lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1],
        text,
    )


def print_line(text: str = "", *, err: bool = False) -> None:
    """Print `text` with control characters escaped; with `err`, to standard error."""
    click.echo(escape_control_characters(text, keep="\n"), err=err)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], empty_message: str = ""
) -> None:
    """Print aligned columns or, if there are no `rows`, any `empty_message`."""
    table = Table(box=Box(_HEADER_RULE_BOX, ascii=True), show_edge=False, padding=(0, 1, 0, 0))
    for name in header:
        table.add_column(Text(escape_control_characters(name)), no_wrap=True)
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    if empty_message and not table.row_count:
        print_line(empty_message)
        return
    for segments in Console(width=_UNLIMITED_WIDTH).render_lines(table, pad=False):
        click.echo("".join(segment.text for segment in segments).rstrip())
