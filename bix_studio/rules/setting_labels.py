"""The names of a rule's settings as the GUI shows them, in place of TOML keys and indexes."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass

from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import OPTION_SPECS, RunOptions

SECTION_LABELS = {
    "source": "Source",
    "definition": "Definition",
    "filter_criteria": "Filter Criteria",
    "file_specification": "File Specification",
}
# Any other label is the field name with spaces.
_IRREGULAR_LABELS = {
    "all_properties": "Get All Properties",
    "api": "API URL",
    "create_tables": "Create missing tables",
    "directory_password_env": "SFTP password variable",
    "document": "Document column",
    "illegal_characters": "Control characters",
    "lists": "Child tables",
    "logic": "Conditions to apply",
    "mask_key_env": "Mask key variable",
    "oauth": "OAuth 2",
    "on": "Join",
    "overlap_minutes": "Overlap",
    "overwrite": "Overwrite existing files",
    "password_env": "Password variable",
    "read_from_stream": "Stream function",
    "records": "Path to cases",
    "split_rows": "Split after",
    "tables": "Table names",
    "url": "URL",
    "url_env": "Alert URL variable",
}
_ITEM_NOUNS = {
    "calculated_columns": "Column",
    "conditions": "Condition",
    "lists": "Child table",
    "lookups": "Lookup",
    "properties": "Property",
    "row_filters": "Row filter",
}
_ITEM_NAME_FIELDS = ("label", "path", "column", "property")
_SEGMENT_PATTERN = re.compile(r"(\w+)(?:\[(\d+)\])?")


def get_setting_label(field_name: str) -> str:
    """Return the label of the setting `field_name`, which has no section prefix."""
    return _IRREGULAR_LABELS.get(field_name) or field_name.replace("_", " ").strip().capitalize()


def get_item_label(list_name: str, item: object) -> str:
    """Return a label such as "Property .pyID" for an item of the list setting `list_name`."""
    name = next(filter(None, (getattr(item, field, "") for field in _ITEM_NAME_FIELDS)), "")
    return f"{_ITEM_NOUNS.get(list_name) or get_setting_label(list_name)} {name}".strip()


def describe_field(field: str, rule: Rule | None = None) -> str:
    """Format a field such as `source.lists[2].table` as "Child table .Items(), table".

    An item is named only if `rule` contains it.
    """
    labels: list[str] = []
    value: object = rule
    for name, index in _SEGMENT_PATTERN.findall(field):
        value = getattr(value, name, None)
        if index:
            value = value[int(index)] if isinstance(value, tuple) and value[int(index) :] else None
            labels.append(get_item_label(name, value))
        elif name not in SECTION_LABELS:
            label = get_setting_label(name)
            labels.append(label.lower() if labels else label)
    return ", ".join(labels) or SECTION_LABELS.get(field, "Rule")


def iter_setting_fields() -> Iterator[str]:
    """Yield the dotted name of each setting of each section, such as `source.table`."""
    rule = Rule(name="")
    for section_field in fields(rule):
        section = getattr(rule, section_field.name)
        if is_dataclass(section):
            yield from (f"{section_field.name}.{field.name}" for field in fields(section))


def describe_run_options(options: RunOptions) -> Iterator[str]:
    """Yield the label, and any value, of each option that is set."""
    if options.schedule:
        yield f"Schedule: {options.schedule}"
    if options.profile:
        yield f"Profile: {options.profile}"
    for name, spec in OPTION_SPECS.items():
        value = getattr(options, name)
        if value is True:
            yield spec.label
        elif value not in (None, False):
            yield f"{spec.label}: {value}"
