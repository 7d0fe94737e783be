"""Run option parsing and console tables."""

from bix_studio.cli.app import bix
from bix_studio.cli.common import print_table
from bix_studio.rules.run_options import OPTION_SPECS, RunOptions


def test_run_options_round_trip_through_arguments():
    sample_values = {"flag": True, "number": 3}
    options = RunOptions(
        **{name: sample_values.get(spec.value_kind, name) for name, spec in OPTION_SPECS.items()}
    )

    parsed = bix.commands["run"].make_context("run", ["rule", *options.to_arguments()]).params

    assert RunOptions(**{name: parsed[name] for name in OPTION_SPECS}) == options


def test_print_table_aligns_wide_characters(capsys):
    print_table(["a", "b"], [["東京", "x"], ["1", "y"]])

    assert capsys.readouterr().out.splitlines()[2:] == ["東京  x", "1     y"]


def test_print_table_prints_long_markup_unchanged(capsys):
    text = "[red]:smile: word " * 100 + "end"

    print_table([text], [[text]])

    header, _, row = capsys.readouterr().out.splitlines()
    assert header == row == text


def test_print_table_without_rows_prints_message(capsys):
    print_table(["a"], [], "No rows.")

    assert capsys.readouterr().out == "No rows.\n"
