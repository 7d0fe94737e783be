"""Reads which runs and cases a database target contains. It changes nothing."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import batched
from typing import NamedTuple

import sqlalchemy as sa

from bix_studio.databases.expressions import SqlExpression, build_labeled_select
from bix_studio.databases.target_table import ColumnMapping, TargetTable
from bix_studio.errors import ConversionError
from bix_studio.outputs.database.statements import build_equality
from bix_studio.rules.value_types import NUMERIC_TYPES, TEXT_TYPES, DataType, normalize_value
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.flatten import join_key_parts, split_key

ROWS_PER_FETCH = 10_000
TERMS_PER_SUM = 50  # SQLite limits the depth of an expression.

_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class RunMarker(NamedTuple):
    """The run columns of a row. A column that the table lacks is None."""

    run_id: str | None
    start_time: datetime | None


class CaseRows(NamedTuple):
    """The rows that one run wrote to one table for one case."""

    key: str
    marker: RunMarker
    row_count: int
    value_count: int  # The values of properties that are not null.


def has_run_marker(table: TargetTable) -> bool:
    """Return whether `table` has the run identifier or the extract time."""
    return bool(table.get_mappings_by_role("run", "stamp"))


def list_recorded_runs(
    connection: sa.Connection, extract_time_table: TargetTable, rule_key: str
) -> list[RunMarker] | None:
    """Return the rule's rows of `pr_extract_time`; None if that table cannot identify them."""
    clause = extract_time_table.build_clause()
    columns = {item.column.name: clause.c[item.name] for item in extract_time_table.mappings}
    if not {"pyRuleId", "pxRunIdentifier", "pyLastUpdateTime"} <= columns.keys():
        return None
    statement = sa.select(columns["pxRunIdentifier"], columns["pyLastUpdateTime"])
    rows = connection.execute(statement.where(build_equality(columns["pyRuleId"], rule_key)))
    return [_parse_marker(run_id, start_time) for run_id, start_time in rows]


def list_foreign_run_ids(
    connection: sa.Connection, extract_time_table: TargetTable, rule_key: str, prefix: str
) -> list[str]:
    """Return the identifiers that start with `prefix` among other rules' recorded runs."""
    clause = extract_time_table.build_clause()
    columns = {item.column.name: clause.c[item.name] for item in extract_time_table.mappings}
    statement = sa.select(columns["pxRunIdentifier"]).where(
        ~build_equality(columns["pyRuleId"], rule_key)
    )
    run_ids = (str(run_id).rstrip(" ") for run_id in connection.execute(statement).scalars())
    return [run_id for run_id in run_ids if run_id.startswith(prefix)]


def count_rows_by_run(connection: sa.Connection, table: TargetTable) -> dict[RunMarker, int]:
    """Count the rows of each run. The index on the run identifier covers this query."""
    clause = table.build_clause()
    run_id, start_time = _get_marker_columns(table, clause)
    markers = {"run_id": run_id} if run_id is not None else {"start_time": start_time}
    columns = {name: column for name, column in markers.items() if column is not None}
    statement = sa.select(sa.func.count(), *columns.values()).select_from(clause)
    return {
        _parse_marker(**dict(zip(columns, values, strict=True))): row_count
        for row_count, *values in connection.execute(statement.group_by(*columns.values()))
    }


def count_rows_up_to(
    connection: sa.Connection, table: TargetTable, run_ids: Sequence[str], limit: int
) -> list[int]:
    """Count up to `limit` rows of each of `run_ids`, or of a table without a run identifier."""
    clause = table.build_clause()
    run_id_column, _ = _get_marker_columns(table, clause)
    rows = build_labeled_select([sa.literal_column("1")]).select_from(clause).limit(limit)
    selections = [rows]
    if run_id_column is not None:
        selections = [rows.where(build_equality(run_id_column, run_id)) for run_id in run_ids]
    if not selections:
        return []
    counts = (
        sa.select(sa.func.count()).select_from(selection.subquery()).scalar_subquery()
        for selection in selections
    )
    return list(connection.execute(build_labeled_select(counts)).one())


