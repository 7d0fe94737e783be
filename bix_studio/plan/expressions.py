"""Checks the expression of a calculated column, and compiles it to a DuckDB query.

An expression may use only its row's columns and the functions in FUNCTION_NAMES, none of which
depends on a file, the network, the clock, a setting or another row.
"""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

lazy import duckdb

from bix_studio.formatting import suggest_names, truncate_text
from bix_studio.plan.columns import Column
from bix_studio.rules.model import ValueType
from bix_studio.rules.value_types import DataType

MAX_EXPRESSION_LENGTH = 10_000
MAX_DECIMAL_DIGITS = 38

FUNCTION_NAMES = (
    *("abs", "ceil", "ceiling", "exp", "floor", "ln", "log", "log10", "mod", "pow", "power"),
    *("round", "round_even", "sign", "sqrt", "trunc"),
    *("coalesce", "greatest", "if", "ifnull", "least", "nullif"),
    *("concat", "concat_ws", "contains", "ends_with", "format", "instr", "left", "len", "length"),
    *("lower", "lpad", "ltrim", "md5", "position", "printf", "regexp_extract", "regexp_full_match"),
    *("regexp_matches", "regexp_replace", "replace", "reverse", "right", "rpad", "rtrim"),
    *("sha256", "split_part", "starts_with", "strip_accents", "strpos", "substr", "substring"),
    *("translate", "trim", "upper", "json_extract_string"),
    *("date_add", "date_diff", "date_part", "date_sub", "date_trunc", "datediff", "day", "dayname"),
    *("dayofweek", "dayofyear", "epoch", "epoch_ms", "hour", "isodow", "isoyear", "last_day"),
    *("make_date", "make_timestamp", "minute", "month", "monthname", "quarter", "second"),
    *("strftime", "strptime", "timezone", "try_strptime", "week", "year"),
)
# The functions that the parser substitutes for operators, INTERVAL and LIKE ... ESCAPE.
_SYNTAX_FUNCTION_PATTERN = re.compile(
    r"\W+|to_(year|quarter|month|week|day|hour|minute|second|millisecond)s|(not_)?i?like_escape"
)
_ALLOWED_NODE_CLASSES = (
    *("BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"),
    *("FUNCTION", "OPERATOR", "TYPE"),
)
_BRANCHING_FUNCTION_NAMES = ("greatest", "least")
_ROUNDING_FUNCTION_NAMES = ("ceil", "ceiling", "floor", "round", "round_even", "trunc")
_FLOAT_TYPES = ("DOUBLE", "FLOAT")
_OPERAND_KEYS = {"COMPARISON": ("left", "right"), "BETWEEN": ("input", "lower", "upper")}
_SQL_TYPES: dict[ValueType, str] = {
    "text": "VARCHAR",
    "json": "VARCHAR",
    "integer": "BIGINT",
    "double": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "datetime": "TIMESTAMP",
    "time": "TIME",
}
_CONNECTION_SETTINGS = (
    "SET TimeZone = 'UTC'; SET temp_directory = ''; SET enable_external_access = false;"
    " SET ieee_floating_point_ops = false; SET lock_configuration = true"
)
# As doubles, 2.01 / 2 is 1.00499999999999989 and 0.3 / 0.1 is 2.9999999999999996. These macros
# remove that representation error before rounding or comparing. A lambda evaluates x only once.
_MACRO_DEFINITIONS = (
    """CREATE MACRO correct_float(x) AS list_transform([x::DOUBLE], lambda v:
        CASE WHEN abs(v) < 1e14 THEN printf('%.15g', v)::DOUBLE ELSE v END)[1]""",
    # The text of x for a cast to `scale`. It is invalid if the cast would invent digits.
    """CREATE MACRO format_float(x, scale) AS list_transform([x::DOUBLE], lambda v:
        CASE WHEN abs(v) >= pow(10, 15 - scale)
            AND (abs(v) >= 1e12 OR printf('%.15g', v) <> printf('%.12g', v)) THEN 'inexact'
        WHEN abs(v) >= 1e14 THEN printf('%.0f', v)
        ELSE printf('%.15g', v) END)[1]""",
    *(
        f"""CREATE MACRO {name}_float(x, scale := 0) AS round({name}(
            correct_float(x * pow(10, scale)){", 0" if name == "round_even" else ""}
        ) / pow(10, scale), scale)"""
        for name in _ROUNDING_FUNCTION_NAMES
    ),
)

type _Node = dict[str, Any]  # A node of DuckDB's syntax tree, as JSON.
type SqlColumns = tuple[tuple[str, str], ...]  # The name and SQL type of each input.

_thread_state = threading.local()


