"""Infers where the cases are in a source's files. The result is saved, so a run never does it."""

import glob
import json
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import islice

from bix_studio.plan.tables import EXTRACT_TIME_COLUMN
from bix_studio.plan.xml.layout import MANIFEST_ROOT
from bix_studio.rules.model import Rule, SourceSettings
from bix_studio.rules.property_path import TOP_LEVEL_LIST, PropertyPath, format_records_path
from bix_studio.sources.files.archives import BUFFER_BYTES, DataStream, iter_data_streams
from bix_studio.sources.files.context import ReadContext
from bix_studio.sources.files.envelopes import CASE_RESPONSE_PATHS, infer_response_path
from bix_studio.sources.files.formats import FileFormat, get_format_by_name
from bix_studio.sources.files.json_outline import build_json_outline
from bix_studio.sources.files.json_splitter import SCALAR_ARRAY_START, JsonSplitter
from bix_studio.sources.files.listing import SourceFile
from bix_studio.sources.files.outline import Outline, infer_json_path, infer_xml_path
from bix_studio.sources.files.records import is_json_lines, is_xml
from bix_studio.sources.files.source import FileSource
from bix_studio.sources.files.tables.header import detect_header_row
from bix_studio.sources.files.tables.reader import find_reference_table
from bix_studio.sources.files.xml_levels import build_xml_outline, get_local_name
from bix_studio.sources.files.xml_splitter import parse_root, translate_syntax_errors
from bix_studio.transform.batch import MAX_CASE_BYTES
from bix_studio.transform.decoding.clipboard_xml import MAX_TAGS

MAX_INSPECTED_FILES = 30
# Members of a wrapper that name the columns of rows that are arrays.
COLUMN_LIST_WRAPPERS = frozenset(("columns", "fields", "headers", "header", "meta", "schema"))
_XML_HEAD_BYTES = 4 * 2**20
_TOP_LEVEL_LIST_TEXT = format_records_path(TOP_LEVEL_LIST)


def infer_file_settings(rule: Rule) -> SourceSettings:
    """Return the rule's source settings with `records` and the layout of tables filled in."""
    rule = _select_dominant_format(rule)
    settings = rule.source
    files = FileSource(rule).files
    if table_settings := _infer_table_layout(files, settings):
        return replace(table_settings, records=settings.records or _TOP_LEVEL_LIST_TEXT)
    if not settings.records:
        settings = replace(settings, records=_infer_records(files, settings))
    if settings.header_row is None and _has_header_array(files[0], settings):
        return replace(settings, header_row=1)
    return settings


def _select_dominant_format(rule: Rule) -> Rule:
    """Restrict a directory that has both tables and documents to the kind with more bytes."""
    settings = rule.source
    if not rule.resolve_path(settings.path or "").is_dir() or settings.records:
        return rule
    table_rule = replace(rule, source=replace(settings, delimiter=settings.delimiter or ","))
    table_files = FileSource(table_rule).files
    default_files = FileSource(rule).files
    table_files = [file for file in table_files if file not in default_files]
    if _sum_sizes(table_files) <= _sum_sizes(default_files):
        return rule
    if all(get_format_by_name(file.name) is FileFormat.PARQUET for file in table_files):
        pattern = f"{glob.escape(settings.path or '')}/**/*.parquet"
        return replace(rule, source=replace(settings, path=pattern))
    return replace(rule, source=_infer_table_layout(table_files, settings) or settings)


def _sum_sizes(files: list[SourceFile]) -> int:
    return sum(file.path.stat().st_size for file in files)


def _infer_table_layout(files: list[SourceFile], settings: SourceSettings) -> SourceSettings | None:
    """Return `settings` with the layout of the first table, or None if `files` are documents."""
    table = find_reference_table(files, settings)
    if not table or not table.header:
        return settings if table else None
    grid, row_number = table.header
    return replace(settings, sheet=grid.sheet, delimiter=grid.delimiter, header_row=row_number)


def _infer_records(files: list[SourceFile], settings: SourceSettings) -> str:
    sample = _LayoutSample()
    context = ReadContext(settings)
    for file in files[:: math.ceil(len(files) / MAX_INSPECTED_FILES)]:
        with file.open() as stream:
            for data in islice(iter_data_streams(stream, file.name, context), MAX_INSPECTED_FILES):
                sample.add_stream(data)
    return sample.infer_records()


