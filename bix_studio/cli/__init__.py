"""The `bix` command. Worker processes import this module too, so its imports are lazy."""

lazy from bix_studio.cli.app import run_application
lazy from bix_studio.process_setup import prepare_process


def main() -> None:
    """Run the `bix` command and exit."""
    prepare_process()
    run_application()
