"""Completes a generated rule with what its files declare or imply about their columns."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO

from bix_studio.formatting import format_count
from bix_studio.rules.edits import replace_properties, set_field
from bix_studio.rules.model import Property, Rule
from bix_studio.rules.property_path import (
    CLASS_PATH,
    format_path,
    get_segment_names,
    get_table_path,
    make_root_path,
    parse_path,
    parse_records_path,
)
from bix_studio.rules.value_types import NUMERIC_TYPES, DataType
from bix_studio.sources.base import ReadRequest
from bix_studio.sources.discovery.discover import DiscoveryResult, select_watermark
from bix_studio.sources.discovery.statistics import is_code_name
from bix_studio.sources.files.archives import BUFFER_BYTES, DataStream, iter_data_streams
from bix_studio.sources.files.context import ReadContext, format_names
from bix_studio.sources.files.formats import FileFormat, get_format_by_name
from bix_studio.sources.files.json_splitter import JsonSplitter
from bix_studio.sources.files.source import FileSource
from bix_studio.sources.files.tables.notations import (
    ColumnNotation,
    describe_unread_notation,
    infer_decimal_separator,
    may_be_typed,
    resolve_column,
)
from bix_studio.sources.files.tables.reader import open_table, read_first_header
from bix_studio.transform.decoding.decoder import DocumentDecoder
lazy from bix_studio.sources.files.tables.parquet import iter_declared_types, open_parquet_file

_CHUNK_SIZE = 10_000
# Where a wrapper names the columns of rows that are arrays.
_COLUMN_LIST_PATHS = (".columns()", ".fields()", ".headers()", ".header()", ".meta.view.columns()")


def refine_file_rule(
    rule: Rule, discovery: DiscoveryResult, check_cancelled: Callable[[], None]
) -> tuple[Rule, list[str]]:
    """Return `rule` with its columns' names, types and notations, and warnings about them."""
    source = FileSource(rule)
    file = source.files[0]
    is_table = False
    with file.open() as stream:
        for data in iter_data_streams(stream, file.name, ReadContext(rule.source)):
            is_table = data.format.is_table
            if data.format is FileFormat.PARQUET:
                rule = _apply_parquet_types(rule, data, discovery)
            elif not is_table:
                rule = _name_positions(rule, data)
            break
    if is_table and not discovery.scanned_count:
        names = read_first_header(source.files, rule.source)
        properties = [Property(path=format_path(make_root_path(name))) for name in names]
        rule = replace_properties(rule, properties or rule.definition.properties)
    warnings = []
    if is_table and (optional_columns := _list_optional_columns(source, rule)):
        rule = replace(rule, source=replace(rule.source, optional_columns=optional_columns))
        subject = format_count(len(optional_columns), "column is", "columns are")
        warnings.append(f"{subject} not in every file: {format_names(list(optional_columns))}.")
    if ReadContext(rule.source).prefers_tables and discovery.is_complete:
        rule, notation_warnings = _infer_notations(rule, discovery, check_cancelled)
        warnings += notation_warnings
        columns = discovery.root.members.items()
        warnings += filter(
            None, (describe_unread_notation(name, column.examples) for name, column in columns)
        )
    if is_table and not discovery.suggest_watermark():
        rule = _infer_watermark(rule)
    return rule, warnings


def _infer_watermark(rule: Rule) -> Rule:
    properties = rule.definition.properties
    paths = [parse_path(selected.path) for selected in properties if selected.type == "datetime"]
    path = select_watermark([path for path in paths if not get_table_path(path)])
    return set_field(rule, "filter_criteria.watermark", format_path(path)) if path else rule


def _apply_parquet_types(rule: Rule, data: DataStream, discovery: DiscoveryResult) -> Rule:
    declared_types: dict[tuple[str, ...], DataType] = {}
    for column in open_parquet_file(data.stream).schema_arrow:
        declared_types.update(iter_declared_types(column.type, (column.name,)))
    properties = []
    for selected in rule.definition.properties:
        data_type = declared_types.get(get_segment_names(parse_path(selected.path)))
        if data_type is None or selected.type == "json":
            properties.append(selected)
        elif data_type.type == "double" and selected.type == "text" and discovery.is_complete:
            properties.append(selected)  # It has NaN or an infinity, which only text can store.
        else:
            properties.append(
                replace(
                    selected,
                    type=data_type.type,
                    precision=data_type.precision,
                    scale=data_type.scale,
                )
            )
    return replace_properties(rule, properties)


