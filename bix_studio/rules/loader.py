"""Loading of `*.bix.toml` files, with a validation issue for each structural error."""

import copy
import dataclasses
import tomllib
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from bix_studio.errors import RuleError, UsageError, ValidationIssue
from bix_studio.formatting import suggest_names, truncate_text
from bix_studio.rules.model import RULE_FORMAT_VERSION, Operator, Rule, Section, get_toml_key

RULE_FILE_SUFFIX = ".bix.toml"
MAX_RULE_BYTES = 8 * 2**20

type RuleValidator = Callable[[Rule], Sequence[ValidationIssue]]
type _Location = tuple[str | int, ...]  # the keys and indexes that lead to a TOML value


def read_rule_text(file: Path) -> str:
    """Return the text of a rule file. Raises UsageError if it cannot be read."""
    try:
        if file.stat().st_size > MAX_RULE_BYTES:
            raise UsageError(
                f"{file} exceeds the maximum size of a rule file (8 MB).",
                "Check that it is a rule file.",
            )
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot open {file}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text.", "Save it again as UTF-8.") from None


def load_rule(file: Path, validator: RuleValidator | None = None) -> Rule:
    """Read and parse a rule file. See `parse_rule`."""
    return parse_rule(read_rule_text(file), file, validator)


def parse_rule(text: str, file: Path, validator: RuleValidator | None = None) -> Rule:
    """Parse `text` as the rule saved at `file`.

    Raises RuleError with every structural issue and every issue that `validator` returns.
    """
    return build_rule(parse_toml(text), file, validator)


def build_rule(data: dict[str, Any], file: Path, validator: RuleValidator | None = None) -> Rule:
    """Convert parsed TOML to a rule, modifying `data`. Raises RuleError as `parse_rule` does."""
    issues = _validate_format_version(data.get("format"))
    data["format"] = RULE_FORMAT_VERSION
    if data.pop("file", None) is not None:  # A field of `Rule`, but not a setting.
        issues.append(ValidationIssue("file", "Unknown setting 'file'.", "Remove it."))
    rule, structural_issues = _validate_structure(data)
    issues += structural_issues
    if rule is None:
        raise RuleError(issues)
    rule = dataclasses.replace(rule, file=file.absolute())
    if validator:
        reported_fields = [issue.field for issue in structural_issues]
        issues += [
            issue
            for issue in validator(rule)
            if not any(field.startswith(issue.field) for field in reported_fields)
        ]
    if issues:
        raise RuleError(issues)
    return rule


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML with floats as `Decimal`. Raises RuleError for invalid syntax."""
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        reason = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
        message = f"The file is not valid TOML: {reason}."
        hint = "Put text in straight quotes, and Windows paths in single quotes: 'C:\\data'."
        raise RuleError([ValidationIssue("", message, hint)]) from None


def _validate_format_version(version: object) -> list[ValidationIssue]:
    """Raise for a newer format, whose other settings cannot be validated."""
    if type(version) is int and version > RULE_FORMAT_VERSION:
        message = (
            f"This rule has format {version}, from a newer BIX Studio;"
            f" this version reads format {RULE_FORMAT_VERSION}."
        )
        raise RuleError([ValidationIssue("format", message, "Upgrade BIX Studio to open it.")])
    if version != RULE_FORMAT_VERSION or version is True:  # In Python, True == 1.
        message = "The format version is missing or unknown."
        return [ValidationIssue("format", message, f"Write format = {RULE_FORMAT_VERSION}.")]
    return []


@cache
def _get_rule_adapter() -> TypeAdapter[Rule]:
    return TypeAdapter(Rule)


def _validate_structure(data: dict[str, Any]) -> tuple[Rule | None, list[ValidationIssue]]:
    """Return the rule and its structural issues.

    If there are issues, the rule lacks the invalid settings, so that the rest can be validated.
    """
    try:
        return _get_rule_adapter().validate_python(data), []
    except ValidationError as validation_error:
        # A union reports one error per member; keep the first at each location.
        errors = {
            _get_location(error, data): error for error in reversed(validation_error.errors())
        }
    issues = [_to_issue(location, error) for location, error in reversed(errors.items())]
    try:
        return _get_rule_adapter().validate_python(_drop_invalid_settings(data, errors)), issues
    except ValidationError:
        return None, issues


def _drop_invalid_settings(
    data: dict[str, Any], errors: dict[_Location, ErrorDetails]
) -> dict[str, Any]:
    data = copy.deepcopy(data)
    for (*parent_keys, key), error in errors.items():
        container: Any = data
        for parent_key in parent_keys:
            container = container[parent_key]
        if error["type"] == "missing" or isinstance(container, list):
            container[key] = ""
        else:
            del container[key]
    return data


def _get_location(error: ErrorDetails, data: Any) -> _Location:
    """Return the error's location without the union member names that pydantic appends."""
    location = error["loc"]
    if error["type"] == "missing":
        return location
    for depth, key in enumerate(location):
        is_table_key = isinstance(data, dict) and key in data
        is_list_index = isinstance(data, list) and isinstance(key, int)
        if not is_table_key and not is_list_index:
            return location[:depth]
        data = data[key]
    return location


def _to_issue(location: _Location, error: ErrorDetails) -> ValidationIssue:
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
    return ValidationIssue("".join(segments).removeprefix("."), *_describe_error(location, error))


def _describe_error(location: _Location, error: ErrorDetails) -> tuple[str, str]:
    """Return the message and suggestion for a pydantic error."""
    key = str(location[-1])
    match error["type"]:
        case "missing":
            return f"The required setting {key!r} is missing.", f"Add {key} = ..."
        case "unexpected_keyword_argument" if "password" in key.lower():
            return "A rule must not contain a password.", "Use password_env or a connection."
        case "unexpected_keyword_argument":
            message = f"Unknown setting {truncate_text(key, 60)!r}."
            known_keys = _list_setting_keys()
            if key in known_keys:
                return message, "It belongs in another section."
            return message, suggest_names(key, known_keys) or "Remove it."
        case "literal_error":
            value = truncate_text(str(error["input"]), 40)
            suggestion = suggest_names(value, get_args(Operator)) if key == "operator" else ""
            choices = error.get("ctx", {})["expected"]
            return f"{value!r} is not a valid {key}.", suggestion or f"Use {choices}."
        case "dataclass_type" | "dict_type":
            example = '{ path = ".pyID" }' if "properties" in location else "{ name = value }"
            return "The value must be a table.", f"Write it as {example}."
        case "tuple_type":
            return "The value must be a list.", "Write it in square brackets."
        case "string_type":
            return "The value must be a string.", "Write it in quotes."
        case _:
            return error["msg"].replace("Input", "The value", 1) + ".", "Change it."


def _list_setting_keys() -> set[str]:
    """Return the TOML keys of all sections."""
    section_classes: list[Any] = Section.__subclasses__()
    return {
        get_toml_key(field.name)
        for section_class in section_classes
        for field in dataclasses.fields(section_class)
        if section_class is not Rule or field.name != "file"
    }
