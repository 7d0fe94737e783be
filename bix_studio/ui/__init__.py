"""The GUI's entry point. Worker processes import this module too, so it must not import Qt."""

import importlib
import sys
from contextlib import suppress
from pathlib import Path

lazy from bix_studio import __version__
lazy from bix_studio.process_setup import prepare_process
lazy from bix_studio.ui.app import run_app
lazy from bix_studio.ui.platform_check import find_platform_problem

_HELP_OPTIONS = {"--help", "-h", "--version"}


def main() -> None:
    """Run `bix-studio`: open the main window with the rule files given as arguments."""
    prepare_process()
    arguments = sys.argv[1:]
    if any(argument.startswith("-") for argument in arguments):
        print(
            f"BIX Studio {__version__}\nUsage: bix-studio [RULE...]\nOpens the GUI."
            " For the command line, see bix --help."
        )
        sys.exit(0 if _HELP_OPTIONS.intersection(arguments) else 2)
    # XLSX sources need it, and it cannot load after Qt has loaded an older system libexpat.
    with suppress(ImportError):  # A caller may have loaded Qt; other sources still work.
        importlib.import_module("pyexpat")
    if problem := find_platform_problem():
        sys.exit(
            f"BIX Studio cannot open its window. {problem}\n"
            "To extract without the GUI, use: bix run RULE"
        )
    sys.exit(run_app([Path(argument) for argument in arguments]))
