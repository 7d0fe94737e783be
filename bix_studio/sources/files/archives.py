"""Opens the data streams of plain, compressed and zip files, and transcodes text to UTF-8."""

import codecs
import io
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, cast, override

from bix_studio.sources.files.context import ReadContext
from bix_studio.sources.files.formats import (
    HEAD_BYTES,
    FileFormat,
    find_decompressor,
    get_format_by_name,
    identify_format,
    is_parquet,
    is_zip,
    select_readable_names,
)

BUFFER_BYTES = 2**20
MAX_ARCHIVE_DEPTH = 8
SKIPPED_NOTICE = "Skipped, because the format is not that of the source"

_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_DATA_SET_MANIFEST = "META-INF/MANIFEST.MF"
# A declaration that can be read as ASCII is not in UTF-16 or UTF-32, whatever it says.
_DECLARED_ENCODING = re.compile(
    rb"""(?i)\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf-?(?:16|32)|unicode)([\w.:-]+)"""
)


@dataclass(frozen=True)
class DataStream:
    """One decompressed stream: UTF-8 text, or a seekable XLSX or Parquet file."""

    stream: io.BufferedReader
    name: str  # The file's name, followed by those of the archive members that lead to it.
    format: FileFormat = FileFormat.UNKNOWN
    is_seekable: bool = True  # Offsets in the stream are offsets in the file.
    class_name: str | None = None  # From the manifest of a data set export.


def iter_data_streams(
    file: io.BufferedReader, name: str, context: ReadContext
) -> Iterator[DataStream]:
    """Yield the stream of a plain or compressed `file`, or of each data file in a zip archive."""
    return _iter_streams(DataStream(file, name), context, depth=0)


def _iter_streams(data: DataStream, context: ReadContext, depth: int) -> Iterator[DataStream]:
    if depth > MAX_ARCHIVE_DEPTH:
        raise ValueError(f"its archives are nested more than {MAX_ARCHIVE_DEPTH} levels deep")
    head = data.stream.peek(HEAD_BYTES)[:HEAD_BYTES]
    if decompress := find_decompressor(head):
        with decompress(data.stream) as stream:
            yield from _iter_streams(_replace_stream(data, stream), context, depth + 1)
    elif is_zip(head):
        with _open_seekable(data) as stream, zipfile.ZipFile(stream) as archive:
            if "xl/workbook.xml" in archive.namelist():
                yield replace(data, stream=stream, format=FileFormat.XLSX)
            else:
                yield from _iter_zip_streams(archive, data, context, depth)
    elif is_parquet(head):
        with _open_seekable(data) as stream:
            yield replace(data, stream=stream, format=FileFormat.PARQUET)
    elif head.startswith(_OLE_MAGIC):
        raise ValueError("it is an XLS or encrypted workbook; save it as XLSX without a password")
    else:
        yield _open_text(data, head, context)


def _iter_zip_streams(
    archive: zipfile.ZipFile, data: DataStream, context: ReadContext, depth: int
) -> Iterator[DataStream]:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise ValueError("it is an office document, but not an XLSX workbook; save it as XLSX")
    members = [
        member
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        if not member.is_dir()
        and "__MACOSX" not in member.filename
        and not member.filename.upper().endswith(_DATA_SET_MANIFEST)
    ]
    formats = {
        member: identify_format(member.filename, partial(archive.open, member))
        for member in members
    }
    readable_members = set(select_readable_names(formats, prefer_tables=context.prefers_tables))
    if not readable_members:
        raise ValueError("the zip archive contains no JSON, XML, CSV, XLSX or Parquet file")
    class_name = _read_data_set_class(archive) or data.class_name
    for member in members:
        name = f"{data.name}/{member.filename}"
        if member not in readable_members:
            context.add_notice(SKIPPED_NOTICE, name)
            continue
        with archive.open(member) as stream:
            member_data = replace(_replace_stream(data, stream), name=name, class_name=class_name)
            yield from _iter_streams(member_data, context, depth + 1)


def _read_data_set_class(archive: zipfile.ZipFile) -> str | None:
    for name in archive.namelist():
        if name.upper().endswith(_DATA_SET_MANIFEST):
            with archive.open(name) as manifest:
                match = re.search(rb"(?m)^dataset class: *(\S+)", manifest.read(2**16))
            return match[1].decode(errors="replace") if match else None
    return None


def _replace_stream(data: DataStream, stream: IO[bytes] | io.RawIOBase) -> DataStream:
    buffered: io.BufferedReader = io.BufferedReader(cast(io.RawIOBase, stream), BUFFER_BYTES)
    return replace(data, stream=buffered, is_seekable=False)


@contextmanager
def _open_seekable(data: DataStream) -> Iterator[io.BufferedReader]:
    """Copy a decompressed stream to a temporary file, since each seek would decompress it again."""
    if data.is_seekable:
        yield data.stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(data.stream, copy)
        copy.seek(0)
        yield cast(io.BufferedReader, copy)


def _open_text(data: DataStream, head: bytes, context: ReadContext) -> DataStream:
    file_format = get_format_by_name(data.name)
    if file_format.is_table and file_format is not FileFormat.DELIMITED:
        raise ValueError(
            f"it is {'not' if head else 'empty, and so not'} in {file_format.value} format"
        )
    encoding = _get_encoding(head, context.settings.encoding)
    if not encoding.startswith("utf-8"):
        data = _replace_stream(data, _Utf8Transcoder(data.stream, encoding))
    elif head.startswith(codecs.BOM_UTF8):
        data.stream.read(len(codecs.BOM_UTF8))
    if file_format is FileFormat.UNKNOWN and context.settings.delimiter:
        file_format = FileFormat.DELIMITED
    is_delimited = file_format is FileFormat.DELIMITED
    return replace(data, format=FileFormat.DELIMITED if is_delimited else FileFormat.DOCUMENTS)


def _get_encoding(head: bytes, configured_encoding: str | None) -> str:
    """Return the codec that a byte order mark, the rule or an XML declaration names, in order."""
    if head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return json.detect_encoding(head)
    encoding = codecs.lookup(configured_encoding or json.detect_encoding(head)).name
    if encoding.startswith("utf-8") and (declaration := _DECLARED_ENCODING.match(head)):
        encoding = declaration[1].decode()
    try:
        "".encode(encoding)  # Unlike a lookup, it also fails for a codec that is not for text.
    except LookupError:
        raise UnicodeError(encoding) from None
    return codecs.lookup(encoding).name


class _Utf8Transcoder(io.RawIOBase):
    """Reads a stream in `encoding` as UTF-8 bytes."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._blocks = codecs.iterdecode(iter(partial(stream.read, BUFFER_BYTES), b""), encoding)
        self._pending = b""

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        pending = self._pending or next(self._blocks, "").encode()
        size = min(len(view), len(pending))
        view[:size] = pending[:size]
        self._pending = pending[size:]
        return size
