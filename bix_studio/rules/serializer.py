"""Serialization of a rule to new TOML text, with one property per line.

tomlkit is not used here because it takes about a second for 5,000 properties.
"""

import dataclasses
import json
import re
from datetime import date, time
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from bix_studio.rules.model import Rule, Section, get_toml_key

_BARE_KEY_PATTERN = re.compile(r"[A-Za-z0-9_-]+")
_encode_json_string = json.JSONEncoder(ensure_ascii=False).encode


class _Setting(NamedTuple):
    field_name: str
    toml_key: str
    default: object  # as TOML data


def serialize_rule(rule: Rule) -> str:
    """Return `rule` as TOML text."""
    return _format_table(to_toml_data(rule), key_prefix="")


def to_toml_data(value: object) -> Any:
    """Convert a rule, or a part of one, to dicts and lists without the default settings."""
    if isinstance(value, tuple):
        return [to_toml_data(item) for item in value]
    if not isinstance(value, Section):
        return value
    field_values = vars(value)
    section_class: Any = type(value)
    return {
        toml_key: data
        for field_name, toml_key, default in _list_settings(section_class)
        if field_values[field_name] is not default
        and (data := to_toml_data(field_values[field_name])) != default
    }


def is_table_list(value: object) -> bool:
    """Return whether `value` is a list that contains a TOML table."""
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def format_toml_value(value: object) -> str:
    """Return `value` in TOML's inline syntax. A list of tables has one table per line."""
    match value:
        case str():
            # TOML has JSON's escapes, but also requires DEL to be escaped.
            return _encode_json_string(value).replace("\x7f", "\\u007f")
        case dict():
            pairs = ", ".join(_format_pair(key, item) for key, item in value.items())
            return f"{{ {pairs} }}" if pairs else "{}"
        case list() if is_table_list(value):
            return "[\n" + "".join(f"  {format_toml_value(item)},\n" for item in value) + "]"
        case list():
            return f"[{', '.join(map(format_toml_value, value))}]"
        case Decimal():
            return str(value if value.is_finite() else float(value))
        case date() | time():
            return value.isoformat()
        case _:
            return str(value).lower()


@cache
def _list_settings(section_class: Any) -> list[_Setting]:
    return [
        _Setting(field.name, get_toml_key(field.name), _get_default(field))
        for field in dataclasses.fields(section_class)
        if section_class is not Rule or field.name != "file"
    ]


def _get_default(field: dataclasses.Field[object]) -> object:
    if field.name == "format":
        return None  # The format version is always written.
    if callable(field.default_factory):
        return {}
    return to_toml_data(field.default)


def _format_table(table: dict[str, object], key_prefix: str) -> str:
    pairs = []
    subtables = []
    for key, value in table.items():
        if isinstance(value, dict):
            name = key_prefix + _format_key(key)
            subtables.append(f"\n[{name}]\n{_format_table(value, f'{name}.')}")
        else:
            pairs.append(f"{_format_pair(key, value)}\n")
    return "".join(pairs + subtables)


def _format_pair(key: str, value: object) -> str:
    return f"{_format_key(key)} = {format_toml_value(value)}"


def _format_key(key: str) -> str:
    return key if _BARE_KEY_PATTERN.fullmatch(key) else format_toml_value(key)
