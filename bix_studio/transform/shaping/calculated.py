"""Evaluates calculated columns with DuckDB. A row's result never depends on another row."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from bix_studio.formatting import truncate_text
from bix_studio.plan.expressions import (
    MAX_DECIMAL_DIGITS,
    SqlColumns,
    compile_expression,
    find_input_names,
    get_connection,
    get_sql_type,
    quote_name,
)
from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS
from bix_studio.plan.tables import Column
from bix_studio.rules.value_types import DataType
from bix_studio.transform.arrow_strings import STRING_TYPE, to_mask, to_string_scalar
from bix_studio.transform.batch import Indices, StringArray, ValueIssue
from bix_studio.transform.flatten import TableBatch
from bix_studio.transform.shaping.aggregates import get_scales
from bix_studio.transform.type_conversion import convert_column

FAILED_REASON = "the expression failed for these values, as in a division by zero or an overflow"
INEXACT_REASON = "the result is not exact; use round(), or the type double"

# A query returns null for a failure. Any other result starts with one of these tags.
_VALUE_TAG = "v"
_NULL_TAG = "n"
_INEXACT_TAG = "x"
# A floating-point result counts as exact if it has this many fewer digits than a double holds.
_GUARD_DIGITS = 3

type _Inputs = list[tuple[Column, StringArray]]


def add_calculated_columns(rows: TableBatch) -> tuple[TableBatch, list[ValueIssue]]:
    """Append the calculated columns, which `rows` lacks. Each may use those before it."""
    issues = []
    for column in rows.table.columns[len(rows.columns) :]:
        assert column.calculation is not None
        available = {
            input_column.name: (input_column, values)
            for input_column, values in zip(rows.table.columns, rows.columns, strict=False)
            if not isinstance(values, str)
        }
        expression = column.calculation.expression
        inputs = [available[name] for name in find_input_names(expression, list(available))]
        results = _evaluate_expression(expression, column.data_type, inputs, len(rows))
        has_value = pc.starts_with(results, _VALUE_TAG)
        texts = pc.if_else(has_value, pc.utf8_slice_codeunits(results, 1), to_string_scalar(None))
        values, reasons = convert_column(texts, column.data_type, UTC)
        for row in np.flatnonzero(to_mask(results.is_null())).tolist():
            reasons[row] = FAILED_REASON
        for row in np.flatnonzero(to_mask(pc.equal(results, _INEXACT_TAG))).tolist():
            reasons[row] = INEXACT_REASON
        issues += [
            ValueIssue(
                path=column.path,
                table_path=rows.table.path,
                row=row,
                value=texts[row].as_py() or _describe_inputs(inputs, row),
                reason=reason,
            )
            for row, reason in sorted(reasons.items())
        ]
        rows = replace(rows, columns=[*rows.columns, values])
    return rows, issues


def _describe_inputs(inputs: _Inputs, row: int) -> str:
    return ", ".join(
        f"{column.name}={truncate_text(str(values[row].as_py() or ''), 40)}"
        for column, values in inputs
    )


def _evaluate_expression(
    expression: str, result_type: DataType, inputs: _Inputs, row_count: int
) -> StringArray:
    """Return the tagged result of each row."""
    if not row_count:
        return pa.array([], STRING_TYPE)
    arrays = {f"c{index}": values for index, (_, values) in enumerate(inputs)}
    table = pa.table(arrays or {"unused": pa.nulls(row_count, STRING_TYPE)})
    results = []
    row_groups = []
    for rows, data_types in _group_by_scales(inputs, row_count):
        row_groups.append(rows)
        names = (column.name for column, _ in inputs)
        columns = tuple(zip(names, map(get_sql_type, data_types), strict=True))
        try:
            if any((data_type.scale or 0) > MAX_DECIMAL_DIGITS for data_type in data_types):
                raise ValueError("An input has too many decimal places.")
            query = _build_query(expression, columns, result_type)
        except ValueError:  # A product of these scales has too many decimal places, too.
            results.append(pa.nulls(len(rows), STRING_TYPE))
        else:
            results.append(_run_query(query, table if len(rows) == row_count else table.take(rows)))
    if len(results) == 1:
        return results[0]
    return pa.concat_arrays(results).take(np.argsort(np.concatenate(row_groups)))


def _group_by_scales(inputs: _Inputs, row_count: int) -> Iterator[tuple[Indices, list[DataType]]]:
    """Yield the rows whose decimals have the same scales, so that no input has to be rounded."""
    scales_by_input = {
        index: np.minimum(get_scales(values), MAX_DECIMAL_DIGITS + 1)
        for index, (column, values) in enumerate(inputs)
        if column.data_type.type == "decimal" and column.data_type.scale is None
    }
    group_numbers = np.zeros(row_count, np.int64)
    for scales in scales_by_input.values():
        combined = group_numbers * (MAX_DECIMAL_DIGITS + 2) + scales
        group_numbers = np.unique(combined, return_inverse=True)[1]
    for group_number in range(group_numbers.max() + 1):
        rows = np.flatnonzero(group_numbers == group_number)
        data_types = [column.data_type for column, _ in inputs]
        for index, scales in scales_by_input.items():
            data_types[index] = DataType("decimal", scale=int(scales[rows[0]]))
        yield rows, data_types


def _build_query(expression: str, columns: SqlColumns, result_type: DataType) -> str:
    """Build the query of the table `inputs`, whose text columns are named c0, c1 and so on."""
    compiled = compile_expression(expression, columns)
    select_list = []
    is_valid = ["true"]
    for index, (name, sql_type) in enumerate(columns):
        cast = f"TRY_CAST(inputs.c{index} AS {sql_type})"
        select_list.append(f"{cast} AS {quote_name(name)}")
        is_valid.append(f"(inputs.c{index} IS NULL OR {cast} IS NOT NULL)")
    select_list.append(f'{" AND ".join(is_valid)} AS "inputs are valid"')
    value = f"({compiled.sql})"
    result = f"'{_VALUE_TAG}' || CAST({value} AS VARCHAR)"
    if compiled.is_approximate and result_type.type in ("integer", "decimal"):
        result = _build_exactness_check(value, columns, result_type)
    return (
        f"SELECT CASE WHEN \"inputs are valid\" THEN TRY(coalesce({result}, '{_NULL_TAG}')) END"
        f" FROM (SELECT {', '.join(select_list)} FROM inputs)"
    )


def _build_exactness_check(value: str, columns: SqlColumns, result_type: DataType) -> str:
    """Format the double `value`, unless it or an input has more digits than a double keeps."""
    exact_digits = DOUBLE_EXACT_DIGITS - _GUARD_DIGITS
    text = f"printf('%.{DOUBLE_EXACT_DIGITS}g', {value})"
    conditions = [
        f"{text} <> printf('%.{exact_digits}g', {value})",
        f"abs({value}) >= 1e{exact_digits - (result_type.scale or 0)}",
        *(
            f"length(trim(replace(CAST(abs({quote_name(name)}) AS VARCHAR), '.', ''), '0'))"
            f" > {DOUBLE_EXACT_DIGITS}"
            for name, sql_type in columns
            if sql_type.startswith(("DECIMAL", "BIGINT"))
        ),
    ]
    return (
        f"CASE WHEN NOT isfinite({value}) THEN '{_VALUE_TAG}' || {text}"
        f" WHEN {' OR '.join(conditions)} THEN '{_INEXACT_TAG}' ELSE '{_VALUE_TAG}' || {text} END"
    )


def _run_query(query: str, inputs: pa.Table) -> StringArray:
    """Run `query`, and bisect `inputs` after an error that TRY does not catch."""
    connection = get_connection()
    connection.register("inputs", inputs)
    try:
        return connection.sql(query).to_arrow_table()[0].combine_chunks()
    except duckdb.Error:
        if len(inputs) == 1:
            return pa.nulls(1, STRING_TYPE)
    finally:
        connection.unregister("inputs")
    middle = len(inputs) // 2
    return pa.concat_arrays(
        [_run_query(query, inputs[:middle]), _run_query(query, inputs[middle:])]
    )
