"""Runs rules with shaping settings over a few cases."""

import hmac

from tests.support.helpers import (
    add_keys,
    read_csv,
    run_extract,
    write_json_lines,
    write_rule,
)

MASK_KEY_ENV = "TEST_MASK_KEY"
MASK_SECRET = "a secret"


def compute_keyed_hash(text):
    """Return what mask = "hash" must give for `text`."""
    return hmac.new(MASK_SECRET.encode(), text.encode(), "sha256").hexdigest()


def write_shaping_rule(directory, cases, properties, *, lookups=(), **settings):
    """Write `cases` with the keys K1, K2 and so on, and a rule without run columns."""
    file = write_json_lines(directory / "c.jsonl", add_keys(cases))
    source = {"path": str(file), "lookups": list(lookups)}
    defaults = {"include_run_columns": False, "mask_key_env": MASK_KEY_ENV}
    return write_rule(directory, source, properties, **defaults | settings)


def shape_cases(directory, cases, properties, **settings):
    """Run `write_shaping_rule`'s rule, and return the run record."""
    return run_extract(write_shaping_rule(directory, cases, properties, **settings))


def read_table(record, path="."):
    """Return the rows of the CSV table at `path` as tuples, in file order."""
    (output,) = [output for output in record.outputs if output.path == path]
    return [tuple(row.values()) for row in read_csv(output.location)]
