"""The profile of one output column, from a preview's rows or from the whole source."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

from bix_studio.engine.all_properties import expand_all_properties
from bix_studio.engine.design.preview import SEARCH_CHUNK_SIZE, Preview, create_preview_metadata
from bix_studio.engine.endpoints import open_source
from bix_studio.engine.extraction import (
    build_extraction_pipeline,
    build_filter_context,
    require_valid_rule,
)
from bix_studio.errors import UsageError
from bix_studio.formatting import format_count, suggest_names
from bix_studio.plan.columns import Column
from bix_studio.plan.tables import Plan
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import format_path, get_source_path
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.value_types import NUMERIC_TYPES, get_sort_key_function
from bix_studio.transform.batch import Reject
from bix_studio.transform.flatten import select_cases

FREQUENT_VALUE_COUNT = 10
HISTOGRAM_BIN_COUNT = 20
_TEMPORAL_TYPES = ("date", "datetime", "time")


@dataclass(frozen=True)
class ColumnQuality:
    """How many values of a column are valid, are null or empty, and reject their case."""

    valid_count: int = 0
    empty_count: int = 0
    rejected_count: int = 0

    def __str__(self) -> str:
        return (
            f"{self.valid_count:,} valid, {self.empty_count:,} empty,"
            f" {self.rejected_count:,} would be rejected"
        )


@dataclass(frozen=True, kw_only=True)
class ColumnProfile:
    """Exact statistics of a column's non-empty values in `case_count` cases."""

    column: Column
    case_count: int
    is_complete: bool  # Every matching case was read.
    quality: ColumnQuality
    distinct_count: int
    frequent_values: list[tuple[str, int]]
    value_range: tuple[str, str] | None
    histogram: list[int]  # Equal-width bins of the values or, for text, of their lengths.
    histogram_range: tuple[str, str] | None

    @property
    def coverage(self) -> str:
        """Which cases the profile describes."""
        cases = format_count(self.case_count, "matching case")
        return f"Whole source: {cases}" if self.is_complete else f"Sample: the first {cases}"


def measure_preview_quality(preview: Preview) -> list[list[ColumnQuality]]:
    """Return the quality of each column of each table of `preview`."""
    reject_counts = Counter(reject.property for reject in preview.rejects)
    qualities = []
    for table in preview.tables:
        table_qualities = []
        for index, column in enumerate(table.table.columns):
            valid_count = sum(1 for row in table.rows if row[index])
            rejected_count = _count_rejects(column, reject_counts)
            table_qualities.append(
                ColumnQuality(valid_count, len(table.rows) - valid_count, rejected_count)
            )
        qualities.append(table_qualities)
    return qualities


def is_rejected_by(column: Column, reject: Reject) -> bool:
    """Return whether a value of `column` caused `reject`."""
    return bool(_count_rejects(column, {reject.property: 1}))


def profile_preview_column(preview: Preview, table_name: str, column_name: str) -> ColumnProfile:
    """Profile a column in the rows of `preview`."""
    table_index, column_index = find_column(preview.plan, table_name, column_name)
    table = preview.tables[table_index]
    with closing(_ValueCounter(table.table.columns[column_index])) as counter:
        counter.add_values((row[column_index] for row in table.rows), preview.rejects)
        case_count = preview.case_count + len(preview.rejects)
        is_complete = preview.is_complete and not preview.is_one_case
        return counter.build_profile(case_count, is_complete=is_complete)


def profile_source_column(
    rule: Rule,
    table_name: str | None,
    column_name: str,
    on_progress: Callable[[int], None] = lambda case_count: None,
) -> ColumnProfile:
    """Profile a column in every matching case. `on_progress` may raise to cancel."""
    require_valid_rule(rule)
    options = RunOptions()
    with open_source(rule) as source:
        rule = expand_all_properties(rule, options, source, full_scan=False)
        context = build_filter_context(rule, options, source)
        pipeline = build_extraction_pipeline(
            rule, options, source, context, create_preview_metadata(rule)
        )
        plan = pipeline.extractor.plan
        table_index, column_index = find_column(plan, table_name, column_name)
        chunks = pipeline.reader.iter_chunks(pipeline.reader.estimate_size(), SEARCH_CHUNK_SIZE)
        case_count = 0
        with closing(_ValueCounter(plan.tables[table_index].columns[column_index])) as counter:
            for batch in pipeline.iter_batches(chunks):
                result = pipeline.extractor.extract_batch(batch)
                case_mask = result.match_mask.copy()
                case_count += int(case_mask.sum())
                rejects = [reject for index, reject in result.rejects.items() if case_mask[index]]
                case_mask[list(result.rejects)] = False
                rows = select_cases(result.tables, case_mask)[table_index]
                counter.add_values(rows.to_arrays()[column_index].to_pylist(), rejects)
                on_progress(case_count)
            return counter.build_profile(case_count, is_complete=True)


