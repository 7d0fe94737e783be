"""Identifies a file's format from its name and its first bytes."""

import bz2
import gzip
import json
import lzma
import re
from collections.abc import Callable
from enum import Enum
from pathlib import PurePosixPath
from typing import IO, Any
lazy from compression import zstd

HEAD_BYTES = 1024


class FileFormat(Enum):
    """The format of a file, or of a member of an archive."""

    DOCUMENTS = "JSON or XML"
    DELIMITED = "CSV"
    XLSX = "XLSX"
    PARQUET = "Parquet"
    ZIP = "zip"
    UNKNOWN = "unknown"

    @property
    def is_table(self) -> bool:
        """Whether each row of the format is a case."""
        return self in (FileFormat.DELIMITED, FileFormat.XLSX, FileFormat.PARQUET)


type _Decompressor = Callable[[IO[bytes]], Any]

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_DECOMPRESSORS: dict[bytes, _Decompressor] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda stream: zstd.open(stream),
}
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".jl", ".xml"), FileFormat.DOCUMENTS),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), FileFormat.DELIMITED),
    **dict.fromkeys((".xlsx", ".xlsm"), FileFormat.XLSX),
    ".parquet": FileFormat.PARQUET,
    ".zip": FileFormat.ZIP,
}
# XML with one of these suffixes accompanies data, but is not data.
_MARKUP_SUFFIXES = (".xsd", ".xsl", ".xslt", ".wsdl", ".svg", ".html", ".htm", ".md", ".rels")
_JSON_START = re.compile(r'\s*((\[\s*)?\{\s*"|\[\s*\[\s*["\d-])')
_XML_START = re.compile(r"\s*<(\?xml|!--|(?!html)[\w:.-]+[\s/>])", re.IGNORECASE)


def find_decompressor(head: bytes) -> _Decompressor | None:
    """Return the function that opens a compressed stream that starts with `head`, if it is one."""
    matches = (function for magic, function in _DECOMPRESSORS.items() if re.match(magic, head))
    return next(matches, None)


def is_zip(head: bytes) -> bool:
    """Return whether `head` is the start of a zip archive, which an XLSX workbook also is."""
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_parquet(head: bytes) -> bool:
    """Return whether `head` is the start of a Parquet file."""
    return head.startswith(b"PAR1\x15")


def get_format_by_name(name: str) -> FileFormat:
    """Return the format that the suffix of `name` implies, ignoring a compression suffix."""
    path = PurePosixPath(name.lower())
    if path.suffix in COMPRESSION_SUFFIXES:
        path = PurePosixPath(path.stem)
    return _FORMATS_BY_SUFFIX.get(path.suffix, FileFormat.UNKNOWN)


def identify_format(name: str, open_file: Callable[[], IO[bytes]]) -> FileFormat:
    """Return the format of a file by its `name` or, as for a part-0000, by its first bytes."""
    if (file_format := get_format_by_name(name)) is not FileFormat.UNKNOWN:
        return file_format
    if name.lower().endswith(COMPRESSION_SUFFIXES):
        return FileFormat.DOCUMENTS  # If it is not, reading it fails with its name.
    with open_file() as stream:
        head = stream.read(HEAD_BYTES)
    if is_parquet(head):
        return FileFormat.PARQUET
    text = head.decode(json.detect_encoding(head), errors="replace")
    is_xml = _XML_START.match(text) and not name.lower().endswith(_MARKUP_SUFFIXES)
    return FileFormat.DOCUMENTS if is_xml or _JSON_START.match(text) else FileFormat.UNKNOWN


def select_readable_names[Name](
    formats: dict[Name, FileFormat], *, prefer_tables: bool
) -> list[Name]:
    """Return the entries of a directory or archive to read: its tables or else its documents.

    The two kinds are never mixed, because one usually describes the other. If the preferred kind
    is absent, the other is read.
    """
    has_tables = any(file_format.is_table for file_format in formats.values())
    has_others = not {FileFormat.DOCUMENTS, FileFormat.ZIP}.isdisjoint(formats.values())
    reads_tables = has_tables and (prefer_tables or not has_others)
    return [
        name
        for name, file_format in formats.items()
        if file_format is FileFormat.ZIP
        or (file_format.is_table if reads_tables else file_format is FileFormat.DOCUMENTS)
    ]
