"""The staged file of a sheet: a sequence of blocks, each a JSON line and then compressed row XML.

A block's line has the column widths that its rows need, so the file is all that a resumed run needs
to continue the sheet.
"""

from collections.abc import Iterator
from compression import zstd
from pathlib import Path
from typing import NamedTuple

import msgspec

from bix_studio.outputs.storage.staged_file import StagedFile

COMPRESSION_LEVEL = 1


class _BlockHeader(NamedTuple):
    compressed_size: int
    xml_size: int
    column_widths: list[int]


def append_block(file: StagedFile, xml: bytes | memoryview, column_widths: list[int]) -> None:
    """Append `row` elements, which need `column_widths`, to `file`."""
    compressed_xml = zstd.compress(xml, COMPRESSION_LEVEL)
    header = _BlockHeader(len(compressed_xml), len(xml), column_widths)
    file.write(msgspec.json.encode(header) + b"\n" + compressed_xml)


def summarize_blocks(file: Path) -> tuple[int, list[int]]:
    """Return the size in bytes of all the XML in `file`, and each column's maximum width."""
    xml_size = 0
    widths: list[int] = []
    for header, _ in _iter_blocks(file):
        xml_size += header.xml_size
        widths = list(map(max, widths or header.column_widths, header.column_widths, strict=True))
    return xml_size, widths


def iter_block_xml(file: Path) -> Iterator[bytes]:
    """Yield the XML of each block in `file`."""
    for _, compressed_xml in _iter_blocks(file):
        yield zstd.decompress(compressed_xml)


def _iter_blocks(file: Path) -> Iterator[tuple[_BlockHeader, bytes]]:
    with file.open("rb") as stream:
        for line in stream:
            header = msgspec.json.decode(line, type=_BlockHeader)
            yield header, stream.read(header.compressed_size)