def find_column(plan: Plan, table_name: str | None, column_name: str) -> tuple[int, int]:
    """Return the table and column indexes of a column. Without `table_name`, the first is used."""
    names = []
    for table_index, table in enumerate(plan.tables):
        if table_name in (None, table.name):
            for column_index, column in enumerate(table.columns):
                if column.name == column_name:
                    return table_index, column_index
                names.append(column.name)
    owner = f"The table {table_name}" if table_name else "The output"
    raise UsageError(f"{owner} has no column {column_name}.", suggest_names(column_name, names))


def _count_rejects(column: Column, reject_counts: Mapping[str, int]) -> int:
    if column.role not in ("key", "value"):
        return 0
    names = {format_path(column.path), format_path(get_source_path(column.source_path))}
    return sum(reject_counts.get(name, 0) for name in names)


class _ValueCounter:
    """Counts values in a temporary SQLite database, which spills to disk to keep memory flat."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._empty_count = 0
        self._rejected_count = 0
        self._is_ordered = column.data_type.type in (*NUMERIC_TYPES, *_TEMPORAL_TYPES)
        if column.data_type.type in NUMERIC_TYPES:
            position = "CAST(value AS REAL)"
        elif column.data_type.type in _TEMPORAL_TYPES:
            position = "julianday(value)"
        else:
            position = "length(value)"
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE counts (value TEXT PRIMARY KEY, frequency INTEGER,"
            f" position AS ({position})) WITHOUT ROWID"
        )

    def add_values(self, values: Iterable[str | None], rejects: Iterable[Reject]) -> None:
        counts = Counter(values)
        self._empty_count += counts.pop(None, 0) + counts.pop("", 0)
        self._rejected_count += sum(is_rejected_by(self._column, reject) for reject in rejects)
        self._database.executemany(
            "INSERT INTO counts VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET frequency = frequency + excluded.frequency",
            counts.items(),
        )

    def build_profile(self, case_count: int, *, is_complete: bool) -> ColumnProfile:
        execute = self._database.execute
        distinct_count, valid_count, low, high = execute(
            "SELECT count(*), coalesce(sum(frequency), 0), min(position), max(position) FROM counts"
        ).fetchone()
        frequent_values = execute(
            "SELECT value, frequency FROM counts ORDER BY frequency DESC, value LIMIT ?",
            [FREQUENT_VALUE_COUNT],
        ).fetchall()
        value_range = None
        histogram_range = None
        if distinct_count:
            value_range = self._fetch_range(low, high)
            histogram_range = value_range
            if not self._is_ordered:
                histogram_range = (f"{low:,}", format_count(high, "character"))
        return ColumnProfile(
            column=self._column,
            case_count=case_count,
            is_complete=is_complete,
            quality=ColumnQuality(valid_count, self._empty_count, self._rejected_count),
            distinct_count=distinct_count,
            frequent_values=frequent_values,
            value_range=value_range,
            histogram=self._build_histogram(low, high) if distinct_count else [],
            histogram_range=histogram_range,
        )

    def close(self) -> None:
        self._database.close()

    def _fetch_range(self, low: float, high: float) -> tuple[str, str]:
        if not self._is_ordered:
            first, last = self._database.execute(
                "SELECT min(value), max(value) FROM counts"
            ).fetchone()
            return first, last
        # A position is rounded, so several values may share an extreme one.
        rows = self._database.execute(
            "SELECT value FROM counts WHERE position IN (?, ?)", [low, high]
        )
        values = sorted(
            (value for (value,) in rows), key=get_sort_key_function(self._column.data_type)
        )
        return values[0], values[-1]

    def _build_histogram(self, low: float, high: float) -> list[int]:
        bin_count = HISTOGRAM_BIN_COUNT if high > low else 1
        if self._column.data_type.type == "integer" or not self._is_ordered:
            bin_count = int(min(bin_count, high - low + 1))
        rows = self._database.execute(
            "SELECT min(CAST((position - ?1) * ?2 AS INTEGER), ?3), sum(frequency)"
            " FROM counts GROUP BY 1",
            [low, bin_count / (high - low or 1), bin_count - 1],
        )
        counts = dict(rows.fetchall())
        return [counts.get(index, 0) for index in range(bin_count)]
