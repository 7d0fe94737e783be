"""XML output: one nested `item` element for each case, and an XSD. Built column by column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.errors import UsageError
from bix_studio.messages import Message, name_option
from bix_studio.outputs.base import Encoder, RecordBatch
from bix_studio.outputs.file_writer import SplitFileWriter
from bix_studio.outputs.model import OutputContext, OutputKind
from bix_studio.outputs.storage.staged_file import StagedFile
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.tables import EXTRACT_TIME_COLUMN, Table
from bix_studio.plan.xml.layout import (
    XSI_NAMESPACE,
    LayoutElement,
    build_xml_layout,
    get_key_attribute_name,
    get_root_element_name,
)
from bix_studio.plan.xml.xsd import generate_xsd
from bix_studio.rules.property_path import CASE_PATH
from bix_studio.rules.value_types import TEXT_TYPES
from bix_studio.transform.arrow_strings import (
    STRING_TYPE,
    concat_by_parent,
    concat_columns,
    get_value_bytes,
    match_regex,
    to_string_array,
    to_string_scalar,
)
from bix_studio.transform.batch import Mask, StringArray
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.flatten import TableBatch, join_key_parts

# XML 1.0 does not allow these, even as character references.
ILLEGAL_CHARACTERS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"
# The UTF-8 bytes that no illegal character starts with.
_LEGAL_BYTES = bytes([9, 10, 13, *range(32, 0xEF), *range(0xF0, 256)])
TEXT_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_ATTRIBUTE_ENTITIES = {**TEXT_ENTITIES, '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
# Formatting only the present values pays off for this many consecutive, mostly absent properties.
MIN_SPARSE_ELEMENT_COUNT = 8


def find_illegal_characters(values: StringArray) -> Mask | None:
    """Return a mask of the values that XML 1.0 cannot store, or None if there are none."""
    if not bytes(get_value_bytes(values)).translate(None, _LEGAL_BYTES):
        return None
    row_mask = match_regex(values, ILLEGAL_CHARACTERS)
    return row_mask if row_mask.any() else None


def replace_entities(values: StringArray, entities: dict[str, str]) -> StringArray:
    """Replace each character that is a key of `entities`, in their order."""
    data = bytes(get_value_bytes(values))
    for character, entity in entities.items():
        if ord(character) in data:
            values = pc.replace_substring(values, character, entity)
    return values


@dataclass(frozen=True)
class XmlEncoder(Encoder):
    """Formats each case as one `item` element."""

    writes_text = True

    item_layout: LayoutElement
    key_attribute_name: str
    run_attributes: str
    replaces_illegal_characters: bool

    def find_violations(self, rows: TableBatch) -> Iterator[ConstraintViolation]:
        """Yield the values that contain an illegal character, unless those are replaced."""
        if self.replaces_illegal_characters:
            return
        reason = ILLEGAL_CHARACTER_REASON
        text_columns = [
            (column, values)
            for column, values in rows.get_columns_by_role("key", "subscript", "value")
            if column.data_type.type in TEXT_TYPES and values.null_count < len(values)
        ]
        # One search of all columns takes less time than one search of each.
        cells = pa.chunked_array([values for _, values in text_columns], STRING_TYPE)
        if find_illegal_characters(cells.combine_chunks()) is None:
            return
        for column, values in text_columns:
            if (row_mask := find_illegal_characters(values)) is not None:
                yield ConstraintViolation(column, row_mask, reason)

    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        """Return a single batch with one column of `item` elements."""
        main_rows = tables[0]
        builder = _MarkupBuilder(tables, changes if self.replaces_illegal_characters else None)
        keys = join_key_parts([values for _, values in main_rows.get_columns_by_role("key")])
        items = concat_columns(
            f'<item {self.key_attribute_name}="',
            builder.escape_text(keys, _ATTRIBUTE_ENTITIES),
            f'"{self.run_attributes}>',
            *builder.build_children(self.item_layout, main_rows),
            "</item>\n",
            null="",
        )
        return [pa.record_batch([items], ["item"])]


ILLEGAL_CHARACTER_REASON = "contains a control character that is illegal in XML"


class _MarkupBuilder:
    """Builds the XML of a property for every row of its table at once.

    Markup is a list of fragments to concatenate: a `str` is the same for every row, and a null
    in an array stands for no text.
    """

    def __init__(self, tables: Sequence[TableBatch], changes: Counter[str] | None) -> None:
        """Illegal characters are replaced, and counted in `changes`, unless that is None."""
        self._batches_by_path = {rows.table.path: rows for rows in tables}
        self._changes = changes
        self._values_by_column_name = {
            (rows.table.name, column.name): values
            for rows in tables
            for column, values in rows.get_columns_by_role("key", "subscript", "value")
        }

    def escape_text(self, values: StringArray, entities: dict[str, str]) -> StringArray:
        if self._changes is not None and (row_mask := find_illegal_characters(values)) is not None:
            description = "values had characters that are illegal in XML replaced by U+FFFD"
            self._changes[description] += int(row_mask.sum())
            values = pc.replace_substring_regex(values, ILLEGAL_CHARACTERS, "\ufffd")
        return replace_entities(values, entities)

    def build_children(self, page: LayoutElement, rows: TableBatch) -> list[StringArray | str]:
        fragments: list[StringArray | str] = []
        children = page.children.values()
        sparse_values = [self._find_sparse_values(child, rows) for child in children]
        pairs = zip(children, sparse_values, strict=True)
        for is_sparse, group in groupby(pairs, lambda pair: pair[1] is not None):
            elements, columns = zip(*group, strict=True)
            if is_sparse and len(elements) >= MIN_SPARSE_ELEMENT_COUNT:
                fragments.append(self._build_sparse_elements(elements, columns))
                continue
            for element in elements:
                fragments += self._build_element(element, rows)
        return fragments

    def _get_values(self, element: LayoutElement, rows: TableBatch) -> StringArray:
        assert element.column
        return self._values_by_column_name[rows.table.name, element.column.name]

    def _find_sparse_values(self, element: LayoutElement, rows: TableBatch) -> StringArray | None:
        """Return the values of `element` if it is a single value that is mostly null."""
        if element.repeating_type or not element.column:
            return None
        values = self._get_values(element, rows)
        return values if 2 * values.null_count > len(values) else None

    def _build_sparse_elements(
        self, elements: Sequence[LayoutElement], columns: Sequence[StringArray]
    ) -> StringArray:
        """Return the markup of all `elements` of each row, formatting only the present values."""
        row_count = len(columns[0])
        cells = pa.concat_arrays(columns)
        # This takes a fifth of the time of `is_valid`. A new array's bitmap has no offset.
        validity = np.frombuffer(cells.buffers()[0], np.uint8)
        is_valid = np.unpackbits(validity, count=len(cells), bitorder="little").view(bool)
        cell_indices = np.flatnonzero(is_valid)
        cell_indices = cell_indices[np.argsort(cell_indices % row_count, kind="stable")]
        element_indices, row_indices = np.divmod(cell_indices, row_count)
        names = to_string_array([element.name for element in elements]).take(element_indices)
        content = self.escape_text(cells.take(cell_indices), TEXT_ENTITIES)
        markup = concat_columns("<", names, ">", content, "</", names, ">")
        return concat_by_parent(markup, row_indices, row_count)

    def _build_element(self, element: LayoutElement, rows: TableBatch) -> list[StringArray | str]:
        start_tag = f"<{element.name}>"
        end_tag = f"</{element.name}>"
        if element.repeating_type:
            start_tag = f'<{element.name} REPEATINGTYPE="{element.repeating_type}">'
            child_rows = self._batches_by_path[element.path]
            rowdata = self._build_rowdata(element, child_rows)
            content = _null_if_empty(
                concat_by_parent(rowdata, child_rows.parent_indices, len(rows))
            )
        elif element.column:
            content = self._build_value(element, rows)
        else:
            content = _null_if_empty(concat_columns(*self.build_children(element, rows), null=""))
        if content.null_count:  # Concatenation with null gives null, which omits the tags too.
            return [concat_columns(start_tag, content, end_tag)]
        return [start_tag, content, end_tag]

    def _build_value(self, element: LayoutElement, rows: TableBatch) -> StringArray:
        assert element.column
        values = self._get_values(element, rows)
        if element.column.data_type.type in TEXT_TYPES:
            return self.escape_text(values, TEXT_ENTITIES)
        return values

    def _build_rowdata(self, element: LayoutElement, rows: TableBatch) -> StringArray:
        _, subscripts = rows.get_columns_by_role("subscript")[-1]
        prefix = ['<rowdata REPEATINGINDEX="', self.escape_text(subscripts, _ATTRIBUTE_ENTITIES)]
        if element.column:
            suffix = concat_columns('">', self._build_value(element, rows), "</rowdata>")
            return concat_columns(*prefix, suffix, null='" xsi:nil="true"/>')
        children = self.build_children(element, rows)
        return concat_columns(*prefix, '">', *children, "</rowdata>", null="")


def _null_if_empty(values: StringArray) -> StringArray:
    return pc.if_else(pc.equal(values, to_string_scalar("")), to_string_scalar(None), values)


class XmlWriter(SplitFileWriter):
    """Writes the XML files and the XSD that they validate against."""

    encoder: XmlEncoder

    def __init__(self, context: OutputContext, staging_area: StagingArea) -> None:
        super().__init__(context, staging_area)
        rule = context.rule
        run_metadata = context.run_metadata
        run_id = replace_entities(to_string_array([run_metadata.run_id]), _ATTRIBUTE_ENTITIES)[0]
        run_attributes = (
            f' {rule.definition.run_column}="{run_id}"'
            f' {EXTRACT_TIME_COLUMN}="{run_metadata.start_time}"'
        )
        self.encoder = XmlEncoder(
            item_layout=build_xml_layout(context.plan),
            key_attribute_name=get_key_attribute_name(rule),
            run_attributes=run_attributes if rule.definition.include_run_columns else "",
            replaces_illegal_characters=rule.file_specification.illegal_characters == "replace",
        )
        self._root_name = get_root_element_name(rule)

    def get_file_names(self) -> list[str]:
        """Return the names of the first XML file and the XSD."""
        return [*super().get_file_names(), self._get_schema_name()]

    def validate_output(self) -> list[str]:
        """Require a run identifier that is legal in XML, and report escaped element names."""
        run_id = self.context.run_metadata.run_id
        if find_illegal_characters(to_string_array([run_id])) is not None:
            raise UsageError(
                f"Run identifier {run_id!r} contains a control character that is illegal in XML.",
                Message(t"Choose another with {name_option('-k')}."),
            )
        escaped_names = list(_iter_escaped_names(self.encoder.item_layout))
        if not escaped_names:
            return []
        return [
            f"{len(escaped_names)} names are not XML names and are escaped,"
            f" such as {escaped_names[0]}."
        ]

    def open(self) -> None:
        """Create the first XML file, and write the XSD."""
        super().open()
        schema_file = self.staging_area.create_file(
            self._get_schema_name(), OutputKind.SCHEMA.value
        )
        schema_file.write(generate_xsd(self.context.rule, self.context.plan).encode())

    def begin_file(self, file: StagedFile, table: Table) -> None:
        """Write the XML declaration and the root's start tag."""
        start_tag = f'<{self._root_name} xmlns:xsi="{XSI_NAMESPACE}"{self.encoder.run_attributes}>'
        file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{start_tag}\n'.encode())

    def append_batch(self, file: StagedFile, batch: RecordBatch) -> None:
        """Write the `item` elements in `batch`."""
        file.write(get_value_bytes(batch[0]))

    def encode_removed_keys(self, rows: TableBatch) -> RecordBatch:
        """Return an empty `item` element for each key, which is valid against the run's XSD."""
        encoder = replace(self.encoder, item_layout=LayoutElement(CASE_PATH))
        return encoder.encode([rows], Counter())[0]

    def end_file(self, file: StagedFile) -> None:
        """Write the root's end tag."""
        file.write(f"</{self._root_name}>\n".encode())

    def _get_schema_name(self) -> str:
        return self.staging_area.namer.get_file_name(self.context.plan.main_table.name, ".xsd")


def _iter_escaped_names(page: LayoutElement) -> Iterator[str]:
    """Yield each element name below `page` that differs from its property's name."""
    for property_name, child in page.children.items():
        if child.name != property_name:
            yield child.name
        yield from _iter_escaped_names(child)