def _name_positions(rule: Rule, data: DataStream) -> Rule:
    """Name the columns of rows that are arrays after a list of names elsewhere in the file."""
    properties = rule.definition.properties
    positions = [parse_path(selected.path)[0].name for selected in properties]
    if not all(map(str.isdecimal, positions)):
        return rule
    head = data.stream.peek(BUFFER_BYTES)
    for path in _COLUMN_LIST_PATHS:
        names = list(_iter_column_names(head, path))
        if len(names) >= max(map(int, positions)) and len(set(map(str.casefold, names))) == len(
            names
        ):
            named_properties = [
                replace(selected, column=names[int(position) - 1])
                if len(parse_path(selected.path)) == 1
                else selected
                for selected, position in zip(properties, positions, strict=True)
            ]
            return replace_properties(rule, named_properties)
    return rule


def _iter_column_names(head: bytes, path: str) -> Iterator[str]:
    with suppress(ValueError, RecursionError):  # `head` may be truncated, or lack `path`.
        for document in JsonSplitter(BytesIO(head)).iter_documents(parse_records_path(path)):
            column = json.loads(document) if isinstance(document, bytes) else None
            name = column.get("name") or column.get("id") if isinstance(column, dict) else column
            if not name:
                return
            yield str(name)


def _list_optional_columns(source: FileSource, rule: Rule) -> tuple[str, ...]:
    """Return the columns that some of the source's tables have and others lack."""
    files = source.files
    if len(files) == 1 and get_format_by_name(files[0].name) is not FileFormat.ZIP:
        return ()
    hints = read_first_header(files, rule.source)
    context = ReadContext(rule.source, column_hints=hints, is_scan=True)
    counts = Counter[str]()
    table_count = 0
    for file in files:
        with file.open() as stream:
            for data in iter_data_streams(stream, file.name, context):
                if data.format.is_table:
                    with open_table(data, context) as table:
                        counts.update(table.column_names)
                        table_count += bool(table.column_names)
    return tuple(name for name, count in counts.items() if count < table_count)


def _infer_notations(
    rule: Rule, discovery: DiscoveryResult, check_cancelled: Callable[[], None]
) -> tuple[Rule, list[str]]:
    """Read the source again, if a column may have numbers or dates that are not plain."""
    columns = {}
    for selected in rule.definition.properties:
        path = parse_path(selected.path)
        statistics = discovery.root.members.get(path[0].name)
        if len(path) > 1 or path[0].mode or not statistics or is_code_name(path[0].name):
            continue
        is_candidate = selected.type == "text" and may_be_typed(statistics.examples)
        if is_candidate or selected.type in NUMERIC_TYPES:
            columns[path] = ColumnNotation(selected, path[0].name)
    has_text = any(column.selected.type == "text" for column in columns.values())
    if not columns or not (
        has_text or rule.source.decimal_separator or rule.source.delimiter == ";"
    ):
        return rule, []
    source = FileSource(replace(rule, definition=replace(rule.definition, properties=())))
    decoder = DocumentDecoder(columns)
    reader = source.create_reader(ReadRequest((CLASS_PATH,)))
    for chunk in reader.iter_preview_chunks(_CHUNK_SIZE):
        for batch in reader.read_chunk(chunk):
            check_cancelled()
            decoder.decode_batch(batch)
            for path, column in columns.items():
                column.add_values(batch.raw_values[path])
    separator = rule.source.decimal_separator or infer_decimal_separator(list(columns.values()))
    results = {
        column.selected.path: resolve_column(column, separator, rule.source.delimiter)
        for column in columns.values()
    }
    properties = [
        results[selected.path][0] if selected.path in results else selected
        for selected in rule.definition.properties
    ]
    rule = replace(rule, source=replace(rule.source, decimal_separator=separator))
    warnings = [warning for _, warning in results.values() if warning]
    return replace_properties(rule, properties), warnings
