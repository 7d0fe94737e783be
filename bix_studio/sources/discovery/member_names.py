"""Decides whether the member names of an object are data, rather than property names."""

import re
from collections.abc import Collection, Sequence

MIN_UNIFORM_MEMBERS = 5

# Numbers, dates, UUIDs, email addresses, case IDs and Firebase's generated keys.
DATA_NAME = re.compile(
    r"\d+|\d{4}-\d\d(-\d\d)?.*|[0-9a-fA-F-]{16,}|\S+@\S+\.\S+|[A-Z]+-\d+|-[\w-]{19}"
)


def are_identifiers(names: Collection[str], page_members: Sequence[Collection[str]]) -> bool:
    """Return whether `names` identify the pages whose member names are `page_members`.

    They do if they look like data, or if the pages share a member and are many or numbered.
    """
    if all(map(DATA_NAME.fullmatch, names)):
        return True
    if len(names) < 2 or not set(page_members[0]).intersection(*page_members[1:]):
        return False
    are_numbered = all(re.search(r"\d", name) for name in names)
    return are_numbered or len(names) >= MIN_UNIFORM_MEMBERS
