"""The part of a database load that runs in the workers: validating and formatting values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.databases.backends.base import Backend
from bix_studio.databases.target_table import ColumnMapping, TargetTable
from bix_studio.outputs.base import Encoder, RecordBatch
from bix_studio.outputs.column_limits import find_limit_violations
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.value_types import TEXT_TYPES, DataType
from bix_studio.transform.arrow_strings import find_bytes, to_string_array, to_string_scalar
from bix_studio.transform.batch import StringArray
from bix_studio.transform.extractor import ConstraintViolation
from bix_studio.transform.flatten import TableBatch, join_key_parts
from bix_studio.transform.type_conversion import convert_column

_CASE_DATA_ROLES: Final = ("key", "subscript", "value")


@dataclass(frozen=True)
class DatabaseEncoder(Encoder):
    """Encodes one record batch for each table, followed by one with the keys of the cases.

    A table's batch has the case index of each row, then the backend's packed columns. The key
    batch has the joined key of each case, then its parts.
    """

    backend: Backend
    tables: dict[str, TargetTable]  # By the plan's table name.

    def find_violations(self, rows: TableBatch) -> Iterator[ConstraintViolation]:
        table = self.tables[rows.table.name]
        columns = dict(rows.get_columns_by_role(*_CASE_DATA_ROLES))
        for mapping in table.get_mappings_by_role(*_CASE_DATA_ROLES):
            values = columns[mapping.column]
            if not self.backend.can_store_nul and (mask := find_bytes(values, b"\0")) is not None:
                reason = f"has a NUL character, which {self.backend.label} cannot store"
                yield ConstraintViolation(mapping.column, mask, reason)
            yield from find_limit_violations(
                mapping.column, values, mapping.constraints, f"{table.name}.{mapping.name}"
            )

    def encode(self, tables: Sequence[TableBatch], changes: Counter[str]) -> list[RecordBatch]:
        batches = []
        key_columns = tables[0].table.get_columns_by_role("key")
        key_texts = dict(
            zip((column.name for column in key_columns), tables[0].key_texts, strict=False)
        )
        key_parts: list[StringArray] = []
        for rows in tables:
            table = self.tables[rows.table.name]
            mappings = [mapping for mapping in table.mappings if mapping.constant is None]
            columns = self._format_columns(rows, mappings, key_texts)
            if rows is tables[0]:
                key_parts = [
                    values
                    for mapping, values in zip(mappings, columns, strict=True)
                    if mapping.column.role == "key"
                ]
            if self.backend.stores_empty_text_as_null:
                empty = to_string_scalar("")
                if count := sum(pc.equal(values, empty).true_count for values in columns):
                    changes[f"empty texts are null in {self.backend.label}"] += count
            packed_columns = self.backend.pack_columns(table, columns)
            batches.append(pa.record_batch({"case": rows.case_indices, **packed_columns}))
        batches.append(_build_key_batch(tables[0], key_parts))
        return batches

    def _format_columns(
        self,
        rows: TableBatch,
        mappings: Sequence[ColumnMapping],
        key_texts: Mapping[str, StringArray],
    ) -> list[StringArray]:
        """Format the target's columns. A text column for a typed key gets the source's text."""
        arrays = dict(zip(rows.table.columns, rows.to_arrays(), strict=True))
        columns = []
        for mapping in mappings:
            column = mapping.column
            if key_texts and column.role == "key" and mapping.constraints.type in TEXT_TYPES:
                columns.append(key_texts[column.name].take(rows.case_indices))
            else:
                columns.append(format_values(self.backend, mapping, arrays[column]))
        return columns


def _build_key_batch(rows: TableBatch, target_parts: list[StringArray]) -> RecordBatch:
    """Return each case's key as the source has it, then its parts as the target has them."""
    source_parts = [values for _, values in rows.get_columns_by_role("key")]
    if rows.table.flat_path:
        _, first_rows = np.unique(rows.case_indices, return_index=True)
        source_parts = [values.take(first_rows) for values in source_parts]
        target_parts = [values.take(first_rows) for values in target_parts]
    part_columns = {str(index): values for index, values in enumerate(target_parts)}
    return pa.record_batch({"key": join_key_parts(rows.key_texts or source_parts), **part_columns})


def assign_run_constants(
    backend: Backend, table: TargetTable, run_metadata: RunMetadata
) -> TargetTable:
    """Return `table` with the values of its run columns, if the backend sends those only once."""
    if not backend.has_load_constants:
        return table
    texts_by_role = {"run": run_metadata.run_id, "stamp": run_metadata.start_time}
    mappings = []
    for mapping in table.mappings:
        constant = texts_by_role.get(mapping.column.role)
        if constant is not None:
            constant = format_values(backend, mapping, to_string_array([constant]))[0].as_py()
        mappings.append(replace(mapping, constant=constant))
    return replace(table, mappings=tuple(mappings))


def format_values(backend: Backend, mapping: ColumnMapping, values: StringArray) -> StringArray:
    """Convert canonical values to the text that the target column accepts."""
    source_type = mapping.column.data_type.type
    target_type = mapping.constraints.type
    if target_type in TEXT_TYPES:
        return values
    if source_type not in (target_type, "boolean"):
        values = convert_column(values, DataType(target_type), UTC)[0]
    if "boolean" in (source_type, target_type):
        is_true = pc.equal(values, to_string_scalar("true"))
        return pc.if_else(is_true, to_string_scalar("1"), to_string_scalar("0"))
    if separator := mapping.constraints.decimal_separator:
        # A currency without decimal places may have no separator.
        values = pc.replace_substring_regex(values, r"\.0*$", "")
        return pc.replace_substring(values, ".", separator)
    return backend.format_datetimes(values) if target_type == "datetime" else values