def iter_case_rows(connection: sa.Connection, table: TargetTable) -> Iterator[CaseRows]:
    """Yield the counts of every case and run in `table`, in flat memory."""
    clause = table.build_clause()
    key_mappings = table.get_mappings_by_role("key")
    key_columns = [clause.c[mapping.name] for mapping in key_mappings]
    markers = _get_marker_columns(table, clause)
    value_columns = [clause.c[mapping.name] for mapping in table.get_mappings_by_role("value")]
    value_counts = [
        sa.func.sum(sum(map(_build_presence_flag, columns), start=sa.literal_column("0")))
        for columns in batched(value_columns, TERMS_PER_SUM, strict=False)
    ]
    selected_markers = [sa.null() if column is None else column for column in markers]
    statement = build_labeled_select(
        [*selected_markers, sa.func.count(), *key_columns, *value_counts]
    ).group_by(*key_columns, *(column for column in markers if column is not None))
    result = connection.execute(statement, execution_options={"yield_per": ROWS_PER_FETCH})
    parsed_markers: dict[tuple[object, object], RunMarker] = {}
    for rows in result.partitions(ROWS_PER_FETCH):
        run_ids, start_times, row_counts, *other_columns = zip(*rows, strict=True)
        keys = _join_normalized_keys(key_mappings, other_columns[: len(key_mappings)])
        count_columns = other_columns[len(key_mappings) :]
        for index, marker_values in enumerate(zip(run_ids, start_times, strict=True)):
            if marker_values not in parsed_markers:
                parsed_markers[marker_values] = _parse_marker(*marker_values)
            value_count = int(sum(column[index] for column in count_columns))
            yield CaseRows(
                keys[index], parsed_markers[marker_values], row_counts[index], value_count
            )


def normalize_key(table: TargetTable, key: str, *, zone: tzinfo) -> str:
    """Return the text that `iter_case_rows` yields for a case that has `key` in its source."""
    mappings = table.get_mappings_by_role("key")
    parts = split_key(key, len(mappings))
    if len(parts) != len(mappings):  # A surrogate key.
        return key
    for index, mapping in enumerate(mappings):
        if mapping.constraints.type not in TEXT_TYPES:
            with suppress(ConversionError):
                parts[index] = normalize_value(parts[index], mapping.column.data_type, zone) or ""
    if len(parts) == 1:
        return _normalize_key_part(mappings[0], parts[0], folds_uuid=True)
    return _join_normalized_keys(mappings, [[part] for part in parts], folds_uuid=True)[0]


def _join_normalized_keys(
    mappings: Sequence[ColumnMapping],
    columns: Sequence[Sequence[object]],
    *,
    folds_uuid: bool = False,
) -> list[str]:
    parts = [
        to_string_array(
            [_normalize_key_part(mapping, str(value), folds_uuid=folds_uuid) for value in column]
        )
        for mapping, column in zip(mappings, columns, strict=True)
    ]
    return [key or "" for key in join_key_parts(parts).to_pylist()]


def _normalize_key_part(mapping: ColumnMapping, text: str, *, folds_uuid: bool) -> str:
    value_type = mapping.constraints.type
    if value_type in TEXT_TYPES:  # This includes UUID columns, which return lower case.
        return text.lower() if folds_uuid and _UUID_PATTERN.fullmatch(text) else text
    with suppress(ConversionError):
        text = normalize_value(text, DataType(value_type)) or text
    if value_type in NUMERIC_TYPES and re.fullmatch(r"-?\d+\.\d+", text):
        return text.rstrip("0").removesuffix(".")
    return text


def _build_presence_flag(column: SqlExpression) -> SqlExpression:
    """Unlike COUNT(column), this is valid for large object types."""
    return sa.case((column.is_(None), sa.literal_column("0")), else_=sa.literal_column("1"))


def _get_marker_columns(
    table: TargetTable, clause: sa.TableClause
) -> tuple[SqlExpression | None, SqlExpression | None]:
    columns = {mapping.column.role: clause.c[mapping.name] for mapping in table.mappings}
    return columns.get("run"), columns.get("stamp")


def _parse_marker(run_id: object = None, start_time: object = None) -> RunMarker:
    timestamp = None
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(str(start_time))
        timestamp = timestamp.replace(tzinfo=timestamp.tzinfo or UTC)
    return RunMarker(None if run_id is None else str(run_id).rstrip(" "), timestamp)
