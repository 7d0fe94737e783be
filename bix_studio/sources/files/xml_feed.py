"""Feeds an XML parser incrementally, so that an element's content can be removed unparsed.

Parsing is most of the cost of reading XML. Finding end tags in the bytes defers it to the workers.
"""

import re
from collections.abc import Iterator, Sequence

MAX_UNPARSED_BYTES = 4 * 2**20  # Longer content goes through the parser, which enforces limits.

_TAG_REMAINDER = rb"""(?=[\s/>])(?:[^<>"']++|"[^<"]*+"|'[^<']*+')*+>"""
# The delimiters of comments, CDATA sections and processing instructions, in which tags are text.
_SECTION_TERMINATORS = {b"<!--": b"-->", b"<![CDATA[": b"]]>", b"<?": b"?>"}
_SECTION_START = re.compile(b"|".join(map(re.escape, _SECTION_TERMINATORS)))


class XmlFeed:
    """Yields UTF-8 fragments. An apparent start tag of `tag_names` is a fragment of its own."""

    def __init__(self, blocks: Iterator[bytes], tag_names: Sequence[str]) -> None:
        self._blocks = blocks
        self._buffer = b""
        self._position = 0
        names_pattern = b"|".join(re.escape(name.encode()) for name in tag_names) or b"(?!)"
        self._start_tag = re.compile(rb"<((?:[\w.-]+:)?(?:%b))%b" % (names_pattern, _TAG_REMAINDER))
        self._open_tag_name: bytes | None = None  # Set if the last fragment was a start tag.
        self._removed_line_count = 0

    def __iter__(self) -> Iterator[bytes]:
        while self._position < len(self._buffer) or self._read_block():
            start = self._position
            tag = self._start_tag.search(self._buffer, start)
            self._position = tag.start() if tag else len(self._buffer)
            self._open_tag_name = None
            # Line feeds replace removed content, so that the parser reports the right line.
            padding = b"\n" * self._removed_line_count
            self._removed_line_count = 0
            yield padding + self._buffer[start : self._position]
            if tag:
                self._position = tag.end()
                self._open_tag_name = None if tag[0].endswith(b"/>") else tag[1]
                yield tag[0]

    def remove_content(self, unless_contains: bytes | None = None) -> bytes:
        """Remove and return the content of the element that the last fragment opened.

        Returns nothing, and leaves the content to the parser, if it is long or ambiguous.
        """
        while self._open_tag_name and len(self._buffer) - self._position < MAX_UNPARSED_BYTES:
            if (end := self._find_end_tag(self._open_tag_name)) is not None:
                if unless_contains and self._buffer.find(unless_contains, self._position, end) >= 0:
                    break
                content = self._buffer[self._position : end]
                self._position = end
                self._removed_line_count = content.count(b"\n")
                return content
            if not self._read_block():
                break
        return b""

    def _find_end_tag(self, name: bytes) -> int | None:
        """Return the end tag's position; the current one if ambiguous; None if not yet read."""
        buffer = self._buffer
        position = self._position
        checked_position = self._position  # No comment or CDATA section is open here.
        depth = 1
        tag_pattern = re.compile(rb"</?%b%b" % (re.escape(name), _TAG_REMAINDER))
        while (position := buffer.find(name, position)) >= 0:
            is_start_tag = buffer[position - 1 : position] != b"/"
            tag_start = position - 1 if is_start_tag else position - 2
            position += len(name)
            if tag_start < checked_position or not (tag := tag_pattern.match(buffer, tag_start)):
                continue
            # An unclosed comment or element could absorb whole cases. Only rowdata may nest.
            if _is_inside_section(buffer, checked_position, tag_start):
                return self._position
            if is_start_tag and not name.endswith(b"rowdata"):
                return self._position
            checked_position = tag_start
            if not is_start_tag:
                depth -= 1
                if not depth:
                    return tag_start
            elif not tag[0].endswith(b"/>"):
                depth += 1
        return None

    def _read_block(self) -> bool:
        block = next(self._blocks, b"")
        self._buffer = self._buffer[self._position :] + block
        self._position = 0
        return bool(block)


def _is_inside_section(data: bytes, start: int, end: int) -> bool:
    """Return whether a comment, CDATA or instruction that opens after `start` is open at `end`."""
    if data.find(b"!", start, end) < 0 and data.find(b"?", start, end) < 0:
        return False
    while opening := _SECTION_START.search(data, start, end):
        terminator = _SECTION_TERMINATORS[opening[0]]
        if (start := data.find(terminator, opening.end(), end)) < 0:
            return True
        start += len(terminator)
    return False
