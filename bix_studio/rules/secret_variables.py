"""Keeps a secret that was typed in place of its variable's name out of files and messages.

A secret and a name cannot be told apart by their characters alone. So a value counts as a name only
if that variable is set, or if it follows the naming convention.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from bix_studio.rules.model import Rule
from bix_studio.rules.serializer import to_toml_data

VARIABLE_NAME_HINT = (
    "Enter the variable's name and not its value. Set the variable first, or use an upper-case"
    " name that ends in _PASSWORD, _SECRET, _KEY or _URL."
)

_CONVENTIONAL_NAME_PATTERN = re.compile(
    r"PGPASSWORD|[A-Z][A-Z0-9_]*_(PASSWORD|PASS|PWD|PW|SECRET|TOKEN|KEY|URL)(_[A-Z]+)*"
)
_VARIABLE_KEYS = {"password_env", "directory_password_env", "mask_key_env", "url_env"}


def is_variable_name(text: str) -> bool:
    """Return whether `text` is safe to store and show as the name of a secret's variable."""
    return text in os.environ or bool(_CONVENTIONAL_NAME_PATTERN.fullmatch(text))


def format_variable(text: str, setting_name: str) -> str:
    """Return a noun phrase for the variable `text`, which omits it if it may be a secret."""
    name = text if is_variable_name(text) else f"in {setting_name}"
    return f"environment variable {name}"


def describe_suspect_setting(setting_name: str) -> str:
    """Return the error message for a setting whose value may be a secret."""
    return f"{setting_name} names no variable that is set, and may be a secret."


def find_suspect_settings(rule: Rule) -> dict[str, str]:
    """Return the values of variable settings that may be secrets, by dotted TOML key."""
    return dict(_iter_suspect_settings(to_toml_data(rule), prefix=""))


def _iter_suspect_settings(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_suspect_settings(value, f"{prefix}{key}.")
        elif key in _VARIABLE_KEYS and value and not is_variable_name(str(value)):
            yield prefix + key, value
