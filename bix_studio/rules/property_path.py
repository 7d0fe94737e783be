"""Property paths, such as `.LineItems().Taxes().Amount` and `.pyWorkParty{}.pyFullName`.

A picked row is one row of a list or group, addressed by its subscript: `.LineItems(1)`.
"""

import json
import re
from functools import lru_cache
from typing import NamedTuple

from bix_studio.formatting import truncate_text

LIST = "()"
GROUP = "{}"
MAX_DEPTH = 100

_SEGMENT_PATTERN = re.compile(
    r'\.(?:(?P<name>[\w@#$:-]+)|(?P<quoted_name>"(?:[^"\\]|\\.)*+"))'
    r"(?:(?P<mode>\(\)|\{\})|(?P<selector>\([1-9][0-9]{0,8}\)|\{[^{}]+\}))?"
)


class PathSegment(NamedTuple):
    """One property of a path."""

    name: str
    mode: str = ""  # LIST, GROUP, or "" for a single value or page
    selector: str = ""  # one row of a list or group, such as "(1)" or "{Owner}"; `mode` is ""

    @property
    def label(self) -> str:
        """The name, followed by the subscript of a picked row: `address_1`."""
        return f"{self.name}_{self.selector[1:-1]}" if self.selector else self.name


PropertyPath = tuple[PathSegment, ...]
CASE_PATH: PropertyPath = ()
TOP_LEVEL_LIST: PropertyPath = (PathSegment("", LIST),)  # The records path `.()`.


def make_root_path(name: str) -> PropertyPath:
    """Return the path of the top-level single value `name`."""
    return (PathSegment(name),)


CLASS_PATH = make_root_path("pxObjClass")


@lru_cache(maxsize=32_768)
def parse_path(text: str) -> PropertyPath:
    """Parse a property path; `.` is the case. Raises ValueError with a message for the user."""
    if text == ".":
        return CASE_PATH
    if not text.startswith("."):
        example = truncate_text(text) or "pyID"
        raise ValueError(f"A property path starts with a dot, as in .{example}")
    segments: list[PathSegment] = []
    position = 0
    while position < len(text):
        match = _SEGMENT_PATTERN.match(text, position)
        if not match:
            raise ValueError(
                f"The path has a syntax error at {truncate_text(text[position:], 30)!r}. Write"
                ' lists as .Items(), groups as .Parties{} and other names as ."birth date".'
            )
        name = match["name"] or _unquote_name(match["quoted_name"])
        segments.append(PathSegment(name, match["mode"] or "", match["selector"] or ""))
        if len(segments) > MAX_DEPTH:
            raise ValueError(f"A path can be at most {MAX_DEPTH} levels deep.")
        position = match.end()
    return tuple(segments)


@lru_cache(maxsize=32_768)
def format_path(path: PropertyPath) -> str:
    """Return the text of `path`, the inverse of `parse_path`."""
    return "".join(f".{_quote_name(name)}{mode}{selector}" for name, mode, selector in path) or "."


def parse_records_path(text: str) -> PropertyPath:
    """Parse `records`. It may start with `.()` or `.{}`, which become a segment without a name."""
    if text[:3] in (f".{LIST}", f".{GROUP}"):
        return parse_path(f'.""{text[1:]}')
    return parse_path(text)


def format_records_path(path: PropertyPath) -> str:
    """Return the text of `path`, the inverse of `parse_records_path`."""
    text = format_path(path)
    return f".{text[3:]}" if path and not path[0].name and path[0].mode else text


@lru_cache(maxsize=32_768)
def get_source_path(path: PropertyPath) -> PropertyPath:
    """Return `path` with each picked row replaced by its list or group."""
    return tuple(
        PathSegment(name, selector[0] + selector[-1] if selector else mode)
        for name, mode, selector in path
    )


def starts_with(path: PropertyPath, prefix: PropertyPath) -> bool:
    """Return whether `path` is `prefix` or is below it."""
    return path[: len(prefix)] == prefix


def get_segment_names(path: PropertyPath) -> tuple[str, ...]:
    """Return the names of the segments of `path`, without their modes."""
    return tuple(segment.name for segment in path)


def get_table_path(path: PropertyPath) -> PropertyPath:
    """Return the path of the innermost list or group in `path`, or CASE_PATH if there is none."""
    while path and not path[-1].mode:
        path = path[:-1]
    return path


def get_collection_paths(path: PropertyPath) -> list[PropertyPath]:
    """Return the path of every list and group in `path`, outermost first."""
    return [path[: depth + 1] for depth, segment in enumerate(path) if segment.mode]


def _unquote_name(quoted_name: str) -> str:
    try:
        name: str = json.loads(quoted_name, strict=False)
        name.encode()  # Fails for a lone surrogate.
    except ValueError:
        raise ValueError(f"{truncate_text(quoted_name)} has an invalid backslash escape.") from None
    return name


def _quote_name(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else json.dumps(name, ensure_ascii=False)
