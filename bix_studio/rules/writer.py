"""Saving a rule by editing its existing text, which preserves comments and layout."""

import re
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, Item

from bix_studio.atomic_files import write_text_atomically
from bix_studio.errors import BixError, RuleError, UsageError
from bix_studio.rules.loader import parse_rule, read_rule_text
from bix_studio.rules.model import Rule
from bix_studio.rules.secret_variables import (
    VARIABLE_NAME_HINT,
    describe_suspect_setting,
    find_suspect_settings,
)
from bix_studio.rules.serializer import (
    format_toml_value,
    is_table_list,
    serialize_rule,
    to_toml_data,
)

type _TomlTable = dict[str, Any]

# Strings are matched too, so that a `#` inside one is not captured as a comment.
_COMMENT_PATTERN = re.compile(r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(#[^\r\n]*)""")


def save_rule(rule: Rule, old_text: str | None = None) -> None:
    """Write `rule.file` atomically, as an edit of `old_text` or else of the file's content.

    Raises UsageError if that would add a value that may be a secret.
    """
    file = rule.file.resolve()
    saved_settings = {}
    try:
        old_text = read_rule_text(file) if old_text is None else old_text
        text = update_rule_text(rule, old_text)
        if old_text:
            saved_settings = find_suspect_settings(parse_rule(old_text, file))
    except UsageError:  # The file is new, or is not a rule.
        text = serialize_rule(rule)
    for setting_name, value in find_suspect_settings(rule).items():
        if value != saved_settings.get(setting_name):
            raise UsageError(describe_suspect_setting(setting_name), VARIABLE_NAME_HINT)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_text_atomically(file, text)
    except OSError as error:
        raise BixError(
            f"Cannot save {file}: {error.strerror}.", "Choose another directory."
        ) from None


def update_rule_text(rule: Rule, old_text: str) -> str:
    """Return `rule` as TOML, changing only the settings that differ in `old_text`."""
    if old_text:
        old_data = to_toml_data(parse_rule(old_text, rule.file))
        new_data = to_toml_data(rule)
        with suppress(TOMLKitError, ValueError, RuleError):
            document = tomlkit.parse(old_text)
            _update_table(document, old_data, new_data, inline=False)
            text = tomlkit.dumps(document)
            if to_toml_data(parse_rule(text, rule.file)) == new_data:
                return text
    # The file is new, or has dotted keys or inline sections that tomlkit cannot edit in place.
    comments = [comment for comment in _COMMENT_PATTERN.findall(old_text) if comment]
    return "\n".join([*comments, serialize_rule(rule)])


def _update_table(
    table: _TomlTable, old_data: _TomlTable, new_data: _TomlTable, *, inline: bool
) -> None:
    """Apply the differences between `old_data` and `new_data` to the tomlkit `table`."""
    for key in new_data | old_data:
        old_value = old_data.get(key)
        new_value = new_data.get(key)
        if repr(old_value) == repr(new_value):  # == equates true with 1, and 1.10 with 1.1.
            continue
        if isinstance(table.get(key), dict):
            _update_table(table[key], old_value or {}, new_value or {}, inline=inline)
        elif new_value is None:
            del table[key]
        elif isinstance(old_value, list) and is_table_list(new_value):
            _update_table_list(table[key], old_value, new_value)
        else:
            table[key] = _create_item(new_value, inline=inline)


def _update_table_list(
    tables: AoT | Array, old_rows: list[_TomlTable], new_rows: list[_TomlTable]
) -> None:
    """Apply a minimal diff to a list of tables, so that unchanged rows keep their comments."""
    matcher = SequenceMatcher(
        a=list(map(repr, old_rows)), b=list(map(repr, new_rows)), autojunk=False
    )
    for _, old_start, old_end, new_start, new_end in reversed(matcher.get_opcodes()):
        updated_count = min(old_end - old_start, new_end - new_start)
        for index in reversed(range(old_start + updated_count, old_end)):
            del tables[index]
        for index, new_row in enumerate(new_rows[new_start:new_end], old_start):
            if index < old_start + updated_count:
                _update_table(tables[index], old_rows[index], new_row, inline=True)
            else:
                table: Any = (
                    tomlkit.inline_table() if isinstance(tables, Array) else tomlkit.table()
                )
                _update_table(table, {}, new_row, inline=True)
                tables.insert(index, table)


def _create_item(value: object, *, inline: bool) -> Item:
    if isinstance(value, dict) and not inline:
        table = tomlkit.table()
        _update_table(table, {}, value, inline=False)
        return table
    return tomlkit.value(format_toml_value(value))