class CompiledExpression(NamedTuple):
    """An expression that is safe to embed in a query, with the SQL type of its result."""

    sql: str
    result_type: str

    @property
    def is_approximate(self) -> bool:
        """Whether the result is a floating-point number, as that of a division is."""
        return self.result_type in _FLOAT_TYPES

    @property
    def value_type(self) -> ValueType:
        """The column type that suits the result."""
        if self.is_approximate or self.result_type.startswith("DECIMAL"):
            return "decimal"
        if self.result_type.startswith("TIMESTAMP"):
            return "datetime"
        if self.result_type.endswith(("INT", "INTEGER")):
            return "integer"
        matches = (name for name, sql_type in _SQL_TYPES.items() if sql_type == self.result_type)
        return next(matches, "text")


def get_connection() -> duckdb.DuckDBPyConnection:
    """Return this thread's connection, which cannot read files or load extensions."""
    if not hasattr(_thread_state, "connection"):
        _thread_state.connection = duckdb.connect(
            config={
                "threads": 1,
                "memory_limit": "256MB",
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        _thread_state.connection.execute(";".join((_CONNECTION_SETTINGS, *_MACRO_DEFINITIONS)))
    connection: duckdb.DuckDBPyConnection = _thread_state.connection
    return connection


def get_sql_type(data_type: DataType) -> str:
    """Return the DuckDB type of a column. A decimal without a scale has none after the point."""
    if data_type.type == "decimal":
        return f"DECIMAL({MAX_DECIMAL_DIGITS}, {min(data_type.scale or 0, MAX_DECIMAL_DIGITS)})"
    return _SQL_TYPES[data_type.type]


def quote_name(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def find_input_names(expression: str, column_names: Sequence[str]) -> list[str]:
    """Return those of `column_names` that `expression` uses.

    Raises ValueError, with a message for the user, if it is invalid or uses anything else.
    """
    names_by_key = {name.casefold(): name for name in column_names}
    input_names: dict[str, None] = {}
    for node in _iter_nodes(json.loads(_parse_expression(expression))):
        if node["class"] != "COLUMN_REF":
            continue
        name = ".".join(node["column_names"])
        if len(node["column_names"]) > 1 or name.casefold() not in names_by_key:
            hint = suggest_names(name, column_names) or "Put text in single quotes."
            if re.fullmatch(r"(?i)current_(date|time|timestamp)|localtime(stamp)?", name):
                hint = "An expression may not depend on the clock."
            raise ValueError(f"The table has no column {truncate_text(name, 60)}. {hint}")
        input_names[names_by_key[name.casefold()]] = None
    return list(input_names)


def rename_inputs(expression: str, new_names: Mapping[str, str]) -> str:
    """Return `expression` with its columns renamed by `new_names`. An invalid one is unchanged."""
    try:
        root = json.loads(_parse_expression(expression))
    except ValueError:
        return expression
    names_by_key = {old.casefold(): new for old, new in new_names.items() if old != new}
    references = {
        (node["query_location"], node["query_location_length"]): new_name
        for node in _iter_nodes(root)
        if node["class"] == "COLUMN_REF"
        and (new_name := names_by_key.get(".".join(node["column_names"]).casefold()))
    }
    query = bytearray(f"SELECT {expression}".encode())  # The locations count bytes.
    for (start, length), name in sorted(references.items(), reverse=True):
        query[start : start + length] = _format_name(name).encode()
    return query.decode().removeprefix("SELECT ")


def _format_name(name: str) -> str:
    """Return `name` as an identifier, with quotes only if it needs them."""
    with suppress(ValueError):
        if name.isidentifier() and find_input_names(name, [name]):
            return name
    return quote_name(name)


def compile_for_table(expression: str, columns: Sequence[Column]) -> CompiledExpression:
    """Compile `expression` for a row of `columns`. Raises ValueError with a message."""
    sql_types = {
        column.name: get_sql_type(column.data_type)
        for column in columns
        if column.role not in ("run", "stamp")
    }
    input_names = find_input_names(expression, list(sql_types))
    return compile_expression(expression, tuple((name, sql_types[name]) for name in input_names))


@lru_cache(maxsize=1024)
def compile_expression(expression: str, columns: SqlColumns) -> CompiledExpression:
    """Bind `expression` to `columns`. Raises ValueError with a message for the user."""
    root = json.loads(_parse_expression(expression))
    try:
        for node in reversed(list(_iter_nodes(root))):  # Children precede their parents.
            _widen_branches(node, columns)
            _correct_float_rounding(node, columns)
            _correct_float_comparison(node, columns)
        return CompiledExpression(_format_node(root), _get_result_type(root, columns))
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].partition("Error: ")[2]
        raise ValueError(truncate_text(reason, 300)) from None


@lru_cache(maxsize=1024)
def _parse_expression(expression: str) -> str:
    """Return the syntax tree of one allowed scalar expression, as JSON."""
    if not expression.strip():
        raise ValueError("The expression is empty. Write it like Quantity * UnitPrice.")
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"An expression can have at most {MAX_EXPRESSION_LENGTH:,} characters.")
    document = _serialize_sql(f"SELECT {expression}")
    if document["error"]:
        raise ValueError(f"The expression has a {document['error_message']}.")
    statement = document["statements"][0]["node"]
    select_list = statement.get("select_list", [])
    has_clauses = statement | {"select_list": []} != _build_select([])["statements"][0]["node"]
    if len(document["statements"]) > 1 or len(select_list) != 1 or has_clauses:
        raise ValueError("Write one expression, without SELECT, FROM or another clause.")
    if alias := select_list[0]["alias"]:
        raise ValueError(f"An operator is missing before {truncate_text(alias, 60)}.")
    for node in _iter_nodes(select_list[0]):
        _check_node(node)
    return json.dumps(select_list[0])


def _check_node(node: _Node) -> None:
    if node["class"] not in _ALLOWED_NODE_CLASSES:
        raise ValueError(
            "An expression is computed from one row, so it cannot contain a subquery, a window"
            " function, a lambda, a parameter or *."
        )
    if node["class"] == "FUNCTION":
        name = node["function_name"].lower()
        if name not in FUNCTION_NAMES and not _SYNTAX_FUNCTION_PATTERN.fullmatch(name):
            reason = "An expression cannot read files, the clock or other rows."
            hint = suggest_names(name, FUNCTION_NAMES)
            raise ValueError(f"The function {name} is not available. {reason} {hint}".strip())


def _iter_nodes(tree: object) -> Iterator[_Node]:
    """Yield each expression node of `tree`, parents first."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if "class" in item:
                yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _widen_branches(node: _Node, columns: SqlColumns) -> None:
    """Cast the decimal alternatives of `node` to their largest scale.

    DuckDB would otherwise round them to the scale of the one with the most integer digits.
    """
    if node["class"] == "CASE":
        branches = [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    elif node["type"] == "OPERATOR_COALESCE":
        branches = node["children"]
    elif node.get("function_name", "").lower() in _BRANCHING_FUNCTION_NAMES:
        branches = [argument["expression"] for argument in node["arguments"]]
    else:
        return
    scaled_branches = [
        (int(match[1]), branch)
        for branch in branches
        if (match := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", _get_result_type(branch, columns)))
    ]
    max_scale = max((scale for scale, _ in scaled_branches), default=0)
    cast = _parse_expression(f"CAST(NULL AS DECIMAL({MAX_DECIMAL_DIGITS}, {max_scale}))")
    for _, branch in scaled_branches:
        cast_node = json.loads(cast) | {"child": dict(branch)}
        branch.clear()
        branch.update(cast_node)


def _correct_float_rounding(node: _Node, columns: SqlColumns) -> None:
    """Make `node` round the decimal value of a double, if it is a rounding function or a cast."""
    name = node.get("function_name", "").lower()
    if name in _ROUNDING_FUNCTION_NAMES:
        if _get_result_type(node, columns) in _FLOAT_TYPES:
            node["function_name"] = f"{name}_float"
            node["qualified_name"] = {"path": [f"{name}_float"]}
    elif node["class"] == "CAST" and _get_result_type(node["child"], columns) in _FLOAT_TYPES:
        target_type = _get_result_type(node, columns)
        if match := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)|\w*INT(?:EGER)?", target_type):
            node["child"] = _build_call("format_float", node["child"], match[1] or "0")


def _correct_float_comparison(node: _Node, columns: SqlColumns) -> None:
    """Make `node` compare the decimal values of doubles, if it compares a computed one."""
    float_keys = [
        key
        for key in _OPERAND_KEYS.get(node["class"], ())
        if _get_result_type(node[key], columns) in _FLOAT_TYPES
    ]
    if any(node[key]["class"] == "FUNCTION" for key in float_keys):
        node.update({key: _build_call("correct_float", node[key]) for key in float_keys})


def _build_call(macro_name: str, node: _Node, *arguments: str) -> _Node:
    document = _serialize_sql(f"SELECT {macro_name}({', '.join((_format_node(node), *arguments))})")
    call: _Node = document["statements"][0]["node"]["select_list"][0]
    return call


def _get_result_type(node: _Node, columns: SqlColumns) -> str:
    inputs = [f"CAST(NULL AS {sql_type}) AS {quote_name(name)}" for name, sql_type in columns]
    query = f"SELECT {_format_node(node)} FROM (SELECT {', '.join(inputs) or 1})"
    return str(get_connection().sql(query).types[0])


def _format_node(node: _Node) -> str:
    query = _call_function("json_deserialize_sql", json.dumps(_build_select([node])))
    return query.removeprefix("SELECT ")


def _build_select(select_list: list[_Node]) -> _Node:
    document = _serialize_sql("SELECT 1")
    document["statements"][0]["node"]["select_list"] = select_list
    return document


def _serialize_sql(query: str) -> _Node:
    document: _Node = json.loads(_call_function("json_serialize_sql", query))
    return document


def _call_function(name: str, argument: str) -> str:
    return str(get_connection().execute(f"SELECT {name}(?)", [argument]).fetchall()[0][0])
