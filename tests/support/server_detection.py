"""Decides at collection time whether a test needs a server, for the `server` marker."""

import inspect
from functools import cache
from types import CodeType

SERVER_FIXTURES = {"postgresql_server", "mariadb_server", "sftp_settings", "s3_bucket_url"}
SERVER_PRODUCTS = {"postgresql", "mariadb"}


def requires_server(item):
    """Return whether the test `item` uses a server fixture, a server database or Dask.

    `create_database` starts a server only for some products, so the product is looked for in the
    test's parameters and in the string literals of the test and its fixtures. A test that merely
    mentions such a product is marked too.
    """
    if SERVER_FIXTURES.intersection(item.fixturenames):
        return True
    strings = set(_collect_string_literals(inspect.unwrap(item.function).__code__))
    for definitions in item._fixtureinfo.name2fixturedefs.values():
        strings |= _collect_string_literals(definitions[-1].func.__code__)
    if "dask" in strings:
        return True
    if hasattr(item, "callspec"):
        strings |= _collect_strings(tuple(item.callspec.params.values()))
    return "create_database" in item.fixturenames and not SERVER_PRODUCTS.isdisjoint(strings)


@cache
def _collect_string_literals(code):
    return frozenset(_collect_strings(code.co_consts))


def _collect_strings(values):
    strings = set()
    for value in values:
        if isinstance(value, str):
            strings.add(value)
        elif isinstance(value, tuple):
            strings |= _collect_strings(value)
        elif isinstance(value, CodeType):
            strings |= _collect_string_literals(value)
    return strings
