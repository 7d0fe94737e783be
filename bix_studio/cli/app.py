"""The command group, and the conversion of errors to messages and exit codes."""

import gc
import io
import os
import sys

import click

from bix_studio import __version__
from bix_studio.cli.commands import connection, design, explore, history, run, schedule, state
from bix_studio.cli.common import EXIT_CANCELLED, print_line
from bix_studio.errors import to_user_error
from bix_studio.process_setup import tune_for_decoding


@click.group(context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100})
@click.version_option(__version__, prog_name="BIX Studio")
def bix() -> None:
    """Design and run extract rules, which convert nested cases to linked tables.

    `bix-studio` starts the desktop application.

    Exit codes: 0 succeeded; 1 failed; 2 usage error or invalid rule; 3 succeeded with rejects;
    4 already running; 130 cancelled.
    """


for module in (design, explore, run, history, connection, schedule, state):
    for command in module.COMMANDS:
        bix.add_command(command)


def run_application() -> None:
    """Run the command in `sys.argv` and exit the process."""
    tune_for_decoding()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    exit_code = run_command(sys.argv[1:])
    gc.freeze()  # Skips the garbage collection of all loaded modules at exit.
    sys.exit(exit_code)


def run_command(arguments: list[str]) -> int:
    """Run one command, print any error, and return the exit code."""
    try:
        return bix.main(arguments, "bix", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort, KeyboardInterrupt:
        print_line("Cancelled.", err=True)
        return EXIT_CANCELLED
    except Exception as error:
        if os.environ.get("BIX_STUDIO_DEBUG"):
            raise
        user_error = to_user_error(error)
        print_line(f"Error: {user_error}", err=True)
        return user_error.exit_code
