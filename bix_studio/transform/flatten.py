"""Flattening of a batch of cases into the rows of the plan's tables; keys and row hashes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from bix_studio.plan.tables import Column, ColumnRole, Plan, Table
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.property_path import CASE_PATH, PropertyPath, format_path
from bix_studio.transform.arrow_strings import (
    concat_by_parent,
    concat_columns,
    join_columns,
    quote_csv_fields,
    to_string_scalar,
)
from bix_studio.transform.batch import CaseBatch, Indices, Mask, StringArray


@dataclass(frozen=True)
class TableBatch:
    """The rows of one output table for one batch of cases."""

    table: Table
    columns: list[StringArray | str]  # as in `table.columns`; a `str` is the same for every row
    case_indices: Indices
    parent_indices: Indices  # each row's index in the parent table
    # In the main table: the key parts of each case as the source has them, if any key has a type.
    key_texts: Sequence[StringArray] = ()

    def __len__(self) -> int:
        return len(self.case_indices)

    @property
    def case_count(self) -> int:
        """The number of cases in the main table, which has at least one row for each."""
        return int(self.case_indices[-1]) + 1 if len(self) else 0

    def get_columns_by_role(self, *roles: ColumnRole) -> list[tuple[Column, StringArray]]:
        """Return each column that has one of `roles`, with its values."""
        pairs = zip(self.table.columns, self.columns, strict=True)
        return [(column, values) for column, values in pairs if column.role in roles]

    def to_arrays(self) -> list[StringArray]:
        """Return every column as an array, repeating the constant ones."""
        return [
            pa.repeat(to_string_scalar(values), len(self)) if isinstance(values, str) else values
            for values in self.columns
        ]


def flatten_batch(
    plan: Plan,
    batch: CaseBatch,
    key_parts: Sequence[StringArray],
    converted_values: Mapping[PropertyPath, StringArray],
    run_metadata: RunMetadata,
) -> list[TableBatch]:
    """Return the rows of each linked table of `plan`, without their calculated columns."""
    # The columns that identify a row: the case key, then the subscript of each enclosing list.
    row_keys: dict[PropertyPath, list[StringArray]] = {CASE_PATH: list(key_parts)}
    table_batches = []
    for table in plan.linked_tables:
        level = batch.levels[table.path]
        if table.parent_path is not None:
            parent_indices = pa.array(level.parent_indices)
            parent_keys = [values.take(parent_indices) for values in row_keys[table.parent_path]]
            row_keys[table.path] = [*parent_keys, level.subscripts]
        columns = [
            *row_keys[table.path],
            *get_run_values(table, run_metadata),
            *(converted_values[column.path] for column in table.columns if column.selection),
        ]
        table_batches.append(TableBatch(table, columns, level.case_indices, level.parent_indices))
    return table_batches


def get_run_values(table: Table, run_metadata: RunMetadata) -> list[str]:
    """Return the values of the run columns of `table`, which may have none."""
    if not table.get_columns_by_role("run"):
        return []
    return [run_metadata.run_id, run_metadata.start_time]


def select_cases(table_batches: list[TableBatch], case_mask: Mask) -> list[TableBatch]:
    """Return the rows of the cases in `case_mask`, with case and parent indices renumbered."""
    if case_mask.all():
        return table_batches
    new_indices: dict[PropertyPath, Indices] = {CASE_PATH: np.cumsum(case_mask) - 1}
    selected_batches = []
    for rows in table_batches:
        row_mask = case_mask[rows.case_indices]
        if rows.table.path:
            new_indices[rows.table.path] = np.cumsum(row_mask) - 1
        arrow_mask = pa.array(row_mask)
        columns = [
            values if isinstance(values, str) else values.filter(arrow_mask)
            for values in rows.columns
        ]
        parent_path = rows.table.parent_path or CASE_PATH
        selected_batches.append(
            TableBatch(
                table=rows.table,
                columns=columns,
                case_indices=new_indices[CASE_PATH][rows.case_indices[row_mask]],
                parent_indices=new_indices[parent_path][rows.parent_indices[row_mask]],
                key_texts=[texts.filter(case_mask) for texts in rows.key_texts],
            )
        )
    return selected_batches


def join_key_parts(key_parts: Sequence[StringArray]) -> StringArray:
    """Join the parts of a composite key with `!`, as Pega does, escaping `!` and backslashes."""
    if len(key_parts) == 1:
        return key_parts[0]
    escaped_parts = [pc.replace_substring_regex(part, r"[\\!]", r"\\\0") for part in key_parts]
    return join_columns(escaped_parts, "!")


def split_key(key: str, part_count: int) -> list[str]:
    """Split a key of `part_count` parts, the inverse of `join_key_parts`."""
    if part_count == 1:
        return [key]
    escaped_parts = re.findall(r"(?s)((?:\\.|[^!\\])*)!", f"{key}!")
    return [re.sub(r"\\(.)", r"\1", part) for part in escaped_parts]


def compute_row_hashes(table_batches: list[TableBatch]) -> list[bytes]:
    """Return a hash of each case's values and child rows.

    The hash does not depend on column names, column order or null values. The state database
    stores these hashes, so a change to the hashed text makes every case appear modified.
    """
    case_count = table_batches[0].case_count
    table_texts = []
    for rows in sorted(table_batches, key=lambda rows: rows.table.path):
        if parts := _serialize_cells(rows):
            row_texts = concat_columns(*parts, null="")
            table_texts.append(concat_by_parent(row_texts, rows.case_indices, case_count))
    empty_strings = pa.repeat(to_string_scalar(""), case_count)
    case_texts = concat_columns(empty_strings, *table_texts).cast(pa.binary())
    return list(map(xxh3_128_digest, case_texts.to_pylist()))


def _serialize_cells(rows: TableBatch) -> list[StringArray | str]:
    """Return the parts of each row's hashed text: a path tag and the quoted value, per cell."""
    parts: list[StringArray | str] = []
    columns = rows.get_columns_by_role("subscript", "value")
    for column, values in sorted(columns, key=lambda pair: pair[0].path):
        path_tag = f",{xxh3_64_hexdigest(format_path(column.path).encode())[:8]}"
        if values.null_count:  # Concatenate first, so that a null value drops its tag too.
            parts.append(concat_columns(path_tag, quote_csv_fields(values)))
        else:
            parts += [path_tag, quote_csv_fields(values)]
    return parts