def _has_header_array(file: SourceFile, settings: SourceSettings) -> bool:
    """Return whether the cases are arrays, of which the first has the names of the columns."""
    context = ReadContext(settings)
    with file.open() as stream:
        for data in iter_data_streams(stream, file.name, context):
            rows = []
            with suppress(ValueError, RecursionError):  # The scan reports a malformed file.
                splitter = JsonSplitter(BytesIO(data.stream.peek(BUFFER_BYTES)))
                for document in islice(splitter.iter_documents(context.records_path), 20):
                    row = json.loads(document) if isinstance(document, bytes) else None
                    if not isinstance(row, list):
                        return False
                    rows.append([None if cell is None else str(cell) for cell in row])
            has_names = bool(rows) and len(set(filter(None, rows[0]))) == len(rows[0])
            has_other_names = bool(splitter.omitted_names.keys() & COLUMN_LIST_WRAPPERS)
            return has_names and not has_other_names and detect_header_row(rows) == 1
    return False


@dataclass
class _LayoutSample:
    """The outlines of several files, from which one value of `records` is inferred."""

    fixed_paths: Counter[str] = field(default_factory=Counter)  # Of layouts that need no outline.
    json_roots: list[Outline] = field(default_factory=list)
    xml_roots: dict[str, Outline] = field(default_factory=dict)  # Merged, by the root's name.
    oversized_roots: set[str] = field(default_factory=set)

    def add_stream(self, data: DataStream) -> None:
        if data.format.is_table:
            return
        if is_xml(data):
            with translate_syntax_errors():
                self._add_xml(data)
        else:
            self._add_json(data)

    def infer_records(self) -> str:
        """Return a path below the root if the files agree on one; files without cases abstain."""
        paths = Counter(self.fixed_paths)
        paths.update(map(format_records_path, self._infer_json_paths()))
        for name, root in self.xml_roots.items():
            path = infer_xml_path(name, root, is_oversized=name in self.oversized_roots)
            if path or not all(key.startswith("@") for key in root.members):
                paths[format_records_path(path)] += root.size
        if self.xml_roots and len(paths) > 1:
            del paths["."]  # A root that is itself a case matches the last name of a path.
        if not paths and any(root.members for root in self.xml_roots.values()):
            return "."
        return paths.most_common(1)[0][0] if paths else _TOP_LEVEL_LIST_TEXT

    def _infer_json_paths(self) -> list[PropertyPath]:
        """A wrapper in one file explains the others, if they have its list beside other members."""
        roots = [root for root in self.json_roots if root.members]
        paths = [infer_json_path(root, is_oversized=root.size > MAX_CASE_BYTES) for root in roots]
        for path, _ in Counter(filter(None, paths)).most_common():
            if not path[0].name or all(path[0].name in root.members for root in roots):
                return [path] * len(roots)
        return paths

    def _add_json(self, data: DataStream) -> None:
        head = data.stream.peek(BUFFER_BYTES)
        with suppress(ValueError):
            first_document = next(JsonSplitter(BytesIO(head)).iter_documents(None), None)
            if response_path := infer_response_path(first_document):
                self.fixed_paths[response_path] += 1
                return
        has_array_lines = SCALAR_ARRAY_START.match(head) and re.search(rb"\]\s*\[", head)
        if has_array_lines or (is_json_lines(data.stream, ()) and b"\n" in head.strip()):
            self.fixed_paths["."] += 1
            return
        try:
            root, has_more_values = build_json_outline(data.stream)
        except ValueError:
            return  # The scan reports it.
        if root.is_list or has_more_values:
            self.fixed_paths[_TOP_LEVEL_LIST_TEXT if root.is_list else "."] += 1
        elif response_path := _match_long_response(root):
            self.fixed_paths[response_path] += 1
        else:
            self.json_roots.append(root)

    def _add_xml(self, data: DataStream) -> None:
        head = data.stream.read(_XML_HEAD_BYTES).lstrip()
        root = parse_root(head, recover=True)
        name = get_local_name(root)
        if name == MANIFEST_ROOT:
            return
        outline = build_xml_outline(root)
        if EXTRACT_TIME_COLUMN in root.attrib or outline.members.keys() == {"item"}:
            self.fixed_paths[_TOP_LEVEL_LIST_TEXT] += 1  # The root's name is the class.
            return
        self.xml_roots.setdefault(name, Outline()).merge(outline)
        byte_count = len(head)
        tag_count = head.count(b"<")
        while byte_count <= MAX_CASE_BYTES and (block := data.stream.read(BUFFER_BYTES)):
            byte_count += len(block)
            tag_count += block.count(b"<")
        if byte_count > MAX_CASE_BYTES or tag_count > MAX_TAGS:
            self.oversized_roots.add(name)


def _match_long_response(root: Outline) -> str | None:
    """Return the `records` value of a DX API response that was too long to decode."""
    members = root.members
    if members.keys() >= {"ID", "caseTypeID", "content"}:
        return CASE_RESPONSE_PATHS[0]
    if "caseInfo" in members.get("data", Outline()).members:
        return CASE_RESPONSE_PATHS[1]
    if members.keys() >= {"data", "hasMoreResults"}:
        return ".data()"
    return ".pxResults()" if members.keys() >= {"pxResults", "pxResultCount"} else None
