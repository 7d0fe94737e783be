"""The text of `query` in `[source]`."""

import re

# Literals, quoted identifiers and comments, in the forms that the supported products have.
_OPAQUE_TEXT = re.compile(
    r"""'(?:[^']|'')*'|"[^"]*"|`[^`]*`|\$(\w*)\$.*?\$\1\$|--[^\n]*|/\*.*?\*/""", re.DOTALL
)


def strip_terminator(query: str) -> str:
    """Return `query` without its final semicolon, and without any comment after that."""
    terminator = re.search(r";\s*\Z", _blank_opaque_text(query))
    return query[: terminator and terminator.start()].strip()


def is_single_select(query: str) -> bool:
    """Return whether `query` is one SELECT statement that stays within enclosing parentheses."""
    code = _blank_opaque_text(strip_terminator(query))
    depth = 0
    for parenthesis in re.findall("[()]", code):
        depth += 1 if parenthesis == "(" else -1
        if depth < 0:
            return False
    return ";" not in code and bool(re.match(r"(?i)[\s(]*(SELECT|WITH|VALUES)\b", code))


def _blank_opaque_text(query: str) -> str:
    """Replace each comment with spaces and each quoted text with underscores, of equal length."""
    return _OPAQUE_TEXT.sub(
        lambda match: (" " if match[0][0] in "-/" else "_") * len(match[0]), query
    )
