"""Builds the outline of a JSON stream without keeping its lists in memory."""

import json
from contextlib import suppress
from io import BytesIO
from itertools import islice
from typing import IO, NamedTuple

import msgspec

from bix_studio.sources.files.json_splitter import JsonSplitter
from bix_studio.sources.files.outline import MAX_OUTLINE_DEPTH, MAX_OUTLINE_MEMBERS, Outline

_OUTLINED_ELEMENTS = 5


class JsonOutline(NamedTuple):
    """The outline of the first top-level value, and whether another value follows it."""

    root: Outline
    has_more_values: bool


def build_json_outline(stream: IO[bytes]) -> JsonOutline:
    """Read all of a top-level object, or the start of an array. Raises ValueError if malformed."""
    root = Outline()
    splitter = _create_splitter(stream)
    if splitter.peek_token() != b"{":
        return JsonOutline(Outline(is_list=splitter.peek_token() == b"["), has_more_values=False)
    _add_value(root, splitter, depth=0)
    return JsonOutline(root, has_more_values=bool(splitter.peek_token()))


def build_partial_json_outline(head: bytes) -> Outline:
    """Return the outline of the object that `head` starts, which may be truncated."""
    root = Outline()
    with suppress(ValueError):
        _add_value(root, _create_splitter(BytesIO(head)), depth=0)
    return root


def list_json_names(document: bytes) -> list[str] | None:
    """Return the member names of a JSON object, or None if `document` is not a complete one."""
    with suppress(ValueError, RecursionError):
        return list(msgspec.json.decode(document, type=dict[str, msgspec.Raw]))
    with suppress(ValueError, RecursionError):  # Unlike msgspec, this accepts NaN.
        value = json.loads(document)
        return list(value) if isinstance(value, dict) else None
    return None


def _create_splitter(stream: IO[bytes]) -> JsonSplitter:
    splitter = JsonSplitter(stream)
    splitter.max_indexed_depth = MAX_OUTLINE_DEPTH + 3
    return splitter


def _add_value(outline: Outline, splitter: JsonSplitter, depth: int) -> None:
    """Consume the next value, which `depth` containers enclose, and describe it in `outline`."""
    token = splitter.peek_token()
    start_offset = splitter.offset
    if token == b"{" and depth < MAX_OUTLINE_DEPTH:
        outline.is_structured = True
        for count, name in enumerate(splitter.iter_member_names(), 1):
            _add_value(outline.members.setdefault(name, Outline()), splitter, depth + 1)
            if count == MAX_OUTLINE_MEMBERS:
                splitter.skip_to_depth(depth)
                break
    elif token == b"[" and depth < MAX_OUTLINE_DEPTH:
        outline.is_list = True
        count = 0
        for _ in islice(splitter.iter_entries(b"]"), _OUTLINED_ELEMENTS):
            count += 1
            outline.is_structured |= splitter.peek_token() in b"{["
            if splitter.peek_token() == b"{":
                for name in splitter.iter_member_names():
                    outline.members.setdefault(name, Outline())
                    splitter.read_value(discard=True)
            else:
                splitter.read_value(discard=True)
        outline.is_empty_list = not count
        if count == _OUTLINED_ELEMENTS:
            splitter.skip_to_depth(depth)
    else:
        splitter.read_value(discard=True)
    outline.size = splitter.offset - start_offset
